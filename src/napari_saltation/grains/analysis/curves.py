"""Curves through each hop's points, which give its lift-off, its top and its impact."""

import numpy as np
import pandas as pd

from napari_saltation.core import parabolas
from napari_saltation.core.motion import highest_rows
from napari_saltation.grains.analysis.acceleration import learn_acceleration, sample_stretches
from napari_saltation.grains.analysis.batches import per_flight
from napari_saltation.grains.analysis.flights import FEWEST_POINTS, Flights
from napari_saltation.grains.analysis.view import ALONG, UP

FEWEST_FITTED = 7  # With fewer points, a parabola cannot outvote one bad position.
STILLEST_PX = 0.1  # No track's jitter is taken to be less, so that a level track never counts as rising.
FURTHEST_REACH = 3.0  # A parabola is followed to the bed for at most this many times the span of its fit.
LIFTOFF, IMPACT = -1, 1  # The way in time from a flight's points to each end.


def points_in_fit_time(flights: Flights) -> np.ndarray:
    """How many of each flight's points a curve is fitted to. Where frames were dropped, fewer fill the time."""
    ends = np.array([flights.first, flights.stop - 1])
    exposures = np.ptp(flights.filmed.times.exposures_before(flights.frame[ends]), axis=0)
    spacing = np.ptp(flights.time[ends], axis=0) / np.maximum(exposures, 1) * flights.filmed.stride
    points = np.rint(flights.settings.fit_time / flights.interval / np.maximum(spacing, 1e-9))
    return np.clip(points, FEWEST_FITTED, np.iinfo(np.int32).max).astype(np.int64)


class Curves:
    """Parabolas through the detected points of every flight, in metres and frames."""

    def __init__(self, flights: Flights) -> None:
        self.flights = flights
        # Bridged points came from a fit themselves, and count only where a track has little else.
        lengths = flights.stop - flights.first
        detected = np.add.reduceat(~flights.bridged, flights.first, dtype=np.int64)
        counts = np.where(detected < FEWEST_POINTS, lengths, detected)
        used = np.flatnonzero(~flights.bridged | np.repeat(detected < FEWEST_POINTS, lengths))
        self.time, self.place, self.height = (
            each.take(used, axis=0) for each in (flights.time, flights.place, flights.height)
        )
        self.own = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
        self.stop = counts.cumsum()
        self.first = self.stop - counts
        window = points_in_fit_time(flights)
        self.window = np.minimum(window, counts)
        points = int(np.median(window)) if len(window) else FEWEST_FITTED
        self.stretches = sample_stretches(self.time, self.place, self.own, points)
        self.usual = learn_acceleration(self.stretches, self.time, self.place, self.own, points, flights.near_bed)
        self.airborne = per_flight(self.first, self.stop, self._outruns_jitter)
        self.highest = per_flight(self.first, self.stop, self._highest)
        self._at_end = {way: self._fit(self._window_at(way), self._row_at(way)) for way in (LIFTOFF, IMPACT)}
        self.state_near = {way: self._state_near(way) for way in (LIFTOFF, IMPACT)}

    def _outruns_jitter(self, rows: slice, first: np.ndarray, stop: np.ndarray) -> np.ndarray:
        """Whether a track's height changes by more than noise, so that it has a direction to be followed in."""
        heights, own, counts, step = self.height[rows], self.own[rows], stop - first, np.diff(self.time[rows])
        before, after = step[:-1], step[1:]
        inner = own[2:] == own[:-2]
        in_line = (heights[:-2] * after + heights[2:] * before) / np.where(inner, before + after, 1)
        squares = np.add.reduceat(np.append(inner * (heights[1:-1] - in_line) ** 2, (0, 0)), first)
        jitter = np.maximum(np.sqrt(squares / np.maximum(counts - 2, 1) / 1.5), STILLEST_PX * self.flights.view.pixel)
        mean = np.repeat(np.add.reduceat(heights, first) / counts, counts)
        return np.add.reduceat((heights - mean) ** 2, first) > (counts - 1) * (2 * jitter) ** 2

    def _highest(self, rows: slice, first: np.ndarray, stop: np.ndarray) -> np.ndarray:
        return rows.start + highest_rows(self.place[rows, UP], first, stop)

    def _fit(self, first: np.ndarray, row: np.ndarray) -> np.ndarray:
        """Position, velocity and acceleration at `row`, of the curves through the windows from `first`."""
        stop = first + self.window
        travel = (self.place[stop - 1] - self.place[first]) / (self.time[stop - 1] - self.time[first])[:, None]
        expected = self.usual.at(self.place[first + self.window // 2, UP], travel)
        usual = np.stack([expected, np.broadcast_to(self.usual.trust, expected.shape)], axis=1)
        return parabolas.fit(self.time, self.place, first, stop, self.time[row], usual).transpose(1, 0, 2)

    def _window_at(self, way: int) -> np.ndarray:
        return self.first if way == LIFTOFF else self.stop - self.window

    def _row_at(self, way: int) -> np.ndarray:
        return self.first if way == LIFTOFF else self.stop - 1

    def _state_near(self, way: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Seconds, place and m/s in the middle of each flight's first or last window, where they are known best."""
        row = self._window_at(way) + self.window // 2
        place, velocity, acceleration = self._at_end[way]
        dt = (self.time[row] - self.time[self._row_at(way)])[:, None]
        place, velocity = place + dt * (velocity + dt * acceleration / 2), velocity + dt * acceleration
        return self.time[row] * self.flights.interval, place, velocity / self.flights.interval

    def _ground(self, along: np.ndarray, row: np.ndarray) -> np.ndarray:
        return self.flights.view.ground(along, self.flights.filmed.frame_at(self.time[row] * self.flights.interval))

    def end(self, way: int) -> pd.DataFrame:
        """Where the curve through each flight's first or last points meets the surface. NaN if that was not filmed."""
        flights, first, row = self.flights, self._window_at(way), self._row_at(way)
        place, velocity, acceleration = self._at_end[way]
        ground = self._ground(place[:, ALONG], row)
        height, span = place[:, UP] - ground, self.time[first + self.window - 1] - self.time[first]
        wait = np.ones(len(row))
        with np.errstate(invalid="ignore", divide="ignore"):
            for _ in range(3):  # The surface is taken as straight between the last point and the latest guess.
                wait = np.where(abs(wait) > 1e-3, wait, 1)
                swell = (self._ground(place[:, ALONG] + way * wait * velocity[:, ALONG], row) - ground) / wait
                sinking = swell - way * velocity[:, UP]
                at_bed = np.sqrt(sinking**2 - 2 * acceleration[:, UP] * height)
                wait = 2 * height / (sinking + at_bed)
        filmed = (abs(height) <= flights.near_bed + sinking) & (sinking > 0)
        filmed &= (abs(wait) <= FURTHEST_REACH * span) & self.airborne
        dt = np.where(filmed, way * wait, np.nan)

        # The parabola holds at its middle. Simpson's rule adds how the drag changes from there to the bed.
        times = np.linspace(-way * span / 2, dt, 3)[:, :, None]
        path = place + times * (velocity + acceleration * times / 2)
        speeds = velocity + acceleration * times
        middle, halfway, last = (self.usual.at(path[i, :, UP], speeds[i]) for i in range(3))
        change = (times[2] - times[0]) * (4 * halfway + last - 5 * middle) / 6
        along, up = (speeds[2] + change).T / flights.interval
        columns = {
            "speed_m_s": np.hypot(along, up),
            "angle_deg": np.degrees(np.arctan2(-way * up, along)),
            "horizontal_m_s": along,
            "vertical_m_s": -way * up,
            "time_s": (self.time[row] + dt) * flights.interval,
            "position_m": path[2, :, ALONG],
            "ground_m": path[2, :, UP],
            "closing_m_s": at_bed / flights.interval,
            "last_seen_m": height,
        }
        return pd.DataFrame(columns)

    def top(self) -> tuple[np.ndarray, np.ndarray]:
        """How high each flight turned, if it was seen on both sides of the turn, and the ground below it."""
        ups, row = self.place[:, UP], self.highest
        first = np.clip(row - self.window // 2, self.first, self.stop - self.window)
        place, velocity, acceleration = self._fit(first, row)[:, :, UP]
        with np.errstate(invalid="ignore", divide="ignore"):
            dt = -velocity / acceleration
            top = place + velocity * dt / 2
        when = self.time[row] + dt
        inside = (when > self.time[first]) & (when < self.time[first + self.window - 1])
        fell = top - np.minimum(ups[self.first], ups[self.stop - 1]) > self.flights.view.pixel
        return np.where(inside & fell & self.airborne & (acceleration < 0), top, np.nan), ups[row] - self.height[row]

    def bounces(self) -> np.ndarray:
        """Whether a track touches the bed on its way, as one from another linker may: then it is two hops."""
        return per_flight(self.first, self.stop, self._dips)

    def _dips(self, rows: slice, first: np.ndarray, stop: np.ndarray) -> np.ndarray:
        near_bed = self.flights.near_bed
        # Each flight is lifted clear of the one before, so that one running maximum serves them all.
        ups, lift = self.place[rows, UP], np.repeat(np.arange(len(first)), stop - first)
        lift = lift * (ups.max(initial=0) - ups.min(initial=0))
        earlier, later = (
            np.maximum.accumulate(ups + lift) - lift,
            np.maximum.accumulate((ups - lift)[::-1])[::-1] + lift,
        )
        dips = (self.height[rows] < near_bed) & (np.minimum(earlier, later) - ups > near_bed / 3)
        return np.logical_or.reduceat(dips, first)
