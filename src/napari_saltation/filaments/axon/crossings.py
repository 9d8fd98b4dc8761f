"""Where two axons cross at a shallow angle, their paths run together and each kymograph holds both their light."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import find_objects, gaussian_filter1d, label
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from napari_saltation.filaments import polylines

NEAR_SIGMAS = 4.0  # Ridges that are closer than this pull at each other's crests, and share their light.
_ARM_SIGMAS = 16.0  # An axon's heading on either side of a crossing is judged over this length.
_SWERVE_SIGMAS = 6.0  # A trace that strayed on to the other axon takes this long to settle on its own again.
_LONGEST_CROSSING_SIGMAS = 110.0  # This is a crossing at 4 degrees. Axons that keep together for longer are a bundle.
_GLANCE_PX = 16  # Points this far apart show that most pairs of paths never meet.
_BRIDGE_STIFFNESS = 1e3
_POOLED_SIGMAS = 2.0  # The share of each axon is pooled over about this distance along it.


@dataclass(frozen=True, eq=False)
class Crossing:
    """The `places` of a path that another axon is near, and that axon's nearest point to each."""

    places: slice
    points: np.ndarray


def crossings_of(paths: list[np.ndarray], sigma: float) -> list[tuple[Crossing, ...]]:
    """Those of each path with the others."""
    return [
        tuple(
            Crossing(places, paths[other][theirs])
            for other in np.flatnonzero(near).tolist()
            for places, theirs in _meetings(path, paths[other], sigma)
        )
        for path, near in zip(paths, polylines.may_meet(paths, NEAR_SIGMAS * sigma), strict=True)
    ]


def _meetings(a: np.ndarray, b: np.ndarray, sigma: float) -> Iterator[tuple[slice, np.ndarray]]:
    """Each stretch of `a` that `b` joins and leaves again, and the place on `b` that is nearest to each place of it."""
    near, arm = NEAR_SIGMAS * sigma, round(_ARM_SIGMAS * sigma)
    if cdist(a[::_GLANCE_PX], b[::_GLANCE_PX]).min() > near + _GLANCE_PX:
        return
    distance, places = KDTree(b).query(a, distance_upper_bound=near)
    for (stretch,) in find_objects(label(distance < near)[0]):
        theirs = places[stretch]
        has_arms = min(stretch.start, len(a) - stretch.stop, theirs.min(), len(b) - 1 - theirs.max()) >= arm
        # A steep crossing misleads no trace, and what passes there shows only as a spot that rests.
        is_shallow = 2 * near < abs(theirs[-1] - theirs[0]) < _LONGEST_CROSSING_SIGMAS * sigma
        if has_arms and is_shallow and distance[stretch].min() < near / 2:
            yield stretch, theirs


def uncrossed(paths: list[np.ndarray], sigma: float) -> list[np.ndarray]:
    """The paths, each running smoothly through its crossings and leaving them on the arm that bends it least."""
    paths, arm, swerve = list(paths), round(_ARM_SIGMAS * sigma), round(_SWERVE_SIGMAS * sigma)
    for i, j in np.argwhere(np.triu(polylines.may_meet(paths, NEAR_SIGMAS * sigma))).tolist():
        mended = 0
        # Mending one crossing renumbers the places, so the next is looked for afresh.
        while mended < len(meetings := list(_meetings(paths[i], paths[j], sigma))):
            (stretch, theirs), mended = meetings[mended], mended + 1
            own = paths[i][: stretch.start - swerve], paths[i][stretch.stop + swerve :]
            other = paths[j][: theirs.min() - swerve], paths[j][theirs.max() + 1 + swerve :]
            if theirs[0] > theirs[-1]:
                other = other[1][::-1], other[0][::-1]
            choices = [
                (_bridged(own[0], first[1], arm), _bridged(other[0], second[1], arm))
                for first, second in ((own, other), (other, own))
            ]
            (paths[i], _), (paths[j], _) = min(choices, key=lambda pair: pair[0][1] + pair[1][1])
    return [polylines.forwards(path) for path in paths]


def _bridged(before: np.ndarray, after: np.ndarray, arm: int) -> tuple[np.ndarray, float]:
    """One path of the two parts with the smoothest curve between them, and that curve's bending energy."""
    gap = max(round(np.hypot(*(after[0] - before[-1]))) - 1, 0)
    points = np.concatenate([before[-arm:], np.zeros((gap, 2)), after[:arm]])
    known = np.r_[np.ones(len(before[-arm:])), np.zeros(gap), np.ones(len(after[:arm]))]
    bridge = polylines.smooth(points, known, _BRIDGE_STIFFNESS, 2)
    path = np.concatenate([before[:-arm], bridge, after[arm:]])
    return polylines.points_at(path, np.arange(polylines.arc_lengths(path)[-1])), np.square(np.diff(bridge, 2, 0)).sum()


def foreign_light(own: np.ndarray, other: np.ndarray, leak: np.ndarray, sigma: float) -> np.ndarray:
    """How much of the light that was read on a path at a crossing is the other axon's.

    Each axon shows on the other's path with the weight `leak`, which gives two equations for their light. These
    fail where the axons coincide, so the share of each is carried in from the places on either side.
    """
    own, other = np.nan_to_num(own), np.nan_to_num(other)
    both = (own + other) / (1 + leak)
    lit = np.maximum(gaussian_filter1d(both, sigma), 0)
    excess, weight = gaussian_filter1d([lit * (own - other), lit**2 * (1 - leak)], _POOLED_SIGMAS * sigma)
    return leak * both * (1 - np.clip(excess / np.maximum(weight, 1e-30), -1, 1)) / 2
