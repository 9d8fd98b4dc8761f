"""Put a stretch of a filament's track where the user has drawn it."""

from typing import Any

import numpy as np
import pandas as pd

from napari_saltation.core.editing import LONGEST_JOIN_FRAMES, SPLICED, gather
from napari_saltation.core.errors import InputError
from napari_saltation.core.frame_times import FrameTimes
from napari_saltation.core.points import as_points
from napari_saltation.core.recording import Recording
from napari_saltation.core.tracks import ALONG_PATH, as_tracks, flag, with_flags
from napari_saltation.filaments.tracking.rows import DRIFT, ERROR

_HAND_ERROR_PX = 1.0


def redraw_track(tracks: Any, track_id: int, points: Any) -> pd.DataFrame:
    """Replace or extend part of a filament's track with positions of your own, where the tracker cannot hold it.

    Parameters
    ----------
    tracks : DataFrame
        From `follow`.
    track_id : int
    points : (N, 3) array_like or DataFrame
        The frame, y and x of its midpoint, in two or more frames. It moves evenly between them.

    Returns
    -------
    DataFrame
        A new table, in which those rows have "drawn" as their `method`. A leap into or out of them is no run.

    Examples
    --------
    >>> tracks = pd.DataFrame({"track_id": 0, "frame": range(4), "y": 5.0, "x": [0.0, 1, 30, 31]})
    >>> ns.redraw_track(tracks, 0, [(1, 5, 1), (4, 5, 4)]).x.tolist()
    [0.0, 1.0, 2.0, 3.0, 4.0]
    """
    tracks = with_flags(as_tracks(tracks))
    own = (tracks["track_id"] == track_id) & tracks["in_trajectory"]
    if not own.any():
        raise InputError(f"There is no track {track_id} to redraw.")
    corners = as_points(points, "drawn points", shape=Recording.of(tracks).shape).groupby("frame")[["y", "x"]].mean()
    if not 0 < np.ptp(corners.index if len(corners) else [0]) <= LONGEST_JOIN_FRAMES:
        raise InputError(f"Draw the track across 2 to {LONGEST_JOIN_FRAMES:,} frames.")
    frames, old = np.arange(corners.index[0], corners.index[-1] + 1), tracks[own]
    drawn = pd.DataFrame({name: np.interp(frames, corners.index, corners[name]) for name in corners})
    drawn = drawn.assign(track_id=track_id, frame=frames, bridged=False, in_trajectory=True, method="drawn")
    usual = {"event": "none", "partner_id": -1, ERROR: _HAND_ERROR_PX}
    usual |= {name: old[name].quantile(0.5, "nearest") for name in old.filter(["axon_id", "length_px"])}
    drawn = drawn.assign(**{name: value for name, value in usual.items() if name in old})
    for name, drift in tracks.filter(DRIFT).groupby(tracks["frame"]).mean().dropna().items():
        drawn[name] = np.interp(frames, drift.index, drift) if len(drift) else 0.0
    FrameTimes.of_table(tracks).stamp(drawn)

    track = pd.concat([old[~old["frame"].isin(frames)], drawn]).sort_values("frame")
    seams = np.diff(track["frame"].isin(frames), prepend=track["frame"].iloc[0] in frames)
    track[SPLICED] = flag(track, SPLICED, False) | seams
    if ALONG_PATH in track:  # It is measured again from the positions.
        track[ALONG_PATH] = np.nan
    others = tracks[~own]
    return gather(others.assign(**{SPLICED: flag(others, SPLICED, False)}), track)
