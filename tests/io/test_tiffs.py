import pickle
import struct
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis.extra.numpy import basic_indices

from napari_saltation import InputError, open_movie

GREY = np.random.default_rng(0).integers(0, 4096, (12, 20, 24), np.uint16)
COLOUR = np.random.default_rng(1).integers(0, 256, (12, 20, 24, 3), np.uint8)


def whole(**options):
    return lambda path, frames: tifffile.imwrite(path, frames, **options)


def in_lots(size, **options):
    def write(path, frames):
        for start in range(0, len(frames), size):
            lot = frames[start] if size == 1 else frames[start : start + size]
            tifffile.imwrite(path, lot, append=True, **options)

    return write


def with_thumbnail(path, frames):
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(frames, metadata=None)
        tiff.write(frames[0, ::2, ::2], subfiletype=1, metadata=None)


WRITERS = {
    "plain": whole(),
    "no description": whole(metadata=None),
    "big": whole(bigtiff=True),
    "big-endian": whole(byteorder=">"),
    "imagej": whole(imagej=True),
    "imagej with one page listed": whole(imagej=True, truncate=True),
    "imagej compressed": whole(imagej=True, compression="zlib"),
    "ome": whole(ome=True),
    "ome compressed": whole(ome=True, compression="zstd"),
    "lzw": whole(compression="lzw", predictor=True),
    "tiled": whole(tile=(16, 16)),
    "strips": whole(rowsperstrip=3),
    "page by page": in_lots(1),
    "page by page, bare": in_lots(1, metadata=None),
    "page by page, compressed": in_lots(1, compression="zlib"),
    "six at a time": in_lots(6),
    "thumbnail": with_thumbnail,
}


@pytest.mark.parametrize("frames", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize("kind", WRITERS)
def test_every_kind_of_tiff_gives_the_same_frames(tmp_path, kind, frames):
    WRITERS[kind](path := tmp_path / "风沙 run 1.TIF", frames)
    movie = open_movie(path)
    np.testing.assert_array_equal(movie[7], frames[7], strict=True)
    np.testing.assert_array_equal(movie[:], frames, strict=True)
    assert set(dict(movie.calibration).values()) == {None}


@pytest.mark.parametrize(
    "write",
    [
        lambda path: tifffile.imwrite(path, np.moveaxis(COLOUR, 3, 1), photometric="rgb", planarconfig=2),
        lambda path: in_lots(1, photometric="rgb", planarconfig=2, compression=8)(path, np.moveaxis(COLOUR, 3, 1)),
        lambda path: tifffile.imwrite(path, np.concatenate([COLOUR, COLOUR[..., :1]], 3), photometric="rgb"),
        lambda path: tifffile.imwrite(path, COLOUR, photometric="minisblack"),
    ],
    ids=["planar", "planar pages", "alpha", "saved as grey"],
)
def test_colour_comes_last_however_it_is_stored(tmp_path, write):
    write(tmp_path / "a.tif")
    np.testing.assert_array_equal(open_movie(tmp_path / "a.tif")[:], COLOUR, strict=True)


@pytest.fixture(scope="module")
def movie(tmp_path_factory):
    WRITERS["page by page, compressed"](path := tmp_path_factory.mktemp("movie") / "a.tif", COLOUR)
    return open_movie(path, fps=3000)


@settings(derandomize=True, deadline=None, database=None)
@given(index=basic_indices(COLOUR.shape, allow_newaxis=True))
def test_a_movie_is_indexed_like_an_array(movie, index):
    np.testing.assert_array_equal(movie[index], COLOUR[index], strict=True)


def test_a_movie_takes_lists_of_frames_and_knows_its_end(movie):
    np.testing.assert_array_equal(movie[[5, -1, 5, 0]], COLOUR[[5, -1, 5, 0]])
    np.testing.assert_array_equal(movie[[3, 1], [4, 5], [6, 7]], COLOUR[[3, 1], [4, 5], [6, 7]])
    np.testing.assert_array_equal(da.from_array(movie, chunks=(5, -1, -1, -1)), COLOUR)
    with pytest.raises(IndexError):
        movie[12]


def test_several_workers_on_one_tiff_read_what_one_does(movie):
    order = np.random.default_rng(2).integers(0, 12, 400)
    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_array_equal(list(pool.map(movie.__getitem__, order)), COLOUR[order])


def test_a_pickled_movie_holds_no_pixels_and_keeps_its_calibration(movie):
    parcel = pickle.dumps(movie)
    assert len(parcel) < 1000
    np.testing.assert_array_equal(pickle.loads(parcel), COLOUR)
    assert pickle.loads(parcel).calibration.frame_interval_s == 1 / 3000


def test_an_imagej_tiff_over_4_gb_has_all_its_frames(tmp_path):
    shape = (4200, 1024, 1024)  # the file is sparse, so it takes no room
    with tifffile.TiffWriter(path := tmp_path / "long.tif", imagej=True) as tiff:
        offset, _ = tiff.write(shape=shape, dtype="u1", truncate=True, returnoffset=True)
    with path.open("r+b") as file:
        file.seek(offset + np.prod(shape) - 1)
        file.write(b"\x07")
    movie = open_movie(path)
    assert (movie.shape, movie[-1, -1, -1], movie[-2].max()) == (shape, 7, 0)


@pytest.mark.parametrize("kind", ["imagej", "ome"])
def test_extra_axes_must_be_chosen(tmp_path, kind):
    stack = np.random.default_rng(3).integers(0, 255, (5, 3, 2, 9, 11), np.uint8)
    tifffile.imwrite(path := tmp_path / "a.tif", stack, metadata={"axes": "TZCYX"}, **{kind: True})
    with pytest.raises(InputError, match="2 channels and 3 planes"):
        open_movie(path)
    with pytest.raises(InputError, match="no channel 2"):
        open_movie(path, channel=2, plane=0)
    np.testing.assert_array_equal(open_movie(path, channel=1, plane=2)[:], stack[:, 2, 1])


def test_an_ome_recording_in_several_files_is_one_movie(tmp_path):
    places = "".join(
        f'<TiffData FirstT="{6 * n}" PlaneCount="6"><UUID FileName="{n}.tif">urn:{n}</UUID></TiffData>'
        for n in range(2)
    )
    for n in range(2):
        described = (
            f'<?xml version="1.0"?><OME UUID="urn:{n}"><Image><Pixels DimensionOrder="XYCZT" Type="uint16" '
            f'SizeX="24" SizeY="20" SizeC="1" SizeZ="1" SizeT="12">{places}</Pixels></Image></OME>'
        )
        tifffile.imwrite(tmp_path / f"{n}.tif", GREY[6 * n : 6 * n + 6], description=described, metadata=None)
    np.testing.assert_array_equal(open_movie(tmp_path / "0.tif")[:], GREY)
    (tmp_path / "1.tif").rename(tmp_path / "moved.tif")
    with pytest.raises(InputError, match="at frame 6"):
        open_movie(tmp_path / "0.tif")[:]


def test_time_stored_as_depth_is_time(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", GREY.reshape(6, 2, 20, 24), imagej=True)
    np.testing.assert_array_equal(open_movie(path, channel=1)[:], GREY[1::2])


def test_unnamed_axes_are_not_guessed(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", GREY.reshape(2, 6, 20, 24))
    with pytest.raises(InputError, match=r"not clear.*--axes TCYX"):
        open_movie(path)
    np.testing.assert_array_equal(open_movie(path, axes="CTYX", channel=1)[:], GREY[6:])


def test_each_position_has_its_own_frames_and_calibration(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.ome.tif") as tiff:
        for size, frames in [(1, GREY[:5]), (2, GREY[5:])]:
            tiff.write(frames, metadata={"axes": "TYX", "PhysicalSizeX": size})
    with pytest.raises(InputError, match="2 positions"):
        open_movie(path)
    np.testing.assert_array_equal(movie := open_movie(path, position=1), GREY[5:])
    assert movie.calibration.pixel_width_m == 2e-6


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (
            {
                "imagej": True,
                "resolution": (10, 5),
                "metadata": {"unit": "mm", "finterval": 2, "tunit": "ms"},
            },
            (0.002, 2e-4, 1e-4),
        ),
        ({"imagej": True, "resolution": (4, 4), "metadata": {"unit": "\\u00B5m"}}, (None, 2.5e-7, 2.5e-7)),
        ({"imagej": True, "resolution": (4, 4), "metadata": {"unit": "pixel", "fps": 7}}, (None, None, None)),
        (
            {"ome": True, "metadata": {"PhysicalSizeX": 76, "PhysicalSizeY": 91, "TimeIncrement": 0.5}},
            (0.5, 91e-6, 76e-6),
        ),
        (
            {"ome": True, "metadata": {"axes": "TYX", "Plane": {"DeltaT": list(range(0, 36, 3))}}},
            (3, None, None),
        ),
        ({"resolution": (500, 500), "resolutionunit": "centimeter"}, (None, 2e-5, 2e-5)),
        ({"resolution": (72, 72), "resolutionunit": "inch"}, (None, None, None)),
        ({"resolution": (28.35, 28.35), "resolutionunit": "centimeter"}, (None, None, None)),
    ],
)
def test_calibration_is_read_and_can_be_overridden(tmp_path, options, expected):
    tifffile.imwrite(path := tmp_path / "a.tif", GREY, **options)
    assert tuple(dict(open_movie(path).calibration).values()) == expected
    assert tuple(dict(open_movie(path, pixel_size=(3, 4)).calibration).values()) == (expected[0], 3, 4)


def pixels_of(path, frame):
    with tifffile.TiffFile(path) as tiff:
        return tiff.pages[frame].dataoffsets[0]


@pytest.mark.parametrize("kind", [k for k in WRITERS if "listed" not in k and k != "six at a time"])
def test_a_file_cut_short_names_the_frame_and_its_start_can_be_rescued(tmp_path, kind):
    WRITERS[kind](path := tmp_path / "a.tif", GREY)
    path.write_bytes(path.read_bytes()[: pixels_of(path, 8) + 100])
    with pytest.raises(InputError, match="at frame 8"):
        open_movie(path)
    np.testing.assert_array_equal(open_movie(path, first_frames=8), GREY[:8])


def test_a_damaged_frame_is_named_and_the_others_still_open(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", GREY, compression="zlib")
    with path.open("r+b") as file:
        file.seek(pixels_of(path, 5))
        file.write(bytes(50))
    np.testing.assert_array_equal(open_movie(path)[6], GREY[6])
    with pytest.raises(InputError, match="at frame 5"):
        open_movie(path)[:]


@pytest.mark.parametrize("frame", [0, 5])
@pytest.mark.parametrize("kind", ["page by page, bare", "page by page, compressed"])
def test_a_frame_that_claims_to_be_huge_is_refused_before_room_is_made(tmp_path, kind, frame):
    WRITERS[kind](path := tmp_path / "a.tif", GREY)
    with tifffile.TiffFile(path) as tiff:
        places = [tiff.pages[frame].tags[name].valueoffset for name in ("ImageWidth", "ImageLength")]
    with path.open("r+b") as file:
        for place in places:
            file.seek(place)
            file.write(struct.pack("<I", 2**30))
    with pytest.raises(InputError, match=f"frame {frame}"):
        open_movie(path)[:]


@pytest.mark.parametrize(
    ("name", "message"),
    [("a.tif", "not a TIFF"), ("a.avi", "holds no video"), ("a.txt", "not a movie"), ("", "holds no frames")],
)
@pytest.mark.parametrize("content", [b"", b"some notes"])
def test_what_is_not_a_movie_gets_a_plain_message(tmp_path, name, content, message):
    (tmp_path / (name or "notes.txt")).write_bytes(content)
    with pytest.raises(InputError, match=message):
        open_movie(tmp_path / name)
    with pytest.raises(InputError, match="Cannot open"):
        open_movie(tmp_path / "missing.tif")


@pytest.mark.parametrize("dpi", [72, 96, 120, 144, 180, 240, 300])
@pytest.mark.parametrize("digits", [0, 2, 6])
def test_a_print_resolution_is_no_pixel_size(tmp_path, dpi, digits):
    dots = round(dpi / 2.54, digits)
    tifffile.imwrite(path := tmp_path / "a.tif", GREY, resolution=(dots, dots), resolutionunit="centimeter")
    assert open_movie(path).calibration.pixel_width_m is None


def test_a_print_resolution_that_was_passed_on_is_no_pixel_size(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", GREY, imagej=True, resolution=(118.11, 118.11), metadata={"unit": "cm"})
    tifffile.imwrite(tmp_path / "b.tif", GREY, ome=True, metadata={"PhysicalSizeX": 352.78})
    assert [open_movie(tmp_path / name).calibration.pixel_width_m for name in ("a.tif", "b.tif")] == [None, None]


def write_timed(path, stamps, axes="TYX", shape=GREY.shape):
    metadata = {"axes": axes, "TimeIncrement": 0.2, "Plane": {"DeltaT": list(stamps)}}
    tifffile.imwrite(path, GREY.reshape(shape), ome=True, photometric="minisblack", metadata=metadata)
    return path


def test_each_channel_has_the_times_that_were_recorded_for_it(tmp_path):
    stamps = np.column_stack([0.34 * np.arange(6), 7 + 0.5 * np.array([0, 1, 2, 4, 5, 6])])
    path = write_timed(tmp_path / "a.tif", stamps.ravel().tolist(), "TCYX", (6, 2, 20, 24))
    first, second = open_movie(path, channel=0), open_movie(path, channel=1)
    assert (first.calibration.frame_interval_s, first.time_frames) == (0.34, None)
    np.testing.assert_allclose(first.times, stamps[:, 0])
    assert second.times.tolist() == [0, 0.5, 1, 2, 2.5, 3]
    assert open_movie(path, channel=1, fps=1).times.tolist() == [0, 1, 2, 4, 5, 6]


def test_stamps_that_are_all_zero_were_not_recorded(tmp_path):
    movie = open_movie(write_timed(tmp_path / "a.tif", [0.0] * 12))
    assert (movie.calibration.frame_interval_s, movie.time_frames) == (0.2, None)


def test_stamps_that_run_backwards_are_refused_with_a_way_out(tmp_path):
    path = write_timed(tmp_path / "a.tif", [*range(7), *range(5)])
    with pytest.raises(InputError, match=r"frame 7 has an earlier time than frame 6.*--evenly-spaced"):
        open_movie(path)
    assert open_movie(path, evenly_spaced=True).times.tolist() == list(range(12))
    assert len(open_movie(path, first_frames=7)) == 7
