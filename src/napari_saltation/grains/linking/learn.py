"""Learn how the grains move from the detections alone, so that there is no search radius to give."""

from typing import Any

import numpy as np

from napari_saltation.compiled import compiled
from napari_saltation.grains.linking.kalman import Motion, surprise
from napari_saltation.grains.linking.odds import Floor
from napari_saltation.grains.linking.points import Points, arrange, nearest
from napari_saltation.grains.linking.sweep import connect, number_tracks

PROBES, PROBE_NEIGHBOURS = 300, 100
PILOT_CLIPS, PILOT_FRAMES, PILOT_POINTS = 4, 20, 4000
FITTED_POINTS = 2000
FATTEST_TAILS = 5.0
CAUTION = 2.0  # on the fitted noise: a neighbour's pull lasts for frames, so it does not average away
FINEST_VAR = 0.03**2  # no position is trusted further, so exact input does not make the filter brittle


@compiled
def _neighbour_distances(points: Points, rows: np.ndarray, indices: np.ndarray) -> np.ndarray:
    distances = np.empty(len(rows))
    for probe, row in enumerate(rows):
        low, high = points.starts[indices[probe]], points.starts[indices[probe] + 1]
        distances[probe] = nearest(points.y, points.x, low, high, points.y[row], points.x[row], np.inf, row)[1]
    return np.sqrt(distances)


@compiled
def _straightest(points: Points, row: int, index: int, candidates: np.ndarray) -> tuple[float, float, float]:
    """Of the steps from `row` to these candidates, the one that leads on best for three more frames.

    Returns its velocity and the mean squared miss.
    """
    frame, y, x, _, starts = points
    best, stop = (0.0, 0.0, np.inf), min(index + 5, len(starts) - 1)
    for candidate in candidates:
        dt = frame[candidate] - frame[row]
        vy, vx = (y[candidate] - y[row]) / dt, (x[candidate] - x[row]) / dt
        before, at, miss = row, candidate, 0.0
        for later in range(index + 2, stop):
            onward = (frame[starts[later]] - frame[at]) / (frame[at] - frame[before])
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
    for row in _spread(points.starts[max(frames - 4, 1)], PROBES):
        index = int(np.searchsorted(points.starts, row, "right")) - 1
        low, high = points.starts[index + 1 : index + 3]
        distance = np.hypot(points.y[low:high] - points.y[row], points.x[low:high] - points.x[row])
        found.append(_straightest(points, row, index, low + distance.argsort()[:PROBE_NEIGHBOURS]))
    return np.array(found)


def _spread(rows: int, most: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).choice(rows, min(rows, most), replace=False))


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
    rows = _spread(len(points.y), 3000)
    area = _area(points.y[rows], points.x[rows])
    apart = _neighbour_distances(points, rows, np.searchsorted(points.starts, rows, "right") - 1)
    apart = np.clip(apart, 1e-3, np.sqrt(area))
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
    chosen = np.unique(np.concatenate(rows))
    return arrange(*(column[chosen] for column in points[:4]))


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
    whole_pixels = bool((pilot.x % 1 == 0).all() and (pilot.y % 1 == 0).all())
    finest = 1 / 12 if whole_pixels else FINEST_VAR
    resolution = 1.2 * (grain_size or motion.resolution)
    motion = motion._replace(noise_var=max(motion.noise_var, finest), resolution=resolution)

    before = connect(pilot, motion, floor, longest_gap, passes=3)
    track = number_tracks(before)
    rows = np.argsort(track, kind="stable")
    # A point that stays on the very same spot says nothing about how the others move.
    moves = (before >= 0) & ((pilot.x != pilot.x[before]) | (pilot.y != pilot.y[before]))
    rows = rows[np.bincount(track, moves)[track[rows]] >= 5]
    if not len(rows):
        return motion
    seen = np.column_stack([column[rows] for column in pilot[:4]])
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
