"""Settle each meeting: follow both cargoes through it at once, as they are and with their later parts exchanged.

Fitted one at a time, the first takes light that is the second's, and their steps then say little about who is who.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from napari_saltation.filaments.fitting.cargo import Cargo, Doubt, median
from napari_saltation.filaments.fitting.layout import Layout
from napari_saltation.filaments.fitting.motion import Motion, student
from napari_saltation.filaments.fitting.pair_search import BEAM, COST, LEVEL, MIDDLE, SIZE, best_path, place_pair
from napari_saltation.filaments.fitting.search import MISFIT, SURE

_TOUCHING_SIGMAS = 2.0  # Ends that are nearer than this share their light.
_APART_FRAMES = 3  # Two that part for fewer frames are still in the same meeting.
_HEADING_FRAMES = 50  # The steps on each side of a meeting that show where a cargo was going.
_LOOK_FRAMES = 12  # The frames in the clear that show its length and brightness.
_LASTING = 0.3  # The share of the variance of these that does not average out over frames.
_UNLIKE = 20.0  # An exchange is not tried if looks alone are against it by these log odds.
_CORRELATED = 2.0  # Misfit is smooth, so it counts for more than noise of the same size.
_DIMMEST = 0.25  # Below this share of its usual level, a cargo is unseen.


class Meeting(NamedTuple):
    """Two cargoes that touch from frame `start` up to `stop`."""

    start: int
    stop: int
    pair: tuple[Cargo, Cargo]


class _Passage(NamedTuple):
    """What goes into a meeting as `head` and comes out as `tail`."""

    head: Cargo
    tail: Cargo
    model: Cargo  # The one of the two whose profile is better known.
    expected: np.ndarray  # Its length and level in each frame of the meeting.
    cost: float  # The negative log-likelihood of its change of looks.


def settle_meetings(layout: Layout, motion: Motion, tick: Callable[[], None]) -> list[Doubt]:
    """In order of time, so that a cargo is known before it meets the next. Returns the doubts that remain."""
    waiting = [each for i, cargo in enumerate(layout.cargoes) for each in _meetings_of(cargo, layout.cargoes[:i])]
    waiting.sort(key=lambda meeting: -meeting.start)
    clear, doubts = {cargo: layout.is_clear(cargo) for cargo in layout.cargoes}, []
    while waiting:
        tick()
        start, stop, (a, b) = meeting = waiting.pop()
        shared = _SharedLight(meeting, layout, motion)
        kept, exchanged = (
            [_passage(meeting, head, tail, clear, motion) for head, tail in ((a, first), (b, second))]
            for first, second in ((a, b), (b, a))
        )
        parts, cost = shared.follow(kept)
        margin = sum(passage.cost for passage in exchanged) - sum(passage.cost for passage in kept)
        if margin < _UNLIKE and start > min(a.start, b.start) and stop < max(a.stop, b.stop):
            other_parts, other_cost = shared.follow(exchanged)
            if (margin := other_cost - cost) < -0.5:
                parts = other_parts
            chance, row = float(expit(-abs(margin) / 2)), (stop - start) // 2
            doubts += [Doubt(start + row, part.middle[row], chance) for part in parts]
        if margin < -0.5:
            others = [cargo for cargo in layout.cargoes if cargo not in (a, b)]
            new = [_through(passage, part) for passage, part in zip(exchanged, parts, strict=True)]
            layout.become(others + new)
            clear |= {cargo: layout.is_clear(cargo) for cargo in new}
            waiting = [later for later in waiting if not {a, b} & {*later.pair}]
            waiting += [later for cargo in new for later in _meetings_of(cargo, others) if later.start > start]
            waiting += [later for later in _meetings_of(new[0], new[1:]) if later.start >= stop]
            waiting.sort(key=lambda meeting: -meeting.start)
        else:
            for old, part in zip(shared.parts, parts, strict=True):
                layout.lift(old)
                old.ends[:], old.level[:], old.score[:] = part.ends, part.level, part.score
                layout.lay(old)
    return doubts


def _meetings_of(cargo: Cargo, others: list[Cargo]) -> list[Meeting]:
    found = []
    for other in others:
        start, stop = max(cargo.start, other.start), min(cargo.stop, other.stop)
        if stop - start < 2:
            continue
        a, b = (each.ends[start - each.start : stop - each.start] for each in (cargo, other))
        touching = np.maximum(a[:, 0] - b[:, 1], b[:, 0] - a[:, 1]) < _TOUCHING_SIGMAS * cargo.sigma
        touching[1:] |= np.diff(a[:, 0] > b[:, 0])
        if len(frames := start + np.flatnonzero(touching)):
            for run in np.split(frames, np.flatnonzero(np.diff(frames) > _APART_FRAMES) + 1):
                found.append(Meeting(max(int(run[0]) - 1, start), min(int(run[-1]) + 2, stop), (cargo, other)))
    return found


def _passage(meeting: Meeting, head: Cargo, tail: Cargo, clear: dict[Cargo, np.ndarray], motion: Motion) -> _Passage:
    first, last = meeting.start - head.start, meeting.stop - 1 - tail.start
    before = np.flatnonzero(clear[head][: first + 1])[-_LOOK_FRAMES:]
    after = np.flatnonzero(clear[tail][last:])[:_LOOK_FRAMES] + last
    looks = [_look(head, before), _look(tail, after)]
    scatter = np.sqrt(_LASTING + 2 / max(min(len(before), len(after)), 1))
    (length, level), (new_length, new_level) = looks
    cost = student(new_length - length, scatter * (motion.folding * length + motion.jitter))
    cost += student(np.log(new_level / level), scatter * motion.flicker)
    if not len(before) or not len(after):
        # What is never clear on one side is known by its other side. The tail may even have no rows of its own.
        looks, cost = [looks[len(after) > 0]] * 2, cost / 4
    expected = np.linspace(looks[0], looks[1], meeting.stop - meeting.start)
    return _Passage(head, tail, head if len(before) >= len(after) else tail, expected, 2 * cost)


def _look(cargo: Cargo, rows: np.ndarray) -> np.ndarray:
    """Its length and its level in these rows, or in all if there are none."""
    rows = rows if len(rows) else np.flatnonzero(cargo.seen)
    return np.array([median(cargo.ends[rows, 1] - cargo.ends[rows, 0]), max(median(cargo.level[rows]), 0.3)])


def _through(passage: _Passage, part: Cargo) -> Cargo:
    """One cargo of the head, its `part` within the meeting, and the tail."""
    pieces = passage.head.between(0, part.start), part, passage.tail.between(part.stop, passage.tail.stop)
    ends, level, score = (
        np.concatenate(each) for each in zip(*((p.ends, p.level, p.score) for p in pieces), strict=True)
    )
    return replace(part, start=passage.head.start, ends=ends, level=level, score=score)


class _SharedLight:
    """The light of a meeting's two cargoes, cut out of the kymograph round them and weighted by its noise."""

    def __init__(self, meeting: Meeting, layout: Layout, motion: Motion) -> None:
        self._meeting, self._motion = meeting, motion
        self.parts = a, b = [cargo.between(meeting.start, meeting.stop) for cargo in meeting.pair]
        self._ends = np.stack([a.ends, b.ends], axis=1)
        self._starts = np.rint(self._ends.min(axis=(1, 2)) - a.pad).astype(np.int64)
        stops = np.rint(self._ends.max(axis=(1, 2)) + a.pad).astype(np.int64)
        places = self._starts[:, None] + np.arange((stops - self._starts).max())
        at = a.frames[:, None], places.clip(*layout.view)
        shown = (at[1] == places) & (places < stops[:, None]) & ~np.isnan(layout.light[at])
        own = np.where(shown, layout.residual[at], 0)
        misfit = np.square(own).sum(axis=1, keepdims=True) / np.maximum(shown.sum(axis=1, keepdims=True), 1)
        for part in self.parts:
            replace(part, start=0, ends=part.ends - self._starts[:, None]).shine(own, 1)
        others = np.where(shown, layout.light[at] - own, 0)
        self._weights = shown / np.sqrt(1 + _CORRELATED * np.maximum(misfit - 1, 0) + (MISFIT * others) ** 2)
        self._own = own * self._weights

    def follow(self, passages: list[_Passage]) -> tuple[list[Cargo], float]:
        """The likeliest way through for the two, and its negative log-likelihood."""
        start, stop, _ = self._meeting
        first, within = start - _HEADING_FRAMES, slice(_HEADING_FRAMES, -_HEADING_FRAMES)
        placings = np.full((stop + _HEADING_FRAMES - first, BEAM, COST + 1), np.inf)
        placings[:, 0, :COST], placings[:, 0, COST] = np.nan, 0
        # Before and after the meeting there is one placing to a frame, which the path must take.
        for k, (head, tail, *_) in enumerate(passages):
            for part in (head.between(first, start), tail.between(stop, stop + _HEADING_FRAMES)):
                placings[part.frames - first, 0, MIDDLE + k] = part.middle
                placings[part.frames - first, 0, SIZE + k] = part.ends[:, 1] - part.ends[:, 0]
        a, b = (each.model.shape for each in passages)
        expected = np.array([passage.expected for passage in passages])
        place_pair(self._own, self._weights, self._starts, self._ends, a, b, expected, self._motion, placings[within])
        path, cost = best_path(placings, self._motion)
        chosen, parts = placings[np.arange(len(path)), path][within], []
        for k, passage in enumerate(passages):
            ends = chosen[:, MIDDLE + k, None] + chosen[:, SIZE + k, None] * np.array([-0.5, 0.5])
            level = chosen[:, LEVEL + k].clip(0)
            seen = (level > _DIMMEST * expected[k, :, 1]) | (level == level.max())
            score = np.where(seen, np.minimum(level**2 / 2, SURE), np.nan)
            parts.append(replace(passage.model, start=start, ends=ends, level=level, score=score))
        return parts, cost + sum(passage.cost for passage in passages)
