"""Run work off the GUI thread, with a progress bar, a Cancel button and a message."""

import atexit
import math
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from napari.layers import Layer
from qtpy.QtCore import Qt, QTimer, Signal
from qtpy.QtWidgets import QGridLayout, QLabel, QProgressBar, QPushButton, QWidget

from napari_saltation.core.errors import InputError
from napari_saltation.core.progress import COMPILING, Progress
from napari_saltation.gui.turns import deferred

Work = Callable[[Progress], Any]
Steps = Generator[None, None, str | None]
Done = Callable[[Any], str | Steps | None]
"""Shows the result, on the GUI thread, and may return a sentence about it. At each `yield`, the window gets a turn."""

_QUICK_POLL_MS, _POLL_MS = 10, 100  # each poll takes the GIL from the work, so long work is polled less
_QUIET_S, _REPORT_S = 0.4, 0.5


class _CancelledError(Exception):
    pass


class _Job(threading.Thread):
    """It never touches Qt: the runner polls it, so no rate of reports can swamp the window."""

    def __init__(self, work: Work, done: Done, uses: Iterable[Layer | None], lock: threading.Lock) -> None:
        super().__init__(daemon=True)
        self.work, self.done, self.uses, self.lock = work, done, list(uses), lock
        self.report = ("Working", 0, 0)
        self.began = time.monotonic()
        self.cancelled = False
        self.compiling = 0
        self.compiled_at = self.reported_at = -math.inf
        self.result: Any = None
        self.error: Exception | None = None
        self.steps: Iterator[None] | None = None

    def progress(self, stage: str, done: int, total: int) -> None:
        if self.cancelled:
            raise _CancelledError
        self.report = stage, done, total

    def run(self) -> None:
        from napari_saltation.core.compiled import noticing_compiles  # slow, so imported here, off the GUI thread

        try:
            with self.lock, noticing_compiles(self._count_compiles):
                self.progress(*self.report)
                self.result = self.work(self.progress)
        except Exception as error:
            self.error = error

    def show(self, say: Callable[[str], None]) -> Iterator[None]:
        if self.error:
            raise self.error
        shown = self.done(self.result)
        if (sentence := (yield from shown) if isinstance(shown, Generator) else shown) is not None:
            say(sentence)

    def _count_compiles(self, started: bool) -> None:
        self.compiling, self.compiled_at = max(self.compiling + (1 if started else -1), 0), time.monotonic()


@atexit.register
def _stop_jobs() -> None:
    """Python aborts if it ends while a thread is inside OpenCV, as it may when napari is closed during a run."""
    jobs = [thread for thread in threading.enumerate() if isinstance(thread, _Job)]
    for job in jobs:
        job.cancelled = True
    for job in jobs:
        job.join()


class _Button(QPushButton):
    def __init__(self, text: str, runner: "Runner", tooltip: str) -> None:
        super().__init__(text, toolTip=f"<p>{tooltip}</p>")
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)  # on macOS too, so that what was being typed counts
        self._runner = runner

    def mousePressEvent(self, event: Any) -> None:
        """If leaving a field has just had its text refused, the old value must not run in its place."""
        if not self._runner.just_failed:
            super().mousePressEvent(event)


class Runner(QWidget):
    """Runs one job at a time, and beside it one preview, of which only the latest matters."""

    running_changed = Signal(bool)
    said = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.failed = False
        self._said_at = -math.inf
        self._job: _Job | None = None
        self._preview: _Job | None = None
        self._waiting_preview: _Job | None = None
        self._showing: _Job | None = None
        self._locks = threading.Lock(), threading.Lock()
        self._label = QLabel(wordWrap=True, textFormat=Qt.TextFormat.PlainText)
        self._label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self._label.setMinimumWidth(1)
        self._stage = QLabel(wordWrap=True, textFormat=Qt.TextFormat.PlainText)
        self.bar = QProgressBar()
        self.cancel_button = QPushButton("Cancel", toolTip="Stop, and leave the layers as they are.")
        self.cancel_button.clicked.connect(self._cancel_clicked)
        layout = QGridLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self._label, 0, 0, 1, 2)
        layout.addWidget(self._stage, 1, 0, 1, 2)
        layout.addWidget(self.bar, 2, 0)
        layout.addWidget(self.cancel_button, 2, 1)
        self._timer = QTimer(self)
        self._timer.timeout.connect(self._poll)
        self.say("")
        self._draw()

    @property
    def busy(self) -> bool:
        return self._job is not None or self._preview is not None

    @property
    def message(self) -> str:
        return self._label.text()

    @property
    def just_failed(self) -> bool:
        """Whether there is a fault that the user has had no time to read."""
        return self.failed and time.monotonic() - self._said_at < _QUIET_S

    @property
    def stage(self) -> str:
        return self._stage.text()

    def say(self, text: str, *, failed: bool = False) -> None:
        self.failed = failed
        self._said_at = time.monotonic()
        self._label.setText(text)
        self._label.setVisible(bool(text))
        fault = "border-left: 3px solid #e3a008; border-radius: 0; padding-left: 4px;"
        self._label.setStyleSheet(fault if failed else "")
        self.said.emit()

    def button(self, text: str, action: Callable[[], Any], tooltip: str, *, main: bool = False) -> QPushButton:
        """Make a button that is disabled during a run. An InputError from its action is shown as a message."""

        def act() -> None:
            with self.showing_errors():
                action()

        button = _Button(text, self, tooltip)
        button.clicked.connect(act)
        self.running_changed.connect(button.setDisabled)
        if main:
            button.setStyleSheet(
                "QPushButton:enabled { background: #2f6fb5; color: white; font-weight: bold; }"
                "QPushButton:hover { background: #3d82cf; }"
            )
        return button

    @contextmanager
    def showing_errors(self) -> Iterator[None]:
        """Show what is the user's to fix as a message."""
        try:
            yield
        except InputError as error:
            self.say(str(error), failed=True)
        except MemoryError:
            self.say("There is not enough memory for this. Try fewer frames or a region.", failed=True)
        except Exception as error:  # our fault: napari reports it in full
            self.say(f"This failed unexpectedly: {error}", failed=True)
            raise

    def run(self, work: Work, done: Done, uses: Iterable[Layer | None] = ()) -> None:
        """Call `work(progress)` in a thread, then `done(result)` here, unless a layer it uses is removed."""
        if self._job:
            self._job.cancelled = True
        self._job = _Job(work, done, uses, self._locks[0])
        self.say("")
        self._start(self._job)
        self.running_changed.emit(True)

    def preview(self, work: Work, done: Done, uses: Iterable[Layer | None] = ()) -> None:
        """As `run`, for what follows a slider: it shows a bar only if slow, and skips what is out of date."""
        job = _Job(work, done, uses, self._locks[1])
        if self._preview:
            self._waiting_preview = job
        else:
            self._preview = job
            self._start(job)

    def cancel(self, message: str = "") -> None:
        for job in filter(None, (self._job, self._preview)):
            job.cancelled = True
        was_busy = self.busy
        self._job = self._preview = self._waiting_preview = None
        if was_busy:
            self.say(message)
            self.running_changed.emit(False)
        self._draw()

    def layer_removed(self, layer: Layer) -> None:
        """A job may remove its own layer, as it shows its result."""
        jobs = (job for job in (self._job, self._preview, self._waiting_preview) if job and job is not self._showing)
        if any(used is layer for job in jobs for used in job.uses):
            self.cancel(f"Stopped, because the layer “{layer.name}” was removed.")

    def _cancel_clicked(self) -> None:
        self.cancel("Cancelled. Nothing was changed.")

    def _start(self, job: _Job) -> None:
        job.start()
        self._timer.start(_QUICK_POLL_MS)

    @deferred
    def _poll(self) -> None:
        if job := next((job for job in (self._job, self._preview) if job and not job.is_alive()), None):
            self._show_step(job)
            self._poll()
        else:
            self._draw()

    def _show_step(self, job: _Job) -> None:
        self._showing, job.steps = job, job.steps or job.show(self.say)
        if job is self._job:
            self.cancel_button.hide()  # It is too late for nothing to change.
        has_more = False
        try:
            with self.showing_errors():
                has_more = next(job.steps, False) is None
        finally:
            self._showing = None
            if not has_more:
                job.steps = None  # They hold the job, whose result would then wait for the collector.
                self._release(job)

    def _release(self, job: _Job) -> None:
        if job is self._job:
            self._job = None
            self.running_changed.emit(False)
        elif job is self._preview:
            self._preview, self._waiting_preview = self._waiting_preview, None
            if self._preview:
                self._preview.began = time.monotonic()
                self._start(self._preview)

    def _draw(self) -> None:
        slow = self._preview and time.monotonic() - self._preview.began > _QUIET_S
        job = self._job or (self._preview if slow else None)
        for part in (self._stage, self.bar, self.cancel_button):
            part.setVisible(job is not None)
        if job:
            self._report(job)
        if not self.busy:
            self._timer.stop()

    def _report(self, job: _Job) -> None:
        """Each change repaints the window, during which the work waits for the GIL. So the bar is never animated."""
        now = time.monotonic()
        if now - job.began > _QUIET_S and self._timer.interval() != _POLL_MS:
            self._timer.start(_POLL_MS)
        if now - job.reported_at < _REPORT_S:
            return
        job.reported_at = now
        compiling = job.compiling or now - job.compiled_at < _QUIET_S  # no flicker between functions
        stage, done, total = (COMPILING, 0, 0) if compiling else job.report
        self._stage.setText(f"{stage[:1].upper()}{stage[1:]}…")
        self.bar.setFormat("%p%" if total else f"{now - job.began:.0f} s")
        self.bar.setValue(100 * done // total if total else 0)
