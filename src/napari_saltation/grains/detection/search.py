"""Search some frames of one block: find their candidates, measure them, and say which stage rejects each."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from napari_saltation.core.frame_times import TIME
from napari_saltation.grains.detection import features
from napari_saltation.grains.detection.background import Background
from napari_saltation.grains.detection.cropped_movie import CroppedMovie
from napari_saltation.grains.detection.finder import Finder
from napari_saltation.grains.detection.grey import grey_of
from napari_saltation.grains.detection.mog2 import Mog2Block
from napari_saltation.grains.detection.outlines import RESOLVED_PX, fit_outlines
from napari_saltation.grains.detection.scene import Scene
from napari_saltation.grains.detection.screening import in_view, is_dust
from napari_saltation.grains.model import Model
from napari_saltation.grains.rings import RINGS, measure_rings
from napari_saltation.grains.settings import DetectSettings

STAGES = ("", "dust", "svm", "statistics")
"""The values of `rejected_by`: kept, or the stage that rejected the candidate."""
KEPT, _OUT_OF_VIEW = 0, -1


class Found(NamedTuple):
    """Every candidate of some frames."""

    columns: dict[str, np.ndarray]
    stage: np.ndarray
    """The first of `STAGES` that rejects each."""
    odd_frames: list[int]
    """Those that turned out not to show the experiment."""

    def table(self, keep_rejected: bool) -> pd.DataFrame:
        shown = np.flatnonzero(self.stage != _OUT_OF_VIEW if keep_rejected else self.stage == KEPT)
        table = pd.DataFrame({name: values[shown] for name, values in self.columns.items()}, copy=False)
        if keep_rejected:
            return table.assign(rejected_by=pd.Categorical.from_codes(self.stage[shown], STAGES))
        return table


@dataclass(frozen=True)
class Search:
    """All that is needed to search one block. Its finder reuses its images, so each thread needs its own."""

    cropped: CroppedMovie
    block: range
    scene: Scene
    background: Background
    settings: DetectSettings
    model: Model | None
    mog2: Mog2Block | None
    with_rings: bool

    @cached_property
    def finder(self) -> Finder:
        """After `find`, it still holds the last frame."""
        return Finder(self.scene, self.background, self.settings, self.block)

    def find(self, frames: Sequence[int]) -> Found:
        cropped = self.cropped
        resolved = self.scene.grain_size >= RESOLVED_PX and self.settings.split_touching
        found, outlines, glimpses, done = [], [], [], 0
        rings: list[np.ndarray] = []
        for raw in cropped.raw_runs(frames):
            numbers = frames[done : (done := done + len(raw))]
            run = cropped.cleaned(raw, numbers)
            foregrounds = self.mog2.foregrounds(numbers) if self.mog2 else None
            if self.with_rings:
                found.append(self._find_with_rings(run, foregrounds, rings))
            else:
                found.append(self.finder.find(run, foregrounds))
            glimpses.append(cropped.overview.pixels_of(raw))
            if resolved and not self.scene.angular:
                outlines += self._recentre(run, *found[-1])
        counts, rows = map(np.concatenate, zip(*found, strict=True))
        columns = features.as_columns(np.repeat(frames, counts), rows, self.scene)
        if rings:
            columns |= zip(RINGS, np.concatenate(rings).T, strict=True)
        stage = self._judge(rows, columns)
        if resolved and self.scene.angular:
            columns["diameter_px"] = 2 * np.sqrt(columns["area_px2"] / np.float32(np.pi))
        elif resolved:
            columns["diameter_px"], repeats = map(np.concatenate, zip(*outlines, strict=True))
            stage[repeats] = _OUT_OF_VIEW
        odd = ~cropped.overview.shows_experiment(frames, np.concatenate(glimpses))
        stage[np.repeat(odd | cropped.overview.skips(np.asarray(frames)), counts)] = _OUT_OF_VIEW
        return Found(columns | self._in_the_movie(columns, frames, counts), stage, np.compress(odd, frames).tolist())

    def _find_with_rings(
        self, run: np.ndarray, foregrounds: np.ndarray | None, rings: list[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `Finder.find`, but a frame at a time, so that each one's signal can add to `rings`."""
        found = []
        for at in range(len(run)):
            _, rows = self.finder.find(run[at : at + 1], None if foregrounds is None else foregrounds[at : at + 1])
            places, peaks = rows[:, : features.X + 1], rows[:, features.CONTRAST]
            rings.append(measure_rings(self.finder.last.signal, places, peaks, self.scene.signal_width))
            found.append(rows)
        return np.array([len(rows) for rows in found]), np.concatenate(found)

    def _recentre(self, run: np.ndarray, counts: np.ndarray, rows: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """Move the rows to the centres of their outlines. Give each frame's diameters, and which rows are repeats."""
        outlines = []
        for pixels, own in zip(run, np.split(rows[:, : features.X + 1], np.cumsum(counts)[:-1]), strict=True):
            own[:], diameters, repeats = fit_outlines(grey_of(pixels, self.scene.weights), own, self.scene.grain_size)
            outlines.append((diameters.astype(np.float32), repeats))
        return outlines

    def _judge(self, rows: np.ndarray, columns: dict[str, np.ndarray]) -> np.ndarray:
        """For each candidate, the first stage that rejects it."""
        verdicts = {
            _OUT_OF_VIEW: ~in_view(rows, columns["frame"], self.scene, whole_blobs=not self.settings.split_touching)
        }
        if self.settings.reject_dust:
            verdicts[STAGES.index("dust")] = is_dust(rows, self.scene)
        if self.model:
            verdicts[STAGES.index("svm")] = ~self.model.passes_svm(columns)
            verdicts[STAGES.index("statistics")] = ~self.model.passes_statistics(columns)
        return np.select(list(verdicts.values()), list(verdicts), KEPT)

    def _in_the_movie(
        self, columns: dict[str, np.ndarray], frames: Sequence[int], counts: np.ndarray
    ) -> dict[str, np.ndarray]:
        """The candidates' places in the movie's own pixels, with their frames' shake and time."""
        cropped, placed, shifts = self.cropped, {}, np.zeros((2, 1))
        if cropped.landmarks:
            shifts = np.repeat([cropped.shift_of(frame) for frame in frames], counts, axis=0).T
        for axis, corner, shift in zip("yx", (cropped.top, cropped.left), shifts, strict=True):
            placed[axis] = np.round(columns[axis] + (corner + shift), 4)  # further digits would only swell a CSV
            if cropped.landmarks:
                placed[f"shake_{axis}_px"] = shift
        if (times := getattr(cropped.movie, TIME, None)) is not None:
            placed[TIME] = times[columns["frame"]]
        return placed
