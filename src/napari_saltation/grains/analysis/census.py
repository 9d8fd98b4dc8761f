"""Count the moving grains in layers of air: what the profiles, the flux and the transport rate are all made of."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from napari_saltation.core.errors import InputError
from napari_saltation.grains.analysis.flights import Flights
from napari_saltation.grains.analysis.sheet import Sheet, judge_sheet
from napari_saltation.grains.analysis.view import ALONG, View
from napari_saltation.grains.coverage import UnknownCoverage

USUAL_BINS = 40  # The default step is the first round number that gives no more layers than this.
MOST_BINS = 10_000


@dataclass(frozen=True)
class Layers:
    edges: np.ndarray
    area: np.ndarray  # m² searched. It is NaN for a layer out of view, which is not empty but unknown.
    width: np.ndarray  # metres searched along each
    fitted: np.ndarray  # those to which a decay is fitted

    @property
    def middle(self) -> np.ndarray:
        return (self.edges[:-1] + self.edges[1:]) / 2


@dataclass(frozen=True)
class Census:
    """Each array has a value for every point of the flights."""

    flights: Flights
    layers: Layers
    sheet: Sheet | None
    velocity: np.ndarray
    layer: np.ndarray
    counted: np.ndarray  # The point moves, and lies in a layer.
    averaged: np.ndarray  # It is counted, and lies in the averaging window.
    passing: np.ndarray  # The grains a second that it adds, in its frame, to those that pass an upright line.
    mass: np.ndarray

    @cached_property
    def brightness(self) -> np.ndarray:
        """The histogram of the flux by brightness."""
        assert self.sheet
        return self.sheet.histograms(self.passing, np.zeros(len(self.passing), np.int64), 1)[0]

    @cached_property
    def depth(self) -> float:
        """The depth in metres through which grains are seen."""
        inside = self.sheet.share_inside(self.brightness) if self.sheet else 1.0
        return (self.flights.settings.sheet_thickness or np.nan) / inside

    @property
    def per_depth(self) -> float:
        """One over the depth, or NaN if there is no mass to spread over it."""
        known = self.flights.settings.grain_density and np.isfinite(self.flights.diameter).all()
        return 1 / self.depth if known else np.nan


def round_step(least: float) -> float:
    """The first of 1, 2, 5, 10 and so on, in any decade, that is at least this."""
    decade = 10 ** np.floor(np.log10(least))
    return float(next(factor * decade for factor in (1, 2, 5, 10) if factor * decade >= least))


def take_census(flights: Flights, velocity: np.ndarray) -> Census:
    if flights.coverage_doubt:
        raise UnknownCoverage(flights.coverage_doubt)
    inner = flights.view.inset(flights.margin)
    layers = _layers(flights, inner)
    # The bed is rough, so a grain may creep a little below its surface. It counts in the lowest layer.
    layer = np.clip(flights.height / layers.edges[1], 0, len(layers.area)).astype(np.int64)
    width = np.append(layers.width, np.nan)[layer]
    counted = (flights.motion != "rest")[flights.own] & (flights.height > -flights.near_bed) & (width > 0)
    counted &= flights.filmed.holds(flights.frame)
    if flights.margin:
        counted &= flights.view.holds(flights.place, inner.box)
    mass = (flights.settings.grain_density or np.nan) * np.pi / 6 * flights.diameter**3
    return Census(
        flights=flights,
        layers=layers,
        sheet=judge_sheet(flights),
        velocity=velocity,
        layer=layer,
        counted=counted,
        averaged=counted & flights.averaged.holds(flights.frame),
        passing=np.where(counted, velocity[:, ALONG] / width, 0),
        mass=mass[flights.own],
    )


def _layers(flights: Flights, view: View) -> Layers:
    top = view.top(flights.averaged.frames)
    step = flights.settings.bin_height or round_step(top / USUAL_BINS)
    if top / step > MOST_BINS:
        raise InputError(f"A bin height of {step:g} m cuts the view into over {MOST_BINS} layers. Raise it.")
    edges = np.arange(np.ceil(top / step - 1e-9) + 1) * step
    area = np.diff(view.area_below(edges, flights.averaged.frames))
    area[area <= 1e-3 * area.max()] = np.nan
    # Grains are missed against the bed, and a layer cut by the view's edge is not centred where it says.
    fitted = (edges[:-1] >= flights.near_bed / 2) & (area > 0) & (edges[1:] <= top * (1 + 1e-9))
    return Layers(edges, area, area / np.minimum(step, top - edges[:-1]), fitted)
