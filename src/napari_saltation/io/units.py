"""Units as other programs spell them.

pint would add half a second to every command that opens a TIFF: see benchmarks/libraries.py.
"""

import math
from typing import Any

from napari_saltation.core.calibration import Calibration

Amount = tuple[Any, object]
"""A number and its unit, as a file gives them. Either may be missing or make no sense."""

_METRES = {
    "m": 1.0,
    "meter": 1.0,
    "metre": 1.0,
    "cm": 1e-2,
    "centimeter": 1e-2,
    "mm": 1e-3,
    "millimeter": 1e-3,
    "millimetre": 1e-3,
    "um": 1e-6,
    "μm": 1e-6,
    "\\u00b5m": 1e-6,  # ImageJ writes the escape itself
    "micron": 1e-6,
    "micrometer": 1e-6,
    "micrometre": 1e-6,
    "nm": 1e-9,
    "nanometer": 1e-9,
}
_SECONDS = {
    "h": 3600.0,
    "hr": 3600.0,
    "hour": 3600.0,
    "min": 60.0,
    "minute": 60.0,
    "s": 1.0,
    "sec": 1.0,
    "second": 1.0,
    "ms": 1e-3,
    "msec": 1e-3,
    "millisecond": 1e-3,
    "us": 1e-6,
    "μs": 1e-6,
    "\\u00b5s": 1e-6,
    "usec": 1e-6,
    "μsec": 1e-6,
    "microsecond": 1e-6,
    "ns": 1e-9,
    "nanosecond": 1e-9,
}


def in_metres(unit: object) -> float | None:
    """The length of one `unit`, or None if it is not a length."""
    return _look_up(_METRES, unit)


def in_seconds(unit: object) -> float | None:
    """The duration of one `unit`, or None if it is not a time."""
    return _look_up(_SECONDS, unit)


def calibration_in(interval: Amount, height: Amount, width: Amount) -> Calibration:
    """The calibration that a file states, without the parts that make no sense."""
    return Calibration(
        frame_interval_s=_product(interval[0], in_seconds(interval[1])),
        pixel_height_m=_product(height[0], in_metres(height[1])),
        pixel_width_m=_product(width[0], in_metres(width[1])),
    )


def _product(amount: Any, unit: float | None) -> float | None:
    try:
        value = float(amount) * (unit or 0)
    except (TypeError, ValueError):
        return None
    return float(f"{value:.12g}") if 0 < value < math.inf else None


def _look_up(sizes: dict[str, float], unit: object) -> float | None:
    name = str(unit).strip().casefold()  # which also makes the micro sign a Greek mu
    return sizes.get(name) or (sizes.get(name.removesuffix("s")) if len(name) > 3 else None)
