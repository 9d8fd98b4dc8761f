"""Concentration, velocity and mass flux by height above the bed."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import softmax

from napari_saltation.core.progress import Progress, silent
from napari_saltation.core.recording import Recording
from napari_saltation.grains.analysis.census import Census, take_census
from napari_saltation.grains.analysis.flights import flights_of
from napari_saltation.grains.analysis.points import velocities
from napari_saltation.grains.analysis.settings import SaltationSettings
from napari_saltation.grains.analysis.view import ALONG, UP


def profiles(
    tracks: Any,
    fps: float | None = None,
    pixel_size: Any = None,
    *,
    frame_interval: float | None = None,
    recording: Recording | None = None,
    settings: SaltationSettings | None = None,
    progress: Progress = silent,
    **changes: Any,
) -> pd.DataFrame:
    """Measure concentration, velocity and flux by height above the bed.

    A concentration needs `sheet_thickness`, and a mass needs `grain_density` too, and `grain_diameter` unless the image
    resolves the grains. Without them, those columns are NaN. The tracks may be the pairs of a double-frame camera.

    Parameters
    ----------
    tracks, fps, pixel_size, frame_interval, recording, settings, progress, **changes
        As for `hops`.

    Returns
    -------
    DataFrame
        A row for each layer of air, from the bed up. ``attrs["fit"]`` holds the decay heights.

    Examples
    --------
    >>> tracks = ns.link(ns.detect(sand_movie()))
    >>> ns.profiles(tracks, fps=3000, pixel_size=76e-6, bin_height=2e-3).height_m[:2].tolist()
    [0.001, 0.003]
    """
    flights = flights_of(tracks, fps, pixel_size, frame_interval, recording, settings, changes)
    return measure_profiles(take_census(flights, velocities(flights, progress)))


def measure_profiles(census: Census) -> pd.DataFrame:
    flights, layers, rows = census.flights, census.layers, census.averaged
    layer, velocity, mass = census.layer[rows], np.compress(rows, census.velocity, axis=0), census.mass[rows]
    middle, seen = layers.middle, flights.averaged.searched * layers.area
    count = np.bincount(layer, minlength=len(middle))
    concentration, flux = count / seen, np.bincount(layer, velocity[:, ALONG], len(middle)) / seen
    concentration_decay, concentration_curve = fit_decay(middle, concentration, layers.area, layers.fitted)
    flux_decay, flux_curve = fit_decay(middle, flux, layers.area, layers.fitted)
    columns = {
        "height_m": middle,
        "points": count,
        "grains_per_m2": concentration,
        "concentration_per_m3": concentration / census.depth,
        "mass_concentration_kg_m3": np.bincount(layer, mass, len(middle)) / seen * census.per_depth,
        "mass_flux_kg_m2_s": np.bincount(layer, mass * velocity[:, ALONG], len(middle)) / seen * census.per_depth,
        "grain_flux_per_m_s": flux,
        "fitted_grains_per_m2": concentration_curve,
        "fitted_grain_flux_per_m_s": flux_curve,
    }
    ways = {"": slice(None), "rising_": velocity[:, UP] > 0, "falling_": velocity[:, UP] < 0}
    for prefix, chosen in ways.items():
        columns |= _moments(prefix, layer[chosen], [each[chosen] for each in velocity.T], len(middle))
    fit = {
        "concentration_decay_height_m": concentration_decay,
        "flux_decay_height_m": flux_decay,
        "transport_rate_kg_m_s": census.passing[rows] @ mass / flights.averaged.searched * census.per_depth,
        "seen_depth_m": census.depth,
    }
    return flights.table(columns, fit={name: None if np.isnan(value) else float(value) for name, value in fit.items()})


def _moments(prefix: str, layer: np.ndarray, velocity: list[np.ndarray], layers: int) -> dict[str, np.ndarray]:
    count = np.bincount(layer, minlength=layers)
    columns: dict[str, np.ndarray] = {f"{prefix}points": count}
    for axis, name in ((ALONG, "horizontal"), (UP, "vertical")):
        mean = np.bincount(layer, velocity[axis], layers) / np.where(count > 0, count, np.nan)
        squares = np.bincount(layer, (velocity[axis] - mean[layer]) ** 2, layers)
        columns[f"{prefix}{name}_mean_m_s"] = mean
        columns[f"{prefix}{name}_rms_m_s"] = np.sqrt(squares / np.where(count > 1, count, np.nan))
    return columns


def fit_decay(height: np.ndarray, value: np.ndarray, area: np.ndarray, fitted: np.ndarray) -> tuple[float, np.ndarray]:
    """The decay height and curve of the exponential that has the profile's total and mean height.

    For counts this is the maximum-likelihood fit. Unlike a line through logarithms, it is not biased by the
    nearly empty layers at the top. NaN if the profile does not fall.
    """
    z, weight = height[fitted], area[fitted]
    amount = value[fitted] * weight
    if np.count_nonzero(amount > 0) >= 3 and amount.sum() > 0:

        def excess(rate: float) -> float:
            return softmax(np.log(weight) - rate * z) @ z - amount @ z / amount.sum()

        slowest, fastest = 0.01 / np.ptp(z), 20 / (z[1] - z[0])
        if excess(slowest) > 0 > excess(fastest):
            rate = brentq(excess, slowest, fastest)
            shape = np.exp(np.minimum(-rate * (height - z[0]), 200))
            return 1 / rate, shape * amount.sum() / (shape[fitted] @ weight)
    return np.nan, np.full(len(height), np.nan)
