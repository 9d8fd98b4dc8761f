"""Tries an installed plugin: `movie` writes a movie of one grain, and `widget` finds the grain in napari."""

import sys

import numpy as np
import tifffile


def movie() -> None:
    frames = np.zeros((9, 32, 32), np.uint8)
    frames[4, 10:14, 10:14] = 99
    tifffile.imwrite("movie.tif", frames)


def widget() -> None:
    import napari
    from qtpy.QtTest import QTest

    viewer = napari.Viewer()
    viewer.open("movie.tif", plugin="napari-saltation")
    _, detect = viewer.window.add_plugin_dock_widget("napari-saltation", "Detect grains")
    detect.detect_button.click()
    while detect.runner.busy:
        QTest.qWait(50)
    print(message := detect.runner.message)
    viewer.close()
    sys.exit(not message.startswith("1 grains"))


if __name__ == "__main__":
    {"movie": movie, "widget": widget}[sys.argv[1]]()
