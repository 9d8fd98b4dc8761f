import struct
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import pytest

from napari_saltation import InputError, open_movie
from napari_saltation.io import videos

_texture = np.random.default_rng(0).integers(0, 256, (20, 42, 3), np.uint8).repeat(4, 0).repeat(4, 1)
COLOUR = np.stack([_texture[:, shift : shift + 96] for shift in range(70)])
GREY = COLOUR[..., 0].copy()
DEEP = GREY.astype(np.uint16) * 251


@pytest.fixture(autouse=True)
def _keep_no_frames(monkeypatch):
    """Or these short clips would be decoded once, and no seek would be tested."""
    monkeypatch.setattr(videos, "_KEPT_BYTES", 0)


def encode(path, frames, codec, pixels, options=None, muxing=None, first_time=0):
    given = "rgb24" if frames.ndim == 4 else "gray16le" if frames.dtype == np.uint16 else "gray"
    with av.open(str(path), "w", options=muxing) as container:
        stream = container.add_stream(codec, rate=25, options=options)
        stream.height, stream.width, stream.pix_fmt = *frames.shape[1:3], pixels
        if pixels == "gray":
            stream.codec_context.color_range = av.video.reformatter.ColorRange.JPEG
        for time, frame in enumerate(frames, first_time):
            picture = av.VideoFrame.from_ndarray(frame, given)
            picture.pts = time
            container.mux(stream.encode(picture))
        container.mux(stream.encode())
    return path


def write_cine(path, frames, bayer=False):
    """Just the fields that a reader needs. Rows are stored bottom first."""
    count, height, width = frames.shape
    setup = bytearray(6000)
    struct.pack_into("<2sH", setup, 140, b"ST", len(setup))
    struct.pack_into("<I", setup, 768, 3000)
    struct.pack_into("<I", setup, 808, 4 if bayer else 0)
    offsets_at = 84 + len(setup)
    images = [struct.pack("<II", 8, frame.nbytes) + frame[::-1].tobytes() for frame in frames]
    path.write_bytes(
        struct.pack("<2s3H7I8x", b"CI", 44, 2 * bayer, 1, 0, count, 0, count, 44, 84, offsets_at)
        + struct.pack("<3I2H24x", 40, width, height, 1, 8 * frames.itemsize)
        + setup
        + (offsets_at + 8 * count + len(images[0]) * np.arange(count)).astype("<u8").tobytes()
        + b"".join(images)
    )
    return path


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
    with av.open(str(path)) as container:
        played = np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])
    movie = open_movie(path)
    assert len(movie) == len(played) == 70 + more.get("first_time", 0)
    order = np.random.default_rng(1).permutation(len(movie))
    np.testing.assert_array_equal([movie[frame] for frame in order], played[order])
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(movie.__getitem__, order)), played[order])


@pytest.mark.parametrize("frames", [GREY, DEEP])
def test_a_grey_cine_keeps_its_depth_and_the_camera_rate(tmp_path, frames):
    movie = open_movie(write_cine(tmp_path / "a.cine", frames))
    np.testing.assert_array_equal(movie[::-1], frames[::-1], strict=True)
    assert movie.calibration.frame_interval_s == 1 / 3000


def test_a_bayer_cine_keeps_its_depth_and_colours(tmp_path):
    mosaic = np.tile(np.array([[40001, 1234], [1234, 77]], np.uint16), (3, 8, 8))
    movie = open_movie(write_cine(tmp_path / "a.cine", mosaic, bayer=True))
    assert movie.shape == (3, 16, 16, 3)
    assert (movie[:] == [40001, 1234, 77]).all()


def packet_of(path, frame):
    with av.open(str(path)) as container:
        return [(packet.pos, packet.size) for packet in container.demux(video=0)][frame]


@pytest.mark.parametrize(
    "write",
    [
        lambda folder: write_cine(folder / "a.cine", GREY),
        lambda folder: encode(folder / "a.avi", GREY, "ffv1", "gray"),
        lambda folder: encode(folder / "a.mkv", GREY, "ffv1", "gray"),
        lambda folder: encode(folder / "a.mov", GREY, "png", "gray", muxing={"movflags": "faststart"}),
    ],
    ids=["cine", "avi", "mkv", "mov"],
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


def test_a_video_filmed_sideways_is_upright(tmp_path):
    with av.open(str(tmp_path / "a.mov"), "w") as container:
        stream = container.add_stream("png", rate=25, width=96, height=80, pix_fmt="gray")
        stream.set_display_rotation(90)  # anticlockwise
        container.mux(stream.encode(av.VideoFrame.from_ndarray(GREY[0], "gray")))
        container.mux(stream.encode())
    np.testing.assert_array_equal(open_movie(tmp_path / "a.mov")[0], GREY[0].T[::-1])


@pytest.mark.parametrize("name", ["a.avi", "a.mkv"])
def test_a_title_that_is_not_utf_8_does_no_harm(tmp_path, name):
    path = encode(tmp_path / name, GREY[:3], "ffv1", "gray")
    assert b"Lavf" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"Lavf", "Düné".encode("latin-1")))
    np.testing.assert_array_equal(open_movie(path), GREY[:3])
