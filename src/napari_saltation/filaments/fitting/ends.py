"""Place a cargo's ends to a fraction of a pixel, on the light that the others leave."""

import math

import numpy as np
from scipy.ndimage import median_filter, minimum_filter1d

from napari_saltation.core.compiled import compiled
from napari_saltation.filaments import polylines
from napari_saltation.filaments.fitting.cargo import (
    FOLD_FRAMES,
    PROFILE_STEP_PX,
    Cargo,
    Shape,
    median,
    profile_at,
    view_of,
)
from napari_saltation.filaments.fitting.search import SURE

_FOLDING = 0.025  # The share by which a filament's length changes from frame to frame.
_LEVEL_FRAMES = 15  # A fold adds to the level, so the lowest of this many frames is the true one.
_TRIALS = 13
_UNKNOWN_PX2 = 100.0  # The variance of an end that was not seen.


def refine(cargo: Cargo, own_light: np.ndarray, flicker: float) -> np.ndarray:
    """Move the ends to their posterior means, and return the variance of the midpoint in each frame."""
    seen = cargo.seen
    level = np.maximum(polylines.smooth(cargo.level, seen + 1e-6, 30, 1), 0.3)
    light = own_light[cargo.start : cargo.stop]
    ends, variances, levels = _fit_ends(light, cargo.ends, level, cargo.shape, cargo.sigma, flicker, cargo.is_spot)
    ends[~seen], variances[~seen] = cargo.ends[~seen], _UNKNOWN_PX2
    if cargo.is_spot:
        cargo.ends, cargo.level = ends, np.where(seen, np.maximum(levels, 0.1 * level), 0)
        return variances[:, 0]
    # The length changes slowly, so a clear end makes up for an unclear one.
    measured, weights = ends[:, 1] - ends[:, 0], 1 / variances.sum(axis=1)
    folds = _folds_in_view(cargo, own_light, ends)
    inferred = seen & ~cargo.is_whole(own_light) & folds.any()
    measured[inferred], weights[inferred] = cargo.length - folds[inferred], 4 / cargo.sigma**2
    stiffness = 1 / (_FOLDING * cargo.length) ** 2
    length = polylines.smooth(measured, weights, stiffness, 1)
    if _is_rigid(measured, weights) and not folds.any():
        stiffness *= 100
    length = polylines.smooth(measured, weights / (1 + (measured - length) ** 2 * weights / 4), stiffness, 1)
    length = np.maximum(length, cargo.sigma)
    share = variances[:, 1] / variances.sum(axis=1)
    middle = share * (ends[:, 0] + length / 2) + (1 - share) * (ends[:, 1] - length / 2)
    cargo.ends = middle[:, None] + length[:, None] * np.array([-0.5, 0.5])
    return share * variances[:, 0] + inferred * cargo.sigma**2 / 4


def _folds_in_view(cargo: Cargo, own_light: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """While one end is out of view, how far the other is folded back. That much of it is twice as bright."""
    folds, whole = np.zeros(len(ends)), cargo.is_whole(own_light)
    rows, known = np.flatnonzero(cargo.seen & ~whole), np.flatnonzero(cargo.seen & whole)
    if not len(rows) or not len(known):
        return folds
    depth, last = np.arange(0.5, cargo.length / 2), own_light.shape[1] - 1
    from_low = (ends[rows].mean(axis=1) > last / 2)[:, None]
    places = np.rint(np.where(from_low, ends[rows, :1] + depth, ends[rows, 1:] - depth)).astype(int)
    along = (np.where(from_low, depth, cargo.length - depth) + cargo.pad) / PROFILE_STEP_PX
    level = np.interp(rows, known, minimum_filter1d(median_filter(cargo.level[known], 5), _LEVEL_FRAMES))[:, None]
    light = np.where(places == places.clip(0, last), own_light[cargo.frames[rows, None], places.clip(0, last)], np.nan)
    extra = light - level * np.interp(along, np.arange(len(cargo.profile)), cargo.profile)
    odds = np.cumsum(np.nan_to_num(level * (extra - level / 2), nan=-1.0), axis=1)
    folds[rows] = np.where(odds.max(axis=1) > SURE, odds.argmax(axis=1) + 1, 0)
    return folds * ((folds > 2 * cargo.sigma).sum() >= FOLD_FRAMES)


def _is_rigid(length: np.ndarray, weights: np.ndarray) -> bool:
    """Whether the length scatters by no more than its errors, and these are small enough to show a fold."""
    return median(weights) ** -0.5 < _FOLDING * median(length) + 0.2 and bool(
        np.quantile(np.abs(length - median(length)) * np.sqrt(weights), 0.85) < 2.2
    )


@compiled
def _fit_ends(
    light: np.ndarray,
    guess: np.ndarray,
    level: np.ndarray,
    shape: Shape,
    sigma: float,
    flicker: float,
    is_spot: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    ends, variances, levels = guess.copy(), np.full(guess.shape, _UNKNOWN_PX2), level.copy()
    errors, heights = np.empty(_TRIALS), np.empty(_TRIALS)
    for t in range(len(guess)):
        low, high = guess[t, 0], guess[t, 1]
        first, last = view_of(light[t])
        doubt = 2 * math.sqrt(sigma) / level[t]
        reach = min(max(3.5 * doubt, 0.8 * sigma), 0.3 * shape.length + sigma)
        spacing, prior = 2 * reach / (_TRIALS - 1), 1 / ((flicker + 0.05) * level[t]) ** 2
        for end in range(1 if is_spot else 2):
            place = (low + high) / 2 if is_spot else guess[t, end]
            half = reach + (shape.length if is_spot else 2.5 * sigma)
            start, stop = max(int(place - half) + 1, first), min(int(place + half), last) + 1
            margin = 0.0 if is_spot else sigma
            if not first + margin - 0.5 < place < last + 0.5 - margin:
                continue
            best = 0
            for k in range(_TRIALS):
                shift = k * spacing - reach
                match, norm, power = prior * level[t], prior, prior * level[t] ** 2
                for s in range(start, stop):
                    own = profile_at(shape, low, high, s - shift)
                    match, norm, power = match + own * light[t, s], norm + own * own, power + light[t, s] ** 2
                errors[k], heights[k] = power - match * match / norm, match / norm
                best = k if errors[k] < errors[best] else best
            # Light that the model does not explain counts as more noise.
            misfit = max(errors[best] / (stop - start), (spacing / doubt) ** 2 / 2, 1.0)
            total = mean = square = 0.0
            for k in range(_TRIALS):
                weight, shift = math.exp((errors[best] - errors[k]) / (2 * misfit)), k * spacing - reach
                total, mean, square = total + weight, mean + weight * shift, square + weight * shift * shift
            mean /= total
            variances[t, end] = max(square / total - mean * mean, doubt**2 * misfit / (2 if is_spot else 1))
            ends[t, end] += mean
            if is_spot:
                ends[t, 1], levels[t] = high + mean, heights[best]
    return ends, variances, levels
