"""Splice the track from a correcting click into the track that it corrects."""

import numpy as np
import pandas as pd

from napari_saltation.core.editing import SPLICED
from napari_saltation.core.tracks import flag
from napari_saltation.filaments.track_path import drift_of, path_of
from napari_saltation.filaments.tracking.rows import DRIFT

_SAME_PX = 2.0


def splice(old: pd.DataFrame, new: pd.DataFrame, frame: int, clicked: list[int]) -> pd.DataFrame:
    """`new` comes from a click on `frame`. `clicked` are the frames of the earlier clicks, the seed's first.

    Away from the seed, `new` replaces `old` as far as the next click. Towards the seed, it replaces `old`
    back to where they agree. If they never do, it only fills the frames that `old` lacks.
    """
    origin = clicked[0]
    start = max((t + 1 for t in clicked if t < frame), default=-np.inf)
    stop = min((t - 1 for t in clicked if t > frame), default=np.inf)
    new = new[new["frame"].between(start, stop)]
    both = new.merge(old, on="frame", suffixes=("", "_old"))
    agreed = both["frame"][np.hypot(both["y"] - both["y_old"], both["x"] - both["x_old"]) < _SAME_PX]
    if frame > origin:
        start = max(agreed[agreed <= frame], default=frame)
    elif frame < origin:
        stop = min(agreed[agreed >= frame], default=frame)
    kept = old[~old["frame"].between(start, stop)]
    track = pd.concat([kept, new[~new["frame"].isin(kept["frame"])]]).sort_values("frame", ignore_index=True)
    is_new = ~track["frame"].isin(kept["frame"]).to_numpy()
    track[SPLICED] = flag(track, SPLICED, False) | np.r_[False, is_new[1:] != is_new[:-1]]
    # The two parts measured distance from different origins, and perhaps in opposite directions.
    track[DRIFT] = drift_of(track)
    along = path_of(track.drop(columns="along_px")).along
    return track.assign(along_px=along - along[0])
