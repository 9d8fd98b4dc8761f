"""A movie as the tracker reads it, with one grey value for each pixel."""

from collections.abc import Iterator
from copy import copy
from functools import cached_property

import cv2
import numpy as np

from napari_saltation.core.calibration import Calibration
from napari_saltation.core.errors import InputError
from napari_saltation.core.frame_times import FrameTimes
from napari_saltation.core.frames import MovieLike, StackView, check_movie, read_frames
from napari_saltation.core.recording import Recording
from napari_saltation.filaments.appearance import Appearance
from napari_saltation.filaments.repeats import frame_times
from napari_saltation.filaments.settings import FollowSettings

_BLOCK_PIXELS = 2**23
_SAMPLES = 5  # The channel, the polarity and any cleared surround are judged on this many frames.
_MOST_CHANNELS = 6  # A longer axis is one of planes or positions.


class GreyMovie:
    """Grey frames out of a grey or colour movie, or out of one channel of a hyperstack."""

    def __init__(self, movie: MovieLike, settings: FollowSettings, given: Calibration | None = None) -> None:
        """The calibration that is `given` overrides the movie's own."""
        shape, channel = tuple(getattr(movie, "shape", ())), settings.channel
        self.time_frames: np.ndarray | None = getattr(movie, "time_frames", None)
        hyperstack = len(shape) == 4 and shape[-1] not in (3, 4)
        channels = shape[1] if hyperstack else 3 if len(shape) == 4 else 1
        if channel is not None and channel >= channels:
            raise InputError(f"There is no channel {channel}: this movie has {channels}, counted from 0.")
        if hyperstack and channel is None and channels > _MOST_CHANNELS:
            raise InputError(f"This stack's second axis has {channels} planes or channels. Choose one as the channel.")
        check_movie(StackView(movie, (None, 0)) if hyperstack else movie, fewest_frames=2)
        self._movie, self._hyperstack = movie, hyperstack
        self._shake: np.ndarray | None = None
        self.shape: tuple[int, int, int] = (shape[0], *shape[2:]) if hyperstack else shape[:3]
        recording = Recording.of_movie(StackView(movie, (None, 0)) if hyperstack else movie)
        self.recording = recording.updated(calibration=(given or Calibration()).over(recording.calibration))

        self._sampled = keys = self.spread(_SAMPLES)
        looks = {
            number: Appearance(np.concatenate([self._read(number, t, t + 1) for t in keys]), settings.polarity)
            for number in (range(channels) if channel is None else [channel])
        }
        self.channel = max(looks, key=lambda number: looks[number].movement)
        self.appearance = looks[self.channel]
        scene = {"polarity": "dark" if self.appearance.is_dark else "bright"}
        self.recording = self.recording.updated(scene=scene | ({"channel": self.channel} if len(shape) == 4 else {}))

    @cached_property
    def times(self) -> FrameTimes:
        """When each frame was filmed. Looking for repeated frames takes a pass through the movie."""
        return frame_times(self)

    def __len__(self) -> int:
        return self.shape[0]

    def spread(self, count: int) -> np.ndarray:
        """The indices of up to so many frames, evenly spread from the first to the last."""
        return np.unique(np.linspace(0, len(self) - 1, count).round().astype(int))

    def read(self, start: int, stop: int) -> np.ndarray:
        """Those frames, with the filaments bright."""
        frames = self.appearance.corrected(self._read(self.channel, start, stop))
        if self._shake is not None:
            frames = np.array([_moved_back(*each) for each in zip(frames, self._shake[start:stop], strict=True)])
        frames.flags.writeable = False
        return frames

    def steadied(self, shake: np.ndarray | None) -> "GreyMovie":
        """The same movie with each frame's shift taken out."""
        steady = copy(self)
        steady._shake = shake
        return steady

    def _read(self, channel: int, start: int, stop: int) -> np.ndarray:
        frames = read_frames(StackView(self._movie, (None, channel)) if self._hyperstack else self._movie, start, stop)
        if frames.ndim == 4:
            frames = np.ascontiguousarray(frames[..., channel])
        if frames.dtype.kind == "f" and not (known := np.isfinite(frames)).all():
            # Registration leaves NaN at the borders. The background's level makes no false edge there.
            frames = np.where(known, frames, np.median(frames[known]) if known.any() else np.float32(0))
        return frames

    def moving_points(self, count: int) -> list[tuple[int, np.ndarray]]:
        """A frame's index and a point in it, for a spread of the things that come and go, the largest first."""
        return [(int(self._sampled[sample]), point) for sample, point in self.appearance.moving_points(count)]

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


def _moved_back(frame: np.ndarray, shift: np.ndarray) -> np.ndarray:
    back = np.column_stack([np.eye(2), -shift[::-1]])
    return cv2.warpAffine(frame.astype(np.float32), back, frame.shape[::-1], None, cv2.INTER_CUBIC, cv2.BORDER_REFLECT)


def holds(shape: tuple[int, ...], points: np.ndarray) -> np.ndarray:
    """Which of these (..., 2) points are in view in a movie of this shape."""
    return np.all((points >= -0.5) & (points <= np.subtract(shape[1:], 0.5)), axis=-1)
