"""A movie as the detector reads it: cropped, steadied, without captions, and cut into blocks."""

import copy
import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain

import numpy as np

from napari_saltation.core.captions import Box
from napari_saltation.core.errors import InputError
from napari_saltation.core.frames import MovieLike, check_movie, read_frames
from napari_saltation.grains.detection.background import SAMPLES
from napari_saltation.grains.detection.overview import Overview
from napari_saltation.grains.detection.shake import Landmarks, shifted
from napari_saltation.grains.settings import DetectSettings

FEWEST_FRAMES = 5
_LONGEST_BLOCK, _MOG2_BLOCK = 256, 128
# A run from a file should fit the cache. dask and zarr pay for each request, and often for a whole chunk.
_BYTES_AT_A_TIME, _BYTES_IF_CHUNKED = 2 << 20, 64 << 20
_MOST_BYTES_HELD = 128 << 20  # For each thread.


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
        self.captions: dict[Box, np.ndarray] = {}
        """The boxes that the survey wants painted over, each with its colour."""
        self.landmarks: Landmarks | None = None
        """What the survey wants the frames steadied by."""
        self._shifts: dict[int, np.ndarray] = {}
        self._held, self._held_pixels = range(0), np.empty(0)

    @cached_property
    def overview(self) -> Overview:
        return Overview(self.raw_frame, self.length, self.shape, self.history)

    def block_of(self, frame: int) -> range:
        """Blocks are fixed by the movie alone, so a frame's result does not depend on what else was asked for."""
        start = frame - frame % self.block_length
        return range(start, min(start + self.block_length, self.length))

    def sample_of(self, block: range) -> list[int]:
        """The frames that this block's background is fitted to, spread over the history around it.

        Stretches that do not show the experiment are passed over, as if they had been cut from the movie.
        """
        skipped = self.overview.skipped
        length = self.length - sum(stop - first for first, stop in skipped)
        if length < FEWEST_FRAMES:
            skipped, length = [], self.length
        ends = (
            end - sum(min(stop, end) - min(first, end) for first, stop in skipped) for end in (block.start, block.stop)
        )
        span = min(self.history, length)
        start = min(max((sum(ends) - span) // 2, 0), length - span)
        count = min(SAMPLES, span)
        # Uneven steps, so that the sample cannot fall in step with a flickering lamp.
        offsets = (np.arange(count) + np.arange(count) * 0.618034 % 1 * (span >= 2 * count)) * span / count
        frames = start + offsets.astype(int)
        for first, stop in skipped:
            frames[frames >= first] += stop - first
        return frames.tolist()

    def sample_frames(self, block: range) -> list[np.ndarray]:
        """Those frames, less any odd one that the overview passed by."""
        numbers = self.sample_of(block)
        runs = [frame[None] for frame in self.raw_frames(numbers)]
        good = self.overview.shows_experiment(numbers, np.concatenate([self.overview.pixels_of(run) for run in runs]))
        kept = np.flatnonzero(good) if good.sum() >= FEWEST_FRAMES else range(len(runs))
        return [self.cleaned(runs[index], [numbers[index]])[0] for index in kept]

    def cleaned(self, run: np.ndarray, frames: Sequence[int]) -> np.ndarray:
        """A raw run of these frames, with its captions painted over and its shake taken out."""
        if not self.captions and not self.landmarks:
            return run
        run = run.copy()
        for (top, left, bottom, right), colour in self.captions.items():
            run[:, top:bottom, left:right] = colour
        for index, frame in enumerate(frames if self.landmarks else ()):
            run[index] = shifted(run[index], -self.shift_of(frame, run[index]))
        run.flags.writeable = False
        return run

    def shift_of(self, frame: int, pixels: np.ndarray | None = None) -> np.ndarray:
        """How far down and across the camera's shake has moved this frame, whose unsteadied pixels may be at hand."""
        if not self.landmarks:
            return np.zeros(2)
        if frame not in self._shifts:
            if pixels is None:
                self.frame(frame)
            else:
                self._shifts[frame] = self.landmarks.shift_of(pixels).astype(float).round(4)
        return self._shifts[frame]

    @property
    def bytes_held(self) -> int:
        """How much of a block `holding` keeps in memory."""
        return 0 if self._is_in_memory() else min(_MOST_BYTES_HELD, self.block_length * self._frame_bytes)

    @property
    def _frame_bytes(self) -> int:
        """Frames are read whole, whatever the region, and some types are copied as float32."""
        return math.prod(self.movie.shape[1:]) * (self.movie.dtype.itemsize + 4 * (not self._has_loop_type()))

    def holding(self, block: range) -> "CroppedMovie":
        """This movie with the block in memory, or as much of its end as there is room for."""
        holder = copy.copy(self)
        holder._held = held = block[max(len(block) - self.bytes_held // self._frame_bytes, 0) :]
        if held:
            holder._held_pixels = self._read(held.start, held.stop)
        return holder

    def raw_runs(self, frames: Sequence[int]) -> Iterator[np.ndarray]:
        """These frames in turn, as (few, Y, X) or (few, Y, X, 3). Consecutive ones are read together."""
        if len(frames) and frames[-1] - frames[0] == len(frames) - 1:
            yield from self._runs(frames[0], frames[-1] + 1)
        else:
            for frame in frames:
                yield from self._runs(frame, frame + 1)

    def _runs(self, start: int, stop: int) -> Iterator[np.ndarray]:
        held = self._held
        while start < stop:
            # A long run that is in memory costs nothing, and the threads seldom have to take turns at the interpreter.
            in_place = (start in held or self._is_in_memory()) and not self.captions and not self.landmarks
            room = _BYTES_IF_CHUNKED if in_place or hasattr(self.movie, "chunks") else _BYTES_AT_A_TIME
            edges = [edge for edge in (held.start, held.stop) if held and edge > start]
            end = min(start + max(room // self._frame_bytes, 1), stop, *edges)
            yield self._held_pixels[start - held.start : end - held.start] if start in held else self._read(start, end)
            start = end

    def _read(self, start: int, stop: int) -> np.ndarray:
        run = np.ascontiguousarray(read_frames(self.movie, start, stop)[:, *self.window])
        run.flags.writeable = False  # as uncropped frames are, or the loops would compile twice
        return run

    def _has_loop_type(self) -> bool:
        return self.movie.dtype in (np.uint8, np.uint16)

    def _is_in_memory(self) -> bool:
        """Whether the frames can be searched where they lie."""
        movie = self.movie
        plain = type(movie) in (np.ndarray, np.memmap) and np.asarray(movie).flags.c_contiguous
        return plain and movie.shape[1:] in (self.shape, (*self.shape, 3)) and self._has_loop_type()

    def frames(self, frames: Sequence[int]) -> Iterator[np.ndarray]:
        """These frames in turn, cleaned."""
        for frame, pixels in zip(frames, self.raw_frames(frames), strict=True):
            yield self.cleaned(pixels[None], [frame])[0]

    def raw_frames(self, frames: Sequence[int]) -> Iterator[np.ndarray]:
        return chain.from_iterable(self.raw_runs(frames))

    def raw_frame(self, index: int) -> np.ndarray:
        return next(self.raw_frames([index]))

    def frame(self, index: int) -> np.ndarray:
        return next(self.frames([index]))

    def uncropped(self, image: np.ndarray, outside: float = 0) -> np.ndarray:
        """An image of the region, in its place on an empty frame."""
        whole = np.full((*self.movie.shape[1:3], *image.shape[2:]), outside, image.dtype)
        whole[self.window] = image
        return whole
