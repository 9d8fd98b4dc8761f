"""Opening and closing of the foreground mask."""

from functools import cache

import cv2
import numpy as np

from napari_saltation.compiled import inner
from napari_saltation.grains.settings import DetectSettings, KernelShape

_SHAPES = {"cross": cv2.MORPH_CROSS, "square": cv2.MORPH_RECT, "ellipse": cv2.MORPH_ELLIPSE}

# The paper's clips hold about 4 grains a frame, or 26 and more; this is their geometric middle.
_FEW_GRAINS_PER_FRAME = 10


@cache
def kernel(shape: KernelShape, size: tuple[int, int]) -> np.ndarray:
    """The structuring element of this (width, height)."""
    return cv2.getStructuringElement(_SHAPES[shape], size)


def offsets(shape: KernelShape, size: tuple[int, int]) -> np.ndarray:
    """The kernel's pixels as (N, 2) of y, x from its centre, less the centre itself."""
    found = np.argwhere(kernel(shape, size)) - (size[1] // 2, size[0] // 2)
    return np.ascontiguousarray(found[found.any(axis=1)])


@inner
def _spread(source: np.ndarray, kernel_offsets: np.ndarray, erode: bool, out: np.ndarray) -> None:
    height, width = source.shape
    for y in range(height):
        own, line = source[y], out[y]
        for x in range(width):
            line[x] = own[x]
        for i in range(len(kernel_offsets)):
            row, across = y + kernel_offsets[i, 0], kernel_offsets[i, 1]
            if 0 <= row < height:
                theirs, ours = source[row, max(across, 0) :], line[max(-across, 0) :]
                if erode:
                    for x in range(width - abs(across)):
                        ours[x] &= theirs[x]
                else:
                    for x in range(width - abs(across)):
                        ours[x] |= theirs[x]


@inner
def open_and_close(
    foreground: np.ndarray, opening: np.ndarray, closing: np.ndarray, scratch: np.ndarray, mask: np.ndarray
) -> None:
    """Fill `mask` as cv2.morphologyEx would. Compiled here, so that a run of frames never waits for the GIL."""
    _spread(foreground, opening, np.bool_(True), scratch)
    _spread(scratch, opening, np.bool_(False), mask)
    if len(closing):
        _spread(mask, closing, np.bool_(False), scratch)
        _spread(scratch, closing, np.bool_(True), mask)


def for_concentration(settings: DetectSettings, grains_per_frame: float) -> DetectSettings:
    """These settings with the kernel that the paper chose for this concentration."""
    shape, size = ("square", (3, 3)) if grains_per_frame < _FEW_GRAINS_PER_FRAME else ("cross", (5, 3))
    return DetectSettings.of(settings, kernel_shape=shape, opening=size, closing=size)
