"""The seeds that the user marks: making them, counting them, and showing those that lie on other frames."""

from typing import Any

import numpy as np
from napari.layers import Layer, Points, Shapes
from qtpy.QtCore import QObject

from napari_saltation.core.errors import InputError
from napari_saltation.gui.base.choosers import ChosenMovie, LayerChooser, MovieChooser
from napari_saltation.gui.base.panels import note
from napari_saltation.gui.base.widget import PluginWidget
from napari_saltation.gui.layers.placement import Placement
from napari_saltation.gui.layers.roles import (
    add,
    clicking_layer,
    discard_all,
    find,
    keeping_selection,
    prepare_shapes,
    set_data,
)
from napari_saltation.gui.turns import deferred

SEEDS, SEED_SHAPES, ELSEWHERE = "seeds", "seed shapes", "seeds on other frames"
_COLOUR = "#4fd1ff"
_MOST_FRAMES_NAMED = 6


class Seeds(QObject):
    """Adds its rows to the owner's main panel."""

    def __init__(self, owner: PluginWidget, movie: MovieChooser) -> None:
        super().__init__(owner)
        self._viewer, self._runner, self._movie = owner.viewer, owner.runner, movie
        self.chooser = LayerChooser(
            owner.state,
            (Points, Shapes),
            SEEDS,
            tooltip="A Points layer with a point on each filament, or a Shapes layer of lines and boxes.",
            optional=True,
            suggest=True,
            also=(SEED_SHAPES,),
        )
        owner.main.add(self.chooser, "Seeds")
        self.click_button = owner.button("Click filaments", self._start_clicking, "Mark each with one click.")
        self.draw_button = owner.button(
            "Draw lines or boxes",
            self._start_drawing,
            "Draw a line along each filament, or take napari's rectangle tool and draw a box round it. "
            "A line from end to end tells apart two filaments that overlap.",
        )
        owner.main.add_row(self.click_button, self.draw_button)
        self.count = owner.main.add(note())
        for signal in (self.chooser.changed, movie.changed, owner.front_changed, owner.state.slider_moved):
            signal.connect(self._survey)
        owner.state.layer_edited.connect(self._on_edit)
        self._survey()

    def read(self, movie: ChosenMovie) -> Any:
        """The seeds as `follow` takes them, or None if there are none."""
        layer = self.chooser.layer
        if layer is None or not len(layer.data):
            return None
        if self.chooser.is_of_another(movie):
            raise InputError(
                f"“{layer.name}” was marked on another movie. Choose that movie, or press Click filaments to "
                "mark this one."
            )
        if isinstance(layer, Points):
            return movie.placement.clicks(layer)
        shapes = [movie.placement.pixels(layer, vertices) for vertices in layer.data]
        if layer.ndim > 2:
            return shapes
        frame = movie.placement.current_frame(self._viewer)  # A 2-D shape is on every frame.
        return [np.c_[np.full(len(vertices), frame), vertices] for vertices in shapes]

    def _start_clicking(self) -> None:
        style = {"size": 7, "face_color": "transparent", "border_color": _COLOUR, "border_width": 0.15}
        self.chooser.layer = clicking_layer(self._viewer, SEEDS, self._movie.require().placement, **style)
        self._runner.say("Click once on each filament, in a frame where it is clear. Then press Track.")

    def _start_drawing(self) -> None:
        movie = self._movie.require()
        self._runner.run(lambda _: prepare_shapes(), lambda _: self._draw_on(movie.placement), uses=[movie.layer])

    def _draw_on(self, placement: Placement) -> None:
        if (layer := find(self._viewer, SEED_SHAPES, placement)) is None:
            style = {"ndim": placement.ndim, "edge_color": _COLOUR, "face_color": "transparent"}
            layer = add(self._viewer, "shapes", [], SEED_SHAPES, placement, **placement.transform(), **style)
        self._viewer.layers.selection.active = self.chooser.layer = layer
        layer.mode = "add_line"

    def _on_edit(self, layer: Layer) -> None:
        if layer is self.chooser.layer:
            self._survey()

    @deferred
    def _survey(self) -> None:
        try:
            seeds = self.read(movie := self._movie.require())
        except InputError:  # Track says what is wrong.
            seeds = None
        self.count.setVisible(seeds is not None)
        if seeds is None:
            discard_all(self._viewer, ELSEWHERE)
        if seeds is None or not self.parent().in_front:
            return
        middles = np.array([np.atleast_2d(seed).mean(axis=0) for seed in seeds])
        frames = np.unique(middles[:, 0]).astype(int)
        where = f"frame{'s' * (len(frames) > 1)} {', '.join(map(str, frames))}"
        where = where if len(frames) <= _MOST_FRAMES_NAMED else f"{len(frames)} frames"
        self.count.setText(f"{len(middles)} seed{'s' * (len(middles) > 1)}, on {where}.")
        self._show_faintly(middles[middles[:, 0] != movie.placement.current_frame(self._viewer)], movie.placement)

    def _show_faintly(self, seeds: np.ndarray, placement: Placement) -> None:
        """Each is labelled with its frame."""
        features = {"frame": seeds[:, 0].astype(int)}
        if (layer := find(self._viewer, ELSEWHERE, placement)) is not None:
            set_data(layer, seeds[:, 1:])
            layer.features, layer.selected_data = features, set()
        elif len(seeds):
            text = {"string": "{frame}", "color": _COLOUR, "size": 8, "anchor": "upper_left"}
            style = {"size": 5, "symbol": "cross", "face_color": _COLOUR, "border_width": 0, "opacity": 0.6}
            style |= {"features": features, "text": text, **placement.transform(2)}
            with keeping_selection(self._viewer):
                add(self._viewer, "points", seeds[:, 1:], ELSEWHERE, placement, **style).editable = False
