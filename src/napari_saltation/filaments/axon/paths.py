"""Trace the fixed path that each filament slides along."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from napari_saltation.core.frames import MovieLike
from napari_saltation.core.progress import Progress, silent
from napari_saltation.filaments import polylines
from napari_saltation.filaments.axon.projection import project
from napari_saltation.filaments.axon.ridges import Ridge, settle
from napari_saltation.filaments.axon.tracing import crest_map, trace
from napari_saltation.filaments.grey_movie import GreyMovie
from napari_saltation.filaments.seeds import as_seeds, measure_sigma
from napari_saltation.filaments.settings import FollowSettings

_LONGEST_GAP_PX = 80  # An axon is traced across a dark stretch this long, as where no filament passed.


@dataclass(frozen=True, eq=False)
class AxonPath:
    """The centreline of an axon. Place s on it is at ``points[s] + drift[t]`` in frame t.

    Attributes
    ----------
    points : (S, 2) ndarray
        The y and x of places about one pixel apart.
    drift : (T, 2) ndarray
        The stage's shift in each frame, in pixels.
    sigma : float
        The standard deviation of a filament's cross-section, in pixels.

    Examples
    --------
    >>> row = np.column_stack([np.full(40, 20.0), np.arange(40.0)])
    >>> ns.read_kymograph(np.ones((5, 32, 40)), ns.AxonPath(row, np.zeros((5, 2)), 1.5)).image.shape
    (5, 40)
    """

    points: np.ndarray
    drift: np.ndarray
    sigma: float


def trace_axons(
    movie: MovieLike, seeds: Any, *, settings: FollowSettings | None = None, progress: Progress = silent, **changes: Any
) -> list[AxonPath]:
    """Trace the axon under each seed, and measure the stage's drift. This is the first step of `follow`.

    Parameters
    ----------
    movie, seeds, settings, progress, **changes
        As for `follow`.

    Returns
    -------
    list of AxonPath
        One for each axon, in the order of the first seed on it.

    Examples
    --------
    >>> from napari_saltation.samples.axon import Axon, simulate
    >>> movie, truth = simulate(Axon(frames=30))
    >>> seeds = truth[truth.frame == 0][["frame", "y", "x"]]
    >>> len(ns.trace_axons(movie, seeds))
    3
    """
    settings = FollowSettings.of(settings, **changes)
    grey = GreyMovie(movie, settings.channel)
    given = as_seeds(seeds, grey.shape)
    sigma = measure_sigma(grey, given, settings.width_px)
    starts = [(seed.frame, seed.ridge(grey.frame(seed.frame), sigma)) for seed in given]
    return trace_through(grey, starts, sigma, settings.correct_drift, progress)[0]


def trace_through(
    grey: GreyMovie, starts: list[tuple[int, Ridge]], sigma: float, correct_drift: bool, progress: Progress
) -> tuple[list[AxonPath], list[int]]:
    """The axons through these (frame, ridge), and the number of the axon that each lies on."""
    projection = project(grey, sigma, correct_drift, progress)
    snr, drift = projection.snr, projection.drift
    reward = crest_map(snr, sigma) * np.clip(snr / 5 - np.float32(0.2), 0, 1) - np.float32(0.12)
    paths: list[np.ndarray] = []
    chosen = []
    for frame, ridge in starts:
        point = ridge.point - drift[frame]
        number = next((n for n, path in enumerate(paths) if _lies_on(path, point, ridge)), len(paths))
        if number == len(paths):
            paths.append(_trace_path(reward, snr, point, ridge.direction, sigma))
        chosen.append(number)
        progress("Tracing the axons", len(chosen), len(starts))
    return [AxonPath(path, drift, sigma) for path in paths], chosen


def _lies_on(path: np.ndarray, point: np.ndarray, ridge: Ridge) -> bool:
    (place,), (distance,) = polylines.nearest(path, point[None])
    if distance > ridge.sigma or not 8 < place < len(path) - 8:
        return False
    return bool(abs(polylines.unit(path[place + 1] - path[place - 1]) @ ridge.direction) > 0.9)


def _trace_path(
    reward: np.ndarray, snr: np.ndarray, point: np.ndarray, direction: np.ndarray, sigma: float
) -> np.ndarray:
    rough = trace(reward, point, direction, sigma, stiffness=8, gap_px=_LONGEST_GAP_PX, longest_px=2 * sum(snr.shape))
    path = polylines.forwards(settle(rough, snr, 1.0, sigma, 8))
    # Run on past the last light, so that an end resting there has darkness beyond it.
    arc, spare = polylines.arc_lengths(path), 12 + 6 * sigma
    return polylines.points_at(path, np.arange(-spare, arc[-1] + spare), arc)
