"""A tab of the results dock."""

from typing import Any

from qtpy.QtCore import QSignalBlocker, Signal
from qtpy.QtWidgets import QComboBox, QGraphicsOpacityEffect, QHBoxLayout, QWidget

from napari_saltation.gui.base.runner import Runner

_MENU_MARGIN_PX = 24


class Page(QWidget):
    """Named things of which one is shown. Its `controls`, a menu of them and a Save button, go beside the tabs."""

    displayed = Signal(bool)
    """With whether there is anything to show."""

    def __init__(self, runner: Runner, title: str) -> None:
        super().__init__()
        self.title, self.runner = title, runner
        self._items: dict[str, Any] = {}
        self.menu = QComboBox(toolTip="What to show.")
        self.menu.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.menu.setMinimumContentsLength(18)
        self.menu.currentTextChanged.connect(self._show_current)
        self.save_button = runner.button("Save…", self._save, "Save what is shown here.")
        self.controls = QWidget(self)
        self.control_row, self.row = QHBoxLayout(self.controls), QHBoxLayout(self)
        for row in (self.control_row, self.row):
            row.setContentsMargins(0, 0, 0, 0)
        self.control_row.addStretch(1)
        self.control_row.addWidget(self.menu)
        self.control_row.addWidget(self.save_button)

    def display(self, items: dict[str, Any]) -> None:
        """Show these, by name, staying on the name that was shown before. None at all hides the tab."""
        name, self._items = self.menu.currentText(), items
        with QSignalBlocker(self.menu):
            self.menu.clear()
            self.menu.addItems(list(items))
            self.menu.setCurrentText(name)
        self.menu.view().setMinimumWidth(self.menu.view().sizeHintForColumn(0) + _MENU_MARGIN_PX)
        self.menu.setVisible(len(items) > 1)
        self._set_valid(True)
        if items:
            self._show_current()
        self.displayed.emit(bool(items))

    def grey_out(self) -> None:
        """What is shown no longer holds, and cannot be saved, until the next `display`."""
        self._set_valid(False)

    def _set_valid(self, valid: bool) -> None:
        self.setEnabled(valid)
        self.controls.setEnabled(valid)
        self.setGraphicsEffect(None if valid else QGraphicsOpacityEffect(self, opacity=0.3))

    @property
    def current(self) -> Any:
        return self._items.get(self.menu.currentText())

    @property
    def _stem(self) -> str:
        return "".join(c if c.isalnum() else "-" for c in self.menu.currentText().lower())

    def _show_current(self) -> None:
        raise NotImplementedError

    def _save(self) -> None:
        raise NotImplementedError
