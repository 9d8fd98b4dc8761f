"""Find the points near a place in the same frame, on a grid of cells that is filled afresh for each frame."""

from math import floor
from typing import NamedTuple

import numpy as np

from napari_saltation.core.compiled import compiled, inner, shared
from napari_saltation.core.tracks import runs

_SIDE = 128  # In cells. The grid wraps round, so it serves a frame of any size.


class Grid(NamedTuple):
    """The rows of a table whose first two columns are y and x. Those in a cell form a list."""

    first: np.ndarray
    following: np.ndarray
    found: np.ndarray
    """The rows that `near` found last."""
    per_px: float


def empty_grid(rows: int, cell_px: float) -> Grid:
    return Grid(np.full(_SIDE**2, -1, np.int32), np.empty(rows, np.int32), np.empty(rows, np.int64), 1 / cell_px)


@inner
def _cell(row: int, column: int) -> np.uint64:
    return np.uint64((row & (_SIDE - 1)) * _SIDE + (column & (_SIDE - 1)))


@shared
def enter(grid: Grid, table: np.ndarray, low: int, high: int) -> None:
    for row in range(low, high):
        cell = _cell(floor(table[row, 0] * grid.per_px), floor(table[row, 1] * grid.per_px))
        grid.following[row], grid.first[cell] = grid.first[cell], row


@shared
def clear(grid: Grid, table: np.ndarray, low: int, high: int) -> None:
    """Empty the cells of these rows, which must not have moved."""
    for row in range(low, high):
        grid.first[_cell(floor(table[row, 0] * grid.per_px), floor(table[row, 1] * grid.per_px))] = -1


@shared
def near(grid: Grid, table: np.ndarray, y: float, x: float, reach: float) -> int:
    """How many rows are within reach, which is a few cells at most. They are left in `grid.found`."""
    (first, following, found, per_px), count = grid, 0
    for i in range(floor((y - reach) * per_px), floor((y + reach) * per_px) + 1):
        for j in range(floor((x - reach) * per_px), floor((x + reach) * per_px) + 1):
            row = first[_cell(i, j)]
            while row >= 0:
                found[count] = row
                count += (table[row, 0] - y) ** 2 + (table[row, 1] - x) ** 2 < reach**2
                row = following[row]
    return count


def nearest(
    frame: np.ndarray, place: np.ndarray, of_frame: np.ndarray, of_place: np.ndarray, reach: float
) -> np.ndarray:
    """For each of the second points, the nearest of the first in its frame, or -1. Both are in order of frame."""
    return _search(frame, place, of_frame, of_place, np.full(len(of_frame), -1), reach)


def has_neighbour(frame: np.ndarray, place: np.ndarray, rows: np.ndarray, reach: float) -> np.ndarray:
    """Whether each of these rows, in rising order, has another within reach in its frame."""
    return _search(frame, place, frame[rows], place[rows], rows.astype(np.int64), reach) >= 0


def _search(
    frame: np.ndarray, place: np.ndarray, of_frame: np.ndarray, of_place: np.ndarray, own: np.ndarray, reach: float
) -> np.ndarray:
    first, stop = runs(of_frame)
    low, high = (np.searchsorted(frame, of_frame[first], side).repeat(stop - first) for side in ("left", "right"))
    place, of_place = (np.require(each, float, ["C", "W"]) for each in (place, of_place))
    _replace_with_nearest(empty_grid(len(frame), 4 * reach), place, low, high, of_place, own, float(reach))
    return own


@compiled
def _replace_with_nearest(
    grid: Grid, place: np.ndarray, low: np.ndarray, high: np.ndarray, asked: np.ndarray, own: np.ndarray, reach: float
) -> None:
    first = stop = np.int64(0)
    for query in range(len(asked)):
        if low[query] != first or high[query] != stop:
            clear(grid, place, first, stop)
            first, stop = low[query], high[query]
            enter(grid, place, first, stop)
        y, x, best, least = asked[query, 0], asked[query, 1], -1, np.inf
        for index in range(near(grid, place, y, x, reach)):
            row = grid.found[index]
            distance2 = (place[row, 0] - y) ** 2 + (place[row, 1] - x) ** 2
            if distance2 < least and row != own[query]:
                best, least = row, distance2
        own[query] = best
