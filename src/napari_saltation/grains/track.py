"""Go from a movie to trajectories in one call."""

from typing import Any

import pandas as pd

from napari_saltation.core.frames import MovieLike
from napari_saltation.core.progress import Progress, silent
from napari_saltation.grains.detection.detector import detect
from napari_saltation.grains.linking.link import link
from napari_saltation.grains.model import Model


def track(movie: MovieLike, model: Model | None = None, *, progress: Progress = silent, **changes: Any) -> pd.DataFrame:
    """Detect the grains of a movie, and link them into trajectories.

    Parameters
    ----------
    movie, model, progress, **changes
        As for `detect`.

    Returns
    -------
    DataFrame
        The table of `link`.

    Examples
    --------
    >>> bool(ns.track(sand_movie()).in_trajectory.any())
    True
    """
    return link(detect(movie, model, progress=progress, **changes), progress=progress)
