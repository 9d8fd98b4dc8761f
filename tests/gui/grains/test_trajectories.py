"""The Trajectories and Saltation analysis widgets, used together."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.backend_bases import MouseEvent
from napari.layers import Layer
from napari.utils._test_utils import read_only_mouse_event
from napari.utils.interactions import mouse_press_callbacks, mouse_release_callbacks
from qtpy.QtCore import Qt

import napari_saltation as ns
from napari_saltation.gui.layers.tables import table_of
from napari_saltation.gui.reader import read_layer
from napari_saltation.gui.widgets.grains.saltation import SaltationWidget
from napari_saltation.gui.widgets.grains.trajectories import TrajectoriesWidget
from napari_saltation.gui.writer import write_tracks

SCALE = np.array([0.5, 2.0, 3.0])


@pytest.fixture
def linker(viewer, qtbot, finish):
    """Two grains that leave a bed at row 100 and go unseen for three frames, and one stray point."""
    frame = np.array([*range(10), *range(13, 30)])
    flights = [np.c_[frame, 98 - rise * frame, x + 4 * frame] for rise, x in ((1, 0), (3, 60))]
    viewer.add_points(np.concatenate([*flights, [[4, 5, 5]]]), scale=SCALE)
    qtbot.addWidget(widget := TrajectoriesWidget(viewer))
    widget.link_button.click()
    assert finish(widget) == "2 trajectories hold 54 of 55 detections, with 6 points bridged."
    return widget


@pytest.fixture
def analyser(viewer, linker, qtbot, finish, type_in):
    qtbot.addWidget(widget := SaltationWidget(viewer))
    type_in(widget.calibration.time, "1000")
    type_in(widget.calibration.pixel, "100 um")
    type_in(widget.fields["bed"], "100")
    widget.measure_button.click()
    finish(widget)
    assert widget.estimates.remarks.toPlainText().startswith("2 hops, 2 lift-offs")
    return widget


def click(viewer, frame, y, x, modifiers=()):
    viewer.dims.set_point(0, frame * SCALE[0])
    for kind, send in (("mouse_press", mouse_press_callbacks), ("mouse_release", mouse_release_callbacks)):
        position = tuple(SCALE * (frame, y, x))
        send(viewer, read_only_mouse_event(type=kind, position=position, pos=np.zeros(2), modifiers=modifiers))


def test_tracks_lie_on_the_points_with_strays_hidden_and_gaps_marked(viewer, linker):
    assert viewer.layers["trajectories"].scale.tolist() == SCALE.tolist()
    assert viewer.layers["unlinked"].data.tolist() == [[4, 5, 5]]
    assert not viewer.layers["unlinked"].visible
    assert sorted(set(viewer.layers["bridged"].data[:, 0])) == [10, 11, 12]


def test_clicks_pick_tracks(viewer, linker, settle):
    click(viewer, 25, 83, 62)
    assert linker.editor.picked.text() == "0"
    click(viewer, 25, 38, 140, ["Shift"])
    assert linker.editor.picked.text() == "0, 1"
    settle()
    assert len(viewer.layers["picked tracks"].data) == 2 * (29 + 16)  # each one's path, and its ring
    click(viewer, 25, 5, 5)
    assert linker.editor.picked.text() == ""
    settle()
    assert not len(viewer.layers["picked tracks"].data)


def test_edits_can_all_be_undone(viewer, linker, finish):
    editor, before = linker.editor, table_of(viewer.layers["trajectories"])
    viewer.dims.set_point(0, 20 * SCALE[0])
    steps = [
        ("0", editor.cut_button, [20, 30, 10]),
        ("0 3", editor.join_button, [30, 30]),
        ("0,1", editor.delete_button, []),
    ]
    for picked, button, sizes in steps:
        editor.picked.setText(picked)
        button.click()
        finish(editor)
        assert editor.tracks.layer.features.groupby("track_id").size().to_list() == sizes
    for _ in steps:
        editor.undo_button.click()
        assert finish(editor) == "Undone."
    pd.testing.assert_frame_equal(table_of(editor.tracks.layer), before)


def test_linking_again_keeps_the_edits(viewer, linker, finish, choose_file, tmp_path):
    linker.editor.picked.setText("0")
    for part, button in ((linker.editor, linker.editor.delete_button), (linker, linker.link_button)):
        button.click()
        finish(part)
    edited = table_of(viewer.layers["trajectories (edited)"])
    assert ((~edited.bridged).sum(), edited.in_trajectory.sum()) == (55, 30)
    choose_file(tmp_path / "tracks.csv")
    linker.save_button.click()
    finish(linker)
    saved = ns.read_table(tmp_path / "tracks.csv")
    assert ((~saved.bridged).sum(), saved.in_trajectory.sum()) == (55, 60)


def test_a_tracks_layer_from_elsewhere_can_be_edited(viewer, qtbot, finish):
    viewer.add_tracks([[track, frame, track, frame] for track in (3, 8) for frame in range(9)])
    qtbot.addWidget(widget := TrajectoriesWidget(viewer))
    qtbot.waitUntil(lambda: "bridged" in viewer.layers)
    widget.editor.picked.setText("3")
    widget.editor.delete_button.click()
    assert finish(widget.editor) == "Deleted track 3."
    assert set(widget.editor.tracks.require().features.track_id) == {8}


def test_measurements_follow_an_edit(linker, analyser, qtbot):
    assert analyser.result.hops.liftoff_speed_m_s[1] == pytest.approx(0.5)
    linker.editor.picked.setText("0")
    linker.editor.delete_button.click()
    qtbot.waitUntil(lambda: analyser.estimates.remarks.toPlainText().startswith("1 hop,"), timeout=60_000)
    assert analyser.estimates.current.set_index("quantity").n["transport_rate_kg_m_s"] == 1
    assert analyser.tables.current.track_id.to_list() == [1]


def test_measurements_follow_the_bed(viewer, analyser, qtbot, finish):
    analyser.bed_button.click()
    finish(analyser)
    viewer.layers["bed"].data = [(np.array([[140, 0], [140, 200]]), "line")]
    assert not analyser.tables.isEnabled()
    qtbot.waitUntil(lambda: analyser.estimates.remarks.toPlainText().startswith("2 hops, 0 lift-offs"), timeout=60_000)


def test_a_drag_on_the_flux_plot_sets_the_window_and_a_click_clears_it(analyser, qtbot):
    def drag(start, stop, window):
        canvas = analyser.plots.canvas
        canvas.draw()
        for name, time in (("button_press", start), ("motion_notify", stop), ("button_release", stop)):
            at = canvas.figure.axes[0].transData.transform((time, 1))
            canvas.callbacks.process(f"{name}_event", MouseEvent(f"{name}_event", canvas, *at, button=1))
        qtbot.waitUntil(
            lambda: analyser.result is not None and analyser.result.flux.attrs["window_s"] == window, timeout=60_000
        )

    drag(0.0095, 0.0195, pytest.approx([0.01, 0.02]))
    drag(0.015, 0.015, pytest.approx([0, 0.03]))


def test_what_is_missing_is_asked_for(viewer, linker, qtbot, finish):
    qtbot.addWidget(widget := SaltationWidget(viewer))
    widget.measure_button.click()
    assert "Type the frame rate and the pixel size" in finish(widget)
    assert widget.result is None


def test_deleted_tracks_are_saved_with_the_layer_and_stay_deleted(viewer, linker, finish, tmp_path):
    linker.editor.picked.setText("0")
    linker.editor.delete_button.click()
    finish(linker.editor)
    viewer.layers.remove("unlinked")
    write_tracks(str(tmp_path / "tracks.csv"), *viewer.layers["trajectories"].as_layer_data_tuple()[:2])
    reopened = Layer.create(*read_layer(str(tmp_path / "tracks.csv"))[0])
    assert set(reopened.features.track_id) == {1}
    assert (~table_of(reopened).bridged).sum() == 55


def test_a_moved_bed_is_saved_with_the_tracks(viewer, linker, analyser, finish, choose_file, tmp_path):
    analyser.bed_button.click()
    finish(analyser)
    viewer.layers["bed"].data = [(np.array([[140, 0], [140, 200]]), "line")]
    write_tracks(str(tmp_path / "menu.csv"), *viewer.layers["trajectories"].as_layer_data_tuple()[:2])
    choose_file(tmp_path / "button.csv")
    linker.save_button.click()
    finish(linker)
    for name in ("menu.csv", "button.csv"):
        assert ns.read_table(tmp_path / name).attrs["bed"] == [140, 0, 140, 200]


def test_plots_leave_with_their_tracks(viewer, analyser):
    viewer.layers.remove("trajectories")
    assert analyser.plots.current is analyser.tables.current is None


def test_a_pixel_size_with_no_unit_is_refused_and_the_message_stays(analyser, type_in):
    type_in(analyser.calibration.pixel, "76e-6")
    assert "with its unit" in analyser.runner.message
    assert analyser.calibration.value.pixel_width_m == 100e-6


def test_a_length_is_typed_with_its_unit(analyser, type_in):
    field = analyser.fields["grain_diameter"]
    type_in(field, "0.25 mm")
    type_in(field, "0.3")
    assert "with its unit" in analyser.runner.message
    assert field.control.value == "250 µm"
    assert analyser.state.settings(ns.SaltationSettings).value.grain_diameter == 250e-6


def test_a_bar_and_a_row_lead_to_their_grain(viewer, analyser, mouse):
    analyser.plots.menu.setCurrentText("Lift-off and impact")
    for track, speed in enumerate(analyser.result.hops.liftoff_speed_m_s):
        viewer.dims.set_point(0, 20 * SCALE[0])
        mouse(analyser.plots, (speed, 0.5))
        assert (analyser.editor.picks, analyser.editor.frame) == ([track], 0)

    grid, column = analyser.tables.grid, analyser.tables.current.columns.get_loc("liftoff_angle_deg")
    for order, track in ((Qt.SortOrder.DescendingOrder, 1), (Qt.SortOrder.AscendingOrder, 0)):
        grid.sortByColumn(column, order)
        grid.clicked.emit(grid.model().index(0, 0))
        assert analyser.editor.picks == [track]


def test_next_to_check_offers_a_broken_flight_for_joining(viewer, linker, finish):
    editor = linker.editor
    viewer.dims.set_point(0, 16 * SCALE[0])
    editor.pick([1])
    for button in (editor.cut_button, editor.next_button):
        button.click()
        message = finish(editor)
    assert message.endswith("track 1 may go on as track 3.")
    assert (editor.picks, editor.frame) == ([1, 3], 15)
    for button in (editor.join_button, editor.next_button):
        button.click()
        message = finish(editor)
    assert message == "None is in doubt."


def test_an_edit_does_not_replace_tracks_that_were_made_while_it_ran(viewer, linker, finish):
    linker.editor.pick([0])
    linker.editor.delete_button.click()
    linker.state.tracks_changed.emit()
    assert "not made" in finish(linker.editor)
    assert set(viewer.layers["trajectories"].features.track_id) == {0, 1}
