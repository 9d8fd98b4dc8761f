"""The Evaluate detector widget."""

from typing import Any

from napari_saltation.core.errors import InputError
from napari_saltation.core.progress import Progress
from napari_saltation.grains.settings import DetectSettings
from napari_saltation.gui.base.choosers import PixelWitness
from napari_saltation.gui.base.forms import TextField
from napari_saltation.gui.base.panels import legend
from napari_saltation.gui.layers.roles import keeping_selection
from napari_saltation.gui.layers.tables import show_points
from napari_saltation.gui.results.tables import TableView
from napari_saltation.gui.widgets.grains.annotations import ANNOTATED, CLICKED, Annotations
from napari_saltation.gui.widgets.grains.detector import DetectorWidget, ring_size
from napari_saltation.gui.widgets.grains.models import ModelChooser

OUTCOMES = "hits and misses"
OUTCOME_COLOURS = {"hit": "#3fd0ff", "miss": "#ffd23f", "false alarm": "#ff5a5a"}


class EvaluateWidget(DetectorWidget):
    purpose = "Mark every grain in a few frames, and see how many the detector finds, misses and invents."
    next_widget = "Detect grains"
    results_title = "Evaluation"
    helper_roles = (OUTCOMES,)
    mark_roles = (ANNOTATED, CLICKED)
    uses_model = True

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.annotations = Annotations(
            self,
            self.main,
            ANNOTATED,
            "All grains",
            "Points on every grain of some frames. Frames with no point are left out.",
            suggest=True,
            also=(CLICKED,),
        )
        self.models = ModelChooser(self)
        self.evaluate_button = self.button("Evaluate", self.evaluate, "Score each stage.", main=True)
        self.main.add(self.evaluate_button)
        self.distance = TextField(tooltip="How far a detection may be from its mark, and still be a hit.")
        self.distance.native.setPlaceholderText("auto")
        self.more.add(self.distance, "Match distance (px)")
        self.add_settings(self.more, DetectSettings, "preset")
        self.copy_button = self.more.add(self.annotations.copy_button())
        self.table = self.add_page(TableView(self.runner, "Scores"))
        self.legend = self.last.add(legend("In the image", OUTCOME_COLOURS))
        self.legend.hide()
        for source in (self.movie, self.annotations.chooser, self.model, self.settings):
            source.changed.connect(self._outdated)
        self.state.layer_edited.connect(self._on_marks)
        self._scored: PixelWitness | None = None
        self.state.pixels_changed.connect(self._on_pixels)
        self.state.layer_removed.connect(self._forget_scored)

    def _on_pixels(self, layer: Any) -> None:
        """A mere redraw sends this too, so a frame that was scored is compared with what it was."""
        if self._scored and layer is self._scored.movie.layer and self._scored.is_outdated():
            self._outdated()

    def _forget_scored(self, layer: Any) -> None:
        """Let a closed movie's memory go."""
        if self._scored and layer is self._scored.movie.layer:
            self._scored = None

    def _on_marks(self, layer: Any) -> None:
        if layer is self.annotations.layer:
            self._outdated()

    def _outdated(self) -> None:
        """Scores must not stand under the name of a model, or of marks, that did not give them."""
        if self.table.current is not None and self.table.isEnabled():
            self.table.grey_out()
            self.runner.say("Something has changed since these scores. Press Evaluate again.")

    def evaluate(self) -> None:
        job, distance = self.job(), self.distance.number()
        if (points := self.annotations.points(job.movie)) is None:
            raise InputError("No frame is annotated yet. Press Mark, and click every grain of a few frames.")

        def work(progress: Progress) -> tuple[Any, ...]:
            from napari_saltation.grains.training.evaluation import evaluate

            evaluation = evaluate(
                job.movie.data, points, job.model, settings=job.settings, distance=distance, progress=progress
            )
            return evaluation, job.detector(progress)

        def done(result: tuple[Any, ...]) -> str:
            evaluation, detector = result
            self.table.display({"Scores": evaluation.scores})
            self.legend.show()
            style = {"size": ring_size(detector.scene.grain_size), "colours": ("outcome", OUTCOME_COLOURS)}
            with keeping_selection(self.viewer):
                show_points(self.viewer, evaluation.marks, OUTCOMES, job.movie.placement, **style)
            frames = evaluation.marks["frame"].unique()
            self._scored = PixelWitness(job.movie, int(frames.min()))
            if job.frame not in frames:
                job.movie.placement.go_to(self.viewer, frames.min())
            return evaluation.summary()

        self.runner.run(work, done, uses=[job.movie.layer, self.annotations.layer])
