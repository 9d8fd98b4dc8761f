"""Let each track vote on whether it is a grain.

A model judges one frame at a time, and keeps a fibre while that is seen end on or broken in two. So what it rejects is
linked too, and a detection is dropped if most of those near it on its track were. The vote brings none back: a grain
that was rejected lay under something else, and linking bridges that frame better than it was measured.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from napari_saltation.grains.detection.detector import Detector
from napari_saltation.grains.linking.link import link
from napari_saltation.grains.linking.settings import LinkSettings

_LEAST_REJECTED = 0.01  # Where a model rejects a smaller share, linking bridges the few grains among them.
# So many detections on either side vote. That outlasts a crossing, yet a track that strays onto a look-alike is cut.
_VOTERS = 6


def voted_grains(detector: Detector, frames: Sequence[int], linking: LinkSettings) -> pd.DataFrame:
    """The grains of some consecutive frames of one block, after the tracks have voted on the model's verdicts."""
    if detector.model is None or detector.model.settings.preset == "paper":
        return detector.block(frames)
    candidates = detector.block(frames, keep_rejected=True)
    stage = candidates.pop("rejected_by")
    kept, on_ballot = (stage == "").to_numpy(copy=True), (stage != "dust").to_numpy()
    if kept.sum() < (1 - _LEAST_REJECTED) * on_ballot.sum():
        tracks = link(
            candidates.assign(row=candidates.index)[on_ballot],
            recording=detector.recording,
            settings=linking,
            threads=1,
        )
        tracks = tracks[tracks["in_trajectory"] & ~tracks["bridged"]]
        rows = tracks["row"].to_numpy(int)
        kept[rows] &= vote(tracks["track_id"].to_numpy(), kept[rows])
    return candidates[kept].reset_index(drop=True)


def vote(track: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """For rows sorted by track and frame, the verdict of most of each one's neighbours. A tie changes nothing."""
    rows, running = np.arange(len(track)), np.r_[0, np.cumsum(np.where(kept, 1, -1))]
    first = np.maximum(rows - _VOTERS, np.searchsorted(track, track))
    stop = np.minimum(rows + _VOTERS + 1, np.searchsorted(track, track, "right"))
    majority = running[stop] - running[first]
    return np.where(majority == 0, kept, majority > 0)
