"""Concentration, velocity and mass flux by height above the bed."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import softmax

from napari_saltation.core import parabolas
from napari_saltation.core.errors import InputError
from napari_saltation.core.progress import Progress, silent
from napari_saltation.core.recording import Recording
from napari_saltation.core.tracks import frame_stride
from napari_saltation.grains.analysis.flights import ALONG, UP, Flights, flights_of
from napari_saltation.grains.analysis.settings import SaltationSettings

VELOCITY_POINTS = 5  # A parabola through this many points gives each point's velocity.
USUAL_BINS = 40  # The default step is the first round number that gives no more layers than this.
MOST_BINS = 10_000
CHUNK = 500_000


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

    A concentration needs `sheet_thickness`, and a mass needs `grain_diameter` and `grain_density` too. Without them,
    those columns are NaN.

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
    recording = (recording or Recording.of(tracks)).calibrated(fps, pixel_size, frame_interval)
    return measure_profiles(flights_of(tracks, recording, SaltationSettings.of(settings, **changes)), progress)


def measure_profiles(flights: Flights, progress: Progress = silent) -> pd.DataFrame:
    if flights.coverage_doubt:
        raise InputError(flights.coverage_doubt)
    settings = flights.settings
    top = max(flights.corners[:, UP].max(), flights.pixel)
    step = settings.bin_height or _round_step(top / USUAL_BINS)
    if top / step > MOST_BINS:
        raise InputError(f"A bin height of {step:g} m cuts the view into over {MOST_BINS} layers. Raise it.")
    edges = np.arange(np.ceil(top / step - 1e-9) + 1) * step
    middle, area = edges[:-1] + step / 2, np.diff(_area_below(flights.corners, edges))
    area[area < 1e-3 * area.max()] = np.nan  # out of view, so not empty but unknown

    layer = np.floor(flights.place[:, UP] / step)
    inside = (layer >= 0) & (layer < len(middle))
    layer, velocity = layer[inside].astype(np.int64), _velocities(flights, progress)[inside]
    # Tracks marked on every third frame have a third of the points.
    start, stop = flights.times.exposures_before(flights.frames)
    frames = max(np.ceil((stop - start) / frame_stride(flights.times.exposures_before(flights.frame))), 1)
    count = np.bincount(layer, minlength=len(middle))
    concentration = count / frames / area
    flux = np.bincount(layer, velocity[:, ALONG], len(middle)) / frames / area

    thickness = settings.sheet_thickness or np.nan
    mass = (settings.grain_density or np.nan) * np.pi / 6 * (settings.grain_diameter or np.nan) ** 3
    # Grains are missed against the bed, and a layer cut by the view's edge is not centred where it says.
    fitted = (edges[:-1] >= flights.near_bed / 2) & (area > 0) & (edges[1:] <= top * (1 + 1e-9))
    concentration_decay, concentration_curve = _decay(middle, concentration, area, fitted)
    flux_decay, flux_curve = _decay(middle, flux, area, fitted)
    columns = {
        "height_m": middle,
        "points": count,
        "grains_per_m2": concentration,
        "concentration_per_m3": concentration / thickness,
        "mass_concentration_kg_m3": concentration / thickness * mass,
        "mass_flux_kg_m2_s": flux / thickness * mass,
        "grain_flux_per_m_s": flux,
        "fitted_grains_per_m2": concentration_curve,
        "fitted_grain_flux_per_m_s": flux_curve,
    }
    for prefix, chosen in {
        "": slice(None),
        "rising_": velocity[:, UP] > 0,
        "falling_": velocity[:, UP] < 0,
    }.items():
        columns |= _moments(prefix, layer[chosen], velocity[chosen], len(middle))
    rate = float(np.nansum(flux * np.minimum(step, top - edges[:-1])) / thickness * mass)
    fit = {
        "concentration_decay_height_m": concentration_decay,
        "flux_decay_height_m": flux_decay,
        "transport_rate_kg_m_s": rate,
    }
    return flights.table(columns, fit={name: None if np.isnan(value) else value for name, value in fit.items()})


def _round_step(least: float) -> float:
    decade = 10 ** np.floor(np.log10(least))
    return float(next(factor * decade for factor in (1, 2, 5, 10) if factor * decade >= least))


def _area_below(corners: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """How much of the field of view, a rectangle that may be tilted, lies below each height."""
    sides = corners[1:3] - corners[0]
    short, long = np.sort(abs(sides[:, UP]))
    short = max(short, 1e-7 * long)
    above = np.clip(heights - corners[:, UP].min(), 0, short + long)

    def ramp(rise: np.ndarray) -> np.ndarray:
        return np.clip(rise, 0, short) ** 2 / (2 * short) + np.maximum(rise - short, 0)

    return np.hypot(*sides.T).prod() * (ramp(above) - ramp(above - long)) / long


def _velocities(flights: Flights, progress: Progress) -> np.ndarray:
    """At every point, in m/s, from the curve through it and its neighbours."""
    velocity = np.empty_like(flights.place)
    for start in range(0, len(velocity), CHUNK):
        progress("Measuring profiles", start, len(velocity))
        rows = np.arange(start, min(start + CHUNK, len(velocity)))
        own = np.searchsorted(flights.stop, rows, "right")
        first = np.maximum(
            np.minimum(rows - VELOCITY_POINTS // 2, flights.stop[own] - VELOCITY_POINTS), flights.first[own]
        )
        stop = np.minimum(first + VELOCITY_POINTS, flights.stop[own])
        velocity[rows] = parabolas.fit(flights.time, flights.place, first, stop, flights.time[rows])[:, 1]
    return velocity / flights.interval


def _moments(prefix: str, layer: np.ndarray, velocity: np.ndarray, layers: int) -> dict[str, np.ndarray]:
    count = np.bincount(layer, minlength=layers)
    columns: dict[str, np.ndarray] = {f"{prefix}points": count}
    for axis, name in ((ALONG, "horizontal"), (UP, "vertical")):
        mean = np.bincount(layer, velocity[:, axis], layers) / np.where(count > 0, count, np.nan)
        squares = np.bincount(layer, (velocity[:, axis] - mean[layer]) ** 2, layers)
        columns[f"{prefix}{name}_mean_m_s"] = mean
        columns[f"{prefix}{name}_rms_m_s"] = np.sqrt(squares / np.where(count > 1, count, np.nan))
    return columns


def _decay(height: np.ndarray, value: np.ndarray, area: np.ndarray, fitted: np.ndarray) -> tuple[float, np.ndarray]:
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
