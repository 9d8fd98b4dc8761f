"""Correct tracks by hand. Each edit returns a new table, in which every detection is still there once."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from napari_saltation.core.errors import InputError
from napari_saltation.core.frame_times import TIME, FrameTimes
from napari_saltation.core.recording import Recording
from napari_saltation.core.tracks import ALONG_PATH, as_tracks, assemble, flag, with_flags

LONGEST_JOIN_FRAMES = 10_000  # A longer gap is a mistaken pick, and bridging it could fill the memory.
SPLICED = "spliced"
"""The column that marks the first row after an edit's seam. A leap into that row is the edit's, and no movement."""


def delete_tracks(tracks: Any, track_ids: int | Iterable[int]) -> pd.DataFrame:
    """Leave some tracks, of grains or of filaments, out of every measurement.

    Parameters
    ----------
    tracks : DataFrame or (N, 4) ndarray
        Rows of track_id, frame, y and x.
    track_ids : int or iterable of int
        The tracks to delete.

    Returns
    -------
    DataFrame
        A new table, in which their detections stay with `in_trajectory` false, and their bridged rows are gone.

    Examples
    --------
    >>> tracks = pd.DataFrame({"track_id": [0, 0, 1, 1], "frame": [0, 1, 0, 1], "y": 5.0, "x": [1.0, 2, 8, 9]})
    >>> ns.delete_tracks(tracks, 0).in_trajectory.tolist()
    [False, False, True, True]
    """
    others, chosen = _split(tracks, track_ids)
    return _merge(others, chosen, in_trajectory=False)


def cut_track(tracks: Any, track_id: int, frame: int) -> pd.DataFrame:
    """Cut a track in two.

    Parameters
    ----------
    tracks : DataFrame or (N, 4) ndarray
        Rows of track_id, frame, y and x.
    track_id : int
        The track to cut.
    frame : int
        The frame in which its second part begins.

    Returns
    -------
    DataFrame
        A new table, in which the second part is numbered after all the other tracks.

    Examples
    --------
    >>> tracks = pd.DataFrame({"track_id": 0, "frame": range(4), "y": 5.0, "x": [1.0, 2, 8, 9]})
    >>> ns.cut_track(tracks, 0, frame=2).track_id.tolist()
    [0, 0, 1, 1]
    """
    others, chosen = _split(tracks, track_id)
    first, last = chosen["frame"][~chosen["bridged"]].iloc[[0, -1]]
    if not first < frame <= last:
        raise InputError(
            f"Track {track_id} runs from frame {first} to {last}, so frame {frame} does not cut it in two. "
            "Choose the frame at which its second part begins."
        )
    unused = others["track_id"].to_numpy().max(initial=track_id) + 1
    return _merge(
        others, chosen.assign(track_id=np.where(chosen["frame"] >= frame, unused, track_id)), in_trajectory=True
    )


def trim_track(tracks: Any, track_id: int, first: int | None = None, last: int | None = None) -> pd.DataFrame:
    """Leave the start or the end of a track out of every measurement.

    Parameters
    ----------
    tracks : DataFrame or (N, 4) ndarray
        Rows of track_id, frame, y and x.
    track_id : int
        The track to trim.
    first, last : int, optional
        The first and the last frame to keep. By default they are the track's own.

    Returns
    -------
    DataFrame
        A new table, in which the rows that were trimmed off are a deleted track, numbered after all the others.

    Examples
    --------
    >>> tracks = pd.DataFrame({"track_id": 0, "frame": range(4), "y": 5.0, "x": [1.0, 2, 3, 9]})
    >>> ns.trim_track(tracks, 0, last=2).in_trajectory.tolist()
    [True, True, True, False]
    """
    others, chosen = _split(tracks, track_id)
    kept = chosen["frame"].between(-np.inf if first is None else first, np.inf if last is None else last)
    if not (kept & ~chosen["bridged"]).any():
        raise InputError(
            f"Track {track_id} runs from frame {chosen['frame'].min()} to {chosen['frame'].max()}, so that would leave "
            "nothing of it. Delete it instead."
        )
    unused = others["track_id"].to_numpy().max(initial=track_id) + 1
    trimmed = chosen[~kept & ~chosen["bridged"]].assign(track_id=unused, in_trajectory=False)
    return _merge(gather(others, trimmed), chosen[kept], in_trajectory=True)


def join_tracks(tracks: Any, track_ids: Iterable[int]) -> pd.DataFrame:
    """Make several tracks one, and bridge the frames between them.

    Parameters
    ----------
    tracks : DataFrame or (N, 4) ndarray
        Rows of track_id, frame, y and x.
    track_ids : iterable of int
        Two or more tracks that share no frame.

    Returns
    -------
    DataFrame
        A new table, in which the joined track has the number of the earliest.

    Examples
    --------
    >>> tracks = pd.DataFrame({"track_id": [0, 0, 1, 1], "frame": [0, 1, 3, 4], "y": 5.0, "x": [0.0, 1, 3, 4]})
    >>> ns.join_tracks(tracks, [0, 1]).bridged.tolist()
    [False, False, True, False, False]
    """
    others, chosen = _split(tracks, track_ids)
    if chosen["track_id"].nunique() < 2:
        raise InputError("Choose two or more tracks to join.")
    chosen = chosen.sort_values("frame")
    seen = chosen["frame"][~chosen["bridged"]]
    steps = seen.diff()
    if (steps == 0).any():
        frame = seen[steps == 0].iloc[0]
        raise InputError(
            f"These tracks both have a point in frame {frame}, so they are not one object. "
            "Cut off the part that overlaps first."
        )
    if steps.max() > LONGEST_JOIN_FRAMES:
        raise InputError(f"These tracks are over {LONGEST_JOIN_FRAMES} frames apart, too far to be one track.")
    if ALONG_PATH in chosen:  # The parts measured it from different origins, which would look like a run.
        chosen[ALONG_PATH] = np.nan
        parts = chosen["track_id"].where(~chosen["bridged"]).ffill().bfill()
        chosen[SPLICED] = flag(chosen, SPLICED, False) | (parts.diff().fillna(0) != 0)
        others = others.assign(**{SPLICED: flag(others, SPLICED, False)})
    return _merge(others, chosen.assign(track_id=chosen["track_id"].iloc[0]), in_trajectory=True)


def _split(tracks: Any, track_ids: int | Iterable[int]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows of all other tracks, and those of these."""
    tracks = with_flags(as_tracks(tracks))
    track_ids = list(track_ids) if isinstance(track_ids, Iterable) else [track_ids]
    if not pd.api.types.is_numeric_dtype(tracks["track_id"]):
        raise InputError("Only numbered tracks can be edited, and these have names. Link their points again.")
    wanted = tracks["track_id"].isin(track_ids)
    if unknown := set(track_ids) - set(tracks["track_id"][wanted & ~tracks["bridged"]]):
        raise InputError(f"There is no track {min(unknown)}.")
    return tracks[~wanted], tracks[wanted]


def _merge(others: pd.DataFrame, chosen: pd.DataFrame, *, in_trajectory: bool) -> pd.DataFrame:
    """Put the edited tracks back among the others, with every gap inside a trajectory bridged."""
    seen, keys = chosen[~chosen["bridged"]], ["track_id", "frame"]
    track, frame, place = (seen[name].to_numpy() for name in ("track_id", "frame", ["y", "x"]))
    times = FrameTimes.of_table(pd.concat([part.filter(["frame", TIME]) for part in (others, chosen)]))
    edited = assemble(seen, np.arange(len(seen)), track, frame, place, np.full(len(seen), in_trajectory), times)
    # A row that was bridged before stays as it was, since a filament's holds more than a position.
    still_bridged = chosen[chosen["bridged"]].merge(edited.loc[edited["bridged"], keys])
    edited = pd.concat([still_bridged, edited]).drop_duplicates(keys)
    if SPLICED in edited:
        edited[SPLICED] = flag(edited, SPLICED, False)
    return gather(others, edited)


def gather(*parts: pd.DataFrame) -> pd.DataFrame:
    """Combine tables of different tracks into one sorted table, with the first one's recording."""
    tracks = pd.concat([part for part in parts if len(part)] or parts[:1])
    return Recording.of(parts[0]).attach(tracks.sort_values(["track_id", "frame"], ignore_index=True))
