"""Follow filaments through a movie."""

import logging
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from napari_saltation.core.calibration import calibration_of
from napari_saltation.core.errors import InputError
from napari_saltation.core.frame_times import FrameTimes
from napari_saltation.core.frames import MovieLike
from napari_saltation.core.imaging import FWHM_PER_SIGMA
from napari_saltation.core.progress import Progress, silent
from napari_saltation.core.recording import Recording
from napari_saltation.core.tracks import as_tracks, with_flags
from napari_saltation.filaments.axon.kymograph import Kymograph
from napari_saltation.filaments.grey_movie import GreyMovie
from napari_saltation.filaments.seeds import Seed, as_seeds
from napari_saltation.filaments.settings import FollowSettings
from napari_saltation.filaments.tracking.corrections import splice
from napari_saltation.filaments.tracking.discover import discover
from napari_saltation.filaments.tracking.rows import COLUMNS, Rows, in_view, join
from napari_saltation.filaments.tracking.sliding import Slide, part, slide
from napari_saltation.filaments.tracking.tracker import Tracker

_ADVICE = "Click on the filament itself, in a frame where it is clear."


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
        (T, Y, X), (T, Y, X, 3), or (T, C, Y, X) with a `channel`.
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
    grey = GreyMovie(movie, settings.channel, calibration_of(None, fps, pixel_size, frame_interval))
    if given := ([] if seeds is None else as_seeds(seeds, grey.shape)):
        tracker = Tracker(grey, given, settings, progress)
        tried, sigma = list(zip(given, tracker.track_all(), strict=True)), tracker.sigma
    else:
        found, sigma = discover(grey, settings, progress)
        tried = [*found]
    return _tracks(tried, grey.recording.with_settings("follow", settings), grey.times, sigma)


def follow_axon(
    kymograph: Kymograph, seeds: Any, *, settings: FollowSettings | None = None, **changes: Any
) -> pd.DataFrame:
    """Follow filaments along one axon's kymograph. This is the third step of `follow`.

    Parameters
    ----------
    kymograph : Kymograph
        From `read_kymograph`.
    seeds, settings, **changes
        As for `follow`. The seeds are in the movie's pixels.

    Returns
    -------
    DataFrame
        The table of `follow`.

    Examples
    --------
    >>> from napari_saltation.samples.axon import Axon, simulate
    >>> movie, truth = simulate(Axon(frames=30))
    >>> seeds = truth[truth.frame == 0][["frame", "y", "x"]]
    >>> (axon,) = ns.trace_axons(movie, seeds[:1])
    >>> tracks = ns.follow_axon(ns.read_kymograph(movie, axon), seeds[:1])
    >>> len(ns.transport(tracks, frame_interval=1, pixel_size=0.16e-6).filaments)
    1
    """
    settings, axon, shape = FollowSettings.of(settings, **changes), kymograph.axon, kymograph.recording.shape
    assert shape is not None
    given = as_seeds(seeds, shape)

    def slide_from(number: int, rival: Slide | None = None) -> Slide | None:
        seed = given[number]
        return slide(kymograph, seed.frame, seed.outline.mean(axis=0), seed.outline, settings, rival)

    slides = [slide_from(number) for number in range(len(given))]
    for a, b in combinations(range(len(given)), 2):
        part(slides, a, b, given, axon.sigma, slide_from)
    rows = [in_view(slid.rows, shape, axon.drift - axon.drift[0]) if slid else None for slid in slides]
    recording = kymograph.recording.with_settings("follow", settings)
    return _tracks(list(zip(given, rows, strict=True)), recording, kymograph.frame_times, axon.sigma)


def _tracks(
    tried: list[tuple[Seed, Rows | None]], recording: Recording, times: FrameTimes, sigma: float
) -> pd.DataFrame:
    """Make the table from each seed's rows. A track's later seeds correct what its first one gave."""
    found = [(seed, rows) for seed, rows in tried if rows]
    if tried and not found:
        subject = f"{tried[0][0]} lies" if len(tried) == 1 else f"All {len(tried)} seeds lie"
        raise InputError(f"{subject} on nothing that stands out from the background. {_ADVICE}")
    firsts: dict[int, tuple[Seed, Rows]] = {}
    for seed, rows in found:
        firsts.setdefault(seed.track_id, (seed, rows))
    notes = [f"{seed} lies on nothing, and was left out." for seed, rows in tried if not rows]
    for note in notes:
        logging.getLogger(__name__).warning(note)
    recording = recording.updated(scene={"width_px": round(sigma * FWHM_PER_SIGMA, 2)})
    recording = recording.with_details(seeds=[seed.as_list() for seed, _ in firsts.values()], notes=notes)
    tracks = recording.attach(_table([firsts[number] for number in sorted(firsts)]))
    for seed, rows in found:
        if seed is not firsts[seed.track_id][0]:
            tracks = _corrected(tracks, seed, rows)
    times.stamp(tracks)
    return tracks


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
    grey = GreyMovie(movie, settings.channel, recording.calibration)
    (click,) = as_seeds([np.atleast_2d(point)], grey.shape)
    seed = Seed(int(track_id), click.frame, click.outline)
    if (rows := Tracker(grey, [seed], settings, progress).track(0)) is None:
        raise InputError(f"That click lies on nothing, so track {track_id} is as it was. {_ADVICE}")
    tracks = _corrected(tracks, seed, rows)
    grey.times.stamp(tracks)
    return tracks


def summary(tracks: pd.DataFrame) -> str:
    """How many tracks there are, and which of them end before the movie does."""
    ends = tracks.groupby("track_id")["frame"].max()
    if ends.empty:
        return "Found no moving filament."
    lost = ends[ends < (Recording.of(tracks).frames or (0, 0))[1] - 1]
    named = [f"track {number} after frame {frame}" for number, frame in lost.iloc[:8].items()]
    rest = f", and {len(lost) - 8} more" if len(lost) > 8 else ""
    text = f"Followed {len(ends)} filament{'s' * (len(ends) > 1)}."
    return f"{text} Lost: {', '.join(named)}{rest}." if named else text


def _table(found: list[tuple[Seed, Rows]]) -> pd.DataFrame:
    parts = [rows | {"track_id": np.full(len(rows["frame"]), seed.track_id)} for seed, rows in found]
    columns = join(parts) if parts else {name: np.empty(0) for name in COLUMNS}
    return pd.DataFrame({name: columns[name].astype(kind) for name, kind in COLUMNS.items()})


def _corrected(tracks: pd.DataFrame, seed: Seed, rows: Rows) -> pd.DataFrame:
    recording = Recording.of(tracks)
    own, clicks = tracks["track_id"] == seed.track_id, recording.details.get("seeds", [])
    clicked = [click[1] for click in clicks if click[0] == seed.track_id] or [tracks["frame"][own].min()]
    track = splice(tracks[own], _table([(seed, rows)]), seed.frame, clicked)
    result = pd.concat([tracks[~own], track]).sort_values(["track_id", "frame"], ignore_index=True)
    return recording.with_details(seeds=[*clicks, seed.as_list()]).attach(result)
