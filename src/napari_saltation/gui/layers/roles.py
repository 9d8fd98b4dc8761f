"""The layers that we add: each has a role, such as "grains", and there is one to a role for each movie."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from napari.layers import Image, Labels, Layer, Points, Shapes
from napari.utils.notifications import show_info

from napari_saltation.gui.layers.heap import heap
from napari_saltation.gui.layers.placement import KEY, Placement

ROLE = "role"


@contextmanager
def keeping_selection(viewer: Any) -> Iterator[None]:
    """napari selects each new layer, which would take the user's clicks from the one they are marking."""
    selected = list(viewer.layers.selection)
    yield
    if kept := [layer for layer in selected if layer in viewer.layers]:
        viewer.layers.selection = kept


@cache
def prepare_shapes() -> None:
    """napari compiles for its first Shapes layer. Call this off the GUI thread, or the window freezes."""
    Shapes([[[0, 0], [1, 1]]], shape_type="line")
    Shapes([[[0, 0], [1, 1], [0, 2]]], shape_type="path")


def layer_with_id(viewer: Any, unique_id: Hashable) -> Layer | None:
    return next((layer for layer in viewer.layers if layer.unique_id == unique_id), None)


def full_resolution(layer: Image) -> Any:
    return layer.data[0] if layer.multiscale else layer.data


def with_role(viewer: Any, role: str, placement: Placement) -> list[Layer]:
    ours = (layer for layer in viewer.layers if layer.metadata.get(ROLE) == role and KEY in layer.metadata)
    return [layer for layer in ours if layer.metadata[KEY].key == placement.key]


def find(viewer: Any, role: str, placement: Placement) -> Layer | None:
    return next(reversed(with_role(viewer, role, placement)), None)


def discard(viewer: Any, role: str, placement: Placement) -> None:
    """Remove a layer that only displays something, if it is there."""
    if (layer := find(viewer, role, placement)) is not None:
        viewer.layers.remove(layer)


def discard_all(viewer: Any, *roles: str) -> None:
    """The same for every movie."""
    for layer in [layer for layer in viewer.layers if layer.metadata.get(ROLE) in roles]:
        viewer.layers.remove(layer)


def retire(layer: Layer) -> None:
    """Leave an edited layer to the user: no later run touches it."""
    layer.metadata[ROLE] += " (edited)"
    layer.name += " (edited)"
    layer.visible = False
    show_info(f"Your edits are kept in the layer “{layer.name}”.")


def add(viewer: Any, kind: str, data: Any, role: str, placement: Placement, **properties: Any) -> Layer:
    """Add a layer of napari's type `kind`. `properties` must hold the placement's transform."""
    movie = layer_with_id(viewer, placement.source)
    is_taken = any(each.name == role and Placement.of(each).source != placement.source for each in viewer.layers)
    name = f"{role} of {movie.name}" if is_taken and movie is not None else role
    properties = {"name": name, "metadata": {ROLE: role, KEY: placement}} | properties
    heap.freeze(viewer.layers)
    return insert(viewer, Layer.create(data, properties, kind))


def insert(viewer: Any, layer: Layer) -> Layer:
    """Put one of our layers in the viewer."""
    heap.added_since.add(layer)
    return viewer.add_layer(layer)


def set_data(layer: Layer, data: np.ndarray) -> None:
    """napari does not slice a hidden layer anew, and then fails on its next text or colours if it has fewer rows."""
    layer.data = data
    if not layer.visible:
        layer.set_view_slice()


def show_stack(viewer: Any, kind: str, stack: Any, role: str, placement: Placement, **style: Any) -> Layer:
    """Show a (frames, y, x) array, which may be lazy, as an "image" or as "labels" on the movie."""
    data, transform = placement.embed_stack(stack)
    if (layer := find(viewer, role, placement)) is None:
        return add(viewer, kind, data, role, placement, **transform, **style)
    layer.data = data
    return layer


def show_picture(viewer: Any, kind: str, picture: Any, role: str, placement: Placement, **style: Any) -> Layer:
    """Show one (y, x) array on every frame of the movie, without taking the selection from the user."""
    if (layer := find(viewer, role, placement)) is None:
        with keeping_selection(viewer):
            layer = add(viewer, kind, picture, role, placement, **placement.transform(2), **style)
    else:
        layer.data = picture
    return layer


def clicking_layer(viewer: Any, role: str, placement: Placement, **style: Any) -> Points:
    """This movie's Points layer for `role`, made if need be, selected and ready for clicks."""
    if (layer := find(viewer, role, placement)) is None:
        empty = np.empty((0, placement.ndim))
        layer = add(viewer, "points", empty, role, placement, **placement.transform(), **style)
    start_clicking(viewer, layer)
    return layer


def start_clicking(viewer: Any, layer: Points) -> None:
    layer.visible = True
    viewer.layers.selection.active = layer
    layer.mode = "add"


def follow_image(viewer: Any, image: Layer) -> None:
    """Keep our layers on an image that has been scaled or moved."""
    for layer in viewer.layers:
        old = layer.metadata.get(KEY)
        if old and layer is not image and old.source == image.unique_id and old.ndim == image.ndim:
            if (new := old.moved_with(image)).lies_as(old):  # Each property takes napari a hundredth of a second.
                continue
            layer.metadata[KEY] = new
            transform = new.transform(layer.ndim)
            if isinstance(layer, Image | Labels) and layer.ndim > 2:
                transform = new.embed_stack(np.empty((0, 0, 0)))[1]
            for name, value in transform.items():
                setattr(layer, name, value)
