"""The statistical check: the range of each size and colour that the clicked grains make plausible."""

from statistics import NormalDist

import numpy as np
import pandas as pd

from napari_saltation.grains.model import COLOUR, GEOMETRY, Gate, around

_BINS = 20
LEVELS = ("red", "green", "blue", "value", "brightness")


def checked_columns(grains: pd.DataFrame) -> tuple[str, ...]:
    return (*GEOMETRY, *(COLOUR if "red" in grains else ("brightness",)))


def fit_gates(grains: pd.DataFrame, level: float, *, published: bool) -> dict[str, Gate]:
    columns, gates = checked_columns(grains) if level else (), {}
    for column in columns:
        values = grains[column].to_numpy(float)
        if column == "hue_deg":
            values = around(values, np.angle(np.exp(1j * np.radians(values)).mean(), deg=True) % 360)
        counts, edges = _histogram(values, whole_numbers=column in GEOMETRY)
        if published:
            likely = np.flatnonzero(counts >= min(level * len(values), counts.max()))
            low, high = edges[likely[0]], edges[likely[-1] + 1]
        else:
            # The level is shared among the gates and their two tails, so that their losses do not compound.
            low, high = _allow_for(column, *_tails(values, level / (2 * len(columns))), grains)
        gates[column] = Gate(low=low, high=high, edges=edges.tolist(), counts=counts.tolist())
    return gates


def _histogram(values: np.ndarray, whole_numbers: bool) -> tuple[np.ndarray, np.ndarray]:
    if not whole_numbers:
        return np.histogram(values, _BINS)
    step = np.ceil((np.ptp(values) + 1) / _BINS)
    return np.histogram(values, np.arange(np.floor(values.min()) - 0.5, values.max() + step, step))


def _tails(values: np.ndarray, share: float) -> tuple[float, float]:
    """Where this share lies beyond each side. A few clicks hold no such tail, so each is also extrapolated."""
    lowest, low, middle, high, highest = np.quantile(values, (share, 0.1, 0.5, 0.9, 1 - share))
    reach = NormalDist().inv_cdf(share) / NormalDist().inv_cdf(0.1) * (1 + 4 / np.sqrt(len(values)))
    return min(lowest, middle - reach * (middle - low)), max(highest, middle + reach * (high - middle))


def _allow_for(column: str, low: float, high: float, grains: pd.DataFrame) -> tuple[float, float]:
    """Widen a range by what clicks on clear, lone grains cannot show."""
    if column in GEOMETRY:  # a touching grain is a piece of a blob, or two in one
        return 0.0, 2 * high
    if column in LEVELS:  # a fainter grain tends to the background, and two in one shine twice as much
        contrast = float(np.quantile(grains["contrast"], 0.5))
        floor = 0.0 if grains[column].min() >= 0 else -np.inf
        return max(low - contrast / 2, floor), high + contrast
    if column == "saturation":  # what is brighter than the sensor can take turns white
        return max(0.6 * low, 0.0), high + 0.08
    return low - 12, high + 12  # the noise of a faint grain's hue
