"""The one table of tracks, for grains and filaments alike.

It has a row for each track and frame, sorted by both, with the columns `track_id`, `frame`, `y` and `x`. A `bridged`
row was filled in where the object went unseen. A row that is not `in_trajectory` is kept but never measured. Tables
from other programs may lack these two flags, and any further columns are carried along.
"""

from typing import Any

import numpy as np
import pandas as pd

from napari_saltation.core import parabolas
from napari_saltation.core.errors import InputError
from napari_saltation.core.frame_times import FrameTimes
from napari_saltation.core.points import as_points

BRIDGE_POINTS = 5
"""A gap is bridged by a parabola through at least this many points on each side."""
ALONG_PATH = "along_px"
"""The column of a filament's distance along its path. Its origin and direction belong to one track."""
MOTION = "motion"
"""The column that classes a grain's trajectory as rest, creep or hop. It is empty for rows in no trajectory."""
SHAKE = ["shake_y_px", "shake_x_px"]
"""The columns of how far the camera's shake displaced a row's frame. A table from a steady camera lacks them."""


def as_tracks(tracks: Any) -> pd.DataFrame:
    """A checked table sorted by track and frame, from a table or from a Tracks layer's (N, 4) array."""
    if isinstance(tracks, np.ndarray) and tracks.shape[1:] == (4,):
        tracks = pd.DataFrame(tracks, columns=["track_id", "frame", "y", "x"])
    table = as_points(tracks, "tracks")
    if "track_id" not in table:
        raise InputError("These points have no track_id. Link the grains, or follow the filaments, first.")
    if table["track_id"].isna().any():
        table = table[table["track_id"].notna()]  # as TrackMate exports the spots in no track
    track, frame = pd.factorize(table["track_id"], sort=True)[0], table["frame"].to_numpy()
    key = track * 2**31 + frame
    if (key[1:] > key[:-1]).all():
        return table
    order = np.argsort(key)
    if (twice := np.flatnonzero(np.diff(key[order]) == 0)).size:
        row = order[twice[0]]
        raise InputError(
            f"Track {table['track_id'].iloc[row]} has two points in frame {frame[row]}. "
            "Give each object a track_id of its own, and keep different movies in different tables."
        )
    return table.iloc[order]


def flag(table: pd.DataFrame, name: str, default: bool) -> np.ndarray:
    """A yes-or-no column, which a table from elsewhere may lack."""
    if name not in table:
        return np.full(len(table), default)
    column = table[name]
    if column.dtype != bool and len(odd := column[column.notna() & ~column.isin([0, 1])]):
        raise InputError(f"The {name} column holds {odd.iloc[0]!r:.40}. It may hold only true and false, or 1 and 0.")
    return column.to_numpy(bool, na_value=default)


def with_flags(tracks: pd.DataFrame) -> pd.DataFrame:
    return tracks.assign(bridged=flag(tracks, "bridged", False), in_trajectory=flag(tracks, "in_trajectory", True))


def without_deleted(tracks: pd.DataFrame) -> pd.DataFrame:
    return tracks[flag(tracks, "in_trajectory", True)]


def shake_at(table: pd.DataFrame, frames: np.ndarray) -> np.ndarray:
    """(N, 2) of the camera's displacement in these frames. It is interpolated for those of which no row says."""
    shake = np.zeros((len(frames), 2))
    for axis, name in enumerate(SHAKE):
        if name in table:
            values = pd.to_numeric(table[name], errors="coerce").to_numpy(float, na_value=np.nan)
            known = pd.Series(values, table["frame"].to_numpy())[np.isfinite(values)].groupby(level=0).first()
            if len(known):
                shake[:, axis] = np.interp(frames, known.index, known.to_numpy())
    return shake


def steadied(table: pd.DataFrame) -> np.ndarray:
    """(N, 2) of y and x as a steady camera would have seen them. The bed is in these coordinates."""
    place = np.column_stack([table[name].to_numpy(float) for name in ("y", "x")])
    return place - shake_at(table, table["frame"].to_numpy()) if table.columns.isin(SHAKE).any() else place


def runs(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first and stop row of each run of equal values."""
    edges = np.flatnonzero(np.r_[len(values) > 0, values[1:] != values[:-1], len(values) > 0])
    return edges[:-1], edges[1:]


def frame_stride(frame: np.ndarray) -> int:
    """3 if only every third frame has points, and so on."""
    return int(np.gcd.reduce(np.diff(frame).astype(np.int64))) or 1


def bridge(
    track: np.ndarray, frame: np.ndarray, place: np.ndarray, times: FrameTimes
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each frame that a track skips: the row before the gap, the frame, and the fitted (y, x).

    The rows are sorted by track, then frame.
    """
    skipped = np.where(track[1:] == track[:-1], np.diff(frame) - 1, 0)
    gaps, time = np.flatnonzero(skipped), times.at(frame)
    skipped = skipped[gaps]
    first, stop = runs(track)
    own = np.searchsorted(stop, gaps, "right")
    side = BRIDGE_POINTS + skipped // 2
    first, stop = np.maximum(gaps + 1 - side, first[own]), np.minimum(gaps + 1 + side, stop[own])
    at, velocity, acceleration = parabolas.fit(time, place, first, stop, time[gaps]).transpose(1, 0, 2)
    gap = np.repeat(np.arange(len(gaps)), skipped)
    new_frame = frame[gaps[gap]] + np.arange(len(gap)) - (skipped.cumsum() - skipped)[gap] + 1
    filmed = ~np.isin(new_frame, times.repeats)
    gap, new_frame = gap[filmed], new_frame[filmed]
    dt = (times.at(new_frame) - time[gaps[gap]])[:, None]
    return gaps[gap], new_frame, at[gap] + dt * velocity[gap] + dt**2 * acceleration[gap] / 2


def assemble(
    points: pd.DataFrame,
    rows: np.ndarray,
    track: np.ndarray,
    frame: np.ndarray,
    place: np.ndarray,
    in_trajectory: np.ndarray,
    times: FrameTimes,
) -> pd.DataFrame:
    """These rows of `points`, already in order of track and frame, with their trajectories' gaps bridged."""
    linked = np.flatnonzero(in_trajectory)
    steady = place.take(linked, axis=0) - shake_at(points, frame[linked])
    after, new_frame, new_place = bridge(track[linked], frame[linked], steady, times)
    new_shake = shake_at(points, new_frame)
    new_place += new_shake
    after = linked[after]
    source = np.insert(rows, after + 1, -1)
    columns = {
        "track_id": np.insert(track, after + 1, track[after]),
        "frame": np.insert(frame, after + 1, new_frame),
        "y": np.insert(place[:, 0], after + 1, new_place[:, 0]),
        "x": np.insert(place[:, 1], after + 1, new_place[:, 1]),
        "bridged": source < 0,
        "in_trajectory": np.insert(in_trajectory, after + 1, True),
    }
    for name in points.columns.difference(list(columns), sort=False):
        columns[name] = points[name].array.take(source, allow_fill=True)
    if MOTION in points:
        own = np.where(columns["in_trajectory"], np.insert(rows, after + 1, rows[after]), -1)
        columns[MOTION] = points[MOTION].array.take(own, allow_fill=True)
    for name, shake in zip(SHAKE, new_shake.T, strict=True):
        if name in points:
            columns[name] = np.insert(
                pd.to_numeric(points[name], errors="coerce").to_numpy(float)[rows], after + 1, shake
            )
    table = pd.DataFrame(columns, copy=False)
    times.stamp(table)
    return table
