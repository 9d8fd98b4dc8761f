"""The simulated movies under File > Open Sample."""

from typing import Any

import numpy as np

from napari_saltation.core.calibration import Calibration
from napari_saltation.gui.layers.placement import Placement
from napari_saltation.gui.layers.tables import LayerData


def image_data(movie: Any, name: str, calibration: Calibration, **style: Any) -> LayerData:
    """A (frames, y, x) or (frames, y, x, 3) movie as napari's (data, properties, type), in real units."""
    properties = {
        "name": name,
        "rgb": len(movie.shape) == 4,
        "metadata": {"calibration": calibration.model_dump(mode="json")},
    }
    return movie, properties | Placement.calibrated(calibration).transform() | style, "image"


def sand_image(movie: np.ndarray) -> LayerData:
    from napari_saltation.samples.movies import SAND

    return image_data(movie, "simulated sand", SAND.calibration, gamma=0.65)  # which shows the faint grains


def axon_image(movie: np.ndarray) -> LayerData:
    from napari_saltation.samples.movies import AXON

    return image_data(movie, "simulated neurofilaments", AXON.calibration)


def sand() -> list[LayerData]:
    from napari_saltation.samples.movies import sand_movie

    return [sand_image(sand_movie())]


def neurofilaments() -> list[LayerData]:
    from napari_saltation.samples.movies import axon_movie

    return [axon_image(axon_movie())]
