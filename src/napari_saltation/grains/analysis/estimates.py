"""The numbers of a sand paper, each with its interval."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from napari_saltation.core.estimates import TIME_BLOCKS, Estimate, estimate, estimates_table, quantity_named, sums_by
from napari_saltation.grains.analysis.batches import sums_in_batches
from napari_saltation.grains.analysis.census import Census
from napari_saltation.grains.analysis.hops import Hops
from napari_saltation.grains.analysis.profiles import fit_decay
from napari_saltation.grains.analysis.sampling import Ends, Sample

# A mean over hops is not given if a larger share of them has no value, since those are the long ones.
MOST_UNKNOWN = 0.02
SPLASH_BINS, FEWEST_IN_BIN = 6, 25
ERRORS_IN_REACH = 1.96  # standard errors, from a value to the end of its interval


def measure_estimates(hops: Hops, ends: Ends, census: Census) -> pd.DataFrame:
    table = hops.table
    rows = _transport(hops, census)
    for end, sample in {"liftoff": ends.liftoffs, "impact": ends.impacts}.items():
        rows += [
            _mean(name, sample, table[name], hidden=ends.hidden_share)
            for name in (f"{end}_speed_m_s", f"{end}_angle_deg")
        ]
    rows += _splash(hops, ends)
    for name in ("length_m", "height_m"):
        row = _mean(f"hop_{name}", ends.liftoffs, table[f"full_{name}"], hidden=ends.hidden_share)
        known = row.n >= (1 - MOST_UNKNOWN) * np.isfinite(ends.liftoffs.weight).sum()
        rows.append(row if known else Estimate(row.quantity, np.nan, np.nan, np.nan, 0))
    return hops.flights.table(estimates_table(rows))


def _sums(sample: Sample, amount: ArrayLike, count: ArrayLike = 1.0) -> tuple[np.ndarray, int]:
    """The weighted sums of `amount` and of `count` in each block, and the plain total of `count`."""
    sums = sums_by(sample.block, TIME_BLOCKS, sample.weight * amount, sample.weight * count, count)
    return sums[:, :2], round(sums[:, 2].sum())


def _mean(quantity: str, sample: Sample, amount: ArrayLike, count: ArrayLike = 1.0, *, hidden: float) -> Estimate:
    sums, n = _sums(sample, amount, count)
    return _with_the_hidden(estimate(quantity, sums, n=n, in_time=True), sample, amount, count, hidden)


def _with_the_hidden(row: Estimate, sample: Sample, amount: ArrayLike, count: ArrayLike, hidden: float) -> Estimate:
    """Widen a mean's interval, since the `hidden` share of the ends may differ from the rest by their own scatter."""
    if not (hidden and row.value > 0):
        return row
    squares = (np.asarray(amount) - row.value * np.asarray(count)) ** 2
    variance, total = _sums(sample, squares, np.square(count))[0].sum(axis=0)
    return _widened(row, hidden * np.sqrt(variance / total) / row.value)


def _widened(row: Estimate, reach: float) -> Estimate:
    """Add in quadrature a doubt that no repeat would show. `reach` is a share of the value."""
    if not (reach and row.low > 0):
        return row
    down, up = np.hypot(np.log([row.low / row.value, row.high / row.value]), reach)
    most = 1 if quantity_named(row.quantity).range == "share" else np.inf
    return row._replace(low=row.value * np.exp(-down), high=min(row.value * np.exp(up), most))


def _splash(hops: Hops, ends: Ends, chosen: np.ndarray | bool = True) -> list[Estimate]:
    splash, sample = hops.splash, ends.outcomes._replace(weight=np.where(chosen, ends.outcomes.weight, np.nan))
    rebounds = splash.per_impact(splash.rebound)

    def per_impact(quantity: str, amount: np.ndarray, most: float) -> Estimate:
        def with_the_missed(totals: np.ndarray) -> float:
            seen, impacts, filmed, missed = totals
            return np.minimum(seen / impacts * (1 + max(missed, 0) / max(filmed, 1)), most)

        sums, n = _sums(sample, amount)
        row = estimate(quantity, np.hstack([sums, ends.filmed_and_missed]), with_the_missed, n=n, in_time=True)
        return _with_the_hidden(row, sample, amount, 1.0, ends.hidden_share)

    return [
        _mean(
            "restitution", sample, splash.per_impact(splash.rebound * splash.share), rebounds, hidden=ends.hidden_share
        ),
        per_impact("rebound_share", rebounds, 1),
        # Only bright impacts count, and a rebound is the same grain. Ejecta are others, and may be too dim to find.
        _widened(per_impact("ejecta_per_impact", splash.per_impact(splash.ejected), np.inf), ends.faint_share / 2),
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
    flights, layers, sheet = census.flights, census.layers, census.sheet
    block = _family_blocks(hops, census)
    frames = np.diff(np.ceil(np.linspace(0, flights.averaged.searched, TIME_BLOCKS + 1) - 1e-9))
    n = int(np.logical_or.reduceat(census.averaged, flights.first).sum())
    # Without diameters every grain weighs the same, which still gives creep's share.
    mass, creeps = np.nan_to_num(census.mass, nan=1), flights.motion == "creep"

    def terms(rows: slice) -> tuple[np.ndarray, ...]:
        own, passing = flights.own[rows], census.passing[rows] * census.averaged[rows]
        carried = passing * mass[own]
        return block[own] * len(layers.area) + census.layer[rows], passing, carried, carried * creeps[own]

    sums = sums_in_batches(len(flights.frame), TIME_BLOCKS * len(layers.area), terms)
    by_layer, carried, crept = sums.reshape(3, TIME_BLOCKS, -1)
    brightness = np.zeros((TIME_BLOCKS, 0))
    if sheet:
        brightness = sheet.histograms(census.passing[sheet.rows], block[flights.own[sheet.rows]], TIME_BLOCKS)
    inside, depth_error = census.share_inside

    def rate(totals: np.ndarray) -> float:
        return totals[0] / totals[1] * census.per_depth * (sheet.share_inside(totals[2:])[0] / inside if sheet else 1)

    def decay(totals: np.ndarray) -> float:
        return fit_decay(layers.middle, totals * layers.width / layers.area, layers.area, layers.fitted)[0]

    filled = frames > 0  # A very short recording leaves some blocks without a frame.
    totals = np.column_stack([carried.sum(axis=1), frames, brightness])[filled]
    shares = np.column_stack([crept.sum(axis=1), carried.sum(axis=1)])[filled]
    transport = estimate("transport_rate_kg_m_s", totals, rate, n=n, in_time=True)
    creep = estimate("creep_share", shares, n=n, in_time=True)
    height = estimate("flux_decay_height_m", by_layer[filled], decay, n=n, in_time=True)
    # Grains that never leave the crowd are not allowed for, so its correction may be as far out as it is large.
    passing = by_layer.sum(axis=0)
    seen = passing / census.crowding.weight(layers.middle)
    with np.errstate(invalid="ignore", divide="ignore"):
        crowd, crowd_in_decay = np.nan_to_num(np.log([passing.sum() / seen.sum(), decay(seen) / height.value]))
    return [
        _widened(transport, np.hypot(crowd, ERRORS_IN_REACH * depth_error)),
        _widened(creep, census.crowding.hidden_share),
        _widened(height, crowd_in_decay),
    ]
