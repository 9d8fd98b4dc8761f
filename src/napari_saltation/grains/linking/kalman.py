"""A Kalman filter of position, velocity and acceleration, in pixels and frames.

A state is nine numbers for one axis: the three means, then the upper triangle of their covariance. Time may
run backward: velocity keeps its sign.
"""

from math import log, sqrt
from typing import NamedTuple

import numpy as np

from napari_saltation.core.compiled import compiled, inner, shared

State = tuple[float, float, float, float, float, float, float, float, float]
POSITION, VELOCITY, POSITION_VAR, COVARIANCE, VELOCITY_VAR = 0, 1, 3, 4, 6
Estimate = tuple[State, State, float]
"""The states in y and x, and the variance_scale: a factor on all the variances that follows the track's recent
errors, so that a faint or tumbling grain gets more room than a steady one."""
ESTIMATE_SIZE = 19
Seen = tuple[float, float, float]
"""A detection's y, x and faintness."""

DEGREES_OF_FREEDOM = 8  # With heavier tails than this, a wrong link costs hardly more than a right one.
OUTLIER = 10.0  # A point whose squared error is over this many variances is trusted less.
SCALE_UPDATE = 0.15  # The variance scale follows about the last seven errors.
LEAST_VARIANCE_SCALE = 0.5  # No track is taken to be quieter than this share of the typical one.


class Motion(NamedTuple):
    """How the grains of one recording move and are seen. Pairs are (y, x)."""

    velocity: tuple[float, float]
    velocity_var: tuple[float, float]
    acceleration: tuple[float, float]
    acceleration_var: float
    process_var: float  # The process noise: the variance of the change of velocity in a frame.
    process_var_per_speed: float  # It grows with speed, since a fast grain tumbles.
    jerk_var: float  # The variance of the change of acceleration in a frame.
    noise_var: float  # The measurement noise of any detected position.
    faint_var: float  # This is added, times the detection's faintness.
    smear: float  # noise variance grows by this share for each (px/frame)², along the streak
    resolution: float  # grains closer than this are seen as one
    box: tuple[float, float, float, float]  # top, left, bottom and right, a little outside all the detections
    area: float  # The area that the grains occupy.
    turnover: float  # the share of detections that start a track
    clutter: float  # the log-odds that each detection which a short track lacks adds to its being only clutter


@shared
def load(table: np.ndarray, row: int) -> Estimate:
    t, r = table, row
    y = t[r, 0], t[r, 1], t[r, 2], t[r, 3], t[r, 4], t[r, 5], t[r, 6], t[r, 7], t[r, 8]
    x = t[r, 9], t[r, 10], t[r, 11], t[r, 12], t[r, 13], t[r, 14], t[r, 15], t[r, 16], t[r, 17]
    return y, x, t[r, 18]


@inner
def store(table: np.ndarray, row: int, estimate: Estimate) -> None:
    t, r, (y, x, variance_scale) = table, row, estimate
    t[r, 0], t[r, 1], t[r, 2], t[r, 3], t[r, 4], t[r, 5], t[r, 6], t[r, 7], t[r, 8] = y
    t[r, 9], t[r, 10], t[r, 11], t[r, 12], t[r, 13], t[r, 14], t[r, 15], t[r, 16], t[r, 17] = x
    t[r, 18] = variance_scale


@inner
def measurement_noise(motion: Motion, faintness: float, velocity: float) -> float:
    return (motion.noise_var + motion.faint_var * faintness) * (1 + motion.smear * velocity**2)


@inner
def process_noise(motion: Motion, vy: float, vx: float) -> float:
    return motion.process_var + motion.process_var_per_speed * sqrt(vy**2 + vx**2)


@shared
def begin(motion: Motion, seen: Seen) -> Estimate:
    """Start a filter from one detection, with the recording's prior on velocity and acceleration."""
    (vy, vx), (ay, ax), (vy_var, vx_var) = motion.velocity, motion.acceleration, motion.velocity_var
    y = seen[0], vy, ay, measurement_noise(motion, seen[2], vy), 0.0, 0.0, vy_var, 0.0, motion.acceleration_var
    x = seen[1], vx, ax, measurement_noise(motion, seen[2], vx), 0.0, 0.0, vx_var, 0.0, motion.acceleration_var
    return y, x, 1.0


@inner
def _advance(state: State, dt: float, process_noise: float, jerk: float) -> State:
    p, v, a, pp, pv, pa, vv, va, aa = state
    half = dt * dt / 2
    new_pa, new_va, new_pv = pa + dt * va + half * aa, va + dt * aa, pv + dt * vv + half * va
    return (
        p + dt * v + half * a,
        v + dt * a,
        a,
        pp + dt * (pv + new_pv) + half * (pa + new_pa) + process_noise * half * (2 / 3) + jerk * half * half * 0.2,
        new_pv + dt * new_pa + process_noise * dt / 2 + jerk * half * dt / 4,
        new_pa + jerk * half * (1 / 3),
        vv + dt * (va + new_va) + process_noise + jerk * half * (2 / 3),
        new_va + jerk * dt / 2,
        aa + jerk,
    )


@shared
def predict(motion: Motion, estimate: Estimate, dt: float) -> Estimate:
    y, x, variance_scale = estimate
    velocity_var, acceleration_var = (
        process_noise(motion, y[VELOCITY], x[VELOCITY]) * abs(dt),
        motion.jerk_var * abs(dt),
    )
    return (
        _advance(y, dt, velocity_var, acceleration_var),
        _advance(x, dt, velocity_var, acceleration_var),
        variance_scale,
    )


@inner
def _correct(state: State, error: float, total_var: float) -> State:
    p, v, a, pp, pv, pa, vv, va, aa = state
    weight = 1 / total_var
    to_p, to_v, to_a = pp * weight, pv * weight, pa * weight
    return (
        p + to_p * error, v + to_v * error, a + to_a * error,
        pp - to_p * pp, pv - to_p * pv, pa - to_p * pa, vv - to_v * pv, va - to_v * pa, aa - to_a * pa,
    )  # fmt: skip


@shared
def observe(motion: Motion, guess: Estimate, seen: Seen, blend_var: float) -> tuple[Estimate, float, float]:
    """The new estimate, the guess's squared error in variances, and the determinant of its covariance."""
    y, x, variance_scale = guess
    error_y, error_x = seen[0] - y[POSITION], seen[1] - x[POSITION]
    var_y = y[POSITION_VAR] + measurement_noise(motion, seen[2], y[VELOCITY]) + blend_var / variance_scale
    var_x = x[POSITION_VAR] + measurement_noise(motion, seen[2], x[VELOCITY]) + blend_var / variance_scale
    error2 = (error_y**2 / var_y + error_x**2 / var_x) / variance_scale
    downweight = max(error2 / OUTLIER, 1.0)
    new_scale = max(
        variance_scale * (1 - SCALE_UPDATE + SCALE_UPDATE * min(error2, 1.5 * OUTLIER) / 2), LEAST_VARIANCE_SCALE
    )
    y, x = _correct(y, error_y, var_y * downweight), _correct(x, error_x, var_x * downweight)
    return (y, x, new_scale), error2, var_y * var_x * variance_scale**2


@inner
def log_density(error2: float, determinant: float, dimensions: int) -> float:
    """Of the Student distribution that errors follow. One logarithm of a whole power is quicker than two."""
    tail = (1 + error2 / DEGREES_OF_FREEDOM) ** (DEGREES_OF_FREEDOM + dimensions)
    return -0.5 * (log(tail * determinant) + dimensions * log(2 * np.pi))


@compiled
def negative_log_likelihood(motion: Motion, seen: np.ndarray) -> float:
    """Of some tracks, given as rows of (frames since the last or 0, y, x, faintness)."""
    total, estimate = 0.0, begin(motion, (0.0, 0.0, 1.0))
    for row in range(len(seen)):
        dt, at = seen[row, 0], (seen[row, 1], seen[row, 2], seen[row, 3])
        if dt == 0:
            estimate = begin(motion, at)
        else:
            estimate, error2, determinant = observe(motion, predict(motion, estimate, dt), at, 0.0)
            total -= log_density(error2, determinant, 2)
    return total
