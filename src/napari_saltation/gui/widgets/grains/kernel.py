"""The Segmentation kernel widget, with the kernel sweep."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from qtpy.QtCore import QRectF, Qt
from qtpy.QtGui import QColor, QPainter
from qtpy.QtWidgets import QWidget

from napari_saltation.core.progress import Progress
from napari_saltation.grains.settings import DetectSettings
from napari_saltation.gui.base.choosers import PixelWitness
from napari_saltation.gui.results.plots import PlotView
from napari_saltation.gui.results.tables import TableView
from napari_saltation.gui.widgets.grains.annotations import ANNOTATED, CLICKED, Annotations
from napari_saltation.gui.widgets.grains.background import MASK_COLOUR, show_mask
from napari_saltation.gui.widgets.grains.detector import Job, PreviewWidget

if TYPE_CHECKING:
    from napari_saltation.grains.detection.detector import Detector, FrameView

_OPERATIONS = ("opening", "closing")


class KernelPicture(QWidget):
    """The opening and the closing kernel, side by side and to the same scale."""

    def __init__(self) -> None:
        super().__init__(toolTip="The two kernels, a square to a pixel.")
        self.kernels: dict[str, np.ndarray] = {}
        self.setFixedHeight(84)

    def draw(self, settings: DetectSettings) -> None:
        from napari_saltation.grains.detection.kernels import kernel

        self.kernels = {
            operation: kernel(settings.kernel_shape, getattr(settings, operation)) for operation in _OPERATIONS
        }
        self.update()

    def paintEvent(self, _: Any) -> None:
        if not self.kernels:
            return
        painter = QPainter(self)
        half, height = self.width() / 2, self.height() - painter.fontMetrics().height() - 2
        cell = height / max(5, *(max(kernel.shape) for kernel in self.kernels.values()))
        for place, (operation, kernel) in enumerate(self.kernels.items()):
            top, left = (
                (height - cell * kernel.shape[0]) / 2,
                half * (place + 0.5) - cell * kernel.shape[1] / 2,
            )
            for (row, column), inside in np.ndenumerate(kernel):
                square = QRectF(left + column * cell, top + row * cell, 0.9 * cell, 0.9 * cell)
                painter.fillRect(square, QColor(MASK_COLOUR) if inside else QColor(128, 128, 128, 70))
            below = QRectF(half * place, height, half, self.height() - height)
            painter.drawText(below, Qt.AlignmentFlag.AlignCenter, operation)


def _in_brief(comparison: pd.DataFrame) -> pd.DataFrame:
    sizes = {
        operation: comparison[f"{operation}_width_px"].astype(str)
        + " × "
        + comparison[f"{operation}_height_px"].astype(str)
        for operation in _OPERATIONS
    }
    brief = pd.DataFrame(
        {"shape": comparison["kernel_shape"], **sizes, "grains a frame": comparison["grains_per_frame"]}
    )
    return brief.assign(F1=comparison["f1"]) if "f1" in comparison else brief


class KernelWidget(PreviewWidget):
    purpose = "Clean the foreground: opening erases specks, and closing fills gaps."
    next_widget = "Detect grains"
    results_title = "Kernel sweep"
    mark_roles = (ANNOTATED, CLICKED)
    preview_roles = ("mask",)

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.add_settings(self.main, DetectSettings, "kernel_shape", *_OPERATIONS)
        for box in (box for operation in _OPERATIONS for box in self.fields[operation].control):
            box.step = 2  # a side is odd
        self.picture = self.main.add(KernelPicture())
        self.main.add(self.preview_box).setText("Show the mask of this frame")
        self.add_settings(self.more, DetectSettings, "preset", "kernel_by_concentration", "split_touching")
        self.add_settings_file(self.more, DetectSettings)

        self.annotations = Annotations(
            self,
            self.last,
            ANNOTATED,
            "Annotations",
            "Optional: every grain of a few frames, so that the sweep can give F1.",
            also=(CLICKED,),
        )
        self.compare_button = self.button("Sweep the 12 kernels", self.compare_kernels, "Try each kernel of the paper.")
        self.last.add(self.compare_button)
        self.table = self.add_page(TableView(self.runner, "Kernels", _in_brief))
        self.table.grid.setToolTip("Click a row to use its kernel.")
        self.table.row_clicked.connect(self.apply_row)
        self.plot = self.add_page(PlotView(self.runner, "Chart"))
        self._compared: PixelWitness | None = None
        self.movie.changed.connect(self._forget_comparison)
        self.state.pixels_changed.connect(self._on_new_pixels)
        self.settings.changed.connect(self._draw_kernels)
        self._draw_kernels()
        self.preview_box.setChecked(True)

    def _forget_comparison(self) -> None:
        self._compared = None
        self.table.display({})
        self.plot.display({})

    def _on_new_pixels(self, _: Any) -> None:
        if self._compared and self._compared.is_outdated():
            self._forget_comparison()

    def _draw_kernels(self) -> None:
        self.picture.draw(self.settings.value)
        for name in ("kernel_shape", *_OPERATIONS):
            self.fields[name].control.enabled = not self.settings.value.kernel_by_concentration

    def show_frame(self, job: Job, detector: "Detector", view: "FrameView") -> Iterator[str]:
        self.picture.draw(detector.used)  # which may have chosen its kernel by concentration
        show_mask(self.viewer, view.mask, "mask", job)
        yield f"Frame {job.frame}: {(view.grains['rejected_by'] == '').sum()} grains."

    def compare_kernels(self) -> None:
        job = self.job()
        points = self.annotations.points(job.movie)

        def work(progress: Progress) -> tuple[pd.DataFrame, Any]:
            from napari_saltation.grains.plots import plot_kernel_comparison
            from napari_saltation.grains.training.kernel_comparison import sweep_kernels

            comparison = sweep_kernels(job.movie.data, points, settings=job.settings, progress=progress)
            return comparison, plot_kernel_comparison(comparison)

        def done(result: tuple[pd.DataFrame, Any]) -> str:
            self.table.display({"Kernel sweep": result[0]})
            self.plot.display({"Kernel sweep": result[1]})
            self._compared = PixelWitness(job.movie, job.frame)
            self.below.turn_to(self.table)
            return "Click a row to use its kernel."

        self.runner.run(work, done, uses=[job.movie.layer])

    def apply_row(self, shown: pd.DataFrame) -> None:
        row = self.table.current.loc[shown.index[0]]
        sizes = {
            operation: (int(row[f"{operation}_width_px"]), int(row[f"{operation}_height_px"]))
            for operation in _OPERATIONS
        }
        self.settings.update(kernel_shape=row["kernel_shape"], kernel_by_concentration=False, **sizes)
