"""The part of the world that was filmed: its place over the bed, and its time."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from napari_saltation.core.bed import Bed
from napari_saltation.core.errors import InputError
from napari_saltation.core.estimates import TIME_BLOCKS
from napari_saltation.core.frame_times import FrameTimes
from napari_saltation.core.recording import in_frames

ALONG, UP = 0, 1
_STRIPS, _MOMENTS = 128, 5  # An area over a bed that changes is summed from this many strips, at this many times.


@dataclass(frozen=True)
class View:
    """The part of the image that shows grains. A place is metres downwind of a corner, and above the mean bed."""

    bed: Bed
    pixel_m: tuple[float, float]
    searched: np.ndarray  # The edges top, left, bottom and right, in pixels. Places count from its upwind corner.
    box: np.ndarray  # the same, without its blind sides
    covered: np.ndarray  # (N, 4): boxes in it that were not searched, or are blind
    downwind: int  # 1 if the wind blows to the right, and -1 if to the left

    @property
    def pixel(self) -> float:
        """Metres a pixel, across the bed."""
        return self.bed.metres_per_pixel(self.pixel_m)

    @cached_property
    def _to_metres(self) -> tuple[np.ndarray, np.ndarray]:
        """A pixel (y, x) times the first, plus the second, is a place."""
        basis = Bed(*self.bed.line).coordinates(np.array([0, 1, 0]), np.array([0, 0, 1]), 0, self.pixel_m)
        basis[:, ALONG] *= self.downwind
        matrix = basis[1:] - basis[0]
        corners = self.searched[[[0, 1], [0, 3], [2, 1], [2, 3]]]
        return matrix, np.array([-(corners @ matrix[:, ALONG]).min(), basis[0, UP]])

    def place(self, pixels: np.ndarray) -> np.ndarray:
        matrix, origin = self._to_metres
        return pixels @ matrix + origin

    def ground(self, along: ArrayLike, frame: ArrayLike) -> np.ndarray:
        """How far the surface lies above the mean bed."""
        matrix, origin = self._to_metres
        inverse = np.linalg.inv(matrix)
        along, frame = np.broadcast_arrays(along, frame)
        y, x = ((along - origin[ALONG]) * inverse[ALONG, i] - origin[UP] * inverse[UP, i] for i in (0, 1))
        return -self.pixel * self.bed.height(y, x, frame)

    @property
    def upright_axis(self) -> int:
        """The image's axis that points most nearly up."""
        return int(abs(self.bed.surface.up_x) > abs(self.bed.surface.up_y))

    @cached_property
    def bed_in_view(self) -> tuple[float, float]:
        """Where along the bed it enters and leaves the view."""
        matrix, origin = self._to_metres
        up, across = self.upright_axis, 1 - self.upright_axis
        sides = self.box[[across, across + 2]]
        level = -(sides * matrix[across, UP] + origin[UP]) / matrix[up, UP]
        first, last = np.sort(sides * matrix[across, ALONG] + level * matrix[up, ALONG] + origin[ALONG])
        return float(first), float(last)

    def inset(self, metres: float) -> Self:
        """The same view without so much of its upwind and downwind sides, if that leaves most of it."""
        across, box = 1 - self.upright_axis, self.box.copy()
        pixels = min(metres / self.pixel_m[across], (box[across + 2] - box[across]) / 4)
        box[[across, across + 2]] += pixels, -pixels
        return replace(self, box=box)

    def without(self, strips: np.ndarray) -> Self:
        """The same view less these upright strips, given as (N, 2) of their sides."""
        across, box, covered = 1 - self.upright_axis, self.box.copy(), list(self.covered)
        for low, high in strips:
            if low <= self.box[across]:
                box[across] = high
            elif high >= self.box[across + 2]:
                box[across + 2] = low
            else:
                covered.append(self.box.copy())
                covered[-1][[across, across + 2]] = low, high
        return replace(self, box=box, covered=np.reshape(covered, (-1, 4)))

    def holds(self, place: np.ndarray) -> np.ndarray:
        """Whether these places lie between the upwind and downwind sides, and in no box that is covered."""
        matrix, origin = self._to_metres
        inverse, across = np.linalg.inv(matrix), 1 - self.upright_axis
        pixel = place @ inverse[:, across] - origin @ inverse[:, across]
        inside = (pixel >= self.box[across]) & (pixel <= self.box[across + 2])
        for box in self.covered:
            pixels = (place - origin) @ inverse
            inside &= ~((pixels > box[:2]) & (pixels < box[2:])).all(axis=1)
        return inside

    def _strips(self, box: np.ndarray, frames: tuple[int, int]) -> np.ndarray:
        """(2, N) heights of the lower and upper ends of a box's upright strips."""
        up, across = self.upright_axis, 1 - self.upright_axis
        middles = box[across] + (box[across + 2] - box[across]) * (np.arange(_STRIPS) + 0.5) / _STRIPS
        ends, middles, frame = np.meshgrid(box[[up, up + 2]], middles, np.linspace(*frames, _MOMENTS), indexing="ij")
        y, x = (middles, ends) if up else (ends, middles)
        return np.sort(self.pixel * self.bed.height(y, x, frame).reshape(2, -1), axis=0)

    def top(self, frames: tuple[int, int]) -> float:
        """The greatest height in view."""
        return max(float(self._strips(self.box, frames).max()), self.pixel)

    def area_below(self, heights: np.ndarray, frames: tuple[int, int]) -> np.ndarray:
        """The searched area, in m², that lies below each of these heights above the surface."""

        def of_box(box: np.ndarray) -> np.ndarray:
            low, high = self._strips(box, frames)
            shares = np.clip((heights[:, None] - low) / (high - low), 0, 1)
            return shares.mean(axis=1) * np.prod((box[2:] - box[:2]) * self.pixel_m)

        covered = np.clip(self.covered, np.tile(self.box[:2], 2), np.tile(self.box[2:], 2))
        return of_box(self.box) - sum(of_box(box) for box in covered if (box[2:] > box[:2]).all())


@dataclass(frozen=True)
class Period:
    """A stretch of the recording, from its first frame to one past its last."""

    frames: tuple[int, int]
    skipped: tuple[tuple[int, int], ...]
    times: FrameTimes
    interval: float  # seconds a frame
    stride: int  # 3 if only every third frame has points

    def seconds(self, frame: ArrayLike) -> np.ndarray:
        return self.times.at(frame) * self.interval

    def frame_at(self, seconds: ArrayLike) -> np.ndarray:
        """The reverse of `seconds`, with fractions."""
        time, known = np.asarray(seconds) / self.interval, self.times
        return time if known.is_even else time + np.interp(time, known.times, known.frames - known.times)

    def first_frame_from(self, seconds: ArrayLike) -> np.ndarray:
        """The first frame at or after each time, kept within the period."""
        return np.clip(np.ceil(self.frame_at(seconds) - 1e-6), *self.frames).astype(np.int64)

    def searched_before(self, frame: ArrayLike) -> np.ndarray:
        """How many of the period's frames were searched before each of these."""
        bounds = np.append(np.clip(frame, *self.frames), self.frames[0])
        count = self.times.exposures_before(bounds)
        for first, stop in self.skipped:
            count = count - self.times.exposures_before(np.clip(bounds, first, stop))
        return np.ceil((count[:-1] - count[-1]) / self.stride).reshape(np.shape(frame))

    @property
    def searched(self) -> float:
        return max(float(self.searched_before(self.frames[1])), 1)

    def holds(self, frame: np.ndarray) -> np.ndarray:
        return in_frames(frame, self.frames, self.skipped)

    def block(self, frame: np.ndarray) -> np.ndarray:
        """The block of time, out of `TIME_BLOCKS` with equally many searched frames, that each frame is in."""
        return np.minimum(self.searched_before(frame) * TIME_BLOCKS // self.searched, TIME_BLOCKS - 1).astype(np.int64)

    def during(self, window: tuple[float, float] | None) -> Self:
        """The part of the period between these times, in seconds."""
        if window is None:
            return self
        first, stop = self.first_frame_from(window).tolist()
        part = replace(self, frames=(first, stop))
        if not part.searched_before(stop):
            start, end = self.seconds(self.frames)
            raise InputError(
                f"The averaging window is in seconds, and {window[0]:g} to {window[1]:g} holds no searched frame. "
                f"These tracks run from {start:.4g} to {end:.4g} s."
            )
        return part
