"""A table of grains' tracks as layers: one that holds it all, and three that mark parts of it."""

from typing import Any

import numpy as np
import pandas as pd
from napari.layers import Layer

from napari_saltation.core.recording import without_recording
from napari_saltation.core.tracks import flag
from napari_saltation.gui.layers.placement import Placement
from napari_saltation.gui.layers.roles import add, find, keeping_selection, set_data
from napari_saltation.gui.layers.tables import show_points, show_tracks, table_of

TRAJECTORIES, UNLINKED, BRIDGED, SPLASHES = "trajectories", "unlinked", "bridged", "impacts and lift-offs"
SPLASH_COLOURS = {"impact": "#ff5a5a", "rebound": "#3fd0ff", "ejected": "#ffd23f"}
_SPLASH_SYMBOLS = {"impact": "triangle_down", "rebound": "triangle_up", "ejected": "star"}
_FLAG_STYLES = {
    UNLINKED: {"border_color": "#9aa0a6", "symbol": "square"},
    BRIDGED: {"border_color": "#ff5fd2", "symbol": "diamond"},
}
_TAIL_FRAMES = 60


def show_trajectories(viewer: Any, tracks: pd.DataFrame, placement: Placement) -> Layer:
    layer = show_tracks(viewer, tracks, TRAJECTORIES, placement, tail_length=_TAIL_FRAMES, blending="translucent")
    viewer.layers.selection.active = layer
    return layer


def show_flagged(viewer: Any, tracks: Layer, role: str) -> None:
    """Mark the points that were `BRIDGED`, or the `UNLINKED` detections, whose layer is hidden at first."""
    table, placement = table_of(tracks), Placement.of(tracks)
    marked = flag(table, "bridged", False) if role == BRIDGED else ~flag(table, "in_trajectory", True)
    visible = getattr(find(viewer, role, placement), "visible", role == BRIDGED)
    with keeping_selection(viewer):
        points = show_points(viewer, table[marked], role, placement, **_FLAG_STYLES[role])
    points.visible, points.editable = visible, False


def splash_marks(tracks: pd.DataFrame, hops: pd.DataFrame) -> pd.DataFrame:
    """Each impact at its grain's last point, and each rebound and ejected grain at its first, in order of frame."""
    hops = without_recording(hops)
    impacts = hops[hops["impact_time_s"].notna()].assign(frame=hops["last_frame"], kind="impact")
    leaving = hops[hops["origin"].isin(list(SPLASH_COLOURS))].assign(frame=hops["first_frame"], kind=hops["origin"])
    marks = pd.concat([part[["track_id", "frame", "kind"]] for part in (impacts, leaving)])
    return marks.merge(without_recording(tracks)[["track_id", "frame", "y", "x"]]).sort_values("frame")


def add_splash_layer(viewer: Any, placement: Placement) -> None:
    if find(viewer, SPLASHES, placement) is None:
        style = {"size": 11, "border_color": "black", "border_width": 0.1, **placement.transform(2)}
        with keeping_selection(viewer):
            add(viewer, "points", np.empty((0, 2)), SPLASHES, placement, **style).editable = False


def draw_splashes(layer: Layer, marks: pd.DataFrame | None, now: int) -> None:
    """Draw the marks of the last few frames, since each happens in one frame and would only flash."""
    if marks is None:
        set_data(layer, np.empty((0, 2)))
        return
    shown = marks.iloc[slice(*marks["frame"].searchsorted([now - _TAIL_FRAMES, now], "right"))]
    set_data(layer, shown[["y", "x"]].to_numpy(float))
    layer.selected_data = set()
    if len(shown):
        layer.face_color = [SPLASH_COLOURS[kind] for kind in shown["kind"]]
        layer.symbol = [_SPLASH_SYMBOLS[kind] for kind in shown["kind"]]
