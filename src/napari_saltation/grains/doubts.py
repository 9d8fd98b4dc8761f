"""The places where trajectories are likeliest to be wrong. The scores rank them, and are no probabilities."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from napari_saltation.core.doubts import doubts_about, least_certain_first
from napari_saltation.core.frame_times import FrameTimes
from napari_saltation.core.recording import Recording, without_recording
from napari_saltation.core.tracks import MOTION, as_tracks, flag, frame_stride, runs, steadied, without_deleted
from napari_saltation.grains.coverage import searched

_LAG = 4  # A velocity is taken over this many rows, which averages the jitter and still sees a swap.
_CLEAR_GRAINS, _LEAST_CLEAR_PX = 3, 12  # A grain this far from the bed and from the edges is in plain view.
_USUAL_GRAIN_PX = 3.0
# Each of these gives a doubt of one half.
_KINK_IN_MEDIANS, _UNSEEN_SHARE, _FADED_SNR = 11.0, 0.9, 40.0
_BESIDE_FRAMES, _HIDDEN_FRAMES, _SKIMMING_SHARE, _DIP_GRAINS = 15.0, 14.0, 0.45, 1.6
_ALONE = 0.7  # The most doubt that a loose end with no sequel gets.
_SEQUEL_SHARE = 0.3  # A sequel that starts this share of the clear distance from where it should is as likely chance.
_TOSS_UP = 0.3  # The most that an impact gets: its track is seldom wrong.
_SAME_PACE_GRAINS = 0.17  # Grains whose velocities differ by less than this a frame are easily taken for each other.
_EVERY = 3  # Grains that fly together are looked for in one frame out of this many.
_END_SHARE = 0.1  # A wrong turn within this share of a flight's end leaves most of it right.
_NEXT, _LONGEST_BREAK_FRAMES = np.arange(32), 60  # An end is compared with the flights that begin next, and soon.


class _LooseEnds(NamedTuple):
    rows: pd.DataFrame
    time: np.ndarray
    place: np.ndarray
    velocity: np.ndarray
    snr: np.ndarray


def doubts_in(tracks: pd.DataFrame, collisions: pd.DataFrame | None = None) -> pd.DataFrame:
    """Flights that break, turn, fly with another, skim the bed or go unseen, and impacts that are a toss-up."""
    recording, tracks = Recording.of(tracks), as_tracks(tracks)
    (start, stop), box = searched(tracks, recording)
    tracks = without_deleted(without_recording(tracks))
    tracks = tracks[tracks[MOTION] == "hop"] if MOTION in tracks else tracks
    rows, place = tracks[["track_id", "frame"]], steadied(tracks)
    frame, bridged = rows["frame"].to_numpy(), flag(tracks, "bridged", False)
    first, end = runs(rows["track_id"].to_numpy())
    size = recording.grain_size or _USUAL_GRAIN_PX
    clear = max(_CLEAR_GRAINS * size, _LEAST_CLEAR_PX)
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

    count = np.repeat(end - first, end - first)
    position = np.arange(len(rows)) - np.repeat(first, end - first)
    from_end = np.minimum(position, count - 1 - position)
    middle = np.flatnonzero(from_end >= np.maximum(_END_SHARE * count, _LAG))
    parts.append(_kinks(rows, place, time, middle))
    parts.append(_often(rows, bridged, count, _UNSEEN_SHARE, "goes unseen in {:.0%} of its frames"))
    parts.append(_often(rows, height < size, count, _SKIMMING_SHARE, "skims the bed in {:.0%} of its frames"))
    parts.append(_dips(rows, height / size))
    parts += _companions(rows, place / size, time, bridged, np.minimum(from_end, _LAG))
    if collisions is not None:
        parts.append(_toss_ups(rows.iloc[end - 1], collisions))
    return least_certain_first(
        _pooled(pd.concat([part for part in parts if len(part)] or parts[:1], ignore_index=True))
    )


def _pooled(doubts: pd.DataFrame) -> pd.DataFrame:
    """Several weak signs make a strong one, so each track's worst place gets the doubt of them all."""
    tracks = doubts.groupby("track_id")["doubt"]
    sure = (1 - doubts["doubt"]).groupby(doubts["track_id"]).prod()
    doubts.loc[tracks.idxmax(), "doubt"] = 1 - sure.to_numpy()
    return doubts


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
    paired = miss.min(axis=1) < 2 * _SEQUEL_SHARE * reach
    sequel = later[np.arange(len(later)), miss.argmin(axis=1)][paired]
    others = begins.rows["track_id"].to_numpy()[sequel]
    doubt = 1 - _saturating(miss.min(axis=1)[paired] / (_SEQUEL_SHARE * reach))
    broken = doubts_about(ends.rows[paired], doubt, [f"may go on as track {other}" for other in others], others)
    return [alone[0].drop(index=sequel), alone[1][~paired], broken]


def _often(rows: pd.DataFrame, marked: np.ndarray, count: np.ndarray, half: float, reason: str) -> pd.DataFrame:
    """By the share of each flight's rows that are `marked`, at the middle one of those."""
    chosen = np.flatnonzero(marked)
    first, stop = runs(rows["track_id"].to_numpy()[chosen])
    share = (stop - first) / count[chosen[first]]
    return doubts_about(
        rows.iloc[chosen[(first + stop) // 2]], _saturating(share / half), list(map(reason.format, share))
    )


def _dips(rows: pd.DataFrame, height: np.ndarray) -> pd.DataFrame:
    """A flight that comes down to the bed and rises again is two hops. Heights are in grain sizes."""
    track, heights = rows["track_id"].to_numpy(), pd.Series(height)
    earlier, later = heights.groupby(track).cummax(), heights[::-1].groupby(track[::-1]).cummax()[::-1]
    dip = (np.minimum(earlier, later) - heights)[height < 1]
    deepest = dip.groupby(track[dip.index]).idxmax().to_numpy(np.int64)
    return doubts_about(rows.iloc[deepest], _saturating(dip[deepest].to_numpy() / _DIP_GRAINS), "may bounce here")


def _companions(
    rows: pd.DataFrame, place: np.ndarray, time: np.ndarray, bridged: np.ndarray, lag: np.ndarray
) -> list[pd.DataFrame]:
    """Flights that overlap another for long, at its pace or unseen, may have swapped with it. In grain sizes."""
    track, frame = rows["track_id"].to_numpy(), rows["frame"].to_numpy()
    chosen = np.flatnonzero(frame // frame_stride(frame) % _EVERY == 0)
    tree = KDTree(np.column_stack([2 * frame[chosen], place[chosen]]), balanced_tree=False, compact_nodes=False)
    pairs = chosen[tree.query_pairs(1, output_type="ndarray")]
    own, other = pairs = np.concatenate([pairs, pairs[:, ::-1]]).T
    later, earlier = pairs + lag[pairs], pairs - lag[pairs]
    velocity = (place[later] - place[earlier]) / np.maximum(time[later] - time[earlier], 1e-9)[..., None]
    apart = ((2 * (place[own] - place[other])) ** 2 + ((velocity[0] - velocity[1]) / _SAME_PACE_GRAINS) ** 2).sum(
        axis=1
    )
    signs = (
        (np.exp(-apart) / _BESIDE_FRAMES, "flies with track {}, and may have swapped with it"),
        (bridged[own] / _HIDDEN_FRAMES, "is hidden behind track {}"),
    )
    parts = []
    for sign, reason in signs:
        by_track = pd.Series(_EVERY * sign)[sign > 0].groupby(track[own][sign > 0])
        worst = by_track.idxmax().to_numpy(np.int64)
        others, doubt = track[other[worst]], _saturating(by_track.sum().to_numpy())
        parts.append(doubts_about(rows.iloc[own[worst]], doubt, list(map(reason.format, others)), others))
    return parts


def _kinks(rows: pd.DataFrame, place: np.ndarray, time: np.ndarray, middle: np.ndarray) -> pd.DataFrame:
    """Each flight's sharpest change of velocity among the `middle` rows, where it would have swapped grains."""
    track = rows["track_id"].to_numpy()
    before, after = (
        (place[later] - place[later - _LAG]) / np.maximum(time[later] - time[later - _LAG], 1e-9)[:, None]
        for later in (middle, middle + _LAG)
    )
    change = pd.Series(np.hypot(*(after - before).T), middle)
    sharpest = change.groupby(track[middle]).idxmax().to_numpy(np.int64)
    ratio = change[sharpest].to_numpy() / max(_KINK_IN_MEDIANS * change.median(), 1e-6)
    return doubts_about(rows.iloc[sharpest], _saturating(ratio), "turns sharply")


def _toss_ups(last_rows: pd.DataFrame, collisions: pd.DataFrame) -> pd.DataFrame:
    impacts = last_rows.merge(without_recording(collisions).dropna(subset="rebound_probability"), on="track_id")
    chance = impacts["rebound_probability"].to_numpy()
    reasons = [f"lands, and its rebound has a chance of {each:.0%}" for each in chance]
    others = impacts["rebound_track_id"].to_numpy(np.int64, na_value=-1)
    return doubts_about(impacts, 2 * _TOSS_UP * np.minimum(chance, 1 - chance), reasons, others)
