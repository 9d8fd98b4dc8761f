"""An axon's whole kymograph, with every track on it, a contrast control and a line at the frame in view."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from qtpy.QtCore import Qt, Signal
from qtpy.QtWidgets import QFrame
from superqt import QRangeSlider

from napari_saltation.gui.base.dialogs import ask_to_save
from napari_saltation.gui.base.runner import Runner
from napari_saltation.gui.results.plots import HOW_TO_ZOOM, PlotView

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from napari_saltation.filaments.axon.kymograph import Kymograph

_REACH_PX = 8  # on the screen, from a click to the track that it picks
_TREMOR_PX = 2.0  # A drawn line's wobbles up to this size, on the screen, are the hand's and not the filament's.
_CONTRAST_STEPS = 1000
_PICKED_WIDTH = 2.5
_MOST_ROWS_DRAWN = 1000  # About as many as a saved picture has.

Plotted = dict[str, "tuple[Kymograph, Figure]"]


def plotted(kymographs: "dict[str, Kymograph]") -> Plotted:
    """For a thread."""
    from napari_saltation.filaments.plots import plot_kymograph

    figures = {name: (kymograph, plot_kymograph(kymograph)) for name, kymograph in kymographs.items()}
    for _, figure in figures.values():
        _thin_with_zoom(figure.axes[0])
    return figures


def _thin_with_zoom(axes: Any) -> None:
    """matplotlib would resample every row of a long movie at each draw. It gets those in view, averaged."""
    import cv2

    image = axes.images[0]
    rows, (left, right, last, first) = image.get_array().data, image.get_extent()
    step = (last - first) / len(rows)

    def thin(axes: Any) -> None:
        top, bottom = (np.sort(axes.get_ylim()) - first) / step
        start = int(np.clip(top, 0, len(rows) - 1))
        stop = int(np.clip(bottom + 1, start + 1, len(rows)))
        size = rows.shape[1], min(stop - start, _MOST_ROWS_DRAWN)
        image.set_data(cv2.resize(rows[start:stop], size, interpolation=cv2.INTER_AREA))
        image.set_extent((left, right, first + stop * step, first + start * step))

    if len(rows) > _MOST_ROWS_DRAWN:
        axes.set_autoscale_on(False)
        axes.callbacks.connect("ylim_changed", thin)
        thin(axes)


class KymographView(PlotView):
    """A click or a drag moves through time and a click picks a track, unless the user is `drawing`."""

    scrubbed = Signal(int)
    picked = Signal(list, bool)
    """With the track under a click, if there is one, and whether Shift was held."""
    drew = Signal(object)
    """With rows of frame, y and x in the movie: one for a click, or one for each frame of a drag."""

    def __init__(self, runner: Runner) -> None:
        super().__init__(runner, "Kymograph")
        self.drawing = False
        self._kymographs: dict[str, Kymograph] = {}
        self._tracks: pd.DataFrame | None = None
        self._picks: list[int] = []
        self._frame = 0
        self._artists: dict[int, list[Any]] = {}
        self._stroke: list[tuple[float, float]] = []
        self.save_button.setToolTip("Save the picture with its tracks, or the kymograph alone as a calibrated TIFF.")
        self.menu.setMinimumContentsLength(8)
        self.contrast = QRangeSlider(Qt.Orientation.Horizontal)
        self.contrast.setToolTip("Contrast: the brightness that is shown black, and that which is shown white.")
        self.contrast.setRange(0, _CONTRAST_STEPS)
        self.contrast.setMinimumWidth(90)
        self.contrast.valueChanged.connect(self._set_contrast)
        self.control_row.insertWidget(1, self.contrast)
        self.clicked.connect(self._on_click)

    @property
    def kymograph(self) -> "Kymograph":
        return self._kymographs[self.menu.currentText()]

    @property
    def _axes(self) -> Any:
        return self.current.axes[0]

    def show_kymographs(self, plotted: Plotted) -> None:
        self._kymographs = {name: kymograph for name, (kymograph, _) in plotted.items()}
        self.display({name: figure for name, (_, figure) in plotted.items()})

    def show_tracks(self, tracks: pd.DataFrame | None) -> None:
        self._tracks = tracks
        for artist in (artist for artists in self._artists.values() for artist in artists):
            artist.remove()
        self._artists = {}
        if self.current is not None and tracks is not None:
            from napari_saltation.filaments.plots import draw_tracks  # A thread has imported it by now.

            self._artists = draw_tracks(self._axes, self.kymograph, tracks)
            self._highlight()
            self.canvas.draw_idle()

    def show_picks(self, picks: list[int]) -> None:
        """If they are on another axon, turn to it."""
        self._picks = picks
        if self.current is None:
            return
        from napari_saltation.filaments.plots import places_on

        if picks and picks[0] not in self._artists and self._tracks is not None:
            track = self._tracks[self._tracks["track_id"] == picks[0]]
            on = (name for name, each in self._kymographs.items() if len(places_on(each, track)))
            self.menu.setCurrentText(next(on, self.menu.currentText()))
        self._highlight()

    def show_frame(self, frame: int) -> None:
        self._frame = frame
        if self.current is not None:
            self._move_time_line()

    def _show_current(self) -> None:
        super()._show_current()
        self.canvas.setToolTip(f"Click a track to pick it, and drag to move through time. {HOW_TO_ZOOM}")
        self.canvas.mpl_connect("draw_event", self._move_time_line)
        self.time_line = QFrame(self.canvas)  # It is Qt's, so that it moves with no redrawing and is never saved.
        self.time_line.setStyleSheet("background: #ffd23f;")
        self.time_line.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        image = self._axes.images[0]
        self._range = float(image.get_array().min()), float(image.get_array().max())
        self.contrast.blockSignals(True)
        self.contrast.setValue(tuple(np.interp(image.get_clim(), self._range, (0, _CONTRAST_STEPS)).astype(int)))
        self.contrast.blockSignals(False)
        self.show_tracks(self._tracks)

    def _set_contrast(self, steps: tuple[int, int]) -> None:
        self._axes.images[0].set_clim(*np.interp(steps, (0, _CONTRAST_STEPS), self._range))
        self.canvas.draw_idle()

    def _highlight(self) -> None:
        from napari_saltation.filaments.plots import TRACK_WIDTH

        for track, (line, _) in self._artists.items():
            if line.get_linewidth() != (width := _PICKED_WIDTH if track in self._picks else TRACK_WIDTH):
                line.set_linewidth(width)
                self.canvas.draw_idle()

    def _move_time_line(self, event: Any = None) -> None:
        if self.current is None or (event and event.canvas is not self.canvas):
            return
        time, box, ratio = self.kymograph.time, self._axes.bbox, self.canvas.device_pixel_ratio
        height = self._axes.transData.transform((0, time[np.clip(self._frame, 0, len(time) - 1)]))[1]
        top = self.canvas.height() - height / ratio
        self.time_line.setGeometry(round(box.x0 / ratio), round(top), round(box.width / ratio), 1)
        self.time_line.setVisible(bool(box.y0 <= height <= box.y1))

    def _frame_at(self, time: Any) -> np.ndarray:
        return np.interp(time, self.kymograph.time, np.arange(len(self.kymograph.time))).round().astype(int)

    def _on_click(self, event: Any) -> None:
        if self.drawing:
            self.drew.emit(self._in_movie(np.array([[event.xdata, event.ydata]])))
            return
        self.scrubbed.emit(int(self._frame_at(event.ydata)))
        distances = {track: self._distance(line, event) for track, (line, _) in self._artists.items()}
        near = sorted((track for track in distances if distances[track] <= _REACH_PX), key=distances.__getitem__)
        self.picked.emit(near[:1], "shift" in (event.modifiers or ()))

    def _distance(self, line: Any, event: Any) -> float:
        points = self._axes.transData.transform(line.get_xydata())
        between = np.linspace(points[:-1], points[1:], 8).reshape(-1, 2)  # Zoomed in, its points lie far apart.
        return float(np.nanmin(np.hypot(*(np.r_[points, between] - (event.x, event.y)).T)))

    def dragged(self, press: Any, event: Any) -> None:
        if event.inaxes is None:
            return
        if not self.drawing:
            self.scrubbed.emit(int(self._frame_at(event.ydata)))
            return
        if not self._stroke:
            self._stroke = [(press.xdata, press.ydata)]
            (self._ink,) = self._axes.plot([], [], color="white", linewidth=1.5, scalex=False, scaley=False)
        self._stroke.append((event.xdata, event.ydata))
        self._ink.set_data(*np.transpose(self._stroke))
        self.canvas.draw_idle()

    def released(self) -> None:
        import cv2

        if not self._stroke:
            return
        stroke, self._stroke, to_screen = self._stroke, [], self._axes.transData
        self._ink.remove()
        self.canvas.draw_idle()
        corners = cv2.approxPolyDP(to_screen.transform(stroke).astype(np.float32), _TREMOR_PX, closed=False)[:, 0]
        self.drew.emit(self._in_movie(to_screen.inverted().transform(corners)))

    def _in_movie(self, corners: np.ndarray) -> np.ndarray:
        """From corners of position and time, to the frame, y and x of each frame that they span."""
        kymograph, (position, time) = self.kymograph, corners[corners[:, 1].argsort()].T
        first, last = self._frame_at(time[[0, -1]])
        frames = np.arange(first, last + 1)
        along = np.interp(kymograph.time[frames], time, position)
        points = [np.interp(along, kymograph.position, axis) for axis in kymograph.axon.points.T]
        return np.column_stack([frames, np.transpose(points) + kymograph.axon.drift[frames]])

    def _save(self) -> None:
        path = ask_to_save(self, "kymograph.png", "PNG (*.png);;SVG (*.svg);;Calibrated TIFF (*.tif)")
        if path and path.suffix.lower() == ".tif":
            self.kymograph.save(path)
            self.runner.say(f"Saved {path.name}.")
        elif path:
            self._save_figure(path)
