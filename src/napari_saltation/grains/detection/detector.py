"""Detect the grains of a movie, block by block."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from functools import lru_cache
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from napari_saltation.core.calibration import calibration_of
from napari_saltation.core.errors import InputError
from napari_saltation.core.frames import MovieLike
from napari_saltation.core.parallel import cores, in_threads
from napari_saltation.core.progress import Progress, silent
from napari_saltation.core.recording import Recording
from napari_saltation.grains.detection.background import Background, fit_background
from napari_saltation.grains.detection.cropped_movie import CroppedMovie
from napari_saltation.grains.detection.images import (
    FrameExcess,
    FrameSignal,
    FrameView,
    excesses_of,
    signals_of,
    view_of,
)
from napari_saltation.grains.detection.kernels import for_concentration
from napari_saltation.grains.detection.mog2 import Mog2Block, levels_of
from napari_saltation.grains.detection.outlines import RESOLVED_PX
from napari_saltation.grains.detection.scene import Scene
from napari_saltation.grains.detection.search import Found, Search
from napari_saltation.grains.detection.survey import SURVEYED, survey
from napari_saltation.grains.model import Footage, Model
from napari_saltation.grains.settings import DetectSettings

_SHORT_JOB = 64
_BYTES_A_PIXEL_AND_THREAD = 160
_MEMORY_FOR_THREADS = 1 << 30


def detect(
    movie: MovieLike,
    model: Model | None = None,
    *,
    settings: DetectSettings | None = None,
    fps: float | None = None,
    pixel_size: Any = None,
    frame_interval: float | None = None,
    threads: int | None = None,
    keep_rejected: bool = False,
    progress: Progress = silent,
    **changes: Any,
) -> pd.DataFrame:
    """Find the moving grains in every frame.

    Parameters
    ----------
    movie : Movie or array_like
        (T, Y, X) or (T, Y, X, 3), of any dtype.
    model : Model, optional
        From `train`. It keeps only what looks like the clicked grains, and brings its own settings.
    settings : DetectSettings, optional
    fps, pixel_size, frame_interval : optional
        As for `open_movie`. They are recorded with the table, for the later steps.
    threads : int, optional
        How many cores to use. The default is all of them.
    keep_rejected : bool, optional
        List every candidate, with the stage that dropped it in `rejected_by`.
    progress : callable, optional
    **changes
        Any field of `DetectSettings`, as in ``polarity="dark"``.

    Returns
    -------
    DataFrame
        A row for each grain and frame, with its sub-pixel position, size, shape, brightness and colour.

    Examples
    --------
    >>> grains = ns.detect(sand_movie(), frames=(0, 10))
    >>> grains.frame.nunique()
    10
    """
    settings = DetectSettings.of(settings or (model.settings if model else None), **changes)
    given = calibration_of(None, fps, pixel_size, frame_interval)
    grains = Detector(movie, settings, model, progress).run(threads, keep_rejected, progress)
    recording = Recording.of(grains)
    return recording.updated(calibration=given.over(recording.calibration)).attach(grains)


class Detector:
    """A movie whose scene has been measured, so that any of its frames can be detected on any thread or machine.

    Parameters
    ----------
    movie : Movie or array_like
        (T, Y, X) or (T, Y, X, 3).
    settings : DetectSettings
    model : Model, optional
    progress : callable, optional

    Examples
    --------
    >>> detector = ns.Detector(sand_movie(), ns.DetectSettings())
    >>> detector.scene.polarity
    'bright'
    >>> (view,) = detector.signals([50])
    >>> bool((view.signal / view.noise).max() > 10)
    True
    """

    def __init__(
        self,
        movie: MovieLike,
        settings: DetectSettings,
        model: Model | None = None,
        progress: Progress = silent,
    ) -> None:
        self._cropped = CroppedMovie(movie, settings)
        progress("Measuring the movie", 0, 0)
        self._scene, self._surveyed_block, self._surveyed_background = survey(self._cropped, settings)
        self._levels = levels_of(self._cropped, self._surveyed_block) if settings.method == "mog2" else (0.0, 255.0)
        self._odd_frames: set[int] = set()
        self._is_holding = False
        self.forget()
        self._configure(settings, model)

    def forget(self) -> None:
        """Drop the cached backgrounds."""
        self._background = lru_cache(4)(self._fit_background)
        self._mog2 = lru_cache(2)(self._run_mog2)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_background", "_mog2")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.forget()

    def _configure(self, settings: DetectSettings, model: Model | None) -> None:
        start, stop = settings.frames or (0, self._cropped.length)
        if start >= self._cropped.length:
            raise InputError(f"The frame range starts at {start}, past the movie's {self._cropped.length} frames.")
        if model:
            model.check(self.footage, settings)
        self.settings, self.model, self._frames = settings, None, range(start, min(stop, self._cropped.length))
        self._measures_rings = bool(model and model.uses_rings)
        self.used = settings
        """The settings with the kernel that was chosen, if that is by concentration."""
        if settings.kernel_by_concentration:
            frames = self._surveyed_block[:: len(self._surveyed_block) // 16 + 1]
            self.used = for_concentration(settings, np.inf)
            self.used = for_concentration(settings, len(self.block(frames)) / len(frames))
        self.model = model

    def retuned(self, settings: DetectSettings, model: Model | None = None) -> Detector:
        """A detector with other settings, which shares what has been measured wherever that still holds."""
        if any(getattr(settings, name) != getattr(self.settings, name) for name in SURVEYED):
            return Detector(self._cropped.movie, settings, model)
        other = copy.copy(self)
        other._background, other._mog2 = self._background, self._mog2
        other._configure(settings, model)
        return other

    def with_rings(self) -> Detector:
        """This detector, measuring the light round each candidate as well, as it does for a model that needs that."""
        other = self.retuned(self.settings, self.model)
        other._measures_rings = True
        return other

    @contextmanager
    def holding(self, block: range) -> Iterator[Detector]:
        """This detector with a block's frames in memory, for work that goes through them more than once."""
        other = copy.copy(self)
        other._cropped, other._is_holding = self._cropped.holding(block), True
        try:
            yield other
        finally:
            del other._cropped  # The detector's caches refer to it, so it would keep the frames until a collection.

    @property
    def scene(self) -> Scene:
        """What was measured or given, in the movie's coordinates."""
        bed, top, left = self._scene.bed, self._cropped.top, self._cropped.left
        covered = tuple((y0 + top, x0 + left, y1 + top, x1 + left) for y0, x0, y1, x1 in self._scene.covered)
        return replace(self._scene, bed=bed and bed.moved(top, left), covered=covered)

    @property
    def footage(self) -> Footage:
        scene, dtype = self._scene, np.dtype(self._cropped.movie.dtype)
        depth = "floating-point" if dtype.kind == "f" else f"{8 * dtype.itemsize}-bit"
        return Footage(colour=len(scene.mix) == 3, depth=depth, polarity=scene.polarity)

    @property
    def recording(self) -> Recording:
        """What the grains' table records of the movie and of its making.

        A lone frame that cannot be searched, in the middle of the movie, is known only once its block has been run.
        """
        scene, summary = self.scene, self.scene.summary()
        if scene.bed and self.settings.bed == "auto":
            summary["found_bed"] = list(scene.bed.line)
        recording = Recording.of_movie(self._cropped.movie).with_settings("detect", self.settings)
        recording = recording.updated(
            frames=self.settings.frames,
            region=self.settings.region,
            bed=scene.bed,
            scene=summary,
            skipped=self._skipped(),
            covered=scene.covered,
        )
        if notes := _notes(recording, shaking=self._cropped.landmarks is not None):
            recording = recording.with_details(notes=notes)
        return recording.with_details(model=self.model.fingerprint) if self.model else recording

    def leave_out(self, skipped: Iterable[tuple[int, int]]) -> None:
        """Record these stretches of frames as not searched, as a copy of this detector found elsewhere."""
        self._odd_frames.update(frame for first, stop in skipped for frame in range(first, stop))

    def _skipped(self) -> list[list[int]]:
        skipped = np.zeros(self._cropped.length + 1, bool)
        for first, stop in self._cropped.overview.skipped:
            skipped[first:stop] = True
        skipped[list(self._odd_frames)] = True
        skipped[: self._frames.start] = skipped[self._frames.stop :] = False
        return np.flatnonzero(np.diff(skipped, prepend=False)).reshape(-1, 2).tolist()

    @property
    def blocks(self) -> list[range]:
        return [range(frames[0], frames[-1] + 1) for frames in self._by_block(self._frames)]

    def _by_block(self, frames: Iterable[int]) -> list[list[int]]:
        return [list(group) for _, group in groupby(frames, lambda frame: frame // self._cropped.block_length)]

    def run(
        self,
        threads: int | None = None,
        keep_rejected: bool = False,
        progress: Progress = silent,
        frames: Iterable[int] | None = None,
    ) -> pd.DataFrame:
        """Detect many frames, on several threads.

        Parameters
        ----------
        threads, keep_rejected, progress
            As for `detect`.
        frames : iterable of int, optional
            The frames to detect. The default is the settings' range.

        Returns
        -------
        DataFrame
            The table of `detect`.
        """
        threads = threads or self.threads
        jobs = self._by_block(self._frames if frames is None else sorted({int(frame) for frame in frames}))
        if self.settings.method == "mixture" and len(jobs) < 2 * threads:  # too few blocks to keep every core busy
            jobs = [job[start : start + _SHORT_JOB] for job in jobs for start in range(0, len(job), _SHORT_JOB)]
        tables, done, total = [], 0, sum(map(len, jobs))
        progress("Detecting grains", done, total)
        results = in_threads(lambda job: self.block(job, keep_rejected), jobs, threads)
        with closing(results):
            for job, table in zip(jobs, results, strict=True):
                tables.append(table)
                progress("Detecting grains", done := done + len(job), total)
        return self.recording.attach(pd.concat(tables, ignore_index=True))

    @property
    def threads(self) -> int:
        """Every core, unless their frames and images would take too much memory."""
        each = _BYTES_A_PIXEL_AND_THREAD * math.prod(self._cropped.shape) + self._cropped.bytes_held
        return min(cores(), max(_MEMORY_FOR_THREADS // each, 2))

    def block(self, frames: Sequence[int], keep_rejected: bool = False) -> pd.DataFrame:
        """The grains of some frames of one block."""
        block = self._cropped.block_of(frames[0])
        holds = len(frames) == len(block) and not self._is_holding
        with self.holding(block) if holds else nullcontext(self) as detector:
            return self._find(detector.search_of(frames[0]), frames).table(keep_rejected)

    def signals(self, frames: Iterable[int]) -> Iterator[FrameSignal]:
        """Give the images in which grains are sought, without seeking any.

        Parameters
        ----------
        frames : iterable of int

        Yields
        ------
        FrameSignal
            The `frame`, its `signal` and its `noise`, in order of time. Both images have the movie's size. Outside
            the region the signal is zero and the noise is infinite.
        """
        for wanted in self._by_block(sorted(map(self._checked, set(frames)))):
            yield from signals_of(self.search_of(wanted[0]), wanted)

    def excesses(self, frames: Iterable[int]) -> Iterator[FrameExcess]:
        """Give each frame less its background and flicker, with grains bright and nothing smoothed.

        Parameters
        ----------
        frames : iterable of int

        Yields
        ------
        FrameExcess
            The `frame`, its `excess`, the `noise` and its own `pixels`, in order of time. All have the movie's size,
            and lie as the frame does if the camera shook. The noise is infinite where no grains are sought.
        """
        for wanted in self._by_block(sorted(map(self._checked, set(frames)))):
            yield from excesses_of(self.search_of(wanted[0]), wanted)

    def _checked(self, frame: int) -> int:
        if not 0 <= frame < self._cropped.length:
            raise InputError(f"There is no frame {frame}: the movie has {self._cropped.length}.")
        return int(frame)

    def inspect(self, frame: int) -> FrameView:
        """Show what each stage makes of one frame.

        Parameters
        ----------
        frame : int

        Returns
        -------
        FrameView
            Every candidate as `grains`, and the images `background`, `foreground`, `mask` and `labels`.
        """
        search = self.search_of(self._checked(frame))
        return view_of(search, frame, self._find(search, [frame]))

    def search_of(self, frame: int) -> Search:
        """A search of the block that holds this frame."""
        block = self._cropped.block_of(frame)
        background, mog2 = self._background(block), self._mog2_of(block)
        return Search(self._cropped, block, self._scene, background, self.used, self.model, mog2, self._measures_rings)

    def _find(self, search: Search, frames: Sequence[int]) -> Found:
        found = search.find(frames)
        self._odd_frames.update(found.odd_frames)
        return found

    def _fit_background(self, block: range) -> Background:
        if self._cropped.sample_of(block) == self._cropped.sample_of(self._surveyed_block):
            return self._surveyed_background
        return fit_background(
            self._cropped.sample_frames(block), self._scene.weights, self._scene.grain_size >= RESOLVED_PX
        )

    def _run_mog2(self, block: range, settings: DetectSettings) -> Mog2Block:
        return Mog2Block(self._cropped, block, settings, self._levels)

    def _mog2_of(self, block: range) -> Mog2Block | None:
        if self.settings.method != "mog2":
            return None
        return self._mog2(block, DetectSettings(history=self.settings.history, threshold=self.settings.threshold))


def _notes(recording: Recording, shaking: bool) -> list[str]:
    notes = ["The camera shook. Each frame's shift is in shake_y_px and shake_x_px."] * shaking
    if skipped := recording.skipped:
        named = ", ".join(f"{first}–{stop - 1}" if stop - first > 1 else str(first) for first, stop in skipped[:5])
        more, plural = ", …" * (len(skipped) > 5), "s" * (not named.isdigit())
        notes.append(f"Left out as unlit or hidden, as by a ruler: frame{plural} {named}{more}.")
    for top, left, bottom, right in recording.covered:
        notes.append(f"A caption was left out: rows {top}–{bottom - 1}, columns {left}–{right - 1}.")
    return notes
