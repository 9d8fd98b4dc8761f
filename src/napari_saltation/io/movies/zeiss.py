"""Zeiss's CZI. pylibCZIrw decodes and stitches the pixels, and czifile reads the time stamps, which it cannot."""

import math
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from napari_saltation.core.calibration import Calibration
from napari_saltation.core.errors import InputError
from napari_saltation.core.extras import from_extra
from napari_saltation.io.movies.stack import Place, Stack, StackReader
from napari_saltation.io.units import calibration_in

_AXES = "TZC"


class CziReader(StackReader):
    kind = "a Zeiss CZI file"

    @staticmethod
    def stacks(path: Path, handles: ExitStack) -> list[Stack]:
        czi = from_extra("pylibCZIrw.czi", "czi", "Opening a CZI file")
        file = handles.enter_context(czi.open_czi(str(path)))
        stored: list[dict[str, int]] = []

        def note(_: int, block: Any) -> bool:
            stored.append(block.coordinate.to_dict())
            return True  # to go on

        file.enumerate_subblocks(note)
        others = {name for block in stored for name in block if block[name] != stored[0].get(name)} - {*_AXES, "S"}
        if others:
            raise InputError(
                f"{path} has phases, views or blocks (the axis {min(others)}). Process it in ZEN, and open the result."
            )
        described = ElementTree.fromstring(file.raw_metadata)
        calibration = calibration_in(
            (described.findtext(".//Dimensions/T/Positions/Interval/Increment"), "s"),
            *((described.findtext(f".//Scaling/Items/Distance[@Id='{axis}']/Value"), "m") for axis in "YX"),
        )
        listed = described.findtext(".//Dimensions/T/Positions/List/Offsets") or ""
        times = sorted({block.get("T", 0) for block in stored})
        # Either list is of use only if it has one entry for each time point.
        lists = (stamps for stamps in (_time_stamps(path), listed.split()) if len(stamps) == len(times))
        stamps = dict(zip(times, map(float, next(lists, ())), strict=False))
        scenes = file.scenes_bounding_rectangle_no_pyramid or {None: file.total_bounding_rectangle_no_pyramid}
        return [_scene(file, scene, box, stored, calibration, stamps) for scene, box in sorted(scenes.items())]


def _time_stamps(path: Path) -> list[float]:
    with from_extra("czifile", "czi", "Opening a CZI file").CziFile(path) as file:
        attached = file.attachments() if file.header.attachment_directory_position else ()
        return next((list(part.data()) for part in attached if part.attachment_entry.name == "TimeStamps"), [])


def _scene(
    file: Any,
    scene: int | None,
    box: Any,
    stored: list[dict[str, int]],
    calibration: Calibration,
    stamps: dict[int, float],
) -> Stack:
    taken = {tuple(block.get(name, 0) for name in _AXES) for block in stored if block.get("S", scene) == scene}
    # A part that was cut out of a longer recording keeps its old numbers.
    numbers = [range(min(column), max(column) + 1) for column in zip(*taken, strict=True)]
    samples = (3,) if file.get_channel_pixel_type(numbers[-1][0]).startswith("Bgr") else ()

    def numbered(place: Place) -> Place:
        return tuple(axis[index] for axis, index in zip(numbers, place, strict=True))

    def image(place: Place) -> np.ndarray:
        plane = dict(zip(_AXES, numbered(place), strict=True))
        return file.read(roi=tuple(box), plane=plane, scene=scene)[..., ::-1]

    return Stack(
        _AXES + "YX" + "S" * len(samples),
        (*map(len, numbers), box.h, box.w, *samples),
        image,
        calibration,
        lambda place: stamps.get(numbered(place)[0], math.nan),
        was_taken=lambda place: numbered(place) in taken,
    )
