"""Link a layer of grains into trajectories, and correct them."""

from typing import Any

import pandas as pd
from napari.layers import Points

from napari_saltation.grains.flight_settings import LinkSettings
from napari_saltation.gui.choosers import LayerChooser
from napari_saltation.gui.grains.track_editor import TrackEditor
from napari_saltation.gui.grains.track_layers import show_trajectories
from napari_saltation.gui.placement import Placement
from napari_saltation.gui.step import Step
from napari_saltation.gui.views import save_table
from napari_saltation.progress import Progress


class TrajectoriesWidget(Step):
    purpose = "Link grains into flights. Speeds and noise are learned from the grains themselves."
    next_step = "Saltation analysis"

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.grains = LayerChooser(
            self.shared,
            Points,
            "grains",
            tooltip="Any Points layer with a frame for each point.",
            missing="There are no points to link. Run Detect grains first, or open a table of them.",
        )
        self.main.add(self.grains, "Grains")
        self.link_button = self.main.add(self.button("Link", self._link_grains, "Link all the frames.", main=True))
        self.add_settings(self.more, LinkSettings)
        self.add_settings_file(self.more, LinkSettings)
        self.editor = TrackEditor(self, self.results)
        self.save_button = self.results.add(
            self.button("Save tracks…", self._save, "Save every detection, linked or not, with your edits.")
        )

    def _link_grains(self) -> None:
        layer = self.grains.require()
        grains, settings = self.shared.table(layer), self.shared.settings(LinkSettings).value

        def work(progress: Progress) -> tuple[pd.DataFrame, str]:
            from napari_saltation.grains.link import link
            from napari_saltation.grains.tracks import summary

            tracks = link(grains, settings=settings, progress=progress)
            return tracks, summary(tracks)

        def done(result: tuple[pd.DataFrame, str]) -> str:
            tracks = self.shared.as_now(result[0], layer)
            self.editor.tracks.layer = show_trajectories(self.viewer, tracks, Placement.of(layer))
            self.editor.forget()
            self.shared.tracks_changed.emit()
            return f"{result[1]}."

        self.runner.run(work, done, uses=[layer])

    def _save(self) -> None:
        save_table(self, self.shared.table(self.editor.tracks.require()), "tracks")
