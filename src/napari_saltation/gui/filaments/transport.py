"""The Transport analysis widget: runs, pauses and kymographs from a Tracks layer."""

from typing import Any

import pandas as pd
from napari.layers import Points, Tracks
from qtpy.QtWidgets import QComboBox

from napari_saltation.errors import InputError
from napari_saltation.filaments.settings import TransportSettings
from napari_saltation.gui.calibration import CalibrationFields
from napari_saltation.gui.choosers import LayerChooser, MovieChooser
from napari_saltation.gui.filaments.camshift import TRACKS
from napari_saltation.gui.layers import clicking_layer, find
from napari_saltation.gui.placement import Placement
from napari_saltation.gui.step import Step
from napari_saltation.gui.tables import table_of
from napari_saltation.gui.views import PlotView, TableView
from napari_saltation.progress import Progress

_BODY, _UNKNOWN, _CLICKED = "cell body", "not given", "where I click"


class TransportWidget(Step):
    purpose = "Find each filament's runs, pauses and reversals, and check them on its kymograph."

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self._analysed: tuple[pd.DataFrame, dict[str, Any], dict[str, Any]] | None = None
        self.tracks = LayerChooser(
            self.shared,
            Tracks,
            TRACKS,
            tooltip="The filaments' tracks.",
            missing="There are no tracks yet. Make them with Camshift tracking, or open a table of them.",
        )
        self.main.add(self.tracks, "Tracks")
        self.movie = self.main.add(MovieChooser(self.shared), "Movie")
        self.calibration = CalibrationFields(self, self.main, self.tracks)
        self.cell_body = QComboBox(toolTip="The side that the cell body is on. Runs away from it are anterograde.")
        self.cell_body.addItems([_UNKNOWN, "left", "right", "top", "bottom", _CLICKED])
        self.cell_body.currentTextChanged.connect(self._on_side)
        self.main.add(self.cell_body, "Cell body")
        self.analyse_button = self.main.add(
            self.button("Analyse", self._analyse, "Segment each track into runs and pauses.", main=True)
        )
        self.add_settings(self.more, TransportSettings, "min_run_um", "min_speed_um_s")
        self.tables = self.results.add(TableView(self))
        self.tables.row_clicked.connect(self._on_row)
        self.plots = self.results.add(PlotView(self))

    def _on_side(self, side: str) -> None:
        if side == _CLICKED:
            with self.runner.plainly():
                clicking_layer(self.viewer, _BODY, Placement.of(self.tracks.require()), size=12, symbol="star")
                self.runner.say("Click on the cell body, or towards it, and then press Analyse.")

    def _side(self) -> Any:
        if (side := self.cell_body.currentText()) != _CLICKED:
            return None if side == _UNKNOWN else side
        placement = Placement.of(self.tracks.require())
        layer = find(self.viewer, _BODY, placement)
        if not isinstance(layer, Points) or not len(layer.data):
            self._on_side(side)
            raise InputError("Click on the cell body first, or choose the side that it is on.")
        return placement.clicks(layer)[-1, 1:]

    def _analyse(self) -> None:
        layer = self.tracks.require()
        tracks = table_of(layer)
        tracks.attrs = tracks.attrs | {"calibration": self.calibration.value.model_dump(mode="json")}
        settings = TransportSettings.of(self.shared.settings(TransportSettings).value, cell_body=self._side())

        def work(progress: Progress) -> tuple[Any, Any]:
            from napari_saltation.filaments.plots import plot_positions
            from napari_saltation.filaments.transport import transport

            result = transport(tracks, settings=settings, progress=progress)
            return result, plot_positions(result)

        def done(outcome: tuple[Any, Any]) -> str:
            result, figure = outcome
            figures = {"Position against time": figure}
            self._analysed = tracks, {"settings": settings}, figures
            names = "filaments", "runs", "pauses", "positions"
            self.tables.display({name.capitalize(): getattr(result, name) for name in names})
            self.plots.display(figures)
            self.reveal(self.tables)
            return result.summary() + " Click a row to see that filament's kymograph."

        self.runner.run(work, done, uses=[layer])

    def _on_row(self, row: int) -> None:
        with self.runner.plainly():
            self.show_kymograph(self.tables.current["track_id"].iloc[row])

    def show_kymograph(self, number: int) -> None:
        if self._analysed is None:
            return
        (tracks, options, figures), movie = self._analysed, self.movie.require()

        def work(progress: Progress) -> Any:
            from napari_saltation.filaments.kymograph import kymograph
            from napari_saltation.filaments.plots import plot_kymograph

            return plot_kymograph(kymograph(movie.data, tracks, number, progress=progress, **options))

        def done(figure: Any) -> None:
            name = f"Kymograph of track {number}"
            self.plots.display(figures | {name: figure})
            self.plots.menu.setCurrentText(name)

        self.runner.run(work, done, uses=[movie.layer])
