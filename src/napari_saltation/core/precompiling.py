"""Do the first run's compiling on a second core, or while the user is still choosing what to do."""

import atexit
import subprocess
import sys
from contextlib import AbstractContextManager
from functools import cache

from napari_saltation.core.parallel import cores


def compiling_ahead(dtype: str) -> AbstractContextManager[object]:
    """If the detector compiles within this, another core starts on the linker and the refit."""
    from napari_saltation.core.compiled import noticing_compiles

    return noticing_compiles(lambda _: cores() > 1 and start_compiling(dtype))


@cache
def start_compiling(dtype: str) -> subprocess.Popen[bytes]:
    """Compile for movies of this type, once, in a process of its own.

    A thread would hold the GIL, and could not be stopped when the program ends.
    """
    command = [sys.executable, "-P", "-m", "napari_saltation.samples.warm_up", dtype]
    quiet = subprocess.DEVNULL
    process = subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet)
    atexit.register(_stop, process)
    return process


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.wait()
