"""Values and signals that widgets listen to, for as long as they exist."""

from typing import Any, Generic, TypeVar
from weakref import WeakMethod

import psygnal
from qtpy.compat import isalive
from qtpy.QtCore import QObject

from napari_saltation.core.settings import Settings

Value = TypeVar("Value")


class _WidgetSafeInstance(psygnal.SignalInstance):
    """Qt can delete a widget while its Python object lives on, and psygnal would go on calling it."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._widget_slots: list[WeakMethod] = []

    def connect(self, slot: Any = None, **options: Any) -> Any:
        if isinstance(getattr(slot, "__self__", None), QObject):
            self._widget_slots.append(WeakMethod(slot))
        return super().connect(slot, **options)

    def emit(self, *arguments: Any, **options: Any) -> None:
        # Qt's `destroyed` signal cannot do this job, since calling Python during garbage collection crashes.
        slots = [slot for method in self._widget_slots if (slot := method())]
        for slot in slots:
            if not isalive(slot.__self__):
                self.disconnect(slot)
        self._widget_slots = [WeakMethod(slot) for slot in slots if isalive(slot.__self__)]
        super().emit(*arguments, **options)


def signal(*types: type) -> psygnal.Signal:
    """Declare a psygnal signal that stops calling a widget once Qt has deleted it."""
    return psygnal.Signal(*types, signal_instance_class=_WidgetSafeInstance)


class Observable(Generic[Value]):
    """A value that emits `changed` when it is given a different one."""

    changed = signal()

    def __init__(self, value: Value) -> None:
        self._value = value

    @property
    def value(self) -> Value:
        return self._value

    @value.setter
    def value(self, value: Value) -> None:
        same = value == self._value if isinstance(value, Settings | dict | tuple) else value is self._value
        if not same:
            self._value = value
            self.changed.emit()

    def update(self: "Observable[Any]", **changes: Any) -> None:
        """Change some fields of a group of settings."""
        self.value = type(self._value).of(self._value, **changes)
