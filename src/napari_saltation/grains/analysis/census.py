"""Count the moving grains in layers of air: what the profiles, the flux and the transport rate are all made of."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from napari_saltation.core.errors import InputError
from napari_saltation.grains.analysis.batches import batches
from napari_saltation.grains.analysis.crowding import Crowding, judge_crowding
from napari_saltation.grains.analysis.flights import BLIND, Flights
from napari_saltation.grains.analysis.sheet import Sheet, judge_sheet
from napari_saltation.grains.analysis.view import ALONG, View
from napari_saltation.grains.coverage import UnknownCoverage
from napari_saltation.grains.linking.settings import LinkSettings

USUAL_BINS = 40  # The default step is the first round number that gives no more layers than this.
MOST_BINS = 10_000
BLIND_QUANTILE = 0.02  # Of the points near the bed, so many may have strayed into the strip in which none are found.
_CUT_SHORT = 0.02  # Edits may leave this share of the flights under the fewest points. With more, none were dropped.
LEAST_SEARCHED = 0.3  # A layer with less of its thickness above that strip is unknown.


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
    """Each array but `mass` has a value for every point of the flights."""

    flights: Flights
    layers: Layers
    sheet: Sheet | None
    crowding: Crowding
    velocity: np.ndarray
    layer: np.ndarray
    weight: np.ndarray  # The grains that the point stands for. It is 0 unless the point moves, and lies in a layer.
    averaged: np.ndarray  # It has a weight, and lies in the averaging window.
    passing: np.ndarray  # The grains a second that it adds, in its frame, to those that pass an upright line.
    mass: np.ndarray  # of each flight's grain

    @cached_property
    def brightness(self) -> np.ndarray:
        """The histogram of the flux by brightness."""
        assert self.sheet
        return self.sheet.histograms(self.passing[self.sheet.rows])[0]

    @cached_property
    def share_inside(self) -> tuple[float, float]:
        """As `Sheet.share_inside`."""
        return self.sheet.share_inside(self.brightness) if self.sheet else (1.0, 0.0)

    @property
    def depth(self) -> float:
        """The depth in metres through which grains are seen."""
        return (self.flights.settings.sheet_thickness or np.nan) / self.share_inside[0]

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
    crowding, widths = judge_crowding(flights, velocity), np.append(layers.width, np.nan)
    moves, count = flights.motion != "rest", len(flights.frame)
    for_the_brief = _with_the_too_brief(flights)
    layer, averaged = np.empty(count, np.int16), np.empty(count, bool)
    weight, passing = np.empty(count, np.float32), np.empty(count)
    for rows in batches(count):
        height, frame = flights.height[rows], flights.frame[rows]
        # The bed is rough, so a grain may creep a little below its surface. It counts in the lowest layer.
        level = np.clip(height / layers.edges[1], 0, len(layers.area)).astype(np.intp)
        width = widths[level]
        counted = moves[flights.own[rows]] & (height > -flights.near_bed) & (width > 0) & flights.filmed.holds(frame)
        if flights.margin or len(flights.recording.details.get(BLIND, ())):
            counted &= inner.holds(flights.place[rows])
        layer[rows], averaged[rows] = level * counted, counted & flights.averaged.holds(frame)
        weight[rows] = counted * crowding.weight(height) * for_the_brief[flights.own[rows]]
        passing[rows] = np.where(counted, weight[rows] * velocity[rows, ALONG] / width, 0)
    mass = (flights.settings.grain_density or np.nan) * np.pi / 6 * flights.diameter**3
    sheet = judge_sheet(flights, velocity, averaged, crowding.clear_height)
    return Census(flights, layers, sheet, crowding, velocity, layer, weight, averaged, passing, mass)


def _with_the_too_brief(flights: Flights) -> np.ndarray:
    """A weight for each flight. Those of up to twice the fewest points stand for the shorter ones too.

    Flights of each of these lengths are about equally common, and only in a slow film do they carry much.
    """
    fewest = flights.recording.settings.get("link", {}).get("fewest_points", LinkSettings().fewest_points)
    lengths = flights.stop - flights.first
    if not flights.detected_by_us or flights.pair_interval or (lengths < fewest).sum() > _CUT_SHORT * len(lengths):
        return np.ones(len(lengths))
    return 1 + (lengths < 2 * fewest) * (fewest - 1) / (3 * fewest - 1)


def _blind_height(flights: Flights) -> float:
    """The top of the strip at the bed in which our detector found nothing: its own clearance, or glare."""
    low = flights.height[flights.height < flights.near_bed] if flights.detected_by_us else np.zeros(0)
    if not len(low):
        return 0.0
    lowest = float(np.quantile(low, BLIND_QUANTILE, method="inverted_cdf"))
    return max(lowest - BLIND_QUANTILE * flights.near_bed, 0)


def _layers(flights: Flights, view: View) -> Layers:
    top = view.top(flights.averaged.frames)
    step = flights.settings.bin_height or round_step(top / USUAL_BINS)
    if top / step > MOST_BINS:
        raise InputError(f"A bin height of {step:g} m cuts the view into over {MOST_BINS} layers. Raise it.")
    edges = np.arange(np.ceil(top / step - 1e-9) + 1) * step
    blind = _blind_height(flights)
    area = np.diff(view.area_below(np.maximum(edges, blind), flights.averaged.frames))
    area[area <= 1e-3 * area.max()] = np.nan
    # In the flux, the lowest layer that was searched stands for all that is under it.
    lowest, thickness = min(int(blind / step + LEAST_SEARCHED), len(area) - 1), np.minimum(step, top - edges[:-1])
    area[:lowest], thickness[lowest] = np.nan, thickness[lowest] + edges[lowest]
    # Grains are missed against the bed, and a layer cut by the view's edge is not centred where it says.
    fitted = (edges[:-1] >= flights.near_bed / 2) & (area > 0) & (edges[1:] <= top * (1 + 1e-9))
    return Layers(edges, area, area / thickness, fitted)
