"""Opening and closing of the foreground mask."""

from functools import cache

import cv2
import numpy as np

from napari_saltation.grains.settings import DetectSettings, KernelShape

_SHAPES = {"cross": cv2.MORPH_CROSS, "square": cv2.MORPH_RECT, "ellipse": cv2.MORPH_ELLIPSE}

# The paper's clips hold about 4 grains a frame, or 26 and more; this is their geometric middle.
_FEW_GRAINS_PER_FRAME = 10


@cache
def kernel(shape: KernelShape, size: tuple[int, int]) -> np.ndarray:
    """The structuring element of this (width, height)."""
    return cv2.getStructuringElement(_SHAPES[shape], size)


def open_and_close(foreground: np.ndarray, settings: DetectSettings) -> np.ndarray:
    mask = foreground
    for operation, size in ((cv2.MORPH_OPEN, settings.opening), (cv2.MORPH_CLOSE, settings.closing)):
        if size != (1, 1):
            mask = cv2.morphologyEx(mask, operation, kernel(settings.kernel_shape, size))
    return mask


def for_concentration(settings: DetectSettings, grains_per_frame: float) -> DetectSettings:
    """These settings with the kernel that the paper chose for this concentration."""
    shape, size = ("square", (3, 3)) if grains_per_frame < _FEW_GRAINS_PER_FRAME else ("cross", (5, 3))
    return DetectSettings.of(settings, kernel_shape=shape, opening=size, closing=size)
