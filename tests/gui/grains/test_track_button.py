"""From a movie to trajectories with one button, and the compiling that starts before it is pressed."""

import numpy as np
import pandas as pd

import napari_saltation as ns
from napari_saltation.core.precompiling import start_compiling
from napari_saltation.grains.linking.settings import LinkSettings
from napari_saltation.gui.base.widget import open_widget
from napari_saltation.gui.layers.tables import table_of
from napari_saltation.gui.widgets.grains.detect import DetectWidget
from napari_saltation.gui.widgets.grains.trajectories import TrajectoriesWidget

ROWS = ["track_id", "frame", "y", "x"]


def test_one_button_gives_the_trajectories_of_track(viewer, sand, finish, choose_file, tmp_path):
    viewer.add_image(sand[0], scale=(1 / 2048, 76, 76), units=("s", "um", "um"))
    widget, editor = DetectWidget(viewer), TrajectoriesWidget(viewer).editor
    widget.save_tracks_button.click()
    assert "Press Track" in widget.runner.message
    widget.state.settings(LinkSettings).update(fewest_points=20)
    widget.track_button.click()
    assert "trajectories" in finish(widget)
    layer = viewer.layers["trajectories"]
    pd.testing.assert_frame_equal(table_of(layer)[ROWS], ns.track(sand[0], fewest_points=20)[ROWS], check_dtype=False)
    assert editor.tracks.layer is layer

    choose_file(path := tmp_path / "tracks.csv")
    widget.save_tracks_button.click()
    finish(widget)
    assert ns.Recording.of(ns.read_table(path)).calibration == widget.movie.require().calibration


def test_a_movie_of_noise_has_no_trajectories(viewer, finish):
    viewer.add_image(np.random.default_rng(0).normal(50, 2, (30, 64, 64)).astype(np.uint8))
    widget = DetectWidget(viewer)
    widget.track_button.click()
    assert finish(widget).startswith("No moving grains")
    assert len(viewer.layers) == 1


def test_compiling_starts_once_for_the_chosen_movies_type(viewer, monkeypatch):
    asked = []
    monkeypatch.setattr("napari_saltation.gui.widgets.grains.detector.start_compiling", asked.append)
    widget = DetectWidget(viewer)
    widget.movie.layers.layer = viewer.add_image(np.zeros((9, 32, 32), np.uint16))
    assert (asked[0], asked[-1]) == ("uint8", "uint16")
    assert start_compiling("uint8") is start_compiling("uint8")
    assert start_compiling("uint8").wait(timeout=900) == 0


def test_one_press_gives_the_estimates_and_helper_layers_go_with_their_widget(window, sand, finish, qtbot, settle):
    window.add_image(sand[0], name="sand", scale=(1 / 3000, 76, 76), units=("s", "um", "um"))
    widget = open_widget(window, "Detect grains")
    widget.track_button.click()
    finish(widget)
    results = widget.below
    qtbot.waitUntil(lambda: results.tabs.isTabVisible(0) and results.parent() is not None, timeout=60_000)
    assert results.tabs.currentWidget().title == "Estimates"
    assert widget.in_front

    def shows(*more):
        settle()
        assert {layer.name for layer in window.layers} == {"sand", "bed", "trajectories", *more}

    shows("impacts and lift-offs")
    linker = open_widget(window, "Trajectories")
    shows("impacts and lift-offs", "bridged", "unlinked")
    window.window.remove_dock_widget(linker)
    shows("impacts and lift-offs")
    for name in ("Saltation analysis", "Detect grains"):
        window.window.remove_dock_widget(open_widget(window, name))
    shows()
    assert results.parent().isHidden()
