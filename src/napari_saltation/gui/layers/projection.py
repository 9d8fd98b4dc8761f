"""The maximum projection of any Image layer, as a layer that is worked out only as its frames are needed."""

from typing import Any

import numpy as np
from napari.layers import Image

from napari_saltation.gui.layers.frame_times import FRAME_TIMES
from napari_saltation.gui.layers.roles import full_resolution


def add_projection(viewer: Any, image: Image, axis: int) -> Image:
    """It keeps `axis`, one long, so that it lies in the same world as the image, which is hidden."""
    import dask.array as da  # It is slow to import, and every widget would wait for it.

    stack = full_resolution(image)
    if not isinstance(stack, da.Array):
        outer = image.ndim - 2
        stack = da.from_array(stack, (1,) * outer + stack.shape[outer:], name=False)
    names = "scale", "translate", "rotate", "shear", "affine", "units", "axis_labels", "rgb", "colormap"
    properties = {name: getattr(image, name) for name in names}
    metadata = {key: image.metadata[key] for key in ("calibration", FRAME_TIMES) if key in image.metadata}
    highest = da.nanmax if np.issubdtype(stack.dtype, np.floating) else da.max
    image.visible = False
    data = highest(stack, axis=axis, keepdims=True)
    return viewer.add_layer(Image(data, name=f"{image.name} (maximum)", metadata=metadata, **properties))
