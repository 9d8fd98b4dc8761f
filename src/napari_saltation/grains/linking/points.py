"""Detections arranged for searching: by frame, and within a frame by x."""

from typing import NamedTuple

import numpy as np

from napari_saltation.compiled import compiled


class Points(NamedTuple):
    frame: np.ndarray
    y: np.ndarray
    x: np.ndarray
    faintness: np.ndarray  # (typical SNR / SNR)², and 1 where the SNR is not known
    starts: np.ndarray  # the first row of each frame that has any, then the number of rows


def arrange(frame: np.ndarray, y: np.ndarray, x: np.ndarray, faintness: np.ndarray) -> Points:
    """From columns that are already in order."""
    starts = np.concatenate([[0], np.flatnonzero(np.diff(frame)) + 1, [len(frame)]])
    frame, y, x, faintness = (np.require(each, float, ["C", "W"]) for each in (frame, y, x, faintness))
    return Points(frame, y, x, faintness, starts)


def between(points: Points, first: int, stop: int) -> Points:
    """The points in rows first to stop."""
    return arrange(*(column[first:stop] for column in points[:4]))


@compiled
def first_at(x: np.ndarray, low: int, high: int, value: float) -> int:
    """The first row from low to high whose x is at least `value`."""
    count = high - low
    while count > 1:  # with no branch to mispredict
        half = count >> 1
        low += half * (x[low + half - 1] < value)
        count -= half
    return low + (count > 0 and x[low] < value)


@compiled
def nearest(
    y: np.ndarray, x: np.ndarray, low: int, high: int, at_y: float, at_x: float, within2: float, skip: int
) -> tuple[int, float]:
    """The nearest row from low to high other than `skip`, and its squared distance; -1 if none is within."""
    best, start = -1, first_at(x, low, high, at_x)
    for step in (1, -1):
        row = start if step == 1 else start - 1
        while low <= row < high and (x[row] - at_x) ** 2 < within2:
            distance2 = (x[row] - at_x) ** 2 + (y[row] - at_y) ** 2
            if distance2 < within2 and row != skip:
                best, within2 = row, distance2
            row += step
    return best, within2


@compiled
def order_within_frames(order: np.ndarray, starts: np.ndarray, y: np.ndarray, x: np.ndarray) -> None:
    """Sort each frame's part of `order` by x, then y, so that the input's order decides nothing."""
    for index in range(len(starts) - 1):
        rows = order[starts[index] : starts[index + 1]].copy()
        keys = np.empty(len(rows))
        for place, row in enumerate(rows):
            keys[place] = x[row] + 1e-9 * y[row]
        for place, source in enumerate(np.argsort(keys)):
            order[starts[index] + place] = rows[source]
