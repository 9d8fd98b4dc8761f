"""The row of tools under the results: pick tracks, step through the doubtful ones, and correct them."""

import contextlib
import re
import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from napari.layers import Image, Layer, Tracks
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QHBoxLayout, QLineEdit, QPushButton, QWidget

from napari_saltation.core.errors import InputError
from napari_saltation.core.progress import Progress
from napari_saltation.core.recording import Recording
from napari_saltation.gui.base.choosers import LayerChooser
from napari_saltation.gui.base.state import MovieChoice
from napari_saltation.gui.layers.picks import PICKED, bring_into_view, nearest_track, show_picks
from napari_saltation.gui.layers.placement import Placement
from napari_saltation.gui.layers.roles import ROLE, discard_all, keeping_selection
from napari_saltation.gui.layers.tables import edit_table, table_of
from napari_saltation.gui.results.dock import ResultsDock
from napari_saltation.gui.results.plots import CLICK_PX
from napari_saltation.gui.turns import deferred

MOST_UNDOS = 50

Change = Callable[[pd.DataFrame, Progress], pd.DataFrame]


class _Undo(NamedTuple):
    """Only the rows that an edit changed are kept, since the table may have millions."""

    touched: set[int]
    rows: pd.DataFrame


class TrackEditor(QWidget):
    """It is disabled while there are no tracks. A click on the canvas picks one while their layer is selected."""

    role: ClassVar[str]
    missing: ClassVar[str]
    """What to tell a user who has no tracks."""
    tracks_changed = Signal(bool)
    """There are other tracks, or none. True if they only differ by an edit."""
    picks_changed = Signal()

    def __init__(self, dock: ResultsDock) -> None:
        super().__init__()
        self.viewer, self.state, self.runner = dock.viewer, dock.state, dock.runner
        self._dock: Any = weakref.proxy(dock)
        self._undos: weakref.WeakKeyDictionary[Layer, list[_Undo]] = weakref.WeakKeyDictionary()
        self._doubts: pd.DataFrame | None = None
        self._checked: set[tuple[int, str]] = set()
        self._stepping: tuple[Any, int] = (None, 0)
        self._editing = False
        self._versions = 0
        tooltip = "The tracks to check and correct."
        self.tracks = LayerChooser(self.state, Tracks, self.role, tooltip=tooltip, missing=self.missing)
        dock.add_row(self.tracks)  # Beside the buttons, it would widen a laptop's window.
        self.row = QHBoxLayout(self)
        self.row.setContentsMargins(0, 0, 0, 0)
        self.row.setSpacing(3)
        self.next_button = self.add_button(
            "Next to check", self.check_next, "Go to the least certain track or event that you have not yet seen."
        )
        self.picked = QLineEdit(placeholderText="click a track", minimumWidth=60)
        self.picked.setToolTip("The tracks to edit. Click one, Shift-click another, or type their numbers.")
        self.row.addWidget(self.picked, stretch=1)
        self.delete_button = self.add_button("Delete", self._delete, "Leave these tracks out of every measurement.")
        self.trim_start_button = self.add_button(
            "Trim start", partial(self._trim, "first"), "Leave out its frames before the one in view."
        )
        self.trim_end_button = self.add_button(
            "Trim end", partial(self._trim, "last"), "Leave out its frames after the one in view."
        )
        self.cut_button = self.add_button("Cut", self._cut, "Start a new track at the frame in view.")
        self.join_button = self.add_button("Join", self._join, "Make these tracks one, and bridge the gap.")
        self.undo_button = self.add_button("Undo", self._undo, "Take back the last edit.")
        self.picked.textChanged.connect(self._on_picks)
        self.tracks.changed.connect(self._on_layer)
        self.state.layers_changed.connect(self._offer_layers)
        self.state.tracks_changed.connect(self._on_new_rows)
        self.state.slider_moved.connect(self._follow_slider)
        self.state.movie.changed.connect(self._follow_movie)
        self.tracks.activated.connect(self.lead_movie)
        self.state.layer_added.connect(self._on_added)
        dock.front_changed.connect(self.picked.clear)
        _listen_for_clicks(self.viewer, self)
        self._offer_layers()
        self._on_layer()

    def add_button(self, text: str, action: Callable[[], None], tooltip: str, place: int = -1) -> QPushButton:
        self.row.insertWidget(place, button := self.runner.button(text, action, tooltip))
        return button

    def doubt_finder(self) -> Callable[[pd.DataFrame], pd.DataFrame]:
        """A function for a thread. It gives `track_id`, `other_id`, `frame` and `reason`, the least certain first."""
        raise NotImplementedError

    @staticmethod
    def tidied(edited: pd.DataFrame) -> pd.DataFrame:
        """An edited table, with the columns that depend on whole tracks brought up to date."""
        return edited

    @property
    def picks(self) -> list[int]:
        return [int(number) for number in re.findall(r"-?\d{1,18}", self.picked.text())]

    @property
    def frame(self) -> int:
        return Placement.of(self.tracks.require()).current_frame(self.viewer)

    def pick(self, ids: Iterable[int], *, adding: bool = False) -> None:
        self.picked.setText(", ".join(map(str, sorted(set(ids) ^ set(self.picks) if adding else set(ids)))))

    def click(self, position: Any, *, adding: bool) -> None:
        layer = self.tracks.layer
        if self._dock.in_front and isinstance(layer, Tracks) and layer in self.viewer.layers.selection:
            self.pick(nearest_track(layer, Placement.of(layer).at(self.viewer, position)), adding=adding)

    def go_to(self, ids: list[int], frame: int) -> None:
        """Show these tracks in this frame, picked."""
        layer = self.tracks.require()
        self.lead_movie()
        layer.visible = True
        Placement.of(layer).go_to(self.viewer, frame)
        self.pick(ids)
        bring_into_view(self.viewer, layer, ids[0], frame)

    def step_through(self, places: pd.DataFrame) -> None:
        """Go to the first `track_id` and `frame`, or to the next if these are the same rows as last time."""
        key, (last, step) = tuple(places["track_id"]), self._stepping
        self._stepping = _, step = key, (step + 1) % len(key) if key == last else 0
        track, frame = (int(places[name].iloc[step]) for name in ("track_id", "frame"))
        self.go_to([track], frame)
        more = f" It is {step + 1} of {len(key):,} here: click again for the next." * (len(key) > 1)
        self.runner.say(f"Track {track}, in frame {frame}.{more}")

    def check_next(self) -> None:
        if self._doubts is not None:
            self.runner.say(self._show_next(self._doubts))
            return
        layer, find_doubts = self.tracks.require(), self.doubt_finder()
        table = self.state.table(layer)

        def done(doubts: pd.DataFrame) -> str | None:
            return self._show_next(doubts) if layer is self.tracks.layer else None

        self.runner.run(lambda _: find_doubts(table), done, uses=[layer])

    def forget_doubts(self) -> None:
        self._doubts = None

    def _show_next(self, doubts: pd.DataFrame) -> str:
        self._doubts = doubts
        for place, doubt in enumerate(doubts.itertuples(), 1):
            if (doubt.track_id, doubt.reason) not in self._checked:
                self._checked.add((doubt.track_id, doubt.reason))
                self.go_to([doubt.track_id, *[doubt.other_id] * (doubt.other_id >= 0)], doubt.frame)
                return f"{place} of {len(doubts):,}: track {doubt.track_id} {doubt.reason}."
        self._checked.clear()
        return f"You have seen all {len(doubts):,}. Press again to start over." if len(doubts) else "None is in doubt."

    def edit(self, change: Change, sentence: str, uses: Iterable[Layer] = ()) -> None:
        """Change the picked tracks, in a way that can be undone."""
        from napari_saltation.core.tracks import with_flags

        layer, ids = self.tracks.require(), self.chosen()
        table, version = table_of(layer), self._versions

        def work(progress: Progress) -> tuple[pd.DataFrame, _Undo]:
            edited = self.tidied(change(table, progress))
            touched = {*ids, *edited["track_id"][edited["track_id"] > table["track_id"].max()]}
            return edited, _Undo(touched, Recording.of(table).attach(with_flags(table[table["track_id"].isin(ids)])))

        def done(result: tuple[pd.DataFrame, _Undo]) -> str:
            if version != self._versions:
                raise InputError("The tracks changed meanwhile, so this edit was not made.")
            self._replace(layer, result[0], [*self._undos.get(layer, []), result[1]][-MOST_UNDOS:])
            return sentence

        self.runner.run(work, done, uses=[layer, *uses])

    def chosen(self) -> list[int]:
        if not self.picks:
            raise InputError("Pick a track first: click on one, or type its number.")
        return self.picks

    def chosen_one(self) -> int:
        if len(self.chosen()) > 1:
            raise InputError("Pick just one track for this.")
        return self.picks[0]

    def _delete(self) -> None:
        from napari_saltation.core.editing import delete_tracks

        ids = self.chosen()
        self.edit(lambda table, _: delete_tracks(table, ids), f"Deleted track {self.picked.text()}.")

    def _trim(self, end: str) -> None:
        from napari_saltation.core.editing import trim_track

        track, kept = self.chosen_one(), {end: self.frame}
        sentence = f"The {end} frame of track {track} is now {self.frame}."
        self.edit(lambda table, _: trim_track(table, track, **kept), sentence)

    def _cut(self) -> None:
        from napari_saltation.core.editing import cut_track

        track, frame = self.chosen_one(), self.frame
        self.edit(lambda table, _: cut_track(table, track, frame), f"Cut track {track} at frame {frame}.")

    def _join(self) -> None:
        from napari_saltation.core.editing import join_tracks

        ids = self.chosen()
        self.edit(lambda table, _: join_tracks(table, ids), f"Joined tracks {self.picked.text()}.")

    def _undo(self) -> None:
        from napari_saltation.core.editing import gather

        layer = self.tracks.require()
        if not (undos := self._undos.get(layer)):
            raise InputError("There is no edit to undo.")
        table, (touched, rows) = table_of(layer), undos[-1]

        def done(restored: pd.DataFrame) -> str:
            self._replace(layer, restored, undos[:-1])
            return "Undone."

        self.runner.run(lambda _: gather(rows, table[~table["track_id"].isin(touched)][rows.columns]), done, [layer])

    def _replace(self, layer: Layer, table: pd.DataFrame, undos: list[_Undo]) -> None:
        self._editing = True
        try:
            with keeping_selection(self.viewer):
                self.tracks.layer = layer = edit_table(self.viewer, layer, table, self.role)
            self.state.tracks_changed.emit()
        finally:
            self._editing = False
        self._undos[layer], self._doubts = undos, None
        self.picked.clear()
        self.tracks_changed.emit(True)

    def _offer_layers(self) -> None:
        self.tracks.setVisible(self.tracks.count() > 1)
        self._name_movie()

    def _name_movie(self) -> None:
        """Results that lie under another movie must not be taken for its own."""
        layer, chosen = self.tracks.layer, self.state.chosen_layer
        source = None if layer is None else self.state.source_of(layer)
        if isinstance(source, Image) and chosen is not None and source is not chosen:
            self._dock.set_caption(f"These results are of “{source.name}”, not of “{chosen.name}”.")
        else:
            self._dock.set_caption("")

    def _follow_movie(self) -> None:
        offered = (layer for layer in self.viewer.layers if self.tracks.offers_now(layer))
        own = [layer for layer in offered if Placement.of(layer).key == self.state.movie.value]
        if own and self.tracks.layer not in own:
            self.tracks.layer = max(reversed(own), key=lambda layer: layer.metadata.get(ROLE) == self.role)
        self._name_movie()

    def lead_movie(self) -> None:
        """Choose the movie that the tracks were made on, which brings it into view."""
        if (layer := self.tracks.layer) is not None and isinstance(movie := self.state.source_of(layer), Image):
            self.state.movie.value = MovieChoice(movie.unique_id, Placement.of(layer).index)

    def _on_layer(self) -> None:
        self.setEnabled(self.tracks.layer is not None)
        self._dock.refresh()
        self._name_movie()
        self._on_new_rows()

    def _on_new_rows(self) -> None:
        if not self._editing:
            self._doubts, self._checked = None, set()
            self._versions += 1
            self._start_afresh()

    @deferred
    def _start_afresh(self) -> None:
        self.picked.clear()
        discard_all(self.viewer, PICKED)
        self.tracks_changed.emit(False)

    def _on_added(self, layer: Layer) -> None:
        """A layer that was put away comes back with what it showed then."""
        if layer.metadata.get(ROLE) == PICKED and not self.picks:
            show_picks(self.viewer, None, [])

    def _on_picks(self) -> None:
        self._draw_picks()
        self.picks_changed.emit()

    @deferred
    def _draw_picks(self) -> None:
        show_picks(self.viewer, self.tracks.layer, self.picks)

    def _follow_slider(self) -> None:
        if self.picks:
            self._draw_picks()


def _listen_for_clicks(viewer: Any, editor: TrackEditor) -> None:
    """Until the editor is closed."""
    click = weakref.WeakMethod(editor.click)

    def on_press(_: Any, event: Any) -> Iterator[None]:
        position, adding, pressed_at = event.position, "Shift" in event.modifiers, np.array(event.pos)
        yield
        while event.type == "mouse_move":
            yield
        if np.hypot(*(event.pos - pressed_at)) < CLICK_PX and (pick := click()):
            pick(position, adding=adding)

    def stop() -> None:
        with contextlib.suppress(ValueError):  # A closed viewer has dropped it already.
            callbacks.remove(on_press)

    callbacks = viewer.mouse_drag_callbacks
    callbacks.append(on_press)
    editor.destroyed.connect(stop)
