"""The log-odds that a track which ends and one which begins are the same grain."""

from math import pi, sqrt

from napari_saltation.core.bed import Surface, height_above
from napari_saltation.core.compiled import inner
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

ESTABLISHED = 4  # A track is believed once it has this many detections: one more than a parabola needs.
BOUNCE, BOUNCE_AT_BED = 6.0, 3.0  # A turn from falling to rising of this many standard deviations ends a flight.


inner(height_above)


@inner
def clutter_log_odds(motion: Motion, length: int, filmed: float) -> float:
    """The log-odds that a track this short is only clutter, when it could have been `filmed` long."""
    return motion.clutter * max(min(ESTABLISHED, filmed) - length, 0)


@inner
def _mismatch(
    head: State, tail: State, variance_scales: tuple[float, float], prior: tuple[float, float], blend_var: float
) -> tuple[float, float]:
    """The squared distance between two estimates of position and velocity, and its determinant."""
    head_vv, tail_vv = head[VELOCITY_VAR] * variance_scales[0], tail[VELOCITY_VAR] * variance_scales[1]
    pp = head[POSITION_VAR] * variance_scales[0] + tail[POSITION_VAR] * variance_scales[1] + blend_var
    pv, vv = head[COVARIANCE] * variance_scales[0] + tail[COVARIANCE] * variance_scales[1], head_vv + tail_vv
    dp, dv = head[POSITION] - tail[POSITION], head[VELOCITY] - tail[VELOCITY]
    determinant = pp * vv - pv * pv
    distance2 = (dp * dp * vv - 2 * dp * dv * pv + dv * dv * pp) / determinant
    # Both estimates began from the same prior on velocity, which must count only once.
    unusual = (head[VELOCITY] * tail_vv + tail[VELOCITY] * head_vv) / vv - prior[0]
    return max(distance2 - unusual**2 / prior[1], 0.0), determinant / (2 * pi * prior[1])


@inner
def agreement(motion: Motion, head: Estimate, tail: Estimate, blend_var: float) -> float:
    """The log-density of the tail given the head's prediction, for each px², over that of any new grain."""
    variance_scales = head[2], tail[2]
    far_y, size_y = _mismatch(
        head[0], tail[0], variance_scales, (motion.velocity[0], motion.velocity_var[0]), blend_var
    )
    far_x, size_x = _mismatch(
        head[1], tail[1], variance_scales, (motion.velocity[1], motion.velocity_var[1]), blend_var
    )
    return log_density(far_y + far_x, size_y * size_x, 4)


@inner
def _rise(surface: Surface, estimate: Estimate) -> tuple[float, float]:
    """Velocity away from the bed, and its variance."""
    y, x, variance_scale = estimate
    variance = surface.up_y**2 * y[VELOCITY_VAR] + surface.up_x**2 * x[VELOCITY_VAR]
    return surface.up_y * y[VELOCITY] + surface.up_x * x[VELOCITY], variance * variance_scale


@inner
def bounces(motion: Motion, surface: Surface, head: Estimate, tail: Estimate, dt: float, frame: float) -> bool:
    """Whether the earlier of the two is falling and the later is rising, more abruptly than by noise."""
    (rise, rise_var), (tail_rise, tail_var) = _rise(surface, head), _rise(surface, tail)
    if not dt * rise < 0 < dt * tail_rise:
        return False
    at_bed = height_above(surface, tail[0][POSITION], tail[1][POSITION], frame) < 2 * motion.resolution + abs(tail_rise)
    return abs(rise - tail_rise) > (BOUNCE_AT_BED if at_bed else BOUNCE) * sqrt(rise_var + tail_var)
