import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from napari_saltation import InputError, open_movie


def fill(folder, names, shape=(9, 11), dtype=np.uint8):
    frames = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (len(names), *shape), dtype)
    for name, frame in zip(names, frames, strict=True):
        if name.lower().endswith(".tif"):
            tifffile.imwrite(folder / name, frame)
        elif name.endswith(".png"):  # Pillow cannot write deep colour
            (folder / name).write_bytes(imagecodecs.png_encode(frame))
        else:
            Image.fromarray(frame).save(folder / name, quality=95)
    return frames


@pytest.mark.parametrize(
    "names",
    [
        [f"{n}.png" for n in range(1, 13)],
        [f"沙 frame-{n}.TIF" for n in range(1, 13)],
        [f"run3_{n:04d}.bmp" for n in range(0, 50, 10)],
        [f"Img{n:06d}.tif" for n in range(-3, 3)],
        ["12_59_58.png", "12_59_59.png", "13_00_00.png"],
        ["a.png", "B.png", "c.png"],
    ],
    ids=lambda names: names[0],
)
def test_frames_come_in_natural_order(tmp_path, names):
    frames = fill(tmp_path, names)
    np.testing.assert_array_equal(open_movie(tmp_path)[:], frames, strict=True)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("shape", [(9, 11), (9, 11, 3)])
def test_frames_keep_their_depth(tmp_path, suffix, shape):
    frames = fill(tmp_path, [f"{n}.{suffix}" for n in range(3)], shape, np.uint16)
    np.testing.assert_array_equal(open_movie(tmp_path)[:], frames, strict=True)


def test_stray_files_are_ignored(tmp_path):
    frames = fill(tmp_path, [f"f{n}.png" for n in range(5)])
    fill(tmp_path, ["background.png", "ruler 2.tif"])
    for name in ("notes.txt", "Thumbs.db", "._f1.png", "f9.xml"):
        (tmp_path / name).write_text("not a frame")
    (tmp_path / "f5.png").mkdir()
    np.testing.assert_array_equal(open_movie(tmp_path)[:], frames)


@pytest.mark.parametrize("runs", [("left", "right"), ("cam1", "cam2")])
def test_two_recordings_in_one_folder_are_not_joined(tmp_path, runs):
    fill(tmp_path, [f"{run}_{n}.png" for run in runs for n in range(4)])
    with pytest.raises(InputError, match="more than one run"):
        open_movie(tmp_path)


@pytest.mark.parametrize(
    ("numbers", "times"),
    [
        ([1, 2, 4, 5], [0, 1, 3, 4]),
        ([-20, -10, 0, 30, 40], [0, 1, 2, 5, 6]),
        ([0, 500, 1000, 2000], [0, 1, 2, 4]),
        ([125957, 125958, 125959, 130000, 130001, 130002], None),
        ([1000, 1033, 1067, 1100, 1133, 1167], None),
    ],
)
def test_a_lost_file_is_a_gap_in_time(tmp_path, numbers, times):
    frames = fill(tmp_path, [f"f{n}.png" for n in numbers])
    np.testing.assert_array_equal(movie := open_movie(tmp_path), frames)
    assert (movie.time_frames if times is None else movie.time_frames.tolist()) == times
    assert open_movie(tmp_path, first_frames=2).time_frames is None
    assert open_movie(tmp_path, evenly_spaced=True).time_frames is None


@pytest.mark.parametrize("white", [255, 4095, 65535])
@pytest.mark.parametrize(("suffix", "mark", "shape"), [("pgm", "P5", (9, 11)), ("ppm", "P6", (9, 11, 3))])
def test_netpbm_frames_keep_their_numbers(tmp_path, suffix, mark, shape, white):
    frames = np.random.default_rng(0).integers(0, white, (3, *shape), np.min_scalar_type(white))
    for number, frame in enumerate(frames):
        pixels = frame.astype(frame.dtype.newbyteorder(">")).tobytes()
        (tmp_path / f"沙{number}.{suffix}").write_bytes(f"{mark}\n11 9\n{white}\n".encode() + pixels)
    np.testing.assert_array_equal(open_movie(tmp_path)[:], frames, strict=True)


@pytest.mark.parametrize("suffix", ["png", "tif", "jpg", "bmp"])
def test_a_damaged_or_odd_file_is_named(tmp_path, suffix):
    fill(tmp_path, [f"{n}.{suffix}" for n in range(5)], (40, 40))
    fill(tmp_path, [f"4.{suffix}"], (40, 41))
    cut = tmp_path / f"2.{suffix}"
    cut.write_bytes(cut.read_bytes()[:-500])
    for frame in (2, 4):
        with pytest.raises(InputError, match=rf"{frame}\.{suffix} .* at frame {frame}"):
            open_movie(tmp_path)[frame]
