"""A matplotlib canvas that does not hold up the window."""

from typing import Any

from matplotlib.backends.backend_qtagg import FigureCanvasQTAgg
from matplotlib.figure import Figure
from qtpy.QtGui import QPainter, QPixmap

from napari_saltation.gui.turns import deferred


class Canvas(FigureCanvasQTAgg):
    """It draws only while it can be seen. Making ticks, laying out and drawing each have their own turns."""

    def __init__(self, figure: Figure) -> None:
        self._without_ticks = [axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)]
        self._laid_out_for: Any = None
        self._is_stale = True
        self._picture = QPixmap()  # The last drawing stands in for a stale one.
        super().__init__(figure)

    def draw_idle(self) -> None:
        self._is_stale = True
        self._catch_up()

    def showEvent(self, event: Any) -> None:
        super().showEvent(event)
        self._catch_up()

    def paintEvent(self, event: Any) -> None:
        if self._is_stale:
            QPainter(self).drawPixmap(self.rect(), self._picture)
        else:
            super().paintEvent(event)

    @deferred
    def _catch_up(self) -> None:
        if not self._is_stale or not self.isVisible():
            return
        figure, engine = self.figure, self.figure.get_layout_engine()
        view = figure.bbox.bounds, [(axes.get_xlim(), axes.get_ylim()) for axes in figure.axes]
        if self._without_ticks:
            self._without_ticks.pop().get_ticklabels(which="both")  # Ticks are made when first asked for.
        elif engine and view != self._laid_out_for:
            self._laid_out_for = view
            engine.execute(figure)
        else:
            self._draw_as_laid_out()
        self._catch_up()

    def _draw_as_laid_out(self) -> None:
        engine = self.figure.get_layout_engine()
        self.figure.set_layout_engine("none")
        try:
            self.draw()
        finally:
            self.figure.set_layout_engine(engine)
        self._is_stale = False
        self._picture = self.grab()
        self.update()
