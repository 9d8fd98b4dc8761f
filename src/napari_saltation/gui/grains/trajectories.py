"""Link a layer of grains into trajectories, and correct them."""

from typing import Any

import pandas as pd
from napari.layers import Points

from napari_saltation.grains.flight_settings import LinkSettings
from napari_saltation.gui.bed import bed_line
from napari_saltation.gui.choosers import LayerChooser
from napari_saltation.gui.dialogs import ask_to_save
from napari_saltation.gui.grains.track_editor import TrackEditor
from napari_saltation.gui.grains.track_layers import show_trajectories, tracks_changed, whole_table
from napari_saltation.gui.placement import Placement
from napari_saltation.gui.step import Step
from napari_saltation.gui.tables import table_of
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
        grains, placement = table_of(layer), Placement.of(layer)
        grains.attrs["calibration"] = self.shared.calibration(layer).model_dump(mode="json")
        if line := bed_line(self.viewer, placement):
            grains.attrs["bed"] = list(line)
        settings = self.shared.settings(LinkSettings).value

        def work(progress: Progress) -> tuple[pd.DataFrame, str]:
            from napari_saltation.grains.link import link
            from napari_saltation.grains.tracks import summary

            tracks = link(grains, settings=settings, progress=progress)
            return tracks, summary(tracks)

        def done(result: tuple[pd.DataFrame, str]) -> str:
            self.editor.tracks.layer = show_trajectories(self.viewer, result[0], placement)
            self.editor.forget()
            tracks_changed(self.shared).changed.emit()
            return f"{result[1]}."

        self.runner.run(work, done, uses=[layer])

    def _save(self) -> None:
        layer = self.editor.tracks.require()
        if path := ask_to_save(self, "tracks.csv", "CSV (*.csv);;Parquet (*.parquet)"):
            tracks = whole_table(self.viewer, layer)
            tracks.attrs["calibration"] = self.shared.calibration(layer).model_dump(mode="json")

            def write(_: Progress) -> None:
                from napari_saltation.io.tables import write_table

                write_table(tracks, path)

            self.runner.run(write, lambda _: f"Saved {path.name}.")
