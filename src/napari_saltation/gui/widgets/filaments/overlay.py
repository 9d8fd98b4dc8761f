"""The window, centreline and number of each filament, drawn for the frame in view."""

from typing import Any

import numpy as np
from napari.layers import Layer

from napari_saltation.core.recording import without_recording
from napari_saltation.core.tracks import without_deleted
from napari_saltation.gui.layers.placement import Placement
from napari_saltation.gui.layers.roles import add, discard, find, keeping_selection, set_data
from napari_saltation.gui.layers.tables import table_of

LINES, NUMBERS = "windows and centrelines", "track numbers"
COLOURS = {"window": "#ffd23f", "centreline": "#ff4fa3", "bridged": "#9a9a9a"}
_TEXT = {"string": "{track}", "color": COLOURS["window"], "size": 10}  # napari's own ids would hide the filaments.
_LAYERS: dict[str, Any] = {
    LINES: ("vectors", (0, 2, 2), {"vector_style": "line", "edge_width": 0.6, "opacity": 0.9}),
    NUMBERS: ("points", (0, 2), {"size": 0, "features": {"track": np.empty(0, int)}, "text": _TEXT}),
}


class Overlay:
    """One frame at a time, since a Shapes layer of every frame takes seconds to make."""

    def __init__(self, viewer: Any, layer: Layer) -> None:
        self._viewer, self.layer = viewer, layer
        self._tracks = without_recording(without_deleted(table_of(layer)))
        self._rows = self._tracks.groupby("frame").indices
        self._frame: int | None = None

    def add_next_layer(self) -> bool:
        """Whether one was missing."""
        placement = self.placement
        for role, (kind, empty, style) in _LAYERS.items():
            if find(self._viewer, role, placement) is None:
                with keeping_selection(self._viewer):
                    add(self._viewer, kind, np.empty(empty), role, placement, **placement.transform(2), **style)
                self._frame = None
                return True
        return False

    @property
    def placement(self) -> Placement:
        """That of the tracks' layer as it is now, since it follows the image."""
        return Placement.of(self.layer)

    def remove(self) -> None:
        for role in (LINES, NUMBERS):
            discard(self._viewer, role, self.placement)

    def draw(self) -> None:
        from napari_saltation.filaments.polylines import from_text
        from napari_saltation.filaments.tracking.camshift import Window
        from napari_saltation.filaments.tracking.rows import CENTRELINE, WINDOW

        if (frame := self.placement.current_frame(self._viewer)) == self._frame:
            return
        self._frame = frame
        rows = self._tracks.iloc[self._rows.get(frame, [])]
        rows = rows.reindex(columns=["track_id", *WINDOW, CENTRELINE, "bridged"]).dropna()
        vectors, colours, beside = [np.empty((0, 2, 2))], [], []
        for _, y, x, length, width, angle, text, bridged in rows.itertuples(index=False):
            window = Window(np.array([y, x]), length, width, np.radians(angle)).grown(1)
            beside.append(window.centre - window.axes[1] * (window.width / 2 + 6))
            for name, line in (("window", window.corners[[0, 1, 2, 3, 0]]), ("centreline", from_text(text))):
                vectors.append(np.stack([line[:-1], np.diff(line, axis=0)], axis=1))
                colours += [COLOURS["bridged" if bridged else name]] * (len(line) - 1)
        if (layer := find(self._viewer, LINES, self.placement)) is not None:
            set_data(layer, np.concatenate(vectors))
            if colours:
                layer.edge_color = colours
        if (layer := find(self._viewer, NUMBERS, self.placement)) is not None:
            set_data(layer, np.reshape(beside, (-1, 2)))
            layer.features = {"track": rows["track_id"].to_numpy()}
