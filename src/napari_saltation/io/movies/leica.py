"""Leica's LIF, through liffile."""

import math
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from liffile import LifFile, LifImage

from napari_saltation.io.movies.stack import Place, Stack, StackReader
from napari_saltation.io.units import calibration_in

_TILE = "M"
_TICK_S = 1e-3  # liffile rounds the stamps to this


class LifReader(StackReader):
    kind = "a Leica LIF file"

    @staticmethod
    def stacks(path: Path, handles: ExitStack) -> list[Stack]:
        file = handles.enter_context(LifFile(path))
        # Lifetime data is left out, since it holds photons and not pictures.
        images = [image for image in file.images if isinstance(image, LifImage)]
        return [_stack(image, tile) for image in images for tile in range(image.sizes.get(_TILE, 1))]


def _stack(series: LifImage, tile: int) -> Stack:
    sizes = dict(series.sizes)
    # A frame is the two axes that were scanned fastest, which in a vertical section are Z and X.
    inner = [name for name in sizes if name not in "CS"][-2:]
    stored = [name for name in sizes if name not in (*inner, "S")]
    outer = [name for name in stored if name != _TILE]
    samples = ["S"] * ("S" in sizes)

    def indices(place: Place) -> dict[str, int]:
        return dict(zip(outer, place, strict=True)) | ({_TILE: tile} if _TILE in sizes else {})

    def step(name: str, unit: str) -> tuple[float | None, str]:
        along = series.coords.get(name, np.empty(0))
        return abs(along[1] - along[0]) if len(along) > 1 else None, unit

    stamps = series.timestamps
    shape = [sizes[name] for name in stored]
    # There is a stamp for each stored image, unless the series was cropped or processed.
    timed = stamps is not None and len(stamps) == math.prod(shape)

    def stamp(place: Place) -> float:
        if stamps is None or not timed:
            return math.nan
        at = indices(place)
        return (stamps.reshape(shape)[tuple(at[name] for name in stored)] - stamps[0]) / np.timedelta64(1, "s")

    names = "".join({"T": "T", "C": "C", "Z": "Z", "Y": "Z"}.get(name, "?") for name in outer)
    return Stack(
        names + "YX"[-len(inner) :] + "".join(samples),
        tuple(sizes[name] for name in (*outer, *inner, *samples)),
        lambda place: series.frame(out=None, **indices(place)),
        calibration_in(step("T", "s"), step(inner[0], "m"), step(inner[-1], "m")),
        stamp,
        _TICK_S,
        title=series.name,
    )
