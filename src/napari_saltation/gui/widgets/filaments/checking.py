"""Look over a layer of filament tracks, correct them with a click, and delete, trim, cut or join them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd
from napari.layers import Layer, Tracks
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QSpinBox

from napari_saltation.core.editing import cut_track, delete_tracks, join_tracks, trim_track
from napari_saltation.core.errors import InputError
from napari_saltation.core.progress import Progress
from napari_saltation.core.tracks import without_deleted
from napari_saltation.filaments.settings import FollowSettings
from napari_saltation.gui.base.choosers import LayerChooser, MovieChooser
from napari_saltation.gui.base.views import TableView
from napari_saltation.gui.base.widget import Panel, PluginWidget, legend, note
from napari_saltation.gui.layers.placement import Placement
from napari_saltation.gui.layers.roles import clicking_layer, keeping_selection
from napari_saltation.gui.layers.tables import edit_table, table_of
from napari_saltation.gui.widgets.filaments.overlay import COLOURS, Overlay

TRACKS = "filaments"
_CORRECTIONS = "corrections"
_OVERVIEW = {
    "from": ("frame", "min"),
    "to": ("frame", "max"),
    "length (px)": ("length_px", "median"),
    "confidence": ("confidence", "mean"),
}


def _overview(tracks: pd.DataFrame) -> pd.DataFrame:
    return without_deleted(tracks).groupby("track_id").agg(**_OVERVIEW).round(2).rename_axis("track").reset_index()


class Checking(Panel):
    """It follows the chosen layer, which may be from a file, and is hidden while there is none."""

    def __init__(self, owner: PluginWidget, movie: MovieChooser) -> None:
        super().__init__()
        self._viewer, self._state, self._runner, self._movie = owner.viewer, owner.state, owner.runner, movie
        self._overlay: Overlay | None = None
        self._awaited: Layer | None = None
        self._undos: list[pd.DataFrame] = []
        self.tracks = self.add(LayerChooser(owner.state, Tracks, TRACKS, tooltip="The tracks to check."), "Tracks")
        self.table = self.add(TableView(owner, shown=_overview))
        self.add(legend("Drawn", COLOURS))
        self.add(note("If a track goes wrong or is lost, go to that frame and correct it."))
        self.track_id = QSpinBox(maximum=2**31 - 1, toolTip="The track to correct. Click its row to choose it.")
        self.correct_button = owner.button(
            "Click the right place", self._await_click, "Then click the filament: it is tracked from there."
        )
        self.undo_button = owner.button("Undo", self._undo, "Take back the last correction.")
        self.add_row(self.track_id, self.correct_button, self.undo_button, label="Track")
        self.delete_button = owner.button("Delete", partial(self._edit, delete_tracks), "Leave this track out.")
        self.trim_start_button = owner.button(
            "Trim start", partial(self._edit, trim_track, "first"), "Leave out its frames before the one in view."
        )
        self.trim_end_button = owner.button(
            "Trim end", partial(self._edit, trim_track, "last"), "Leave out its frames after the one in view."
        )
        self.cut_button = owner.button(
            "Cut", partial(self._edit, cut_track, "frame"), "Start a new track at the frame in view."
        )
        self.add_row(self.delete_button, self.trim_start_button, self.trim_end_button, self.cut_button)
        self.other_id = QSpinBox(maximum=2**31 - 1, toolTip="The track to join it to.")
        self.join_button = owner.button("Join", self._join, "Make the two tracks one, and bridge the gap.")
        self.add_row(self.other_id, self.join_button, label="Join to")
        self._soon = QTimer(self, singleShot=True)  # napari cannot take new layers while it adds or removes one
        self._soon.timeout.connect(self.present)
        self.table.row_clicked.connect(self._go_to_end)
        self.tracks.changed.connect(self.forget)
        owner.state.slider_moved.connect(self._draw)
        owner.state.layer_edited.connect(self._on_edit)
        owner.state.calibration_changed.connect(self._tabulate)
        owner.state.calibration_changed.connect(self._draw)
        self.hide()
        self.forget()

    def forget(self) -> None:
        """Start afresh on other tracks."""
        self._undos, self._awaited = [], None
        self._soon.start()

    def present(self) -> None:
        self._soon.stop()
        self._tabulate()
        self.setVisible(self.tracks.layer is not None)
        if (tracks := self.table.current) is None:
            self.remove_overlay()
            return
        placement = Placement.of(self.tracks.require())
        if self._overlay and self._overlay.placement.key != placement.key:
            self.remove_overlay()
        self._overlay = Overlay(self._viewer, without_deleted(tracks), self.tracks.require())

    def remove_overlay(self) -> None:
        if self._overlay:
            self._overlay.remove()
        self._overlay = None

    def _tabulate(self) -> None:
        layer = self.tracks.layer
        ours = layer is not None and len(layer.data) and {"length_px", "confidence"} <= set(layer.features)
        with self._runner.showing_errors():
            self.table.display({"Filament tracks": self._state.table(layer)} if ours else {})

    def _draw(self) -> None:
        if self._overlay:
            self._overlay.draw()

    def _go_to_end(self, row: int) -> None:
        overview = _overview(self.table.current)
        self.track_id.setValue(int(overview["track"].iloc[row]))
        Placement.of(self.tracks.require()).go_to(self._viewer, int(overview["to"].iloc[row]))

    def _await_click(self) -> None:
        if self.table.current is None:
            raise InputError("Only tracks that were made by Camshift tracking can be corrected here.")
        placement = self._movie.require_for(self.tracks.require()).placement
        style = {"size": 6, "symbol": "cross", "face_color": "#4fd1ff", "border_width": 0}
        self._awaited = clicking_layer(self._viewer, _CORRECTIONS, placement, **style)
        self._runner.say(f"Click on the filament of track {self.track_id.value()}, in a frame where it is clear.")

    def _on_edit(self, clicks: Layer) -> None:
        if self._awaited is not None and clicks is self._awaited and clicks.mode == "add":
            self._awaited, clicks.mode = None, "pan_zoom"  # or any stray click would change the track again
            with self._runner.showing_errors():
                self._correct(clicks)

    def _correct(self, clicks: Layer) -> None:
        layer, number = self.tracks.require(), self.track_id.value()
        movie, tracks = self._movie.require_for(layer), table_of(layer)
        point, settings = movie.placement.clicks(clicks)[-1], self._state.settings(FollowSettings).value

        def work(progress: Progress) -> tuple[pd.DataFrame, str]:
            from napari_saltation.filaments.tracking.follow import retrack, summary

            corrected = retrack(movie.data, tracks, number, point, settings=settings, progress=progress)
            return corrected, summary(corrected)

        def done(result: tuple[pd.DataFrame, Any]) -> str:
            self._replace(layer, result[0], [*self._undos, tracks])
            return f"Corrected track {number} from frame {point[0]:.0f}. {result[1]}"

        self._runner.run(work, done, uses=[movie.layer, layer])

    def _edit(self, change: Callable[..., pd.DataFrame], *frame_as: str) -> None:
        """Edit the chosen track. `frame_as` names the argument that takes the frame in view."""
        frame = Placement.of(self.tracks.require()).current_frame(self._viewer)
        self._apply(lambda tracks: change(tracks, self.track_id.value(), **dict.fromkeys(frame_as, frame)))

    def _join(self) -> None:
        self._apply(lambda tracks: join_tracks(tracks, [self.track_id.value(), self.other_id.value()]))

    def _apply(self, change: Callable[[pd.DataFrame], pd.DataFrame]) -> None:
        tracks = table_of(layer := self.tracks.require())
        self._replace(layer, change(tracks), [*self._undos, tracks])
        self._runner.say(f"Edited track {self.track_id.value()}.")

    def _undo(self) -> None:
        if not self._undos:
            raise InputError("There is no correction to undo.")
        self._replace(self.tracks.require(), self._undos[-1], self._undos[:-1])
        self._runner.say("Undone.")

    def _replace(self, layer: Layer, tracks: pd.DataFrame, undos: list[pd.DataFrame]) -> None:
        with keeping_selection(self._viewer):
            self.tracks.layer = edit_table(self._viewer, layer, tracks, TRACKS)
        self._undos = undos
        self.present()
        self._state.tracks_changed.emit()
