"""The light on a kymograph that belongs to no moving filament: the axon's glow and its resting blobs."""

import numpy as np
from scipy.ndimage import grey_opening, median_filter, uniform_filter1d

_MOST_FRAMES = 200


def light_noise(light: np.ndarray, sigma: float) -> float:
    """The white noise per place that would make sums of a few places scatter as these do."""
    span = max(min(round(4 * sigma), light.shape[1] // 2), 1)
    rows = np.arange(0, len(light) - 1, len(light) // 24 + 1)
    change = (light[rows + 1] - light[rows])[:, : light.shape[1] // span * span]
    sums = np.abs(change.reshape(len(rows), -1, span).sum(axis=2))
    return 1.48 * float(np.median(sums[sums > 0])) / np.sqrt(2 * span) if sums.any() else 0.0


def bleaching(light: np.ndarray) -> np.ndarray:
    """The exponential decay of the kymograph's light. A median ignores filaments that come and go."""
    totals, lag = light.sum(axis=1), len(light) // 8 + 1
    lit = totals > 0.02 * abs(totals.max())
    pairs = lit[lag:] & lit[:-lag]
    rate = np.median(np.log(totals[lag:][pairs] / totals[:-lag][pairs])) / lag if pairs.any() else 0.0
    return np.exp(np.clip(rate, -10 / len(light), 0) * np.arange(len(light))).astype(np.float32)


def resting_light(light: np.ndarray, decay: np.ndarray, noise: float) -> np.ndarray:
    """Each place's light in the frames when it is at its darkest, had it not bleached."""
    frames = np.flatnonzero(decay > 0.25 * decay[0])  # the later ones would be mostly noise
    frames = frames[:: len(frames) // _MOST_FRAMES + 1]
    light, noise = light[frames] / decay[frames, None], noise / float(np.median(decay[frames]))
    rank = len(light) // 6
    blurred = uniform_filter1d(light, 11, axis=1)  # or a dim filament would pass for noise
    floor = np.partition(blurred, rank, axis=0)[rank]
    empty = blurred <= floor + noise + 0.2 * np.abs(floor)
    return (light * empty).sum(axis=0) / empty.sum(axis=0).astype(np.float32)


def blobs_in(resting: np.ndarray, sigma: float) -> np.ndarray:
    """The part of the resting light that is too short to be a filament."""
    return resting - grey_opening(resting, 2 * round(3.5 * sigma) + 1)


def fading(light: np.ndarray, resting: np.ndarray, decay: np.ndarray, sigma: float, noise: float) -> np.ndarray:
    """How bright the resting light is in each frame: judged by its blobs if it has any, or else `decay`."""
    blobs = blobs_in(resting, sigma)
    blobs *= blobs > 2 * noise
    spots = blobs - uniform_filter1d(blobs, 2 * round(3.5 * sigma) + 1)  # blind to a filament lying over one
    if (usual := resting @ spots) <= 10 * noise * np.linalg.norm(spots):
        return decay
    gain = median_filter(light @ spots / usual, min(len(light) // 8, 15) * 2 + 1, mode="nearest")
    return gain.clip(decay / 2, 2 * decay)
