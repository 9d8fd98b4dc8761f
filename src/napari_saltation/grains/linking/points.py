"""Detections arranged for searching: by frame, and within a frame by x."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from napari_saltation.core.compiled import inner, shared


class Points(NamedTuple):
    frame: np.ndarray  # counts the pictures, for gaps
    time: np.ndarray  # in frame intervals, for motion
    y: np.ndarray
    x: np.ndarray
    faintness: np.ndarray  # (typical SNR / SNR)², and 1 where the SNR is not known
    starts: np.ndarray  # the first row of each frame that has any, then the number of rows


def _starts(frame: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.flatnonzero(frame[1:] != frame[:-1]) + 1, [len(frame)]])


def arrange(frame: np.ndarray, time: np.ndarray, y: np.ndarray, x: np.ndarray, faintness: np.ndarray) -> Points:
    """From columns that are already in order."""
    frame, time, y, x, faintness = (np.require(each, float, ["C", "W"]) for each in (frame, time, y, x, faintness))
    return Points(frame, time, y, x, faintness, _starts(frame))


def searching_order(frame: np.ndarray, y: np.ndarray, x: np.ndarray) -> np.ndarray:
    """By frame, x and y, so that the input's order decides nothing. Frame by frame is far the quicker sort."""
    order = np.argsort(frame, kind="stable")
    key = (x + 1e-9 * y)[order]
    for low, high in pairwise(_starts(frame[order]).tolist()):
        order[low:high] = order[low:high][key[low:high].argsort(kind="stable")]
    return order


def select(points: Points, rows: slice | np.ndarray) -> Points:
    """Only these rows."""
    return arrange(*(column[rows] for column in points[:-1]))


def sample_rows(rows: int, most: int) -> np.ndarray:
    """At most so many of the first `rows` rows, the same ones every time."""
    return np.sort(np.random.default_rng(0).choice(rows, min(rows, most), replace=False))


@inner
def first_at(x: np.ndarray, low: int, high: int, value: float) -> int:
    """The first row from low to high whose x is at least `value`."""
    count = high - low
    while count > 1:  # with no branch to mispredict
        half = count >> 1
        low += half * (x[low + half - 1] < value)
        count -= half
    return low + (count > 0 and x[low] < value)


@shared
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
