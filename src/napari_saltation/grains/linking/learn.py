"""Learn how the grains move from the detections alone, so that there is no search radius to give."""

from math import log
from typing import Any

import numpy as np

from napari_saltation.core.bed import Surface
from napari_saltation.core.compiled import compiled
from napari_saltation.grains.linking.chains import FINEST_VAR, Chains
from napari_saltation.grains.linking.kalman import Motion, negative_log_likelihood
from napari_saltation.grains.linking.odds import ESTABLISHED
from napari_saltation.grains.linking.passes import connect, number_tracks
from napari_saltation.grains.linking.points import Points, nearest, sample_rows, select

# How much is sampled. More costs time, and changes the fitted model by less than its own uncertainty.
NEIGHBOUR_PROBES = 2000
PILOT_CLIPS, PILOT_FRAMES, PILOT_POINTS = 4, 40, 4000
PILOT_GAP = 8  # In frames. The first guess is too loose to bridge more.
# If a smaller share of the detections begin a straight chain, the guess is rough, and the pilot is linked again.
CLEAN_SHARE, DOUBTFUL_ROUNDS = 0.4, 3
FITTED_POINTS = 1000
# Where a step is longer than the grains' spacing, many chains hop between grains, and only the straightest are used.
SUREST_SHARE, FEWEST_CHAINS = 0.4, 20
# A tumbling grain's light circles its centre over several frames. From one frame to the next that looks like a change
# of course, so the model is fitted to points this far apart, if a typical track then keeps this many.
WIDEST_THINNING, THINNED_POINTS = 5, 7

NOISE_INFLATION = 2.0  # A neighbour biases a position for several frames, so the fitted noise understates the error.
FIRST_TURNOVER = 0.05  # The first guess is that a grain stays in view for about 20 frames.
CLUTTER_LOG_ODDS = 1.5  # In a clean recording, each detection that a short track lacks adds this to its being clutter.
MOST_LENIENCY = 1.0  # Where grains cross the view in a few frames, up to this much is taken off those log-odds.
TURNOVER_IN_DOUBT = 1.5  # Links are in doubt mostly at the bed, where tracks end more often than on average.
MOST_TURNOVER_RATIO = 3.0  # In a clean recording, the starts of all tracks outnumber those of long ones by less.
USUAL_STEP_PX = 5.0  # The first guess of what grows with speed is for steps up to this long.
FIRST_SMEAR = 0.003  # A streak of 18 px then doubles the variance of its position along itself.
RESOLUTION_GRAINS = 1.2  # The detector finds two grains as one when their centres are closer than this many widths.
JERKY_SHARE, FEWEST_KICKS = 0.3, 5  # Motion is jerky if so many of the pilot's tracks end only at a change of course.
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


def typical_pixel(points: Points) -> float:
    """Estimate the size of a pixel in the points' own unit, so that the unit changes no link."""
    rows = sample_rows(len(points.y), NEIGHBOUR_PROBES)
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


def _with_turnover(motion: Motion, of_all: float, of_grains: float) -> Motion:
    """Where false points start far more tracks than grains do, they count against short tracks only."""
    turnover = min(of_all, max(MOST_TURNOVER_RATIO * of_grains, FIRST_TURNOVER))
    # The odds of a link fall with the square of the turnover, and short tracks must not pay for that twice.
    leniency = min(max(2 * log(turnover / FIRST_TURNOVER) / (ESTABLISHED - 1), 0), MOST_LENIENCY)
    clutter = CLUTTER_LOG_ODDS - leniency + log(of_all / turnover) / (ESTABLISHED - 1)
    return motion._replace(turnover=turnover, clutter=clutter)


def _guess(points: Points, chains: Chains) -> tuple[Motion, float]:
    """Guess a model from chains too straight to be chance. Also return the least spread of velocity to allow."""
    rows = sample_rows(len(points.y), NEIGHBOUR_PROBES)
    area = _area(points.y[rows], points.x[rows])
    apart = np.clip(_neighbour_distances(points, rows), 1e-3, np.sqrt(area))
    spacing = float(np.median(apart))
    # In a slow film, most of a chain's bend is the pull of gravity and the wind, which all the grains share.
    pull = np.median(chains.miss, axis=0)
    miss2 = chains.miss2 - 2 * chains.miss @ pull + pull @ pull
    step = float(np.median(np.hypot(*chains.velocity.T)))
    trusted = max(int(SUREST_SHARE * len(miss2)), FEWEST_CHAINS) if step > spacing else len(miss2)
    surest, haste = np.argsort(miss2, kind="stable")[:trusted], max(step / USUAL_STEP_PX, 1.0)
    variance = max(float(np.quantile(miss2[surest], 0.9)) / 2, 6 * FINEST_VAR)
    motion = Motion(
        velocity=(0.0, 0.0),
        velocity_var=(1.0, 1.0),
        acceleration=(pull[0], pull[1]),
        acceleration_var=variance / 10,
        process_var=variance / 10,
        process_var_per_speed=variance / 10 / haste,
        jerk_var=variance / 1000,
        noise_var=variance / 12,
        faint_var=variance / 12,
        smear=FIRST_SMEAR / haste**2,
        resolution=float(np.quantile(apart, 0.01)),
        box=(points.y.min() - 5, points.x.min() - 5, points.y.max() + 5, points.x.max() + 5),
        area=area,
        turnover=FIRST_TURNOVER,
        clutter=CLUTTER_LOG_ODDS,
    )
    motion = _with_turnover(motion, max(FIRST_TURNOVER, (1 - chains.share) ** 2), FIRST_TURNOVER)
    return _with_velocities(motion, chains.velocity[surest], spacing / 10), spacing / 10


def _pilot(points: Points) -> Points:
    """A few clips, spread through the recording."""
    frames = len(points.starts) - 1
    span = max(PILOT_FRAMES, frames * PILOT_POINTS // (PILOT_CLIPS * len(points.y)))
    clips = int(np.clip(PILOT_POINTS * frames // (span * len(points.y)), 1, PILOT_CLIPS))
    middles = np.searchsorted(points.starts, (np.arange(clips) + 0.5) / clips * len(points.y))
    firsts = np.clip(middles - span // 2, 0, max(frames - span, 0))
    chosen = np.zeros(len(points.y), bool)
    for first in firsts:
        chosen[points.starts[first] : points.starts[min(first + span, frames)]] = True
    return select(points, np.flatnonzero(chosen))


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
    }

    def scaled(name: str, scale: float) -> Motion:
        low, high = bounds[name]
        change: dict[str, Any] = {name: min(max(getattr(motion, name) * scale, low), high)}
        return motion._replace(**change)

    for name in bounds:
        motion = scaled(name, 1)
    least = negative_log_likelihood(motion, seen)
    for factor in (4, 4, 2, 1.4):
        for name in bounds:
            before = least
            for scale in (1 / factor, factor):
                # A change must raise the log-likelihood by one, or a few points would drive the model to its bounds.
                while (tried := scaled(name, scale)) != motion and (
                    found := negative_log_likelihood(tried, seen)
                ) < least - 1:
                    motion, least = tried, found
                if least < before:
                    break
    return motion._replace(noise_var=NOISE_INFLATION * motion.noise_var, faint_var=NOISE_INFLATION * motion.faint_var)


def _thinned(seen: np.ndarray) -> np.ndarray:
    """Evenly thinned points of some of these tracks, as rows for `negative_log_likelihood`."""
    first = np.flatnonzero(seen[:, 0] == 0)
    lengths = np.diff(first, append=len(seen))
    track = np.repeat(np.arange(len(first)), lengths)
    step = int(np.clip(np.median(lengths[track]) // THINNED_POINTS, 1, WIDEST_THINNING))
    every = -(-len(seen) // (step * FITTED_POINTS))
    kept = ((np.arange(len(seen)) - first[track]) % step == 0) & (track % every == 0)
    thinned = seen[kept]
    thinned[:, 0] = np.diff(seen[:, 0].cumsum()[kept], prepend=0) * (thinned[:, 0] > 0)
    return thinned


def _variance_of_kicks(seen: np.ndarray, time: np.ndarray, followed: np.ndarray, reach: float) -> float:
    """The process noise of abrupt changes of course. They break the pilot's tracks, so the fit never sees them.

    A kick leaves a track that ends, and one that begins within `reach` in the next frame. A bounce is no kick.
    """
    from scipy.spatial import KDTree

    starts = np.flatnonzero(seen[:, 0] == 0)
    ends = np.r_[starts[1:], len(seen)] - 1
    ends = ends[followed[ends]]
    place = seen[:, 1:3]
    before, after = ((place[rows] - place[rows - 1]) / seen[rows, :1] for rows in (ends, starts + 1))
    distance, nearest_start = KDTree(np.column_stack([reach * time[starts], place[starts]])).query(
        np.column_stack([reach * (time[ends] + 1), place[ends] + before])
    )
    after = after[nearest_start]
    kicked = (distance < reach) & ~((before[:, 0] > 0) & (after[:, 0] < 0))
    if kicked.sum() < max(JERKY_SHARE * len(ends), FEWEST_KICKS):
        return 0.0
    return float(((after - before)[kicked] ** 2).sum() / len(seen))


def learn(
    points: Points, chains: Chains, surface: Surface, longest_gap: int, grain_size: float | None, rough: bool = False
) -> Motion:
    """Guess, link a few clips with the guess, and fit the model to their tracks. Needs two frames.

    For `rough` links, the guess will do in a clean recording.
    """
    motion, least_spread = _guess(points, chains)
    motion = motion._replace(resolution=RESOLUTION_GRAINS * (grain_size or motion.resolution))
    if rough and chains.share > CLEAN_SHARE:
        return motion
    pilot = _pilot(points)
    finest = max(_rounding_var(pilot), FINEST_VAR)
    motion = motion._replace(noise_var=max(motion.noise_var, finest))
    for _ in range(1 if chains.share > CLEAN_SHARE else DOUBTFUL_ROUNDS):
        motion = _improved(motion, pilot, surface, longest_gap, least_spread, finest)
    return motion


def _improved(
    motion: Motion, pilot: Points, surface: Surface, longest_gap: int, least_spread: float, finest: float
) -> Motion:
    """The model that fits the tracks which this one makes of the pilot."""
    before = connect(pilot, motion, surface, min(longest_gap, PILOT_GAP))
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
    of_all, of_grains = (
        float(((follows & (previous < 0)).sum() + 1) / (follows.sum() + 1 / FIRST_TURNOVER))
        for follows, previous in ((follows_a_frame, before), (follows_a_frame[rows], before[rows]))
    )
    motion = _fit(_with_turnover(motion, of_all, of_grains), _thinned(seen), finest)
    kicks = _variance_of_kicks(seen, pilot.time[rows], np.isin(pilot.frame[rows] + 1, pilot.frame), 5 * least_spread)
    return motion._replace(process_var=motion.process_var + kicks, turnover=TURNOVER_IN_DOUBT * motion.turnover)
