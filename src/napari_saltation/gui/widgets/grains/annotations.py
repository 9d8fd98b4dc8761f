"""A Points layer of the user's own marks: made here, or one that they have already."""

from typing import TYPE_CHECKING, Any

import numpy as np
from napari.layers import Points
from qtpy.QtCore import QObject
from qtpy.QtWidgets import QPushButton

from napari_saltation.core.errors import InputError
from napari_saltation.grains.settings import DetectSettings
from napari_saltation.gui.base.choosers import ChosenMovie, LayerChooser
from napari_saltation.gui.layers.roles import clicking_layer, start_clicking
from napari_saltation.gui.layers.tables import clicks_of
from napari_saltation.gui.widgets.grains.detector import DetectorWidget

if TYPE_CHECKING:
    from napari_saltation.grains.detection.detector import Detector, FrameView

CLICKED, NOT_GRAINS, ANNOTATED = "clicked grains", "clicked non-grains", "annotated frames"
_COLOURS = {CLICKED: "#3fd0ff", NOT_GRAINS: "#ff5a5a", ANNOTATED: "#ffffff"}


class Annotations(QObject):
    """Adds a row with a chooser and a Mark button. It only ever adds points, and only when asked."""

    def __init__(self, owner: DetectorWidget, panel: Any, role: str, label: str, help: str, **choice: Any):
        super().__init__(owner)
        self._role = role
        self.chooser = LayerChooser(owner.state, Points, role, tooltip=help, optional=True, **choice)
        self.mark_button = owner.button("Mark", self._mark, f"Start clicking, in a new layer if none. {help}")
        panel.add_row(self.chooser, self.mark_button, label=label).layout().setStretch(0, 1)

    @property
    def _owner(self) -> DetectorWidget:
        return self.parent()

    @property
    def layer(self) -> Points | None:
        return self.chooser.layer

    def points(self, movie: ChosenMovie) -> np.ndarray | None:
        """Rows of (frame, y, x) in the movie's pixels, or None if there are none."""
        if self.layer is None or not len(self.layer.data):
            return None
        if self.chooser.is_of_another(movie):
            raise InputError(
                f"“{self.layer.name}” was marked on another movie. Choose that movie, or press Mark to "
                "start a layer for this one."
            )
        return clicks_of(self.layer, movie.placement)

    def copy_button(self) -> QPushButton:
        tooltip = "Add this frame's detections as marks. Then delete the wrong ones and click the missed ones."
        return self._owner.button("Start from this frame's detections", self._copy_detections, tooltip)

    def _ready_layer(self, movie: ChosenMovie) -> Points:
        viewer = self._owner.viewer
        if self.layer is None or self.chooser.is_of_another(movie):
            grain_size = self._owner.state.measured(DetectSettings).value.get("grain_size", 3)
            style = {"face_color": _COLOURS[self._role], "border_color": "black", "symbol": "cross"}
            size = max(7, grain_size / 2)
            self.chooser.layer = clicking_layer(viewer, self._role, movie.placement, size=size, **style)
        self.points(movie)  # refuses a layer that cannot take clicks on this movie
        start_clicking(viewer, self.layer)
        return self.layer

    def _mark(self) -> None:
        layer = self._ready_layer(self._owner.movie.require())
        self._owner.runner.say(f"Click in the image to add to “{layer.name}”. Move the slider for other frames.")

    def _copy_detections(self) -> None:
        job = self._owner.job()

        def done(result: "tuple[Detector, FrameView]") -> str:
            detector, view = result
            self._owner.show_measured(detector)
            found = view.grains.loc[view.grains["rejected_by"] == "", ["frame", "y", "x"]].to_numpy(float)
            layer = self._ready_layer(job.movie)
            if (marked := self.points(job.movie)) is not None:
                marked = marked[marked[:, 0] == job.frame]
                apart = np.linalg.norm(found[:, np.newaxis] - marked, axis=2)
                found = found[(apart > max(detector.scene.grain_size, 4)).all(axis=1)]
            if len(found):
                layer.add(job.movie.placement.in_layer(layer, found))
                layer.selected_data = set()
            return f"Added {len(found)} marks in frame {job.frame}. Delete the wrong ones, and click any missed."

        self._owner.runner.run(job.inspect, done, uses=[job.movie.layer, self.layer])
