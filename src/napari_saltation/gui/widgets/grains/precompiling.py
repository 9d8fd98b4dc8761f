"""Start the first run's compiling while the user is still choosing what to do."""

import atexit
import subprocess
import sys
from functools import cache


@cache
def start_compiling(dtype: str) -> subprocess.Popen[bytes]:
    """Compile for movies of this type, once, in a process of its own.

    A thread would take the GIL from the window, and could not be stopped when napari closes.
    """
    command = [sys.executable, "-P", "-m", "napari_saltation.samples.warm_up", dtype]
    quiet = subprocess.DEVNULL
    process = subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet)
    atexit.register(_stop, process)
    return process


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.wait()
