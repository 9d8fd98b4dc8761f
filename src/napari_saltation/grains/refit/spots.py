"""Fit a few overlapping spots to the pixels together, by Gauss-Newton steps on their posterior.

A spot is a round Gaussian that is smeared along its grain's motion. Its parameters are y, x, flux and σ.
"""

from math import exp, pi, sqrt
from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

Y, X, FLUX, SIGMA = range(4)
LARGEST_GROUP = 10
"""The most spots that are fitted together. The cost of a step grows with its cube."""

_REACH_SIGMAS = 2.9  # Beyond this a spot has under 2% of its peak.
_SMEAR_STEP_SIGMAS = 1.6  # Gaussians this far apart add up to an even streak.
_MOST_STEPS = 6
_LONGEST_STEP_SIGMAS = 0.7  # The linearised model holds about this far.
_SETTLED = 1.0  # A step that lowers χ² by less than this is within the noise.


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
    boxes, profiles = np.zeros((LARGEST_GROUP, 4), np.int64), np.empty((2, widest, 3), np.float32)
    return Canvas(residual, weight, boxes, slopes, profiles, np.empty((size, size)), np.empty((2, size)))


@register_jitable
def weight_of(weight: np.float32, residual: np.float32) -> np.float32:
    return abs(weight) if weight > 0 or residual > 0 else np.float32(0)


@register_jitable
def draw(spots: Spots, spot: int, canvas: Canvas, slot: int) -> None:
    """Work out a spot's box and slopes, and keep them in this slot."""
    value, smear, boxes, slopes, profiles = spots.value, spots.smear, canvas.boxes, canvas.slopes, canvas.profiles
    flux, sigma = np.float32(value[spot, FLUX]), value[spot, SIGMA]
    for axis in range(2):
        reach = min(_REACH_SIGMAS * sigma + 0.4 * abs(smear[spot, axis]), slopes.shape[1] / 2 - 1)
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
                profiles[axis, i, 0], profiles[axis, i, 1] = level, level * pull
                profiles[axis, i, 2] = level * sigma * (pull * pull - precision)
                level, ratio = level * ratio, ratio * bend
        for i in range(np.uint64(boxes[slot, 2] - boxes[slot, 0])):
            down, by_y, by_sigma = profiles[0, i, 0], flux * profiles[0, i, 1], flux * profiles[0, i, 2]
            for j in range(np.uint64(boxes[slot, 3] - boxes[slot, 1])):
                across = profiles[1, j, 0]
                if part == 0:
                    slopes[slot, i, j, Y] = slopes[slot, i, j, X] = 0
                    slopes[slot, i, j, FLUX] = slopes[slot, i, j, SIGMA] = 0
                slopes[slot, i, j, Y] += by_y * across
                slopes[slot, i, j, X] += flux * down * profiles[1, j, 1]
                slopes[slot, i, j, FLUX] += down * across
                slopes[slot, i, j, SIGMA] += by_sigma * across + flux * down * profiles[1, j, 2]


@register_jitable
def add_light(canvas: Canvas, slot: int, flux: float) -> None:
    """Add the spot that was drawn in this slot to the residual. A negative flux takes it out."""
    residual, slopes, boxes, amount = canvas.residual, canvas.slopes, canvas.boxes, np.float32(flux)
    top, left = np.uint64(boxes[slot, 0]), np.uint64(boxes[slot, 1])
    for i in range(np.uint64(boxes[slot, 2]) - top):
        for j in range(np.uint64(boxes[slot, 3]) - left):
            residual[top + i, left + j] += amount * slopes[slot, i, j, FLUX]


@register_jitable
def _couple(canvas: Canvas, first: int, second: int) -> None:
    """Fill the block of the normal equations for two slots, from the pixels that they share."""
    residual, weight, boxes, slopes, _, normal, step = canvas
    zero = np.float32(0)
    aa = ab = ac = ad = ba = bb = bc = bd = ca = cb = cc = cd = da = db = dc = dd = ra = rb = rc = rd = zero
    for y in range(max(boxes[first, 0], boxes[second, 0]), min(boxes[first, 2], boxes[second, 2])):
        row, i, k = np.uint64(y), np.uint64(y - boxes[first, 0]), np.uint64(y - boxes[second, 0])
        for x in range(max(boxes[first, 1], boxes[second, 1]), min(boxes[first, 3], boxes[second, 3])):
            column, j, m = np.uint64(x), np.uint64(x - boxes[first, 1]), np.uint64(x - boxes[second, 1])
            left = residual[row, column]
            w = weight_of(weight[row, column], left)
            a, b = w * slopes[first, i, j, 0], w * slopes[first, i, j, 1]
            c, d = w * slopes[first, i, j, 2], w * slopes[first, i, j, 3]
            e, f, g, h = (
                slopes[second, k, m, 0],
                slopes[second, k, m, 1],
                slopes[second, k, m, 2],
                slopes[second, k, m, 3],
            )
            aa, ab, ac, ad = aa + a * e, ab + a * f, ac + a * g, ad + a * h
            ba, bb, bc, bd = ba + b * e, bb + b * f, bc + b * g, bd + b * h
            ca, cb, cc, cd = ca + c * e, cb + c * f, cc + c * g, cd + c * h
            da, db, dc, dd = da + d * e, db + d * f, dc + d * g, dd + d * h
            ra, rb, rc, rd = ra + a * left, rb + b * left, rc + c * left, rd + d * left
    sums, pulls = (aa, ab, ac, ad, ba, bb, bc, bd, ca, cb, cc, cd, da, db, dc, dd), (ra, rb, rc, rd)
    for at in range(16):
        normal[4 * first + at // 4, 4 * second + at % 4] = sums[at]
    for at in range(4 * (first == second)):
        step[0, 4 * first + at] = pulls[at]


@register_jitable
def _solve(normal: np.ndarray, step: np.ndarray, size: int) -> float:
    """By Cholesky's method, in place, since a call to LAPACK costs more than these few sums. Returns χ²'s fall."""
    fall = 0.0
    for i in range(size):
        for j in range(i + 1):
            rest = normal[i, j]
            for k in range(j):
                rest -= normal[i, k] * normal[j, k]
            # The diagonal holds its reciprocal.
            normal[i, j] = rest * normal[j, j] if j < i else 1 / sqrt(max(rest, 1e-6 * normal[i, i]))
        for k in range(i):
            step[0, i] -= normal[i, k] * step[0, k]
        step[0, i] *= normal[i, i]
        fall += step[0, i] ** 2
    for i in range(size - 1, -1, -1):
        for k in range(i + 1, size):
            step[0, i] -= normal[k, i] * step[0, k]
        step[0, i] *= normal[i, i]
    return fall


@register_jitable
def _variance(normal: np.ndarray, step: np.ndarray, size: int, at: int) -> float:
    """One diagonal element of the inverse, from the Cholesky factor."""
    total = 0.0
    for i in range(at, size):
        rest = 1.0 * (i == at)
        for k in range(at, i):
            rest -= normal[i, k] * step[1, k]
        step[1, i] = rest * normal[i, i]
        total += step[1, i] ** 2
    return total


@register_jitable
def fit_together(spots: Spots, members: np.ndarray, count: int, canvas: Canvas) -> None:
    """Move the first `count` members, which are drawn in their slots and taken out of the residual, to fit best."""
    value, prior, prior_var, variance, _ = spots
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
    for at in range(4 * count):
        variance[members[at // 4], at % 4] = _variance(normal, step, 4 * count, at)
