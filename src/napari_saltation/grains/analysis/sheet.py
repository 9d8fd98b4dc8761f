"""How far into a light sheet's dim edges the grains are seen, judged from their brightness.

A grain's brightness is its own, which is about lognormal, times the sheet's at its depth. Depths are spread evenly, so
a sheet with soft edges adds a long tail of dim grains, and a sharp one adds none. The histogram shows which it is.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import softmax

from napari_saltation.grains.analysis.flights import Flights

ORDERS = (2, 3, 4, 6, 10, np.inf)  # of the super-Gaussian profiles that are tried, from a Gaussian to sharp edges
SPREADS = np.geomspace(0.08, 1.2, 14)  # of the logarithm of the grains' own brightness
STEP, BINS, BINS_ABOVE = 0.06, 110, 25  # of the histogram of log brightness, and how many lie above the bright grains
SURE_SNR = 12.0  # A grain this far above the noise is always found, so only the brighter bins are fitted.
TWINKLE_POINTS = 4  # Brightness is averaged over this many points on each side, since a spinning grain twinkles.
STRAY_SHARE = 0.02  # This share of the points, such as blends and half-hidden grains, may have any brightness.
SIZE_CORRELATION = 0.87  # Above this, size explains three quarters of the variance in brightness, and depth little.
FEWEST_FLIGHTS, MOST_POINTS = 30, 100_000
LEAST_FITTED_BINS = 15


@dataclass(frozen=True)
class Sheet:
    """The brightness of a sample of the points, with the lighting's slow changes over the image taken out."""

    flights: Flights
    rows: np.ndarray
    lighting: np.ndarray  # the terms of a quadratic surface that follows the bright grains
    first_sure: int  # the first bin in which no grain is missed

    def bin_of(self, rows: np.ndarray) -> np.ndarray:
        brightness = _log_around(self.flights, self.flights.light, rows) - _terms(self.flights, rows) @ self.lighting
        return _bin(np.nan_to_num(brightness))

    def histograms(self, weight: np.ndarray, unit: np.ndarray, units: int) -> np.ndarray:
        """(units, BINS) of the sample's weights. Both arrays have a value for every point."""
        cell = unit[self.rows] * BINS + self.bin_of(self.rows)
        return np.bincount(cell, abs(weight[self.rows]), units * BINS).reshape(units, BINS)

    @cached_property
    def _models(self) -> tuple[np.ndarray, np.ndarray]:
        """For each sheet and kind of grain: the log-probability of the sure bins, and each bin's share in the sheet."""
        depth = (np.arange(200) + 0.5) / 50  # in half widths
        with np.errstate(over="ignore"):
            dimming = np.minimum(np.log(2) * depth ** np.array(ORDERS)[:, None], 100)
        offsets = STEP * np.arange(-BINS, BINS)[:, None, None, None]
        bells = np.exp(-0.5 * ((offsets + dimming) / SPREADS[:, None, None]) ** 2)
        everywhere, inside = bells.sum(axis=-1), bells[..., depth < 1].sum(axis=-1)
        # Grains far brighter or dimmer than a model allows are strays. Only a soft sheet puts the dim ones outside.
        outside = (everywhere - inside) / (everywhere + 1e-4 * everywhere.max(axis=0))
        centres = np.arange(BINS - 3 * BINS_ABOVE, BINS - BINS_ABOVE // 2)
        shifted = BINS + np.arange(BINS)[:, None] - centres
        sure = everywhere[shifted].reshape(BINS, -1)[self.first_sure :] + 1e-200
        chance = (1 - STRAY_SHARE) * sure / sure.sum(axis=0) + STRAY_SHARE / len(sure)
        return np.log(chance), 1 - outside[shifted].reshape(BINS, -1)

    @cached_property
    def _independent(self) -> int:
        """The points of one flight are about equally bright, so it is the flights that count as evidence."""
        return len(np.unique(self.flights.own[self.rows]))

    def inside_by_bin(self, histogram: np.ndarray) -> np.ndarray:
        """The probability that a grain of each brightness is where the sheet has at least half of its own."""
        log_chance, inside = self._models
        return inside @ softmax(self._independent * (histogram[self.first_sure :] @ log_chance) / histogram.sum())

    def share_inside(self, histogram: np.ndarray) -> float:
        return float(self.inside_by_bin(histogram) @ histogram / histogram.sum())


def judge_sheet(flights: Flights) -> Sheet | None:
    """None if the brightness says nothing of depth: if it is backlit, unknown, set by size or too near the noise."""
    usable = (flights.height > flights.near_bed) & (flights.light > 0) & (flights.snr > 0)
    rows = np.flatnonzero(usable & flights.averaged.holds(flights.frame) & (flights.motion == "hop")[flights.own])
    rows = rows[:: len(rows) // MOST_POINTS + 1]
    if flights.recording.scene.get("polarity") == "dark" or len(np.unique(flights.own[rows])) < FEWEST_FLIGHTS:
        return None
    light, terms = _log_around(flights, flights.light, rows), _terms(flights, rows)
    if _size_explains(light, flights, rows):
        return None
    lighting, weight = np.zeros(terms.shape[1]), np.ones(len(rows))
    for _ in range(12):  # An expectile, which runs through the bright grains and is little moved by the dim tail.
        lighting = np.linalg.lstsq(terms.T * weight @ terms, terms.T @ (weight * light), rcond=1e-6)[0]
        weight = np.where(light > terms @ lighting, 1, 0.05)
    sure = np.quantile(np.log(SURE_SNR * flights.light[rows] / flights.snr[rows]) - terms @ lighting, 0.9)
    first_sure = int(_bin(sure)) + 1
    return Sheet(flights, rows, lighting, first_sure) if first_sure + LEAST_FITTED_BINS <= BINS - BINS_ABOVE else None


def _size_explains(light: np.ndarray, flights: Flights, rows: np.ndarray) -> bool:
    """Whether the dim grains are just the small ones. Mixed sizes give a sharp sheet the histogram of a soft one."""
    size = _log_around(flights, flights.thickness, rows)
    sure = (flights.snr[rows] > SURE_SNR) & np.isfinite(size)
    if sure.sum() < FEWEST_FLIGHTS:
        return False
    (light_variance, covariance), (_, size_variance) = np.cov(light[sure], size[sure])
    return bool(covariance > SIZE_CORRELATION * np.sqrt(light_variance * size_variance))


def _bin(brightness: np.ndarray) -> np.ndarray:
    return np.clip(np.rint(brightness / STEP) + BINS - BINS_ABOVE, 0, BINS - 1).astype(np.int64)


def _log_around(flights: Flights, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The mean logarithm of the values near each of these rows, in its own flight."""
    own = flights.own[rows, None]
    around = rows[:, None] + np.arange(-TWINKLE_POINTS, TWINKLE_POINTS + 1)
    logs = np.log(values[np.clip(around, flights.first[own], flights.stop[own] - 1)], dtype=float)
    known = np.isfinite(logs).sum(axis=1)
    return np.nansum(logs, axis=1) / np.where(known, known, np.nan)


def _terms(flights: Flights, rows: np.ndarray) -> np.ndarray:
    along, up = flights.place[rows].T / max(np.ptp(flights.view.bed_in_view), flights.near_bed)
    return np.column_stack([np.ones(len(rows)), along, up, along**2, along * up, up**2])
