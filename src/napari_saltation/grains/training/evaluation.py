"""Score the detector against frames on which every grain is marked."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from napari_saltation.core.errors import InputError
from napari_saltation.core.frames import MovieLike
from napari_saltation.core.points import COORDINATES, as_points
from napari_saltation.core.progress import Progress, silent
from napari_saltation.core.result import Result
from napari_saltation.grains.detection.detector import Detector
from napari_saltation.grains.model import Model
from napari_saltation.grains.settings import DetectSettings


@dataclass(frozen=True, eq=False)
class Evaluation(Result):
    """What `evaluate` returns.

    Attributes
    ----------
    scores : DataFrame
        A row for each stage, with its precision, recall, F1, counts and time.
    marks : DataFrame
        The frame, y, x and `outcome` of each point after the last stage: "hit", "miss" or "false alarm".

    Examples
    --------
    >>> movie = sand_movie()
    >>> list(ns.evaluate(movie, ns.detect(movie, frames=(5, 7))).tables())
    ['scores', 'marks']
    """

    scores: pd.DataFrame
    marks: pd.DataFrame

    def summary(self) -> str:
        last, frames = self.scores.iloc[-1], self.marks["frame"].nunique()
        hits, misses, false = map(int, last[["hits", "misses", "false_alarms"]])
        return (
            f"In {frames} annotated frame{'s' * (frames != 1)}: {hits} hit{'s' * (hits != 1)}, "
            f"{misses} miss{'es' * (misses != 1)} and {false} false alarm{'s' * (false != 1)}."
        )


def evaluate(
    movie: MovieLike,
    points: Any,
    model: Model | None = None,
    *,
    settings: DetectSettings | None = None,
    distance: float | None = None,
    progress: Progress = silent,
    **changes: Any,
) -> Evaluation:
    """Score each stage of the detector against frames in which every grain is marked.

    Parameters
    ----------
    movie : Movie or array_like
    points : DataFrame or (N, 3) array_like
        The frame, y and x of every grain in some frames.
    model : Model, optional
    settings : DetectSettings, optional
    distance : float, optional
        How many pixels a detection may be from its point. The default is half a grain, and at least 3.
    progress : callable, optional
    **changes
        Any field of `DetectSettings`.

    Returns
    -------
    Evaluation

    Examples
    --------
    >>> movie = sand_movie()
    >>> marks = ns.detect(movie, frames=(5, 7))  # in place of your own
    >>> ns.evaluate(movie, marks).scores.recall.tolist()
    [1.0]
    """
    settings = DetectSettings.of(settings or (model.settings if model else None), **changes)
    detector = Detector(movie, settings, model, progress)
    truth, distance = annotations(points, detector, movie), match_distance(detector, distance)
    candidates = detector.run(None, True, progress, frames=truth["frame"])
    stages = {"mixture": ["", "svm", "statistics"]} | (
        {"+ SVM": ["", "statistics"], "+ statistics": [""]} if model else {}
    )
    progress("Timing", 0, 0)
    rows = []
    for (stage, kept), time_ms in zip(stages.items(), _times(detector), strict=True):
        found = candidates[candidates["rejected_by"].isin(kept)]
        partner = match(found, truth, distance)
        rows.append({"stage": stage, **score(partner, len(truth)), "time_per_frame_ms": time_ms})
    marks = [
        found[COORDINATES].assign(outcome=np.where(partner >= 0, "hit", "false alarm")),
        truth.drop(partner[partner >= 0]).assign(outcome="miss"),
    ]
    recording = detector.recording.with_details(match_distance_px=distance)
    tables = pd.DataFrame(rows), pd.concat(marks).sort_values(COORDINATES, ignore_index=True)
    return Evaluation(*map(recording.attach, tables))


def annotations(points: Any, detector: Detector, movie: MovieLike) -> pd.DataFrame:
    """The points that lie in the detector's frame range and region."""
    truth = as_points(points, "annotations", shape=movie.shape)[COORDINATES]
    start, stop = detector.settings.frames or (0, np.inf)
    top, left, bottom, right = np.subtract(detector.settings.region or (0, 0, np.inf, np.inf), 0.5)
    inside = truth["frame"].between(start, stop - 1) & truth["y"].between(top, bottom) & truth["x"].between(left, right)
    if not inside.any():
        raise InputError(
            "There are no annotations in the frames and region to detect. Mark every grain on a few frames."
        )
    return truth[inside].reset_index(drop=True)


def match_distance(detector: Detector, given: float | None = None) -> float:
    if given is not None and not 0 < given < np.inf:
        raise InputError(f"The matching distance must be above 0 px, not {given}.")
    return given or max(3.0, detector.scene.grain_size / 2)


def match(found: pd.DataFrame, truth: pd.DataFrame, distance: float, handicap: Any = 0.0) -> np.ndarray:
    """For each found row the position of its true row, or -1: as many pairs as can be, and the closest.

    `handicap`, in px for each true row, makes some of them a second choice.
    """
    partner, handicap = np.full(len(found), -1), np.broadcast_to(handicap, len(truth))
    found_at, true_at = found[["y", "x"]].to_numpy(float), truth[["y", "x"]].to_numpy(float)
    on_frame = truth.groupby("frame").indices
    for frame, rows in found.groupby("frame").indices.items():
        others = on_frame.get(frame, np.empty(0, int))
        apart = cdist(found_at[rows], true_at[others])
        ours, theirs = linear_sum_assignment(np.where(apart <= distance, apart + handicap[others], 1e9))
        near = apart[ours, theirs] <= distance
        partner[rows[ours[near]]] = others[theirs[near]]
    return partner


def score(partner: np.ndarray, grains: int) -> dict[str, float]:
    """From the result of `match`, and the number of true grains."""
    hits = int((partner >= 0).sum())
    return {
        "precision": hits / len(partner) if len(partner) else np.nan,
        "recall": hits / grains,
        "f1": 2 * hits / (len(partner) + grains),
        "hits": hits,
        "misses": grains - hits,
        "false_alarms": len(partner) - hits,
    }


def _times(detector: Detector) -> list[float]:
    """Milliseconds a frame on one core up to each stage, over a whole block, reading and background included."""
    block, plain = detector.blocks[0], detector.retuned(detector.settings)
    plain = plain.with_rings() if detector.model and detector.model.uses_rings else plain
    plain.forget()
    start = time.perf_counter()
    grains = plain.block(block)
    ends = [time.perf_counter()]
    for stage in (detector.model.passes_svm, detector.model.passes_statistics) if detector.model else ():
        stage(grains)
        ends.append(time.perf_counter())
    return [1e3 * (end - start) / len(block) for end in ends]
