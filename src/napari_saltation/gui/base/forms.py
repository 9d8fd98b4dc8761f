"""A field for each setting, made from its declaration."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal, get_args, get_origin

from magicgui import widgets
from pydantic.fields import FieldInfo
from qtpy.QtCore import QObject

from napari_saltation.core.errors import InputError
from napari_saltation.core.settings import unit_of
from napari_saltation.core.units import length_as_text, typed_length
from napari_saltation.gui.base.observable import Observable

_NO_LIMIT = 10**9


def as_text(value: Any, digits: int = 6) -> str:
    if isinstance(value, tuple | list):
        return ", ".join(as_text(part, digits) for part in value)
    return "" if value is None else f"{value:.{digits}g}" if isinstance(value, float) else str(value)


class TextField(widgets.LineEdit):
    """Text that counts once it is typed in full, on Enter or on leaving the field."""

    def number(self) -> float | None:
        """The positive number that was typed, or None if nothing was."""
        if not (text := self.value.strip()):
            return None
        with suppress(ValueError):
            if 0 < float(text) < math.inf:
                return float(text)
        raise InputError(f"“{text}” is not a positive number. Type one, with a point for decimals.")

    def on_typed(self, callback: Callable[[], None]) -> None:
        def finished() -> None:
            if native.isModified():
                native.setModified(False)
                callback()

        native = self.native
        native.setMinimumWidth(60)
        native.editingFinished.connect(finished)


def _bound(info: FieldInfo, names: tuple[str, str], otherwise: int) -> int:
    bounds = (getattr(rule, name, None) for rule in info.metadata for name in names)
    return next((int(bound) for bound in bounds if bound is not None), otherwise)


class SettingField(QObject):
    """Keeps one control and one setting equal. A setting on auto shows what was measured for it."""

    def __init__(
        self, name: str, settings: Observable, measured: Observable, showing_errors: Callable[[], Any], empty: str
    ) -> None:
        super().__init__()
        self._empty = empty
        self.name, self._settings, self._measured, self._showing_errors = name, settings, measured, showing_errors
        self._info = info = type(settings.value).model_fields[name]
        unit = unit_of(info)
        self._is_length = unit == "m"  # Nobody types a grain in metres, so these are typed with their unit.
        self.title = info.title
        self.label = f"{info.title} ({unit})" if unit and not self._is_length else info.title
        self.control = self._make_control()
        self.control.tooltip = f"<p>{info.description}</p>"  # as a paragraph, a tooltip wraps
        self.setParent(self.control.native)
        if isinstance(self.control, TextField):
            self.control.on_typed(self._commit)
        else:
            self.control.changed.connect(self._commit)
        settings.changed.connect(self._display)
        measured.changed.connect(self._display)
        self._display()

    def _make_control(self) -> widgets.Widget:
        kind = self._info.annotation
        if kind is bool:
            self.label = ""
            return widgets.CheckBox(text=self.title)
        if get_origin(kind) is Literal:
            return widgets.ComboBox(choices=[(str(choice), choice) for choice in get_args(kind)])
        if kind is int:
            low, high = (
                _bound(self._info, ("ge", "gt"), -_NO_LIMIT),
                _bound(self._info, ("le", "lt"), _NO_LIMIT),
            )
            box = widgets.SpinBox(min=low, max=high, value=self._info.default)
            box.native.setKeyboardTracking(False)
            return box
        if get_origin(kind) is tuple and all(isinstance(part, int) for part in self._info.default):
            boxes = widgets.TupleEdit(value=self._info.default, options={"min": 1})
            boxes.margins = 0, 0, 0, 0
            for box in boxes:
                box.native.setKeyboardTracking(False)
            return boxes
        return TextField()

    @property
    def is_changed(self) -> bool:
        """Whether the setting differs from its preset's."""
        settings = self._settings.value
        usual = type(settings)(**settings.model_dump(include={"preset"}))
        return bool(getattr(settings, self.name) != getattr(usual, self.name))

    def _commit(self) -> None:
        value = self.control.value
        if isinstance(self.control, TextField):
            value = value.strip()
            if not value or value == self._empty:
                value = self._info.default
        with self._showing_errors():
            if self._is_length and isinstance(value, str):
                value = typed_length(value)
            try:
                self._settings.update(**{self.name: value})
            except InputError as error:
                raise InputError(str(error).replace(f"{self.name} cannot", f"{self.label} cannot")) from None
        self._display()

    def _display(self) -> None:
        value, measured = getattr(self._settings.value, self.name), self._measured.value.get(self.name)
        auto = self._empty if measured is None else f"auto: {as_text(measured, 3)}"
        with self.control.changed.blocked():
            if isinstance(self.control, TextField):
                text = length_as_text(value) if self._is_length and value else as_text(value)
                self.control.value = "" if value == "auto" else text
                self.control.native.setPlaceholderText(auto if self._info.default in (None, "auto") else "")
                return
            self.control.value = value
            if isinstance(self.control, widgets.ComboBox) and "auto" in self.control.choices:
                self.control.native.setItemText(self.control.choices.index("auto"), auto)
