"""Images out of an array that is stored in chunks, as HDF5 and Zarr are."""

import math
from typing import Any

import numpy as np

from napari_saltation.io.movies.stack import Place

_LARGEST_BLOCK_BYTES = 128 << 20
_LETTERS = {"t": "T", "time": "T", "frame": "T", "c": "C", "channel": "C", "z": "Z", "y": "Y", "x": "X"}


def axis_letters(labels: list[str], shape: tuple[int, ...]) -> str:
    """Our letters for axes with these labels. Where they are missing, an image is the last two, or three in colour."""
    names = "".join(_LETTERS.get(label.lower(), "Q") for label in labels)
    if len(names) == len(shape) and {"Y", "X"} <= set(names):
        return names[:-1] + "S" if names.endswith("YXC") else names
    return "YX".rjust(len(shape), "Q")


class Chunks:
    """It keeps the last block that it read, since a chunk that spans many frames is decoded whole for any of them."""

    def __init__(self, array: Any) -> None:
        self._array = array
        self._kept: tuple[tuple[slice, ...], np.ndarray] | None = None

    def __call__(self, place: Place) -> np.ndarray:
        array = self._array
        spans = list((array.chunks or [1] * array.ndim)[: len(place)])
        image_bytes = math.prod(array.shape[len(place) :]) * array.dtype.itemsize
        while math.prod(spans) > max(1, _LARGEST_BLOCK_BYTES // image_bytes):
            spans[spans.index(max(spans))] //= 2
        block = tuple(slice(at - at % span, at - at % span + span) for at, span in zip(place, spans, strict=True))
        if self._kept is None or self._kept[0] != block:
            self._kept = block, np.asarray(array[block])
        return self._kept[1][tuple(at % span for at, span in zip(place, spans, strict=True))]
