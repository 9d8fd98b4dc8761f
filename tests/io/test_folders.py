import imagecodecs
import numpy as np
import pytest

from napari_saltation import InputError, open_movie


def fill(folder, names, shape=(9, 11), dtype=np.uint8):
    frames = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (len(names), *shape), dtype)
    for name, frame in zip(names, frames, strict=True):
        imagecodecs.imwrite(folder / name, frame, codec=name.rpartition(".")[2].lower())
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


def test_a_lost_file_is_named(tmp_path):
    frames = fill(tmp_path, [f"{n}.png" for n in range(12) if n != 7])
    with pytest.raises(InputError, match=r"frame 7: the numbers jump from 6\.png to 8\.png"):
        open_movie(tmp_path)
    np.testing.assert_array_equal(open_movie(tmp_path, first_frames=7), frames[:7])


@pytest.mark.parametrize("suffix", ["png", "tif", "jpg", "bmp"])
def test_a_damaged_or_odd_file_is_named(tmp_path, suffix):
    fill(tmp_path, [f"{n}.{suffix}" for n in range(5)], (40, 40))
    fill(tmp_path, [f"4.{suffix}"], (40, 41))
    cut = tmp_path / f"2.{suffix}"
    cut.write_bytes(cut.read_bytes()[:-500])
    for frame in (2, 4):
        with pytest.raises(InputError, match=rf"{frame}\.{suffix} .* at frame {frame}"):
            open_movie(tmp_path)[frame]
