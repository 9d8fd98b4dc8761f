"""Learn how the grains move from the detections alone, so that there is no search radius to give."""

from typing import Any

import numpy as np

from napari_saltation.compiled import inner
from napari_saltation.grains.linking.kalman import Motion, surprise
from napari_saltation.grains.linking.odds import Floor
from napari_saltation.grains.linking.points import Points, nearest, select
from napari_saltation.grains.linking.sweep import connect, number_tracks

PROBES, PROBE_NEIGHBOURS, NEIGHBOUR_PROBES = 300, 100, 3000
PILOT_CLIPS, PILOT_FRAMES, PILOT_POINTS = 4, 20, 4000
FITTED_POINTS = 2000
FATTEST_TAILS = 5.0
CAUTION = 2.0  # on the fitted noise: a neighbour's pull lasts for frames, so it does not average away
# The footage that the linker's constants suit, in pixels: its view, its grains' spacing and their step in a frame.
VIEW, WIDEST_VIEW, CROWDED, ROOMY, STEP = 512, 16_384, 5, 30, 3
SMALLEST_PIXEL, COARSEST_GRID = 1e-12, 10.0
FINEST_VAR = 0.03**2  # no position is trusted further, so exact input does not make the filter brittle


@inner
def _find_neighbours(points: Points, rows: np.ndarray, indices: np.ndarray, distances2: np.ndarray) -> None:
    for probe in range(len(rows)):
        row, low, high = rows[probe], points.starts[indices[probe]], points.starts[indices[probe] + 1]
        distances2[probe] = nearest(points.y, points.x, low, high, points.y[row], points.x[row], np.inf, row)[1]


def _neighbour_distances(points: Points, rows: np.ndarray, later: int = 0) -> np.ndarray:
    """From each of these to the nearest other detection, so many frames later; infinite if there is none."""
    distances2 = np.empty(len(rows))
    indices = np.minimum(np.searchsorted(points.starts, rows, "right") - 1 + later, len(points.starts) - 2)
    _find_neighbours(points, rows, indices, distances2)
    return np.sqrt(distances2)


@inner
def _straightest(points: Points, row: int, index: int, candidates: np.ndarray) -> tuple[float, float, float]:
    """Of the steps from `row` to these candidates, the one that leads on best for three more frames.

    Returns its velocity and the mean squared miss.
    """
    _, time, y, x, _, starts = points
    best, stop = (0.0, 0.0, np.inf), min(index + 5, len(starts) - 1)
    for candidate in candidates:
        dt = time[candidate] - time[row]
        vy, vx = (y[candidate] - y[row]) / dt, (x[candidate] - x[row]) / dt
        before, at, miss = row, candidate, 0.0
        for later in range(index + 2, stop):
            onward = (time[starts[later]] - time[at]) / (time[at] - time[before])
            to_y, to_x = y[at] + onward * (y[at] - y[before]), x[at] + onward * (x[at] - x[before])
            found, distance2 = nearest(y, x, starts[later], starts[later + 1], to_y, to_x, best[2] - miss, -1)
            before, at, miss = at, found, miss + distance2
            if found < 0:
                break
        if at >= 0 and miss < best[2]:
            best = vy, vx, miss
    return best[0], best[1], best[2] / max(stop - index - 2, 1)


def _probe(points: Points) -> np.ndarray:
    """(vy, vx, squared miss) of the straightest chain from each of some detections."""
    frames = len(points.starts) - 1
    found = []
    rows = _spread(points.starts[max(frames - 4, 1)], PROBES)
    for row, index in zip(rows, np.searchsorted(points.starts, rows, "right") - 1, strict=True):
        low, high = points.starts[index + 1 : index + 3]
        distance = np.hypot(points.y[low:high] - points.y[row], points.x[low:high] - points.x[row])
        found.append(_straightest(points, row, index, low + distance.argsort()[:PROBE_NEIGHBOURS]))
    return np.array(found)


def _spread(rows: int, most: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).choice(rows, min(rows, most), replace=False))


def typical_pixel(points: Points) -> float:
    """A length that plays a pixel's part in these points. It scales with them, so their unit changes no link."""
    rows = _spread(len(points.y), NEIGHBOUR_PROBES)
    if len(points.starts) < 3:
        return 1.0
    extent = np.ptp(np.quantile([points.y[rows], points.x[rows]], [0.01, 0.99], axis=1), axis=0).max()
    spacing, steps = np.median(_neighbour_distances(points, rows)), _neighbour_distances(points, rows, later=1)
    step = np.median(steps[steps > 0]) if steps.any() else 0.0
    by_view = np.clip(spacing / CROWDED, extent / WIDEST_VIEW, extent / VIEW)
    by_step = min(step / STEP, spacing / ROOMY, extent)  # a lone grain may cover only a speck of the view
    return float(max(by_view, by_step, SMALLEST_PIXEL))


def _rounding_var(points: Points) -> float:
    """The variance from rounding to whole pixels, in any unit: y and x then take values on one even grid."""
    gaps = np.concatenate([np.diff(np.unique(points.y)), np.diff(np.unique(points.x))])
    gaps = gaps[gaps > 1e-6]
    if len(gaps) == 0:
        return 0.0
    steps = gaps / gaps.min()
    return min(gaps.min(), COARSEST_GRID) ** 2 / 12 if abs(steps - steps.round()).max() < 0.1 else 0.0


def _area(y: np.ndarray, x: np.ndarray) -> float:
    """The area of an even spread that is as crowded as the middle of this one, and at least 30 px a side."""
    return float(np.prod(np.maximum(2 * np.ptp(np.quantile([y, x], [0.25, 0.75], axis=1), axis=0), 30)))


def _with_velocities(motion: Motion, velocity: np.ndarray, least: float) -> Motion:
    mean = velocity.mean(axis=0)
    spread = np.maximum(1.5 * velocity.std(axis=0), np.quantile(abs(velocity - mean), 0.995, axis=0) / 3)
    variance = np.maximum(spread, least) ** 2
    return motion._replace(velocity=(mean[0], mean[1]), velocity_var=(variance[0], variance[1]))


def _guess(points: Points) -> tuple[Motion, float]:
    """A first model, from chains too straight to be chance, and the least spread of velocity to allow."""
    rows = _spread(len(points.y), NEIGHBOUR_PROBES)
    area = _area(points.y[rows], points.x[rows])
    apart = np.clip(_neighbour_distances(points, rows), 1e-3, np.sqrt(area))
    spacing = float(np.median(apart))
    chains = _probe(points)
    miss = chains[:, 2]
    chains = chains[miss <= max(10 * np.quantile(miss, 0.05), (spacing / 10) ** 2)]
    variance = max(float(np.quantile(chains[:, 2], 0.75)) / 2, 6 * FINEST_VAR)
    motion = Motion(
        velocity=(0.0, 0.0),
        velocity_var=(1.0, 1.0),
        acceleration=(0.0, 0.0),
        acceleration_var=variance / 10,
        kick_var=variance / 10,
        tumble=variance / 10,
        jerk_var=variance / 1000,
        noise_var=variance / 12,
        faint_var=variance / 12,
        smear=0.003,
        tails=8.0,
        resolution=float(np.quantile(apart, 0.01)),
        box=(points.y.min() - 5, points.x.min() - 5, points.y.max() + 5, points.x.max() + 5),
        area=area,
        turnover=0.05,
    )
    return _with_velocities(motion, chains[:, :2], spacing / 10), spacing / 10


def _pilot(points: Points) -> Points:
    """A few clips, spread through the recording."""
    frames = len(points.starts) - 1
    span = max(PILOT_FRAMES, frames * PILOT_POINTS // (PILOT_CLIPS * len(points.y)))
    clips = int(np.clip(PILOT_POINTS * frames // (span * len(points.y)), 1, PILOT_CLIPS))
    middles = np.searchsorted(points.starts, (np.arange(clips) + 0.5) / clips * len(points.y))
    firsts = np.clip(middles - span // 2, 0, max(frames - span, 0))
    rows = [np.arange(points.starts[first], points.starts[min(first + span, frames)]) for first in firsts]
    return select(points, np.unique(np.concatenate(rows)))


def _fit(motion: Motion, seen: np.ndarray, finest: float) -> Motion:
    """The noises under which these tracks are most likely, each scaled in turn by ever smaller factors."""
    bounds = {
        "noise_var": (finest, np.inf),
        "faint_var": (1e-5, np.inf),
        "kick_var": (1e-5, np.inf),
        "tumble": (1e-6, np.inf),
        "jerk_var": (1e-7, np.inf),
        "acceleration_var": (1e-4, np.inf),
        "smear": (1e-4, 1.0),
        "tails": (FATTEST_TAILS, motion.tails),
    }

    def scaled(name: str, scale: float) -> Motion:
        low, high = bounds[name]
        change: dict[str, Any] = {name: min(max(getattr(motion, name) * scale, low), high)}
        return motion._replace(**change)

    for name in bounds:
        motion = scaled(name, 1)
    least = surprise(motion, seen)
    for factor in (4, 4, 3, 2, 2, 1.4):
        for name in bounds:
            for scale in (1 / factor, factor):
                tried = scaled(name, scale)
                # A change must earn its place, or a handful of points would drive the model to its bounds.
                if (found := surprise(tried, seen)) < least - 1:
                    motion, least = tried, found
                    break
    return motion._replace(noise_var=CAUTION * motion.noise_var, faint_var=CAUTION * motion.faint_var)


def learn(points: Points, floor: Floor, longest_gap: int, grain_size: float | None) -> Motion:
    """Guess, link a few clips with the guess, and fit the model to their tracks. Needs two frames."""
    motion, least_spread = _guess(points)
    pilot = _pilot(points)
    finest = max(_rounding_var(pilot), FINEST_VAR)
    resolution = 1.2 * (grain_size or motion.resolution)
    motion = motion._replace(noise_var=max(motion.noise_var, finest), resolution=resolution)

    before = connect(pilot, motion, floor, longest_gap)
    track = number_tracks(before)
    rows = np.argsort(track, kind="stable")
    # A point that stays on the very same spot says nothing about how the others move.
    moves = (before >= 0) & ((pilot.x != pilot.x[before]) | (pilot.y != pilot.y[before]))
    rows = rows[np.bincount(track, moves)[track[rows]] >= 5]
    if not len(rows):
        return motion
    seen = np.column_stack([column[rows] for column in (pilot.time, pilot.y, pilot.x, pilot.faintness)])
    seen[:, 0] = np.where(before[rows] < 0, 0, np.diff(seen[:, 0], prepend=0))
    steps = np.diff(seen[:, 1:3], axis=0, prepend=0)
    motion = _with_velocities(motion, steps[seen[:, 0] > 0] / seen[seen[:, 0] > 0, :1], least_spread)
    steady = (seen[1:, 0] == 1) & (seen[:-1, 0] == 1)
    if steady.any():
        mean = np.diff(steps, axis=0)[steady].mean(axis=0)
        motion = motion._replace(acceleration=(mean[0], mean[1]))
    follows_a_frame = np.isin(pilot.frame - 1, pilot.frame[pilot.starts[:-1]])
    turnover = ((before[follows_a_frame] < 0).sum() + 1) / (follows_a_frame.sum() + 20)
    every = -(-len(rows) // FITTED_POINTS)
    return _fit(
        motion._replace(turnover=float(turnover)),
        seen[np.cumsum(seen[:, 0] == 0) % every == 1 % every],
        finest,
    )
