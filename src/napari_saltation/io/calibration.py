"""What a pixel and a frame measure."""

from numbers import Real
from typing import Any

from napari_saltation.errors import InputError
from napari_saltation.settings import Settings, setting

SMALLEST_PIXEL_M = 1e-10


class Calibration(Settings):
    """None is unknown: nothing is ever assumed."""

    frame_interval_s: float | None = setting(
        None, "Frame interval", "Time from one frame to the next, as filmed.", unit="s", gt=0
    )
    pixel_height_m: float | None = setting(None, "Pixel height", "Size of a pixel along y.", unit="m", gt=0)
    pixel_width_m: float | None = setting(None, "Pixel width", "Size of a pixel along x.", unit="m", gt=0)


def calibration_of(known: Any, fps: float | None = None, pixel_size: Any = None) -> Calibration:
    """What is `known` (a Calibration, its dict, or None), overridden by what the user gives.

    `pixel_size` is in metres: one number, or (height, width).
    """
    fields = dict(known or {})
    if fps is not None:
        if not (isinstance(fps, Real) and 0 < float(fps) < float("inf")):
            raise InputError(f"The frame rate must be a positive number of frames a second, not {fps!r}.")
        fields["frame_interval_s"] = 1 / fps
    if pixel_size is not None:
        several = hasattr(pixel_size, "__len__") and getattr(pixel_size, "ndim", None) != 0
        sides = list(pixel_size) if several else [pixel_size]
        if len(sides) not in (1, 2):
            raise InputError(f"Give the pixel size as one number, or as height and width, not {pixel_size}.")
        fields |= {"pixel_height_m": sides[0], "pixel_width_m": sides[-1]}
    return Calibration.of(**fields)


def check_pixel_size(calibration: Calibration, largest_m: float) -> None:
    """Refuse a size that can only have been typed in another unit than metres."""
    for size in filter(None, (calibration.pixel_height_m, calibration.pixel_width_m)):
        if not SMALLEST_PIXEL_M <= size <= largest_m:
            raise InputError(
                f"The pixel size is in metres, and {size:g} is too {'large' if size > largest_m else 'small'}: "
                "0.16 µm is 0.16e-6, and 76 µm is 76e-6."
            )
