"""A folder with a file to a frame."""

import math
import os
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from xml.etree.ElementTree import ParseError

import numpy as np
from natsort import natsorted, ns
from tifffile import TiffFile

from napari_saltation.core.calibration import Calibration
from napari_saltation.core.errors import InputError
from napari_saltation.io.movies.metamorph import metaseries_stamp, metaseries_view
from napari_saltation.io.movies.movie import check_frame_size, damaged
from napari_saltation.io.movies.opening import Opening
from napari_saltation.io.movies.tiff import decode_page, is_thumbnail
from napari_saltation.io.movies.tiff_metadata import ome_pixels, tiff_calibration
from napari_saltation.io.movies.timing import measured, timing_of

_TIFF_SUFFIXES = (".tif", ".tiff")
FRAME_SUFFIXES = (*_TIFF_SUFFIXES, ".png", ".bmp", ".jpg", ".jpeg", ".pgm", ".ppm")
_NUMBER = re.compile(r"(-?)(\d+)")
_LARGEST_STEP = 100  # between the numbers of frames: larger steps that vary are clock readings
_MOST_ODD_STEPS = 0.2  # the share of steps that may differ in numbering that is otherwise even
_METAMORPH_TICK_S = 1e-3
_CLOCK_DIGITS = 6  # hours, minutes and seconds


class FolderReader:
    def __init__(self, folder: Path, opening: Opening) -> None:
        names, numbers = _frames_in(folder)
        self._folder, self._names = folder, names
        first = self._frame(0)
        self.frame_shape, self.dtype = first.shape, first.dtype
        stated, timed = Calibration(), False
        if names[0].lower().endswith(_TIFF_SUFFIXES):
            with TiffFile(folder / names[0]) as tiff, suppress(ParseError):
                stated = tiff_calibration(tiff, next(iter(ome_pixels(tiff)), None))
                timed = tiff.is_metaseries and not math.isnan(metaseries_stamp(tiff.pages.first))
        stamps = _as_stamps(numbers)
        if timed:
            stamps = _metaseries_stamps(folder, names)
            if not numbers:  # MetaMorph can end each name in a random code
                order = np.argsort(stamps, kind="stable")
                names, stamps = [names[index] for index in order], stamps[order]
        self._names = names[: opening.first_frames]
        self.frames = len(self._names)
        if timed and (lost := np.isnan(stamps[: self.frames])).any():
            self._frame(int(lost.argmax()))  # which names the file, if it is damaged
        tick = _METAMORPH_TICK_S * timed
        interval, self.time_frames = timing_of(folder, stamps[: self.frames], opening.evenly_spaced, tick=tick)
        self.calibration = measured(stated, interval if timed else None)

    @property
    def files(self) -> list[Path]:
        return [self._folder / name for name in self._names]

    def read(self, frames: list[int], out: np.ndarray) -> None:
        for frame, target in zip(frames, out, strict=True):
            image = self._frame(frame)
            if (image.shape, image.dtype) != (self.frame_shape, self.dtype):
                raise damaged(
                    self._folder / self._names[frame],
                    frame,
                    f"it is {image.shape} {image.dtype}, and the first is {self.frame_shape} {self.dtype}",
                )
            target[...] = image

    def _frame(self, frame: int) -> np.ndarray:
        path = self._folder / self._names[frame]
        try:
            image = _read_tiff(path) if path.suffix.lower() in _TIFF_SUFFIXES else _read_picture(path)
        except _NotOneImage:
            raise InputError(f"{path} is a stack, not one frame. Give the file, not its folder.") from None
        except Exception as error:  # each codec has errors of its own
            raise damaged(path, frame, error) from None
        if image.ndim == 2:
            return image
        return image[..., :3] if image.shape[2] > 2 else image[..., 0]


class _NotOneImage(Exception):
    pass


def _metaseries_stamps(folder: Path, names: list[str]) -> np.ndarray:
    stamps, views = np.full(len(names), np.nan), {}
    for frame, name in enumerate(names):
        with suppress(Exception), TiffFile(folder / name) as tiff:  # a damaged file is named when it is read
            stamps[frame] = metaseries_stamp(tiff.pages.first)
            views[metaseries_view(tiff)] = name
    if len(views) > 1:
        raise _several_runs(folder, *list(views.values())[:2])
    return (stamps - stamps[0]).round(3)


def _read_tiff(path: Path) -> np.ndarray:
    with TiffFile(path) as tiff:
        page = tiff.pages.first
        if tiff.pages.is_multipage and not is_thumbnail(tiff, 1):
            raise _NotOneImage
        check_frame_size(path, (page.imagelength, page.imagewidth, page.samplesperpixel))
        image = np.empty(page.shape, page.dtype)
        decode_page(page, image)
    return np.moveaxis(image, 0, -1) if page.axes == "SYX" else image


def _read_picture(path: Path) -> np.ndarray:
    from imagecodecs import png_decode
    from PIL import Image

    with Image.open(path) as picture:
        check_frame_size(path, (picture.height, picture.width))
        if picture.format == "PNG" and picture.mode in ("RGB", "RGBA"):
            return png_decode(path.read_bytes())  # Pillow keeps only 8 bits of these
        if picture.format == "PPM":
            return _read_netpbm(path)
        return np.asarray(picture.convert("RGB") if picture.mode in ("P", "CMYK") else picture)


def _read_netpbm(path: Path) -> np.ndarray:
    """Pillow cuts deep colour to 8 bits, and stretches deep grey."""
    import cv2

    image = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if image is None:
        raise ValueError("it cannot be decoded")
    return image[..., ::-1] if image.ndim == 3 else image


def _pictures(folder: Path) -> list[str]:
    with os.scandir(folder) as entries:
        names = [entry.name for entry in entries if not entry.is_dir()]
    return [name for name in names if name.lower().endswith(FRAME_SUFFIXES) and not name.startswith(".")]


def holds_frames(folder: Path) -> bool:
    return bool(_pictures(folder))


def _frames_in(folder: Path) -> tuple[list[str], list[int]]:
    """The folder's one run of pictures whose names differ only in their numbers, in order, and those numbers.

    There are no numbers unless exactly one part of the name counts up.
    """
    runs = defaultdict(list)
    for name in _pictures(folder):
        runs[_NUMBER.sub("#", name.lower()).replace(".tiff", ".tif")].append(name)
    if not runs:
        raise InputError(f"{folder} holds no frames: no file ends in {', '.join(FRAME_SUFFIXES)}.")
    names, *others = sorted(runs.values(), key=len, reverse=True)
    if len(names) == 1:  # there are no numbers to go by
        return natsorted(names + [run[0] for run in others], alg=ns.IGNORECASE), []
    if others and len(others[0]) > max(1, len(names) / 4):
        raise _several_runs(folder, min(names), min(others[0]))

    found = [_NUMBER.findall(name) for name in names]
    # A Phantom camera numbers the frames before its trigger below zero. A dash in every name is only a dash.
    signed = [len({sign for sign, _ in column}) > 1 for column in zip(*found, strict=True)]
    fields = [
        [int(sign + digits if is_signed else digits) for sign, digits in column]
        for column, is_signed in zip(zip(*found, strict=True), signed, strict=True)
    ]
    fields = [field for field in fields if len(set(field)) > 1]
    *fields, names = map(list, zip(*sorted(zip(*fields, names, strict=True)), strict=True))
    if len(fields) > 1 and math.prod(len(set(field)) for field in fields) == len(names):
        raise _several_runs(folder, names[0], names[-1])
    return names, fields[0] if len(fields) == 1 else []


def _several_runs(folder: Path, one: str, another: str) -> InputError:
    return InputError(
        f"{folder} holds more than one run of frames, such as {one} and {another}. "
        "Put each camera, channel or recording in a folder of its own."
    )


def _as_stamps(numbers: list[int]) -> np.ndarray:
    """The numbers as times if they are even but for gaps, so that a lost file does not make later frames early."""
    if len(numbers) < 2:
        return np.empty(0)
    numbers = _in_seconds_if_clock(numbers)
    stamps = np.array([number - numbers[0] for number in numbers], float)
    steps = np.diff(stamps)
    usual, least = np.median(steps), steps.min()
    mostly_even = usual <= _LARGEST_STEP and np.mean(steps != usual) <= _MOST_ODD_STEPS
    whole_gaps = least > 0 and not (steps % least).any() and np.mean(steps == least) > _MOST_ODD_STEPS
    return stamps if mostly_even or whole_gaps else np.empty(0)


def _in_seconds_if_clock(numbers: list[int]) -> list[int]:
    """From 125959 to 130000 is one second, and not a gap."""
    parts = [(number // 10**4, number // 100 % 100, number % 100) for number in numbers]
    if all(len(str(n)) >= _CLOCK_DIGITS - 1 and n > 0 for n in numbers) and all(max(p[1:]) < 60 for p in parts):
        return [3600 * hours + 60 * minutes + seconds for hours, minutes, seconds in parts]
    return numbers
