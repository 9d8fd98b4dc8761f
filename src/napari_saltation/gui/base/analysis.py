"""The base class of the widgets that measure a layer of tracks, and keep their results up to date."""

from typing import Any

from napari.layers import Tracks
from qtpy.QtCore import QTimer

from napari_saltation.gui.base.calibration import CalibrationFields
from napari_saltation.gui.base.choosers import LayerChooser
from napari_saltation.gui.base.views import EstimatesView, PlotView, TableView
from napari_saltation.gui.base.widget import PluginWidget

_SETTLE_MS = 200


class AnalysisWidget(PluginWidget):
    """Once asked to measure, it never shows a number that its controls and layers no longer give."""

    def __init__(self, napari_viewer: Any, role: str, *, tooltip: str, missing: str, as_rate: bool = False) -> None:
        super().__init__(napari_viewer)
        self.result: Any = None
        self._following = False
        self.tracks = self.main.add(LayerChooser(self.state, Tracks, role, tooltip=tooltip, missing=missing), "Tracks")
        self.calibration = CalibrationFields(self, self.main, self.tracks, as_rate=as_rate)
        self.estimates, self.tables, self.plots = EstimatesView(self), TableView(self), PlotView(self)
        self.results.add(self.estimates)
        self._again = QTimer(self, singleShot=True, interval=_SETTLE_MS)
        self._again.timeout.connect(self._measure_again)
        self.tracks.changed.connect(self._clear)
        self.calibration.changed.connect(self.outdated)
        self.state.tracks_changed.connect(self.outdated)

    def start(self) -> None:
        """Run the measurement, and give its result to `display`."""
        raise NotImplementedError

    def measure(self) -> None:
        self._again.stop()
        self._following = True
        self.start()

    def display(self, result: Any, tables: dict[str, Any], figures: dict[str, Any]) -> None:
        self.result = result
        titled = {name.capitalize().replace("_", " "): table for name, table in tables.items()}
        self.estimates.display({"Estimates": titled.pop("Estimates")} if "Estimates" in titled else {})
        self.tables.display(titled)
        self.plots.display(figures)

    def outdated(self) -> None:
        """Grey out what no longer holds, so that it cannot be saved, and measure again shortly."""
        if self._following:
            self.runner.cancel()
            self.runner.say("")
            self.result = None
            for view in (self.estimates, self.tables, self.plots):
                view.grey_out()
            self._again.start()

    def _clear(self) -> None:
        self.display(None, {}, {})
        self.outdated()

    def _measure_again(self) -> None:
        with self.runner.showing_errors():
            self.measure()
