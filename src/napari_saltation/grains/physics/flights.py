"""Trajectories in the bed's own coordinates, in metres: what every saltation measurement starts from."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from napari_saltation.errors import InputError
from napari_saltation.grains.bed import Bed
from napari_saltation.grains.flight_settings import SaltationSettings
from napari_saltation.grains.tracks import as_tracks, bed_under, check_in_pixels, flag, runs
from napari_saltation.io.calibration import calibration_of, check_pixel_size
from napari_saltation.io.frame_times import FrameTimes

ALONG, UP = 0, 1
FEWEST_POINTS = 3  # that a curve can be fitted to
LARGEST_PIXEL_M = 0.01  # A coarser pixel shows no grain, so the size was typed in another unit.
LARGEST_GRAIN_M, LARGEST_GRAIN_PX = 0.064, 150  # The first is where pebbles end on the Wentworth scale.
CUT_TRACKS = 6  # so many points in a table's first or last frame show that it was cut there


@dataclass(frozen=True)
class Flights:
    """Rows first[i] to stop[i] of `frame`, `place` and `bridged` are the flight track_id[i]."""

    track_id: np.ndarray
    first: np.ndarray
    stop: np.ndarray
    frame: np.ndarray
    time: np.ndarray  # in frame intervals
    place: np.ndarray  # (N, 2): metres downwind along the bed, and above it
    bridged: np.ndarray
    frames: tuple[int, int]  # the first and stop frame filmed
    times: FrameTimes
    corners: np.ndarray  # (4, 2): of the field of view, as places
    interval: float  # seconds a frame
    pixel: float  # metres a pixel, across the bed
    near_bed: float  # metres
    settings: SaltationSettings
    attrs: dict[str, Any]

    def table(self, columns: dict[str, Any], **attrs: Any) -> pd.DataFrame:
        """A result that records how it was made."""
        table = pd.DataFrame(columns)
        table.attrs = copy.deepcopy(self.attrs) | attrs
        return table


def flights_of(
    tracks: Any,
    fps: float | None,
    pixel_size: Any,
    settings: SaltationSettings | None,
    changes: dict[str, Any],
) -> Flights:
    """The trajectories of `tracks`. What is not given comes from the table's attrs, and is never assumed."""
    bed = changes.pop("bed", None)
    if bed is not None:
        changes["bed"] = bed.line if isinstance(bed, Bed) else bed
    settings = SaltationSettings.of(settings, **changes)
    tracks = as_tracks(tracks)
    check_in_pixels(tracks)
    calibration = calibration_of(tracks.attrs.get("calibration"), fps, pixel_size)
    interval, tall, wide = calibration.frame_interval_s, calibration.pixel_height_m, calibration.pixel_width_m
    line = tracks.attrs.get("bed") if settings.bed == "auto" else settings.bed
    if interval is None or tall is None or wide is None or line is None:
        needs = {
            "frame rate (fps)": interval,
            "pixel size in metres": tall and wide,
            "bed's row or line": line,
        }
        missing = " and the ".join(name for name, value in needs.items() if value is None)
        raise InputError(f"Give the {missing}: the tracks do not record it, and nothing is assumed.")
    if interval > 1:
        raise InputError(f"The frame rate is in frames a second, and {1 / interval:g} is too slow to film a hop.")
    check_pixel_size(calibration, LARGEST_PIXEL_M)
    times = FrameTimes.of_table(tracks)
    if len(times.repeats):
        tracks = tracks[~tracks["frame"].isin(times.repeats)]

    track = tracks["track_id"].to_numpy()
    first, stop = runs(track)
    kept = np.repeat(stop - first >= FEWEST_POINTS, stop - first) & flag(tracks, "in_trajectory", True)
    frame, y, x = (tracks[name].to_numpy()[kept] for name in ("frame", "y", "x"))
    first, stop = runs(track[kept])
    bed = bed_under(line, y, x)
    place = _places(bed, tall, wide, y, x)
    drift = (place[stop - 1, ALONG] - place[first, ALONG]).sum()
    downwind = settings.downwind if settings.downwind != "auto" else "left" if drift < 0 else "right"
    frames, (top, left, bottom, right) = _filmed(tracks)
    corners = _places(bed, tall, wide, np.array([top, top, bottom, bottom]), np.array([left, right] * 2))
    if downwind == "left":
        place[:, ALONG] *= -1
        corners[:, ALONG] *= -1
    upwind_edge = corners[:, ALONG].min()
    place[:, ALONG] -= upwind_edge
    corners[:, ALONG] -= upwind_edge

    down, across = bed.y1 - bed.y0, bed.x1 - bed.x0
    pixel = float(tall * wide * np.hypot(down, across) / np.hypot(down * tall, across * wide))
    grain_size = (tracks.attrs.get("scene") or {}).get("grain_size") or 0
    _check_diameter(settings.grain_diameter, pixel, grain_size)
    attrs = tracks.attrs | {
        "calibration": calibration.model_dump(mode="json"),
        "bed": list(bed.line),
        "downwind": downwind,
        "settings": tracks.attrs.get("settings", {}) | {"saltation": settings.model_dump(mode="json")},
    }
    return Flights(
        track_id=track[kept][first],
        first=first,
        stop=stop,
        frame=frame,
        time=times.at(frame),
        place=place,
        bridged=flag(tracks, "bridged", False)[kept],
        frames=frames,
        times=times,
        corners=corners,
        interval=interval,
        pixel=pixel,
        near_bed=pixel * (settings.near_bed or max(10, 2 * grain_size)),
        settings=settings,
        attrs=attrs,
    )


def _check_diameter(diameter: float | None, pixel: float, grain_size_px: float) -> None:
    """Mass goes with the cube of the diameter, so one typed in millimetres would be a billion times too large."""
    largest = min(pixel * (5 * grain_size_px or LARGEST_GRAIN_PX), LARGEST_GRAIN_M)
    if diameter and diameter > largest:
        raise InputError(
            f"The grain diameter is in metres, and {diameter:g} m would be {diameter / pixel:,.0f} px across, which is "
            "larger than these grains can be: 0.25 mm is 0.25e-3. Check it and the pixel size."
        )


def _places(bed: Bed, tall: float, wide: float, y: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Metres along the bed toward the image's right, and above it. Pixels are scaled, then turned."""
    metric = Bed(bed.y0 * tall, bed.x0 * wide, bed.y1 * tall, bed.x1 * wide)
    down, across = metric.y1 - metric.y0, metric.x1 - metric.x0
    along = (y * tall * down + x * wide * across) / np.copysign(np.hypot(down, across), across)
    return np.column_stack([along, metric.height(y * tall, x * wide)])


def _frames_kept(frame: np.ndarray, start: int, stop: int) -> tuple[int, int]:
    """The frames searched, less any that were cut off the table since: grains do not all come or go at once."""
    if not len(frame):
        return start, stop
    first, last = int(frame.min()), int(frame.max())
    if first < start or last >= stop:  # renumbered, or joined to another recording
        return first, last + 1
    cut_before, cut_after = ((frame == end).sum() >= CUT_TRACKS for end in (first, last))
    return first if cut_before else start, last + 1 if cut_after else stop


def _filmed(tracks: pd.DataFrame) -> tuple[tuple[int, int], np.ndarray]:
    """The frames searched for grains, and the edges (top, left, bottom, right) of the part searched.

    They are the detector's if it made the table, and otherwise as far as the points reach.
    """
    if movie := tracks.attrs.get("movie"):
        detection = tracks.attrs.get("settings", {}).get("detect", {})
        size = [movie["height"], movie["width"]]
        start, stop = detection.get("frames") or (0, movie["frames"])
        box = np.minimum(detection.get("region") or [0, 0, *size], size * 2)
        return _frames_kept(tracks["frame"].to_numpy(), start, min(stop, movie["frames"])), box - 0.5
    if tracks.empty:
        return (0, 1), np.array([-0.5, -0.5, 0.5, 0.5])
    frame, y, x = tracks["frame"], tracks["y"], tracks["x"]
    box = np.array([y.min() - 0.5, x.min() - 0.5, y.max() + 0.5, x.max() + 0.5])
    return (int(frame.min()), int(frame.max()) + 1), box
