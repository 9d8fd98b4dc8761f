"""The mixture background: each pixel is a narrow Gaussian when empty, and anything brighter under a grain."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from napari_saltation.core.compiled import aligned, compiled, inner
from napari_saltation.grains.detection.grey import grey_of
from napari_saltation.grains.detection.lighting import STEADY, fit_flicker, grey_run, to_grey

SAMPLES = 24
"""Frames that a background is fitted to. Its own error then adds 2% to the noise."""

_HOT_OVER_NEIGHBOURS = 2.5  # No lens draws a spot that falls by this factor within one pixel.
_HOT_SIGMAS = 6  # Noise alone spans about half this many standard deviations in the sample.


class Background(NamedTuple):
    mean: np.ndarray
    noise: np.ndarray
    hot_pixels: np.ndarray
    """Flat indices, in order, of the pixels that blink on their own."""


class _Sample(NamedTuple):
    """Flat frames, made grey a row at a time as they are needed: a grey copy of all would not fit the cache."""

    frames: tuple[np.ndarray, ...]
    """Always `SAMPLES` of them, so that the loops compile once. Those past the last flicker are padding."""
    flickers: np.ndarray
    weights: np.ndarray
    rough: np.ndarray
    planes: np.ndarray
    """Room for the channels of a row."""


def fit_background(frames: Sequence[np.ndarray], weights: np.ndarray, large_grains: bool = False) -> Background:
    """Fit to a sample of frames. `weights` mix their channels, with the sign that makes grains bright."""
    flat, shape = [frame.reshape(-1) for frame in frames], frames[0].shape[:2]
    mean, rough, few = aligned(shape), np.zeros(shape, np.float32), flat[:: max(len(flat) // 6, 1)]
    for frame in few:
        to_grey(frame, weights / len(few), rough.reshape(-1), STEADY, 0.0, mean.reshape(-1))
        rough += mean
    if large_grains:  # Their ghosts in that mean would be taken for a change of light, and stay in the background.
        rough[:] = np.median([grey_of(frame, weights) for frame in frames[:: len(frames) // 12 + 1]], axis=0)
    flickers = np.array([fit_flicker(frame, weights, rough.reshape(-1)) for frame in flat], np.float32)
    planes = np.empty((3, shape[1]), frames[0].dtype)
    sample = _Sample(tuple((flat * SAMPLES)[:SAMPLES]), flickers, weights, rough.reshape(-1), planes)
    rows = aligned((len(flat), shape[1]))
    spread, bound, value_range = statistics = aligned((3, *shape))
    _order_statistics(sample, _sorting_network(len(flat)), rows, mean, statistics)
    spread = _pooled(spread, bound, whole_numbers=frames[0].dtype.kind == "u")
    variance = cv2.blur(_fit_empty_component(sample, spread, rows, mean), (9, 5))
    noise = np.sqrt(np.maximum(variance, 0, out=variance), out=variance)
    return Background(mean, noise, _hot_pixels(value_range, noise))


def _pooled(spread: np.ndarray, bound: np.ndarray, whole_numbers: bool) -> np.ndarray:
    """Each pixel's σ, from those around it."""
    sparse = spread[::7, ::7]
    typical = float(np.median(sparse[sparse > 0])) if sparse.any() else 0.0  # a clipped pixel has no noise
    # Grains widen the spread of a pixel that they often cover, but they seldom reach the lowest third of its values.
    spread = np.minimum(np.minimum(cv2.blur(spread, (7, 7)), cv2.blur(bound, (7, 7))), 8 * typical)
    # Clipping, compression and whole numbers all flatten that third, and hide noise.
    return np.maximum(spread, max(float(np.median(sparse)), 0.5 * typical, 0.8 * whole_numbers))


@inner
def _read_row(sample: _Sample, y: int, rows: np.ndarray) -> None:
    frames, flickers, weights, rough, planes = sample
    for i in range(len(rows)):
        flicker = flickers[i, 0], flickers[i, 1], flickers[i, 2], flickers[i, 3]
        grey_run(frames[i], weights, rough, y * rows.shape[1], flicker, 0.0, planes, rows[i])


@cache
def _sorting_network(count: int) -> np.ndarray:
    """Pairs to compare and swap, by Batcher's merge exchange. Unlike a sort, they run on whole rows at once."""
    pairs: list[tuple[int, int]] = []
    top = 1 << max((count - 1).bit_length() - 1, 0)
    bit = top
    while bit:
        span, wanted, gap = top, 0, bit
        while gap:
            pairs += [(i, i + gap) for i in range(count - gap) if i & bit == wanted]
            gap, span, wanted = span - bit, span // 2, bit
        bit //= 2
    return np.array(pairs).reshape(-1, 2)


@compiled
def _order_statistics(
    sample: _Sample, network: np.ndarray, ranked: np.ndarray, start: np.ndarray, out: np.ndarray
) -> None:
    """Fill `out` with a rough σ, a bound on it from the lowest third, and the range. `start` gets an empty value."""
    count, (height, width) = len(sample.flickers), start.shape
    spread, bound, value_range = out[0], out[1], out[2]
    for y in range(height):
        _read_row(sample, y, ranked)
        for pair in range(len(network)):
            first, second = network[pair, 0], network[pair, 1]
            for x in range(width):
                a, b = ranked[first, x], ranked[second, x]
                # Without the zeros the compiler stores only what has changed, which takes AMD's cores far longer.
                ranked[first, x], ranked[second, x] = min(a, b) + np.float32(0), max(a, b) + np.float32(0)
        low, quarter, third = ranked[count // 12], ranked[count // 4], ranked[(count + 1) // 3]
        middle, high = ranked[5 * count // 8], ranked[count - 1 - count // 12]
        for x in range(width):
            start[y, x], value_range[y, x] = quarter[x], high[x] - low[x]
            spread[y, x], bound[y, x] = np.float32(0.62) * (middle[x] - low[x]), np.float32(1.2) * (third[x] - low[x])


@compiled
def _fit_empty_component(sample: _Sample, spread: np.ndarray, rows: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Refine `mean` by classification EM, and return the variance. Samples within 3 σ are empty, the rest grains."""
    count, (height, width) = len(sample.flickers), mean.shape
    variance = np.empty((height, width), np.float32)
    members, total, squares = (
        np.empty(width, np.float32),
        np.empty(width, np.float32),
        np.empty(width, np.float32),
    )
    for y in range(height):
        _read_row(sample, y, rows)
        centre, sigma = mean[y], spread[y]
        for _ in range(2):
            for x in range(width):
                members[x] = total[x] = squares[x] = 0
            for i in range(count):
                for x in range(width):
                    miss = rows[i, x] - centre[x]
                    empty = np.float32(abs(miss) <= np.float32(3) * sigma[x])
                    members[x] += empty
                    total[x] += empty * miss
                    squares[x] += empty * miss * miss
            for x in range(width):
                shift = total[x] / max(members[x], np.float32(1))
                centre[x] += shift
                variance[y, x] = (squares[x] - shift * total[x]) / max(members[x] - np.float32(1), np.float32(1))
    return variance


def _hot_pixels(value_range: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Find the pixels that vary while their neighbours do not. A grain would change the neighbours too."""
    ring = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]], np.uint8)
    hot = (value_range > _HOT_OVER_NEIGHBOURS * cv2.dilate(value_range, ring)) & (value_range > _HOT_SIGMAS * noise)
    return np.flatnonzero(hot)
