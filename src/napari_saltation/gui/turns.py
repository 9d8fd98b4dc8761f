"""Work that only the GUI thread may do, a piece at a time, so that the window answers between the pieces.

napari takes about a tenth of a second to add a layer, and matplotlib as long to draw. Timers that are due together
fire in one turn of the event loop, so all such work waits in this one queue.
"""

from collections.abc import Callable
from functools import wraps
from types import MethodType
from typing import Any
from weakref import WeakMethod

from qtpy.compat import isalive
from qtpy.QtCore import QObject, QTimer

_REST_MS = 2  # Long enough for the window to be repainted in a turn of its own.
_waiting: list[WeakMethod] = []
_turn_is_coming = False


def deferred(method: Callable[[Any], None]) -> Callable[[Any], None]:
    """Make a method run in a later turn, once however often it is called meanwhile, if its object still exists.

    By then napari has also finished adding or removing a layer, during which it can take no other change to them.
    """

    @wraps(method)
    def enqueue(self: Any) -> None:
        if (entry := WeakMethod(MethodType(method, self))) not in _waiting:
            _waiting.append(entry)
        _ask_for_turn()

    return enqueue


def are_waiting() -> bool:
    return bool(_waiting)


def _ask_for_turn() -> None:
    """With no timer of our own, which Qt would delete at exit while closing widgets still ask."""
    global _turn_is_coming
    if _waiting and not _turn_is_coming:
        _turn_is_coming = True
        QTimer.singleShot(_REST_MS, _take_turn)


def _take_turn() -> None:
    global _turn_is_coming
    try:
        method = _waiting.pop(0)()
        if method and (not isinstance(method.__self__, QObject) or isalive(method.__self__)):
            method()
    finally:
        _turn_is_coming = False
        _ask_for_turn()
