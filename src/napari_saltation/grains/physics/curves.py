"""Parabolas fitted to stretches of tracks: the one source of velocities and of bridged positions."""

import numpy as np

from napari_saltation.compiled import compiled


@compiled
def _fit(
    time: np.ndarray,
    place: np.ndarray,
    first: int,
    stop: int,
    at: float,
    usual: np.ndarray,
    work: np.ndarray,
    out: np.ndarray,
) -> None:
    """Least squares in orthogonal polynomials; then twice more, trusting outliers less."""
    count, span = stop - first, max(time[stop - 1] - time[first], 1.0)
    terms = min(3, count)
    weight, u, left, basis, at_end = work[0], work[1], work[2:4], work[4:7], work[7:]
    for i in range(count):
        weight[i], u[i] = 1.0, (time[first + i] - at) / span
    for _ in range(3 if count > terms + 2 else 1):
        out[:] = 0.0
        for i in range(count):
            left[0, i], left[1, i] = place[first + i, 0], place[first + i, 1]
        norm = last_norm = 1.0
        for k in range(terms):
            # Forsythe's recurrence gives polynomials orthogonal under these weights, and their derivatives.
            if k == 0:
                basis[0, :count], at_end[0, 0] = 1.0, 1.0
            else:
                shift = 0.0
                for i in range(count):
                    shift += weight[i] * u[i] * basis[k - 1, i] ** 2 / norm
                older, pull = max(k - 2, 0), norm / last_norm if k > 1 else 0.0
                for i in range(count):
                    basis[k, i] = (u[i] - shift) * basis[k - 1, i] - pull * basis[older, i]
                for order in range(3):
                    lower = order * at_end[k - 1, order - 1] if order else 0.0
                    at_end[k, order] = lower - shift * at_end[k - 1, order] - pull * at_end[older, order]
            last_norm, norm = norm, 0.0
            for i in range(count):
                norm += weight[i] * basis[k, i] ** 2
            for axis in range(2):
                trust = 4 * usual[1, axis] / span**4 if k == 2 else 0.0
                share = trust * usual[0, axis] * span**2 / 2
                for i in range(count):
                    share += weight[i] * basis[k, i] * left[axis, i]
                share /= norm + trust
                for i in range(count):
                    left[axis, i] -= share * basis[k, i]
                for order in range(3):
                    out[order, axis] += share * at_end[k, order] / span**order
        typical, total = 1e-24, 0.0
        for i in range(count):
            typical += weight[i] * (left[0, i] ** 2 + left[1, i] ** 2)
            total += weight[i]
        for i in range(count):
            weight[i] = 1 / (1 + (left[0, i] ** 2 + left[1, i] ** 2) * total / (3 * typical)) ** 2


@compiled
def _fit_each(
    time: np.ndarray,
    place: np.ndarray,
    first: np.ndarray,
    stop: np.ndarray,
    at: np.ndarray,
    usual: np.ndarray,
    work: np.ndarray,
) -> np.ndarray:
    out = np.empty((len(first), 3, 2))
    for index in range(len(first)):
        _fit(time, place, first[index], stop[index], at[index], usual[index], work, out[index])
    return out


def fit(
    time: np.ndarray,
    place: np.ndarray,
    first: np.ndarray,
    stop: np.ndarray,
    at: np.ndarray,
    usual: np.ndarray | None = None,
) -> np.ndarray:
    """Fit each stretch of rows, first to stop, of `place` (N, 2) against `time`, and read it at `at`.

    Returns (stretches, 3, 2): position, velocity and acceleration. `usual` (stretches, 2, 2) steadies short
    ones: it holds the acceleration to expect, and the variance of a position over that of the acceleration.
    """
    work = np.zeros((10, np.max(stop - first, initial=3)))
    usual = np.zeros((len(first), 2, 2)) if usual is None else usual
    time, place, at = (np.require(array, float, ["C", "W"]) for array in (time, place, at))
    return _fit_each(time, place, first.astype(np.int64), stop.astype(np.int64), at, usual, work)
