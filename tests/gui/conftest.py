import time

import pytest
from qtpy.QtCore import QEventLoop

from napari_saltation.gui import turns


@pytest.fixture
def settle(qapp):
    """`settle()` lets the window do the work that it has put off."""

    def wait():
        while turns.are_waiting():
            qapp.processEvents(QEventLoop.ProcessEventsFlag.WaitForMoreEvents)

    return wait


@pytest.fixture
def finish(qtbot, settle):
    """`finish(widget)` waits for its work to end and to be shown, and returns its message."""

    def wait(widget):
        deadline = time.monotonic() + 300
        while (settle() or widget.runner.busy) and time.monotonic() < deadline:
            qtbot.wait(2)
        assert not widget.runner.busy
        return widget.runner.message

    return wait
