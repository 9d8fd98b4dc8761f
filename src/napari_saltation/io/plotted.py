"""Which rows of a result a bar, a point or a line of its plots stands for, so that a click can lead to them."""

from collections.abc import Mapping
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.patches import StepPatch

from napari_saltation.core.headings import heading_of
from napari_saltation.core.recording import without_recording

_NEAREST_ROWS = 200


class Rows(NamedTuple):
    """An artist plots `column` of `table` along `axis`, for the rows that the query `where` picks."""

    table: str
    column: str
    where: str | None = None
    axis: int = 0
    scale: float | None = None
    """Of the plotted values, if they are not in the unit of the column's heading."""


_PLOTTED: WeakKeyDictionary[Artist, Rows] = WeakKeyDictionary()


def stands_for(artist: Artist, rows: Rows) -> None:
    _PLOTTED[artist] = rows


def rows_under(event: Any, tables: Mapping[str, pd.DataFrame]) -> tuple[Rows, pd.DataFrame] | None:
    """The rows in the bar that a mouse event is on, or those nearest to its place on a line, one for each track."""
    under = [artist for artist in event.inaxes.get_children() if artist in _PLOTTED and artist.contains(event)[0]]
    if not under:
        return None
    artist = min(under, key=lambda each: _bar_at(each, event.xdata)[0] if isinstance(each, StepPatch) else 0)
    rows = _PLOTTED[artist]
    table = without_recording(tables[rows.table]).reset_index(drop=True)
    values = table[rows.column].astype(float) * (rows.scale or heading_of(rows.column).scale)
    values = values[table.eval(rows.where)] if rows.where else values
    if isinstance(artist, StepPatch):
        _, low, high = _bar_at(artist, event.xdata)
        return rows, table.loc[values.index[values.between(low, high, inclusive="left")]]
    nearest = (values - (event.xdata, event.ydata)[rows.axis]).abs().nsmallest(_NEAREST_ROWS).dropna()
    return rows, table.loc[nearest.index].drop_duplicates("track_id")


def _bar_at(histogram: StepPatch, x: float) -> tuple[float, float, float]:
    """Its height and its two edges."""
    counts, edges, _ = histogram.get_data()
    bar = int(np.clip(np.searchsorted(edges, x, "right") - 1, 0, len(counts) - 1))
    return counts[bar], edges[bar], edges[bar + 1] if bar < len(counts) - 1 else np.nextafter(edges[-1], np.inf)
