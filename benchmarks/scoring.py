"""Compare with the simulator's truth, and time."""

import time
from collections.abc import Callable

import numpy as np
import pandas as pd

from napari_saltation.grains.training.evaluation import match

MATCH_PX = 3.0


def true_rows(found: pd.DataFrame, truth: pd.DataFrame) -> np.ndarray:
    """The truth's row for each found row, or -1: one to one in each frame, clear grains first."""
    return match(found, truth, MATCH_PX, MATCH_PX * ~truth["clear"])


def detection_scores(found: pd.DataFrame, truth: pd.DataFrame) -> dict[str, float]:
    """A grain that is not clear may be found or missed freely."""
    rows, clear = true_rows(found, truth), truth["clear"].to_numpy()
    hits, false_alarms = clear[rows[rows >= 0]].sum(), (rows < 0).sum()
    return {
        "precision": hits / max(hits + false_alarms, 1),
        "recall": hits / clear.sum(),
        "F1": 2 * hits / (hits + false_alarms + clear.sum()),
    }


def clicks(truth: pd.DataFrame, every: int) -> np.ndarray:
    """Nine in ten of the clear grains on every so many frames, each about a pixel off."""
    chosen = truth[truth["clear"] & (truth["frame"] % every == 5)].sample(frac=0.9, random_state=0)
    return chosen[["frame", "y", "x"]].to_numpy() + np.random.default_rng(0).normal(0, 0.7, (len(chosen), 3)) * (
        0,
        1,
        1,
    )


def timed(work: Callable, *arguments, turns: int = 1, **options):
    """The result, and the median seconds of so many turns."""
    seconds = []
    for _ in range(turns):
        start = time.perf_counter()
        result = work(*arguments, **options)
        seconds.append(time.perf_counter() - start)
    return result, float(np.median(seconds))
