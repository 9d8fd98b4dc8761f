"""Link a double-frame recording, as PIV cameras make: the frames come in pairs, and no grain is seen in two pairs.

Two frames give no straight line to go by. What tells a grain's partner from its neighbours is that grains at one
height move alike, so the distribution of the step at each height is learned from all the pairs.
"""

from typing import NamedTuple

import numpy as np

from napari_saltation.grains.linking.points import Points

# Over a pause this many times as long as a step, the step no longer says where a grain will be.
LEAST_PAUSE_RATIO = 4.0
CANDIDATES = 32  # A grain's partner is among so many of the nearest.
DENSITY_NEIGHBOURS = 8
LEARNED_POINTS, FEWEST_POINTS = 10_000, 60  # in the first frames of the pairs
MOST_BANDS, BAND_POINTS = 12, 200
CELLS = 40  # along each axis of the histogram of steps
ROUNDS = 6  # of expectation-maximisation, before and again after the histogram zooms in
MESSAGE_ROUNDS = 4
FIRST_PAIRED_SHARE, MOST_PAIRED_SHARE = 0.7, 0.98
LEAST_PAIRED_SHARE = 0.25  # Chance pairs fewer of the points of unrelated frames.
LEAST_PROBABILITY = 0.4


class Candidates(NamedTuple):
    """Each detection of a first frame, and those of the second that it may be. All but `rows` are (N, CANDIDATES)."""

    rows: np.ndarray
    partners: np.ndarray  # or -1
    step: np.ndarray  # with a last axis of y and x
    room: np.ndarray  # the area for each detection, about the partner


class Steps(NamedTuple):
    """The probability density of a step, in each band of rows."""

    edges: np.ndarray  # between the bands
    corner: np.ndarray
    cell: np.ndarray
    density: np.ndarray  # (bands, CELLS, CELLS)
    paired_share: float


def pair_interval(points: Points) -> tuple[int, float] | None:
    """If short and long intervals alternate: the parity of the pairs' first frames, and the short interval."""
    if len(points.starts) < 4:
        return None
    frame, time = (column[points.starts[:-1]] for column in (points.frame, points.time))
    interval, parity = np.diff(time)[np.diff(frame) == 1], frame[:-1][np.diff(frame) == 1] % 2
    if not 0 < parity.sum() < len(parity):
        return None
    for first in (0, 1):
        within, between = interval[parity == first], interval[parity != first]
        if 0 < LEAST_PAUSE_RATIO * np.quantile(within, 0.9) <= np.quantile(between, 0.1):
            return first, float(np.median(within))
    return None


def connect_pairs(points: Points, first: int | None, *, certain: bool) -> np.ndarray | None:
    """The row before each detection, or -1. Pairs begin in frames of the parity `first`, if it is known.

    Unless it is `certain` that the frames come in pairs, this gives None if the points do not show it.
    """
    frame = points.frame[points.starts[:-1]]
    followed = np.flatnonzero(np.diff(frame) == 1)
    tries = []
    for parity in (0, 1) if first is None else (first,):
        if len(indices := followed[frame[followed] % 2 == parity]):
            every = -(-int(np.diff(points.starts)[indices].sum()) // LEARNED_POINTS)
            sample = _candidates(points, indices[::every], LEARNED_POINTS)
            tries.append((*_learn(points, sample), indices, len(sample.rows)))
    if not tries:
        return None
    tries.sort(key=lambda each: -each[1])
    steps, paired, indices, count = tries[0]
    if not certain and (count < FEWEST_POINTS or paired < LEAST_PAIRED_SHARE + sum(each[1] for each in tries[1:])):
        return None
    before = np.full(len(points.y), -1)
    if count < FEWEST_POINTS:
        for index in indices:
            _pair_nearest(points, index, before)
        return before
    for part in np.array_split(indices, min(len(points.y) // LEARNED_POINTS + 1, len(indices))):
        candidates = _candidates(points, part, len(points.y))
        probability = _probabilities(candidates, _density_at(steps, points, candidates), steps.paired_share)
        best = probability.argmax(axis=1)[:, None]
        partner, sure = (np.take_along_axis(each, best, axis=1)[:, 0] for each in (candidates.partners, probability))
        kept = np.argsort(-sure, kind="stable")[: (sure > LEAST_PROBABILITY).sum()]
        kept = kept[np.unique(partner[kept], return_index=True)[1]]
        before[partner[kept]] = candidates.rows[kept]
    return before


def _pair_nearest(points: Points, index: int, before: np.ndarray) -> None:
    """With too few points to learn from, take the shortest steps in all."""
    from scipy.optimize import linear_sum_assignment

    low, middle, high = points.starts[index : index + 3]
    y, x = (each[low:middle, None] - each[middle:high] for each in (points.y, points.x))
    starts, ends = linear_sum_assignment(y * y + x * x)
    before[middle + ends] = low + starts


def _candidates(points: Points, indices: np.ndarray, most: int) -> Candidates:
    """For the pairs that begin in these frames. Of a frame with more than `most` points, only a strip is taken."""
    from scipy.spatial import KDTree

    parts = []
    for index in indices:
        low, middle, high = points.starts[index : index + 3]
        rows = np.arange(low, min(middle, low + most))
        starts, ends = (np.column_stack([points.y[each], points.x[each]]) for each in (rows, slice(middle, high)))
        tree, rank = KDTree(ends), min(DENSITY_NEIGHBOURS, len(ends) - 1)
        spread = (
            tree.query(ends, [rank + 1])[0][:, 0] if rank else np.ptp(np.r_[starts, ends], axis=0).max(keepdims=True)
        )
        nearest = tree.query(starts, CANDIDATES)[1]
        partners, nearest = np.where(nearest < len(ends), middle + nearest, -1), np.minimum(nearest, len(ends) - 1)
        parts.append((rows, partners, ends[nearest] - starts[:, None], np.pi * spread[nearest] ** 2 / max(rank, 1)))
    return Candidates(*map(np.concatenate, zip(*parts, strict=True)))


def _cells(steps: Steps, points: Points, candidates: Candidates) -> np.ndarray:
    """Each candidate's index into the flattened density, or one past its end."""
    band = np.searchsorted(steps.edges, points.y[candidates.rows])[:, None]
    y, x = np.floor((candidates.step - steps.corner) / steps.cell).astype(int).transpose(2, 0, 1)
    inside = (np.minimum(y, x) >= 0) & (np.maximum(y, x) < CELLS) & (candidates.partners >= 0)
    return np.where(inside, (band * CELLS + y) * CELLS + x, steps.density.size)


def _density_at(steps: Steps, points: Points, candidates: Candidates) -> np.ndarray:
    return np.append(steps.density, 0)[_cells(steps, points, candidates)]


def _probabilities(candidates: Candidates, density: np.ndarray, paired_share: float) -> np.ndarray:
    """That each candidate is the partner, given that none has two, by belief propagation (as in JPDA)."""
    odds = density * candidates.room * paired_share / (1 - paired_share) ** 2
    partner = np.maximum(candidates.partners - candidates.rows[0], 0)
    wanted = odds
    for _ in range(MESSAGE_ROUNDS):
        claim = odds / (1 + wanted.sum(axis=1, keepdims=True) - wanted)
        wanted = odds / (1 + np.bincount(partner.ravel(), claim.ravel())[partner] - claim)
    return wanted / (1 + wanted.sum(axis=1, keepdims=True))


def _learn(points: Points, candidates: Candidates) -> tuple[Steps, float]:
    """The steps, and the share of detections that are surely paired.

    Each half of the detections is judged by the other half's steps, so that chance cannot confirm itself.
    """
    from scipy.ndimage import gaussian_filter

    count, known = len(candidates.rows), candidates.partners >= 0
    bands = int(np.clip(count // BAND_POINTS, 1, MOST_BANDS))
    edges = np.quantile(points.y[candidates.rows], np.arange(1, bands) / bands)
    half = (np.arange(count) % 2)[:, None]
    reach = np.median((np.hypot(*candidates.step.T).T * known).max(axis=1)) + 1e-6
    corner, side = np.full(2, -1.1 * reach), np.full(2, 2.2 * reach)
    probability, share = known / known.sum(axis=1, keepdims=True), FIRST_PAIRED_SHARE
    for _ in range(2):
        steps = Steps(edges, corner, side / CELLS, np.empty((bands, CELLS, CELLS)), share)
        cells = _cells(steps, points, candidates) + half * (steps.density.size + 1)
        for _ in range(ROUNDS):
            counts = np.bincount(cells.ravel(), probability.ravel(), 2 * steps.density.size + 2).reshape(2, -1)
            density = counts[:, :-1].reshape(2, bands, CELLS, CELLS)
            # A wide kernel beside the narrow one leaves room for the rare step.
            density = 0.9 * gaussian_filter(density, (0, 0.6, 1, 1)) + 0.1 * gaussian_filter(density, (0, 2, 3, 3))
            density /= (density.sum(axis=(2, 3), keepdims=True) + 1e-9) * steps.cell.prod()
            swapped = np.pad(density[::-1].reshape(2, -1), ((0, 0), (0, 1))).ravel()
            probability = _probabilities(candidates, swapped[cells], share)
        share = float(np.clip(probability.sum() / count, 1 - MOST_PAIRED_SHARE, MOST_PAIRED_SHARE))
        steps = steps._replace(density=density.mean(axis=0), paired_share=share)
        if len(likely := candidates.step[probability > LEAST_PROBABILITY]) >= FEWEST_POINTS:
            low, high = np.quantile(likely, [0.02, 0.98], axis=0)
            side = 2 * (high - low) + steps.cell
            corner = (low + high - side) / 2
    return steps, float((probability > 0.8).sum() / count)
