"""The frames of a video, exact in any order.

A frame's number is its place in the order of showing, counted from a key frame. Time stamps are not
trusted for that: an AVI's are in the order of decoding, and a phone's are uneven.
"""

import itertools
from collections import OrderedDict
from collections.abc import Iterator
from pathlib import Path
from threading import Lock
from typing import Any

import av
import numpy as np
from av.bitstream import BitStreamFilterContext
from av.video.reformatter import ColorRange, VideoReformatter

from napari_saltation.core.calibration import Calibration
from napari_saltation.core.errors import InputError
from napari_saltation.io.movies.bayer import demosaic
from napari_saltation.io.movies.movie import check_frame_size, damaged
from napari_saltation.io.movies.opening import Opening
from napari_saltation.io.movies.timing import timing_of
from napari_saltation.io.movies.video_packets import MOST_REORDERED, Packets

_KEPT_BYTES = 128 << 20  # of decoded frames: the detector reads each several times, and napari steps back
_CONTAINERS = "avi,mov,mp4,matroska"  # not playlists, which name other files and addresses
_PYAV = int(av.__version__.split(".")[0])
# Before version 19, PyAV must be told to put up with a title that is not UTF-8.
_LENIENT: dict[str, Any] = {"metadata_errors": "replace"} if _PYAV < 19 else {}
# From version 17 it converts pixels on every core, and our callers already use them all.
_ONE_THREAD: dict[str, Any] = {"threads": 1} if _PYAV >= 17 else {}


def _open(path: Path) -> Any:
    return av.open(f"file:{path}", container_options={"format_whitelist": _CONTAINERS}, **_LENIENT)


class VideoReader:
    def __init__(self, path: Path, opening: Opening) -> None:
        self.path, self.files = path, [path]
        self._lock = Lock()
        self._idle: list[_Cursor] = []
        self._kept: OrderedDict[int, Any] = OrderedDict()
        self._most_kept = 0
        try:
            with _open(path) as container:
                self._index(container, opening)
        except (av.FFmpegError, IndexError) as error:
            raise InputError(
                f"{path} holds no video, or is damaged before frame 0 ({getattr(error, 'strerror', error)}). "
                "If it was cut short, copy it again. If it plays in the camera's own program, export it "
                "from there as TIFF."
            ) from None
        cursor = _Cursor(self)
        first = self._decoded(cursor, 0)
        self._format = _format_for(first)
        # Ask once: it ties the picture into a reference cycle.
        self._transposed, self._steps = _orientation(first)
        if first.format.name.startswith(("yuv", "nv")):
            # Most codecs cannot store grey, and pad it with a constant colour.
            samples = [self._decoded(cursor, frame) for frame in (self.frames // 2, self.frames - 1)]
            if all(map(_is_colourless, [first, *samples])):
                self._format = _grey_format(first)
        image = self._as_array(cursor, first)
        self.frame_shape, self.dtype = image.shape, image.dtype
        self._most_kept = _KEPT_BYTES // sum(plane.buffer_size for plane in first.planes)
        self._idle.append(cursor)

    def _index(self, container: Any, opening: Opening) -> None:
        decoder = container.streams.video[0].codec_context
        if decoder is None:
            raise InputError(f"{self.path} is damaged before frame 0, or FFmpeg lacks its codec.")
        check_frame_size(self.path, (decoder.height or 1, decoder.width or 1))
        self.packets = packets = Packets(self.path, container)
        self.hidden = packets.hidden
        self.frames = min(packets.frames, opening.first_frames or packets.frames)
        present = packets.places + packets.sizes <= self.path.stat().st_size
        whole = int(np.logical_and.accumulate(present).sum()) - self.hidden
        if whole < max(self.frames, 1):
            raise damaged(self.path, max(whole, 0), "the file ends there")
        # A video's clock is that of playback, which is rarely the camera's. It still shows what was dropped.
        self.calibration = Calibration()
        stamps, tick = packets.stamps()
        self.time_frames = timing_of(
            self.path, stamps[: self.frames], opening.evenly_spaced, tick=tick, stated=packets.stated_interval
        ).time_frames

    def read(self, frames: list[int], out: np.ndarray) -> None:
        if not frames:
            return
        with self._lock:  # take the decoder that has least far to go
            self._idle.sort(key=lambda idle: idle.next if idle.next <= min(frames) + self.hidden else -1)
            cursor = self._idle.pop() if self._idle else None
        cursor = cursor or _Cursor(self)
        for place in np.argsort(frames):
            image = self._as_array(cursor, self._decoded(cursor, frames[place]))
            if image.shape != self.frame_shape:
                raise damaged(self.path, frames[place], f"its shape changes to {image.shape}")
            out[place] = image
        with self._lock:
            self._idle.append(cursor)

    def _decoded(self, cursor: "_Cursor", frame: int) -> Any:
        wanted = frame + self.hidden
        if (picture := self._kept.get(wanted)) is not None:
            return picture
        try:
            for number, picture in cursor.up_to(wanted):
                with self._lock:
                    self._kept[number] = picture
                    if len(self._kept) > self._most_kept:
                        self._kept.popitem(last=False)
        except (av.FFmpegError, OSError, ValueError) as error:
            reason = getattr(error, "strerror", error)
            raise damaged(self.path, max(cursor.failed_at - self.hidden, 0), reason) from None
        return picture

    def _as_array(self, cursor: "_Cursor", picture: Any) -> np.ndarray:
        if self._format == "bayer":
            # FFmpeg's own conversion keeps only 8 bits.
            image = demosaic(_samples(picture, 0), picture.format.name.removeprefix("bayer_")[:4])
        elif self._format == "palette":
            indices, palette = picture.to_ndarray()
            image = palette[:, 1][indices]
        elif self._format == "samples":
            image = _samples(picture, 0)
        else:
            image = cursor.reformatter.reformat(picture, format=self._format, **_ONE_THREAD).to_ndarray()
        return (image.swapaxes(0, 1) if self._transposed else image)[:: self._steps[0], :: self._steps[1]]


class _Cursor:
    """A decoder and its place in the file, for one thread at a time."""

    def __init__(self, reader: VideoReader) -> None:
        self.reformatter = VideoReformatter()
        self.next = self.failed_at = 0
        self._path, self._listed = reader.path, reader.packets
        self._keys, self._reorders = reader.packets.keys, reader.packets.reorders
        self._container: Any = None
        self._pictures: Iterator[Any] | None = None

    def up_to(self, wanted: int) -> Iterator[tuple[int, Any]]:
        """Decode up to and including this frame, from here or from a key frame, whichever is nearer."""
        key = max(int(np.searchsorted(self._keys, wanted, "right")) - 1, 0)
        if self._pictures is None or not self._keys[key] <= self.next <= wanted:
            self._start_at(key)
            if self.next > wanted:  # it is shown before that key frame, and stored after it
                self._start_at(key - 1)
        while self.next <= wanted:
            self.failed_at = self.next
            picture = next(self._pictures or iter(()), None)
            if picture is None or picture.is_corrupt or not (self._reorders or picture.pts == self.next):
                raise ValueError("it cannot be decoded")
            self.next += 1
            yield self.next - 1, picture

    def _start_at(self, key: int) -> None:
        self.next = self.failed_at = first = int(self._keys[key])
        pictures = self._decode(first)
        if self._reorders and first:
            # Frames stored just after a key frame may be shown before it. They are dropped, but they count.
            pictures = itertools.dropwhile(lambda picture: picture.pts != first, pictures)
            ahead = list(itertools.islice(pictures, MOST_REORDERED))
            self.next = min((picture.pts for picture in ahead[1:]), default=len(self._listed.places)) - 1
            pictures = itertools.chain(ahead, pictures)
        self._pictures = pictures

    def _decode(self, first: int) -> Iterator[Any]:
        """Pictures in the order of showing, each with its packet's number as its `pts`."""
        packets = self._packets(first)
        stream = self._container.streams.video[0]
        decoder = stream.codec_context
        if self._listed.packed:  # give each B-frame a packet of its own, to carry its number
            unpacker = BitStreamFilterContext("mpeg4_unpack_bframes", stream)
            packets = itertools.chain.from_iterable(map(unpacker.filter, packets))
        for number, packet in enumerate(packets, first):
            self.failed_at = number
            if packet.is_discard:
                packet = av.Packet(bytes(packet))
            packet.pts = packet.dts = number
            yield from decoder.decode(packet)
        yield from decoder.decode(None)

    def _packets(self, first: int) -> Iterator[Any]:
        """From this packet on. A seek can land early or late, so see where it did."""
        for aim in (first, max(first - MOST_REORDERED, 0), 0):
            if self._container is None or not aim:
                self._container = _open(self._path)
                decoder = self._container.streams.video[0].codec_context
                # Never paint over damage. H.264 marks such frames, and would object to starting midway.
                decoder.options = {"err_detect": "crccheck" + "+explode" * (decoder.name != "h264")}
                decoder.thread_count = 1
            stream = self._container.streams.video[0]
            if aim:
                self._container.seek(int(self._listed.times[aim]), stream=stream)
            packets = (p for p in self._container.demux(stream) if p.size and p.pos not in self._listed.empty)
            for packet in packets:
                number = np.searchsorted(self._listed.places, packet.pos, "right") - 1
                if number == first:
                    return itertools.chain([packet], packets)
                if number > first:
                    break
        raise ValueError("it cannot be found")


def _orientation(picture: Any) -> tuple[bool, tuple[int, int]]:
    """Whether to swap rows and columns, and then which way to step through each, to show it as a player does.

    A phone films sideways or mirrored, and notes that in a matrix: x' = a x + c y, and y' = b x + d y.
    """
    matrix = picture.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return False, (1, 1)
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    transposed = abs(b) > abs(a)
    down, across = (b, c) if transposed else (d, a)
    return transposed, (-1 if down < 0 else 1, -1 if across < 0 else 1)


def _format_for(picture: Any) -> str:
    """An FFmpeg pixel format that keeps every bit, or the name of a conversion of our own."""
    stored = picture.format
    if stored.is_bayer:
        return "bayer"
    if stored.has_palette:
        return "rgb24" if np.ptp(picture.to_ndarray()[1][:, 1:], axis=1).any() else "palette"
    if len(stored.components) < 3:
        return _grey_format(picture)
    return "rgb48le" if stored.components[0].bits > 8 else "rgb24"


def _grey_format(picture: Any) -> str:
    stored = picture.format
    if (stored.name.startswith("gray") or picture.color_range == ColorRange.JPEG) and stored.components[0].bits <= 16:
        return "samples"
    return "gray16le" if stored.components[0].bits > 8 else "gray"


def _is_colourless(picture: Any) -> bool:
    neutral = 1 << picture.format.components[0].bits - 1
    return len(picture.planes) == 3 and all((_samples(picture, plane) == neutral).all() for plane in (1, 2))


def _samples(picture: Any, index: int) -> np.ndarray:
    """One plane's numbers, just as they are stored."""
    plane, stored = picture.planes[index], picture.format
    deep = "16" in stored.name if stored.is_bayer else stored.components[0].bits > 8
    dtype = np.dtype((">u2" if stored.is_big_endian else "<u2") if deep else "u1")
    rows = np.frombuffer(plane, dtype).reshape(plane.height, -1)[:, : plane.width]
    return (rows[::-1] if plane.line_size < 0 else rows).astype(dtype.newbyteorder("="), copy=False)
