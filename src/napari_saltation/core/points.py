"""The one check of a table of points, whoever made it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from napari_saltation.core.errors import InputError

COORDINATES = ["frame", "y", "x"]
_LARGEST = 2**31 - 1


def as_points(points: Any, what: str = "points", *, shape: Sequence[int] | None = None) -> pd.DataFrame:
    """A DataFrame or an (N, 3) array as a new table with a whole `frame` and finite `y` and `x`.

    Other columns and attrs are kept. `what` names the points in messages. Given the movie's `shape`, points
    outside it are refused.
    """
    table = without_index(points) if isinstance(points, pd.DataFrame) else _from_array(points, what)
    if missing := [name for name in COORDINATES if name not in table]:
        raise InputError(
            f"The {what} have no {' or '.join(missing)} column. They need frame, y and x, and they have: "
            f"{', '.join(str(name)[:30] for name in table.columns[:20]) or 'nothing'}."
        )
    if table.columns.has_duplicates:
        twice = table.columns[table.columns.duplicated()][0]
        raise InputError(f"The {what} have two columns called {twice}. Remove one.")
    whole, (y, x) = _frames(table["frame"], what), (_numbers(table[name], what) for name in "yx")
    if shape is not None:
        outside = (whole >= shape[0]) | (y < -1) | (y > shape[1]) | (x < -1) | (x > shape[2])
        if outside.any():
            row = outside.argmax()
            raise InputError(
                f"{outside.sum()} of the {what} lie outside the movie, the first at frame {whole[row]:g}, "
                f"y {y[row]:g}, x {x[row]:g}. The movie has {shape[0]} frames, {shape[1]} px high and "
                f"{shape[2]} wide. Check that they were marked on this movie, in pixels, as frame, y, x."
            )
    for name, values in zip(COORDINATES, (whole, y, x), strict=True):
        if table[name].dtype != values.dtype:  # Setting a column copies it.
            table[name] = values
    return table


def without_index(table: pd.DataFrame) -> pd.DataFrame:
    """With rows numbered from 0. A named index, such as frame, becomes a column unless it is one already."""
    named = [name for name in table.index.names if name is not None and name not in table]
    return (table.reset_index(named) if named else table).reset_index(drop=True)


def _from_array(points: Any, what: str) -> pd.DataFrame:
    try:
        array = np.asarray(points, float)
    except (TypeError, ValueError):
        raise InputError(
            f"Give the {what} as a table, or as rows of frame, y, x. Open a file with read_table."
        ) from None
    array = np.atleast_2d(array) if array.size else np.empty((0, 3))
    if array.shape[1:] == (2,):
        raise InputError(
            f"The {what} are 2-D, so they do not say which frame they are in. Mark them on the stack, "
            "to get frame, y, x."
        )
    if array.shape[1:] != (3,):
        raise InputError(f"The {what} must be rows of frame, y, x, and their shape is {array.shape}.")
    return pd.DataFrame(array, columns=COORDINATES)


def _frames(column: pd.Series, what: str) -> np.ndarray:
    if column.dtype == np.int64 and 0 <= column.min() <= column.max() <= _LARGEST:
        return column.to_numpy()
    frame = _numbers(column, what)
    whole = np.rint(frame)
    if (bad := (np.abs(frame - whole) > 0.01) | (whole < 0)).any():
        raise InputError(
            f"Row {bad.argmax() + 1} of the {what} is in frame {frame[bad][0]:g}. "
            "Frames are whole numbers, counted from 0."
        )
    return whole.astype(np.int64)


def _numbers(column: pd.Series, what: str) -> np.ndarray:
    numbers = (column if column.dtype == float else pd.to_numeric(column, errors="coerce")).to_numpy(
        float, na_value=np.nan
    )
    if (bad := ~((numbers >= -_LARGEST) & (numbers <= _LARGEST))).any():
        value = column.iloc[bad.argmax()]
        fault = f"no {column.name}" if pd.isna(value) else f"{column.name} = {value!s:.40}, which is no position"
        raise InputError(f"Row {bad.argmax() + 1} of the {what} has {fault}. Correct it, or delete the row.")
    return numbers
