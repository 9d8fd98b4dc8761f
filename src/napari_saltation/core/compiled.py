"""The one way that our loops are compiled."""

import gc
import math
import re
import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import event
from numba.extending import register_jitable

_IMPORT_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"^from (napari_saltation[\w.]*) import (\([^)]*|.*)", re.MULTILINE)


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use and cache on disk. The result releases the GIL, so threads share the cores."""
    # numba keeps its cache under this name, and would not notice that code or a constant from another file had changed.
    function.__qualname__ += f"_{source_checksum(Path(function.__code__.co_filename)):08x}"
    # No fast-math: its rounding differs between a first run and a cached one, and between a cluster's machines.
    jit = numba.njit(function, nogil=True, error_model="numpy", no_cfunc_wrapper=True)
    with suppress(RuntimeError):  # With no folder to write in, each process compiles for itself.
        jit.enable_caching()
    return jit


def inner(function: Callable[..., Any]) -> Callable[..., Any]:
    """For what only compiled code calls. It needs no entry from Python and no cache of its own, so compiles sooner."""
    return register_jitable(error_model="numpy", no_cfunc_wrapper=True)(function)


def shared(function: Callable[..., Any]) -> Callable[..., Any]:
    """For what both `compiled` and `inner` functions call. As `inner`, it would be compiled once for each kind.

    Python must not call it. Give it no literal number, since each would be a new signature.
    """
    return numba.njit(function, error_model="numpy", no_cfunc_wrapper=True, no_cpython_wrapper=True)


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a long function with one compiled caller. numba would otherwise optimise it alone, and again in there."""
    return numba.njit(function, error_model="numpy", inline="always")


@cache
def source_checksum(path: Path, root: Path = _IMPORT_ROOT) -> int:
    """A checksum of this file and of every file of the package that it imports, directly or not."""
    files, waiting = {path}, [path]
    while waiting:
        for module, names in _IMPORT.findall(waiting.pop().read_text("utf-8")):
            base = root.joinpath(*module.split("."))
            candidates = {base.with_suffix(".py"), *(base / f"{name}.py" for name in re.findall(r"\w+", names))}
            waiting += (new := set(filter(Path.is_file, candidates - files)))
            files |= new
    return zlib.crc32(b"".join(file.read_bytes() for file in sorted(files)))


def noticing_compiles(notice: Callable[[bool], object]) -> AbstractContextManager[object]:
    """Within this, `notice(True)` is called when a function starts compiling, and `notice(False)` when it ends."""

    class Listener(event.Listener):
        def on_start(self, _: object) -> None:
            notice(True)

        def on_end(self, _: object) -> None:
            notice(False)

    return event.install_listener("numba:compile", Listener())


class _CollectorPause(event.Listener):
    """Python's collector waits while our loops compile. It would take a tenth of the time, and find little."""

    def __init__(self) -> None:
        self._paused_for: object = None

    def on_start(self, started: event.Event) -> None:
        if gc.isenabled() and started.data["dispatcher"].py_func.__module__.startswith("napari_saltation."):
            self._paused_for = started.data
            gc.disable()

    def on_end(self, ended: event.Event) -> None:
        if ended.data is self._paused_for:
            self._paused_for = None
            gc.enable()


event.register("numba:compile", _CollectorPause())


def aligned(shape: tuple[int, ...], skip: int = 0) -> np.ndarray:
    """An empty float32 array whose element `skip` starts a cache line. Vector loops then run a fifth faster."""
    buffer = np.empty(math.prod(shape) + 16, np.float32)
    start = (-buffer.ctypes.data // 4 - skip) % 16
    return buffer[start : start + math.prod(shape)].reshape(shape)
