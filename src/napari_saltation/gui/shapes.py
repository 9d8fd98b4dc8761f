"""Menu commands that hand a shape, such as one of ImageJ's selections, to the detector."""

import numpy as np
from napari import Viewer
from napari.layers import Shapes
from napari.utils.notifications import show_info, show_warning

from napari_saltation.core.errors import InputError
from napari_saltation.grains.settings import DetectSettings
from napari_saltation.gui.base.state import ViewerState
from napari_saltation.gui.layers.placement import Placement


def use_as_bed(viewer: Viewer) -> None:
    _use(viewer, "bed", ("line", "path"))


def use_as_region(viewer: Viewer) -> None:
    _use(viewer, "region", ("rectangle",))


def _use(viewer: Viewer, setting: str, kinds: tuple[str, ...]) -> None:
    state = ViewerState.of(viewer)
    settings = state.settings(DetectSettings)
    try:
        vertices = _chosen_shape(state, kinds)
        if setting == "bed":
            value = vertices if vertices[0, 1] <= vertices[-1, 1] else vertices[::-1]
        else:  # the pixels whose centres lie inside
            value = np.ceil([vertices.min(axis=0), vertices.max(axis=0)]).clip(0).astype(int)
        settings.value = DetectSettings.of(settings.value, **{setting: value})
    except InputError as error:
        show_warning(str(error))
    else:
        show_info(f"Detect grains will use this shape as its {setting}.")


def _chosen_shape(state: ViewerState, kinds: tuple[str, ...]) -> np.ndarray:
    """The one shape of these kinds in the active layer, or among those selected in it, in the movie's pixels."""
    layer = state.viewer.layers.selection.active
    among = (layer.selected_data or range(layer.nshapes)) if isinstance(layer, Shapes) else ()
    if len(shapes := [layer.data[index] for index in among if layer.shape_type[index] in kinds]) != 1:
        raise InputError(f"Select a Shapes layer, and one {' or '.join(kinds)} in it.")
    if (movie := state.chosen_layer) is None:
        raise InputError("Open the movie and the Detect grains widget first.")
    return Placement.of(movie, state.movie.value.place).pixels(layer, shapes[0])[:, -2:]
