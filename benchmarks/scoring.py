"""Compare with the simulator's truth, and time."""

import time
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from napari_saltation.grains.training.evaluation import match

MATCH_PX = 3.0
SHORTEST, SHARE = 10, 0.9
ON_FILAMENT_PX = 5.0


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


def identify(tracks: pd.DataFrame, truth: pd.DataFrame) -> pd.DataFrame:
    """For each track: its commonest true flight, and the shares of the track and the flight that agree."""
    true = truth[["track_id", "clear"]].reindex(true_rows(tracks, truth))
    points = pd.DataFrame(
        {
            "track": tracks["track_id"].array,
            "flight": true["track_id"].array,
            "clear": true["clear"].eq(True).array,
        }
    )
    votes = points.groupby(["track", "flight"])["clear"].agg(votes="size", clear="sum").reset_index("flight")
    best = votes.sort_values("votes").groupby("track").last().reindex(points["track"].unique())
    length = points["track"].value_counts()
    flight_length = best["flight"].map(truth[truth["clear"]]["track_id"].value_counts())
    return best.assign(length=length, purity=best["votes"] / length, coverage=best["clear"] / flight_length)


def whole_f1(tracks: pd.DataFrame, truth: pd.DataFrame) -> float:
    """Of flights and tracks with 10 points or more: a track must be 90% pure, and hold 90% of its flight."""
    found = identify(tracks, truth)
    sizes = truth[truth["clear"]]["track_id"].value_counts()
    pure = found["purity"] >= SHARE
    precision = pure[found["length"] >= SHORTEST].mean()
    recall = sizes.index[sizes >= SHORTEST].isin(found["flight"][pure & (found["coverage"] >= SHARE)]).mean()
    return float(2 * precision * recall / (precision + recall)) if recall else 0.0


def identity_counts(tracks: pd.DataFrame, truth: pd.DataFrame) -> tuple[int, int, int]:
    """Pair tracks with filaments one to one. Count the rows on their own filament, those found, and the true ones.

    A row is on a filament within a quarter of its length of the midpoint. One on a half-hidden filament counts neither
    way. These counts give the identity F1 of multi-object tracking.
    """
    rows = tracks[["track_id", "frame", "y", "x"]].assign(row=np.arange(len(tracks)))
    pairs = rows.merge(truth, on="frame", suffixes=("", "_true"))
    reach = np.maximum(ON_FILAMENT_PX, pairs["length_px"] * np.where(pairs["clear"], 0.25, 0.6))
    pairs = pairs[np.hypot(pairs["y"] - pairs["y_true"], pairs["x"] - pairs["x_true"]) <= reach]
    clear = pairs[pairs["clear"]]
    shared = pd.crosstab(clear["track_id"], clear["track_id_true"])
    track, filament = linear_sum_assignment(shared, maximize=True)
    own = clear["track_id"].map(pd.Series(shared.columns[filament], shared.index[track])) == clear["track_id_true"]
    hidden = np.setdiff1d(pairs["row"][~pairs["clear"]], clear["row"][own])
    return own.sum(), len(tracks) - len(hidden), truth["clear"].sum()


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
