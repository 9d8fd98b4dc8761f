"""The table of tracks, from the rows of each."""

import logging
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from napari_saltation.core.errors import InputError
from napari_saltation.core.frame_times import FrameTimes
from napari_saltation.core.imaging import FWHM_PER_SIGMA
from napari_saltation.core.recording import Recording
from napari_saltation.filaments import polylines
from napari_saltation.filaments.axon.kymograph import Kymograph
from napari_saltation.filaments.axon.paths import AxonPath
from napari_saltation.filaments.grey_movie import holds
from napari_saltation.filaments.seeds import Seed
from napari_saltation.filaments.track_path import drift_of, sigma_of
from napari_saltation.filaments.tracking.corrections import splice
from napari_saltation.filaments.tracking.rows import COLUMNS, DRIFT, Rows, join

ADVICE = "Click on the filament itself, in a frame where it is clear."
_AXON_SPACING_PX = 6  # An axon's path is recorded with the tracks, at points this far apart.


@dataclass(frozen=True)
class Found:
    """Each seed with its rows, or with None if it lies on nothing. `resting` is None if they were not counted."""

    tracks: list[tuple[Seed, Rows | None]]
    sigma: float
    axons: list[AxonPath] = field(default_factory=list)
    resting: int | None = None
    kymographs: list[Kymograph] = field(default_factory=list)
    """Those of the `axons`, if they were read."""


def table_of(found: Found, recording: Recording, times: FrameTimes) -> pd.DataFrame:
    """A track's later seeds correct what its first one gave."""
    held = [(seed, rows) for seed, rows in found.tracks if rows]
    if found.tracks and not held:
        subject = f"{found.tracks[0][0]} lies" if len(found.tracks) == 1 else f"All {len(found.tracks)} seeds lie"
        raise InputError(f"{subject} on nothing that stands out from the background. {ADVICE}")
    firsts: dict[int, tuple[Seed, Rows]] = {}
    for seed, rows in held:
        firsts.setdefault(seed.track_id, (seed, rows))
    notes = [f"{seed} lies on nothing, and was left out." for seed, rows in found.tracks if not rows]
    for note in notes:
        logging.getLogger(__name__).warning(note)
    recording = recording.updated(scene={**recording.scene, "width_px": round(found.sigma * FWHM_PER_SIGMA, 2)})
    recording = recording.with_details(
        seeds=[seed.as_list() for seed, _ in firsts.values()],
        notes=notes,
        axons=[
            polylines.as_text(polylines.resample(axon.points + axon.drift[0], _AXON_SPACING_PX)) for axon in found.axons
        ],
        axon_lengths_px=[int(holds(recording.shape or (), axon.points).sum()) for axon in found.axons],
        **({} if found.resting is None else {"resting": int(found.resting)}),
    )
    tracks = recording.attach(_table([firsts[number] for number in sorted(firsts)]))
    for seed, rows in held:
        if seed is not firsts[seed.track_id][0]:
            tracks = corrected(tracks, seed, rows)
    times.stamp(tracks)
    return tracks


def tracked_axons(tracks: pd.DataFrame) -> dict[int, AxonPath]:
    """The axons that these tracks lie on, by `axon_id`, with the drift that the tracks record."""
    recording = Recording.of(tracks)
    if not recording.shape or "axon_id" not in tracks or tracks.empty:
        return {}
    known = tracks.filter(DRIFT).groupby(tracks["frame"]).mean().reindex(range(recording.shape[0]))
    drift, sigma = drift_of(known), sigma_of(recording)
    axons = {}
    for number, text in enumerate(recording.details.get("axons", ())):
        if (tracks["axon_id"] == number).any():
            line = polylines.from_text(text)
            axons[number] = AxonPath(
                polylines.points_at(line, np.arange(polylines.arc_lengths(line)[-1])), drift, sigma
            )
    return axons


def _table(found: list[tuple[Seed, Rows]]) -> pd.DataFrame:
    parts = [rows | {"track_id": np.full(len(rows["frame"]), seed.track_id)} for seed, rows in found]
    columns = join(parts) if parts else {name: np.empty(0) for name in COLUMNS}
    return pd.DataFrame({name: columns[name].astype(kind) for name, kind in COLUMNS.items()})


def corrected(tracks: pd.DataFrame, seed: Seed, rows: Rows) -> pd.DataFrame:
    """The table with the rows from a correcting click spliced into its track."""
    recording = Recording.of(tracks)
    own, clicks = tracks["track_id"] == seed.track_id, recording.details.get("seeds", [])
    first, last = tracks["frame"][own].agg(["min", "max"])
    clicked = [click[1] for click in clicks if click[0] == seed.track_id and first <= click[1] <= last] or [first]
    new = _table([(seed, rows)]).assign(axon_id=tracks.loc[own, "axon_id"].max() if "axon_id" in tracks else -1)
    track = splice(tracks[own], new, seed.frame, clicked)
    result = pd.concat([tracks[~own], track]).sort_values(["track_id", "frame"], ignore_index=True)
    return recording.with_details(seeds=[*clicks, seed.as_list()]).attach(result)
