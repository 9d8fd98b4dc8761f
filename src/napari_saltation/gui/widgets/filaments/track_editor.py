"""The tools that check and correct filaments' tracks, with the kymograph that they are checked on."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from napari.layers import Layer

from napari_saltation.core.errors import InputError
from napari_saltation.core.progress import Progress
from napari_saltation.core.tracks import without_deleted
from napari_saltation.gui.base.choosers import ChosenMovie
from napari_saltation.gui.layers.placement import Placement
from napari_saltation.gui.layers.tables import show_tracks
from napari_saltation.gui.results.dock import ResultsDock
from napari_saltation.gui.results.editor import TrackEditor
from napari_saltation.gui.results.tables import TableView
from napari_saltation.gui.turns import deferred
from napari_saltation.gui.widgets.filaments.kymograph_view import KymographView, Plotted, plotted

FILAMENT_RESULTS, TRACKS = "Filament results", "filaments"
READY_MADE = "ready-made kymograph"
"""A flag in the metadata of tracks that were made on one."""
_KYMOGRAPHS = "kymographs"
"""Where, in a layer's metadata, the kymographs under its tracks are kept by name, so that the movie is read once."""
_OVERVIEW = {
    "first_frame": ("frame", "min"),
    "last_frame": ("frame", "max"),
    "length_px": ("length_px", "median"),
    "confidence": ("confidence", "mean"),
}


def _overview(tracks: pd.DataFrame) -> pd.DataFrame:
    known = {name: how for name, how in _OVERVIEW.items() if how[0] in tracks}
    return without_deleted(tracks).groupby("track_id").agg(**known).reset_index()


def show_filaments(viewer: Any, tracks: pd.DataFrame, placement: Placement) -> Layer:
    return show_tracks(viewer, tracks, TRACKS, placement, tail_length=60, tail_width=3, blending="translucent")


def named(by_axon: dict[int, Any]) -> dict[str, Any]:
    return {f"Axon {number}": kymograph for number, kymograph in by_axon.items()}


class FilamentEditor(TrackEditor):
    role = TRACKS
    missing = "There are no tracks yet. Make them with Camshift tracking, or open a table of them."

    def __init__(self, dock: ResultsDock) -> None:
        super().__init__(dock)
        tooltip = "Then click where the filament really is, to follow it from there, or drag along it on the kymograph."
        self.redraw_button = self.add_button("Redraw", self._toggle_redrawing, tooltip, self.row.count() - 1)
        self.redraw_button.setCheckable(True)
        self.kymographs, self.table = KymographView(self.runner), TableView(self.runner, "Tracks", _overview)
        dock.add(self.kymographs)
        dock.add(self.table)
        self.kymographs.scrubbed.connect(self._go_to_frame)
        self.kymographs.picked.connect(self._on_kymograph_pick)
        self.kymographs.drew.connect(self._redraw)
        self.table.row_clicked.connect(self._go_to_row)
        self.tracks_changed.connect(self._on_tracks)
        self.picks_changed.connect(self._show_picks)
        self.state.slider_moved.connect(self._show_frame)
        self.state.calibration_changed.connect(self._on_calibration)
        self.state.movie.changed.connect(self._on_movie)

    def doubt_finder(self) -> Callable[[pd.DataFrame], pd.DataFrame]:
        from napari_saltation.filaments.doubts import doubts_in

        return doubts_in

    def take(self, layer: Layer, kymographs: dict[str, Any]) -> None:
        """Turn to tracks that have just been made. With no kymographs, they are read from the movie."""
        layer.metadata[_KYMOGRAPHS] = kymographs
        self.viewer.layers.selection.active = self.tracks.layer = layer
        self.state.tracks_changed.emit()

    def _on_tracks(self, only_edited: bool) -> None:
        self._show_tracks()
        if not only_edited:
            self.kymographs.show_kymographs({})
            self._plot_kymographs()

    def _on_calibration(self) -> None:
        self._plot_kymographs()
        self._show_tracks()  # The table is saved with its calibration.

    def _on_movie(self) -> None:
        """Tracks may be opened before their movie."""
        layer = self.tracks.layer
        if layer in self.viewer.layers and self.kymographs.current is None and self.state.source_of(layer) is layer:
            self._plot_kymographs()

    @deferred
    def _show_tracks(self) -> None:
        layer, tracks = self.tracks.layer, None
        with self.runner.showing_errors():
            tracks = None if layer is None else self.state.table(layer)
        self.table.display({} if tracks is None else {"Filament tracks": tracks})
        self.kymographs.show_tracks(tracks)

    @deferred
    def _plot_kymographs(self) -> None:
        if (layer := self.tracks.layer) is None:
            return
        known, calibration = layer.metadata.setdefault(_KYMOGRAPHS, {}), self.state.calibration(layer)
        try:
            unread = None if known else (ChosenMovie.behind(self.state, layer), self.state.table(layer))
        except InputError:  # Tracks can be measured and edited without their movie.
            return

        def work(progress: Progress) -> Plotted:
            from napari_saltation.filaments.tracked_kymographs import kymographs_under, recalibrated

            if unread and not known:
                known.update(named(kymographs_under(unread[0].data, unread[1], calibration, progress)))
            return plotted({name: recalibrated(kymograph, calibration) for name, kymograph in known.items()})

        def done(read: Plotted) -> None:
            if layer is self.tracks.layer:
                self._show_kymographs(read)

        self.runner.preview(work, done, uses=[layer, unread and unread[0].layer])

    def _show_kymographs(self, read: Plotted) -> None:
        self.kymographs.show_kymographs(read)
        self._show_frame()

    def _show_frame(self) -> None:
        if self.tracks.layer in self.viewer.layers:
            self.kymographs.show_frame(self.frame)

    def _show_picks(self) -> None:
        self._set_redrawing(False)
        self.kymographs.show_picks(self.picks)

    def _go_to_frame(self, frame: int) -> None:
        if self.tracks.layer is not None:
            self.lead_movie()
            Placement.of(self.tracks.layer).go_to(self.viewer, frame)

    def _on_kymograph_pick(self, ids: list[int], adding: bool) -> None:
        """A click beside the tracks only moves in time, so that a pick can be cut or trimmed there."""
        if ids:
            self.pick(ids, adding=adding)

    def _go_to_row(self, row: pd.DataFrame) -> None:
        self.step_through(row.assign(frame=row["first_frame"]))

    def _set_redrawing(self, redrawing: bool) -> None:
        self.kymographs.drawing = redrawing
        self.redraw_button.setChecked(redrawing)

    def _toggle_redrawing(self) -> None:
        wanted = not self.kymographs.drawing
        self._set_redrawing(False)
        self.runner.say("")
        if wanted:
            track = self.chosen_one()
            self.lead_movie()
            self.viewer.layers.selection.active = self.tracks.require()  # Or the click would add a seed too.
            if self.kymographs.current is not None:
                self._dock.turn_to(self.kymographs)
            self._set_redrawing(True)
            self.runner.say(f"Click on the filament of track {track}, or drag along its line on the kymograph.")

    def click(self, position: Any, *, adding: bool) -> None:
        if self.kymographs.drawing:
            frame, y, x = Placement.of(self.tracks.require()).at(self.viewer, position)
            self._redraw(np.array([[round(frame), y, x]]))
        else:
            super().click(position, adding=adding)

    def _redraw(self, points: np.ndarray) -> None:
        from napari_saltation.filaments.redrawing import redraw_track

        self._set_redrawing(False)
        with self.runner.showing_errors():
            track, first, last = self.chosen_one(), int(points[0, 0]), int(points[-1, 0])
            if len(points) > 1:
                sentence = f"Redrew track {track} from frame {first} to {last}."
                self.edit(lambda tracks, _: redraw_track(tracks, track, points), sentence)
            else:
                self._follow_from(track, points[0])

    def _follow_from(self, track: int, point: np.ndarray) -> None:
        if READY_MADE in self.tracks.require().metadata:
            raise InputError("On a ready-made kymograph, press Redraw and drag along the filament's line.")
        movie = ChosenMovie.behind(self.state, self.tracks.require())

        def change(tracks: pd.DataFrame, progress: Progress) -> pd.DataFrame:
            from napari_saltation.filaments.tracking.follow import retrack

            return retrack(movie.data, tracks, track, point, progress=progress)

        self.edit(change, f"Followed track {track} again from frame {point[0]:.0f}.", uses=[movie.layer])
