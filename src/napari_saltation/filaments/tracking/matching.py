"""Decide which rising and falling edges on a kymograph are one filament's ends, over all the frames at once.

A beam search, in which each hypothesis remembers its filament's length, total light and last run. Costs are
negative log likelihoods with heavy tails, since a blob or a passing filament can hide or double an edge.
"""

import numpy as np

from napari_saltation.core.compiled import compiled

# The columns of a hypothesis. LENGTH, LIGHT and RUN are running averages, and SEEN is a frame.
COST, LEFT, RIGHT, LENGTH, LIGHT, RUN, MOVING, FASTEST, MISSED, SEEN, LEFT_SEEN, RIGHT_SEEN, PARENT, KEY = range(14)
_COLUMNS, _BEAM, _MARGIN = 14, 10, 18.0
UNSEEN, _HIDDEN_END = 15.0, 4.5
_MOST_EDGES = 64
# Running and pausing are a two-state Markov process. Neurofilaments do each for seconds at a time.
_MEAN_RUN_S, _MEAN_PAUSE_S, _SPEED_MEMORY_S = 6.7, 4.8, 8.2
_NEW_SPEED_SHARE = 0.6  # The other runs that follow a pause resume the speed of the run before it.
_USUAL_INTERVAL_S = 1.0  # This stands in for the interval of a movie with no calibration.


def switching_chances(interval_s: float | None) -> tuple[float, float, float]:
    """The chances, from one frame to the next, that a pause ends, that a run ends, and that a run changes speed."""
    interval_s = interval_s or _USUAL_INTERVAL_S
    starting, stopping = 1 / _MEAN_PAUSE_S, 1 / _MEAN_RUN_S
    mixed = -np.expm1(-(starting + stopping) * interval_s) / (starting + stopping)
    return starting * mixed, stopping * mixed, -np.expm1(-interval_s / _SPEED_MEMORY_S)


@compiled
def _misfit(error: float, tolerance: float) -> float:
    return 2.5 * np.log1p((error / tolerance) ** 2 / 5)


@compiled
def _sum(totals: np.ndarray, start: float, stop: float) -> float:
    """The light between two places, out of its running total."""
    last = len(totals) - 1
    return totals[min(max(int(stop + 1), 0), last)] - totals[min(max(int(start + 1), 0), last)]


@compiled
def _find_edges(totals: np.ndarray, first: int, stop: int, window: int, least: float, edges: np.ndarray) -> int:
    """Fill rows of (place, height), with falling edges negative, and count them."""
    count, before, here = 0, 0.0, 0.0
    for s in range(first + 2, stop - 1):
        low, high = max(s - window, first), min(s + window, stop)
        after = (totals[high] - totals[s]) / (high - s) - (totals[s] - totals[low]) / (s - low)
        peak = abs(here) > least and (here - before) * here > 0 and (here - after) * here >= 0
        if peak and s > first + 3 and count < len(edges):
            edges[count, 0] = s - 1.5 + (after - before) / (2 * (2 * here - before - after))
            edges[count, 1] = here
            count += 1
        before, here = here, after
    return count


@compiled
def _motion_cost(
    old: np.ndarray, step: float, jitter: float, length: float, chances: tuple[float, float, float]
) -> float:
    """A filament mostly goes on pausing, or goes on running at about the same speed."""
    frames = old[MISSED] + 1
    run = old[RUN] * frames
    spread, reach = jitter + 0.3 * abs(run), jitter + (abs(run) if run else 0.2 * length)
    pausing = 0.38 / jitter * (1 + (step / jitter) ** 2 / 4) ** -2.5
    running = 0.38 / spread * (1 + ((step - run) / spread) ** 2 / 4) ** -2.5
    starting = (0.5 if step * run >= 0 else 0.14) / reach / (1 + (step / reach) ** 2)
    starts, stops, changes = chances
    from_pause = (1 - starts) * pausing + starts * (running + _NEW_SPEED_SHARE * (starting - running))
    from_run = stops * pausing + (1 - stops) * (running + changes * (starting - running))
    return -np.log(from_pause + old[MOVING] * (from_run - from_pause))


@compiled
def _offer(beam: np.ndarray, count: int, cost: float, key: float) -> int:
    """The row that a new hypothesis should take, or -1. One with the same key is the same place."""
    worst = 0
    for row in range(count):
        if beam[row, KEY] == key:
            return row if cost < beam[row, COST] else -1
        if beam[row, COST] > beam[worst, COST]:
            worst = row
    if count < _BEAM:
        return count
    return worst if cost < beam[worst, COST] else -1


@compiled
def _shape_cost(
    old: np.ndarray, length: float, excess: float, tolerance: float, expected: float, jitter: float
) -> float:
    """Its length and total light change slowly. Only extra light can be another filament's."""
    most = 2.5 if excess > 0 else 2.5 - 12 * excess / expected
    return min(_misfit(excess, tolerance), most) + _misfit(length - old[LENGTH], 0.035 * old[LENGTH] + 1.2 * jitter)


@compiled
def _end_cost(edges: np.ndarray, edge: int, in_view: bool, height: float, tolerance: float) -> float:
    """An end is an edge of the filament's own height. Edge -1 is one that was not seen."""
    if edge < 0:
        return _HIDDEN_END if in_view else 1.0
    excess = abs(edges[edge, 1]) - height
    return min(_misfit(excess, tolerance), 3.0 if excess > 0 else 5.5)


@compiled
def _arrival_cost(
    now: np.ndarray, then: np.ndarray, low: float, high: float, height: float, noise: float, leap_cost: float
) -> float:
    """Ground that the filament has newly covered must have brightened, or another was already there."""
    gain = (_sum(now, low, high) - _sum(then, low, high)) / (high - low)
    doubt = np.hypot(0.25 * height, noise * np.sqrt(2 / (high - low)))
    return min(0.5 * (max(0.7 * height - gain, 0) / doubt) ** 2, 4.0) + leap_cost * (gain < 0.3 * height)


@compiled
def _is_plausible(old: np.ndarray, length: float, step: float, max_step: float) -> bool:
    frames = old[MISSED] + 1
    if frames > 1 and abs(step) > frames * 1.5 * old[FASTEST] + old[LENGTH]:
        return False  # whatever turns up that far away after a gap is another filament
    return 0.4 * old[LENGTH] - 2 < length < 2.2 * old[LENGTH] + 2 and abs(step) <= max_step * frames


@compiled
def _learn(new: np.ndarray, old: np.ndarray, excess: float, tolerance: float, jitter: float) -> None:
    """Update the running averages of a hypothesis whose ends are set."""
    quickly = 0.8 if jitter < 0.04 * old[LENGTH] else 0.4
    new[LENGTH] = old[LENGTH] + quickly * (new[RIGHT] - new[LEFT] - old[LENGTH])
    new[LIGHT] = old[LIGHT] + 0.25 * min(max(excess, -2 * tolerance), tolerance) * (excess < 4 * tolerance)
    speed = (new[LEFT] + new[RIGHT] - old[LEFT] - old[RIGHT]) / 2 / (old[MISSED] + 1)
    new[MOVING] = 1 - 1 / (1 + (speed / (2 * jitter)) ** 4)
    new[RUN] = old[RUN] + new[MOVING] * (0.5 if speed * old[RUN] > 0 else 1) * (speed - old[RUN])
    new[FASTEST], new[MISSED] = max(old[FASTEST], abs(speed)), 0


@compiled
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for k in range(_COLUMNS):  # numba compiles this far sooner than a slice assignment
        target[k] = source[k]


@compiled
def match_ends(
    totals: np.ndarray,
    view: np.ndarray,
    frames: np.ndarray,
    start: np.ndarray,
    claimed: np.ndarray,
    sigma: float,
    noises: np.ndarray,
    steadiness: float,
    chances: tuple[float, float, float],
    max_step: float,
    max_gap: int,
) -> np.ndarray:
    """The best hypothesis in each of `frames`, up to the last one in which the filament is seen.

    `totals` is the running total of each frame's light, `start` is (left, right, length, light) in frames[0],
    and `steadiness` is the share by which the filament's total light varies from frame to frame.
    `claimed` holds another track's ends in each frame, or NaN.
    """
    beams = np.zeros((len(frames), _BEAM, _COLUMNS))
    seed = beams[0, 0]
    seed[LEFT], seed[RIGHT], seed[LENGTH], seed[LIGHT] = start[0], start[1], start[2], start[3]
    seed[LEFT_SEEN], seed[RIGHT_SEEN], seed[MOVING], seed[SEEN] = 1, 1, 0.5, frames[0]
    edges = np.empty((_MOST_EDGES, 2))
    count, leader, done = 1, 0, 0
    for n in range(1, len(frames)):
        t, olds, beam = frames[n], beams[n - 1], beams[n]
        now, noise, first, stop = totals[t], noises[t], view[t, 0], view[t, 1]
        level = olds[leader, LIGHT] / olds[leader, LENGTH]
        window = int(max(min(70 * (noise / level) ** 2, 0.7 * olds[leader, LENGTH]), 2.5 * sigma + 1))
        edge_noise, jitter = noise * np.sqrt(2 / window), 0.35 + 2.5 * np.sqrt(sigma) * noise / level
        found = _find_edges(now, first, stop, window, max(0.2 * level, 1.5 * edge_noise), edges)
        filled = 0
        for parent in range(count):
            old = olds[parent]
            if old[COST] > olds[leader, COST] + _MARGIN:
                continue
            for key in range(1, (found + 1) ** 2):  # each pair of edges, and each edge alone
                i, j = key // (found + 1) - 1, key % (found + 1) - 1
                if (i >= 0 and edges[i, 1] < 0) or (j >= 0 and (edges[j, 1] > 0 or j < i)):
                    continue
                left = edges[i, 0] if i >= 0 else edges[j, 0] - old[LENGTH]
                right = edges[j, 0] if j >= 0 else left + old[LENGTH]
                length, step = right - left, (left + right - old[LEFT] - old[RIGHT]) / 2
                if not _is_plausible(old, length, step, max_step):
                    continue
                inside, height = min(right, stop - 0.5) - max(left, first - 0.5), old[LIGHT] / length
                light, expected = _sum(now, left - sigma, right + sigma), height * inside
                if inside < 2 or light < max(0.35 * expected, 3 * noise * np.sqrt(inside)):
                    continue

                scatter = (inside + 2 * sigma) * noise**2 + (0.3 * jitter * height) ** 2
                tolerance = np.sqrt((steadiness * expected) ** 2 + scatter)
                cost = old[COST] + _motion_cost(old, step, jitter, old[LENGTH], chances)
                cost += _shape_cost(old, length, light - expected, tolerance, expected, jitter)
                edge = height * max(1 - 0.8 * sigma / window, 0.1) * min(length / window, 1)
                edge_tolerance = np.hypot((0.06 + steadiness) * edge, edge_noise)
                cost += _end_cost(edges, i, first + 2 < left < stop - 3, edge, edge_tolerance)
                cost += _end_cost(edges, j, first + 2 < right < stop - 3, edge, edge_tolerance)
                low, high = (max(left, old[RIGHT]), right) if step > 0 else (left, min(right, old[LEFT]))
                low, high = max(low, first), min(high, stop - 1)
                if high - low > 2 * sigma:
                    leap_cost = UNSEEN * (max_gap + 1) * (abs(step) > min(length, old[LENGTH]))
                    cost += _arrival_cost(now, totals[int(old[SEEN])], low, high, height, noise, leap_cost)
                taken = abs(left - claimed[t, 0]) + abs(right - claimed[t, 1]) < 4 * sigma
                cost += UNSEEN * (taken and light < 1.5 * expected)  # there is light for only one of them

                row = _offer(beam, filled, cost, key)
                if row >= 0:
                    filled, new = max(filled, row + 1), beam[row]
                    new[COST], new[KEY], new[PARENT], new[SEEN] = cost, key, parent, t
                    new[LEFT], new[RIGHT], new[LEFT_SEEN], new[RIGHT_SEEN] = left, right, i >= 0, j >= 0
                    _learn(new, old, light - expected, tolerance, jitter)
            row = _offer(beam, filled, old[COST] + UNSEEN, -1 - parent)
            if row >= 0:
                filled, new = max(filled, row + 1), beam[row]
                _copy(old, new)
                new[COST], new[KEY], new[PARENT] = old[COST] + UNSEEN, -1 - parent, parent
                new[MISSED], new[LEFT_SEEN], new[RIGHT_SEEN] = old[MISSED] + 1, 0, 0
        count, leader, done = filled, 0, n
        for row in range(count):
            leader = row if beam[row, COST] < beam[leader, COST] else leader
        if beam[leader, MISSED] > max_gap:
            break
    return _chain(beams[: done + 1], leader, max_gap)


@compiled
def _chain(beams: np.ndarray, leader: int, max_gap: int) -> np.ndarray:
    """The leader and its ancestors, as far as its last observation before any gap that is too long."""
    chain = np.empty((len(beams), _COLUMNS))
    for n in range(len(beams) - 1, -1, -1):
        _copy(beams[n, leader], chain[n])
        leader = int(chain[n, PARENT])
    last = 0
    for n in range(len(chain)):
        if chain[n, MISSED] > max_gap:
            break
        if not chain[n, MISSED]:
            last = n
    return chain[: last + 1]
