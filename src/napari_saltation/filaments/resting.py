"""The light on a lane that belongs to no moving filament: the axon's glow and its resting blobs."""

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


def resting_light(light: np.ndarray, noise: float) -> np.ndarray:
    """Each place's light in the frames when it is at its darkest."""
    light = light[:: len(light) // _MOST_FRAMES + 1]
    rank = len(light) // 6
    blurred = uniform_filter1d(light, 11, axis=1)  # or a dim filament would pass for noise
    floor = np.partition(blurred, rank, axis=0)[rank]
    empty = blurred <= floor + noise + 0.2 * np.abs(floor)
    return (light * empty).sum(axis=0) / empty.sum(axis=0).astype(np.float32)


def blobs_in(resting: np.ndarray, sigma: float) -> np.ndarray:
    """The part of the resting light that is too short to be a filament."""
    return resting - grey_opening(resting, 2 * round(3.5 * sigma) + 1)


def fading(light: np.ndarray, resting: np.ndarray, sigma: float, noise: float) -> np.ndarray:
    """How bright the resting light is in each frame, judged by its blobs, since it bleaches too."""
    blobs = blobs_in(resting, sigma)
    blobs *= blobs > 2 * noise
    spots = blobs - uniform_filter1d(blobs, 2 * round(3.5 * sigma) + 1)  # blind to a filament lying over one
    if (usual := resting @ spots) <= 0:
        return np.ones(len(light), np.float32)
    return median_filter(light @ spots / usual, min(len(light) // 8, 15) * 2 + 1, mode="mirror").clip(0.1, 3)
