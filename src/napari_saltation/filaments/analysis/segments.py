"""Cut a trace of position against time into level and sloping pieces, as few as its noise allows."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from napari_saltation.core.compiled import compiled

_LONGEST_PIECE = 2000  # In samples. It keeps the time linear, and longer pauses are joined up afterwards.
_JITTER_PX = 0.02, 2.0  # Tracking noise lies between these.
_LEVEL_PENALTY, _SLOPE_PENALTY = 1.5, 2.7  # A new piece must lower χ² by this many times ln n.
_SPIKE_SIGMAS = 3.5, 15  # One frame that strays from a pause by this much is a slip of the tracker.


def jitter_of(places: np.ndarray) -> float:
    """The noise of a trace in pixels, from its quietest stretches: uneven steps in a run are not noise."""
    bends = np.abs(np.diff(places, 2)) / np.sqrt(6)
    if len(bends) < 4:
        return 0.25
    noise = np.percentile(bends[bends > 1e-9], 15) / 0.19 if (bends > 1e-9).mean() > 0.8 else 0.0
    for _ in range(10):
        noise = 1.03 * np.sqrt(np.mean(bends[bends <= 2.8 * noise + 1e-9] ** 2))
    return float(np.clip(noise, *_JITTER_PX))


def errors_of(places: np.ndarray, stated: np.ndarray) -> np.ndarray:
    """Each row's noise: that of the trace, and more where the tracker states a larger error than usual."""
    known = stated[stated > 0]
    return jitter_of(places) * (np.fmax(stated / np.quantile(known, 0.3), 1) if len(known) else np.ones(len(places)))


def segment(times: np.ndarray, places: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The samples at which pieces meet, the fitted place at each, and whether each piece slopes."""
    places = _without_spikes(places, noise)
    change_points, sloping = _partition(times, places, noise**-2.0, np.log(max(len(times), 30)))
    change_points, sloping = change_points[::-1].copy(), sloping[::-1]
    for k in (np.flatnonzero(sloping[1:] != sloping[:-1]) + 1).tolist():
        between = slice(change_points[k - 1], change_points[k + 1] + 1)
        change_points[k] = change_points[k - 1] + _hinge(
            times[between], places[between], change_points[k] - change_points[k - 1], sloping[k]
        )
    fitted, weights = np.zeros((2, len(change_points)))
    for k, slopes in enumerate(sloping):
        piece = slice(change_points[k], change_points[k + 1] + 1)
        t, place, w = times[piece], places[piece], noise[piece] ** -2.0
        t = t - t @ w / w.sum()
        weight = w.sum() / 4 if slopes else w.sum()
        fitted[k : k + 2] += weight * (place @ w / w.sum() + slopes * (w * t @ place) / (w * t @ t) * t[[0, -1]])
        weights[k : k + 2] += weight
    return change_points, fitted / weights, sloping


def _without_spikes(places: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """One frame a little astray in a pause is a slip of the tracker, and not a run out and a run back."""
    if len(places) < 5:
        return places
    around = sliding_window_view(np.pad(places, 2, mode="reflect"), 5)[:, [0, 1, 3, 4]]
    level = np.median(around, axis=1)
    astray = np.abs(places - level) / noise
    return np.where(
        (np.ptp(around, axis=1) < 5 * noise) & (astray > _SPIKE_SIGMAS[0]) & (astray < _SPIKE_SIGMAS[1]), level, places
    )


def _hinge(times: np.ndarray, places: np.ndarray, near: int, starts: bool) -> int:
    """Where a level piece and a sloping one meet, now that they must join without a step."""
    trials = np.arange(max(near - 25, 1), min(near + 26, len(times) - 1))
    ramps = np.maximum((times - times[trials, None]) * (1 if starts else -1), 0)
    ramps -= ramps.mean(axis=1, keepdims=True)
    return int(trials[((ramps @ (places - places.mean())) ** 2 / (ramps**2).sum(axis=1)).argmax()])


@compiled
def _partition(
    times: np.ndarray, places: np.ndarray, weights: np.ndarray, price: float
) -> tuple[np.ndarray, np.ndarray]:
    """Optimal partitioning, last piece first. Neighbours share a sample, so a leap needs a sloping piece."""
    count = len(times)
    least, starts, slopes = np.zeros(count), np.zeros(count, np.int64), np.zeros(count, np.bool_)
    for j in range(1, count):
        least[j] = np.inf
        n, t, p, tt, tp, pp = weights[j], 0.0, 0.0, 0.0, 0.0, 0.0
        for i in range(j - 1, max(j - _LONGEST_PIECE, -1), -1):
            dt, dp = times[i] - times[j], places[i] - places[j]
            w = weights[i]
            n, t, p = n + w, t + w * dt, p + w * dp
            tt, tp, pp = tt + w * dt * dt, tp + w * dt * dp, pp + w * dp * dp
            level = pp - p * p / n
            sloped = level - (tp - t * p / n) ** 2 / (tt - t * t / n)
            cost = least[i] + min(level + _LEVEL_PENALTY * price, sloped + _SLOPE_PENALTY * price)
            if cost < least[j]:
                least[j], starts[j], slopes[j] = (
                    cost,
                    i,
                    sloped + _SLOPE_PENALTY * price < level + _LEVEL_PENALTY * price,
                )
            if least[i] + sloped > least[j] + 3 * price:
                break
    change_points, sloping, pieces = np.full(count, count - 1), np.zeros(count, np.bool_), 0
    while change_points[pieces] > 0:
        change_points[pieces + 1], sloping[pieces] = starts[change_points[pieces]], slopes[change_points[pieces]]
        pieces += 1
    return change_points[: pieces + 1], sloping[:pieces]
