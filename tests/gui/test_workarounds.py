"""Each of these fails if napari changes what a workaround leans on."""

import numpy as np
import pytest
from qtpy.QtCore import QCoreApplication, QEvent
from qtpy.QtGui import QOpenGLContext
from qtpy.QtWidgets import QLabel

from napari_saltation.gui import workarounds
from napari_saltation.gui.base.observable import Observable


def test_a_widget_gets_the_viewer_itself(window):
    _, widget = window.window.add_plugin_dock_widget("napari-saltation", "Trajectories")
    assert widget.viewer is window


def test_a_writer_gets_the_rows_that_we_put_in_place_of_those_on_show(viewer, tmp_path):
    layer = viewer.add_points(np.zeros((1, 3)))
    workarounds.replace_layer_data(layer, lambda _: (np.ones((7, 3)), {}, "points"))
    layer.save(str(tmp_path / "points.csv"))
    assert len((tmp_path / "points.csv").read_text().splitlines()) == 1 + 7


def test_the_canvas_is_found_and_made_current(window):
    (canvas,) = workarounds.canvases(window)
    if not canvas.isValid():
        pytest.skip("There is no OpenGL without a screen.")
    canvas.doneCurrent()
    workarounds.make_canvas_current(window)
    assert QOpenGLContext.currentContext() is canvas.context()


def test_a_widget_that_qt_has_deleted_is_no_longer_told_of_changes(qapp):
    heard = []

    class Listener(QLabel):
        def hear(self):
            heard.append(self.text())

    value, listener = Observable(0), Listener("here")
    value.changed.connect(listener.hear)
    value.value = 1
    listener.deleteLater()
    QCoreApplication.sendPostedEvents(listener, QEvent.Type.DeferredDelete)
    value.value = 2
    assert heard == ["here"]
