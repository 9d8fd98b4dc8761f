import struct
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import av
import numpy as np
import pytest

from napari_saltation import InputError, open_movie
from napari_saltation.io.movies import video

_texture = np.random.default_rng(0).integers(0, 256, (20, 42, 3), np.uint8).repeat(4, 0).repeat(4, 1)
COLOUR = np.stack([_texture[:, shift : shift + 96] for shift in range(70)])
GREY = COLOUR[..., 0].copy()
DEEP = GREY.astype(np.uint16) * 251


@pytest.fixture(autouse=True)
def _keep_no_frames(monkeypatch):
    """Or these short clips would be decoded once, and no seek would be tested."""
    monkeypatch.setattr(video, "_KEPT_BYTES", 0)


def encode(path, frames, codec, pixels, options=None, muxing=None, first_time=0, times=None, rate=25):
    given = "rgb24" if frames.ndim == 4 else "gray16le" if frames.dtype == np.uint16 else "gray"
    with av.open(str(path), "w", options=muxing) as container:
        stream = container.add_stream(codec, rate=rate, options=options)
        encoder = stream.codec_context
        encoder.height, encoder.width, encoder.pix_fmt = *frames.shape[1:3], pixels
        if pixels == "gray":
            encoder.color_range = av.video.reformatter.ColorRange.JPEG
        for time, frame in zip(range(len(frames)) if times is None else times, frames, strict=False):
            picture = av.VideoFrame.from_ndarray(frame, given)
            picture.pts = first_time + int(time)
            container.mux(stream.encode(picture))
        container.mux(stream.encode())
    return path


def play(path):
    with av.open(str(path)) as container:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


@pytest.mark.parametrize(
    ("name", "frames", "codec", "pixels", "options"),
    [
        ("风沙 1: a%d.AVI", COLOUR, "ffv1", "bgr0", None),
        ("a.avi", COLOUR, "rawvideo", "bgr24", None),
        ("a.avi", GREY, "rawvideo", "gray", None),
        ("a.avi", GREY, "ffv1", "gray", None),
        ("a.mkv", DEEP, "ffv1", "gray16le", None),
        ("a.mov", COLOUR, "png", "rgb24", None),
        ("a.mov", DEEP, "png", "gray16be", None),
        ("a.mp4", COLOUR, "libx264rgb", "rgb24", {"qp": "0", "g": "16"}),
        ("a.mp4", GREY, "libx264", "gray", {"qp": "0", "g": "16"}),
    ],
)
def test_lossless_video_gives_back_the_frames(tmp_path, name, frames, codec, pixels, options):
    path = encode(tmp_path / f"made.{name[-3:]}", frames, codec, pixels, options).rename(
        tmp_path / name.replace(":", "")
    )
    movie = open_movie(path)
    np.testing.assert_array_equal(movie[::-9], frames[::-9], strict=True)
    np.testing.assert_array_equal(movie[:], frames, strict=True)
    assert movie.calibration.frame_interval_s is None  # 25 a second is only the rate of playback


OPEN_GOP = {"x264-params": "keyint=12:open-gop=1:bframes=3:b-adapt=0:scenecut=0"}


@pytest.mark.parametrize(
    ("name", "codec", "options", "more"),
    [
        ("closed.mp4", "libx264", {"g": "12", "bf": "3"}, {}),
        ("open.mov", "libx264", OPEN_GOP, {}),
        ("open.avi", "libx264", OPEN_GOP, {}),
        ("open.mkv", "libx264", OPEN_GOP, {}),
        ("trimmed.mp4", "libx264", OPEN_GOP, {"first_time": -5}),
        ("fragments.mp4", "libx264", {"g": "12"}, {"muxing": {"movflags": "frag_keyframe+empty_moov"}}),
        ("hevc.mp4", "libx265", {"x265-params": "keyint=12:log-level=none:pools=none"}, {}),
        ("mpeg4.avi", "mpeg4", {"g": "12", "bf": "2"}, {}),
    ],
)
def test_random_access_gives_the_frames_that_playing_does(tmp_path, name, codec, options, more):
    path = encode(tmp_path / name, COLOUR, codec, "yuv420p", options, **more)
    played = play(path)
    movie = open_movie(path)
    assert len(movie) == len(played) == 70 + more.get("first_time", 0)
    assert movie.time_frames is None
    order = np.random.default_rng(1).permutation(len(movie))
    np.testing.assert_array_equal([movie[frame] for frame in order], played[order])
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(movie.__getitem__, order)), played[order])


def packet_of(path, frame):
    with av.open(str(path)) as container:
        return [(packet.pos, packet.size) for packet in container.demux(video=0)][frame]


@pytest.mark.parametrize(
    "write",
    [
        lambda folder: encode(folder / "a.avi", GREY, "ffv1", "gray"),
        lambda folder: encode(folder / "a.mkv", GREY, "ffv1", "gray"),
        lambda folder: encode(folder / "a.mov", GREY, "png", "gray", muxing={"movflags": "faststart"}),
    ],
    ids=["avi", "mkv", "mov"],
)
def test_a_video_cut_short_names_the_frame_and_its_start_can_be_rescued(tmp_path, write):
    place, size = packet_of(path := write(tmp_path), 40)
    path.write_bytes(path.read_bytes()[: place + size // 2])
    with pytest.raises(InputError, match="at frame 40"):
        open_movie(path)
    np.testing.assert_array_equal(open_movie(path, first_frames=40), GREY[:40])


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [("a.mp4", "libx264", {"qp": "0"}), ("a.mov", "png", None), ("a.avi", "ffv1", {"level": "3"})],
)
def test_a_damaged_frame_is_named_and_not_painted_over(tmp_path, name, codec, options):
    place, size = packet_of(path := encode(tmp_path / name, GREY, codec, "gray", options), 40)
    with path.open("r+b") as file:
        file.seek(place + size // 3)
        file.write(b"\xff" * (size // 3))
    with pytest.raises(InputError, match="at frame 40"):
        open_movie(path)[:]


def test_a_grey_avi_with_a_palette_is_grey(tmp_path):
    palette = np.column_stack([np.full(256, 255), *[np.arange(256)] * 3]).astype(np.uint8)
    with av.open(str(tmp_path / "a.avi"), "w") as container:
        stream = container.add_stream("rawvideo", rate=25, width=96, height=80, pix_fmt="pal8")
        for frame in GREY[:5]:
            container.mux(stream.encode(av.VideoFrame.from_ndarray((frame, palette), "pal8")))
    np.testing.assert_array_equal(open_movie(tmp_path / "a.avi")[::-1], GREY[4::-1], strict=True)


@pytest.mark.parametrize(
    ("matrix", "shown"),
    [
        ((1, 0, 0, 1), GREY[0]),
        ((-1, 0, 0, 1), np.fliplr(GREY[0])),
        ((1, 0, 0, -1), np.flipud(GREY[0])),
        ((-1, 0, 0, -1), np.rot90(GREY[0], 2)),
        ((0, -1, 1, 0), np.rot90(GREY[0])),
        ((0, 1, -1, 0), np.rot90(GREY[0], -1)),
        ((0, 1, 1, 0), GREY[0].T),
        ((0, -1, -1, 0), np.rot90(GREY[0], 2).T),
    ],
)
def test_a_video_filmed_sideways_or_mirrored_is_as_a_player_shows_it(tmp_path, matrix, shown):
    stored = bytearray((path := encode(tmp_path / "a.mp4", GREY[:2], "libx264", "gray", {"qp": "0"})).read_bytes())
    a, b, c, d = (number << 16 for number in matrix)
    struct.pack_into(">5i", stored, stored.rindex(b"tkhd") + 44, a, b, 0, c, d)
    path.write_bytes(stored)
    np.testing.assert_array_equal(open_movie(path)[0], shown)


@pytest.mark.parametrize("name", ["a.avi", "a.mkv"])
def test_a_title_that_is_not_utf_8_does_no_harm(tmp_path, name):
    path = encode(tmp_path / name, GREY[:3], "ffv1", "gray")
    assert b"Lavf" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"Lavf", "Düné".encode("latin-1")))
    np.testing.assert_array_equal(open_movie(path), GREY[:3])


KEPT = np.setdiff1d(np.arange(60), [7, 20, 21, 22, 41])
B_FRAMES = {"g": "12", "bf": "2"}


@pytest.mark.parametrize("rate", [25, Fraction(30000, 1001), 240, 1000])
@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.avi", "ffv1", None),
        ("a.avi", "mpeg4", B_FRAMES),
        ("a.avi", "libx264", OPEN_GOP),
        ("a.mkv", "ffv1", None),
        ("a.mkv", "libx264", OPEN_GOP),
        ("a.mp4", "libx264", OPEN_GOP),
        ("a.mov", "mpeg4", B_FRAMES),
    ],
)
def test_dropped_frames_are_gaps_in_time(tmp_path, name, codec, options, rate):
    path = encode(tmp_path / name, COLOUR, codec, "yuv420p", options, times=KEPT, rate=rate)
    movie = open_movie(path)
    assert (len(movie), movie.times, movie.calibration.frame_interval_s) == (len(KEPT), None, None)
    np.testing.assert_array_equal(movie.time_frames, KEPT)
    np.testing.assert_array_equal(movie[::-7], play(path)[::-7])
    np.testing.assert_allclose(open_movie(path, fps=500).times, KEPT / 500)
    np.testing.assert_array_equal(open_movie(path, first_frames=9).time_frames, KEPT[:9])
    assert open_movie(path, first_frames=7).time_frames is None
    assert open_movie(path, evenly_spaced=True).time_frames is None


@pytest.mark.parametrize("rate", [Fraction(30000, 1001), 240, 700, 960, 3000])
def test_stamps_rounded_to_milliseconds_are_even(tmp_path, rate):
    movie = open_movie(encode(tmp_path / "a.mkv", GREY, "ffv1", "gray", rate=rate))
    assert (len(movie), movie.time_frames) == (len(GREY), None)


def test_slow_motion_is_timed_in_its_fastest_frames_from_where_it_was_trimmed(tmp_path):
    times = np.cumsum([0] + [8] * 20 + [1] * 30 + [8] * 15)
    path = encode(tmp_path / "a.mp4", COLOUR, "libx264", "yuv420p", OPEN_GOP, first_time=-24, times=times, rate=240)
    np.testing.assert_array_equal(open_movie(path).time_frames, times[3:] - 24)


def pack_b_frames(source, path, wait):
    """As Xvid does: a B-frame shares the packet before it, and an uncoded picture makes up the count."""
    with av.open(str(source)) as plain, av.open(str(path), "w") as container:
        stream = container.add_stream_from_template(plain.streams.video[0])
        groups = []
        for packet in plain.demux(video=0):
            if stored := bytes(packet):
                is_b = stored.partition(b"\0\0\1\xb6")[2][0] >> 6 == 2
                groups += [] if is_b else [(packet.is_keyframe, [])]
                groups[-1][1].append(stored.replace(b"\0\0\1\xb2Lavc", b"\0\0\1\xb2DivX503b1393p\0\0\1\xb2Lavc"))
        slot = 0
        for key, (first, *others) in groups:
            uncoded = b"\0\0\1\xb6" + (b"\x10\x4f" if key else b"\x50\x4f")
            for stored in [first + others[0], *others[1:], uncoded] if others else [first]:
                packet = av.Packet(stored)
                packet.stream, packet.time_base, packet.pts, packet.dts = stream, Fraction(1, 25), slot, slot
                packet.is_keyframe = key and (stored is uncoded or stored.startswith(first))
                container.mux(packet)
                slot += 1 if slot else 1 + wait
    return path


@pytest.mark.parametrize("wait", [0, 2])
@pytest.mark.parametrize("b_frames", ["1", "2"])
def test_packed_b_frames_are_the_same_on_a_jump_as_in_play(tmp_path, b_frames, wait):
    plain = encode(tmp_path / "plain.avi", COLOUR, "mpeg4", "yuv420p", {"g": "12", "bf": b_frames})
    movie, played = open_movie(pack_b_frames(plain, tmp_path / "packed.avi", wait)), play(plain)
    assert (len(movie), movie.time_frames) == (len(COLOUR), None)
    order = np.random.default_rng(1).permutation(len(movie))
    np.testing.assert_array_equal([movie[frame] for frame in order], played[order])
    np.testing.assert_array_equal(movie[:], played)


def test_an_uncoded_picture_is_a_dropped_frame(tmp_path):
    plain = encode(tmp_path / "plain.avi", COLOUR[:20], "mpeg4", "yuv420p", {"g": "6"})
    with av.open(str(plain)) as source, av.open(str(tmp_path / "a.avi"), "w") as container:
        stream = container.add_stream_from_template(source.streams.video[0])
        stored = [(bytes(packet), packet.is_keyframe) for packet in source.demux(video=0) if packet.size]
        stored.insert(8, (b"\0\0\1\xb6\x50\x4f", False))
        for slot, (content, key) in enumerate(stored):
            packet = av.Packet(content)
            packet.stream, packet.time_base, packet.pts, packet.dts = stream, Fraction(1, 25), slot, slot
            packet.is_keyframe = key
            container.mux(packet)
    movie = open_movie(tmp_path / "a.avi")
    np.testing.assert_array_equal(movie.time_frames, np.delete(np.arange(21), 8))
    np.testing.assert_array_equal([movie[frame] for frame in range(19, -1, -1)], play(plain)[::-1])
