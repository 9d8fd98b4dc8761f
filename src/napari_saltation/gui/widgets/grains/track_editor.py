"""The tools that check and correct grains' trajectories, and mark their impacts on the movie."""

from collections.abc import Callable
from functools import partial

import pandas as pd
from napari.layers import Layer

from napari_saltation.gui.layers.picks import PICKED
from napari_saltation.gui.layers.placement import Placement
from napari_saltation.gui.layers.roles import ROLE, discard_all
from napari_saltation.gui.results.dock import ResultsDock
from napari_saltation.gui.results.editor import TrackEditor
from napari_saltation.gui.turns import deferred
from napari_saltation.gui.widgets.grains.track_layers import SPLASHES, TRAJECTORIES, add_splash_layer, draw_splashes

SAND_RESULTS = "Sand results"
SAND_HELPERS = (PICKED, SPLASHES)
"""The layers that go with those results."""


class TrajectoryEditor(TrackEditor):
    role = TRAJECTORIES
    missing = "There are no tracks to measure. Press Track in Detect grains first."

    def __init__(self, dock: ResultsDock) -> None:
        super().__init__(dock)
        self._collisions: pd.DataFrame | None = None
        self._marks: pd.DataFrame | None = None
        self.tracks_changed.connect(self._forget_splashes)

    def doubt_finder(self) -> Callable[[pd.DataFrame], pd.DataFrame]:
        from napari_saltation.grains.doubts import doubts_in

        return partial(doubts_in, collisions=self._collisions)

    @staticmethod
    def tidied(edited: pd.DataFrame) -> pd.DataFrame:
        from napari_saltation.core.motion import reclassified

        return reclassified(edited)

    def show_splashes(self, collisions: pd.DataFrame | None, marks: pd.DataFrame | None) -> None:
        """What the analysis found of these tracks."""
        self._collisions, self._marks = collisions, marks
        self.forget_doubts()
        self._add_splashes()

    @deferred
    def _add_splashes(self) -> None:
        if self._marks is not None and self.tracks.layer is not None:
            add_splash_layer(self.viewer, Placement.of(self.tracks.layer))
        self._draw_splashes()

    def _forget_splashes(self) -> None:
        if self.tracks.layer is None:
            discard_all(self.viewer, SPLASHES)
        self.show_splashes(None, None)

    def _follow_slider(self) -> None:
        """Only `show_splashes` adds their layer, since whoever deletes it does not want it back at the next step."""
        super()._follow_slider()
        self._draw_splashes()

    def _on_added(self, layer: Layer) -> None:
        super()._on_added(layer)
        if layer.metadata.get(ROLE) == SPLASHES:
            self._draw_splashes()

    def _draw_splashes(self) -> None:
        for layer in self.viewer.layers:
            if layer.metadata.get(ROLE) == SPLASHES:
                ours = self.tracks.layer is not None and Placement.of(self.tracks.layer).key == Placement.of(layer).key
                draw_splashes(layer, self._marks if ours else None, Placement.of(layer).current_frame(self.viewer))
