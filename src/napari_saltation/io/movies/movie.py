"""A movie on disk that looks like an array, and reads only the frames that are asked for."""

import math
import operator
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from napari_saltation.core.calibration import Calibration
from napari_saltation.core.errors import InputError
from napari_saltation.core.frames import LARGEST_FRAME_PX


class MovieReader(Protocol):
    """Reads one format. It is made from a path and an `Opening`. Several threads may `read` at once."""

    frames: int
    frame_shape: tuple[int, ...]
    dtype: np.dtype
    calibration: Calibration
    time_frames: np.ndarray | None

    @property
    def files(self) -> list[Path]: ...

    def read(self, frames: list[int], out: np.ndarray) -> None:
        """Fill `out` with these frames, or raise `damaged`."""


def damaged(path: Path, frame: int, reason: object) -> InputError:
    """The error for the first frame that cannot be read."""
    rescue = f", or use only the frames before it: --first-frames {frame} (first_frames in Python)"
    return InputError(
        f"{path} is damaged or cut short at frame {frame}: {str(reason).rstrip('.'):.200}. "
        f"Copy the recording again{rescue if frame else ''}."
    )


def check_frame_size(path: Path, shape: tuple[int, ...]) -> None:
    """A damaged header can claim any size, so call this before making room for a frame."""
    if not 0 < math.prod(shape) <= 4 * LARGEST_FRAME_PX or math.prod(shape[:2]) > LARGEST_FRAME_PX:
        raise InputError(
            f"{path} says that frame 0 is {shape[1]} × {shape[0]} px, and the limit is 8192 × 8192. "
            "If that is its true size, crop it. If not, the file is damaged."
        )


class Movie:
    """A movie on disk, from `open_movie`. Indexing it reads those frames and gives a NumPy array.

    Threads may share it. Pickling keeps only how it was opened, so other processes read the file themselves.

    Attributes
    ----------
    shape : tuple of int
        (T, Y, X), or (T, Y, X, 3) in RGB. It counts only the frames that were stored.
    calibration : Calibration
    time_frames : ndarray or None
        Each frame's time since the first, in frame intervals, so a dropped frame gives 0, 1, 2, 4. It is None if the
        frames are evenly spaced.
    times : ndarray or None
        The same in seconds, if the frame interval is known.

    Examples
    --------
    >>> import tifffile
    >>> _ = tifffile.imwrite("run.tif", np.zeros((10, 32, 48), "uint8"))
    >>> ns.open_movie("run.tif")[2:5].shape
    (3, 32, 48)
    """

    def __init__(self, path: Path, reader: MovieReader, calibration: Calibration, reopen: Callable[[], "Movie"]):
        self.path = path
        self.calibration = calibration
        self.time_frames = reader.time_frames
        self.images_a_frame: int = getattr(reader, "images_a_frame", 1)  # the file's channels times its planes
        self.shape = (reader.frames, *reader.frame_shape)
        self.dtype = reader.dtype
        self.ndim = len(self.shape)
        self.size = math.prod(self.shape)
        self.nbytes = self.size * self.dtype.itemsize
        self._reader = reader
        self._reopen = reopen

    @property
    def files(self) -> list[Path]:
        """Every file that the frames come from."""
        return self._reader.files

    @property
    def times(self) -> np.ndarray | None:
        """Each frame's time since the first in seconds, or None if the frame interval is not known."""
        if (interval := self.calibration.frame_interval_s) is None:
            return None
        return interval * (np.arange(len(self)) if self.time_frames is None else self.time_frames)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[frame] for frame in range(len(self)))

    def __repr__(self) -> str:
        return f"<Movie {self.path.name}: {self.shape} {self.dtype}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reopen, ()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __getitem__(self, key: Any) -> np.ndarray:
        when, *where = (key or (...,)) if isinstance(key, tuple) else (key,)
        if when is None:
            return self[tuple(where)][None]
        if when is Ellipsis:
            when, where = (where[0], where[1:]) if len(where) == self.ndim else (slice(None), [..., *where])
        if isinstance(when, slice):
            return self._crops(list(range(len(self))[when]), where)
        if np.ndim(when) == 0:
            return self._read([range(len(self))[operator.index(when)]])[(0, *where)]
        frames, order = np.unique(np.arange(len(self))[when], return_inverse=True)
        return self._read(frames.tolist())[(order, *where)]

    def _read(self, frames: list[int]) -> np.ndarray:
        out = np.empty((len(frames), *self.shape[1:]), self.dtype)
        self._reader.read(frames, out)
        return out

    def _crops(self, frames: list[int], where: list[Any]) -> np.ndarray:
        """A small part of many frames must not need room for all of them."""
        at_once = max(1, (64 << 20) * len(self) // self.nbytes)
        plain = all(part is Ellipsis or isinstance(part, slice | int | np.integer) for part in where)
        if len(frames) <= at_once or not where or not plain:
            return self._read(frames)[(slice(None), *where)]
        runs = (frames[start : start + at_once] for start in range(0, len(frames), at_once))
        return np.concatenate([self._read(run)[(slice(None), *where)].copy() for run in runs])
