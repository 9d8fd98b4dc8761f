"""Train a model from clicked grains."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from napari_saltation.core.errors import InputError
from napari_saltation.core.frames import MovieLike
from napari_saltation.core.points import as_points
from napari_saltation.core.progress import Progress, silent
from napari_saltation.grains.detection.detector import Detector
from napari_saltation.grains.model import Model, Report
from napari_saltation.grains.settings import DetectSettings, TrainSettings
from napari_saltation.grains.training.classifier import fit_published_svm, fit_svms
from napari_saltation.grains.training.gates import checked_columns, fit_gates

FEWEST_CLICKS = 10
_HELD_OUT = 0.3  # This share of the clicks is kept out of the trial model, to measure it on.
_SLIPS = 0.1  # Up to this share of the clicks may be on dust by mistake.
_LEAST_MATCHED = 0.4  # Clicks from another movie still meet some candidates by chance.


@dataclass(frozen=True)
class Training:
    """A model, and what became of each click."""

    model: Model
    snapped: pd.DataFrame
    """The candidates that were clicked."""
    unmatched: pd.DataFrame
    """The clicks with no candidate near."""


def train(movie: MovieLike, points: Any, **options: Any) -> Model:
    """Learn what your grains look like from clicks on some of them.

    Parameters
    ----------
    movie : Movie or array_like
    points : DataFrame or (N, 3) array_like
        The frame, y and x of ten grains or more. They need not be all the grains of a frame, nor exactly centred.
    **options
        `not_grains` marks counter-examples in the same way. `settings` is a `DetectSettings`, `training` is a
        `TrainSettings`, and any field of either can be given by name, as in ``level=0.05``. `progress` is accepted too.

    Returns
    -------
    Model

    Examples
    --------
    >>> movie = sand_movie()
    >>> clicks = ns.detect(movie, frames=(0, 5))  # in place of your own
    >>> grains = ns.detect(movie, ns.train(movie, clicks))
    """
    return train_and_match(movie, points, **options).model


def train_and_match(
    movie: MovieLike,
    points: Any,
    *,
    not_grains: Any = None,
    settings: DetectSettings | None = None,
    training: TrainSettings | None = None,
    progress: Progress = silent,
    **changes: Any,
) -> Training:
    """Train, and also say what became of each click."""
    training = TrainSettings.of(training, **{k: changes.pop(k) for k in TrainSettings.model_fields if k in changes})
    settings = DetectSettings.of(settings, **changes)
    detector = Detector(movie, settings, None, progress)
    clicks = as_points(points, "clicks", shape=movie.shape)[["frame", "y", "x"]]
    if len(clicks) < FEWEST_CLICKS:
        raise InputError(f"Too few clicks: {len(clicks)}. Click at least {FEWEST_CLICKS} grains, on several frames.")
    has_marks = not_grains is not None and len(not_grains)
    marks = as_points(not_grains, "counter-examples", shape=movie.shape) if has_marks else clicks[:0]
    candidates = detector.run(None, True, progress, frames=[*clicks["frame"], *marks["frame"]])

    progress("Training", 0, 0)
    reach = training.snap_distance or max(4.0, detector.scene.grain_size)
    clicked, marked = _snap(clicks, candidates, reach), _snap(marks, candidates, reach)
    grains = candidates.iloc[np.unique(clicked[clicked >= 0])]
    others = candidates.iloc[np.setdiff1d(marked[marked >= 0], clicked)]
    # A few clicks on dust are slips. Many mean that these grains look like dust, and the user knows best.
    dust = grains["rejected_by"] == "dust"
    dust_is_wanted = dust.mean() > _SLIPS
    grains = grains if dust_is_wanted else grains[~dust]
    if len(grains) < FEWEST_CLICKS or (clicked >= 0).mean() < _LEAST_MATCHED:
        raise InputError(
            f"Only {len(grains)} of the {len(clicks)} clicks are on different candidates, which is too few. Check that "
            "they belong to this movie, in the order frame, y, x, and that a preview finds those grains."
        )

    # Where the bed lies, and which part was looked at, belong to the movie and not to its grains.
    settings = DetectSettings.of(settings, frames=None, region=None, bed="auto")
    settings = DetectSettings.of(settings, reject_dust=False) if dust_is_wanted else settings

    def fit(grains: pd.DataFrame, others: pd.DataFrame, **held_out: int) -> Model:
        published = settings.preset == "paper"
        return Model(
            settings=settings,
            training=training,
            footage=detector.footage,
            report=Report(clicks=len(clicks), unmatched=(clicked < 0).sum(), counter_examples=len(others), **held_out),
            svms=fit_published_svm(grains, checked_columns(grains)) if published else fit_svms(grains, others),
            gates=fit_gates(grains, training.level, published=published),
        )

    unseen = _held_out_frames(grains["frame"])
    hidden, hidden_others = grains["frame"].isin(unseen), others["frame"].isin(unseen)
    trial = fit(grains[~hidden], others[~hidden_others])
    model = fit(grains, others, **_examine(trial, grains[hidden], others[hidden_others]))
    return Training(model, grains.reset_index(drop=True), clicks[clicked < 0].reset_index(drop=True))


def _snap(clicks: pd.DataFrame, candidates: pd.DataFrame, reach: float) -> np.ndarray:
    """For each click the position of the nearest candidate on its frame, or -1."""
    apart = (2 * reach, 1, 1)
    tree = KDTree(candidates[["frame", "y", "x"]].to_numpy(float) * apart)
    distance, nearest = tree.query(clicks[["frame", "y", "x"]].to_numpy(float) * apart, distance_upper_bound=reach)
    return np.where(np.isfinite(distance), nearest, -1)


def _held_out_frames(frames: pd.Series) -> np.ndarray:
    """Whole frames, holding as near 30% of the clicks as they can while leaving most to train on."""
    counts = frames.value_counts().sort_index().sample(frac=1, random_state=0)
    chosen, held, wanted = [], 0, _HELD_OUT * len(frames)
    for frame, count in counts.items():
        if abs(held + count - wanted) < abs(held - wanted):
            chosen.append(frame)
            held += count
    return np.array(chosen)


def _examine(model: Model, grains: pd.DataFrame, others: pd.DataFrame) -> dict[str, int]:
    after_svm = model.passes_svm(grains)
    return {
        "held_out": len(grains),
        "held_out_after_svm": int(after_svm.sum()),
        "held_out_after_statistics": int((after_svm & model.passes_statistics(grains)).sum()),
        "counter_examples_held_out": len(others),
        "counter_examples_rejected": int((~(model.passes_svm(others) & model.passes_statistics(others))).sum()),
    }
