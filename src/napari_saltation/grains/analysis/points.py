"""Each point's velocity and acceleration."""

import numpy as np
import pandas as pd

from napari_saltation.core import parabolas
from napari_saltation.core.progress import Progress
from napari_saltation.grains.analysis.batches import whole_flights
from napari_saltation.grains.analysis.curves import points_in_fit_time
from napari_saltation.grains.analysis.flights import FEWEST_POINTS, Flights
from napari_saltation.grains.analysis.view import ALONG, UP

VELOCITY_POINTS = 5  # A parabola through this many points gives each point's velocity.


def velocities(flights: Flights, progress: Progress) -> np.ndarray:
    """At every point, in m/s, from the curve through it and its neighbours."""
    if flights.pair_interval:
        return ((flights.place[flights.stop - 1] - flights.place[flights.first]) / flights.pair_interval)[flights.own]
    velocity = np.empty_like(flights.place)
    for rows, _, stop in whole_flights(flights.first, flights.stop):
        progress("Measuring velocities", rows.start, len(velocity))
        place, even = flights.place[rows], np.diff(flights.time[rows], append=np.inf) == 1
        even[stop - 1] = False
        # Between evenly spaced points that parabola's slope is Savitzky and Golay's filter, which needs no fit.
        velocity[rows][2:-2] = (2 * (place[4:] - place[:-4]) + place[3:-1] - place[1:-3]) / (10 * flights.interval)
        filtered = np.zeros(len(even), bool)
        filtered[2:-2] = even[:-4] & even[1:-3] & even[2:-2] & even[3:-1]
        others = rows.start + np.flatnonzero(~filtered)
        velocity[others] = _fit_around(flights, others, VELOCITY_POINTS)[:, 1] / flights.interval
    return velocity


def accelerations(flights: Flights) -> np.ndarray:
    """At every point, in m/s². It changes slowly, so it is fitted twice in each fit time and interpolated between."""
    rows, points = np.arange(len(flights.own)), points_in_fit_time(flights)
    fitted = (rows - flights.first[flights.own]) % (points // 2)[flights.own] == 0
    fitted[flights.stop - 1] = True
    knots = np.flatnonzero(fitted)
    acceleration = np.full(flights.place.shape, np.nan, np.float32)
    if len(knots):
        values = _fit_around(flights, knots, points[flights.own[knots]])[:, 2] / flights.interval**2
        for axis in (ALONG, UP):
            acceleration[:, axis] = np.interp(rows, knots, values[:, axis])
    acceleration[(flights.stop - flights.first < FEWEST_POINTS)[flights.own]] = np.nan
    return acceleration


def _fit_around(flights: Flights, rows: np.ndarray, points: np.ndarray | int) -> np.ndarray:
    own = flights.own[rows]
    first = np.maximum(np.minimum(rows - points // 2, flights.stop[own] - points), flights.first[own])
    stop = np.minimum(first + points, flights.stop[own])
    return parabolas.fit(flights.time, flights.place, first, stop, flights.time[rows])


def points_table(flights: Flights, velocity: np.ndarray) -> pd.DataFrame:
    acceleration = accelerations(flights)
    # Single precision halves the memory of this table, which can have millions of rows.
    measured = {
        "position_m": flights.place[:, ALONG],
        "height_m": flights.height,
        "horizontal_m_s": velocity[:, ALONG],
        "vertical_m_s": velocity[:, UP],
        "horizontal_m_s2": acceleration[:, ALONG],
        "vertical_m_s2": acceleration[:, UP],
    }
    columns = {
        "track_id": flights.track_id[flights.own],
        "frame": flights.frame,
        "time_s": flights.time * flights.interval,
        "motion": flights.motion[flights.own],
    }
    return flights.table(columns | {name: values.astype(np.float32) for name, values in measured.items()})
