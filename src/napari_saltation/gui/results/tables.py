"""Tables to read, with headings in words and no more digits than help. What is saved keeps its names and digits."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from qtpy.QtCore import QAbstractTableModel, QModelIndex, Qt, Signal
from qtpy.QtWidgets import QAbstractItemView, QFrame, QTableView, QTextBrowser

from napari_saltation.core.headings import heading_of
from napari_saltation.gui.base.dialogs import ask_to_save
from napari_saltation.gui.base.runner import Runner
from napari_saltation.gui.results.page import Page

_ROW_PX = 19
_DIGITS, _SAMPLED_ROWS = 3, 1000
_LONGEST_LINE = 16  # letters of a heading


def save_table(runner: Runner, table: pd.DataFrame, stem: str) -> None:
    """Ask for a file, and write the table to it."""
    if path := ask_to_save(runner, f"{stem}.csv", "CSV (*.csv);;Parquet (*.parquet)"):

        def write(_: Any) -> None:
            from napari_saltation.io.tables.storage import write_table

            write_table(table, path)

        runner.run(write, lambda _: f"Saved {path.name}.")


def number_format(values: np.ndarray) -> str:
    """One format for a column, with three digits for a typical value, or more if its values lie closer than that."""
    values = np.unique(values[np.isfinite(values)])
    if not values.any() or ((values == values.round()).all() and abs(values).max() < 1e6):
        return ",.0f"
    typical = np.median(abs(values[values != 0]))
    if not 1e-4 <= typical < 1e6:
        return f".{_DIGITS - 1}e"
    spread = np.ptp(values) or typical
    decimals = max(_DIGITS - 1 - np.floor(np.log10(typical)), 1 - np.floor(np.log10(spread)))
    return f",.{int(np.clip(decimals, 0, 6))}f"


def _in_two_lines(heading: str) -> str:
    spaces = [place for place, letter in enumerate(heading) if letter == " "]
    if len(heading) <= _LONGEST_LINE or not spaces:
        return heading
    cut = min(spaces, key=lambda place: abs(2 * place - len(heading)))
    return f"{heading[:cut]}\n{heading[cut + 1 :]}"


class _Cells(QAbstractTableModel):
    def __init__(self, table: pd.DataFrame) -> None:
        super().__init__()
        self.table = table
        self._order: np.ndarray | None = None
        self._columns = [column.array for _, column in table.items()]
        self._headings = [heading_of(str(name)) for name in table]
        self._is_number = [dtype.kind in "iuf" for dtype in table.dtypes]
        self._formats = {
            place: number_format(self._headings[place].scale * column[:_SAMPLED_ROWS].to_numpy(float, na_value=np.nan))
            for place, column in enumerate(self._columns)
            if column.dtype.kind == "f"
        }

    def position(self, row: int) -> int:
        return row if self._order is None else int(self._order[row])

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.table)

    def columnCount(self, parent: QModelIndex | None = None) -> int:
        return len(self._columns)

    def _alignment(self, column: int) -> Any:
        side = Qt.AlignmentFlag.AlignRight if self._is_number[column] else Qt.AlignmentFlag.AlignLeft
        return side | Qt.AlignmentFlag.AlignVCenter

    def data(self, index: QModelIndex, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        column = index.column()
        if role == Qt.ItemDataRole.TextAlignmentRole:
            return self._alignment(column)
        if role != Qt.ItemDataRole.DisplayRole:
            return None
        if pd.isna(value := self._columns[column][self.position(index.row())]):
            return ""
        if column in self._formats:
            return format(value * self._headings[column].scale, self._formats[column])
        return ("no", "yes")[bool(value)] if isinstance(value, bool | np.bool_) else str(value)

    def headerData(self, section: int, orientation: Any, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        if orientation != Qt.Orientation.Horizontal:
            return None
        if role == Qt.ItemDataRole.TextAlignmentRole:
            return self._alignment(section)
        return _in_two_lines(self._headings[section].text) if role == Qt.ItemDataRole.DisplayRole else None

    def sort(self, column: int, order: Any = Qt.SortOrder.AscendingOrder) -> None:
        self.beginResetModel()
        self._order = None
        if column >= 0:
            rising = order == Qt.SortOrder.AscendingOrder
            self._order = pd.Series(self._columns[column]).sort_values(ascending=rising).index.to_numpy()
        self.endResetModel()


class TableView(Page):
    """`display({name: DataFrame})`. A click on a heading sorts by it."""

    row_clicked = Signal(object)
    """With the row, as a table of one row, from what `shown` made."""

    def __init__(
        self, runner: Runner, title: str = "Tables", shown: Callable[[pd.DataFrame], pd.DataFrame] | None = None
    ) -> None:
        """`shown` makes a table fit to read. It is the whole table that is saved."""
        super().__init__(runner, title)
        self._shown = shown
        self.grid = QTableView(wordWrap=False)
        self.grid.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        self.grid.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
        self.grid.setHorizontalScrollMode(QAbstractItemView.ScrollMode.ScrollPerPixel)
        self.grid.verticalHeader().hide()
        self.grid.verticalHeader().setMinimumSectionSize(_ROW_PX)
        self.grid.verticalHeader().setDefaultSectionSize(_ROW_PX)
        self.grid.horizontalHeader().setResizeContentsPrecision(30)
        self.grid.setSortingEnabled(True)
        self.grid.clicked.connect(self._on_click)
        self.row.addWidget(self.grid, stretch=1)

    def _on_click(self, index: QModelIndex) -> None:
        self.row_clicked.emit(self._cells.table.iloc[[self._cells.position(index.row())]])

    def _show_current(self) -> None:
        self._cells = _Cells(self._shown(self.current) if self._shown else self.current)
        self.grid.setModel(self._cells)
        self.grid.sortByColumn(-1, Qt.SortOrder.AscendingOrder)
        self.grid.resizeColumnsToContents()

    def _save(self) -> None:
        save_table(self.runner, self.current, self._stem)


class EstimatesView(TableView):
    """The numbers of a paper in everyday units, beside what they rest on."""

    def __init__(self, runner: Runner) -> None:
        super().__init__(runner, "Estimates", _readable)
        self.grid.setSortingEnabled(False)
        self.remarks = QTextBrowser(frameShape=QFrame.Shape.NoFrame)
        self.remarks.setStyleSheet("background: transparent;")
        self.remarks.setMinimumWidth(120)
        self.row.addWidget(self.remarks, stretch=1)
        self.row.setStretch(0, 0)

    def _show_current(self) -> None:
        super()._show_current()
        header = self.grid.horizontalHeader()
        header.setStretchLastSection(False)
        self.grid.resizeColumnsToContents()
        self.grid.setFixedWidth(header.length() + self.grid.verticalScrollBar().sizeHint().width() + 6)
        header.setStretchLastSection(True)


def _readable(estimates: pd.DataFrame) -> pd.DataFrame:
    from napari_saltation.core.estimates import readable  # It brings SciPy, which a widget opens without.

    return readable(estimates)
