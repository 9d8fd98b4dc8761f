import geff
import numpy as np
import pandas as pd
import pytest
import tifffile
from napari.layers import Layer, Points, Tracks
from npe2 import PluginManifest
from roifile import ROI_TYPE, ImagejRoi, roiwrite

from napari_saltation import InputError, read_table, write_table
from napari_saltation.core.recording import Recording
from napari_saltation.grains.settings import DetectSettings
from napari_saltation.gui import reader, shapes, writer
from napari_saltation.gui.base.state import ViewerState
from napari_saltation.gui.base.widget import open_widget
from napari_saltation.gui.layers import pages
from napari_saltation.io.movies import formats
from napari_saltation.io.movies.movie import Movie

PLUGIN = "napari-saltation"
FRAMES = np.random.default_rng(0).integers(0, 4096, (6, 20, 24), np.uint16)


@pytest.fixture
def tiff(tmp_path):
    metadata = {"axes": "TYX", "unit": "um", "finterval": 0.5}
    tifffile.imwrite(tmp_path / "run.TIF", FRAMES, imagej=True, resolution=(4, 2), metadata=metadata)
    return tmp_path / "run.TIF"


def tracks():
    frame = np.tile(np.arange(6), 2)
    table = pd.DataFrame({"track_id": np.repeat([3, 9], 6), "frame": frame, "y": frame + 0.5, "x": 7.25})
    table = table.assign(area_px2=np.arange(12.0))
    table.attrs = {"settings": {"link": {}}, "calibration": {"frame_interval_s": 0.1}}
    return table


def test_napari_opens_a_movie_lazily_and_saves_tracks(window, tiff):
    write_table(tracks(), path := tiff.with_suffix(".csv"))
    image, layer = (window.open(each, plugin=PLUGIN)[0] for each in (tiff, path))
    assert (type(image.data), image.name) == (Movie, "run")
    np.testing.assert_allclose([image.scale, layer.scale], [[0.5, 0.5, 0.25]] * 2)
    assert image.metadata["calibration"]["pixel_width_m"] == 0.25e-6
    window.dims.set_current_step(0, 4)
    assert image.get_value((2, 1, 1), world=True) == FRAMES[4, 2, 4]
    layer.save(str(copy := path.with_suffix(".parquet")))
    pd.testing.assert_frame_equal(read_table(copy), tracks())
    layer.save(str(copy := path.with_suffix(".geff")))
    assert geff.read(copy)[0].number_of_edges() == 10


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize(
    ("kind", "write", "dropped"),
    [(Tracks, writer.write_tracks, []), (Points, writer.write_points, ["track_id"])],
)
@pytest.mark.parametrize("most_shown", [100, 4])
def test_tables_open_and_save_whole(tmp_path, monkeypatch, suffix, kind, write, dropped, most_shown):
    monkeypatch.setattr(pages, "MOST_ROWS_SHOWN", most_shown)
    table = tracks().drop(columns=dropped)
    write_table(table, path := tmp_path / f"a{suffix}")
    layer = Layer.create(*reader.read_layer(path)[0])
    assert isinstance(layer, kind)
    write(str(path), *layer.as_layer_data_tuple()[:2])
    saved = read_table(path)
    pd.testing.assert_frame_equal(saved.sort_values("area_px2", ignore_index=True), table)
    assert Recording.of(saved) == Recording.of(table)


def test_a_few_channels_become_layers_and_many_become_sliders(viewer, tmp_path):
    stack = np.random.default_rng(1).integers(0, 255, (4, 5, 2, 9, 11), np.uint8)
    tifffile.imwrite(tmp_path / "few.tif", stack[:, 0], imagej=True, metadata={"axes": "TCYX"})
    tifffile.imwrite(tmp_path / "many.tif", stack, imagej=True, metadata={"axes": "TZCYX"})
    data, properties, _ = reader.read_movie(tmp_path / "few.tif")[1]
    assert properties["name"] == "few (channel 1)"
    np.testing.assert_array_equal(data, stack[:, 0, 1])
    ((data, properties, _),) = reader.read_movie(tmp_path / "many.tif")
    assert viewer.add_image(data, **properties).axis_labels == ("channel", "plane", "frame", "y", "x")
    np.testing.assert_array_equal(data[1, 3], stack[:, 3, 1])


def test_a_few_planes_come_with_their_projection(tmp_path):
    stack = FRAMES.reshape(3, 2, 20, 24)
    tifffile.imwrite(tmp_path / "run.tif", stack, imagej=True, metadata={"axes": "TZYX"})
    *_, (data, properties, _) = reader.read_movie(tmp_path / "run.tif")
    assert properties["name"] == "run (maximum)"
    np.testing.assert_array_equal(data, stack.max(axis=1))


def test_napari_offers_our_reader_for_every_format():
    (entry,) = PluginManifest.from_distribution(PLUGIN).contributions.readers
    assert {f"*{suffix}" for suffix in formats.SUFFIXES} <= set(entry.filename_patterns)


def test_imagejs_selections_lie_on_the_movie_and_become_its_bed_and_region(window, tiff):
    line = ImagejRoi(roitype=ROI_TYPE.LINE, x1=23, y1=17, x2=0, y2=15, name="bed")
    box = ImagejRoi(roitype=ROI_TYPE.RECT, top=2, left=3, bottom=18, right=20, name="box")
    roiwrite(path := tiff.with_name("RoiSet.zip"), [line, box])
    image, layer = (window.open(each, plugin=PLUGIN)[0] for each in (tiff, path))
    np.testing.assert_allclose(layer.scale, image.scale[1:])
    open_widget(window, "Detect grains")
    window.layers.selection.active = layer
    shapes.use_as_bed(window)
    shapes.use_as_region(window)
    settings = ViewerState.of(window).settings(DetectSettings).value
    assert (settings.bed, settings.region) == ((15, 0, 17, 23), (2, 3, 18, 20))


def test_points_that_are_not_ours_save_as_napari_saves_them(tmp_path):
    layer = Points([[1, 2, 3, 4.5]])
    writer.write_points(str(tmp_path / "a.csv"), *layer.as_layer_data_tuple()[:2])
    assert (tmp_path / "a.csv").read_text().split() == [
        "index,axis-0,axis-1,axis-2,axis-3",
        "0.0,1.0,2.0,3.0,4.5",
    ]
    with pytest.raises(InputError, match="more axes"):
        writer.write_points(str(tmp_path / "a.parquet"), *layer.as_layer_data_tuple()[:2])


def test_a_folder_without_frames_is_left_to_other_readers(tmp_path):
    assert reader.get_reader(str(tmp_path)) is None
    tifffile.imwrite(tmp_path / "1.tif", FRAMES[0])
    assert reader.get_reader(str(tmp_path)) is reader.read_movie


def test_the_channels_of_one_plane_lie_together_and_blend(tmp_path):
    stack = np.broadcast_to(FRAMES[:, None, None], (6, 2, 2, 20, 24))
    tifffile.imwrite(tmp_path / "two.tif", stack, imagej=True, metadata={"axes": "TZCYX"})
    looks = [
        (each["colormap"], each["blending"] == "additive") for _, each, _ in reader.read_movie(tmp_path / "two.tif")
    ]
    assert looks == [("green", False), ("magenta", True)] * 3
