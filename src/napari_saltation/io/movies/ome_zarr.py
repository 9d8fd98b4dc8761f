"""OME-Zarr 0.4 and 0.5 at full resolution, and plain Zarr arrays, through zarr."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from natsort import natsorted

from napari_saltation.io.movies.chunks import Chunks, axis_letters
from napari_saltation.io.movies.stack import Place, Stack, StackReader
from napari_saltation.io.units import calibration_in

_BLOSC_HEADER_BYTES = 16


class ZarrReader(StackReader):
    kind = "a Zarr folder"

    @property
    def files(self) -> list[Path]:
        return sorted(path for path in (self.path / self._stack.title).rglob("*") if path.is_file())

    @staticmethod
    def stacks(path: Path, handles: ExitStack) -> list[Stack]:
        return list(_stacks_in(zarr.open(path, mode="r")))


def _stacks_in(node: Any) -> Iterator[Stack]:
    """A plate, or a file that was converted, holds an image for each position."""
    if isinstance(node, zarr.Array):
        if node.ndim > 2:
            yield _stack(node, [], np.ones(node.ndim))
    elif multiscales := node.attrs.get("ome", node.attrs).get("multiscales"):
        image, level = multiscales[0], multiscales[0]["datasets"][0]
        array = node[level["path"]]
        steps = [step for part in (image, level) for step in part.get("coordinateTransformations", ())]
        scale = np.prod([np.ones(array.ndim), *(step["scale"] for step in steps if "scale" in step)], axis=0)
        axes = image.get("axes", "tczyx")  # early versions give only names, or nothing
        yield _stack(array, [axis if isinstance(axis, dict) else {"name": axis} for axis in axes], scale)
    else:
        folder = Path(node.store.root, node.path)
        for name in natsorted(child.name for child in folder.iterdir() if child.is_dir()):
            if name in node:
                yield from _stacks_in(node[name])


def _check_blosc_chunks(array: Any, place: Place) -> None:
    """Blosc trusts the length that a chunk states, and decodes whatever lies in memory past one that was cut off."""
    outer = tuple(at // span for at, span in zip(place, array.chunks, strict=False))
    for inner in np.ndindex(*array.cdata_shape[len(place) :]):
        chunk = Path(array.store.root, array.path, array.metadata.encode_chunk_key(outer + inner))
        with suppress(FileNotFoundError), chunk.open("rb") as file:
            stated = int.from_bytes(file.read(_BLOSC_HEADER_BYTES)[-4:], "little")
            if chunk.stat().st_size < max(stated, _BLOSC_HEADER_BYTES):
                raise ValueError(f"its chunk {chunk.name} is incomplete")


def _stack(array: Any, axes: list[dict[str, str]], scale: np.ndarray) -> Stack:
    labels = [axis["type"] if axis.get("type") in ("time", "channel") else axis["name"] for axis in axes]
    names = axis_letters(labels, array.shape)
    steps = {name: (size, axis.get("unit")) for name, size, axis in zip(names, scale, axes, strict=False)}
    if steps.get("T") == (1, "millisecond"):  # what converters write when they know no interval
        del steps["T"]
    chunks = Chunks(array)
    in_blosc = not array.shards and any("blosc" in type(codec).__name__.lower() for codec in array.compressors[-1:])

    def image(place: Place) -> np.ndarray:
        if in_blosc:
            _check_blosc_chunks(array, place)
        return chunks(place)

    def is_lost(place: Place) -> bool:
        """Zarr fills in for a chunk that is not there."""
        first = (0,) * len(place)
        return bool((image(place) == array.fill_value).all() and (image(first) != array.fill_value).any())

    calibration = calibration_in(*(steps.get(name, (None, None)) for name in "TYX"))
    return Stack(names, array.shape, image, calibration, is_lost=is_lost, title=array.path)
