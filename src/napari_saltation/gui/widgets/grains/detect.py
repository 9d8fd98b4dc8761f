"""The Detect grains widget."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any
from uuid import uuid4

import numpy as np
import pandas as pd
from qtpy.QtWidgets import QCheckBox, QLabel

from napari_saltation.core.errors import InputError
from napari_saltation.core.progress import Progress
from napari_saltation.core.recording import Recording
from napari_saltation.grains.linking.settings import LinkSettings
from napari_saltation.grains.refit.settings import RefitSettings
from napari_saltation.grains.settings import DetectSettings
from napari_saltation.gui.base.calibration import CalibrationFields
from napari_saltation.gui.base.panels import legend
from napari_saltation.gui.base.runner import Steps
from napari_saltation.gui.base.widget import measure_behind
from napari_saltation.gui.layers import ruler
from napari_saltation.gui.layers.bed import show_bed
from napari_saltation.gui.layers.placement import Placement
from napari_saltation.gui.layers.roles import discard, find, show_stack
from napari_saltation.gui.layers.tables import show_points, withdraw
from napari_saltation.gui.results.tables import save_table
from napari_saltation.gui.widgets.grains.detector import Job, PreviewWidget, ring_size
from napari_saltation.gui.widgets.grains.models import ModelChooser
from napari_saltation.gui.widgets.grains.track_editor import SAND_HELPERS, SAND_RESULTS, TrajectoryEditor
from napari_saltation.gui.widgets.grains.track_layers import TRAJECTORIES, show_trajectories

if TYPE_CHECKING:
    from napari_saltation.grains.detection.detector import Detector, FrameView

GRAINS, REJECTED, MASKS = "grains", "rejected", "grain masks"
PREVIEW, REJECTED_PREVIEW = "grains (preview)", "rejected (preview)"
STAGE_COLOURS = {"dust": "#56b4e9", "svm": "#ff5a5a", "statistics": "#d98cff"}
_NO_GRAINS = "No moving grains were found. Check the polarity and grain size, or the threshold."


def _show_bed_of(viewer: Any, table: pd.DataFrame, placement: Placement) -> None:
    if (recording := Recording.of(table)).shape:
        show_bed(viewer, recording.bed, placement, recording.shape[1:], recorded=True)


def _size(grains: pd.DataFrame) -> float:
    return ring_size(Recording.of(grains).grain_size or 3)


def _sorted_out(candidates: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """The grains, and the rejected candidates if those were kept."""
    if "rejected_by" not in candidates:
        return candidates, None
    kept = candidates["rejected_by"] == ""
    return candidates[kept].drop(columns="rejected_by"), candidates[~kept]


def _masks(detector: "Detector", shape: tuple[int, ...], frames: range) -> Any:
    """The labels of the grains that were kept, worked out for the frames that are looked at."""
    import dask.array as da

    def labels(frame: np.ndarray) -> np.ndarray:
        found = detector.inspect(frame.item()).labels if frame.item() in frames else 0
        return np.broadcast_to(np.int32(found), (1, *shape[1:]))

    return da.arange(shape[0], chunks=1).map_blocks(
        labels,
        new_axis=(1, 2),
        chunks=(1, *shape[1:]),
        meta=np.empty((0, 0, 0), np.int32),
        name=f"masks-{uuid4()}",
    )


class DetectWidget(PreviewWidget):
    purpose = "Press Track for the trajectories and the numbers. The defaults are measured from the movie."
    next_widget = "Saltation analysis"
    optional_widgets = ("Train SVM", "Trajectories")
    results_title = SAND_RESULTS
    helper_roles = (*SAND_HELPERS, REJECTED, MASKS)
    mark_roles = (ruler.ROLE,)
    uses_model = True
    preview_roles = (PREVIEW, REJECTED_PREVIEW)

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.editor = self.below.tools(TrajectoryEditor)
        self.calibration = CalibrationFields(self, self.main, self.movie, as_rate=True)
        self.add_settings(self.main, DetectSettings, "preset", "polarity", "grain_size")
        self.models = ModelChooser(self)
        self.main.add(self.preview_box).setText("Preview this frame")
        tooltip = "Detect the grains, link them into trajectories, and measure those."
        self.track_button = self.button("Track", self.track, tooltip, main=True)
        self.save_tracks_button = self.button("Save tracks…", self._save_tracks, "Save every point, with your edits.")
        self.main.add_row(self.track_button, self.save_tracks_button)
        self.detect_button = self.button("Detect only", self.detect, "Find the grains, to correct before linking.")
        self.save_button = self.button("Save grains…", self._save, "Save the table, with its settings and your edits.")
        self.main.add_row(self.detect_button, self.save_button)

        self.rejected = self.more.add(QCheckBox("Show rejected candidates"))
        self.rejected.setToolTip("Also mark what was found and dropped, coloured by the stage that dropped it.")
        self.rejected.toggled.connect(self.refresh)
        self.masks = self.more.add(QCheckBox("Add the masks as a Labels layer"))
        self.masks.setToolTip("They are worked out frame by frame as you look, and take no memory.")
        self.add_settings(self.more, DetectSettings, "split_touching", "reject_dust", "threshold")
        self.add_settings(self.more, DetectSettings, "channel", "noise", "bed")
        self.add_settings(self.more, DetectSettings, "frames", "region", empty="all")
        self.add_settings(self.more, RefitSettings, "refit")
        self.add_settings_file(self.more, DetectSettings)
        self.legend: QLabel = self.last.add(legend("Rejected by", STAGE_COLOURS))
        self.legend.hide()
        self.rejected.toggled.connect(self.legend.setVisible)

    def track(self) -> None:
        job = self.job()
        linking, refitting = self.state.settings(LinkSettings).value, self.state.settings(RefitSettings).value

        def work(progress: Progress) -> tuple[Any, ...]:
            from napari_saltation.grains.linking.link import summary
            from napari_saltation.grains.track import track

            detector = job.detector(progress)
            tracks = track(detector, link_settings=linking, progress=progress, **dict(refitting))
            return detector, tracks, summary(tracks)

        def done(result: tuple[Any, ...]) -> Steps:
            detector, tracks, sentence = result
            recording = Recording.of(tracks)
            self.preview_box.setChecked(False)
            self.show_measured(detector)
            if tracks.empty:
                return " ".join([_NO_GRAINS, *recording.notes])
            _show_bed_of(self.viewer, tracks, job.movie.placement)
            yield
            self.editor.tracks.layer = show_trajectories(self.viewer, job.movie.calibrated(tracks), job.movie.placement)
            self.state.tracks_changed.emit()
            yield
            measure_behind(self, self.next_widget)
            return " ".join([f"{sentence}.", *recording.notes])

        self.runner.run(work, done, uses=[job.movie.layer])

    def _save_tracks(self) -> None:
        """Those that the results show, which may have been opened from a file, or edited before the last run."""
        if (layer := self.editor.tracks.layer) is None or self.editor.tracks.is_of_another(self.movie.require()):
            raise InputError("This movie has no trajectories to save yet. Press Track first.")
        save_table(self.runner, self.state.table(layer), "tracks")

    def detect(self) -> None:
        job, keep_rejected, masks = self.job(), self.rejected.isChecked(), self.masks.isChecked()
        shape = tuple(job.movie.data.shape[:3])
        frames = range(shape[0])[slice(*job.settings.frames or (None,))]

        def work(progress: Progress) -> tuple[Any, ...]:
            detector = job.detector(progress)
            candidates = detector.run(keep_rejected=keep_rejected, progress=progress)
            stack = _masks(detector, shape, frames) if masks else None
            return detector, stack, *_sorted_out(candidates)

        def done(result: tuple[Any, ...]) -> Steps:
            detector, stack, grains, rejected = result
            placement = job.movie.placement
            for table in (grains, rejected):
                if table is not None:
                    job.movie.calibrated(table)
            self.preview_box.setChecked(False)
            self.show_measured(detector)
            if masks:
                show_stack(self.viewer, "labels", stack, MASKS, placement).editable = False
            else:
                discard(self.viewer, MASKS, placement)
            yield
            self._show_rejected(rejected, REJECTED, placement)
            yield
            _show_bed_of(self.viewer, grains, placement)
            yield
            layer = show_points(self.viewer, grains, GRAINS, placement, size=_size(grains))
            self.viewer.layers.selection.active = layer
            recording = Recording.of(grains)
            if grains.empty:
                return " ".join([_NO_GRAINS, *recording.notes])
            searched = recording.was_searched(frames).sum()
            count = f"{len(grains):,} grains in {searched:,} frames: {len(grains) / searched:.1f} a frame."
            count = " ".join([count, *recording.notes])
            if find(self.viewer, TRAJECTORIES, placement) is not None:
                return f"{count} The trajectories are from before: link again."
            return count

        self.runner.run(work, done, uses=[job.movie.layer])

    def _save(self) -> None:
        if (layer := find(self.viewer, GRAINS, self.movie.require().placement)) is None:
            raise InputError("This movie has no grains to save yet. Press Detect only first.")
        save_table(self.runner, self.state.table(layer), "grains")

    def show_frame(self, job: Job, detector: "Detector", view: "FrameView") -> Iterator[str | None]:
        candidates = detector.recording.attach(view.grains.copy())
        grains, rejected = _sorted_out(job.movie.calibrated(candidates))
        wanted = rejected if self.rejected.isChecked() else None
        self._show_rejected(wanted, REJECTED_PREVIEW, job.movie.placement)
        yield None
        _show_bed_of(self.viewer, grains, job.movie.placement)
        yield None
        style = {"size": _size(grains), "border_color": "white"}  # unlike the last run's
        show_points(self.viewer, grains, PREVIEW, job.movie.placement, **style)
        yield f"Frame {job.frame}: {len(grains)} grains, and {len(candidates) - len(grains)} rejected."

    def _show_rejected(self, rejected: pd.DataFrame | None, role: str, placement: Placement) -> None:
        if rejected is None:
            withdraw(self.viewer, role, placement)
        else:
            style = {"symbol": "square", "size": _size(rejected), "colours": ("rejected_by", STAGE_COLOURS)}
            show_points(self.viewer, rejected, role, placement, **style)
