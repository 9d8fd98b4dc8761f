"""Link a recording of any length in bounded memory.

It is linked a piece at a time. The tracks that have ended are put aside, and the points of the others are linked again
with the next piece, so each track comes whole from one call of `link`.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import numpy as np
import pandas as pd

from napari_saltation.core.frame_times import TIME, FrameTimes
from napari_saltation.core.recording import Recording, without_recording
from napari_saltation.core.tracks import runs
from napari_saltation.grains.linking.link import CHECKED_POINTS, RUN_UP_FRAMES, link
from napari_saltation.grains.linking.points import arrange, searching_order
from napari_saltation.grains.linking.repeats import retimed_for_repeats
from napari_saltation.grains.linking.settings import LinkSettings
from napari_saltation.grains.linking.turns import find_turns, with_refined_bed
from napari_saltation.grains.refit.merging import CROWDED, REFITTED

PIECE_POINTS = 500_000
"""With pieces this large, the memory of `saltation track` peaks near 1.2 GB."""

Shelf = Callable[[pd.DataFrame], Callable[[], pd.DataFrame]]
"""Puts a table aside, and returns the function that fetches it."""


def _in_memory(table: pd.DataFrame) -> Callable[[], pd.DataFrame]:
    return [table].pop


def link_in_pieces(
    blocks: Iterable[pd.DataFrame],
    recorded: Callable[[], Recording],
    settings: LinkSettings,
    threads: int | None,
    shelve: Shelf = _in_memory,
) -> tuple[Recording, Iterator[pd.DataFrame]]:
    """The recording of the tracks, and their table in parts.

    `blocks` are the points, in order of time. `recorded` gives their recording, which is whole only after the last.
    """
    notes: dict[str, None] = {}
    crowded_frames: list[int] = []

    def unmarked(block: pd.DataFrame) -> pd.DataFrame:
        if block[CROWDED].any():
            crowded_frames.extend(block["frame"].unique())
        return block.drop(columns=CROWDED)

    def linked(points: pd.DataFrame) -> tuple[Recording, pd.DataFrame]:
        points[REFITTED] = points[REFITTED].astype(np.float32)  # With gaps in it, a bool column would hold objects.
        tracks = link(points, recording=(given := recorded()), settings=settings, threads=threads)
        notes.update(dict.fromkeys(note for note in Recording.of(tracks).notes if note not in given.notes))
        tracks[REFITTED] = tracks[REFITTED] == 1
        return Recording.of(tracks), without_recording(tracks)

    trajectories: list[Callable[[], pd.DataFrame]] = []
    unfinished: list[pd.DataFrame] = []
    strays, turns, clock = [], [], _Clock()
    flown = np.empty((0, 3))

    def link_piece(piece: list[pd.DataFrame], is_last: bool) -> Recording:
        nonlocal unfinished, flown
        points = _joined(piece)
        clock.stamp(points)
        first_frame, last_frame, types = points["frame"].min(), points["frame"].max(), points.dtypes.to_dict()
        points = pd.concat([*unfinished, points], ignore_index=True)
        of_piece, tracks = linked(points)
        del points
        horizon = np.inf if is_last else last_frame - settings.longest_gap - RUN_UP_FRAMES
        goes_on = _goes_on(tracks, first_frame, horizon)
        unfinished = [tracks.loc[goes_on & ~tracks["bridged"], list(types)].astype(types)]
        finished = tracks[~goes_on & tracks["in_trajectory"]]
        trajectories.append(shelve(finished))
        strays.append(shelve(tracks[~goes_on & ~tracks["in_trajectory"]]))
        turns.append(find_turns(finished, recorded()))
        if len(trajectories) == 1 or len(finished) > CHECKED_POINTS:
            flown = finished[["frame", "y", "x"]].to_numpy()[:: len(finished) // CHECKED_POINTS + 1]
        return of_piece

    # Much of linking runs on one core, so the next piece is detected meanwhile.
    with ThreadPoolExecutor(1) as linker:
        linking = None
        for piece, is_last in _pieces(map(unmarked, blocks)):
            if linking:
                linking.result()
            elif is_last:
                whole, tracks = linked(_joined(piece))
                return _noting_crowds(whole, crowded_frames), iter([tracks])
            linking = linker.submit(link_piece, piece, is_last)
            if threads == 1 or is_last:
                of_piece = linking.result()
    recording = recorded()
    # Each piece moved the bed to where its own grains turned. The table's bed is from all of them.
    whole = of_piece.updated(bed=recording.bed, scene=recording.scene) if settings.bed == "auto" else of_piece
    whole = with_refined_bed(
        whole.with_details(notes=[*recording.notes, *notes]) if notes else whole, pd.concat(turns), flown
    )
    whole = _noting_crowds(whole, crowded_frames)
    return whole, _numbered((fetch() for fetch in chain(trajectories, strays)), clock.times)


def _noting_crowds(recording: Recording, frames: list[int]) -> Recording:
    if not frames:
        return recording
    note = (
        f"In {len(frames):,} frames from {frames[0]} to {frames[-1]} the grains are crowded, and the lone ones were "
        "too few or too irregular to learn their look from. Overlaps were not refitted there, so counts are too low."
    )
    return recording.with_details(notes=[*recording.notes, note])


def _pieces(blocks: Iterable[pd.DataFrame]) -> Iterator[tuple[list[pd.DataFrame], bool]]:
    """The blocks of each piece, and whether it is the last."""
    waiting: list[pd.DataFrame] = []
    count = 0
    for block in blocks:
        if count >= PIECE_POINTS and len(block):
            yield waiting, False
            waiting, count = [], 0
        waiting.append(block)
        count += len(block)
    yield waiting, True


def _joined(blocks: list[pd.DataFrame]) -> pd.DataFrame:
    """It empties the list, so that the points are not held twice."""
    piece = pd.concat(blocks, ignore_index=True)
    blocks.clear()
    return piece


def _goes_on(tracks: pd.DataFrame, first_frame: int, horizon: float) -> np.ndarray:
    """Which rows are of a track that reaches past the horizon, and so may not have ended."""
    frame, (first, stop) = tracks["frame"].to_numpy(), runs(tracks["track_id"].to_numpy())
    goes_on = frame[stop - 1] > horizon
    if (stop - first)[goes_on].sum() > PIECE_POINTS // 2:  # Grains at rest must not pile up, so the oldest are cut.
        goes_on &= frame[first] >= first_frame
    return np.repeat(goes_on, stop - first)


class _Clock:
    """The frames' times. `link` finds repeated frames by itself, but would count time afresh in each piece."""

    def __init__(self) -> None:
        self.times = FrameTimes(np.empty(0, np.int64), np.empty(0))
        self._lag = 0.0
        self._last_frame: list[pd.DataFrame] = []  # The next piece may begin with a repeat of it.

    def stamp(self, points: pd.DataFrame) -> None:
        """Give the next piece its times, unless all so far are even."""
        seen = pd.concat([*self._last_frame, points.filter(["frame", "y", "x", TIME])], ignore_index=True)
        frame, y, x = (seen[name].to_numpy() for name in ("frame", "y", "x"))
        self._last_frame = [seen[frame == frame[-1]]]
        times = given = FrameTimes.of_table(seen)
        if not len(given.repeats):
            rows = searching_order(frame, y, x)
            arranged = arrange(frame[rows], given.at(frame[rows]), y[rows], x[rows], np.ones(len(rows)))
            times = retimed_for_repeats(arranged) or given
        if times.is_even and self.times.is_even:
            return
        frames = np.setdiff1d(frame, self.times.frames)
        self.times = FrameTimes(np.r_[self.times.frames, frames], np.r_[self.times.times, times.at(frames) - self._lag])
        self._lag += float(given.at(frames[-1]) - times.at(frames[-1]))
        self.times.stamp(points)


def _numbered(parts: Iterable[pd.DataFrame], times: FrameTimes) -> Iterator[pd.DataFrame]:
    """The parts with their tracks numbered on from one to the next, and with the same columns."""
    count, columns = 0, None
    for part in parts:
        first, stop = runs(part["track_id"].to_numpy())
        part["track_id"] = np.repeat(count + np.arange(len(first)), stop - first)
        count += len(first)
        if not times.is_even:
            part = part[~(part["bridged"] & part["frame"].isin(times.repeats))]
            part = part.assign(**{TIME: times.at(part["frame"])})
        columns = part.columns if columns is None else columns
        yield part.reindex(columns=columns)
