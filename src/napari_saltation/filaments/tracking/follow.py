"""Follow filaments through a movie."""

from typing import Any

import numpy as np
import pandas as pd

from napari_saltation.core.calibration import calibration_of
from napari_saltation.core.errors import InputError
from napari_saltation.core.frames import MovieLike
from napari_saltation.core.progress import Progress, silent
from napari_saltation.core.recording import Recording
from napari_saltation.core.tracks import as_tracks, with_flags, without_deleted
from napari_saltation.filaments.axon.kymograph import Kymograph
from napari_saltation.filaments.doubts import lost_ends
from napari_saltation.filaments.grey_movie import GreyMovie
from napari_saltation.filaments.seeds import Seed, as_seeds
from napari_saltation.filaments.settings import FollowSettings
from napari_saltation.filaments.tracking.table import ADVICE, corrected, table_of
from napari_saltation.filaments.tracking.tracker import Tracker

_MOST_NAMED = 3  # of the lost tracks, in a summary


def follow(
    movie: MovieLike,
    seeds: Any = None,
    *,
    fps: float | None = None,
    pixel_size: Any = None,
    frame_interval: float | None = None,
    settings: FollowSettings | None = None,
    progress: Progress = silent,
    **changes: Any,
) -> pd.DataFrame:
    """Track each seeded filament forwards and backwards in time. With no seeds, find those that move.

    Parameters
    ----------
    movie : Movie or array_like
        (T, Y, X), (T, Y, X, 3), or (T, C, Y, X).
    seeds : (N, 3) array_like, list or DataFrame, optional
        Rows of frame, y and x, or a list of such arrays, each a point, a line or a box's four corners. Seed i is
        track i. In a table with `track_id`, a track's later rows, on other frames, correct it as `retrack` does.
    fps, pixel_size, frame_interval : optional
        As for `open_movie`. They are recorded with the table, for the later steps.
    settings : FollowSettings, optional
    progress : callable, optional
    **changes
        Any field of `FollowSettings`, as in ``max_gap=10``.

    Returns
    -------
    DataFrame
        A row for each frame in which a filament is held, with its midpoint as y and x. A seed that lies on nothing
        has no rows, is logged, and is named in ``attrs["notes"]``.

    Raises
    ------
    InputError
        If every seed lies on nothing.

    Examples
    --------
    >>> from napari_saltation.samples.axon import Axon, simulate
    >>> movie, truth = simulate(Axon(frames=30))
    >>> seeds = truth[truth.frame == 0][["frame", "y", "x"]]
    >>> ns.follow(movie, seeds).groupby("track_id").size().tolist()
    [30, 30, 30]
    """
    settings = FollowSettings.of(settings, **changes)
    grey = GreyMovie(movie, settings, calibration_of(None, fps, pixel_size, frame_interval))
    return follow_with_kymographs(grey, seeds, settings, progress)[0]


def follow_with_kymographs(
    grey: GreyMovie, seeds: Any, settings: FollowSettings, progress: Progress
) -> tuple[pd.DataFrame, dict[int, Kymograph]]:
    """The table of `follow`, and by `axon_id` the kymographs that its tracks were found in."""
    given = [] if seeds is None else as_seeds(seeds, grey.shape)
    tracker = Tracker(grey, given, settings, progress)
    found = tracker.from_seeds() if given else tracker.unaided()
    tracks = table_of(found, grey.recording.with_settings("follow", settings), grey.times)
    return tracks, {axon: each for axon, each in enumerate(found.kymographs) if (tracks["axon_id"] == axon).any()}


def retrack(
    movie: MovieLike,
    tracks: pd.DataFrame,
    track_id: int,
    point: Any,
    *,
    settings: FollowSettings | None = None,
    progress: Progress = silent,
    **changes: Any,
) -> pd.DataFrame:
    """Correct a track by following it again from a place where its filament really is.

    Parameters
    ----------
    movie : Movie or array_like
    tracks : DataFrame
        From `follow`.
    track_id : int
    point : (frame, y, x)
    settings : FollowSettings, optional
        The default is those that made `tracks`.
    progress : callable, optional
    **changes
        Any field of `FollowSettings`.

    Returns
    -------
    DataFrame
        A new table.

    Examples
    --------
    >>> from napari_saltation.samples.axon import Axon, simulate
    >>> movie, truth = simulate(Axon(frames=30))
    >>> seeds = truth[truth.frame == 0][["frame", "y", "x"]]
    >>> place = truth[(truth.track_id == 1) & (truth.frame == 20)].iloc[0]
    >>> tracks = ns.retrack(movie, ns.follow(movie, seeds), 1, (20, place.y, place.x))
    """
    tracks = with_flags(as_tracks(tracks))
    if track_id not in tracks["track_id"].to_numpy():
        raise InputError(f"There is no track {track_id} to correct.")
    recording = Recording.of(tracks)
    settings = FollowSettings.of(settings or FollowSettings.of(**recording.settings.get("follow", {})), **changes)
    grey = GreyMovie(movie, settings, recording.calibration)
    (click,) = as_seeds([np.atleast_2d(point)], grey.shape)
    seed = Seed(int(track_id), click.frame, click.outline)
    ((_, rows),) = Tracker(grey, [seed], settings, progress).from_seeds().tracks
    if rows is None:
        raise InputError(f"That click lies on nothing, so track {track_id} is as it was. {ADVICE}")
    tracks = corrected(tracks, seed, rows)
    grey.times.stamp(tracks)
    return tracks


def summary(tracks: pd.DataFrame) -> str:
    """How many tracks there are, how many things rest, and which tracks end in plain view before the movie does."""
    recording = Recording.of(tracks)
    resting = f" Left out {count} that rest{'s' * (count == 1)}." if (count := recording.details.get("resting")) else ""
    if not (followed := without_deleted(tracks)["track_id"].nunique()):
        return f"Found no moving filament.{resting}"
    lost = lost_ends(tracks)
    named = [f"track {row.track_id} after frame {row.frame}" for row in lost.iloc[:_MOST_NAMED].itertuples()]
    rest = f", and {len(lost) - _MOST_NAMED} more" if len(lost) > _MOST_NAMED else ""
    text = f"Followed {followed} filament{'s' * (followed > 1)}.{resting}"
    return f"{text} Lost: {', '.join(named)}{rest}." if named else text
