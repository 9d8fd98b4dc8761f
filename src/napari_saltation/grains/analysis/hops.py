"""Measure each hop: its lift-off, its top and its impact, where it came from and how far it went."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from napari_saltation.core.progress import Progress, silent
from napari_saltation.core.recording import Recording
from napari_saltation.grains.analysis.curves import IMPACT, LIFTOFF, Curves
from napari_saltation.grains.analysis.flights import Flights, flights_of
from napari_saltation.grains.analysis.settings import SaltationSettings
from napari_saltation.grains.analysis.splash import Splash, find_splashes
from napari_saltation.grains.analysis.view import UP
from napari_saltation.grains.analysis.wind import Wind, fit_wind, fly_to_bed

_END_COLUMNS = ("speed_m_s", "angle_deg", "horizontal_m_s", "vertical_m_s", "time_s", "position_m")


@dataclass(frozen=True)
class Hops:
    """The flights that are hops, and what was measured of them. Each table has a row for each flight."""

    flights: Flights
    curves: Curves
    liftoffs: pd.DataFrame
    impacts: pd.DataFrame
    splash: Splash
    marks: pd.DataFrame  # as `Splash.marks`
    wind: Wind | None
    table: pd.DataFrame


def hops(
    tracks: Any,
    fps: float | None = None,
    pixel_size: Any = None,
    *,
    frame_interval: float | None = None,
    recording: Recording | None = None,
    settings: SaltationSettings | None = None,
    progress: Progress = silent,
    **changes: Any,
) -> pd.DataFrame:
    """Measure each hop's lift-off, top and impact, and say where it came from and how far it went.

    Parameters
    ----------
    tracks : DataFrame or (N, 4) ndarray
        Rows of track_id, frame, y and x, in pixels.
    fps : float, optional
        Frames a second, as filmed. This and the next two override the recording, and are needed if it lacks them.
    pixel_size : float or (float, float), optional
        In metres, as one number or as (height, width).
    frame_interval : float, optional
        Seconds from one frame to the next, in place of `fps`.
    recording : Recording, optional
        What the tracks came from, in place of the one that the table carries.
    settings : SaltationSettings, optional
    progress : callable, optional
    **changes
        Any field of `SaltationSettings`. `bed` is needed if the recording has none.

    Returns
    -------
    DataFrame
        A row for each hop, in SI units. Angles run from 0° (downwind) to 180°. What was not filmed is NaN, except in
        `full_length_m` and `full_height_m`, which the drag law completes.

    Examples
    --------
    >>> t = np.arange(1, 40)
    >>> hop = pd.DataFrame({"track_id": 0, "frame": t, "y": 100 - 2 * t + t**2 / 20, "x": 2.0 * t})
    >>> ns.hops(hop, fps=1000, pixel_size=1e-4, bed=100).liftoff_angle_deg.round().tolist()
    [45.0]
    """
    progress("Measuring hops", 0, 0)
    return measure_hops(flights_of(tracks, fps, pixel_size, frame_interval, recording, settings, changes)).table


def measure_hops(flights: Flights) -> Hops:
    # Two points of a double-frame pair show nothing of a hop's ends.
    flights = flights.only((flights.motion == "hop") & (flights.pair_interval is None))
    curves = Curves(flights)
    liftoffs, impacts = curves.end(LIFTOFF), curves.end(IMPACT)
    splash, wind = find_splashes(flights, impacts, liftoffs), fit_wind(curves)
    marks, bounces = splash.marks(), curves.bounces()
    whole = np.where(bounces, np.nan, 1.0)
    top, ground = curves.top()
    ground = liftoffs["ground_m"].fillna(pd.Series(ground))
    length, height = whole * (impacts["position_m"] - liftoffs["position_m"]), whole * (top - ground)
    flown_length, flown_height = _flown_on(curves, wind, liftoffs, bounces)
    origin = pd.Series("unexplained", liftoffs.index).where(liftoffs["time_s"].notna())
    origin.loc[marks.index] = np.where(marks["rebound"], "rebound", "ejected")
    columns = {
        "track_id": flights.track_id,
        **{f"liftoff_{name}": liftoffs[name] for name in _END_COLUMNS},
        **{f"impact_{name}": impacts[name] for name in _END_COLUMNS},
        "hop_height_m": height.where(height > 0),
        "hop_length_m": length,
        "hop_duration_s": whole * (impacts["time_s"] - liftoffs["time_s"]),
        "first_frame": flights.frame[flights.first].astype(np.int64),
        "last_frame": flights.frame[flights.stop - 1].astype(np.int64),
        "points": curves.stop - curves.first,
        "full_height_m": height.fillna(flown_height).where(liftoffs["time_s"].notna()),
        "full_length_m": length.fillna(flown_length),
        "origin": origin,
        "origin_track_id": track_ids(flights, marks["impact"].reindex(liftoffs.index, fill_value=-1)),
        "diameter_m": flights.own_diameter,
    }
    return Hops(flights, curves, liftoffs, impacts, splash, marks, wind, flights.table(columns))


def track_ids(flights: Flights, rows: pd.Series) -> Any:
    """The numbers of these flights, and nothing for a row of -1."""
    return pd.Series(flights.track_id).convert_dtypes().reindex(rows).array


def _flown_on(
    curves: Curves, wind: Wind | None, liftoffs: pd.DataFrame, bounces: np.ndarray
) -> tuple[pd.Series, pd.Series]:
    """The length and height of each filmed lift-off's hop, flown on from where its grain was last seen."""
    flights, (landing, top) = curves.flights, np.full((2, len(liftoffs)), np.nan)
    if wind and wind.fits:
        rows = np.flatnonzero(liftoffs["time_s"].notna())
        # The last points of a track that bounces belong to a later hop.
        (_, *early), (_, *late) = curves.state_near[LIFTOFF], curves.state_near[IMPACT]
        place, velocity = np.where(bounces[:, None], early, late)[:, rows]
        landing[rows], top[rows] = fly_to_bed(wind, flights, place, velocity, flights.frame[flights.stop[rows] - 1])
        top = np.where(bounces, top, np.maximum(top, curves.place[curves.highest, UP]))
    return landing - liftoffs["position_m"], top - liftoffs["ground_m"]
