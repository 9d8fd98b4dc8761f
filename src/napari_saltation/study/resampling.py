"""Intervals in which the movie, and not the grain or the run, is the unit of replication."""

import math
from typing import NamedTuple

import numpy as np
from scipy import stats

from napari_saltation.core.estimates import CONFIDENCE

_RESAMPLES = 4999


class Mean(NamedTuple):
    """The mean of one number over the movies of a condition. Each movie counts once."""

    values: np.ndarray
    standard_error: float
    least_reach: float
    """How far the movies' own intervals leave their mean unsure. A few movies can agree by chance, as on no event."""

    @classmethod
    def of(cls, values: np.ndarray, widths: np.ndarray | float = 0.0) -> "Mean":
        """`widths` are those of each movie's own interval."""
        known = np.isfinite(values)
        values, reaches = values[known], np.nan_to_num(np.broadcast_to(widths, known.shape)[known]) / 2
        if len(values) < 2:
            return cls(values, np.nan, 0.0)
        resampled = stats.bootstrap((values,), np.mean, n_resamples=_RESAMPLES, method="percentile", random_state=0)
        # Resampling n values understates their variance by (n - 1) / n, which matters with a few movies.
        error = float(resampled.standard_error) * math.sqrt(len(values) / (len(values) - 1))
        # The median, since the interval of a movie with very few runs is wide for want of a variance.
        return cls(values, error, float(np.median(reaches)) / math.sqrt(len(values)))

    @property
    def value(self) -> float:
        return float(self.values.mean()) if len(self.values) else np.nan


def estimate(mean: Mean) -> dict[str, float]:
    """The mean with its interval. Student's t widens it, since percentiles of three movies would cover only 75%."""
    movies = len(mean.values)
    return _with_interval(mean.value, mean.standard_error, movies - 1, mean.least_reach) | {"n": movies}


def difference(mean: Mean, reference: Mean) -> dict[str, float]:
    """How far a mean lies above a reference, with Welch's interval and the p-value of a permutation test."""
    variances = np.square([mean.standard_error, reference.standard_error])
    counts = np.array([len(mean.values), len(reference.values)])
    freedom, p_value = counts.sum() - 2, np.nan
    if counts.min() > 1:
        freedom = variances.sum() ** 2 / (variances**2 / (counts - 1)).sum() if variances.any() else freedom
        samples = mean.values, reference.values
        p_value = stats.permutation_test(samples, _gap, n_resamples=_RESAMPLES, random_state=0).pvalue
    least = math.hypot(mean.least_reach, reference.least_reach)
    interval = _with_interval(mean.value - reference.value, math.sqrt(variances.sum()), freedom, least)
    return interval | {"n": int(counts.sum()), "p_value": float(p_value)}


def least_p_value(movies: int, others: int) -> float:
    """The smallest two-sided p-value that a permutation test of so many movies can give."""
    return min(2 / math.comb(movies + others, movies), 1.0)


def _gap(first: np.ndarray, second: np.ndarray, axis: int) -> np.ndarray:
    return first.mean(axis) - second.mean(axis)


def _with_interval(value: float, standard_error: float, freedom: float, least_reach: float) -> dict[str, float]:
    reach = float(stats.t.ppf((1 + CONFIDENCE) / 2, freedom)) * standard_error if freedom > 0 else np.nan
    reach = float(np.maximum(reach, least_reach))
    return {"value": value, "low": value - reach, "high": value + reach}
