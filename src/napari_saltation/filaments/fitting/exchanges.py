"""Decide who is who after each meeting, by exchanging the later parts of two tracks where that fits better.

A cargo that is fitted alone cannot leave a wrong assignment, since the right light is taken. Two together can.
"""

import math
from collections.abc import Iterator

import numpy as np

from napari_saltation.core.compiled import compiled
from napari_saltation.filaments.fitting.cargo import Cargo, median
from napari_saltation.filaments.fitting.motion import Motion, has_left, next_heading, step_cost, stretch_cost, student
from napari_saltation.filaments.fitting.search import SURE

_TRACK_COST = 18.0  # The negative log-likelihood that one cargo vanishes and another appears, in plain view.
_MEMORY = 30  # A cargo's brightness and length are compared over this many frames on each side of a meeting.
_INDEPENDENT = 0.35  # Its flicker and folding last some frames, so each frame counts as this share of a sample.
_MOST_PASSES = 6


def untangle(cargoes: list[Cargo], motion: Motion, view: tuple[int, int], gap: int) -> list[Cargo]:
    """Make each exchange that lowers the cost. The new cargoes have no profile yet."""
    cargoes, lenient = list(cargoes), _lenient(motion)
    for _ in range(_MOST_PASSES):
        offers = [(gain, frame, a, b) for a, b, gains in _meetings(cargoes, motion, view, gap) for frame, gain in gains]
        changed: set[Cargo] = set()
        for _, frame, a, b in sorted((offer for offer in offers if offer[0] > 0.5), key=lambda offer: -offer[0]):
            if not changed & {a, b}:
                changed |= {a, b}
                cargoes += filter(None, (_joined(a, b, frame), _joined(b, a, frame)))
        for cargo in [cargo for cargo in cargoes if cargo not in changed]:
            if frame := _best_cut(_table(cargo), lenient):
                changed.add(cargo)
                cargoes += filter(None, (_joined(cargo, None, frame), _joined(None, cargo, frame)))
        if not changed:
            break
        cargoes = [cargo for cargo in cargoes if cargo not in changed]
    return cargoes


def welded(a: Cargo, b: Cargo) -> Cargo | None:
    """One uneven filament from two parts that travel end to end, or None if they do not."""
    start, stop = max(a.start, b.start), min(a.stop, b.stop)
    if stop - start < 0.6 * min(len(a.ends), len(b.ends)):
        return None
    first, second = (cargo.ends[start - cargo.start : stop - cargo.start] for cargo in (a, b))
    between = np.maximum(first[:, 0] - second[:, 1], second[:, 0] - first[:, 1])
    if not -3 * a.sigma < (gap := median(between)) < 4 * a.sigma or np.ptp(first[:, 0]) < 12 * a.sigma:
        return None
    if (np.abs(between - gap) < a.sigma).mean() < 0.75:
        return None
    ends = np.column_stack([np.minimum(first, second)[:, 0], np.maximum(first, second)[:, 1]])
    level = np.full(len(ends), median(a.level[a.seen]))
    return Cargo(start, ends, level, np.where(np.abs(between - gap) < a.sigma, SURE, np.nan), a.sigma)


def without_rebounds(cargo: Cargo, motion: Motion, view: tuple[int, int]) -> list[Cargo]:
    """A spot that seems to bounce back at the edge of the view is one that left and another that came in."""
    if not cargo.is_spot or len(cargo.ends) < 5:
        return [cargo]
    middle = cargo.middle
    before, after = middle[2:-2] - middle[:-4], middle[4:] - middle[2:-2]
    ahead = middle[2:-2] + 2 * before
    leaving = ((ahead < view[0]) | (ahead > view[1])) & (np.minimum(np.abs(before), np.abs(after)) > 0.5 * motion.speed)
    turns = np.flatnonzero(leaving & (before * after < 0))
    if not len(turns):
        return [cargo]
    frame = cargo.start + int(turns[0]) + 3
    parts = [part for part in (_joined(cargo, None, frame), _joined(None, cargo, frame)) if part]
    for part in parts:
        part.length, part.profile = cargo.length, cargo.profile
    return [*parts[:-1], *without_rebounds(parts[-1], motion, view)] if len(parts) > 1 else [cargo]


def doubts(cargoes: list[Cargo], motion: Motion, view: tuple[int, int], gap: int) -> dict[Cargo, np.ndarray]:
    """For each row of each cargo, the chance that it became another between the row before and this one."""
    chances = {cargo: np.zeros(len(cargo.ends)) for cargo in cargoes}
    for a, b, gains in _meetings(cargoes, motion, view, gap):
        for frame, gain in gains:
            for cargo in (a, b):
                if cargo.start < frame < cargo.stop:
                    row = frame - cargo.start
                    chances[cargo][row] = max(chances[cargo][row], 1 / (1 + math.exp(min(-gain / 2, 50))))
    return chances


def _lenient(motion: Motion) -> Motion:
    """Brightness tells two cargoes apart, but a change of it alone ends no track, since cargo drifts out of focus."""
    return motion._replace(flicker=1.0)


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
    if not len(rows):
        return None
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
    return elapsed <= gap + 1 and abs(move) <= motion.reach * (1 + elapsed) / 2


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
    cost, step, heading, last = _TRACK_COST, np.nan, 0.0, head[0] if len(head) else tail[0]
    for k in range(count):
        row = head[k] if k < len(head) else tail[k - len(head)]
        cost += _INDEPENDENT * student(math.log(row[3] + 1e-3) - level, motion.flicker)
        cost += _INDEPENDENT * student(row[2] - row[1] - length, 1.3 * motion.folding * length + 2 * motion.jitter)
        if k:
            elapsed = int(row[0] - last[0])
            before, step = step, (row[1] + row[2] - last[1] - last[2]) / 2 / elapsed
            cost += step_cost(motion, before, heading, step, elapsed) + 0.5 * (elapsed - 1)
            cost += stretch_cost(motion, last[2] - last[1], row[2] - row[1])
            heading = next_heading(motion, heading, step)
        last = row
    return cost
