"""The centre and diameter of each round grain that the image resolves, from its edge.

An edge holds where a summit does not: for a backlit bead with a bright middle, and for beads that touch.
"""

import cv2
import numpy as np
from scipy.spatial import KDTree

from napari_saltation.core.imaging import values_at

RESOLVED_PX = 8.0
"""A sharp lens blurs by about 2 px, which widens a grain of this size by only 3%."""

_RAYS, _RAY_RADII, _RAY_STEPS = 24, (0.3, 1.8), 31  # A ray spans these multiples of the typical radius.
_LEAST_EDGE_SHARE = 0.4  # Of the steepest fall on most rays. Where another grain touches, there is none.
_ON_CIRCLE = 0.1  # In radii.
_LEAST_ON_CIRCLE, _LEAST_ON_OUTLINE = 0.45, 0.8  # Shares of the rays.
_MOST_ELONGATION = 1.7
_RECENTRINGS = 3
_SAME_GRAIN_RADII = 0.8

_ANGLES = np.linspace(0, 2 * np.pi, _RAYS, endpoint=False)
_DIRECTIONS = np.column_stack([np.sin(_ANGLES), np.cos(_ANGLES)])


def fit_outlines(grey: np.ndarray, places: np.ndarray, size: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For candidates at (N, 2) places: their centres, their diameters, and which of them repeat another.

    A grain with a round edge moves to that circle's centre. One whose edge cannot be followed has no diameter.
    """
    grey = cv2.GaussianBlur(grey, (0, 0), max(size / 24, 0.5))
    radii = np.linspace(*_RAY_RADII, _RAY_STEPS) * size / 2
    centres = places.astype(float)
    for _ in range(_RECENTRINGS):
        reach, found = _edges(grey, centres, radii)
        move, radius, on_circle = _circles(reach, found, size / 2)
        centres += move
    is_round = (on_circle >= _LEAST_ON_CIRCLE) & (np.linalg.norm(centres - places, axis=1) < radius)
    centres[~is_round] = places[~is_round]
    reach, found = _edges(grey, centres, radii)
    chords = np.sort(reach[:, : _RAYS // 2] + reach[:, _RAYS // 2 :], axis=1)
    whole = (found.mean(axis=1) >= _LEAST_ON_OUTLINE) & (chords[:, -2] < _MOST_ELONGATION * chords[:, 1])
    # A grain that is not quite round has the diameter of the disc of its area.
    equivalent = 2 * np.sqrt((found * reach**2).sum(axis=1) / np.maximum(found.sum(axis=1), 1))
    diameters = np.where(whole & (on_circle < _LEAST_ON_OUTLINE), equivalent, np.where(is_round, 2 * radius, np.nan))
    repeats = np.zeros(len(places), bool)
    for pair in KDTree(centres).query_pairs(_SAME_GRAIN_RADII * size / 2):
        worse, better = sorted(pair, key=lambda index: (is_round[index], on_circle[index], index))
        repeats[worse] |= is_round[better]
    return centres, diameters, repeats


def _edges(grey: np.ndarray, centres: np.ndarray, radii: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(N, rays) of the distance at which the grey first falls steeply, and of whether it does."""
    rays = values_at(grey, centres[:, None, None] + _DIRECTIONS[:, None] * radii[:, None])
    falls = rays[..., :-2] - rays[..., 2:]
    least = _LEAST_EDGE_SHARE * np.quantile(falls.max(axis=2), 0.75, axis=1)[:, None, None]
    before, here, after = falls[..., :-2], falls[..., 1:-1], falls[..., 2:]
    steep = (here > np.maximum(least, 0)) & (here >= before) & (here > after)
    first = steep.argmax(axis=2)[..., None]
    before, here, after = (np.take_along_axis(part, first, axis=2)[..., 0] for part in (before, here, after))
    found = steep.any(axis=2)
    between = np.divide(after - before, 2 * (2 * here - before - after), out=np.zeros_like(here), where=found)
    return radii[first[..., 0] + 2] + between * (radii[1] - radii[0]), found


def _circles(reach: np.ndarray, found: np.ndarray, typical: float) -> tuple[np.ndarray, ...]:
    """The move to the centre of the circle through most edge points, its radius, and the share of rays on it."""
    points = reach[..., None] * _DIRECTIONS
    move, radius = np.zeros((len(reach), 2)), np.full(len(reach), typical)
    for tolerance in np.geomspace(5, 1, 5) * _ON_CIRCLE * typical:
        outward = points - move[:, None]
        distance = np.linalg.norm(outward, axis=2) + 1e-9
        miss = distance - radius[:, None]
        weight = found / (1 + (miss / tolerance) ** 2) ** 2
        slopes = np.dstack([outward / distance[..., None], np.ones_like(miss)])
        weighted = (slopes * weight[..., None]).transpose(0, 2, 1)
        step = np.linalg.solve(weighted @ slopes + 0.1 * np.eye(3), weighted @ miss[..., None])[..., 0]
        move, radius = move + step[:, :2], radius + step[:, 2]
    miss = np.linalg.norm(points - move[:, None], axis=2) - radius[:, None]
    return move, radius, (found & (np.abs(miss) < _ON_CIRCLE * radius[:, None])).mean(axis=1)
