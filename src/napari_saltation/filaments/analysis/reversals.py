"""Say how many of the reversals may be two cargoes that were taken for each other."""

import numpy as np
import pandas as pd

from napari_saltation.filaments.tracking.rows import LEAST_SWAP_CHANCE, SWAP

_NEAR_FRAMES = 5  # A meeting's doubt is recorded at its middle, which may lie this far from the turn.
_MOST_NAMED = 5


def doubtful_reversals(runs: pd.DataFrame, tracks: pd.DataFrame) -> pd.DataFrame:
    """The `track_id` and `frame` of each reversal that is made where the track may have changed cargo."""
    turns = runs.assign(frame=runs["end_frame"].shift())
    turns = turns[(runs["track_id"].diff() == 0) & (runs["direction"] != runs["direction"].shift())]
    swaps = tracks.reindex(columns=["track_id", "frame", SWAP])
    swaps = swaps[swaps[SWAP] >= LEAST_SWAP_CHANCE]
    frames = {number: own.to_numpy() for number, own in swaps["frame"].groupby(swaps["track_id"])}
    doubtful = [
        np.diff(np.searchsorted(frames.get(number, []), [first - _NEAR_FRAMES, last + _NEAR_FRAMES]))[0] > 0
        for number, first, last in turns[["track_id", "frame", "start_frame"]].itertuples(index=False)
    ]
    return turns.loc[np.array(doubtful, bool), ["track_id", "frame"]]


def reversal_notes(runs: pd.DataFrame, filaments: pd.DataFrame, tracks: pd.DataFrame) -> list[str]:
    """One note, or none if no reversal is in doubt."""
    doubtful, total = doubtful_reversals(runs, tracks), filaments["reversals"].sum()
    if doubtful.empty:
        return []
    numbers = doubtful["track_id"].unique()
    named = ", ".join(map(str, numbers[:_MOST_NAMED])) + " and others" * (len(numbers) > _MOST_NAMED)
    return [
        f"Reversals where two cargoes may have been swapped: {len(doubtful)} of {total}, in "
        f"track{'s' * (len(numbers) > 1)} {named}. Without them there are "
        f"{(total - len(doubtful)) / len(filaments):.2f} per filament."
    ]
