"""A line that the user draws along something of known length."""

from typing import Any

import numpy as np

from napari_saltation.core.errors import InputError
from napari_saltation.gui.layers.placement import Placement
from napari_saltation.gui.layers.roles import add, find

ROLE = "ruler"
_SHORTEST_PX = 5  # a shorter line is a slip of the mouse


def start_drawing(viewer: Any, placement: Placement) -> None:
    """Select this movie's ruler layer, made if need be, with the line tool in hand."""
    if (layer := find(viewer, ROLE, placement)) is None:
        layer = add(viewer, "shapes", None, ROLE, placement, ndim=2, **placement.transform(2))
        layer.current_edge_color = "yellow"
    layer.visible = True
    viewer.layers.selection.active = layer
    layer.mode = "add_line"


def drawn_span(viewer: Any, placement: Placement) -> np.ndarray:
    """How many pixels the last line that was drawn spans along y and x."""
    layer = find(viewer, ROLE, placement)
    if layer is None or not layer.nshapes or len(layer.data[-1]) != 2:
        raise InputError("Press Draw, and drag a straight line along a ruler or a scale bar. Then type its length.")
    span = np.ptp(placement.pixels(layer, layer.data[-1]), axis=0)
    if np.hypot(*span) < _SHORTEST_PX:
        raise InputError(f"The line is under {_SHORTEST_PX} px long. Draw a longer one.")
    return span
