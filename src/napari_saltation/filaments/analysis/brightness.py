"""The brightness of a second channel along each track."""

from typing import Any

import numpy as np
import pandas as pd

from napari_saltation.core.errors import InputError
from napari_saltation.core.frames import MovieLike, StackView, check_movie, read_frames
from napari_saltation.core.imaging import values_at
from napari_saltation.core.progress import Progress, silent
from napari_saltation.core.recording import Recording
from napari_saltation.core.tracks import as_tracks, flag
from napari_saltation.filaments import polylines
from napari_saltation.filaments.track_path import check_made_on, sigma_of
from napari_saltation.filaments.tracking.rows import CENTRELINE

SECOND_BRIGHTNESS = "second_brightness"
_FLANK_SIGMAS = np.array([-5.0, -4.0, 4.0, 5.0])  # A filament's own light has gone at these distances to its sides.
_AROUND = np.column_stack([np.sin(np.arange(8) * np.pi / 8), np.cos(np.arange(8) * np.pi / 8)])


def measure_brightness(
    movie: MovieLike, tracks: Any, *, channel: int | None = None, progress: Progress = silent
) -> pd.DataFrame:
    """Measure a second channel on each tracked filament, for `transport` to report.

    Parameters
    ----------
    movie : Movie or array_like
        The second channel, (T, Y, X). With a `channel`, it is (T, C, Y, X) or (T, Y, X, 3).
    tracks : DataFrame
        From `follow`, or with only track_id, frame, y and x.
    channel : int, optional
    progress : callable, optional

    Returns
    -------
    DataFrame
        The tracks with the column `second_brightness`: the mean along the filament's centreline, less the median of
        the ground on either side, in the movie's own values. It is empty in bridged rows.

    Examples
    --------
    >>> red = np.full((3, 32, 32), 100.0)
    >>> red[:, 16, 10] = 350
    >>> tracks = pd.DataFrame({"track_id": 0, "frame": range(3), "y": 16.0, "x": 10.0})
    >>> ns.measure_brightness(red, tracks).second_brightness.tolist()
    [250.0, 250.0, 250.0]
    """
    table, recording, movie = as_tracks(tracks), Recording.of(tracks), _one_channel(movie, channel)
    check_made_on(movie.shape[:3], table, recording)
    flanks = _FLANK_SIGMAS * sigma_of(recording)
    middles, texts = table[["y", "x"]].to_numpy(float), table.reindex(columns=[CENTRELINE])[CENTRELINE].to_numpy()
    brightness, seen = np.full(len(table), np.nan), ~flag(table, "bridged", False)
    for frame, rows in table.groupby("frame").indices.items():
        progress("Measuring the second channel", frame, movie.shape[0])
        image = read_frames(movie, frame, frame + 1)[0]
        image = (image[..., channel] if image.ndim == 3 else image).astype(np.float32)
        for row in rows[seen[rows]]:
            line = polylines.from_text(texts[row]) if isinstance(texts[row], str) else middles[row, None]
            line = polylines.resample(line) if len(line) > 1 and np.ptp(line, axis=0).any() else middles[row, None]
            across = polylines.normals(line) if len(line) > 1 else _AROUND
            ground = values_at(image, line[:, None] + across[:, None] * flanks[:, None])
            brightness[row] = values_at(image, line).mean() - np.median(ground)
    return recording.attach(table.assign(**{SECOND_BRIGHTNESS: brightness}))


def _one_channel(movie: MovieLike, channel: int | None) -> MovieLike:
    shape = tuple(getattr(movie, "shape", ()))
    in_colour = len(shape) == 4 and shape[-1] in (3, 4)
    channels = 3 if in_colour else shape[1] if len(shape) == 4 else 1
    if channel not in range(channels) and (channels > 1 or channel is not None):
        raise InputError(f"This movie has {channels} channel{'s' * (channels > 1)}. Choose one, counting from 0.")
    if len(shape) == 4 and not in_colour:
        movie = StackView(movie, (None, channel or 0))
    check_movie(movie, fewest_frames=1)
    return movie
