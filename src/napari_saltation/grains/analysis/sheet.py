"""How far into a light sheet's dim edges the grains are seen, judged from their brightness.

A grain's brightness is its own, which is about lognormal, times the sheet's at its depth. Depths are spread evenly, so
a sheet with soft edges adds a long tail of dim grains, and a sharp one adds none. The histogram shows which it is.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax, xlogy

from napari_saltation.grains.analysis.batches import in_batches
from napari_saltation.grains.analysis.flights import Flights

ORDERS = (2, 3, 4, 6, 10, np.inf)  # of the super-Gaussian profiles that are tried, from a Gaussian to sharp edges
ORDER_ODDS = (2, 1, 1, 1, 1, 2)  # A laser's own profile is Gaussian, and a slit cuts it sharply.
SPREADS = np.geomspace(0.08, 1.2, 14)  # of the logarithm of the grains' own brightness
USUAL_SPREAD, SPREAD_FACTOR = 0.3, 1.8  # The prior of that spread is lognormal.
STEP, BINS, BINS_ABOVE = 0.06, 110, 25  # of the histogram of log brightness, and how many lie above the bright grains
# A grain this many times over the detector's threshold is always found, so only the brighter bins are fitted.
SURE_THRESHOLDS, USUAL_THRESHOLD = 2.4, 4.0
TWINKLE_POINTS = 4  # Brightness is averaged over this many points on each side, since a spinning grain twinkles.
STRAY_SHARE = 0.02  # This share of the points, such as blends and half-hidden grains, may have any brightness.
SIZE_CORRELATION = 0.87  # Above this, size explains three quarters of the variance in brightness, and depth little.
BRIGHT_RANGES = (0.4, 0.7)  # The lighting is fitted to grains within about this of the bright ones' log brightness.
LIGHTING_ROUNDS = 24
PRIOR_FLIGHTS = 0.3  # The prior of the smear's effect weighs as much as this many bright flights.
_TINY_PRIOR = 1e-6  # This keeps the lighting finite where the points do not settle it.
MOST_UNSEEN = 1.0  # No more grains are inferred to be too dim to find than this many times those that were found.
FEWEST_FLIGHTS, MOST_POINTS = 30, 50_000
SPEED_CLASSES = 12
BOUNDED_BINS = 8  # This many bins below the sure ones still say that the sheet has at least the grains found in them.
LAST_FIRST_SURE = BINS - BINS_ABOVE - 5  # With the sure bins beginning higher, too little of the histogram is known.
# Then about as many grains are missed within the sheet as are found outside it, give or take this share.
DIMMEST_ERROR = 0.15
BED_MARGIN_BINS = 8  # Against the bed's glow, a grain must be this much brighter again to be sure of being found.


class _Models(NamedTuple):
    """The last axis of each runs over the sheets and the kinds of grain that are tried."""

    log_prior: np.ndarray
    log_chance: np.ndarray  # of each bin, for a grain in the sure ones
    inside: np.ndarray  # the share of each bin that lies within the sheet
    dimmer: np.ndarray  # the sheet's grains in the bins that are not sure, for each grain in the sure ones


@dataclass(frozen=True)
class Sheet:
    """The brightness of a sample of the points, freed of smear and of the lighting's slow changes over the image."""

    flights: Flights
    velocity: np.ndarray
    rows: np.ndarray
    smear: np.ndarray  # (2, N): speeds, and how much longer the image is at each, as a logarithm
    lighting: np.ndarray  # the weights of the terms that follow the bright grains
    first_sure: int = 0  # the first bin in which no grain is missed

    def terms(self, rows: np.ndarray) -> np.ndarray:
        flights = self.flights
        along, up = flights.place[rows].T / max(np.ptp(flights.view.bed_in_view), flights.near_bed)
        smear = np.interp(np.hypot(*self.velocity[rows].T), *self.smear)
        return np.column_stack([np.ones(len(rows)), along, up, along**2, along * up, up**2, smear])

    def bin_of(self, rows: np.ndarray) -> np.ndarray:
        """A grain of unknown brightness, such as one added by hand, counts as bright."""
        return _bin(np.nan_to_num(_log_around(self.flights, "contrast", rows) - self.terms(rows) @ self.lighting))

    @cached_property
    def _bins(self) -> np.ndarray:
        return self.bin_of(self.rows)

    def histograms(self, weight: np.ndarray, unit: np.ndarray | int = 0, units: int = 1) -> np.ndarray:
        """(units, BINS) of the weights. Both arrays have a value for each of the sample's `rows`."""
        return np.bincount(unit * BINS + self._bins, abs(weight), units * BINS).reshape(units, BINS)

    @cached_property
    def _models(self) -> _Models:
        depth = (np.arange(200) + 0.5) / 50  # in half widths
        with np.errstate(over="ignore"):
            dimming = np.minimum(np.log(2) * depth ** np.array(ORDERS)[:, None], 100)
        offsets = STEP * np.arange(-BINS, BINS)[:, None, None, None]
        bells = np.exp(-0.5 * np.minimum(((offsets + dimming) / SPREADS[:, None, None]) ** 2, 200))
        everywhere, inside = bells.sum(axis=-1), bells[..., depth < 1].sum(axis=-1)
        # Grains far brighter or dimmer than a model allows are strays. Only a soft sheet puts the dim ones outside.
        outside = (everywhere - inside) / (everywhere + 1e-4 * everywhere.max(axis=0))
        centres = np.arange(BINS - 3 * BINS_ABOVE, BINS - BINS_ABOVE // 2)
        shifted = BINS + np.arange(BINS)[:, None] - centres
        every = everywhere[shifted].reshape(BINS, -1)
        sure = every[self.first_sure :]
        chance = (1 - STRAY_SHARE) * every / sure.sum(axis=0) + STRAY_SHARE / len(sure)
        dimmer = inside[shifted].reshape(BINS, -1)[: self.first_sure].sum(axis=0) / sure.sum(axis=0)
        prior = np.log(ORDER_ODDS) - 0.5 * (np.log(SPREADS[:, None] / USUAL_SPREAD) / np.log(SPREAD_FACTOR)) ** 2
        return _Models(
            np.tile(prior.ravel(), len(centres)), np.log(chance), 1 - outside[shifted].reshape(BINS, -1), dimmer
        )

    @cached_property
    def independent(self) -> int:
        """The points of one flight are about equally bright, so it is the flights that count as evidence."""
        return len(np.unique(self.flights.own[self.rows]))

    def _posterior(self, histogram: np.ndarray) -> np.ndarray:
        """The sure bins must match a model. The dimmer ones may hold fewer grains than it has, but no more."""
        log_prior, log_chance, *_ = self._models
        dim, sure = np.split(histogram / histogram.sum(), [self.first_sure])
        next_bins = slice(max(self.first_sure - BOUNDED_BINS, 0), self.first_sure)
        found, total = dim[next_bins].sum(), sure.sum()
        expected = np.exp(log_chance[next_bins]).sum(axis=0)
        share = np.minimum(expected / (1 + expected), found / (found + total + 1e-9))
        fit = sure @ log_chance[self.first_sure :] + xlogy(found, share) + xlogy(total, 1 - share)
        return softmax(log_prior + self.independent * fit)

    def weight_by_bin(self, histogram: np.ndarray) -> np.ndarray:
        """How much a hop of each brightness counts, so that the slow and the fast are equally likely to be among them.

        It is the probability of being within the sheet, and nothing for a grain so dim that it may be missed.
        """
        least = min(self.first_sure + BED_MARGIN_BINS, LAST_FIRST_SURE)
        return self._models.inside @ self._posterior(histogram) * (np.arange(BINS) >= least)

    def faint_share(self, histogram: np.ndarray) -> float:
        """Of the grains that were found within the sheet, those so dim that they might have been missed at the bed."""
        inside = self._models.inside @ self._posterior(histogram) * histogram
        return float(inside[: self.first_sure + BED_MARGIN_BINS].sum() / inside.sum())

    def share_inside(self, histogram: np.ndarray) -> tuple[float, float]:
        """The sheet's grains over those that were found, and the standard error of that ratio's logarithm.

        It is over 1 if the footage is so dim that more are missed within the sheet than are found outside it.
        """
        if self.first_sure > LAST_FIRST_SURE:
            return 1.0, DIMMEST_ERROR
        *_, inside, dimmer = self._models
        posterior, (dim, sure) = self._posterior(histogram), np.split(histogram / histogram.sum(), [self.first_sure])
        found = dim @ inside[: self.first_sure]
        shares = sure @ inside[self.first_sure :] + np.clip(sure.sum() * dimmer, found, found + MOST_UNSEEN)
        logs = np.log(np.maximum(shares, STRAY_SHARE))
        mean = logs @ posterior
        return float(np.exp(mean)), float(np.sqrt((logs - mean) ** 2 @ posterior))


def judge_sheet(flights: Flights, velocity: np.ndarray, counted: np.ndarray, clear_height: float) -> Sheet | None:
    """None if the brightness says nothing of depth: if it is backlit, unknown or set by size.

    Only the `counted` points are looked at. Below `clear_height` the crowd hides the dim grains.
    """
    rows = np.arange(0, len(flights.frame), len(flights.frame) // MOST_POINTS + 1)
    usable = (flights.height[rows] > flights.near_bed) & (flights.motion == "hop")[flights.own[rows]]
    usable &= counted[rows]
    rows = rows[usable & (flights.measured("contrast", rows) > 0) & (flights.measured("snr", rows) > 0)]
    if len(np.unique(flights.own[clear := rows[flights.height[rows] > clear_height]])) >= FEWEST_FLIGHTS:
        rows = clear
    if flights.recording.scene.get("polarity") == "dark" or len(np.unique(flights.own[rows])) < FEWEST_FLIGHTS:
        return None
    least_snr = SURE_THRESHOLDS * flights.recording.settings.get("detect", {}).get("threshold", USUAL_THRESHOLD)
    light, snr = _log_around(flights, "contrast", rows), flights.measured("snr", rows)
    smear = _smear(np.hypot(*velocity[rows].T), flights.measured("length_px", rows))
    if not smear.size or _size_explains(flights, rows[snr > least_snr]):
        return None
    sheet = Sheet(flights, velocity, rows, smear, np.zeros(0))
    least = np.log(least_snr * flights.measured("contrast", rows) / snr)
    lighting, sure = _fit_lighting(sheet.terms(rows), light, least, len(rows) / sheet.independent)
    return replace(sheet, lighting=lighting, first_sure=min(int(_bin(sure)), LAST_FIRST_SURE) + 1)


def _fit_lighting(
    terms: np.ndarray, light: np.ndarray, least: np.ndarray, points_a_flight: float
) -> tuple[np.ndarray, float]:
    """An expectile of `light`, which runs through the bright grains, and the offset from it that clears `least`."""
    # Few flights are fast, so the smear's weight is held near that of light which is only spread along it.
    usual = -np.eye(terms.shape[1])[-1]
    prior = np.diag(_TINY_PRIOR - PRIOR_FLIGHTS * usual) * points_a_flight
    weight = np.ones(len(light))
    for turn in range(LIGHTING_ROUNDS):
        lighting = np.linalg.solve(terms.T * weight @ terms + prior, terms.T @ (weight * light) + prior @ usual)
        bright = terms @ lighting
        sure = float(np.quantile(least - bright, 0.9))
        # More of the dim tail is lost where grains are smeared or poorly lit, so the later rounds leave it out.
        tail = light - bright > (-np.clip(-sure, *BRIGHT_RANGES) if turn >= LIGHTING_ROUNDS // 4 else -np.inf)
        weight = np.where(light > bright, 1, 0.05 * tail)
    return lighting, sure


def _smear(speed: np.ndarray, length: np.ndarray) -> np.ndarray:
    """A grain that overlaps another has no length of its own, so each takes the usual one for its speed."""
    known = pd.DataFrame({"speed": speed, "length": np.log(length)}).dropna()
    classes = np.sqrt(known["speed"] / max(known["speed"].quantile(0.999), 1e-9)).clip(upper=1) * SPEED_CLASSES
    usual = known.groupby(classes.round()).median()
    return np.array([usual["speed"], usual["length"].cummax() - usual["length"].min()])


def _size_explains(flights: Flights, rows: np.ndarray) -> bool:
    """Whether the dim grains are just the small ones. Mixed sizes give a sharp sheet the histogram of a soft one."""
    contrast, length, size = (_log_around(flights, name, rows) for name in ("contrast", "length_px", "thickness_px"))
    known = np.isfinite(length + size)
    if known.sum() < FEWEST_FLIGHTS:
        return False
    (light_variance, covariance), (_, size_variance) = np.cov((contrast + length)[known], size[known])
    return bool(covariance > SIZE_CORRELATION * np.sqrt(light_variance * size_variance))


def _bin(brightness: np.ndarray | float) -> np.ndarray:
    return np.asarray(np.clip(np.rint(brightness / STEP) + BINS - BINS_ABOVE, 0, BINS - 1), np.int64)


def _log_around(flights: Flights, name: str, rows: np.ndarray) -> np.ndarray:
    """The mean logarithm of a column near each of these rows, in its own flight."""

    def of_batch(batch: slice) -> np.ndarray:
        own = flights.own[rows[batch], None]
        around = rows[batch, None] + np.arange(-TWINKLE_POINTS, TWINKLE_POINTS + 1)
        logs = np.log(flights.measured(name, np.clip(around, flights.first[own], flights.stop[own] - 1)))
        known = np.isfinite(logs).sum(axis=1)
        return np.nansum(logs, axis=1) / np.where(known, known, np.nan)

    return in_batches(len(rows), of_batch)
