"""Track a ready-made kymograph, and save the kymograph of a whole axon."""

from typing import Any

from napari.layers import Shapes

from napari_saltation.core.errors import InputError
from napari_saltation.core.progress import Progress
from napari_saltation.filaments.settings import FollowSettings
from napari_saltation.gui.base.choosers import MovieChooser
from napari_saltation.gui.base.dialogs import ask_to_open, ask_to_save
from napari_saltation.gui.base.views import PlotView
from napari_saltation.gui.base.widget import Panel, PluginWidget
from napari_saltation.gui.layers.placement import Placement
from napari_saltation.gui.layers.roles import find
from napari_saltation.gui.layers.tables import layer_data, table_of
from napari_saltation.gui.widgets.filaments.checking import TRACKS


class Kymographs(Panel):
    """Its plots go among the owner's results."""

    def __init__(self, owner: PluginWidget, movie: MovieChooser) -> None:
        super().__init__()
        self._owner, self._movie = owner, movie
        self._shown: dict[str, Any] = {}
        self.show_button = owner.button(
            "Show",
            self._show,
            "Draw the tracks on each axon's kymograph, or on that of a selected path in a Shapes layer.",
        )
        self.save_button = owner.button("Save…", self._save, "Save the kymograph that is shown as a calibrated TIFF.")
        self.open_button = owner.button(
            "Track a file…", self._track_file, "Track a ready-made kymograph, with time running down."
        )
        self.add_row(self.show_button, self.save_button, self.open_button, label="Kymograph")
        self.plots = owner.results.add(PlotView(owner))

    def _drawn_paths(self, placement: Placement) -> dict[str, Any]:
        layer = self._owner.viewer.layers.selection.active
        chosen = sorted(layer.selected_data) if isinstance(layer, Shapes) else []
        return {f"Path {k}": placement.pixels(layer, layer.data[k])[:, -2:] for k in chosen}  # type: ignore[union-attr]

    def _show(self) -> None:
        movie, settings = self._movie.require(), self._owner.state.settings(FollowSettings).value
        layer = find(self._owner.viewer, TRACKS, movie.placement)
        tracks, drawn = None if layer is None else table_of(layer), self._drawn_paths(movie.placement)
        units: Any = {"frame_interval": movie.calibration.frame_interval_s, "pixel_size": movie.calibration.pixel_m}

        def work(progress: Progress) -> dict[str, Any]:
            from napari_saltation.filaments.axon.kymograph import read_kymograph
            from napari_saltation.filaments.plots import plot_kymograph
            from napari_saltation.filaments.tracking.table import tracked_axons

            paths = drawn or {
                f"Axon {k}": axon for k, axon in ({} if tracks is None else tracked_axons(tracks)).items()
            }
            if not paths:
                raise InputError("Press Track first, or draw a path along the axon in a Shapes layer and select it.")
            read = {
                name: read_kymograph(movie.data, path, settings=settings, progress=progress, **units)
                for name, path in paths.items()
            }
            return {name: (kymograph, plot_kymograph(kymograph, tracks)) for name, kymograph in read.items()}

        self._owner.runner.run(work, self._display, uses=[movie.layer])

    def _display(self, shown: dict[str, Any]) -> str:
        self._shown = shown
        self.plots.display({name: figure for name, (_, figure) in shown.items()})
        self._owner.reveal(self.plots)
        return "Each track should lie on its own bright line."

    def _save(self) -> None:
        if not self._shown:
            raise InputError("Show a kymograph first.")
        kymograph, _ = next(pair for pair in self._shown.values() if pair[1] is self.plots.current)
        if path := ask_to_save(self, "kymograph.tif", "TIFF (*.tif)"):
            kymograph.save(path)
            self._owner.runner.say(f"Saved {path.name}.")

    def _track_file(self) -> None:
        if not (path := ask_to_open(self, "Kymographs (*.tif *.tiff *.png *.jpg)")):
            return
        settings = self._owner.state.settings(FollowSettings).value

        def work(progress: Progress) -> Any:
            from napari_saltation.filaments.axon.ready_made import as_kymograph
            from napari_saltation.filaments.plots import plot_kymograph
            from napari_saltation.filaments.tracking.follow import summary
            from napari_saltation.filaments.tracking.follow_kymograph import follow_kymograph

            kymograph = as_kymograph(path, settings)
            tracks = follow_kymograph(kymograph, settings=settings, progress=progress)
            return tracks, {path.name: (kymograph, plot_kymograph(kymograph, tracks))}, summary(tracks)

        def done(result: Any) -> str:
            tracks, shown, sentence = result
            if len(tracks):
                data, properties, kind = layer_data(tracks, tracks=True)
                getattr(self._owner.viewer, f"add_{kind}")(data, **properties | {"name": f"{path.stem} tracks"})
            self._display(shown)
            return sentence

        self._owner.runner.run(work, done)
