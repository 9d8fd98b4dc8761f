"""A lane is the fixed path that a filament slides along, with the light on it in every frame."""

from dataclasses import dataclass

import numpy as np

from napari_saltation.compiled import compiled
from napari_saltation.errors import InputError
from napari_saltation.filaments import curves
from napari_saltation.filaments.film import Film
from napari_saltation.filaments.projection import Projection
from napari_saltation.filaments.ridges import Ridge, settle, value_at
from napari_saltation.filaments.tracing import crest_map, trace
from napari_saltation.parallel import in_threads
from napari_saltation.progress import Progress

# Where a cross-section is sampled, in sigmas: the core, then the background on either side.
_ACROSS = np.array([-1.6, -0.8, 0.0, 0.8, 1.6, -5.0, -3.8, 3.8, 5.0])
_CORE = 5
_MOST_SAMPLES = 500_000_000  # of 8 bytes


@dataclass(frozen=True)
class Lane:
    """Place s on the lane is at path[s] + drift[t] in frame t. Places are one pixel apart."""

    path: np.ndarray
    drift: np.ndarray
    sigma: float
    light: np.ndarray  # (frames, places): the ridge's height above the background
    lean: np.ndarray  # the light times the ridge's distance to one side of the path
    view: np.ndarray  # (frames, 2): the first place in view, and one past the last


def find_lanes(
    film: Film, projection: Projection, starts: list[tuple[int, Ridge]], sigma: float, progress: Progress
) -> list[Lane]:
    """The lane through each (frame, ridge). Those on one axon share a lane."""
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
    lanes = read_lanes(film, paths, drift, sigma, progress)
    return [lanes[number] for number in chosen]


def _lies_on(path: np.ndarray, point: np.ndarray, ridge: Ridge) -> bool:
    (place,), (distance,) = curves.nearest(path, point[None])
    if distance > ridge.sigma or not 8 < place < len(path) - 8:
        return False
    return bool(abs(curves.unit(path[place + 1] - path[place - 1]) @ ridge.direction) > 0.9)


def _trace_path(
    reward: np.ndarray, snr: np.ndarray, point: np.ndarray, direction: np.ndarray, sigma: float
) -> np.ndarray:
    rough = trace(reward, point, direction, sigma, stiffness=8, gap_px=80, longest_px=2 * sum(snr.shape))
    path = curves.forwards(settle(rough, snr, 1.0, sigma, 8))
    # Run on past the last light, so that an end resting there has darkness beyond it.
    arc, spare = curves.arc_lengths(path), 12 + 6 * sigma
    return curves.points_at(path, np.arange(-spare, arc[-1] + spare), arc)


def read_lanes(film: Film, paths: list[np.ndarray], drift: np.ndarray, sigma: float, progress: Progress) -> list[Lane]:
    """Measure the light along those paths, in one pass through the movie."""
    if len(film) * sum(map(len, paths)) > _MOST_SAMPLES:
        raise InputError(
            f"{len(paths)} axons over {len(film)} frames are past the limit of 4 GB of kymographs. "
            "Give a few seeds at a time, or crop the movie."
        )
    shape = np.exp(-0.5 * _ACROSS[:_CORE] ** 2)
    slope = shape * _ACROSS[:_CORE] / sigma
    filters = np.array([shape / (shape @ shape), slope / (slope @ slope)])
    grids = [path[:, None] + curves.normals(path)[:, None] * (sigma * _ACROSS)[:, None] for path in paths]
    lanes = []
    for path in paths:
        light, lean = np.zeros((2, len(film), len(path)), np.float32)
        lanes.append(Lane(path, drift, sigma, light, lean, np.zeros((len(film), 2), int)))

    def read(block: tuple[int, int]) -> int:
        frames, rows = film.read(*block), slice(*block)
        for lane, grid in zip(lanes, grids, strict=True):
            _read(frames, grid, drift[rows], filters, lane.light[rows], lane.lean[rows], lane.view[rows])
        return block[1]

    for done in in_threads(read, film.blocks(16)):
        progress("Reading the axons", done, len(film))
    return lanes


@compiled
def _read(
    frames: np.ndarray,
    grid: np.ndarray,
    drift: np.ndarray,
    filters: np.ndarray,
    light: np.ndarray,
    lean: np.ndarray,
    view: np.ndarray,
) -> None:
    places, gain = len(grid), filters[0].sum()
    ground = np.zeros(places + 1)
    for t in range(len(frames)):
        frame, dy, dx = frames[t], drift[t, 0], drift[t, 1]
        first, stop = places, 0
        for s in range(places):
            y, x = grid[s, _CORE // 2, 0] + dy, grid[s, _CORE // 2, 1] + dx
            if 0 <= y <= frame.shape[0] - 1 and 0 <= x <= frame.shape[1] - 1:
                first, stop = min(first, s), s + 1
            height = side = flanks = 0.0
            for k in range(_CORE):
                value = value_at(frame, grid[s, k, 0] + dy, grid[s, k, 1] + dx)
                height += filters[0, k] * value
                side += filters[1, k] * value
            for k in range(_CORE + s % 2, grid.shape[1], 2):  # every other sample is plenty, once averaged
                flanks += value_at(frame, grid[s, k, 0] + dy, grid[s, k, 1] + dx)
            light[t, s], lean[t, s], ground[s + 1] = height, side, ground[s] + flanks / 2
        for s in range(places):
            low, high = max(s - 20, first), min(s + 20, stop)
            if first <= s < stop:
                light[t, s] -= gain * (ground[high] - ground[low]) / (high - low)
            else:
                light[t, s] = lean[t, s] = 0
        view[t, 0], view[t, 1] = min(first, stop), stop
