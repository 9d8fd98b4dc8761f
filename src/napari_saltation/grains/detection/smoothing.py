"""From a raw frame to its smoothed excess over the background, a row at a time so that it stays in the cache.

OpenCV would pass over the frame three times, and take half as long again: see benchmarks/libraries.py.
"""

from typing import NamedTuple

import numpy as np

from napari_saltation.core.compiled import aligned, compiled
from napari_saltation.core.prefetch import prefetch
from napari_saltation.grains.detection.background import Background
from napari_saltation.grains.detection.lighting import Flicker, to_grey


class Smoother(NamedTuple):
    taps: np.ndarray
    """The Gaussian's weights, from the centre outward."""
    padded: np.ndarray
    """Room for a row and its mirrored ends."""
    recent: np.ndarray
    """Room for the rows that one output row needs."""


def make_smoother(sigma: float, shape: tuple[int, ...]) -> Smoother:
    reach = min(round(2.2 * sigma), (min(shape) - 1) // 2)
    taps = np.exp(-0.5 * (np.arange(reach + 1) / sigma) ** 2)
    taps = (taps / (2 * taps.sum() - 1)).astype(np.float32)
    return Smoother(taps, aligned((shape[1] + 2 * reach,), skip=reach), aligned((2 * reach + 1, shape[1])))


@compiled
def _start(out: np.ndarray, taps: np.ndarray, lines: tuple[np.ndarray, ...]) -> None:
    """The five middle taps, which for small grains are all of them, in one pass."""
    (a, b, c, d, e), centre, near, far = lines, taps[0], taps[1], taps[2]
    for x in range(len(out)):
        out[x] = centre * c[x] + near * (b[x] + d[x]) + far * (a[x] + e[x])


@compiled
def _add(out: np.ndarray, tap: float, before: np.ndarray, after: np.ndarray) -> None:
    for x in range(len(out)):
        out[x] += tap * (before[x] + after[x])


@compiled
def _smooth_across(padded: np.ndarray, taps: np.ndarray, out: np.ndarray) -> None:
    reach = len(taps) - 1
    last = reach + len(out) - 1
    for step in range(1, reach + 1):
        padded[reach - step], padded[last + step] = padded[reach + step], padded[last - step]
    first = padded[reach - 2 :]
    _start(out, taps, (first, first[1:], first[2:], first[3:], first[4:]))
    for step in range(3, reach + 1):
        _add(out, taps[step], padded[reach - step :], padded[reach + step :])


@compiled
def _smooth_down(recent: np.ndarray, taps: np.ndarray, y: int, signal: np.ndarray) -> None:
    """`recent` holds row i at i modulo its length."""
    last = len(signal) - 1

    def line(step: int) -> np.ndarray:
        return recent[(last - abs(last - abs(y + step))) % len(recent)]

    _start(signal[y], taps, (line(-2), line(-1), line(0), line(1), line(2)))
    for step in range(3, len(taps)):
        _add(signal[y], taps[step], line(-step), line(step))


@compiled
def smooth_excess(
    frame: np.ndarray,
    weights: np.ndarray,
    background: Background,
    flicker: Flicker,
    smoother: Smoother,
    signal: np.ndarray,
) -> None:
    """Fill `signal` from a flat frame, without its flicker and hot pixels."""
    taps, padded, recent = smoother
    (height, width), reach = signal.shape, len(taps) - 1
    line, hot = padded[reach : reach + width], 0
    for y in range(height + reach):
        if y < height:
            start = y * width * len(weights)
            # Fetch this row of the next frame meanwhile, so that we need not wait for memory then.
            for at in range(start, start + width * len(weights), 64 // frame.itemsize):
                prefetch(frame, len(frame) + at)
            to_grey(frame[start:], weights, background.mean[y], flicker, 1.0, line)
            while hot < len(background.hot_pixels) and background.hot_pixels[hot] < (y + 1) * width:
                x = background.hot_pixels[hot] - y * width
                line[x] = (line[abs(x - 1)] + line[width - 1 - abs(width - 2 - x)]) / 2
                hot += 1
            _smooth_across(padded, taps, recent[y % len(recent)])
        if y >= reach:
            _smooth_down(recent, taps, y - reach, signal)
