"""The tools that check and correct grains' trajectories, and mark their impacts on the movie."""

from collections.abc import Callable
from functools import partial

import pandas as pd
from napari.layers import Layer

from napari_saltation.gui.layers.placement import Placement
from napari_saltation.gui.layers.roles import ROLE, discard_all
from napari_saltation.gui.results.dock import ResultsDock
from napari_saltation.gui.results.editor import TrackEditor
from napari_saltation.gui.widgets.grains.track_layers import SPLASHES, TRAJECTORIES, show_splashes

SAND_RESULTS = "Sand results"


class TrajectoryEditor(TrackEditor):
    role = TRAJECTORIES

    def __init__(self, dock: ResultsDock) -> None:
        super().__init__(dock)
        self._collisions: pd.DataFrame | None = None
        self._marks: pd.DataFrame | None = None
        self._discarding = False
        self.tracks_changed.connect(self._forget_splashes)
        self.state.slider_moved.connect(self._draw_splashes)
        self.state.layer_removed.connect(self._on_removed)
        dock.front_changed.connect(self._draw_splashes)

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
        self._draw_splashes()

    def _forget_splashes(self) -> None:
        self.show_splashes(None, None)

    def _on_removed(self, layer: Layer) -> None:
        """Whoever deletes the marks does not want them back at the next step of the slider."""
        if layer.metadata.get(ROLE) == SPLASHES and not self._discarding:
            self._marks = None

    def _draw_splashes(self) -> None:
        if self.state.removing:
            return
        if self._marks is not None and self._dock.in_front and self.tracks.layer in self.viewer.layers:
            show_splashes(self.viewer, self._marks, Placement.of(self.tracks.require()))
            return
        self._discarding = True
        discard_all(self.viewer, SPLASHES)
        self._discarding = False
