"""Recognise ImageJ's Results by their headings, since nothing else in the file says where it came from."""

import re

import pandas as pd

from napari_saltation.core.errors import InputError

# Its Analyzer writes these before X and Y. Anyone might use the same names.
_COMMON = {"label", "area", "mean", "mode", "min", "max"}
# Only ImageJ spells its measurements like this.
_DISTINCTIVE = {
    *("StdDev", "XM", "YM", "Perim.", "BX", "BY", "Circ.", "Feret", "FeretX", "MinFeret"),
    *("IntDen", "RawIntDen", "%Area", "MinThr", "Ch", "Counter"),
}
_SIZES = ("Area", "Perim.", "Feret")
_WHOLE_IN_PIXELS = ("Area", "BX", "BY")


def wrote(table: pd.DataFrame, frame: str, y: str, x: str) -> bool:
    """Whether ImageJ wrote this table, whose positions have these headings and which has no slices.

    It calls the time of a hyperstack Frame, as a user's own table might. Where that could be either, and the
    frames do not start at 0, this refuses.
    """
    names = list(table.columns)
    stem = _stem(x)
    if frame.lower() != "frame" or (stem != "X" and stem.lower() != "xm"):
        return False
    if frame == "frame" and stem == "X":
        return False
    if frame != "frame" and (stem != "X" or _DISTINCTIVE.intersection(names)):
        return True
    numbered = "" in names and not _holds_zero(table[""])  # pandas numbers its rows from 0
    measured = [name for name in names if name.lower() in _COMMON]
    in_order = names.index(x) < names.index(y) < names.index(frame)
    leading = numbered or any(names.index(name) < names.index(x) for name in measured if name != "Label")
    if frame == "Frame" and in_order and leading:
        return True
    could_be = stem != "X" or (in_order and leading) or (x == stem and (in_order or numbered or bool(measured)))
    if could_be and len(table) and not _holds_zero(table[frame]):
        raise InputError(
            f"Its {frame} column could count from 1, as ImageJ's does, or from 0. If ImageJ wrote it, rename that "
            "column Slice. If it counts from 0, name the columns frame, y and x, in lower case."
        )
    return False


def from_corner(table: pd.DataFrame, x: str) -> pd.Series:
    """The rows that are measured from the corner of the first pixel, and not from its centre.

    Those are every centre of mass, and the centroid of a region. A clicked point has no size.
    """
    if _stem(x).lower() == "xm":
        return pd.Series(True, table.index)
    return _numbers(table, _SIZES).gt(0).any(axis=1)


def is_calibrated(table: pd.DataFrame) -> bool:
    """Whether it cannot be in pixels, in which areas and bounding boxes are whole numbers."""
    return bool((_numbers(table, _WHOLE_IN_PIXELS) % 1).gt(0).any(axis=None))


def _stem(name: str) -> str:
    return re.split(r"[\W_]", name)[0]


def _holds_zero(column: pd.Series) -> bool:
    return bool(pd.to_numeric(column, errors="coerce").eq(0).any())


def _numbers(table: pd.DataFrame, names: tuple[str, ...]) -> pd.DataFrame:
    wanted = {name.lower() for name in names}
    found = {name: pd.to_numeric(table[name], errors="coerce") for name in table if name.lower() in wanted}
    return pd.DataFrame(found, table.index, dtype=float)
