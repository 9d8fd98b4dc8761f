"""Part a track where one cargo left the view just as another came in, so that the two look like one that turned."""

import numpy as np

from napari_saltation.filaments.fitting.cargo import Cargo, Doubt, median
from napari_saltation.filaments.fitting.layout import Layout
from napari_saltation.filaments.fitting.motion import Motion
from napari_saltation.filaments.fitting.search import carried_on

_NEAR_STEPS = 5  # Farther from the edge than this, the way in and the way out make a track of their own.
_LAST_STEP = 1.5  # A cargo that is this many usual steps from the edge may be gone in the next frame.
_TURN_FRAMES = 3  # The way in and the way out may show this long before and after the turn.
_LOOK_FRAMES = 8
_DEEPEST_FOLD = 0.4  # As a share of the length. An end that comes back by less may only be unfolding.
_SUSPECT = 0.5  # The chance that a turn with signs of two cargoes is made of two, although they cannot be traced.


def part_at_edges(layout: Layout, motion: Motion) -> list[Doubt]:
    """Cut each suspect turn whose first part then leads out of the view, and whose second comes into it."""
    waiting, doubts = list(layout.cargoes), []
    while waiting:
        cargo = waiting.pop()
        for frame in _suspect_turns(cargo, layout, motion):
            if parts := _parted(cargo, frame, layout, motion):
                waiting.append(parts[1])
                break
            doubts.append(Doubt(frame, cargo.middle[frame - cargo.start], _SUSPECT))
    return doubts


def _parted(cargo: Cargo, frame: int, layout: Layout, motion: Motion) -> list[Cargo]:
    """Its two parts, which have then taken its place, or none."""
    for before, after in ((frame - 1, frame + 1), (frame, frame + 1), (frame - 2, frame + 3)):
        parts = [cargo.between(0, before), cargo.between(after, cargo.stop)]
        if not all(part.seen.any() for part in parts):
            continue
        layout.remove(cargo)
        layout.lay(parts[1])
        head = carried_on(parts[0], 1, layout.residual, layout.light, motion)
        layout.lift(parts[1])
        layout.add(head)
        tail = carried_on(parts[1], -1, layout.residual, layout.light, motion)
        rooms = (min(ends[0] - layout.view[0], layout.view[1] - ends[1]) for ends in (head.ends[-1], tail.ends[0]))
        if max(rooms) < _LAST_STEP * motion.speed:
            layout.add(tail)
            return [head, tail]
        layout.remove(head)
        layout.add(cargo)
    return []


def _suspect_turns(cargo: Cargo, layout: Layout, motion: Motion) -> list[int]:
    """The frames at which it turns back from an edge, and something says that it is then another cargo."""
    rows = np.flatnonzero(cargo.seen)
    steps = np.diff(cargo.middle[rows])
    runs = np.flatnonzero(np.abs(steps) > max(3 * motion.jitter, 0.4 * motion.speed))
    frames = []
    for turn in np.flatnonzero(np.diff(np.sign(steps[runs]))):
        side = int(steps[runs[turn]] > 0)
        first, last = int(rows[runs[turn]]), int(rows[runs[turn + 1] + 1])
        room = ((layout.view[side] - cargo.ends[first : last + 1, side]) * (2 * side - 1)).min()
        # Two filaments can be taken for one only while the edge hides their lengths.
        if room > (_NEAR_STEPS * motion.speed if cargo.is_spot else 0):
            continue
        back = ((cargo.middle[last] - cargo.middle[last:]) * (2 * side - 1)).max()
        if not cargo.is_spot and back < _DEEPEST_FOLD * cargo.length:
            continue
        part = cargo.between(cargo.start + first - _TURN_FRAMES, cargo.start + last + _TURN_FRAMES + 1)
        # Each of these signs is 1 where it is just plain.
        stray_light = 2 * _light_beyond(part, layout.residual, layout.view[side]) / median(cargo.level[rows] + 0.1)
        signs = np.maximum(stray_light + 1.2 * ~part.seen, [_change_at(cargo, frame, motion) for frame in part.frames])
        if signs.max() > 1:
            frames.append(round(np.average(part.frames, weights=signs * (signs > 0.8 * signs.max()))))
        elif cargo.is_spot and last - first < _TURN_FRAMES + 2 and room < 2 * motion.speed:
            frames.append(cargo.start + (first + last + 1) // 2)  # A cargo seldom turns without a pause.
    return frames


def _light_beyond(part: Cargo, residual: np.ndarray, edge: int) -> np.ndarray:
    """In each frame, the brightest light between its midpoint and the edge that neither cargo nor noise explains."""
    places = np.rint(np.linspace(part.middle, edge, 30, axis=1)).astype(int).clip(0, residual.shape[1] - 1)
    light = np.nan_to_num(residual[part.frames[:, None], places])
    return ((light[:, 2:] + light[:, 1:-1] + light[:, :-2]) / 3 - 2).max(axis=1).clip(0)


def _change_at(cargo: Cargo, frame: int, motion: Motion) -> float:
    """Its lasting change of brightness there, in units of twice its flicker."""
    parts = cargo.between(frame - _LOOK_FRAMES, frame), cargo.between(frame, frame + _LOOK_FRAMES)
    if min(part.seen.sum() for part in parts) < 3:
        return 0.0
    before, after = (np.log(part.level[part.seen] + 0.1).mean() for part in parts)
    return abs(after - before) / (2 * motion.flicker)
