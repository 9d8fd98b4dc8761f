from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from napari_saltation.samples.axon import Axon, photograph, shine, simulate

SMALL = Axon(frames=40, shape=(96, 256), axons=1, blobs_per_axon=0)


@pytest.fixture(scope="session")
def axon():
    """`axon(seed, **changes)` is a small simulated movie and its truth."""

    @cache
    def grey(seed=0, **changes):
        movie, truth = simulate(replace(SMALL, **changes), seed)
        movie.flags.writeable = False
        return movie, truth

    return grey


@pytest.fixture(scope="session")
def drawn():
    """`drawn(lines_at, frames)` films the curves `lines_at(t)`, on no axon."""

    def grey(lines_at, frames=20, shape=(110, 130), photons=120):
        rng, movie = np.random.default_rng(0), []
        for t in range(frames):
            light = np.zeros(shape)
            for line in lines_at(t):
                shine(light, line, 1)
            movie.append(photograph(Axon(photons=photons), light, rng))
        return np.array(movie)

    return grey
