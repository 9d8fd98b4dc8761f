"""What the widgets of one viewer have in common, so that nothing is typed twice."""

import inspect
import math
import weakref
from collections import Counter
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any, ClassVar

import pandas as pd
from napari.layers import Image, Layer, Points, Shapes, Tracks
from qtpy.QtCore import QObject, QTimer, Signal
from qtpy.QtWidgets import QOpenGLWidget

from napari_saltation.errors import InputError
from napari_saltation.gui import bed
from napari_saltation.gui.colours import follow_colormap
from napari_saltation.gui.frame_times import frame_times
from napari_saltation.gui.layers import ROLE, follow_image, with_role
from napari_saltation.gui.placement import KEY, Placement, conversion
from napari_saltation.gui.tables import attrs_of, save_whole, stamp, table_of
from napari_saltation.io.calibration import Calibration
from napari_saltation.settings import Settings


def _known(values: dict[str, float | None] | None) -> dict[str, float]:
    return {name: value for name, value in (values or {}).items() if value}


class Live(QObject):
    """A value that says when it changes."""

    changed = Signal()

    def __init__(self, value: Any = None) -> None:
        super().__init__()
        self._value = value

    @property
    def value(self) -> Any:
        return self._value

    @value.setter
    def value(self, value: Any) -> None:
        same = value == self._value if isinstance(value, Settings | dict | tuple) else value is self._value
        if not same:
            self._value = value
            self.changed.emit()

    def update(self, **changes: Any) -> None:
        """Change some fields of a group of settings."""
        self.value = type(self._value).of(self._value, **changes)


class Shared(QObject):
    """Widgets listen to its Qt signals rather than to napari's events, since Qt forgets a closed widget."""

    layers_changed = Signal()
    layer_added = Signal(object)
    layer_removed = Signal(object)
    layer_edited = Signal(object)
    tracks_changed = Signal()
    """Tracks were made again, or corrected."""
    slider_moved = Signal()
    calibration_changed = Signal()
    pixels_changed = Signal(object)
    """This Image layer was given data, or was refreshed, as it is after its pixels are changed in place."""

    _of_viewer: ClassVar[dict[int, "Shared"]] = {}

    @classmethod
    def of(cls, viewer: Any) -> "Shared":
        viewer = inspect.unwrap(viewer)  # napari hands a new proxy to each widget
        if id(viewer) not in cls._of_viewer:
            cls._of_viewer[id(viewer)] = cls(viewer)
            weakref.finalize(viewer, cls._of_viewer.pop, id(viewer))
        return cls._of_viewer[id(viewer)]

    def __init__(self, viewer: Any) -> None:
        super().__init__()
        self._viewer = weakref.ref(viewer)
        self.removing = False
        self._live: dict[Hashable, Live] = {}
        self._typed: dict[Hashable, dict[str, float]] = {}
        self.revisions: Counter[Hashable] = Counter()
        """How often `pixels_changed` has been sent for each layer's `unique_id`."""
        self._drawn_at: dict[Hashable, tuple[float, ...]] = {}
        for layer in viewer.layers:
            self._watch(layer)
        events = viewer.layers.events
        events.inserted.connect(self._on_duplicate, position="first")
        events.inserted.connect(self._on_inserted, position="last")
        events.removing.connect(self._make_canvas_current)
        events.removed.connect(self._on_removed, position="last")
        viewer.dims.events.point.connect(self._on_slider, position="last")

    @property
    def viewer(self) -> Any:
        return self._viewer()

    def live(self, key: Hashable, initial: Any = None) -> Live:
        """The value that every widget knows by this key, such as "model"."""
        if key not in self._live:
            self._live[key] = Live(initial)
        return self._live[key]

    def settings(self, kind: type[Settings]) -> Live:
        return self.live(kind, kind())

    def measured(self, kind: type[Settings]) -> Live:
        """A dict of what was last measured for the settings left on auto, which forms show beside them."""
        return self.live((kind, "measured"), {})

    def after_removals(self, action: Callable[[], None]) -> None:
        """Do it now, unless napari is removing layers: it fails if one that it has listed goes first."""
        if self.removing:
            QTimer.singleShot(0, action)
        else:
            action()

    def source_of(self, layer: Layer) -> Layer:
        """The movie's layer that this one was made from, if it is still open, or else this one."""
        source = getattr(layer.metadata.get(KEY), "source", None)
        return next((other for other in self.viewer.layers if other.unique_id == source), layer)

    def calibration(self, layer: Layer, index: tuple[int | None, ...] | None = None) -> Calibration:
        """What the user typed for this layer's movie, or else what its table or its scale says."""
        source = self.source_of(layer)
        if layer.ndim < 3:
            layer = source
        if layer.ndim < 3:
            return Calibration()
        placement = Placement.of(layer, index)
        sizes = {
            "frame_interval_s": (placement.time_axis, "s"),
            "pixel_height_m": (-2, "m"),
            "pixel_width_m": (-1, "m"),
        }
        known = _known(source.metadata.get("calibration"))
        for name, (axis, unit) in sizes.items():
            factor = conversion(layer.units[axis if axis < 0 else axis - placement.ndim], unit)
            size = abs(placement.scale[axis]) * (factor or 0)
            if size and not math.isclose(size, known.get(name, 0), rel_tol=1e-8):
                known[name] = float(f"{size:.9g}")
        known |= _known(attrs_of(layer).get("calibration"))
        return Calibration(**known | self._typed.get(placement.source, {}))

    def calibrate(self, layer: Layer, **typed: float | None) -> None:
        """Remember what the user typed for this layer's movie. None goes back to what the layer says."""
        Calibration.of(**typed)
        source = Placement.of(layer).source
        self._typed[source] = _known({**self._typed.get(source, {}), **typed})
        for other in self._tables_of(source):
            # What the table said is set aside first, so that emptying a field forgets the typed value.
            cleared = {name: None for name, value in typed.items() if value is None}
            stamp(other, calibration=(attrs_of(other).get("calibration") or {}) | cleared)
            stamp(other, calibration=self.calibration(other).model_dump(mode="json"))
        self.calibration_changed.emit()

    def table(self, layer: Layer) -> pd.DataFrame:
        """A layer's table with what the user sees now: its edits, its calibration and the line of the bed."""
        table = table_of(layer)
        if isinstance(movie := self.source_of(layer), Image):
            times = frame_times(movie, Placement.of(layer).index)
            if times is not None:  # a point that was placed by hand has no time of its own
                of_movie = table["frame"].map(pd.Series(times))
                table["time_frames"] = table["time_frames"].fillna(of_movie) if "time_frames" in table else of_movie
        return self.as_now(table, layer)

    def as_now(self, table: pd.DataFrame, layer: Layer) -> pd.DataFrame:
        """A table that was made from this layer, with the calibration and the bed that the layer has now."""
        table.attrs["calibration"] = self.calibration(layer).model_dump(mode="json")
        if line := bed.bed_line(self.viewer, Placement.of(layer)):
            table.attrs["bed"] = list(line)
        return table

    def _tables_of(self, source: Hashable) -> list[Layer]:
        return [layer for layer in self.viewer.layers if attrs_of(layer) and Placement.of(layer).source == source]

    def _watch(self, layer: Layer) -> None:
        save_whole(layer)
        follow_colormap(layer)
        layer.events.name.connect(self._on_renamed)
        if isinstance(layer, Points | Shapes):
            layer.events.data.connect(self._on_edited)
        is_movie = isinstance(layer, Image) and KEY not in layer.metadata
        if is_movie:
            self._drawn_at[layer.unique_id] = self.viewer.dims.point
            layer.events.data.connect(self._on_pixels)
            layer.events.set_data.connect(self._on_drawn)
        if is_movie or (isinstance(layer, Points | Tracks) and layer.ndim > 2):
            for name in ("scale", "translate", "rotate", "shear", "affine", "units"):
                getattr(layer.events, name).connect(self._on_image_moved)

    def _on_drawn(self, event: Any) -> None:
        """napari has no event for `refresh`. It shows as a frame that is drawn again with the sliders unmoved."""
        image, point = event.source, self.viewer.dims.point
        before, self._drawn_at[image.unique_id] = self._drawn_at[image.unique_id], point
        if point == before and hasattr(image.data, "__setitem__") and not image.multiscale:
            self._on_pixels(event)

    def _on_pixels(self, event: Any) -> None:
        self.revisions[event.source.unique_id] += 1
        self.pixels_changed.emit(event.source)

    def _on_renamed(self) -> None:
        self.layers_changed.emit()

    def _on_edited(self, event: Any) -> None:
        if event.action not in ("added", "changed", "removed"):
            return
        if event.source.metadata.get(ROLE) == bed.ROLE:
            placement = Placement.of(event.source)
            with suppress(InputError):  # a widget that needs the line says what is wrong with it
                if line := bed.moved_bed_line(self.viewer, placement):
                    for layer in self._tables_of(placement.source):
                        stamp(layer, bed=list(line))
        self.layer_edited.emit(event.source)

    def _on_image_moved(self, event: Any) -> None:
        """Points or tracks that were made on no movie stand in for one."""
        image = event.source
        if Placement.of(image).source != image.unique_id:
            return
        follow_image(self.viewer, image)
        if event.type in ("scale", "units"):  # a calibration that is corrected holds for earlier results too
            for layer in self._tables_of(image.unique_id):
                index = Placement.of(layer).index if layer.metadata[KEY].ndim == image.ndim else None
                known = _known(dict(self.calibration(image, index)))
                stamp(layer, calibration=(attrs_of(layer).get("calibration") or {}) | known)
        self.calibration_changed.emit()

    def _on_duplicate(self, event: Any) -> None:
        """A copy of one of our layers is the user's, and no later run may update it."""
        copy, role = event.value, event.value.metadata.get(ROLE)
        if role and KEY in copy.metadata and len(with_role(self.viewer, role, copy.metadata[KEY])) > 1:
            del copy.metadata[ROLE]
            stamp(copy)

    def _on_inserted(self, event: Any) -> None:
        self._watch(event.value)
        self.layers_changed.emit()
        self.layer_added.emit(event.value)

    def _make_canvas_current(self) -> None:
        """On removing a layer, napari sends OpenGL commands to whichever context is current.

        Once a dock has been repainted that is not the canvas's, and the next draw crashes.
        """
        if window := getattr(self.viewer, "window", None):
            for canvas in window.main_menu.window().centralWidget().findChildren(QOpenGLWidget):
                canvas.makeCurrent()

    def _on_removed(self, event: Any) -> None:
        self.removing = True
        self.layer_removed.emit(event.value)
        self.layers_changed.emit()
        self.removing = False

    def _on_slider(self) -> None:
        self.slider_moved.emit()
