"""The whole saltation analysis in one call, as the widget and the command run it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from napari_saltation.grains.flight_settings import SaltationSettings
from napari_saltation.grains.physics.collisions import measure_collisions
from napari_saltation.grains.physics.flights import flights_of
from napari_saltation.grains.physics.hops import measure_hops
from napari_saltation.grains.physics.profiles import measure_profiles
from napari_saltation.progress import Progress, silent

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class Saltation:
    """What `hops`, `collisions` and `profiles` return."""

    hops: pd.DataFrame
    collisions: pd.DataFrame
    profiles: pd.DataFrame

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"hops": self.hops, "collisions": self.collisions, "profiles": self.profiles}

    def figures(self) -> "dict[str, Figure]":
        from napari_saltation.grains.physics import plots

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
        if decay := self.profiles.attrs["fit"]["flux_decay_height_m"]:
            parts.append(f"flux decay height {1e3 * decay:.3g} mm")
        return "; ".join(parts)


def saltation(
    tracks: Any,
    fps: float | None = None,
    pixel_size: Any = None,
    *,
    settings: SaltationSettings | None = None,
    progress: Progress = silent,
    **changes: Any,
) -> Saltation:
    """Hops, collisions and profiles together, with their plots. The arguments are those of `hops`."""
    progress("Measuring hops", 0, 0)
    flights = flights_of(tracks, fps, pixel_size, settings, changes)
    hops = measure_hops(flights)
    progress("Pairing collisions", 0, 0)
    return Saltation(hops, measure_collisions(flights, hops), measure_profiles(flights, progress))
