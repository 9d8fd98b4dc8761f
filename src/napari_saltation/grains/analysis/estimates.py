"""The numbers of a sand paper, each with its interval."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from napari_saltation.core.estimates import TIME_BLOCKS, Estimate, estimate, estimates_table, sums_by
from napari_saltation.grains.analysis.census import Census
from napari_saltation.grains.analysis.hops import Hops
from napari_saltation.grains.analysis.profiles import fit_decay
from napari_saltation.grains.analysis.sampling import Ends, Sample

# A mean over hops is not given if a larger share of them has no value, since those are the long ones.
MOST_UNKNOWN = 0.02
SPLASH_BINS, FEWEST_IN_BIN = 6, 25


def measure_estimates(hops: Hops, ends: Ends, census: Census) -> pd.DataFrame:
    table = hops.table
    rows = _transport(hops, census)
    for end, sample in {"liftoff": ends.liftoffs, "impact": ends.impacts}.items():
        rows += [_mean(name, sample, table[name]) for name in (f"{end}_speed_m_s", f"{end}_angle_deg")]
    rows += _splash(hops, ends)
    for name in ("length_m", "height_m"):
        row = _mean(f"hop_{name}", ends.liftoffs, table[f"full_{name}"])
        known = row.n >= (1 - MOST_UNKNOWN) * np.isfinite(ends.liftoffs.weight).sum()
        rows.append(row if known else Estimate(row.quantity, np.nan, np.nan, np.nan, 0))
    return hops.flights.table(estimates_table(rows))


def _sums(sample: Sample, amount: ArrayLike, count: ArrayLike = 1.0) -> tuple[np.ndarray, int]:
    """The weighted sums of `amount` and of `count` in each block, and the plain total of `count`."""
    sums = sums_by(sample.block, TIME_BLOCKS, sample.weight * amount, sample.weight * count, count)
    return sums[:, :2], round(sums[:, 2].sum())


def _mean(quantity: str, sample: Sample, amount: ArrayLike, count: ArrayLike = 1.0) -> Estimate:
    sums, n = _sums(sample, amount, count)
    return estimate(quantity, sums, n=n, in_time=True)


def _splash(hops: Hops, ends: Ends, chosen: np.ndarray | bool = True) -> list[Estimate]:
    splash, sample = hops.splash, ends.outcomes._replace(weight=np.where(chosen, ends.outcomes.weight, np.nan))
    rebounds = splash.per_impact(splash.rebound)

    def per_impact(quantity: str, amount: np.ndarray, most: float) -> Estimate:
        def with_the_missed(totals: np.ndarray) -> float:
            seen, impacts, filmed, missed = totals
            return np.minimum(seen / impacts * (1 + max(missed, 0) / max(filmed, 1)), most)

        sums, n = _sums(sample, amount)
        return estimate(quantity, np.hstack([sums, ends.filmed_and_missed]), with_the_missed, n=n, in_time=True)

    return [
        _mean("restitution", sample, splash.per_impact(splash.rebound * splash.share), rebounds),
        per_impact("rebound_share", rebounds, 1),
        per_impact("ejecta_per_impact", splash.per_impact(splash.ejected), np.inf),
    ]


def splash_function(hops: Hops, ends: Ends) -> pd.DataFrame:
    """The outcome of impacts, in bins that hold equally many: first by speed, and then by angle."""
    weight, rows = ends.outcomes.weight, []
    counted = np.flatnonzero(np.isfinite(weight))
    bins = int(np.clip(len(counted) // FEWEST_IN_BIN, 1, SPLASH_BINS))
    for against in ("speed_m_s", "angle_deg") if len(counted) else ():
        values = hops.impacts[against].to_numpy()
        for members in np.array_split(counted[np.argsort(values[counted])], bins):
            inside = np.bincount(members, minlength=len(weight)) > 0
            row = [f"impact_{against}", values[members[0]], values[members[-1]], values[members].mean(), len(members)]
            found = _splash(hops, ends, inside)
            rows.append(row + [number for each in found for number in (each.value, each.low, each.high)])
    names = [
        name + end for name in ("restitution", "rebound_share", "ejecta_per_impact") for end in ("", "_low", "_high")
    ]
    return hops.flights.table(pd.DataFrame(rows, columns=["against", "least", "most", "mean", "impacts", *names]))


def _family_blocks(hops: Hops, census: Census) -> np.ndarray:
    """A block of time for each flight, shared with its rebounds and ejecta.

    A grain stays in view for many blocks. Counting all of its flux in one of them, picked at random from its time in
    view, leaves only the wind's own changes to tie the blocks together.
    """
    flights, period = census.flights, census.flights.averaged
    row = np.flatnonzero(flights.motion == "hop")
    links = (row[hops.marks.index.to_numpy()], row[hops.marks["impact"].to_numpy()])
    family = connected_components(coo_array((np.ones(len(hops.marks)), links), (len(flights.first),) * 2))[1]
    first = pd.Series(np.maximum(flights.frame[flights.first], period.frames[0])).groupby(family).transform("min")
    stop = pd.Series(np.minimum(flights.frame[flights.stop - 1] + 1, period.frames[1])).groupby(family).transform("max")
    phase = np.random.default_rng(0).random(len(family))[family]
    return period.block(np.floor(first + (stop - first) * phase).to_numpy())


def _transport(hops: Hops, census: Census) -> list[Estimate]:
    flights, layers, sheet, rows = census.flights, census.layers, census.sheet, census.averaged
    block = _family_blocks(hops, census)
    searched = flights.averaged.searched
    frames = np.diff(np.ceil(np.linspace(0, searched, TIME_BLOCKS + 1) - 1e-9))
    passing = np.bincount(flights.own[rows], census.passing[rows], len(block))
    n = int(np.count_nonzero(np.bincount(flights.own[rows])))
    # Without diameters every grain weighs the same, which still gives creep's share.
    carried = passing * np.nan_to_num(census.mass[flights.first], nan=1)
    shares = sums_by(block, TIME_BLOCKS, carried * (flights.motion == "creep"), carried)
    brightness = (
        sheet.histograms(census.passing, block[flights.own], TIME_BLOCKS) if sheet else np.zeros((TIME_BLOCKS, 0))
    )

    def rate(totals: np.ndarray) -> float:
        inside = sheet.share_inside(totals[2:]) / sheet.share_inside(census.brightness) if sheet else 1.0
        return totals[0] / totals[1] * census.per_depth * inside

    def decay(totals: np.ndarray) -> float:
        return fit_decay(layers.middle, totals * layers.width / layers.area, layers.area, layers.fitted)[0]

    cell = block[flights.own[rows]] * len(layers.area) + census.layer[rows]
    by_layer = np.bincount(cell, census.passing[rows], TIME_BLOCKS * len(layers.area)).reshape(TIME_BLOCKS, -1)
    filled = frames > 0  # A very short recording leaves some blocks without a frame.
    totals = np.column_stack([shares[:, 1], frames, brightness])
    return [
        estimate("transport_rate_kg_m_s", totals[filled], rate, n=n, in_time=True),
        estimate("creep_share", shares[filled], n=n, in_time=True),
        estimate("flux_decay_height_m", by_layer[filled], decay, n=n, in_time=True),
    ]
