"""The times of a movie's frames, kept with its layer, since a stacked or loaded array has no place for them."""

import numpy as np
from napari.layers import Image

from napari_saltation.core.errors import InputError
from napari_saltation.gui.layers.placement import conversion

_TIME_NAMES = ("t", "time", "frame", "frames")
_OTHER_NAMES = ("c", "channel", "z", "plane", "depth", "p", "position")
FRAME_TIMES = "time_frames"
"""In a layer's metadata: the movie's `time_frames` for each position on the axes before time, if uneven."""


def time_axis_of(layer: Image) -> int | None:
    """The axis that is in seconds or is named for time, or else the only one that could be. None if it is unclear."""
    labels = [label.lower() for label in layer.axis_labels]
    long = [axis for axis in range(layer.ndim - 2) if layer.level_shapes[0][axis] > 1] or [0]
    named = [axis for axis in long if labels[axis] in _TIME_NAMES or conversion(layer.units[axis], "s")]
    left = [axis for axis in long if labels[axis] not in _OTHER_NAMES and not conversion(layer.units[axis], "m")]
    left = [axis for axis in left if layer.level_shapes[0][axis] > 2]  # two images are channels, and no movie
    return next((axes[0] for axes in (named, long, left) if len(axes) == 1), None)


def frame_times(layer: Image, index: tuple[int | None, ...]) -> np.ndarray | None:
    """Each frame's time in frame intervals at this channel, plane or position, or None if they are evenly spaced."""
    if hasattr(layer.data, "time_frames"):
        return layer.data.time_frames
    times = layer.metadata.get(FRAME_TIMES, {}).get(index[:-1])
    if times is not None and len(times) != layer.level_shapes[0][len(index) - 1]:
        raise InputError(
            f"The frames of “{layer.name}” were not evenly spaced, and some have been added or removed since, "
            "so their times are not known. Open the file again, and use all its frames."
        )
    return times
