"""Tell a filament's travel from its folding, which draws in one end and so moves its midpoint."""

import numpy as np
from scipy.ndimage import binary_dilation, find_objects, label

_SHARES_OF_LENGTH = (0.0, -0.5, 0.5)  # The midpoint and the two ends.
_CLEARLY_STEADIER = 0.5  # An end is noisier than the midpoint, so it must be steadier for this many more frames.


def without_folding(along: np.ndarray, length: np.ndarray, noise: float) -> np.ndarray:
    """The midpoint's places, with each spell of changing length carried by the end that holds steadiest in it."""
    if len(along) < 5 or not np.isfinite(length).all():
        return along
    shortfall = np.quantile(length, 0.9) - length
    changing = np.abs(np.diff(length)) > max(0.3 * noise, 0.05)
    steps, stretches = np.diff(along), np.diff(length)
    for (spell,) in find_objects(
        label(binary_dilation(changing | (shortfall[1:] > 0.05 * length.max()), iterations=2))[0]
    ):
        if np.ptp(length[spell.start : spell.stop + 1]) > max(6 * noise, 1.0):
            trials = np.array([steps[spell] + share * stretches[spell] for share in _SHARES_OF_LENGTH])
            # Real pauses are still, so the right trace has the most steps near zero. Pairs of steps have less noise.
            still = np.exp(-(((trials[:, 1:] + trials[:, :-1]) / (3.5 * noise)) ** 2)).sum(axis=1)
            steps[spell] = trials[int(np.argmax(still + np.array([_CLEARLY_STEADIER, 0, 0])))]
    return along[0] + np.r_[0, np.cumsum(steps)]
