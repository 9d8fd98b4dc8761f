"""The places where trajectories are likeliest to be wrong. The scores rank them, and are no probabilities."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from napari_saltation.core.doubts import doubts_about, least_certain_first
from napari_saltation.core.frame_times import FrameTimes
from napari_saltation.core.recording import Recording, without_recording
from napari_saltation.core.tracks import MOTION, as_tracks, flag, runs, steadied, without_deleted
from napari_saltation.grains.coverage import searched

_LAG = 4  # A velocity is taken over this many rows, which averages the jitter and still sees a swap.
_CLEAR_GRAINS, _LEAST_CLEAR_PX = 3, 12  # A grain this far from the bed and from the edges is in plain view.
# Each of these gives a doubt of one half.
_KINK_IN_MEDIANS, _UNSEEN_SHARE, _FADED_SNR = 12.0, 0.4, 25.0
_ALONE = 0.8  # The most doubt that a loose end with no sequel gets.
_NEXT, _LONGEST_BREAK_FRAMES = np.arange(32), 60  # An end is compared with the flights that begin next, and soon.


class _LooseEnds(NamedTuple):
    rows: pd.DataFrame
    time: np.ndarray
    place: np.ndarray
    velocity: np.ndarray
    snr: np.ndarray


def doubts_in(tracks: pd.DataFrame, collisions: pd.DataFrame | None = None) -> pd.DataFrame:
    """Flights that begin, end or turn in mid-air or go long unseen, and impacts whose outcome is a toss-up."""
    recording, tracks = Recording.of(tracks), as_tracks(tracks)
    (start, stop), box = searched(tracks, recording)
    tracks = without_deleted(without_recording(tracks))
    tracks = tracks[tracks[MOTION] == "hop"] if MOTION in tracks else tracks
    rows, place = tracks[["track_id", "frame"]], steadied(tracks)
    frame, bridged = rows["frame"].to_numpy(), flag(tracks, "bridged", False)
    first, end = runs(rows["track_id"].to_numpy())
    clear = max(_CLEAR_GRAINS * (recording.grain_size or 0), _LEAST_CLEAR_PX)
    y, x = place.T
    height = recording.bed.under(y, x).height(y, x, frame) if recording.bed else np.full(len(rows), 2 * clear)

    time = FrameTimes.of_table(tracks).at(frame)
    snr = tracks.reindex(columns=["snr"])["snr"].ffill().fillna(10 * _FADED_SNR).to_numpy(float)
    ends = []
    for outer, inward in ((first, 1), (end - 1, -1)):
        inner = outer + inward * np.minimum(end - first - 1, _LAG)
        beyond = 2 * place[outer] - place[inner]  # where the grain would be a few frames further on
        loose = (np.minimum(beyond - box[:2], box[2:] - beyond) > clear).all(axis=1)
        loose &= np.minimum(height[outer], 2 * height[outer] - height[inner]) > clear
        loose &= (frame[outer] > start + _LAG) & (frame[outer] < stop - 1 - _LAG) & (time[outer] != time[inner])
        outer, inner = outer[loose], inner[loose]
        velocity = (place[outer] - place[inner]) / (time[outer] - time[inner])[:, None]
        ends.append(
            _LooseEnds(rows.iloc[outer], time[outer], place[outer], velocity, np.minimum(snr[outer], snr[inner]))
        )
    parts = _breaks(ends[0], ends[1], clear)

    unseen = pd.Series(bridged).groupby(rows["track_id"].to_numpy()).agg(["mean", "idxmax"]).query("mean > 0")
    reasons = [f"goes unseen in {share:.0%} of its frames" for share in unseen["mean"]]
    doubt = _saturating(unseen["mean"].to_numpy() / _UNSEEN_SHARE)
    parts.append(doubts_about(rows.iloc[unseen["idxmax"]], doubt, reasons))
    parts.append(_kinks(rows, place, time, height > clear))
    if collisions is not None:
        parts.append(_toss_ups(rows.iloc[end - 1], collisions))
    return least_certain_first(*parts)


def _saturating(ratio: np.ndarray) -> np.ndarray:
    return ratio**2 / (1 + ratio**2)


def _breaks(begins: _LooseEnds, ends: _LooseEnds, reach: float) -> list[pd.DataFrame]:
    """A flight that carries on from another's end is likely the same grain. A faint one just left the light."""
    alone = [
        doubts_about(each.rows, _ALONE * _saturating(each.snr / _FADED_SNR), f"{verb} in mid-air")
        for each, verb in ((begins, "begins"), (ends, "ends"))
    ]
    if not len(begins.time) or not len(ends.time):
        return alone
    order = np.argsort(begins.time)
    later = order[np.minimum(np.searchsorted(begins.time[order], ends.time, "right")[:, None] + _NEXT, len(order) - 1)]
    gap = (begins.time[later] - ends.time[:, None])[..., None]
    turn = begins.velocity[later] - ends.velocity[:, None]
    off = begins.place[later] - ends.place[:, None] - gap * (ends.velocity[:, None] + turn / 2)
    miss = np.linalg.norm(off, axis=2) + _LAG * np.linalg.norm(turn, axis=2)
    miss[(gap[..., 0] <= 0) | (gap[..., 0] > _LONGEST_BREAK_FRAMES)] = np.inf
    paired = miss.min(axis=1) < reach
    sequel = later[np.arange(len(later)), miss.argmin(axis=1)][paired]
    others = begins.rows["track_id"].to_numpy()[sequel]
    doubt = 1 - (1 - _ALONE) * miss.min(axis=1)[paired] / reach
    broken = doubts_about(ends.rows[paired], doubt, [f"may go on as track {other}" for other in others], others)
    return [alone[0].drop(index=sequel), alone[1][~paired], broken]


def _kinks(rows: pd.DataFrame, place: np.ndarray, time: np.ndarray, aloft: np.ndarray) -> pd.DataFrame:
    """Each flight's sharpest change of velocity, which is where it would have swapped grains."""
    track = rows["track_id"].to_numpy()
    middle = _LAG + np.flatnonzero((track[: -2 * _LAG] == track[2 * _LAG :]) & aloft[_LAG:-_LAG])
    before, after = (
        (place[later] - place[later - _LAG]) / np.maximum(time[later] - time[later - _LAG], 1e-9)[:, None]
        for later in (middle, middle + _LAG)
    )
    change = pd.Series(np.hypot(*(after - before).T), middle)
    sharpest = change.groupby(track[middle]).idxmax().to_numpy(np.int64)
    ratio = change[sharpest].to_numpy() / max(_KINK_IN_MEDIANS * change.median(), 1e-6)
    return doubts_about(rows.iloc[sharpest], _saturating(ratio), "turns sharply in mid-air")


def _toss_ups(last_rows: pd.DataFrame, collisions: pd.DataFrame) -> pd.DataFrame:
    impacts = last_rows.merge(without_recording(collisions).dropna(subset="rebound_probability"), on="track_id")
    chance = impacts["rebound_probability"].to_numpy()
    reasons = [f"lands, and its rebound has a chance of {each:.0%}" for each in chance]
    others = impacts["rebound_track_id"].to_numpy(np.int64, na_value=-1)
    return doubts_about(impacts, 2 * np.minimum(chance, 1 - chance), reasons, others)
