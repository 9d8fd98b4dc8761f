"""The stacks in an HDF5 file, through h5py."""

import json
import math
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from napari_saltation.core.units import in_seconds
from napari_saltation.io.movies.chunks import Chunks, axis_letters
from napari_saltation.io.movies.stack import Stack, StackReader
from napari_saltation.io.units import calibration_in


class Hdf5Reader(StackReader):
    kind = "an HDF5 file"

    @staticmethod
    def stacks(path: Path, handles: ExitStack) -> list[Stack]:
        found: list[Any] = []
        handles.enter_context(h5py.File(path, "r")).visititems(lambda _, item: found.append(item))
        arrays = (item for item in found if isinstance(item, h5py.Dataset))
        return [_stack(array) for array in arrays if array.ndim > 2 and array.size and array.dtype.kind in "buif"]


def _stack(array: Any) -> Stack:
    labels = [axis.label for axis in array.dims]
    if "axistags" in array.attrs:  # as ilastik writes
        labels = [axis["key"] for axis in json.loads(array.attrs["axistags"])["axes"]]
    elif "axes" in array.attrs:
        labels = [_text(label) for label in _text(array.attrs["axes"])]
    names = axis_letters(labels, array.shape)
    # Fiji and ilastik give the size of a voxel as z, y, x.
    height, width = ((size, "µm") for size in [None, None, *np.ravel(array.attrs.get("element_size_um", []))][-2:])
    time_axis, times = 0, None
    for axis, (name, scales) in enumerate(zip(names, array.dims, strict=True)):
        if len(scales) and scales[0].shape == (array.shape[axis],) and array.shape[axis] > 1:
            along, unit = scales[0][:], _text(scales[0].attrs.get("units", ""))
            if seconds := in_seconds(unit):
                time_axis, times = axis, along * seconds
                names = names[:axis] + "T" + names[axis + 1 :]
            elif name in "YX":
                size = abs(float(along[-1]) - float(along[0])) / (len(along) - 1), unit
                height, width = (size, width) if name == "Y" else (height, size)
    return Stack(
        names,
        array.shape,
        Chunks(array),
        calibration_in((None, "s"), height, width),
        lambda place: math.nan if times is None else times[place[time_axis]],
        title=array.name,
    )


def _text(value: Any) -> Any:
    return value.decode() if isinstance(value, bytes) else value
