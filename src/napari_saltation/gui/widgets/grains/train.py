"""The Train SVM widget."""

from typing import Any

from napari_saltation.core.errors import InputError
from napari_saltation.core.progress import Progress
from napari_saltation.grains.settings import DetectSettings, TrainSettings
from napari_saltation.gui.base.views import PlotView
from napari_saltation.gui.base.widget import note
from napari_saltation.gui.layers.roles import keeping_selection
from napari_saltation.gui.layers.tables import show_points, withdraw
from napari_saltation.gui.widgets.grains.annotations import ANNOTATED, CLICKED, NOT_GRAINS, Annotations
from napari_saltation.gui.widgets.grains.detect import GRAINS
from napari_saltation.gui.widgets.grains.detector import DetectorWidget, ring_size
from napari_saltation.gui.widgets.grains.models import save_model, use_model

SNAPPED, UNMATCHED = "snapped clicks", "unmatched clicks"


class TrainWidget(DetectorWidget):
    purpose = "Click some grains in a few frames, and the detector will keep what looks like them."
    next_widget = "Detect grains"
    optional_widgets = ("Evaluate detector",)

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
        job, training = self.job(), self.state.settings(TrainSettings).value
        points, not_grains = self.grains.points(job.movie), self.not_grains.points(job.movie)
        if points is None:
            raise InputError("No grains are marked yet. Press Mark, and click grains in a few frames.")
        if self.grains.layer is self.not_grains.layer:
            raise InputError("Grains and Not grains are the same layer. Choose another, or none, for one.")

        def work(progress: Progress) -> tuple[Any, ...]:
            from napari_saltation.grains.plots import plot_gates
            from napari_saltation.grains.training.train import train_and_match

            trained = train_and_match(
                job.movie.data,
                points,
                not_grains=not_grains,
                settings=job.settings,
                training=training,
                progress=progress,
            )
            return trained, plot_gates(trained.model), job.detector(progress)

        def done(result: tuple[Any, ...]) -> str:
            trained, histograms, detector = result
            placement, size = job.movie.placement, ring_size(detector.scene.grain_size)
            self.show_measured(detector)
            use_model(self.state, f"trained on {job.movie.layer.name}", trained.model)
            self.report.setText(trained.model.summary())
            self.plot.display({"Accepted ranges": histograms})
            with keeping_selection(self.viewer):
                show_points(self.viewer, trained.snapped, SNAPPED, placement, size=size, border_color="#3fd0ff")
                if trained.unmatched.empty:
                    withdraw(self.viewer, UNMATCHED, placement)
                    return "Trained. Detect grains now uses this model."
                style = {"symbol": "diamond", "size": 1.5 * size, "border_color": "#ff5a5a"}
                show_points(self.viewer, trained.unmatched, UNMATCHED, placement, **style)
            return (
                f"Trained. Detect grains now uses this model. {len(trained.unmatched)} of {len(points)} "
                "clicks were near no candidate and were not used: they have red diamonds."
            )

        self.runner.run(work, done, uses=[job.movie.layer, self.grains.layer, self.not_grains.layer])
