"""Remake the pictures in docs/images, in a real napari window.

    uv run python docs/screenshots/remake.py [PAGE ...]

Every other script in this folder is a page, with a function `shoot(studio)`.
With no screen, put `xvfb-run -a -s "-screen 0 1440x900x24"` before the command.
"""

import io
import os
import runpy
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image

HERE = Path(__file__).parent
IMAGES = HERE.parent / "images"
LARGEST_BYTES = 300_000
WINDOW_PX = 1366, 768


class Studio:
    """A fresh viewer, of a laptop's size, to drive and to photograph."""

    def __init__(self) -> None:
        import napari

        self.viewer = napari.Viewer()
        self.viewer.window.resize(*WINDOW_PX)
        self.pause()

    def pause(self, seconds: float = 0.3) -> None:
        from qtpy.QtCore import QEventLoop, QTimer

        loop = QEventLoop()
        QTimer.singleShot(round(1000 * seconds), loop.quit)
        loop.exec()

    def open(self, name: str):
        """Dock the widget with this name in napari.yaml, and return it."""
        from napari_saltation.gui.base.widget import open_widget

        first = not self.viewer.window.dock_widgets
        widget = open_widget(self.viewer, name)
        self.pause()
        if first:  # the dock has taken room from the canvas
            self.viewer.fit_to_view()
        self.finish(widget)
        return widget

    @property
    def busy(self) -> bool:
        from napari_saltation.gui import turns

        return turns.are_waiting() or any(widget.runner.busy for widget in self.viewer.window.dock_widgets.values())

    def finish(self, widget) -> str:
        """Wait for all work to end. This widget's must succeed, and its message is returned."""
        give_up = time.monotonic() + 600
        for _ in range(3):  # One run can start the next, as tracking starts the analysis.
            self.pause()
            while self.busy and time.monotonic() < give_up:
                self.pause(0.05)
        if self.busy or widget.runner.failed:
            raise RuntimeError(widget.runner.message or "The widget did not finish.")
        return widget.runner.message

    def save(self, name: str, widget=None) -> None:
        """Write docs/images/NAME.png: the whole window, or only this widget."""
        from qtpy.QtCore import QBuffer

        self.pause(0.6)
        if widget is None:
            picture = Image.fromarray(self.viewer.window.screenshot(flash=False))
        else:
            buffer = QBuffer()
            widget.grab().save(buffer, "PNG")
            picture = Image.open(io.BytesIO(bytes(buffer.data())))
        picture, path = picture.convert("RGB"), IMAGES / f"{name}.png"
        picture.save(path, optimize=True)
        for colours in (256, 128, 64, 32):
            if path.stat().st_size > LARGEST_BYTES:
                picture.quantize(colours, Image.Quantize.MAXCOVERAGE, 1).save(path, optimize=True)
        print(f"{path.name}: {path.stat().st_size // 1000} kB")


def main(pages: list[str]) -> None:
    every = sorted(script.stem for script in HERE.glob("*.py") if script.name != Path(__file__).name)
    IMAGES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NAPARI_CONFIG"] = str(Path(folder) / "settings.yaml")  # not the user's own layout
        for page in pages or every:
            studio = Studio()
            runpy.run_path(str(HERE / f"{page}.py"))["shoot"](studio)
            studio.viewer.close()


if __name__ == "__main__":
    main(sys.argv[1:])
