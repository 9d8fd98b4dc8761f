"""The state that the widgets of one viewer share, so that nothing is typed twice."""

import math
import weakref
from collections import Counter
from collections.abc import Hashable
from contextlib import suppress
from typing import Any, ClassVar, NamedTuple, TypeVar

import pandas as pd
from napari.layers import Image, Layer, Points, Shapes, Tracks

from napari_saltation.core.calibration import Calibration, calibration_of
from napari_saltation.core.errors import InputError
from napari_saltation.core.recording import Recording
from napari_saltation.core.settings import Settings
from napari_saltation.gui.base.observable import Observable, signal
from napari_saltation.gui.layers import bed
from napari_saltation.gui.layers.colours import follow_colormap
from napari_saltation.gui.layers.frame_times import frame_times
from napari_saltation.gui.layers.heap import heap
from napari_saltation.gui.layers.placement import KEY, Placement, conversion
from napari_saltation.gui.layers.roles import ROLE, follow_image, layer_with_id, with_role
from napari_saltation.gui.layers.spotlight import Spotlight
from napari_saltation.gui.layers.tables import recording_of, save_whole, stamp, table_of
from napari_saltation.gui.turns import deferred
from napari_saltation.gui.workarounds import make_canvas_current, without_proxy

Group = TypeVar("Group", bound=Settings)
Part = TypeVar("Part")


class MovieChoice(NamedTuple):
    """The chosen Image layer's `unique_id`, and the position on its axes before y and x, with None for time."""

    source: Hashable = None
    place: tuple[int | None, ...] = (None,)


class ViewerState:
    """The state of one viewer. Widgets listen to its signals and not to napari's, which would outlive them."""

    layers_changed = signal()
    layer_added = signal(Layer)
    layer_removed = signal(Layer)
    layer_edited = signal(Layer)
    tracks_changed = signal()
    """Tracks were made again, or corrected."""
    slider_moved = signal()
    calibration_changed = signal()
    pixels_changed = signal(Image)
    """This Image layer was given data, or was refreshed, as it is after its pixels are changed in place."""
    _of_viewer: ClassVar[dict[int, "ViewerState"]] = {}

    @classmethod
    def of(cls, viewer: Any) -> "ViewerState":
        viewer = without_proxy(viewer)
        if id(viewer) not in cls._of_viewer:
            cls._of_viewer[id(viewer)] = cls(viewer)
            weakref.finalize(viewer, cls._of_viewer.pop, id(viewer))
        return cls._of_viewer[id(viewer)]

    def __init__(self, viewer: Any) -> None:
        self._viewer = weakref.ref(viewer)
        self.removing = False
        self.movie = Observable(MovieChoice())
        self._settings: dict[type, Observable[Any]] = {}
        self._measured: dict[type, Observable[dict[str, Any]]] = {}
        self._parts: dict[type, Any] = {}
        self._typed: dict[Hashable, Calibration] = {}
        self.revisions: Counter[Hashable] = Counter()
        """How often `pixels_changed` has been sent for each layer's `unique_id`."""
        self._drawn_at: dict[Hashable, tuple[float, ...]] = {}
        for layer in viewer.layers:
            self._watch(layer)
        events = viewer.layers.events
        events.inserted.connect(self._on_duplicate, position="first")
        events.inserted.connect(self._on_inserted, position="last")
        events.removing.connect(self._on_removing)
        events.removed.connect(self._on_removed, position="last")
        viewer.dims.events.point.connect(self._on_slider, position="last")
        viewer.dims.events.range.connect(self._on_ranges, position="last")
        self.tracks_changed.connect(self._show_linked_beds)
        self._spotlight = Spotlight()
        for change in (self.movie.changed, self.layers_changed, self.calibration_changed):
            change.connect(self._light_chosen_movie)

    @property
    def viewer(self) -> Any:
        return self._viewer()

    @property
    def chosen_layer(self) -> Image | None:
        """The layer of the movie that the widgets work on."""
        return layer_with_id(self.viewer, self.movie.value.source)

    def settings(self, kind: type[Group]) -> Observable[Group]:
        return self._settings.setdefault(kind, Observable(kind()))

    def measured(self, kind: type[Settings]) -> Observable[dict[str, Any]]:
        """What was last measured for the settings that are left on auto. Forms show it beside them."""
        return self._measured.setdefault(kind, Observable({}))

    def part(self, kind: type[Part]) -> Part:
        """This viewer's one instance of a class, in which a family of widgets keeps what it shares."""
        if kind not in self._parts:
            self._parts[kind] = kind()
        return self._parts[kind]

    def source_of(self, layer: Layer) -> Layer:
        """The movie's layer that this one was made from, if it is still open, or else this one."""
        return layer_with_id(self.viewer, getattr(layer.metadata.get(KEY), "source", None)) or layer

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
        known = calibration_of(source.metadata.get("calibration")).model_dump(exclude_none=True)
        for name, (axis, unit) in sizes.items():
            factor = conversion(layer.units[axis if axis < 0 else axis - placement.ndim], unit)
            size = abs(placement.scale[axis]) * (factor or 0)
            if size and not math.isclose(size, known.get(name, 0), rel_tol=1e-8):
                known[name] = float(f"{size:.9g}")
        recorded = recording_of(layer).calibration.over(Calibration(**known))
        return self._typed.get(placement.source, Calibration()).over(recorded)

    def calibrate(self, layer: Layer, **typed: float | None) -> None:
        """Remember what the user typed for this layer's movie. None goes back to what the layer says."""
        source = Placement.of(layer).source
        self._typed[source] = Calibration.of(self._typed.get(source), **typed)
        cleared = {name: None for name, value in typed.items() if value is None}
        for other in self._tables_of(source):
            # What the table said is set aside first, so that emptying a field forgets the typed value.
            stamp(other, calibration=Calibration.of(recording_of(other).calibration, **cleared))
            stamp(other, calibration=self.calibration(other))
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
        recording = Recording.of(table)
        line = bed.chosen_bed(self.viewer, Placement.of(layer), recording.bed)
        return recording.updated(calibration=self.calibration(layer), bed=line).attach(table)

    def _tables_of(self, source: Hashable) -> list[Layer]:
        described = (layer for layer in self.viewer.layers if recording_of(layer) != Recording())
        return [layer for layer in described if Placement.of(layer).source == source]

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

    @deferred
    def _light_chosen_movie(self) -> None:
        if self.viewer is not None:
            self._spotlight.turn_to(self.viewer, self.chosen_layer, self.movie.value.place)

    def _on_ranges(self) -> None:
        self._spotlight.hold_sliders(self.viewer)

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
                        stamp(layer, bed=line)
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
                stamp(layer, calibration=self.calibration(image, index).over(recording_of(layer).calibration))
        self.calibration_changed.emit()

    def _on_duplicate(self, event: Any) -> None:
        """A copy of one of our layers is the user's, and no later run may update it."""
        copy, role = event.value, event.value.metadata.get(ROLE)
        if role and KEY in copy.metadata and len(with_role(self.viewer, role, copy.metadata[KEY])) > 1:
            del copy.metadata[ROLE]
            stamp(copy)

    def _on_inserted(self, event: Any) -> None:
        self._watch(event.value)
        if isinstance(event.value, Tracks):
            self._show_linked_beds()
        self.layers_changed.emit()
        self.layer_added.emit(event.value)

    def _show_linked_beds(self) -> None:
        for layer in self.viewer.layers:
            if isinstance(layer, Tracks) and (linked := recording_of(layer).bed):
                bed.follow_table(self.viewer, linked, Placement.of(layer))

    def _on_removing(self, event: Any) -> None:
        heap.before_removing(self.viewer.layers[event.index])
        make_canvas_current(self.viewer)

    def _on_removed(self, event: Any) -> None:
        self.removing = True
        self.layer_removed.emit(event.value)
        self.layers_changed.emit()
        self.removing = False

    def _on_slider(self) -> None:
        bed.follow_slider(self.viewer)
        self.slider_moved.emit()
