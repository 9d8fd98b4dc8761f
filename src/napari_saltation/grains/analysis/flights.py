"""Trajectories in the bed's own coordinates, in metres: what every saltation measurement starts from."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from napari_saltation.core.bed import Bed
from napari_saltation.core.errors import InputError
from napari_saltation.core.frame_times import FrameTimes
from napari_saltation.core.recording import Recording
from napari_saltation.core.tracks import as_tracks, flag, runs
from napari_saltation.grains.analysis.settings import SaltationSettings
from napari_saltation.grains.coverage import check_in_pixels, doubt_about_coverage, searched

ALONG, UP = 0, 1
FEWEST_POINTS = 3  # that a curve can be fitted to
LARGEST_PIXEL_M = 0.01  # A coarser pixel shows no grain, so the size was typed in another unit.
LARGEST_GRAIN_M, LARGEST_GRAIN_PX = 0.064, 150  # The first is where pebbles end on the Wentworth scale.
LONGEST_INTERVAL_S = 1.0  # No hop lasts so long, so the frame interval was typed in place of the rate.
NEAR_BED_GRAINS, LEAST_NEAR_BED_PX = 2, 10  # A grain is lost against the bed within about this height.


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
    recording: Recording
    coverage_doubt: str | None
    """Why the points cannot be counted per frame and area, if they cannot."""

    def table(self, columns: dict[str, Any], **details: Any) -> pd.DataFrame:
        """Make a result that records how it was made."""
        return self.recording.with_details(**details).attach(pd.DataFrame(columns))


def flights_of(tracks: Any, recording: Recording, settings: SaltationSettings) -> Flights:
    """Put the trajectories into the bed's coordinates. The settings override the recording."""
    tracks = as_tracks(tracks)
    check_in_pixels(tracks, recording)
    interval, pixel_m = recording.calibration.required(LARGEST_PIXEL_M)
    if (bed := Bed.chosen(settings.bed, recording.bed)) is None:
        raise InputError("Give the bed's row or line, which the tracks do not record.")
    if interval > LONGEST_INTERVAL_S:
        raise InputError(f"The frame rate is in frames a second, and {1 / interval:g} is too slow to film a hop.")
    if settings.frames or settings.region:  # They may describe several movies, so no one shape bounds them.
        given = {"frames": settings.frames or recording.frames, "region": settings.region or recording.region}
        recording = recording.updated(shape=None, **given)

    times = FrameTimes.of_table(tracks)
    if len(times.repeats):
        tracks = tracks[~tracks["frame"].isin(times.repeats)]

    track = tracks["track_id"].to_numpy()
    first, stop = runs(track)
    kept = np.repeat(stop - first >= FEWEST_POINTS, stop - first) & flag(tracks, "in_trajectory", True)
    frame, y, x = (tracks[name].to_numpy()[kept] for name in ("frame", "y", "x"))
    first, stop = runs(track[kept])
    bed = bed.under(y, x)
    place = bed.coordinates(y, x, frame, pixel_m)
    drift = (place[stop - 1, ALONG] - place[first, ALONG]).sum()
    downwind = settings.downwind if settings.downwind != "auto" else "left" if drift < 0 else "right"
    frames, (top, left, bottom, right) = searched(tracks, recording)
    corners = bed.coordinates(np.array([top, top, bottom, bottom]), np.array([left, right] * 2), frames[0], pixel_m)
    if downwind == "left":
        place[:, ALONG] *= -1
        corners[:, ALONG] *= -1
    upwind_edge = corners[:, ALONG].min()
    place[:, ALONG] -= upwind_edge
    corners[:, ALONG] -= upwind_edge

    pixel, grain_size = bed.metres_per_pixel(pixel_m), recording.grain_size or 0
    _check_diameter(settings.grain_diameter, pixel, grain_size)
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
        near_bed=pixel * (settings.near_bed or max(LEAST_NEAR_BED_PX, NEAR_BED_GRAINS * grain_size)),
        settings=settings,
        recording=recording.updated(bed=bed).with_settings("saltation", settings).with_details(downwind=downwind),
        coverage_doubt=doubt_about_coverage(tracks, recording),
    )


def _check_diameter(diameter: float | None, pixel: float, grain_size_px: float) -> None:
    """Mass goes with the cube of the diameter, so one typed in millimetres would be a billion times too large."""
    largest = min(pixel * (5 * grain_size_px or LARGEST_GRAIN_PX), LARGEST_GRAIN_M)
    if diameter and diameter > largest:
        raise InputError(
            f"The grain diameter is in metres, and {diameter:g} m would be {diameter / pixel:,.0f} px across, which is "
            "larger than these grains can be: 0.25 mm is 0.25e-3. Check it and the pixel size."
        )
