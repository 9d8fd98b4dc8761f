"""Track a tiny movie, so that numba fills its cache on disk. Run it as a module, with the type of the pixels."""

import sys

import numpy as np

from napari_saltation.core.frames import read_frames
from napari_saltation.grains.linking.link import link
from napari_saltation.grains.refit.appearance import Appearance
from napari_saltation.grains.refit.pixels import Film
from napari_saltation.grains.refit.states import unknown_state
from napari_saltation.grains.refit.sweep import Clock, Followed, sweep
from napari_saltation.grains.track import track
from napari_saltation.samples.sand import Sand, simulate


def warm_up(dtype: str) -> None:
    """The detector comes last, since a run that has just begun is compiling that for itself."""
    movie, truth = simulate(Sand(grains_per_frame=12, frames=40, shape=(96, 128), tint=(1.0,)), seed=1)
    movie = movie.astype(np.dtype(dtype))
    link(truth[["frame", "y", "x"]])
    refit_one_spot(movie)
    track(movie)


def refit_one_spot(movie: np.ndarray) -> None:
    """Only the types matter here, not the values."""
    frame = read_frames(movie, 0, 1)
    ones, flicker = np.ones(frame.shape, np.float32), np.zeros((1, 4), np.float32)
    film = Film(0, frame, np.ones(1, np.float32), ones, flicker, ones[0], 0, np.nan)
    look = Appearance._make([1.0] * (len(Appearance._fields) - 1) + [16])
    seeds = Followed(unknown_state(look)[None], np.array([[0, 1]]))
    sweep([film], seeds, Clock(np.zeros(1, np.int64), np.zeros(1), np.zeros((1, 2))), ones[0] > 0, look, backward=False)


if __name__ == "__main__":
    warm_up(sys.argv[1])
