"""Class each track of a grain as rest, creep or hop."""

import numpy as np
import pandas as pd

from napari_saltation.core.bed import Bed
from napari_saltation.core.frame_times import FrameTimes
from napari_saltation.core.recording import Recording
from napari_saltation.core.tracks import MOTION, flag, runs, steadied

CLASSES = ("rest", "creep", "hop")
GRAVITY = 9.81  # m/s²
LOWEST_HOP = 2.0
"""In grain diameters. A grain that rises no higher stays among the bed's own grains, and creeps."""

_SLOWEST_THROW = 1.3  # A thrown grain reaches its top within this many times what gravity alone would take.
_JITTER_STEPS = 7  # The positions of a grain at rest scatter over four or five of their own mean steps.
_WIDEST_REST = 2.0  # In diameters. No jitter carries a grain's image further.
_STEADY_SHARE, _LEAST_ADVANCE = 0.7, 0.25  # A grain advances if it gains this share of its path, and of a diameter.
# A camera that is to show whole hops barely resolves a grain, and its view is hundreds of grains wide.
_USUAL_DIAMETER_PX, _GRAINS_ACROSS_VIEW = 2.3, 200
_VIEWS_PX = (100, 16_384)  # Points that reach further, or less far, are in some other unit.
# Where grains touch, the third neighbour is hardly further than the first. Among scattered ones it is twice as far.
_PACKED_RATIO = 1.25
_FEWEST_PACKED = 30
_SURFACE_STEP = 4  # In diameters. Each such stretch of a packed bed has a highest resting grain.


def classify_motion(
    tracks: pd.DataFrame, recording: Recording, *, diameter: float | None = None, lowest_hop: float = LOWEST_HOP
) -> pd.Categorical:
    """For each row of a table from `as_tracks`, whether its track is "rest", "creep" or a "hop".

    A track rests if it stays within a diameter, or within its own jitter, and makes no steady advance. One that moves
    is a hop if it comes more than `lowest_hop` diameters above the recording's bed, or is thrown that far up a ripple's
    flank, which only a calibrated recording can show. Otherwise it creeps. `diameter` is in the unit of y and x. Left
    out, it is the size of a grain's image, or is judged from the points.
    """
    codes = np.full(len(tracks), -1, np.int8)
    rows = np.flatnonzero(flag(tracks, "in_trajectory", True))
    if len(rows):
        frame, (y, x) = tracks["frame"].to_numpy()[rows], steadied(tracks).T.take(rows, axis=1)
        first, stop = runs(tracks["track_id"].to_numpy()[rows])
        contact = None if recording.bed and (diameter or recording.grain_size) else _contact_distance(frame, y, x)
        diameter = diameter or recording.grain_size or contact or _usual_diameter(max(np.ptp(y), np.ptp(x)))
        if bed := recording.bed and recording.bed.under(y, x):
            height = bed.height(y, x, frame)
        elif contact and (rests := _rests(y, x, first, stop, diameter)).any():
            height = _top_of_pile(y[first[rests]], x[first[rests]], x, _SURFACE_STEP * contact) - y
        else:
            height = y.max() - y
        time = FrameTimes.of_table(tracks).at(frame)
        of_tracks = motion_codes(y, x, time, height, first, stop, recording.updated(bed=bed), diameter, lowest_hop)
        codes[rows] = np.repeat(of_tracks, stop - first)
    return pd.Categorical.from_codes(codes, dtype=pd.CategoricalDtype(list(CLASSES)))


def motion_codes(
    y: np.ndarray,
    x: np.ndarray,
    time: np.ndarray,
    height: np.ndarray,
    first: np.ndarray,
    stop: np.ndarray,
    recording: Recording,
    diameter: float,
    lowest_hop: float,
) -> np.ndarray:
    """The index in `CLASSES` of each track, from rows `first` to `stop` of steadied pixels and of time in frames."""
    clearance, lowest = np.maximum.reduceat(height, first), lowest_hop * diameter
    hops = clearance > lowest
    bed, interval, pixel_m = recording.bed, recording.calibration.frame_interval_s, recording.calibration.pixel_m
    if bed and bed.relief and interval and pixel_m:
        # A ripple can rise under a thrown grain. One that rolls up it rises more slowly, and never leaves it.
        level = Bed(*bed.line).height(y, x)
        top = highest_rows(level, first, stop)
        climb, seconds = level[top] - level[first], (time[top] - time[first]) * interval
        thrown = GRAVITY * seconds**2 / 2 <= _SLOWEST_THROW**2 * climb * bed.metres_per_pixel(pixel_m)
        hops |= thrown & (height[first] + climb > lowest) & (clearance > lowest / 2)
    return np.where(_rests(y, x, first, stop, diameter), 0, 1 + hops)


def reclassified(tracks: pd.DataFrame) -> pd.DataFrame:
    """An edited table with its `motion` column, if it has one, brought up to date."""
    return tracks.assign(**{MOTION: classify_motion(tracks, Recording.of(tracks))}) if MOTION in tracks else tracks


def highest_rows(level: np.ndarray, first: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """The first row at which each track is at its highest."""
    tops = np.flatnonzero(level == np.repeat(np.maximum.reduceat(level, first), stop - first))
    return tops[np.searchsorted(tops, first)]


def _usual_diameter(extent: float) -> float:
    return _USUAL_DIAMETER_PX if _VIEWS_PX[0] <= extent <= _VIEWS_PX[1] else extent / _GRAINS_ACROSS_VIEW


def _rests(y: np.ndarray, x: np.ndarray, first: np.ndarray, stop: np.ndarray, diameter: float) -> np.ndarray:
    reach = np.hypot(*(np.maximum.reduceat(each, first) - np.minimum.reduceat(each, first) for each in (y, x)))
    travelled = np.r_[0, np.sqrt(np.diff(y) ** 2 + np.diff(x) ** 2).cumsum()]
    path, advance = travelled[stop - 1] - travelled[first], np.hypot(y[stop - 1] - y[first], x[stop - 1] - x[first])
    jitter = _JITTER_STEPS * path / np.maximum(stop - first - 1, 1)
    advances = advance > np.maximum(_STEADY_SHARE * path, _LEAST_ADVANCE * diameter)
    return (reach <= np.clip(jitter, diameter, _WIDEST_REST * diameter)) & ~advances


def _contact_distance(frame: np.ndarray, y: np.ndarray, x: np.ndarray) -> float | None:
    """The distance between neighbours, if the grains of a typical frame are packed so that they touch."""
    from scipy.spatial import KDTree

    shown = frame == frame[len(frame) // 2]
    if shown.sum() < _FEWEST_PACKED:
        return None
    places = np.column_stack([y[shown], x[shown]])
    first, third = np.median(KDTree(places).query(places, [2, 4])[0], axis=0)
    return float(first) if third < _PACKED_RATIO * first else None


def _top_of_pile(resting_y: np.ndarray, resting_x: np.ndarray, x: np.ndarray, step: float) -> np.ndarray:
    """The row, at each x, of the highest resting grains."""
    tops = pd.Series(resting_y).groupby(resting_x // step).min()
    return np.interp(x, (tops.index.to_numpy() + 0.5) * step, tops.to_numpy())
