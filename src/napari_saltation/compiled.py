"""The one way that our loops are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Every fast-math flag but those that assume there is no NaN or infinity.
_FAST_MATH = {"nsz", "arcp", "contract", "afn", "reassoc"}


def compiled(function: Function) -> Function:
    """Compile on first use and cache on disk. The result releases the GIL, so threads share the cores."""
    return numba.njit(function, cache=True, nogil=True, fastmath=_FAST_MATH, error_model="numpy")


def inner(function: Function) -> Function:
    """Compile a loop that makes no arrays. It then skips their reference counts, which can triple its time."""
    return numba.njit(function, cache=True, nogil=True, fastmath=_FAST_MATH, error_model="numpy", _nrt=False)
