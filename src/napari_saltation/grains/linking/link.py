"""Link detections into trajectories, one for each flight."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from napari_saltation.core.bed import NO_BED, Bed
from napari_saltation.core.motion import CLASSES, classify_motion
from napari_saltation.core.parallel import in_threads
from napari_saltation.core.points import as_points
from napari_saltation.core.progress import Progress, silent
from napari_saltation.core.recording import Recording, without_recording
from napari_saltation.core.tracks import MOTION, assemble, flag, frame_stride, runs
from napari_saltation.grains.coverage import check_in_pixels
from napari_saltation.grains.linking.arranging import arranged, renumbered, without_repeats
from napari_saltation.grains.linking.bounces import bounces_of
from napari_saltation.grains.linking.chains import Chains, straight_chains
from napari_saltation.grains.linking.learn import learn, typical_pixel
from napari_saltation.grains.linking.pairs import connect_pairs, pair_interval
from napari_saltation.grains.linking.passes import connect, number_tracks
from napari_saltation.grains.linking.points import Points, select
from napari_saltation.grains.linking.settings import LinkSettings
from napari_saltation.grains.linking.turns import (
    FEWEST_POINTS,
    FOUND_BED,
    TYPICAL_GRAIN_PX,
    is_found,
    turns_of,
    with_refined_bed,
)

BLOCK_POINTS, BLOCK_FRAMES = 150_000, 400  # These are a block's usual number of points and its fewest frames.
RUN_UP_FRAMES = 20  # Blocks overlap by this much more than the longest gap, so that the filters have settled.
# If fewer detections begin a straight chain, they may only rest, while the others come in pairs.
LEAST_CHAINED_SHARE = 0.25
CHECKED_POINTS = 5000  # A bed that only the turns show is checked against so many points of flights.

NO_MOTION = (
    "No motion could be learned: the points line up from frame to frame no better than by chance, so none was linked. "
    "Check that they are grains, and that a grain moves less than about ten times their spacing in a frame."
)
UNTIMED_PAIRS = (
    "The frames come in pairs, as from a PIV camera, and each pair was linked on its own. "
    "For velocities, link again with the time within a pair (pair_interval)."
)


def link(
    grains: Any,
    *,
    recording: Recording | None = None,
    settings: LinkSettings | None = None,
    threads: int | None = None,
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
    threads : int, optional
        By default, one for each core.
    progress : callable, optional
    **changes
        Any field of `LinkSettings`, as in ``longest_gap=5``.

    Returns
    -------
    DataFrame
        Every detection once, with its other columns, sorted by `track_id` and `frame`. Rows marked `bridged` are added
        where a grain went unseen. Detections in no trajectory have `in_trajectory` false, and come last under track
        numbers of their own. `motion` says whether a trajectory is "rest", "creep" or a "hop". In a double-frame
        recording each trajectory is one pair. If no motion can be learned, nothing is linked, and the `notes` of the
        table's `Recording` say so.

    Examples
    --------
    >>> grains = [(t, y, 4.0 * t) for t in range(8) for y in (10.0, 60.0)]
    >>> ns.link(grains).groupby("track_id").size().tolist()
    [8, 8]
    """
    settings = LinkSettings.of(settings, **changes)
    recording = recording or Recording.of(grains)
    grains = as_points(without_recording(grains) if isinstance(grains, pd.DataFrame) else grains, "grains")
    grains = grains.drop(columns=MOTION) if MOTION in grains and "track_id" in grains else grains
    check_in_pixels(grains, recording)
    frame = grains["frame"].to_numpy()
    rows, points, times = arranged(grains)
    recording = _before_linking(recording, settings, points)
    pixel = 1.0 if recording.grain_size else typical_pixel(points)  # Only the detector's tables are surely in pixels.
    points = points._replace(y=points.y / pixel, x=points.x / pixel)

    progress("Learning the motion", 0, 0)
    timed = pair_interval(points)
    known_pairs, several_frames = bool(timed or settings.pair_interval), len(points.starts) > 2
    kept, new_pictures, retimed = without_repeats(points, times)
    chains = straight_chains(new_pictures) if len(new_pictures.starts) > 2 and not known_pairs else None
    pairs = None
    if several_frames and (chains is None or chains.share < LEAST_CHAINED_SHARE):
        pairs = connect_pairs(points, timed[0] if timed else None, certain=known_pairs)
    if paired := pairs is not None:
        interval = {"interval_s": settings.pair_interval, "interval_frames": timed and timed[1]}
        recording = recording.with_details(double_frame=interval)
        recording = recording if known_pairs else _noted(recording, UNTIMED_PAIRS)
        order, track = _in_track_order(pairs)
        rows = rows[order]
    elif chains:
        rows, points, times = rows[kept], new_pictures, retimed
        bed = recording.bed and recording.bed.scaled(1 / pixel, 1 / pixel)
        gap, size = settings.longest_gap, recording.grain_size
        order, track = _in_track_order(_connect_blocks(points, frame[rows], chains, bed, gap, size, progress, threads))
        rows, steady = rows[order], pixel * np.column_stack([points.y[order], points.x[order]])
        size = size or TYPICAL_GRAIN_PX * pixel
        track, recording = _flights(track, frame[rows], points.time[order], steady, size, recording)
    else:
        track, recording = np.arange(len(rows)), _noted(recording, NO_MOTION) if several_frames else recording
    del points, new_pictures

    # Copies of other detections are in no trajectory, but stay in the table.
    left_out = ~flag(grains, "bridged", False)
    left_out[rows] = False
    rows = np.r_[rows, np.flatnonzero(left_out)]
    track = np.r_[track, track.max(initial=-1) + 1 + np.arange(left_out.sum())]
    is_trajectory = np.bincount(track) >= (2 if paired else settings.fewest_points)
    track = np.argsort(np.argsort(~is_trajectory, kind="stable"))[track]
    order = np.argsort(track, kind="stable")
    rows, track = rows[order], track[order]
    place = np.column_stack([grains[name].to_numpy()[rows] for name in ("y", "x")])
    tracks = assemble(grains, rows, track, frame[rows], place, track < is_trajectory.sum(), times)
    if not paired:
        tracks[MOTION] = classify_motion(tracks, recording)
    return recording.attach(tracks)


def _before_linking(recording: Recording, settings: LinkSettings, points: Points) -> Recording:
    """The recording with these settings and their bed, and without what an earlier linking found."""
    bed = Bed.chosen(settings.bed, recording.bed)
    scene = {name: value for name, value in recording.scene.items() if name != FOUND_BED or settings.bed == "auto"}
    details = {name: value for name, value in recording.details.items() if name != "double_frame"}
    if "notes" in details:
        details["notes"] = [note for note in recording.notes if note not in (NO_MOTION, UNTIMED_PAIRS)]
    recording = recording.updated(bed=bed and bed.under(points.y, points.x), scene=scene, details=details)
    return recording.with_settings("link", settings)


def _in_track_order(before: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The order of the detections by track and frame, and their tracks in that order."""
    track = number_tracks(before)
    order = np.argsort(track, kind="stable")
    return order, track[order]


def _noted(recording: Recording, note: str) -> Recording:
    return recording.with_details(notes=[*recording.notes, note])


def _flights(
    track: np.ndarray, frame: np.ndarray, time: np.ndarray, place: np.ndarray, grain_size: float, recording: Recording
) -> tuple[np.ndarray, Recording]:
    """Move the bed to where grains turn, and then cut the tracks that run on over it. The rows are in track order."""
    first, stop = runs(track)
    if is_found(recording):
        turns = turns_of(first, stop, frame, time, place, recording.bed, grain_size)
        flown = np.flatnonzero(np.repeat(stop - first >= FEWEST_POINTS, stop - first))[
            :: len(track) // CHECKED_POINTS + 1
        ]
        recording = with_refined_bed(recording, turns, np.column_stack([frame[flown], place[flown]]), grain_size)
    if not (bed := recording.bed):
        return track, recording
    level, height = Bed(*bed.line).height(*place.T), bed.height(place[:, 0], place[:, 1], frame)
    return track + bounces_of(first, stop, time, level, height, grain_size).cumsum(), recording


def _connect_blocks(
    points: Points,
    filmed: np.ndarray,
    chains: Chains,
    bed: Bed | None,
    longest_gap: int,
    grain_size: float | None,
    progress: Progress,
    threads: int | None,
) -> np.ndarray:
    """The row before each detection. Blocks overlap, and each decides the links that end inside it.

    `filmed` is each detection's frame in the movie, which `points` numbers anew if some were repeats.
    """
    before = np.full(len(points.y), -1)
    frames = len(points.starts) - 1
    # Where only every so many frames have points, as when they were clicked, those count as consecutive.
    stride = frame_stride(points.frame[points.starts[:-1]])
    if 1 < stride <= longest_gap + 1:
        points = points._replace(frame=points.frame // stride, time=(points.time - points.time[0]) / stride)
        longest_gap, chains = (longest_gap + 1) // stride - 1, chains._replace(velocity=chains.velocity * stride)
    surface = renumbered(bed.surface, points.frame, filmed) if bed else NO_BED
    motion = learn(points, chains, surface, longest_gap, grain_size)
    margin = longest_gap + RUN_UP_FRAMES
    pairs = len(before) // (2 * BLOCK_POINTS) + 1  # Blocks come in pairs, so that two cores finish together.
    blocks = max(min(frames // BLOCK_FRAMES, 2 * pairs), 1)

    def connect_block(block: tuple[int, int]) -> int:
        low, first, stop, high = points.starts[np.clip([block[0] - margin, *block, block[1] + margin], 0, frames)]
        found = connect(select(points, slice(low, high)), motion, surface, longest_gap)[first - low : stop - low]
        before[first:stop] = np.where(found < 0, -1, found + low)
        return block[1]

    for done in in_threads(connect_block, pairwise(frames * block // blocks for block in range(blocks + 1)), threads):
        progress("Linking", done, frames)
    return before


def summary(tracks: pd.DataFrame) -> str:
    """Count the trajectories, and the detections that they hold, and say what linking could not do."""
    linked, bridged = flag(tracks, "in_trajectory", True), flag(tracks, "bridged", False)
    counts = (
        f"{tracks['track_id'][linked].nunique():,} trajectories hold {(linked & ~bridged).sum():,} of "
        f"{(~bridged).sum():,} detections, with {bridged.sum():,} points bridged"
    )
    if MOTION in tracks and tracks[MOTION].isin(["rest", "creep"]).any():
        classes = tracks[MOTION].iloc[runs(tracks["track_id"].to_numpy())[0]].value_counts()
        counts += ". Of the trajectories, {:,} rest, {:,} creep and {:,} hop".format(
            *(classes.get(name, 0) for name in CLASSES)
        )
    notes = [note.rstrip(".") for note in Recording.of(tracks).notes if note in (NO_MOTION, UNTIMED_PAIRS)]
    return ". ".join([counts, *notes])
