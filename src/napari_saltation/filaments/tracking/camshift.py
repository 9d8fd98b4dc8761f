"""The improved Camshift of Fu, Yuan and Zhang, for a thin bright object on a dark ground."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

_FADE = 0.5  # the prediction's exponent is multiplied by this at each iteration
_SETTLED_PX = 0.05
_MOST_ITERATIONS = 30


@dataclass(frozen=True)
class Window:
    """An oriented rectangle. Its angle, in radians, runs from the x axis towards the y axis."""

    centre: np.ndarray
    length: float
    width: float
    angle: float

    @property
    def axes(self) -> np.ndarray:
        """Unit (y, x) vectors along and across."""
        sine, cosine = np.sin(self.angle), np.cos(self.angle)
        return np.array([[sine, cosine], [cosine, -sine]])

    @property
    def corners(self) -> np.ndarray:
        signs = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
        return self.centre + (signs * (self.length / 2, self.width / 2)) @ self.axes

    def grown(self, margin: float) -> "Window":
        return replace(self, length=self.length + 2 * margin, width=self.width + 2 * margin)

    def radii(self, points: np.ndarray) -> np.ndarray:
        """Each point's offset along and across, as shares of the way to the edge."""
        return (points - self.centre) @ self.axes.T / (self.length / 2, self.width / 2)

    def holds(self, points: np.ndarray) -> np.ndarray:
        return (np.abs(self.radii(points)) <= 1).all(axis=1)

    def as_row(self) -> tuple[float, ...]:
        return *self.centre, self.length, self.width, np.degrees(self.angle)


def windows_round(points: np.ndarray, sigma: float = 0.0) -> np.ndarray:
    """Step 4. For each (N, 2) set of points, the rectangle with their moments, as in `Window.as_row`."""
    centre = points.mean(axis=-2)
    dy, dx = np.moveaxis(points - centre[..., None, :], -1, 0)
    yy, xx, xy = (dy * dy).mean(axis=-1), (dx * dx).mean(axis=-1), (dy * dx).mean(axis=-1)
    split = np.hypot(xx - yy, 2 * xy)
    sides = [np.sqrt(6 * np.maximum(xx + yy + sign * split, 0) + 12 * sigma**2 + 1) for sign in (1, -1)]
    return np.stack([centre[..., 0], centre[..., 1], *sides, np.degrees(np.arctan2(2 * xy, xx - yy)) / 2], -1)


def window_round(points: np.ndarray, sigma: float = 0.0) -> Window:
    y, x, length, width, angle = windows_round(points, sigma)
    return Window(np.array([y, x]), length, width, np.radians(angle))


def binarise(image: np.ndarray, threshold: float) -> np.ndarray:
    """Step 1. The V channel of the binarised image: hue and saturation say nothing about it."""
    return (image > threshold).astype(np.uint8) * np.uint8(255)


def model_of(value: np.ndarray, window: Window) -> np.ndarray:
    """Step 1. The histogram of V inside the first window."""
    inside = np.zeros_like(value)
    cv2.fillConvexPoly(inside, np.rint(window.corners[:, ::-1]).astype(np.int32), 1)
    model = cv2.calcHist([value], [0], inside, [16], [0, 256])
    model[0] = 0  # the black ground round a thin target is not part of it
    return model * (255 / max(model.max(), 1))


def back_project(value: np.ndarray, model: np.ndarray) -> np.ndarray:
    return cv2.calcBackProject([value], [0], model, [0, 256], 1)


def camshift(likeness: np.ndarray, window: Window, margin: float) -> Window | None:
    """Steps 2 to 4, on a back-projection, from a window centred on the prediction. None if it is empty.

    The search looks `margin` pixels beyond the window, so that the window can grow.
    """
    points = np.argwhere(likeness).astype(float)
    # Step 2: a flat binary blob has no mode, so pixels near the prediction are given more weight.
    nearness = 1 / (1 + np.hypot(*(points - window.centre).T) / (window.length / 2))
    values, search = likeness[likeness > 0], window.grown(margin)
    for iteration in range(_MOST_ITERATIONS):
        # Step 3: a Gaussian kernel about the search point, while the prediction's weights fade to 1.
        radii = search.radii(points)
        kernel = np.exp(-0.25 * (radii**2).sum(axis=1)) * (np.abs(radii) <= 1).all(axis=1)
        weights = values * kernel * nearness ** (_FADE**iteration)
        if not weights.any():
            return None
        shift = weights @ points / weights.sum() - search.centre
        search = replace(search, centre=search.centre + shift)
        if np.hypot(*shift) < _SETTLED_PX and _FADE**iteration < 0.1:
            break
    inside = points[search.holds(points)]
    return replace(window_round(inside), centre=search.centre) if len(inside) else None
