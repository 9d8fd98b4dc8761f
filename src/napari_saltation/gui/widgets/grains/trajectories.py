"""Link a layer of grains into trajectories, and correct them."""

from typing import Any

import pandas as pd
from napari.layers import Points

from napari_saltation.core.errors import InputError
from napari_saltation.core.precompiling import start_compiling
from napari_saltation.core.progress import Progress
from napari_saltation.grains.linking.settings import LinkSettings
from napari_saltation.gui.base.choosers import LayerChooser
from napari_saltation.gui.base.widget import PluginWidget
from napari_saltation.gui.layers.placement import Placement
from napari_saltation.gui.layers.roles import discard_all
from napari_saltation.gui.results.tables import save_table
from napari_saltation.gui.turns import deferred
from napari_saltation.gui.widgets.grains.track_editor import SAND_HELPERS, SAND_RESULTS, TrajectoryEditor
from napari_saltation.gui.widgets.grains.track_layers import BRIDGED, UNLINKED, show_flagged, show_trajectories


class TrajectoriesWidget(PluginWidget):
    purpose = "Link grains into flights. Their gaps are marked on the movie, and the tools under it correct them."
    next_widget = "Saltation analysis"
    results_title = SAND_RESULTS
    helper_roles = (*SAND_HELPERS, BRIDGED, UNLINKED)

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.grains = LayerChooser(
            self.state,
            Points,
            "grains",
            tooltip="Any Points layer with a frame for each point.",
            missing="There are no points to link. Run Detect grains first, or open a table of them.",
        )
        self.main.add(self.grains, "Grains")
        self.link_button = self.main.add(self.button("Link", self._link_grains, "Link all the frames.", main=True))
        self.add_settings(self.more, LinkSettings)
        self.add_settings_file(self.more, LinkSettings)
        start_compiling("uint8")
        self.editor = self.below.tools(TrajectoryEditor)
        self.editor.tracks_changed.connect(self._mark_gaps)
        self.front_changed.connect(self._mark_gaps)
        self.save_button = self.main.add(
            self.button("Save tracks…", self._save, "Save every detection, linked or not, with your edits.")
        )
        self._mark_gaps()

    @deferred
    def _mark_gaps(self) -> None:
        self._mark(BRIDGED)
        self._mark_strays()

    @deferred
    def _mark_strays(self) -> None:
        self._mark(UNLINKED)

    def _mark(self, role: str) -> None:
        if (layer := self.editor.tracks.layer) is None:
            discard_all(self.viewer, role)
        elif self.in_front:
            show_flagged(self.viewer, layer, role)

    def _link_grains(self) -> None:
        layer = self.grains.require()
        grains, settings = self.state.table(layer), self.state.settings(LinkSettings).value

        def work(progress: Progress) -> tuple[pd.DataFrame, str]:
            from napari_saltation.grains.linking.link import link, summary

            tracks = link(grains, settings=settings, progress=progress)
            return tracks, summary(tracks)

        def done(result: tuple[pd.DataFrame, str]) -> str:
            tracks = self.state.as_now(result[0], layer)
            self.editor.tracks.layer = show_trajectories(self.viewer, tracks, Placement.of(layer))
            self.state.tracks_changed.emit()
            return f"{result[1]}."

        self.runner.run(work, done, uses=[layer])

    def _save(self) -> None:
        if self.editor.tracks.layer is None:
            raise InputError("There are no tracks to save yet. Press Link first.")
        save_table(self.runner, self.state.table(self.editor.tracks.layer), "tracks")
