"""Frames out of any array that napari can hold."""

from typing import Any

import numpy as np

from napari_saltation.core.errors import InputError

MovieLike = Any
"""(T, Y, X), or (T, Y, X, 3) in RGB: a NumPy, memmap, dask or zarr array, or what `open_movie` returns."""

LARGEST_FRAME_PX = 8192 * 8192
LARGEST_PIXEL_VALUE = 1e15
"""A larger value marks a pixel with no data, as -3.4e38 does. Sums of its square would overflow float32."""


class StackView:
    """One channel, plane or position of a stack with extra axes. Frames are read only when they are asked for."""

    def __init__(self, stack: Any, index: tuple[int | None, ...], time_frames: np.ndarray | None = None) -> None:
        """`index` is the position along each axis before y and x, with None for the axis of time."""
        self._stack, self._index, self.time_frames = stack, index, time_frames
        self.shape = (stack.shape[index.index(None)], *stack.shape[len(index) :])
        self.dtype, self.ndim = stack.dtype, len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        frames, *rest = key if isinstance(key, tuple) else (key,)
        return self._stack[(*(frames if position is None else position for position in self._index), *rest)]


def check_movie(movie: MovieLike, fewest_frames: int) -> None:
    """Refuse, with the reason, what is not a movie of at least `fewest_frames` frames."""
    if not hasattr(movie, "shape"):
        raise InputError(f"A movie is an array, not a {type(movie).__name__}. Open a file with open_movie.")
    shape = tuple(movie.shape)
    if len(shape) < 3 or (len(shape) == 3 and shape[-1] in (3, 4)):
        raise InputError("This is a single image. Motion needs a stack of frames: open the whole movie.")
    if len(shape) > 4 or (len(shape) == 4 and shape[-1] not in (3, 4)):
        raise InputError(
            f"This stack has extra axes: its shape is {shape}. Choose one channel, plane or position, "
            "to leave (frames, y, x)."
        )
    if np.dtype(movie.dtype).kind not in "buif":
        raise InputError(f"Pixels must be real numbers, and these are {movie.dtype}.")
    if shape[0] < fewest_frames:
        raise InputError(f"This needs at least {fewest_frames} frames, and the stack has {shape[0]}.")
    if min(shape[1:3]) < 8:
        raise InputError(f"Frames of {shape[2]} × {shape[1]} px are too small: the least is 8 × 8.")
    if shape[1] * shape[2] > LARGEST_FRAME_PX:
        raise InputError(f"Frames of {shape[2]} × {shape[1]} px are past the limit of 8192 × 8192. Crop them.")


def read_frames(movie: MovieLike, start: int, stop: int, step: int = 1) -> np.ndarray:
    """Those frames, less any alpha, as uint8, uint16 or float32: the types that our loops are compiled for.

    Lazy arrays are slow frame by frame, so ask for several at once. A pixel with no data is NaN.
    Do not write to the result.
    """
    frames = movie[start:stop:step]
    frames = np.ma.filled(frames.astype(float), np.nan) if np.ma.isMaskedArray(frames) else np.asarray(frames)
    if frames.ndim == 4:
        frames = frames[..., :3]
    frames = no_data_as_nan(frames)
    native = frames.dtype.newbyteorder("=")
    frames = np.ascontiguousarray(frames, native if native in (np.uint8, np.uint16) else np.float32).view()
    frames.flags.writeable = False  # or read-only memory maps would compile every loop a second time
    return frames


def no_data_as_nan(pixels: np.ndarray) -> np.ndarray:
    """The pixels, with NaN in place of infinities and of the huge values that programs write for "no data"."""
    if pixels.dtype.kind != "f" or not pixels.size:
        return pixels
    limit = np.float64(LARGEST_PIXEL_VALUE)
    if -limit < np.fmin.reduce(pixels, axis=None) and np.fmax.reduce(pixels, axis=None) < limit:
        return pixels
    return np.where(np.abs(pixels) < limit, pixels, np.nan)
