"""The bed as a line or a path, which follows the slider until the user moves or redraws it."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from napari.layers import Shapes

from napari_saltation.core.errors import InputError
from napari_saltation.gui.layers import roles
from napari_saltation.gui.layers.placement import KEY, Placement
from napari_saltation.gui.layers.roles import add, find, keeping_selection

if TYPE_CHECKING:
    from napari_saltation.core.bed import Bed

ROLE = "bed"
_AS_DRAWN, _BED, _SPAN, _RECORDED = "as drawn", "bed", "span", "recorded"


def bed_line(viewer: Any, placement: Placement) -> "Bed | tuple[float, ...] | None":
    """This movie's bed as it is shown now: the points that the user put, or else the bed that we drew."""
    layer = find(viewer, ROLE, placement)
    if layer is None or not layer.nshapes:
        return None
    return moved_bed_line(viewer, placement) or layer.metadata[_BED]


def moved_bed_line(viewer: Any, placement: Placement) -> tuple[float, ...] | None:
    """The points as y0, x0, y1, x1…, if the user has moved or redrawn them. Of several shapes, the last counts."""
    layer = find(viewer, ROLE, placement)
    if layer is None or not layer.nshapes:
        return None
    if layer.shape_type[-1] not in ("line", "path"):
        raise InputError(f"The bed must be a line or a path. Draw one in “{layer.name}” with the line or path tool.")
    points = placement.pixels(layer, layer.data[-1])
    return None if _same(points, layer.metadata[_AS_DRAWN]) else tuple(points.ravel().tolist())


def chosen_bed(viewer: Any, placement: Placement, recorded: "Bed | None") -> "Bed | tuple[float, ...] | None":
    """The bed for a table that records this one. A layer that only shows some table's bed does not override it."""
    layer = find(viewer, ROLE, placement)
    if recorded and layer is not None and layer.metadata[_RECORDED]:
        return moved_bed_line(viewer, placement) or recorded
    return bed_line(viewer, placement) or recorded


def show_bed(
    viewer: Any, bed: "Bed | None", placement: Placement, shape: tuple[int, ...], *, recorded: bool = False
) -> Shapes | None:
    """Draw the bed across frames of `shape` (height, width), or remove it if there is none.

    A bed that is `recorded` in a table is only shown. Any other then holds for all of the movie's tables.
    """
    layer = find(viewer, ROLE, placement)
    if bed is None:
        if layer is not None:
            viewer.layers.remove(layer)
        return None
    span = 0, shape[bed.axis] - 1
    points = bed.corners(span, placement.current_frame(viewer))
    shown = {_AS_DRAWN: points, _BED: bed, _SPAN: span, _RECORDED: recorded}
    if layer is None:
        style = {"shape_type": _kind(points), "edge_color": "#ff7f50", "edge_width": max(shape[:2]) / 400}
        metadata = {roles.ROLE: ROLE, KEY: placement, **shown}
        with keeping_selection(viewer):
            layer = add(
                viewer, "shapes", [points], ROLE, placement, metadata=metadata, **placement.transform(2), **style
            )
        layer.mode = "direct"
    layer.metadata.update(shown)
    _draw(layer, points)
    return layer


def follow_slider(viewer: Any) -> None:
    """Draw each bed as it lies in the current frame."""
    for layer in _untouched(viewer):
        if layer.metadata[_BED].changes:
            _redraw(viewer, layer)


def follow_table(viewer: Any, bed: "Bed", placement: Placement) -> None:
    """Show the bed of a newer table, such as the one that linking has refined, unless the user has chosen another."""
    layer = find(viewer, ROLE, placement)
    if layer is not None and layer in _untouched(viewer) and layer.metadata[_RECORDED]:
        layer.metadata[_BED] = bed
        _redraw(viewer, layer)


def _untouched(viewer: Any) -> list[Shapes]:
    layers = []
    for layer in viewer.layers:
        with suppress(InputError):
            ours = layer.metadata.get(roles.ROLE) == ROLE and layer.nshapes
            layers += [layer] if ours and not moved_bed_line(viewer, Placement.of(layer)) else []
    return layers


def _redraw(viewer: Any, layer: Shapes) -> None:
    frame = Placement.of(layer).current_frame(viewer)
    layer.metadata[_AS_DRAWN] = layer.metadata[_BED].corners(layer.metadata[_SPAN], frame)
    with layer.events.data.blocker():  # This is no edit, so no result is outdated by it.
        _draw(layer, layer.metadata[_AS_DRAWN])


def _draw(layer: Shapes, points: np.ndarray) -> None:
    if layer.nshapes != 1 or not _same(layer.data[0], points):
        layer.selected_data = set()
        layer.data = [(points, _kind(points))]


def _same(points: np.ndarray, others: np.ndarray) -> bool:
    return points.shape == others.shape and np.allclose(points, others, atol=0.01)


def _kind(points: np.ndarray) -> str:
    return "line" if len(points) == 2 else "path"
