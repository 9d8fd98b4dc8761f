"""Rows of controls, and the text that goes between them."""

from typing import Any, TypeVar

from qtpy.QtCore import QEvent, QObject, Qt
from qtpy.QtWidgets import (
    QAbstractSpinBox,
    QComboBox,
    QFormLayout,
    QHBoxLayout,
    QLabel,
    QWidget,
)

Control = TypeVar("Control")


def note(text: str = "") -> QLabel:
    """A line or two of plain text."""
    label = QLabel(text, wordWrap=True, textFormat=Qt.TextFormat.PlainText)
    label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    return label


def legend(title: str, colours: dict[str, str]) -> QLabel:
    """What the colours of a layer stand for."""
    entries = (f'<span style="color: {colour}">●</span>&nbsp;{name}' for name, colour in colours.items())
    return QLabel(f"{title}: {' &nbsp; '.join(entries)}", wordWrap=True)


def side_by_side(*controls: Any) -> QWidget:
    row = QWidget()
    layout = QHBoxLayout(row)
    layout.setContentsMargins(0, 0, 0, 0)
    for control in controls:
        layout.addWidget(getattr(control, "native", control))
    return row


class Panel(QWidget):
    """Rows of controls, with their labels in line."""

    def __init__(self) -> None:
        super().__init__()
        self.rows = QFormLayout(self)
        self.rows.setContentsMargins(0, 0, 0, 0)
        self.rows.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)

    def add(self, control: Control, label: str = "") -> Control:
        """Add a Qt or magicgui widget, across the panel if it has no label."""
        native: Any = getattr(control, "native", control)
        for part in (native, *native.findChildren(QWidget)):
            if isinstance(part, QComboBox | QAbstractSpinBox):
                part.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
                part.installEventFilter(self)
            if isinstance(part, QComboBox):  # a long name must not widen the dock
                part.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
                part.setMinimumContentsLength(8)
        if label:
            self.rows.addRow(QLabel(label, toolTip=native.toolTip()), native)
        else:
            self.rows.addRow(native)
        return control

    def add_row(self, *controls: Any, label: str = "") -> QWidget:
        return self.add(side_by_side(*controls), label)

    def eventFilter(self, control: QObject, event: QEvent) -> bool:
        """Scrolling the dock must not change each setting that passes under the pointer."""
        if event.type() == QEvent.Type.Wheel and not control.hasFocus():
            event.ignore()
            return True
        return False
