"""Keep the layers that serve one widget out of the way while another is in front."""

from typing import Any
from weakref import WeakSet

from napari.layers import Layer

from napari_saltation.gui.layers.placement import KEY
from napari_saltation.gui.layers.roles import ROLE, find, follow_image, insert, keeping_selection, layer_with_id
from napari_saltation.gui.turns import deferred


class HelperLayers:
    """A layer with one of a widget's `helper_roles` is put away, and one with its `mark_roles` is hidden."""

    def __init__(self) -> None:
        self._helper_roles: set[str] = set()
        self._mark_roles: set[str] = set()
        self._in_front: WeakSet[Any] = WeakSet()
        self._put_away: list[Layer] = []
        self._hidden: WeakSet[Layer] = WeakSet()
        self._state: Any = None

    def set_in_front(self, widget: Any, in_front: bool) -> None:
        if self._state is None:
            self._state = widget.state
            self._state.layer_added.connect(self._tidy)  # A run can end after its widget has gone behind.
            self._state.layer_removed.connect(self._forget_movie)
        self._helper_roles.update(widget.helper_roles)
        self._mark_roles.update(widget.mark_roles)
        (self._in_front.add if in_front else self._in_front.discard)(widget)
        self._tidy()

    def _forget_movie(self, closed: Layer) -> None:
        """Some helpers read from their movie, and would keep it in memory."""
        self._put_away = [layer for layer in self._put_away if layer.metadata[KEY].source != closed.unique_id]

    @deferred
    def _tidy(self) -> None:
        """By now, the widget that takes another's place has come to the front."""
        if (viewer := self._state.viewer) is None:
            return
        wanted = {role for widget in self._in_front for role in (*widget.helper_roles, *widget.mark_roles)}
        helpers, marks = self._helper_roles - wanted, self._mark_roles - wanted
        for layer in viewer.layers:
            unwanted = layer.metadata.get(ROLE) in helpers | marks
            if unwanted and layer.visible and layer not in self._hidden:
                layer.visible, layer.mode = False, "pan_zoom"  # Or a click would add a mark that nobody sees.
                self._hidden.add(layer)
            elif not unwanted and layer in self._hidden:
                layer.visible = True
                self._hidden.discard(layer)
        # napari takes a tenth of a second to add or remove a layer, so the window gets a turn after each.
        if leaving := [layer for layer in viewer.layers if layer.metadata.get(ROLE) in helpers]:
            viewer.layers.remove(leaving[0])
            self._put_away.append(leaving[0])
            self._tidy()
        elif returning := [layer for layer in self._put_away if layer.metadata[ROLE] not in helpers]:
            self._put_away.remove(returning[0])
            with keeping_selection(viewer):
                self._bring_back(viewer, returning[0])
            self._tidy()

    @staticmethod
    def _bring_back(viewer: Any, layer: Layer) -> None:
        """Unless its movie has been closed, or a newer layer has its role."""
        placement = layer.metadata[KEY]
        movie = layer_with_id(viewer, placement.source)
        if movie is not None and find(viewer, layer.metadata[ROLE], placement) is None:
            insert(viewer, layer)
            follow_image(viewer, movie)
