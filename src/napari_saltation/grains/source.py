"""A movie as the detector reads it: cropped, cut into blocks, each with the frames its background needs."""

from collections.abc import Iterator, Sequence

import numpy as np

from napari_saltation.errors import InputError
from napari_saltation.grains.background import SAMPLES, Background, fit_background
from napari_saltation.grains.lighting import to_grey
from napari_saltation.grains.settings import DetectSettings
from napari_saltation.io.frames import MovieLike, check_movie, read_frames

FEWEST_FRAMES = 5
_LONGEST_BLOCK = 128
_BYTES_AT_A_TIME = 16 << 20


class Source:
    def __init__(self, movie: MovieLike, settings: DetectSettings) -> None:
        check_movie(movie, FEWEST_FRAMES)
        self.movie, self.history = movie, settings.history
        self.length, height, width = (int(size) for size in movie.shape[:3])
        self.top, self.left, bottom, right = settings.region or (0, 0, height, width)
        self.shape = min(bottom, height) - self.top, min(right, width) - self.left
        if min(self.shape) < 8:
            raise InputError(
                f"The region {settings.region} covers less than 8 × 8 px of this {width} × {height} px movie."
            )
        self.window = np.s_[self.top : bottom, self.left : right]
        self._block_length = min(max(self.history // 2, 32), _LONGEST_BLOCK)

    def block_of(self, frame: int) -> range:
        """Blocks are fixed by the movie alone, so a frame's result does not depend on what else was asked for."""
        start = frame - frame % self._block_length
        return range(start, min(start + self._block_length, self.length))

    def sample_of(self, block: range) -> list[int]:
        """The frames that this block's background is fitted to, spread over the history around it."""
        span = min(self.history, self.length)
        start = min(max((block.start + block.stop - span) // 2, 0), self.length - span)
        count = min(SAMPLES, span)
        # Uneven steps, so that the sample cannot fall in step with a flickering lamp.
        offsets = (np.arange(count) + np.arange(count) * 0.618034 % 1 * (span >= 2 * count)) * span / count
        return (start + offsets.astype(int)).tolist()

    def frames(self, frames: range) -> Iterator[np.ndarray]:
        """These frames in turn, read a few at a time."""
        run = max(_BYTES_AT_A_TIME // (np.prod(self.movie.shape[1:]) * self.movie.dtype.itemsize), 1)
        for start in frames[::run]:
            for frame in read_frames(self.movie, start, min(start + run, frames.stop)):
                frame = np.ascontiguousarray(frame[self.window])
                frame.flags.writeable = False  # as uncropped frames are, or the loops would compile twice
                yield frame

    def frame(self, index: int) -> np.ndarray:
        return next(self.frames(range(index, index + 1)))

    def uncropped(self, image: np.ndarray) -> np.ndarray:
        """An image of the region, in its place on an empty frame."""
        whole = np.zeros(self.movie.shape[1:3], image.dtype)
        whole[self.window] = image
        return whole


def background_of(frames: Sequence[np.ndarray], weights: np.ndarray) -> Background:
    samples = np.empty((len(frames), *frames[0].shape[:2]), np.float32)
    for frame, sample in zip(frames, samples, strict=True):
        to_grey(frame.reshape(-1), weights, sample)
    return fit_background(samples)
