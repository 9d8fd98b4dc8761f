"""Trace a ridge from a point on it, straight through crossings and across gaps, by beam search."""

import cv2
import numpy as np

from napari_saltation.core.compiled import compiled
from napari_saltation.core.imaging import value_at
from napari_saltation.filaments import polylines

_TURNS = (0.0, 0.07, -0.07, 0.18, -0.18, 0.38, -0.38, 0.65, -0.65)  # radians a step
_BEAM, _MARGIN, _SLOTS = 96, 2.2, 4096


def crest_map(strength: np.ndarray, sigma: float) -> np.ndarray:
    """Near 1 on every crest and falling to its sides, so that a bright ridge cannot lure the trace away."""
    size = 2 * round(1.5 * sigma) + 1
    strength = np.maximum(strength, np.float32(1e-30))
    return np.square(strength / cv2.dilate(strength, np.ones((size, size), np.uint8)))


def trace(
    reward: np.ndarray,
    start: np.ndarray,
    direction: np.ndarray,
    sigma: float,
    *,
    stiffness: float,
    gap_px: float,
    longest_px: float,
) -> np.ndarray:
    """The curve through `start`, about along `direction`, that gathers the most reward for its bending."""
    step = max(1.5 * sigma, 1.5)
    limits = step, float(stiffness), int(gap_px / step) + 1, int(longest_px / step) + 2
    heading = float(np.arctan2(*direction))
    ahead = _search(reward, start[0], start[1], heading, 1.6, np.empty((0, 4)), *limits)
    if len(ahead) > 3:
        heading = float(np.arctan2(*(ahead[3, :2] - ahead[0, :2])))
    behind = _search(reward, start[0], start[1], heading + np.pi, 0.4, ahead, *limits)
    line = np.concatenate([behind[:0:-1, :2], ahead[:, :2]])
    return line if len(line) > 1 else start + np.outer([-0.5, 0.5], polylines.unit(direction))


@compiled
def _search(
    reward: np.ndarray,
    y: float,
    x: float,
    heading: float,
    doubt: float,
    taken: np.ndarray,
    step: float,
    stiffness: float,
    patience: int,
    most: int,
) -> np.ndarray:
    """Rows of (y, x, heading, score) from the start to where the score is highest."""
    states = np.empty((most, _BEAM, 4))
    parents = np.empty((most, _BEAM), np.int32)
    count = 0
    for turn in np.arange(-doubt, doubt + 0.01, 0.2):
        _put(states[0], count, y, x, heading + turn, -0.5 * abs(turn))
        count += 1
    offers, sources = np.empty((_BEAM * len(_TURNS), 4)), np.empty(_BEAM * len(_TURNS), np.int32)
    stamps, holders = np.zeros(_SLOTS, np.int32), np.zeros(_SLOTS, np.int32)
    record, record_at, record_state = 0.0, 0, count // 2
    for n in range(1, most):
        offered, best, leader = 0, -np.inf, 0
        for i in range(count):
            for turn in _TURNS:
                angle = states[n - 1, i, 2] + turn
                score = states[n - 1, i, 3] - stiffness * turn * turn
                if score + 1 < best - _MARGIN:
                    break
                y, x = states[n - 1, i, 0] + step * np.sin(angle), states[n - 1, i, 1] + step * np.cos(angle)
                score += value_at(reward, y, x)
                if score < best - _MARGIN:
                    continue
                # Of the offers that reach one place with one heading, only the best can matter.
                slot = (int(1.5 * y / step) * 331 + int(1.5 * x / step) * 19 + int(7 * angle + 999)) % _SLOTS
                if stamps[slot] != n:
                    stamps[slot], holders[slot] = n, offered
                    offered += 1
                elif offers[holders[slot], 3] >= score:
                    continue
                _put(offers, holders[slot], y, x, angle, score)
                sources[holders[slot]] = i
                if score > best:
                    best, leader = score, holders[slot]
        y, x = offers[leader, 0], offers[leader, 1]
        margin, count = _MARGIN, _BEAM
        while count >= _BEAM and margin > 1e-3:
            margin *= 0.8
            count = 0
            for i in range(offered):
                count += offers[i, 3] > best - margin
        _put(states[n], 0, y, x, offers[leader, 2], best)
        parents[n, 0], count = sources[leader], 1
        for i in range(offered):
            # On a ridge, a rival that has gone far down another branch is dropped.
            astray = best > record and np.hypot(offers[i, 0] - y, offers[i, 1] - x) > 8 * step
            if i != leader and offers[i, 3] > best - margin and count < _BEAM and not astray:
                _put(states[n], count, offers[i, 0], offers[i, 1], offers[i, 2], offers[i, 3])
                parents[n, count] = sources[i]
                count += 1
        if best > record:
            record, record_at, record_state = best, n, 0
        if n - record_at > patience or not (0 < y < reward.shape[0] - 1 and 0 < x < reward.shape[1] - 1):
            break
        if n > 12 and _retraces(states[: n - 12, 0], states[n, 0], 0.7 * step):
            break
    path = np.empty((record_at + 1, 4))
    for n in range(record_at, -1, -1):
        state = states[n, record_state]
        _put(path, n, state[0], state[1], state[2], state[3])
        record_state = parents[n, record_state]
    last = 0
    for n in range(1, len(path)):
        if n > 4 and (_retraces(path[: n - 4], path[n], step) or _retraces(taken, path[n], step)):
            break
        if path[n, 3] > path[last, 3]:
            last = n
    return path[: last + 1]


@compiled
def _put(rows: np.ndarray, row: int, y: float, x: float, heading: float, score: float) -> None:
    rows[row, 0], rows[row, 1], rows[row, 2], rows[row, 3] = y, x, heading, score


@compiled
def _retraces(path: np.ndarray, state: np.ndarray, reach: float) -> bool:
    """Whether the state runs along the path, in either direction. Crossing it, as in a loop, is allowed."""
    for i in range(len(path)):
        near = (path[i, 0] - state[0]) ** 2 + (path[i, 1] - state[1]) ** 2 < reach**2
        if near and abs(np.sin(path[i, 2] - state[2])) < 0.45:
            return True
    return False
