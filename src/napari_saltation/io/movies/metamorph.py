"""The calibration and times in MetaMorph's two kinds of TIFF: STK and MetaSeries."""

import math
from datetime import datetime
from typing import Any

import numpy as np
from tifffile import TiffFile
from tifffile.tifffile import metaseries_description_metadata

from napari_saltation.core.calibration import Calibration
from napari_saltation.io.units import calibration_in

_DAY_S = 86400


def metamorph_calibration(tiff: TiffFile) -> Calibration:
    if stk := tiff.stk_metadata:
        unit = stk.get("CalibrationUnits") if stk.get("SpatialCalibration") else None
        sizes = [stk.get(f"{axis}Calibration") for axis in "YX"]
    else:
        plane = (tiff.metaseries_metadata or {}).get("PlaneInfo", {})
        unit = plane.get("spatial-calibration-units") if plane.get("spatial-calibration-state") else None
        sizes = [plane.get(f"spatial-calibration-{axis}") for axis in "yx"]
    return calibration_in((None, "s"), (sizes[0], unit), (sizes[1], unit))


def stk_stamps(tiff: TiffFile) -> np.ndarray:
    """When each plane was taken, in seconds since the first, or NaN."""
    stk = tiff.stk_metadata or {}
    if (of_day_ms := stk.get("TimeCreated")) is None:  # older tifffile gets the milliseconds of the whole date wrong
        return np.full(stk["NumberPlanes"], np.nan)
    seconds = np.unwrap(of_day_ms / 1000, period=_DAY_S)
    return seconds - seconds[0]


def metaseries_view(tiff: TiffFile) -> tuple[Any, ...]:
    """The illumination and the stage position, which are the same in every frame of one movie."""
    plane = (tiff.metaseries_metadata or {}).get("PlaneInfo", {})
    return plane.get("_IllumSetting_"), plane.get("stage-label")


def metaseries_stamp(page: Any) -> float:
    """When this page was taken, in seconds on the microscope's clock, or NaN."""
    try:
        taken = metaseries_description_metadata(page.aspage().description)["PlaneInfo"]["acquisition-time-local"]
        return (taken - datetime(2000, 1, 1)).total_seconds()
    except Exception:  # a damaged page is named when it is read
        return math.nan
