"""How long work reports to whoever started it."""

from collections.abc import Callable

COMPILING = "Compiling for this computer (first run only)"

Progress = Callable[[str, int, int], None]
"""Called with (stage, done, total) on the caller's thread; a total of 0 is unknown. Raise in it to cancel."""


def silent(stage: str, done: int, total: int) -> None:
    """Report to nobody."""
