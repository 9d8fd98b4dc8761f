"""Keep the layers that serve one widget out of the way while another is in front."""

from typing import Any
from weakref import WeakSet

from napari.layers import Layer
from qtpy.QtCore import QObject, QTimer

from napari_saltation.gui.layers.placement import KEY
from napari_saltation.gui.layers.roles import ROLE, find, follow_image, keeping_selection


class HelperLayers(QObject):
    """A layer with one of a widget's `helper_roles` is put away, and one with its `mark_roles` is hidden."""

    def __init__(self) -> None:
        super().__init__()
        self._widgets: WeakSet[Any] = WeakSet()
        self._in_front: WeakSet[Any] = WeakSet()
        self._put_away: list[Layer] = []
        self._hidden: WeakSet[Layer] = WeakSet()
        self._settled = QTimer(self, singleShot=True)
        self._settled.timeout.connect(self._tidy)

    def set_in_front(self, widget: Any, in_front: bool) -> None:
        if not self._widgets:
            widget.state.layer_added.connect(self._tidy_soon)  # A run can end after its widget has gone behind.
        self._widgets.add(widget)
        (self._in_front.add if in_front else self._in_front.discard)(widget)
        self._tidy_soon()

    def _tidy_soon(self) -> None:
        self._settled.start()

    def _unwanted(self, kind: str) -> set[str]:
        known, wanted = (
            {role for widget in widgets for role in getattr(widget, kind)}
            for widgets in (self._widgets, self._in_front)
        )
        return known - wanted

    def _tidy(self) -> None:
        if (widget := next(iter(self._widgets), None)) is None:
            return
        viewer, helpers, marks = widget.viewer, self._unwanted("helper_roles"), self._unwanted("mark_roles")
        with keeping_selection(viewer):
            for layer in [layer for layer in self._put_away if layer.metadata[ROLE] not in helpers]:
                self._put_away.remove(layer)
                self._bring_back(viewer, layer)
        for layer in list(viewer.layers):
            role = layer.metadata.get(ROLE)
            if role in helpers:
                viewer.layers.remove(layer)
                self._put_away.append(layer)
            elif role in marks and layer.visible and layer not in self._hidden:
                layer.visible, layer.mode = False, "pan_zoom"  # Or a click would add a mark that nobody sees.
                self._hidden.add(layer)
            elif role not in marks and layer in self._hidden:
                layer.visible = True
                self._hidden.discard(layer)

    @staticmethod
    def _bring_back(viewer: Any, layer: Layer) -> None:
        """Unless its movie has been closed, or a newer layer has its role."""
        placement = layer.metadata[KEY]
        movie = next((other for other in viewer.layers if other.unique_id == placement.source), None)
        if movie is not None and find(viewer, layer.metadata[ROLE], placement) is None:
            viewer.add_layer(layer)
            follow_image(viewer, movie)
