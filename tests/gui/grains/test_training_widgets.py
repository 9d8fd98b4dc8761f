"""Train SVM and Evaluate detector."""

import os

import numpy as np
import pandas as pd
import pytest

import napari_saltation as ns
from napari_saltation.gui.base.widget import open_widget
from napari_saltation.gui.layers.tables import table_of
from napari_saltation.gui.widgets.grains.detect import DetectWidget
from napari_saltation.gui.widgets.grains.evaluate import EvaluateWidget
from napari_saltation.gui.widgets.grains.train import TrainWidget

CALIBRATED = {"scale": (1 / 2048, 76, 76), "units": ("s", "um", "um")}


@pytest.fixture(scope="module")
def clicks(sand):
    truth = sand[1]
    return truth.loc[truth.clear & (truth.frame % 6 == 0), ["frame", "y", "x"]].to_numpy()


@pytest.fixture
def widget(viewer, sand):
    viewer.add_image(sand[0], name="sand", **CALIBRATED)
    return TrainWidget(viewer)


def mark(annotations, points):
    annotations.mark_button.click()
    annotations.layer.add(points)
    return annotations.layer


def test_click_train_and_detect_in_a_real_viewer(window, sand, clicks, finish):
    window.add_image(sand[0], **CALIBRATED)
    train = open_widget(window, "Train SVM")
    layer = mark(train.grains, clicks)
    assert (window.layers.selection.active, layer.mode) == (layer, "add")
    train.train_button.click()
    assert finish(train).startswith("Trained.")
    assert train.report.text() == train.model.value.summary()
    assert len(train.plot.current.axes) == len(train.model.value.gates)

    train.next_button.click()
    detect = window.window.dock_widgets["Detect grains (Saltation)"]
    detect.detect_button.click()
    finish(detect)
    grains = table_of(window.layers["grains"])
    pd.testing.assert_frame_equal(grains, ns.detect(sand[0], ns.train(sand[0], clicks)))
    apart = np.linalg.norm(clicks[:, None] * [99, 1, 1] - window.layers["grains"].data * [99, 1, 1], axis=2)
    assert (apart.min(axis=1) < 3).mean() > 0.9
    np.testing.assert_array_equal(layer.data, clicks)


def test_previews_leave_when_their_widget_does(window, sand, finish, settle):
    window.add_image(sand[0])
    background = open_widget(window, "Background")
    finish(background)
    assert len(window.layers) == 3
    window.window.remove_dock_widget(background)
    settle()
    assert len(window.layers) == 1


@pytest.mark.skipif(os.environ.get("QT_QPA_PLATFORM") == "offscreen", reason="tabs and OpenGL need a screen")
def test_each_tab_shows_only_its_own_preview(window, sand, finish, qtbot):
    window.add_image(sand[0], name="sand")
    for name, layers in (("Background", 3), ("Segmentation kernel", 2), ("Background", 3)):
        widget = open_widget(window, name)
        qtbot.wait(100)
        finish(widget)
        assert len(window.layers) == layers
        assert window.screenshot(flash=False).any()


def test_unmatched_clicks_are_shown_and_annotations_are_left_alone(viewer, widget, sand, clicks, finish):
    points = np.r_[clicks, [[6, 126, 100]]]  # the last is in the bed
    theirs = viewer.add_points(points * [1 / 2048, 76, 76], units=CALIBRATED["units"])
    before = theirs.data.copy()
    widget.train_button.click()
    assert "near no candidate" in finish(widget)
    assert [6, 126, 100] in viewer.layers["unmatched clicks"].data.round(3).tolist()
    np.testing.assert_array_equal(theirs.data, before)
    assert viewer.layers.selection.active is theirs


def test_each_click_updates_what_is_kept_on_the_frame(viewer, widget, sand, clicks, finish):
    widget.settings.update(threshold=25)
    viewer.dims.set_current_step(0, 12)
    layer = mark(widget.grains, clicks[:3])
    finish(widget)
    before = viewer.layers["kept and rejected (preview)"].features["verdict"].eq("kept").sum()
    assert "at least 10" in widget.verdicts.text()

    layer.add(clicks[3:])
    finish(widget)
    shown = viewer.layers["kept and rejected (preview)"].features
    expected = ns.detect(sand[0], ns.train(sand[0], clicks, threshold=25)).query("frame == 12")
    assert shown.loc[shown["verdict"] == "kept", "x"].tolist() == expected["x"].tolist()
    assert len(expected) > before
    assert (viewer.layers.selection.active, layer.mode) == (layer, "add")
    assert (widget.model.value, widget.settings.value.threshold) == (None, 25)

    widget.train_button.click()
    finish(widget)
    assert widget.settings.value.threshold < 25


def test_the_least_sure_are_ringed_and_visited_in_turn(viewer, widget, sand, clicks, finish):
    widget.doubts_button.click()
    assert "Press Mark" in widget.runner.message
    layer, visited = mark(widget.grains, clicks), []
    for _ in range(2):
        widget.doubts_button.click()
        finish(widget)
        visited.append(viewer.dims.current_step[0])
    doubts = viewer.layers["least sure"].features
    assert set(visited) <= set(doubts["frame"])
    assert visited[0] != visited[1]
    scores = ns.train(sand[0], clicks).score(ns.detect(sand[0]))
    assert doubts["svm_score"].abs().median() < np.quantile(np.abs(scores), 0.05)
    assert viewer.layers.selection.active is layer


def test_starting_from_detections_adds_only_what_is_not_marked(viewer, widget, sand, finish):
    viewer.dims.set_current_step(0, 12)
    found = ns.detect(sand[0]).query("frame == 12")[["frame", "y", "x"]].to_numpy()
    layer = mark(widget.grains, [[3, 5, 5]])
    for _ in range(2):
        widget.copy_button.click()
        finish(widget)
        np.testing.assert_allclose(layer.data, np.r_[[[3, 5, 5]], found], atol=1e-6)


def test_points_from_a_plain_file_are_in_pixels(viewer, widget, clicks, tmp_path):
    from napari.layers import Points
    from napari.layers._source import layer_source

    with layer_source(path=str(tmp_path / "clicks.csv")):
        viewer.add_layer(Points(clicks))
    np.testing.assert_allclose(widget.grains.points(widget.movie.require()), clicks, atol=1e-6)
    assert viewer.dims.nsteps[0] == 64


@pytest.mark.parametrize(
    ("points", "message"),
    [
        (np.empty((0, 3)), "Press Mark"),
        ([[0, 50, 50]], "at least"),
        ([[0, 50, 5000]] * 40, "outside the movie"),
        ([[50, 50]], "2-D"),
    ],
)
def test_bad_clicks_get_a_message(viewer, sand, finish, points, message):
    viewer.add_image(sand[0])
    viewer.add_points(points)
    widget = TrainWidget(viewer)
    widget.train_button.click()
    assert message in finish(widget)
    assert widget.model.value is None


def test_clicks_on_another_movie_are_not_used(viewer, widget, sand, clicks):
    first = mark(widget.grains, clicks)
    widget.movie.layers.layer = viewer.add_image(sand[0][::-1], **CALIBRATED)
    widget.train_button.click()
    assert "another movie" in widget.runner.message
    widget.grains.mark_button.click()
    assert widget.grains.layer is not first


def test_models_are_saved_loaded_and_refused(viewer, widget, sand, clicks, finish, choose_file, tmp_path):
    mark(widget.grains, clicks)
    widget.settings.update(threshold=5)
    widget.train_button.click()
    finish(widget)
    choose_file(path := tmp_path / "model.json")
    widget.save_button.click()

    detect = DetectWidget(viewer)
    detect.settings.update(threshold=4)
    detect.models.load_button.click()
    finish(detect)
    assert (detect.models.currentText(), detect.settings.value.threshold) == ("model.json", 5)

    detect.movie.layers.layer = viewer.add_image(sand[0][..., 1], **CALIBRATED)
    detect.detect_button.click()
    assert "colour" in finish(detect)
    widget.grains.mark_button.click()
    widget.copy_button.click()
    assert finish(widget).startswith("Added")
    detect.models.setCurrentText("none")
    assert detect.model.value is None

    path.write_text(path.read_text()[:200])
    detect.models.load_button.click()
    assert "damaged" in finish(detect)


def test_evaluation_scores_each_stage_and_marks_the_image(viewer, sand, clicks, finish):
    viewer.add_image(sand[0], **CALIBRATED)
    widget = EvaluateWidget(viewer)
    widget.evaluate_button.click()
    assert "Press Mark" in widget.runner.message
    points = np.r_[clicks[1:], [[6, 126, 100]]]
    mark(widget.annotations, points)
    widget.evaluate_button.click()
    finish(widget)
    expected = ns.evaluate(sand[0], points)
    assert widget.table.current.f1.tolist() == expected.scores.f1.tolist()
    layer = viewer.layers["hits and misses"]
    assert layer.features["outcome"].value_counts().equals(expected.marks["outcome"].value_counts())
    assert len(np.unique(layer.border_color, axis=0)) == 3
    widget.settings.update(threshold=6)
    assert not widget.table.save_button.isEnabled()
