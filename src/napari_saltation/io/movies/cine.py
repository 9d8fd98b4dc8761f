"""The frames of a Phantom .cine file, linear in light and turned as the camera's own program shows them."""

import struct
from functools import cache
from pathlib import Path
from typing import BinaryIO

import numpy as np

from napari_saltation.core.calibration import Calibration
from napari_saltation.core.errors import InputError
from napari_saltation.io.movies.bayer import demosaic
from napari_saltation.io.movies.movie import check_frame_size, damaged
from napari_saltation.io.movies.opening import Opening
from napari_saltation.io.movies.timing import timing_of

# Mark, kind of image, number of images, and the places of the bitmap header, the setup and the list of images.
_HEADER = struct.Struct("<2s2xH14x4I")
_BITMAP = struct.Struct("<4x2i2xHI")  # width, height, bits a pixel, packing
# Mark, length, bFlipH, bFlipV, FrameRate, CFA and Rotate, among many fields that we do not need.
_SETUP = struct.Struct("<140x2sH612x2I4xI36xI72xi")
_BLOCK = struct.Struct("<IH2x")  # length and tag

_JPEG, _RAW = 1, 2  # kinds of image
_PACKED_BITS = {256: 10, 1024: 12}  # by the code of the packing
_MOSAICS = {3: "gbrg", 4: "rggb"}  # by CFA code, for the sensor's own way up
_CFA_BITS = 0xFFFFFF  # the top byte is about cameras with several heads
_TIMES_TAG = 1002
_TIME_UNIT_S = 2.0**-32  # times are in 32.32 fixed point
_CLOCK_TICK_S = 1e-6  # older cameras count whole microseconds

# Packed 10-bit codes are 12-bit counts put through the Rec. 709 curve, with these levels for black and white.
_CODE_LEVELS = (64, 1014)
_COUNT_LEVELS = (64, 4064)
_REC_709_KNEE, _REC_709_SLOPE, _REC_709_OFFSET, _REC_709_POWER = 0.081, 4.5, 0.099, 0.45


class CineReader:
    def __init__(self, path: Path, opening: Opening) -> None:
        self.path, self.files = path, [path]
        try:
            with path.open("rb") as file:
                self._open(file, opening)
                first = self._frame(file, 0)
        except struct.error:
            raise damaged(path, 0, "the file ends there") from None
        self.frame_shape, self.dtype = first.shape, first.dtype

    def _open(self, file: BinaryIO, opening: Opening) -> None:
        size = self.path.stat().st_size
        mark, kind, count, bitmap_at, setup_at, list_at = _unpack(file, 0, _HEADER)
        if mark != b"CI":
            raise InputError(f"{self.path} is not a Phantom .cine file, or is damaged at frame 0. Copy it again.")
        self._width, self._height, bits, packing = _unpack(file, bitmap_at, _BITMAP)
        mark, setup_bytes, self._flip_h, self._flip_v, fps, cfa, degrees = _unpack(file, setup_at, _SETUP)
        if mark != b"ST" or not count or list_at + 8 * count > size or min(self._width, self._height) < 1:
            raise damaged(self.path, 0, "its header is incomplete")
        check_frame_size(self.path, (self._height, self._width))
        cfa = cfa & _CFA_BITS if kind == _RAW else 0
        known = packing in _PACKED_BITS if packing else bits in (8, 16, 24, 48)
        if kind == _JPEG or not known or (cfa and cfa not in _MOSAICS) or degrees % 90:
            raise InputError(
                f"{self.path} stores its pixels in a way that cannot be read (kind {kind}, packing {packing}, "
                f"{bits} bits, colour filter {cfa}, turned {degrees}°). Export it as TIFF from the camera's program."
            )
        self._bits, self._mosaic, self._turns = _PACKED_BITS.get(packing, bits), _MOSAICS.get(cfa), degrees // 90
        self._row_bytes = -(-self._width * self._bits // 8)

        self.frames = min(count, opening.first_frames or count)
        file.seek(list_at)
        self._places = np.frombuffer(file.read(8 * self.frames), "<i8")
        least_bytes = 8 + self._row_bytes * self._height  # two lengths come before the pixels
        if (missing := (self._places <= 0) | (self._places > size - least_bytes)).any():
            raise damaged(self.path, int(missing.argmax()), "the file ends there")

        stamps = _stamps(file, setup_at + setup_bytes, list_at, self.frames)
        interval, self.time_frames = timing_of(self.path, stamps, opening.evenly_spaced, tick=_CLOCK_TICK_S)
        # The setup gives the rate of filming even if only every tenth frame was saved.
        self.calibration = Calibration(frame_interval_s=interval or (1 / fps if fps else None))

    def read(self, frames: list[int], out: np.ndarray) -> None:
        frame = frames[0] if frames else 0
        try:
            with self.path.open("rb") as file:  # our own, so that threads need not take turns
                for frame, target in zip(frames, out, strict=True):
                    target[...] = self._frame(file, frame)
        except OSError as error:
            raise damaged(self.path, frame, error) from None

    def _frame(self, file: BinaryIO, frame: int) -> np.ndarray:
        rows = self._rows(file, frame)
        if self._bits in _PACKED_BITS.values():
            image = _unpacked(rows, self._bits)[:, : self._width]
            image = _linear_counts()[image] if self._bits == 10 else image
        else:  # as in a Windows bitmap, the bottom row and blue come first
            image = rows.view("<u2" if self._bits in (16, 48) else "u1")[::-1]
            image = image.reshape(self._height, -1, 3)[..., ::-1] if self._bits > 16 else image
        if self._mosaic:  # before any flip, which would change the pattern
            image = demosaic(image, self._mosaic)
        return np.rot90(image[:: -1 if self._flip_v else 1, :: -1 if self._flip_h else 1], self._turns)

    def _rows(self, file: BinaryIO, frame: int) -> np.ndarray:
        """A frame's bytes. They follow a note that starts with its own length, and ends with theirs."""
        place = int(self._places[frame])
        file.seek(place)
        note_bytes = int.from_bytes(file.read(4), "little")
        file.seek(place + max(note_bytes - 4, 0))
        stride = int.from_bytes(file.read(4), "little") // self._height
        if note_bytes < 8 or stride < self._row_bytes:
            raise damaged(self.path, frame, "its pixels are missing")
        if stride != -(-self._row_bytes // 4) * 4:  # rows may be padded to whole 32-bit words
            stride = self._row_bytes
        stored = file.read(stride * self._height)
        if len(stored) < stride * self._height:
            raise damaged(self.path, frame, "the file ends there")
        return np.frombuffer(stored, np.uint8).reshape(self._height, stride)[:, : self._row_bytes]


def _unpack(file: BinaryIO, place: int, layout: struct.Struct) -> tuple:
    file.seek(place)
    return layout.unpack(file.read(layout.size))


def _stamps(file: BinaryIO, place: int, end: int, frames: int) -> np.ndarray:
    """Each frame's time in seconds, from the tagged blocks between these places. NaN where it has none."""
    stamps = np.full(frames, np.nan)
    while place + _BLOCK.size <= end:
        length, tag = _unpack(file, place, _BLOCK)
        if not _BLOCK.size <= length <= end - place:
            break
        if tag == _TIMES_TAG:
            times = np.frombuffer(file.read(8 * min(frames, (length - _BLOCK.size) // 8)), "<u8")
            if len(known := np.flatnonzero(times)):
                # Subtract first: a float that holds the date as well is too coarse for a fast camera.
                stamps[known] = (times[known] - times[known].min() + np.uint64(1)) * _TIME_UNIT_S
            break
        place += length
    return stamps


def _unpacked(rows: np.ndarray, bits: int) -> np.ndarray:
    """Numbers of 10 or 12 bits that follow one another, highest bit first. Each lies within two bytes."""
    starts = np.arange(rows.shape[1] * 8 // bits) * bits
    pairs = rows.take(starts // 8, axis=1).astype(np.uint16) << 8 | rows.take(starts // 8 + 1, axis=1)
    return pairs >> (16 - bits - starts % 8).astype(np.uint16) & (1 << bits) - 1


@cache
def _linear_counts() -> np.ndarray:
    """The 12-bit count that each 10-bit code stands for."""
    signal = (np.arange(1 << 10) - _CODE_LEVELS[0]) / np.ptp(_CODE_LEVELS)
    curved = ((signal.clip(0) + _REC_709_OFFSET) / (1 + _REC_709_OFFSET)) ** (1 / _REC_709_POWER)
    light = np.where(signal < _REC_709_KNEE, signal / _REC_709_SLOPE, curved)
    counts = _COUNT_LEVELS[0] + light * np.ptp(_COUNT_LEVELS)
    return counts.round().clip(0, (1 << 12) - 1).astype(np.uint16)
