"""Follow every grain through the pixels, frame by frame, in either direction of time.

Each grain has a Kalman filter. Its prediction is the prior of the fit, which is what tells two grains apart while
they overlap, and the fit is its measurement.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from napari_saltation.grains.refit.appearance import Appearance
from napari_saltation.grains.refit.groups import explain
from napari_saltation.grains.refit.pixels import Picture
from napari_saltation.grains.refit.spots import FLUX, SIGMA, Spots, blank_canvas

# The columns of a grain's state. The first four are the means of a spot's parameters, and the next their variances.
MEAN, VARIANCE, PLACE, PLACE_VAR = np.s_[0:4], np.s_[4:8], np.s_[0:2], np.s_[4:6]
VELOCITY, COVARIANCE, VELOCITY_VAR = np.s_[8:10], np.s_[10:12], np.s_[12:14]
FLUX_VAR, SIGMA_VAR, AGE, IDENTITY, COLUMNS = 6, 7, 14, 15, 16

# These are in units of a spot's σ.
_SEED_REACH = 2.0  # A seed this near a grain's prediction is that grain.
_COUPLED = 4.0  # Spots that are further apart share under 2% of their light.
_SEED_PLACE, _SEED_VELOCITY = 0.7, 0.25  # A detection that blends two grains is about this far off.
_NEW_PLACE, _NEW_VELOCITY = 2.0, 1.2  # A grain that the linker missed is slow, or it would soon have come clear.
_SIGMA_DRIFT, _SIGMA_FLUTTER = 0.005, 0.25  # The second is a share of the spread between grains.

_FLUX_DRIFT = 0.06  # A grain's mean flux changes by this share in a frame as it crosses the light sheet.
_YOUNG_FRAMES = 3
_FAINTEST_SIGMAS = 7.0  # Like the detector, follow nothing that stands out less than this from the noise.
_FAINTEST_SHARE = 0.05  # Of the typical flux. Anything fainter is more likely the misfit of a neighbour.


class Timing(NamedTuple):
    """Of one frame."""

    time: float
    shake: np.ndarray


class Followed(NamedTuple):
    """The grains of one frame."""

    states: np.ndarray
    fit: np.ndarray
    """(N, 4) of the spots in this frame alone, in steadied positions."""
    variance: np.ndarray
    snr: np.ndarray


def first_states(look: Appearance, place: np.ndarray, flux: np.ndarray, velocity: np.ndarray) -> np.ndarray:
    """The states of grains that were only detected. A velocity that is not known is NaN."""
    states = np.zeros((len(place), COLUMNS))
    states[:, PLACE], states[:, FLUX], states[:, SIGMA] = place, flux, look.sigma
    states[:, VARIANCE] = np.square([_SEED_PLACE * look.sigma] * 2 + [look.flux_spread, look.sigma_spread])
    states[:, VELOCITY] = np.nan_to_num(velocity)
    states[:, VELOCITY_VAR] = (np.where(np.isnan(velocity), _NEW_VELOCITY, _SEED_VELOCITY) * look.sigma) ** 2
    return states


def as_seeds(followed: Followed, look: Appearance) -> np.ndarray:
    """The states to start from in the other direction. They are loosened, as the same pixels will count again."""
    states = followed.states.copy()
    states[:, PLACE_VAR] += (_SEED_VELOCITY * look.sigma) ** 2
    states[:, VELOCITY_VAR] *= 2
    states[:, COVARIANCE] = 0
    return states


def sweep(
    pictures: Iterable[Picture],
    seeds: Mapping[int, np.ndarray],
    timings: Mapping[int, Timing],
    height: np.ndarray,
    look: Appearance,
) -> dict[int, Followed]:
    """The grains of each picture. A seed that no grain accounts for starts one, and so does light that is left."""
    states, followed, last_time, numbered = np.empty((0, COLUMNS)), {}, 0.0, 0
    unknown = first_states(look, np.zeros((1, 2)), np.array([look.flux]), np.full((1, 2), np.nan))
    unknown[:, PLACE_VAR] = (_NEW_PLACE * look.sigma) ** 2
    for picture in pictures:
        time, shake = timings[picture.frame]
        _predict(states, time - last_time, look)
        y, x, inside = pixel_of(states[:, PLACE] + shake, height.shape)
        states = states[inside & (height[y, x] > 0)]
        continued, states = len(states), _with_seeds(states, seeds[picture.frame], look)
        known = len(states)
        states = np.vstack([states, unknown.repeat(known // 3 + 8, axis=0)])
        states[continued:, IDENTITY] = numbered + np.arange(len(states) - continued)
        numbered += len(states) - continued
        found = followed[picture.frame] = _observe(states, known, picture, shake, look)
        states, last_time = found.states.copy(), time
    return followed


def pixel_of(place: np.ndarray, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row and column of the nearest pixel, and whether the place is on it."""
    rounded = np.rint(place).astype(np.int64)
    y, x = np.clip(rounded[:, 0], 0, shape[0] - 1), np.clip(rounded[:, 1], 0, shape[1] - 1)
    return y, x, (y == rounded[:, 0]) & (x == rounded[:, 1])


def _predict(states: np.ndarray, dt: float, look: Appearance) -> None:
    # Drag, and so the change of course, grows with speed.
    speed = np.hypot(*states[:, VELOCITY].T)[:, None]
    noise = look.swerve_var * (1 + speed / look.speed) / 2 * abs(dt)
    states[:, PLACE] += dt * states[:, VELOCITY]
    states[:, PLACE_VAR] += dt * (2 * states[:, COVARIANCE] + dt * (states[:, VELOCITY_VAR] + noise / 3))
    states[:, COVARIANCE] += dt * (states[:, VELOCITY_VAR] + noise / 2)
    states[:, VELOCITY_VAR] += noise
    states[:, FLUX_VAR] += (_FLUX_DRIFT * states[:, FLUX]) ** 2
    states[:, SIGMA_VAR] += (_SIGMA_DRIFT * look.sigma) ** 2


def _tree(place: np.ndarray) -> KDTree:
    return KDTree(place, balanced_tree=False, compact_nodes=False)


def _with_seeds(states: np.ndarray, seeds: np.ndarray, look: Appearance) -> np.ndarray:
    """The grains, and after them the seeds that are none of them. Pairs are made from the most alike on."""
    near = _tree(states[:, PLACE]).sparse_distance_matrix(
        _tree(seeds[:, PLACE]), _SEED_REACH * look.sigma, output_type="ndarray"
    )
    grain, seed = near["i"], near["j"]
    unlike = near["v"] ** 2 + ((states[grain, VELOCITY] - seeds[seed, VELOCITY]) ** 2).sum(axis=1) / 4
    partner, paired = np.full(len(seeds), -1), np.zeros(len(states), bool)
    while len(grain):
        best_of_grain, best_of_seed = np.full(len(states), np.inf), np.full(len(seeds), np.inf)
        np.minimum.at(best_of_grain, grain, unlike)
        np.minimum.at(best_of_seed, seed, unlike)
        mutual = (unlike == best_of_grain[grain]) & (unlike == best_of_seed[seed])
        partner[seed[mutual]], paired[grain[mutual]] = grain[mutual], True
        free = ~paired[grain] & (partner[seed] < 0)
        grain, seed, unlike = grain[free], seed[free], unlike[free]
    # A grain that does not know its velocity yet takes its seed's.
    seed = np.flatnonzero(partner >= 0)
    seed = seed[states[partner[seed], VELOCITY_VAR.start] > 4 * seeds[seed, VELOCITY_VAR.start]]
    states[partner[seed], :AGE] = seeds[seed, :AGE]
    return np.vstack([states, seeds[partner < 0]])


def _observe(states: np.ndarray, known: int, picture: Picture, shake: np.ndarray, look: Appearance) -> Followed:
    """Fit the first `known` grains and any new ones to the picture, and update those that it shows."""
    prior, prior_var = states[:, MEAN].copy(), states[:, VARIANCE].copy()
    prior[:, PLACE] += shake
    prior_var[:, PLACE] += look.jitter_var
    prior_var[:, FLUX] += (look.twinkle * states[:, FLUX]) ** 2
    prior_var[:, SIGMA] += (_SIGMA_FLUTTER * look.sigma_spread) ** 2
    spots = Spots(prior.copy(), prior, prior_var, prior_var.copy(), states[:, VELOCITY] * look.exposure)
    pairs = _tree(prior[:known, PLACE]).query_pairs(_COUPLED * look.sigma, output_type="ndarray").astype(np.int64)
    pairs = pairs[np.argsort(((prior[pairs[:, 0], PLACE] - prior[pairs[:, 1], PLACE]) ** 2).sum(axis=1), kind="stable")]
    present = np.arange(len(states)) < known
    canvas = blank_canvas(picture.light, picture.weight(look.gain), look.widest)
    explain(spots, known, pairs, states[:, AGE] < _YOUNG_FRAMES, present, canvas)

    fit = spots.value
    y, x, _ = pixel_of(fit[:, PLACE], picture.light.shape)
    snr = fit[:, FLUX] / (2 * np.sqrt(np.pi) * fit[:, SIGMA] * np.sqrt(picture.noise_var[y, x]))
    kept = np.flatnonzero(present & (snr > _FAINTEST_SIGMAS) & (fit[:, FLUX] > _FAINTEST_SHARE * look.flux))
    states, fit, prior, prior_var, variance = (each[kept] for each in (states, fit, prior, prior_var, spots.variance))
    pull, shrink = (fit - prior) / prior_var, (prior_var - variance) / prior_var**2
    states[:, PLACE], fit[:, PLACE] = prior[:, PLACE] - shake, fit[:, PLACE] - shake
    states[:, VELOCITY] += states[:, COVARIANCE] * pull[:, PLACE]
    states[:, VELOCITY_VAR] -= states[:, COVARIANCE] ** 2 * shrink[:, PLACE]
    states[:, COVARIANCE] *= 1 - states[:, PLACE_VAR] * shrink[:, PLACE]
    states[:, MEAN] += states[:, VARIANCE] * pull
    states[:, VARIANCE] -= states[:, VARIANCE] ** 2 * shrink
    states[:, AGE] += 1
    return Followed(states, fit, variance, snr[kept])
