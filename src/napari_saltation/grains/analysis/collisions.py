"""Pair each impact with the grains that leave the bed from it."""

from typing import Any

import numpy as np
import pandas as pd

from napari_saltation.core.progress import Progress, silent
from napari_saltation.core.recording import Recording
from napari_saltation.grains.analysis.flights import ALONG, Flights, flights_of
from napari_saltation.grains.analysis.hops import measure_hops
from napari_saltation.grains.analysis.settings import SaltationSettings

# The first two are shares of the height that counts as near the bed.
REBOUND_MISS = 0.15  # A rebound's path passes at most this far from its impact's.
ROUGHNESS = 0.4  # The two meet at most this far above or below the bed line.
LONGEST_WAIT = 2.0  # A lift-off follows its impact within this many fit times.
SHIFT = (3 - 5**0.5) / 2  # Lift-offs are moved by this share of the recording. It is irrational, to miss any period.
CHUNK = 5000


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
        A row for each filmed impact. ``attrs["chance_ejecta"]`` is the mean number of ejecta that unrelated lift-offs
        would add to an impact.

    Examples
    --------
    >>> tracks = ns.link(ns.detect(sand_movie()))
    >>> impacts = ns.collisions(tracks, fps=3000, pixel_size=76e-6)
    >>> bool(impacts.restitution.max() <= 1)
    True
    """
    recording = (recording or Recording.of(tracks)).calibrated(fps, pixel_size, frame_interval)
    progress("Pairing collisions", 0, 0)
    flights = flights_of(tracks, recording, SaltationSettings.of(settings, **changes))
    return measure_collisions(flights, measure_hops(flights))


def measure_collisions(flights: Flights, hops: pd.DataFrame) -> pd.DataFrame:
    impacts, liftoffs = _ends(hops, "impact"), _ends(hops, "liftoff")
    start, stop = flights.times.at(flights.frames) * flights.interval
    # With the lift-offs moved far in time, every meeting is a coincidence.
    moved = start + (liftoffs["time_s"] - start + SHIFT * (stop - start)) % (stop - start)
    pairs = _pairs(flights, impacts, liftoffs)
    false_pairs = _pairs(flights, impacts, liftoffs.assign(time_s=moved).sort_values("time_s"))

    paired = _beyond_chance(_rebounds(flights, pairs), _rebounds(flights, false_pairs))
    rebound_row = paired.set_index("impact")["liftoff"].reindex(impacts.index, fill_value=-1)
    rebounds = liftoffs.reindex(rebound_row).reset_index(drop=True)
    ejecta, chance = (_count_ejecta(each, paired, len(impacts)) for each in (pairs, false_pairs))
    watched = impacts["time_s"].between(start, stop - flights.settings.fit_time)
    watched &= impacts["position_m"].between(0, flights.corners[:, ALONG].max())
    chance = chance[watched]

    columns = {
        "track_id": impacts["track_id"],
        "rebound_track_id": liftoffs["track_id"].convert_dtypes().reindex(rebound_row).array,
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
    }
    return flights.table(columns, chance_ejecta=float(chance.mean()) if len(chance) else None)


def _ends(hops: pd.DataFrame, name: str) -> pd.DataFrame:
    ends = hops.filter(regex=f"^(track_id|{name}_)").rename(columns=lambda title: title.removeprefix(f"{name}_"))
    return ends.dropna().sort_values("time_s", ignore_index=True)


def _pairs(flights: Flights, impacts: pd.DataFrame, liftoffs: pd.DataFrame) -> pd.DataFrame:
    """All the meetings, the closest first."""
    chunks = (liftoffs.iloc[first : first + CHUNK] for first in range(0, len(liftoffs) + 1, CHUNK))
    return pd.concat([_meetings(flights, impacts, chunk) for chunk in chunks]).sort_values("miss")


def _rebounds(flights: Flights, pairs: pd.DataFrame) -> pd.DataFrame:
    likely = pairs[(pairs["miss"] <= 1) & pairs["share"].between(flights.settings.slowest_rebound, 1)]
    likely = likely.drop_duplicates("liftoff")
    # Where a splash throws up several grains equally close, the fastest is the one that came in.
    likely = likely.iloc[np.argsort(likely["miss"] ** 2 - likely["share"] / 2)]
    return likely.drop_duplicates("impact").sort_values("miss")


def _beyond_chance(found: pd.DataFrame, by_chance: pd.DataFrame) -> pd.DataFrame:
    """The closest pairs, up to the miss at which coincidences become as common as what was found."""
    lead = np.arange(len(found) + 1) - np.searchsorted(by_chance["miss"], [0, *found["miss"]])
    return found.iloc[: len(found) - lead[::-1].argmax()]


def _count_ejecta(pairs: pd.DataFrame, rebounds: pd.DataFrame, impacts: int) -> np.ndarray:
    ejected = pairs[pairs["splashed"] & (pairs["share"] < 1) & ~pairs["liftoff"].isin(rebounds["liftoff"])]
    return np.bincount(ejected.drop_duplicates("liftoff")["impact"], minlength=impacts)


def _meetings(flights: Flights, impacts: pd.DataFrame, liftoffs: pd.DataFrame) -> pd.DataFrame:
    """The pairs whose straight paths, in and out, come close at about the bed's level.

    Comparing paths and not the points where they cross the bed line forgives a rough or misplaced bed,
    which at a grazing angle moves those points far apart.
    """
    wait = LONGEST_WAIT * max(flights.settings.fit_time, flights.interval)
    low, high = (np.searchsorted(impacts["time_s"], liftoffs["time_s"] + way * wait) for way in (-1, 1))
    out = np.repeat(np.arange(len(liftoffs)), high - low)
    into = np.arange(len(out)) + (high - np.cumsum(high - low))[out]
    names = ["time_s", "position_m", "horizontal_m_s", "vertical_m_s", "speed_m_s"]
    t_in, s_in, u_in, w_in, speed_in = impacts[names].to_numpy(float)[into].T
    t_out, s_out, u_out, w_out, speed_out = liftoffs[names].to_numpy(float)[out].T

    # Complex numbers are (along, up); time counts from the impact.
    leaving = u_out + 1j * w_out
    apart, parting = s_out - s_in + leaving * (t_in - t_out), leaving - (u_in - 1j * w_in)
    when = -(apart / parting).real
    distance = abs(apart + parting * when)
    level = (w_out * (when + t_in - t_out) - w_in * when) / 2
    one_frame = w_in * flights.interval
    miss = np.hypot(
        distance / (REBOUND_MISS * flights.near_bed + one_frame),
        level / (ROUGHNESS * flights.near_bed + one_frame),
    )
    radius = flights.settings.splash_radius
    splashed = distance <= (radius * flights.pixel if radius else flights.near_bed)
    splashed &= abs(level) <= ROUGHNESS * flights.near_bed + one_frame
    near = (splashed | (miss <= 1)) & (impacts["track_id"].to_numpy()[into] != liftoffs["track_id"].to_numpy()[out])
    columns = {
        "impact": into,
        "liftoff": liftoffs.index.to_numpy()[out],
        "miss": miss,
        "splashed": splashed,
        "share": speed_out / speed_in,
    }
    return pd.DataFrame({name: values[near] for name, values in columns.items()})
