import numpy as np
import pytest
import tifffile
from napari.layers import Tracks
from napari.utils._test_utils import read_only_mouse_event
from napari.utils.interactions import mouse_press_callbacks, mouse_release_callbacks

import napari_saltation as ns
from napari_saltation.gui.base.widget import open_widget
from napari_saltation.gui.layers.tables import layer_data, table_of
from napari_saltation.gui.widgets.filaments.camshift import CamshiftWidget
from napari_saltation.gui.widgets.filaments.transport import TransportWidget
from napari_saltation.samples.axon import Axon, simulate

PLACED = {"scale": (2, 0.16, 0.16), "translate": (0, 5, -3), "units": ("s", "um", "um")}


@pytest.fixture(scope="module")
def film():
    return simulate(Axon(frames=30, shape=(80, 256), axons=1, blobs_per_axon=0))


def click(viewer, image, frame, y, x):
    """Press and release the mouse over that pixel of that frame."""
    position, layer = image.data_to_world((frame, y, x)), viewer.layers.selection.active
    viewer.dims.set_point(0, position[0])
    for kind, send in (("mouse_press", mouse_press_callbacks), ("mouse_release", mouse_release_callbacks)):
        for listener in (layer, viewer):
            send(listener, read_only_mouse_event(type=kind, position=position, pos=np.zeros(2)))


def tracked(viewer, movie, finish, **placed):
    viewer.add_image(movie, **placed)
    widget = CamshiftWidget(viewer)
    widget.track_button.click()
    assert finish(widget).startswith("Followed")
    finish(widget.editor)
    return widget


def test_a_click_in_a_real_viewer_becomes_a_track_on_the_image(window, film, finish):
    movie, truth = film
    image = window.add_image(movie, **PLACED)
    widget = open_widget(window, "Camshift tracking")
    widget.seeds.click_button.click()
    click(window, image, 12, truth.y[12] + 1, truth.x[12] - 2)
    widget.track_button.click()
    assert finish(widget) == "Followed 1 filament."

    tracks = window.layers["filaments"]
    assert isinstance(tracks, Tracks)
    for row, point in zip(truth.itertuples(), tracks.data[:, 1:], strict=True):
        assert tracks.data_to_world(point) == pytest.approx(image.data_to_world((row.frame, row.y, row.x)), abs=0.1)
    for feature in tracks.features:
        tracks.color_by = feature
    for frame in (12, 29):
        window.dims.set_point(0, 2 * frame)
        drawn = window.layers["windows and centrelines"].data[:, 0]
        assert drawn.mean(axis=0) == pytest.approx((truth.y[frame], truth.x[frame]), abs=3)
        assert window.layers["track numbers"].text.values.tolist() == ["0"]


def test_a_seed_on_nothing_is_said_plainly(viewer, film, finish):
    image = viewer.add_image(film[0])
    widget = CamshiftWidget(viewer)
    widget.seeds.click_button.click()
    click(viewer, image, 0, 2, 200)
    widget.track_button.click()
    assert "lies on nothing" in finish(widget)
    assert "filaments" not in viewer.layers


def test_a_box_seeds_one_channel_of_a_hyperstack(viewer, film, finish):
    movie, truth = film
    viewer.add_image(np.stack([movie * 0, movie], axis=1))
    widget = CamshiftWidget(viewer)
    widget.movie.positions[1].setValue(1)
    widget.seeds.draw_button.click()
    finish(widget)
    corners = [(3, 1, truth.y[3] + dy, truth.x[3] + dx) for dy, dx in ((-9, -30), (-9, 30), (9, 30), (9, -30))]
    widget.seeds.chooser.layer.add_rectangles(np.array(corners))
    widget.track_button.click()
    finish(widget)
    assert np.abs(table_of(viewer.layers["filaments"]).x - truth.x).max() < 1


def test_a_click_mends_a_lost_track(viewer, film, finish):
    movie, truth = film[0].copy(), film[1]
    movie[10:16] = movie[10:16, :1, :1]
    image = viewer.add_image(movie, **PLACED)
    widget = CamshiftWidget(viewer)
    widget.seeds.click_button.click()
    click(viewer, image, 0, truth.y[0], truth.x[0])
    widget.track_button.click()
    assert "Lost: track 0 after frame 9" in finish(widget)
    finish(widget.editor)
    widget.editor.pick([0])
    widget.editor.redraw_button.click()
    click(viewer, image, 20, truth.y[20], truth.x[20])
    assert finish(widget.editor) == "Followed track 0 again from frame 20."
    assert len(viewer.layers["seeds"].data) == 1
    assert table_of(viewer.layers["filaments"]).frame.tolist() == [*range(10), *range(16, 30)]


def test_transport_uses_the_layers_calibration_and_saves(viewer, film, finish, choose_file, tmp_path):
    movie, truth = film
    tracked(viewer, movie, finish, **PLACED)
    widget = TransportWidget(viewer)
    widget.cell_body.setCurrentText("where I click")
    click(viewer, viewer.layers[0], 0, 40, 250)
    widget.analyse_button.click()
    finish(widget)
    choose_file(tmp_path / "filaments.csv")
    widget.tables.save_button.click()
    finish(widget)
    velocity = ns.read_table(tmp_path / "filaments.csv").net_velocity_um_s[0]
    assert velocity == pytest.approx(-0.16 * truth.along_px.diff().mean() / 2, rel=0.02)

    widget.editor.pick([0])
    widget.kymograph_button.click()
    finish(widget)
    choose_file(tmp_path / "kymograph.svg")
    widget.plots.save_button.click()
    assert "Distance anterograde" in (tmp_path / "kymograph.svg").read_text()


def test_transport_asks_for_a_calibration_that_is_not_known(viewer, film, finish, type_in):
    tracked(viewer, film[0], finish)
    widget = TransportWidget(viewer)
    widget.analyse_button.click()
    assert "Type the frame interval and the pixel size" in finish(widget)
    type_in(widget.calibration.time, "5")
    type_in(widget.calibration.pixel, "0.16 um")
    widget.analyse_button.click()
    finish(widget)
    assert widget.tables.current.duration_s[0] == 29 * 5


def test_transport_follows_the_calibration_and_the_tracks(viewer, film, finish, type_in, qtbot):
    tracking = tracked(viewer, film[0], finish, **PLACED)
    widget = TransportWidget(viewer)
    widget.analyse_button.click()
    finish(widget)
    for change in (lambda: type_in(widget.calibration.time, "5"), tracking.track_button.click):
        change()
        qtbot.waitUntil(lambda: not widget.tables.save_button.isEnabled(), timeout=60_000)
        qtbot.waitUntil(widget.tables.isEnabled, timeout=60_000)
        assert widget.tables.current.duration_s[0] == 29 * 5


def test_a_second_movie_gets_neither_the_seeds_nor_the_kymograph(viewer, film, finish):
    movie, truth = film
    image = viewer.add_image(movie, **PLACED)
    tracking, widget = CamshiftWidget(viewer), TransportWidget(viewer)
    tracking.seeds.click_button.click()
    click(viewer, image, 0, truth.y[0], truth.x[0])
    for step, button in ((tracking, tracking.track_button), (widget, widget.analyse_button)):
        button.click()
        finish(step)
    viewer.add_image(movie * 0, **PLACED)
    tracking.track_button.click()
    assert "marked on another movie" in finish(tracking)
    finish(widget.editor)
    widget.editor.pick([0])
    widget.kymograph_button.click()
    finish(widget)
    assert widget.plots.current.axes[0].images[0].get_array().max() > 0


def test_saved_tracks_are_corrected_by_one_click_which_can_be_undone(viewer, film, finish, qtbot):
    movie, truth = film
    image = viewer.add_image(movie)
    cut_short = ns.follow(movie).query("frame < 10")
    viewer.add_layer(Tracks.create(*layer_data(cut_short, tracks=True)))
    widget = CamshiftWidget(viewer)
    qtbot.waitUntil(lambda: "track numbers" in viewer.layers)
    widget.editor.pick([0])
    widget.editor.redraw_button.click()
    click(viewer, image, 20, truth.y[20], truth.x[20])
    assert finish(widget.editor).startswith("Followed")
    click(viewer, image, 25, 2, 2)
    assert not widget.editor.runner.busy
    assert len(widget.editor.table.current) == 30
    widget.editor.undo_button.click()
    finish(widget.editor)
    assert len(table_of(widget.editor.tracks.layer)) == 10


def test_windows_are_drawn_only_while_the_widget_is_open(window, film, finish, qtbot):
    window.add_image(film[0])
    widget = open_widget(window, "Camshift tracking")
    widget.track_button.click()
    finish(widget)
    qtbot.waitUntil(lambda: "track numbers" in window.layers)
    window.window.remove_dock_widget(widget)
    qtbot.waitUntil(lambda: "track numbers" not in window.layers)
    widget = open_widget(window, "Camshift tracking")
    qtbot.waitUntil(lambda: "track numbers" in window.layers)
    assert len(widget.editor.table.current) == 30


def test_hidden_windows_and_numbers_follow_the_slider(window, film, settle):
    window.add_image(film[0])
    window.dims.set_point(0, 5)
    window.add_layer(Tracks.create(*layer_data(ns.follow(film[0]).query("frame < 10"), tracks=True)))
    open_widget(window, "Camshift tracking")
    settle()
    numbers = window.layers["track numbers"]
    assert len(numbers.data) == 1
    numbers.visible = window.layers["windows and centrelines"].visible = False
    window.dims.set_point(0, 20)
    assert not len(numbers.data)


def test_the_side_of_the_cell_body_stays_with_its_movie(viewer):
    first = viewer.add_tracks([[0, 0, 0, 0], [0, 1, 0, 1]])
    widget = TransportWidget(viewer)
    widget.cell_body.setCurrentText("left")
    widget.tracks.layer = viewer.add_tracks(first.data)
    assert widget.cell_body.currentText() == "not given"
    widget.tracks.layer = first
    assert widget.cell_body.currentText() == "left"


def test_a_track_is_picked_trimmed_cut_joined_and_deleted_on_the_kymograph(viewer, film, finish, mouse):
    editor = tracked(viewer, film[0], finish).editor
    view = editor.kymographs
    line = view.current.axes[0].lines[0].get_xydata()

    def press(button):
        button.click()
        finish(editor)
        assert (
            len(view.current.axes[0].lines) == table_of(editor.tracks.layer).query("in_trajectory").track_id.nunique()
        )
        return table_of(editor.tracks.layer).query("in_trajectory").groupby("track_id").size().tolist()

    mouse(view, line[24])
    assert (editor.picks, editor.frame) == ([0], 24)
    assert press(editor.trim_end_button) == [25]
    mouse(view, line[10])
    assert press(editor.cut_button) == [10, 15]
    mouse(view, line[2])
    mouse(view, line[20], modifiers=["shift"])
    assert press(editor.join_button) == [25]
    mouse(view, line[2])
    assert press(editor.delete_button) == []
    assert [press(editor.undo_button) for _ in range(4)] == [[25], [10, 15], [25], [30]]


def test_a_drag_on_the_kymograph_moves_the_slider_or_redraws_the_track(viewer, film, finish, mouse):
    editor = tracked(viewer, film[0], finish).editor
    view, before = editor.kymographs, table_of(editor.tracks.layer)
    line = view.current.axes[0].lines[0].get_xydata()
    mouse(view, line[3], line[15])
    assert editor.frame == 15
    assert view.canvas.height() - view.time_line.y() == pytest.approx(
        view.current.axes[0].transData.transform(line[15])[1], abs=1
    )
    editor.pick([0])
    editor.redraw_button.click()
    mouse(view, *line[10:21] + np.array([12, 0]))
    assert finish(editor) == "Redrew track 0 from frame 10 to 20."
    after = table_of(editor.tracks.layer)
    assert after.frame[after.method == "drawn"].tolist() == list(range(10, 21))
    moved = np.hypot(after.y - before.y, after.x - before.x)
    assert moved.to_numpy() == pytest.approx(12 * (after.method == "drawn").to_numpy(), abs=2.5)


def test_an_axons_kymograph_is_saved_and_tracked_again(viewer, film, finish, choose_file, tmp_path):
    widget = tracked(viewer, film[0], finish, **PLACED)
    view = widget.editor.kymographs
    view.contrast.setValue((0, 1000))
    assert view.current.axes[0].images[0].get_clim()[1] == np.nanmax(view.kymograph.image)
    choose_file(tmp_path / "axon.tif")
    view.save_button.click()
    widget.file_button.click()
    assert finish(widget).startswith("Followed 1 filament")
    finish(widget.editor)
    tracks = table_of(viewer.layers["axon tracks"])
    assert np.abs(tracks.x.diff() - film[1].along_px.diff()).max() < 1
    assert (view.menu.currentText(), len(view.current.axes[0].lines)) == ("axon", 1)
    widget.state.calibrate(viewer.layers["axon tracks"], frame_interval_s=5, pixel_height_m=4e-7, pixel_width_m=4e-7)
    finish(widget.editor)
    assert (view.kymograph.time[1], view.kymograph.position[1]) == pytest.approx((5, 0.4))


def test_the_slider_reaches_every_row_of_a_ready_made_kymograph(viewer, film, finish, choose_file, tmp_path):
    movie, _ = film
    picture = ns.read_kymograph(movie, ns.trace_axons(movie)[0]).image
    picture[-6:] = np.nanmedian(picture)
    tifffile.imwrite(tmp_path / "drawn.tif", np.nan_to_num(picture))
    viewer.add_image(movie[:5])
    viewer.add_image(movie[:9], **PLACED)
    widget = CamshiftWidget(viewer)
    choose_file(tmp_path / "drawn.tif")
    widget.file_button.click()
    finish(widget)
    assert viewer.dims.nsteps[0] == 30
    viewer.dims.set_current_step(0, 29)
    assert widget.editor.frame == 29
    widget.track_button.click()
    assert "too small" in finish(widget)


def test_the_kymograph_is_that_which_was_tracked_and_a_calibration_only_relabels_it(viewer, film, finish, monkeypatch):
    monkeypatch.setattr("napari_saltation.filaments.tracked_kymographs.kymographs_under", None)
    widget = tracked(viewer, film[0], finish)
    before = widget.editor.kymographs.kymograph
    widget.state.calibrate(viewer.layers[0], frame_interval_s=5, pixel_height_m=4e-7, pixel_width_m=4e-7)
    finish(widget.editor)
    after = widget.editor.kymographs.kymograph
    assert after.image is before.image
    assert (after.time, after.position) == (pytest.approx(5 * before.time), pytest.approx(0.4 * before.position))


def test_tracks_that_were_opened_before_their_movie_get_its_kymograph(viewer, film, finish):
    viewer.add_layer(Tracks.create(*layer_data(ns.follow(film[0]), tracks=True)))
    widget = CamshiftWidget(viewer)
    editor = widget.editor
    finish(editor)
    viewer.add_image(film[0])
    finish(editor)
    assert len(editor.kymographs.current.axes[0].lines) == 1


def test_seeds_on_other_frames_are_counted_and_shown(viewer, film, qtbot):
    image = viewer.add_image(film[0])
    widget = CamshiftWidget(viewer)
    widget.seeds.click_button.click()
    for frame, x in ((3, 50), (3, 90), (12, 130)):
        click(viewer, image, frame, 40, x)
    qtbot.waitUntil(lambda: widget.seeds.count.text() == "3 seeds, on frames 3, 12.")
    assert viewer.layers["seeds on other frames"].data[:, 1].tolist() == [50, 90]
    viewer.dims.set_point(0, 3)
    qtbot.waitUntil(lambda: viewer.layers["seeds on other frames"].text.values.tolist() == ["12"])

    widget.set_in_front(False)
    qtbot.waitUntil(lambda: not viewer.layers["seeds"].visible and len(viewer.layers) == 2)
    widget.set_in_front(True)
    qtbot.waitUntil(lambda: viewer.layers["seeds"].visible and len(viewer.layers) == 3)
