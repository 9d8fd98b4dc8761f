"""A scatter that outliers do not move."""

import numpy as np

_SIGMA_PER_MAD = 1.4826  # for Gaussian errors


def robust_spread(values: np.ndarray) -> np.ndarray:
    """The standard deviation about zero of each column, from the median absolute value."""
    return _SIGMA_PER_MAD * np.median(abs(values), axis=0)
