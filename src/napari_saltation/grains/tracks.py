"""The table of tracks: checking one, and building one from detections with track numbers."""

import copy
from typing import Any

import numpy as np
import pandas as pd

from napari_saltation.errors import InputError
from napari_saltation.grains.bed import Bed
from napari_saltation.grains.physics import curves
from napari_saltation.io.frame_times import FrameTimes
from napari_saltation.io.points import as_points

BRIDGE_POINTS = 5  # fitted on each side of a gap
UPSIDE_DOWN = 0.95  # the share of points below the bed that shows that the camera was upside down
FEWEST_TO_JUDGE = 100  # points, before their spread says what unit they are in


def as_tracks(tracks: Any) -> pd.DataFrame:
    """A checked table sorted by track and frame, from a table or from a Tracks layer's (N, 4) array."""
    if isinstance(tracks, np.ndarray) and tracks.shape[1:] == (4,):
        tracks = pd.DataFrame(tracks, columns=["track_id", "frame", "y", "x"])
    table = as_points(tracks, "tracks")
    if "track_id" not in table:
        raise InputError("These points have no track_id. Link them into trajectories first.")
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
            "Give each grain a track_id of its own, and keep different movies in different tables."
        )
    return table.iloc[order]


def check_in_pixels(table: pd.DataFrame) -> None:
    """Refuse positions that were converted after detection: the bed and sizes recorded with them were not."""
    movie = table.attrs.get("movie")
    if not movie or len(table) < FEWEST_TO_JUDGE:
        return
    reach = np.maximum(table["y"].to_numpy() / movie["height"], table["x"].to_numpy() / movie["width"])
    has_region = table.attrs.get("settings", {}).get("detect", {}).get("region")
    if (reach > 1).mean() > 0.5 or reach.max() < (1 / 100 if has_region else 1 / 6):
        raise InputError(
            f"These positions reach y {table['y'].max():.3g} and x {table['x'].max():.3g}, but the table records a "
            f"movie of {movie['height']} × {movie['width']} px, with its bed and grain size in pixels. Leave y and x "
            "in pixels: the results come in metres. Or drop that record: clear `attrs`, or delete a CSV file's "
            "last column."
        )


def bed_under(line: Any, y: np.ndarray, x: np.ndarray) -> Bed:
    """The bed, facing up the image. Resting grains may well put most points below it, and must not turn it over."""
    bed = Bed.of(line)
    if abs(bed.y1 - bed.y0) > abs(bed.x1 - bed.x0):  # the camera lay on its side
        return bed.facing(y, x)
    bed = bed if bed.x1 > bed.x0 else bed.reversed()
    return bed.reversed() if (bed.height(y, x) < 0).sum() > UPSIDE_DOWN * len(y) else bed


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
    at, velocity, acceleration = curves.fit(time, place, first, stop, time[gaps]).transpose(1, 0, 2)
    gap = np.repeat(np.arange(len(gaps)), skipped)
    new_frame = frame[gaps[gap]] + np.arange(len(gap)) - (skipped.cumsum() - skipped)[gap] + 1
    filmed = ~np.isin(new_frame, times.repeats)
    gap, new_frame = gap[filmed], new_frame[filmed]
    dt = (times.at(new_frame) - time[gaps[gap]])[:, None]
    return gaps[gap], new_frame, at[gap] + dt * velocity[gap] + dt**2 * acceleration[gap] / 2


def assemble(
    grains: pd.DataFrame,
    rows: np.ndarray,
    track: np.ndarray,
    frame: np.ndarray,
    place: np.ndarray,
    in_trajectory: np.ndarray,
    times: FrameTimes,
) -> pd.DataFrame:
    """These rows of `grains`, already in order of track and frame, with their trajectories' gaps bridged."""
    linked = np.flatnonzero(in_trajectory)
    after, new_frame, new_place = bridge(track[linked], frame[linked], place[linked], times)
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
    for name in grains.columns.difference(list(columns), sort=False):
        columns[name] = grains[name].array.take(source, allow_fill=True)
    table = pd.DataFrame(columns, copy=False)
    times.stamp(table)
    table.attrs = copy.deepcopy(grains.attrs)
    return table


def summary(tracks: pd.DataFrame) -> str:
    linked, bridged = flag(tracks, "in_trajectory", True), flag(tracks, "bridged", False)
    return (
        f"{tracks['track_id'][linked].nunique():,} trajectories hold {(linked & ~bridged).sum():,} of "
        f"{(~bridged).sum():,} detections, with {bridged.sum():,} points bridged"
    )
