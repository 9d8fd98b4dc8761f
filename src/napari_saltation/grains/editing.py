"""Correct tracks by hand. Each edit returns a new table, in which every detection is still there once."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from napari_saltation.errors import InputError
from napari_saltation.grains.tracks import as_tracks, assemble, with_flags
from napari_saltation.io.frame_times import TIME, FrameTimes

LONGEST_JOIN = 10_000  # frames


def delete_tracks(tracks: Any, track_ids: int | Iterable[int]) -> pd.DataFrame:
    """Take these tracks out of the trajectories. Their detections stay, with `in_trajectory` false."""
    others, chosen = _split(tracks, track_ids)
    return _merge(others, chosen, in_trajectory=False)


def cut_track(tracks: Any, track_id: int, frame: int) -> pd.DataFrame:
    """End a track before `frame`. The rest becomes a new track, numbered after all the others."""
    others, chosen = _split(tracks, track_id)
    later = chosen["frame"] >= frame
    if later.all() or not later.any():
        first, last = chosen["frame"].iloc[[0, -1]]
        raise InputError(
            f"Track {track_id} runs from frame {first} to {last}, so frame {frame} does not cut it in two. "
            "Choose the frame at which its second part begins."
        )
    unused = others["track_id"].to_numpy().max(initial=track_id) + 1
    return _merge(others, chosen.assign(track_id=np.where(later, unused, track_id)), in_trajectory=True)


def join_tracks(tracks: Any, track_ids: Iterable[int]) -> pd.DataFrame:
    """Make these tracks one, under the earliest one's number, and bridge the frames between them."""
    others, chosen = _split(tracks, track_ids)
    if chosen["track_id"].nunique() < 2:
        raise InputError("Choose two or more tracks to join.")
    chosen = chosen.sort_values("frame")
    steps = chosen["frame"].diff()
    if (steps == 0).any():
        frame = chosen["frame"][steps == 0].iloc[0]
        raise InputError(
            f"These tracks both have a grain in frame {frame}, so they are not one grain. "
            "Cut off the part that overlaps first."
        )
    if steps.max() > LONGEST_JOIN:
        raise InputError(f"These tracks are over {LONGEST_JOIN} frames apart, too far to be one flight.")
    return _merge(others, chosen.assign(track_id=chosen["track_id"].iloc[0]), in_trajectory=True)


def _split(tracks: Any, track_ids: int | Iterable[int]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows of all other tracks, and the detections of these."""
    tracks = with_flags(as_tracks(tracks))
    track_ids = list(track_ids) if isinstance(track_ids, Iterable) else [track_ids]
    if not pd.api.types.is_numeric_dtype(tracks["track_id"]):
        raise InputError("Only numbered tracks can be edited, and these have names. Link their points again.")
    wanted = tracks["track_id"].isin(track_ids)
    chosen = tracks[wanted & ~tracks["bridged"]]
    if unknown := set(track_ids) - set(chosen["track_id"]):
        raise InputError(f"There is no track {min(unknown)}.")
    return tracks[~wanted], chosen


def _merge(others: pd.DataFrame, chosen: pd.DataFrame, *, in_trajectory: bool) -> pd.DataFrame:
    track, frame, place = (chosen[name].to_numpy() for name in ("track_id", "frame", ["y", "x"]))
    times = FrameTimes.of_table(pd.concat([part.filter(["frame", TIME]) for part in (others, chosen)]))
    edited = assemble(chosen, np.arange(len(chosen)), track, frame, place, np.full(len(chosen), in_trajectory), times)
    return gather(others, edited)


def gather(*parts: pd.DataFrame) -> pd.DataFrame:
    """Tables of different tracks as one, sorted as `link` sorts, with the first one's attrs."""
    tracks = pd.concat([part for part in parts if len(part)] or parts[:1])
    tracks = tracks.sort_values(["track_id", "frame"], ignore_index=True)
    tracks.attrs = parts[0].attrs
    return tracks
