"""Find chains of detections that are too straight to be chance. They are the first evidence of how grains move."""

from math import factorial, pi
from typing import NamedTuple

import numpy as np

from napari_saltation.core.compiled import compiled
from napari_saltation.grains.linking.points import Points, nearest, sample_rows

CANDIDATES = 100  # A grain's next detection is taken to be among so many of the nearest.
DENSITY_NEIGHBOURS = 12  # The distance to this neighbour gives the local density.
# The detections to start from, and the frames to follow each past its first step. Each is tried if the last found
# nothing: more probes find a few grains among many false points, and shorter chains find grains that pass quickly.
SEARCHES = ((200, 3), (3000, 3), (3000, 1))
LOOSEST_CHANCE = 0.2  # A chain that arises by chance more often than this is never evidence.
SURE_CHANCE, NEARLY_AS_SURE = 0.002, 100  # A chain is kept if it is this rare, or within this factor of the best ones.
LEAST_EXCESS = 5  # Of the chains that are learned from, at most one in this many may be chance.
FINEST_VAR = 0.03**2  # In px². No position is trusted further, so that exact input does not make the filter brittle.
FEWEST_TO_REFUSE = 60  # Fewer probes, as from a few clicked grains, cannot show that there is no motion.


class Chains(NamedTuple):
    velocity: np.ndarray  # (N, 2)
    miss2: np.ndarray  # The mean squared distance of its points from the line through the two before.
    miss: np.ndarray  # (N, 2): the mean of those steps from the line, which is what an acceleration causes.
    share: float  # of the probes that began one


def straight_chains(points: Points) -> Chains | None:
    """The chains that chance does not explain, or None if the points show no motion. Needs two frames."""
    frames = len(points.starts) - 1
    for probes, wanted in SEARCHES:
        steps = min(wanted, frames - 2)
        rows = sample_rows(points.starts[frames - 1 - steps], probes)
        few = len(rows) < FEWEST_TO_REFUSE
        found = _probe(points, rows, steps, np.inf if few or not steps else LOOSEST_CHANCE)
        found = found[np.argsort(found[:, 3], kind="stable")]
        by_chance = len(rows) * found[:, 3]
        # This is Benjamini and Hochberg's rule, with a margin so that one lucky chain is no discovery.
        real = np.flatnonzero(np.arange(1, len(rows) + 1) >= LEAST_EXCESS * by_chance + (0 if few else 3))
        if steps and len(real):
            # A chain that is only partly one grain's beats chance too, but narrowly. Far better ones displace it.
            found = found[: real[-1] + 1]
            found = found[found[:, 3] <= max(SURE_CHANCE, NEARLY_AS_SURE * found[real[-1] // 8, 3])]
            return Chains(found[:, :2], found[:, 2], found[:, 4:], len(found) / len(rows))
        if few:
            return Chains(found[:, :2], found[:, 2], found[:, 4:], 1.0)
    return None


def _probe(points: Points, rows: np.ndarray, steps: int, loosest: float) -> np.ndarray:
    """Rows of velocity, mean squared miss, chance and mean miss, for the least likely chain from each detection."""
    indices = np.searchsorted(points.starts, rows, "right") - 1
    candidates, distance2 = _nearest_in_next_frame(points, rows, indices)
    counts = np.isfinite(distance2).sum(axis=1)
    rank = np.minimum(counts, DENSITY_NEIGHBOURS)
    # A lone grain has the whole view to itself, however close it comes to its own next position.
    view = max(np.ptp(points.y), np.ptp(points.x), 30) ** 2
    room = np.where(rank < DENSITY_NEIGHBOURS, view, pi * distance2[np.arange(len(rows)), rank - 1]) / rank
    # Among scattered points, a chain's squared misses sum to under S with a chance of (π S / room)^steps / steps!.
    # The k-th nearest candidate is allowed 1/k of the chance, so that a short step is preferred to a long one.
    factor = (pi / np.maximum(room, FINEST_VAR)) ** steps / factorial(steps) * (np.log(counts) + 1)
    found = np.zeros((len(rows), 6))
    found[:, 3] = loosest / factor
    _straightest(points, rows, indices, candidates, counts, steps, found)
    found[:, 3] *= factor
    return found


def _nearest_in_next_frame(points: Points, rows: np.ndarray, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the candidates in order of distance, and their squared distances. Those lacking are infinite."""
    low, high = points.starts[indices + 1], points.starts[indices + 2]
    # A frame is sorted by x, so in a square view the nearest lie within a strip of about this many rows.
    most = int((high - low).max())
    width = min(most, int(2 * np.sqrt(CANDIDATES * most)))
    if width < most:
        middle = [
            start + np.searchsorted(points.x[start:stop], x)
            for start, stop, x in zip(low, high, points.x[rows], strict=True)
        ]
        low = np.maximum(low, np.minimum(np.array(middle) - width // 2, high - width))
    strip = low[:, None] + np.arange(width)
    y, x = (each.take(strip, mode="clip") - each[rows, None] for each in (points.y, points.x))
    distance2 = np.where(strip < high[:, None], y * y + x * x, np.inf)
    order = distance2.argsort(axis=1)[:, :CANDIDATES]
    return low[:, None] + order, np.take_along_axis(distance2, order, axis=1)


@compiled
def _straightest(
    points: Points,
    rows: np.ndarray,
    indices: np.ndarray,
    candidates: np.ndarray,
    counts: np.ndarray,
    steps: int,
    found: np.ndarray,
) -> None:
    """Follow the step to each candidate onward. The fourth column of `found` is the rank × S^steps to beat."""
    _, time, y, x, _, starts = points
    for probe in range(len(rows)):
        row, best = rows[probe], found[probe, 3]
        found[probe, 3] = np.inf
        for rank in range(counts[probe]):
            candidate = candidates[probe, rank]
            before, at, miss, off_y, off_x = row, candidate, FINEST_VAR, 0.0, 0.0
            allowed = (best / (rank + 1)) ** (1 / max(steps, 1))
            for later in range(indices[probe] + 2, indices[probe] + 2 + steps):
                onward = (time[starts[later]] - time[at]) / (time[at] - time[before])
                to_y, to_x = y[at] + onward * (y[at] - y[before]), x[at] + onward * (x[at] - x[before])
                after, distance2 = nearest(
                    y, x, starts[later], starts[later + 1], to_y, to_x, allowed - miss, np.int64(-1)
                )
                before, at, miss = at, after, miss + distance2
                if at < 0:
                    break
                off_y, off_x = off_y + y[at] - to_y, off_x + x[at] - to_x
            if at >= 0 and (rank + 1) * miss ** float(steps) < best:
                best, dt = (rank + 1) * miss ** float(steps), time[candidate] - time[row]
                found[probe, 0], found[probe, 1] = (y[candidate] - y[row]) / dt, (x[candidate] - x[row]) / dt
                found[probe, 2], found[probe, 3] = miss / max(steps, 1), best
                found[probe, 4], found[probe, 5] = off_y / max(steps, 1), off_x / max(steps, 1)
