"""Open movies and tables in napari."""

import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import napari
import numpy as np
from napari.layers import Image

from napari_saltation.core.errors import InputError
from napari_saltation.core.frames import no_data_as_nan
from napari_saltation.core.points import COORDINATES, as_points
from napari_saltation.core.recording import Recording
from napari_saltation.gui.base.state import ViewerState
from napari_saltation.gui.layers.frame_times import FRAME_TIMES, time_axis_of
from napari_saltation.gui.layers.placement import KEY, Placement
from napari_saltation.gui.layers.roles import ROLE
from napari_saltation.gui.layers.tables import LayerData, layer_data
from napari_saltation.gui.samples import image_data
from napari_saltation.io import rois
from napari_saltation.io.files import TABLE_SUFFIXES
from napari_saltation.io.movies.axes import ChoiceNeeded, NotAMovie
from napari_saltation.io.movies.folder import holds_frames
from napari_saltation.io.movies.formats import FOLDER, format_of, open_movie
from napari_saltation.io.movies.movie import Movie
from napari_saltation.io.tables.storage import FOREIGN_SUFFIXES, read_table

_MOST_LAYERS = 8  # from one file: more channels, planes and positions than this become sliders
_CHANNEL_COLOURS = ("green", "magenta", "cyan", "yellow")
_SAME_RATE = 0.005  # the share by which two intervals may differ: no speed is measured so well


def get_reader(path: str | list[str]) -> Callable[[str], list[LayerData]] | None:
    if isinstance(path, list) or "://" in str(path):
        return None
    if Path(path).is_dir():
        return read_movie if format_of(Path(path))[0] is not FOLDER or holds_frames(Path(path)) else None
    if (suffix := Path(path).suffix.lower()) in rois.SUFFIXES:
        return read_selections
    return read_layer if suffix in (*TABLE_SUFFIXES, *FOREIGN_SUFFIXES) else read_movie


def read_movie(path: str) -> list[LayerData]:
    name = Path(path).name if Path(path).is_dir() else Path(path).stem
    choices, movies = zip(*_movies_in(path, {}), strict=True)
    if len(movies) > _MOST_LAYERS and all(_are_alike(movie, movies[0]) for movie in movies):
        sizes = {axis: 1 + max(choice.get(axis, 0) for choice in choices) for axis in choices[0]}
        if math.prod(sizes.values()) == len(movies) and all(list(choice) == list(sizes) for choice in choices):
            return [_with_sliders(name, sizes, choices, movies)]
    projections = [choice | {"plane": "max"} for choice in choices if choice.get("plane") == 0]
    opened = [*zip(choices, movies, strict=True), *((choice, open_movie(path, **choice)) for choice in projections)]
    # The channels of one picture lie together, so that they blend.
    pictures = list(dict.fromkeys(str(choice | {"channel": 0}) for choice, _ in opened))
    opened.sort(key=lambda each: pictures.index(str(each[0] | {"channel": 0})))
    labels = (", ".join(f"{axis} {index}" for axis, index in choice.items()) for choice, _ in opened)
    names = (f"{name} ({label.replace('plane max', 'maximum')})" if label else name for label in labels)
    layers = [movie_data(movie, title) for (_, movie), title in zip(opened, names, strict=True)]
    for (choice, _), (_, properties, _) in zip(opened, layers, strict=True):
        if "channel" in choice and not properties["rgb"]:
            colour = _CHANNEL_COLOURS[choice["channel"] % len(_CHANNEL_COLOURS)]
            # The first hides whatever lies below, such as another plane, and the others add their light to it.
            properties |= {"colormap": colour, "blending": "additive" if choice["channel"] else "translucent_no_depth"}
    return layers


def _movies_in(path: str, choice: dict[str, Any]) -> Iterator[tuple[dict[str, Any], Movie]]:
    """Each channel, plane and position. Series can differ in their axes, and some are only snapshots."""
    try:
        yield choice, open_movie(path, **choice)
    except ChoiceNeeded as needed:
        axis, size = next(iter(needed.sizes.items()))
        refusals = []
        for index in range(size):
            try:
                yield from _movies_in(path, choice | {axis: index})
            except NotAMovie as refusal:
                refusals.append(str(refusal))
        if len(refusals) == size:
            raise NotAMovie(refusals[0]) from None


def _with_sliders(name: str, sizes: dict[str, int], choices: Sequence[Any], movies: Sequence[Movie]) -> LayerData:
    import dask.array as da  # It is slow to import, and few files need it.

    _, properties, kind = movie_data(movies[0], name)
    extra = {"scale": (1.0,) * len(sizes), "units": ("pixel",) * len(sizes), "axis_labels": tuple(sizes)}
    properties = {key: value for key, value in properties.items() if key not in ("translate", "affine")}
    properties |= {key: (*before, *properties[key]) for key, before in extra.items()}
    properties["metadata"] |= _times({tuple(each.values()): movie for each, movie in zip(choices, movies, strict=True)})
    stacks = da.stack([da.from_array(movie, (1, *movie.shape[1:]), name=False) for movie in movies])
    return stacks.reshape(*sizes.values(), *movies[0].shape), properties, kind


def _are_alike(one: Movie, other: Movie) -> bool:
    """A layer has one calibration. Intervals that were measured differ a little from channel to channel."""
    sizes = zip(dict(one.calibration).values(), dict(other.calibration).values(), strict=True)
    same_sizes = all(math.isclose(a or 0, b or 0, rel_tol=_SAME_RATE) for a, b in sizes)
    return same_sizes and (one.shape, one.dtype) == (other.shape, other.dtype)


def _times(movies: dict[tuple[int, ...], Movie]) -> dict[str, Any]:
    uneven = {index: movie.time_frames for index, movie in movies.items() if movie.time_frames is not None}
    return {FRAME_TIMES: uneven} if uneven else {}


def movie_data(movie: Movie, name: str) -> LayerData:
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
    if images := _open_movies():
        calibration = ViewerState.of(napari.current_viewer()).calibration(images[0], _placement(images[0]).index)
        table = read_table(path, calibration=calibration, movie_shape=_shape(images[0]))
    else:
        table = read_table(path)
    if not set(COORDINATES) <= set(table):
        raise InputError(f"{path} holds no points or tracks: it needs the columns frame, y and x.")
    table = as_points(table.dropna(subset=["y", "x"]))
    if made_on := Recording.of(table).shape:
        images = [image for image in images if _shape(image)[1:] == made_on[1:]]
    placement = _placement(images[0]) if images else None
    data, properties, kind = layer_data(table, placement, tracks="track_id" in table)
    return [(data, properties | {"name": Path(path).stem}, kind)]


def read_selections(path: str) -> list[LayerData]:
    """ImageJ's lines and areas as Shapes, and its points as Points, laid on the movie that is open."""
    found, name, images = rois.read_rois(path), Path(path).stem, _open_movies()
    placement = _placement(images[0]) if images else Placement()
    shapes = [(line, "line" if len(line) == 2 else "path") for line in found.lines]
    for outline in found.outlines:
        is_box = len(outline) == 5 and all(len(set(along)) == 2 for along in outline.T)
        shapes.append((outline[:4], "rectangle") if is_box else (outline, "polygon"))
    layers: list[Any] = []
    if shapes:
        style = {"shape_type": [kind for _, kind in shapes], "edge_color": "yellow", "face_color": "transparent"}
        place = placement.transform(2) | {"name": name, "metadata": {KEY: placement}}
        layers.append(([vertices for vertices, _ in shapes], style | place, "shapes"))
    if found.has_points or not shapes:
        points = found.points(getattr(images[0].data, "images_a_frame", None) if images else None)
        data, properties, kind = layer_data(as_points(points), placement)
        layers.append((data, properties | {"name": name}, kind))
    return layers


def _open_movies() -> list[Image]:
    """The selected one first, and then the newest."""
    if not (viewer := napari.current_viewer()):
        return []
    ViewerState.of(viewer)  # which looks after the new layer, even if no widget is open
    images = [layer for layer in reversed(viewer.layers) if _is_movie(layer)]
    return sorted(images, key=lambda layer: layer not in viewer.layers.selection)


def _is_movie(layer: Any) -> bool:
    return isinstance(layer, Image) and ROLE not in layer.metadata and (layer.ndim == 3 or bool(_place_in(layer)))


def _place_in(image: Image) -> tuple[int | None, ...] | None:
    """In a stack with extra axes, the channel and plane that the widgets work on, or else the first of each."""
    source, index = ViewerState.of(napari.current_viewer()).movie.value
    if image.ndim > 3 and source == image.unique_id:
        return index
    time = time_axis_of(image) if image.ndim > 2 else None
    return None if time is None else tuple(None if axis == time else 0 for axis in range(image.ndim - 2))


def _placement(image: Image) -> Placement:
    return Placement.of(image, _place_in(image))


def _shape(image: Image) -> tuple[int, ...]:
    shape = image.level_shapes[0][: image.ndim]
    return int(shape[_placement(image).time_axis]), int(shape[-2]), int(shape[-1])
