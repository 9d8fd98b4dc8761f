"""Fit a few overlapping spots to the pixels together, by Gauss-Newton steps on their posterior.

A spot is a round Gaussian that is smeared along its grain's motion. Its parameters are y, x, flux and σ.
"""

from math import exp, pi, sqrt
from typing import NamedTuple

import numpy as np

from napari_saltation.core.compiled import inlined, inner, shared
from napari_saltation.grains.refit.lanes import alike, lane, lanes, plus_product, read, times, write

Y, X, FLUX, SIGMA = range(4)
LARGEST_GROUP = 8
"""The most spots that are fitted together. The cost of a step grows with its cube."""

_REACH_SIGMAS = 2.9  # Beyond this a spot has under 2% of its peak.
_SMEAR_STEP_SIGMAS = 1.6  # Gaussians this far apart add up to an even streak.
_UNFITTED_ERROR = 0.5  # A spot that is only predicted may miss its light in a pixel by this share.
_MOST_STEPS = 6
_LONGEST_STEP_SIGMAS = 0.7  # The linearised model holds about this far.
_SETTLED = 2.0  # A step that lowers χ² by less than this is within the noise.


class Spots(NamedTuple):
    """A row for each spot. The first four are (N, 4), with a column for each parameter."""

    value: np.ndarray
    prior: np.ndarray
    prior_var: np.ndarray
    variance: np.ndarray
    smear: np.ndarray
    """(N, 2) of how far the grain moves during the exposure."""


class Canvas(NamedTuple):
    """A frame less all the spots so far, and room for the work on one group."""

    residual: np.ndarray
    weight: np.ndarray
    """One over each pixel's variance. It is negative where the camera clipped, and the pixel is only a lower bound."""
    boxes: np.ndarray
    slopes: np.ndarray
    """For each spot of the group and each pixel of its box, the light's derivative by each parameter."""
    profiles: np.ndarray
    normal: np.ndarray
    step: np.ndarray


def blank_canvas(residual: np.ndarray, weight: np.ndarray, widest: int) -> Canvas:
    """`widest` is the side, in pixels, to which a spot's box is cut."""
    size = 4 * LARGEST_GROUP
    slopes = np.empty((LARGEST_GROUP, widest, widest, 4), np.float32)
    boxes, profiles = np.zeros((LARGEST_GROUP, 4), np.int64), np.empty((2, widest, 4), np.float32)
    return Canvas(residual, weight, boxes, slopes, profiles, np.empty((size, size)), np.empty((2, size)))


@inner
def weight_of(weight: np.float32, residual: np.float32) -> np.float32:
    return abs(weight) if weight > 0 or residual > 0 else np.float32(0)


@inner
def spot_reach(sigma: float, smear: float) -> float:
    """How far a spot's light goes from its centre, along one axis."""
    return _REACH_SIGMAS * sigma + 0.4 * abs(smear)


@shared
def draw(spots: Spots, spot: int, canvas: Canvas, slot: int) -> None:
    """Work out a spot's box and slopes, and keep them in this slot."""
    value, smear, boxes, slopes, profiles = spots.value, spots.smear, canvas.boxes, canvas.slopes, canvas.profiles
    flux, sigma, side = np.float32(value[spot, FLUX]), value[spot, SIGMA], slopes.shape[1]
    for axis in range(2):
        reach = min(spot_reach(sigma, smear[spot, axis]), side / 2 - 1)
        boxes[slot, axis] = min(max(int(value[spot, axis] - reach + 1), 0), canvas.residual.shape[axis])
        boxes[slot, 2 + axis] = min(max(int(value[spot, axis] + reach + 1), 0), canvas.residual.shape[axis])
    parts = int(sqrt(smear[spot, 0] ** 2 + smear[spot, 1] ** 2) / (_SMEAR_STEP_SIGMAS * sigma)) + 1
    for part in range(parts):
        for axis in range(2):
            stride = smear[spot, axis] / parts
            precision = 1 / (sigma**2 + stride**2 / 12)
            offset = boxes[slot, axis] - value[spot, axis] - (part - (parts - 1) / 2) * stride
            # Along a row of pixels, each value of a Gaussian follows from the last by two products.
            level = exp(-0.5 * precision * offset**2) * sqrt(precision / (2 * pi * parts))
            ratio, bend = exp(-precision * (offset + 0.5)), exp(-precision)
            for i in range(boxes[slot, 2 + axis] - boxes[slot, axis]):
                pull = (offset + i) * precision
                by_sigma = level * sigma * (pull * pull - precision)
                # The slopes are products of a row's lanes and a column's, and σ's has one more term.
                by_y, by_x = (level * pull, level) if axis == Y else (level, level * pull)
                write(profiles, axis * side + i, lanes(by_y, by_x, level, by_sigma))
                level, ratio = level * ratio, ratio * bend
        for i in range(boxes[slot, 2] - boxes[slot, 0]):
            down, at = times(read(profiles, i), lanes(flux, flux, 1, flux)), (slot * side + i) * side
            wider = lanes(0, 0, 0, lane(down, X))
            for j in range(boxes[slot, 3] - boxes[slot, 1]):
                across = read(profiles, side + j)
                flat = lane(across, Y)
                total = plus_product(read(slopes, at + j) if part else alike(0), wider, across)
                write(slopes, at + j, plus_product(total, down, lanes(flat, lane(across, X), flat, flat)))


@shared
def add_light(canvas: Canvas, slot: int, flux: float) -> None:
    """Add the spot that was drawn in this slot to the residual. A negative flux takes it out."""
    residual, slopes, boxes, amount = canvas.residual, canvas.slopes, canvas.boxes, np.float32(flux)
    top, left = np.uint64(boxes[slot, 0]), np.uint64(boxes[slot, 1])
    for i in range(np.uint64(boxes[slot, 2]) - top):
        for j in range(np.uint64(boxes[slot, 3]) - left):
            residual[top + i, left + j] += amount * slopes[slot, i, j, FLUX]


@inner
def set_aside(canvas: Canvas, flux: float) -> None:
    """Take the spot in the first slot out of the residual unfitted, and trust the pixels under it less."""
    residual, weight, boxes, slopes, _, _, _ = canvas
    top, left = np.uint64(boxes[0, 0]), np.uint64(boxes[0, 1])
    for i in range(np.uint64(boxes[0, 2]) - top):
        for j in range(np.uint64(boxes[0, 3]) - left):
            light, trust = np.float32(flux) * slopes[0, i, j, FLUX], weight[top + i, left + j]
            error = np.float32(_UNFITTED_ERROR) * light
            residual[top + i, left + j] -= light
            weight[top + i, left + j] = trust / (np.float32(1) + abs(trust) * error * error)


@inlined
def _couple(canvas: Canvas, first: int, second: int) -> None:
    """Fill the block of the normal equations for two slots, from the pixels that they share."""
    residual, weight, boxes, slopes, _, normal, step = canvas
    side, left, right = slopes.shape[1], max(boxes[first, 1], boxes[second, 1]), min(boxes[first, 3], boxes[second, 3])
    top, bottom = max(boxes[first, 0], boxes[second, 0]), min(boxes[first, 2], boxes[second, 2])
    by_y = by_x = by_flux = by_sigma = pull = alike(0)
    for y in range(top, bottom if left < right else top):
        own = (first * side + y - boxes[first, 0]) * side - boxes[first, 1]
        other = (second * side + y - boxes[second, 0]) * side - boxes[second, 1]
        for x in range(left, right):
            light = residual[np.uint64(y), np.uint64(x)]
            weighted = times(read(slopes, other + x), alike(weight_of(weight[np.uint64(y), np.uint64(x)], light)))
            slope = read(slopes, own + x)
            by_y = plus_product(by_y, alike(lane(slope, Y)), weighted)
            by_x = plus_product(by_x, alike(lane(slope, X)), weighted)
            by_flux = plus_product(by_flux, alike(lane(slope, FLUX)), weighted)
            by_sigma = plus_product(by_sigma, alike(lane(slope, SIGMA)), weighted)
            pull = plus_product(pull, alike(light), weighted)
    for p in range(4):
        row, at = np.uint64(4 * first), np.uint64(4 * second + p)
        normal[row, at], normal[4 * first + X, at] = lane(by_y, p), lane(by_x, p)
        normal[4 * first + FLUX, at], normal[4 * first + SIGMA, at] = lane(by_flux, p), lane(by_sigma, p)
        if first == second:
            step[0, at] = lane(pull, p)


@inlined
def _solve(normal: np.ndarray, step: np.ndarray, size: int) -> float:
    """By Cholesky's method, in place, since a call to LAPACK costs more than these few sums. Returns χ²'s fall.

    The factor's diagonal holds its reciprocal.
    """
    fall, one, stop = 0.0, np.uint64(1), np.uint64(size)
    for i in range(stop):
        step[1, i] = 1e-6 * normal[i, i]
    for j in range(stop):  # Column by column, the sums do not wait for each other.
        scale = normal[j, j] = 1 / sqrt(max(normal[j, j], step[1, j]))
        solved = step[0, j] = step[0, j] * scale
        fall += solved**2
        for i in range(j + one, stop):
            factor = normal[j, i] = normal[i, j] = normal[i, j] * scale
            if factor != 0:  # Most spots of a large group do not touch.
                step[0, i] -= factor * solved
                for k in range(j + one, i + one):
                    normal[i, k] -= factor * normal[j, k]
    for back in range(stop):
        last = stop - one - back
        solved = step[0, last] = step[0, last] * normal[last, last]
        for k in range(last):
            step[0, k] -= normal[last, k] * solved
    return fall


@shared
def note_variances(spots: Spots, members: np.ndarray, count: int, canvas: Canvas) -> None:
    """Those of the last fit: the diagonal of the inverse, from the Cholesky factor."""
    normal, step, one, stop = canvas.normal, canvas.step, np.uint64(1), np.uint64(4 * count)
    for at in range(4 * count):
        total = 0.0
        for i in range(np.uint64(at), stop):
            step[1, i] = i == np.uint64(at)
        for i in range(np.uint64(at), stop):
            solved = step[1, i] * normal[i, i]
            total += solved**2
            for k in range(i + one, stop):
                step[1, k] -= normal[i, k] * solved
        spots.variance[members[at >> 2], at & 3] = total


@shared
def fit_together(spots: Spots, members: np.ndarray, count: int, canvas: Canvas) -> None:
    """Move the first `count` members, which are drawn in their slots and taken out of the residual, to fit best."""
    value, prior, prior_var, _, _ = spots
    normal, step = canvas.normal, canvas.step
    for _ in range(_MOST_STEPS):
        for slot in range(count):
            for other in range(slot + 1):
                _couple(canvas, slot, other)
            for p in range(4):
                spot, at = members[slot], 4 * slot + p
                normal[at, at] += 1 / prior_var[spot, p]
                step[0, at] += (prior[spot, p] - value[spot, p]) / prior_var[spot, p]
        fall, share = _solve(normal, step, 4 * count), 1.0
        if not fall > _SETTLED:
            break
        for slot in range(count):
            spot, at = members[slot], 4 * slot
            move = max(abs(step[0, at + Y]), abs(step[0, at + X]), 3 * abs(step[0, at + SIGMA]))
            share = min(share, _LONGEST_STEP_SIGMAS * value[spot, SIGMA] / move)
        for slot in range(count):
            spot = members[slot]
            add_light(canvas, slot, value[spot, FLUX])
            for p in range(4):
                value[spot, p] += share * step[0, 4 * slot + p]
            value[spot, FLUX] = max(value[spot, FLUX], 0.02 * prior[spot, FLUX])
            value[spot, SIGMA] = min(max(value[spot, SIGMA], 0.5 * prior[spot, SIGMA]), 2 * prior[spot, SIGMA])
            draw(spots, spot, canvas, slot)
            add_light(canvas, slot, -value[spot, FLUX])
        if share == 1 and fall < 10 * _SETTLED:
            break
