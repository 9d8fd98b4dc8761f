"""The bed as a line that the user can move."""

from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from napari.layers import Shapes

from napari_saltation.core.errors import InputError
from napari_saltation.gui.layers.placement import Placement
from napari_saltation.gui.layers.roles import add, find, keeping_selection

if TYPE_CHECKING:
    from napari_saltation.core.bed import Bed

ROLE = "bed"
_AS_DRAWN = "as drawn"


@cache
def prepare_shapes() -> None:
    """napari compiles for its first Shapes layer. Call this off the GUI thread, or the window freezes."""
    Shapes([[[0, 0], [1, 1]]], shape_type="line")


def bed_line(viewer: Any, placement: Placement) -> tuple[float, ...] | None:
    """Where this movie's line lies now, as y0, x0, y1, x1. If several were drawn, the last counts."""
    layer = find(viewer, ROLE, placement)
    if layer is None or not layer.nshapes:
        return None
    ends = placement.pixels(layer, layer.data[-1])
    if len(ends) != 2:
        raise InputError(f"The bed must be a straight line. Draw one in “{layer.name}” with the line tool.")
    return tuple(ends.ravel().tolist())


def moved_bed_line(viewer: Any, placement: Placement) -> tuple[float, ...] | None:
    """The line, if the user has moved it from where we drew it."""
    line, layer = bed_line(viewer, placement), find(viewer, ROLE, placement)
    if line is None or layer is None:
        return None
    return None if np.allclose(line, layer.metadata[_AS_DRAWN], atol=0.01) else line


def show_bed(viewer: Any, bed: "Bed | None", placement: Placement, shape: tuple[int, ...]) -> Shapes | None:
    """Draw the bed across frames of `shape` (height, width), or remove the line if there is no bed."""
    layer = find(viewer, ROLE, placement)
    if bed is None:
        if layer is not None:
            viewer.layers.remove(layer)
        return None
    ends = bed.outline(shape)
    if layer is None:
        style = {"shape_type": "line", "edge_color": "#ff7f50", "edge_width": max(shape[:2]) / 400}
        with keeping_selection(viewer):
            layer = add(viewer, "shapes", [ends], ROLE, placement, **placement.transform(2), **style)
        layer.mode = "direct"
    layer.metadata[_AS_DRAWN] = ends.ravel()
    if layer.nshapes != 1 or layer.data[0].shape != (2, 2) or not np.allclose(layer.data[0], ends):
        layer.selected_data = set()
        layer.data = [(ends, "line")]
    return layer
