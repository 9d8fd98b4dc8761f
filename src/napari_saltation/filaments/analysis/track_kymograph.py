"""The kymograph along one track's own path, to check the track by eye."""

from dataclasses import replace
from typing import Any

import numpy as np

from napari_saltation.core.calibration import check_pixel_size
from napari_saltation.core.errors import InputError
from napari_saltation.core.frames import MovieLike
from napari_saltation.core.progress import Progress, silent
from napari_saltation.core.recording import Recording
from napari_saltation.core.tracks import as_tracks, flag, without_deleted
from napari_saltation.filaments.analysis.axis import LARGEST_PIXEL_M, Axis, axons_of
from napari_saltation.filaments.axon.kymograph import Kymograph, pixel_in_position_units, read_kymographs
from napari_saltation.filaments.axon.paths import AxonPath
from napari_saltation.filaments.grey_movie import GreyMovie
from napari_saltation.filaments.settings import FollowSettings, TransportSettings
from napari_saltation.filaments.track_path import check_made_on, drift_of, sigma_of

_MARGIN_PX = 12  # The picture runs this far past the track, so that its ends show against the dark.


def kymograph(
    movie: MovieLike,
    tracks: Any,
    track_id: int | None = None,
    *,
    channel: int | None = None,
    fps: float | None = None,
    frame_interval: float | None = None,
    pixel_size: Any = None,
    recording: Recording | None = None,
    settings: TransportSettings | None = None,
    progress: Progress = silent,
    **changes: Any,
) -> Kymograph:
    """Read the kymograph of one track, on the same axes as the positions of `transport`.

    Parameters
    ----------
    movie : Movie or array_like
        The movie that was tracked.
    tracks : DataFrame or (N, 4) ndarray
    track_id : int, optional
        The default is the first track.
    channel : int, optional
        The default is the channel that was tracked.
    fps, frame_interval, pixel_size, recording, settings, progress, **changes
        As for `transport`. With no calibration, the axes are in pixels and frames.

    Returns
    -------
    Kymograph

    Examples
    --------
    >>> from napari_saltation.samples.axon import Axon, simulate
    >>> movie, truth = simulate(Axon(frames=30))
    >>> seeds = truth[truth.frame == 0][["frame", "y", "x"]]
    >>> ns.kymograph(movie, ns.follow(movie, seeds), 0, pixel_size=0.16e-6).position_unit
    'µm'
    """
    settings = TransportSettings.of(settings, **changes)
    recording = (recording or Recording.of(tracks)).calibrated(fps, pixel_size, frame_interval)
    table = without_deleted(as_tracks(tracks))
    track = table[table["track_id"] == (table["track_id"].min() if track_id is None else track_id)]
    if track.empty:
        raise InputError(f"There is no track {'at all' if track_id is None else track_id}.")
    if channel is None and len(getattr(movie, "shape", ())) == 4:
        channel = recording.scene.get("channel", recording.settings.get("follow", {}).get("channel"))
    grey = GreyMovie(movie, FollowSettings.of(channel=channel), recording.calibration)
    frames = track["frame"].to_numpy()
    check_made_on(grey.shape, track, recording)
    check_pixel_size(grey.recording.calibration, LARGEST_PIXEL_M)

    axis = Axis.of(track, pixel_in_position_units(grey.recording), settings, axons_of(recording))
    path = axis.track_path
    places = np.arange(path.places[0] - _MARGIN_PX, path.places[-1] + _MARGIN_PX)[:: axis.sign]
    distances = axis.distance(places)
    position = np.linspace(distances[0], distances[-1], len(places))
    drift = np.column_stack([np.interp(np.arange(len(grey)), frames, shift) for shift in drift_of(track).T])
    axon = AxonPath(path.points_at(np.interp(position, distances, places)), drift, sigma_of(recording))
    marks = np.full((len(grey), 3), np.nan)
    marks[frames] = np.column_stack([axis.distance(path.along), *axis.ends(track)])
    marks[frames[flag(track, "bridged", False)]] = np.nan
    return replace(
        read_kymographs(grey, [axon], progress)[0],
        position=position,
        oriented=axis.oriented,
        track_id=track["track_id"].iloc[0],
        middle=marks[:, 0],
        ends=marks[:, 1:],
    )
