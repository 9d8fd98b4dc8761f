"""The tracks that the user has picked: finding one under a click, and drawing them over the rest."""

from typing import Any

import numpy as np
from napari.layers import Image, Layer, Tracks

from napari_saltation.gui.layers.placement import Placement
from napari_saltation.gui.layers.roles import ROLE, add, find, keeping_selection, layer_with_id, set_data
from napari_saltation.gui.layers.tables import recording_of

PICKED = "picked tracks"
_REACH_PX = 12
_RING = np.exp(2j * np.pi * np.linspace(0, 1, 17))
_STYLE = {"vector_style": "line", "edge_color": "white", "edge_width": 1.5, "opacity": 0.9}


def _ids(layer: Tracks) -> np.ndarray:
    return layer.features["track_id"].to_numpy()


def nearest_track(layer: Tracks, place: np.ndarray) -> list[int]:
    """The track whose drawn tail passes nearest to this frame, y and x, or none if all are far."""
    (now, y, x), ids, data = place, _ids(layer), layer.data
    age = round(now) - data[:, 1]
    rows = np.flatnonzero((age >= -layer.head_length) & (age <= layer.tail_length))
    end = data[rows, -1] + 1j * data[rows, -2]
    start = np.where(np.roll(ids[rows], 1) == ids[rows], np.roll(end, 1), end)
    start[:1] = end[:1]
    step, aim = end - start, x + 1j * y - start
    distance = abs(aim - step * np.clip((aim * step.conj()).real / (abs(step) ** 2 + 1e-9), 0, 1))
    return [int(ids[rows[distance.argmin()]])] if distance.min(initial=np.inf) <= _REACH_PX else []


def show_picks(viewer: Any, layer: Layer | None, picks: list[int]) -> None:
    """Draw each pick's whole path, with a ring where it is now."""
    if not picks or not isinstance(layer, Tracks):
        for drawn in (each for each in viewer.layers if each.metadata.get(ROLE) == PICKED):
            set_data(drawn, np.empty((0, 2, 2)))  # napari is slow to remove a layer, and another pick will follow.
        return
    placement, ids = Placement.of(layer), _ids(layer)
    ring = (8 + 0.6 * (recording_of(layer).grain_size or 0)) * np.column_stack([_RING.imag, _RING.real])
    paths = [layer.data[ids == pick] for pick in picks]
    now = placement.current_frame(viewer)
    lines = [path[:, -2:] for path in paths] + [row[-2:] + ring for path in paths for row in path[path[:, 1] == now]]
    vectors = np.concatenate([np.stack([line[:-1], np.diff(line, axis=0)], axis=1) for line in lines])
    if (drawn := find(viewer, PICKED, placement)) is not None:
        set_data(drawn, vectors)
    elif len(vectors):
        with keeping_selection(viewer):
            add(viewer, "vectors", vectors, PICKED, placement, **placement.transform(2), **_STYLE)


def bring_into_view(viewer: Any, layer: Layer, track: int, frame: int) -> None:
    """If the user has zoomed in on another part of the movie, pan to this track."""
    placement = Placement.of(layer)
    movie = layer_with_id(viewer, placement.source)
    if not isinstance(movie, Image) or not isinstance(layer, Tracks) or not movie.corner_pixels.any():
        return
    if len(rows := layer.data[_ids(layer) == track]):
        point = rows[abs(rows[:, 1] - frame).argmin(), -2:]
        low, high = movie.corner_pixels[:, -2:] * movie.downsample_factors[movie.data_level, -2:]
        if (point < low - 1).any() or (point > high + 1).any():
            viewer.camera.center = movie.data_to_world(placement.embed([frame, *point])[0])[-2:]
