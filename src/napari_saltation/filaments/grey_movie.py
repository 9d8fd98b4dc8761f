"""A movie as the tracker reads it, with one grey value for each pixel."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from napari_saltation.core.calibration import Calibration
from napari_saltation.core.errors import InputError
from napari_saltation.core.frame_times import FrameTimes
from napari_saltation.core.frames import MovieLike, StackView, check_movie, read_frames
from napari_saltation.core.recording import Recording
from napari_saltation.filaments.repeats import frame_times

_BLOCK_PIXELS = 2**23


class GreyMovie:
    """Grey frames out of a grey or colour movie, or out of one channel of a hyperstack."""

    def __init__(self, movie: MovieLike, channel: int | None, given: Calibration | None = None) -> None:
        """The calibration that is `given` overrides the movie's own."""
        shape = tuple(getattr(movie, "shape", ()))
        self.time_frames: np.ndarray | None = getattr(movie, "time_frames", None)
        hyperstack = len(shape) == 4 and shape[-1] not in (3, 4)
        if channel is not None:
            channels = shape[1] if hyperstack else 3 if len(shape) == 4 else 1
            if channel >= channels:
                raise InputError(f"There is no channel {channel}: this movie has {channels}, counted from 0.")
            if hyperstack:
                movie = StackView(movie, (None, channel))
        check_movie(movie, fewest_frames=2)
        self._movie, self._channel = movie, channel
        self.shape: tuple[int, int, int] = tuple(movie.shape[:3])
        recording = Recording.of_movie(movie)
        self.recording = recording.updated(calibration=(given or Calibration()).over(recording.calibration))

    @cached_property
    def times(self) -> FrameTimes:
        """When each frame was filmed. Looking for repeated frames takes a pass through the movie."""
        return frame_times(self)

    def __len__(self) -> int:
        return self.shape[0]

    def read(self, start: int, stop: int) -> np.ndarray:
        frames = read_frames(self._movie, start, stop)
        if frames.ndim == 4:
            if self._channel is None:
                frames = np.maximum(np.maximum(frames[..., 0], frames[..., 1]), frames[..., 2])
            else:
                frames = np.ascontiguousarray(frames[..., self._channel])
        if frames.dtype.kind == "f" and not (known := np.isfinite(frames)).all():
            # Registration leaves NaN at the borders. The background's level makes no false edge there.
            frames = np.where(known, frames, np.median(frames[known]) if known.any() else np.float32(0))
        frames.flags.writeable = False
        return frames

    def frame(self, index: int) -> np.ndarray:
        return self.read(index, index + 1)[0]

    def blocks(self, most_frames: int = 32) -> list[tuple[int, int]]:
        """(start, stop) of runs of frames that are quick to read together and small in memory."""
        size = int(np.clip(_BLOCK_PIXELS // (self.shape[1] * self.shape[2]), 1, most_frames))
        return [(start, min(start + size, len(self))) for start in range(0, len(self), size)]

    def onward(self, frame: int, step: int) -> Iterator[tuple[int, np.ndarray]]:
        """Each frame after this one (step 1) or before it (step -1), with its index."""
        for start, stop in self.blocks(8)[::step]:
            if wanted := [t for t in range(start, stop)[::step] if (t - frame) * step > 0]:
                frames = self.read(start, stop)
                yield from ((t, frames[t - start]) for t in wanted)


def holds(shape: tuple[int, ...], points: np.ndarray) -> np.ndarray:
    """Which of these (..., 2) points are in view in a movie of this shape."""
    return np.all((points >= -0.5) & (points <= np.subtract(shape[1:], 0.5)), axis=-1)
