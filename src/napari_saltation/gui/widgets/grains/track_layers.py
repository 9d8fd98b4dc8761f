"""A table of tracks as layers: one that holds it all, and two that only show its unlinked and bridged points."""

from typing import Any

import pandas as pd
from napari.layers import Layer

from napari_saltation.gui.layers.placement import Placement
from napari_saltation.gui.layers.roles import discard, find
from napari_saltation.gui.layers.tables import edit_table, recording_of, show_points, show_tracks

TRAJECTORIES, UNLINKED, BRIDGED, PICKED = "trajectories", "unlinked", "bridged", "picked tracks"
TRACKS_STYLE = {"tail_length": 60, "blending": "translucent"}
_OWNER = "tracks layer"


def _role(name: str, tracks: Layer) -> str:
    """One movie can have several layers of tracks, and each keeps its own points."""
    return f"{name} of {tracks.unique_id}"


def show_trajectories(viewer: Any, tracks: pd.DataFrame, placement: Placement, edit_of: Layer | None = None) -> Layer:
    """Show newly linked tracks, or put the user's edit of a layer in its place."""
    linked, bridged = tracks["in_trajectory"].to_numpy(bool), tracks["bridged"].to_numpy(bool)
    if edit_of is None:
        layer = show_tracks(viewer, tracks, TRAJECTORIES, placement, **TRACKS_STYLE)
    else:
        layer = edit_table(viewer, edit_of, tracks, TRAJECTORIES)
        tracks = recording_of(layer).attach(tracks.copy(deep=False))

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
