"""MTrackJ's saved tracks (.mdf), and the times in its table of points."""

from pathlib import Path

import numpy as np
import pandas as pd

from napari_saltation.core.calibration import Calibration
from napari_saltation.core.errors import InputError
from napari_saltation.core.points import as_points
from napari_saltation.core.units import in_seconds

_ROUNDING_FRAMES = 0.2  # its table keeps three decimals of a second, and a movie's interval is measured


def read_mdf(path: Path) -> pd.DataFrame:
    """It holds pixels, and slices and frames counted from 1, whatever the image's calibration."""
    lines = [line.split() for line in path.read_text("latin-1").splitlines() if line.strip()]
    if not lines or lines[0][0] != "MTrackJ":
        raise InputError("It is not an MTrackJ data file.")
    if lines[-1][0] != "End":
        raise InputError("It was cut short. Save it again from MTrackJ.")
    rows, track, offset = [], -1, np.zeros(4)
    for word, *values in lines:
        if word == "Offset":
            offset = np.array(values[:4], float)
        elif word == "Track":  # its own numbers start again in each cluster
            track += 1
        elif word == "Point":
            rows.append([track, *np.array(values[1:5], float) + offset])
    table = pd.DataFrame(rows, columns=["track_id", "x", "y", "z", "t"])
    in_depth = table["t"].eq(1).all() and table.duplicated("track_id").any()
    return as_points(table.assign(frame=table["z" if in_depth else "t"] - 1)[["track_id", "frame", "y", "x"]])


def frames_at(times: pd.Series, unit: str, tracks: np.ndarray, calibration: Calibration) -> pd.Series:
    """Its table gives no frames, only each one's number from 0 times the interval that ImageJ knew."""
    remedy = "or save the tracks from MTrackJ and open that .mdf file, which holds the frames themselves"
    if unit.startswith("frame"):
        return times
    if not ((seconds := in_seconds(unit)) and calibration.frame_interval_s):
        raise InputError(
            f"Its times are in {unit or 'no unit'}, and the frame interval is not known. Give it (--frame-interval), "
            f"open the calibrated movie first, {remedy}."
        )
    frames = times * seconds / calibration.frame_interval_s
    shortest = frames.round().groupby(tracks).diff().abs().min()
    if (frames - frames.round()).abs().max() > _ROUNDING_FRAMES or not (pd.isna(shortest) or shortest == 1):
        raise InputError(
            f"Its times do not step by this movie's {calibration.frame_interval_s:g} s, so ImageJ may have known "
            f"another interval. Give that one (--frame-interval), {remedy}."
        )
    return frames.round()
