"""How much each filmed end counts, so that a mean over them is the mean over all that happened in view."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from napari_saltation.core.estimates import TIME_BLOCKS, sums_by
from napari_saltation.grains.analysis.census import Census
from napari_saltation.grains.analysis.curves import IMPACT, LIFTOFF
from napari_saltation.grains.analysis.hops import Hops
from napari_saltation.grains.analysis.view import ALONG, UP

LEAST_CHANCE = 0.25  # No end stands for more than four, so that one odd end cannot sway a mean.
SEEN_QUANTILE = 0.25  # Of the heights at which ends were last seen, this one is where grains come into sight.
FAST_REBOUND = 0.7  # Few rebounds keep more than this share of the impact's speed along the bed.
CROWDED_HEIGHT = 4  # A grain that was lost in the crowd is found again below this many times "near the bed".


class Sample(NamedTuple):
    """For each hop, the weight of one end, which is NaN if it does not count, and its block of time."""

    weight: np.ndarray
    block: np.ndarray


class Ends(NamedTuple):
    liftoffs: Sample
    impacts: Sample
    outcomes: Sample  # the impacts whose rebound and ejecta could be seen
    filmed_and_missed: np.ndarray  # (blocks, 2): the numbers of lift-offs
    hidden_share: float  # of the ends, in the crowd by the bed
    faint_share: float  # of the grains in the sheet, which may be missed there


def sample_ends(hops: Hops, census: Census) -> Ends:
    in_sheet = {way: _in_sheet(hops, census, way) for way in (LIFTOFF, IMPACT)}
    liftoffs, impacts = (_sample(hops, in_sheet[way], way) for way in (LIFTOFF, IMPACT))
    outcomes = _sample(hops, in_sheet[IMPACT], IMPACT, _room_for_a_rebound(hops))
    outcomes = outcomes._replace(weight=np.where(outcome_watched(hops), outcomes.weight, np.nan))
    filmed = sums_by(liftoffs.block, TIME_BLOCKS, liftoffs.weight)
    counts = np.column_stack([filmed, _missed_liftoffs(hops, in_sheet)])
    faint = census.sheet.faint_share(census.brightness) if census.sheet else 0.0
    return Ends(liftoffs, impacts, outcomes, counts, census.crowding.hidden_share, faint)


def outcome_watched(hops: Hops) -> np.ndarray:
    """Whether each impact was far enough from the view's downwind edge and the recording's end to show its splash."""
    flights, time, position = hops.flights, hops.impacts["time_s"], hops.impacts["position_m"]
    start, stop = flights.filmed.seconds(flights.filmed.frames)
    upwind, downwind = flights.view.bed_in_view
    in_time = time.between(start, stop - flights.settings.fit_time)
    return (in_time & (position >= upwind) & (position + _room_for_a_rebound(hops) <= downwind)).to_numpy()


def _shortest_track(hops: Hops) -> float:
    """The seconds that a grain must be seen for, on average, to give a trajectory."""
    fewest = hops.flights.recording.settings.get("link", {}).get("fewest_points", 3)
    return (fewest - 0.5) * hops.flights.interval * hops.flights.filmed.stride


def _time_to_be_tracked(hops: Hops, ends: pd.DataFrame) -> np.ndarray:
    """The seconds that each grain must fly in view: to come clear of the bed, and to make the shortest trajectory."""
    hidden = max(ends["last_seen_m"][ends["time_s"].notna()].quantile(SEEN_QUANTILE), 0)
    return np.nan_to_num(hidden / ends["closing_m_s"].to_numpy()) + _shortest_track(hops)


def _room_for_a_rebound(hops: Hops) -> np.ndarray:
    along = FAST_REBOUND * abs(hops.impacts["horizontal_m_s"].to_numpy())
    return along * _time_to_be_tracked(hops, hops.impacts) + hops.flights.margin


def _in_sheet(hops: Hops, census: Census, way: int) -> np.ndarray:
    """In a sheet's dim edges the slow grains are found and the smeared ones are not, so only its bright part counts."""
    counts = hops.flights.stop - hops.flights.first
    if not (sheet := census.sheet) or not len(counts):
        return np.ones(len(counts))
    inward = np.minimum(hops.curves.window // 2, counts - 1)
    rows = census.flights.first[census.flights.motion == "hop"] + (inward if way == LIFTOFF else counts - 1 - inward)
    return sheet.weight_by_bin(census.brightness)[sheet.bin_of(rows)]


def _sample(hops: Hops, in_sheet: np.ndarray, way: int, unwatched: np.ndarray | float = 0.0) -> Sample:
    """`unwatched` is the length of bed on which the caller will leave out an end like each."""
    flights, averaged, ends = hops.flights, hops.flights.averaged, hops.liftoffs if way == LIFTOFF else hops.impacts
    time, position, along = (ends[name].to_numpy() for name in ("time_s", "position_m", "horizontal_m_s"))
    frame = np.floor(averaged.frame_at(np.nan_to_num(time)))
    upwind, downwind = flights.view.bed_in_view
    counts = averaged.holds(frame) & np.isfinite(time)
    if flights.recording.region:  # Otherwise the view is only known to reach as far as the points.
        counts &= (position >= upwind) & (position <= downwind)

    # An end is missed if its grain leaves the view or the recording too soon, which is likelier if it is fast.
    needed = _time_to_be_tracked(hops, ends)
    (first, stop), (start, end) = averaged.seconds(averaged.frames), averaged.seconds(flights.filmed.frames)
    lost = np.maximum(needed - (end - stop if way == LIFTOFF else first - start), 0)
    in_time = 1 - lost / max(stop - first, flights.interval)
    in_view = 1 - (abs(along) * needed + flights.margin + unwatched) / max(downwind - upwind, flights.near_bed)
    weight = in_sheet / np.maximum(np.maximum(in_time, 0) * in_view, LEAST_CHANCE)
    return Sample(np.where(counts, weight, np.nan), averaged.block(frame))


def _missed_liftoffs(hops: Hops, in_sheet: dict[int, np.ndarray]) -> np.ndarray:
    """For each block of time, the tracks that begin rising in mid-air, less those that end so.

    A broken track does both. What is left over came from the bed, hidden among other grains.
    """
    flights, (upwind, downwind) = hops.flights, hops.flights.view.bed_in_view
    start, stop = flights.filmed.seconds(flights.filmed.frames)
    leeway, missed = 2 * _shortest_track(hops), np.zeros(TIME_BLOCKS)
    for way, row, ends in ((LIFTOFF, flights.first, hops.liftoffs), (IMPACT, flights.stop - 1, hops.impacts)):
        velocity, time = hops.curves.state_near[way][2], flights.time[row] * flights.interval
        room = np.minimum(flights.place[row, ALONG] - upwind, downwind - flights.place[row, ALONG])
        loose = ends["time_s"].isna().to_numpy() & (velocity[:, UP] > 0) & hops.curves.airborne
        loose &= (flights.height[row] < CROWDED_HEIGHT * flights.near_bed) & flights.averaged.holds(flights.frame[row])
        loose &= (room > abs(velocity[:, ALONG]) * leeway + flights.near_bed) & (time > start + leeway)
        loose &= time < stop - leeway
        block = flights.averaged.block(flights.frame[row])
        missed -= way * np.bincount(block, loose * in_sheet[way], TIME_BLOCKS)
    return missed
