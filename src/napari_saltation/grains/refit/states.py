"""What is known of each grain as it is followed: a Kalman filter of its position, velocity, flux and width."""

from math import sqrt

import numpy as np

from napari_saltation.core.compiled import inner
from napari_saltation.grains.refit.appearance import Appearance, smeared
from napari_saltation.grains.refit.spots import FLUX, SIGMA, Spots

# The columns of a grain's state. The first four are the means of a spot's parameters, and the next their variances.
# Velocity, its covariance with position and its variance each have a column for y and one for x.
VARIANCE, VELOCITY, COVARIANCE, VELOCITY_VAR, AGE, IDENTITY = 4, 8, 10, 12, 14, 15
DETECTION = 16  # The row of the detection that is clearly of this grain alone, or one of these two:
DOUBTFUL, SETTLED = -1, -2  # It needs a fit, or has one that will do.
SEEN = 17  # y, x and flux as this frame alone shows them.
SNR = 20  # Of the fit. It is 0 if the grain was not fitted, and its detection stands.
COLUMNS = 21

YOUNG_FRAMES = 3  # Until then, a grain's filter is too loose to tell it from a neighbour.

# These are in units of a spot's σ.
_SEED_PLACE, _SEED_VELOCITY = 0.7, 0.25  # A detection that blends two grains is about this far off.
_NEW_PLACE, _NEW_VELOCITY = 2.0, 1.2  # A grain that the linker missed is slow, or it would soon have come clear.
_DETECTED_PLACE = 0.1  # The detector places a lone grain this closely.
_SIGMA_DRIFT, _SIGMA_FLUTTER = 0.005, 0.25  # The second is a share of the spread between grains.

_FLUX_DRIFT = 0.06  # A grain's mean flux changes by this share in a frame as it crosses the light sheet.
_DETECTED_FLUX = 0.2  # A detection's contrast gives its flux within this share, however often it is seen.


def first_states(look: Appearance, place: np.ndarray, contrast: np.ndarray, velocity: np.ndarray) -> np.ndarray:
    """The states of the detections. A velocity that is not known is NaN."""
    linked, states = np.isfinite(velocity[:, 0]), np.empty((len(place), COLUMNS))
    states[:] = unknown_state(look)
    states[:, VARIANCE : VARIANCE + 2] = (_SEED_PLACE * look.sigma) ** 2
    vy, vx = (np.where(linked, each, 0) for each in velocity.T)
    flux = look.flux_per_contrast * contrast * smeared(look.sigma, look.exposure * vy, look.exposure * vx)
    velocity_var = (np.where(linked, _SEED_VELOCITY, _NEW_VELOCITY) * look.sigma) ** 2
    for column, values in enumerate((*place.T, flux)):
        states[:, column] = states[:, SEEN + column] = values
    states[:, VELOCITY], states[:, VELOCITY + 1] = vy, vx
    states[:, VELOCITY_VAR] = states[:, VELOCITY_VAR + 1] = velocity_var
    states[:, DETECTION] = np.where(linked, np.arange(len(place)), DOUBTFUL)
    return states


def unknown_state(look: Appearance) -> np.ndarray:
    """That of a grain which only the fit has found."""
    state = np.zeros(COLUMNS)
    state[FLUX], state[SIGMA], state[DETECTION] = look.flux, look.sigma, DOUBTFUL
    state[VARIANCE:VELOCITY] = np.square([_NEW_PLACE * look.sigma] * 2 + [look.flux_spread, look.sigma_spread])
    state[VELOCITY_VAR:AGE] = (_NEW_VELOCITY * look.sigma) ** 2
    return state


def loosen(states: np.ndarray, look: Appearance) -> None:
    """Make these fit to start from in the other direction, in which the same pixels will count again.

    A grain that has been followed for a while has its fit already, unless the other direction finds reason to doubt it.
    """
    states[(states[:, DETECTION] == DOUBTFUL) & (states[:, AGE] > YOUNG_FRAMES), DETECTION] = SETTLED
    for axis in range(2):
        states[:, VARIANCE + axis] += (_SEED_VELOCITY * look.sigma) ** 2
        states[:, VELOCITY_VAR + axis] *= 2
        states[:, COVARIANCE + axis] = 0


@inner
def copy_state(source: np.ndarray, row: int, target: np.ndarray, to: int, first: int, stop: int) -> None:
    """The columns from `first` to `stop`."""
    for column in range(np.uint64(first), np.uint64(stop)):
        target[np.uint64(to), column] = source[np.uint64(row), column]


@inner
def predict(states: np.ndarray, grain: int, dt: float, look: Appearance) -> None:
    s, g = states, np.uint64(grain)
    # Drag, and so the change of course, grows with speed.
    noise = look.swerve_var * (1 + sqrt(s[g, VELOCITY] ** 2 + s[g, VELOCITY + 1] ** 2) / look.speed) / 2 * abs(dt)
    for axis in range(2):
        s[g, axis] += dt * s[g, VELOCITY + axis]
        s[g, VARIANCE + axis] += dt * (2 * s[g, COVARIANCE + axis] + dt * (s[g, VELOCITY_VAR + axis] + noise * (1 / 3)))
        s[g, COVARIANCE + axis] += dt * (s[g, VELOCITY_VAR + axis] + noise / 2)
        s[g, VELOCITY_VAR + axis] += noise
    s[g, VARIANCE + FLUX] += (_FLUX_DRIFT * s[g, FLUX]) ** 2
    s[g, VARIANCE + SIGMA] += (_SIGMA_DRIFT * look.sigma) ** 2


@inner
def detection_var(look: Appearance) -> float:
    return look.jitter_var + (_DETECTED_PLACE * look.sigma) ** 2


@inner
def as_spot(states: np.ndarray, grain: int, offset: np.ndarray, look: Appearance, spots: Spots, spot: int) -> None:
    """Make a grain's prediction the prior of a spot, which lies `offset` from it on the film."""
    value, prior, prior_var, variance, smear = spots
    flutter = (look.twinkle * states[grain, FLUX]) ** 2, (_SIGMA_FLUTTER * look.sigma_spread) ** 2
    for p in range(4):
        value[spot, p] = prior[spot, p] = states[grain, p] + (offset[p] if p < 2 else 0.0)
        variance[spot, p] = prior_var[spot, p] = states[grain, VARIANCE + p] + (
            look.jitter_var if p < 2 else flutter[p - 2]
        )
    for axis in range(2):
        smear[spot, axis] = states[grain, VELOCITY + axis] * look.exposure


@inner
def _correct(states: np.ndarray, grain: int, p: int, pull: float, shrink: float) -> None:
    s, g = states, np.uint64(grain)
    if p < 2:
        s[g, VELOCITY + p] += s[g, COVARIANCE + p] * pull
        s[g, VELOCITY_VAR + p] -= s[g, COVARIANCE + p] ** 2 * shrink
        s[g, COVARIANCE + p] *= 1 - s[g, VARIANCE + p] * shrink
    s[g, p] += s[g, VARIANCE + p] * pull
    s[g, VARIANCE + p] -= s[g, VARIANCE + p] ** 2 * shrink


@inner
def observe_spot(states: np.ndarray, grain: int, offset: np.ndarray, spots: Spots, spot: int) -> None:
    value, prior, prior_var, variance, _ = spots
    for axis in range(2):
        states[grain, axis] = prior[spot, axis] - offset[axis]  # A new spot's prior says where it was found.
        states[grain, SEEN + axis] = value[spot, axis] - offset[axis]
    states[grain, SEEN + FLUX] = value[spot, FLUX]
    for p in range(4):
        before = prior_var[spot, p]
        _correct(states, grain, p, (value[spot, p] - prior[spot, p]) / before, (before - variance[spot, p]) / before**2)


@inner
def observe_detection(states: np.ndarray, grain: int, look: Appearance) -> None:
    for axis in range(2):
        shrink = 1 / (states[grain, VARIANCE + axis] + detection_var(look))
        _correct(states, grain, axis, (states[grain, SEEN + axis] - states[grain, axis]) * shrink, shrink)
    flux = states[grain, FLUX] = (2 * states[grain, FLUX] + states[grain, SEEN + FLUX]) * (1 / 3)
    states[grain, VARIANCE + FLUX] = (_DETECTED_FLUX * flux) ** 2
