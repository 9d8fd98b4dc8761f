"""Decide which rising and falling edges on a lane are one filament's ends, over all the frames at once.

A beam search, in which each hypothesis remembers its filament's length, total light and last run. Costs are
negative log likelihoods with heavy tails, since a blob or a passing filament can hide or double an edge.
"""

import numpy as np

from napari_saltation.compiled import compiled

# The columns of a hypothesis. LENGTH, LIGHT and RUN are running averages, and SEEN is a frame.
COST, LEFT, RIGHT, LENGTH, LIGHT, RUN, MOVING, FASTEST, MISSED, SEEN, LEFT_SEEN, RIGHT_SEEN, PARENT, KEY = (
    range(14)
)
_COLUMNS, _BEAM, _MARGIN = 14, 10, 18.0
UNSEEN, _HIDDEN_END = 15.0, 4.5
_MOST_EDGES = 64


@compiled
def _misfit(error: float, tolerance: float) -> float:
    return 2.5 * np.log1p((error / tolerance) ** 2 / 5)


@compiled
def _sum(totals: np.ndarray, start: float, stop: float) -> float:
    """The light between two places, out of its running total."""
    last = len(totals) - 1
    return totals[min(max(int(stop + 1), 0), last)] - totals[min(max(int(start + 1), 0), last)]


@compiled
def _find_edges(
    totals: np.ndarray, first: int, stop: int, window: int, least: float, edges: np.ndarray
) -> int:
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
def _motion_cost(old: np.ndarray, step: float, jitter: float, length: float) -> float:
    """A filament mostly goes on pausing, or goes on running at about the same speed."""
    frames = old[MISSED] + 1
    run = old[RUN] * frames
    spread, reach = jitter + 0.3 * abs(run), jitter + (abs(run) if run else 0.2 * length)
    pausing = 0.38 / jitter * (1 + (step / jitter) ** 2 / 4) ** -2.5
    running = 0.38 / spread * (1 + ((step - run) / spread) ** 2 / 4) ** -2.5
    starting = (0.5 if step * run >= 0 else 0.14) / reach / (1 + (step / reach) ** 2)
    moving = old[MOVING]
    return -np.log((0.82 - 0.7 * moving) * pausing + (0.06 + 0.74 * moving) * running + 0.1 * starting)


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
def match_ends(
    totals: np.ndarray,
    view: np.ndarray,
    frames: np.ndarray,
    start: np.ndarray,
    claimed: np.ndarray,
    sigma: float,
    noises: np.ndarray,
    steadiness: float,
    max_step: float,
    max_gap: int,
) -> np.ndarray:
    """The best hypothesis in each of `frames`, up to the last one in which the filament is seen.

    `totals` is the running total of each frame's light, `start` is (left, right, length, light) in frames[0],
    and `steadiness` is the share by which the filament's total light varies from frame to frame.
    `claimed` holds another track's ends in each frame, or NaN.
    """
    beams = np.zeros((len(frames), _BEAM, _COLUMNS))
    for k in range(4):
        beams[0, 0, LEFT + k] = start[k]
    beams[0, 0, LEFT_SEEN], beams[0, 0, RIGHT_SEEN] = 1, 1
    beams[0, 0, MOVING], beams[0, 0, SEEN] = 0.5, frames[0]
    edges = np.empty((_MOST_EDGES, 2))
    count, leader, done = 1, 0, 0
    for n in range(1, len(frames)):
        t, olds, beam = frames[n], beams[n - 1], beams[n]
        now, noise, first, stop = totals[t], noises[t], view[t, 0], view[t, 1]
        level = olds[leader, LIGHT] / olds[leader, LENGTH]
        window = int(max(min(70 * (noise / level) ** 2, 0.7 * olds[leader, LENGTH]), 2.5 * sigma + 1))
        edge_noise = noise * np.sqrt(2 / window)
        jitter = 0.35 + 2.5 * np.sqrt(sigma) * noise / level
        found = _find_edges(now, first, stop, window, max(0.2 * level, 1.5 * edge_noise), edges)
        filled, best = 0, np.inf
        for parent in range(count):
            old = olds[parent]
            if old[COST] > olds[leader, COST] + _MARGIN:
                continue
            then, usual = totals[int(old[SEEN])], old[LENGTH]
            for i in range(-1, found):
                if i >= 0 and edges[i, 1] < 0:
                    continue
                for j in range(-1, found):
                    if (j >= 0 and (edges[j, 1] > 0 or j < i)) or (i < 0 and j < 0):
                        continue
                    left = edges[i, 0] if i >= 0 else edges[j, 0] - usual
                    right = edges[j, 0] if j >= 0 else left + usual
                    length, step = right - left, (left + right - old[LEFT] - old[RIGHT]) / 2
                    if not 0.4 * usual - 2 < length < 2.2 * usual + 2 or abs(step) > max_step * (
                        old[MISSED] + 1
                    ):
                        continue
                    if old[MISSED] and abs(step) > (old[MISSED] + 1) * 1.5 * old[FASTEST] + usual:
                        continue  # whatever turns up that far away is another filament
                    inside = min(right, stop - 0.5) - max(left, first - 0.5)
                    light = _sum(now, left - sigma, right + sigma)
                    expected = old[LIGHT] * inside / length
                    if inside < 2 or light < max(0.35 * expected, 3 * noise * np.sqrt(inside)):
                        continue

                    height = old[LIGHT] / length
                    tolerance = np.hypot(steadiness * expected, noise * np.sqrt(inside + 2 * sigma))
                    tolerance = np.hypot(tolerance, 0.3 * jitter * height)
                    cost = _misfit(light - expected, tolerance)
                    cost = (
                        min(cost, 2.5) if light > expected else min(cost, 2.5 + 12 * (1 - light / expected))
                    )
                    cost += _misfit(length - usual, 0.035 * usual + 1.2 * jitter)
                    if (
                        abs(left - claimed[t, 0]) + abs(right - claimed[t, 1]) < 4 * sigma
                        and light < 1.5 * expected
                    ):
                        cost += UNSEEN  # there is light for only one of them
                    sharp = height * max(1 - 0.8 * sigma / window, 0.1) * min(length / window, 1)
                    for k, end in ((i, left), (j, right)):
                        if k >= 0:
                            excess = abs(edges[k, 1]) - sharp
                            misfit = _misfit(excess, np.hypot((0.06 + steadiness) * sharp, edge_noise))
                            cost += min(misfit, 3.0 if excess > 0 else 5.5)
                        elif first + 2 < end < stop - 3:
                            cost += _HIDDEN_END
                        else:
                            cost += 1
                    if old[COST] + cost - 1 > best + _MARGIN:
                        continue
                    cost += _motion_cost(old, step, jitter, usual)

                    # Ground that the filament has newly covered must have brightened.
                    low, high = (max(left, old[RIGHT]), right) if step > 0 else (left, min(right, old[LEFT]))
                    low, high = max(low, first), min(high, stop - 1)
                    if high - low > 2 * sigma:
                        gain = (_sum(now, low, high) - _sum(then, low, high)) / (high - low)
                        doubt = np.hypot(0.25 * height, noise * np.sqrt(2 / (high - low)))
                        cost += min(0.5 * (max(0.7 * height - gain, 0) / doubt) ** 2, 4.0)
                        if abs(step) > min(length, usual) and gain < 0.3 * height:
                            cost += UNSEEN * (max_gap + 1)  # a leap on to one that was already there

                    key = (i + 1) * (_MOST_EDGES + 1) + j + 1
                    row = _offer(beam, filled, old[COST] + cost, key)
                    if row < 0:
                        continue
                    filled, best, new = max(filled, row + 1), min(best, old[COST] + cost), beam[row]
                    new[COST], new[KEY], new[PARENT], new[SEEN] = old[COST] + cost, key, parent, t
                    new[LEFT], new[RIGHT], new[MISSED] = left, right, 0
                    new[LEFT_SEEN], new[RIGHT_SEEN] = i >= 0, j >= 0
                    new[LENGTH] = usual + (length - usual) * (0.8 if jitter < 0.04 * usual else 0.4)
                    change = min(max(light - expected, -2 * tolerance), tolerance)
                    new[LIGHT] = old[LIGHT] + (0.25 * change if light < expected + 4 * tolerance else 0)
                    speed = step / (old[MISSED] + 1)
                    new[MOVING] = 1 - 1 / (1 + (speed / (2 * jitter)) ** 4)
                    blend = new[MOVING] * (0.5 if speed * old[RUN] > 0 else 1)
                    new[RUN] = old[RUN] + blend * (speed - old[RUN])
                    new[FASTEST] = max(old[FASTEST], abs(speed))
            row = _offer(beam, filled, old[COST] + UNSEEN, -1 - parent)
            if row >= 0:
                filled = max(filled, row + 1)
                for k in range(_COLUMNS):
                    beam[row, k] = old[k]
                beam[row, COST] += UNSEEN
                beam[row, MISSED] += 1
                beam[row, KEY], beam[row, PARENT] = -1 - parent, parent
                beam[row, LEFT_SEEN], beam[row, RIGHT_SEEN] = 0, 0
        count, leader, done = filled, 0, n
        for row in range(count):
            if beam[row, COST] < beam[leader, COST]:
                leader = row
        if beam[leader, MISSED] > max_gap:
            break
    chain = np.empty((done + 1, _COLUMNS))
    for n in range(done, -1, -1):
        for k in range(_COLUMNS):
            chain[n, k] = beams[n, leader, k]
        leader = int(chain[n, PARENT])
    last = 0
    for n in range(done + 1):
        if chain[n, MISSED] > max_gap:
            break
        if not chain[n, MISSED]:
            last = n
    return chain[: last + 1]
