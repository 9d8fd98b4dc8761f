"""Place a filament's ends on its kymograph, to a fraction of a pixel."""

import numpy as np
from scipy.special import ndtr

from napari_saltation.filaments import polylines

_FOLDING = 0.025  # the share by which a filament's length changes from frame to frame


def first_extent(light: np.ndarray, place: int, sigma: float, noise: float) -> tuple[float, float, float]:
    """(left, right, level) of the bright stretch round a place, in one frame's light."""
    near = round(3 * sigma)
    sides = light[max(place - 2 * near, 0) : place + 1], light[place : place + 2 * near + 1]
    level = max(float(side.mean()) for side in sides)
    left = right = place
    for _ in range(6):
        if level <= 0:
            break
        patience = 2.5 * level + 8 * noise**2 / level
        left = place - _reach(light[place::-1] - level / 2, patience)
        right = place + _reach(light[place:] - level / 2, patience)
        level = float(light[left : right + 1].mean())
    return left - 0.5, right + 0.5, level


def _reach(excess: np.ndarray, patience: float) -> int:
    """How far the running total climbs before it falls by more than `patience`."""
    total = np.cumsum(excess)
    fallen = np.flatnonzero(np.maximum.accumulate(total) - total > patience)
    return int(total[: fallen[0] if len(fallen) else None].argmax())


def fit_end(
    light: np.ndarray,
    frames: np.ndarray,
    guess: np.ndarray,
    inward: int,
    level: np.ndarray,
    length: float,
    sigma: float,
    noise: float,
) -> tuple[np.ndarray, np.ndarray]:
    """The posterior mean and variance of a blurred step near `guess`, brighter on its `inward` side."""
    doubt = np.sqrt(sigma) * noise / np.median(level)
    reach = float(np.clip(10 * doubt, sigma, 0.4 * length + sigma))
    outer = round(reach + 2.5 * sigma)
    offsets = np.arange(-outer, max(min(outer, round(0.6 * length)), 1) + 1)
    trials = np.linspace(-reach, reach, 2 * int(reach / max(doubt, 0.1)) + 3)
    steps = ndtr((offsets - trials[:, None]) / sigma) - ndtr((offsets - length) / sigma)

    anchor = np.rint(guess).astype(int)
    seen = light[frames[:, None], np.clip(anchor[:, None] + inward * offsets, 0, light.shape[1] - 1)]
    beyond = seen[:, : max(outer - round(2 * sigma), 2)]
    ground = beyond.mean(axis=1)
    # Another filament underneath raises both sides of the step. Otherwise zero is the better estimate.
    seen = seen - (ground * (np.abs(ground) > 3.5 * noise / np.sqrt(beyond.shape[1])))[:, None]

    prior = (noise / (0.15 * level[:, None])) ** 2  # the tip may be brighter or dimmer than the whole
    match = seen @ steps.T + prior * level[:, None]
    error = (seen**2).sum(axis=1, keepdims=True) + prior * level[:, None] ** 2
    error = (error - match**2 / ((steps**2).sum(axis=1) + prior)) / noise**2
    least = error.min(axis=1, keepdims=True)
    misfit = np.maximum(least / len(offsets), 1)
    weights = np.exp((least - error) / (2 * misfit))
    weights /= weights.sum(axis=1, keepdims=True)
    mean = weights @ trials
    variance = np.maximum(weights @ trials**2 - mean**2, 0) + (2 * doubt) ** 2 * misfit[:, 0] ** 2
    return anchor + inward * mean, variance


def reconcile(ends: np.ndarray, variances: np.ndarray, usual: float) -> tuple[np.ndarray, np.ndarray]:
    """Midpoints and lengths. The length changes slowly, so a clear end makes up for an unclear one."""
    left, right = ends
    measured, weights = right - left, 1 / variances.sum(axis=0)
    stiffness = 1 / (_FOLDING * usual) ** 2
    length = polylines.smooth(measured, weights, stiffness, 1)
    weights /= 1 + (measured - length) ** 2 * weights / 4
    length = polylines.smooth(measured, weights, stiffness, 1)
    share = variances[1] / variances.sum(axis=0)
    return share * (left + length / 2) + (1 - share) * (right - length / 2), length
