"""The Transport analysis widget: runs, pauses and kymographs from a Tracks layer."""

from collections.abc import Hashable
from typing import Any

import pandas as pd
from napari.layers import Image, Layer
from qtpy.QtCore import QSignalBlocker
from qtpy.QtWidgets import QComboBox

from napari_saltation.core.errors import InputError
from napari_saltation.core.progress import Progress
from napari_saltation.filaments.settings import TransportSettings
from napari_saltation.gui.base.analysis import AnalysisWidget
from napari_saltation.gui.base.choosers import ChosenMovie, LayerChooser, MovieChooser
from napari_saltation.gui.layers import ruler
from napari_saltation.gui.layers.picks import PICKED
from napari_saltation.gui.layers.placement import Placement
from napari_saltation.gui.layers.roles import ROLE, clicking_layer, find
from napari_saltation.gui.widgets.filaments.track_editor import FILAMENT_RESULTS, FilamentEditor

_BODY, _UNKNOWN, _CLICKED = "cell body", "not given", "where I click"
_SECOND = "second channel"
_DIRECTION_NEEDS = " For anterograde and retrograde, give the cell body's side under Transport analysis."
_PLOT_TITLES = {
    "positions": "Position against time",
    "histograms": "Runs by direction",
    "durations": "Run and pause durations",
}


class _CellBodies(dict[Hashable, str]):
    """The side that was chosen for each movie, by its layer's `unique_id`."""


class TransportWidget(AnalysisWidget):
    purpose = "Find each filament's runs, pauses and reversals, with 95% intervals. The results follow your edits."
    results_title = FILAMENT_RESULTS
    editor_class = FilamentEditor
    helper_roles = (PICKED,)
    mark_roles = (_BODY, ruler.ROLE)

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer, tooltip="The filaments' tracks.")
        self.movie = self.main.add(MovieChooser(self.state), "Movie")
        self.cell_body = QComboBox(toolTip="The side that the cell body is on. Runs away from it are anterograde.")
        self.cell_body.addItems([_UNKNOWN, "left", "right", "top", "bottom", _CLICKED])
        self.cell_body.currentTextChanged.connect(self._on_side)
        self.main.add(self.cell_body, "Cell body")
        self.analyse_button = self.main.add(
            self.button("Analyse", self.measure, "Segment each track into runs and pauses.", main=True)
        )
        self.add_settings(self.more, TransportSettings, "min_run_um", "min_speed_um_s")
        self.add_settings(self.more, TransportSettings, "count_at", empty="everywhere")
        tooltip = "Optional: another channel's layer, whose brightness is measured along each track."
        self.second = self.more.add(
            LayerChooser(self.state, Image, _SECOND, tooltip=tooltip, optional=True), "Second channel"
        )
        self.second.changed.connect(self.outdated)
        tooltip = "Plot the picked track's own kymograph, with the filament's two ends drawn on it."
        self.kymograph_button = self.main.add(
            self.button("Ends of the picked track", self._show_own_kymograph, tooltip)
        )
        self.state.settings(TransportSettings).changed.connect(self.outdated)
        self.state.layer_edited.connect(self._on_edit)
        self._sides = self.state.part(_CellBodies)
        self.tracks.changed.connect(self._recall_side)
        self._recall_side()

    @property
    def _source(self) -> Hashable:
        return None if self.tracks.layer is None else Placement.of(self.tracks.layer).source

    def _recall_side(self) -> None:
        """The side belongs to one movie: on another it could swap anterograde and retrograde."""
        with QSignalBlocker(self.cell_body):
            self.cell_body.setCurrentText(self._sides.get(self._source, _UNKNOWN))

    def _on_edit(self, layer: Layer) -> None:
        if layer.metadata.get(ROLE) == _BODY:
            self.outdated()

    def _on_side(self, side: str) -> None:
        self._sides[self._source] = side
        self.outdated()
        self._ask_for_click(side)

    def _ask_for_click(self, side: str) -> None:
        if side == _CLICKED:
            with self.runner.showing_errors():
                clicking_layer(self.viewer, _BODY, Placement.of(self.tracks.require()), size=12, symbol="star")
                self.runner.say("Click on the cell body, or towards it, and the runs are measured again.")

    def _side(self) -> Any:
        if (side := self.cell_body.currentText()) != _CLICKED:
            return None if side == _UNKNOWN else side
        placement = Placement.of(self.tracks.require())
        layer = find(self.viewer, _BODY, placement)
        if layer is None or not len(layer.data):
            self._ask_for_click(side)
            raise InputError("Click on the cell body first, or choose the side that it is on.")
        return placement.clicks(layer)[-1, 1:]

    def start(self) -> None:
        layer = self.tracks.require()
        self.calibration.require()
        tracks = self.state.table(layer)
        settings = TransportSettings.of(self.state.settings(TransportSettings).value, cell_body=self._side())
        second = None if self.second.layer is None else self.second.layer.data

        def work(progress: Progress) -> tuple[Any, Any]:
            from napari_saltation.filaments.analysis.brightness import measure_brightness
            from napari_saltation.filaments.analysis.transport import transport

            measured = tracks if second is None else measure_brightness(second, tracks, progress=progress)
            result = transport(measured, settings=settings, progress=progress)
            return result, {_PLOT_TITLES[name]: figure for name, figure in result.figures().items()}

        def done(outcome: tuple[Any, Any]) -> None:
            result, figures = outcome
            self._analysed = tracks, settings, figures
            names = "estimates", "filaments", "runs", "pauses", "events", "positions"
            remarks = result.summary() + _DIRECTION_NEEDS * (settings.cell_body is None)
            self.display(result, {name: result.tables()[name] for name in names}, figures, remarks)

        self.runner.run(work, done, uses=[layer])

    def frames_of(self, rows: pd.DataFrame, column: str) -> pd.Series:
        if named := [name for name in ("frame", "start_frame") if name in rows]:
            return rows[named[0]]
        return self.result.positions.groupby("track_id")["frame"].min()[rows["track_id"]]

    def _show_own_kymograph(self) -> None:
        if self.result is None:
            raise InputError("Press Analyse first.")
        (tracks, settings, figures), number = self._analysed, self.editor.chosen_one()
        movie = ChosenMovie.behind(self.state, self.tracks.require())

        def work(progress: Progress) -> Any:
            from napari_saltation.filaments.analysis.track_kymograph import kymograph
            from napari_saltation.filaments.plots import plot_kymograph

            return plot_kymograph(kymograph(movie.data, tracks, number, progress=progress, settings=settings))

        def done(figure: Any) -> None:
            name = f"Kymograph of track {number}"
            self.plots.display(figures | {name: figure})
            self.plots.menu.setCurrentText(name)
            self.below.turn_to(self.plots)

        self.runner.run(work, done, uses=[movie.layer])
