"""Runs, pauses and reversals: the numbers that studies of axonal transport report."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
from scipy.ndimage import median_filter

from napari_saltation.errors import InputError
from napari_saltation.filaments.axis import Axis, calibration_for
from napari_saltation.filaments.course import as_tracks, without_deleted
from napari_saltation.filaments.segments import jitter_of, segment
from napari_saltation.filaments.settings import TransportSettings
from napari_saltation.io.frame_times import FrameTimes
from napari_saltation.progress import Progress, silent

_NAMES = {
    True: {1: "anterograde", -1: "retrograde", 0: "pause"},
    False: {1: "forward", -1: "backward", 0: "pause"},
}
_BOUT = ["start_frame", "end_frame", "start_s", "duration_s"]
_RUN = ["distance_um", "mean_speed_um_s", "peak_speed_um_s"]
_LONGEST_GAP = 10  # times the usual step: what happened in a longer one is not known


@dataclass(frozen=True)
class Transport:
    """A row for each run, each pause, each filament, and each row of the tracks."""

    runs: pd.DataFrame
    pauses: pd.DataFrame
    filaments: pd.DataFrame
    positions: pd.DataFrame

    def summary(self) -> str:
        runs, filaments = self.runs, self.filaments
        text = f"{len(runs)} run{'s' * (len(runs) != 1)} by {len(filaments)} filament{'s' * (len(filaments) != 1)}"
        if len(runs):
            moving = runs["duration_s"].sum() / filaments["duration_s"].sum()
            text += f", at {runs['mean_speed_um_s'].mean():.3g} µm/s on average, moving {moving:.0%} of the time"
        return " ".join([f"{text}.", *runs.attrs["notes"]])


def transport(
    tracks: pd.DataFrame,
    *,
    fps: float | None = None,
    frame_interval: float | None = None,
    pixel_size: Any = None,
    settings: TransportSettings | None = None,
    progress: Progress = silent,
    **changes: Any,
) -> Transport:
    """Segment each track's position along its axon into runs and pauses.

    `tracks` needs only track_id, frame, y and x. `frame_interval` (seconds) or `fps`, and `pixel_size`
    (metres), override the calibration that the tracks carry. Give `cell_body` to name the directions.
    """
    settings = TransportSettings.of(settings, **changes)
    table = as_tracks(tracks)
    times, table = FrameTimes.of_table(table), without_deleted(table)
    if table.empty:
        raise InputError("There are no tracks to analyse. Follow some filaments first.")
    calibration = calibration_for(table.attrs.get("calibration"), fps, frame_interval, pixel_size)
    interval, pixel = calibration.frame_interval_s, [calibration.pixel_height_m, calibration.pixel_width_m]
    if interval is None or None in pixel:
        unknown = ["the frame interval"] * (interval is None) + ["the pixel size"] * (None in pixel)
        raise InputError(f"Speeds need {' and '.join(unknown)}, which these tracks do not record. Give it too.")
    attrs, table.attrs = table.attrs, {}

    bouts, filaments, positions, unoriented = [], [], [], []
    for done, (number, track) in enumerate(groups := table.groupby("track_id")):
        progress("Finding runs", done, len(groups))
        axis = Axis.of(track, 1e6 * np.array(pixel), settings)
        frames, place, (low, high) = (
            track["frame"].to_numpy(),
            axis.distance(axis.course.along),
            axis.ends(track),
        )
        seen = ~track["bridged"].isin([True]).to_numpy() if "bridged" in track else np.ones(len(track), bool)
        seen = seen & ~np.isin(frames, times.repeats)
        rounded = (track[["y", "x"]] % 1 == 0).all(axis=None)  # whole pixels hide their own noise
        noise = max(jitter_of(axis.course.along[seen]), 0.3 * rounded)
        own = list(_bouts(frames[seen], times, place[seen], noise * axis.pixel.mean(), interval, settings))
        state = np.full(len(frames), "", object)
        for bout in own:
            bout |= {"track_id": number, "direction": _NAMES[axis.oriented][bout["sign"]]}
            first, last = np.searchsorted(frames, [bout["start_frame"], bout["end_frame"]])
            state[first : last + (last == len(frames) - 1)] = bout["direction"]
        bouts += own
        length = np.median((high - low)[known]) if (known := seen & np.isfinite(low)).any() else np.nan
        filaments.append({"track_id": number, "length_um": length} | _totals(own, axis.oriented))
        columns = {"position_um": place, "low_end_um": low, "high_end_um": high, "state": state}
        when = {"track_id": number, "frame": frames, "time_s": times.at(frames) * interval}
        positions.append(pd.DataFrame(when | columns))
        if settings.cell_body is not None and not axis.oriented and any(bout["sign"] for bout in own):
            unoriented.append(str(number))

    every = pd.DataFrame(bouts, columns=["track_id", "direction", *_BOUT, *_RUN, "complete", "sign"])
    runs, pauses = (every[rows].reset_index(drop=True) for rows in (every["sign"] != 0, every["sign"] == 0))
    result = Transport(
        runs.drop(columns="sign"),
        pauses[["track_id", *_BOUT, "complete"]],
        pd.DataFrame(filaments),
        pd.concat(positions, ignore_index=True),
    )
    note = f"Neither end of track {', '.join(unoriented)} points to the cell body, so its direction is unknown."
    for part in vars(result).values():
        part.attrs = attrs | {
            "settings": attrs.get("settings", {}) | {"transport": settings.model_dump(mode="json")},
            "calibration": calibration.model_dump(mode="json"),
            "notes": [note] if unoriented else [],
        }
    return result


def _bouts(
    frames: np.ndarray, times: FrameTimes, place: np.ndarray, noise: float, interval: float, settings: TransportSettings
) -> Iterator[dict[str, Any]]:
    """Runs (sign 1 or -1) and pauses (sign 0), in order."""
    if len(frames) < 2:
        return
    steps = np.diff(times.at(frames))
    gaps = np.flatnonzero(steps > _LONGEST_GAP * median_filter(steps, 9, mode="mirror")) + 1
    for part, places in zip(np.split(frames, gaps), np.split(place, gaps), strict=True):
        if len(part) < 2:
            continue
        knots, fitted, sloping = segment(times.at(part), places, noise)
        frame, at = part[knots], times.at(part[knots])
        speed = np.diff(fitted) / np.diff(at) / interval
        signs = np.sign(speed).astype(int) * sloping * (np.abs(speed) >= settings.min_speed_um_s)
        for _, start, stop in list(_stretches(signs)):
            if abs(fitted[stop] - fitted[start]) < max(settings.min_run_um, 5 * noise):
                signs[start:stop] = 0
        for sign, start, stop in _stretches(signs):
            duration, distance = (at[stop] - at[start]) * interval, abs(fitted[stop] - fitted[start])
            yield {
                "sign": sign,
                "complete": start > 0 and stop < len(signs),
                **dict(zip(_BOUT, (frame[start], frame[stop], at[start] * interval, duration), strict=True)),
                **dict(zip(_RUN, (distance, distance / duration, np.abs(speed[start:stop]).max()), strict=True)),
            }


def _stretches(signs: np.ndarray) -> Iterator[tuple[int, int, int]]:
    start = 0
    for sign, alike in groupby(signs.tolist()):
        stop = start + len(list(alike))
        yield sign, start, stop
        start = stop


def _totals(bouts: list[dict[str, Any]], oriented: bool) -> dict[str, Any]:
    sign, duration, distance, speed, peak = (
        np.array([bout[name] for bout in bouts], float) for name in ("sign", "duration_s", *_RUN)
    )
    running, whole = sign != 0, duration.sum() or np.nan

    def mean(values: np.ndarray) -> float:
        return values.mean() if len(values) else np.nan

    return {
        "duration_s": duration.sum(),
        "runs": int(running.sum()),
        "pauses": int((~running).sum()),
        "reversals": int(np.count_nonzero(np.diff(sign[running]))),
        "moving_share": duration[running].sum() / whole,
        "mean_run_speed_um_s": mean(speed[running]),
        "peak_speed_um_s": max(peak[running], default=np.nan),
        "mean_run_distance_um": mean(distance[running]),
        "mean_run_duration_s": mean(duration[running]),
        "mean_pause_duration_s": mean(duration[~running]),
        "net_distance_um": sign @ distance,
        "net_velocity_um_s": sign @ distance / whole,
        "anterograde_share": duration[sign > 0].sum() / whole if oriented else np.nan,
        "retrograde_share": duration[sign < 0].sum() / whole if oriented else np.nan,
    }
