"""The places where filaments' tracks are likeliest to be wrong. The scores rank them, and are no probabilities."""

import numpy as np
import pandas as pd

from napari_saltation.core.doubts import doubts_about, least_certain_first
from napari_saltation.core.recording import Recording, without_recording
from napari_saltation.core.tracks import as_tracks, without_deleted
from napari_saltation.filaments.tracking.rows import LEAST_SWAP_CHANCE, SWAP

_STRETCH_FRAMES = 5  # One dim frame is no cause for doubt.
_EVENTS = {"fold": "is taken to fold", "sever": "is taken to sever", "anneal": "is taken to anneal"}
_EVENT_DOUBT, _LOST_DOUBT = 0.5, 0.6  # Events are rare, so one that is wrong moves their rate a long way.


def lost_ends(tracks: pd.DataFrame) -> pd.DataFrame:
    """The last row of each track that ends in plain view before the movie does."""
    ends = without_deleted(tracks).drop_duplicates("track_id", keep="last")
    lost = ends[ends["frame"] < (Recording.of(tracks).frames or (0, 0))[1] - 1]
    return lost[~lost["event"].isin(["leave", "sever", "anneal"])] if "event" in lost else lost


def doubts_in(tracks: pd.DataFrame) -> pd.DataFrame:
    """Each track's least confident stretch, its uncertain meetings, its loss, and each fold, severing and annealing."""
    tracks = as_tracks(tracks)
    rows = without_deleted(without_recording(tracks))
    rows = rows.reindex(columns=["track_id", "frame", "confidence", SWAP, "event", "partner_id"])
    by_track = rows["confidence"].astype(float).fillna(1).groupby(rows["track_id"])
    stretches = by_track.rolling(_STRETCH_FRAMES, center=True, min_periods=1).mean().droplevel(0)
    weakest = stretches[stretches.groupby(rows["track_id"]).idxmin()]
    swaps = rows[rows[SWAP] >= LEAST_SWAP_CHANCE]
    events = rows[rows["event"].isin(list(_EVENTS))]
    partners = events["partner_id"].fillna(-1).to_numpy(int)
    return least_certain_first(
        doubts_about(
            rows.loc[weakest.index], 1 - weakest.to_numpy(), [f"has a confidence of {each:.2f}" for each in weakest]
        ),
        # An even chance is the most that a meeting can leave.
        doubts_about(swaps, np.minimum(2 * swaps[SWAP].to_numpy(float), 1), "may change to another cargo"),
        doubts_about(lost_ends(tracks), _LOST_DOUBT, "is lost in plain view"),
        doubts_about(events, _EVENT_DOUBT, [_EVENTS[event] for event in events["event"]], partners),
    )
