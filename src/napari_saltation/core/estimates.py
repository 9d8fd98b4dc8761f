"""The numbers of a paper: their table, their names and units, and their 95% intervals."""

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.fft import dct
from scipy.special import stdtrit

CONFIDENCE = 0.95
TIME_BLOCKS = 32
"""A recording is cut into this many equal blocks of time, which are left out in turn."""
# The variance of a series comes from its slowest cosines. More of them steady it, and fewer allow for slower gusts.
FEWEST_COSINES, MOST_COSINES = 3, 12


class Quantity(NamedTuple):
    """How a quantity is shown: `scale` times its value is in `unit`. Its interval keeps within its `range`.

    One that is `counted` is a number of chance events for each of n things, so it is no surer than such a count.
    """

    label: str
    unit: str = ""
    scale: float = 1.0
    range: Literal["any", "positive", "share"] = "positive"
    counted: bool = False


QUANTITIES = {
    "transport_rate_kg_m_s": Quantity("Transport rate", "g/m/s", 1e3),
    "creep_share": Quantity("Creep's share of it", "%", 100, "share"),
    "flux_decay_height_m": Quantity("Flux decay height", "mm", 1e3),
    "liftoff_speed_m_s": Quantity("Lift-off speed", "m/s"),
    "liftoff_angle_deg": Quantity("Lift-off angle", "°"),
    "impact_speed_m_s": Quantity("Impact speed", "m/s"),
    "impact_angle_deg": Quantity("Impact angle", "°"),
    "restitution": Quantity("Restitution"),
    "rebound_share": Quantity("Rebound share", "%", 100, "share", counted=True),
    "ejecta_per_impact": Quantity("Ejecta per impact", counted=True),
    "hop_length_m": Quantity("Hop length", "mm", 1e3),
    "hop_height_m": Quantity("Hop height", "mm", 1e3),
    "moving_share": Quantity("Time moving", "%", 100, "share"),
    "anterograde_share": Quantity("Anterograde runs", "%", 100, "share"),
    "reversals_per_filament": Quantity("Reversals per filament"),
    **{
        f"{prefix}{name}": Quantity(f"{title} {label}".strip().capitalize(), unit)
        for prefix, title in (("", ""), ("anterograde_", "anterograde"), ("retrograde_", "retrograde"))
        for name, label, unit in (
            ("run_speed_um_s", "run speed", "µm/s"),
            ("run_length_um", "run length", "µm"),
            ("run_duration_s", "run duration", "s"),
            ("passages_per_min", "passages", "per min"),
        )
    },
    "pause_duration_s": Quantity("Pause duration", "s"),
    "leading_end_speed_um_s": Quantity("Leading end's speed", "µm/s"),
    "trailing_end_speed_um_s": Quantity("Trailing end's speed", "µm/s"),
    "never_moving_share": Quantity("Never moving", "%", 100, "share", counted=True),
    "folds_per_filament": Quantity("Folds per filament", counted=True),
    "severs_per_filament": Quantity("Severings per filament", counted=True),
    "anneals_per_filament": Quantity("Annealings per filament", counted=True),
    "second_brightness": Quantity("Second channel", range="any"),
}


class Estimate(NamedTuple):
    """A row of an estimates table. What could not be measured is NaN."""

    quantity: str
    value: float
    low: float
    high: float
    n: int


def quantity_named(name: str) -> Quantity:
    """How to show a quantity. One that is not listed keeps its name."""
    return QUANTITIES.get(name, Quantity(name, range="any"))


def ratio(totals: np.ndarray) -> float:
    """The first total over the second, which is a mean if the second is a count."""
    return totals[0] / totals[1]


def sums_by(unit: np.ndarray, units: int, *columns: ArrayLike) -> np.ndarray:
    """(units, columns) of sums over the rows of each unit, numbered from 0. A row with a NaN is left out."""
    values = np.array([np.broadcast_to(np.asarray(column, float), unit.shape) for column in columns])
    known = np.isfinite(values).all(axis=0)
    return np.column_stack([np.bincount(unit[known], each[known], units) for each in values])


def estimate(
    quantity: str,
    sums: ArrayLike,
    statistic: Callable[[np.ndarray], float] = ratio,
    *,
    n: int,
    in_time: bool = False,
) -> Estimate:
    """Estimate `statistic` of the column totals of `sums`, with a jackknife interval.

    Each row of `sums` is a unit that is left out in turn: a filament, a movie or a block of time. Units are taken to
    be independent, unless they follow each other `in_time`. `n` is the number of things measured, and is only reported.
    """
    sums = np.asarray(sums, float)
    totals = sums.sum(axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        value = float(statistic(totals))
        without = np.array([statistic(totals - unit) for unit in sums])
    if not np.isfinite(value):
        return Estimate(quantity, np.nan, np.nan, np.nan, n)
    if len(sums) < 2 or n < 2 or not np.isfinite(without).all():
        return Estimate(quantity, value, np.nan, np.nan, n)
    influence = (len(sums) - 1) * (without.mean() - without)
    cosines = _cosines_to_trust(influence) if in_time else len(sums) - 1
    error = np.sqrt(np.mean(dct(influence, norm="ortho")[1 : cosines + 1] ** 2) / len(sums))
    reach = stdtrit(min(cosines, n - 1), (1 + CONFIDENCE) / 2) * error
    return Estimate(quantity, value, *_interval(value, float(reach), quantity_named(quantity), n), n)


def _cosines_to_trust(series: np.ndarray) -> int:
    """How many of a series' slowest cosines are slower than its own memory, so that their variance is its mean's."""
    correlation = series[1:] @ series[:-1] / max(series @ series, np.finfo(float).tiny)
    correlation = np.clip(correlation + (1 + 3 * correlation) / len(series), 0, 0.99)  # A short series understates it.
    independent = len(series) * (1 - correlation) / (1 + correlation)
    return min(int(np.clip(independent / 3, FEWEST_COSINES, MOST_COSINES)), len(series) - 1)


def _interval(value: float, reach: float, quantity: Quantity, n: int) -> tuple[float, float]:
    """Wilson's interval for a share, and its one-sided kin for a positive quantity, since both are skewed."""
    kind = quantity.range
    if kind == "any" or value < 0 or (kind == "share" and value > 1):
        return value - reach, value + reach
    spread = value * (1 - value) if kind == "share" else value
    # What never happened in n tries shows no scatter, but may still happen about once in n / 3.7.
    least = -np.log((1 - CONFIDENCE) / 2) / n
    pull = max(reach**2 / spread, least * quantity.counted) if spread else least
    middle, half = value + pull / 2, np.sqrt(pull * spread + pull**2 / 4)
    shrink = 1 + pull if kind == "share" else 1
    return max(min((middle - half) / shrink, value), 0.0), max((middle + half) / shrink, value)


def estimates_table(rows: Iterable[Estimate]) -> pd.DataFrame:
    """The table that a result gives as `estimates`."""
    numbers = dict.fromkeys(["value", "low", "high"], float)
    return pd.DataFrame(list(rows), columns=list(Estimate._fields)).astype(numbers | {"n": int})


def readable(estimates: pd.DataFrame) -> pd.DataFrame:
    """The same rows as text, in everyday units, and rounded to what their intervals support, or to two digits."""
    rows = []
    for name, value, low, high, n in estimates[list(Estimate._fields)].itertuples(index=False):
        label, unit, scale, *_ = quantity_named(name)
        value, low, high = scale * value, scale * low, scale * high
        size = next((each for each in (high - low, abs(value) / 10) if each > 1e-9 * abs(value)), 1.0)
        digits = max(1 - int(np.floor(np.log10(size))), 0)
        own = int(np.clip(1 - np.floor(np.log10(abs(value))), digits, digits + 1)) if abs(value) > 0 else digits
        shown = f"{value:z,.{own}f}{' ' * (unit not in ('', '°', '%'))}{unit}" if np.isfinite(value) else "unknown"
        rows.append((label, shown, f"{low:z,.{digits}f} to {high:z,.{digits}f}" * bool(np.isfinite(low)), f"{n:,}"))
    return pd.DataFrame(rows, columns=["Quantity", "Value", f"{CONFIDENCE:.0%} interval", "n"])


def as_text(estimates: pd.DataFrame) -> str:
    """The estimates in aligned columns, for a terminal."""
    table = readable(estimates)
    rows = [list(table.columns), *table.to_numpy().tolist()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
