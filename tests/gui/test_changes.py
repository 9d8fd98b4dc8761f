"""The movie's pixels, scale and calibration change under the widgets, and its frames need not be evenly spaced."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import tifffile
from napari.layers import Layer

import napari_saltation as ns
from napari_saltation.gui import reader
from napari_saltation.gui.base.choosers import MovieChooser
from napari_saltation.gui.base.state import ViewerState
from napari_saltation.gui.layers.placement import Placement
from napari_saltation.gui.layers.tables import show_points, table_of
from napari_saltation.gui.widgets.filaments.camshift import CamshiftWidget
from napari_saltation.gui.widgets.grains.background import BackgroundWidget
from napari_saltation.gui.widgets.grains.detect import DetectWidget
from napari_saltation.gui.widgets.grains.evaluate import EvaluateWidget
from napari_saltation.gui.widgets.grains.saltation import SaltationWidget
from napari_saltation.gui.widgets.grains.train import TrainWidget
from napari_saltation.gui.widgets.grains.trajectories import TrajectoriesWidget
from napari_saltation.samples.axon import Axon, simulate

BEFORE = {"scale": (0.5, 4, 4), "units": ("s", "um", "um")}
AFTER = {"frame_interval_s": 0.25, "pixel_height_m": 90e-6, "pixel_width_m": 70e-6}
GAPPED = np.array([0.0, 1, 2, 4, 5, 6])


@pytest.fixture(scope="module")
def film():
    return simulate(Axon(frames=30, shape=(80, 256), axons=1, blobs_per_axon=0))


@pytest.fixture
def clicks(sand):
    truth = sand[1]
    return truth.loc[truth.clear & (truth.frame % 6 == 0), ["frame", "y", "x"]].to_numpy()


def rescale(image):
    """A result is shown only once the event loop turns, so straight after a click this falls within the run."""
    image.scale, image.translate = (0.25, 90, 70), (0, 300, -20)


def assert_on(image, layer):
    point = np.array([3.0, 20, 30])
    assert layer.data_to_world(point[-layer.ndim :]) == pytest.approx(image.data_to_world(point)[-layer.ndim :])


def assert_all_on(image, viewer, names):
    assert set(names) <= {layer.name for layer in viewer.layers}
    for layer in viewer.layers:
        assert_on(image, layer)


@pytest.mark.parametrize("frames", [slice(None), slice(1, 30)])
def test_detect_sees_pixels_that_were_changed_in_place(viewer, sand, finish, frames):
    image = viewer.add_image(sand[0].copy())
    widget = DetectWidget(viewer)
    widget.detect_button.click()
    finish(widget)
    image.data[frames] = 255 - image.data[frames]
    widget.detect_button.click()
    finish(widget)
    pd.testing.assert_frame_equal(table_of(viewer.layers["grains"]), ns.detect(image.data))


def test_a_preview_follows_a_refresh_whichever_frames_changed(viewer, sand, finish):
    image = viewer.add_image(sand[0][..., 0].copy())
    widget = BackgroundWidget(viewer)
    finish(widget)
    before = viewer.layers["background"].data.mean()
    image.data[1:31] //= 2
    image.data[32:-1] //= 2
    image.refresh()
    finish(widget)
    assert viewer.layers["background"].data.mean() == pytest.approx(before / 2, rel=0.15)


@pytest.mark.parametrize("kind", [np.array, da.from_array])
def test_a_preview_keeps_its_survey_only_until_the_pixels_change(viewer, sand, finish, monkeypatch, kind):
    image = viewer.add_image(kind(sand[0][..., 0]))
    widget = BackgroundWidget(viewer)
    finish(widget)
    before = viewer.layers["background"].data.mean()
    with monkeypatch.context() as patch:
        patch.delattr("napari_saltation.grains.detection.detector.survey")
        viewer.dims.set_current_step(0, 5)
        assert finish(widget).startswith("Frame 5:")
    image.data[...] = sand[0][..., 0] // 2
    viewer.dims.set_current_step(0, 6)
    finish(widget)
    assert viewer.layers["background"].data.mean() == pytest.approx(before / 2, rel=0.05)


def test_scores_are_greyed_out_by_new_pixels_but_not_by_a_redraw(viewer, sand, clicks, finish):
    image = viewer.add_image(sand[0].copy())
    viewer.add_points(clicks)
    widget = EvaluateWidget(viewer)
    widget.evaluate_button.click()
    finish(widget)
    image.refresh()
    assert widget.table.isEnabled()
    image.data[...] //= 2
    image.refresh()
    assert not widget.table.isEnabled()


def test_grains_and_tracks_land_on_an_image_that_is_scaled_during_their_run(viewer, sand, finish):
    image = viewer.add_image(sand[0], **BEFORE)
    detect, link = DetectWidget(viewer), TrajectoriesWidget(viewer)
    detect.masks.setChecked(True)
    detect.rejected.setChecked(True)
    detect.detect_button.click()
    rescale(image)
    finish(detect)
    assert_all_on(image, viewer, ["grains", "rejected", "bed", "grain masks"])
    for name in ("grains", "rejected"):
        assert table_of(viewer.layers[name]).attrs["calibration"] == AFTER

    image.scale = BEFORE["scale"]
    link.link_button.click()
    rescale(image)
    finish(link)
    assert_all_on(image, viewer, ["trajectories", "unlinked"])
    assert table_of(viewer.layers["trajectories"]).attrs["calibration"] == AFTER

    link.editor.picked.setText("0")
    link.editor.delete_button.click()
    link.state.calibrate(image, frame_interval_s=0.002)
    assert finish(link.editor) == "Deleted track 0."
    for name in ("trajectories", "unlinked"):
        assert table_of(viewer.layers[name]).attrs["calibration"] == AFTER | {"frame_interval_s": 0.002}


def test_a_frame_rate_typed_during_a_run_is_saved_with_the_grains(viewer, sand, finish):
    viewer.add_image(sand[0], **BEFORE)
    widget = DetectWidget(viewer)
    widget.detect_button.click()
    widget.state.calibrate(viewer.layers[0], frame_interval_s=0.001)
    finish(widget)
    assert table_of(viewer.layers["grains"]).attrs["calibration"]["frame_interval_s"] == 0.001


@pytest.mark.parametrize(
    ("kind", "start", "name"),
    [
        (TrainWidget, "train", "snapped clicks"),
        (EvaluateWidget, "evaluate", "hits and misses"),
        (BackgroundWidget, "refresh", "foreground"),
    ],
)
def test_marks_and_previews_land_on_an_image_that_is_scaled_meanwhile(viewer, sand, clicks, finish, kind, start, name):
    image = viewer.add_image(sand[0], **BEFORE)
    viewer.add_points(clicks, **BEFORE)
    widget = kind(viewer)
    getattr(widget, start)()
    rescale(image)
    finish(widget)
    assert_on(image, viewer.layers[name])


def test_filaments_and_their_windows_follow_the_scale(viewer, film, finish):
    movie, truth = film
    image = viewer.add_image(movie, **BEFORE)
    widget = CamshiftWidget(viewer)
    widget.track_button.click()
    rescale(image)
    finish(widget)
    assert_all_on(image, viewer, ["filaments", "windows and centrelines"])
    assert table_of(viewer.layers["filaments"]).attrs["calibration"] == AFTER

    image.scale = 2, 0.16, 0.16
    viewer.dims.set_point(0, 2 * 12)
    drawn = viewer.layers["windows and centrelines"].data[:, 0]
    assert drawn.mean(axis=0) == pytest.approx((truth.y[12], truth.x[12]), abs=3)


def test_points_made_on_no_movie_pass_a_new_scale_on_to_their_tracks(viewer, finish):
    frame = np.arange(30)
    points = viewer.add_points(np.c_[frame, 98 - frame, 4 * frame], **BEFORE)
    link = TrajectoriesWidget(viewer)
    link.link_button.click()
    finish(link)
    analysis = SaltationWidget(viewer)
    rescale(points)
    assert_all_on(points, viewer, ["trajectories"])
    assert dict(analysis.calibration.value) == AFTER
    assert analysis.calibration.time.value == "4"


@pytest.fixture
def open_uneven(viewer, tmp_path, monkeypatch):
    """Opens a movie with so many channels, whose last channel missed a frame."""

    def open_channels(channels):
        def open_movie(path, **choice):
            movie = ns.open_movie(path, **choice)
            movie.time_frames = GAPPED if choice.get("channel", 0) == channels - 1 else None
            return movie

        monkeypatch.setattr(reader, "open_movie", open_movie)
        stack = np.zeros((6, channels, 9, 11), np.uint8)
        tifffile.imwrite(tmp_path / "run.tif", stack, imagej=True, metadata={"axes": "TCYX"})
        return [viewer.add_layer(Layer.create(*each)) for each in reader.read_movie(tmp_path / "run.tif")][-1]

    return open_channels


@pytest.mark.parametrize("channels", [1, 2, 9])
@pytest.mark.parametrize("loaded", [False, True])
def test_each_frames_time_reaches_the_science(viewer, open_uneven, channels, loaded):
    layer = open_uneven(channels)
    if loaded:
        layer.data = np.asarray(layer.data)
    chooser = MovieChooser(ViewerState.of(viewer))
    if channels == 9:
        chooser.time_axis.setCurrentIndex(1)
        assert chooser.require().data.time_frames is None
        chooser.positions[0].setValue(8)
    np.testing.assert_array_equal(chooser.require().data.time_frames, GAPPED)


def test_uneven_frames_that_were_cut_short_are_refused(viewer, open_uneven):
    layer = open_uneven(1)
    layer.data = layer.data[2:]
    with pytest.raises(ns.InputError, match="times are not known"):
        MovieChooser(ViewerState.of(viewer)).require()


def test_a_point_placed_by_hand_has_the_time_of_its_frame(viewer, open_uneven):
    table = pd.DataFrame({"frame": [0, 3], "y": 1.0, "x": 2.0, "time_frames": [0.0, 4.0]})
    layer = show_points(viewer, table, "grains", Placement.of(open_uneven(1)))
    layer.add([[3, 5, 5], [5, 5, 5]])
    assert table_of(layer)["time_frames"][2] == 4
    assert ViewerState.of(viewer).table(layer)["time_frames"].tolist() == [0, 4, 4, 6]
