"""Plots that zoom, and say what was clicked."""

from typing import TYPE_CHECKING, Any

import numpy as np
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QFrame, QScrollArea

from napari_saltation.gui.base.dialogs import ask_to_save
from napari_saltation.gui.base.runner import Runner
from napari_saltation.gui.results.page import Page

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

HOW_TO_ZOOM = "Scroll to zoom, drag with the right button to pan, and double-click to see all."
_SCREEN_DPI = 90
_TALLEST_FITTED_INCHES = 4.0  # A taller figure has several rows of panels, and scrolls.
_ZOOM_A_NOTCH = 1.25
CLICK_PX = 4  # A press that moves further is a drag.


class PlotView(Page):
    """`display({name: Figure})`. A figure is saved at the size it was made in, whatever the dock's."""

    drawn = Signal(str)
    """The figure of this name has been put on a new `canvas`."""
    clicked = Signal(object)
    """With matplotlib's event, for a left click inside a panel."""

    def __init__(self, runner: Runner, title: str = "Plots") -> None:
        super().__init__(runner, title)
        self._sizes: dict[str, Any] = {}
        self._homes: dict[Axes, tuple[Any, Any]] = {}
        self._press: Any = None
        self._listeners: list[int] = []
        self.canvas: Any = None
        self._scroller = QScrollArea(widgetResizable=True, frameShape=QFrame.Shape.NoFrame)
        self.row.addWidget(self._scroller, stretch=1)

    def display(self, items: "dict[str, Figure]") -> None:
        known = {id(figure): self._sizes[name] for name, figure in self._items.items()}
        self._sizes = {name: known.get(id(figure), figure.get_size_inches().copy()) for name, figure in items.items()}
        super().display(items)

    def _show_current(self) -> None:
        from napari_saltation.gui.results.canvas import Canvas  # A widget opens without matplotlib.

        self._see_all()
        for listener in self._listeners:  # They belong to the figure, which may be shown again.
            self.canvas.mpl_disconnect(listener)
        self.current.set_dpi(_SCREEN_DPI)
        self.canvas = Canvas(self.current)
        height = self._sizes[self.menu.currentText()][1]
        self.canvas.setMinimumHeight(round(0.8 * _SCREEN_DPI * height) if height > _TALLEST_FITTED_INCHES else 130)
        self.canvas.setToolTip(HOW_TO_ZOOM)
        handlers = {
            "scroll_event": self._zoom,
            "button_press_event": self._on_press,
            "motion_notify_event": self._on_motion,
            "button_release_event": self._on_release,
        }
        self._listeners = [self.canvas.mpl_connect(name, handler) for name, handler in handlers.items()]
        self._scroller.setWidget(self.canvas)
        self.drawn.emit(self.menu.currentText())

    def _remember_home(self) -> None:
        if not self._homes:
            self._homes = {axes: (axes.get_xlim(), axes.get_ylim()) for axes in self.canvas.figure.axes}

    def _see_all(self) -> None:
        for axes, (xlim, ylim) in self._homes.items():
            axes.set(xlim=xlim, ylim=ylim)
        self._homes = {}

    def _look_at(self, axes: "Axes", corners: np.ndarray) -> None:
        """Show what now lies between these two corners on the screen, which serves logarithmic axes too."""
        self._remember_home()
        xlim, ylim = axes.transData.inverted().transform(corners).T
        axes.set(xlim=tuple(xlim), ylim=tuple(ylim))
        self.canvas.draw_idle()

    def _zoom(self, event: Any) -> None:
        if event.inaxes is None:
            bar = self._scroller.verticalScrollBar()
            bar.setValue(bar.value() - round(3 * event.step * bar.singleStep()))
            return
        pointer = np.array([event.x, event.y])
        self._look_at(event.inaxes, pointer + (event.inaxes.bbox.get_points() - pointer) / _ZOOM_A_NOTCH**event.step)

    def _on_press(self, event: Any) -> None:
        self._press = event if event.inaxes and not event.dblclick else None
        self._pointer, self._dragging = np.array([event.x, event.y]), False
        if event.dblclick:
            self._see_all()
            self.canvas.draw_idle()

    def _on_motion(self, event: Any) -> None:
        if not (press := self._press):
            return
        self._dragging |= bool(np.hypot(event.x - press.x, event.y - press.y) >= CLICK_PX)
        if press.button != 1:
            before, self._pointer = self._pointer, np.array([event.x, event.y])
            self._look_at(press.inaxes, press.inaxes.bbox.get_points() + before - self._pointer)
        elif self._dragging:
            self.dragged(press, event)

    def _on_release(self, _: Any) -> None:
        press, self._press = self._press, None
        if press and press.button == 1:
            self.released() if self._dragging else self.clicked.emit(press)

    def dragged(self, press: Any, event: Any) -> None:
        """The pointer has moved with the left button down."""

    def released(self) -> None:
        """That drag has ended."""

    def _save(self) -> None:
        if path := ask_to_save(self, f"{self._stem}.png", "PNG (*.png);;SVG (*.svg)"):
            self._save_figure(path)

    def _save_figure(self, path: Any) -> None:
        from napari_saltation.io.figures import save_figure

        figure = self.current
        on_screen = figure.get_size_inches().copy()
        figure.set_size_inches(self._sizes[self.menu.currentText()], forward=False)
        try:
            save_figure(figure, path)
        finally:
            figure.set_size_inches(on_screen, forward=False)
            self.canvas.draw_idle()
        self.runner.say(f"Saved {path.name}.")
