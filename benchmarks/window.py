"""A real napari window to press buttons in, with a stopwatch."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

_BEAT_S = 0.01
_QUIET_S = 0.25  # One run can start the next after a short delay, as an edit starts the analysis.


class Wait(NamedTuple):
    """In seconds: from a press until its result is drawn, and the longest that the window stood still meanwhile."""

    whole: float
    frozen: float


class Window:
    def __init__(self, path: Path | None = None) -> None:
        import napari

        self.viewer = napari.Viewer()
        self.viewer.window.resize(1366, 768)
        self.opening = self.wait_for(lambda: path and self.viewer.open(path, plugin="napari-saltation"))

    def open(self, name: str):
        from napari_saltation.gui.base.widget import open_widget

        self.wait_for(lambda: open_widget(self.viewer, name))
        return open_widget(self.viewer, name)

    def wait_for(self, action: Callable[[], object]) -> Wait:
        """Qt's own loop runs meanwhile, as it does for a user. A freeze is the longest gap between a timer's beats."""
        from qtpy.QtCore import QEventLoop, Qt, QTimer

        from napari_saltation.gui import turns

        start = time.perf_counter()
        action()
        last_beat = last_busy = time.perf_counter()
        frozen = last_busy - start

        def beat() -> None:
            nonlocal last_beat, last_busy, frozen
            now, widgets = time.perf_counter(), self.viewer.window.dock_widgets.values()
            late, last_beat = now - last_beat - _BEAT_S, now
            frozen = max(frozen, late + _BEAT_S)
            if late > _BEAT_S or turns.are_waiting() or any(each.runner.busy for each in widgets):
                last_busy = now
            elif now - last_busy > _QUIET_S:
                loop.quit()

        loop, timer = QEventLoop(), QTimer(timerType=Qt.TimerType.PreciseTimer)
        timer.timeout.connect(beat)
        timer.start(round(1000 * _BEAT_S))
        loop.exec()
        timer.stop()
        return Wait(last_busy - start, frozen)

    def press(self, name: str, button: Callable, prepare: Callable = lambda widget: None) -> Wait:
        """`button` finds the button in the widget of this name."""
        widget = self.open(name)
        self.wait_for(lambda: prepare(widget))
        wait = self.wait_for(button(widget).click)
        for runner in (widget.runner, widget.below.runner):
            if runner.failed:
                raise RuntimeError(runner.message)
        return wait
