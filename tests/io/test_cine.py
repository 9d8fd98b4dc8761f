import struct

import numpy as np
import pytest

from napari_saltation import InputError, open_movie

DEEP = np.random.default_rng(0).integers(0, 4096, (12, 10, 16), np.uint16)
PACKINGS = {10: 256, 12: 1024}


def stored(frame, packed):
    """Packed rows are stored top first, and others bottom first."""
    if packed:
        return np.packbits(frame[..., None] >> np.arange(packed)[::-1] & 1).tobytes()
    return (frame[::-1, :, ::-1] if frame.ndim == 3 else frame[::-1]).tobytes()


def write_cine(path, frames, cfa=0, packed=0, flips=(0, 0), degrees=0, times=None):
    """Just the fields that a reader needs."""
    count, height, width = frames.shape[:3]
    setup = bytearray(6000)
    struct.pack_into("<2sH", setup, 140, b"ST", len(setup))
    struct.pack_into("<4I", setup, 756, *flips, 0, 3000)
    struct.pack_into("<I", setup, 808, cfa)
    struct.pack_into("<i", setup, 884, degrees)
    setup += struct.pack("<IH2x", 8 + 4 * count, 1003) + bytes(4 * count)
    if times is not None:
        stamps = [0 if np.isnan(time) else (1_700_000_000 << 32) + round(time * 2**32) for time in times]
        setup += struct.pack(f"<IH2x{count}Q", 8 + 8 * count, 1002, *stamps)
    offsets_at = 84 + len(setup)
    images = [struct.pack("<I4xI", 12, len(pixels)) + pixels for pixels in (stored(f, packed) for f in frames)]
    path.write_bytes(
        struct.pack("<2s3H7I8x", b"CI", 44, 2 * bool(cfa), 1, 0, count, 0, count, 44, 84, offsets_at)
        + struct.pack("<3I2HI20x", 40, width, height, 1, 8 * frames[0, 0, 0].nbytes, PACKINGS.get(packed, 0))
        + setup
        + (offsets_at + 8 * count + len(images[0]) * np.arange(count)).astype("<u8").tobytes()
        + b"".join(images)
    )
    return path


@pytest.mark.parametrize(
    ("frames", "packed"),
    [(DEEP, 0), (DEEP, 12), (DEEP.astype(np.uint8), 0), (np.stack([DEEP, DEEP // 2, DEEP // 3], -1), 0)],
)
def test_a_cine_keeps_its_depth_and_without_times_has_the_camera_rate(tmp_path, frames, packed):
    movie = open_movie(write_cine(tmp_path / "a.cine", frames, packed=packed))
    np.testing.assert_array_equal(movie[::-1], frames[::-1], strict=True)
    assert (movie.calibration.frame_interval_s, movie.time_frames) == (1 / 3000, None)


def test_packed_10_bit_values_are_in_proportion_to_the_light(tmp_path):
    light = np.linspace(0, 1, 1600).reshape(1, 40, 40)
    signal = np.where(light < 0.018, 4.5 * light, 1.099 * light**0.45 - 0.099)
    movie = open_movie(write_cine(tmp_path / "a.cine", np.round(64 + 950 * signal).astype(np.uint16), packed=10))
    np.testing.assert_allclose(movie[:], 64 + 4000 * light, atol=5)  # half the step between the brightest codes


@pytest.mark.parametrize("packed", [0, 12])
@pytest.mark.parametrize(
    ("flips", "degrees", "shown"),
    [
        ((1, 0), 0, DEEP[:, :, ::-1]),
        ((0, 1), 0, DEEP[:, ::-1]),
        ((0, 0), 90, DEEP.swapaxes(1, 2)[:, ::-1]),
        ((0, 0), -90, DEEP.swapaxes(1, 2)[:, :, ::-1]),
        ((1, 0), 90, DEEP.swapaxes(1, 2)),
    ],
)
def test_flips_and_rotation_are_applied_and_keep_the_colours(tmp_path, flips, degrees, shown, packed):
    how = {"flips": flips, "degrees": degrees, "packed": packed}
    np.testing.assert_array_equal(open_movie(write_cine(tmp_path / "a.cine", DEEP, **how)), shown)
    red, green, blue = 4001, 1234, 77
    for cfa, cell in {3: [[green, blue], [red, green]], 4: [[red, green], [green, blue]]}.items():
        mosaic = np.tile(np.array(cell, np.uint16), (2, 8, 8))
        assert (open_movie(write_cine(tmp_path / "a.cine", mosaic, cfa, **how))[:] == [red, green, blue]).all()


@pytest.mark.parametrize("fps", [300, 9003, 680_000])
def test_the_frames_own_times_win_over_the_camera_rate(tmp_path, fps):
    movie = open_movie(write_cine(tmp_path / "a.cine", DEEP, times=np.arange(12) / fps))
    assert (movie.calibration.frame_interval_s, movie.time_frames) == (pytest.approx(1 / fps, rel=1e-4), None)
    kept = np.delete(np.arange(14), [5, 6])
    np.testing.assert_array_equal(open_movie(write_cine(tmp_path / "a.cine", DEEP, times=kept / fps)).time_frames, kept)


def test_a_frame_without_a_time_is_refused_with_a_way_out(tmp_path):
    path = write_cine(tmp_path / "a.cine", DEEP, times=np.where(np.arange(12) == 4, np.nan, np.arange(12) / 300))
    with pytest.raises(InputError, match="frame 4 has none"):
        open_movie(path)
    assert open_movie(path, evenly_spaced=True).calibration.frame_interval_s == pytest.approx(1 / 300)


def test_a_cine_cut_short_names_the_frame_and_its_start_can_be_rescued(tmp_path):
    whole = (path := write_cine(tmp_path / "a.cine", DEEP)).read_bytes()
    path.write_bytes(whole[: -3 * DEEP[0].nbytes])
    with pytest.raises(InputError, match="at frame 9"):
        open_movie(path)
    np.testing.assert_array_equal(open_movie(path, first_frames=9), DEEP[:9])
    for length in (0, 60, 500, 3000):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match="at frame 0"):
            open_movie(path)


def test_an_unknown_colour_filter_is_not_guessed(tmp_path):
    with pytest.raises(InputError, match=r"colour filter 1.*Export it as TIFF"):
        open_movie(write_cine(tmp_path / "a.cine", DEEP, cfa=1))
