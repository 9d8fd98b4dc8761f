"""What grains and filaments both need from an image: its values between pixels, and the width of a Gaussian."""

import math

import numpy as np

from napari_saltation.core.compiled import compiled

FWHM_PER_SIGMA = 2 * math.sqrt(2 * math.log(2))


@compiled
def value_at(image: np.ndarray, y: float, x: float) -> float:
    """Interpolate bilinearly. A point outside the image takes the value of the nearest edge."""
    # The comparisons send a NaN coordinate to the first pixel, so that no memory outside the image is read.
    y = min(y, image.shape[0] - 1.001) if y > 0 else 0.0
    x = min(x, image.shape[1] - 1.001) if x > 0 else 0.0
    row, column = np.uint32(y), np.uint32(x)
    below, beside = np.uint32(row + 1), np.uint32(column + 1)
    down, across = y - row, x - column
    upper = image[row, column] * (1 - across) + image[row, beside] * across
    lower = image[below, column] * (1 - across) + image[below, beside] * across
    return upper + down * (lower - upper)


def values_at(image: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Interpolate the image at an array of (..., 2) points."""
    return _values_at(image, np.ascontiguousarray(points, float).reshape(-1, 2)).reshape(points.shape[:-1])


@compiled
def _values_at(image: np.ndarray, points: np.ndarray) -> np.ndarray:
    values = np.empty(len(points))
    for i in range(len(points)):
        values[i] = value_at(image, points[i, 0], points[i, 1])
    return values
