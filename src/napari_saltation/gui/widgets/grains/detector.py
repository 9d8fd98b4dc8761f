"""What the five widgets of the grain detector share: the movie, the settings, the model and the preview."""

import threading
from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar

from napari.layers import Layer
from qtpy.QtWidgets import QCheckBox

from napari_saltation.core.precompiling import start_compiling
from napari_saltation.core.progress import Progress
from napari_saltation.grains.settings import DetectSettings
from napari_saltation.gui.base.choosers import ChosenMovie, MovieChooser
from napari_saltation.gui.base.observable import Observable
from napari_saltation.gui.base.runner import Steps
from napari_saltation.gui.base.widget import PluginWidget
from napari_saltation.gui.layers import bed
from napari_saltation.gui.layers.placement import Placement
from napari_saltation.gui.layers.roles import ROLE, keeping_selection, prepare_shapes
from napari_saltation.gui.layers.tables import withdraw
from napari_saltation.gui.turns import deferred

if TYPE_CHECKING:
    from napari_saltation.grains.detection.detector import Detector, FrameView
    from napari_saltation.grains.model import Model


def ring_size(grain_size: float) -> float:
    """Of a ring that clears a grain."""
    return round(1.2 * grain_size + 8)


class _LastDetector:
    """Keeps the survey and the backgrounds of the movie that was last looked at, so previews are quick."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._movie: ChosenMovie | None = None
        self._detector: Any = None
        self._checksums: dict[int, int] = {}

    def get(self, job: "Job", progress: Progress, *, afresh: bool) -> "Detector":
        """Pixels can be written with no word from napari, so a few frames are checked before the survey is reused."""
        from napari_saltation.grains.detection.detector import Detector

        movie, last = job.movie, job.movie.data.shape[0] - 1
        with self._lock:
            now = {frame: movie.checksum(frame) for frame in {0, last // 2, last, job.frame}}
            unchanged = all(self._checksums.get(frame, checksum) == checksum for frame, checksum in now.items())
            if not afresh and unchanged and self._movie and self._movie.is_same(movie):
                self._detector = self._detector.retuned(job.settings, job.model)
                self._checksums |= now
            else:
                self._detector = Detector(movie.data, job.settings, job.model, progress)
                self._movie, self._checksums = movie, now
            return self._detector

    def forget(self, layer: Layer) -> None:
        """Let a closed movie's memory go."""
        if self._movie and self._movie.layer is layer:
            self._movie = self._detector = None


class DetectionState:
    """What the detector's widgets share in one viewer."""

    def __init__(self) -> None:
        self.model: Observable[Model | None] = Observable(None)
        self.models: Observable[dict[str, Model]] = Observable({})
        """Those that were trained or loaded, by name."""
        self.moved_beds: dict[Hashable, tuple[float, ...]] = {}
        """The line that the user dragged, for each movie's layer."""
        self.last = _LastDetector()


class Job:
    """All that a thread needs, gathered on the GUI thread."""

    def __init__(self, movie: ChosenMovie, settings: DetectSettings, model: Any, frame: int, last: _LastDetector):
        self.movie, self.settings, self.model, self.frame, self.last = movie, settings, model, frame, last

    def detector(self, progress: Progress) -> "Detector":
        """For what the user has pressed a button for. It surveys anew, since any pixel may have been changed."""
        prepare_shapes()
        return self.last.get(self, progress, afresh=True)

    def inspect(self, progress: Progress) -> "tuple[Detector, FrameView]":
        return self._look(self.detector(progress), progress)

    def preview(self, progress: Progress) -> "tuple[Detector, FrameView]":
        """As `inspect`, with the last survey unless the movie is seen to have changed."""
        prepare_shapes()
        return self._look(self.last.get(self, progress, afresh=False), progress)

    def _look(self, detector: "Detector", progress: Progress) -> "tuple[Detector, FrameView]":
        progress(f"Looking at frame {self.frame}", 0, 0)
        return detector, detector.inspect(self.frame)


class DetectorWidget(PluginWidget):
    uses_model: ClassVar[bool] = False
    """The widgets before the SVM must work whatever model is chosen, even one that no longer fits."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.settings = self.state.settings(DetectSettings)
        detection = self.state.part(DetectionState)
        self.model, self._last, self._moved_beds = detection.model, detection.last, detection.moved_beds
        self.movie = self.main.add(MovieChooser(self.state), "Movie")
        self.movie.changed.connect(self._on_movie)
        self.settings.changed.connect(self._forget_moved_bed)
        self.state.layer_removed.connect(self._forget_movie)
        self.state.layer_edited.connect(self._on_edit)
        for layer in self.viewer.layers:
            self._on_edit(layer)
        self.movie.changed.connect(self._compile_ahead)
        self._compile_ahead()

    def _compile_ahead(self) -> None:
        start_compiling("uint8" if self.movie.layer is None else str(self.movie.layer.dtype))

    def job(self) -> Job:
        movie = self.movie.require()
        frame = min(max(movie.placement.current_frame(self.viewer), 0), movie.data.shape[0] - 1)
        model = self.model.value if self.uses_model else None
        return Job(movie, self.settings.value, model, frame, self._last)

    def show_measured(self, detector: "Detector") -> None:
        """Put what the detector measured beside the settings that are on auto."""
        scene = detector.scene
        found = {name: getattr(scene, name) for name in ("polarity", "channel", "grain_size", "noise")}
        if scene.bed is None:
            found["bed"] = "none in view"
        else:
            found["bed"] = tuple(round(number) for number in scene.bed.line)
        on_auto = {name for name, value in detector.settings if value in (None, "auto")}
        self.state.measured(DetectSettings).value = {name: found[name] for name in on_auto & set(found)}

    def _on_edit(self, layer: Layer) -> None:
        """A bed line that the user has moved becomes the setting."""
        if layer.metadata.get(ROLE) != bed.ROLE:
            return
        placement = Placement.of(layer)
        with self.runner.showing_errors():
            if line := bed.moved_bed_line(self.viewer, placement):
                self._moved_beds[placement.source] = tuple(round(number, 2) for number in line)
                if placement.source == self.movie.source:
                    self.settings.update(bed=self._moved_beds[placement.source])

    def _forget_moved_bed(self) -> None:
        if self.settings.value.bed != self._moved_beds.get(self.movie.source):
            self._moved_beds.pop(self.movie.source, None)

    def _on_movie(self) -> None:
        """What was measured on one movie, or drawn on it, says nothing of another."""
        self.state.measured(DetectSettings).value = {}
        if not self.state.removing:  # which may have stopped a run, and said so
            self.runner.say("")
        if self.settings.value.bed in ("auto", *self._moved_beds.values()):
            self.settings.update(bed=self._moved_beds.get(self.movie.source, "auto"))

    def _forget_movie(self, layer: Layer) -> None:
        self._last.forget(layer)


class PreviewWidget(DetectorWidget):
    """While `preview_box` is ticked and the widget is in front, its preview follows the slider and the settings."""

    preview_roles: ClassVar[tuple[str, ...]]

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.preview_box = QCheckBox(toolTip="Show this widget's result on the current frame, as you change things.")
        self._shown_on: Placement | None = None
        self._leaving: list[tuple[str, Placement]] = []
        self._asked: Any = None
        self._drawing = False
        for signal in (self.preview_box.toggled, self.movie.changed, self.settings.changed, self.model.changed):
            signal.connect(self.refresh)
        self.front_changed.connect(self.refresh)
        self.state.slider_moved.connect(self._on_slider)
        self.state.calibration_changed.connect(self._on_slider)  # a new scale puts another frame under the slider
        self.state.pixels_changed.connect(self._on_pixels)
        self.state.layer_removed.connect(self._on_removed)

    def show_frame(self, job: Job, detector: "Detector", view: "FrameView") -> Iterator[str | None]:
        """Draw the preview in layers with the `preview_roles`. Yield after each, the last time any sentence."""
        raise NotImplementedError

    @property
    def _wanted(self) -> bool:
        return self.preview_box.isChecked() and self.in_front

    def refresh(self) -> None:
        self._asked = None
        if not self._wanted or self.movie.layer is None:
            self._clear()
        if self._wanted:
            with self.runner.showing_errors():
                self._ask(self.job())

    def _on_pixels(self, layer: Layer) -> None:
        if self._wanted and not self._drawing and layer is self.movie.layer:
            self.refresh()

    def _on_slider(self) -> None:
        if self._wanted and self._asked is not None and self.movie.layer in self.viewer.layers:
            with self.runner.showing_errors():
                if (job := self.job()).frame != self._asked:
                    self._ask(job)

    def _ask(self, job: Job) -> None:
        def done(result: "tuple[Detector, FrameView]") -> Steps:
            if self._shown_on and self._shown_on.key != job.movie.placement.key:
                self._clear()
            steps, sentence = self.show_frame(job, *result), None
            while self._wanted and job.movie.layer is self.movie.layer:
                self.show_measured(result[0])
                self._shown_on, self._drawing = job.movie.placement, True
                try:
                    with keeping_selection(self.viewer):
                        sentence = next(steps)
                except StopIteration:
                    return sentence
                finally:
                    self._drawing = False
                yield
            return None

        self._asked = job.frame
        self.runner.preview(job.preview, done, uses=[job.movie.layer])

    def _clear(self) -> None:
        placement, self._shown_on = self._shown_on, None
        if placement:
            self._leaving += [(role, placement) for role in self.preview_roles]
            self._remove_next()

    @deferred
    def _remove_next(self) -> None:
        if self._leaving:
            role, placement = self._leaving.pop()
            if not self._shown_on or self._shown_on.key != placement.key:  # It may have been drawn again since.
                self._drawing = True
                withdraw(self.viewer, role, placement)
                self._drawing = False
            self._remove_next()

    def _on_removed(self, layer: Layer) -> None:
        """Whoever deletes a preview does not want it back at the next step of the slider."""
        if self._shown_on and not self._drawing and layer.metadata.get(ROLE) in self.preview_roles:
            self.preview_box.setChecked(False)
