"""Find frames that a conversion repeated: in them, every moving grain stands still at once."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from napari_saltation.core.compiled import compiled
from napari_saltation.core.frame_times import FrameTimes
from napari_saltation.grains.linking.points import Points, nearest

_PROBES_PER_FRAME = 16
_STILL_SHARE_OF_STEP = 0.15  # Compression moves a repeated grain a little, but far less than flight does.
_NEARBY_FRAMES = 12  # On each side. They show how many grains usually move.
_LEAST_LOG_ODDS = 14.0  # So chance alone marks about one frame in a million.
_MOST_VOTING_FRAMES = 200


def retimed_for_repeats(points: Points) -> FrameTimes | None:
    """The times of the frames if some repeat the one before, and otherwise None."""
    repeated = _repeated_frames(points)
    if not repeated.any():
        return None
    firsts = points.starts[:-1]
    frames, times = points.frame[firsts].astype(np.int64), points.time[firsts]
    return FrameTimes.with_repeats(frames, times, repeated, fill_gaps=_fill_gaps(points, repeated))


def _probes(points: Points, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some rows spread through each of these frames, and the index of each row's frame."""
    sizes = np.diff(points.starts)[indices]
    counts = np.minimum(sizes, _PROBES_PER_FRAME)
    own = np.repeat(np.arange(len(indices)), counts)
    rank = np.arange(len(own)) - (counts.cumsum() - counts)[own]
    return points.starts[indices[own]] + rank * sizes[own] // counts[own], indices[own]


@compiled
def _distances_to_previous_frame(points: Points, rows: np.ndarray, indices: np.ndarray, out: np.ndarray) -> None:
    for probe in range(len(rows)):
        row, low, high = rows[probe], points.starts[indices[probe] - 1], points.starts[indices[probe]]
        out[probe] = np.sqrt(
            nearest(points.y, points.x, low, high, points.y[row], points.x[row], np.inf, np.int64(-1))[1]
        )


def _repeated_frames(points: Points) -> np.ndarray:
    """For each frame that has points, whether too few of them moved for it to be a new picture."""
    frames = len(points.starts) - 1
    if frames < 5:
        return np.zeros(frames, bool)
    rows, indices = _probes(points, np.arange(1, frames))
    _distances_to_previous_frame(points, rows, indices, distance := np.empty(len(rows)))
    probed = np.bincount(indices)[1:]
    moved = np.bincount(indices, distance > _STILL_SHARE_OF_STEP * np.quantile(distance, 0.85))[1:] / probed

    nearby = sliding_window_view(np.pad(moved, _NEARBY_FRAMES, "reflect"), 2 * _NEARBY_FRAMES + 1)
    new_pictures = nearby >= np.sort(nearby)[:, [-_NEARBY_FRAMES // 3]] / 4
    usual = np.clip((nearby * new_pictures).sum(axis=1) / new_pictures.sum(axis=1), 1e-9, 0.98)
    seen = np.clip(moved, 1e-9, usual)
    log_odds = probed * (seen * np.log(seen / usual) + (1 - seen) * np.log((1 - seen) / (1 - usual)))
    # One sub-pixel position that recurs exactly is proof enough, if the frames around it all differ.
    exact = (np.bincount(indices, distance)[1:] == 0) & (usual > 0.9) & (2 * points.x[points.starts[1:-1]] % 1 != 0)
    consecutive = np.diff(points.frame[points.starts[:-1]]) == 1
    repeated = np.r_[False, consecutive & (moved < usual / 3) & (exact | (log_odds > _LEAST_LOG_ODDS))]
    # A stillness that lasts is the scene's own, as before a gust.
    run = np.cumsum(~repeated)
    return repeated & (np.bincount(run)[run] <= _NEARBY_FRAMES // 2)


def _fill_gaps(points: Points, repeated: np.ndarray) -> bool:
    """Whether grains fly on during the repeats, which then stand in for dropped frames."""
    kept = np.flatnonzero(~repeated)
    resumed = np.flatnonzero(np.diff(kept) > 1) + 1
    resumed = resumed[resumed >= 3]
    votes = 0
    for place in resumed[:: len(resumed) // _MOST_VOTING_FRAMES + 1]:
        first, second, third, after = (_positions(points, index) for index in kept[place - 3 : place + 1])
        # Each probe's velocity is that of the straightest line back through the two frames before it.
        probes = third[:: len(third) // _PROBES_PER_FRAME + 1, None]
        closest = np.argsort(abs(probes - second))[:, : 2 * _PROBES_PER_FRAME]
        steps = probes - second[closest]
        bends = _distance_to(first, probes - 2 * steps)
        step = np.take_along_axis(steps, bends.argmin(axis=1)[:, None], axis=1)
        closed_up, spaced = (_distance_to(after, probes + n * step) for n in (1, kept[place] - kept[place - 1]))
        votes += (spaced < closed_up / 3).sum() - (closed_up < spaced / 3).sum()
    return bool(votes >= 0)


def _positions(points: Points, index: int) -> np.ndarray:
    """The points of one frame as complex numbers."""
    rows = slice(*points.starts[index : index + 2])
    return points.x[rows] + 1j * points.y[rows]


def _distance_to(targets: np.ndarray, places: np.ndarray) -> np.ndarray:
    return abs(places[..., None] - targets).min(axis=-1)
