"""Training again after each click, for the Train SVM widget's preview."""

import threading
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np
from napari.layers import Layer

from napari_saltation.core.errors import InputError
from napari_saltation.core.progress import Progress
from napari_saltation.grains.settings import TrainSettings
from napari_saltation.gui.widgets.grains.detector import Job

if TYPE_CHECKING:
    from napari_saltation.grains.detection.detector import Detector, FrameView
    from napari_saltation.grains.model import Model
    from napari_saltation.grains.training.train import Trainer, Training


@dataclass(frozen=True)
class Clicks:
    """What the user has marked, gathered on the GUI thread."""

    grains: np.ndarray
    not_grains: np.ndarray | None
    training: TrainSettings

    @property
    def key(self) -> tuple[Any, ...]:
        return self.grains.tobytes(), b"" if self.not_grains is None else self.not_grains.tobytes(), self.training


class LiveTrainer:
    """Keeps one movie's candidates between clicks, and the model between frames."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._source: tuple[Job, int, Trainer] | None = None
        self._last: tuple[Any, Training] | None = None

    def train(self, job: Job, detector: "Detector", clicks: Clicks, progress: Progress) -> "Training":
        from napari_saltation.grains.training.train import Trainer

        with self._lock:
            checksum, source = job.movie.checksum(job.movie.data.shape[0] // 2), self._source
            same = source and source[0].movie.is_same(job.movie) and source[0].settings == job.settings
            if not (source and same and source[1] == checksum):
                source = self._source = job, checksum, Trainer(job.movie.data, detector)
                self._last = None
            if not (last := self._last) or last[0] != clicks.key:
                trained = source[2].train(clicks.grains, clicks.not_grains, clicks.training, progress, examine=False)
                last = self._last = clicks.key, trained
            return last[1]

    def forget(self, layer: Layer) -> None:
        """Let a closed movie's memory go."""
        if self._source and self._source[0].movie.layer is layer:
            self._source = self._last = None


class LiveJob(Job):
    """Its preview is with a model of the clicks so far, or else untrained, with the `obstacle` to training."""

    def __init__(self, job: Job, trainer: LiveTrainer, clicks: Clicks | None, obstacle: str = "") -> None:
        super().__init__(job.movie, job.settings, None, job.frame, job.last)
        self._trainer, self._clicks, self.obstacle = trainer, clicks, obstacle
        self.learned: Model | None = None

    def preview(self, progress: Progress) -> "tuple[Detector, FrameView]":
        import_module("napari_saltation.grains.training.train")  # This is slow, so it is done before the first click.
        detector, view = super().preview(progress)
        if self._clicks:
            try:
                trained = self._trainer.train(self, detector, self._clicks, progress)
                view, self.learned = trained.detector.inspect(self.frame), trained.model
            except InputError as error:
                self.obstacle = str(error)
        return detector, view
