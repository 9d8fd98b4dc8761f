"""How many filaments pass, and how many never move."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from napari_saltation.core.estimates import TIME_BLOCKS, Estimate, estimate
from napari_saltation.core.recording import Recording
from napari_saltation.filaments import polylines
from napari_saltation.filaments.analysis.axis import Axis
from napari_saltation.filaments.analysis.estimates import DIRECTIONS

_ON_PATH_PX = 10.0  # A point that is typed or clicked may be this far beside the axon that it means.
PASSAGE = ["time_s", "sign", "count"]
"""The columns of a table of passages. `sign` is 1 for anterograde, -1 for retrograde and 0 if that is not known."""


def crossings(
    axis: Axis, turns: pd.DataFrame, count_at: tuple[float, ...], margin_um: float
) -> list[tuple[float, ...]]:
    """Each time that a filament passes a point, or crosses the whole gap between two.

    `turns` are its positions where its runs start and end, so that jitter on the very point counts for nothing.
    """
    path = axis.track_path
    nearest, distances = polylines.nearest(path.path, np.reshape(count_at, (-1, 2)))
    if distances.max() > _ON_PATH_PX:
        return []
    gate, place = axis.distance(path.places[nearest]), turns["position_um"].to_numpy()
    side = (place > gate.max() + margin_um).astype(int) - (place < gate.min() - margin_um)
    times, side = turns["time_s"].to_numpy()[side != 0], side[side != 0]
    return [(times[row], side[row] * axis.oriented, 1.0) for row in np.flatnonzero(np.diff(side)) + 1]


def passages_anywhere(runs: pd.DataFrame, tracks: pd.DataFrame, recording: Recording) -> pd.DataFrame | None:
    """Each run as the share of the axons' points that it passes. None unless every filament was looked for."""
    lengths, pixel_m = recording.details.get("axon_lengths_px"), recording.calibration.pixel_m
    if _resting(recording) is None or not lengths or not pixel_m or "axon_id" not in tracks:
        return None
    axon = tracks.groupby("track_id")["axon_id"].max()
    axon = axon[axon >= 0].astype(int)
    runs = runs[runs["track_id"].isin(axon.index)]
    length_um = np.take(lengths, axon.unique()).sum() * 1e6 * np.mean(pixel_m)
    sign = runs["direction"].map(dict(zip(DIRECTIONS, (1, -1), strict=True))).astype(float).fillna(0)
    columns = runs["start_s"] + runs["duration_s"] / 2, sign, runs["distance_um"] / length_um
    return pd.DataFrame(dict(zip(PASSAGE, columns, strict=True))) if length_um else None


def passage_rates(passages: pd.DataFrame, span_s: tuple[float, float], oriented: bool) -> Iterator[Estimate]:
    """Passages for each minute filmed. Blocks of time are the units, since the number of filaments varies too."""
    block = ((passages["time_s"].to_numpy(float) - span_s[0]) / np.ptp(span_s) * TIME_BLOCKS).astype(int)
    minutes = np.full(TIME_BLOCKS, np.ptp(span_s) / 60 / TIME_BLOCKS)
    kinds = {"": (1, 0, -1)} | ({"anterograde_": (1,), "retrograde_": (-1,)} if oriented else {})
    for prefix, signs in kinds.items():
        counts = (passages["count"] * passages["sign"].isin(signs)).to_numpy(float)
        sums = np.column_stack([np.bincount(block.clip(0, TIME_BLOCKS - 1), counts, TIME_BLOCKS), minutes])
        yield estimate(f"{prefix}passages_per_min", sums, n=int(np.count_nonzero(counts)), in_time=True)


def never_moving(filaments: pd.DataFrame, recording: Recording) -> Estimate:
    """The share of the tracked filaments that make no run, together with those that were left out as resting."""
    still = np.r_[filaments["runs"] == 0, np.ones(_resting(recording) or 0)]
    return estimate("never_moving_share", np.column_stack([still, np.ones(len(still))]), n=len(still))


def _resting(recording: Recording) -> int | None:
    """The tracker counts what rests only when it is given no seeds, and so finds every filament itself."""
    return recording.details.get("resting")
