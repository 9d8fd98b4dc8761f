"""The candidates round the clicked frames, remembered so that one more click costs little."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from napari_saltation.core.points import COORDINATES
from napari_saltation.core.progress import Progress
from napari_saltation.grains.detection.detector import Detector
from napari_saltation.grains.linking.link import link

UNLINKED = -1


class Candidates:
    """What one detector finds in any frames, dust included. Each frame is searched once."""

    def __init__(self, detector: Detector) -> None:
        self.detector = detector.with_rings()
        self._searched: set[int] = set()
        self._found: list[pd.DataFrame] = []
        self._linked: tuple[set[int], pd.DataFrame] | None = None

    def on(self, frames: Iterable[int], progress: Progress) -> pd.DataFrame:
        wanted = set(map(int, frames))
        if new := wanted - self._searched:
            found = self.detector.run(None, True, progress, frames=new)
            self._found = [pd.concat([*self._found, found]).sort_values("frame", kind="stable")]
            self._searched |= new
        (found,) = self._found
        return found[found["frame"].isin(wanted)].reset_index(drop=True)

    def linked(self, frames: Iterable[int], progress: Progress) -> pd.DataFrame:
        """As `on`, with each candidate's `track_id`, which is `UNLINKED` if it is in no trajectory."""
        wanted = set(map(int, frames))
        if self._linked is None or self._linked[0] != wanted:
            found = self.on(wanted, progress)
            rows = found.assign(row=found.index)[found["rejected_by"] == ""]
            track_id = np.full(len(found), UNLINKED)
            if len(rows):
                tracks = link(rows, recording=self.detector.recording, progress=progress)
                tracks = tracks[tracks["in_trajectory"] & ~tracks["bridged"]]
                track_id[tracks["row"].to_numpy(int)] = tracks["track_id"]
            self._linked = wanted, found.assign(track_id=track_id)
        return self._linked[1]


def around(frames: Iterable[int], reach: int, length: int) -> np.ndarray:
    """These frames and those within `reach` of them, in a movie of this length."""
    near = np.unique(np.add.outer(np.fromiter(frames, int), np.arange(-reach, reach + 1)))
    return near[(near >= 0) & (near < length)]


def snap(clicks: pd.DataFrame, candidates: pd.DataFrame, reach: float) -> np.ndarray:
    """For each click the position of the nearest candidate on its frame, or -1."""
    apart = (2 * reach, 1, 1)
    tree = KDTree(candidates[COORDINATES].to_numpy(float) * apart)
    distance, nearest = tree.query(clicks[COORDINATES].to_numpy(float) * apart, distance_upper_bound=reach)
    return np.where(np.isfinite(distance), nearest, -1)
