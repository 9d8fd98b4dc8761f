"""Choosing the layers that a widget works on."""

import zlib
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Image, Layer
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QComboBox, QPushButton, QSpinBox, QVBoxLayout, QWidget

from napari_saltation.core.calibration import Calibration
from napari_saltation.core.errors import InputError
from napari_saltation.core.frames import MovieLike, StackView, check_movie
from napari_saltation.core.recording import Recording
from napari_saltation.gui.base.panels import Panel
from napari_saltation.gui.base.state import MovieChoice, ViewerState
from napari_saltation.gui.layers.frame_times import frame_times, time_axis_of
from napari_saltation.gui.layers.placement import Placement
from napari_saltation.gui.layers.projection import add_projection
from napari_saltation.gui.layers.roles import ROLE, full_resolution
from napari_saltation.gui.layers.tables import recording_of


class LayerChooser(QComboBox):
    """The layers of some types. It turns to a new layer with its `role`, and skips our other layers."""

    changed = Signal()

    def __init__(
        self,
        state: ViewerState,
        kinds: Any,
        role: str | None = None,
        *,
        tooltip: str,
        missing: str = "Choose a layer first.",
        optional: bool = False,
        suggest: bool = False,
        also: tuple[str, ...] = (),
    ) -> None:
        """`missing` is what `require` says, and `also` is further roles to offer.

        If `optional`, only a layer with the role is chosen unasked or, with `suggest`, one of the user's own.
        """
        super().__init__(toolTip=f"<p>{tooltip}</p>")
        self._state, self._kinds, self._roles = state, kinds, (role, *also)
        self._missing, self._optional, self._suggest = missing, optional, suggest
        self._layers: list[Layer | None] = []
        self._chosen: Layer | None = None
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.setMinimumContentsLength(8)
        self.activated.connect(self._on_picked)
        state.layers_changed.connect(self._refill)
        self._refill()

    @property
    def layer(self) -> Layer | None:
        return self._chosen

    @layer.setter
    def layer(self, layer: Layer | None) -> None:
        if layer in self._layers:
            self.setCurrentIndex(self._layers.index(layer))
        if layer is not self._chosen:
            self._chosen = layer
            self.changed.emit()

    def require(self) -> Layer:
        if self._chosen is None:
            raise InputError(self._missing)
        return self._chosen

    def twin(self, tooltip: str) -> QComboBox:
        """A second menu, for another place in the window, that shows and makes this same choice."""
        twin = QComboBox(toolTip=tooltip)
        twin.setModel(self.model())
        twin.setCurrentIndex(self.currentIndex())
        self.currentIndexChanged.connect(twin.setCurrentIndex)
        twin.activated.connect(self.activated)
        return twin

    def offers_now(self, layer: Layer | None) -> bool:
        return layer is not None and layer in self._layers and layer in self._state.viewer.layers

    def is_of_another(self, movie: "ChosenMovie") -> bool:
        """Whether the chosen layer was made on another of the movies that are open."""
        source = self._state.source_of(self.require())
        return source is not self._chosen and source is not movie.layer

    def _offers(self, layer: Layer) -> bool:
        if role := layer.metadata.get(ROLE):
            return role.removesuffix(" (edited)") in self._roles
        return isinstance(layer, self._kinds)

    def _refill(self) -> None:
        offered = [layer for layer in self._state.viewer.layers if self._offers(layer)]
        ours = [layer for layer in offered if layer.metadata.get(ROLE) == self._roles[0]]
        # A result that was saved and opened again has its settings, and is not the user's own marks.
        marks = [layer for layer in offered if ROLE not in layer.metadata and not recording_of(layer).settings]
        theirs = marks if self._suggest else []
        wanted = ours or (theirs if self._chosen is None else [])
        fresh = [layer for layer in wanted if layer not in self._layers]
        self._layers = [None, *offered] if self._optional or not offered else [*offered]
        self.clear()
        self.addItems(["none" if layer is None else layer.name for layer in self._layers])
        if fresh:
            self.layer = fresh[-1]
        elif self._chosen in self._layers:
            self.layer = self._chosen
        else:
            self.layer = (ours or (theirs if self._optional else offered) or [None])[-1]

    def _on_picked(self, row: int) -> None:
        self.layer = self._layers[row]


@dataclass(frozen=True, eq=False)
class ChosenMovie:
    """The chosen movie. `data` is (frames, y, x) or (frames, y, x, 3), at full resolution, and stays lazy."""

    layer: Image
    data: MovieLike
    index: tuple[int | None, ...]
    state: ViewerState
    stack: Any
    """The layer's own array, which `data` is all of or a part of."""
    revision: int

    @classmethod
    def of(cls, state: ViewerState, layer: Image, index: tuple[int | None, ...]) -> "ChosenMovie":
        stack = full_resolution(layer)
        times = frame_times(layer, index)
        as_it_is = layer.ndim <= 3 and (times is None or hasattr(stack, "time_frames"))
        data = stack if as_it_is else StackView(stack, index, times)
        check_movie(data, fewest_frames=1)
        return cls(layer, data, index, state, stack, state.revisions[layer.unique_id])

    @classmethod
    def behind(cls, state: ViewerState, result: Layer) -> "ChosenMovie":
        """The movie and channel that a result was made on. If that is not known, the chosen movie, if it fits."""
        if isinstance(source := state.source_of(result), Image):
            return cls.of(state, source, Placement.of(result).index)
        recording = recording_of(result)
        if state.chosen_layer is not None:
            chosen = cls.of(state, state.chosen_layer, state.movie.value.place)
            named_otherwise = recording.source and chosen.file and Path(recording.source).name != chosen.file
            if not named_otherwise and (recording.shape is None or recording.shape[1:] == chosen.data.shape[1:3]):
                return chosen
        raise InputError(f"Open {recording.source or 'the movie'}, which these tracks were made on.")

    @property
    def file(self) -> str | None:
        path = self.layer.source.path
        return path and Path(path).name

    @property
    def placement(self) -> Placement:
        """Where the layer lies now. Ask again after a run, during which the user may have moved or scaled it."""
        return Placement.of(self.layer, self.index)

    def is_same(self, other: "ChosenMovie") -> bool:
        same_pixels = self.stack is other.stack and self.revision == other.revision
        return same_pixels and self.layer is other.layer and self.index == other.index

    def checksum(self, frame: int) -> int:
        """It changes if this frame is written to. A movie that cannot be written to is not read for it."""
        if not hasattr(self.stack, "__setitem__"):
            return 0
        if hasattr(self.stack, "dask"):  # which is slow to read, and takes a new name when written to
            return hash(self.stack.name)
        return zlib.crc32(np.ascontiguousarray(self.data[frame]).data)

    @property
    def calibration(self) -> Calibration:
        return self.state.calibration(self.layer, self.index)

    def calibrated(self, table: Any) -> Any:
        """Record this movie's name, and the calibration that it has now, with the table. Call it on the GUI thread."""
        return Recording.of(table).updated(source=self.file, calibration=self.calibration).attach(table)


class PixelWitness:
    """Remembers one frame of a movie, to tell whether a result was made from pixels that have since changed."""

    def __init__(self, movie: ChosenMovie, frame: int) -> None:
        self.movie, self._frame, self._checksum = movie, frame, movie.checksum(frame)

    def is_outdated(self) -> bool:
        stack = full_resolution(self.movie.layer)
        return stack is not self.movie.stack or self.movie.checksum(self._frame) != self._checksum


class _Unanswered(set[Hashable]):
    """The `unique_id` of each layer whose axis of time is unclear, until the user says which it is."""


class MovieChooser(QWidget):
    """An Image layer and, if it has extra axes, which is time and where to stand on the others.

    The choice is the same in all of a viewer's widgets.
    """

    changed = Signal()

    def __init__(self, state: ViewerState) -> None:
        super().__init__(toolTip="The Image layer to work on.")
        self._state = state
        self._choice = state.movie
        self._unanswered = state.part(_Unanswered)
        self.layers = LayerChooser(
            state,
            Image,
            tooltip=self.toolTip(),
            missing="Open a movie first: drag one onto napari, or use File > Open Sample > Saltation.",
        )
        self._axes = Panel()
        self.time_axis = QComboBox()
        self.positions: dict[int, QSpinBox] = {}
        self.projections: dict[int, QPushButton] = {}
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.layers)
        layout.addWidget(self._axes)
        self._on_choice()
        self.layers.changed.connect(self._on_layer)
        self._choice.changed.connect(self._on_choice)
        self._on_layer()

    @property
    def layer(self) -> Image | None:
        return self.layers.layer

    @property
    def source(self) -> Hashable:
        """The chosen layer's `unique_id`."""
        return self._choice.value.source

    @property
    def index(self) -> tuple[int | None, ...]:
        return self._choice.value.place

    def require(self) -> ChosenMovie:
        layer = self.layers.require()
        if layer.unique_id in self._unanswered:
            raise InputError(f"“{layer.name}” does not say which of its axes is time. Choose one beside “Time is”.")
        return ChosenMovie.of(self._state, layer, self.index)

    def _on_layer(self) -> None:
        layer = self.layer
        if layer is None or layer.ndim <= 3:
            self._choice.value = MovieChoice((None if layer is None else layer.unique_id), (None,))
        elif layer.unique_id != self._choice.value.source:
            if (time_axis := time_axis_of(layer)) is None:
                self._unanswered.add(layer.unique_id)
                self._choice.value = MovieChoice(layer.unique_id, (0,) * (layer.ndim - 3) + (None,))
            else:
                self._choose_time(time_axis)

    def _choose_time(self, time_axis: int) -> None:
        layer = self.layers.require()
        self._unanswered.discard(layer.unique_id)
        index = tuple(None if axis == time_axis else 0 for axis in range(layer.ndim - 2))
        if (choice := MovieChoice(layer.unique_id, index)) == self._choice.value:
            self._choice.changed.emit()  # the axis that stood in until now is the answer
        self._choice.value = choice

    def _projector(self, axis: int) -> Callable[[], None]:
        def project() -> None:
            index = (*self.index[:axis], 0, *self.index[axis + 1 :])
            layer = add_projection(self._state.viewer, self.layers.require(), axis)
            self._choice.value = MovieChoice(layer.unique_id, index)
            placement = Placement.of(layer, index)
            placement.go_to(self._state.viewer, placement.current_frame(self._state.viewer))

        return project

    def _position_setter(self, axis: int) -> Callable[[int], None]:
        def set_position(position: int) -> None:
            source, index = self._choice.value
            self._choice.value = MovieChoice(source, (*index[:axis], position, *index[axis + 1 :]))
            placement = Placement.of(self.layers.require(), self.index)
            placement.go_to(self._state.viewer, placement.current_frame(self._state.viewer))

        return set_position

    def _on_choice(self) -> None:
        layer, index = self._state.chosen_layer, self.index
        if layer is not None:
            self.layers.layer = layer
        self._axes.setVisible(layer is not None and len(index) > 1)
        if layer is not None and len(index) > 1:
            self._offer_axes(layer, index)
        self.changed.emit()

    def _offer_axes(self, layer: Image, index: tuple[int | None, ...]) -> None:
        names = [label if label[:1].isalpha() else f"axis {label}" for label in layer.axis_labels[:-2]]
        lengths = layer.level_shapes[0]
        time_axis = -1 if layer.unique_id in self._unanswered else index.index(None)
        if self._axes.property("for") != (shown := repr((layer.unique_id, time_axis))):
            self._axes.setProperty("for", shown)
            while self._axes.rows.rowCount():
                row = self._axes.rows.takeRow(0)  # not removeRow: we may be inside a signal of that row
                for item in (row.labelItem, row.fieldItem):
                    item.widget().hide()
                    item.widget().deleteLater()
            self.time_axis = QComboBox(toolTip="This stack has extra axes. Which of them is time?")
            self.time_axis.addItems([f"{name} ({lengths[axis]} long)" for axis, name in enumerate(names)])
            self.time_axis.setPlaceholderText("choose…")
            self.time_axis.setCurrentIndex(time_axis)
            self.time_axis.currentIndexChanged.connect(self._choose_time)
            self._axes.add(self.time_axis, "Time is")
            self.positions, self.projections = {}, {}
            others = [axis for axis, position in enumerate(index) if position is not None and lengths[axis] > 1]
            for axis in others if time_axis >= 0 else ():
                box = QSpinBox(maximum=int(lengths[axis]) - 1, toolTip=f"Which {names[axis]} to use, from 0.")
                box.setValue(index[axis])
                box.valueChanged.connect(self._position_setter(axis))
                button = QPushButton("Maximum", toolTip=f"Work on the maximum projection along {names[axis]}.")
                button.clicked.connect(self._projector(axis))
                self.positions[axis], self.projections[axis] = box, button
                self._axes.add_row(box, button, label=names[axis])
        for axis, box in self.positions.items():
            box.setValue(index[axis])
