"""The whole saltation analysis in one call, as the widget and the command run it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from napari_saltation.core.progress import Progress, silent
from napari_saltation.core.recording import Recording
from napari_saltation.core.result import Result
from napari_saltation.grains.analysis.collisions import measure_collisions
from napari_saltation.grains.analysis.flights import flights_of
from napari_saltation.grains.analysis.hops import measure_hops
from napari_saltation.grains.analysis.profiles import measure_profiles
from napari_saltation.grains.analysis.settings import SaltationSettings

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class Saltation(Result):
    """What `saltation` returns.

    Attributes
    ----------
    hops, collisions, profiles : DataFrame
        The tables of the functions with these names.

    Examples
    --------
    >>> result = ns.saltation(ns.link(ns.detect(sand_movie())), fps=3000, pixel_size=76e-6)
    >>> result.hops is result.tables()["hops"]
    True
    """

    hops: pd.DataFrame
    collisions: pd.DataFrame
    profiles: pd.DataFrame

    def figures(self) -> "dict[str, Figure]":
        from napari_saltation.grains.analysis import plots

        return {
            "ends": plots.plot_ends(self.hops),
            "hops": plots.plot_hops(self.hops),
            "collisions": plots.plot_collisions(self.collisions),
            "concentration": plots.plot_concentration(self.profiles),
            "velocity": plots.plot_velocity(self.profiles),
        }

    def summary(self) -> str:
        liftoffs, rebounds = self.hops["liftoff_speed_m_s"].count(), self.collisions["restitution"].dropna()
        parts = [f"{len(self.hops):,} flights, {liftoffs:,} lift-offs, {len(self.collisions):,} impacts"]
        if len(rebounds):
            parts.append(f"{len(rebounds):,} rebounds with mean restitution {rebounds.mean():.2f}")
        if decay := Recording.of(self.profiles).details["fit"]["flux_decay_height_m"]:
            parts.append(f"flux decay height {1e3 * decay:.3g} mm")
        return "; ".join(parts)


def saltation(
    tracks: Any,
    fps: float | None = None,
    pixel_size: Any = None,
    *,
    frame_interval: float | None = None,
    recording: Recording | None = None,
    settings: SaltationSettings | None = None,
    progress: Progress = silent,
    **changes: Any,
) -> Saltation:
    """Measure hops, collisions and profiles together.

    Parameters
    ----------
    tracks, fps, pixel_size, frame_interval, recording, settings, progress, **changes
        As for `hops`.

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
    recording = (recording or Recording.of(tracks)).calibrated(fps, pixel_size, frame_interval)
    progress("Measuring hops", 0, 0)
    flights = flights_of(tracks, recording, SaltationSettings.of(settings, **changes))
    hops = measure_hops(flights)
    progress("Pairing collisions", 0, 0)
    return Saltation(hops, measure_collisions(flights, hops), measure_profiles(flights, progress))
