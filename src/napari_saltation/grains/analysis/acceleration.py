"""The acceleration that a recording's grains show, by height and velocity. It assumes no law of drag.

The wind dies away toward the bed, so a grain's acceleration changes just where its curve has to be followed
beyond the last point. One track is too noisy to show that change, but all of them together do.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from napari_saltation.core import parabolas
from napari_saltation.core.robust import robust_spread
from napari_saltation.grains.analysis.view import UP

MOST_STRETCHES, STRETCHES_A_TERM = 20_000, 10
HIGHEST = 12  # Motion above this many times the "near the bed" height says little about the ends of a hop.
LEAST_OWN_SHARE = 0.1  # At least this share of the variance about the regression is taken to be real, and not noise.


class Stretches(NamedTuple):
    """Parabolas through equally many points of flights, each read at its middle. In metres and frames."""

    first: np.ndarray
    place: np.ndarray
    velocity: np.ndarray
    acceleration: np.ndarray


def fit_stretches(time: np.ndarray, place: np.ndarray, first: np.ndarray, points: int) -> Stretches:
    middle = (time[first] + time[first + points - 1]) / 2
    return Stretches(first, *parabolas.fit(time, place, first, first + points, middle).transpose(1, 0, 2))


def sample_stretches(time: np.ndarray, place: np.ndarray, own: np.ndarray, points: int) -> Stretches:
    """Stretches from all over the recording. `own` is each row's flight."""
    first = np.arange(0, len(own) - points + 1, max(points // 2, len(own) // MOST_STRETCHES))
    return fit_stretches(time, place, first[own[first] == own[first + points - 1]], points)


@dataclass(frozen=True)
class UsualAcceleration:
    """In metres and frames. With no weights, nothing is known."""

    near_bed: float
    weights: np.ndarray  # (terms, 2)
    trust: np.ndarray  # for each axis: the variance of a position, over that of a grain's own acceleration
    fastest: float = 1.0

    def terms(self, height: np.ndarray, velocity: np.ndarray) -> np.ndarray:
        wind = np.log1p(np.clip(height / self.near_bed, 0, HIGHEST) / 2)
        along, up = np.clip(velocity / self.fastest, -1, 1).T
        return np.column_stack([np.ones_like(wind), wind, along, up, wind**2, wind * along, wind * up, along**2])

    def at(self, height: np.ndarray, velocity: np.ndarray) -> np.ndarray:
        return self.terms(height, velocity)[:, : len(self.weights)] @ self.weights


def learn_acceleration(
    stretches: Stretches, time: np.ndarray, place: np.ndarray, own: np.ndarray, points: int, near_bed: float
) -> UsualAcceleration:
    """Regress the low stretches' acceleration on as many terms as they support."""
    first, at, velocity, acceleration = (each[stretches.place[:, UP] < HIGHEST * near_bed] for each in stretches)
    followed = np.flatnonzero(own[first] == np.append(own, -1)[np.minimum(first + 2 * points - 1, len(own))])
    if len(followed) < STRETCHES_A_TERM:
        return UsualAcceleration(near_bed, np.zeros((0, 2)), np.zeros(2))
    usual = UsualAcceleration(near_bed, np.zeros((0, 2)), np.zeros(2), max(abs(velocity).max(), 1e-6 * near_bed))
    terms = usual.terms(at[:, UP], velocity)[:, : len(first) // STRETCHES_A_TERM]
    weight = np.ones((len(first), 1))
    for _ in range(4):
        weights = np.linalg.lstsq(terms * weight, acceleration * weight, rcond=1e-3)[0]
        left = acceleration - terms @ weights
        spread = np.maximum(robust_spread(left), 1e-9 * near_bed)
        weight = 1 / (1 + ((left / spread) ** 2).sum(axis=1, keepdims=True) / 10)
    usual = UsualAcceleration(near_bed, weights, np.zeros(2), usual.fastest)

    # What a grain does differently from the others lasts into its next stretch. Noise and tumbling do not.
    following = fit_stretches(time, place, first[followed] + points, points)
    later = following.acceleration - usual.at(following.place[:, UP], following.velocity)
    noise = robust_spread(left[followed] - later) ** 2 / 2
    real = np.maximum(spread**2 - noise, LEAST_OWN_SHARE * spread**2)
    squares = (time[first[0] : first[0] + points] - time[first[0] : first[0] + points].mean()) ** 2
    return UsualAcceleration(near_bed, weights, noise * points * squares.var() / 4 / real, usual.fastest)
