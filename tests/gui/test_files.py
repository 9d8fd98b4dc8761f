import numpy as np
import pandas as pd
import pytest
import tifffile
from napari.layers import Points, Tracks

from napari_saltation import InputError, read_table, write_table
from napari_saltation.gui import pages, reader, writer
from napari_saltation.io.lazy import Movie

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


def test_a_movie_opens_lazily_with_its_calibration(window, tiff):
    (layer,) = window.open(tiff, plugin=PLUGIN)
    assert isinstance(layer.data, Movie)
    assert (layer.name, *layer.scale) == ("run", 0.5, 0.5, 0.25)
    assert layer.metadata["calibration"]["pixel_width_m"] == 0.25e-6
    window.dims.set_current_step(0, 4)
    assert layer.get_value((2, 1, 1), world=True) == FRAMES[4, 2, 4]


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize(("kind", "dropped"), [(Tracks, []), (Points, ["track_id"])])
@pytest.mark.parametrize("most_shown", [100, 4])
def test_tables_open_on_the_movie_and_save_whole(
    window, tiff, monkeypatch, suffix, kind, dropped, most_shown
):
    monkeypatch.setattr(pages, "MOST_ROWS_SHOWN", most_shown)
    table = tracks().drop(columns=dropped)
    write_table(table, path := tiff.with_suffix(suffix))
    image, layer = (window.open(each, plugin=PLUGIN)[0] for each in (tiff, path))
    assert isinstance(layer, kind)
    np.testing.assert_array_equal(layer.scale, image.scale)
    layer.save(str(copy := path.with_stem("copy")), plugin=PLUGIN)
    saved = read_table(copy)
    pd.testing.assert_frame_equal(saved.sort_values("area_px2", ignore_index=True), table)
    assert saved.attrs["settings"] == table.attrs["settings"]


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
