"""Libraries that are installed only by those who need them."""

from importlib import import_module
from typing import Any

from napari_saltation.core.errors import InputError


def from_extra(module: str, extra: str, purpose: str) -> Any:
    """Import a module that comes with this extra, or say how to install it."""
    try:
        return import_module(module)
    except ModuleNotFoundError:
        raise InputError(
            f"{purpose} needs {module.partition('.')[0]}, which is not installed. In the folder that you installed "
            f'napari-saltation from, run: pip install ".[{extra}]"'
        ) from None
