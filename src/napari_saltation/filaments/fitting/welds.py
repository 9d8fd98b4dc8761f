"""Find the pairs of tracks that are parts of one cargo: they touch, and they start, run and stop in step.

An uneven filament may be taken for several, and so may a folded tip, or a spot that saturates the camera.
"""

import math
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from napari_saltation.core.compiled import compiled
from napari_saltation.filaments.fitting.cargo import Cargo, median
from napari_saltation.filaments.fitting.layout import Layout
from napari_saltation.filaments.fitting.motion import Motion, step_cost, student
from napari_saltation.filaments.fitting.search import SURE

_WIDEST_GAP_SIGMAS = 4  # A dim stretch of a filament may lie between its parts.
_LEAST_ODDS = 12.0  # Two cargoes may share a run by chance, but hardly its start and its stop, and then another.
_MOST_ODDS_A_FRAME = 4.0
_SUDDEN_ODDS = 8.0  # A track that begins or ends on another, in plain view, is likelier a part of it.
_CREEP_SIGMAS = 12  # Parts whose steps are too short to show must keep their distance over this much travel.


class Weld(NamedTuple):
    """The `whole` that a `pair` of tracks make in some of their frames, and the log odds of that."""

    odds: float
    whole: Cargo
    pair: tuple[Cargo, Cargo]


def find_welds(layout: Layout, motion: Motion) -> list[Weld]:
    """The likeliest first. The wholes have no profile yet."""
    sudden = {cargo: layout.sudden_ends(cargo) for cargo in layout.cargoes}
    welds = []
    for a, b in combinations(layout.cargoes, 2):
        start, stop = max(a.start, b.start), min(a.stop, b.stop)
        if stop - start < 2:
            continue
        gaps = a.gaps_to(b)
        if not (touching := gaps < _WIDEST_GAP_SIGMAS * motion.sigma).any():
            continue
        first, second = a.between(start, stop), b.between(start, stop)
        steps = np.where(first.seen & second.seen, [first.middle, second.middle], np.nan)
        alone = layout.has_folds and bool(sudden[a] + sudden[b]) and _are_alone(first, second, touching, layout)
        born, gone = (_SUDDEN_ODDS * alone * (frame in sudden[a] + sudden[b]) for frame in (start, stop - 1))
        odds, begin, end = _in_step(np.diff(steps), touching, born, gone, motion)
        if stop - start > 0.6 * min(len(a.ends), len(b.ends)) and _creep_as_one(first, gaps):
            odds, begin, end = max(odds, _LEAST_ODDS), 0, stop - start
        if odds >= _LEAST_ODDS:
            welds.append(Weld(odds, _whole(*(part.between(start + begin, start + end) for part in (a, b))), (a, b)))
    return sorted(welds, key=lambda weld: -weld.odds)


def _are_alone(a: Cargo, b: Cargo, touching: np.ndarray, layout: Layout) -> bool:
    """Whether no third cargo is usually on them while they touch. In a crowd, tracks break for other reasons."""
    own = np.zeros((len(a.ends), layout.light.shape[1]), layout.cover.dtype)
    for part in (a, b):
        replace(part, start=0).cover(own, 1)
    shared = (own > 0) & (layout.cover[a.start : a.stop] > own)
    return bool(shared[touching].any(axis=1).mean() < 0.5)


def _creep_as_one(part: Cargo, gaps: np.ndarray) -> bool:
    gap, sigma = median(gaps), part.sigma
    travels = np.ptp(part.ends[:, 0]) >= _CREEP_SIGMAS * sigma
    return bool(travels and gap < _WIDEST_GAP_SIGMAS * sigma and (np.abs(gaps - gap) < sigma).mean() >= 0.75)


def _whole(a: Cargo, b: Cargo) -> Cargo:
    ends = np.column_stack([np.minimum(a.ends, b.ends)[:, 0], np.maximum(a.ends, b.ends)[:, 1]])
    level = np.full(len(ends), max(median(a.level), median(b.level), 0.3))
    return Cargo(a.start, ends, level, np.full(len(ends), SURE), a.sigma)


@compiled
def _in_step(
    steps: np.ndarray, touching: np.ndarray, born: float, gone: float, motion: Motion
) -> tuple[float, int, int]:
    """The highest log odds that two tracks move as one and not apart, and the rows from and up to which they do.

    `born` and `gone` are added if those rows include the first and the last.
    """
    best, rows, scale = 0.0, (0, 0), 1.4 * motion.jitter
    total, begin = (born, 0) if touching[0] else (0.0, 1)
    before_a = before_b = np.nan
    for t in range(1, len(touching)):
        a, b = steps[0, t - 1], steps[1, t - 1]
        # A pause that they share says nothing.
        if t > begin and not math.isnan(a) and max(abs(a), abs(b)) > 3 * motion.jitter:
            apart = min(step_cost(motion, before_a, 0.0, a, 1), step_cost(motion, before_b, 0.0, b, 1))
            odds = min(apart + math.log(0.37 / scale) - student(a - b, scale), _MOST_ODDS_A_FRAME)
            if min(abs(a), abs(b)) <= 3 * motion.jitter:
                odds = min(odds, 0.0)
            # A step that only one of them makes may be a fold, unless it is as long as those of a run.
            total += max(odds, -2 * ((a - b) / motion.speed) ** 2)
        if total < 0 or not touching[t]:
            total, begin = 0.0, t + (not touching[t])
        final = total + gone * (t == len(touching) - 1)
        if t > begin and final >= best:
            best, rows = final, (begin, t + 1)
        before_a, before_b = a, b
    return best, rows[0], rows[1]
