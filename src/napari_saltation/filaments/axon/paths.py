"""Trace the fixed path that each filament slides along."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
from scipy.ndimage import find_objects, label
from scipy.spatial import KDTree

from napari_saltation.core.errors import InputError
from napari_saltation.core.frames import MovieLike
from napari_saltation.core.imaging import values_at
from napari_saltation.core.progress import Progress, silent
from napari_saltation.filaments import polylines
from napari_saltation.filaments.axon.crossings import NEAR_SIGMAS, Crossing, crossings_of, uncrossed
from napari_saltation.filaments.axon.projection import project
from napari_saltation.filaments.axon.ridges import Ridge, probe, settle
from napari_saltation.filaments.axon.tracing import crest_map, trace
from napari_saltation.filaments.grey_movie import GreyMovie, holds
from napari_saltation.filaments.seeds import as_seeds, measure_sigma
from napari_saltation.filaments.settings import FollowSettings

_LONGEST_GAP_PX = 80  # An axon is traced across a dark stretch this long, as where no filament passed.
_DARK_COST = 0.12  # Of a step in the dark, where a step on a clear crest gains 1.
_CLEAR_REWARD = 0.3  # A step that gains this much is on a trail, and not on noise.
_PASSING_SNR = 4.0  # Light that rises this far above the brightest noise is something passing.
_SHORTEST_TRAIL_SIGMAS = 12  # Of a faint trail. A bright one may be a third as long.
_SHORTEST_PATH_PX = 16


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
    crossings : tuple
        Where other axons cross it at a shallow angle. Their light is left out of its kymograph's `light`.

    Examples
    --------
    >>> row = np.column_stack([np.full(40, 20.0), np.arange(40.0)])
    >>> ns.read_kymograph(np.ones((5, 32, 40)), ns.AxonPath(row, np.zeros((5, 2)), 1.5)).image.shape
    (5, 40)
    """

    points: np.ndarray
    drift: np.ndarray
    sigma: float
    crossings: tuple[Crossing, ...] = ()


def trace_axons(
    movie: MovieLike,
    seeds: Any = None,
    *,
    settings: FollowSettings | None = None,
    progress: Progress = silent,
    **changes: Any,
) -> list[AxonPath]:
    """Trace the axons, and measure the stage's drift. This is the first step of `follow`.

    Parameters
    ----------
    movie, seeds, settings, progress, **changes
        As for `follow`. With no seeds, every axon along which something moves is traced.

    Returns
    -------
    list of AxonPath
        One for each axon, in the order of the first seed on it, or else with the clearest first.

    Examples
    --------
    >>> from napari_saltation.samples.axon import Axon, simulate
    >>> movie, truth = simulate(Axon(frames=30))
    >>> len(ns.trace_axons(movie))
    3
    """
    settings = FollowSettings.of(settings, **changes)
    grey = GreyMovie(movie, settings)
    given = [] if seeds is None else as_seeds(seeds, grey.shape)
    sigma = measure_sigma(grey, given, settings.width_px)
    if not given:
        return trace_busy(grey, sigma, settings.correct_drift, progress)
    starts = [(seed.frame, seed.ridge(grey.frame(seed.frame), sigma)) for seed in given]
    return trace_through(grey, starts, sigma, settings.correct_drift, progress)[0]


def trace_through(
    grey: GreyMovie, starts: list[tuple[int, Ridge]], sigma: float, correct_drift: bool, progress: Progress
) -> tuple[list[AxonPath], list[list[int]]]:
    """The axons through these (frame, ridge), and the number of the axon that each lies on, or two at a crossing."""
    projection = project(grey, sigma, correct_drift, progress, fine=False)
    snr, drift = projection.snr, projection.drift
    reward = _reward(snr, sigma)
    # A vesicle points no way, so the direction is that of the trail that it leaves.
    points = [ridge.point - drift[frame] for frame, ridge in starts]
    trails = [replace(probe(snr, point, sigma), point=point) for point in points]
    paths: list[np.ndarray] = []
    origins = {}
    for k, trail in enumerate(trails):
        # A seed just beside a path may be at a crossing, so it waits until both axons are known.
        if (_distances(paths, trail.point) > NEAR_SIGMAS * sigma).all():
            origins[k] = len(paths)
            paths.append(_trace_beside(paths, reward, snr, trail, sigma))
        progress("Tracing the axons", k + 1, len(starts))
    traced, paths = paths, uncrossed([*paths, *_neighbours(paths, reward.copy(), snr, sigma)], sigma)
    crossings, chosen = crossings_of(paths, sigma), []
    for k, trail in enumerate(trails):
        distances = _distances(paths, trail.point)
        crossed = [n for n, own in enumerate(crossings) if _is_at(own, paths[n], trail.point, 2 * sigma)]
        on: Sequence[int]
        if k in origins:  # Its arm may now be part of another path.
            on = [origins[k]] if np.array_equal(paths[origins[k]], traced[origins[k]]) else range(len(paths))
        else:
            on = crossed or [n for n, path in enumerate(paths) if _lies_on(path, trail)]
        chosen.append(min(on, key=distances.__getitem__, default=len(paths)))
        if not on:
            paths.append(_trace_path(reward, snr, trail.point, trail.direction, sigma))
    crossings = crossings_of(paths, sigma)
    choices = [
        [first, *(n for n, path in enumerate(paths) if n != first and _is_at(crossings[n], path, trail.point, sigma))]
        for first, trail in zip(chosen, trails, strict=True)
    ]
    seeded = list(dict.fromkeys(chosen + [number for numbers in choices for number in numbers]))
    axons = [AxonPath(paths[number], drift, sigma, crossings[number]) for number in seeded]
    return axons, [[seeded.index(number) for number in numbers] for numbers in choices]


def _distances(paths: list[np.ndarray], point: np.ndarray) -> np.ndarray:
    return np.array([polylines.nearest(path, point[None])[1][0] for path in paths])


def _is_at(crossings: tuple[Crossing, ...], path: np.ndarray, point: np.ndarray, reach: float) -> bool:
    return bool((_distances([path[crossing.places] for crossing in crossings], point) < reach).any())


def _trace_beside(
    paths: list[np.ndarray], reward: np.ndarray, snr: np.ndarray, trail: Ridge, sigma: float
) -> np.ndarray:
    """A further path. It joins an earlier one, as a branch does, only if no arm leads on from their meeting."""
    path = _trace_path(reward, snr, trail.point, trail.direction, sigma)
    joined = [other for other in paths if (KDTree(other).query(path[::8], distance_upper_bound=sigma)[0] < sigma).any()]
    if not joined:
        return path
    unclaimed = reward.copy()
    for other in joined:
        _claim(other, np.zeros(snr.shape, np.uint8), unclaimed, sigma)
    across = _trace_path(unclaimed, snr, trail.point, trail.direction, sigma)
    return across if crossings_of([across, *joined], sigma)[0] else path


def _neighbours(paths: list[np.ndarray], reward: np.ndarray, snr: np.ndarray, sigma: float) -> list[np.ndarray]:
    """The clear trails that come close alongside these paths, as an axon does that is about to cross one."""
    starts = []
    for path in paths:
        reach = (NEAR_SIGMAS + 1) * sigma * polylines.normals(path)
        for side in (path + reach, path - reach):
            clear = (values_at(reward, side) > _CLEAR_REWARD) & holds((0, *snr.shape), side)
            stretches = [side[each] for (each,) in find_objects(label(clear)[0])] if clear.any() else []
            starts += [stretch[len(stretch) // 2] for stretch in stretches if len(stretch) > 2 * sigma]
    taken, found = np.zeros(snr.shape, np.uint8), []
    for path in paths if starts else ():
        _claim(path, taken, reward, sigma)
    for start in starts:
        if not values_at(taken, start[None]).any():
            path = _trace_path(reward, snr, start, probe(snr, start, sigma).direction, sigma)
            if (values_at(reward, path) > _CLEAR_REWARD).sum() > 2 * _SHORTEST_TRAIL_SIGMAS * sigma:
                found.append(path)
                _claim(path, taken, reward, sigma)
    return found


def _claim(path: np.ndarray, taken: np.ndarray, reward: np.ndarray, sigma: float) -> None:
    line = [np.rint(path[::4, ::-1]).astype(np.int32)]
    cv2.polylines(taken, line, False, (1,), round(5 * sigma))
    cv2.polylines(reward, line, False, (-_DARK_COST,), round(3 * sigma))


def trace_busy(grey: GreyMovie, sigma: float, correct_drift: bool, progress: Progress) -> list[AxonPath]:
    """Every axon along which light passes, the clearest first."""
    projection = project(grey, sigma, correct_drift, progress, fine=True)
    snr, reward = projection.snr, _reward(projection.snr, sigma)
    # A trail is long, where a flash of noise is not.
    busy = cv2.blur(projection.passing.clip(0, 4 * _PASSING_SNR), (2 * round(2 * sigma) + 1,) * 2)
    passing = projection.passing
    starts = np.argwhere((passing > _PASSING_SNR) & (passing == cv2.dilate(passing, np.ones((3, 3), np.uint8))))
    starts = starts[np.argsort(-busy[tuple(starts.T)], kind="stable")]
    taken, paths = np.zeros(snr.shape, np.uint8), []
    for done, start in enumerate(starts):
        if taken[tuple(start)]:
            continue
        progress("Tracing the axons", done, len(starts))
        path = _trace_path(reward, snr, start.astype(float), probe(snr, start.astype(float), sigma).direction, sigma)
        light = values_at(passing, path)[values_at(taken, path) == 0] / _PASSING_SNR
        if light[light > 0.7].clip(max=3).sum() < _SHORTEST_TRAIL_SIGMAS * sigma:
            cv2.circle(taken, start[::-1].tolist(), round(3 * sigma), (1,), -1)
            continue
        paths.append(path)
        # A later path may cross this one, and gains nothing by running along it.
        for point, radius in zip(
            np.rint(path[:, ::-1]).astype(int).tolist(), _half_widths(snr, path, sigma), strict=True
        ):
            cv2.circle(taken, point, round(radius + sigma), (1,), -1)
            cv2.circle(reward, point, round(radius), (-_DARK_COST,), -1)
    paths = uncrossed(paths, sigma)
    crossings = crossings_of(paths, sigma)
    return [AxonPath(path, projection.drift, sigma, crossings[number]) for number, path in enumerate(paths)]


def _half_widths(snr: np.ndarray, path: np.ndarray, sigma: float) -> np.ndarray:
    """How far the trail reaches to either side of each place, which is farther where large cargo passed."""
    distances = sigma * np.arange(0, 6, 0.5)
    sides = values_at(
        snr, path[:, None, None] + polylines.normals(path)[:, None, None] * np.outer([-1, 1], distances)[..., None]
    )
    lit = np.cumprod(sides > np.maximum(0.3 * sides[..., :1], 3), axis=-1).sum(axis=-1).min(axis=1)
    return np.maximum(distances[lit - 1] * (lit > 0), 1.5 * sigma)


def drawn_path(grey: GreyMovie, vertices: Any, settings: FollowSettings, progress: Progress) -> AxonPath:
    """The path along a line that the user drew, with the width and the drift measured from the movie."""
    try:
        line = np.asarray(vertices, float)
    except (TypeError, ValueError):
        line = np.empty(0)
    if line.ndim != 2 or line.shape[1] != 2 or not np.isfinite(line).all() or len(line) < 2:
        raise InputError("A path is two or more points, each a y and an x.")
    line = line[np.r_[True, np.diff(line, axis=0).any(axis=1)]]
    length = polylines.arc_lengths(line)[-1]
    if not _SHORTEST_PATH_PX <= length <= 100 * sum(grey.shape[1:]):
        raise InputError(f"This path is {length:.0f} px long. Draw it along the axon, in the movie's pixels.")
    points = polylines.points_at(line, np.arange(length + 1e-6))
    if not holds(grey.shape, points).any():
        raise InputError("This path lies outside the movie. Give its points as y and x, in pixels.")
    sigma = measure_sigma(grey, [], settings.width_px)
    drift = project(grey, sigma, settings.correct_drift, progress, fine=False).drift
    return AxonPath(points, drift - drift[0], sigma)


def _reward(snr: np.ndarray, sigma: float) -> np.ndarray:
    """A step gains most on a clear crest, and a little more on the brightest of several side by side."""
    crest = crest_map(snr, sigma) * (np.float32(0.6) + np.float32(0.4) * crest_map(snr, 4 * sigma))
    return crest * np.clip(snr / 5 - np.float32(0.2), 0, 1) - np.float32(_DARK_COST)


def _lies_on(path: np.ndarray, ridge: Ridge) -> bool:
    (place,), (distance,) = polylines.nearest(path, ridge.point[None])
    if distance > ridge.sigma or not 8 < place < len(path) - 8:
        return False
    return bool(abs(polylines.unit(path[place + 1] - path[place - 1]) @ ridge.direction) > 0.9)


def _trace_path(
    reward: np.ndarray, snr: np.ndarray, point: np.ndarray, direction: np.ndarray, sigma: float
) -> np.ndarray:
    rough = trace(reward, point, direction, sigma, stiffness=10, gap_px=_LONGEST_GAP_PX, longest_px=2 * sum(snr.shape))
    path = polylines.forwards(settle(rough, snr, 1.0, sigma, 1000))
    # Run on past the last light, so that an end resting there has darkness beyond it.
    arc, spare = polylines.arc_lengths(path), 12 + 6 * sigma
    return polylines.points_at(path, np.arange(-spare, arc[-1] + spare), arc)
