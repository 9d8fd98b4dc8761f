"""Opening and closing of the foreground mask."""

from functools import cache

import cv2
import numpy as np

from napari_saltation.compiled import compiled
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


@compiled
def _spread(source: np.ndarray, kernel_offsets: np.ndarray, erode: bool, out: np.ndarray) -> None:
    """Each offset is one shift of the flat image. Rows are too short for the vector units."""
    height, width = source.shape
    own, result = source.reshape(-1), out.reshape(-1)
    for i in range(len(own)):
        result[i] = own[i]
    reach = 0
    for k in range(len(kernel_offsets)):
        down, across = kernel_offsets[k, 0], kernel_offsets[k, 1]
        shift, reach = down * width + across, max(reach, abs(across))
        theirs, ours = own[max(shift, 0) :], result[max(-shift, 0) :]
        for i in range(len(own) - abs(shift)):
            ours[i] = ours[i] & theirs[i] if erode else ours[i] | theirs[i]
    # The shifts ran round the ends of the rows, so do the columns there again.
    for column in range(min(2 * reach, width)):
        x = column // 2 if column % 2 else width - 1 - column // 2
        for y in range(height):
            value = source[y, x]
            for k in range(len(kernel_offsets)):
                row, beside = y + kernel_offsets[k, 0], x + kernel_offsets[k, 1]
                if 0 <= row < height and 0 <= beside < width:
                    value = value & source[row, beside] if erode else value | source[row, beside]
            out[y, x] = value


@compiled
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
