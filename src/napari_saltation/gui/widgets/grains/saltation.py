"""Measure hops, collisions and profiles from a layer of trajectories, and keep them up to date."""

from typing import TYPE_CHECKING, Any

import pandas as pd
from napari.layers import Layer

from napari_saltation.core.bed import Bed
from napari_saltation.core.errors import InputError
from napari_saltation.core.progress import Progress
from napari_saltation.core.recording import Recording
from napari_saltation.grains.analysis.settings import SaltationSettings
from napari_saltation.gui.base.analysis import AnalysisWidget
from napari_saltation.gui.base.panels import legend
from napari_saltation.gui.layers import bed, ruler
from napari_saltation.gui.layers.placement import Placement
from napari_saltation.gui.layers.roles import ROLE, prepare_shapes
from napari_saltation.gui.layers.tables import recording_of
from napari_saltation.gui.widgets.grains.track_editor import SAND_HELPERS, SAND_RESULTS, TrajectoryEditor
from napari_saltation.gui.widgets.grains.track_layers import SPLASH_COLOURS, splash_marks

if TYPE_CHECKING:
    from napari_saltation.grains.analysis.saltation import Saltation

PLOT_TITLES = {
    "flux": "Flux against time",
    "ends": "Lift-off and impact",
    "hops": "Hop size",
    "collisions": "Restitution and ejecta",
    "splash": "Splash function",
    "concentration": "Concentration and flux",
    "velocity": "Velocity by height",
    "wind": "Wind and drag",
}
_MASS_NEEDS = " The transport rate needs the diameter, density and sheet thickness, under Saltation analysis."


class SaltationWidget(AnalysisWidget):
    purpose = "Estimate the numbers of a paper, with 95% intervals. The results follow your edits."
    results_title = SAND_RESULTS
    editor_class = TrajectoryEditor
    helper_roles = SAND_HELPERS
    mark_roles = (ruler.ROLE,)

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer, tooltip="Any Tracks layer in which a track is one flight.", as_rate=True)
        weighing = "grain_diameter", "grain_density", "sheet_thickness"
        self.add_settings(self.main, SaltationSettings, *weighing, empty="unknown")
        self.add_settings(self.main, SaltationSettings, "window", empty="all")
        self.bed_button = self.button(
            "Adjust bed", self._adjust_bed, "Show the bed as a line whose points you can drag."
        )
        self.measure_button = self.button("Measure", self.measure, "Measure all the trajectories.", main=True)
        self.main.add_row(self.bed_button, self.measure_button)
        self.add_settings(self.more, SaltationSettings)
        self.add_settings_file(self.more, SaltationSettings)
        self.last.add(legend("On the movie", SPLASH_COLOURS))
        self.plots.drawn.connect(self._offer_window)
        self._window_selector: Any = None
        self.state.settings(SaltationSettings).changed.connect(self.outdated)
        self.state.layer_edited.connect(self._on_edit)

    def _on_edit(self, layer: Layer) -> None:
        if layer.metadata.get(ROLE) == bed.ROLE:
            self.outdated()

    def _offer_window(self, title: str) -> None:
        """Let a drag across the flux plot set the averaging window, and a click clear it."""
        from matplotlib.backend_bases import MouseButton
        from matplotlib.widgets import SpanSelector

        def choose(start: float, stop: float) -> None:
            window = (round(start, 4), round(stop, 4))
            self.state.settings(SaltationSettings).update(window=window if window[0] < window[1] else None)

        self._window_selector = None
        if title == PLOT_TITLES["flux"]:
            look = {"facecolor": "grey", "alpha": 0.3}
            axes = self.plots.current.axes[0]
            self._window_selector = SpanSelector(
                axes, choose, "horizontal", minspan=-1, props=look, button=MouseButton.LEFT
            )  # A click counts.
            self.plots.canvas.setToolTip("Drag across the times to average over. Click to average over all.")

    def _adjust_bed(self) -> None:
        self.runner.run(lambda _: prepare_shapes(), lambda _: self._draw_bed(), uses=[self.tracks.require()])

    def _draw_bed(self) -> None:
        layer = self.tracks.require()
        placement, settings = Placement.of(layer), self.state.settings(SaltationSettings)
        recording = recording_of(layer)
        lowest, rightmost = layer.data[:, -2:].max(axis=0, initial=1)
        current = Bed.of(bed.chosen_bed(self.viewer, placement, recording.bed) or lowest)
        chosen = Bed.chosen(settings.value.bed, current) or current
        settings.update(bed="auto")  # From now on, the line decides.
        shape = recording.shape[1:] if recording.shape else (lowest + 1, rightmost + 1)
        drawn = bed.show_bed(self.viewer, chosen, placement, shape, recorded=chosen == recording.bed)
        if drawn is not None:
            self.viewer.layers.selection.active = drawn
            drawn.visible, drawn.mode = True, "direct"
        self.runner.say("Drag the line's points to where the grains turn, or draw a new path.")

    def start(self) -> None:
        layer = self.tracks.require()
        self.calibration.require()
        tracks, settings = self.state.table(layer), self.state.settings(SaltationSettings).value
        if Bed.chosen(settings.bed, Recording.of(tracks).bed) is None:
            raise InputError(
                "These tracks have no bed. In Saltation analysis, press Adjust bed, and drag the line onto its surface."
            )

        def work(progress: Progress) -> "tuple[Saltation, dict[str, Any], pd.DataFrame]":
            from napari_saltation.grains.analysis.saltation import saltation

            result = saltation(tracks, settings=settings, progress=progress)
            progress("Plotting", 0, 0)
            return result, result.figures(), splash_marks(tracks, result.hops)

        def done(measured: "tuple[Saltation, dict[str, Any], pd.DataFrame]") -> None:
            result, figures, marks = measured
            unweighed = result.profiles["mass_flux_kg_m2_s"].isna().all()
            remarks = f"{result.summary()}.{_MASS_NEEDS * bool(unweighed)}"
            self.display(result, result.tables(), {PLOT_TITLES[name]: each for name, each in figures.items()}, remarks)
            self.editor.show_splashes(result.collisions, marks)
            used = Recording.of(result.hops)
            self.state.measured(SaltationSettings).value = {
                "bed": used.bed and used.bed.line,
                "downwind": used.details["downwind"],
                "frames": used.frames,
                "region": used.region,
            }

        self.runner.run(work, done, uses=[layer])

    def frames_of(self, rows: pd.DataFrame, column: str) -> pd.Series:
        if "frame" in rows:
            return rows["frame"]
        lifts = column.startswith("liftoff") or (not column and "origin" in rows and rows["impact_time_s"].isna().all())
        return self.result.hops.set_index("track_id")["first_frame" if lifts else "last_frame"][rows["track_id"]]

    @staticmethod
    def arranged(table: pd.DataFrame) -> pd.DataFrame:
        """The first flights began before the movie did, so in their own order the table would open on empty rows."""
        if "track_id" not in table or "frame" in table:
            return table
        return table.iloc[table.isna().sum(axis=1).to_numpy().argsort(kind="stable")]
