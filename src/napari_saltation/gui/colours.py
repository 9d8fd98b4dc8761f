"""How a Tracks layer is coloured, where napari's own colouring serves badly."""

from typing import Any

import numpy as np
import pandas as pd
from napari.utils.colormaps.standardize_color import transform_color

_GOLDEN_RATIO = 1.618034


class _Hues:
    """Tracks seen together have nearby numbers, and a break shows only if those differ in colour."""

    def map(self, values: np.ndarray) -> np.ndarray:
        sixths = 6 * (values * _GOLDEN_RATIO % 1)[:, np.newaxis]
        pure = np.clip(abs((sixths + np.array([0, 4, 2])) % 6 - 3) - 1, 0, 1)
        return np.c_[0.35 + 0.65 * pure, np.ones(len(values))]


class _Categories:
    """napari fails on a flag or on text."""

    def map(self, values: np.ndarray) -> np.ndarray:
        colours = transform_color(["#999999", "#ff4d99", "#3fd0ff", "#ffd23f", "#59d98c", "#d98cff"])
        codes = values.astype(int) if values.dtype == bool else pd.factorize(values, sort=True)[0]
        return colours[codes % len(colours)]


def track_colours(table: pd.DataFrame) -> dict[str, Any]:
    """The `colormaps_dict` of a Tracks layer of this table."""
    return {"track_id": _Hues()} | {name: _Categories() for name in table.iloc[:0].select_dtypes(exclude="number")}
