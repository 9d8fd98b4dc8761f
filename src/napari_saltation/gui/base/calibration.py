"""The frame rate and the pixel size: filled in from the layer, and typed at most once for a movie."""

import re
from typing import Any

import numpy as np
from qtpy.QtCore import QObject, Signal

from napari_saltation.core.calibration import Calibration
from napari_saltation.core.errors import InputError
from napari_saltation.gui.base.forms import TextField, as_text
from napari_saltation.gui.base.widget import Panel, PluginWidget, note
from napari_saltation.gui.layers import ruler
from napari_saltation.gui.layers.placement import Placement
from napari_saltation.io.units import calibration_in


def _metres(micrometres: float) -> float:
    if micrometres < 0.001:
        raise InputError(f"The pixel size is in µm here, and {micrometres:g} is too small: type 76 for 76 µm.")
    return micrometres / 1e6


def _length_m(text: str) -> float:
    parts = re.fullmatch(r"\s*(\d*[.,]?\d+)\s*(\D+)", text)
    amount = (parts[1].replace(",", "."), parts[2]) if parts else (None, None)
    if (metres := calibration_in((None, None), amount, amount).pixel_width_m) is None:
        raise InputError("Type the line's length with its unit, as in 50 mm or 10 um.")
    return metres


class CalibrationFields(QObject):
    """Adds three rows to `panel`, which follow a LayerChooser or a MovieChooser."""

    changed = Signal()

    def __init__(self, owner: PluginWidget, panel: Panel, chooser: Any, *, as_rate: bool = False) -> None:
        """`as_rate` asks for frames a second, as of a high-speed camera, and not for the interval."""
        super().__init__(owner)
        self._state, self._runner, self._chooser, self._as_rate = owner.state, owner.runner, chooser, as_rate
        self._shown = Calibration()
        self.time = TextField(tooltip="As filmed, which need not be a video's playback rate.")
        self.width = TextField(tooltip="The size of a pixel along x.")
        self.height = TextField(tooltip="The size of a pixel along y. Left empty, it is the same as along x.")
        panel.add(self.time, "Frame rate (1/s)" if as_rate else "Frame interval (s)")
        panel.add_row(note("x"), self.width, note("y"), self.height, label="Pixel size (µm)")
        self.length = TextField(tooltip="The true length of the line that you drew, with its unit.")
        self.length.native.setPlaceholderText("such as 50 mm")
        self.draw = owner.button("Draw", self._draw, "Drag a line along a ruler or a scale bar, then type its length.")
        panel.add_row(self.draw, self.length, label="or from a line")
        self.length.on_typed(self._commit_length)
        self.time.on_typed(self._commit_time)
        self.width.on_typed(self._commit_width)
        self.height.on_typed(self._commit_height)
        for field in (self.time, self.width, self.height):
            field.native.setPlaceholderText("unknown")
        chooser.changed.connect(self._display)
        owner.state.calibration_changed.connect(self._display)
        self._display()

    @property
    def value(self) -> Calibration:
        if (layer := self._chooser.layer) is None:
            return Calibration()
        return self._state.calibration(layer, getattr(self._chooser, "index", None))

    def require(self) -> None:
        """Ask for what is missing by the names and units of these fields, which are not those of the API."""
        known = self.value
        needs = {
            "frame rate" if self._as_rate else "frame interval": known.frame_interval_s,
            "pixel size in µm": known.pixel_width_m and known.pixel_height_m,
        }
        if missing := " and the ".join(name for name, value in needs.items() if value is None):
            raise InputError(f"Type the {missing} above. Nothing is assumed that the movie did not record.")

    def _commit(self, field: TextField, convert: Any, *names: str) -> None:
        with self._runner.showing_errors():
            number = field.number()
            if self._chooser.layer is None:
                raise InputError("Choose a layer first: the calibration belongs to its movie.")
            self._state.calibrate(self._chooser.layer, **dict.fromkeys(names, number and convert(number)))
        self._display()

    def _commit_time(self) -> None:
        self._commit(self.time, lambda number: 1 / number if self._as_rate else number, "frame_interval_s")

    def _commit_width(self) -> None:
        square = self.value.pixel_height_m in (None, self.value.pixel_width_m)
        self._commit(self.width, _metres, "pixel_width_m", *["pixel_height_m"] * square)

    def _commit_height(self) -> None:
        self._commit(self.height, _metres, "pixel_height_m")

    def _placement(self) -> Placement:
        if self._chooser.layer is None:
            raise InputError("Choose a layer first: the calibration belongs to its movie.")
        return Placement.of(self._chooser.layer, getattr(self._chooser, "index", None))

    def _draw(self) -> None:
        ruler.start_drawing(self._state.viewer, self._placement())
        self._runner.say("Drag a line along a ruler or a scale bar, then type its length.")

    def _commit_length(self) -> None:
        if not (text := self.length.value.strip()):
            return
        with self._runner.showing_errors():
            down, across = ruler.drawn_span(self._state.viewer, self._placement())
            aspect = np.divide(*self.value.pixel_m or (1, 1))  # one line cannot measure a pixel's shape
            width = float(_length_m(text) / np.hypot(down * aspect, across))
            self._state.calibrate(self._chooser.layer, pixel_height_m=float(width * aspect), pixel_width_m=width)
            self.length.value = ""  # or it would seem to hold for the next line too
            self._runner.say(
                f"The line is {np.hypot(down, across):.1f} px and {text}: a pixel is {width * 1e6:.4g} µm."
            )

    def _display(self) -> None:
        known = self.value
        interval = known.frame_interval_s
        self.time.value = as_text(1 / interval if interval and self._as_rate else interval)
        self.width.value = as_text(known.pixel_width_m and known.pixel_width_m * 1e6)
        self.height.value = as_text(known.pixel_height_m and known.pixel_height_m * 1e6)
        if known != self._shown:
            self._shown = known
            self.changed.emit()
