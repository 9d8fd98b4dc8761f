"""Follow filaments through a movie."""

import logging
from typing import Any

import numpy as np
import pandas as pd

from napari_saltation.errors import InputError
from napari_saltation.filaments.corrections import splice
from napari_saltation.filaments.course import as_tracks
from napari_saltation.filaments.discover import discover
from napari_saltation.filaments.film import Film
from napari_saltation.filaments.repeats import frame_times
from napari_saltation.filaments.ridges import FWHM_PER_SIGMA
from napari_saltation.filaments.rows import COLUMNS, Rows, join
from napari_saltation.filaments.seeds import Seed, as_seeds
from napari_saltation.filaments.settings import FollowSettings
from napari_saltation.filaments.tracker import Tracker
from napari_saltation.io.calibration import calibration_of
from napari_saltation.io.frames import MovieLike
from napari_saltation.progress import Progress, silent

_ADVICE = "Click on the filament itself, in a frame where it is clear."


def follow(
    movie: MovieLike,
    seeds: Any = None,
    *,
    settings: FollowSettings | None = None,
    progress: Progress = silent,
    **changes: Any,
) -> pd.DataFrame:
    """Track each seeded filament forwards and backwards in time. With no seeds, find those that move.

    `movie` is (T, Y, X), (T, Y, X, 3), or (T, C, Y, X) with a `channel`. `seeds` is (N, 3) of frame, y, x, or
    a list of such arrays, each a point, a line or a box's four corners. Seed i is track i. It may also be a
    table with `track_id`, in which a track's later rows, on other frames, correct it as `retrack` does.

    Returns a row for each frame in which a filament is held, with its midpoint as y, x. A seed that lies on
    nothing has no rows, is logged, and is named in `attrs["notes"]`. If all do, InputError is raised.
    """
    settings = FollowSettings.of(settings, **changes)
    film = Film(movie, settings.channel)
    given = [] if seeds is None else as_seeds(seeds, film.shape)
    missed: list[Seed] = []
    if given:
        tracker = Tracker(film, given, settings, progress)
        tried = list(zip(given, tracker.track_all(), strict=True))
        found, sigma = [(seed, rows) for seed, rows in tried if rows], tracker.sigma
        missed = [seed for seed, rows in tried if not rows]
        if not found:
            subject = f"{given[0]} lies" if len(given) == 1 else f"All {len(given)} seeds lie"
            raise InputError(f"{subject} on nothing that stands out from the background. {_ADVICE}")
    else:
        found, sigma = discover(film, settings, progress)

    firsts: dict[int, tuple[Seed, Rows]] = {}
    for seed, rows in found:
        firsts.setdefault(seed.track_id, (seed, rows))
    tracks = _table([firsts[number] for number in sorted(firsts)])
    tracks.attrs = {
        "settings": {"follow": settings.model_dump(mode="json")},
        "calibration": calibration_of(getattr(movie, "calibration", None)).model_dump(mode="json"),
        "movie": dict(zip(("frames", "height", "width"), film.shape, strict=True)),
        "scene": {"width_px": round(sigma * FWHM_PER_SIGMA, 2)},
        "seeds": [seed.as_list() for seed, _ in firsts.values()],
        "notes": [f"{seed} lies on nothing, and was left out." for seed in missed],
    }
    for note in tracks.attrs["notes"]:
        logging.getLogger(__name__).warning(note)
    for seed, rows in found:
        if seed is not firsts[seed.track_id][0]:
            tracks = _corrected(tracks, seed, rows)
    frame_times(film).stamp(tracks)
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
    """A copy of `tracks` in which that track is followed again from a (frame, y, x) where it really is.

    The settings are those that made `tracks`, unless others are given.
    """
    tracks = as_tracks(tracks)
    if track_id not in tracks["track_id"].to_numpy():
        raise InputError(f"There is no track {track_id} to correct.")
    recorded = tracks.attrs.get("settings", {}).get("follow", {})
    settings = FollowSettings.of(settings or FollowSettings.of(**recorded), **changes)
    film = Film(movie, settings.channel)
    (click,) = as_seeds([np.atleast_2d(point)], film.shape)
    seed = Seed(int(track_id), click.frame, click.outline)
    if (rows := Tracker(film, [seed], settings, progress).track(0)) is None:
        raise InputError(f"That click lies on nothing, so track {track_id} is as it was. {_ADVICE}")
    tracks = _corrected(tracks, seed, rows)
    frame_times(film).stamp(tracks)
    return tracks


def summary(tracks: pd.DataFrame) -> str:
    """How many tracks there are, and which of them end before the movie does."""
    ends = tracks.groupby("track_id")["frame"].max()
    if ends.empty:
        return "Found no moving filament."
    lost = ends[ends < tracks.attrs.get("movie", {}).get("frames", 0) - 1]
    named = [f"track {number} after frame {frame}" for number, frame in lost.iloc[:8].items()]
    rest = f", and {len(lost) - 8} more" if len(lost) > 8 else ""
    text = f"Followed {len(ends)} filament{'s' * (len(ends) > 1)}."
    return f"{text} Lost: {', '.join(named)}{rest}." if named else text


def _table(found: list[tuple[Seed, Rows]]) -> pd.DataFrame:
    parts = [rows | {"track_id": np.full(len(rows["frame"]), seed.track_id)} for seed, rows in found]
    columns = join(parts) if parts else {name: np.empty(0) for name in COLUMNS}
    return pd.DataFrame({name: columns[name].astype(kind) for name, kind in COLUMNS.items()})


def _corrected(tracks: pd.DataFrame, seed: Seed, rows: Rows) -> pd.DataFrame:
    own, clicks = tracks["track_id"] == seed.track_id, tracks.attrs.get("seeds", [])
    clicked = [click[1] for click in clicks if click[0] == seed.track_id] or [tracks["frame"][own].min()]
    track = splice(tracks[own], _table([(seed, rows)]), seed.frame, clicked)
    result = pd.concat([tracks[~own], track]).sort_values(["track_id", "frame"], ignore_index=True)
    result.attrs = tracks.attrs | {"seeds": [*clicks, seed.as_list()]}
    return result
