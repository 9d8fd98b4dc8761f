"""The frame rate and the pixel size: filled in from the layer, and typed at most once for a movie."""

from typing import Any

import numpy as np
from qtpy.QtCore import QObject, Signal

from napari_saltation.core.calibration import Calibration, calibration_of
from napari_saltation.core.errors import InputError
from napari_saltation.core.units import length_as_text, typed_length, typed_pixel
from napari_saltation.gui.base.forms import TextField, as_text
from napari_saltation.gui.base.panels import Panel
from napari_saltation.gui.base.widget import PluginWidget
from napari_saltation.gui.layers import ruler
from napari_saltation.gui.layers.placement import Placement
from napari_saltation.gui.layers.roles import discard, prepare_shapes


class CalibrationFields(QObject):
    """Adds three rows to `panel`, which follow a LayerChooser or a MovieChooser."""

    changed = Signal()

    def __init__(self, owner: PluginWidget, panel: Panel, chooser: Any, *, as_rate: bool = False) -> None:
        """`as_rate` asks for frames a second, as of a high-speed camera, and not for the interval."""
        super().__init__(owner)
        self._state, self._runner, self._chooser, self._as_rate = owner.state, owner.runner, chooser, as_rate
        self._shown = Calibration()
        self.time = TextField(tooltip="As filmed, which need not be a video's playback rate.")
        self.pixel = TextField(tooltip="With its unit, as in 76 µm. If it is not square, height x width: 76 x 80 µm.")
        panel.add(self.time, "Frame rate (1/s)" if as_rate else "Frame interval (s)")
        panel.add(self.pixel, "Pixel size")
        self.length = TextField(tooltip="The true length of the line that you drew, with its unit.")
        self.length.native.setPlaceholderText(f"such as {'50 mm' if as_rate else '10 µm'}")
        self.draw = owner.button("Draw", self._draw, "Drag a line along a ruler or a scale bar, then type its length.")
        panel.add_row(self.draw, self.length, label="or from a line")
        self.length.on_typed(self._commit_length)
        self.time.on_typed(self._commit_time)
        self.pixel.on_typed(self._commit_pixel)
        self.time.native.setPlaceholderText("unknown")
        self.pixel.native.setPlaceholderText(f"unknown: type it as {'76' if as_rate else '0.16'} µm")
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
            "pixel size": known.pixel_width_m and known.pixel_height_m,
        }
        if missing := " and the ".join(name for name, value in needs.items() if value is None):
            raise InputError(
                f"Type the {missing} to get the numbers. Nothing is assumed that the movie does not record."
            )

    def _calibrate(self, **typed: float | None) -> None:
        self._state.calibrate(self._layer(), **typed)

    def _commit_time(self) -> None:
        with self._runner.showing_errors():
            number = self.time.number()
            self._calibrate(frame_interval_s=1 / number if number and self._as_rate else number)
        self._display()

    def _commit_pixel(self) -> None:
        with self._runner.showing_errors():
            typed = calibration_of(None, pixel_size=typed_pixel(text) if (text := self.pixel.value.strip()) else None)
            self._calibrate(pixel_height_m=typed.pixel_height_m, pixel_width_m=typed.pixel_width_m)
        self._display()

    def _layer(self) -> Any:
        if self._chooser.layer is None:
            raise InputError("Choose a layer first: the calibration belongs to its movie.")
        return self._chooser.layer

    def _placement(self) -> Placement:
        return Placement.of(self._layer(), getattr(self._chooser, "index", None))

    def _draw(self) -> None:
        def done(_: None) -> str:
            ruler.start_drawing(self._state.viewer, self._placement())
            return "Drag a line along a ruler or a scale bar, then type its length."

        self._runner.run(lambda _: prepare_shapes(), done, uses=[self._layer()])

    def _commit_length(self) -> None:
        if not (text := self.length.value.strip()):
            return
        with self._runner.showing_errors():
            down, across = ruler.drawn_span(self._state.viewer, self._placement())
            aspect = np.divide(*self.value.pixel_m or (1, 1))  # one line cannot measure a pixel's shape
            width = float(typed_length(text) / np.hypot(down * aspect, across))
            self._calibrate(pixel_height_m=float(width * aspect), pixel_width_m=width)
            self.length.value = ""  # or it would seem to hold for the next line too
            discard(self._state.viewer, ruler.ROLE, self._placement())
            self._runner.say(f"The line is {np.hypot(down, across):.1f} px and {text}: a pixel is {self.pixel.value}.")

    def _display(self) -> None:
        known = self.value
        interval = known.frame_interval_s
        self.time.value = as_text(1 / interval if interval and self._as_rate else interval)
        self.pixel.value = length_as_text(*dict.fromkeys(known.pixel_m)) if known.pixel_m else ""
        if known != self._shown:
            self._shown = known
            self.changed.emit()
