"""The Camshift tracking widget: from clicks on filaments to a Tracks layer."""

from typing import Any

import numpy as np
import pandas as pd
from napari.layers import Points, Shapes

from napari_saltation.core.errors import InputError
from napari_saltation.core.progress import Progress
from napari_saltation.core.recording import Recording
from napari_saltation.filaments.settings import FollowSettings
from napari_saltation.gui.base.choosers import ChosenMovie, LayerChooser, MovieChooser
from napari_saltation.gui.base.widget import PluginWidget
from napari_saltation.gui.layers.bed import prepare_shapes
from napari_saltation.gui.layers.placement import Placement
from napari_saltation.gui.layers.roles import add, clicking_layer, find
from napari_saltation.gui.layers.tables import show_tracks
from napari_saltation.gui.widgets.filaments.checking import TRACKS, Checking
from napari_saltation.gui.widgets.filaments.kymographs import Kymographs

_SEEDS, _SHAPES = "seeds", "seed shapes"


class CamshiftWidget(PluginWidget):
    purpose = "Click each filament, on any frame, and press Track. With no seeds, the moving ones are found."
    next_widget = "Transport analysis"

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.movie = self.main.add(MovieChooser(self.state), "Movie")
        self.seeds = LayerChooser(
            self.state,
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
        for row, name in enumerate(("automatic", "published Camshift alone")):
            self.fields["preset"].control.native.setItemText(row, name)
        self.track_button = self.main.add(
            self.button("Track", self._track, "Follow each filament forwards and backwards.", main=True)
        )
        self.kymographs = self.main.add(Kymographs(self, self.movie))
        self.add_settings(self.more, FollowSettings, "max_step_px", empty="any")
        self.add_settings(self.more, FollowSettings)
        self.add_settings_file(self.more, FollowSettings)
        self.checking = self.results.add(Checking(self, self.movie))
        self.movie.changed.connect(self._on_movie)

    def _on_movie(self) -> None:
        self.state.measured(FollowSettings).value = {}
        if not self.state.removing:  # which may have stopped a run, and said so
            self.runner.say("")

    def closed(self) -> None:
        super().closed()
        self.checking.remove_overlay()  # which would stay on one frame

    def _start_clicking(self) -> None:
        style = {"size": 7, "face_color": "transparent", "border_color": "#4fd1ff", "border_width": 0.15}
        self.seeds.layer = clicking_layer(self.viewer, _SEEDS, self.movie.require().placement, **style)
        self.runner.say("Click once on each filament, in a frame where it is clear. Then press Track.")

    def _start_drawing(self) -> None:
        movie = self.movie.require()
        self.runner.run(lambda _: prepare_shapes(), lambda _: self._draw_on(movie.placement), uses=[movie.layer])

    def _draw_on(self, placement: Placement) -> None:
        if (layer := find(self.viewer, _SHAPES, placement)) is None:
            style = {"ndim": placement.ndim, "edge_color": "#4fd1ff", "face_color": "transparent"}
            layer = add(self.viewer, "shapes", [], _SHAPES, placement, **placement.transform(), **style)
        self.viewer.layers.selection.active = self.seeds.layer = layer
        layer.mode = "add_line"

    def _read_seeds(self, movie: ChosenMovie) -> Any:
        layer = self.seeds.layer
        if layer is None or not len(layer.data):
            return None
        if self.seeds.is_of_another(movie):
            raise InputError(
                f"“{layer.name}” was marked on another movie. Choose that movie, or press Click filaments to "
                "mark this one."
            )
        if isinstance(layer, Points):
            return movie.placement.clicks(layer)
        shapes = [movie.placement.pixels(layer, vertices) for vertices in layer.data]
        if layer.ndim > 2:
            return shapes
        frame = movie.placement.current_frame(self.viewer)  # a 2-D shape is on every frame
        return [np.c_[np.full(len(vertices), frame), vertices] for vertices in shapes]

    def _track(self) -> None:
        movie, settings = self.movie.require(), self.state.settings(FollowSettings).value
        seeds, interval = self._read_seeds(movie), movie.calibration.frame_interval_s

        def work(progress: Progress) -> pd.DataFrame:
            from napari_saltation.filaments.tracking.follow import follow

            return follow(movie.data, seeds, frame_interval=interval, settings=settings, progress=progress)

        self.runner.run(work, lambda tracks: self.show_result(movie, tracks), uses=[movie.layer])

    def show_result(self, movie: ChosenMovie, tracks: pd.DataFrame) -> str:
        """Show what `follow` found in this movie, and return a sentence about it."""
        from napari_saltation.filaments.tracking.follow import summary

        style = {"tail_length": 60, "tail_width": 3, "blending": "translucent"}
        self.checking.tracks.layer = show_tracks(
            self.viewer, movie.calibrated(tracks), TRACKS, movie.placement, **style
        )
        self.checking.forget()
        self.checking.present()
        self.state.measured(FollowSettings).value = dict(Recording.of(tracks).scene)
        self.state.tracks_changed.emit()
        return " ".join([summary(tracks), *Recording.of(tracks).notes])
