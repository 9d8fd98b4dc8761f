"""Measure hops, collisions and profiles from a layer of trajectories, and keep them up to date."""

from typing import TYPE_CHECKING, Any

import pandas as pd
from napari.layers import Layer, Tracks
from qtpy.QtCore import QTimer

from napari_saltation.grains.bed import Bed
from napari_saltation.grains.flight_settings import SaltationSettings
from napari_saltation.gui import bed
from napari_saltation.gui.calibration import CalibrationFields
from napari_saltation.gui.choosers import LayerChooser
from napari_saltation.gui.grains.track_layers import TRAJECTORIES, tracks_changed, whole_table
from napari_saltation.gui.layers import ROLE, find
from napari_saltation.gui.placement import Placement
from napari_saltation.gui.step import Step
from napari_saltation.gui.tables import attrs_of
from napari_saltation.gui.views import PlotView, TableView
from napari_saltation.progress import Progress

if TYPE_CHECKING:
    from napari_saltation.grains.saltation import Saltation

PLOT_TITLES = {
    "ends": "Lift-off and impact",
    "hops": "Hop size",
    "collisions": "Restitution and ejecta",
    "concentration": "Concentration and flux",
    "velocity": "Velocity by height",
}
SETTLE_MS = 200


class SaltationWidget(Step):
    purpose = "Measure hops, collisions and profiles by height. The results follow your edits."

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.result: Saltation | None = None
        self._following = False
        self.tracks = LayerChooser(
            self.shared,
            Tracks,
            TRAJECTORIES,
            tooltip="Any Tracks layer in which a track is one flight.",
            missing="There are no tracks to measure. Link the grains in Trajectories first.",
        )
        self.main.add(self.tracks, "Tracks")
        self.calibration = CalibrationFields(self, self.main, self.tracks, as_rate=True)
        self.add_settings(
            self.main,
            SaltationSettings,
            "grain_diameter",
            "grain_density",
            "sheet_thickness",
            empty="unknown",
        )
        self.bed_button = self.button("Adjust bed", self._adjust_bed, "Show the bed as a line whose ends you can drag.")
        self.measure_button = self.button("Measure", self._measure, "Measure all the trajectories.", main=True)
        self.main.add_row(self.bed_button, self.measure_button)
        self.add_settings(self.more, SaltationSettings)
        self.add_settings_file(self.more, SaltationSettings)
        self.plots = self.results.add(PlotView(self, height=340))
        self.tables = self.results.add(TableView(self))
        self.tables.row_clicked.connect(self._go_to_row)

        self._again = QTimer(self, singleShot=True, interval=SETTLE_MS)
        self._again.timeout.connect(self._measure_again)
        self.calibration.changed.connect(self._outdated)  # also when another layer is chosen
        self.shared.settings(SaltationSettings).changed.connect(self._outdated)
        tracks_changed(self.shared).changed.connect(self._outdated)
        self.shared.shapes_edited.connect(self._on_shapes)

    def _on_shapes(self, layer: Layer) -> None:
        if layer.metadata.get(ROLE) == bed.ROLE:
            self._outdated()

    def _outdated(self) -> None:
        """Grey out what no longer holds, so that it cannot be saved, and measure again shortly."""
        if self._following:
            self.runner.cancel()
            self._display(None, {})
            self._again.start()

    def _measure_again(self) -> None:
        with self.runner.plainly():
            self._measure()

    def _adjust_bed(self) -> None:
        layer = self.tracks.require()
        placement, settings = Placement.of(layer), self.shared.settings(SaltationSettings)
        movie = attrs_of(layer).get("movie") or {}
        lowest, rightmost = layer.data[:, -2:].max(axis=0, initial=1)
        line = settings.value.bed
        if line == "auto":
            line = bed.bed_line(self.viewer, placement) or attrs_of(layer).get("bed") or lowest
        settings.update(bed="auto")  # from now on the line decides
        bed.show_bed(
            self.viewer,
            Bed.of(line),
            placement,
            (movie.get("height", lowest + 1), movie.get("width", rightmost + 1)),
        )
        drawn = find(self.viewer, bed.ROLE, placement)
        if drawn is not None:
            self.viewer.layers.selection.active = drawn
            drawn.visible, drawn.mode = True, "direct"
        self.runner.say("Drag the ends of the line onto the bed's surface.")

    def _measure(self) -> None:
        self._again.stop()
        layer = self.tracks.require()
        tracks = whole_table(self.viewer, layer)
        tracks.attrs["calibration"] = self.calibration.value.model_dump(mode="json")
        if line := bed.bed_line(self.viewer, Placement.of(layer)):
            tracks.attrs["bed"] = list(line)
        settings = self.shared.settings(SaltationSettings).value
        self._following = True

        def work(progress: Progress) -> "tuple[Saltation, dict[str, Any]]":
            from napari_saltation.grains.saltation import saltation

            result = saltation(tracks, settings=settings, progress=progress)
            progress("Plotting", 0, 0)
            return result, result.figures()

        def done(measured: "tuple[Saltation, dict[str, Any]]") -> str:
            result = measured[0]
            self._display(*measured)
            self.shared.measured(SaltationSettings).value = {
                name: result.hops.attrs[name] for name in ("bed", "downwind")
            }
            unweighed = result.profiles["mass_flux_kg_m2_s"].isna().all()
            return f"{result.summary()}." + " Mass needs the diameter, density and sheet thickness." * bool(unweighed)

        self.runner.run(work, done, uses=[layer])

    def _display(self, result: "Saltation | None", figures: dict[str, Any]) -> None:
        self.result = result
        for view in (self.plots, self.tables):
            view.setEnabled(result is not None)
        if result is not None:
            self.plots.display({PLOT_TITLES[name]: figure for name, figure in figures.items()})
            self.tables.display({name.capitalize(): table for name, table in result.tables().items()})

    def _go_to_row(self, row: int) -> None:
        table: pd.DataFrame = self.tables.current
        if self.result is None or self.tracks.layer is None or "track_id" not in table:
            return
        hops = self.result.hops
        last_frame = hops["last_frame"][hops["track_id"] == table["track_id"].iloc[row]].iloc[0]
        Placement.of(self.tracks.layer).go_to(self.viewer, last_frame)
        self.runner.say(f"Track {table['track_id'].iloc[row]} ends in this frame, {last_frame}.")
