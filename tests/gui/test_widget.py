"""The parts that every widget is built from, in a small widget of their own."""

import gc
import threading
import weakref

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from napari.layers import Points
from napari_builtins.io import napari_write_points
from qtpy.QtCore import Qt, QTimer

from napari_saltation.core.errors import InputError
from napari_saltation.core.frames import read_frames
from napari_saltation.core.recording import Recording
from napari_saltation.grains.settings import DetectSettings
from napari_saltation.gui.base.calibration import CalibrationFields
from napari_saltation.gui.base.choosers import LayerChooser, MovieChooser
from napari_saltation.gui.base.widget import PluginWidget
from napari_saltation.gui.layers.pages import MOST_ROWS_SHOWN
from napari_saltation.gui.layers.roles import clicking_layer
from napari_saltation.gui.layers.tables import layer_data, show_points, table_of
from napari_saltation.gui.results.plots import PlotView
from napari_saltation.gui.results.tables import TableView
from napari_saltation.gui.turns import deferred
from napari_saltation.io.tables.storage import read_table

ONE_POINT = pd.DataFrame({"frame": [1], "y": [2.0], "x": [3.0]})


class Example(PluginWidget):
    purpose = "Try the parts."

    def __init__(self, napari_viewer):
        super().__init__(napari_viewer)
        self.movie = self.main.add(MovieChooser(self.state), "Movie")
        self.points = self.main.add(LayerChooser(self.state, Points, "grains", tooltip="Points."), "Points")
        self.calibration = CalibrationFields(self, self.main, self.movie, as_rate=True)
        self.add_settings(self.more, DetectSettings)
        self.add_settings_file(self.more, DetectSettings)
        self.go = self.main.add(self.button("Go", self.movie.require, "Go."))
        self.table = self.add_page(TableView(self.runner))
        self.plot = self.add_page(PlotView(self.runner))


@pytest.fixture
def widget(viewer):
    return Example(viewer)


def add_movie(viewer, shape=(6, 16, 20), **properties):
    return viewer.add_image(np.arange(np.prod(shape), dtype=np.uint16).reshape(shape), **properties)


def endless(started, stopped):
    def work(progress):
        try:
            while True:
                progress("counting", 1, 4)
                started.set()
                stopped.wait(0.005)
        finally:
            stopped.set()

    return work


def test_work_runs_off_the_gui_thread_and_is_shown_on_it(widget, finish):
    widget.runner.run(
        lambda _: threading.current_thread(),
        lambda thread: f"{thread is threading.main_thread()} {threading.current_thread().name}",
    )
    assert not widget.go.isEnabled()
    assert finish(widget) == "False MainThread"
    assert widget.go.isEnabled()


@pytest.mark.parametrize(("how", "message"), [("cancel", "Cancelled"), ("remove", "“film” was removed")])
def test_work_can_be_stopped(viewer, widget, qtbot, how, message):
    layer, started, stopped = add_movie(viewer, name="film"), threading.Event(), threading.Event()
    widget.runner.run(endless(started, stopped), lambda _: "done", uses=[layer])
    qtbot.waitUntil(lambda: widget.runner.bar.value() == 25, timeout=60_000)
    widget.runner.cancel_button.click() if how == "cancel" else viewer.layers.remove(layer)
    assert stopped.wait(60)
    assert message in widget.runner.message
    assert widget.go.isEnabled()


@pytest.mark.parametrize(("removes", "message"), [(False, "Shown."), (True, "“film” was removed")])
def test_a_result_is_shown_in_steps_while_its_layer_lasts(viewer, widget, finish, removes, message):
    layer, seen = add_movie(viewer, name="film"), []

    def between():
        seen.append(widget.go.isEnabled())
        if removes:
            viewer.layers.remove(layer)

    def done(_):
        QTimer.singleShot(0, between)
        while not seen:
            yield
        seen.append("second step")
        return "Shown."

    widget.runner.run(lambda _: None, done, uses=[layer])
    assert message in finish(widget)
    assert seen == [False, "second step"][: 2 - removes]
    assert widget.go.isEnabled()


def test_work_that_is_put_off_is_done_once_and_only_for_what_still_exists(settle):
    done = []

    class Chore:
        @deferred
        def do(self):
            done.append(self)

    kept, dropped = Chore(), Chore()
    for chore in (dropped, kept, kept):
        chore.do()
    del dropped
    assert not done
    settle()
    assert done == [kept]


def test_a_movie_that_was_frozen_with_the_libraries_is_freed_when_closed(viewer, widget, settle):
    viewer.layers.remove(add_movie(viewer))  # This thaws what earlier tests froze.
    movie = weakref.ref(add_movie(viewer))
    show_points(viewer, ONE_POINT, "grains", widget.movie.require().placement)
    assert not any(each is movie() for each in gc.get_objects())
    del viewer.layers[0]
    settle()
    gc.collect()
    assert movie() is None


def test_a_fault_in_the_work_is_a_message(widget, finish):
    def work(_):
        raise InputError("<b>Too few</b> clicks.")

    widget.runner.run(work, print)
    assert finish(widget) == "<b>Too few</b> clicks."
    assert widget.runner.failed


def test_previews_skip_to_the_latest(widget, finish):
    shown = []
    for number in range(10):
        widget.runner.preview(lambda _, number=number: number, shown.append)
    finish(widget)
    assert shown == [0, 9]


def test_compiling_is_shown_as_progress(widget, qtbot, finish):
    from numba import njit
    from numba.core import event

    seen = threading.Event()

    def work(_):
        with event.trigger_event("numba:compile", {"dispatcher": njit(add_movie)}):
            seen.wait(60)

    widget.runner.run(work, lambda _: None)
    qtbot.waitUntil(lambda: widget.runner.stage.startswith("Compiling"), timeout=60_000)
    seen.set()
    finish(widget)


def test_settings_are_shared_checked_and_measured(viewer, widget, type_in):
    other = Example(viewer)
    widget.fields["opening"].control.value = 5, 3
    assert other.fields["opening"].control.value == (5, 3)
    widget.fields["opening"].control[0].value = 4
    assert "odd" in widget.runner.message
    assert widget.state.settings(DetectSettings).value.opening == (5, 3)

    widget.state.measured(DetectSettings).value = {"grain_size": 3.14159, "polarity": "dark"}
    assert other.fields["grain_size"].control.native.placeholderText() == "auto: 3.14"
    assert other.fields["polarity"].control.native.currentText() == "auto: dark"
    type_in(widget.fields["grain_size"], "7")
    assert widget.state.settings(DetectSettings).value.grain_size == 7
    type_in(widget.fields["grain_size"], "")
    assert widget.state.settings(DetectSettings).value.grain_size is None


def test_a_preset_fills_its_fields(widget):
    widget.fields["preset"].control.value = "paper"
    assert widget.fields["history"].control.value == 25
    assert widget.state.settings(DetectSettings).value == DetectSettings(preset="paper")


def test_no_movie_and_a_single_image_get_messages(viewer, widget):
    widget.go.click()
    assert "Open a movie" in widget.runner.message
    add_movie(viewer, (16, 20))
    widget.go.click()
    assert "single image" in widget.runner.message


def test_extra_axes_are_a_choice_that_all_widgets_share(viewer, widget):
    layer = add_movie(viewer, (2, 6, 16, 20), axis_labels=tuple("ctyx"))
    widget.movie.positions[0].setValue(1)
    np.testing.assert_array_equal(read_frames(Example(viewer).movie.require().data, 1, 4), layer.data[1, 1:4])
    assert viewer.dims.current_step[0] == 1
    widget.movie.time_axis.setCurrentIndex(0)
    np.testing.assert_array_equal(widget.movie.require().data[:], layer.data[:, 0])


@pytest.mark.parametrize("answer", [0, 1])
def test_an_unnamed_axis_of_time_is_asked_for_and_the_planes_can_be_projected(viewer, widget, answer):
    other = Example(viewer)
    layer = add_movie(viewer, (3, 10, 16, 20), scale=(1, 1, 2, 2))
    assert widget.movie.time_axis.currentIndex() == -1
    with pytest.raises(InputError, match="which of its axes is time"):
        other.movie.require()
    widget.movie.time_axis.setCurrentIndex(answer)
    assert other.movie.time_axis.currentIndex() == answer
    widget.movie.projections[1 - answer].click()
    np.testing.assert_array_equal(other.movie.require().data[:], layer.data.max(axis=1 - answer))
    assert tuple(other.movie.layer.scale) == (1, 1, 2, 2)


@pytest.mark.parametrize("scale", [(1, 1, 1), (1, 3, 3)])
def test_a_drawn_line_and_its_length_give_the_pixel_size(viewer, widget, type_in, finish, scale):
    add_movie(viewer, scale=scale, units=("s", "um", "um"))
    type_in(widget.calibration.length, "2 mm")
    assert "Press Draw" in widget.runner.message
    widget.calibration.draw.click()
    finish(widget)
    viewer.layers.selection.active.add_lines([[1, 2], [7, 10]])
    type_in(widget.calibration.length, "2")
    assert "with its unit" in widget.runner.message
    type_in(widget.calibration.length, "2 mm")
    assert widget.calibration.value.pixel_m == pytest.approx((2e-4, 2e-4))
    assert "ruler" not in viewer.layers


def test_multiscale_and_colour(viewer, widget):
    full = np.zeros((6, 32, 40, 3), np.uint8)
    viewer.add_image([full, full[:, ::2, ::2]], multiscale=True, rgb=True)
    assert widget.movie.require().data.shape == full.shape


def test_a_chooser_turns_to_new_results_and_skips_our_other_layers(viewer, widget):
    add_movie(viewer)
    placement = widget.movie.require().placement
    theirs = viewer.add_points(ndim=3)
    assert widget.points.layer is theirs
    grains = show_points(viewer, ONE_POINT, "grains", placement)
    clicking_layer(viewer, "clicks", placement)
    assert (widget.points.layer, widget.points.count()) == (grains, 2)
    viewer.layers.remove(grains)
    assert widget.points.layer is theirs


def test_calibration_comes_from_the_layer_and_is_typed_once(viewer, widget, type_in):
    add_movie(viewer, scale=(2, 0.076, 0.076), units=("ms", "mm", "mm"))
    assert (widget.calibration.time.value, widget.calibration.pixel.value) == ("500", "76 µm")
    grains = show_points(viewer, ONE_POINT, "grains", widget.movie.require().placement)
    type_in(widget.calibration.time, "4000")
    type_in(widget.calibration.pixel, "0.05 mm")
    assert dict(widget.state.calibration(grains)) == {
        "frame_interval_s": 0.00025,
        "pixel_height_m": 50e-6,
        "pixel_width_m": 50e-6,
    }
    type_in(widget.calibration.time, "-1")
    assert "positive" in widget.runner.message


def test_a_scale_with_no_units_is_no_calibration(viewer, widget):
    add_movie(viewer, scale=(2, 3, 3))
    assert set(dict(widget.calibration.value).values()) == {None}


def test_results_follow_an_image_that_is_scaled_later(viewer, widget):
    image = add_movie(viewer)
    grains = show_points(viewer, ONE_POINT, "grains", widget.movie.require().placement)
    image.scale, image.translate = (1, 4, 4), (0, 7, 9)
    assert grains.data_to_world((1, 2, 3)) == (1, 15, 21)


def test_tables_and_plots_are_saved(widget, finish, choose_file, tmp_path):
    widget.table.display({"Points": ONE_POINT})
    choose_file(tmp_path / "points")
    widget.table.save_button.click()
    assert finish(widget) == "Saved points.csv."
    assert read_table(tmp_path / "points.csv").x.tolist() == [3.0]

    widget.plot.display({"Plot": Figure(figsize=(2, 1))})
    choose_file(tmp_path / "plot.svg")
    widget.plot.save_button.click()
    assert 'width="144pt"' in (tmp_path / "plot.svg").read_text()


def test_scrolling_over_a_setting_leaves_it_alone(qapp, widget):
    from qtpy.QtCore import QPoint, QPointF, Qt
    from qtpy.QtGui import QWheelEvent

    where, keys = (QPointF(5, 5),) * 2, (Qt.MouseButton.NoButton, Qt.KeyboardModifier.NoModifier)
    for name in ("preset", "history"):
        wheel = QWheelEvent(*where, QPoint(), QPoint(0, -120), *keys, Qt.ScrollPhase.NoScrollPhase, False)
        qapp.sendEvent(widget.fields[name].control.native, wheel)
    assert widget.state.settings(DetectSettings).value == DetectSettings()


def test_a_duplicate_is_left_alone_by_the_next_run(viewer, widget):
    add_movie(viewer)
    placement = widget.movie.require().placement
    grains = show_points(viewer, ONE_POINT, "grains", placement)
    copy = viewer.add_layer(Points.create(*grains.as_layer_data_tuple()))
    assert show_points(viewer, ONE_POINT.assign(x=9.0), "grains", placement) is grains
    assert copy.data.tolist() == [[1, 2, 3]]


def test_a_calibration_typed_later_is_saved_with_the_table(viewer, widget, type_in):
    add_movie(viewer, scale=(2, 1, 1), units=("ms", "pixel", "pixel"))
    movie = widget.movie.require()
    grains = show_points(viewer, movie.calibrated(ONE_POINT.copy()), "grains", movie.placement)
    for typed, interval in (("4000", 0.00025), ("", 0.002)):
        type_in(widget.calibration.time, typed)
        assert table_of(grains).attrs["calibration"]["frame_interval_s"] == interval


def test_a_corrected_scale_reaches_earlier_results(viewer, widget):
    image = add_movie(viewer, scale=(0.1, 76, 76), units=("s", "um", "um"))
    movie = widget.movie.require()
    grains = show_points(viewer, movie.calibrated(ONE_POINT.copy()), "grains", movie.placement)
    image.scale = (0.2, 50, 50)
    corrected = {"frame_interval_s": 0.2, "pixel_height_m": 50e-6, "pixel_width_m": 50e-6}
    assert dict(widget.state.calibration(grains)) == table_of(grains).attrs["calibration"] == corrected


def test_a_button_does_not_run_past_a_value_that_was_refused(viewer, widget, qtbot, monkeypatch):
    monkeypatch.setattr("napari_saltation.gui.base.runner._QUIET_S", 60)
    widget.fold.expand(animate=False)
    qtbot.addWidget(widget)
    widget.show()
    widget.activateWindow()
    field = widget.fields["grain_size"].control.native
    field.setFocus()
    qtbot.waitUntil(field.hasFocus)
    qtbot.keyClicks(field, "29 px")
    qtbot.mouseClick(widget.go, Qt.MouseButton.LeftButton)
    assert widget.runner.message.startswith("Grain size (px) cannot be '29 px'")


def test_changed_settings_are_named_on_the_fold(widget, type_in):
    type_in(widget.fields["frames"], "2, 5")
    assert widget.fold.text().endswith("More settings (Frames changed)")
    widget.state.settings(DetectSettings).value = DetectSettings(preset="paper")
    assert widget.fold.text().endswith("More settings")


@pytest.mark.parametrize("units", [("pixel",) * 3, ("ms", "mm", "mm")])
def test_movies_in_different_scales_are_shown_one_at_a_time(viewer, widget, qtbot, units):
    sand = add_movie(viewer, (6, 16, 20), scale=(1 / 2048, 76, 76), units=("s", "um", "um"))
    grains = show_points(viewer, ONE_POINT, "grains", widget.movie.require().placement)
    other = add_movie(viewer, (9, 16, 20), scale=(2, 1, 1), units=units)

    def shows(movie, *more):
        qtbot.waitUntil(lambda: [layer for layer in viewer.layers if layer.visible] == [movie, *more])
        assert viewer.dims.nsteps[0] == len(movie.data)
        viewer.dims.set_current_step(0, 4)
        assert widget.movie.require().placement.current_frame(viewer) == 4

    shows(other)
    widget.movie.layers.layer = sand
    shows(sand, grains)
    shows(sand, grains, viewer.add_points(ndim=3, scale=sand.scale, units=sand.units))
    del viewer.layers[-1]
    widget.movie.layers.layer = other
    shows(other)
    viewer.layers.remove(other)
    shows(sand, grains)


def test_a_saved_result_is_not_taken_for_the_users_marks(viewer, widget):
    chooser = LayerChooser(widget.state, Points, "marks", tooltip="Marks.", optional=True, suggest=True)
    result = ONE_POINT.copy()
    result.attrs = {"settings": {"detect": {}}}
    viewer.add_layer(Points.create(*layer_data(result)))
    assert chooser.layer is None
    assert viewer.add_layer(Points.create(*layer_data(ONE_POINT))) is chooser.layer


def test_naparis_own_writer_gives_a_point_placed_by_hand_no_measurements(viewer, widget, tmp_path):
    grains = viewer.add_layer(Points.create(*layer_data(ONE_POINT.assign(area_px2=9.0))))
    grains.add([4, 5, 6])
    napari_write_points(str(tmp_path / "grains.csv"), *grains.as_layer_data_tuple()[:2])
    saved = pd.read_csv(tmp_path / "grains.csv")
    assert saved[["frame", "y", "x", "area_px2"]].fillna(0).to_numpy().tolist() == [[1, 2, 3, 9], [4, 5, 6, 0]]


@pytest.mark.parametrize("rows", [3, MOST_ROWS_SHOWN + 1])
def test_naparis_own_writer_keeps_the_settings(viewer, widget, tmp_path, rows):
    table = pd.DataFrame({"frame": np.arange(rows), "y": 2.5, "x": 3.0, "snr": np.float32(7), "bridged": False})
    recording = Recording(shape=(rows, 16, 20), settings={"detect": {"threshold": 5.0}})
    grains = viewer.add_layer(Points.create(*layer_data(recording.attach(table))))
    napari_write_points(str(tmp_path / "grains.csv"), *grains.as_layer_data_tuple()[:2])
    pd.testing.assert_frame_equal(saved := read_table(tmp_path / "grains.csv"), table)
    assert Recording.of(saved) == recording
    assert list(viewer.add_layer(Points.create(*grains.as_layer_data_tuple())).features) == list(table)
