"""Opening and closing of the foreground mask."""

from functools import cache

import cv2
import numpy as np

from napari_saltation.core.compiled import inlined, inner
from napari_saltation.grains.settings import DetectSettings, KernelShape

_SHAPES = {"cross": cv2.MORPH_CROSS, "square": cv2.MORPH_RECT, "ellipse": cv2.MORPH_ELLIPSE}

# The paper's clips hold about 4 grains a frame, or 26 and more; this is their geometric middle.
_FEW_GRAINS_PER_FRAME = 10


@cache
def kernel(shape: KernelShape, size: tuple[int, int]) -> np.ndarray:
    """The structuring element of this (width, height)."""
    return cv2.getStructuringElement(_SHAPES[shape], size)


def offsets(shape: KernelShape, size: tuple[int, int]) -> np.ndarray:
    """The kernel's pixels as (N, 2) of y, x from its centre, which stands only as padding to a multiple of four."""
    found = np.argwhere(kernel(shape, size)) - (size[1] // 2, size[0] // 2)
    found = found[found.any(axis=1)]
    return np.vstack([found, np.zeros((-len(found) % 4 if len(found) else 4, 2), np.int64)])


def blank_masks(shape: tuple[int, ...], *kernels: np.ndarray) -> np.ndarray:
    """The foreground, a scratch image and the mask, with margins that these kernels cannot reach across.

    They have rows above and below, and columns on the right, which in memory are also left of the next row.
    A row is a whole number of 8-byte words.
    """
    down, across = np.abs(np.vstack(kernels)).max(axis=0)
    return np.zeros((3, shape[0] + 2 * (down + 1), -(-(shape[1] + across) // 8) * 8), np.uint8)


@inner
def within_margins(mask: np.ndarray, height: int) -> np.ndarray:
    """The frame's rows. They keep their margin on the right, and so stay contiguous."""
    top = (len(mask) - height) // 2
    return mask[top : top + height]


@inlined
def _spread(source: np.ndarray, shape: tuple[int, int], steps: np.ndarray, erode: np.uint8, out: np.ndarray) -> None:
    """Erode or dilate by shifts of the flat image, since rows are too short for the vector units."""
    (height, width), stride = shape, source.shape[1]
    flat, first = source.reshape(-1), (len(source) - height) // 2 * stride
    # What lies outside the frame neither erodes nor dilates.
    flat[:first].fill(erode)
    flat[first + height * stride :].fill(erode)
    for x in range(width, stride):
        for y in range(len(source)):
            source[y, x] = erode
    result = out.reshape(-1)[first : first + height * stride]

    def shifted(k: int) -> np.ndarray:
        return flat[first + steps[k, 0] * stride + steps[k, 1] :]

    for k in range(0, len(steps), 4):
        a, b, c, d = shifted(k), shifted(k + 1), shifted(k + 2), shifted(k + 3)
        so_far = result if k else flat[first:]
        for i in range(len(result)):
            eroded, dilated = so_far[i] & a[i] & b[i] & c[i] & d[i], so_far[i] | a[i] | b[i] | c[i] | d[i]
            result[i] = eroded if erode else dilated


@inlined
def open_and_close(masks: np.ndarray, shape: tuple[int, int], opening: np.ndarray, closing: np.ndarray) -> None:
    """Fill the mask as cv2.morphologyEx would.

    That takes twice as long (see benchmarks/libraries.py), and could not be called from the compiled loop over frames.
    """
    closes = False
    for k in range(len(closing)):
        closes |= (closing[k, 0] != 0) | (closing[k, 1] != 0)
    for turn in range(4 if closes else 2):  # Erode, dilate, dilate and erode, through the scratch image and back.
        source, out = (2 - turn % 2 if turn else 0), 1 + turn % 2
        _spread(masks[source], shape, opening if turn < 2 else closing, np.uint8(turn % 3 == 0), masks[out])


def for_concentration(settings: DetectSettings, grains_per_frame: float) -> DetectSettings:
    """These settings with the kernel that the paper chose for this concentration."""
    shape, size = ("square", (3, 3)) if grains_per_frame < _FEW_GRAINS_PER_FRAME else ("cross", (5, 3))
    return DetectSettings.of(settings, kernel_shape=shape, opening=size, closing=size)
