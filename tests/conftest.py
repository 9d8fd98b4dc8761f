"""Fixtures for all tests. With no screen, Qt draws off screen and OpenGL is stood in for."""

import os
import sys
from types import SimpleNamespace

import pytest
from hypothesis import settings

HAS_SCREEN = sys.platform != "linux" or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))
if not HAS_SCREEN:
    os.environ["QT_QPA_PLATFORM"] = "offscreen"
OFF_SCREEN = os.environ.get("QT_QPA_PLATFORM") == "offscreen"

settings.register_profile("repeatable", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("repeatable")


def _read_only(movie, truth):
    movie.flags.writeable = False
    return movie, truth


@pytest.fixture(scope="session")
def sand():
    """A small simulated colour movie of saltating sand, and its truth."""
    from napari_saltation.samples.sand import Sand, simulate

    return _read_only(*simulate(Sand(grains_per_frame=12, frames=64, shape=(128, 192)), seed=1))


@pytest.fixture
def viewer(qapp):
    """A viewer with no window: quick, and enough for all but docking and drawing."""
    from napari.components import ViewerModel

    return ViewerModel()


@pytest.fixture
def window(make_napari_viewer, monkeypatch):
    """A real viewer, shown if there is a screen, in which the plugin is found."""
    from npe2 import PluginManager, PluginManifest

    if OFF_SCREEN:
        limits = SimpleNamespace(
            GL_EXTENSIONS="extensions",
            GL_MAX_TEXTURE_SIZE="size",
            glGetParameter={"extensions": "", "size": 2048}.get,
        )
        monkeypatch.setattr("napari._vispy.utils.gl.gl", limits)
    viewer = make_napari_viewer(show=not OFF_SCREEN)
    if "napari-saltation" not in PluginManager.instance():
        PluginManager.instance().register(PluginManifest.from_distribution("napari-saltation"))
    return viewer


@pytest.fixture
def type_in(qtbot):
    """`type_in(field, text)` replaces a text field's content and presses Enter, as a person would."""
    from qtpy.QtCore import Qt

    def type_text(field, text):
        native = getattr(field, "control", field).native
        native.selectAll()
        qtbot.keyClick(native, Qt.Key.Key_Delete)
        qtbot.keyClicks(native, text)
        qtbot.keyClick(native, Qt.Key.Key_Return)

    return type_text


@pytest.fixture
def choose_file(monkeypatch):
    """`choose_file(path)` is the user's answer to the next dialogs that open or save a file."""

    def choose(path):
        for dialog in ("getOpenFileName", "getSaveFileName"):
            monkeypatch.setattr(f"qtpy.QtWidgets.QFileDialog.{dialog}", lambda *_: (str(path), ""))

    return choose


@pytest.fixture
def mouse():
    """`mouse(view, *places)` clicks at one place in a plot's first panel, or drags through several."""
    from matplotlib.backend_bases import MouseEvent

    def use(view, *places, button=1, **options):
        canvas = view.canvas
        canvas.draw()
        points = canvas.figure.axes[0].transData.transform(places)
        moves = [("motion_notify_event", point) for point in points[1:]]
        for name, point in (("button_press_event", points[0]), *moves, ("button_release_event", points[-1])):
            canvas.callbacks.process(name, MouseEvent(name, canvas, *point, button=button, **options))

    return use
