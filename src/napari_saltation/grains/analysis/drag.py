"""The acceleration that a recording's grains show, by height and velocity.

The wind dies away toward the bed, so a grain's acceleration changes just where its curve has to be followed
beyond the last point. One track is too noisy to show that change, but all of them together do.
"""

from dataclasses import dataclass

import numpy as np

from napari_saltation.core import parabolas
from napari_saltation.grains.analysis.flights import UP

MAD_TO_SIGMA = 1.4826
MOST_STRETCHES, STRETCHES_A_TERM = 20_000, 10
HIGHEST = 12  # Motion above this many times the "near the bed" height says little about the ends of a hop.


@dataclass(frozen=True)
class Drag:
    """In metres and frames. With no weights, nothing is known."""

    near_bed: float
    weights: np.ndarray  # (terms, 2)
    trust: np.ndarray  # for each axis: the variance of a position, over that of a grain's own acceleration
    fastest: float = 1.0

    def terms(self, height: np.ndarray, velocity: np.ndarray) -> np.ndarray:
        wind = np.log1p(np.clip(height / self.near_bed, 0, HIGHEST) / 2)
        along, up = np.clip(velocity / self.fastest, -1, 1).T
        return np.column_stack([np.ones_like(wind), wind, along, up, wind**2, wind * along, wind * up, along**2])

    def acceleration(self, height: np.ndarray, velocity: np.ndarray) -> np.ndarray:
        return self.terms(height, velocity)[:, : len(self.weights)] @ self.weights


def learn_drag(frame: np.ndarray, place: np.ndarray, own: np.ndarray, window: int, near_bed: float) -> Drag:
    """From stretches of `window` points, with as many terms as they support. `own` is each row's flight."""
    first = np.arange(0, len(own) - window + 1, max(window // 2, len(own) // MOST_STRETCHES))
    first = first[(own[first] == own[first + window - 1]) & (place[first + window // 2, UP] < HIGHEST * near_bed)]
    if len(first) < STRETCHES_A_TERM:
        return Drag(near_bed, np.zeros((0, 2)), np.zeros(2))
    middle = (frame[first] + frame[first + window - 1]) / 2
    at, velocity, acceleration = parabolas.fit(frame, place, first, first + window, middle).transpose(1, 0, 2)
    drag = Drag(near_bed, np.zeros((0, 2)), np.zeros(2), max(abs(velocity).max(), 1e-6 * near_bed))
    terms = drag.terms(at[:, UP], velocity)[:, : len(first) // STRETCHES_A_TERM]
    weight = np.ones((len(first), 1))
    for _ in range(4):
        weights = np.linalg.lstsq(terms * weight, acceleration * weight, rcond=1e-3)[0]
        left = acceleration - terms @ weights
        spread = np.maximum(MAD_TO_SIGMA * np.median(abs(left), axis=0), 1e-9 * near_bed)
        weight = 1 / (1 + ((left / spread) ** 2).sum(axis=1, keepdims=True) / 10)
    third_differences = np.diff(place[first[:, None] + np.arange(window)], 3, axis=1)
    noise = MAD_TO_SIGMA * np.median(abs(third_differences), axis=(0, 1)) / np.sqrt(20)
    return Drag(near_bed, weights, (noise / (2 * spread)) ** 2, drag.fastest)
