"""Photron's MRAW, which is bare pixels, and the CIH or CIHX beside it, which pyMRAW reads."""

import re
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from xml.etree import ElementTree

import numpy as np
from imagecodecs import packints_decode

from napari_saltation.core.errors import InputError
from napari_saltation.core.extras import from_extra
from napari_saltation.io.movies.stack import Place, Stack, StackReader
from napari_saltation.io.units import calibration_in

_HEADERS = (".cihx", ".cih")
_LAYOUTS = {8: (8, ()), 12: (12, ()), 16: (16, ()), 24: (8, (3,)), 36: (12, (3,)), 48: (16, (3,))}
"""For each number of bits in a pixel: the bits in a sample, and the shape of its colours."""


class PhotronReader(StackReader):
    kind = "a Photron recording"

    @property
    def files(self) -> list[Path]:
        return [_beside(self.path, _HEADERS), _beside(self.path, (".mraw",))]

    @staticmethod
    def stacks(path: Path, handles: ExitStack) -> list[Stack]:
        header = _header(_beside(path, _HEADERS))
        frames, rate, step = header["Total Frame"], header["Record Rate(fps)"], header.get("Save Step", 1)
        # Only every so many frames may have been saved. A step that the recording is too short for was not used.
        interval = (step if 0 < step * (frames - 1) < header.get("Original Total Frame", np.inf) else 1) / rate
        if header["File Format"].lower() != "mraw":
            raise InputError(
                f"{path} describes frames that were saved as {header['File Format']}. Open that file, or the folder "
                f"of frames, with --fps {1 / interval:g} (fps in Python)."
            )
        bits, samples = _LAYOUTS[header["Color Bit"]]
        shape = (header["Image Height"], header["Image Width"], *samples)
        size = int(np.prod(shape)) * bits // 8
        file = handles.enter_context(_beside(path, (".mraw",)).open("rb"))

        def image(place: Place) -> np.ndarray:
            # pyMRAW would unpack the whole of a 12-bit recording into memory.
            file.seek(place[0] * size)
            if len(data := file.read(size)) < size:
                raise ValueError("the file ends there")
            return packints_decode(data, np.uint16, bits) if bits == 12 else np.frombuffer(data, f"<u{bits // 8}")

        pixel = header.get("pixel", (None, None))
        calibration = calibration_in((interval, "s"), pixel, pixel)
        return [Stack("TYX" + "S" * len(samples), (frames, *shape), image, calibration)]


def _beside(path: Path, suffixes: tuple[str, ...]) -> Path:
    if path.suffix.lower() in suffixes:
        return path
    for suffix in (*suffixes, *map(str.upper, suffixes)):
        if (other := path.with_suffix(suffix)).is_file():
            return other
    raise InputError(f"{path} needs the {' or '.join(suffixes)} file that was saved with it, under the same name.")


def _header(path: Path) -> dict[str, Any]:
    library = from_extra("pyMRAW", "photron", "Opening a Photron recording")
    text = path.read_text("ascii", "ignore")
    # pyMRAW takes only a suffix in lower case, and comments only in this computer's encoding.
    with TemporaryDirectory() as folder:
        (plain := Path(folder, "header" + path.suffix.lower())).write_text(text, "ascii")
        header = library.get_cih(str(plain))
    if xml := re.search("<cih>.*</cih>", text, re.DOTALL):  # pyMRAW leaves out these two
        described = ElementTree.fromstring(xml[0])
        header["Save Step"] = int(described.findtext("frameInfo/skipFrame") or 1)
        size, unit, zoom = (
            described.findtext(f".//calibration/{name}") for name in ("sizeOfPixel", "distanceUnit", "magnification")
        )
        if float(size or 1) != 1 and float(zoom or 1) == 1:  # 1 is what an uncalibrated recording holds
            header["pixel"] = size, unit
    return header
