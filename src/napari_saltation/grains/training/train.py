"""Train a model from clicked grains."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from napari_saltation.core.errors import InputError
from napari_saltation.core.frames import MovieLike
from napari_saltation.core.points import COORDINATES, as_points
from napari_saltation.core.progress import Progress, silent
from napari_saltation.grains.detection.detector import Detector
from napari_saltation.grains.model import Model, Report
from napari_saltation.grains.settings import DetectSettings, TrainSettings
from napari_saltation.grains.training.candidates import UNLINKED, Candidates, around, snap
from napari_saltation.grains.training.classifier import fit_published_svm, fit_svms
from napari_saltation.grains.training.examples import gather_examples
from napari_saltation.grains.training.gates import checked_columns, fit_gates
from napari_saltation.grains.training.tuning import tune

FEWEST_CLICKS = 10
_HELD_OUT = 0.3  # This share of the clicks is kept out of the trial model, to measure it on.
_SLIPS = 0.1  # Up to this share of the clicks may be on dust by mistake.
_LEAST_MATCHED = 0.4  # Clicks from another movie still meet some candidates by chance.
_FOLLOWED_FRAMES = 24  # A click is followed this far each way, in which a grain turns, twinkles and meets others.
_MOST_CANDIDATES, _MOST_FRAMES = 20_000, 600  # Following more than this would only keep the user waiting.
_REMEMBERED_SETTINGS = 24


@dataclass(frozen=True)
class Training:
    """A model, and what became of each click."""

    model: Model
    snapped: pd.DataFrame
    """The candidates that were clicked."""
    unmatched: pd.DataFrame
    """The clicks with no candidate near."""
    unclicked: pd.DataFrame
    """The other candidates of the frames that were looked at."""
    detector: Detector
    """It has the model, and the settings as they were tuned."""

    def least_sure(self, count: int) -> pd.DataFrame:
        """The unclicked candidates nearest to the SVM's boundary, one of each trajectory, with their `svm_score`."""
        rows = self.unclicked.assign(svm_score=self.model.score(self.unclicked))
        rows = rows.sort_values("svm_score", key=abs)
        return rows[~rows["track_id"].duplicated() | (rows["track_id"] == UNLINKED)].head(count)


def train(movie: MovieLike, points: Any, **options: Any) -> Model:
    """Learn what your grains look like from clicks on some of them.

    Parameters
    ----------
    movie : Movie or array_like
    points : DataFrame or (N, 3) array_like
        The frame, y and x of ten grains or more. They need not be all the grains of a frame, nor exactly centred.
        Clicks on grains that the detector misses tune its settings, which the model carries.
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
    detector = Detector(movie, DetectSettings.of(settings, **changes), None, progress)
    return Trainer(movie, detector).train(points, not_grains, training, progress)


class Trainer:
    """Trains on one movie, from one detector's settings. It remembers what it has found, so training again is quick."""

    def __init__(self, movie: MovieLike, detector: Detector) -> None:
        self._shape, self._settings = movie.shape, detector.settings
        self._candidates = lru_cache(_REMEMBERED_SETTINGS)(lambda settings: Candidates(detector.retuned(settings)))

    def train(
        self, points: Any, not_grains: Any, training: TrainSettings, progress: Progress = silent, examine: bool = True
    ) -> Training:
        """Without `examine` the SVMs are the same and take half the time, but the report has no held-out figures."""
        clicks = as_points(points, "clicks", shape=self._shape)[COORDINATES]
        if len(clicks) < FEWEST_CLICKS:
            raise InputError(
                f"Too few clicks: {len(clicks)}. Click at least {FEWEST_CLICKS} grains, on several frames."
            )
        has_marks = not_grains is not None and len(not_grains)
        marks = as_points(not_grains, "counter-examples", shape=self._shape) if has_marks else clicks[:0]
        frames, published = np.union1d(clicks["frame"], marks["frame"]), self._settings.preset == "paper"
        reach = training.snap_distance or max(4.0, self._candidates(self._settings).detector.scene.grain_size)

        settings = self._settings
        if training.tune and not published:
            settings = tune(settings, clicks, reach, self._shape[0], self._candidates, progress)
        found = self._candidates(settings).on(frames, progress)
        clicked = snap(clicks, found, reach)
        unmatched = clicks[clicked < 0].reset_index(drop=True)
        # A few clicks on dust are slips. Many mean that these grains look like dust, and the user knows best.
        dust = found["rejected_by"].iloc[np.unique(clicked[clicked >= 0])] == "dust"
        if dust.mean() > _SLIPS:
            settings, dust = DetectSettings.of(settings, reject_dust=False), dust & False
        if (~dust).sum() < FEWEST_CLICKS or (clicked >= 0).mean() < _LEAST_MATCHED:
            raise InputError(
                f"Only {(~dust).sum()} of the {len(clicks)} clicks are on different candidates, which is too few. "
                "Check that they belong to this movie, in the order frame, y, x, and that a preview finds those grains."
            )

        source = self._candidates(settings)
        if published:
            candidates = source.on(frames, progress).assign(track_id=UNLINKED)
        else:
            candidates = source.linked(self._followed(frames, len(found) / len(frames)), progress)
        progress("Training", 0, 0)
        is_clicked, is_marked = (candidates.index.isin(snap(rows, candidates, reach)) for rows in (clicks, marks))
        usable = (candidates["rejected_by"] == "").to_numpy()
        candidates, is_clicked, is_marked = candidates[usable], is_clicked[usable], (is_marked & ~is_clicked)[usable]
        tuned = tuple(name for name, value in settings if value != getattr(self._settings, name))

        def fit(shown: np.ndarray, **held_out: int) -> Model:
            rows = candidates[shown]
            examples = gather_examples(rows, is_clicked[shown], is_marked[shown])
            grains = rows[examples.plausible]
            report = Report(
                clicks=len(clicks),
                unmatched=len(unmatched),
                counter_examples=is_marked.sum(),
                mistaken=examples.mistaken,
                followed=(examples.followed & ~examples.clicked).sum(),
                look_alikes=examples.look_alikes,
                tuned=tuned,
                **held_out,
            )
            return Model(
                # Where the bed lies, and which part was looked at, belong to the movie and not to its grains.
                settings=DetectSettings.of(settings, frames=None, region=None, bed="auto"),
                training=training,
                footage=source.detector.footage,
                report=report,
                svms=fit_published_svm(grains, checked_columns(grains)) if published else fit_svms(rows, examples),
                gates=fit_gates(grains, training.level, published=published),
            )

        results = {}
        if examine:
            hidden = _held_out(candidates, is_clicked) | _held_out(candidates, is_marked, spare=is_clicked)
            results = _examine(fit(~hidden), candidates[hidden & is_clicked], candidates[hidden & is_marked])
        model = fit(np.ones(len(candidates), bool), **results)
        snapped, unclicked = candidates[is_clicked].reset_index(drop=True), candidates[~is_clicked & ~is_marked]
        return Training(model, snapped, unmatched, unclicked, source.detector.retuned(settings, model))

    def _followed(self, frames: np.ndarray, candidates_a_frame: float) -> np.ndarray:
        """The clicked frames, and those round as many of them as there is time for."""
        most, chosen = min(_MOST_CANDIDATES / candidates_a_frame, _MOST_FRAMES), frames
        while len(near := around(chosen, _FOLLOWED_FRAMES, self._shape[0])) > most and len(chosen) > 1:
            chosen = chosen[1::2]
        return np.union1d(frames, near)


def _held_out(candidates: pd.DataFrame, clicked: np.ndarray, spare: np.ndarray | None = None) -> np.ndarray:
    """Whole trajectories, holding as near 30% of the clicks as they can, and none of the candidates to `spare`."""
    track = candidates["track_id"].to_numpy()
    track = np.where(track == UNLINKED, -1 - np.arange(len(track)), track)
    counts = pd.Series(track[clicked]).value_counts().sort_index().sample(frac=1, random_state=0)
    chosen, held, wanted = [], 0, _HELD_OUT * clicked.sum()
    for number, count in counts.drop([] if spare is None else track[spare], errors="ignore").items():
        if abs(held + count - wanted) < abs(held - wanted):
            chosen.append(number)
            held += count
    return np.isin(track, chosen)


def _examine(model: Model, grains: pd.DataFrame, others: pd.DataFrame) -> dict[str, int]:
    after_svm = model.passes_svm(grains)
    return {
        "held_out": len(grains),
        "held_out_after_svm": int(after_svm.sum()),
        "held_out_after_statistics": int((after_svm & model.passes_statistics(grains)).sum()),
        "counter_examples_held_out": len(others),
        "counter_examples_rejected": int((~(model.passes_svm(others) & model.passes_statistics(others))).sum()),
    }
