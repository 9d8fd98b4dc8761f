"""The Background widget."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from napari.utils import CyclicLabelColormap

from napari_saltation.grains.settings import DetectSettings
from napari_saltation.gui.layers.roles import show_picture
from napari_saltation.gui.widgets.grains.detector import Job, PreviewWidget

if TYPE_CHECKING:
    from napari_saltation.grains.detection.detector import Detector, FrameView

MASK_COLOUR = "#ff5ad2"


def show_mask(viewer: Any, mask: np.ndarray, role: str, job: Job) -> None:
    colours = CyclicLabelColormap(colors=["transparent", MASK_COLOUR])  # A direct one needs compiling.
    layer = show_picture(viewer, "labels", mask.astype(np.uint8), role, job.movie.placement, colormap=colours)
    layer.editable = False


class BackgroundWidget(PreviewWidget):
    purpose = "See what the detector takes for still background, and what for moving foreground."
    next_widget = "Segmentation kernel"
    preview_roles = ("background", "foreground")

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.add_settings(self.main, DetectSettings, "preset", "method", "history", "threshold")
        self.main.add(self.preview_box).setText("Show the background and the foreground")
        self.add_settings(self.more, DetectSettings, "polarity", "channel", "noise")
        self.add_settings_file(self.more, DetectSettings)
        self.preview_box.setChecked(True)

    def show_frame(self, job: Job, detector: "Detector", view: "FrameView") -> Iterator[str | None]:
        show_picture(self.viewer, "image", view.background, "background", job.movie.placement)
        yield None
        show_mask(self.viewer, view.foreground, "foreground", job)
        yield f"Frame {job.frame}: {view.foreground.mean():.2%} of the pixels are foreground."
