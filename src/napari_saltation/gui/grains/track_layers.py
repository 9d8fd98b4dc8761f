"""A table of tracks as layers: its trajectories, and apart from them the unlinked and the bridged points."""

import colorsys
from typing import Any

import numpy as np
import pandas as pd
from napari.layers import Layer
from napari.utils.colormaps import Colormap, ensure_colormap

from napari_saltation.gui.layers import ROLE, discard, find
from napari_saltation.gui.placement import Placement
from napari_saltation.gui.shared import Live, Shared
from napari_saltation.gui.tables import edit_table, show_points, show_tracks, table_of

TRAJECTORIES, UNLINKED, BRIDGED, PICKED = "trajectories", "unlinked", "bridged", "picked tracks"
TRACKS_STYLE = {"tail_length": 60, "blending": "translucent"}
GOLDEN_RATIO = 1.618034
_OWNER = "tracks layer"


def tracks_changed(shared: Shared) -> Live:
    """Its `changed` is emitted when tracks have been linked again or edited."""
    return shared.live("tracks changed")


def _distinct_hues() -> str:
    """Tracks seen together have nearby numbers, and a break shows only if those differ in colour."""
    hues = np.arange(2000) * GOLDEN_RATIO % 1
    colours = [colorsys.hsv_to_rgb(hue, 0.65, 1) for hue in hues]
    return ensure_colormap(Colormap(colours, name="distinct hues", interpolation="zero")).name


def _role(name: str, tracks: Layer) -> str:
    """One movie can have several layers of tracks, and each keeps its own points."""
    return f"{name} of {tracks.unique_id}"


def whole_table(viewer: Any, layer: Layer) -> pd.DataFrame:
    """The layer's tracks, together with the detections that were set apart from it."""
    from napari_saltation.grains.editing import gather

    unlinked = find(viewer, _role(UNLINKED, layer), Placement.of(layer))
    return table_of(layer) if unlinked is None else gather(table_of(layer), table_of(unlinked))


def show_trajectories(viewer: Any, tracks: pd.DataFrame, placement: Placement, edit_of: Layer | None = None) -> Layer:
    """Show newly linked tracks, or put the user's edit of a layer in its place."""
    linked, bridged = tracks["in_trajectory"].to_numpy(bool), tracks["bridged"].to_numpy(bool)
    if edit_of is None:
        layer = show_tracks(viewer, tracks[linked], TRAJECTORIES, placement, colormap=_distinct_hues(), **TRACKS_STYLE)
    else:
        edit_of.metadata.setdefault(ROLE, TRAJECTORIES)
        layer = edit_table(viewer, edit_of, tracks[linked])

    owners = {each.unique_id: each for each in viewer.layers}
    for points in [each for each in viewer.layers if _OWNER in each.metadata]:
        if points.metadata[_OWNER] not in owners:
            viewer.layers.remove(points)
        elif not owners[points.metadata[_OWNER]].visible:
            points.visible = False
    for name, rows, style in (
        (UNLINKED, tracks[~linked], {"border_color": "#9aa0a6", "symbol": "square"}),
        (BRIDGED, tracks.loc[bridged, ["frame", "y", "x"]], {"border_color": "#ff5fd2", "symbol": "diamond"}),
    ):
        visible = getattr(find(viewer, _role(name, layer), placement), "visible", name == BRIDGED)
        points = show_points(viewer, rows, _role(name, layer), placement, name=name, **style)
        points.metadata[_OWNER], points.visible, points.editable = layer.unique_id, visible, False
    discard(viewer, PICKED, placement)
    viewer.layers.selection.active = layer
    return layer
