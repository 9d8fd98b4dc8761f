"""The surface of the sand bed: a straight line in the image."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from napari_saltation.errors import InputError


@dataclass(frozen=True)
class Bed:
    """The line through (y0, x0) and (y1, x1), in pixels. Drawn left to right, it has the air above it."""

    y0: float
    x0: float
    y1: float
    x1: float

    @classmethod
    def of(cls, given: Any) -> Self:
        """From a row, or from two (y, x) points, nested or flat."""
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

    @property
    def line(self) -> tuple[float, float, float, float]:
        return self.y0, self.x0, self.y1, self.x1

    def moved(self, down: float, across: float) -> Self:
        return type(self)(self.y0 + down, self.x0 + across, self.y1 + down, self.x1 + across)

    def height(self, y: ArrayLike, x: ArrayLike) -> np.ndarray:
        """Distance from the line in pixels, positive in the air."""
        down, across = self.y1 - self.y0, self.x1 - self.x0
        length = np.hypot(down, across)
        return np.subtract(x, self.x0) * (down / length) - np.subtract(y, self.y0) * (across / length)

    def facing(self, y: ArrayLike, x: ArrayLike) -> Self:
        """The same line with most of these points in the air, whichever way it was drawn."""
        return self if np.sign(self.height(y, x)).sum() >= 0 else self.reversed()

    def reversed(self) -> Self:
        return type(self)(self.y1, self.x1, self.y0, self.x0)
