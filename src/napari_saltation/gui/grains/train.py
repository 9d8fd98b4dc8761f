"""The Train SVM widget."""

from typing import Any

from napari_saltation.errors import InputError
from napari_saltation.grains.settings import DetectSettings, TrainSettings
from napari_saltation.gui.grains.annotations import ANNOTATED, CLICKED, NOT_GRAINS, Annotations
from napari_saltation.gui.grains.detect import GRAINS
from napari_saltation.gui.grains.detector import DetectorStep, ring_size
from napari_saltation.gui.grains.models import save_model, use_model
from napari_saltation.gui.layers import keeping_selection
from napari_saltation.gui.step import note
from napari_saltation.gui.tables import show_points, withdraw
from napari_saltation.gui.views import PlotView
from napari_saltation.progress import Progress

SNAPPED, UNMATCHED = "snapped clicks", "unmatched clicks"


class TrainWidget(DetectorStep):
    purpose = "Click some grains in a few frames, and the detector will keep what looks like them."
    next_step = "Detect grains"
    side_steps = ("Evaluate detector",)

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
        self.train_button = self.button("Train", self.train, "Learn from the clicks.", main=True)
        self.save_button = self.button("Save model…", self._save, "Save the model, to use on other movies.")
        self.main.add_row(self.train_button, self.save_button)
        self.add_settings(self.more, TrainSettings)
        self.add_settings(self.more, DetectSettings, "preset")
        self.report = self.results.add(note())
        self.plot = self.results.add(PlotView(self, height=380))

    def _save(self) -> None:
        save_model(self)

    def train(self) -> None:
        job, training = self.job(), self.shared.settings(TrainSettings).value
        points, not_grains = self.grains.points(job.movie), self.not_grains.points(job.movie)
        if points is None:
            raise InputError("No grains are marked yet. Press Mark, and click grains in a few frames.")
        if self.grains.layer is self.not_grains.layer:
            raise InputError("Grains and Not grains are the same layer. Choose another, or none, for one.")

        def work(progress: Progress) -> tuple[Any, ...]:
            from napari_saltation.grains.detector_plots import plot_gates
            from napari_saltation.grains.train import study

            lesson = study(
                job.movie.data,
                points,
                not_grains=not_grains,
                settings=job.settings,
                training=training,
                progress=progress,
            )
            return lesson, plot_gates(lesson.model), job.detector(progress)

        def done(result: tuple[Any, ...]) -> str:
            lesson, histograms, detector = result
            placement, size = job.movie.placement, ring_size(detector.scene.grain_size)
            self.show_measured(detector)
            use_model(self.shared, f"trained on {job.movie.layer.name}", lesson.model)
            self.report.setText(lesson.model.summary())
            self.plot.display({"Accepted ranges": histograms})
            with keeping_selection(self.viewer):
                show_points(self.viewer, lesson.snapped, SNAPPED, placement, size=size, border_color="#3fd0ff")
                if lesson.unmatched.empty:
                    withdraw(self.viewer, UNMATCHED, placement)
                    return "Trained. Detect grains now uses this model."
                style = {"symbol": "diamond", "size": 1.5 * size, "border_color": "#ff5a5a"}
                show_points(self.viewer, lesson.unmatched, UNMATCHED, placement, **style)
            return (
                f"Trained. Detect grains now uses this model. {len(lesson.unmatched)} of {len(points)} "
                "clicks were near no candidate and were not used: they have red diamonds."
            )

        self.runner.run(work, done, uses=[job.movie.layer, self.grains.layer, self.not_grains.layer])
