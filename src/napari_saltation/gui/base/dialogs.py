"""Asking for a file, starting in the folder that napari last used."""

import re
from pathlib import Path

from napari.utils import history
from qtpy.QtWidgets import QFileDialog, QWidget

from napari_saltation.core.errors import InputError


def ask_to_open(parent: QWidget, kinds: str) -> Path | None:
    """`kinds` is a Qt filter, such as "PNG (*.png);;SVG (*.svg)"."""
    name, _ = QFileDialog.getOpenFileName(parent, "Open", history.get_open_history()[0], kinds)
    if name:
        history.update_open_history(name)
    return Path(name) if name else None


def ask_to_open_several(parent: QWidget, kinds: str) -> list[Path]:
    names, _ = QFileDialog.getOpenFileNames(parent, "Open", history.get_open_history()[0], kinds)
    if names:
        history.update_open_history(names[0])
    return [Path(name) for name in names]


def ask_to_save(parent: QWidget, suggestion: str, kinds: str) -> Path | None:
    start = Path(history.get_save_history()[0]) / suggestion
    name, kind = QFileDialog.getSaveFileName(parent, "Save", str(start), kinds)
    if not name:
        return None
    path = Path(name)
    if path.suffix.lower() not in re.findall(r"\.\w+", kinds):
        path = path.with_name(path.name + re.findall(r"\.\w+", kind or kinds)[0])
        if path.exists():  # the dialog asked only about the name as typed
            raise InputError(f"{path.name} already exists. Type its whole name to replace it.")
    history.update_save_history(str(path))
    return path
