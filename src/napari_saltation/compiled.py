"""The one way that our loops are compiled."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import numba
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])

# Every fast-math flag but those that assume there is no NaN or infinity.
_FAST_MATH = {"nsz", "arcp", "contract", "afn", "reassoc"}


def compiled(function: Function) -> Function:
    """Compile on first use and cache on disk. The result releases the GIL, so threads share the cores."""
    return numba.njit(function, cache=True, nogil=True, fastmath=_FAST_MATH, error_model="numpy")


def inner(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a loop that makes no arrays. It then skips their reference counts, which can triple its time."""
    return numba.njit(function, cache=True, nogil=True, fastmath=_FAST_MATH, error_model="numpy", _nrt=False)


def noticing_compiles(notice: Callable[[bool], object]) -> AbstractContextManager[object]:
    """Within this, `notice(True)` is called when a function starts compiling, and `notice(False)` when it ends."""

    class Listener(event.Listener):
        def on_start(self, _: object) -> None:
            notice(True)

        def on_end(self, _: object) -> None:
            notice(False)

    return event.install_listener("numba:compile", Listener())
