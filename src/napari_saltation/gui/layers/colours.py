"""How a Tracks layer is coloured, where napari's own colouring serves badly."""

from typing import Any

import numpy as np
import pandas as pd
from napari.layers import Layer, Tracks
from napari.utils.colormaps import AVAILABLE_COLORMAPS
from napari.utils.colormaps.standardize_color import transform_color

_GOLDEN_RATIO = 1.618034
_GREY = 0.6, 0.6, 0.6, 1.0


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


class _WithGaps:
    """One missing or infinite value makes napari's range NaN, and every track transparent. Here it is grey."""

    def __init__(self, colormap: str) -> None:
        self.colormap = colormap

    def map(self, values: np.ndarray) -> np.ndarray:
        numbers = pd.Series(values).astype("Float64").to_numpy(float, na_value=np.nan)
        known = np.isfinite(numbers)
        colours = np.tile(_GREY, (len(numbers), 1))
        if known.any():
            shares = (numbers[known] - numbers[known].min()) / (np.ptp(numbers[known]) or 1)
            colours[known] = AVAILABLE_COLORMAPS[self.colormap].map(shares)
        return colours


def follow_colormap(layer: Layer) -> None:
    """napari ignores the colormap that the user picks for any column that has colours of its own."""
    if isinstance(layer, Tracks):
        layer.events.colormap.connect(_on_colormap)


def _on_colormap(event: Any) -> None:
    recolour(event.source, event.source.colormaps_dict, event.source.color_by)


def recolour(layer: Tracks, colours: dict[str, Any], column: str) -> None:
    """Colour a layer by this column if it has it, with this `colormaps_dict` in the layer's own colormap."""
    layer.colormaps_dict = {
        name: _WithGaps(layer.colormap) if isinstance(each, _WithGaps) else each for name, each in colours.items()
    }
    layer.color_by = column if column in layer.features else "track_id"  # napari works them out even if it is the same.


def track_colours(table: pd.DataFrame) -> dict[str, Any]:
    """The `colormaps_dict` of a Tracks layer of this table."""
    numeric = set(table.iloc[:0].select_dtypes("number", exclude="timedelta"))
    colours: dict[str, Any] = {}
    for name in table:
        if name not in numeric:
            colours[name] = _Categories()
        elif not np.isfinite(table[name].to_numpy(float, na_value=np.nan)).all():
            colours[name] = _WithGaps("turbo")
    return colours | {"track_id": _Hues()}
