"""Go from a movie to trajectories in one call."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any

import pandas as pd

from napari_saltation.core.calibration import calibration_of
from napari_saltation.core.frames import MovieLike
from napari_saltation.core.parallel import in_threads
from napari_saltation.core.progress import Progress, silent
from napari_saltation.core.recording import Recording
from napari_saltation.grains.detection.detector import Detector
from napari_saltation.grains.linking.settings import LinkSettings
from napari_saltation.grains.model import Model
from napari_saltation.grains.refit.block import BlockFinder
from napari_saltation.grains.refit.pieces import link_in_pieces
from napari_saltation.grains.refit.settings import RefitSettings
from napari_saltation.grains.settings import DetectSettings

STAGE = "Tracking grains"


def track(
    movie: MovieLike | Detector,
    model: Model | None = None,
    *,
    settings: DetectSettings | None = None,
    link_settings: LinkSettings | None = None,
    fps: float | None = None,
    pixel_size: Any = None,
    frame_interval: float | None = None,
    threads: int | None = None,
    progress: Progress = silent,
    **changes: Any,
) -> pd.DataFrame:
    """Detect the grains of a movie and link them into trajectories, fitting them again where they overlap.

    Parameters
    ----------
    movie : Movie, array_like or Detector
        (T, Y, X) or (T, Y, X, 3), of any dtype. A `Detector` brings its movie, settings and model, and what it has
        measured is not measured again.
    model, settings, fps, pixel_size, frame_interval, threads, progress
        As for `detect`.
    link_settings : LinkSettings, optional
    **changes
        Any field of `DetectSettings` or `LinkSettings`, and `refit`. With ``refit=False`` it only detects and links,
        which is quicker, but loses grains where they overlap and just above the bed.

    Returns
    -------
    DataFrame
        The table of `link`, with the column `refitted`. It marks the rows that the refit placed. Their size, shape and
        colour are empty where the detector did not see that grain by itself.

    Examples
    --------
    >>> tracks = ns.track(sand_movie(), fps=3000)
    >>> bool(tracks.in_trajectory.any()), bool(tracks.refitted.any())
    (True, True)
    """
    calibration_of(None, fps, pixel_size, frame_interval)  # to refuse bad values before any work
    refitting = RefitSettings.of(**_taken(changes, RefitSettings.model_fields))
    linking = LinkSettings.of(link_settings, **_taken(changes, LinkSettings.model_fields.keys() - {"bed"}))
    if isinstance(movie, Detector):
        model = model or movie.model
        settings = DetectSettings.of(settings or movie.settings, **changes)
        detector = movie.retuned(settings, model)
    else:
        settings = DetectSettings.of(settings or (model.settings if model else None), **changes)
        detector = Detector(movie, settings, model, progress)
    blocks, threads = detector.blocks, threads or detector.threads
    finder = BlockFinder(detector, linking, refitting, threads=max(threads // len(blocks), 1))

    def recorded() -> Recording:
        return finder.recording().calibrated(fps, pixel_size, frame_interval)

    def reported(tables: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        progress(STAGE, done := 0, total := sum(map(len, blocks)))
        for block, table in zip(blocks, tables, strict=True):
            progress(STAGE, done := done + len(block), total)
            yield table

    with closing(in_threads(finder, blocks, threads)) as tables:
        recording, parts = link_in_pieces(reported(tables), recorded, linking, threads)
    return recording.attach(pd.concat(parts, ignore_index=True))


def _taken(changes: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: changes.pop(name) for name in names if name in changes}
