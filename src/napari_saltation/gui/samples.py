"""The simulated movies under File > Open Sample."""

from typing import Any

import numpy as np

from napari_saltation.gui.placement import Placement
from napari_saltation.io.calibration import Calibration

ImageData = tuple[np.ndarray, dict[str, Any], str]

SAND: dict[str, Any] = {"grains_per_frame": 30, "frames": 200, "shape": (256, 448)}  # small, to open quickly
SEED = 1
SAND_GAMMA = 0.65  # shows the faint grains


def image_data(movie: Any, name: str, calibration: Calibration, **style: Any) -> ImageData:
    """A (frames, y, x) or (frames, y, x, 3) movie as napari's (data, properties, type), in real units."""
    properties = {
        "name": name,
        "rgb": len(movie.shape) == 4,
        "metadata": {"calibration": calibration.model_dump(mode="json")},
    }
    return movie, properties | Placement.calibrated(calibration).transform() | style, "image"


def sand() -> list[ImageData]:
    from napari_saltation.samples.sand import Sand, simulate

    scene = Sand(**SAND)
    return [image_data(simulate(scene, SEED)[0], "simulated sand", scene.calibration, gamma=SAND_GAMMA)]


def neurofilaments() -> list[ImageData]:
    from napari_saltation.samples.axon import Axon, simulate

    scene = Axon()
    return [image_data(simulate(scene, seed=0)[0], "simulated neurofilaments", scene.calibration)]
