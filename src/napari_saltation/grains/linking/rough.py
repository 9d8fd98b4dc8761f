"""Link the detector's grains quickly, for what needs their velocities and not their whole trajectories."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from napari_saltation.core.bed import NO_BED, Bed
from napari_saltation.core.recording import Recording
from napari_saltation.grains.linking.arranging import arranged, renumbered, without_repeats
from napari_saltation.grains.linking.chains import straight_chains
from napari_saltation.grains.linking.learn import FEWEST_MOVES, PILOT_GAP, learn
from napari_saltation.grains.linking.link import LEAST_CHAINED_SHARE
from napari_saltation.grains.linking.pairs import connect_pairs, pair_interval
from napari_saltation.grains.linking.passes import connect, number_tracks
from napari_saltation.grains.linking.settings import LinkSettings


class RoughLinks(NamedTuple):
    """Each has a value for every row of the table."""

    time: np.ndarray
    before: np.ndarray
    """The row before it in its track, or -1."""
    velocity: np.ndarray
    """(N, 2) in the steadied picture. It is NaN where the track is so short that it may be chance."""


def link_roughly(grains: pd.DataFrame, recording: Recording, settings: LinkSettings) -> RoughLinks | None:
    """One pass forward. None if there is no path to go by: no motion, or only pairs of frames."""
    frame = grains["frame"].to_numpy()
    rows, points, times = arranged(grains)
    if settings.pair_interval or pair_interval(points):
        return None
    kept, moving, times = without_repeats(points, times)
    if len(moving.starts) <= FEWEST_MOVES or not (chains := straight_chains(moving)):
        return None
    if chains.share < LEAST_CHAINED_SHARE and connect_pairs(points, None, certain=False) is not None:
        return None
    rows, bed = rows[kept], Bed.chosen(settings.bed, recording.bed)
    surface = renumbered(bed.under(moving.y, moving.x).surface, moving.frame, frame[rows]) if bed else NO_BED
    gap = min(settings.longest_gap, PILOT_GAP)
    before = connect(moving, learn(moving, chains, surface, gap, recording.grain_size, rough=True), surface, gap, 1)

    track, own = number_tracks(before), np.arange(len(before))
    follows = np.flatnonzero(before >= 0)
    earlier, later = np.where(before < 0, own, before), own.copy()
    later[before[follows]] = follows
    span = np.where(np.bincount(track)[track] >= FEWEST_MOVES, moving.time[later] - moving.time[earlier], np.nan)
    links = RoughLinks(times.at(frame), np.full(len(frame), -1), np.full((len(frame), 2), np.nan))
    links.before[rows[follows]] = rows[before[follows]]
    for axis, place in enumerate((moving.y, moving.x)):
        links.velocity[rows, axis] = (place[later] - place[earlier]) / span
    return links
