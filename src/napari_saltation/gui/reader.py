"""Open movies and tables in napari."""

import itertools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import dask.array as da
import napari
import numpy as np
from napari.layers import Image

from napari_saltation.core.errors import InputError
from napari_saltation.core.frames import no_data_as_nan
from napari_saltation.core.points import COORDINATES, as_points
from napari_saltation.core.recording import Recording
from napari_saltation.gui.base.state import ViewerState
from napari_saltation.gui.layers.frame_times import FRAME_TIMES
from napari_saltation.gui.layers.placement import Placement
from napari_saltation.gui.layers.roles import ROLE
from napari_saltation.gui.layers.tables import LayerData, layer_data
from napari_saltation.gui.samples import image_data
from napari_saltation.io.movies.axes import ChoiceNeeded
from napari_saltation.io.movies.folder import holds_frames
from napari_saltation.io.movies.formats import open_movie
from napari_saltation.io.movies.movie import Movie
from napari_saltation.io.tables.storage import SUFFIXES, read_table

_MOST_LAYERS = 8  # from one file: more channels, planes and positions than this become sliders


def get_reader(path: str | list[str]) -> Callable[[str], list[LayerData]] | None:
    if isinstance(path, list) or "://" in str(path):
        return None
    if Path(path).is_dir():
        return read_movie if holds_frames(Path(path)) else None
    return read_layer if Path(path).suffix.lower() in SUFFIXES else read_movie


def read_movie(path: str) -> list[LayerData]:
    name = Path(path).name if Path(path).is_dir() else Path(path).stem
    try:
        return [_image(open_movie(path), name)]
    except ChoiceNeeded as needed:
        sizes = needed.sizes
    return _with_choices(path, name, sizes)


def _with_choices(path: str, name: str, sizes: dict[str, int]) -> list[LayerData]:
    choices: list[dict[str, Any]] = [
        dict(zip(sizes, index, strict=True)) for index in itertools.product(*map(range, sizes.values()))
    ]
    try:
        movies = [open_movie(path, **choice) for choice in choices]
    except ChoiceNeeded as needed:  # each series has channels or planes of its own
        return _with_choices(path, name, sizes | needed.sizes)
    if math.prod(sizes.values()) <= _MOST_LAYERS or not all(_are_alike(movie, movies[0]) for movie in movies):
        labels = (", ".join(f"{axis} {index}" for axis, index in choice.items()) for choice in choices)
        return [_image(movie, f"{name} ({label})") for movie, label in zip(movies, labels, strict=True)]
    _, properties, kind = _image(movies[0], name)
    extra = {"scale": (1.0,) * len(sizes), "units": ("pixel",) * len(sizes), "axis_labels": tuple(sizes)}
    properties = {key: value for key, value in properties.items() if key not in ("translate", "affine")}
    properties |= {key: (*before, *properties[key]) for key, before in extra.items()}
    properties["metadata"] |= _times({tuple(each.values()): movie for each, movie in zip(choices, movies, strict=True)})
    stacks = da.stack([da.from_array(movie, (1, *movie.shape[1:]), name=False) for movie in movies])
    return [(stacks.reshape(*sizes.values(), *movies[0].shape), properties, kind)]


def _are_alike(one: Movie, other: Movie) -> bool:
    """A layer has one calibration. Intervals that were measured differ a little from channel to channel."""
    sizes = zip(dict(one.calibration).values(), dict(other.calibration).values(), strict=True)
    same_sizes = all(math.isclose(a or 0, b or 0, rel_tol=1e-3) for a, b in sizes)
    return same_sizes and (one.shape, one.dtype) == (other.shape, other.dtype)


def _times(movies: dict[tuple[int, ...], Movie]) -> dict[str, Any]:
    uneven = {index: movie.time_frames for index, movie in movies.items() if movie.time_frames is not None}
    return {FRAME_TIMES: uneven} if uneven else {}


def _image(movie: Movie, name: str) -> LayerData:
    data, properties, kind = image_data(movie, name, movie.calibration)
    properties["metadata"] |= _times({(): movie})
    if movie.dtype != np.uint8:  # napari would read far more than one frame to find these
        frame = no_data_as_nan(movie[0])
        values = frame[np.isfinite(frame)]
        if values.size and values.min() < values.max():
            properties["contrast_limits"] = float(values.min()), float(values.max())
    return data, properties, kind


def read_layer(path: str) -> list[LayerData]:
    """Points or tracks, laid on the movie that is open if they can belong to it."""
    viewer = napari.current_viewer()
    if viewer:
        ViewerState.of(viewer)  # which looks after the layer, even if no widget is open
    images = [layer for layer in reversed(viewer.layers) if _is_movie(layer)] if viewer else []
    images.sort(key=lambda layer: layer not in viewer.layers.selection)
    if images:
        calibration = ViewerState.of(viewer).calibration(images[0])
        table = read_table(path, calibration=calibration, movie_shape=_shape(images[0]))
    else:
        table = read_table(path)
    if not set(COORDINATES) <= set(table):
        raise InputError(f"{path} holds no points or tracks: it needs the columns frame, y and x.")
    table = as_points(table.dropna(subset=["y", "x"]))
    if made_on := Recording.of(table).shape:
        images = [image for image in images if _shape(image)[1:] == made_on[1:]]
    placement = Placement.of(images[0]) if images else None
    data, properties, kind = layer_data(table, placement, tracks="track_id" in table)
    return [(data, properties | {"name": Path(path).stem}, kind)]


def _is_movie(layer: Any) -> bool:
    return isinstance(layer, Image) and layer.ndim == 3 and ROLE not in layer.metadata


def _shape(image: Image) -> tuple[int, ...]:
    return tuple(map(int, image.level_shapes[0][:3]))
