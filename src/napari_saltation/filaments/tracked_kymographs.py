"""The kymographs that a table of tracks is checked on."""

from dataclasses import replace

import pandas as pd

from napari_saltation.core.calibration import Calibration
from napari_saltation.core.frames import MovieLike
from napari_saltation.core.progress import Progress
from napari_saltation.core.recording import Recording
from napari_saltation.core.tracks import without_deleted
from napari_saltation.filaments import polylines
from napari_saltation.filaments.axon.kymograph import Kymograph, pixel_in_position_units, read_kymographs
from napari_saltation.filaments.axon.paths import trace_axons
from napari_saltation.filaments.grey_movie import GreyMovie
from napari_saltation.filaments.settings import FollowSettings
from napari_saltation.filaments.tracking.table import tracked_axons


def kymographs_under(
    movie: MovieLike, tracks: pd.DataFrame, calibration: Calibration, progress: Progress
) -> dict[int, Kymograph]:
    """One for each axon, by its number. Tracks that record no axons, such as Camshift's, have theirs traced."""
    settings = FollowSettings.of(**Recording.of(tracks).settings.get("follow", {}))
    axons = tracked_axons(tracks)
    if not axons and len(starts := without_deleted(tracks).drop_duplicates("track_id")):
        seeds = starts[["frame", "y", "x"]].to_numpy(float)
        axons = dict(enumerate(trace_axons(movie, seeds, settings=settings, progress=progress)))
    read = read_kymographs(GreyMovie(movie, settings, calibration), list(axons.values()), progress)
    return dict(zip(axons, read, strict=True))


def recalibrated(kymograph: Kymograph, calibration: Calibration) -> Kymograph:
    """The same picture with new axes."""
    recording = kymograph.recording.updated(calibration=calibration)
    position = polylines.arc_lengths(kymograph.axon.points * pixel_in_position_units(recording))
    return replace(kymograph, recording=recording, position=position)
