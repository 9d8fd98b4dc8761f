"""Where a movie's pixels lie in napari's world, so that results lie on the image and clicks find pixels."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from napari.layers import Layer
from numpy.typing import ArrayLike

from napari_saltation.core.calibration import Calibration
from napari_saltation.core.errors import InputError

KEY = "placement"
"""Where, in the metadata of a layer that we made, its placement is kept."""
_PER_AXIS = "scale", "translate", "units", "axis_labels"


def _to_world(layer: Layer) -> np.ndarray:
    """The layer's whole transform, as one homogeneous matrix."""
    origin = np.array(layer.data_to_world(np.zeros(layer.ndim)))
    matrix = np.eye(layer.ndim + 1)
    matrix[:-1, :-1] = (np.array([layer.data_to_world(axis) for axis in np.eye(layer.ndim)]) - origin).T
    matrix[:-1, -1] = origin
    return matrix


def _exact_in_multiples(step: float) -> float:
    """napari rounds a slider's length down, so with a step like 1/3000 it can lose the last frame."""
    mantissa, exponent = math.frexp(step)
    return math.ldexp(round(mantissa * 2**31), exponent - 31)


def conversion(unit: Any, into: Any) -> float | None:
    """How many of `into` make one of a layer's `unit`, if both measure the same thing."""
    return float((1 * unit).to(into).magnitude) if unit.is_compatible_with(into) else None


@dataclass(frozen=True, eq=False)
class Placement:
    """A movie's transform, and its place among the axes that come before y and x."""

    scale: tuple[float, ...] = (1.0, 1.0, 1.0)
    translate: tuple[float, ...] = (0.0, 0.0, 0.0)
    affine: np.ndarray = field(default_factory=lambda: np.eye(4))
    """What is left of the transform after scale and translate: rotation, shear and napari's `affine`."""
    units: tuple[Any, ...] = ("pixel",) * 3
    axis_labels: tuple[str, ...] = ("frame", "y", "x")
    index: tuple[int | None, ...] = (None,)
    """The position along each axis before y and x. None marks the axis of time."""
    source: Hashable = None
    """The `unique_id` of the layer that everything placed here was made from."""

    @classmethod
    def of(cls, layer: Layer, index: tuple[int | None, ...] | None = None) -> Self:
        """The placement of an image, or of a layer of results, which is that of its movie."""
        known = layer.metadata.get(KEY)
        if index is None:
            index = known.index if known else (None,) + (0,) * (layer.ndim - 3)
        if known and layer.ndim < known.ndim:
            return known
        plain = np.diag([*layer.scale, 1.0])
        plain[:-1, -1] = layer.translate
        return cls(
            tuple(layer.scale),
            tuple(layer.translate),
            (_to_world(layer) @ np.linalg.inv(plain)).round(9),
            tuple(layer.units),
            tuple(layer.axis_labels),
            index,
            known.source if known and known.source is not None else layer.unique_id,
        )

    @classmethod
    def calibrated(cls, calibration: Calibration) -> Self:
        """Seconds and micrometres where they are known, else frames and pixels."""
        interval, height, width = (
            calibration.frame_interval_s,
            calibration.pixel_height_m,
            calibration.pixel_width_m,
        )
        time = (_exact_in_multiples(interval), "s") if interval else (1.0, "pixel")
        space = (height * 1e6, width * 1e6, "um") if height and width else (1.0, 1.0, "pixel")
        return cls(scale=(time[0], space[0], space[1]), units=(time[1], space[2], space[2]))

    @property
    def ndim(self) -> int:
        return len(self.index) + 2

    @property
    def time_axis(self) -> int:
        return self.index.index(None)

    @property
    def key(self) -> Hashable:
        """Equal for everything made from the same channel of the same movie."""
        return self.source, self.index

    def moved_with(self, image: Layer) -> Self:
        return replace(type(self).of(image, self.index), source=self.source)

    def lies_as(self, other: "Placement") -> bool:
        same = all(getattr(self, name) == getattr(other, name) for name in _PER_AXIS)
        return same and np.array_equal(self.affine, other.affine)

    def transform(self, ndim: int | None = None) -> dict[str, Any]:
        """The properties that lay a layer on the movie. One with fewer axes takes the last `ndim`."""
        first = self.ndim - (ndim or self.ndim)
        return {name: getattr(self, name)[first:] for name in _PER_AXIS} | {"affine": self.affine[first:, first:]}

    def embed(self, points: ArrayLike) -> np.ndarray:
        """Rows of (frame, y, x) as coordinates with all of the image's axes."""
        rows = np.asarray(points, float).reshape(-1, 3)
        coordinates = np.empty((len(rows), self.ndim))
        coordinates[:, :-2] = [position or 0 for position in self.index]
        coordinates[:, [self.time_axis, -2, -1]] = rows
        return coordinates

    def embed_stack(self, stack: Any) -> tuple[Any, dict[str, Any]]:
        """A (frames, y, x) array with the image's extra axes put back, and the transform that it needs."""
        transform = self.transform()
        offset = np.multiply(self.embed([0, 0, 0])[0], self.scale)
        transform["translate"] = tuple(offset + self.translate)
        axes = tuple(slice(None) if position is None else np.newaxis for position in self.index)
        return stack[axes], transform

    def pixels(self, layer: Layer, coordinates: ArrayLike) -> np.ndarray:
        """Coordinates of `layer`, such as clicks, in the movie's pixels: (frame, y, x), or (y, x) if 2-D."""
        ndim = min(layer.ndim, self.ndim)
        rows = np.asarray(coordinates, float).reshape(-1, layer.ndim)
        world = (np.c_[rows, np.ones(len(rows))] @ _to_world(layer).T)[:, -ndim - 1 : -1]
        found = self._from_world(world * self._our_units_in(layer.units))
        if ndim == 2:
            return found
        # A layer with too few axes to reach the axis of time, as read from a file, begins with its frames.
        frames = found[:, max(self.time_axis - (self.ndim - ndim), 0)]
        return np.c_[frames.round(), found[:, -2:]]

    def clicks(self, layer: Layer) -> np.ndarray:
        """A Points layer's points, as rows of (frame, y, x) in the movie's pixels."""
        if layer.ndim < 3:
            raise InputError(
                f"The points in “{layer.name}” are 2-D, so they belong to no frame. "
                "Make a new Points layer while the movie is open, and click in that."
            )
        if layer.source.path and np.array_equal(_to_world(layer), np.eye(layer.ndim + 1)):
            self.lay(layer)  # points from a file that says nothing of its scale are in pixels
        return self.pixels(layer, layer.data)

    def lay(self, layer: Layer) -> None:
        """Give a layer whose coordinates are the movie's pixels the movie's transform."""
        for name, value in self.transform(layer.ndim).items():
            setattr(layer, name, value)

    def in_layer(self, layer: Layer, points: ArrayLike) -> np.ndarray:
        """The reverse of `pixels`: rows of (frame, y, x) as coordinates of `layer`."""
        world = self._in_world(points)[:, -layer.ndim :] / self._our_units_in(layer.units)
        return np.array([layer.world_to_data(position) for position in world]).round(9)

    def _our_units_in(self, units: tuple[Any, ...]) -> np.ndarray:
        """How many of our units make one of these, along the axes that both have."""
        pairs = zip(units[-self.ndim :], self.units[-len(units) :], strict=True)
        return np.array([conversion(theirs, ours) or 1.0 for theirs, ours in pairs])

    def _in_world(self, points: ArrayLike) -> np.ndarray:
        plain = self.embed(points) * self.scale + self.translate
        return (np.c_[plain, np.ones(len(plain))] @ self.affine.T)[:, :-1]

    def _from_world(self, world: np.ndarray) -> np.ndarray:
        transform = self.transform(world.shape[1])
        plain = (np.c_[world, np.ones(len(world))] @ np.linalg.inv(transform["affine"]).T)[:, :-1]
        return ((plain - transform["translate"]) / transform["scale"]).round(9)

    def _slider_units(self, viewer: Any) -> Any:
        return self._our_units_in(viewer.layers.units) if viewer.layers.units else 1.0

    def at(self, viewer: Any, position: ArrayLike) -> np.ndarray:
        """A position in the viewer, such as a mouse event's, as (frame, y, x)."""
        world = np.asarray(position, float)[-self.ndim :] * self._slider_units(viewer)
        return self._from_world(world[np.newaxis])[0, [self.time_axis, -2, -1]]

    def current_frame(self, viewer: Any) -> int:
        return round(self.at(viewer, viewer.dims.point)[0]) if viewer.dims.ndim >= self.ndim else 0

    def go_to(self, viewer: Any, frame: int) -> None:
        """Move the sliders to this frame of this channel."""
        world = self._in_world([frame, 0, 0])[0] / self._slider_units(viewer)
        first = viewer.dims.ndim - self.ndim
        viewer.dims.set_point(range(first, viewer.dims.ndim - 2), world[:-2])
