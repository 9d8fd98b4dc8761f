"""The surface of the sand bed. Detection, linking and the analysis all ask it for heights."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from napari_saltation.core.errors import InputError
from napari_saltation.core.relief import MOST_NODES, Relief, smooth_grid

# Resting grains can put most points under the line. Only this share shows that the camera was upside down.
_UPSIDE_DOWN_SHARE = 0.95
# The grid that is fitted to samples: enough for a dozen ripples in view, and for erosion that changes its pace.
_FITTED_GRID = (6, 65)
_CORNER_TOLERANCE_PX = 0.3


class Surface(NamedTuple):
    """A bed as plain numbers, for compiled loops. (up_y, up_x) is the unit vector that points up from the mean bed.

    A point's indices into `relief` are linear in its frame, and in its y and x. A straight bed's relief is empty.
    """

    up_y: float
    up_x: float
    offset: float
    relief: np.ndarray = np.empty((0, 0))
    row_of: tuple[float, float] = (0.0, 0.0)
    column_of: tuple[float, float, float] = (0.0, 0.0, 0.0)


NO_BED = Surface(-1.0, 0.0, np.inf)
"""With no bed in view, up is the top of the image and every point is infinitely high."""


def height_above(surface: Surface, y: Any, x: Any, frame: Any) -> Any:
    """The height of (y, x) above the surface in that frame. It takes arrays, and numba can compile it for numbers."""
    height, grid = surface.up_y * y + surface.up_x * x + surface.offset, surface.relief
    if not grid.size:
        return height
    row, column = surface.row_of[0] * frame + surface.row_of[1], surface.column_of[0] * y + surface.column_of[1] * x
    # fmax sends NaN to the first node, so that no memory outside the grid is read.
    row = np.fmin(np.fmax(row, 0.0), grid.shape[0] - 1.0)
    column = np.fmin(np.fmax(column + surface.column_of[2], 0.0), grid.shape[1] - 1.0)
    i, j, next_i, next_j = np.int64(row), np.int64(column), np.int64(np.ceil(row)), np.int64(np.ceil(column))
    before = grid[i, j] + (column - j) * (grid[i, next_j] - grid[i, j])
    after = grid[next_i, j] + (column - j) * (grid[next_i, next_j] - grid[next_i, j])
    return height - before - (row - i) * (after - before)


@dataclass(frozen=True)
class Bed:
    """The bed's surface: a line for the mean bed, and a relief on it that may change from frame to frame.

    Angles are measured from the line, and heights from the surface. Drawn from left to right, a bed has the air above
    it. If the camera shook, the bed is in the steadied picture: `y - shake_y_px` and `x - shake_x_px`.

    Parameters
    ----------
    y0, x0, y1, x1 : float
        Two points of the mean bed, in pixels.
    relief : Relief, optional
        Ripples and erosion, as `Bed.of`, `Bed.from_grid` and `Bed.fitted` make them. Without it the bed is straight.

    Examples
    --------
    >>> bed = ns.Bed.of(300)
    >>> bed.height([290, 305], [10, 10]).tolist()
    [10.0, -5.0]
    >>> sinking = ns.Bed.from_grid(frames=[0, 100], places=[0, 640], positions=[[300, 300], [304, 304]])
    >>> sinking.height([290, 290], [10, 10], frame=[0, 50]).round(1).tolist()
    [10.0, 12.0]
    """

    y0: float
    x0: float
    y1: float
    x1: float
    relief: Relief | None = field(default=None, repr=False)

    @classmethod
    def of(cls, given: Any) -> Self:
        """Make a bed from any of the ways in which users give one.

        Parameters
        ----------
        given : Bed, float or array_like
            A row of the image, or two or more (y, x) points along the surface, nested or flat.

        Returns
        -------
        Bed
        """
        if isinstance(given, cls):
            return given
        advice = f"Give the bed as its row, or as two different points y0, x0, y1, x1, or more, not {given!r:.200}."
        try:
            numbers = np.asarray(given, float).ravel().tolist()
        except (TypeError, ValueError):
            raise InputError(advice) from None
        if len(numbers) == 1:
            numbers = [numbers[0], 0.0, numbers[0], 1.0]
        if len(numbers) < 4 or len(numbers) % 2 or not np.isfinite(numbers).all() or numbers[:2] == numbers[-2:]:
            raise InputError(advice)
        chord = cls(numbers[0], numbers[1], numbers[-2], numbers[-1])
        if len(numbers) == 4:
            return chord
        points, axis = np.reshape(numbers, (-1, 2)), chord.axis
        points = points[np.argsort(points[:, axis], kind="stable")]
        first, last = points[[0, -1], axis]
        places = np.linspace(first, last, min(int(last - first) + 2, MOST_NODES // 4))
        positions = np.interp(places, points[:, axis], points[:, 1 - axis])
        return cls.from_grid([0], places, [positions], axis=axis).facing_like(chord)

    @classmethod
    def from_grid(cls, frames: ArrayLike, places: ArrayLike, positions: ArrayLike, *, axis: int = 1) -> Self:
        """Make a bed from where its surface lies in some frames. The mean bed is the line that fits it best.

        Parameters
        ----------
        frames : (T,) array_like
            The frames, rising.
        places : (S,) array_like
            Two or more columns of the image, rising.
        positions : (T, S) array_like
            The surface's row in each of those frames and columns.
        axis : {1, 0}
            With 0, for a camera on its side, `places` are rows and `positions` are columns.

        Returns
        -------
        Bed
            It is on an even grid of at most 2400 nodes.
        """
        frames, places, positions = (np.asarray(part, float) for part in (frames, places, positions))
        fits = frames.ndim == places.ndim == 1 and positions.shape == (len(frames), len(places))
        rising = (
            fits and len(frames) and len(places) > 1 and (np.diff(frames) > 0).all() and (np.diff(places) > 0).all()
        )
        if not rising or not np.isfinite(frames.sum() + places.sum() + positions.sum()):
            raise InputError("Give the bed a position for each of its frames and places, which must both rise.")
        kept = min(1.0, MOST_NODES / positions.size) ** 0.5
        rows = int(np.clip(kept * len(frames), min(len(frames), 2), MOST_NODES // 2))
        even_frames = np.linspace(frames[0], frames[-1], rows)
        even_places = np.linspace(places[0], places[-1], min(len(places), MOST_NODES // rows))
        positions = np.array([np.interp(even_places, places, row) for row in positions])
        if len(frames) > 1:
            positions = np.array([np.interp(even_frames, frames, column) for column in positions.T]).T
        offsets, mean = even_places - even_places.mean(), positions.mean(axis=0)
        ends = mean.mean() + offsets[[0, -1]] * (offsets @ mean) / (offsets @ offsets)
        y0, x0, y1, x1 = np.column_stack([ends, places[[0, -1]]][:: 1 if axis else -1]).ravel().tolist()
        line = cls(y0, x0, y1, x1)
        heights = line.height(*(positions, even_places)[:: 1 if axis else -1])
        return replace(line, relief=Relief.of(axis, frames, places, heights))

    def fitted(self, frame: ArrayLike, y: ArrayLike, x: ArrayLike, weights: ArrayLike = 1) -> Self:
        """Bend the bed so that it passes through scattered points of the surface, such as where grains turn.

        The correction is as smooth in space and time as the points' scatter asks, and outliers count for little.

        Parameters
        ----------
        frame, y, x : (N,) array_like
            When and where the surface was seen.
        weights : (N,) array_like, optional
            The inverse of each point's variance, in any unit.

        Returns
        -------
        Bed
            It keeps this bed's side for the air, and its fine relief.
        """
        samples = np.array(np.broadcast_arrays(frame, y, x, weights), float).reshape(4, -1)
        frame, y, x, weights = samples[:, np.isfinite(samples).all(axis=0) & (samples[3] > 0)]
        if not len(frame):
            return self
        known = np.array([frame, x if self.axis else y])
        first, span = known.min(axis=1, keepdims=True), np.maximum(np.ptp(known, axis=1, keepdims=True), 1)
        steps = (known - first) / span * (np.array(_FITTED_GRID)[:, np.newaxis] - 1)
        grid = smooth_grid(steps, self.height(y, x, frame), weights, _FITTED_GRID)
        (start, left), (stop, right) = first.ravel(), (first + span).ravel()
        correction = replace(self, relief=Relief.of(self.axis, (start, stop), (left, right), grid))
        shape: tuple[int, ...] = _FITTED_GRID
        if own := self.relief:
            left, right = min(left, *own.places), max(right, *own.places)
            if len(own.heights) > 1:
                start, stop = min(start, *own.frames), max(stop, *own.frames)
            shape = tuple(np.maximum(shape, own.grid.shape))
        frames, places = np.linspace(start, stop, shape[0])[:, np.newaxis], np.linspace(left, right, shape[1])
        straight = replace(self, relief=None)._position(places, 0)
        positions = self._position(places, frames) + correction._position(places, frames) - straight
        return self.from_grid(frames.ravel(), places, positions, axis=self.axis).facing_like(self)

    @classmethod
    def chosen(cls, setting: Any, found: Self | None) -> Self | None:
        """The bed that a `bed` setting stands for: the one that was `found` if "auto", and None if "none"."""
        if isinstance(setting, str):
            return found if setting == "auto" else None
        return cls.of(setting)

    @property
    def line(self) -> tuple[float, float, float, float]:
        """Two points of the mean bed, as y0, x0, y1, x1."""
        return self.y0, self.x0, self.y1, self.x1

    @property
    def _tangent(self) -> np.ndarray:
        step = np.array([self.y1 - self.y0, self.x1 - self.x0])
        return step / np.hypot(*step)

    @property
    def surface(self) -> Surface:
        """The bed for compiled loops, which give it to `height_above`."""
        down, across = self._tangent.tolist()
        straight = Surface(-across, down, across * self.y0 - down * self.x0)
        if not (relief := self.relief):
            return straight
        (start, stop), (left, right), (rows, columns) = relief.frames, relief.places, relief.grid.shape
        per_frame, per_place = (rows - 1) / (stop - start or 1), (columns - 1) / (right - left or 1)
        column_of = (per_place * (1 - relief.axis), per_place * relief.axis, -per_place * left)
        return straight._replace(relief=relief.grid, row_of=(per_frame, -per_frame * start), column_of=column_of)

    def height(self, y: ArrayLike, x: ArrayLike, frame: ArrayLike = 0) -> np.ndarray:
        """Measure how high some points are.

        Parameters
        ----------
        y, x : array_like
            The points, in pixels.
        frame : array_like, optional
            The frame of each point.

        Returns
        -------
        ndarray
            The distance from the surface in pixels, positive in the air.
        """
        return height_above(self.surface, np.asarray(y), np.asarray(x), np.asarray(frame))

    def coordinates(self, y: np.ndarray, x: np.ndarray, frame: ArrayLike, pixel_m: tuple[float, float]) -> np.ndarray:
        """(N, 2) of metres along the mean bed towards the image's right, and metres above the local surface."""
        metric, y, x = self.scaled(*pixel_m), y * pixel_m[0], x * pixel_m[1]
        down, across = metric._tangent
        return np.column_stack([(y * down + x * across) * np.copysign(1, across), metric.height(y, x, frame)])

    def metres_per_pixel(self, pixel_m: tuple[float, float]) -> float:
        """The height in metres of one pixel above the bed, for pixels of this (height, width)."""
        return float(np.prod(pixel_m) / np.hypot(*(self._tangent * pixel_m)))

    def outline(self, shape: tuple[int, ...], frame: int = 0) -> np.ndarray:
        """(N, 2) points of the surface, from one side to the other of an image of this (height, width)."""
        return self._between((0, shape[self.axis] - 1), frame)

    def corners(self, span: tuple[float, float], frame: int = 0) -> np.ndarray:
        """As few (N, 2) points as trace the surface from one place to another, for a user to drag."""
        import cv2

        points = self._between(span, frame)
        simple = cv2.approxPolyDP(points.astype(np.float32), _CORNER_TOLERANCE_PX, closed=False)[:, 0]
        return points[np.isin(points[:, self.axis].astype(np.float32), simple[:, self.axis])]

    def _between(self, span: tuple[float, float], frame: int) -> np.ndarray:
        nodes = np.linspace(*self.relief.places, self.relief.grid.shape[1]) if self.relief else np.empty(0)
        places = np.union1d(span, nodes[(nodes > span[0]) & (nodes < span[1])])
        points = np.column_stack([self._position(places, frame), places][:: 1 if self.axis else -1])
        return points if self._tangent[self.axis] > 0 else points[::-1]

    @property
    def changes(self) -> bool:
        """Whether the surface differs from frame to frame."""
        return bool(self.relief and len(set(self.relief.heights)) > 1)

    def moved(self, down: float, across: float) -> Self:
        """The same bed, shifted by so many pixels."""
        relief = self.relief and self.relief.transformed(shift=(down, across)[self.axis])
        return type(self)(self.y0 + down, self.x0 + across, self.y1 + down, self.x1 + across, relief)

    def scaled(self, down: float, across: float) -> Self:
        """The same bed, with y and x multiplied by these factors."""
        gain = self.metres_per_pixel((down, across))
        relief = self.relief and self.relief.transformed(stretch=(down, across)[self.axis], gain=gain)
        return type(self)(self.y0 * down, self.x0 * across, self.y1 * down, self.x1 * across, relief)

    def under(self, y: np.ndarray, x: np.ndarray) -> Self:
        """The same bed with the air on the side of these flying grains, whichever way it was drawn."""
        if self._is_steep:  # The camera lay on its side, so only the grains can say which way is up.
            return self if np.sign(self.height(y, x)).sum() >= 0 else self._reversed()
        upright = self if self.x1 > self.x0 else self._reversed()
        return upright._reversed() if (upright.height(y, x) < 0).sum() > _UPSIDE_DOWN_SHARE * len(y) else upright

    def facing_like(self, other: Self) -> Self:
        """The same bed with the air on the same side as for another bed."""
        return self if self._tangent @ other._tangent >= 0 else self._reversed()

    @property
    def _is_steep(self) -> bool:
        return abs(self.y1 - self.y0) > abs(self.x1 - self.x0)

    @property
    def axis(self) -> int:
        """The axis of the image along which the bed runs."""
        return self.relief.axis if self.relief else int(not self._is_steep)

    def _position(self, places: np.ndarray, frame: ArrayLike) -> np.ndarray:
        """The surface's row in these columns, or its column in these rows if it runs down the image."""
        if self.axis:
            return -self.height(0, places, frame) / self.surface.up_y
        return -self.height(places, 0, frame) / self.surface.up_x

    def _reversed(self) -> Self:
        return type(self)(self.y1, self.x1, self.y0, self.x0, self.relief and self.relief.transformed(gain=-1))
