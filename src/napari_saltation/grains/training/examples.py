"""From a few clicks to many examples: along their trajectories, and among the trajectories that nobody clicked.

This is learning from positive and unlabelled data. Most unclicked candidates are grains, so being unclicked counts for
nothing. Whole trajectories are compared, since their looks are free of one frame's noise and neighbours.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import bdtr

from napari_saltation.grains.model import feature_rows
from napari_saltation.grains.training.candidates import UNLINKED

_FEWEST_POINTS = 5  # A shorter trajectory does not show how its object usually looks.
_FEWEST_TRAJECTORIES = 5
_LONE_QUANTILE = 0.3  # Neighbours only ever enlarge a candidate, so its own size is among its smaller ones.
_LARGE_QUANTILE = 0.75  # A trajectory that strayed onto a look-alike shows it among its larger sizes.
_LENGTH_PER_SMEAR = 2 / np.sqrt(3)  # This is the long axis of the ellipse that stands for a line of length one.

# Two grains of one kind differ by at least this much. The sizes and the signal are logarithms.
_LEAST_DIFFERENCE = {"log_thickness": 0.06, "log_length": 0.08, "redness": 0.02, "blueness": 0.02, "log_snr": 0.25}
_SIZES = ["log_thickness", "log_length"]
_ALIKE, _UNLIKE = 2.0, 4.0  # A trajectory between these numbers of differences from the clicked ones is left out.
_SLIPS = 0.08  # Up to this share of the clicks may be on look-alikes by mistake.
_SIGNIFICANCE = 0.01  # Clicks on grains at random would pass over the look-alikes at most this often.
_MOST_BETWEEN = 0.5  # Look-alikes are a kind apart if the gap holds less than this share of their number.
# If a larger share of the counter-examples lies on what looks like the grains, those are grains.
_MOST_LIKE_GRAINS = 0.5
_MOST_COMPARED = 400  # More clicked trajectories than this add only time.


@dataclass(frozen=True)
class Examples:
    """Masks over the candidates."""

    clicked: np.ndarray
    marked: np.ndarray
    followed: np.ndarray
    """The clicked candidates, and the rest of their trajectories."""
    grains: np.ndarray
    """Those, and the unclicked trajectories that look the same."""
    plausible: np.ndarray
    """Those, and the trajectories that may be grains of a sort that was not clicked."""
    others: np.ndarray
    """The counter-examples, the rest of their trajectories, and the unclicked look-alikes."""
    look_alikes: int
    mistaken: int
    """How many counter-examples were left out, since they are on grains."""


class _Sorting(NamedTuple):
    """Numbers of trajectories."""

    alike: Sequence[int] = ()
    brighter: Sequence[int] = ()
    look_alikes: Sequence[int] = ()
    slips: Sequence[int] = ()
    """Those that were clicked as grains, and are look-alikes."""


def gather_examples(candidates: pd.DataFrame, clicked: np.ndarray, marked: np.ndarray) -> Examples:
    """`candidates` have a `track_id`. The masks say which were clicked as grains, and which marked as none."""
    track = candidates["track_id"].to_numpy()
    looks = _looks(candidates)
    mistaken = _marks_on_grains(looks, track, clicked, marked)
    marked = marked & ~mistaken
    # A trajectory that was both clicked and marked has passed from one object to another.
    touched = [*track[clicked | marked], UNLINKED]
    of_grains = np.setdiff1d(track[clicked], [*track[marked], UNLINKED])
    of_others = np.setdiff1d(track[marked], [*track[clicked], UNLINKED])
    grains, unclicked = looks[looks.index.isin(of_grains)], looks[~looks.index.isin(touched)]
    sorting = _Sorting()
    if len(grains) >= _FEWEST_TRAJECTORIES:
        sorting = _sort(unclicked, grains, looks[looks.index.isin(of_others)])
    followed = clicked | np.isin(track, np.setdiff1d(of_grains, sorting.slips))
    return Examples(
        clicked=clicked,
        marked=marked,
        followed=followed,
        grains=followed | np.isin(track, sorting.alike),
        plausible=followed | np.isin(track, [*sorting.alike, *sorting.brighter]),
        others=marked | np.isin(track, [*of_others, *sorting.look_alikes]),
        look_alikes=len(sorting.look_alikes),
        mistaken=int(mistaken.sum()),
    )


def _marks_on_grains(looks: pd.DataFrame, track: np.ndarray, clicked: np.ndarray, marked: np.ndarray) -> np.ndarray:
    """The counter-examples on trajectories like the clicked ones, if most are. An SVM would learn only their noise."""
    grains, others = (looks[looks.index.isin(track[rows])] for rows in (clicked, marked))
    if len(grains) < _FEWEST_TRAJECTORIES:
        return np.zeros_like(marked)
    alike = np.linalg.norm(_differences(others, grains, _unit(grains)), axis=2).min(axis=1) < _ALIKE
    mistaken = marked & np.isin(track, others.index[alike])
    return mistaken & (mistaken.sum() > _MOST_LIKE_GRAINS * marked.sum())


def _looks(candidates: pd.DataFrame) -> pd.DataFrame:
    """For each trajectory, how its object looks when alone and at rest, and its number of `points`."""
    rows = candidates[candidates["track_id"] != UNLINKED]
    rows = rows[rows.groupby("track_id")["frame"].transform("size") >= _FEWEST_POINTS]
    steps = rows.groupby("track_id")[["frame", "y", "x"]].diff()
    rows, steps = rows[steps["frame"] > 0], steps[steps["frame"] > 0]
    names = [name for name in _LEAST_DIFFERENCE if "red" in rows or name not in ("redness", "blueness")]
    at_rest = rows.assign(length_px=_length_at_rest(rows, steps["y"] / steps["frame"], steps["x"] / steps["frame"]))
    tracks = pd.DataFrame(feature_rows(at_rest, names).T, columns=names).groupby(rows["track_id"].to_numpy())
    large = tracks[_SIZES].quantile(_LARGE_QUANTILE).add_prefix("large_")
    return tracks.median().assign(**tracks[_SIZES].quantile(_LONE_QUANTILE), **large, points=tracks.size())


def _length_at_rest(rows: pd.DataFrame, down: pd.Series, across: pd.Series) -> pd.Series:
    """The length that motion cannot explain. A fast grain is a streak, but only along its step and no longer."""
    length = rows["length_px"]
    width = np.minimum(4 / np.pi * rows["area_px2"] / length, length)
    askew = np.sin(np.radians(rows["tilt_deg"]) - np.arctan2(-down, across)) ** 2
    sideways = length**2 * askew + width**2 * (1 - askew)
    forward = length**2 + width**2 - sideways - _LENGTH_PER_SMEAR**2 * (down**2 + across**2)
    return np.sqrt(np.maximum(sideways, forward))


def _sort(unclicked: pd.DataFrame, grains: pd.DataFrame, others: pd.DataFrame) -> _Sorting:
    """Sort the unclicked trajectories by their looks, beside those that were clicked and marked."""
    unit, compared = _unit(grains), grains.iloc[:: len(grains) // _MOST_COMPARED + 1]

    def from_grains(looks: pd.DataFrame) -> np.ndarray:
        """People click the large, bright grains and still want the rest, so being smaller or fainter is no sign."""
        steps = _differences(looks, compared, unit.drop("log_snr"))
        steps[..., : len(_SIZES)] = steps[..., : len(_SIZES)].clip(min=0)
        return np.sort(np.linalg.norm(steps, axis=2))[:, max(round(_SLIPS * len(compared)), 1)]

    def nearest(looks: pd.DataFrame, among: pd.DataFrame) -> np.ndarray:
        return np.linalg.norm(_differences(looks, among, unit), axis=2).min(axis=1, initial=np.inf)

    distance, points = from_grains(unclicked), unclicked["points"].to_numpy()
    alike, unlike, slips = distance < _ALIKE, distance > _UNLIKE, from_grains(grains) > _UNLIKE
    share = points[unlike].sum() / (points.sum() + grains["points"].sum())
    shunned = bdtr(slips.sum(), len(grains), share) < _SIGNIFICANCE
    apart = points[~alike & ~unlike].sum() < _MOST_BETWEEN * points[unlike].sum()
    # With no gap, the clicks may have been on faint grains. What is out of focus is larger, but never brighter.
    brighter = (unclicked["log_snr"] > grains["log_snr"].median()).to_numpy() & ~(unlike & apart)
    unlike, slips = unlike & shunned & apart, slips & shunned & apart

    at_its_larger = unclicked.assign(**{name: unclicked[f"large_{name}"] for name in _SIZES})
    alike &= from_grains(at_its_larger) < _UNLIKE

    # A counter-example speaks for others only if it can be told from the grains.
    telling = others[nearest(others, compared) > _ALIKE].iloc[:_MOST_COMPARED]
    to_other, to_grain = nearest(unclicked, telling), nearest(unclicked, compared)
    unlike |= (to_other < _ALIKE) & (to_grain > np.maximum(2 * to_other, _ALIKE))
    numbers, is_clear = unclicked.index, to_grain < to_other
    return _Sorting(numbers[alike & is_clear], numbers[brighter & is_clear], numbers[unlike], grains.index[slips])


def _unit(grains: pd.DataFrame) -> pd.Series:
    """How much two of these grains differ in each feature."""
    features = [name for name in _LEAST_DIFFERENCE if name in grains]
    low, high = grains[features].quantile([0.25, 0.75]).to_numpy()
    return pd.Series(np.maximum((high - low) / 2, [_LEAST_DIFFERENCE[name] for name in features]), features)


def _differences(these: pd.DataFrame, those: pd.DataFrame, unit: pd.Series) -> np.ndarray:
    """(these, those, features), in the features' units."""
    return (these[unit.index].to_numpy()[:, None] - those[unit.index].to_numpy()) / unit.to_numpy()
