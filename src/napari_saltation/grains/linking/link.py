"""Link detections into trajectories, one for each flight."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from napari_saltation.core.bed import NO_BED, Bed, Surface
from napari_saltation.core.frame_times import FrameTimes
from napari_saltation.core.motion import classify_motion
from napari_saltation.core.parallel import in_threads
from napari_saltation.core.points import as_points
from napari_saltation.core.progress import Progress, silent
from napari_saltation.core.recording import Recording
from napari_saltation.core.tracks import MOTION, assemble, flag, frame_stride, steadied
from napari_saltation.grains.coverage import check_in_pixels
from napari_saltation.grains.linking.learn import learn, typical_pixel
from napari_saltation.grains.linking.passes import connect, number_tracks
from napari_saltation.grains.linking.points import Points, arrange, searching_order, select
from napari_saltation.grains.linking.repeats import retimed_for_repeats
from napari_saltation.grains.linking.settings import LinkSettings

MOST_NOISE_RATIO = 10  # However faint a detection is, its position is at most this much noisier than a typical one.
BLOCK_POINTS, BLOCK_FRAMES = 150_000, 400  # These are a block's usual number of points and its fewest frames.
RUN_UP_FRAMES = 20  # Blocks overlap by this much more than the longest gap, so that the filters have settled.


def link(
    grains: Any,
    *,
    recording: Recording | None = None,
    settings: LinkSettings | None = None,
    progress: Progress = silent,
    **changes: Any,
) -> pd.DataFrame:
    """Link detections into trajectories, one for each flight.

    Parameters
    ----------
    grains : DataFrame or (N, 3) array_like
        Rows of frame, y and x, in any order and any one unit. An `snr` column says which positions to trust.
    recording : Recording, optional
        What the grains came from, in place of the one that the table carries.
    settings : LinkSettings, optional
    progress : callable, optional
    **changes
        Any field of `LinkSettings`, as in ``longest_gap=5``.

    Returns
    -------
    DataFrame
        Every detection once, with its other columns, sorted by `track_id` and `frame`. Rows marked `bridged` are added
        where a grain went unseen. Detections in no trajectory have `in_trajectory` false, and come last under track
        numbers of their own. `motion` says whether a trajectory is "rest", "creep" or a "hop".

    Examples
    --------
    >>> grains = [(t, y, 4.0 * t) for t in range(8) for y in (10.0, 60.0)]
    >>> ns.link(grains).groupby("track_id").size().tolist()
    [8, 8]
    """
    settings = LinkSettings.of(settings, **changes)
    grains = as_points(grains, "grains")
    recording = recording or Recording.of(grains)
    check_in_pixels(grains, recording)
    rows, points, times = _arranged(grains)
    bed, grain_size = Bed.chosen(settings.bed, recording.bed), recording.grain_size
    bed = bed and bed.under(points.y, points.x)
    pixel = 1.0 if grain_size else typical_pixel(points)  # Only the detector's tables are known to be in pixels.
    surface = bed.scaled(1 / pixel, 1 / pixel).surface if bed else NO_BED
    points = points._replace(y=points.y / pixel, x=points.x / pixel)
    track = number_tracks(_connect_blocks(points, surface, settings.longest_gap, grain_size, progress))

    # Copies of other detections are in no trajectory, but stay in the table.
    left_out = ~flag(grains, "bridged", False)
    left_out[rows] = False
    rows = np.r_[rows, np.flatnonzero(left_out)]
    track = np.r_[track, track.max(initial=-1) + 1 + np.arange(left_out.sum())]
    is_trajectory = np.bincount(track) >= settings.fewest_points
    track = np.argsort(np.argsort(~is_trajectory, kind="stable"))[track]
    order = np.argsort(track, kind="stable")
    rows, track = rows[order], track[order]
    frame = grains["frame"].to_numpy()[rows]
    place = np.column_stack([grains[name].to_numpy()[rows] for name in ("y", "x")])
    del points, order
    tracks = assemble(grains, rows, track, frame, place, track < is_trajectory.sum(), times)
    recording = recording.updated(bed=bed).with_settings("link", settings)
    tracks[MOTION] = classify_motion(tracks, recording)
    return recording.attach(tracks)


def _arranged(grains: pd.DataFrame) -> tuple[np.ndarray, Points, FrameTimes]:
    """The rows to link in searching order, their points, and the frames' times.

    Left out are rows that an earlier linking added, rows that are there twice, and frames that repeat another.
    """
    frame, (y, x) = grains["frame"].to_numpy(), steadied(grains).T
    rows = np.flatnonzero(~flag(grains, "bridged", False))
    rows = rows[searching_order(frame[rows], y[rows], x[rows])]
    again = np.flatnonzero(np.diff(x[rows]) == 0)
    again = again[(y[rows[again]] == y[rows[again + 1]]) & (frame[rows[again]] == frame[rows[again + 1]])]
    rows = np.delete(rows, again + 1)
    faintness = np.ones(len(rows))
    if "snr" in grains:
        snr = pd.to_numeric(grains["snr"], errors="coerce").to_numpy(float, na_value=np.nan)[rows]
        if (known := np.isfinite(snr) & (snr > 0)).any():
            faintness[known] = np.minimum(np.median(snr[known]) / snr[known], MOST_NOISE_RATIO) ** 2
    times = FrameTimes.of_table(grains)
    points = arrange(frame[rows], times.at(frame[rows]), y[rows], x[rows], faintness)
    if not len(times.repeats):
        times = retimed_for_repeats(points) or times
    if len(repeats := times.repeats):
        kept = ~np.isin(points.frame, repeats)
        points = points._replace(frame=times.exposures_before(points.frame), time=times.at(points.frame))
        rows, points = rows[kept], select(points, kept)
    return rows, points, times


def _connect_blocks(
    points: Points, surface: Surface, longest_gap: int, grain_size: float | None, progress: Progress
) -> np.ndarray:
    """The row before each detection. Blocks overlap, and each decides the links that end inside it."""
    before = np.full(len(points.y), -1)
    frames = len(points.starts) - 1
    if frames < 2:
        return before
    # Where only every so many frames have points, as when they were clicked, those count as consecutive.
    stride = frame_stride(points.frame[points.starts[:-1]])
    if 1 < stride <= longest_gap + 1:
        points = points._replace(frame=points.frame // stride, time=(points.time - points.time[0]) / stride)
        longest_gap = (longest_gap + 1) // stride - 1
    progress("Learning the motion", 0, 0)
    motion = learn(points, surface, longest_gap, grain_size)
    margin = longest_gap + RUN_UP_FRAMES
    pairs = len(before) // (2 * BLOCK_POINTS) + 1  # Blocks come in pairs, so that two cores finish together.
    blocks = max(min(frames // BLOCK_FRAMES, 2 * pairs), 1)

    def connect_block(block: tuple[int, int]) -> int:
        low, first, stop, high = points.starts[np.clip([block[0] - margin, *block, block[1] + margin], 0, frames)]
        found = connect(select(points, slice(low, high)), motion, surface, longest_gap)[first - low : stop - low]
        before[first:stop] = np.where(found < 0, -1, found + low)
        return block[1]

    for done in in_threads(connect_block, pairwise(frames * block // blocks for block in range(blocks + 1))):
        progress("Linking", done, frames)
    return before


def summary(tracks: pd.DataFrame) -> str:
    """Count the trajectories, and the detections that they hold."""
    linked, bridged = flag(tracks, "in_trajectory", True), flag(tracks, "bridged", False)
    return (
        f"{tracks['track_id'][linked].nunique():,} trajectories hold {(linked & ~bridged).sum():,} of "
        f"{(~bridged).sum():,} detections, with {bridged.sum():,} points bridged"
    )
