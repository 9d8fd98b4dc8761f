"""The transport rate against time."""

import numpy as np
import pandas as pd

from napari_saltation.core.errors import InputError
from napari_saltation.grains.analysis.batches import sums_in_batches
from napari_saltation.grains.analysis.census import Census, round_step

USUAL_ROWS = 200  # The default step is the first round time that gives no more rows than this.
MOST_ROWS = 10_000_000


def flux_in_time(census: Census) -> pd.DataFrame:
    """A row for each step of the whole recording. One that holds no searched frame is NaN."""
    flights, filmed = census.flights, census.flights.filmed
    start, stop = filmed.seconds(filmed.frames)
    step = flights.settings.flux_step or round_step(max(stop - start, filmed.interval) / USUAL_ROWS)
    step = max(step, filmed.interval * filmed.stride)
    if (stop - start) / step > MOST_ROWS:
        raise InputError(f"A flux step of {step:g} s cuts the recording into over {MOST_ROWS:,} rows. Raise it.")
    edges = np.unique([*filmed.first_frame_from(np.arange(start, stop, step)), *filmed.frames])
    frames, creeps = np.diff(filmed.searched_before(edges)), flights.motion == "creep"

    def terms(rows: slice) -> tuple[np.ndarray, ...]:
        own, passing = flights.own[rows], census.passing[rows]
        carried = passing * census.mass[own]
        row = np.searchsorted(edges[1:-1], flights.frame[rows], "right")
        return row, census.weight[rows], passing, carried, carried * creeps[own]

    sums = sums_in_batches(len(flights.frame), len(frames), terms)
    grains, passing, carried, crept = sums / np.where(frames > 0, frames, np.nan)
    columns = {
        "time_s": filmed.seconds((edges[:-1] + edges[1:] - 1) / 2),
        "frames": frames.astype(np.int64),
        "grains_in_view": grains,
        "grains_per_s": passing,
        "transport_rate_kg_m_s": carried * census.per_depth,
        "creep_rate_kg_m_s": crept * census.per_depth,
        "averaged": (edges[1:] > flights.averaged.frames[0]) & (edges[:-1] < flights.averaged.frames[1]),
    }
    return flights.table(columns, window_s=filmed.seconds(flights.averaged.frames).tolist())
