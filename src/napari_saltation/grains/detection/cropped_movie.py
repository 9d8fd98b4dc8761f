"""A movie as the detector reads it: cropped, cut into blocks, each with the frames its background needs."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain, compress

import numpy as np

from napari_saltation.core.errors import InputError
from napari_saltation.core.frames import MovieLike, check_movie, read_frames
from napari_saltation.grains.detection.background import SAMPLES
from napari_saltation.grains.settings import DetectSettings

FEWEST_FRAMES = 5
_LEAST_DETAIL_SHARE = 0.4  # A frame with less than this share of the usual contrast was not lit.
_LONGEST_BLOCK, _MOG2_BLOCK = 256, 128
# A run from a file should fit the cache. dask and zarr pay for each request, and often for a whole chunk.
_BYTES_AT_A_TIME, _BYTES_IF_CHUNKED = 2 << 20, 64 << 20


class CroppedMovie:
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
        self.block_length = _MOG2_BLOCK if settings.method == "mog2" else min(max(self.history, 32), _LONGEST_BLOCK)

    def block_of(self, frame: int) -> range:
        """Blocks are fixed by the movie alone, so a frame's result does not depend on what else was asked for."""
        start = frame - frame % self.block_length
        return range(start, min(start + self.block_length, self.length))

    def sample_of(self, block: range) -> list[int]:
        """The frames that this block's background is fitted to, spread over the history around it."""
        span = min(self.history, self.length)
        start = min(max((block.start + block.stop - span) // 2, 0), self.length - span)
        count = min(SAMPLES, span)
        # Uneven steps, so that the sample cannot fall in step with a flickering lamp.
        offsets = (np.arange(count) + np.arange(count) * 0.618034 % 1 * (span >= 2 * count)) * span / count
        return (start + offsets.astype(int)).tolist()

    def sample_frames(self, block: range) -> list[np.ndarray]:
        """Those frames, less any that show none of the scene, as when the light was still off."""
        frames = list(self.frames(self.sample_of(block)))
        sparse = np.array([frame[3::17, 3::17].reshape(-1, *frame.shape[2:]).T for frame in frames], float)
        detail = np.where(np.isfinite(sparse), sparse, 0).std(axis=-1).reshape(len(frames), -1).sum(axis=1)
        lit = list(compress(frames, detail >= _LEAST_DETAIL_SHARE * np.median(detail)))
        return lit if len(lit) >= FEWEST_FRAMES else frames

    def runs(self, frames: Sequence[int]) -> Iterator[np.ndarray]:
        """These frames in turn, as (few, Y, X) or (few, Y, X, 3). Consecutive ones are read together."""
        consecutive = len(frames) and frames[-1] - frames[0] == len(frames) - 1
        room = _BYTES_IF_CHUNKED if hasattr(self.movie, "chunks") else _BYTES_AT_A_TIME
        most = room // (math.prod(self.movie.shape[1:]) * self.movie.dtype.itemsize)
        length = max(most, 1) if consecutive else 1
        for start in frames[::length]:
            run = read_frames(self.movie, start, min(start + length, frames[-1] + 1))
            run = np.ascontiguousarray(run[:, *self.window])
            run.flags.writeable = False  # as uncropped frames are, or the loops would compile twice
            yield run

    def frames(self, frames: Sequence[int]) -> Iterator[np.ndarray]:
        return chain.from_iterable(self.runs(frames))

    def frame(self, index: int) -> np.ndarray:
        return next(self.frames([index]))

    def uncropped(self, image: np.ndarray, outside: float = 0) -> np.ndarray:
        """An image of the region, in its place on an empty frame."""
        whole = np.full(self.movie.shape[1:3], outside, image.dtype)
        whole[self.window] = image
        return whole
