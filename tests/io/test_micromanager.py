import json
import struct

import numpy as np
import pytest

from napari_saltation import InputError, open_movie

GREY = np.random.default_rng(0).integers(0, 4096, (12, 20, 24), np.uint16)
COLOUR = np.random.default_rng(1).integers(0, 256, (12, 20, 24, 3), np.uint8)
PLANNED = 50


def write_stack(path, frames, places, indexed=True):
    """An image stack file of a run that ended before its plan. `places` are (time point, channel, position)."""
    summary = {"MicroManagerVersion": "2.0", "Prefix": "run", "Frames": PLANNED, "Slices": 1}
    text = json.dumps(summary).encode().ljust(200)
    index_at = 40 + len(text)
    first_at = index_at + 8 + 20 * PLANNED
    index, pages, colour = b"", b"", frames.ndim == 4
    for frame, (time, channel, position) in zip(frames, places, strict=True):
        at = first_at + len(pages)
        pixels_at = at + 162 + 6 * colour  # the depth of each colour comes between the tags and the pixels
        described = {"FrameIndex": time, "ChannelIndex": channel, "PositionIndex": position}
        notes = json.dumps(described | {"ElapsedTime-ms": 900 + 340 * time + 20 * channel}).encode().ljust(120)
        rest_at = pixels_at + frame.nbytes
        tags = [
            (256, 4, 1, frame.shape[1]),
            (257, 4, 1, frame.shape[0]),
            (258, 3, 3, at + 162) if colour else (258, 3, 1, 16),
            (259, 3, 1, 1),
            (262, 3, 1, 1 + colour),
            (273, 4, 1, pixels_at),
            (277, 3, 1, 1 + 2 * colour),
            (278, 3, 1, frame.shape[0]),
            (279, 4, 1, frame.nbytes),
            (282, 5, 1, rest_at),
            (283, 5, 1, rest_at + 8),
            (296, 3, 1, 3),
            (51123, 2, len(notes), rest_at + 16),
        ]
        pages += struct.pack("<H", len(tags)) + b"".join(struct.pack("<2H2I", *tag) for tag in tags)
        pages += struct.pack("<I", rest_at + 16 + len(notes)) + struct.pack("<3H", 8, 8, 8) * colour
        pages += frame.tobytes() + struct.pack("<4I", 1, 1, 1, 1) + notes
        index += struct.pack("<5I", channel, 0, time, position, at) * indexed
    header = struct.pack("<2sH9I", b"II", 42, first_at, 54773648, index_at, 0, 0, 0, 0, 2355492, len(text))
    listing = struct.pack("<2I", 3453623, PLANNED * indexed) + index.ljust(20 * PLANNED, b"\0")
    path.write_bytes(header + text + listing + pages)
    return path


@pytest.mark.parametrize("indexed", [True, False], ids=["stopped", "crashed"])
@pytest.mark.parametrize("frames", [GREY, COLOUR], ids=["grey", "colour"])
def test_a_run_that_ended_early_has_the_frames_that_were_taken(tmp_path, frames, indexed):
    path = write_stack(tmp_path / "run_MMStack.ome.tif", frames, [(t, 0, 0) for t in range(12)], indexed)
    movie = open_movie(path)
    np.testing.assert_array_equal(movie[:], frames, strict=True)
    assert (movie.calibration.frame_interval_s, movie.time_frames) == (0.34, None)


def test_each_channel_has_its_own_frames_and_times(tmp_path):
    places = [(t, c, 0) for t in range(7) for c in range(2) if (t, c) not in [(2, 1), (6, 1)]]
    path = write_stack(tmp_path / "run_MMStack.ome.tif", GREY, places)
    for channel, times in enumerate([[0, 1, 2, 3, 4, 5, 6], [0, 1, 3, 4, 5]]):
        movie = open_movie(path, channel=channel)
        np.testing.assert_array_equal(movie, GREY[[c == channel for _, c, _ in places]])
        np.testing.assert_allclose(movie.times, 0.34 * np.array(times))


@pytest.mark.parametrize("name", ["day 1", "[day 1]"])
def test_a_run_in_several_files_is_one_movie_in_any_folder(tmp_path, name):
    (folder := tmp_path / name).mkdir()
    path = write_stack(folder / "run_MMStack_Pos0.ome.tif", GREY[:5], [(t, 0, 0) for t in range(5)])
    write_stack(folder / "run_MMStack_Pos0_1.ome.tif", GREY[5:8], [(t, 0, 0) for t in range(5, 8)])
    write_stack(folder / "run_MMStack_Pos1.ome.tif", GREY[8:], [(t, 0, 1) for t in range(4)])
    np.testing.assert_array_equal(open_movie(path, position=0), GREY[:8])
    np.testing.assert_array_equal(open_movie(path, position=1), GREY[8:])
    (folder / "run_MMStack_Pos2.ome.tif").touch()
    with pytest.raises(InputError, match=r"Pos2\.ome\.tif is part of the same run"):
        open_movie(path, position=0)


def test_a_copy_that_was_cut_short_is_not_taken_for_a_short_run(tmp_path):
    path = write_stack(tmp_path / "run_MMStack.ome.tif", GREY, [(t, 0, 0) for t in range(12)])
    whole = path.read_bytes()
    path.write_bytes(whole[: whole.index(GREY[9].tobytes()) + GREY[9].nbytes - 10])
    with pytest.raises(InputError, match="at frame 9"):
        open_movie(path)
    np.testing.assert_array_equal(open_movie(path, first_frames=9), GREY[:9])
