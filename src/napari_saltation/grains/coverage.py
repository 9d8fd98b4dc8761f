"""Check a table of grains against its recording, and settle which frames and what area its rows stand for."""

import numpy as np
import pandas as pd

from napari_saltation.core.errors import InputError
from napari_saltation.core.points import COORDINATES
from napari_saltation.core.recording import Recording
from napari_saltation.core.tracks import flag

_FEWEST_TO_JUDGE_THE_UNIT = 100  # Fewer points may huddle in a corner by chance.
_MOST_TO_JUDGE_THE_UNIT = 100_000
_LEAST_REACH, _LEAST_REACH_IN_REGION = 1 / 6, 1 / 100  # These are shares of the frame. Millimetres fall short of them.
_POINTS_AT_A_CUT = 6  # Grains do not come or go so many at once, so a table that starts or ends with them was cut.
_DETECTOR_COLUMNS = {"snr", "ridge_px"}
_REMEDY = (
    "Pass the recording of the original table, as in recording=ns.Recording.of(tracks), or give the frames and the "
    "region that were searched. Measure each movie on its own."
)


class UnknownCoverage(InputError):
    """The rows cannot be counted per frame and area. What needs no count can still be measured."""


def check_in_pixels(table: pd.DataFrame, recording: Recording) -> None:
    """Refuse positions that were converted after detection, since the recorded bed and grain size were not."""
    if not recording.shape or len(table) < _FEWEST_TO_JUDGE_THE_UNIT:
        return
    (_, height, width), stride = recording.shape, len(table) // _MOST_TO_JUDGE_THE_UNIT + 1
    reach = np.maximum(table["y"].to_numpy()[::stride] / height, table["x"].to_numpy()[::stride] / width)
    least = _LEAST_REACH if recording.region == (0, 0, height, width) else _LEAST_REACH_IN_REGION
    if (reach > 1).mean() > 0.5 or reach.max() < least:
        raise InputError(
            f"These positions reach y {table['y'].max():.3g} and x {table['x'].max():.3g}, but the table records a "
            f"movie of {height} × {width} px, with its bed and grain size in pixels. Leave y and x in pixels: the "
            "results come in metres. Or drop that record: clear `attrs`, or delete a CSV file's last column."
        )


def searched(tracks: pd.DataFrame, recording: Recording) -> tuple[tuple[int, int], np.ndarray]:
    """The first and stop frame that were searched, and the edges (top, left, bottom, right) of the part searched.

    What the recording does not say reaches as far as the points do.
    """
    frame, y, x = (tracks[name].to_numpy() if len(tracks) else np.zeros(1) for name in ("frame", "y", "x"))
    box = np.subtract(recording.region or (y.min(), x.min(), y.max() + 1, x.max() + 1), 0.5)
    first, last = int(frame.min()), int(frame.max())
    if not recording.frames or first < recording.frames[0] or last >= recording.frames[1]:
        return (first, last + 1), box
    cut_before, cut_after = ((frame == end).sum() >= _POINTS_AT_A_CUT for end in (first, last))
    return (first if cut_before else recording.frames[0], last + 1 if cut_after else recording.frames[1]), box


def doubt_about_coverage(tracks: pd.DataFrame, recording: Recording) -> str | None:
    """Why the rows cannot be counted per frame and area, if they cannot."""
    if not (recording.frames and recording.region) and set(tracks) >= _DETECTOR_COLUMNS:
        return (
            "These tracks have lost the record of their movie, as happens in a pandas merge or concat, so the frames "
            f"and the area behind a concentration are not known. {_REMEDY}"
        )
    if recording.frames and not tracks["frame"].between(*recording.frames, inclusive="left").all():
        start, stop = recording.frames
        return (
            f"These tracks reach from frame {tracks['frame'].min()} to {tracks['frame'].max()}, but only frames "
            f"{start} to {stop - 1} were searched, so they were renumbered or joined to others. {_REMEDY}"
        )
    # One frame in which most points are there twice is enough to show a table that was joined to itself.
    linked, frame = flag(tracks, "in_trajectory", True), tracks["frame"].to_numpy()
    rows = np.flatnonzero(linked)
    middle = tracks[COORDINATES].iloc[
        np.flatnonzero(linked & (frame == frame[rows[len(rows) // 2]])) if len(rows) else rows
    ]
    if len(middle) >= _POINTS_AT_A_CUT and recording.shape and middle.duplicated(keep=False).mean() > 0.9:
        return "These tracks hold the same grains twice, under different numbers. Remove the copies."
    return None
