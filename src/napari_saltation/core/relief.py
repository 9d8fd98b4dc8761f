"""The ripples and the erosion of a bed: how far its surface stands above the mean bed, by frame and by place."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from napari_saltation.core.robust import robust_spread

# The record of a table fills one cell of a CSV file, which spreadsheets cut at 32,767 characters.
MOST_NODES = 2400
_DECIMALS = 2  # Of a pixel.
_CAUCHY_SIGMAS = 2.385  # With this scale, Cauchy weights lose 5% of the precision on Gaussian errors.
_REWEIGHTINGS = 3
_STIFFNESSES = (1e4, 1e2, 1.0, 1e-2)  # The penalties that are tried, per sample at a node.
_GCV_CAUTION = 1.4  # Plain cross-validation tends to follow noise (Kim and Gu 2004).


@dataclass(frozen=True)
class Relief:
    """Heights on an even grid, with a row for each frame and a column for each place. Outside it, its edges go on.

    `frames` and `places` are the grid's first and last. A place is an x, or a y if `axis` is 0.
    """

    axis: int
    frames: tuple[float, float]
    places: tuple[float, float]
    heights: tuple[tuple[float, ...], ...]

    @classmethod
    def of(cls, axis: int, frames: Any, places: Any, heights: Any) -> Self:
        """The same from arrays, rounded so that it is short to save."""
        rows = tuple(map(tuple, (np.round(heights, _DECIMALS) + 0.0).tolist()))
        return cls(axis, (float(frames[0]), float(frames[-1])), (float(places[0]), float(places[-1])), rows)

    @cached_property
    def grid(self) -> np.ndarray:
        return np.array(self.heights, float)

    def transformed(self, *, shift: float = 0, stretch: float = 1, gain: float = 1) -> Self:
        """The same with its places stretched and shifted, and its heights multiplied by `gain`."""
        first, last = (place * stretch + shift for place in self.places)
        return replace(self, places=(first, last), heights=tuple(map(tuple, (self.grid * gain).tolist())))

    def to_json(self) -> dict[str, Any]:
        # pandas copies a table's record at every operation, and text is copied much faster than a list.
        heights = ";".join(" ".join(map(str, row)) for row in self.heights)
        return {"axis": self.axis, "frames": list(self.frames), "places": list(self.places), "heights": heights}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        heights = np.array([row.split() for row in saved["heights"].split(";")], float)
        (first, last), (left, right) = map(float, saved["frames"]), map(float, saved["places"])
        if not heights.size or not np.isfinite([first, last, left, right, heights.sum()]).all():
            raise ValueError("the bed's relief is not a grid of numbers")
        return cls(int(bool(saved["axis"])), (first, last), (left, right), tuple(map(tuple, heights.tolist())))


def smooth_grid(steps: np.ndarray, values: np.ndarray, weights: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Fit a grid to values at (2, N) fractional indices into it, discounting outliers.

    It is a penalised spline (Eilers and Marx 1996), as smooth as generalised cross-validation asks. Curvature is
    penalised along the bed, and change of shape in time, so that an even sinking of the whole bed is nearly free.
    """
    from scipy import linalg, sparse

    corner = np.minimum(steps.astype(int), np.array(shape)[:, np.newaxis] - 2)
    later, further = steps - corner
    shares = np.column_stack([a * b for a in (1 - later, later) for b in (1 - further, further)])
    nodes = np.ravel_multi_index(tuple(corner), shape)[:, np.newaxis] + [0, 1, shape[1], shape[1] + 1]
    size = shape[0] * shape[1]
    basis = sparse.csr_array((shares.ravel(), nodes.ravel(), 4 * np.arange(len(values) + 1)), (len(values), size))

    def penalty(axis: int, order: int) -> np.ndarray:
        differences = np.diff(np.eye(shape[axis]), order, axis=0)
        return differences.T @ differences

    times, places = np.eye(shape[0]), np.eye(shape[1])
    bending = np.kron(times, penalty(1, 2))
    changing = np.kron(penalty(0, 1), places - 1 / shape[1]) + np.kron(penalty(0, 2), places)
    # Where samples are lacking, these keep the grid level and steady, and not sloping on without end.
    anchor = 1e-3 * (np.kron(times, penalty(1, 1)) + np.kron(penalty(0, 1), places)) + 1e-9 * np.eye(size)
    stiffness, fitted = [_STIFFNESSES[2], _STIFFNESSES[0]], np.full(size, np.median(values))

    def solve(bend: float, change: float) -> tuple[float, np.ndarray]:
        factor = linalg.cho_factor(normal + robust.sum() / size * (bend * bending + change * changing + anchor))
        grid, freedom = linalg.cho_solve(factor, moments), np.trace(linalg.cho_solve(factor, normal))
        spare = max(len(values) - _GCV_CAUTION * freedom, 1e-9)
        return robust @ (values - basis @ grid) ** 2 / spare**2, grid

    for turn in range(_REWEIGHTINGS):
        residuals = values - basis @ fitted
        scale = _CAUCHY_SIGMAS * robust_spread(residuals) + 10.0**-_DECIMALS
        robust = weights / (1 + (residuals / scale) ** 2)
        normal, moments = (basis.T @ basis.multiply(robust[:, np.newaxis])).toarray(), basis.T @ (robust * values)
        # The two stiffnesses are chosen in turn.
        trials = [[tried if k == turn % 2 else stiffness[k] for k in (0, 1)] for tried in _STIFFNESSES]
        (_, fitted), stiffness = min(((solve(*trial), trial) for trial in trials), key=lambda result: result[0][0])
    return fitted.reshape(shape)
