"""Each impact, with the grains that leave the bed from it."""

from typing import Any

import numpy as np
import pandas as pd

from napari_saltation.core.progress import Progress, silent
from napari_saltation.core.recording import Recording
from napari_saltation.grains.analysis.flights import flights_of
from napari_saltation.grains.analysis.hops import Hops, measure_hops, track_ids
from napari_saltation.grains.analysis.sampling import outcome_watched
from napari_saltation.grains.analysis.settings import SaltationSettings


def collisions(
    tracks: Any,
    fps: float | None = None,
    pixel_size: Any = None,
    *,
    frame_interval: float | None = None,
    recording: Recording | None = None,
    settings: SaltationSettings | None = None,
    progress: Progress = silent,
    **changes: Any,
) -> pd.DataFrame:
    """Pair each impact with its rebound, and count its ejecta.

    Parameters
    ----------
    tracks, fps, pixel_size, frame_interval, recording, settings, progress, **changes
        As for `hops`.

    Returns
    -------
    DataFrame
        A row for each filmed impact. ``attrs["chance_ejecta"]`` is how many of an impact's `ejecta` are, on
        average, unrelated lift-offs.

    Examples
    --------
    >>> tracks = ns.link(ns.detect(sand_movie()))
    >>> impacts = ns.collisions(tracks, fps=3000, pixel_size=76e-6)
    >>> bool(impacts.restitution.max() <= 1)
    True
    """
    progress("Pairing collisions", 0, 0)
    flights = flights_of(tracks, fps, pixel_size, frame_interval, recording, settings, changes)
    return measure_collisions(measure_hops(flights))


def measure_collisions(hops: Hops) -> pd.DataFrame:
    flights, marks, splash = hops.flights, hops.marks, hops.splash
    bounced, ejected = marks[marks["rebound"]], marks[~marks["rebound"]]
    rebound_row = pd.Series(bounced.index, bounced["impact"]).reindex(hops.impacts.index, fill_value=-1)
    impacts, rebounds = hops.impacts, hops.liftoffs.reindex(rebound_row).reset_index(drop=True)
    watched = outcome_watched(hops)
    ejecta = np.bincount(ejected["impact"], minlength=len(impacts))
    chance = np.bincount(ejected["impact"], 1 - ejected["explained"], len(impacts))[watched]
    columns = {
        "track_id": flights.track_id,
        "rebound_track_id": track_ids(flights, rebound_row),
        "time_s": impacts["time_s"],
        "position_m": impacts["position_m"],
        "impact_speed_m_s": impacts["speed_m_s"],
        "impact_angle_deg": impacts["angle_deg"],
        "rebound_speed_m_s": rebounds["speed_m_s"],
        "rebound_angle_deg": rebounds["angle_deg"],
        "restitution": rebounds["speed_m_s"] / impacts["speed_m_s"],
        "restitution_horizontal": rebounds["horizontal_m_s"] / impacts["horizontal_m_s"].replace(0, np.nan),
        "restitution_vertical": rebounds["vertical_m_s"] / impacts["vertical_m_s"],
        "ejecta": pd.Series(ejecta, dtype="Int64").where(watched),
        "rebound_probability": pd.Series(np.minimum(splash.per_impact(splash.rebound), 1)).where(watched),
        "expected_ejecta": pd.Series(splash.per_impact(splash.ejected)).where(watched),
    }
    filmed = pd.DataFrame(columns).dropna(subset="time_s").sort_values("time_s", ignore_index=True)
    return flights.table(filmed, chance_ejecta=float(chance.mean()) if len(chance) else None)
