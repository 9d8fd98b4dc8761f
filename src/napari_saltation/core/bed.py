"""The surface of the sand bed. Detection, linking and the analysis all ask it for heights."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from napari_saltation.core.errors import InputError

# Resting grains can put most points under the line. Only this share shows that the camera was upside down.
_UPSIDE_DOWN_SHARE = 0.95


class Surface(NamedTuple):
    """A bed as plain numbers, for compiled loops. (up_y, up_x) is the unit vector that points into the air."""

    up_y: float
    up_x: float
    offset: float


NO_BED = Surface(-1.0, 0.0, np.inf)
"""With no bed in view, up is the top of the image and every point is infinitely high."""


def height_above(surface: Surface, y: Any, x: Any, frame: Any) -> Any:
    """The height of (y, x) in that frame. It takes numbers or arrays, and numba can compile it."""
    return surface.up_y * y + surface.up_x * x + surface.offset


@dataclass(frozen=True)
class Bed:
    """The bed's surface, as the line through two points. Drawn from left to right, it has the air above it.

    Parameters
    ----------
    y0, x0, y1, x1 : float
        The two points, in pixels.

    Examples
    --------
    >>> bed = ns.Bed.of(300)
    >>> bed.height([290, 305], [10, 10]).tolist()
    [10.0, -5.0]
    """

    y0: float
    x0: float
    y1: float
    x1: float

    @classmethod
    def of(cls, given: Any) -> Self:
        """Make a bed from any of the ways in which users give one.

        Parameters
        ----------
        given : Bed, float or array_like
            A row of the image, or two (y, x) points, nested or flat.

        Returns
        -------
        Bed
        """
        if isinstance(given, cls):
            return given
        advice = f"Give the bed as its row, or as two different points y0, x0, y1, x1, not {given!r}."
        try:
            numbers = np.asarray(given, float).ravel().tolist()
        except (TypeError, ValueError):
            raise InputError(advice) from None
        if len(numbers) == 1:
            numbers = [numbers[0], 0.0, numbers[0], 1.0]
        if len(numbers) != 4 or not np.isfinite(numbers).all() or numbers[:2] == numbers[2:]:
            raise InputError(advice)
        return cls(*numbers)

    @classmethod
    def chosen(cls, setting: Any, found: Self | None) -> Self | None:
        """The bed that a `bed` setting stands for: the one that was `found` if "auto", and None if "none"."""
        if isinstance(setting, str):
            return found if setting == "auto" else None
        return cls.of(setting)

    @property
    def line(self) -> tuple[float, float, float, float]:
        """The two points, as y0, x0, y1, x1."""
        return self.y0, self.x0, self.y1, self.x1

    @property
    def _tangent(self) -> np.ndarray:
        step = np.array([self.y1 - self.y0, self.x1 - self.x0])
        return step / np.hypot(*step)

    @property
    def surface(self) -> Surface:
        """The bed for compiled loops, which give it to `height_above`."""
        down, across = self._tangent.tolist()
        return Surface(-across, down, across * self.y0 - down * self.x0)

    def height(self, y: ArrayLike, x: ArrayLike, frame: ArrayLike = 0) -> np.ndarray:
        """Measure how high some points are.

        Parameters
        ----------
        y, x : array_like
            The points, in pixels.
        frame : array_like, optional
            The frame of each point. A straight bed is the same in all frames.

        Returns
        -------
        ndarray
            The distance from the surface in pixels, positive in the air.
        """
        return height_above(self.surface, np.asarray(y), np.asarray(x), frame)

    def coordinates(self, y: np.ndarray, x: np.ndarray, frame: ArrayLike, pixel_m: tuple[float, float]) -> np.ndarray:
        """(N, 2) of metres along the bed towards the image's right, and metres above it."""
        metric, y, x = self.scaled(*pixel_m), y * pixel_m[0], x * pixel_m[1]
        down, across = metric._tangent
        return np.column_stack([(y * down + x * across) * np.copysign(1, across), metric.height(y, x, frame)])

    def metres_per_pixel(self, pixel_m: tuple[float, float]) -> float:
        """The height in metres of one pixel above the bed, for pixels of this (height, width)."""
        return float(np.prod(pixel_m) / np.hypot(*(self._tangent * pixel_m)))

    def outline(self, shape: tuple[int, ...], frame: int = 0) -> np.ndarray:
        """(N, 2) points of the surface, from one side to the other of an image of this (height, width)."""
        start, axis = np.array(self.line[:2]), int(not self._is_steep)
        steps = np.sort((np.array([0, shape[axis] - 1]) - start[axis]) / self._tangent[axis])
        return start + steps[:, np.newaxis] * self._tangent

    def moved(self, down: float, across: float) -> Self:
        """The same bed, shifted by so many pixels."""
        return type(self)(self.y0 + down, self.x0 + across, self.y1 + down, self.x1 + across)

    def scaled(self, down: float, across: float) -> Self:
        """The same bed, with y and x multiplied by these factors."""
        return type(self)(self.y0 * down, self.x0 * across, self.y1 * down, self.x1 * across)

    def under(self, y: np.ndarray, x: np.ndarray) -> Self:
        """The same line with the air on the side of these flying grains, whichever way it was drawn."""
        if self._is_steep:  # The camera lay on its side, so only the grains can say which way is up.
            return self if np.sign(self.height(y, x)).sum() >= 0 else self._reversed()
        upright = self if self.x1 > self.x0 else self._reversed()
        return upright._reversed() if (upright.height(y, x) < 0).sum() > _UPSIDE_DOWN_SHARE * len(y) else upright

    def facing_like(self, other: Self) -> Self:
        """The same line with the air on the same side as for another bed."""
        return self if self._tangent @ other._tangent >= 0 else self._reversed()

    @property
    def _is_steep(self) -> bool:
        return abs(self.y1 - self.y0) > abs(self.x1 - self.x0)

    def _reversed(self) -> Self:
        return type(self)(self.y1, self.x1, self.y0, self.x0)
