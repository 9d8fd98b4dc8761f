"""The Train SVM widget."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from napari.layers import Layer

from napari_saltation.core.errors import InputError
from napari_saltation.core.progress import Progress
from napari_saltation.grains.settings import DetectSettings, TrainSettings
from napari_saltation.gui.base.dialogs import ask_to_save
from napari_saltation.gui.base.panels import legend, note
from napari_saltation.gui.base.runner import Steps
from napari_saltation.gui.layers.roles import keeping_selection
from napari_saltation.gui.layers.tables import show_points, withdraw
from napari_saltation.gui.results.plots import PlotView
from napari_saltation.gui.widgets.grains.annotations import ANNOTATED, CLICKED, NOT_GRAINS, Annotations
from napari_saltation.gui.widgets.grains.detect import GRAINS
from napari_saltation.gui.widgets.grains.detector import Job, PreviewWidget, ring_size
from napari_saltation.gui.widgets.grains.live_training import Clicks, LiveJob, LiveTrainer
from napari_saltation.gui.widgets.grains.models import MODEL_FILES, use_model

if TYPE_CHECKING:
    from napari_saltation.grains.detection.detector import Detector, FrameView

SNAPPED, UNMATCHED = "snapped clicks", "unmatched clicks"
VERDICTS, LEAST_SURE = "kept and rejected (preview)", "least sure"
VERDICT_COLOURS = {"kept": "#ffffff", "rejected": "#ff5a5a"}
_DOUBT_COLOUR = "#ffd23f"
_DOUBTS_SHOWN = 12


class TrainWidget(PreviewWidget):
    purpose = "Click some grains in a few frames, and the detector will keep what looks like them."
    next_widget = "Detect grains"
    optional_widgets = ("Evaluate detector",)
    results_title = "Training"
    helper_roles = (SNAPPED, UNMATCHED, LEAST_SURE)
    mark_roles = (CLICKED, NOT_GRAINS, ANNOTATED)
    preview_roles = (VERDICTS,)

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.grains = Annotations(
            self,
            self.main,
            CLICKED,
            "Grains",
            "Points on grains. They need not be all the grains of a frame, nor exactly centred.",
            suggest=True,
            also=(ANNOTATED, GRAINS),
        )
        self.not_grains = Annotations(
            self, self.main, NOT_GRAINS, "Not grains", "Optional: points on detections that are not grains."
        )
        self.copy_button = self.main.add(self.grains.copy_button())
        self.main.add(self.preview_box).setText("Show what is kept, as I click")
        self.verdicts = self.main.add(note())
        self.main.add(legend("Rings", VERDICT_COLOURS | {"least sure": _DOUBT_COLOUR}))
        tooltip = "Ring the candidates that the SVM is least sure of, and go to the next. Marking those helps most."
        self.doubts_button = self.main.add(self.button("Show the least sure", self.show_least_sure, tooltip))
        self.train_button = self.button("Train", self.train, "Learn from the clicks, for Detect grains.", main=True)
        self.save_button = self.button("Save model…", self._save, "Save the model, to use on other movies.")
        self.main.add_row(self.train_button, self.save_button)
        self.add_settings(self.more, TrainSettings)
        self.add_settings(self.more, DetectSettings, "preset")
        self.report = self.last.add(note())
        self.plot = self.add_page(PlotView(self.runner, "Accepted ranges"))

        self._live = LiveTrainer()
        self.state.layer_removed.connect(self._forget_candidates)
        self.state.layer_edited.connect(self._on_click)
        for source in (self.grains.chooser, self.not_grains.chooser, self.state.settings(TrainSettings)):
            source.changed.connect(self.refresh)
        self.preview_box.toggled.connect(self.verdicts.setVisible)
        self.preview_box.setChecked(True)

    def _save(self) -> None:
        if (model := self.model.value) is None:
            raise InputError("There is no model to save. Click some grains, and press Train.")
        if path := ask_to_save(self, "model.json", MODEL_FILES):
            model.save(path)
            self.runner.say(f"Saved {path.name}.")

    def _forget_candidates(self, layer: Layer) -> None:
        self._live.forget(layer)

    def _on_click(self, layer: Layer) -> None:
        if layer is self.grains.layer or layer is self.not_grains.layer:
            self.refresh()

    def _clicks(self, job: Job) -> Clicks:
        points, not_grains = self.grains.points(job.movie), self.not_grains.points(job.movie)
        if points is None:
            raise InputError("No grains are marked yet. Press Mark, and click grains in a few frames.")
        if self.grains.layer is self.not_grains.layer:
            raise InputError("Grains and Not grains are the same layer. Choose another, or none, for one.")
        return Clicks(points, not_grains, self.state.settings(TrainSettings).value)

    def job(self) -> LiveJob:
        job = super().job()
        try:
            return LiveJob(job, self._live, self._clicks(job))
        except InputError as error:
            return LiveJob(job, self._live, None, str(error))

    def show_frame(self, job: Any, detector: "Detector", view: "FrameView") -> Iterator[None]:
        in_use = job.learned and self.model.value and job.learned.svms == self.model.value.svms
        advice = job.obstacle or ("" if in_use else "Press Train to use this model.")
        kept = view.grains["rejected_by"] == ""
        candidates = view.grains.assign(verdict=np.where(kept, "kept", "rejected"))
        style = {"size": ring_size(detector.scene.grain_size), "colours": ("verdict", VERDICT_COLOURS)}
        show_points(self.viewer, candidates, VERDICTS, job.movie.placement, **style)
        self.verdicts.setText(f"Frame {job.frame}: {kept.sum()} kept, {(~kept).sum()} rejected. {advice}".strip())
        yield

    def show_least_sure(self) -> None:
        job = self.job()
        clicks = self._clicks(job)

        def work(progress: Progress) -> tuple[Any, ...]:
            detector, _ = Job.preview(job, progress)
            return detector, self._live.train(job, detector, clicks, progress).least_sure(_DOUBTS_SHOWN)

        def done(result: tuple[Any, ...]) -> str:
            detector, doubts = result
            if doubts.empty:
                return "Every candidate in these frames is marked already."
            style = {"size": 1.8 * ring_size(detector.scene.grain_size), "border_color": _DOUBT_COLOUR}
            with keeping_selection(self.viewer):
                show_points(self.viewer, doubts, LEAST_SURE, job.movie.placement, **style)
            frames = np.unique(doubts["frame"])
            frame = frames[np.searchsorted(frames, job.frame, "right") % len(frames)]
            job.movie.placement.go_to(self.viewer, frame)
            return (
                f"The {len(doubts)} least sure have large yellow rings, {(doubts['frame'] == frame).sum()} of them in "
                f"frame {frame}. Mark each as a grain or not, and press again for the next."
            )

        self.runner.run(work, done, uses=[job.movie.layer, self.grains.layer, self.not_grains.layer])

    def train(self) -> None:
        job = self.job()
        clicks, kind = self._clicks(job), np.dtype(job.movie.data.dtype)
        white = np.iinfo(kind).max if kind.kind in "iu" else np.inf

        def work(progress: Progress) -> tuple[Any, ...]:
            from napari_saltation.grains.plots import plot_gates
            from napari_saltation.grains.training.train import Trainer

            trainer = Trainer(job.movie.data, detector := job.detector(progress))
            trained = trainer.train(clicks.grains, clicks.not_grains, clicks.training, progress)
            return trained, plot_gates(trained.model, white), detector

        def done(result: tuple[Any, ...]) -> Steps:
            trained, histograms, detector = result
            placement, size = job.movie.placement, ring_size(detector.scene.grain_size)
            self.show_measured(detector)
            use_model(self.state, f"trained on {job.movie.layer.name}", trained.model)
            self.report.setText(trained.model.summary())
            self.plot.display({"Accepted ranges": histograms})
            withdraw(self.viewer, LEAST_SURE, placement)
            yield
            with keeping_selection(self.viewer):
                show_points(self.viewer, trained.snapped, SNAPPED, placement, size=size, border_color="#3fd0ff")
            yield
            if trained.unmatched.empty:
                withdraw(self.viewer, UNMATCHED, placement)
                return "Trained. Detect grains now uses this model."
            style = {"symbol": "diamond", "size": 1.5 * size, "border_color": "#ff5a5a"}
            with keeping_selection(self.viewer):
                show_points(self.viewer, trained.unmatched, UNMATCHED, placement, **style)
            return (
                f"Trained. Detect grains now uses this model. {len(trained.unmatched)} of {len(clicks.grains)} "
                "clicks were near no candidate and were not used: they have red diamonds."
            )

        self.runner.run(work, done, uses=[job.movie.layer, self.grains.layer, self.not_grains.layer])
