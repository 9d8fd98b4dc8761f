"""Save Points and Tracks layers from napari's File menu."""

from pathlib import Path
from typing import Any

import numpy as np
from napari_builtins.io import napari_write_points

from napari_saltation.core.errors import InputError
from napari_saltation.gui.layers.placement import KEY
from napari_saltation.gui.layers.tables import table_of_data
from napari_saltation.io.files import atomically
from napari_saltation.io.tables.export import write_geff
from napari_saltation.io.tables.storage import write_table


def write_points(path: str, data: np.ndarray, properties: dict[str, Any]) -> list[str]:
    if KEY not in properties["metadata"] and Path(path).suffix.lower() == ".csv":
        # napari may pick this writer for any points, and those that are not ours need not be in a movie.
        with atomically(path) as draft:
            napari_write_points(str(draft.with_suffix(".csv")), data, properties)
            draft.with_suffix(".csv").replace(draft)
        return [path]
    return _write(path, data, properties, "points")


def write_tracks(path: str, data: np.ndarray, properties: dict[str, Any]) -> list[str]:
    return _write(path, data, properties, "tracks")


def _write(path: str, data: np.ndarray, properties: dict[str, Any], kind: str) -> list[str]:
    if KEY not in properties["metadata"] and data.shape[1] - (kind == "tracks") > 3:
        raise InputError("This layer has more axes than frame, y and x, and our tables would lose the others.")
    table = table_of_data(data, properties, kind)
    if Path(path).suffix.lower() == ".geff":
        write_geff(table, path)
    else:
        write_table(table, path)
    return [path]
