"""The base class of the widgets that measure a layer of tracks, and keep their results up to date."""

from typing import Any, ClassVar

import pandas as pd
from qtpy.QtCore import QTimer

from napari_saltation.gui.base.calibration import CalibrationFields
from napari_saltation.gui.base.widget import PluginWidget
from napari_saltation.gui.results.editor import TrackEditor
from napari_saltation.gui.results.plots import PlotView
from napari_saltation.gui.results.tables import EstimatesView, TableView

_SETTLE_MS = 200


class AnalysisWidget(PluginWidget):
    """Once asked to measure, it never shows a number that its controls and layers no longer give."""

    editor_class: ClassVar[type[TrackEditor]]

    def __init__(self, napari_viewer: Any, *, tooltip: str, as_rate: bool = False) -> None:
        super().__init__(napari_viewer)
        self.result: Any = None
        self._following = False
        self.editor: Any = self.below.tools(self.editor_class)
        self.tracks = self.editor.tracks  # What is measured is what is corrected.
        self.main.add(self.tracks.twin(tooltip), "Tracks")
        self.calibration = CalibrationFields(self, self.main, self.tracks, as_rate=as_rate)
        self.estimates, self.plots = self.add_page(EstimatesView(self.runner)), self.add_page(PlotView(self.runner))
        self.tables = self.add_page(TableView(self.runner, shown=self.arranged))
        self._again = QTimer(self, singleShot=True, interval=_SETTLE_MS)
        self._again.timeout.connect(self._measure_again)
        self.tracks.changed.connect(self._on_layer)
        self.calibration.changed.connect(self.outdated)
        self.state.tracks_changed.connect(self.outdated)
        self.tables.row_clicked.connect(self._go_to)
        self.plots.clicked.connect(self._on_plot_click)

    def start(self) -> None:
        """Run the measurement, and give its result to `display`."""
        raise NotImplementedError

    def frames_of(self, rows: pd.DataFrame, column: str) -> pd.Series:
        """The frame in which to see each of these rows of a result, which was picked for its value in `column`."""
        raise NotImplementedError

    @staticmethod
    def arranged(table: pd.DataFrame) -> pd.DataFrame:
        """A table in the order that it is first shown in."""
        return table

    def measure(self) -> None:
        self._again.stop()
        self._following = True
        with self.runner.showing_errors():
            self.start()

    def display(self, result: Any, tables: dict[str, Any], figures: dict[str, Any], remarks: str = "") -> None:
        self.result = result
        titled = {name.capitalize().replace("_", " "): table for name, table in tables.items()}
        self.estimates.remarks.setPlainText(remarks.replace(". ", ".\n\n"))
        self.estimates.display({"Estimates": titled.pop("Estimates")} if "Estimates" in titled else {})
        self.tables.display(titled)
        self.plots.display(figures)

    def outdated(self) -> None:
        """Grey out what no longer holds, so that it cannot be saved, and measure again shortly."""
        if self._following:
            self.runner.cancel()
            self.result = None
            for view in (self.estimates, self.tables, self.plots):
                view.grey_out()
            self._again.start()

    def closed(self) -> None:
        self._following = False
        self._again.stop()
        super().closed()

    def _on_layer(self) -> None:
        self.display(None, {}, {})
        self.outdated()

    def _measure_again(self) -> None:
        if self.tracks.layer is not None:
            self.measure()

    def _go_to(self, rows: pd.DataFrame, column: str = "") -> None:
        if self.result is not None and "track_id" in rows and len(rows):
            self.editor.step_through(rows.assign(frame=self.frames_of(rows, column).to_numpy()))

    def _on_plot_click(self, event: Any) -> None:
        from napari_saltation.io.plotted import rows_under

        if self.result is not None and (found := rows_under(event, self.result.tables())):
            self._go_to(found[1], found[0].column)
