"""Follow every grain through a block, frame by frame, in either direction of time.

A grain that has a detection to itself takes that. The others, and the grains that they overlap, are fitted to the
pixels. Their predictions are the priors of the fit, which is what tells two grains apart while they overlap.
"""

from collections.abc import Iterable
from math import pi, sqrt
from typing import NamedTuple

import numpy as np

from napari_saltation.core.compiled import compiled, inlined
from napari_saltation.grains.linking.assign import Auction, assign, empty_auction
from napari_saltation.grains.refit.appearance import Appearance
from napari_saltation.grains.refit.groups import COUPLED_SIGMAS, explain
from napari_saltation.grains.refit.neighbours import Grid, clear, empty_grid, enter, near
from napari_saltation.grains.refit.pixels import Film, develop
from napari_saltation.grains.refit.spots import FLUX, SIGMA, Canvas, Spots, blank_canvas, draw, set_aside, spot_reach
from napari_saltation.grains.refit.states import (
    AGE,
    COLUMNS,
    DETECTION,
    DOUBTFUL,
    IDENTITY,
    SEEN,
    SNR,
    VARIANCE,
    VELOCITY,
    VELOCITY_VAR,
    YOUNG_FRAMES,
    as_spot,
    copy_state,
    detection_var,
    observe_detection,
    observe_spot,
    predict,
    unknown_state,
)

# These are in units of a spot's σ.
_SEED_REACH = 2.0  # A seed this near a grain's prediction is that grain.
_MARGIN = 1.0  # Pixels are read this far beyond a spot, since the fit moves it.
_IN_THE_WAY = 7.0  # A grain this near, and half a smear further, has light on those pixels.

_SURPRISE = 16.0  # In variances. A detection that is further from its grain's prediction may be a blend.
_FAINTEST_SIGMAS = 7.0  # Like the detector, follow nothing that stands out less than this from the noise.
_FAINTEST_SHARE = 0.05  # Of the typical flux. Anything fainter is more likely the misfit of a neighbour.
_OPTIONS, _PAIRS_A_SPOT, _SPARE = 4, 12, 8  # Room for a seed's grains, for a spot's partners, and for unseeded grains.
_DETECTED, _BYSTANDER, _FITTED = -1, -2, 0  # A grain's role in a frame. From the last on, it is the number of its spot.


class Clock(NamedTuple):
    """The frames that have detections."""

    frame: np.ndarray
    time: np.ndarray
    offset: np.ndarray
    """(T, 2) from the steadied picture to the film."""


class Followed(NamedTuple):
    states: np.ndarray
    rows: np.ndarray
    """(T, 2) of the first and stop row of each frame."""


class _Room(NamedTuple):
    """For the work on one frame."""

    states: np.ndarray
    role: np.ndarray
    grain_of: np.ndarray
    """Of each spot."""
    pairs: np.ndarray
    boxes: np.ndarray
    young: np.ndarray
    present: np.ndarray
    unknown: np.ndarray


def sweep(
    films: Iterable[Film], seeds: Followed, clock: Clock, in_air: np.ndarray, look: Appearance, backward: bool
) -> Followed:
    """The grains of each frame. A seed that no grain accounts for starts one, and so does light that is left."""
    limits = 4 * np.diff(seeds.rows)[:, 0] + 2 * _SPARE
    most, step = int(limits.max()) + 1, -1 if backward else 1
    followed = Followed(np.empty((limits.sum(), COLUMNS)), np.zeros_like(seeds.rows))
    room = _Room(
        states=np.empty((most, COLUMNS)),
        role=np.empty(most, np.int64),
        grain_of=np.empty(most, np.int64),
        pairs=np.empty((_PAIRS_A_SPOT * most, 2), np.int64),
        boxes=np.empty((most, 4), np.int64),
        young=np.empty(most, bool),
        present=np.empty(most, bool),
        unknown=unknown_state(look)[None],
    )
    spots = Spots._make(np.empty((most, columns)) for columns in (4, 4, 4, 4, 2))
    canvas = blank_canvas(np.zeros(in_air.shape, np.float32), np.zeros(in_air.shape, np.float32), look.widest)
    grid = empty_grid(most, max(_IN_THE_WAY * look.sigma, look.widest / 8))
    work = room, grid, empty_auction(most, _OPTIONS), spots, canvas
    for film in films:
        indices = np.arange(*np.searchsorted(clock.frame, [film.first, film.first + len(film.pixels)]))[::step].copy()
        _sweep_film(film, indices, step, seeds, clock, in_air, look, followed, *work)
    return followed._replace(states=followed.states[: followed.rows.max()])


@compiled
def _sweep_film(
    film: Film,
    indices: np.ndarray,
    step: int,
    seeds: Followed,
    clock: Clock,
    in_air: np.ndarray,
    look: Appearance,
    followed: Followed,
    room: _Room,
    grid: Grid,
    auction: Auction,
    spots: Spots,
    canvas: Canvas,
) -> None:
    states, (out, rows) = room.states, followed
    for turn in range(len(indices)):
        index = indices[turn]
        last = index - step if 0 <= index - step < len(rows) else index
        offset, low, high = clock.offset[index], seeds.rows[index, 0], seeds.rows[index, 1]
        count, written = np.int64(0), rows[last, 1]
        for row in range(rows[last, 0], written):
            copy_state(out, row, states, count, 0, DETECTION)
            predict(states, count, clock.time[index] - clock.time[last], look)
            y, x = states[count, 0] + offset[0] + 0.5, states[count, 1] + offset[1] + 0.5
            if 0 <= y < in_air.shape[0] and 0 <= x < in_air.shape[1] and count < 2 * (high - low) + _SPARE:
                count += in_air[int(y), int(x)]
        count = _with_seeds(states, count, seeds.states, low, high, look, grid, auction)
        known, pairs = _choose(room, count, look, grid)
        total = known + min(known // 3 + _SPARE, high - low + _SPARE) * (known > 0)
        _set_up(film, clock.frame[index] - film.first, offset, room, count, known, total, look, spots, canvas)
        explain(spots, known, total, room.pairs[:pairs], room.young, room.present, canvas)
        _take_fits(film.noise_var, offset, room, known, total, look, spots, canvas)
        rows[index, 0] = written
        for grain in range(count + total - known):
            if room.role[grain] < _FITTED:
                observe_detection(states, grain, look)
            elif not room.present[room.role[grain]]:
                continue
            states[grain, AGE] += 1
            if states[grain, IDENTITY] < 0:  # A grain is named after its first row.
                states[grain, IDENTITY] = written
            copy_state(states, grain, out, written, 0, COLUMNS)
            written += 1
        rows[index, 1] = written


@inlined
def _with_seeds(
    states: np.ndarray,
    count: int,
    seeds: np.ndarray,
    low: int,
    high: int,
    look: Appearance,
    grid: Grid,
    auction: Auction,
) -> int:
    """Pair the grains with their seeds, and add the seeds that are none of them. Returns how many there are now."""
    options, gains, counts, owner, _ = auction
    enter(grid, states, np.int64(0), count)
    for seed in range(low, high):
        bidder = seed - low
        counts[bidder] = min(near(grid, states, seeds[seed, 0], seeds[seed, 1], _SEED_REACH * look.sigma), _OPTIONS)
        for option in range(counts[bidder]):
            grain, unlike = grid.found[option], look.sigma**2
            for axis in range(2):
                unlike += (states[grain, axis] - seeds[seed, axis]) ** 2
                unlike += (states[grain, VELOCITY + axis] - seeds[seed, VELOCITY + axis]) ** 2 / 4
            options[bidder, option], gains[bidder, option] = grain, 10 * look.sigma**2 / unlike
    clear(grid, states, np.int64(0), count)
    assign(auction, high - low, count)
    for grain in range(count):
        states[grain, DETECTION], seed = DOUBTFUL, low + owner[grain]
        if seed < low:
            continue
        counts[seed - low], surprise = -1, 0.0
        copy_state(seeds, seed, states, grain, DETECTION, COLUMNS)
        if states[grain, VELOCITY_VAR] > 4 * seeds[seed, VELOCITY_VAR]:  # It does not know its velocity yet.
            copy_state(seeds, seed, states, grain, 0, AGE)
        for axis in range(2):
            miss = states[grain, SEEN + axis] - states[grain, axis]
            surprise += miss**2 / (states[grain, VARIANCE + axis] + detection_var(look))
        if surprise > _SURPRISE:
            states[grain, DETECTION] = DOUBTFUL
    for seed in range(low, high):
        if counts[seed - low] >= 0:
            copy_state(seeds, seed, states, count, 0, COLUMNS)
            states[count, IDENTITY] = -1
            count += 1
    return count


@inlined
def _choose(room: _Room, count: int, look: Appearance, grid: Grid) -> tuple[int, int]:
    """Give each grain its role, and pair the spots that overlap. Returns the numbers of spots and of pairs."""
    states, role, grain_of, pairs = room.states, room.role, room.grain_of, room.pairs
    known = paired = np.int64(0)
    for grain in range(count):
        role[grain] = _DETECTED
        if states[grain, DETECTION] == DOUBTFUL:
            role[grain], grain_of[known] = known, grain
            known += 1
    enter(grid, states, np.int64(0), count)
    spot, doubtful = 0, known
    while spot < known:
        grain = grain_of[spot]
        y, x = states[grain, 0], states[grain, 1]
        smear = look.exposure * max(abs(states[grain, VELOCITY]), abs(states[grain, VELOCITY + 1]), look.speed)
        for index in range(near(grid, states, y, x, _IN_THE_WAY * look.sigma + min(smear, look.widest) / 2)):
            other = grid.found[index]
            overlaps = (states[other, 0] - y) ** 2 + (states[other, 1] - x) ** 2 < (COUPLED_SIGMAS * look.sigma) ** 2
            if role[other] < _FITTED:
                role[other] = _BYSTANDER
                if overlaps and spot < doubtful:
                    role[other], grain_of[known] = known, other
                    known += 1
            if role[other] > spot and paired < len(pairs):
                pairs[paired, 0], pairs[paired, 1] = spot, role[other]
                paired += 1
        spot += 1
    clear(grid, states, np.int64(0), count)
    return int(known), int(paired)


@inlined
def _set_up(
    film: Film,
    index: int,
    offset: np.ndarray,
    room: _Room,
    count: int,
    known: int,
    total: int,
    look: Appearance,
    spots: Spots,
    canvas: Canvas,
) -> None:
    """Make the spots, with room for new ones, and put their pixels on the canvas, less the bystanders' light."""
    states, role, grain_of, _, boxes, young, present, unknown = room
    for spot in range(total):
        if spot >= known:
            grain_of[spot] = count + spot - known
            copy_state(unknown, np.int64(0), states, grain_of[spot], 0, COLUMNS)
            role[grain_of[spot]], states[grain_of[spot], IDENTITY] = spot, -1
        as_spot(states, grain_of[spot], offset, look, spots, spot)
        young[spot], present[spot] = states[grain_of[spot], AGE] < YOUNG_FRAMES, spot < known
    for spot in range(known):
        for axis in range(2):
            at, length = spots.value[spot, axis] + 1, canvas.weight.shape[axis]
            reach = spot_reach(spots.value[spot, SIGMA], spots.smear[spot, axis]) + _MARGIN * look.sigma
            boxes[spot, axis] = min(max(int(at - reach), 0), length)
            boxes[spot, 2 + axis] = min(max(int(at + reach), 0), length)
        develop(film, index, boxes[spot], np.float64(look.gain), canvas)
    for grain in range(count):
        if role[grain] == _BYSTANDER:
            as_spot(states, grain, offset, look, spots, total)
            draw(spots, total, canvas, np.int64(0))
            set_aside(canvas, spots.value[total, FLUX])


@inlined
def _take_fits(
    noise_var: np.ndarray,
    offset: np.ndarray,
    room: _Room,
    known: int,
    total: int,
    look: Appearance,
    spots: Spots,
    canvas: Canvas,
) -> None:
    """Update the grains whose spots show, say that the others are not `present`, and wipe the canvas."""
    states, _, grain_of, _, boxes, _, present, _ = room
    (height, width), value, weight = noise_var.shape, spots.value, canvas.weight
    for spot in range(total):
        if not present[spot]:
            continue
        y, x = min(max(int(value[spot, 0] + 0.5), 0), height - 1), min(max(int(value[spot, 1] + 0.5), 0), width - 1)
        variance = min(noise_var[y, x], noise_var[y, max(x - 1, 0)])  # One of the two may be a hot pixel.
        snr = value[spot, FLUX] / (2 * value[spot, SIGMA] * sqrt(pi * variance))
        present[spot] = snr > _FAINTEST_SIGMAS and value[spot, FLUX] > _FAINTEST_SHARE * look.flux
        observe_spot(states, grain_of[spot], offset, spots, spot)
        states[grain_of[spot], SNR] = snr
    for spot in range(known):
        for row in range(np.uint64(boxes[spot, 0]), np.uint64(boxes[spot, 2])):
            for column in range(np.uint64(boxes[spot, 1]), np.uint64(boxes[spot, 3])):
                weight[row, column] = 0
