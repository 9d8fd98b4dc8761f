"""One pass through the frames, in either direction, that decides every link afresh.

A head is a track up to the frame in hand. A tail is a detection in that frame together with all that the
pass before, which ran the other way, had linked to it. So from the second pass on, a link must suit the
position and velocity on both of its sides, and a track's start is found by running into it from behind.
"""

from math import log, sqrt
from typing import NamedTuple

import numpy as np

from napari_saltation.core.bed import Surface, height_above
from napari_saltation.core.compiled import compiled, inner
from napari_saltation.grains.linking.assign import Auction, assign, empty_auction
from napari_saltation.grains.linking.initiation import Unassigned, initiate_tracks
from napari_saltation.grains.linking.kalman import (
    ESTIMATE_SIZE,
    POSITION,
    POSITION_VAR,
    VELOCITY,
    Estimate,
    Motion,
    begin,
    load,
    measurement_noise,
    observe,
    predict,
    store,
)
from napari_saltation.grains.linking.odds import ESTABLISHED, agreement, bounces, clutter_log_odds
from napari_saltation.grains.linking.points import Points, first_at

PASSES = 3  # It is odd, so that the last pass runs forward.
OPTIONS = 4  # Each head bids for at most this many detections.
GATE, GATE_AFTER_GAP = 14.0, 6.0  # In standard deviations. The first is wide because the errors have heavy tails.
# These are negative log-odds. A grain is seen in about nine frames of ten, and one that has dimmed stays dim for a
# while. A frame in which it is hidden behind another grain costs only the last.
FIRST_MISS, NEXT_MISS, ANY_MISS = 2.0, 0.25, 0.05
LONGEST_INITIATION = 6  # A track's first three detections may span this many frames.


class Histories(NamedTuple):
    """For each detection, its track as far as there. Ahead of the frame in hand, these are still the tails."""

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


class Blends(NamedTuple):
    """A detection that two tracks run into lies between their grains. For each one of the frame in hand:"""

    claims: np.ndarray  # how many tracks run into it
    variance: np.ndarray  # of the error that this adds


@inner
def _out_of_sight(motion: Motion, surface: Surface, y: float, x: float, frame: float) -> float:
    """How far a point is under the bed or outside the view."""
    top, left, bottom, right = motion.box
    return max(-height_above(surface, y, x, frame), top - y, left - x, y - bottom, x - right)


@inner
def _look_ahead(
    points: Points,
    low: int,
    high: int,
    motion: Motion,
    surface: Surface,
    longest_gap: int,
    histories: Histories,
    heads: Heads,
    alive: int,
    blends: Blends,
) -> int:
    """Predict, find the blends, and drop the heads that have ended. Returns how many are left."""
    frame, time, ys, xs, _, _ = points
    _, length, estimates, taken = histories
    rows, misses, ahead, covers, leftmost, reach = heads
    (claims, blend_var), kept = blends, 0
    for target in range(high - low):
        claims[target], blend_var[target] = 0, 0.0
    for slot in range(alive):
        head = rows[slot]
        dt, unseen = time[low] - time[head], abs(frame[low] - frame[head]) - 1
        if taken[head] or unseen > min(longest_gap, 2 + 2 * length[head]) or abs(dt) > longest_gap + 1.5:
            continue
        guess = predict(motion, load(estimates, head), dt)
        y, x, variance_scale = guess
        spread2 = variance_scale * (y[POSITION_VAR] + x[POSITION_VAR])
        if unseen > 0 and _out_of_sight(motion, surface, y[POSITION], x[POSITION], frame[low]) > sqrt(spread2):
            continue
        store(ahead, kept, guess)
        gate = GATE if unseen == 0 and length[head] > 1 else GATE_AFTER_GAP
        reach[kept, 0] = motion.resolution + gate * sqrt(
            variance_scale * (y[POSITION_VAR] + measurement_noise(motion, 1.0, y[VELOCITY]))
        )
        reach[kept, 1] = motion.resolution + gate * sqrt(
            variance_scale * (x[POSITION_VAR] + measurement_noise(motion, 1.0, x[VELOCITY]))
        )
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
    return kept


@inner
def _choose(
    points: Points,
    low: int,
    high: int,
    motion: Motion,
    surface: Surface,
    histories: Histories,
    informed: bool,
    heads: Heads,
    alive: int,
    blend_var: np.ndarray,
    auction: Auction,
) -> None:
    """Auction the detections to the heads. A gain is the log-odds against both being other grains."""
    frame, _, ys, xs, _, starts = points
    rows, misses, ahead, covers, leftmost, reach = heads
    _, length, tails, _ = histories
    options, gains, counts, _, _ = auction
    going_on = -log(motion.turnover**2 * len(ys) / (len(starts) - 1) / motion.area)
    since, until = frame[low] - frame[0], frame[-1] - frame[low]
    for slot in range(alive):
        head, guess, counts[slot] = rows[slot], load(ahead, slot), 0
        if length[head] == 1 and not informed:
            continue
        y, x, _ = guess
        dt = frame[low] - frame[head]
        behind, beyond = (since, until) if dt > 0 else (until, since)
        odds = going_on - clutter_log_odds(motion, length[head], behind) - ANY_MISS * (abs(dt) - 1)
        if misses[slot]:
            odds -= FIRST_MISS + NEXT_MISS * misses[slot]
        hidden = covers[slot] >= 0 and blend_var[covers[slot]] > 0
        misses[slot] += not hidden
        reach_y, reach_x = reach[slot, 0], reach[slot, 1]
        # Among many false points, most of the work is saved by never trying two lone ones that cannot gain.
        shortest = 1
        if length[head] == 1:
            ideal = begin(motion, (y[POSITION], x[POSITION], 1.0))
            shortest += odds - clutter_log_odds(motion, 1, beyond + 1) + agreement(motion, guess, ideal, 0.0) <= 0
        for row in range(leftmost[slot], high):
            if xs[row] > x[POSITION] + reach_x:
                break
            if abs(ys[row] - y[POSITION]) > reach_y or length[row] < shortest:
                continue
            tail = load(tails, row)
            gain = (
                odds
                - clutter_log_odds(motion, length[row], beyond + 1)
                + agreement(motion, guess, tail, blend_var[row - low])
            )
            if gain <= 0 or bounces(motion, surface, guess, tail, dt, frame[low]):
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
    assign(auction, alive, high - low)


@inner
def _start(points: Points, motion: Motion, histories: Histories, row: int) -> None:
    store(histories.estimates, row, begin(motion, (points.y[row], points.x[row], points.faintness[row])))
    histories.before[row], histories.length[row], histories.taken[row] = -1, 1, False


@inner
def _extend(
    points: Points, motion: Motion, histories: Histories, row: int, head: int, guess: Estimate, blend_var: float
) -> None:
    before, length, estimates, taken = histories
    store(estimates, row, observe(motion, guess, (points.y[row], points.x[row], points.faintness[row]), blend_var)[0])
    before[row], length[row], taken[row], taken[head] = head, length[head] + 1, False, True


@compiled
def _run_pass(
    points: Points,
    motion: Motion,
    surface: Surface,
    longest_gap: int,
    turn: int,
    histories: Histories,
    heads: Heads,
    blends: Blends,
    unassigned: Unassigned,
    auction: Auction,
) -> None:
    """Go forward on even turns, and backward on odd ones."""
    frame, starts = points.frame, points.starts
    before, length, estimates, taken = histories
    frames, alive = len(starts) - 1, 0
    for step in range(frames):
        index = frames - 1 - step if turn % 2 else step
        low, high = starts[index], starts[index + 1]
        if turn == 0:
            for row in range(low, high):
                _start(points, motion, histories, row)
        alive = _look_ahead(points, low, high, motion, surface, longest_gap, histories, heads, alive, blends)
        _choose(points, low, high, motion, surface, histories, turn > 0, heads, alive, blends.variance, auction)
        for row in range(low, high):
            slot = auction.owner[row - low]
            if slot >= 0:
                guess = load(heads.ahead, slot)
                _extend(points, motion, histories, row, heads.rows[slot], guess, blends.variance[row - low])
            else:
                _start(points, motion, histories, row)
            heads.rows[alive], heads.misses[alive] = row, 0
            alive += 1

        if turn > 0 or index < 2 or frame[low] - frame[starts[index - 2]] > min(2 + longest_gap, LONGEST_INITIATION):
            continue
        initiate_tracks(points, index, motion, before, taken, unassigned, auction)
        for row in range(starts[index - 1], high):
            head = before[row]
            if head >= 0 and length[row] == 1:
                guess = predict(motion, load(estimates, head), points.time[row] - points.time[head])
                _extend(points, motion, histories, row, head, guess, 0.0)


def connect(points: Points, motion: Motion, surface: Surface, longest_gap: int, passes: int = PASSES) -> np.ndarray:
    """The row before each detection in its track, or -1."""
    count = len(points.y)

    def whole() -> np.ndarray:
        return np.empty(count, np.int64)

    def real(*shape: int) -> np.ndarray:
        return np.empty((count, *shape))

    histories = Histories(whole(), whole(), real(ESTIMATE_SIZE), np.empty(count, bool))
    heads = Heads(whole(), whole(), real(ESTIMATE_SIZE), whole(), whole(), real(2))
    room = Blends(whole(), real()), Unassigned(whole(), real(), real(), whole()), empty_auction(count, OPTIONS)
    for turn in range(passes):
        _run_pass(points, motion, surface, longest_gap, turn, histories, heads, *room)
    return histories.before


def number_tracks(before: np.ndarray) -> np.ndarray:
    """A track number for each detection, in order of first appearance. Of two successors, the first stays."""
    track = np.empty_like(before)
    _number(before, track, np.zeros(len(before), bool))
    return track


@compiled
def _number(before: np.ndarray, track: np.ndarray, followed: np.ndarray) -> None:
    count = 0
    for row in range(len(before)):
        if before[row] < 0 or followed[before[row]]:
            track[row] = count
            count += 1
        else:
            track[row], followed[before[row]] = track[before[row]], True
