"""Measure each flight: its lift-off, its top and its impact."""

from typing import Any

import numpy as np
import pandas as pd

from napari_saltation.core import parabolas
from napari_saltation.core.progress import Progress, silent
from napari_saltation.core.recording import Recording
from napari_saltation.grains.analysis.drag import learn_drag
from napari_saltation.grains.analysis.flights import ALONG, FEWEST_POINTS, UP, Flights, flights_of
from napari_saltation.grains.analysis.settings import SaltationSettings

FEWEST_FITTED = 7  # With fewer points, a parabola cannot outvote one bad position.
STILLEST_PX = 0.1  # No track's jitter is taken to be less, so that a resting grain never counts as airborne.
FURTHEST_REACH = 3.0  # A parabola is followed to the bed for at most this many times the span of its fit.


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
    """Measure each flight's lift-off, top and impact.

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
        A row for each trajectory, in SI units. Angles run from 0° (downwind) to 180°. What was not filmed is NaN.

    Examples
    --------
    >>> t = np.arange(1, 40)
    >>> hop = pd.DataFrame({"track_id": 0, "frame": t, "y": 100 - 2 * t + t**2 / 20, "x": 2.0 * t})
    >>> ns.hops(hop, fps=1000, pixel_size=1e-4, bed=100).liftoff_angle_deg.round().tolist()
    [45.0]
    """
    recording = (recording or Recording.of(tracks)).calibrated(fps, pixel_size, frame_interval)
    progress("Measuring hops", 0, 0)
    return measure_hops(flights_of(tracks, recording, SaltationSettings.of(settings, **changes)))


def measure_hops(flights: Flights) -> pd.DataFrame:
    fitter = _Fitter(flights)
    first_frame, last_frame = flights.frame[flights.first], flights.frame[flights.stop - 1]
    liftoff, impact = fitter.end("liftoff"), fitter.end("impact")
    whole = np.where(fitter.bounces(), np.nan, 1.0)
    columns = {
        "track_id": flights.track_id,
        **liftoff,
        **impact,
        "hop_height_m": whole * fitter.top(),
        "hop_length_m": whole * (impact["impact_position_m"] - liftoff["liftoff_position_m"]),
        "hop_duration_s": whole * (impact["impact_time_s"] - liftoff["liftoff_time_s"]),
        "first_frame": first_frame.astype(np.int64),
        "last_frame": last_frame.astype(np.int64),
        "points": fitter.stop - fitter.first,
    }
    return flights.table(columns)


class _Fitter:
    """Curves through the detected points of every flight, in metres and frames."""

    def __init__(self, flights: Flights) -> None:
        self.flights = flights
        own = np.repeat(np.arange(len(flights.first)), flights.stop - flights.first)
        # Bridged points came from a fit themselves, and count only where a track has little else.
        detected = np.bincount(own, ~flights.bridged)
        used = ~flights.bridged | (detected < FEWEST_POINTS)[own]
        self.own, self.time, self.place = own[used], flights.time[used], flights.place[used]
        counts = np.bincount(self.own)
        self.stop = counts.cumsum()
        self.first = self.stop - counts
        # Where frames were dropped or slowed, fewer points fill the fit time.
        ends = np.array([flights.first, flights.stop - 1])
        spacing = np.ptp(flights.time[ends], axis=0) / np.ptp(
            flights.times.exposures_before(flights.frame[ends]), axis=0
        )
        window = np.maximum(np.rint(flights.settings.fit_time / flights.interval / spacing).astype(int), FEWEST_FITTED)
        self.window = np.minimum(window, counts)
        usual_window = int(np.median(window)) if len(window) else FEWEST_FITTED
        self.drag = learn_drag(self.time, self.place, self.own, usual_window, flights.near_bed)
        self.airborne = self._outruns_jitter()

    def _outruns_jitter(self) -> np.ndarray:
        """Whether a track's height changes by more than noise: a grain that lies or rolls makes no hop."""
        heights, counts = self.place[:, UP], self.stop - self.first
        inner = self.own[2:] == self.own[:-2]
        before, after = np.diff(self.time)[:-1][inner], np.diff(self.time)[1:][inner]
        in_line = (heights[:-2][inner] * after + heights[2:][inner] * before) / (before + after)
        squares = np.bincount(self.own[2:][inner], (heights[1:-1][inner] - in_line) ** 2, len(counts))
        jitter = np.maximum(np.sqrt(squares / (counts - 2) / 1.5), STILLEST_PX * self.flights.pixel)
        return pd.Series(heights).groupby(self.own).std().to_numpy() > 2 * jitter

    def _fit(self, first: np.ndarray, row: np.ndarray) -> np.ndarray:
        """Position, velocity and acceleration at `row`, of the curves through the windows from `first`."""
        stop = first + self.window
        travel = (self.place[stop - 1] - self.place[first]) / (self.time[stop - 1] - self.time[first])[:, None]
        expected = self.drag.acceleration(self.place[first + self.window // 2, UP], travel)
        usual = np.stack([expected, np.broadcast_to(self.drag.trust, expected.shape)], axis=1)
        return parabolas.fit(self.time, self.place, first, stop, self.time[row], usual).transpose(1, 0, 2)

    def end(self, name: str) -> dict[str, np.ndarray]:
        """Where the curve through a flight's first or last points meets the bed, if it came near it."""
        way, row = (-1, self.first) if name == "liftoff" else (1, self.stop - 1)
        first = self.first if name == "liftoff" else self.stop - self.window
        place, velocity, acceleration = self._fit(first, row)
        height, sinking = place[:, UP], -way * velocity[:, UP]
        with np.errstate(invalid="ignore", divide="ignore"):
            at_bed = np.sqrt(sinking**2 - 2 * acceleration[:, UP] * height)
            wait = 2 * height / (sinking + at_bed)
        span = self.time[first + self.window - 1] - self.time[first]
        filmed = (abs(height) <= self.flights.near_bed + sinking) & (sinking > 0)
        filmed &= (abs(wait) <= FURTHEST_REACH * span) & self.airborne
        dt = np.where(filmed, way * wait, np.nan)

        # The parabola holds at its middle. Simpson's rule adds how the drag changes from there to the bed.
        times = np.linspace(-way * span / 2, dt, 3)[:, :, None]
        path = place + times * (velocity + acceleration * times / 2)
        speeds = velocity + acceleration * times
        middle, halfway, last = (self.drag.acceleration(path[i, :, UP], speeds[i]) for i in range(3))
        change = (times[2] - times[0]) * (4 * halfway + last - 5 * middle) / 6
        along, up = (speeds[2] + change).T / self.flights.interval
        return {
            f"{name}_speed_m_s": np.hypot(along, up),
            f"{name}_angle_deg": np.degrees(np.arctan2(abs(up), along)),
            f"{name}_horizontal_m_s": along,
            f"{name}_vertical_m_s": abs(up),
            f"{name}_time_s": (self.time[row] + dt) * self.flights.interval,
            f"{name}_position_m": path[2, :, ALONG],
        }

    def top(self) -> np.ndarray:
        """The height at which a flight turned, if it was seen both rising to there and falling from there."""
        heights = self.place[:, UP]
        row = pd.Series(heights).groupby(self.own).idxmax().to_numpy(np.int64)
        first = np.clip(row - self.window // 2, self.first, self.stop - self.window)
        place, velocity, acceleration = self._fit(first, row)[:, :, UP]
        with np.errstate(invalid="ignore", divide="ignore"):
            dt = -velocity / acceleration
            top = place + velocity * dt / 2
        when = self.time[row] + dt
        inside = (when > self.time[first]) & (when < self.time[first + self.window - 1])
        fell = top - np.minimum(heights[self.first], heights[self.stop - 1]) > self.flights.pixel
        return np.where(inside & fell & self.airborne & (acceleration < 0) & (top > 0), top, np.nan)

    def bounces(self) -> np.ndarray:
        """Whether a track touches the bed on its way, as one from another linker may: then it is two hops."""
        heights = self.place[:, UP]
        earlier = pd.Series(heights).groupby(self.own).cummax().to_numpy()
        later = pd.Series(heights[::-1]).groupby(self.own[::-1]).cummax().to_numpy()[::-1]
        dips = (heights < self.flights.near_bed) & (np.minimum(earlier, later) - heights > self.flights.near_bed / 3)
        return np.bincount(self.own, dips, len(self.first)) > 0
