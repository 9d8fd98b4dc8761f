"""The stop-and-go prior on a cargo's steps, and on how its length and brightness change."""

import math
from typing import NamedTuple

import numpy as np

from napari_saltation.core.compiled import compiled
from napari_saltation.filaments.fitting.cargo import Cargo, median

INDEPENDENT = 0.35  # Flicker and folding last some frames, so each frame counts as this share of a sample.
LEAST_FOLDING = 0.04  # Even a rigid filament's length is measured no better than this share.
PLAIN_FOLDING = 0.06  # Lengths that scatter by more than this share show that filaments fold.
_REVERSING = 0.08  # The share of runs that go against the one before.
_NEW_SPEED = 0.08  # The share of a run's steps that owe nothing to the step before.
_REACH_SPEEDS = 3  # A step may be this many times the median step of a run, or more if steady runs were faster.
_FEWEST_STEPS = 8
_CREEP_FRAMES = 6
_RUNNING_SHARE = 0.25  # Cargo creeps if steps that show in one frame make less than this share of its travel.
_CLEAR_LEVEL = 4.0  # In units of the noise.


class Motion(NamedTuple):
    """What the cargoes of one axon have in common. Distances are in pixels, and times in frames."""

    speed: float  # The median step of a run.
    jitter: float  # The scatter of a pause's steps.
    unsteadiness: float  # The change from one step of a run to the next, as a share of the step.
    switching: float  # The chance that a run or a pause ends.
    flicker: float  # The scatter of the logarithm of a cargo's brightness.
    folding: float  # The scatter of a filament's length, as a share of it.
    reach: float  # The longest step.
    sigma: float  # The blur.


def learn_motion(cargoes: list[Cargo], sigma: float, longest_step: float | None) -> Motion:
    """Measure the prior from tracks, in medians, since some of their steps are wrong."""
    # Faint tracks may be noise, and have a say only if there are no others.
    lasting = [c.level.mean() for c in cargoes if len(c.level) >= _FEWEST_STEPS]
    cargoes = [c for c in cargoes if c.level.mean() >= min(max(lasting, default=0) / 2, _CLEAR_LEVEL)]
    steps = np.concatenate([[np.nan], *(np.diff(np.where(c.seen, c.middle, np.nan), append=np.nan) for c in cargoes)])
    before, after = steps[:-1], steps[1:]
    known = np.isfinite(before + after)
    before, after = before[known], after[known]
    still = (np.abs(before) < sigma) & (np.abs(after) < sigma)
    running = (np.minimum(np.abs(before), np.abs(after)) > 0.7 * sigma) & (before * after > 0)

    def typical(values: np.ndarray, otherwise: float) -> float:
        return median(np.abs(values)) if len(values) >= _FEWEST_STEPS else otherwise

    speed = max(typical(after[running], 2 * sigma), sigma)
    travel = np.nansum(np.abs(np.convolve(steps, np.ones(_CREEP_FRAMES) / _CREEP_FRAMES)))
    if running.sum() * speed < _RUNNING_SHARE * travel - 10 * sigma:
        # Cargo creeps by less than its blur in a frame, and the few long steps are slips of the tracks.
        speed, running = sigma, running & False
    lengths = [np.diff(c.ends[c.seen])[:, 0] for c in cargoes if c.seen.sum() >= _FEWEST_STEPS]
    stretches = np.concatenate([[0], *(np.abs(length / median(length) - 1) for length in lengths)])
    steady = running & (np.abs(after - before) < 0.5 * np.abs(before))
    fastest = np.quantile(np.abs(after[steady]), 0.98) if steady.sum() >= 3 * _FEWEST_STEPS else 3 * speed
    return Motion(
        speed,
        max(1.5 * typical(after[still], 0.3), 0.2 * sigma),
        max(1.5 * typical((after - before)[running] / before[running], 0.2), 0.06),
        float(np.clip(1 - (still | running).mean(), 0.03, 0.2)) if len(after) >= _FEWEST_STEPS else 0.1,
        max(flicker_of(cargoes, 0.2), 0.08),
        float(np.clip(np.quantile(stretches, 0.8), LEAST_FOLDING, 0.2)),
        float(longest_step or max(_REACH_SPEEDS * speed, 1.5 * fastest) + 2 * sigma),
        float(sigma),
    )


def flicker_of(cargoes: list[Cargo], otherwise: float) -> float:
    """The scatter of the logarithm of brightness, from its changes over a few frames."""
    levels = [np.log(np.maximum(c.level[c.seen], 1e-3)) for c in cargoes]
    changes = np.abs(np.concatenate([[], *(level[3:] - level[:-3] for level in levels)]))
    return min(1.1 * median(changes), 0.6) if len(changes) >= _FEWEST_STEPS else otherwise


@compiled
def student(deviation: float, scale: float) -> float:
    """The negative log-likelihood of Student's t with three degrees of freedom, less its value at zero."""
    return 2 * math.log1p((deviation / scale) ** 2 / 3)


@compiled
def step_cost(motion: Motion, before: float, heading: float, step: float, frames: int) -> float:
    """The negative log-likelihood of a mean `step` over some `frames`. The step `before` is NaN if not known."""
    jitter, switching = motion.jitter, min(motion.switching * frames, 0.5)
    pause = 0.37 / jitter / (1 + (step / jitter) ** 2 / 3) ** 2
    way = 0.5 if heading == 0 else 1 - _REVERSING if step * heading > 0 else _REVERSING
    size = abs(step) / motion.speed
    fresh = way * (0.3 + 2 * size) * math.exp(-1.5 * size) / motion.speed
    if math.isnan(before):
        return -math.log((pause + fresh) / 2 / frames + 1e-300)
    scale = math.hypot(motion.unsteadiness * before, 1.4 * jitter)
    onward = 0.37 / scale / (1 + ((step - before) / scale) ** 2 / 3) ** 2
    in_run = switching * pause + (1 - switching) * ((1 - _NEW_SPEED) * onward + _NEW_SPEED * fresh)
    in_pause = (1 - switching) * pause + switching * fresh
    paused = 1 / (1 + (before / (2.5 * jitter)) ** 4)
    return -math.log((paused * in_pause + (1 - paused) * in_run) / frames + 1e-300)


@compiled
def next_heading(motion: Motion, heading: float, step: float) -> float:
    """The direction of the latest run."""
    return math.copysign(1.0, step) if abs(step) > max(3 * motion.jitter, 0.4 * motion.speed) else heading


@compiled
def has_left(motion: Motion, view: tuple[int, int], middle: float, before: float, step: float) -> bool:
    """Whether a cargo was running out of the view, so that what steps back in is another."""
    outside = min(middle - view[0] + 3, 0) + max(middle - view[1] - 3, 0)
    if (
        outside * step < 0
        and abs(step) > 3 * motion.jitter
        and not (before * step > 0 and abs(before) > 3 * motion.jitter)
    ):
        return True
    turns = before * step < 0 and min(abs(before), abs(step)) > 3 * motion.jitter
    return turns and not view[0] + 2 < middle + before + min(max(before, -6), 6) < view[1] - 2


@compiled
def stretch_cost(motion: Motion, before: float, length: float) -> float:
    """A filament folds and unfolds by a small share of its length in a frame."""
    return student(length - before, 1.5 * motion.jitter + 0.3 * motion.folding * before)
