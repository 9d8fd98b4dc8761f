"""Open napari on a finished result."""

from typing import Any

import napari
import pandas as pd
from napari.layers import Layer
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QApplication

from napari_saltation.gui.bed import prepare_shapes
from napari_saltation.gui.grains.detect import show_grains
from napari_saltation.gui.grains.track_layers import show_trajectories
from napari_saltation.gui.placement import Placement
from napari_saltation.gui.samples import SAND_GAMMA, image_data
from napari_saltation.gui.step import open_step
from napari_saltation.io.calibration import Calibration
from napari_saltation.io.frames import MovieLike


def fill(viewer: Any, movie: MovieLike, grains: pd.DataFrame, tracks: pd.DataFrame | None) -> None:
    """Add the layers, and dock the widgets that made them, with the last in front."""
    calibration = Calibration(**grains.attrs.get("calibration") or {})
    image = Layer.create(*image_data(movie, "simulated sand", calibration, gamma=SAND_GAMMA))
    placement = Placement.of(viewer.add_layer(image))
    show_grains(viewer, grains, placement)
    steps = ["Detect grains", "Trajectories"]
    if tracks is not None:
        show_trajectories(viewer, tracks, placement)
        steps.append("Saltation analysis")
    placement.go_to(viewer, movie.shape[0] // 2)
    *_, front = [open_step(viewer, name) for name in steps]
    if tracks is not None:
        front.measure_button.click()
    QTimer.singleShot(200, viewer.fit_to_view)  # once the dock has taken its room


def show(movie: MovieLike, grains: pd.DataFrame, tracks: pd.DataFrame | None = None) -> None:
    """Returns when the window is closed."""
    prepare_shapes()
    viewer = napari.Viewer()
    screen = QApplication.primaryScreen().availableSize()
    viewer.window.resize(min(screen.width(), 1366), min(screen.height(), 800))
    fill(viewer, movie, grains, tracks)
    napari.run()
