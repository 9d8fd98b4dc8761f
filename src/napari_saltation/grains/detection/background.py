"""The mixture background: each pixel is a narrow Gaussian when empty, and anything brighter under a grain."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from napari_saltation.core.compiled import aligned, compiled
from napari_saltation.grains.detection.grey import grey_of
from napari_saltation.grains.detection.lighting import STEADY, Flicker, fit_flicker, grey_rows, make_mixer

SAMPLES = 24
"""Frames that a background is fitted to. Its own error then adds 2% to the noise."""

_STRIP_PIXELS = 20_000  # So many pixels of every frame in the sample stay in the cache.
_HOT_OVER_NEIGHBOURS = 2.5  # No lens draws a spot that falls by this factor within one pixel.
_HOT_SIGMAS = 6  # Noise alone spans about half this many standard deviations in the sample.


class Background(NamedTuple):
    mean: np.ndarray
    noise: np.ndarray
    hot_pixels: np.ndarray
    """Flat indices, in order, of the pixels that blink on their own."""


def fit_background(frames: Sequence[np.ndarray], weights: np.ndarray, large_grains: bool = False) -> Background:
    """Fit to a sample of frames. `weights` mix their channels, with the sign that makes grains bright."""
    flat, shape = [frame.reshape(-1) for frame in frames], frames[0].shape[:2]
    mean, rough, few = aligned(shape), np.zeros(shape, np.float32), flat[:: max(len(flat) // 6, 1)]
    if large_grains:  # Their ghosts in a mean would be taken for a change of light, and stay in the background.
        rough[:] = np.median([grey_of(frame, weights) for frame in frames[:: len(frames) // 12 + 1]], axis=0)
    else:
        for rows, strip in _grey_strips(few, weights, rough, [STEADY] * len(few)):
            strip.mean(axis=1, out=rough[rows])
    flickers = [fit_flicker(frame, weights, rough.reshape(-1)) for frame in flat]
    spread, bound, value_range, variance = aligned((4, *shape))
    for rows, strip in _grey_strips(flat, weights, rough, flickers):
        _order_statistics(strip, _sorting_network(len(flat)), mean[rows], spread[rows], bound[rows], value_range[rows])
    spread = _pooled(spread, bound, whole_numbers=frames[0].dtype.kind == "u")
    for rows, strip in _grey_strips(flat, weights, rough, flickers):
        _fit_empty_component(strip, spread[rows], mean[rows], variance[rows], aligned((3, shape[1])))
    variance = cv2.blur(variance, (9, 5))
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


def _grey_strips(
    frames: list[np.ndarray], weights: np.ndarray, rough: np.ndarray, flickers: list[Flicker]
) -> Iterator[tuple[slice, np.ndarray]]:
    """Some rows, and their (rows, frames, width) of grey. Each strip is written over the last."""
    (height, width), padded = rough.shape, tuple((frames * SAMPLES)[:SAMPLES])  # One length compiles once.
    strip = aligned((_STRIP_PIXELS // width + 1, len(frames), width))
    mixer, lights = make_mixer(weights, frames[0].dtype, width), np.array(flickers, np.float32)
    for top in range(0, height, len(strip)):
        grey_rows(padded, mixer, rough.reshape(-1), top, lights, 0.0, strip[: height - top])
        yield slice(top, top + len(strip)), strip[: height - top]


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
    strip: np.ndarray,
    network: np.ndarray,
    start: np.ndarray,
    spread: np.ndarray,
    bound: np.ndarray,
    value_range: np.ndarray,
) -> None:
    """Sort the strip. Fill in an empty value, a rough σ, a bound on it from the lowest third, and the range."""
    height, count, width = strip.shape
    low, quarter, third, middle, high = count // 12, count // 4, (count + 1) // 3, 5 * count // 8, -1 - count // 12
    for y in range(height):
        for pair in range(len(network)):
            first, second = network[pair, 0], network[pair, 1]
            for x in range(width):
                a, b = strip[y, first, x], strip[y, second, x]
                # Without the zeros the compiler stores only what has changed, which takes AMD's cores far longer.
                strip[y, first, x] = (a if a < b else b) + np.float32(0)
                strip[y, second, x] = (a if a > b else b) + np.float32(0)
        for x in range(width):
            least = strip[y, low, x]
            start[y, x], value_range[y, x] = strip[y, quarter, x], strip[y, high, x] - least
            spread[y, x] = np.float32(0.62) * (strip[y, middle, x] - least)
            bound[y, x] = np.float32(1.2) * (strip[y, third, x] - least)


@compiled
def _fit_empty_component(
    strip: np.ndarray, spread: np.ndarray, mean: np.ndarray, variance: np.ndarray, sums: np.ndarray
) -> None:
    """Refine `mean` by classification EM, and fill `variance`. Samples within 3 σ are empty, the rest grains."""
    height, count, width = strip.shape
    members, total, squares, none, one = sums[0], sums[1], sums[2], np.float32(0), np.float32(1)
    for turn in range(2 * height):  # Each row takes two steps.
        y = turn // 2
        sums.fill(0)
        for i in range(count):
            for x in range(width):
                miss = strip[y, i, x] - mean[y, x]
                empty = abs(miss) <= np.float32(3) * spread[y, x]
                miss = miss if empty else none
                members[x] += one if empty else none
                total[x] += miss
                squares[x] += miss * miss
        for x in range(width):
            shift = total[x] / (members[x] if members[x] > one else one)
            mean[y, x] += shift
            variance[y, x] = (squares[x] - shift * total[x]) / (members[x] - one if members[x] > one else one)


def _hot_pixels(value_range: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Find the pixels that vary while their neighbours do not. A grain would change the neighbours too."""
    ring = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]], np.uint8)
    hot = (value_range > _HOT_OVER_NEIGHBOURS * cv2.dilate(value_range, ring)) & (value_range > _HOT_SIGMAS * noise)
    return np.flatnonzero(hot)
