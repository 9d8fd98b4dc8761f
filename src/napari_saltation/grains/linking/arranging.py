"""Arrange a table's detections for linking."""

import numpy as np
import pandas as pd

from napari_saltation.core.bed import Surface
from napari_saltation.core.frame_times import FrameTimes
from napari_saltation.core.tracks import flag, steadied
from napari_saltation.grains.linking.points import Points, arrange, searching_order, select
from napari_saltation.grains.linking.repeats import retimed_for_repeats

MOST_NOISE_RATIO = 10  # However faint a detection is, its position is at most this much noisier than a typical one.


def arranged(grains: pd.DataFrame) -> tuple[np.ndarray, Points, FrameTimes]:
    """The rows to link in searching order, their points, and the frames' times.

    Left out are rows that an earlier linking added, and rows that are there twice.
    """
    frame, (y, x) = grains["frame"].to_numpy(), steadied(grains).T
    rows = np.flatnonzero(~flag(grains, "bridged", False))
    rows = rows[searching_order(frame[rows], y[rows], x[rows])]
    again = np.flatnonzero(np.diff(x[rows]) == 0)
    again = again[(y[rows[again]] == y[rows[again + 1]]) & (frame[rows[again]] == frame[rows[again + 1]])]
    rows = np.delete(rows, again + 1)
    faintness = np.ones(len(rows))
    if "snr" in grains:
        snr = pd.to_numeric(grains["snr"], errors="coerce").to_numpy(float, na_value=np.nan)[rows]
        if (known := np.isfinite(snr) & (snr > 0)).any():
            faintness[known] = np.minimum(np.median(snr[known]) / snr[known], MOST_NOISE_RATIO) ** 2
    times = FrameTimes.of_table(grains)
    return rows, arrange(frame[rows], times.at(frame[rows]), y[rows], x[rows], faintness), times


def without_repeats(points: Points, times: FrameTimes) -> tuple[np.ndarray | slice, Points, FrameTimes]:
    """Which points are in frames that repeat no other, those points with their frames renumbered, and the times."""
    if not len(times.repeats):
        times = retimed_for_repeats(points) or times
    if not len(times.repeats):
        return slice(None), points, times
    kept = ~np.isin(points.frame, times.repeats)
    points = points._replace(frame=times.exposures_before(points.frame), time=times.at(points.frame))
    return kept, select(points, kept), times


def renumbered(surface: Surface, frame: np.ndarray, filmed: np.ndarray) -> Surface:
    """The surface by the linker's frame numbers. A bed changes slowly, so they may be taken as evenly spread."""
    pace, (per_frame, offset) = float((filmed[-1] - filmed[0]) / max(frame[-1] - frame[0], 1)), surface.row_of
    return surface._replace(row_of=(per_frame * pace, offset + per_frame * float(filmed[0] - pace * frame[0])))
