"""The Camshift tracking widget: from a movie, with clicks or none, to tracks and their numbers."""

from typing import Any

import numpy as np
import pandas as pd
from napari.layers import Layer, Shapes

from napari_saltation.core.calibration import Calibration
from napari_saltation.core.errors import InputError
from napari_saltation.core.progress import Progress
from napari_saltation.core.recording import Recording
from napari_saltation.filaments.settings import FollowSettings
from napari_saltation.gui.base.calibration import CalibrationFields
from napari_saltation.gui.base.choosers import ChosenMovie, MovieChooser
from napari_saltation.gui.base.dialogs import ask_to_open
from napari_saltation.gui.base.panels import legend
from napari_saltation.gui.base.runner import Steps
from napari_saltation.gui.base.widget import PluginWidget, measure_behind
from napari_saltation.gui.layers import ruler
from napari_saltation.gui.layers.picks import PICKED
from napari_saltation.gui.layers.placement import Placement
from napari_saltation.gui.samples import image_data
from napari_saltation.gui.turns import deferred
from napari_saltation.gui.widgets.filaments.kymograph_view import Plotted, plotted
from napari_saltation.gui.widgets.filaments.overlay import COLOURS, LINES, NUMBERS, Overlay
from napari_saltation.gui.widgets.filaments.seeds import ELSEWHERE, SEED_SHAPES, SEEDS, Seeds
from napari_saltation.gui.widgets.filaments.track_editor import (
    FILAMENT_RESULTS,
    READY_MADE,
    FilamentEditor,
    named,
    show_filaments,
)


class CamshiftWidget(PluginWidget):
    purpose = "Press Track for the moving filaments and their numbers. To follow only some, click them first."
    next_widget = "Transport analysis"
    results_title = FILAMENT_RESULTS
    helper_roles = (PICKED, LINES, NUMBERS, ELSEWHERE)
    mark_roles = (SEEDS, SEED_SHAPES, ruler.ROLE)

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.movie = self.main.add(MovieChooser(self.state), "Movie")
        self.calibration = CalibrationFields(self, self.main, self.movie)
        self.seeds = Seeds(self, self.movie)
        self.add_settings(self.main, FollowSettings, "preset")
        for row, name in enumerate(("automatic", "published Camshift alone")):
            self.fields["preset"].control.native.setItemText(row, name)
        self.track_button = self.main.add(
            self.button("Track", self._track, "Follow each filament forwards and backwards.", main=True)
        )
        self.path_button = self.button(
            "Along a path", self._read_along_paths, "Show the kymograph of the selected path in a Shapes layer."
        )
        self.file_button = self.button(
            "Track a file…", self._track_file, "Track a ready-made kymograph, with time running down."
        )
        self.main.add_row(self.path_button, self.file_button, label="Kymograph")
        self.add_settings(self.more, FollowSettings, "max_step_px", empty="any")
        self.add_settings(self.more, FollowSettings)
        self.add_settings_file(self.more, FollowSettings)
        self.legend = self.last.add(legend("On the movie", COLOURS))
        self.legend.hide()
        self.editor = self.below.tools(FilamentEditor)
        self._overlay: Overlay | None = None
        self.editor.tracks_changed.connect(self._overlay_tracks)
        self.front_changed.connect(self._overlay_tracks)
        self.state.slider_moved.connect(self._draw)
        self.state.calibration_changed.connect(self._draw)
        self.movie.changed.connect(self._on_movie)
        self._overlay_tracks()

    def _on_movie(self) -> None:
        self.state.measured(FollowSettings).value = {}
        if not self.state.removing:  # which may have stopped a run, and said so
            self.runner.say("")

    @deferred
    def _overlay_tracks(self) -> None:
        layer = self.editor.tracks.layer
        if self._overlay and (layer is None or Placement.of(layer).key != self._overlay.placement.key):
            self._overlay.remove()
        self._overlay = None if layer is None else Overlay(self.viewer, layer)
        self.legend.setVisible(layer is not None)
        self._complete_overlay()

    @deferred
    def _complete_overlay(self) -> None:
        if self._overlay and self.in_front and self._overlay.add_next_layer():
            self._complete_overlay()
        else:
            self._draw()

    def _draw(self) -> None:
        if self._overlay and self.in_front:
            self._overlay.draw()

    def _track(self) -> None:
        movie, settings = self.movie.require(), self.state.settings(FollowSettings).value
        seeds, interval = self.seeds.read(movie), movie.calibration.frame_interval_s

        def work(progress: Progress) -> tuple[pd.DataFrame, str, dict[int, Any]]:
            from napari_saltation.filaments.grey_movie import GreyMovie
            from napari_saltation.filaments.tracking.follow import follow_with_kymographs, summary

            grey = GreyMovie(movie.data, settings, Calibration(frame_interval_s=interval))
            tracks, kymographs = follow_with_kymographs(grey, seeds, settings, progress)
            return tracks, summary(tracks), kymographs

        def done(result: tuple[pd.DataFrame, str, dict[int, Any]]) -> Steps:
            tracks, sentence, kymographs = result
            self.show_result(movie, tracks, kymographs)
            yield
            if len(tracks):
                measure_behind(self, self.next_widget)
            return " ".join([sentence, *Recording.of(tracks).notes])

        self.runner.run(work, done, uses=[movie.layer])

    def show_result(self, movie: ChosenMovie, tracks: pd.DataFrame, kymographs: dict[int, Any] | None = None) -> None:
        """Show what `follow` found in this movie. The kymographs that it read save reading the movie again."""
        self.state.measured(FollowSettings).value = dict(Recording.of(tracks).scene)
        layer = show_filaments(self.viewer, movie.calibrated(tracks), movie.placement)
        self.editor.take(layer, named(kymographs or {}))

    def _read_along_paths(self) -> None:
        movie, settings = self.movie.require(), self.state.settings(FollowSettings).value
        layer = self.viewer.layers.selection.active
        if not isinstance(layer, Shapes) or not layer.selected_data:
            raise InputError("Draw a path along the axon in a Shapes layer, and select it.")
        paths = {f"Path {k}": movie.placement.pixels(layer, layer.data[k])[:, -2:] for k in sorted(layer.selected_data)}
        units: Any = {"frame_interval": movie.calibration.frame_interval_s, "pixel_size": movie.calibration.pixel_m}

        def work(progress: Progress) -> Plotted:
            from napari_saltation.filaments.axon.kymograph import read_kymograph

            return plotted(
                {
                    name: read_kymograph(movie.data, path, settings=settings, progress=progress, **units)
                    for name, path in paths.items()
                }
            )

        def done(read: Plotted) -> None:
            self.editor.kymographs.show_kymographs(read)
            self.below.turn_to(self.editor.kymographs)

        self.runner.run(work, done, uses=[movie.layer])

    def _track_file(self) -> None:
        if not (path := ask_to_open(self, "Kymographs (*.tif *.tiff *.png *.jpg)")):
            return
        settings = self.state.settings(FollowSettings).value

        def work(progress: Progress) -> tuple[Any, pd.DataFrame, str]:
            from napari_saltation.filaments.axon.ready_made import as_kymograph
            from napari_saltation.filaments.tracking.follow import summary
            from napari_saltation.filaments.tracking.follow_kymograph import follow_kymograph

            kymograph = as_kymograph(path, settings)
            tracks = follow_kymograph(kymograph, settings=settings, progress=progress)
            return kymograph, tracks, summary(tracks)

        def done(result: tuple[Any, pd.DataFrame, str]) -> Steps:
            kymograph, tracks, sentence = result
            if tracks.empty:
                return "Found no moving filament."
            # As a movie one row high, it has a calibration and a slider of its own.
            image = image_data(kymograph.image[:, np.newaxis], path.stem, kymograph.recording.calibration)
            movie = self.viewer.add_layer(Layer.create(*image))
            yield
            layer = show_filaments(self.viewer, tracks, Placement.of(movie))
            layer.name, layer.metadata[READY_MADE] = f"{path.stem} tracks", True
            self.editor.take(layer, {path.stem: kymograph})
            yield
            measure_behind(self, self.next_widget)
            return " ".join([sentence, *Recording.of(tracks).notes])

        self.runner.run(work, done)
