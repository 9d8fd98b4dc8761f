"""Show one movie at a time where several have different scales.

napari has one world and one slider for all layers. In it, a movie in pixels is a speck beside one in micrometres, and
a second of sand is the first step of an hour of axon.
"""

from typing import Any
from weakref import WeakSet

import numpy as np
from napari.layers import Image, Layer

from napari_saltation.gui.layers.placement import KEY, Placement, conversion


class Spotlight:
    """Hides the movies that are unlike the chosen one, and fits the view and the slider to that."""

    def __init__(self) -> None:
        self._hidden: WeakSet[Layer] = WeakSet()
        self._lit: Any = None
        self._adjusting = False

    def turn_to(self, viewer: Any, movie: Image | None, index: tuple[int | None, ...]) -> None:
        unlike = _unlike(viewer, movie)
        for layer in viewer.layers:
            source = getattr(layer.metadata.get(KEY), "source", None) or layer.unique_id
            if source not in unlike and layer in self._hidden:
                layer.visible = True
                self._hidden.discard(layer)
            elif source in unlike and layer.visible:
                layer.visible = False
                self._hidden.add(layer)
        was_lit, self._lit = self._lit, movie.unique_id if movie is not None and unlike else None
        if self._lit is None and was_lit is not None and len(viewer.layers):
            self._fit_sliders(viewer, list(viewer.layers))
        self.hold_sliders(viewer)
        if movie is not None and self._lit != was_lit:
            viewer.fit_to_view(layers=[movie])
            if movie.ndim == len(index) + 2:
                Placement.of(movie, index).go_to(viewer, 0)

    def hold_sliders(self, viewer: Any) -> None:
        """Call this whenever napari has set their ranges from all the layers."""
        if not self._adjusting and (lit := [layer for layer in viewer.layers if layer.unique_id == self._lit]):
            self._fit_sliders(viewer, lit)

    def _fit_sliders(self, viewer: Any, layers: list[Layer]) -> None:
        extent, ranges, units = viewer.layers.get_extent(layers), list(viewer.dims.range), viewer.layers.units
        for axis in range(-min(len(extent.step), len(ranges)), -2):
            factor = conversion(extent.units[axis], units[axis]) if units and extent.units else 1
            ranges[axis] = tuple(np.multiply([*extent.world[:, axis], extent.step[axis]], factor or 1))
        self._adjusting = True
        try:
            viewer.dims.range = ranges
        finally:
            self._adjusting = False


def _is_kymograph(image: Image) -> bool:
    """A ready-made one opens as a movie one row high, and belongs on no other."""
    return image.level_shapes[0][image.ndim - 2] == 1


def _unlike(viewer: Any, movie: Image | None) -> set[Any]:
    if movie is None or movie.ndim < 3:
        return set()
    # An image that adds its light is meant to be seen over another, whatever its scale.
    images = (layer for layer in viewer.layers if isinstance(layer, Image) and layer.blending != "additive")
    stacks = (image for image in images if image.ndim > 2 and KEY not in image.metadata)
    return {
        stack.unique_id
        for stack in stacks
        if not np.allclose(stack.scale[-3:], movie.scale[-3:], rtol=0.05, atol=0)
        or stack.units[-3:] != movie.units[-3:]
        or (stack is not movie and (_is_kymograph(stack) or _is_kymograph(movie)))
    }
