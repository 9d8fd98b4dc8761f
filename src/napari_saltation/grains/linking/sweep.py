"""One pass through the frames, in either direction, that decides every link afresh.

A head is a track up to the frame in hand. A tail is a detection in that frame together with all that the
pass before, which ran the other way, had linked to it. So from the second pass on, a link must suit the
position and velocity on both of its sides, and a track's start is found by running into it from behind.
"""

from math import log, sqrt
from typing import NamedTuple

import numpy as np

from napari_saltation.compiled import compiled
from napari_saltation.grains.linking.assign import assign
from napari_saltation.grains.linking.kalman import (
    ESTIMATE_SIZE,
    POSITION,
    POSITION_VAR,
    VELOCITY,
    Motion,
    begin,
    load,
    noise,
    observe,
    predict,
    store,
)
from napari_saltation.grains.linking.odds import ESTABLISHED, Floor, agreement, bounces, height, youth
from napari_saltation.grains.linking.points import Points, first_at
from napari_saltation.grains.linking.seeds import find_seeds

OPTIONS = 4  # the best detections kept for each head
GATE, GATE_AFTER_GAP = 14.0, 6.0  # standard deviations
FIRST_MISS, NEXT_MISS, ANY_MISS = 2.0, 0.25, 0.05  # minus the log-odds of going unseen; hidden costs the last
LONGEST_SEED = 6  # frames that a track's first three detections may span


class Pass(NamedTuple):
    """For each detection, its track as far as there."""

    before: np.ndarray  # the detection before it in the pass's direction, or -1
    length: np.ndarray
    estimates: np.ndarray
    taken: np.ndarray  # whether its track has gone on


class Heads(NamedTuple):
    """The tracks that may yet go on."""

    rows: np.ndarray  # each one's last detection
    misses: np.ndarray  # frames since then in which it was not hidden behind another grain
    ahead: np.ndarray  # its prediction for the frame in hand
    covers: np.ndarray  # the detection too close to that prediction to tell apart, or -1
    leftmost: np.ndarray  # the first detection that is not too far left of the prediction
    reach: np.ndarray  # how far from it, in y and x, to look


@compiled
def _out_of_sight(motion: Motion, floor: Floor, y: float, x: float) -> float:
    """How far a point is under the bed or outside the view."""
    top, left, bottom, right = motion.box
    return max(-height(floor, y, x), top - y, left - x, y - bottom, x - right)


@compiled
def _look_ahead(
    points: Points,
    low: int,
    high: int,
    motion: Motion,
    floor: Floor,
    longest_gap: int,
    now: Pass,
    heads: Heads,
    alive: int,
) -> tuple[int, np.ndarray]:
    """Predict, and drop the heads that have ended. Returns how many are left, and each detection's blend.

    A detection that two tracks run into lies between their grains; its blend is that error's variance.
    """
    frame, ys, xs, _, _ = points
    _, length, estimates, taken = now
    rows, misses, ahead, covers, leftmost, reach = heads
    claims, blend_var, kept = np.zeros(high - low, np.int64), np.zeros(high - low), 0
    for slot in range(alive):
        head = rows[slot]
        dt = frame[low] - frame[head]
        if taken[head] or abs(dt) > 1 + min(longest_gap, 2 + 2 * length[head]):
            continue
        guess = predict(motion, load(estimates, head), dt)
        y, x, unrest = guess
        spread2 = unrest * (y[POSITION_VAR] + x[POSITION_VAR])
        if abs(dt) > 1 and _out_of_sight(motion, floor, y[POSITION], x[POSITION]) > sqrt(spread2):
            continue
        store(ahead, kept, guess)
        gate = GATE if abs(dt) == 1 and length[head] > 1 else GATE_AFTER_GAP
        reach[kept, 0] = motion.resolution + gate * sqrt(unrest * (y[POSITION_VAR] + noise(motion, 1.0, y[VELOCITY])))
        reach[kept, 1] = motion.resolution + gate * sqrt(unrest * (x[POSITION_VAR] + noise(motion, 1.0, x[VELOCITY])))
        row = first_at(xs, low, high, x[POSITION] - reach[kept, 1])
        rows[kept], misses[kept], leftmost[kept] = head, misses[slot], row
        closest, least2 = -1, motion.resolution**2
        if length[head] >= ESTABLISHED and spread2 < least2:
            while row < high and xs[row] < x[POSITION] + motion.resolution:
                distance2 = (ys[row] - y[POSITION]) ** 2 + (xs[row] - x[POSITION]) ** 2
                closest, least2 = (row - low, distance2) if distance2 < least2 else (closest, least2)
                row += 1
        covers[kept] = closest
        if closest >= 0:
            claims[closest] += 1
            blend_var[closest] = max(blend_var[closest], least2 / 2)
        kept += 1
    for target in range(high - low):
        blend_var[target] *= claims[target] > 1
    return kept, blend_var


@compiled
def _choose(
    points: Points,
    low: int,
    high: int,
    motion: Motion,
    floor: Floor,
    now: Pass,
    last: Pass,
    heads: Heads,
    alive: int,
    blend_var: np.ndarray,
) -> np.ndarray:
    """The head that takes each detection, or -1. A gain is the log-odds against both being other grains."""
    frame, ys, xs, _, starts = points
    rows, misses, ahead, covers, leftmost, reach = heads
    length, informed = now.length, len(last.before) > 0
    _, tail_length, tails, _ = last if informed else now
    options, gains = np.empty((alive, OPTIONS), np.int64), np.empty((alive, OPTIONS))
    counts = np.zeros(alive, np.int64)
    going_on = -log(motion.turnover**2 * len(ys) / (len(starts) - 1) / motion.area)
    since, until = frame[low] - frame[0], frame[-1] - frame[low]
    for slot in range(alive):
        head, guess = rows[slot], load(ahead, slot)
        if length[head] == 1 and not informed:
            continue
        y, x, _ = guess
        dt = frame[low] - frame[head]
        behind, beyond = (since, until) if dt > 0 else (until, since)
        odds = going_on - youth(length[head], behind) - ANY_MISS * (abs(dt) - 1)
        if misses[slot]:
            odds -= FIRST_MISS + NEXT_MISS * misses[slot]
        hidden = covers[slot] >= 0 and blend_var[covers[slot]] > 0
        misses[slot] += not hidden
        reach_y, reach_x = reach[slot, 0], reach[slot, 1]
        for row in range(leftmost[slot], high):
            if xs[row] > x[POSITION] + reach_x:
                break
            if abs(ys[row] - y[POSITION]) > reach_y:
                continue
            tail = load(tails, row)
            gain = odds - youth(tail_length[row], beyond + 1) + agreement(motion, guess, tail, blend_var[row - low])
            if gain <= 0 or bounces(motion, floor, guess, tail, dt):
                continue
            place = counts[slot]
            if place == OPTIONS:
                place = 0
                for other in range(1, OPTIONS):
                    if gains[slot, other] < gains[slot, place]:
                        place = other
                if gains[slot, place] >= gain:
                    continue
            else:
                counts[slot] += 1
            options[slot, place], gains[slot, place] = row - low, gain
    return assign(options, gains, counts, high - low)


@compiled
def sweep(
    points: Points,
    motion: Motion,
    floor: Floor,
    longest_gap: int,
    way: int,
    last: Pass,
    now: Pass,
    heads: Heads,
) -> None:
    """Fill `now`, going forward (`way` 1) or backward (-1). The first pass is forward, with `last` empty."""
    frame, ys, xs, faintness, starts = points
    before, length, estimates, taken = now
    rows, misses, ahead = heads.rows, heads.misses, heads.ahead
    frames = len(starts) - 1
    alive = frames - frames  # a literal 0 would have the callees compiled twice
    for step in range(frames):
        index = step if way > 0 else frames - 1 - step
        low, high = starts[index], starts[index + 1]
        for row in range(low, high):
            store(estimates, row, begin(motion, (ys[row], xs[row], faintness[row])))
            before[row], length[row], taken[row] = -1, 1, False
        alive, blend_var = _look_ahead(points, low, high, motion, floor, longest_gap, now, heads, alive)
        owners = _choose(points, low, high, motion, floor, now, last, heads, alive, blend_var)
        for row in range(low, high):
            slot = owners[row - low]
            if slot >= 0:
                seen = ys[row], xs[row], faintness[row]
                store(estimates, row, observe(motion, load(ahead, slot), seen, blend_var[row - low])[0])
                before[row], length[row], taken[rows[slot]] = rows[slot], length[rows[slot]] + 1, True
            rows[alive], misses[alive] = row, 0
            alive += 1

        if len(last.before) or index < 2 or frame[low] - frame[starts[index - 2]] > min(2 + longest_gap, LONGEST_SEED):
            continue
        steps = find_seeds(points, index, motion, length, taken)
        for pair in range(len(steps)):
            head, row = steps[pair, 0], steps[pair, 1]
            guess = predict(motion, load(estimates, head), frame[row] - frame[head])
            store(estimates, row, observe(motion, guess, (ys[row], xs[row], faintness[row]), 0.0)[0])
            before[row], length[row], taken[head] = head, length[head] + 1, True


def connect(points: Points, motion: Motion, floor: Floor, longest_gap: int, passes: int) -> np.ndarray:
    """The row before each detection in its track, or -1. `passes` is odd, so the last runs forward."""

    def blank(rows: int) -> Pass:
        return Pass(
            np.empty(rows, np.int64),
            np.empty(rows, np.int64),
            np.empty((rows, ESTIMATE_SIZE)),
            np.empty(rows, bool),
        )

    count = len(points.y)
    rows, misses, covers, leftmost = np.empty((4, count), np.int64)
    heads = Heads(rows, misses, np.empty((count, ESTIMATE_SIZE)), covers, leftmost, np.empty((count, 2)))
    last, results = blank(0), (blank(count), blank(count))
    for turn in range(passes):
        sweep(points, motion, floor, longest_gap, -1 if turn % 2 else 1, last, results[turn % 2], heads)
        last = results[turn % 2]
    return last.before


@compiled
def number_tracks(before: np.ndarray) -> np.ndarray:
    """A track number for each detection, in order of first appearance. Of two successors, the first stays."""
    track, followed, count = np.empty(len(before), np.int64), np.zeros(len(before), np.bool_), 0
    for row in range(len(before)):
        if before[row] < 0 or followed[before[row]]:
            track[row] = count
            count += 1
        else:
            track[row], followed[before[row]] = track[before[row]], True
    return track
