"""Trajectories in the bed's own coordinates, in metres: what every saltation measurement starts from."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from napari_saltation.core.bed import Bed
from napari_saltation.core.errors import InputError
from napari_saltation.core.frame_times import TIME, FrameTimes
from napari_saltation.core.motion import CLASSES, motion_codes
from napari_saltation.core.recording import Recording
from napari_saltation.core.tracks import SHAKE, as_tracks, flag, frame_stride, runs, steadied
from napari_saltation.grains.analysis.batches import whole_flights
from napari_saltation.grains.analysis.settings import SaltationSettings
from napari_saltation.grains.analysis.sight import find_blind_strips, hidden_height, notes_on_sight
from napari_saltation.grains.analysis.view import ALONG, Period, View
from napari_saltation.grains.coverage import check_in_pixels, doubt_about_coverage, searched

FEWEST_POINTS = 3  # that a curve can be fitted to
LARGEST_PIXEL_M = 0.01  # A coarser pixel shows no grain, so the size was typed in another unit.
LARGEST_GRAIN_M, LARGEST_GRAIN_PX = 0.064, 150  # The first is where pebbles end on the Wentworth scale.
DEEPEST_PX = 4000  # No lens holds grains in focus through a depth of more pixels than this.
LONGEST_INTERVAL_S = 1.0  # No hop lasts so long, so the frame interval was typed in place of the rate.
NEAR_BED_GRAINS, LEAST_NEAR_BED_PX = 2, 10  # A grain is lost against the bed within about this height.
MARGIN_GRAINS = 1.0  # A grain this many of its image's thicknesses from the view's edge is whole, and is found.
SMALL_GRAIN_PX = 2.0  # Grains of unknown size are taken to be this small, so that no hop is dropped on a guess.
LEAST_RESOLVED = 0.5  # If a smaller share of the flights is resolved, those are the large grains and not typical.
MEASURES = ("diameter_px", "thickness_px", "length_px", "contrast", "snr")
COLUMNS_USED = (
    *("track_id", "frame", "y", "x", TIME, *SHAKE, "bridged", "in_trajectory", *MEASURES),
    "ridge_px",  # It marks a table as our detector's, which must not have lost its recording.
)
BLIND = "blind_strips_px"
"""The key, in the details of a result, of the strips of the view in which no grains could be seen."""
_SAMPLED_POINTS = 100_000  # These are enough to show which way is up, and how thick an image is.
_PER_FLIGHT = ("track_id", "motion", "own_diameter", "diameter")
_PER_ROW = ("frame", "time", "place", "height", "bridged", "source")


@dataclass(frozen=True)
class Flights:
    """Rows first[i] to stop[i] of `frame`, `place` and the other long arrays are the flight track_id[i]."""

    track_id: np.ndarray
    first: np.ndarray
    stop: np.ndarray
    motion: pd.Categorical  # rest, creep or hop
    own_diameter: np.ndarray  # metres, where the image resolves it
    diameter: np.ndarray  # metres, to weigh each grain by
    frame: np.ndarray
    time: np.ndarray  # in frame intervals
    place: np.ndarray  # (N, 2): metres downwind along the mean bed, and above it
    height: np.ndarray  # metres above the local surface
    bridged: np.ndarray
    source: np.ndarray  # each row's place in `measures`
    measures: dict[str, np.ndarray]  # those of `MEASURES` that the table has
    detected_by_us: bool
    view: View
    filmed: Period
    averaged: Period
    near_bed: float  # metres
    margin: float  # metres at each side of the view, where grains are cut by its edge and may not be found
    pair_interval: float | None  # seconds within a pair, if these are the pairs of a double-frame camera
    settings: SaltationSettings
    recording: Recording
    coverage_doubt: str | None
    """Why the points cannot be counted per frame and area, if they cannot."""

    @property
    def interval(self) -> float:
        """Seconds a frame."""
        return self.filmed.interval

    @cached_property
    def own(self) -> np.ndarray:
        """Each row's flight."""
        return np.repeat(np.arange(len(self.first)), self.stop - self.first)

    def measured(self, name: str, rows: np.ndarray) -> np.ndarray:
        """One of `MEASURES` at these rows, and NaN where it is unknown."""
        return _positive(self.measures.get(name), self.source[rows])

    def only(self, chosen: np.ndarray) -> Self:
        """The flights that this mask marks."""
        if chosen.all():
            return self
        rows, counts = np.flatnonzero(chosen[self.own]), (self.stop - self.first)[chosen]
        parts = {name: getattr(self, name)[chosen] for name in _PER_FLIGHT}
        parts |= {name: getattr(self, name).take(rows, axis=0) for name in _PER_ROW}
        return replace(self, first=counts.cumsum() - counts, stop=counts.cumsum(), **parts)

    def table(self, columns: Any, **details: Any) -> pd.DataFrame:
        """Make a result that records how it was made."""
        return self.recording.with_details(**details).attach(pd.DataFrame(columns, copy=False))


def flights_of(
    tracks: Any,
    fps: float | None,
    pixel_size: Any,
    frame_interval: float | None,
    recording: Recording | None,
    settings: SaltationSettings | None,
    changes: dict[str, Any],
) -> Flights:
    """Put the trajectories into the bed's coordinates. The arguments are those of `hops`."""
    recording = (recording or Recording.of(tracks)).calibrated(fps, pixel_size, frame_interval)
    settings = SaltationSettings.of(settings, **changes)
    tracks = as_tracks(tracks).filter(COLUMNS_USED)
    check_in_pixels(tracks, recording)
    interval, pixel_m = recording.calibration.required(LARGEST_PIXEL_M)
    if (bed := Bed.chosen(settings.bed, recording.bed)) is None:
        raise InputError("Give the bed's row or line, which the tracks do not record.")
    if interval > LONGEST_INTERVAL_S:
        raise InputError(f"The frame rate is in frames a second, and {1 / interval:g} is too slow to film a hop.")
    if settings.frames or settings.region:  # They may describe several movies, so no one shape bounds them.
        given = {"frames": settings.frames or recording.frames, "region": settings.region or recording.region}
        recording = recording.updated(shape=None, **given)
    pair_interval = _pair_interval(recording, interval)

    times = FrameTimes.of_table(tracks)
    if len(times.repeats):
        tracks = tracks[~tracks["frame"].isin(times.repeats)]
    first, stop = runs(tracks["track_id"].to_numpy())
    kept = np.repeat(stop - first >= (2 if pair_interval else FEWEST_POINTS), stop - first)
    kept &= flag(tracks, "in_trajectory", True)
    source = np.flatnonzero(kept)
    y, x = steadied(tracks).T if tracks.columns.isin(SHAKE).any() else (tracks[name].to_numpy() for name in "yx")
    track, frame = (tracks[name].to_numpy()[source] for name in ("track_id", "frame"))
    first, stop = runs(track)
    measures = {name: _numbers(tracks[name]) for name in MEASURES if name in tracks}

    def pixels(rows: slice | np.ndarray) -> np.ndarray:
        return np.column_stack([y[source[rows]], x[source[rows]]])

    sample = slice(None, None, len(source) // _SAMPLED_POINTS + 1)
    bed = bed.under(*pixels(sample).T)
    frames, box = searched(tracks, recording)
    view = View(bed, pixel_m, box, box, np.reshape(recording.covered, (-1, 4)) - 0.5, 1)
    drift = (view.place(pixels(stop - 1)) - view.place(pixels(first)))[:, ALONG].sum()
    downwind = settings.downwind if settings.downwind != "auto" else "left" if drift < 0 else "right"
    view = replace(view, downwind=-1 if downwind == "left" else 1)
    recording = recording.updated(bed=bed).with_settings("saltation", settings).with_details(downwind=downwind)

    grain_size = recording.grain_size or 0
    _check_diameter(settings.grain_diameter, view.pixel, grain_size)
    _check_depth(settings.sheet_thickness, view.pixel)
    own_diameter = np.full(len(first), np.nan)
    if "diameter_px" in tracks:
        own = np.repeat(np.arange(len(first)), stop - first)
        own_diameter = (
            pd.Series(_positive(measures["diameter_px"], source)).groupby(own).median().to_numpy(float) * view.pixel
        )
    diameter = _diameters(own_diameter, settings.grain_diameter)
    typical = settings.grain_diameter or (np.median(diameter) if len(diameter) else np.nan)
    typical_px = float(typical / view.pixel) if typical > 0 else grain_size or SMALL_GRAIN_PX
    recording = recording.with_details(lowest_hop_m=settings.lowest_hop * typical_px * view.pixel)
    filmed = Period(frames, recording.skipped, times, interval, _stride(times, frame))
    thickness = pd.Series(_positive(measures.get("thickness_px"), source[sample])).dropna()
    image_px = float(thickness.median()) if len(thickness) else 0
    bridged = flag(tracks, "bridged", False)[source]
    near_bed_px = settings.near_bed or max(LEAST_NEAR_BED_PX, NEAR_BED_GRAINS * grain_size)
    ends = np.r_[first, stop - 1]
    sill = hidden_height(bed.height(y[source[ends]], x[source[ends]], frame[ends])) if "ridge_px" in tracks else 0
    near_bed_px += 0 if settings.near_bed else sill
    if len(blind := find_blind_strips(view, pixels, track, frame, bridged, near_bed_px, image_px)):
        view, recording = view.without(blind), recording.with_details(**{BLIND: (blind + 0.5).round().tolist()})
    if notes := notes_on_sight(blind, sill, 1 - len(source) / len(tracks) if len(tracks) else 0):
        recording = recording.with_details(notes=[*recording.notes, *notes])
    time, place, height, codes = times.at(frame), np.empty((len(frame), 2)), np.empty(len(frame)), []
    for rows, starts, stops in whole_flights(first, stop):
        steady = pixels(rows)
        above = bed.height(steady[:, 0], steady[:, 1], frame[rows])
        place[rows], height[rows] = view.place(steady), view.pixel * above
        codes.append(
            motion_codes(
                steady[:, 0], steady[:, 1], time[rows], above, starts, stops, recording, typical_px, settings.lowest_hop
            )
        )
    return Flights(
        track_id=track[first],
        first=first,
        stop=stop,
        motion=pd.Categorical.from_codes(np.concatenate(codes), dtype=pd.CategoricalDtype(list(CLASSES))),
        own_diameter=own_diameter,
        diameter=diameter,
        frame=frame,
        time=time,
        place=place,
        height=height,
        bridged=bridged,
        source=source,
        measures=measures,
        detected_by_us="ridge_px" in tracks,
        view=view,
        filmed=filmed,
        averaged=filmed.during(settings.window),
        near_bed=view.pixel * near_bed_px,
        margin=MARGIN_GRAINS * view.pixel * image_px,
        pair_interval=pair_interval,
        settings=settings,
        recording=recording,
        coverage_doubt=doubt_about_coverage(tracks, recording),
    )


def _numbers(column: pd.Series) -> np.ndarray:
    if column.dtype in (np.float32, np.float64):
        return column.to_numpy()
    return pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)


def _positive(column: np.ndarray | None, rows: np.ndarray) -> np.ndarray:
    values = np.full(rows.shape, np.nan) if column is None else column[rows]
    return np.where((values > 0) & (values < np.inf), values, np.nan)


def _stride(times: FrameTimes, frame: np.ndarray) -> int:
    """Nearly every table shows in its first rows that it skips no frames."""
    if len(frame) > _SAMPLED_POINTS and (np.diff(times.exposures_before(frame[:_SAMPLED_POINTS])) == 1).any():
        return 1
    return frame_stride(times.exposures_before(frame))


def _pair_interval(recording: Recording, interval: float) -> float | None:
    if not (pairs := recording.details.get("double_frame")):
        return None
    if seconds := pairs.get("interval_s") or (pairs.get("interval_frames") or 0) * interval:
        return float(seconds)
    raise InputError(
        "These are pairs of frames, and the time within a pair is not known. Link them with pair_interval."
    )


def _diameters(own: np.ndarray, sieve: float | None) -> np.ndarray:
    """Each grain's own diameter if most are resolved, scaled so that the mean mass is the sieve's. Else the sieve's."""
    resolved = np.isfinite(own)
    if resolved.sum() <= LEAST_RESOLVED * len(own):
        return np.full(len(own), sieve or np.nan)
    filled = np.where(resolved, own, np.median(own[resolved]))
    return filled * sieve / np.cbrt(np.mean(filled**3)) if sieve else filled


def _check_diameter(diameter: float | None, pixel: float, grain_size_px: float) -> None:
    """Mass goes with the cube of the diameter, so one typed in millimetres would be a billion times too large."""
    largest = min(pixel * (5 * grain_size_px or LARGEST_GRAIN_PX), LARGEST_GRAIN_M)
    if diameter and diameter > largest:
        raise InputError(
            f"The grain diameter is in metres, and {diameter:g} m would be {diameter / pixel:,.0f} px across, which is "
            "larger than these grains can be: 0.25 mm is 0.25e-3. Check it and the pixel size."
        )


def _check_depth(depth: float | None, pixel: float) -> None:
    if depth and depth > DEEPEST_PX * pixel:
        raise InputError(
            f"With no unit, the sheet's thickness is in metres, and {depth:g} m is deeper than these pixels can be in "
            f"focus. For millimetres, give it as {depth:g}mm."
        )
