"""Decide who is who after each meeting, by exchanging the later parts of two tracks where that fits better.

A cargo that is fitted alone cannot leave a wrong assignment, since the right light is taken. Two together can.
"""

import math
from collections.abc import Iterator

import numpy as np
from scipy.ndimage import median_filter
from scipy.special import expit

from napari_saltation.core.compiled import compiled, inner
from napari_saltation.filaments.fitting.cargo import SPOT_SIGMAS, Cargo, Doubt
from napari_saltation.filaments.fitting.layout import Layout
from napari_saltation.filaments.fitting.motion import (
    INDEPENDENT,
    Motion,
    has_left,
    next_heading,
    step_cost,
    stretch_cost,
    student,
)
from napari_saltation.filaments.fitting.search import LONGEST_COVER, SURE

_TRACK_COST = 18.0  # The negative log-likelihood that one cargo vanishes and another appears, in plain view.
_MEMORY = 30  # A cargo's brightness and length are compared over this many frames on each side of a meeting.
_MOST_PASSES = 6
_MOSTLY_COVERED = 0.6
_PACE_FRAMES = 5
_HOP_FRAMES, _HOP_SIGMAS = 3, 1.5  # Two spots that are nearer than this show as one.
_LEAP_STEPS = 2.5  # A move may differ from what its pace would give by this many usual steps.


def untangle(cargoes: list[Cargo], motion: Motion, view: tuple[int, int], gap: int) -> list[Cargo]:
    """Make each exchange that lowers the cost. The new cargoes have no profile yet."""
    cargoes, lenient = [part for cargo in cargoes for part in without_leaps(cargo, motion)], _lenient(motion)
    for _ in range(_MOST_PASSES):
        offers = [(gain, frame, a, b) for a, b, gains in _meetings(cargoes, motion, view, gap) for frame, gain in gains]
        changed: set[Cargo] = set()
        for _, frame, a, b in sorted((offer for offer in offers if offer[0] > 0.5), key=lambda offer: -offer[0]):
            if not changed & {a, b}:
                changed |= {a, b}
                cargoes += filter(None, (_joined(a, b, frame), _joined(b, a, frame)))
        for cargo in cargoes:  # The parts are added to the list, and may be cut again.
            if cargo not in changed and (frame := _best_cut(_table(cargo), lenient)):
                changed.add(cargo)
                cargoes += filter(None, (_joined(cargo, None, frame), _joined(None, cargo, frame)))
        if not changed:
            break
        cargoes = [cargo for cargo in cargoes if cargo not in changed]
    return cargoes


def without_leaps(cargo: Cargo, motion: Motion) -> list[Cargo]:
    """Its parts between the places where it leaps to other light. New parts have no profile yet."""
    rows = _table(cargo)
    parts = np.split(rows, _leaps(rows, motion))
    return [cargo] if len(parts) == 1 else [_cargo_of(part, cargo.sigma) for part in parts]


def without_hops(cargo: Cargo, motion: Motion) -> list[Cargo]:
    """The same for a spot among cargoes that creep. Its track slides to other light over a few frames, which are lost.

    That happens where one spot fades as another appears beside it, as the comets on growing microtubules do.
    """
    if motion.speed > motion.sigma or not cargo.is_spot:
        return [cargo]
    rows = _table(cargo)
    frames, places, index = rows[:, 0], median_filter(rows[:, 1], 3, mode="nearest"), np.arange(len(rows))
    hops = np.zeros(len(rows) - 1, bool)
    for span in range(1, _HOP_FRAMES + 1):
        first, last = index[:-span], index[span:]
        sides = (np.maximum(first - _PACE_FRAMES, 0), first), (last, np.minimum(last + _PACE_FRAMES, index[-1]))
        paces = [(places[b] - places[a]) / np.maximum(frames[b] - frames[a], _HOP_FRAMES) for a, b in sides]
        reach = 1.5 * (frames[last] - frames[first]) * np.array([*paces, np.zeros(len(first))])
        move = places[last] - places[first]
        excess = np.maximum(move - reach.max(axis=0), reach.min(axis=0) - move)
        for k in np.flatnonzero(excess > max(_HOP_SIGMAS * motion.sigma, 4 * motion.jitter)):
            hops[k : k + span] |= not hops[k : k + span].any()
    parts = [part for part in np.split(rows, np.flatnonzero(hops) + 1) if len(part) > 1]
    return [_cargo_of(part, cargo.sigma) for part in parts] if hops.any() else [cargo]


def without_relays(cargoes: list[Cargo], motion: Motion, view: tuple[int, int]) -> list[Cargo]:
    """Join two tracks where one begins on the other, and they lie together until that one ends."""
    done: list[Cargo] = []
    for tail in sorted(cargoes, key=lambda cargo: cargo.start):
        done.append(tail)
        for head in done:
            if head.start < tail.start < head.stop < tail.stop:
                first, second = head.ends[tail.start - head.start :], tail.ends[: head.stop - tail.start]
                inside = view[0] + motion.reach < first.min() and first.max() < view[1] - motion.reach
                if inside and np.abs(first - second).mean() < 1.5 * motion.sigma:
                    done[-1] = _joined(head, tail, (tail.start + head.stop) // 2) or tail
                    done.remove(head)
                    break
    return done


def without_breaks(layout: Layout, motion: Motion) -> list[Cargo]:
    """Join each track that ends in plain view to one of its length that takes up where it left off."""
    done: list[Cargo] = []
    for tail in sorted(layout.cargoes, key=lambda cargo: cargo.start):
        heads = [head for head in done if _takes_up(head, tail, layout, motion)]
        if heads:
            done.remove(head := max(heads, key=lambda head: head.stop))
            tail = _joined(head, tail, tail.start) or tail
        done.append(tail)
    return done


def _takes_up(head: Cargo, tail: Cargo, layout: Layout, motion: Motion) -> bool:
    """Whether the two are parted only by one odd step, or by a stay under other cargoes."""
    unseen, moves = tail.start - head.stop, tail.ends[0] - head.ends[-1]
    if not 0 <= unseen <= LONGEST_COVER or np.ptp(moves) > 2 * tail.sigma:
        return False
    if head.stop - 1 not in layout.sudden_ends(head) or tail.start not in layout.sudden_ends(tail):
        return False
    if unseen == 0:
        # A spot's long step may be a leap to other light. But a row or two are no track, and only a click keeps them.
        is_scrap = min(len(head.ends), len(tail.ends)) <= 2
        return bool(
            abs(moves).max() < max(motion.reach * is_scrap, (tail.ends[0, 1] - tail.ends[0, 0]) * (not tail.is_spot))
        )
    frames = np.arange(head.stop, tail.start)
    places = np.rint(np.linspace(head.middle[-1], tail.middle[0], unseen)).astype(int).clip(*layout.view)
    return bool(abs(moves).max() < motion.reach and (layout.cover[frames, places] > 0).mean() > _MOSTLY_COVERED)


def near_exchanges(cargoes: list[Cargo], motion: Motion, view: tuple[int, int], gap: int) -> list[Doubt]:
    """The doubt that each exchange leaves which was not made. Two need not touch for that."""
    return [
        Doubt(frame, cargo.ends[frame - cargo.start].mean(), float(expit(gain / 2)))
        for a, b, gains in _meetings(cargoes, motion, view, gap)
        for frame, gain in gains
        for cargo in (a, b)
        if cargo.start < frame < cargo.stop
    ]


def _lenient(motion: Motion) -> Motion:
    """Looks tell two cargoes apart, but end few tracks: a cargo drifts out of focus, and a dim tip is misplaced."""
    return motion._replace(flicker=1.0, folding=max(motion.folding, 0.1))


def track_cost(cargo: Cargo, motion: Motion) -> float:
    """The negative log-likelihood of its steps, its stretching and its flicker."""
    table = _table(cargo)
    return _cost(table, table[:0], motion)


def _table(cargo: Cargo) -> np.ndarray:
    """Rows of frame, low end, high end, level and score, for the frames in which it was seen."""
    return np.column_stack([cargo.frames, cargo.ends, cargo.level, cargo.score])[cargo.seen]


def _meetings(
    cargoes: list[Cargo], motion: Motion, view: tuple[int, int], gap: int
) -> Iterator[tuple[Cargo, Cargo, list[tuple[int, float]]]]:
    """Each pair that comes within reach, with the best frame of each meeting and what an exchange there would gain."""
    tables = [_table(cargo) for cargo in cargoes]
    boxes = np.array([(c.start, c.ends.min(), c.stop + gap, c.ends.max() + motion.reach) for c in cargoes])
    for i, a in enumerate(cargoes):
        near = (boxes[:i, :2] <= boxes[i, 2:]).all(axis=1) & (boxes[:i, 2:] >= boxes[i, :2]).all(axis=1)
        for j in np.flatnonzero(near):
            if gains := _gains(
                tables[i],
                tables[j],
                motion if a.start < cargoes[j].stop and cargoes[j].start < a.stop else _lenient(motion),
                view,
                gap,
            ):
                yield a, cargoes[j], gains


def _joined(head: Cargo | None, tail: Cargo | None, frame: int) -> Cargo | None:
    first, second = (_table(cargo) if cargo else np.empty((0, 5)) for cargo in (head, tail))
    sigma = max(cargo.sigma for cargo in (head, tail) if cargo)
    rows = np.concatenate([first[first[:, 0] < frame], second[second[:, 0] >= frame]])
    return _cargo_of(rows, sigma) if len(rows) else None


def _cargo_of(rows: np.ndarray, sigma: float) -> Cargo:
    seen = rows[:, 0].astype(int)
    frames = np.arange(seen[0], seen[-1] + 1)
    level, score = np.zeros(len(frames)), np.full(len(frames), np.nan)
    level[seen - seen[0]], score[seen - seen[0]] = rows[:, 3], rows[:, 4]
    ends = np.column_stack([np.interp(frames, seen, rows[:, end]) for end in (1, 2)])
    return Cargo(int(seen[0]), ends, level, score, sigma)


@compiled
def _gains(a: np.ndarray, b: np.ndarray, motion: Motion, view: tuple[int, int], gap: int) -> list[tuple[int, float]]:
    gains, i, j, last = [(0, 0.0)][:0], 0, 0, -9
    while i < len(a) or j < len(b):
        frame = int(min(a[i, 0] if i < len(a) else np.inf, b[j, 0] if j < len(b) else np.inf))
        heads, tails = (
            (a[max(i - _MEMORY, 0) : i], b[max(j - _MEMORY, 0) : j]),
            (a[i : i + _MEMORY], b[j : j + _MEMORY]),
        )
        linked = (i > 0 and j < len(b)) or (j > 0 and i < len(a))
        if (
            linked
            and _may_join(heads[0], tails[1], motion, view, gap)
            and _may_join(heads[1], tails[0], motion, view, gap)
        ):
            gain = _cost(heads[0], tails[0], motion) + _cost(heads[1], tails[1], motion)
            gain -= _cost(heads[0], tails[1], motion) + _cost(heads[1], tails[0], motion)
            if frame > last + 2:
                gains.append((frame, gain))
            elif gain > gains[-1][1]:
                gains[-1] = (frame, gain)
            last = frame
        i, j = i + (i < len(a) and a[i, 0] == frame), j + (j < len(b) and b[j, 0] == frame)
    return gains


@compiled
def _best_cut(track: np.ndarray, motion: Motion) -> int:
    """The frame at which a track most plainly becomes another cargo, or 0 if it never does."""
    best, frame = 0.5, 0
    for i in range(1, len(track)):
        head, tail = track[max(i - _MEMORY, 0) : i], track[i : i + _MEMORY]
        stretch = abs(tail[0, 2] - tail[0, 1] - head[-1, 2] + head[-1, 1])
        if (
            stretch > 4 * motion.jitter
            or tail[0, 0] > head[-1, 0] + 1
            or abs(tail[0, 1] - head[-1, 1]) > 2 * motion.speed
        ):
            gain = _cost(head, tail, motion) - _cost(head, tail[:0], motion) - _cost(head[:0], tail, motion)
            if gain > best:
                best, frame = gain, int(tail[0, 0])
    return frame


@compiled
def _may_join(head: np.ndarray, tail: np.ndarray, motion: Motion, view: tuple[int, int], gap: int) -> bool:
    if not len(head) or not len(tail):
        return True
    elapsed, move = tail[0, 0] - head[-1, 0], (tail[0, 1] + tail[0, 2] - head[-1, 1] - head[-1, 2]) / 2
    if len(head) > 1 and len(tail) > 1:
        before, after = (head[-1, 1] - head[-2, 1]) / (head[-1, 0] - head[-2, 0]), tail[1, 1] - tail[0, 1]
        if has_left(motion, view, (head[-1, 1] + head[-1, 2]) / 2, before, after):
            return False
    return elapsed <= gap + 1 and abs(move) <= motion.reach * (1 + elapsed) / 2 and not _is_leap(head, tail, motion)


@compiled
def _leaps(track: np.ndarray, motion: Motion) -> list[int]:
    return [i for i in range(1, len(track)) if _is_leap(track[:i], track[i:], motion)]


@inner
def _is_leap(head: np.ndarray, tail: np.ndarray, motion: Motion) -> bool:
    """Whether neither a pause nor the pace of either part gets it from the one to the other."""
    elapsed, move = tail[0, 0] - head[-1, 0], (tail[0, 1] + tail[0, 2] - head[-1, 1] - head[-1, 2]) / 2
    least = most = 0.0
    for part in (head[-_PACE_FRAMES:], tail[:_PACE_FRAMES]):
        way, frames = 0.0, 0
        for k in range(1, len(part)):
            if part[k, 0] == part[k - 1, 0] + 1:  # A step across a gap may itself be a leap.
                way, frames = way + part[k, 1] - part[k - 1, 1], frames + 1
        reach = 1.5 * elapsed * way / max(frames, 2)
        least, most = min(least, reach), max(most, reach)
    if len(head) > 1 and head[-1, 0] == head[-2, 0] + 1:  # It may have just set off.
        reach = min(elapsed, 2) * (head[-1, 1] - head[-2, 1])
        least, most = min(least, reach), max(most, reach)
    length = min(head[-1, 2] - head[-1, 1], tail[0, 2] - tail[0, 1])
    slack = _LEAP_STEPS * motion.speed + length * (length > SPOT_SIGMAS * motion.sigma)
    return not least - slack < move < most + slack


@compiled
def _cost(head: np.ndarray, tail: np.ndarray, motion: Motion) -> float:
    """The negative log-likelihood of one track made of these two parts."""
    count = len(head) + len(tail)
    if count == 0:
        return 0.0
    level = length = 0.0
    for k in range(count):
        row = head[k] if k < len(head) else tail[k - len(head)]
        level, length = level + math.log(row[3] + 1e-3) / count, length + (row[2] - row[1]) / count
    # A part of very few rows can be given up, at the price of their evidence.
    cost, step, heading = min(_TRACK_COST, count * SURE / 2), np.nan, 0.0
    last = head[0] if len(head) else tail[0]
    for k in range(count):
        row = head[k] if k < len(head) else tail[k - len(head)]
        cost += INDEPENDENT * student(math.log(row[3] + 1e-3) - level, motion.flicker)
        cost += INDEPENDENT * student(row[2] - row[1] - length, 1.3 * motion.folding * length + 2 * motion.jitter)
        if k:
            elapsed = int(row[0] - last[0])
            before, step = step, (row[1] + row[2] - last[1] - last[2]) / 2 / elapsed
            cost += step_cost(motion, before, heading, step, elapsed) + 0.5 * (elapsed - 1)
            cost += stretch_cost(motion, last[2] - last[1], row[2] - row[1])
            heading = next_heading(motion, heading, step)
        last = row
    return cost
