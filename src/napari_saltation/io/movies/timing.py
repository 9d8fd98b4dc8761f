"""When each frame was taken, from the time stamps of any kind of file."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from napari_saltation.core.calibration import Calibration
from napari_saltation.core.errors import InputError
from napari_saltation.core.units import rounded

_JITTER_FRAMES = 0.1  # how far a step may be off, since the clock is often a computer's and not the camera's
_DRIFT = 0.005  # the share by which a rate may wander and still be one rate: no speed is measured so well
_SUSTAINED_STEPS = 8  # fewer short steps in a row are a computer catching up, not a rate
_COMMON_SHARE = 0.25  # a step that is this common is a rate, however often drops break it up
_LAG_FACTOR = 4  # between the spans over which a rate is checked, so that a long movie takes few passes


class Timing(NamedTuple):
    interval: float | None = None
    """The usual time from one frame to the next, in the unit of the stamps. None if there are no stamps."""
    time_frames: np.ndarray | None = None
    """Each frame's time since the first, in intervals. None if the frames are evenly spaced."""


def timing_of(
    path: Path, stamps: np.ndarray, evenly_spaced: bool, *, tick: float = 0.0, stated: float | None = None
) -> Timing:
    """The timing of frames with these stamps, which are in the order of showing, and NaN where there is none.

    The stamps were rounded to whole `tick`s. `stated` is the interval that the file claims, which only
    settles whether steps of one and two ticks are rounding or dropped frames.
    """
    stamps = np.where(np.isfinite(stamps), stamps, np.nan)
    if len(stamps) < 2 or not np.nan_to_num(stamps).any():
        return Timing()
    times = stamps - stamps[0]
    steps = np.diff(stamps)
    if math.isclose(steps.min(), tick, rel_tol=_DRIFT) and math.isclose(stated or tick, tick, rel_tol=_DRIFT):
        tick = 0.0  # the clock counts frames, so nothing was rounded
    counted = np.arange(len(stamps), dtype=float)
    if (steps >= 0).all() and times[-1] > 0 and _keeps_to(counted, times, tick):
        return Timing(_slope(counted, times))
    if not (steps > 0).all():
        if not evenly_spaced:
            raise _impossible(path, stamps)
        return Timing(float(np.median(steps[steps > 0])) if (steps > 0).any() else None)

    interval = _fastest_sustained(steps, tick)
    slots = np.concatenate([[0], np.cumsum(np.maximum(np.round(steps / interval), 1))])
    if _keeps_to(slots, times, tick):
        interval, time_frames = _slope(slots, times), slots
    else:
        time_frames = times / interval
    time_frames.flags.writeable = False
    return Timing(interval, None if evenly_spaced else time_frames)


def measured(stated: Calibration, interval: float | None) -> Calibration:
    """The interval that was kept wins over the one that was asked for."""
    return Calibration.of(stated, frame_interval_s=rounded(interval)) if interval else stated


def _keeps_to(slots: np.ndarray, times: np.ndarray, tick: float) -> bool:
    """Whether one steady rate puts the frames in these slots, but for rounding and jitter."""
    single = np.diff(slots) == 1
    if not single.any():
        return False
    steps = np.diff(times)[single]
    interval = steps.mean()
    # Each unbroken run of frames measures the interval from its two ends, and a gap multiplies the error.
    doubt = np.ptp(steps) * (1 + np.count_nonzero(~single)) / len(steps)
    lag = 1
    while lag < len(times):  # a small change of rate shows only over many frames
        spanned = slots[lag:] - slots[:-lag]
        allowed = tick + (_JITTER_FRAMES + _DRIFT * lag) * interval + doubt * (spanned - lag)
        allowed += tick * lag / len(times)  # rounding is in the interval too
        if (np.abs(times[lag:] - times[:-lag] - spanned * interval) > allowed).any():
            return False
        lag *= _LAG_FACTOR
    return True


def _fastest_sustained(steps: np.ndarray, tick: float) -> float:
    """The shortest step that is kept up for a while or is common, or else the median one."""
    ordered = np.sort(steps)
    ends = np.searchsorted(ordered, ordered * (1 + 2 * _JITTER_FRAMES) + tick, "right")
    common = np.flatnonzero(ends - np.arange(len(steps)) >= _COMMON_SHARE * len(steps))
    # A lone step is no rate, unless the movie is so short that every step is.
    common = common[(ends[common] - common > 1) | (len(steps) < 3)]
    groups = [ordered[start : ends[start]] for start in common[:1]]
    runs = sliding_window_view(steps, min(_SUSTAINED_STEPS, len(steps)))
    steady = runs[np.ptp(runs, axis=1) <= tick + 2 * _JITTER_FRAMES * runs.min(axis=1)]
    if len(steady):
        groups.append(steady[steady.sum(axis=1).argmin()])
    if not groups:
        return float(ordered[(len(steps) - 1) // 2])
    fastest = min(groups, key=np.mean)
    # The fastest of many runs is fast by chance, so average all the steps that are like its own.
    alike = np.abs(steps - np.median(fastest)) <= tick + np.ptp(fastest) + _DRIFT * fastest.mean()
    return float(steps[alike].mean())


def _slope(slots: np.ndarray, times: np.ndarray) -> float:
    centred = slots - slots.mean()
    return float(centred @ times / (centred @ centred))


def _impossible(path: Path, stamps: np.ndarray) -> InputError:
    if np.isnan(stamps).any():
        cause = f"frame {np.isnan(stamps).argmax()} has none, though others have"
    else:
        frame = int((np.diff(stamps) <= 0).argmax()) + 1
        relation = "the same time as" if stamps[frame] == stamps[frame - 1] else "an earlier time than"
        cause = f"frame {frame} has {relation} frame {frame - 1}"
    return InputError(
        f"The time stamps of {path} cannot be right: {cause}. If the frames were filmed at one steady rate and "
        "none is missing, add --evenly-spaced (evenly_spaced=True in Python), and check the frame rate."
    )
