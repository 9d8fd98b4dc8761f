"""What a pixel and a frame measure."""

from numbers import Real
from typing import Any, Self

from napari_saltation.core.errors import InputError
from napari_saltation.core.settings import Settings, setting
from napari_saltation.core.units import typed_pixel

SMALLEST_PIXEL_M = 1e-10


class Calibration(Settings):
    """The time between frames and the size of a pixel. A field that is None is unknown, and is never guessed.

    Examples
    --------
    >>> ns.Calibration(frame_interval_s=1 / 3000, pixel_height_m=76e-6, pixel_width_m=76e-6).pixel_m
    (7.6e-05, 7.6e-05)
    """

    frame_interval_s: float | None = setting(
        None, "Frame interval", "Time from one frame to the next, as filmed.", unit="s", gt=0
    )
    pixel_height_m: float | None = setting(None, "Pixel height", "Size of a pixel along y.", unit="m", gt=0)
    pixel_width_m: float | None = setting(None, "Pixel width", "Size of a pixel along x.", unit="m", gt=0)

    @property
    def pixel_m(self) -> tuple[float, float] | None:
        """A pixel's height and width in metres, or None unless both are known."""
        return (self.pixel_height_m, self.pixel_width_m) if self.pixel_height_m and self.pixel_width_m else None

    def over(self, other: Self) -> Self:
        """This calibration, with what it lacks taken from another."""
        return self.of(other, **self.model_dump(exclude_none=True))

    def required(self, largest_pixel_m: float) -> tuple[float, tuple[float, float]]:
        """The frame interval and the pixel's size, for an analysis that cannot do without them."""
        interval, pixel = self.frame_interval_s, self.pixel_m
        if interval is None or pixel is None:
            needs = {"the frame rate (fps) or frame interval": interval, "the pixel size in metres": pixel}
            missing = " and ".join(name for name, value in needs.items() if value is None)
            raise InputError(f"Give {missing}, which the tracks do not record.")
        check_pixel_size(self, largest_pixel_m)
        return interval, pixel


def calibration_of(
    known: Any, fps: float | None = None, pixel_size: Any = None, frame_interval: float | None = None
) -> Calibration:
    """Settle the calibration: what is `known` (a Calibration, its dict, or None), overridden by what the user gives.

    `pixel_size` is in metres, as one number or as (height, width), or a text with its unit.
    `frame_interval` is in seconds.
    """
    if fps is not None and frame_interval is not None:
        raise InputError("Give the frame rate or the frame interval, not both.")
    fields = dict(known or {})
    if frame_interval is not None:
        fields["frame_interval_s"] = frame_interval
    if fps is not None:
        if not (isinstance(fps, Real) and 0 < float(fps) < float("inf")):
            raise InputError(f"The frame rate must be a positive number of frames a second, not {fps!r}.")
        fields["frame_interval_s"] = 1 / fps
    if pixel_size is not None:
        pixel_size = typed_pixel(pixel_size, bare=1.0) if isinstance(pixel_size, str) else pixel_size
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
                f"A pixel of {size:g} m is too {'large' if size > largest_m else 'small'}. With no unit, the pixel "
                "size is in metres: give 76 µm as 76um or 76e-6."
            )
