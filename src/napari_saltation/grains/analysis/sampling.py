"""How much each filmed end counts, so that a mean over them is the mean over all that happened in view."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from napari_saltation.grains.analysis.census import Census
from napari_saltation.grains.analysis.curves import IMPACT, LIFTOFF
from napari_saltation.grains.analysis.hops import Hops

LEAST_CHANCE = 0.25  # No end stands for more than four, so that one odd end cannot sway a mean.
SEEN_QUANTILE = 0.25  # Of the heights at which ends were last seen, this one is where grains come into sight.


class Sample(NamedTuple):
    """For each hop, the weight of one end, which is NaN if it does not count, and its block of time."""

    weight: np.ndarray
    block: np.ndarray


class Ends(NamedTuple):
    liftoffs: Sample
    impacts: Sample
    outcomes: Sample  # the impacts whose rebound and ejecta could be seen


def sample_ends(hops: Hops, census: Census) -> Ends:
    liftoffs, impacts = _sample(hops, census, hops.liftoffs, LIFTOFF), _sample(hops, census, hops.impacts, IMPACT)
    return Ends(liftoffs, impacts, impacts._replace(weight=np.where(outcome_watched(hops), impacts.weight, np.nan)))


def _time_to_be_tracked(hops: Hops, ends: pd.DataFrame, closing: np.ndarray | float) -> np.ndarray | float:
    """The seconds that a grain must fly in view: to come clear of the bed, and to make the shortest trajectory."""
    hidden = max(ends["last_seen_m"][ends["time_s"].notna()].quantile(SEEN_QUANTILE), 0)
    fewest = hops.flights.recording.settings.get("link", {}).get("fewest_points", 3)
    return np.nan_to_num(hidden / closing) + (fewest - 1) * hops.flights.interval * hops.flights.filmed.stride


def _sample(hops: Hops, census: Census, ends: pd.DataFrame, way: int) -> Sample:
    flights, averaged = hops.flights, hops.flights.averaged
    time, position, along = (ends[name].to_numpy() for name in ("time_s", "position_m", "horizontal_m_s"))
    frame = np.floor(averaged.frame_at(np.nan_to_num(time)))
    upwind, downwind = flights.view.bed_in_view
    counts = averaged.holds(frame)
    if flights.recording.region:  # Otherwise the view is only known to reach as far as the points.
        counts &= (position >= upwind) & (position <= downwind)
    # A track's highest point is raised by noise, so the fitted top has the last word on whether it is a hop.
    counts &= ~(hops.table["hop_height_m"].to_numpy() <= flights.settings.lowest_hop * flights.diameter)

    # An end is missed if its grain leaves the view or the recording too soon, which is likelier if it is fast.
    needed = _time_to_be_tracked(hops, ends, ends["closing_m_s"].to_numpy())
    (first, stop), (start, end) = averaged.seconds(averaged.frames), averaged.seconds(flights.filmed.frames)
    lost = np.maximum(needed - (end - stop if way == LIFTOFF else first - start), 0)
    in_time = 1 - lost / max(stop - first, flights.interval)
    in_view = 1 - abs(along) * needed / max(downwind - upwind, flights.near_bed)
    weight = 1 / np.maximum(np.maximum(in_time, 0) * in_view, LEAST_CHANCE)

    # In a sheet's dim edges the slow grains are found and the smeared ones are not, so only its bright part counts.
    if sheet := census.sheet:
        rows = census.flights.first[census.flights.motion == "hop"][: len(ends)]
        counted = flights.stop - flights.first
        inward = np.minimum(hops.curves.window // 2, counted - 1)
        rows = rows + (inward if way == LIFTOFF else counted - 1 - inward)
        weight = weight * sheet.inside_by_bin(census.brightness)[sheet.bin_of(rows)]
    return Sample(np.where(counts, weight, np.nan), averaged.block(frame))


def outcome_watched(hops: Hops) -> np.ndarray:
    """Whether each impact was far enough from the view's downwind edge and the recording's end to show its splash."""
    flights, impacts = hops.flights, hops.impacts
    start, stop = flights.filmed.seconds(flights.filmed.frames)
    upwind, downwind = flights.view.bed_in_view
    reach = impacts["speed_m_s"] * _time_to_be_tracked(hops, hops.liftoffs, impacts["closing_m_s"].to_numpy())
    watched = impacts["time_s"].between(start, stop - flights.settings.fit_time)
    return (watched & (impacts["position_m"] >= upwind) & (impacts["position_m"] + reach <= downwind)).to_numpy()
