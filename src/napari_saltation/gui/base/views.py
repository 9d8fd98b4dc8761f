"""Tables and plots to look at and to save. Each is hidden until it has something to show."""

import weakref
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from qtpy.QtCore import QAbstractTableModel, QModelIndex, Qt, Signal
from qtpy.QtWidgets import QAbstractItemView, QComboBox, QGraphicsOpacityEffect, QTableView, QVBoxLayout, QWidget

from napari_saltation.gui.base.dialogs import ask_to_save
from napari_saltation.gui.base.widget import PluginWidget, side_by_side

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ROW_PX = 20
_MOST_ROWS_IN_VIEW = 12
_DOCK_PX = 330


def save_table(owner: PluginWidget, table: pd.DataFrame, stem: str) -> None:
    """Ask for a file, and write the table to it."""
    if path := ask_to_save(owner.scroller, f"{stem}.csv", "CSV (*.csv);;Parquet (*.parquet)"):

        def write(_: Any) -> None:
            from napari_saltation.io.tables.storage import write_table

            write_table(table, path)

        owner.runner.run(write, lambda _: f"Saved {path.name}.")


class _Cells(QAbstractTableModel):
    def __init__(self, table: pd.DataFrame) -> None:
        super().__init__()
        self._table = table

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return len(self._table)

    def columnCount(self, parent: QModelIndex | None = None) -> int:
        return self._table.shape[1]

    def data(self, index: QModelIndex, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        if role != Qt.ItemDataRole.DisplayRole:
            return None
        value = self._table.iat[index.row(), index.column()]
        if pd.isna(value):
            return ""
        return f"{value:.4g}" if isinstance(value, float | np.floating) else str(value)

    def headerData(self, section: int, orientation: Any, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        wanted = role == Qt.ItemDataRole.DisplayRole and orientation == Qt.Orientation.Horizontal
        return str(self._table.columns[section]) if wanted else None


class _Gallery(QWidget):
    """Named things of which one is shown, with a menu if there are several, and a Save button."""

    def __init__(self, owner: PluginWidget, save_text: str) -> None:
        super().__init__()
        self._owner: Any = weakref.proxy(owner)
        self._items: dict[str, Any] = {}
        self.menu = QComboBox(toolTip="What to show.")
        self.menu.currentTextChanged.connect(self._on_menu)
        self.save_button = owner.button(save_text, self._save, "Save what is shown here.")
        self._column = QVBoxLayout(self)
        self._column.setContentsMargins(0, 0, 0, 0)
        self._column.addWidget(side_by_side(self.menu, self.save_button))
        self.hide()

    def display(self, items: dict[str, Any]) -> None:
        """Show these, by name, staying on the name that was shown before. None at all hides the view."""
        name, self._items = self.menu.currentText(), items
        self.menu.blockSignals(True)
        self.menu.clear()
        self.menu.addItems(list(items))
        self.menu.setCurrentText(name)
        self.menu.blockSignals(False)
        self.menu.setVisible(len(items) > 1)
        self.setVisible(bool(items))
        self.setEnabled(True)
        self.setGraphicsEffect(None)
        if items:
            self._on_menu()

    def grey_out(self) -> None:
        """What is shown no longer holds, and cannot be saved, until the next `display`."""
        self.setEnabled(False)
        self.setGraphicsEffect(QGraphicsOpacityEffect(self, opacity=0.3))

    @property
    def current(self) -> Any:
        return self._items.get(self.menu.currentText())

    @property
    def _stem(self) -> str:
        return "".join(c if c.isalnum() else "-" for c in self.menu.currentText().lower())

    def _on_menu(self) -> None:
        raise NotImplementedError

    def _save(self) -> None:
        raise NotImplementedError


class TableView(_Gallery):
    """`display({name: DataFrame})`. `row_clicked` gives the row's position in `current`."""

    row_clicked = Signal(int)

    def __init__(self, owner: PluginWidget, shown: Any = None) -> None:
        """`shown` makes a table fit for the narrow dock. It is the whole table that is saved."""
        super().__init__(owner, "Save table…")
        self.shown = shown or (lambda table: table)
        self.grid = QTableView()
        self.grid.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        self.grid.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
        self.grid.verticalHeader().hide()
        self.grid.verticalHeader().setMinimumSectionSize(_ROW_PX)
        self.grid.verticalHeader().setDefaultSectionSize(_ROW_PX)
        self.grid.horizontalHeader().setResizeContentsPrecision(50)
        self.grid.clicked.connect(self._on_click)
        self._column.insertWidget(0, self.grid)

    def _on_click(self, index: QModelIndex) -> None:
        self.row_clicked.emit(index.row())

    def _on_menu(self) -> None:
        self._cells = _Cells(self.shown(self.current))
        self.grid.setModel(self._cells)
        header = self.grid.horizontalHeader()
        header.setStretchLastSection(False)
        self.grid.resizeColumnsToContents()
        fits = header.length() < _DOCK_PX
        header.setStretchLastSection(fits)
        rows = min(self._cells.rowCount(), _MOST_ROWS_IN_VIEW) * _ROW_PX
        scroll_bar = 0 if fits else self.grid.horizontalScrollBar().sizeHint().height()
        self.grid.setFixedHeight(rows + header.sizeHint().height() + scroll_bar + 6)

    def _save(self) -> None:
        save_table(self._owner, self.current, self._stem)


class EstimatesView(TableView):
    """The numbers of a paper, in everyday units. The table that is saved keeps their own names and units."""

    def __init__(self, owner: PluginWidget) -> None:
        super().__init__(owner, _readable)
        self.save_button.setText("Save estimates…")


def _readable(estimates: pd.DataFrame) -> pd.DataFrame:
    from napari_saltation.core.estimates import readable  # It brings SciPy, which a widget opens without.

    return readable(estimates)


class PlotView(_Gallery):
    """`display({name: Figure})`. A figure is saved at the size it was made in, whatever the dock's."""

    drawn = Signal(str)
    """The figure of this name has been put on a new `canvas`."""

    def __init__(self, owner: PluginWidget, height: int = 260) -> None:
        super().__init__(owner, "Save plot…")
        self.plot_height = height
        self._sizes: dict[str, Any] = {}
        self.canvas: Any = None

    def display(self, items: "dict[str, Figure]") -> None:
        self._sizes = {name: figure.get_size_inches().copy() for name, figure in items.items()}
        super().display(items)

    def _on_menu(self) -> None:
        from matplotlib.backends.backend_qtagg import FigureCanvasQTAgg

        if self.canvas is not None:
            self._column.removeWidget(self.canvas)
            self.canvas.hide()
            self.canvas.deleteLater()
        self.current.set_dpi(90)
        self.canvas = FigureCanvasQTAgg(self.current)
        self.canvas.setFixedHeight(self.plot_height)
        self.canvas.setMinimumWidth(200)
        self.canvas.wheelEvent = lambda event: event.ignore()  # so that the dock scrolls
        self._column.insertWidget(int(len(self._items) > 1), self.canvas)  # or it would push its menu out of sight
        self.drawn.emit(self.menu.currentText())

    def _save(self) -> None:
        from napari_saltation.io.figures import save_figure

        if path := ask_to_save(self, f"{self._stem}.png", "PNG (*.png);;SVG (*.svg)"):
            figure = self.current
            on_screen = figure.get_size_inches().copy()
            figure.set_size_inches(self._sizes[self.menu.currentText()], forward=False)
            try:
                save_figure(figure, path)
            finally:
                figure.set_size_inches(on_screen, forward=False)
                self.canvas.draw_idle()
            self._owner.runner.say(f"Saved {path.name}.")
