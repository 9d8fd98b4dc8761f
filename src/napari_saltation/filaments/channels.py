"""Open the channel that a setting names, whether the file holds its channels as colours or as separate movies."""

from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from napari_saltation.core.progress import Progress
from napari_saltation.io.movies.axes import ChoiceNeeded
from napari_saltation.io.movies.formats import open_movie
from napari_saltation.io.movies.movie import Movie


class Opened(NamedTuple):
    """A movie, the keywords that opened it, and the settings that are still to be applied to it."""

    movie: Movie
    opening: dict[str, Any]
    settings: dict[str, Any]


def open_channel(path: Path, opening: dict[str, Any], settings: dict[str, Any]) -> Opened:
    """If the file needs a channel to be chosen, the settings' `channel` chooses it and is then spent."""
    try:
        return Opened(open_movie(path, **opening), opening, settings)
    except ChoiceNeeded as needed:
        if "channel" not in needed.sizes or settings.get("channel") is None:
            raise
    opening = opening | {"channel": settings["channel"]}
    return Opened(open_movie(path, **opening), opening, settings | {"channel": None})


def with_second_channel(
    tracks: pd.DataFrame, path: Path, opening: dict[str, Any], channel: int, progress: Progress
) -> pd.DataFrame:
    """The tracks with their brightness in that channel of the file. `opening` is how the tracked one was opened."""
    from napari_saltation.filaments.analysis.brightness import measure_brightness

    movie, _, settings = open_channel(path, opening | {"channel": None}, {"channel": channel})
    return measure_brightness(movie, tracks, progress=progress, **settings)
