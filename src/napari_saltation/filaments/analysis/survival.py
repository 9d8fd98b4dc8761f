"""Kaplan–Meier estimates for runs and pauses, since the movie's ends and the view's edges cut the long ones short."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

_MOST_STEPS = 400  # More distinct values than this are gathered into as many steps, each at its mean.


def with_ends_filmed(runs: pd.DataFrame, pauses: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The runs and the pauses whose start was filmed, with `ended` for those whose end was filmed too.

    One whose start was missed is left out: a long bout is the more likely to be under way when a track begins.
    """
    both = pd.concat([runs, pauses])
    starts, ends = (pd.MultiIndex.from_frame(both[["track_id", name]]) for name in ("start_frame", "end_frame"))
    started, ended = starts.isin(ends), ends.isin(starts)
    marked = both.assign(ended=ended)
    return marked[: len(runs)][started[: len(runs)]], marked[len(runs) :][started[len(runs) :]]


@dataclass(frozen=True)
class LifeTable:
    """For each filament, how many bouts ended at each of the `steps`, and then how many were cut off there."""

    steps: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, ended: np.ndarray, filament: np.ndarray, filaments: int) -> Self:
        distinct, step = np.unique(values.round(9), return_inverse=True)
        step = step * min(len(distinct), _MOST_STEPS) // max(len(distinct), 1)
        steps = np.bincount(step, values) / np.bincount(step)
        counts = np.zeros((filaments, 2, len(steps)))
        np.add.at(counts, (filament, (~ended).astype(int), step), 1)
        return cls(steps, counts.reshape(filaments, -1))

    def survival(self, totals: np.ndarray) -> np.ndarray:
        """The share of bouts that outlast each step, from counts that are summed over filaments."""
        ended, cut_off = totals.reshape(2, -1)
        at_risk = np.cumsum((ended + cut_off)[::-1])[::-1]
        return np.cumprod(1 - ended / np.maximum(at_risk, 1))

    def mean(self, totals: np.ndarray) -> float:
        """The area under that curve. Past the longest bout, it goes on falling at its mean rate so far."""
        ended, cut_off = totals.reshape(2, -1)
        if not ended.any():
            return np.nan
        last = np.flatnonzero(ended + cut_off)[-1]
        survival, steps = self.survival(totals)[: last + 1], self.steps[: last + 1]
        area = np.r_[1, survival[:-1]] @ np.diff(steps, prepend=0)
        return float(area / (1 - survival[-1]))
