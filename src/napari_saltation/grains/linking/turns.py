"""Find the bed from where grains turn: there the path of a falling grain meets that of a rising one."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from napari_saltation.core import parabolas
from napari_saltation.core.bed import NO_BED, Bed
from napari_saltation.core.frame_times import FrameTimes
from napari_saltation.core.recording import Recording
from napari_saltation.core.tracks import flag, runs, steadied

FOUND_BED = "found_bed"
"""The key in a recording's `scene` of the line of a bed that was found, and that no user gave or moved."""

TYPICAL_GRAIN_PX = 3.0  # The width of a grain's image, where the table does not say.
FITTED_POINTS, FEWEST_POINTS = 12, 6  # at a track's end
LONGEST_UNSEEN = 12.0  # In frames. The two paths are not trusted over a longer time.
# A sill or the near side of the sand may hide the bed. Few tracks then turn in sight, and longer gaps are tried.
FEW_TURNS_A_TRACK, LONGEST_HIDDEN, FEWEST_HIDDEN_TURNS = 0.1, 48.0, 12
MOST_PARTNERS = 64  # An impact is compared with at most so many of the lift-offs after it.
FEWEST_TURNS = 8
CURVED_TURNS = 30  # Fewer turns can only raise or lower the bed.
NEIGHBOURS_ALIKE = 4.0  # In standard errors. Turns that resemble their neighbours so much show a shape.
# These are in grain sizes. A bed of loose grains is rough by a fraction of one.
WIDEST_MISS, WIDEST_SCATTER, LEAST_RELIEF, LEAST_TRAVEL, DEEPEST = 1.0, 0.6, 0.1, 0.7, 2.0
MOST_BURIED_SHARE = 0.02  # Of the trajectories, so few points may lie under a bed that only the turns show.
LEAST_SPAN_SHARE = 0.5  # Such a bed must be seen under this much of the width that the flights cover.


def is_found(recording: Recording) -> bool:
    """Whether the recording's bed, or its lack of one, is the program's own finding and so may be improved."""
    if recording.bed is None:
        return all(recording.settings.get(step, {}).get("bed") != "none" for step in ("detect", "link"))
    return list(recording.bed.line) == list(recording.scene.get(FOUND_BED) or ())


def find_turns(tracks: pd.DataFrame, recording: Recording) -> pd.DataFrame:
    """The frame, y and x (steadied) of each place where one track comes down and another goes up, and their gap."""
    seen = flag(tracks, "in_trajectory", True) & ~flag(tracks, "bridged", False)
    frame, place = tracks["frame"].to_numpy()[seen], steadied(tracks)[seen]
    first, stop = runs(tracks["track_id"].to_numpy()[seen])
    size = recording.grain_size or TYPICAL_GRAIN_PX
    turns = turns_of(first, stop, frame, FrameTimes.of_table(tracks).at(frame), place, recording.bed, size)
    return pd.DataFrame(turns, columns=["frame", "y", "x", "gap"])


def turns_of(
    first: np.ndarray,
    stop: np.ndarray,
    frame: np.ndarray,
    time: np.ndarray,
    place: np.ndarray,
    bed: Bed | None,
    size: float,
) -> np.ndarray:
    """The same as (N, 4), from arrays in which rows `first` to `stop` are a track."""
    surface = bed.surface if bed else NO_BED
    up = np.array([surface.up_y, surface.up_x])
    axes = np.column_stack([up, (up[1], -up[0])])
    first, stop = first[stop - first >= FEWEST_POINTS], stop[stop - first >= FEWEST_POINTS]

    def ends(rows: np.ndarray, other_rows: np.ndarray, low: np.ndarray, high: np.ndarray, sign: int) -> np.ndarray:
        """Rows of time, frame, height, distance along, both velocities and the rise's change, for such ends."""
        at, velocity, bend = (parabolas.fit(time, place, low, high, time[rows]) @ axes).transpose(1, 0, 2)
        middle = (rows + other_rows) // 2
        travel = np.maximum(*((place[other] - place[rows]) @ up for other in (middle, other_rows)))
        kept = (sign * velocity[:, 0] > 0) & (travel > LEAST_TRAVEL * size)
        return np.column_stack([time[rows], frame[rows], at, velocity, bend[:, 0]])[kept]

    falls = ends(stop - 1, first, np.maximum(stop - FITTED_POINTS, first), stop, -1)
    rises = ends(first, stop - 1, first, np.minimum(first + FITTED_POINTS, stop), 1)
    rises = rises[np.argsort(rises[:, 0], kind="stable")]
    turns = _meetings(falls, rises, LONGEST_UNSEEN, size)
    if bed and len(turns) < FEW_TURNS_A_TRACK * len(first):
        later = _meetings(falls, rises, LONGEST_HIDDEN, size)
        turns = np.vstack([turns, later[later[:, 3] >= LONGEST_UNSEEN]])
    turns[:, 1:3] = turns[:, 1:3] @ axes.T
    return turns


def _meetings(falls: np.ndarray, rises: np.ndarray, longest: float, size: float) -> np.ndarray:
    """Rows of frame, height, distance along and gap, for each fall whose path meets that of a rise soon after."""
    low, high = (np.searchsorted(rises[:, 0], falls[:, 0] + lag) for lag in (-1, longest))
    counts = np.minimum(high - low, MOST_PARTNERS)
    own = np.repeat(np.arange(len(falls)), counts)
    time0, frame0, z0, s0, w0, u0, _ = falls[own].T
    time1, _, z1, s1, w1, u1, _ = rises[np.arange(len(own)) + (low - counts.cumsum() + counts)[own]].T
    gap = time1 - time0
    pull = min(np.median(falls[:, -1]), 0) if len(falls) else 0  # Gravity, which one short fit cannot measure.
    after = (z1 - w1 * gap + pull * gap**2 / 2 - z0) / (w0 - w1 + pull * gap)
    height, along = z0 + w0 * after + pull * after**2 / 2, s0 + u0 * after
    miss = abs(s1 + u1 * (after - gap) - along)
    met = np.flatnonzero((after > -2) & (after < gap + 2) & (miss < WIDEST_MISS * size))
    met = met[np.lexsort([miss[met], own[met]])]
    met = met[runs(own[met])[0]]
    return np.column_stack([frame0, height, along, gap])[met]


def with_refined_bed(
    recording: Recording, turns: ArrayLike, flown: ArrayLike, grain_size: float | None = None
) -> Recording:
    """The recording with its bed moved to these turns, if they agree on a surface. A user's own bed stays as it is.

    With no bed, the turns alone must show one, and it is checked against `flown`, the frame, y and x of some points
    of trajectories.
    """
    turns, size = np.asarray(turns, float).reshape(-1, 4), grain_size or recording.grain_size or TYPICAL_GRAIN_PX
    frame, y, x, gap = turns.T
    hidden = _on_a_hidden_bed(recording.bed.height(y, x, frame), size) if recording.bed else None
    frame, y, x, _ = turns[gap < LONGEST_UNSEEN if hidden is None else hidden].T
    if len(frame) < FEWEST_TURNS or not is_found(recording):
        return recording
    bed = recording.bed or Bed.of(np.median(y))
    height = bed.height(y, x, frame)
    if len(frame) >= CURVED_TURNS and _has_shape(height, (frame, y if abs(bed.surface.up_x) > 0.7 else x), size):
        bed = bed.fitted(frame, y, x)
    else:
        bed = bed.moved(*(np.median(height) * np.array([bed.surface.up_y, bed.surface.up_x])).tolist())
    if np.quantile(abs(bed.height(y, x, frame)), 2 / 3) > WIDEST_SCATTER * size:
        return recording
    if recording.bed is None:
        flown = np.asarray(flown, float)
        buried = bed.height(flown[:, 1], flown[:, 2], flown[:, 0]) < -DEEPEST * size
        spans = [np.ptp(np.quantile(each, [0.05, 0.95])) for each in (x, flown[:, 2])]
        if buried.mean() > MOST_BURIED_SHARE or spans[0] < LEAST_SPAN_SHARE * spans[1]:
            return recording
    return recording.updated(bed=bed, scene={**recording.scene, FOUND_BED: list(bed.line)})


def _on_a_hidden_bed(height: np.ndarray, size: float) -> np.ndarray | None:
    """Which turns lie on one level well under the edge in the image, if more do than at the edge itself."""
    deep, reach = np.sort(height[height < -DEEPEST * size]), WIDEST_SCATTER * size
    near = np.searchsorted(deep, deep + reach) - np.searchsorted(deep, deep - reach)
    if near.max(initial=0) < max(FEWEST_HIDDEN_TURNS, (abs(height) < reach).sum(), len(deep) / 3):
        return None
    return abs(height - deep[near.argmax()]) < reach


def _has_shape(height: np.ndarray, orders: tuple[np.ndarray, ...], size: float) -> bool:
    """Whether the heights are correlated with those next to them in any of these orders, as on ripples."""
    off = height - np.median(height)
    widest = np.quantile(abs(off), 0.8)
    off = np.clip(off, -widest, widest)
    off -= off.mean()
    least = max(NEIGHBOURS_ALIKE * off.var() / np.sqrt(len(off)), (LEAST_RELIEF * size) ** 2)
    return any(np.mean(each[1:] * each[:-1]) > least for each in (off[np.argsort(order)] for order in orders))
