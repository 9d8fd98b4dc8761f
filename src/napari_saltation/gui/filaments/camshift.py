"""The Camshift tracking widget: from clicks on filaments to a Tracks layer."""

from typing import Any

import numpy as np
import pandas as pd
from napari.layers import Layer, Points, Shapes
from qtpy.QtWidgets import QSpinBox

from napari_saltation.errors import InputError
from napari_saltation.filaments.settings import FollowSettings
from napari_saltation.gui.bed import prepare_shapes
from napari_saltation.gui.choosers import LayerChooser, Movie, MovieChooser
from napari_saltation.gui.filaments.overlay import COLOURS, Overlay
from napari_saltation.gui.layers import add, clicking_layer, find, keeping_selection
from napari_saltation.gui.placement import Placement
from napari_saltation.gui.step import Panel, Step, legend, note
from napari_saltation.gui.tables import edit_table, show_tracks, table_of
from napari_saltation.gui.views import TableView
from napari_saltation.progress import Progress

TRACKS = "filaments"
_SEEDS, _SHAPES, _CORRECTIONS = "seeds", "seed shapes", "corrections"


class CamshiftWidget(Step):
    purpose = "Click each filament, on any frame, and press Track. With no seeds, the moving ones are found."
    next_step = "Transport analysis"

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self._overlay: Overlay | None = None
        self.movie = self.main.add(MovieChooser(self.shared), "Movie")
        self.seeds = LayerChooser(
            self.shared,
            (Points, Shapes),
            _SEEDS,
            tooltip="A Points layer with a point on each filament, or a Shapes layer of lines and boxes.",
            optional=True,
            suggest=True,
            also=(_SHAPES,),
        )
        self.main.add(self.seeds, "Seeds")
        self.click_button = self.button("Click filaments", self._start_clicking, "Mark each with one click.")
        self.draw_button = self.button(
            "Draw lines or boxes",
            self._start_drawing,
            "Draw a line along each filament, or take napari's rectangle tool and draw a box round it. "
            "A line from end to end tells apart two filaments that overlap.",
        )
        self.main.add_row(self.click_button, self.draw_button)
        self.add_settings(self.main, FollowSettings, "preset")
        self.track_button = self.main.add(
            self.button("Track", self._track, "Follow each filament forwards and backwards.", main=True)
        )
        self.add_settings(self.more, FollowSettings, "max_step_px", empty="any")
        self.add_settings(self.more, FollowSettings)
        self.add_settings_file(self.more, FollowSettings)

        self.table = self.results.add(TableView(self, shown=_overview))
        self.table.row_clicked.connect(self._go_to_end)
        self.checking = self.results.add(Panel())
        self.checking.add(legend("Drawn", COLOURS))
        self.checking.add(note("If a track goes wrong or is lost, go to that frame and correct it."))
        self.track_id = QSpinBox(maximum=2**31 - 1, toolTip="The track to correct. Click its row to choose it.")
        self.correct_button = self.button(
            "Click the right place",
            self._start_correcting,
            "Then click the filament: it is tracked from there.",
        )
        self.checking.add_row(self.track_id, self.correct_button, label="Track")
        self.checking.hide()
        self.shared.slider_moved.connect(self._draw)

    def _start_clicking(self) -> None:
        style = {"size": 7, "face_color": "transparent", "border_color": "#4fd1ff", "border_width": 0.15}
        self.seeds.layer = clicking_layer(self.viewer, _SEEDS, self.movie.require().placement, **style)

    def _start_drawing(self) -> None:
        movie = self.movie.require()
        self.runner.run(lambda _: prepare_shapes(), lambda _: self._draw_on(movie.placement), uses=[movie.layer])

    def _draw_on(self, placement: Placement) -> None:
        if (layer := find(self.viewer, _SHAPES, placement)) is None:
            style = {"ndim": placement.ndim, "edge_color": "#4fd1ff", "face_color": "transparent"}
            layer = add(self.viewer, "shapes", [], _SHAPES, placement, **placement.transform(), **style)
        self.viewer.layers.selection.active = self.seeds.layer = layer
        layer.mode = "add_line"

    def _read_seeds(self, movie: Movie) -> Any:
        layer = self.seeds.layer
        if layer is None or not len(layer.data):
            return None
        if isinstance(layer, Points):
            return movie.placement.clicks(layer)
        shapes = [movie.placement.pixels(layer, vertices) for vertices in layer.data]
        if layer.ndim > 2:
            return shapes
        frame = movie.placement.current_frame(self.viewer)  # a 2-D shape is on every frame
        return [np.c_[np.full(len(vertices), frame), vertices] for vertices in shapes]

    def _track(self) -> None:
        movie, settings = self.movie.require(), self.shared.settings(FollowSettings).value
        seeds = self._read_seeds(movie)

        def work(progress: Progress) -> pd.DataFrame:
            from napari_saltation.filaments.follow import follow

            return follow(movie.data, seeds, settings=settings, progress=progress)

        def done(tracks: pd.DataFrame) -> str:
            style = {"tail_length": 60, "tail_width": 3, "colormap": "hsv", "blending": "translucent"}
            show_tracks(self.viewer, movie.calibrated(tracks), TRACKS, movie.placement, **style)
            self.shared.measured(FollowSettings).value = tracks.attrs["scene"]
            return " ".join([self._present(movie, tracks), *tracks.attrs["notes"]])

        self.runner.run(work, done, uses=[movie.layer])

    def _present(self, movie: Movie, tracks: pd.DataFrame) -> str:
        from napari_saltation.filaments.follow import summary

        self._overlay = Overlay(self.viewer, tracks, movie.placement)
        self.table.display({"Filament tracks": tracks} if len(tracks) else {})
        self.checking.setVisible(bool(len(tracks)))
        return summary(tracks)

    def _draw(self) -> None:
        if self._overlay:
            self._overlay.draw()

    def _go_to_end(self, row: int) -> None:
        track = _overview(self.table.current).iloc[row]
        self.track_id.setValue(int(track["track"]))
        with self.runner.plainly():
            self.movie.require().placement.go_to(self.viewer, int(track["to"]))

    def _tracks_layer(self, movie: Movie) -> Layer:
        if (layer := find(self.viewer, TRACKS, movie.placement)) is None:
            raise InputError("This movie has no tracks to correct. Press Track first.")
        return layer

    def _start_correcting(self) -> None:
        movie = self.movie.require()
        self._tracks_layer(movie)
        style = {"size": 6, "symbol": "cross", "face_color": "#4fd1ff", "border_width": 0}
        clicking_layer(self.viewer, _CORRECTIONS, movie.placement, **style).events.data.connect(self._correct)
        self.runner.say(f"Click on the filament of track {self.track_id.value()}, in a frame where it is clear.")

    def _correct(self, event: Any) -> None:
        if event.action != "added":
            return
        with self.runner.plainly():
            movie, number = self.movie.require(), self.track_id.value()
            layer, point = self._tracks_layer(movie), movie.placement.clicks(event.source)[-1]
            tracks, settings = table_of(layer), self.shared.settings(FollowSettings).value

            def work(progress: Progress) -> pd.DataFrame:
                from napari_saltation.filaments.follow import retrack

                return retrack(movie.data, tracks, number, point, settings=settings, progress=progress)

            def done(corrected: pd.DataFrame) -> str:
                with keeping_selection(self.viewer):
                    edit_table(self.viewer, layer, corrected)
                return f"Corrected track {number} from frame {point[0]:.0f}. {self._present(movie, corrected)}"

            self.runner.run(work, done, uses=[movie.layer, layer])


def _overview(tracks: pd.DataFrame) -> pd.DataFrame:
    columns = {
        "from": ("frame", "min"),
        "to": ("frame", "max"),
        "length (px)": ("length_px", "median"),
        "confidence": ("confidence", "mean"),
    }
    return tracks.groupby("track_id").agg(**columns).round(2).rename_axis("track").reset_index()
