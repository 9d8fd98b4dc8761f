"""Change the detector's settings so that it finds the clicked grains that it misses."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from napari_saltation.core.errors import InputError
from napari_saltation.core.progress import Progress
from napari_saltation.grains.settings import DetectSettings
from napari_saltation.grains.training.candidates import UNLINKED, Candidates, around, snap

_FEWEST_FOUND = 3  # Fewer missed clicks than this may be slips of the hand.
_LEAST_FOUND_SHARE = 0.25  # Any change meets a smaller share of the missed clicks by chance.
_THRESHOLD_STEP, _LOWEST_THRESHOLD = 0.85, 2.0  # At this many σ, noise fills every frame with candidates.
_LONGEST_HISTORY = 4096
_MOST_FRAMES = 24  # Trials are made on this many of the clicked frames.
_CHECK_REACH_FRAMES = 10  # Noise does not line up for this long on either side of a click.
_LEAST_LINKED_SHARE = 2 / 3  # New candidates raise F1 if over half are grains, and a little noise is linked too.


def tune(
    settings: DetectSettings,
    clicks: pd.DataFrame,
    reach: float,
    length: int,
    candidates_of: Callable[[DetectSettings], Candidates],
    progress: Progress,
) -> DetectSettings:
    """Make the least change of each kind that finds missed clicks, if what else it finds flies as grains do."""

    def met(settings: DetectSettings) -> np.ndarray:
        return snap(clicks, candidates_of(settings).on(clicks["frame"], progress), reach) >= 0

    misses = pd.Series(~met(settings)).groupby(clicks["frame"].to_numpy()).sum()
    clicks = clicks[clicks["frame"].isin(misses.nlargest(_MOST_FRAMES).index)]
    for trials in (_surveys, _openings, _histories, _thresholds):
        start, before = settings, met(settings)
        enough = before.sum() + max(_FEWEST_FOUND, _LEAST_FOUND_SHARE * (~before).sum())
        for changes in trials(start, candidates_of(start), before.mean()):
            if enough > len(clicks):
                break
            trial = DetectSettings.of(start, **changes)
            with suppress(InputError):  # The trial found too many candidates.
                after = met(trial)
                if after.sum() < enough:
                    continue
                frames = around(clicks["frame"][after & ~before].mode()[:1], _CHECK_REACH_FRAMES, length)
                old, new = candidates_of(settings).on(frames, progress), candidates_of(trial).linked(frames, progress)
                added = new[(snap(new, old, reach / 2) < 0) & (new["rejected_by"] == "")]
                if (added["track_id"] != UNLINKED).mean() >= _LEAST_LINKED_SHARE:
                    settings, enough = trial, after.sum() + 1
    return settings


def _surveys(settings: DetectSettings, found: Candidates, met_share: float) -> Iterator[dict[str, Any]]:
    """If most clicks are missed, the survey may have measured something other than the grains."""
    scene = found.detector.scene
    if met_share < 0.5 and settings.polarity == "auto":
        yield {"polarity": "dark" if scene.polarity == "bright" else "bright"}


def _openings(settings: DetectSettings, *_: object) -> Iterator[dict[str, Any]]:
    """An opening erases grains that are smaller than its kernel."""
    if not settings.kernel_by_concentration and max(settings.opening) > 3:
        yield {"opening": (3, 3)}


def _histories(settings: DetectSettings, *_: object) -> Iterator[dict[str, Any]]:
    """Slow grains become background. A lower threshold finds what is left of them, so it is tried only afterwards."""
    if settings.history < _LONGEST_HISTORY:
        yield {"history": min(4 * settings.history, _LONGEST_HISTORY)}


def _thresholds(settings: DetectSettings, *_: object) -> Iterator[dict[str, Any]]:
    threshold = settings.threshold
    while (threshold := round(_THRESHOLD_STEP * threshold, 1)) >= _LOWEST_THRESHOLD:
        yield {"threshold": threshold}
