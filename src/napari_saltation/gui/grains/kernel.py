"""The Segmentation kernel widget, with the kernel sweep."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from qtpy.QtCore import QRectF, Qt
from qtpy.QtGui import QColor, QPainter
from qtpy.QtWidgets import QWidget

from napari_saltation.grains.settings import DetectSettings
from napari_saltation.gui.grains.annotations import ANNOTATED, CLICKED, Annotations
from napari_saltation.gui.grains.background import show_mask
from napari_saltation.gui.grains.detector import Job, PreviewStep
from napari_saltation.gui.views import PlotView, TableView
from napari_saltation.progress import Progress

if TYPE_CHECKING:
    from napari_saltation.grains.detect import Detector, FrameView

_STEPS = ("opening", "closing")


class KernelPicture(QWidget):
    """The opening and the closing kernel, side by side and to the same scale."""

    def __init__(self) -> None:
        super().__init__(toolTip="The two kernels, a square to a pixel.")
        self.kernels: dict[str, np.ndarray] = {}
        self.setFixedHeight(84)

    def draw(self, settings: DetectSettings) -> None:
        from napari_saltation.grains.detection.kernels import kernel

        self.kernels = {step: kernel(settings.kernel_shape, getattr(settings, step)) for step in _STEPS}
        self.update()

    def paintEvent(self, _: Any) -> None:
        if not self.kernels:
            return
        painter = QPainter(self)
        half, height = self.width() / 2, self.height() - painter.fontMetrics().height() - 2
        cell = height / max(5, *(max(kernel.shape) for kernel in self.kernels.values()))
        for place, (step, kernel) in enumerate(self.kernels.items()):
            top, left = (
                (height - cell * kernel.shape[0]) / 2,
                half * (place + 0.5) - cell * kernel.shape[1] / 2,
            )
            for (row, column), inside in np.ndenumerate(kernel):
                square = QRectF(left + column * cell, top + row * cell, 0.9 * cell, 0.9 * cell)
                painter.fillRect(square, QColor("#ff5ad2") if inside else QColor(128, 128, 128, 70))
            below = QRectF(half * place, height, half, self.height() - height)
            painter.drawText(below, Qt.AlignmentFlag.AlignCenter, step)


def _in_brief(sweep: pd.DataFrame) -> pd.DataFrame:
    sizes = {
        step: sweep[f"{step}_width_px"].astype(str) + " × " + sweep[f"{step}_height_px"].astype(str) for step in _STEPS
    }
    brief = pd.DataFrame({"shape": sweep["kernel_shape"], **sizes, "count": sweep["grains_per_frame"].round(1)})
    return brief.assign(F1=sweep["f1"].round(3)) if "f1" in sweep else brief


class KernelWidget(PreviewStep):
    purpose = "Clean the foreground: opening erases specks, and closing fills gaps."
    next_step = "Detect grains"
    preview_roles = ("mask",)

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.add_settings(self.main, DetectSettings, "kernel_shape", *_STEPS)
        for box in (box for step in _STEPS for box in self.fields[step].control):
            box.step = 2  # a side is odd
        self.picture = self.main.add(KernelPicture())
        self.main.add(self.live).setText("Show the mask of this frame")
        self.add_settings(self.more, DetectSettings, "preset", "kernel_by_concentration", "split_touching")
        self.add_settings_file(self.more, DetectSettings)

        self.annotations = Annotations(
            self,
            self.results,
            ANNOTATED,
            "Annotations",
            "Optional: every grain of a few frames, so that the sweep can give F1.",
            also=(CLICKED,),
        )
        self.sweep_button = self.button("Sweep the 12 kernels", self.sweep, "Try each kernel of the paper.")
        self.results.add(self.sweep_button)
        self.table = self.results.add(TableView(self, _in_brief))
        self.table.grid.setToolTip("Click a row to use its kernel.")
        self.table.row_clicked.connect(self.apply_row)
        self.plot = self.results.add(PlotView(self))
        self.movie.changed.connect(self._forget_sweep)
        self.settings.changed.connect(self._draw_kernels)
        self._draw_kernels()
        self.live.setChecked(True)

    def _forget_sweep(self) -> None:
        self.table.display({})
        self.plot.display({})

    def _draw_kernels(self) -> None:
        self.picture.draw(self.settings.value)
        for name in ("kernel_shape", *_STEPS):
            self.fields[name].control.enabled = not self.settings.value.kernel_by_concentration

    def show_frame(self, job: Job, detector: "Detector", view: "FrameView") -> str:
        self.picture.draw(detector.used)  # which may have chosen its kernel by concentration
        show_mask(self.viewer, view.mask, "mask", job)
        return f"Frame {job.frame}: {(view.grains['rejected_by'] == '').sum()} grains."

    def sweep(self) -> None:
        job = self.job()
        points = self.annotations.points(job.movie)

        def work(progress: Progress) -> tuple[pd.DataFrame, Any]:
            from napari_saltation.grains.detector_plots import plot_sweep
            from napari_saltation.grains.sweep import sweep_kernels

            sweep = sweep_kernels(job.movie.data, points, settings=job.settings, progress=progress)
            return sweep, plot_sweep(sweep)

        def done(result: tuple[pd.DataFrame, Any]) -> str:
            self.table.display({"Kernel sweep": result[0]})
            self.plot.display({"Kernel sweep": result[1]})
            self.reveal(self.table)
            return "Click a row to use its kernel. The count is of grains a frame."

        self.runner.run(work, done, uses=[job.movie.layer])

    def apply_row(self, position: int) -> None:
        row = self.table.current.iloc[position]
        sizes = {step: (int(row[f"{step}_width_px"]), int(row[f"{step}_height_px"])) for step in _STEPS}
        self.settings.update(kernel_shape=row["kernel_shape"], kernel_by_concentration=False, **sizes)
