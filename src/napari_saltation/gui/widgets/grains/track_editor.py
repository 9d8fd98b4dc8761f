"""Pick tracks on the canvas, and delete, cut or join them."""

import contextlib
import re
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from napari.layers import Layer, Tracks
from qtpy.QtCore import QObject
from qtpy.QtWidgets import QLineEdit

from napari_saltation.core.errors import InputError
from napari_saltation.gui.base.choosers import LayerChooser
from napari_saltation.gui.base.widget import Panel, PluginWidget, note
from napari_saltation.gui.layers.placement import Placement
from napari_saltation.gui.layers.roles import add, discard, find, keeping_selection
from napari_saltation.gui.layers.tables import table_of
from napari_saltation.gui.widgets.grains.track_layers import PICKED, TRAJECTORIES, show_trajectories

PICK_PX = 12
MOST_UNDOS = 50
HIGHLIGHT = {"vector_style": "line", "edge_color": "white", "edge_width": 3, "opacity": 0.6}


class TrackEditor(QObject):
    """Adds its rows to `panel`. A click on the canvas picks a track while the tracks' layer is selected."""

    def __init__(self, owner: PluginWidget, panel: Panel) -> None:
        super().__init__(owner)
        self._owner = owner
        self._undos: list[tuple[set[int], pd.DataFrame]] = []
        self.tracks = LayerChooser(
            owner.state,
            Tracks,
            TRAJECTORIES,
            tooltip="The tracks to correct.",
            missing="Link some grains first.",
        )
        self.picked = QLineEdit(placeholderText="click a track, or type numbers")
        self.picked.setToolTip("The numbers of the tracks to edit.")
        self.delete_button = owner.button("Delete", self._delete, "Move these tracks' detections to the unlinked ones.")
        self.cut_button = owner.button("Cut", self._cut, "Start a new track at the frame that is shown.")
        self.join_button = owner.button("Join", self._join, "Make these tracks one, and bridge the gap.")
        self.undo_button = owner.button("Undo", self._undo, "Take back the last edit.")
        panel.add(note("To correct a track, click on it; Shift-click adds another."))
        panel.add(self.tracks, "Tracks")
        panel.add(self.picked, "Picked")
        panel.add_row(self.delete_button, self.cut_button, self.join_button, self.undo_button)
        self.picked.textChanged.connect(self._highlight)
        self.tracks.changed.connect(self.forget)
        _listen_for_clicks(owner.viewer, self)

    def forget(self) -> None:
        """Drop the picks and the edits to undo, as they belong to other tracks."""
        self._undos.clear()
        self.picked.clear()

    def click(self, position: Any, *, adding: bool) -> None:
        """Pick the track whose drawn tail passes nearest to this position in the viewer."""
        layer = self.tracks.layer
        if not isinstance(layer, Tracks) or layer not in self._owner.viewer.layers.selection:
            return
        now, y, x = Placement.of(layer).at(self._owner.viewer, position)
        ids, data = _ids(layer), layer.data
        age = round(now) - data[:, 1]
        rows = np.flatnonzero((age >= -layer.head_length) & (age <= layer.tail_length))
        end = data[rows, -1] + 1j * data[rows, -2]
        start = np.where(np.roll(ids[rows], 1) == ids[rows], np.roll(end, 1), end)
        start[:1] = end[:1]
        step, aim = end - start, x + 1j * y - start
        distance = abs(aim - step * np.clip((aim * step.conj()).real / (abs(step) ** 2 + 1e-9), 0, 1))
        hit = {int(ids[rows[distance.argmin()]])} if distance.min(initial=np.inf) <= PICK_PX else set()
        self.picked.setText(", ".join(map(str, sorted(hit ^ set(self._typed()) if adding else hit))))

    def _typed(self) -> list[int]:
        return [int(number) for number in re.findall(r"-?\d{1,18}", self.picked.text())]

    def _highlight(self) -> None:
        layer, viewer = self.tracks.layer, self._owner.viewer
        if not isinstance(layer, Tracks):
            return
        placement, ids, points = Placement.of(layer), _ids(layer), layer.data[:, -2:]
        steps = np.flatnonzero(np.isin(ids[1:], self._typed()) & (ids[1:] == ids[:-1]))
        lines = np.stack([points[steps], points[steps + 1] - points[steps]], axis=1)
        with keeping_selection(viewer):
            if not len(lines):
                discard(viewer, PICKED, placement)
            elif (drawn := find(viewer, PICKED, placement)) is not None:
                drawn.data = lines  # napari is slow to remove a layer
            else:
                add(viewer, "vectors", lines, PICKED, placement, **placement.transform(2), **HIGHLIGHT)

    def _chosen(self) -> list[int]:
        if not self._typed():
            raise InputError("Pick a track first: select the tracks' layer and click on one, or type its number.")
        return self._typed()

    def _delete(self) -> None:
        from napari_saltation.core.editing import delete_tracks

        ids = self._chosen()
        self._edit(lambda table: delete_tracks(table, ids), f"Deleted track {self.picked.text()}.")

    def _cut(self) -> None:
        from napari_saltation.core.editing import cut_track

        ids, frame = self._chosen(), Placement.of(self.tracks.require()).current_frame(self._owner.viewer)
        if len(ids) > 1:
            raise InputError("Pick just one track to cut.")
        self._edit(lambda table: cut_track(table, ids[0], frame), f"Cut track {ids[0]} at frame {frame}.")

    def _join(self) -> None:
        from napari_saltation.core.editing import join_tracks

        ids = self._chosen()
        self._edit(lambda table: join_tracks(table, ids), f"Joined tracks {self.picked.text()}.")

    def _edit(self, change: Callable[[pd.DataFrame], pd.DataFrame], sentence: str) -> None:
        from napari_saltation.core.motion import reclassified
        from napari_saltation.core.tracks import with_flags

        layer, ids = self.tracks.require(), self._chosen()
        table = table_of(layer)

        def done(edited: pd.DataFrame) -> str:
            # Only the rows that changed are kept, since the table may have millions.
            touched = {*ids, *edited["track_id"][edited["track_id"] > table["track_id"].max()]}
            undo = touched, with_flags(table[table["track_id"].isin(ids)])
            self._show(layer, edited, [*self._undos, undo][-MOST_UNDOS:])
            return sentence

        self._owner.runner.run(lambda _: reclassified(change(table)), done, uses=[layer])

    def _undo(self) -> None:
        from napari_saltation.core.editing import gather

        if not self._undos:
            raise InputError("There is no edit to undo.")
        layer, (touched, rows) = self.tracks.require(), self._undos[-1]
        table = table_of(layer)

        def done(restored: pd.DataFrame) -> str:
            self._show(layer, restored, self._undos[:-1])
            return "Undone."

        self._owner.runner.run(lambda _: gather(table[~table["track_id"].isin(touched)], rows), done, uses=[layer])

    def _show(self, layer: Layer, table: pd.DataFrame, undos: list[tuple[set[int], pd.DataFrame]]) -> None:
        self.tracks.layer = show_trajectories(self._owner.viewer, table, Placement.of(layer), edit_of=layer)
        self.picked.clear()
        self._undos = undos
        self._owner.state.tracks_changed.emit()


def _ids(layer: Tracks) -> np.ndarray:
    return layer.features["track_id"].to_numpy()


def _listen_for_clicks(viewer: Any, editor: TrackEditor) -> None:
    """Until the editor is closed. Dragging still pans."""
    click = weakref.WeakMethod(editor.click)

    def on_press(_: Any, event: Any) -> Iterator[None]:
        position, adding, pressed_at = event.position, "Shift" in event.modifiers, np.array(event.pos)
        yield
        while event.type == "mouse_move":
            yield
        if np.hypot(*(event.pos - pressed_at)) < 4 and (pick := click()):
            pick(position, adding=adding)

    def stop() -> None:
        with contextlib.suppress(ValueError):  # a closed viewer has dropped it already
            callbacks.remove(on_press)

    callbacks = viewer.mouse_drag_callbacks
    callbacks.append(on_press)
    editor.destroyed.connect(stop)
