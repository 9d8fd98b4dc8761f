"""Parabolas fitted to stretches of tracks: the one source of velocities and of bridged positions."""

import numpy as np

from napari_saltation.core.compiled import compiled, inner

ROUNDS = 3  # least squares; then twice more, trusting outliers less


@inner
def _moments(time: np.ndarray, weight: np.ndarray) -> tuple[float, float, float, float, float]:
    """The total weight, the mean time, and the sums of the second, third and fourth powers about it."""
    total = offset = second = third = fourth = 0.0
    for i in range(len(time)):
        total += weight[i]
        offset += weight[i] * (time[i] - time[0])
    mean = time[0] + offset / total
    for i in range(len(time)):
        t = time[i] - mean
        second += weight[i] * t * t
        third += weight[i] * t * t * t
        fourth += weight[i] * t * t * t * t
    return total, mean, second, third, fourth


@inner
def _fit_once(
    time: np.ndarray, place: np.ndarray, at: float, usual: np.ndarray, work: np.ndarray, out: np.ndarray
) -> None:
    """Weighted least squares in the orthogonal polynomials 1, t and t² - skew t - variance, t from the mean.

    The rows of `work` are the weights, and the squared misses, which this fills.
    """
    count, weight, miss2 = len(time), work[0], work[1]
    total, mean, second, third, fourth = _moments(time, weight)
    skew, variance = third / second if count > 1 else 0.0, second / total
    for i in range(count):
        miss2[i] = 0.0
    for axis in range(2):
        origin = place[0, axis]
        level = slope = bend = 0.0
        for i in range(count):
            t, share = time[i] - mean, weight[i] * (place[i, axis] - origin)
            level += share
            slope += share * t
            bend += share * (t * (t - skew) - variance)
        trust = 4 * usual[1, axis]
        norm = fourth - skew * third - variance * second + trust
        bend = (bend + trust * usual[0, axis] / 2) / norm if count > 2 else 0.0
        slope = (slope / second if count > 1 else 0.0) - bend * skew
        level = origin + level / total - bend * variance
        for i in range(count):
            t = time[i] - mean
            miss = place[i, axis] - level - t * (slope + t * bend)
            miss2[i] += miss * miss
        t = at - mean
        out[0, axis], out[1, axis], out[2, axis] = level + t * (slope + t * bend), slope + 2 * t * bend, 2 * bend


@compiled
def _fit_each(
    time: np.ndarray,
    place: np.ndarray,
    first: np.ndarray,
    stop: np.ndarray,
    at: np.ndarray,
    usual: np.ndarray,
    work: np.ndarray,
    out: np.ndarray,
) -> None:
    weight, miss2 = work[0], work[1]
    for index in range(len(first)):
        low, high = first[index], stop[index]
        count = high - low
        for i in range(count):
            weight[i] = 1.0
        for _ in range(ROUNDS if count > 5 else 1):
            _fit_once(time[low:high], place[low:high], at[index], usual[index], work, out[index])
            typical, total = 1e-24, 0.0
            for i in range(count):
                typical += weight[i] * miss2[i]
                total += weight[i]
            for i in range(count):
                doubt = 1 + miss2[i] * total / (3 * typical)
                weight[i] = 1 / (doubt * doubt)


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
    work, out = np.empty((2, np.max(stop - first, initial=0))), np.empty((len(first), 3, 2))
    usual = np.zeros((len(first), 2, 2)) if usual is None else usual
    time, place, at = (np.require(array, float, ["C", "W"]) for array in (time, place, at))
    _fit_each(time, place, first.astype(np.int64), stop.astype(np.int64), at, usual, work, out)
    return out
