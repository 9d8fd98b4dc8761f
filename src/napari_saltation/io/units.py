"""The calibration that a file states, in its own units."""

import math
from typing import Any

from napari_saltation.core.calibration import Calibration
from napari_saltation.core.units import in_metres, in_seconds, rounded

Amount = tuple[Any, object]
"""A number and its unit, as a file gives them. Either may be missing or make no sense."""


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
    return rounded(value) if 0 < value < math.inf else None
