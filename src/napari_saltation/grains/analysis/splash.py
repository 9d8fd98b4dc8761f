"""Which impact each lift-off came from, and whether it is the rebound or was ejected.

Over a busy bed every impact has lift-offs near it by chance. So the lift-offs are fitted as a mixture of rebounds,
ejecta and grains that owe nothing to a filmed impact, by expectation-maximisation. Counts made from the resulting
probabilities hold no chance neighbours, and lose no true ones to a cut.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from napari_saltation.grains.analysis.flights import Flights

NEIGHBOURS = 12  # Each lift-off is compared with this many impacts, so the work is in proportion to their number.
LONGEST_WAIT = 2.0  # A lift-off follows its impact within this many fit times.
ROUNDS, EXCLUSION_ROUNDS = 25, 4
SPEED_CLASSES = 5  # The chance of a rebound and the number of ejecta are learned for this many classes of impact.
RATE_SPAN = 50  # The rate of lift-offs at a moment is that of this many on each side, so that it follows a gust.
PRIOR_WEIGHT = 4.0  # Each prior counts as this many collisions.
TAILS = 4.0  # The degrees of freedom of the Student distributions, which forgive a badly measured end.
_PEAK = 3 / 8  # of the density of such a distribution with a width of 1


class Bell(NamedTuple):
    """A Student distribution."""

    centre: float
    width: float

    def density(self, values: np.ndarray) -> np.ndarray:
        base = 1 + ((values - self.centre) / self.width) ** 2 / TAILS
        return _PEAK / self.width / (base * base * np.sqrt(base))

    def refitted(self, values: np.ndarray, weights: np.ndarray, prior: Self) -> Self:
        pull = weights * (TAILS + 1) / (TAILS + ((values - self.centre) / self.width) ** 2)
        centre = (pull @ values + PRIOR_WEIGHT * prior.centre) / (pull.sum() + PRIOR_WEIGHT)
        squares = pull @ (values - centre) ** 2 + PRIOR_WEIGHT * prior.width**2
        return type(self)(centre, np.sqrt(squares / (weights.sum() + PRIOR_WEIGHT)))


# Lengths are shares of the height that counts as near the bed, which is about four diameters of sand.
_PRIORS = {
    "level": Bell(0.0, 0.1),  # the height at which the two paths meet
    "rebound_gap": Bell(0.0, 0.05),  # how far downwind of the impact the grain leaves
    "ejected_gap": Bell(0.1, 0.3),
    "restitution": Bell(0.55, 0.12),
    "ejected_share": Bell(np.log(0.12), 0.5),  # the logarithm of its speed over the impact's
    "other_speed": Bell(np.log(0.5), 1.0),  # the logarithm of the speed in m/s of an unexplained lift-off
}


@dataclass(frozen=True)
class Splash:
    """Pairs of an impact and a lift-off, by flight, with the probabilities that the one caused the other."""

    impact: np.ndarray
    liftoff: np.ndarray
    rebound: np.ndarray
    ejected: np.ndarray
    share: np.ndarray  # the lift-off's speed over the impact's
    flights: int

    def per_impact(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.impact, values, self.flights).astype(float)

    def marks(self) -> pd.DataFrame:
        """For each lift-off that is more likely explained than not: its impact, and whether it is the rebound."""
        pairs = pd.DataFrame({"liftoff": self.liftoff, "impact": self.impact, "rebound": self.rebound})
        pairs["probability"] = self.rebound + self.ejected
        pairs["explained"] = np.bincount(self.liftoff, pairs["probability"], self.flights)[self.liftoff]
        best = pairs[pairs["explained"] > 0.5].sort_values("probability", ascending=False).drop_duplicates("liftoff")
        best = best.sort_values("rebound", ascending=False)
        rebounds = (best["rebound"] > best["probability"] / 2) & ~best["impact"].duplicated()
        return best.assign(rebound=rebounds).set_index("liftoff")


def find_splashes(flights: Flights, impacts: pd.DataFrame, liftoffs: pd.DataFrame) -> Splash:
    """The ends are those of `Curves.end`, with a row for each flight."""
    impacts, liftoffs = impacts.dropna(), liftoffs.dropna().sort_values("time_s")
    pairs = _meetings(flights, impacts, liftoffs)
    into, out = pairs["impact"].to_numpy(), pairs["liftoff"].to_numpy()
    rebound, ejected = _fit_mixture(flights, pairs, impacts, liftoffs) if len(pairs) else np.zeros((2, 0))
    flight_in, flight_out = impacts.index.to_numpy()[into], liftoffs.index.to_numpy()[out]
    return Splash(flight_in, flight_out, rebound, ejected, pairs["share"].to_numpy(), len(flights.first))


def _meetings(flights: Flights, impacts: pd.DataFrame, liftoffs: pd.DataFrame) -> pd.DataFrame:
    """Each lift-off with the nearest impacts that could have caused it.

    The two straight paths are followed to the moment when they are equally high. Comparing them there, and not where
    they cross the surface, forgives a rough or misplaced bed, which at a grazing angle moves the crossings far apart.
    """
    names = ["time_s", "position_m", "horizontal_m_s", "closing_m_s", "speed_m_s"]
    into = out = np.zeros(0, np.int64)
    if len(impacts) and len(liftoffs):
        scale = (liftoffs["closing_m_s"].median(), 1)
        tree = KDTree(impacts[names[:2]].to_numpy() * scale)
        count = min(NEIGHBOURS, len(impacts))
        into = tree.query(liftoffs[names[:2]].to_numpy() * scale, count)[1].ravel()
        out = np.repeat(np.arange(len(liftoffs)), count)
    t_in, s_in, u_in, w_in, speed_in = impacts[names].to_numpy(float)[into].T
    t_out, s_out, u_out, w_out, speed_out = liftoffs[names].to_numpy(float)[out].T
    closing = w_in * w_out / (w_in + w_out)
    level = (t_in - t_out) * closing
    gap = s_out - s_in + level * (u_in / w_in + u_out / w_out)
    # An error in the height of either path moves the gap by this many times as much.
    slant = np.hypot(1, (u_in - u_out) / (w_in + w_out))
    settings, near_bed = flights.settings, flights.near_bed
    radius = settings.splash_radius * flights.view.pixel if settings.splash_radius else near_bed
    near = (abs(gap) <= max(radius, near_bed) * slant) & (abs(level) <= near_bed) & (speed_out <= speed_in)
    near &= abs(t_out - t_in) <= LONGEST_WAIT * max(settings.fit_time, flights.interval)
    near &= impacts.index.to_numpy()[into] != liftoffs.index.to_numpy()[out]
    columns = {
        "impact": into,
        "liftoff": out,
        "level": level / near_bed,
        "gap": gap / near_bed,
        "slant": slant,
        "splashed": abs(gap) <= radius * slant,
        "per_m_s": closing / near_bed**2,  # turns a density in level and gap into one in metres and seconds
        "share": speed_out / speed_in,
    }
    return pd.DataFrame({name: values[near] for name, values in columns.items()})


def _local_rate(flights: Flights, times: np.ndarray) -> np.ndarray:
    """Lift-offs a metre and second, around each of these sorted times."""
    rows = np.arange(len(times))
    first, last = np.maximum(rows - RATE_SPAN, 0), np.minimum(rows + RATE_SPAN, len(times) - 1)
    duration = np.maximum(times[last] - times[first], 2 * LONGEST_WAIT * flights.settings.fit_time)
    return (last - first + 1) / duration / max(np.ptp(flights.view.bed_in_view), flights.near_bed)


def _fit_mixture(flights: Flights, pairs: pd.DataFrame, impacts: pd.DataFrame, liftoffs: pd.DataFrame) -> np.ndarray:
    """(2, pairs) probabilities that the lift-off is the impact's rebound, and that it was ejected by it."""
    into, out, level, gap, slant, splashed, per_m_s, share = (pairs[name].to_numpy() for name in pairs)
    speed = np.log(liftoffs["speed_m_s"].to_numpy())
    rate = _local_rate(flights, liftoffs["time_s"].to_numpy())
    rank = impacts["speed_m_s"].rank(method="first").to_numpy(np.int64) - 1
    kind = rank * SPEED_CLASSES // len(impacts)
    of_kind = np.bincount(kind, minlength=SPEED_CLASSES)
    may_rebound = share >= flights.settings.slowest_rebound
    values = {"level": level, "rebound_gap": gap / slant, "ejected_gap": gap, "restitution": share}
    values |= {"ejected_share": np.log(share), "other_speed": speed}

    bells, unexplained = dict(_PRIORS), 0.5
    rebounding, ejecting = np.full(SPEED_CLASSES, 0.5), np.full(SPEED_CLASSES, 0.3)
    for _ in range(ROUNDS):
        density = {name: bell.density(values[name]) for name, bell in bells.items()}
        by_chance = unexplained * rate * density["other_speed"]
        meeting = density["level"] * per_m_s / by_chance[out]
        as_rebound = (rebounding / (1 - rebounding))[kind[into]] * may_rebound * meeting
        as_rebound *= density["rebound_gap"] / slant * density["restitution"] * share
        as_ejected = ejecting[kind[into]] * splashed * meeting * density["ejected_gap"] * density["ejected_share"]
        rebound, ejected, alone = _probabilities(into, out, as_rebound, as_ejected, len(liftoffs))

        weights = {"level": rebound + ejected, "rebound_gap": rebound, "restitution": rebound, "other_speed": alone}
        bells = {
            name: bell.refitted(values[name], weights.get(name, ejected), _PRIORS[name]) for name, bell in bells.items()
        }
        unexplained = (alone.sum() + 1) / (len(alone) + 2)
        rebounding = np.minimum((np.bincount(kind[into], rebound, SPEED_CLASSES) + 1) / (of_kind + 2), 0.99)
        ejecting = (np.bincount(kind[into], ejected, SPEED_CLASSES) + 0.3) / (of_kind + 1)
    return np.array([rebound, ejected])


def _probabilities(
    into: np.ndarray, out: np.ndarray, as_rebound: np.ndarray, as_ejected: np.ndarray, liftoffs: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Turn odds against chance into probabilities, by belief propagation: an impact has at most one rebound."""
    otherwise = 1 + np.bincount(out, as_ejected, liftoffs)
    odds = as_rebound
    for _ in range(EXCLUSION_ROUNDS):
        claim = as_rebound / (otherwise[out] + np.maximum(np.bincount(out, odds, liftoffs)[out] - odds, 0))
        odds = as_rebound / (1 + np.maximum(np.bincount(into, claim)[into] - claim, 0))
    total = otherwise + np.bincount(out, odds, liftoffs)
    return odds / total[out], as_ejected / total[out], 1 / total
