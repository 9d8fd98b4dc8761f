"""How well a track that ends suits one that begins."""

from math import pi, sqrt
from typing import NamedTuple

from numba.extending import register_jitable

from napari_saltation.grains.linking.kalman import (
    COVARIANCE,
    POSITION,
    POSITION_VAR,
    VELOCITY,
    VELOCITY_VAR,
    Estimate,
    Motion,
    State,
    log_density,
)

ESTABLISHED = 4  # detections after which a track is believed
BOUNCE, BOUNCE_AT_BED = 6.0, 3.0  # a turn from falling to rising of this many deviations ends a flight


class Floor(NamedTuple):
    """Height is up_y * y + up_x * x + offset. With no bed, up is the image's and the offset is infinite."""

    up_y: float
    up_x: float
    offset: float


@register_jitable
def height(floor: Floor, y: float, x: float) -> float:
    return floor.up_y * y + floor.up_x * x + floor.offset


@register_jitable
def youth(length: int, filmed: float) -> float:
    """The log-odds that a track this short is only clutter, when it could have been `filmed` long."""
    return 1.5 * max(min(ESTABLISHED, filmed) - length, 0)


@register_jitable
def _mismatch(
    head: State, tail: State, unrests: tuple[float, float], prior: tuple[float, float], blend_var: float
) -> tuple[float, float]:
    """The squared distance between two estimates of position and velocity, and its determinant."""
    head_vv, tail_vv = head[VELOCITY_VAR] * unrests[0], tail[VELOCITY_VAR] * unrests[1]
    pp = head[POSITION_VAR] * unrests[0] + tail[POSITION_VAR] * unrests[1] + blend_var
    pv, vv = head[COVARIANCE] * unrests[0] + tail[COVARIANCE] * unrests[1], head_vv + tail_vv
    dp, dv = head[POSITION] - tail[POSITION], head[VELOCITY] - tail[VELOCITY]
    determinant = pp * vv - pv * pv
    distance2 = (dp * dp * vv - 2 * dp * dv * pv + dv * dv * pp) / determinant
    # Both estimates began from the same prior on velocity, which must count only once.
    unusual = (head[VELOCITY] * tail_vv + tail[VELOCITY] * head_vv) / vv - prior[0]
    return max(distance2 - unusual**2 / prior[1], 0.0), determinant / (2 * pi * prior[1])


@register_jitable
def agreement(motion: Motion, head: Estimate, tail: Estimate, blend_var: float) -> float:
    """The log-density of the tail given the head's prediction, for each px², over that of any new grain."""
    unrests = head[2], tail[2]
    far_y, size_y = _mismatch(head[0], tail[0], unrests, (motion.velocity[0], motion.velocity_var[0]), blend_var)
    far_x, size_x = _mismatch(head[1], tail[1], unrests, (motion.velocity[1], motion.velocity_var[1]), blend_var)
    return log_density(motion, far_y + far_x, size_y * size_x, 4)


@register_jitable
def _rise(floor: Floor, estimate: Estimate) -> tuple[float, float]:
    """Velocity away from the bed, and its variance."""
    y, x, unrest = estimate
    variance = floor.up_y**2 * y[VELOCITY_VAR] + floor.up_x**2 * x[VELOCITY_VAR]
    return floor.up_y * y[VELOCITY] + floor.up_x * x[VELOCITY], variance * unrest


@register_jitable
def bounces(motion: Motion, floor: Floor, head: Estimate, tail: Estimate, dt: float) -> bool:
    """Whether the earlier of the two is falling and the later is rising, more abruptly than by noise."""
    (rise, rise_var), (tail_rise, tail_var) = _rise(floor, head), _rise(floor, tail)
    if not dt * rise < 0 < dt * tail_rise:
        return False
    at_bed = height(floor, tail[0][POSITION], tail[1][POSITION]) < 2 * motion.resolution + abs(tail_rise)
    return abs(rise - tail_rise) > (BOUNCE_AT_BED if at_bed else BOUNCE) * sqrt(rise_var + tail_var)
