"""Where each frame of a video is stored, and when it is shown."""

import itertools
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import av
import numpy as np

MOST_REORDERED = 18  # H.264 and HEVC hold back at most 16 frames
_COARSEST_CLOCK_S = 1 / 600  # QuickTime's. A coarser clock counts frames, and rounds nothing
_MOST_OF_A_FRAME = 0.75  # a file that ends so much before it should has lost one
_PICTURE_START = b"\x00\x00\x01\xb6"  # in MPEG-4 Part 2, which Xvid and DivX write
_B_PICTURE = 2  # in the two bits after that
_UNCODED_BYTES = 7  # the most that a picture takes if it says only that it was left out


class Packets:
    """One packet to a frame, in the order of decoding."""

    def __init__(self, path: Path, container: Any) -> None:
        self._path = path
        stream = container.streams.video[0]
        self.reorders = bool(stream.codec_context.has_b_frames)
        self.packed = False  # whether B-frames share a packet with the frame before, as DivX has it
        self.empty: set[int] = set()  # the places of packets that hold no frame
        self._mpeg4, self._avi = stream.codec_context.name == "mpeg4", container.format.name == "avi"
        self._tick_s = float(stream.time_base)
        # Only Matroska states a rate apart from its time stamps.
        rate = stream.average_rate if "matroska" in container.format.name else None
        self.stated_interval = 1 / float(rate) / self._tick_s if rate else None

        entries = getattr(stream, "index_entries", ())  # new in PyAV 17
        listed = len(entries) if 0 < stream.frames <= len(entries) else 0
        rows: list[tuple[int, ...]]
        # An index gives the times of decoding, and does not say which MPEG-4 packets are empty.
        if listed and not self._mpeg4 and (self._avi or not self.reorders):
            rows = [(e.pos, e.size, e.timestamp, e.timestamp, e.is_keyframe, e.is_discard) for e in entries]
            ends_early = False
        else:
            rows, ends_early = self._scan(container, stream, listed)
        self.places, self.sizes, self.times, self._shown, keys, hidden = np.array(rows, np.int64).reshape(-1, 6).T
        self.keys = np.union1d(np.flatnonzero(keys), [0])
        # A video that was trimmed without recoding keeps frames that it does not show.
        self.hidden = int(np.count_nonzero(hidden[self.times < 0]))
        self._shown = self._shown[hidden == 0]
        self.frames = len(self._shown) + ends_early
        self._delay = _decoding_delay(container) if self._avi and self.reorders else 0

    def stamps(self) -> tuple[np.ndarray, float]:
        """Each frame's time in the order of showing, and the step to which it was rounded, in the file's ticks."""
        stamps = self._shown
        if self.reorders and len(stamps) > self._delay + 2:
            stamps = self._without_delay(stamps) if (np.diff(stamps) > 0).all() else np.sort(stamps)
        elif self.reorders:
            stamps = np.sort(stamps)
        # A change of container keeps the rounding of the first one, on a finer clock.
        tick = float(np.gcd.reduce(np.diff(stamps)))
        return stamps.astype(float), tick if tick * self._tick_s <= _COARSEST_CLOCK_S * (1 + 1e-9) else 0.0

    def _without_delay(self, stamps: np.ndarray) -> np.ndarray:
        """Stamps in the order of decoding are out of step with the frames, since the encoder held some back."""
        step = int(np.median(np.diff(stamps[1:])))
        waited = round((stamps[1] - stamps[0]) / step) - 1
        if self._mpeg4 and 0 < waited <= MOST_REORDERED:
            # Xvid leaves slots empty while it waits, and each later packet takes the slot of a later frame.
            start = np.linspace(stamps[0], stamps[1], waited + 1, endpoint=False).round().astype(np.int64)
            return np.concatenate([start, stamps[1:]])[: len(stamps)]
        if self._avi and not self.packed:  # a frame is shown when the decoder gives it up
            return np.concatenate([stamps[self._delay :], stamps[-1] + step * np.arange(1, self._delay + 1)])
        return stamps

    def _scan(self, container: Any, stream: Any, listed: int) -> tuple[list[tuple[int, ...]], bool]:
        """Read the file through. Also says whether it ends before it should."""
        rows: list[tuple[int, ...]] = []
        end, waiting, whole = 0, False, False
        with suppress(av.InvalidDataError):
            for packet in container.demux(stream):
                if not packet.size:
                    continue
                if packet.is_corrupt:
                    break
                time = (packet.pts or 0) if packet.dts is None else packet.dts
                shown = time if self._avi or packet.pts is None else packet.pts  # an AVI's are FFmpeg's guesses
                end = max(end, shown + (packet.duration or 0))
                pictures = _coded_pictures(bytes(packet)) if self._mpeg4 else 1
                if pictures or waiting:  # a packed B-frame takes the place of the next empty packet
                    key = packet.is_keyframe and pictures > 0
                    rows.append((packet.pos, packet.size, time, shown, key, packet.is_discard))
                else:
                    self.empty.add(packet.pos)
                waiting = pictures > 1 or (waiting and pictures == 1)
                self.packed |= waiting
            else:
                whole = True
        seen = len(rows) + len(self.empty)
        if not rows or not whole or seen < listed:
            return rows, True
        stated = 0.0
        if self._avi:  # its clock counts frames, the empty ones too, and it may end with those
            stated = 0 if _is_whole_avi(self._path) else stream.frames
        elif "matroska" in container.format.name and len(container.streams) == 1:
            stated = (container.duration or 0) / av.time_base / self._tick_s - 1  # both are rounded
        elif seen < stream.frames and not hasattr(stream, "index_entries"):
            stated = stream.duration or 0
        return rows, stated - end > _MOST_OF_A_FRAME * end / len(rows)


def _decoding_delay(container: Any) -> int:
    """How many frames the decoder holds back before it gives up the first."""
    container.seek(0)
    packets = itertools.islice(container.demux(video=0), MOST_REORDERED)
    return next((number for number, packet in enumerate(packets) if packet.decode()), 0)


def _is_whole_avi(path: Path) -> bool:
    """Whether the file is as long as its parts say. Each starts with a mark and its length."""
    place, size = 0, path.stat().st_size
    with path.open("rb") as file:
        while place < size and file.read(4) == b"RIFF":
            place = file.seek(int.from_bytes(file.read(4), "little"), os.SEEK_CUR)
    return place == size


def _coded_pictures(packet: bytes) -> int:
    """How many pictures an MPEG-4 packet holds."""
    pictures = packet.split(_PICTURE_START)[1:]
    most = _UNCODED_BYTES - len(_PICTURE_START)
    return sum(len(picture) > most or (bool(picture) and picture[0] >> 6 == _B_PICTURE) for picture in pictures)
