"""Open napari on the result of a demo."""

from typing import Any

import napari
from napari.layers import Layer
from qtpy.QtCore import QTimer
from qtpy.QtGui import QGuiApplication

from napari_saltation.core.recording import Recording
from napari_saltation.grains.analysis.settings import SaltationSettings
from napari_saltation.gui.base.state import ViewerState
from napari_saltation.gui.base.widget import open_widget
from napari_saltation.gui.layers.bed import show_bed
from napari_saltation.gui.layers.placement import Placement
from napari_saltation.gui.layers.roles import prepare_shapes
from napari_saltation.gui.samples import axon_image, sand_image
from napari_saltation.gui.widgets.grains.track_layers import show_trajectories
from napari_saltation.samples.demos import SIMULATED_SAND, Demo


def fill(viewer: Any, subject: str, demo: Demo) -> Any:
    """Add the layers and dock the widgets that make them. Return the last, which is in front, analysing."""
    image = (sand_image if subject == "sand" else axon_image)(demo.movie)
    placement = Placement.of(viewer.add_layer(Layer.create(*image)))
    if subject == "sand":
        show_bed(viewer, Recording.of(demo.tables["tracks"]).bed, placement, demo.movie.shape[1:3], recorded=True)
        show_trajectories(viewer, demo.tables["tracks"], placement)
        ViewerState.of(viewer).settings(SaltationSettings).value = SIMULATED_SAND
        *_, last = [open_widget(viewer, name) for name in ("Detect grains", "Saltation analysis")]
    else:
        tracking = open_widget(viewer, "Camshift tracking")
        tracking.show_result(tracking.movie.require(), demo.tables["tracks"])
        last = open_widget(viewer, "Transport analysis")
    last.measure()
    placement.go_to(viewer, len(demo.movie) // 2)
    QTimer.singleShot(200, viewer.fit_to_view)  # once the dock has taken its room
    return last


def show(subject: str, demo: Demo) -> None:
    """Returns when the window is closed."""
    prepare_shapes()
    viewer = napari.Viewer()
    screen = QGuiApplication.primaryScreen().availableSize()
    viewer.window.resize(min(screen.width(), 1440), min(screen.height(), 860))  # napari's first window is cramped
    fill(viewer, subject, demo)
    napari.run()
