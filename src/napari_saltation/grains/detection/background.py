"""The mixture background: each pixel is a narrow Gaussian when empty, and anything brighter under a grain."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from napari_saltation.compiled import compiled
from napari_saltation.grains.detection.lighting import fit_flicker, remove_flicker, to_grey

SAMPLES = 24
"""Frames that a background is fitted to. Its own error then adds 2% to the noise."""


class Background(NamedTuple):
    mean: np.ndarray
    noise: np.ndarray
    hot_pixels: np.ndarray
    """Flat indices, in order, of the pixels that blink on their own."""


def fit_background(frames: Sequence[np.ndarray], weights: np.ndarray) -> Background:
    """Fit to a sample of frames. `weights` mix their channels, with the sign that makes grains bright."""
    samples = np.empty((len(frames), *frames[0].shape[:2]), np.float32)
    flat = samples.reshape(len(frames), -1)
    for frame, sample in zip(frames, flat, strict=True):
        to_grey(frame.reshape(-1), weights, sample)
    rough = flat[:: max(len(frames) // 6, 1)].mean(axis=0)
    _remove_flicker(flat, rough)
    start, spread, unrest = _order_statistics(samples, _sorting_network(len(samples)))
    sparse = spread[::7, ::7]
    typical = float(np.median(sparse[sparse > 0])) if sparse.any() else 0.0  # a clipped pixel has no noise
    # Where grains cover a pixel most of the time its spread is theirs, not the noise.
    spread = cv2.blur(np.minimum(spread, 8 * typical), (7, 7))
    least = max(0.5 * typical, 0.8 * (frames[0].dtype.kind == "u"))  # whole numbers hide a noise below one level
    mean, variance = _fit_empty_component(samples, start, np.maximum(spread, least))
    noise = np.sqrt(np.maximum(cv2.blur(variance, (9, 5)), 0))
    return Background(mean, noise, _hot_pixels(unrest, noise))


@compiled
def _remove_flicker(samples: np.ndarray, background: np.ndarray) -> None:
    for i in range(len(samples)):
        remove_flicker(samples[i], background, fit_flicker(samples[i], np.ones(1, np.float32), background), 0.0)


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
def _order_statistics(samples: np.ndarray, network: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Per pixel: a value from its empty side, a rough σ from that side alone, and its nearly full range."""
    count, height, width = samples.shape
    start = np.empty((height, width), np.float32)
    spread, unrest = np.empty_like(start), np.empty_like(start)
    ranked = np.empty((count, width), np.float32)
    for y in range(height):
        for i in range(count):
            source, copy = samples[i, y], ranked[i]
            for x in range(width):
                copy[x] = source[x]
        for pair in range(len(network)):
            low, high = ranked[network[pair, 0]], ranked[network[pair, 1]]
            for x in range(width):
                a, b = low[x], high[x]
                low[x], high[x] = min(a, b), max(a, b)
        tenth, quarter, half = ranked[count // 12], ranked[count // 4], ranked[5 * count // 8]
        upper = ranked[count - 1 - count // 12]
        for x in range(width):
            start[y, x] = quarter[x]
            spread[y, x] = (half[x] - tenth[x]) * np.float32(0.62)
            unrest[y, x] = upper[x] - tenth[x]
    return start, spread, unrest


@compiled
def _fit_empty_component(samples: np.ndarray, mean: np.ndarray, spread: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Classification EM from `mean`: a sample within 3 σ belongs to the empty component, the rest to grains."""
    count, height, width = samples.shape
    variance = np.empty((height, width), np.float32)
    members, total, squares = (
        np.empty(width, np.float32),
        np.empty(width, np.float32),
        np.empty(width, np.float32),
    )
    for y in range(height):
        centre, sigma = mean[y], spread[y]
        for _ in range(2):
            for x in range(width):
                members[x] = total[x] = squares[x] = 0
            for i in range(count):
                line = samples[i, y]
                for x in range(width):
                    miss = line[x] - centre[x]
                    empty = np.float32(abs(miss) <= np.float32(3) * sigma[x])
                    members[x] += empty
                    total[x] += empty * miss
                    squares[x] += empty * miss * miss
            for x in range(width):
                shift = total[x] / max(members[x], np.float32(1))
                centre[x] += shift
                variance[y, x] = (squares[x] - shift * total[x]) / max(members[x] - np.float32(1), np.float32(1))
    return mean, variance


def _hot_pixels(unrest: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """A grain stirs a pixel's neighbours too; a hot pixel varies alone."""
    ring = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]], np.uint8)
    hot = (unrest > 2.5 * cv2.dilate(unrest, ring)) & (unrest > 6 * noise)
    return np.flatnonzero(hot)
