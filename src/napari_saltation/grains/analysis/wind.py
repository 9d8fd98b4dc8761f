"""The wind that the grains' drag implies, and the rest of each hop that left the view.

A hop is often longer than the view, so those seen whole are the short ones. The drag law flies the others on.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.optimize import least_squares

from napari_saltation.core.motion import GRAVITY
from napari_saltation.core.robust import robust_spread
from napari_saltation.grains.analysis.census import round_step
from napari_saltation.grains.analysis.curves import IMPACT, LIFTOFF, Curves
from napari_saltation.grains.analysis.flights import Flights
from napari_saltation.grains.analysis.view import ALONG, UP

KARMAN = 0.41
AIR_VISCOSITY_M2_S, AIR_DENSITY_KG_M3, QUARTZ_KG_M3 = 1.5e-5, 1.2, 2650.0
# The fit starts from ordinary sand in an ordinary wind, and is held there only in what the tracks do not show.
# These are the friction velocity, the logarithms of the roughness length and the diameter, and gravity.
_PRIOR, _PRIOR_SPREAD = np.array([0.4, np.log(1e-3), np.log(250e-6), GRAVITY]), np.array([2.0, 2.0, 3.0, 3.0])
FEWEST_STRETCHES, MOST_STRETCHES = 20, 5000
WORST_MISS = 0.15  # A law that typically misses a filmed grain by more of its path than this is not used.
STEPS_A_FIT_TIME, MOST_STEPS, CHECK_STEPS = 7, 3000, 40
MOST_LAYERS = 20
_GROUND_SAMPLES = 32


@dataclass(frozen=True)
class Wind:
    """A logarithmic wind, and how it drags a natural grain. In SI units."""

    friction_velocity: float
    roughness_length: float
    diameter: float  # of the grain that is dragged as these are
    gravity: float  # less any lift and buoyancy
    density: float
    miss: float = np.nan  # the median share of its path by which a filmed flight is missed

    @property
    def fits(self) -> bool:
        return self.miss <= WORST_MISS

    def speed(self, height: np.ndarray) -> np.ndarray:
        return self.friction_velocity / KARMAN * np.log1p(np.maximum(height, 0) / self.roughness_length)

    def _drag(self, height: np.ndarray, velocity: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rate at which a grain takes up the air's velocity, and its acceleration."""
        slip = np.column_stack([self.speed(height) - velocity[:, ALONG], -velocity[:, UP]])
        # The drag coefficient is ((32 / Re) ** (2 / 3) + 1) ** (3 / 2), here already multiplied by the speed.
        viscous = np.cbrt(32 * AIR_VISCOSITY_M2_S / self.diameter) ** 2
        drag = (viscous + np.cbrt(slip[:, :1] ** 2 + slip[:, 1:] ** 2)) ** 1.5
        rate = 0.75 * AIR_DENSITY_KG_M3 / self.density / self.diameter * drag
        return rate, rate * slip - (0, self.gravity)

    def acceleration(self, height: np.ndarray, velocity: np.ndarray) -> np.ndarray:
        return self._drag(height, velocity)[1]

    def step(self, place: np.ndarray, velocity: np.ndarray, dt: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        """A midpoint step. Its first half is implicit, so that it stays stable when the drag is strong."""
        rate, acceleration = self._drag((place + velocity * dt / 2)[:, UP], velocity)
        middle = velocity + acceleration * dt / (2 + rate * dt)
        return place + middle * dt, 2 * middle - velocity


def fit_wind(curves: Curves) -> Wind | None:
    """Fit the law to the grains' accelerations, and check it on whole flights. None if there are too few."""
    flights, stretches = curves.flights, curves.stretches
    chosen = _averaged_stretches(curves)
    if len(chosen) < FEWEST_STRETCHES:
        return None
    chosen = chosen[:: len(chosen) // MOST_STRETCHES + 1]
    height, velocity = stretches.place[chosen, UP], stretches.velocity[chosen] / flights.interval
    measured = stretches.acceleration[chosen] / flights.interval**2

    def wind_of(fitted: np.ndarray) -> Wind:
        friction, roughness, diameter, gravity = fitted.tolist()
        density = flights.settings.grain_density or QUARTZ_KG_M3
        return Wind(friction, float(np.exp(roughness)), float(np.exp(diameter)), gravity, density)

    def misses(fitted: np.ndarray, spread: np.ndarray) -> np.ndarray:
        left = (measured - wind_of(fitted).acceleration(height, velocity)) / spread
        return np.r_[left.ravel(), (fitted - _PRIOR) / _PRIOR_SPREAD]

    fitted, bounds = _PRIOR, (_PRIOR - 5 * _PRIOR_SPREAD, _PRIOR + 5 * _PRIOR_SPREAD)
    for _ in range(2):
        spread = np.maximum(robust_spread(measured - wind_of(fitted).acceleration(height, velocity)), 1e-3 * GRAVITY)
        fitted = least_squares(misses, fitted, bounds=bounds, loss="soft_l1", f_scale=2, ftol=1e-6, args=(spread,)).x
    wind = wind_of(fitted)
    return replace(wind, miss=_typical_miss(wind, curves))


def _typical_miss(wind: Wind, curves: Curves) -> float:
    """Fly the longer half of the flights from their first points, and compare where they were last seen."""
    (start, place, velocity), (stop, last, _) = curves.state_near[LIFTOFF], curves.state_near[IMPACT]
    duration = (stop - start) * curves.flights.averaged.holds(curves.flights.frame[curves.flights.first])
    if not duration.any():
        return np.nan
    chosen = np.flatnonzero(duration >= np.median(duration[duration > 0]))
    chosen = chosen[:: len(chosen) // MOST_STRETCHES + 1]
    place, velocity, dt, path = place[chosen], velocity[chosen], duration[chosen, None] / CHECK_STEPS, 0.0
    for _ in range(CHECK_STEPS):
        place, velocity = wind.step(place, velocity, dt)
        path = path + np.hypot(*(velocity * dt).T)
    return float(np.median(np.hypot(*(place - last[chosen]).T) / path))


def fly_to_bed(
    wind: Wind, flights: Flights, place: np.ndarray, velocity: np.ndarray, frame: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Where along the bed grains land from these places, and the greatest height on their way."""
    view, dt = flights.view, flights.settings.fit_time / STEPS_A_FIT_TIME
    upwind, downwind = view.bed_in_view
    # Beyond the view the ripples are not known, so the bed there has the mean level of the part that is seen.
    beyond = view.ground(np.linspace(upwind, downwind, _GROUND_SAMPLES)[:, None], frame).mean(axis=0)

    def clearance(place: np.ndarray, grains: np.ndarray) -> np.ndarray:
        along = place[:, ALONG]
        in_view = (along >= upwind) & (along <= downwind)
        return place[:, UP] - np.where(in_view, view.ground(along, frame[grains]), beyond[grains])

    flying, landing, top = np.arange(len(place)), np.full(len(place), np.nan), place[:, UP].copy()
    height = clearance(place, flying)
    for _ in range(MOST_STEPS):
        if not len(flying):
            break
        before, height_before = place[:, ALONG], np.maximum(height, 0)
        place, velocity = wind.step(place, velocity, dt)
        height = clearance(place, flying)
        top[flying] = np.maximum(top[flying], place[:, UP])
        down = (height < 0) & (velocity[:, UP] < 0)
        share = height_before[down] / (height_before[down] - height[down])
        landing[flying[down]] = before[down] + share * (place[down, ALONG] - before[down])
        flying, place, velocity, height = (each.compress(~down, axis=0) for each in (flying, place, velocity, height))
    return landing, top


def wind_table(wind: Wind | None, curves: Curves) -> pd.DataFrame:
    """The wind in each layer, with the mean acceleration of the grains there, as measured and as the law has it."""
    flights, stretches = curves.flights, curves.stretches
    top = flights.view.top(flights.averaged.frames)
    edges = np.arange(0, top + (step := round_step(top / MOST_LAYERS)), step)
    middle = edges[:-1] + step / 2
    rows = _averaged_stretches(curves)
    height, velocity = stretches.place[rows, UP], stretches.velocity[rows] / flights.interval
    measured = stretches.acceleration[rows] / flights.interval**2
    fitted = wind.acceleration(height, velocity) if wind else np.full(measured.shape, np.nan)
    names = [f"{source}{way}_m_s2" for source in ("", "fitted_") for way in ("horizontal", "vertical")]
    layers = pd.DataFrame(np.hstack([measured, fitted]), columns=names).groupby(np.digitize(height, edges) - 1)
    columns = {
        "height_m": middle,
        "wind_m_s": wind.speed(middle) if wind and wind.fits else np.nan,
        "stretches": layers.size().reindex(range(len(middle)), fill_value=0),
        **layers.mean().reindex(range(len(middle))),
    }
    law = {}
    if wind and np.isfinite(wind.miss):
        law = {
            "friction_velocity_m_s": wind.friction_velocity,
            "roughness_length_m": wind.roughness_length,
            "diameter_m": wind.diameter,
            "gravity_m_s2": wind.gravity,
            "miss": wind.miss,
        }
    return flights.table(columns, drag_law=law)


def _averaged_stretches(curves: Curves) -> np.ndarray:
    period = curves.flights.averaged
    return np.flatnonzero(period.holds(period.frame_at(curves.time[curves.stretches.first] * period.interval)))
