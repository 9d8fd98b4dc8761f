"""Geometry of curves, each an (N, 2) array of y, x."""

from functools import lru_cache

import numpy as np
from scipy.linalg import solveh_banded

from napari_saltation.core.errors import InputError


def arc_lengths(line: np.ndarray) -> np.ndarray:
    """The distance along the curve to each of its points."""
    return np.concatenate([[0.0], np.cumsum(np.hypot(*(line[1:] - line[:-1]).T))])


def points_at(line: np.ndarray, places: np.ndarray, arc: np.ndarray | None = None) -> np.ndarray:
    """The points at those distances along the curve, which goes straight on past its ends."""
    arc = arc_lengths(line) if arc is None else arc
    inside = np.stack([np.interp(places, arc, axis) for axis in line.T], axis=-1)
    before, after = np.minimum(places - arc[0], 0)[..., None], np.maximum(places - arc[-1], 0)[..., None]
    return inside + before * unit(line[1] - line[0]) + after * unit(line[-1] - line[-2])


def resample(line: np.ndarray, spacing: float = 1.0) -> np.ndarray:
    """The same curve at an odd number of even steps, so that its middle point is its midpoint."""
    arc = arc_lengths(line)
    return points_at(line, np.linspace(0, arc[-1], 2 * max(round(arc[-1] / spacing / 2), 1) + 1), arc)


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.hypot(vectors[..., :1], vectors[..., 1:]), 1e-12)


def tangents(line: np.ndarray) -> np.ndarray:
    return unit(np.gradient(line, axis=-2))


def normals(line: np.ndarray) -> np.ndarray:
    return tangents(line)[..., ::-1] * (1, -1)


def nearest(line: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each of a few points, the index of the curve's nearest point and the distance to it."""
    distance = np.hypot(points[:, None, 0] - line[:, 0], points[:, None, 1] - line[:, 1])
    return distance.argmin(axis=1), distance.min(axis=1)


def may_meet(lines: list[np.ndarray], reach: float) -> np.ndarray:
    """For each pair of different curves, whether their bounding boxes come within reach."""
    boxes = np.reshape([(line.min(axis=0), line.max(axis=0) + reach) for line in lines], (-1, 2, 2))
    before = (boxes[:, None, 0] <= boxes[:, 1]).all(axis=-1)
    return before & before.T & ~np.eye(len(lines), dtype=bool)


def smooth(values: np.ndarray, weights: np.ndarray, stiffness: float, order: int) -> np.ndarray:
    """Whittaker's smoother: weighted least squares with a penalty on differences of that order."""
    count = len(values)
    if count <= order:
        return values
    bands = stiffness * _roughness(count, order)
    bands[0] += weights
    return solveh_banded(bands, (weights * values.T).T, lower=True, check_finite=False)


@lru_cache(16)
def _roughness(count: int, order: int) -> np.ndarray:
    """The bands of the penalty. Tracks are often equally long."""
    difference = np.diff(np.eye(order + 1), order)[:, 0]
    bands = np.zeros((order + 1, count))
    for lag in range(order + 1):
        products = difference[lag:] * difference[: order + 1 - lag]
        bands[lag, : count - lag] = np.convolve(np.ones(count - order), products)
    return bands


def as_text(line: np.ndarray) -> str:
    """The points as `y x y x ...`, which any table format can hold."""
    return ("%.2f " * line.size % tuple(line.ravel().tolist()))[:-1]


def from_text(text: str) -> np.ndarray:
    try:
        return np.array(text.split(), float).reshape(-1, 2)
    except ValueError:
        raise InputError(f"The centreline {text!r:.40} is not pairs of y and x. Delete that column.") from None


def forwards(line: np.ndarray) -> np.ndarray:
    """The curve, turned if need be to run rightwards, or downwards if it is more upright than level."""
    chord = line[-1] - line[0]
    return line[::-1] if chord[np.abs(chord).argmax()] < 0 else line
