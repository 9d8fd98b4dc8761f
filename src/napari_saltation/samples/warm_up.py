"""Track a tiny movie, so that numba fills its cache on disk. Run it as a module, with the type of the pixels."""

import sys

import numpy as np

from napari_saltation.grains.linking.link import link
from napari_saltation.grains.track import track
from napari_saltation.samples.sand import Sand, simulate


def warm_up(dtype: str) -> None:
    """Linking comes first: a user who starts at once is compiling the detector meanwhile."""
    movie, truth = simulate(Sand(grains_per_frame=12, frames=40, shape=(96, 128), tint=(1.0,)), seed=1)
    link(truth[["frame", "y", "x"]])
    movie = movie.astype(np.dtype(dtype))
    track(movie)


if __name__ == "__main__":
    warm_up(sys.argv[1])
