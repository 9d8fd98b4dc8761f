"""The window and centreline of each filament, drawn for the frame in view."""

from typing import Any

import numpy as np
import pandas as pd

from napari_saltation.gui.layers import add, discard, find, keeping_selection
from napari_saltation.gui.placement import Placement

ROLE = "windows and centrelines"
COLOURS = {"window": "#ffd23f", "centreline": "#ff4fa3", "bridged": "#9a9a9a"}


class Overlay:
    """Vectors for one frame at a time, since a Shapes layer of every frame takes seconds to make."""

    def __init__(self, viewer: Any, tracks: pd.DataFrame, placement: Placement) -> None:
        self._viewer, self._placement = viewer, placement
        self._tracks = tracks.copy(deep=False)
        self._tracks.attrs = {}
        self._rows = self._tracks.groupby("frame").indices
        self._frame: int | None = None
        discard(viewer, ROLE, placement)
        style = {"vector_style": "line", "edge_width": 0.6, "opacity": 0.9}
        with keeping_selection(viewer):
            add(viewer, "vectors", np.empty((0, 2, 2)), ROLE, placement, **placement.transform(2), **style)
        self.draw()

    def draw(self) -> None:
        from napari_saltation.filaments.camshift import Window
        from napari_saltation.filaments.curves import from_text
        from napari_saltation.filaments.rows import CENTRELINE, WINDOW

        layer, frame = find(self._viewer, ROLE, self._placement), self._placement.current_frame(self._viewer)
        if layer is None or frame == self._frame:
            return
        self._frame = frame
        vectors, colours = [np.empty((0, 2, 2))], []
        rows = self._tracks.iloc[self._rows.get(frame, [])].reindex(columns=[*WINDOW, CENTRELINE, "bridged"])
        for y, x, length, width, angle, text, bridged in rows.dropna().itertuples(index=False):
            corners = Window(np.array([y, x]), length, width, np.radians(angle)).grown(1).corners
            for name, line in (("window", corners[[0, 1, 2, 3, 0]]), ("centreline", from_text(text))):
                vectors.append(np.stack([line[:-1], np.diff(line, axis=0)], axis=1))
                colours += [COLOURS["bridged" if bridged else name]] * (len(line) - 1)
        layer.data = np.concatenate(vectors)
        if colours:
            layer.edge_color = colours
