"""Every place where we go beyond napari's public interface, with the reason.

`tests/gui/test_workarounds.py` tests each, and pyproject.toml holds napari to the versions that they are tested on.
"""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from napari.layers import Layer
from qtpy.QtWidgets import QOpenGLWidget


def without_proxy(viewer: Any) -> Any:
    """The viewer itself, in place of the proxy that napari gives to a widget.

    Each widget gets a new proxy, and each layer taken from it is wrapped anew, so neither can be recognised again.
    `napari.current_viewer` gives no proxy, but with two windows it may give the other one.
    """
    return inspect.unwrap(viewer)


def replace_layer_data(layer: Layer, layer_data: Callable[[Any], Any]) -> None:
    """Make every writer, and Duplicate, take this layer's rows from `layer_data(layer)`.

    A long table shows only a page of its rows. napari has no hook before a layer is saved, so its own CSV writer
    would save that page alone.
    """
    layer.as_layer_data_tuple = partial(layer_data, layer)


def canvases(viewer: Any) -> list[QOpenGLWidget]:
    """The viewer's OpenGL widgets, which napari keeps private. A viewer with no window has none."""
    window = getattr(viewer, "window", None)
    return window.main_menu.window().centralWidget().findChildren(QOpenGLWidget) if window else []


def make_canvas_current(viewer: Any) -> None:
    """Call this before a layer is removed, when napari sends OpenGL commands to whichever context is current.

    Once a dock has been repainted that is not the canvas's, and the next draw crashes.
    """
    for canvas in canvases(viewer):
        canvas.makeCurrent()
