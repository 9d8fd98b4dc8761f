"""The two sample movies, small enough to make in a moment."""

import numpy as np

from napari_saltation.samples import axon, sand

SAND = sand.Sand(grains_per_frame=30, frames=200, shape=(256, 448))
SAND_SEED = 1
AXON = axon.Axon()


def sand_movie() -> np.ndarray:
    return sand.simulate(SAND, SAND_SEED)[0]


def axon_movie() -> np.ndarray:
    return axon.simulate(AXON, seed=0)[0]
