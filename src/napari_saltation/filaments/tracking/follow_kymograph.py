"""Follow cargoes on a kymograph: one of ours, or a picture made elsewhere."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from napari_saltation.core.calibration import calibration_of
from napari_saltation.core.progress import Progress, silent
from napari_saltation.filaments.axon.kymograph import Kymograph
from napari_saltation.filaments.axon.ready_made import as_kymograph
from napari_saltation.filaments.seeds import as_seeds
from napari_saltation.filaments.settings import FollowSettings
from napari_saltation.filaments.tracking.on_axon import AxonFit
from napari_saltation.filaments.tracking.rows import in_view, numbered
from napari_saltation.filaments.tracking.table import Found, table_of


def follow_kymograph(
    kymograph: Kymograph | np.ndarray | str | Path,
    seeds: Any = None,
    *,
    fps: float | None = None,
    pixel_size: Any = None,
    frame_interval: float | None = None,
    settings: FollowSettings | None = None,
    progress: Progress = silent,
    **changes: Any,
) -> pd.DataFrame:
    """Fit everything on a kymograph together, and return the tracks. This is the third step of `follow`.

    Parameters
    ----------
    kymograph : Kymograph, (T, S) array_like, or path
        From `read_kymograph`, or a ready-made picture with time running down, or a TIFF or PNG file of one.
    seeds : array_like or DataFrame, optional
        For a picture, rows of frame and x. For a `Kymograph`, as for `follow`. With none, all that move are found.
    fps, pixel_size, frame_interval : optional
        As for `open_movie`. They override what the kymograph records.
    settings, progress, **changes
        As for `follow`.

    Returns
    -------
    DataFrame
        The table of `follow`. For a picture, `x` is the column and `y` is 0.

    Examples
    --------
    >>> frames, places = np.ogrid[:40, :120]
    >>> picture = np.random.default_rng(0).poisson(20 + 80 * (abs(places - 20 - 2 * frames) < 8))
    >>> tracks = ns.follow_kymograph(picture)
    >>> len(tracks), round(tracks.x.diff().mean())
    (40, 2)
    """
    settings = FollowSettings.of(settings, **changes)
    if not isinstance(kymograph, Kymograph):
        kymograph, seeds = as_kymograph(kymograph, settings), _on_the_row(seeds)
    recording, axon = kymograph.recording, kymograph.axon
    recording = recording.updated(calibration=calibration_of(recording.calibration, fps, pixel_size, frame_interval))
    assert recording.shape is not None
    given = [] if seeds is None else as_seeds(seeds, recording.shape)
    fit = AxonFit(kymograph, given, settings, lambda: progress("Following filaments", 0, 0))
    if given:
        cargoes = fit.fit.under_each(fit.marks)
        ids = {cargo: seed.track_id for cargo, seed in zip(cargoes, given, strict=True) if cargo}
        rows = [
            None if cargo is None else in_view(fit.rows(cargo, ids, mark), recording.shape, axon.drift)
            for cargo, mark in zip(cargoes, fit.marks, strict=True)
        ]
        found = Found(list(zip(given, rows, strict=True)), axon.sigma, [axon])
    else:
        moving, resting = fit.moving()
        ids = {cargo: number for number, cargo in enumerate(moving)}
        tracks = {ids[cargo]: in_view(fit.rows(cargo, ids), recording.shape, axon.drift) for cargo in moving}
        found = Found(numbered(tracks), axon.sigma, [axon], resting)
    return table_of(found, recording.with_settings("follow", settings), kymograph.frame_times)


def _on_the_row(seeds: Any) -> Any:
    """Seeds of frame and x, as points of a movie that is one row high."""
    if isinstance(seeds, pd.DataFrame):
        return seeds.assign(y=0.0)
    if seeds is not None and all(np.shape(seed) == (2,) for seed in seeds):
        return [(round(frame), 0, x) for frame, x in seeds]
    return seeds
