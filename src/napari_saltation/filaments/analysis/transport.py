"""Runs, pauses and reversals: the numbers that studies of axonal transport report."""

from collections.abc import Iterator
from dataclasses import astuple, dataclass
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.ndimage import median_filter

from napari_saltation.core.editing import SPLICED
from napari_saltation.core.errors import InputError
from napari_saltation.core.estimates import estimates_table
from napari_saltation.core.frame_times import FrameTimes
from napari_saltation.core.progress import Progress, silent
from napari_saltation.core.recording import Recording, without_recording
from napari_saltation.core.result import Result
from napari_saltation.core.tracks import as_tracks, flag, without_deleted
from napari_saltation.filaments.analysis.axis import LARGEST_PIXEL_M, Axis, axons_of
from napari_saltation.filaments.analysis.brightness import SECOND_BRIGHTNESS
from napari_saltation.filaments.analysis.estimates import EVENTS, Summariser
from napari_saltation.filaments.analysis.folding import without_folding
from napari_saltation.filaments.analysis.reversals import reversal_notes
from napari_saltation.filaments.analysis.segments import errors_of, jitter_of, segment
from napari_saltation.filaments.analysis.traffic import (
    PASSAGE,
    crossings,
    never_moving,
    passage_rates,
    passages_anywhere,
)
from napari_saltation.filaments.settings import TransportSettings
from napari_saltation.filaments.tracking.rows import ERROR

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NAMES = {
    True: {1: "anterograde", -1: "retrograde", 0: "pause"},
    False: {1: "forward", -1: "backward", 0: "pause"},
}
_BOUT = ["start_frame", "end_frame", "start_s", "duration_s"]
_RUN = ["distance_um", "mean_speed_um_s", "peak_speed_um_s"]
_END_SPEEDS = ["leading_end_speed_um_s", "trailing_end_speed_um_s"]
_LONGEST_GAP = 10  # What happened in a gap of over this many times the usual step is not known.


@dataclass(frozen=True, eq=False)
class Transport(Result):
    """What `transport` returns.

    Attributes
    ----------
    runs, pauses, filaments, positions : DataFrame
        A row for each run, each pause, each filament, and each row of the tracks.
    estimates : DataFrame
        The numbers of a paper: quantity, value, low, high (95%) and n.
    durations : DataFrame
        The Kaplan–Meier curves of runs and pauses.
    events : DataFrame
        Each folding, severing and annealing.

    Examples
    --------
    >>> track = pd.DataFrame({"track_id": 0, "frame": range(20), "y": 5.0, "x": 2.5 * np.arange(20)})
    >>> ns.transport(track, frame_interval=1, pixel_size=0.2e-6).summary()
    '1 run by 1 filament, at 0.5 µm/s on average, moving 100% of the time.'
    """

    runs: pd.DataFrame
    pauses: pd.DataFrame
    filaments: pd.DataFrame
    positions: pd.DataFrame
    estimates: pd.DataFrame
    durations: pd.DataFrame
    events: pd.DataFrame

    def figures(self) -> "dict[str, Figure]":
        from napari_saltation.filaments.plots import plot_durations, plot_positions, plot_runs

        return {"positions": plot_positions(self), "histograms": plot_runs(self), "durations": plot_durations(self)}

    def summary(self) -> str:
        runs, filaments = self.runs, self.filaments
        text = f"{len(runs)} run{'s' * (len(runs) != 1)} by {len(filaments)} filament{'s' * (len(filaments) != 1)}"
        if len(runs):
            moving = runs["duration_s"].sum() / filaments["duration_s"].sum()
            text += f", at {runs['mean_speed_um_s'].mean():.3g} µm/s on average, moving {moving:.0%} of the time"
        return " ".join([f"{text}.", *Recording.of(runs).notes])


def transport(
    tracks: Any,
    fps: float | None = None,
    pixel_size: Any = None,
    *,
    frame_interval: float | None = None,
    recording: Recording | None = None,
    settings: TransportSettings | None = None,
    progress: Progress = silent,
    **changes: Any,
) -> Transport:
    """Segment each track's position along its axon into runs and pauses.

    Parameters
    ----------
    tracks, fps, pixel_size, frame_interval, recording
        As for `hops`.
    settings : TransportSettings, optional
    progress : callable, optional
    **changes
        Any field of `TransportSettings`. Give `cell_body` to name the directions.

    Returns
    -------
    Transport

    Examples
    --------
    >>> track = pd.DataFrame({"track_id": 0, "frame": range(20), "y": 5.0, "x": 2.5 * np.arange(20)})
    >>> ns.transport(track, frame_interval=1, pixel_size=0.2e-6, cell_body="left").runs.direction.tolist()
    ['anterograde']
    """
    settings = TransportSettings.of(settings, **changes)
    recording = (recording or Recording.of(tracks)).calibrated(fps, pixel_size, frame_interval)
    table = without_recording(as_tracks(tracks))
    times, table = FrameTimes.of_table(table), without_deleted(table)
    if table.empty:
        raise InputError("There are no tracks to analyse. Follow some filaments first.")
    interval, pixel = recording.calibration.required(LARGEST_PIXEL_M)
    axons = axons_of(recording)
    bouts, filaments, positions, unoriented, crossed = [], [], [], [], []
    for done, (number, track) in enumerate(groups := table.groupby("track_id")):
        progress("Finding runs", done, len(groups))
        axis = Axis.of(track, 1e6 * np.array(pixel), settings, axons)
        frames, place, (low, high) = (
            track["frame"].to_numpy(),
            axis.distance(axis.track_path.along),
            axis.ends(track),
        )
        seen = ~flag(track, "bridged", False) & ~np.isin(frames, times.repeats)
        own = list(_bouts(_Trace.of(track, seen, axis), times, interval, settings))
        state = np.full(len(frames), "", object)
        for bout in own:
            bout |= {"track_id": number, "direction": _NAMES[axis.oriented][bout["sign"]]}
            first, last = np.searchsorted(frames, [bout["start_frame"], bout["end_frame"]])
            state[first : last + (last == len(frames) - 1)] = bout["direction"]
            ends = np.array([end[last] - end[first] for end in (high, low)]) * bout["sign"] / bout["duration_s"]
            bout |= dict(zip(_END_SPEEDS, ends[:: bout["sign"] or 1], strict=True))
        bouts += own
        length = np.median((high - low)[known]) if (known := seen & np.isfinite(low)).any() else np.nan
        filaments.append({"track_id": number, "length_um": length} | _totals(own, axis.oriented) | _extras(track))
        columns = {"position_um": place, "low_end_um": low, "high_end_um": high, "state": state}
        when = {"track_id": number, "frame": frames, "time_s": times.at(frames) * interval}
        positions.append(
            pd.DataFrame(when | columns | {name: track[name].to_numpy() for name in track.filter([SECOND_BRIGHTNESS])})
        )
        if settings.count_at:
            turns = np.isin(frames, [bout[name] for bout in own for name in ("start_frame", "end_frame")])
            crossed += crossings(axis, positions[-1][turns], settings.count_at, settings.min_run_um / 2)
        if settings.cell_body is not None and not axis.oriented and any(bout["sign"] for bout in own):
            unoriented.append(str(number))

    every = pd.DataFrame(bouts, columns=["track_id", "direction", *_BOUT, *_RUN, "complete", *_END_SPEEDS, "sign"])
    runs, pauses = (every[rows].reset_index(drop=True) for rows in (every["sign"] != 0, every["sign"] == 0))
    runs, pauses, totals = runs.drop(columns="sign"), pauses[["track_id", *_BOUT, "complete"]], pd.DataFrame(filaments)
    summariser, notes = Summariser(runs, pauses, totals), reversal_notes(runs, totals, table)
    estimates = [*summariser.estimates(), never_moving(totals, recording)]
    passages = (
        pd.DataFrame(crossed, columns=PASSAGE) if settings.count_at else passages_anywhere(runs, table, recording)
    )
    first, stop = recording.frames or (table["frame"].min(), table["frame"].max() + 1)
    if passages is not None and stop - first > 1:
        estimates += passage_rates(passages, tuple(times.at([first, stop - 1]) * interval), summariser.oriented)
    if settings.count_at and not crossed:
        notes.append("No track passes the place to count at. Check that it is given as y, x, and lies on the axon.")
    if unoriented:
        notes.append(
            f"Neither end of track {', '.join(unoriented)} points to the cell body, so its direction is unknown."
        )
    tables = runs, pauses, totals, pd.concat(positions, ignore_index=True), estimates_table(estimates)
    result = Transport(*tables, summariser.durations(), _events(table, times, interval))
    recording = recording.with_settings("transport", settings).with_details(notes=notes)
    for part in result.tables().values():
        recording.attach(part)
    return result


@dataclass(frozen=True)
class _Trace:
    """The rows of a track in which its filament was seen, in µm. `seams` are those that follow an edit's splice."""

    frames: np.ndarray
    places: np.ndarray
    errors: np.ndarray
    seams: np.ndarray

    @classmethod
    def of(cls, track: pd.DataFrame, seen: np.ndarray, axis: Axis) -> "_Trace":
        along = axis.track_path.along[seen]
        length, stated = track.reindex(columns=["length_px", ERROR]).to_numpy(float)[seen].T
        rounded = (track[["y", "x"]] % 1 == 0).all(axis=None)  # whole pixels hide their own noise
        along = without_folding(along, length, jitter_of(along))
        errors = errors_of(along, stated).clip(min=0.3 * rounded) * axis.pixel.mean()
        seams = np.diff(np.cumsum(flag(track, SPLICED, False))[seen], prepend=0) > 0
        return cls(track["frame"].to_numpy()[seen], axis.distance(along), errors, seams)

    def breaks(self, times: FrameTimes) -> np.ndarray:
        """The rows before which nothing is known: after a long gap, or a splice with a step unlike those beside it."""
        steps = np.diff(times.at(self.frames))
        broken = steps > _LONGEST_GAP * median_filter(steps, 9, mode="mirror")
        speeds = np.pad(np.diff(self.places) / steps, 1, mode="constant")
        for row in np.flatnonzero(self.seams[1:]):
            before, across, after = speeds[row : row + 3]
            slack = 4 * self.errors[row : row + 2].max() / steps[row] + 0.5 * max(abs(before), abs(after))
            broken[row] |= not min(before, after) - slack <= across <= max(before, after) + slack
        return np.flatnonzero(broken) + 1


def _bouts(trace: _Trace, times: FrameTimes, interval: float, settings: TransportSettings) -> Iterator[dict[str, Any]]:
    """Runs (sign 1 or -1) and pauses (sign 0), in order."""
    if len(trace.frames) < 2:
        return
    breaks = trace.breaks(times)
    for part, places, errors in zip(*(np.split(each, breaks) for each in astuple(trace)[:3]), strict=True):
        if len(part) < 2:
            continue
        change_points, fitted, sloping = segment(times.at(part), places, errors)
        frame, at = part[change_points], times.at(part[change_points])
        speed = np.diff(fitted) / np.diff(at) / interval
        signs = np.sign(speed).astype(int) * sloping * (np.abs(speed) >= settings.min_speed_um_s)
        for _, start, stop in list(_stretches(signs)):
            noise = errors[change_points[start] : change_points[stop] + 1].mean()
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


def _extras(track: pd.DataFrame) -> dict[str, float]:
    """A filament's counts of events and its median in the second channel, if its table has them."""
    counts = {f"{event}s": int((track["event"] == event).sum()) for event in EVENTS if "event" in track}
    return counts | {name: track[name].median() for name in track.filter([SECOND_BRIGHTNESS])}


def _events(tracks: pd.DataFrame, times: FrameTimes, interval: float) -> pd.DataFrame:
    rows = tracks.reindex(columns=["track_id", "frame", "y", "x", "event", "partner_id"])
    rows = rows[rows["event"].isin(EVENTS)].reset_index(drop=True)
    return rows.assign(time_s=times.at(rows["frame"]) * interval)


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
