"""The plugin as napari finds it."""

import dataclasses
import importlib
import subprocess
import sys

import pytest
from npe2 import PluginManifest
from qtpy.QtWidgets import QAbstractSpinBox, QCheckBox, QComboBox, QLineEdit, QPushButton

from napari_saltation.core.progress import silent
from napari_saltation.gui.base.state import ViewerState
from napari_saltation.gui.base.widget import open_widget
from napari_saltation.gui.demo import fill
from napari_saltation.samples import demos

MANIFEST = PluginManifest.from_distribution("napari-saltation")
NAMES = [widget.display_name for widget in MANIFEST.contributions.widgets]
LAPTOP_DOCK_PX = 400, 500


def explained(control, widget):
    while control is not widget and not control.toolTip():
        control = control.parent()
    return control is not widget


def test_every_widget_opens_once_fits_a_dock_and_explains_itself(window):
    for name in NAMES:
        _, widget = window.window.add_plugin_dock_widget("napari-saltation", name)
        assert open_widget(window, name) is widget
        assert {widget.next_widget, *widget.optional_widgets} <= {None, *NAMES}
        widget.fold.expand(animate=False)
        assert widget.scroller.widget().minimumSizeHint().width() < LAPTOP_DOCK_PX[0], name
        assert widget.minimumSizeHint().height() < LAPTOP_DOCK_PX[1], name
        for kind in (QAbstractSpinBox, QCheckBox, QComboBox, QLineEdit, QPushButton):
            assert all(explained(control, widget) for control in widget.findChildren(kind)), name
            assert all(explained(control, widget.below) for control in widget.below.findChildren(kind)), name


def test_one_dock_of_results_gives_way_to_another_without_widening_the_window(window, settle):
    window.add_tracks([[0, 0, 0, 0], [0, 1, 0, 1]])
    window.window.resize(1366, 768)
    widths = []
    for name in ("Transport analysis", "Saltation analysis", "Transport analysis"):
        dock = open_widget(window, name).below.parent
        settle()
        assert not dock().isHidden()
        widths.append(dock().parent().width())
    window.add_tracks([[0, 0, 0, 0], [0, 1, 0, 1]])  # which brings the menu of layers
    settle()
    assert {*widths, dock().parent().width()} == {1366}


@pytest.mark.parametrize(("key", "kind"), [("sand", "sand"), ("neurofilaments", "axon")])
def test_samples_open_calibrated(window, monkeypatch, key, kind):
    module = importlib.import_module(f"napari_saltation.samples.{kind}")
    simulate, scenes = module.simulate, []

    def shorter(scene, seed):
        scenes.append(scene)
        return simulate(dataclasses.replace(scene, frames=12), seed)

    monkeypatch.setattr(module, "simulate", shorter)
    (layer,) = window.open_sample("napari-saltation", key)
    assert window.dims.nsteps[0] == 12
    assert [str(unit) for unit in layer.units] == ["second", "micrometer", "micrometer"]
    assert dict(ViewerState.of(window).calibration(layer)) == pytest.approx(dict(scenes[0].calibration))


@pytest.mark.parametrize(("subject", "role"), [("sand", "trajectories"), ("filaments", "filaments")])
def test_the_demo_opens_on_its_result_with_its_plots(window, finish, subject, role):
    demo = getattr(demos, subject)(silent)
    analysis = fill(window, subject, demo)
    finish(analysis)
    assert analysis.plots.current is not None
    assert analysis.tracks.layer is window.layers[role]
    assert dict(analysis.calibration.value) == pytest.approx(demo.tables["tracks"].attrs["calibration"])
    assert (window.dims.current_step[0], window.dims.nsteps[0]) == (len(demo.movie) // 2, len(demo.movie))


QUITS_DURING_A_RUN = """
import threading
from qtpy.QtWidgets import QApplication
from napari_saltation.gui.base.runner import Runner

def work(progress):
    try:
        began.set()
        while True:
            progress("Working", 0, 0)
    finally:
        print("stopped")

app, began, runner = QApplication([]), threading.Event(), Runner()
runner.run(work, print)
began.wait()
"""


def test_a_run_is_stopped_before_python_ends():
    ended = subprocess.run([sys.executable, "-c", QUITS_DURING_A_RUN], capture_output=True, text=True, timeout=300)
    assert (ended.returncode, ended.stdout.strip()) == (0, "stopped")
