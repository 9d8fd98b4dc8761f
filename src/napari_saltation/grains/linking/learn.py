"""Learn how the grains move from the detections alone, so that there is no search radius to give."""

from typing import Any

import numpy as np

from napari_saltation.core.bed import Surface
from napari_saltation.core.compiled import compiled
from napari_saltation.grains.linking.kalman import Motion, negative_log_likelihood
from napari_saltation.grains.linking.passes import connect, number_tracks
from napari_saltation.grains.linking.points import Points, nearest, select

# How much is sampled. More costs time, and changes the fitted model by less than its own uncertainty.
PROBES, PROBE_NEIGHBOURS, NEIGHBOUR_PROBES = 300, 100, 3000
PILOT_CLIPS, PILOT_FRAMES, PILOT_POINTS = 4, 20, 4000
FITTED_POINTS = 2000

FEWEST_DEGREES_OF_FREEDOM = 5.0  # With heavier tails than this, a wrong link costs hardly more than a right one.
FIRST_DEGREES_OF_FREEDOM = 8.0
NOISE_INFLATION = 2.0  # A neighbour biases a position for several frames, so the fitted noise understates the error.
FINEST_VAR = 0.03**2  # In px². No position is trusted further, so that exact input does not make the filter brittle.
FIRST_TURNOVER = 0.05  # The first guess is that a grain stays in view for about 20 frames.
FIRST_SMEAR = 0.003  # A streak of 18 px then doubles the variance of its position along itself.
RESOLUTION_GRAINS = 1.2  # The detector finds two grains as one when their centres are closer than this many widths.
FEWEST_MOVES = 5  # A shorter pilot track may be a chance alignment, and is not learned from.

# A table in an unknown unit is scaled to the pixels that a camera would have needed to record it.
SENSOR_SIDES_PX = (640, 16_384)  # From VGA to the widest sensors made.
LEAST_SPACING_PX = 5  # Grains that are typically closer than this could not have been told apart.
SPARSE_SPACING_PX, SPARSE_STEP_PX = 30, 3  # A few grains may fill only part of the view, so these two then decide.
SMALLEST_PIXEL = 1e-12
COARSEST_GRID_PX = 10.0  # Positions on a coarser grid were not rounded to it, but laid out on it.


@compiled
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


@compiled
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
    rows = _sample_rows(points.starts[max(frames - 4, 1)], PROBES)
    for row, index in zip(rows, np.searchsorted(points.starts, rows, "right") - 1, strict=True):
        low, high = points.starts[index + 1 : index + 3]
        distance = np.hypot(points.y[low:high] - points.y[row], points.x[low:high] - points.x[row])
        found.append(_straightest(points, row, index, low + distance.argsort()[:PROBE_NEIGHBOURS]))
    return np.array(found)


def _sample_rows(rows: int, most: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).choice(rows, min(rows, most), replace=False))


def typical_pixel(points: Points) -> float:
    """Estimate the size of a pixel in the points' own unit, so that the unit changes no link."""
    rows = _sample_rows(len(points.y), NEIGHBOUR_PROBES)
    if len(points.starts) < 3:
        return 1.0
    extent = np.ptp(np.quantile([points.y[rows], points.x[rows]], [0.01, 0.99], axis=1), axis=0).max()
    spacing, steps = np.median(_neighbour_distances(points, rows)), _neighbour_distances(points, rows, later=1)
    step = np.median(steps[steps > 0]) if steps.any() else 0.0
    by_view = np.clip(spacing / LEAST_SPACING_PX, extent / SENSOR_SIDES_PX[1], extent / SENSOR_SIDES_PX[0])
    by_step = min(step / SPARSE_STEP_PX, spacing / SPARSE_SPACING_PX, extent)
    return float(max(by_view, by_step, SMALLEST_PIXEL))


def _rounding_var(points: Points) -> float:
    """The variance from rounding to whole pixels, in any unit: y and x then take values on one even grid."""
    gaps = np.concatenate([np.diff(np.unique(points.y)), np.diff(np.unique(points.x))])
    gaps = gaps[gaps > 1e-6]
    if len(gaps) == 0:
        return 0.0
    steps = gaps / gaps.min()
    return min(gaps.min(), COARSEST_GRID_PX) ** 2 / 12 if abs(steps - steps.round()).max() < 0.1 else 0.0


def _area(y: np.ndarray, x: np.ndarray) -> float:
    """The area of an even spread that is as crowded as the middle of this one, and at least 30 px a side."""
    return float(np.prod(np.maximum(2 * np.ptp(np.quantile([y, x], [0.25, 0.75], axis=1), axis=0), 30)))


def _with_velocities(motion: Motion, velocity: np.ndarray, least: float) -> Motion:
    mean = velocity.mean(axis=0)
    spread = np.maximum(1.5 * velocity.std(axis=0), np.quantile(abs(velocity - mean), 0.995, axis=0) / 3)
    variance = np.maximum(spread, least) ** 2
    return motion._replace(velocity=(mean[0], mean[1]), velocity_var=(variance[0], variance[1]))


def _guess(points: Points) -> tuple[Motion, float]:
    """Guess a model from chains too straight to be chance. Also return the least spread of velocity to allow."""
    rows = _sample_rows(len(points.y), NEIGHBOUR_PROBES)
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
        process_var=variance / 10,
        process_var_per_speed=variance / 10,
        jerk_var=variance / 1000,
        noise_var=variance / 12,
        faint_var=variance / 12,
        smear=FIRST_SMEAR,
        degrees_of_freedom=FIRST_DEGREES_OF_FREEDOM,
        resolution=float(np.quantile(apart, 0.01)),
        box=(points.y.min() - 5, points.x.min() - 5, points.y.max() + 5, points.x.max() + 5),
        area=area,
        turnover=FIRST_TURNOVER,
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
        "process_var": (1e-5, np.inf),
        "process_var_per_speed": (1e-6, np.inf),
        "jerk_var": (1e-7, np.inf),
        "acceleration_var": (1e-4, np.inf),
        "smear": (1e-4, 1.0),
        "degrees_of_freedom": (FEWEST_DEGREES_OF_FREEDOM, motion.degrees_of_freedom),
    }

    def scaled(name: str, scale: float) -> Motion:
        low, high = bounds[name]
        change: dict[str, Any] = {name: min(max(getattr(motion, name) * scale, low), high)}
        return motion._replace(**change)

    for name in bounds:
        motion = scaled(name, 1)
    least = negative_log_likelihood(motion, seen)
    for factor in (4, 4, 3, 2, 2, 1.4):
        for name in bounds:
            for scale in (1 / factor, factor):
                tried = scaled(name, scale)
                # A change must raise the log-likelihood by one, or a few points would drive the model to its bounds.
                if (found := negative_log_likelihood(tried, seen)) < least - 1:
                    motion, least = tried, found
                    break
    return motion._replace(noise_var=NOISE_INFLATION * motion.noise_var, faint_var=NOISE_INFLATION * motion.faint_var)


def learn(points: Points, surface: Surface, longest_gap: int, grain_size: float | None) -> Motion:
    """Guess, link a few clips with the guess, and fit the model to their tracks. Needs two frames."""
    motion, least_spread = _guess(points)
    pilot = _pilot(points)
    finest = max(_rounding_var(pilot), FINEST_VAR)
    resolution = RESOLUTION_GRAINS * (grain_size or motion.resolution)
    motion = motion._replace(noise_var=max(motion.noise_var, finest), resolution=resolution)

    before = connect(pilot, motion, surface, longest_gap)
    track = number_tracks(before)
    rows = np.argsort(track, kind="stable")
    # A point that stays on the very same spot says nothing about how the others move.
    moves = (before >= 0) & ((pilot.x != pilot.x[before]) | (pilot.y != pilot.y[before]))
    rows = rows[np.bincount(track, moves)[track[rows]] >= FEWEST_MOVES]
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
