"""The light along a filament's path, frame by frame, to check its track by eye."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from napari_saltation.errors import InputError
from napari_saltation.filaments import curves
from napari_saltation.filaments.axis import Axis, calibration_for
from napari_saltation.filaments.course import as_tracks, drift_of, without_deleted
from napari_saltation.filaments.film import Film
from napari_saltation.filaments.repeats import frame_times
from napari_saltation.filaments.ridges import values_at
from napari_saltation.filaments.settings import TransportSettings
from napari_saltation.io.frames import MovieLike
from napari_saltation.progress import Progress, silent

_MARGIN_PX = 12


@dataclass(frozen=True)
class Kymograph:
    """`image[t, k]` is the light at `time[t]` and `position[k]`, or NaN where that is out of view.

    `ends` is (frames, 2) and `middle` is (frames,): positions, NaN where the filament was not seen.
    """

    track_id: int
    image: np.ndarray
    time: np.ndarray
    position: np.ndarray
    middle: np.ndarray
    ends: np.ndarray
    time_unit: str
    position_unit: str
    oriented: bool


def kymograph(
    movie: MovieLike,
    tracks: pd.DataFrame,
    track_id: int | None = None,
    *,
    channel: int | None = None,
    fps: float | None = None,
    frame_interval: float | None = None,
    pixel_size: Any = None,
    settings: TransportSettings | None = None,
    progress: Progress = silent,
    **changes: Any,
) -> Kymograph:
    """The kymograph of one track, by default the first, on the same axes as `transport`'s positions.

    It is in µm and seconds where the calibration is known, and otherwise in pixels and frames.
    """
    settings = TransportSettings.of(settings, **changes)
    table = without_deleted(as_tracks(tracks))
    track = table[table["track_id"] == (table["track_id"].min() if track_id is None else track_id)]
    if track.empty:
        raise InputError(f"There is no track {'at all' if track_id is None else track_id}.")
    attrs, frames = table.attrs, track["frame"].to_numpy()
    if channel is None and len(getattr(movie, "shape", ())) == 4:
        channel = attrs.get("settings", {}).get("follow", {}).get("channel")
    film = Film(movie, channel)
    if frames[-1] >= len(film) or tuple(attrs.get("movie", {}).values() or film.shape) != film.shape:
        raise InputError("These tracks were not made on this movie: its size or its length differs.")
    recorded = {name: value for name, value in (attrs.get("calibration") or {}).items() if value}
    known = calibration_for(dict(getattr(movie, "calibration", None) or {}) | recorded, fps, frame_interval, pixel_size)
    in_um = bool(known.pixel_height_m and known.pixel_width_m)
    pixel = 1e6 * np.array([known.pixel_height_m, known.pixel_width_m]) if in_um else np.ones(2)
    axis = Axis.of(track, pixel, settings)

    places = np.arange(axis.course.places[0] - _MARGIN_PX, axis.course.places[-1] + _MARGIN_PX)[:: axis.sign]
    distances = axis.distance(places)
    position = np.linspace(distances[0], distances[-1], len(places))
    path = axis.course.points_at(np.interp(position, distances, places))
    across = np.linspace(-0.5, 0.5, 5) * attrs.get("scene", {}).get("width_px", 3.0)
    grid = path[:, None] + curves.normals(path)[:, None] * across[:, None]
    drift = np.column_stack([np.interp(np.arange(len(film)), frames, shift) for shift in drift_of(track).T])
    image = np.empty((len(film), len(path)), np.float32)
    for t, frame in film.onward(-1, 1):
        image[t] = np.where(film.holds(path + drift[t]), values_at(frame, grid + drift[t]).mean(axis=1), np.nan)
        progress("Making the kymograph", t + 1, len(film))

    marks = np.full((len(film), 3), np.nan)
    marks[frames] = np.column_stack([axis.distance(axis.course.along), *axis.ends(track)])
    if "bridged" in track:
        marks[frames[track["bridged"].isin([True])]] = np.nan
    return Kymograph(
        track["track_id"].iloc[0],
        image,
        frame_times(film).at(np.arange(len(film))) * (known.frame_interval_s or 1),
        position,
        marks[:, 0],
        marks[:, 1:],
        "s" if known.frame_interval_s else "frames",
        "µm" if in_um else "px",
        axis.oriented,
    )
