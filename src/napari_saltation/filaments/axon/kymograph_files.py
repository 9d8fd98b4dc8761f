"""Kymographs as files. ImageJ opens the TIFF with its width in µm and its height in seconds."""

from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np
import tifffile

from napari_saltation.core.calibration import Calibration, calibration_of
from napari_saltation.core.errors import InputError
from napari_saltation.core.units import in_metres, in_seconds
from napari_saltation.io.files import PathLike, atomically, check_output, receipt_for

if TYPE_CHECKING:
    from napari_saltation.filaments.axon.kymograph import Kymograph

TIFF_SUFFIXES = (".tif", ".tiff")


def save_tiff(kymograph: "Kymograph", path: PathLike) -> None:
    check_output(path, suffixes=TIFF_SUFFIXES)
    image, row_step = kymograph.even_rows()
    position = kymograph.position
    even = np.linspace(position[0], position[-1], len(position))
    if not np.allclose(even, position, atol=0.05 * (even[1] - even[0])):  # Oblong pixels make the places uneven.
        image = np.array([np.interp(even, position, row) for row in image])
    metadata = {
        "unit": "um" if kymograph.position_unit == "µm" else "pixel",
        "yunit": "s" if kymograph.time_unit == "s" else "frame",
    }
    with atomically(path) as draft:
        resolution = 1 / (even[1] - even[0]), 1 / row_step
        tifffile.imwrite(
            draft,
            image.astype(np.float32),
            imagej=True,
            resolution=resolution,
            metadata=metadata,
            software=receipt_for(path),
        )


def open_picture(path: Path) -> tuple[np.ndarray, Calibration]:
    """The picture, and its calibration if its two axes are in a length and a time."""
    try:
        if path.suffix.lower() not in TIFF_SUFFIXES:
            picture = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
            if picture is None:
                raise ValueError("it is not a picture")
            return picture[..., ::-1] if picture.ndim == 3 else picture, Calibration()
        with tifffile.TiffFile(path) as file:
            picture, units, (across, down) = file.asarray(), file.imagej_metadata or {}, file.pages.first.resolution
    except (OSError, ValueError, cv2.error) as error:
        raise InputError(f"Cannot open {path} as a kymograph: {getattr(error, 'strerror', None) or error}.") from None
    metres, seconds = in_metres(units.get("unit")), in_seconds(units.get("yunit"))
    pixel, interval = metres / across if metres and across else None, seconds / down if seconds and down else None
    return picture, calibration_of(None, pixel_size=pixel, frame_interval=interval)
