"""The whole saltation analysis in one call, as the widget and the command run it."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from napari_saltation.core.progress import Progress, silent
from napari_saltation.core.recording import Recording
from napari_saltation.core.result import Result
from napari_saltation.grains.analysis.census import take_census
from napari_saltation.grains.analysis.collisions import measure_collisions
from napari_saltation.grains.analysis.estimates import measure_estimates, splash_function
from napari_saltation.grains.analysis.flights import flights_of
from napari_saltation.grains.analysis.flux import flux_in_time
from napari_saltation.grains.analysis.hops import measure_hops
from napari_saltation.grains.analysis.points import points_table, velocities
from napari_saltation.grains.analysis.profiles import measure_profiles
from napari_saltation.grains.analysis.sampling import sample_ends
from napari_saltation.grains.analysis.settings import SaltationSettings
from napari_saltation.grains.analysis.wind import WORST_MISS, wind_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NOTABLE_DEPTH = 1.1  # The summary says so if grains are seen through more than this many sheet thicknesses.
_NOTABLE_HIDDEN = 0.02


@dataclass(frozen=True, eq=False)
class Saltation(Result):
    """What `saltation` returns.

    Attributes
    ----------
    estimates : DataFrame
        A row for each number of a paper: `quantity`, `value`, the 95% interval from `low` to `high`, and `n`.
    hops, collisions, profiles : DataFrame
        The tables of the functions with these names.
    splash : DataFrame
        Restitution, rebound share and ejecta against the speed and the angle of impact, with intervals.
    flux : DataFrame
        The transport rate against time.
    wind : DataFrame
        The wind that the grains' drag implies, by height. ``attrs["drag_law"]`` holds the fit, and how good it is.
    points : DataFrame
        Each point's class, height, velocity and acceleration.

    Examples
    --------
    >>> result = ns.saltation(ns.link(ns.detect(sand_movie())), fps=3000, pixel_size=76e-6)
    >>> result.hops is result.tables()["hops"]
    True
    >>> speed = result.estimates.set_index("quantity").loc["impact_speed_m_s"]
    >>> bool(speed.low < speed.value < speed.high)
    True
    """

    estimates: pd.DataFrame
    hops: pd.DataFrame
    collisions: pd.DataFrame
    profiles: pd.DataFrame
    splash: pd.DataFrame
    flux: pd.DataFrame
    wind: pd.DataFrame
    points: pd.DataFrame

    def figures(self) -> "dict[str, Figure]":
        from napari_saltation.grains.analysis import plots

        return {
            "flux": plots.plot_flux(self.flux),
            "ends": plots.plot_ends(self.hops),
            "hops": plots.plot_hops(self.hops),
            "collisions": plots.plot_collisions(self.collisions),
            "splash": plots.plot_splash(self.splash),
            "concentration": plots.plot_concentration(self.profiles),
            "velocity": plots.plot_velocity(self.profiles),
            "wind": plots.plot_wind(self.wind),
        }

    def summary(self) -> str:
        liftoffs, rebounds = self.hops["liftoff_speed_m_s"].count(), self.collisions["restitution"].count()
        counts = ", ".join(
            map(_counted, (len(self.hops), liftoffs, len(self.collisions)), ("hop", "lift-off", "impact"))
        )
        if Recording.of(self.hops).details.get("double_frame"):
            counts = (
                f"{self.profiles['points'].sum() // 2:,} double-frame pairs, which give profiles and flux but no hops"
            )
        return ". ".join([counts + f", {_counted(rebounds, 'rebound')}" * bool(rebounds), *self._remarks()])

    def _remarks(self) -> list[str]:
        """What the estimates rest on, and why any are unknown."""
        remarks, lifted = [], self.hops.dropna(subset="liftoff_time_s")
        miss = Recording.of(self.wind).details["drag_law"].get("miss")
        if unfinished := lifted["hop_length_m"].isna().sum():
            share = f"{unfinished / len(lifted):.0%} of the hops"
            if miss is None:
                remarks.append(
                    f"Hop length is unknown: {share} end unseen, and too few were filmed to fit the drag law"
                )
            else:
                fit = f"predicts filmed flights to {miss:.1%} of their path"
                remarks.append(
                    f"Hop length and height rest on the drag law for {share}, and it {fit}"
                    if miss <= WORST_MISS
                    else f"Hop length is unknown: {share} end unseen, and the drag law only {fit}"
                )
        fit, settings = Recording.of(self.profiles).details["fit"], Recording.of(self.profiles).settings["saltation"]
        if fit["seen_depth_m"] and (times := fit["seen_depth_m"] / settings["sheet_thickness"]) > _NOTABLE_DEPTH:
            remarks.append(
                f"Grains are seen through {times:.1f} times the sheet's thickness, which the flux allows for"
            )
        elif fit["seen_depth_m"] and times < 1 / _NOTABLE_DEPTH:
            remarks.append(
                f"About {1 - times:.0%} of the sheet's grains are too dim to find, which the flux allows for"
            )
        elif fit["seen_depth_m"] and times == 1:
            remarks.append("The flux takes the sheet's thickness for the whole depth in which grains are seen")
        if (hidden := self.profiles["hidden_share"].max()) > _NOTABLE_HIDDEN:
            remarks.append(
                f"Crowding hides at least {hidden:.0%} of the grains in the densest layer. The profiles and the flux "
                "allow for that many, and the intervals are widened"
            )
        if not settings["grain_diameter"] and len(self.hops):
            lowest = Recording.of(self.hops).details["lowest_hop_m"]
            remarks.append(f"With no grain diameter given, flights over {1e3 * lowest:.2g} mm high count as hops")
        return remarks + [note.rstrip(".") for note in Recording.of(self.hops).notes]


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def saltation(
    tracks: Any,
    fps: float | None = None,
    pixel_size: Any = None,
    *,
    frame_interval: float | None = None,
    recording: Recording | None = None,
    settings: SaltationSettings | None = None,
    points: bool = True,
    progress: Progress = silent,
    **changes: Any,
) -> Saltation:
    """Estimate the numbers of a paper, with the hops, collisions and profiles behind them.

    Parameters
    ----------
    tracks, fps, pixel_size, frame_interval, recording, settings, progress, **changes
        As for `hops`.
    points : bool, optional
        False leaves the table `points` empty, which saves time and memory on a long recording.

    Returns
    -------
    Saltation
        The tables, with their plots and a summary.

    Examples
    --------
    >>> tracks = ns.link(ns.detect(sand_movie()))
    >>> result = ns.saltation(tracks, fps=3000, pixel_size=76e-6)
    >>> result.figures()["ends"].savefig("ends.svg")
    """
    progress("Measuring hops", 0, 0)
    flights = flights_of(tracks, fps, pixel_size, frame_interval, recording, settings, changes)
    with ThreadPoolExecutor(1) as other_core:  # The hops and the counts by height owe nothing to each other.
        measuring = other_core.submit(measure_hops, flights)
        census = take_census(flights, velocities(flights, progress))
        progress("Estimating", 0, 0)
        profiles, flux = measure_profiles(census), flux_in_time(census)
        hops = measuring.result()
        listed = flights if points else flights.only(np.zeros(len(flights.first), bool))
        listing = other_core.submit(points_table, listed, census.velocity[: len(listed.frame)])
        ends = sample_ends(hops, census)
        return Saltation(
            estimates=measure_estimates(hops, ends, census),
            hops=hops.table,
            collisions=measure_collisions(hops),
            profiles=profiles,
            splash=splash_function(hops, ends),
            flux=flux,
            wind=wind_table(hops.wind, hops.curves),
            points=listing.result(),
        )
