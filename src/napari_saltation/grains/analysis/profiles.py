"""Concentration, velocity and mass flux by height above the bed."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import softmax

from napari_saltation.core.progress import Progress, silent
from napari_saltation.core.recording import Recording
from napari_saltation.grains.analysis.batches import sums_in_batches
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
    flights, layers = census.flights, census.layers
    middle, seen = layers.middle, flights.averaged.searched * layers.area

    def terms(rows: slice) -> tuple[np.ndarray, ...]:
        averaged, mass = census.averaged[rows], census.mass[flights.own[rows]]
        along, up = census.velocity[rows, ALONG], census.velocity[rows, UP]
        weight = (census.weight[rows] * averaged).astype(float)
        u, w = weight * along, weight * up
        cell = 3 * census.layer[rows] + (up > 0) + 2 * (up < 0)
        return cell, averaged, weight, u, u * along, w, w * up, weight * mass, u * mass

    by_way = sums_in_batches(len(flights.frame), 3 * len(middle), terms).reshape(-1, len(middle), 3)
    count, grains, speeds, *_, mass, momentum = every = by_way.sum(axis=2)
    concentration, flux = grains / seen, speeds / seen
    concentration_decay, concentration_curve = fit_decay(middle, concentration, layers.area, layers.fitted)
    flux_decay, flux_curve = fit_decay(middle, flux, layers.area, layers.fitted)
    columns = {
        "height_m": middle,
        "points": count.astype(np.int64),
        "hidden_share": 1 - 1 / census.crowding.weight(middle),
        "grains_per_m2": concentration,
        "concentration_per_m3": concentration / census.depth,
        "mass_concentration_kg_m3": mass / seen * census.per_depth,
        "mass_flux_kg_m2_s": momentum / seen * census.per_depth,
        "grain_flux_per_m_s": flux,
        "fitted_grains_per_m2": concentration_curve,
        "fitted_grain_flux_per_m_s": flux_curve,
    }
    for prefix, sums in {"": every, "rising_": by_way[..., 1], "falling_": by_way[..., 2]}.items():
        columns |= _moments(prefix, sums)
    fit = {
        "concentration_decay_height_m": concentration_decay,
        "flux_decay_height_m": flux_decay,
        "transport_rate_kg_m_s": np.nansum(momentum / layers.width) / flights.averaged.searched * census.per_depth,
        "seen_depth_m": census.depth,
    }
    return flights.table(columns, fit={name: None if np.isnan(value) else float(value) for name, value in fit.items()})


def _moments(prefix: str, sums: np.ndarray) -> dict[str, np.ndarray]:
    count, grains, u, u_squared, w, w_squared = sums[:6]
    columns: dict[str, np.ndarray] = {f"{prefix}points": count.astype(np.int64)}
    for name, total, squares in (("horizontal", u, u_squared), ("vertical", w, w_squared)):
        columns[f"{prefix}{name}_mean_m_s"] = mean = total / np.where(count > 0, grains, np.nan)
        variance = squares / np.where(count > 1, grains, np.nan) - mean**2
        columns[f"{prefix}{name}_rms_m_s"] = np.sqrt(np.maximum(variance, 0))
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
