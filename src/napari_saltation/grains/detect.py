"""Detect the grains of a movie, block by block."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from napari_saltation.errors import InputError
from napari_saltation.grains.detection import features
from napari_saltation.grains.detection.background import Background, fit_background
from napari_saltation.grains.detection.finder import Finder
from napari_saltation.grains.detection.kernels import for_concentration
from napari_saltation.grains.detection.mog2 import Mog2Block, levels_of
from napari_saltation.grains.detection.scene import Scene
from napari_saltation.grains.detection.screening import in_view, is_dust
from napari_saltation.grains.detection.source import Source
from napari_saltation.grains.detection.survey import SURVEYED, survey
from napari_saltation.grains.model import Footage, Model
from napari_saltation.grains.settings import DetectSettings
from napari_saltation.io.frame_times import TIME
from napari_saltation.io.frames import MovieLike
from napari_saltation.parallel import cores, in_threads
from napari_saltation.progress import Progress, silent

STAGES = ("", "dust", "svm", "statistics")
"""The values of `rejected_by`: kept, or the stage that rejected the candidate."""
_KEPT, _OUT_OF_VIEW = 0, -1

_SHORT_JOB = 64
_BYTES_A_PIXEL_AND_THREAD = 160
_MEMORY_FOR_THREADS = 1 << 30


def detect(
    movie: MovieLike,
    model: Model | None = None,
    *,
    settings: DetectSettings | None = None,
    threads: int | None = None,
    keep_rejected: bool = False,
    progress: Progress = silent,
    **changes: Any,
) -> pd.DataFrame:
    """One row per grain and frame: its sub-pixel position, size, shape, brightness and colour.

    `movie` is (T, Y, X) or (T, Y, X, 3), of any dtype. A `model` from `train` keeps only what looks like
    the clicked grains. Any field of `DetectSettings` can be given by name, as in `polarity="dark"`.
    With `keep_rejected`, every candidate is listed, and `rejected_by` names the stage that dropped it.
    """
    settings = DetectSettings.of(settings or (model.settings if model else None), **changes)
    return Detector(movie, settings, model, progress).run(threads, keep_rejected, progress)


@dataclass(frozen=True)
class FrameView:
    """One frame's candidates, and each stage's image of it."""

    grains: pd.DataFrame
    background: np.ndarray
    foreground: np.ndarray
    mask: np.ndarray
    labels: np.ndarray


class Detector:
    """A surveyed movie, of which any frame or block can be detected, on any thread or machine."""

    def __init__(
        self,
        movie: MovieLike,
        settings: DetectSettings,
        model: Model | None = None,
        progress: Progress = silent,
    ) -> None:
        self._source = Source(movie, settings)
        progress("Measuring the movie", 0, 0)
        self._scene, self._surveyed_block, self._surveyed_background = survey(self._source, settings)
        self._levels = levels_of(self._source, self._surveyed_block) if settings.method == "mog2" else (0.0, 255.0)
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
        start, stop = settings.frames or (0, self._source.length)
        if start >= self._source.length:
            raise InputError(f"The frame range starts at {start}, past the movie's {self._source.length} frames.")
        if model:
            model.check(self.footage, settings)
        self.settings, self.model, self._frames = settings, None, range(start, min(stop, self._source.length))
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
            return Detector(self._source.movie, settings, model)
        other = copy.copy(self)
        other._background, other._mog2 = self._background, self._mog2
        other._configure(settings, model)
        return other

    @property
    def scene(self) -> Scene:
        """What was measured or given, in the movie's coordinates."""
        bed = self._scene.bed
        return replace(self._scene, bed=bed and bed.moved(self._source.top, self._source.left))

    @property
    def footage(self) -> Footage:
        scene, dtype = self._scene, np.dtype(self._source.movie.dtype)
        depth = "floating-point" if dtype.kind == "f" else f"{8 * dtype.itemsize}-bit"
        return Footage(colour=len(scene.mix) == 3, depth=depth, polarity=scene.polarity)

    @property
    def attrs(self) -> dict[str, Any]:
        """What a result records of its making."""
        movie, scene = self._source.movie, self.scene
        attrs: dict[str, Any] = {
            "settings": {"detect": self.settings.model_dump(mode="json")},
            "scene": scene.summary(),
            "bed": list(scene.bed.line) if scene.bed else None,
            "movie": dict(zip(("frames", "height", "width"), map(int, movie.shape), strict=False)),
        }
        if calibration := getattr(movie, "calibration", None):
            attrs["calibration"] = calibration.model_dump(mode="json")
        if self.model:
            attrs["model"] = self.model.fingerprint
        return attrs

    @property
    def blocks(self) -> list[range]:
        return [range(frames[0], frames[-1] + 1) for frames in self._by_block(self._frames)]

    def _by_block(self, frames: Iterable[int]) -> list[list[int]]:
        return [list(group) for _, group in groupby(frames, lambda frame: frame // self._source.block_length)]

    def run(
        self,
        threads: int | None = None,
        keep_rejected: bool = False,
        progress: Progress = silent,
        frames: Iterable[int] | None = None,
    ) -> pd.DataFrame:
        """The grains of these frames, or else of the settings' range."""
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
        grains = pd.concat(tables, ignore_index=True)
        grains.attrs = self.attrs
        return grains

    @property
    def threads(self) -> int:
        """Every core, unless the frames are so large that this would take too much memory."""
        each = _BYTES_A_PIXEL_AND_THREAD * math.prod(self._source.shape)
        return min(cores(), max(_MEMORY_FOR_THREADS // each, 2))

    def block(self, frames: Sequence[int], keep_rejected: bool = False) -> pd.DataFrame:
        """The grains of some frames of one block."""
        columns, stage, _ = self._find(frames)
        return _table(columns, stage, keep_rejected)

    def inspect(self, frame: int) -> FrameView:
        if not 0 <= frame < self._source.length:
            raise InputError(f"There is no frame {frame}: the movie has {self._source.length}.")
        columns, stage, finder = self._find([frame])
        block, weights = self._source.block_of(frame), self._scene.weights
        if mog2 := self._mog2_of(block):
            background = mog2.background(frame, np.abs(weights))
        else:
            background = self._background(block).mean * np.sign(weights.sum())
        images = (background, *finder.foreground_and_mask(), finder.labels(stage == _KEPT))
        return FrameView(_table(columns, stage, keep_rejected=True), *map(self._source.uncropped, images))

    def _fit_background(self, block: range) -> Background:
        if self._source.sample_of(block) == self._source.sample_of(self._surveyed_block):
            return self._surveyed_background
        return fit_background(self._source.sample_frames(block), self._scene.weights)

    def _run_mog2(self, block: range, settings: DetectSettings) -> Mog2Block:
        return Mog2Block(self._source, block, settings, self._levels)

    def _mog2_of(self, block: range) -> Mog2Block | None:
        if self.settings.method != "mog2":
            return None
        return self._mog2(block, DetectSettings(history=self.settings.history, threshold=self.settings.threshold))

    def _find(self, frames: Sequence[int]) -> tuple[dict[str, np.ndarray], np.ndarray, Finder]:
        """Every candidate's columns and stage, and the finder, which still holds the last frame."""
        block = self._source.block_of(frames[0])
        finder, mog2 = Finder(self._scene, self._background(block), self.used), self._mog2_of(block)
        found, done = [], 0
        for run in self._source.runs(frames):
            found.append(finder.find(run, mog2.foregrounds(frames[done : done + len(run)]) if mog2 else None))
            done += len(run)
        counts, rows = map(np.concatenate, zip(*found, strict=True))
        columns = features.as_columns(np.repeat(frames, counts), rows, self._scene)
        for axis, corner in (("y", self._source.top), ("x", self._source.left)):
            columns[axis] = np.round(columns[axis] + corner, 4)  # further digits would only swell a CSV
        if (times := getattr(self._source.movie, TIME, None)) is not None:
            columns[TIME] = times[columns["frame"]]
        return columns, self._judge(rows, columns), finder

    def _judge(self, rows: np.ndarray, columns: dict[str, np.ndarray]) -> np.ndarray:
        """For each candidate, the first stage that rejects it."""
        verdicts = {_OUT_OF_VIEW: ~in_view(rows, self._scene, whole_blobs=not self.settings.split_touching)}
        if self.settings.reject_dust:
            verdicts[STAGES.index("dust")] = is_dust(rows, self._scene)
        if self.model:
            verdicts[STAGES.index("svm")] = ~self.model.passes_svm(columns)
            verdicts[STAGES.index("statistics")] = ~self.model.passes_statistics(columns)
        return np.select(list(verdicts.values()), list(verdicts), _KEPT)


def _table(columns: dict[str, np.ndarray], stage: np.ndarray, keep_rejected: bool) -> pd.DataFrame:
    shown = np.flatnonzero(stage != _OUT_OF_VIEW if keep_rejected else stage == _KEPT)
    table = pd.DataFrame({name: values[shown] for name, values in columns.items()}, copy=False)
    return table.assign(rejected_by=pd.Categorical.from_codes(stage[shown], STAGES)) if keep_rejected else table
