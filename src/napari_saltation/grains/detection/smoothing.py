"""From a raw frame to its smoothed excess over the background, a row at a time so that it stays in the cache.

OpenCV would pass over the frame three times, and take half as long again: see benchmarks/libraries.py.
"""

from typing import NamedTuple

import numpy as np

from napari_saltation.core.compiled import aligned, inlined, inner
from napari_saltation.core.prefetch import prefetch
from napari_saltation.grains.detection.background import Background
from napari_saltation.grains.detection.lighting import Flicker, Mixer, grey_run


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


@inlined
def _smooth_across(padded: np.ndarray, taps: np.ndarray, recent: np.ndarray, row: int) -> None:
    reach, width = len(taps) - 1, recent.shape[1]
    last = reach + width - 1
    for step in range(1, reach + 1):
        padded[reach - step], padded[last + step] = padded[reach + step], padded[last - step]

    def beside(x: int, step: int) -> np.float32:
        return padded[np.uint64(reach + x + step)]  # numba checks signed indices for wrapping

    # The five middle taps, which for small grains are all of them, take one pass.
    centre, near, far = taps[0], taps[1], taps[2]
    for x in range(width):
        middle = centre * beside(x, 0) + near * (beside(x, -1) + beside(x, 1))
        recent[row, x] = middle + far * (beside(x, -2) + beside(x, 2))
    for step in range(3, reach + 1):
        tap = taps[step]
        for x in range(width):
            recent[row, x] += tap * (beside(x, -step) + beside(x, step))


@inner
def _slot(y: int, height: int, slots: int) -> int:
    """Where row y, mirrored at the frame's edges, is among the recent rows."""
    return (height - 1 - abs(height - 1 - abs(y))) % slots


@inlined
def _smooth_down(recent: np.ndarray, taps: np.ndarray, y: int, signal: np.ndarray) -> None:
    (height, width), slots = signal.shape, len(recent)
    a, b, c = _slot(y - 2, height, slots), _slot(y - 1, height, slots), _slot(y, height, slots)
    d, e = _slot(y + 1, height, slots), _slot(y + 2, height, slots)
    centre, near, far = taps[0], taps[1], taps[2]
    for x in range(width):
        middle = centre * recent[c, x] + near * (recent[b, x] + recent[d, x])
        signal[y, x] = middle + far * (recent[a, x] + recent[e, x])
    for step in range(3, len(taps)):
        tap, above, below = taps[step], _slot(y - step, height, slots), _slot(y + step, height, slots)
        for x in range(width):
            signal[y, x] += tap * (recent[above, x] + recent[below, x])


@inlined
def smooth_excess(
    frame: np.ndarray,
    mixer: Mixer,
    background: Background,
    flicker: Flicker,
    smoother: Smoother,
    signal: np.ndarray,
) -> None:
    """Fill `signal` from a flat frame, without its flicker and hot pixels."""
    taps, padded, recent = smoother
    (height, width), reach = signal.shape, len(taps) - 1
    line, hot = padded[reach : reach + width], 0
    mean, hot_pixels, row = background.mean.reshape(-1), background.hot_pixels, len(frame) // height
    for y in range(height + reach):
        if y < height:
            # Fetch this row of the next frame meanwhile, so that we need not wait for memory then.
            for at in range(y * row, (y + 1) * row, 64 // frame.itemsize):
                prefetch(frame, len(frame) + at)
            grey_run(frame, mixer, mean, y * width, flicker, 1.0, line)
            while hot < len(hot_pixels) and hot_pixels[hot] < (y + 1) * width:
                x = hot_pixels[hot] - y * width
                line[x] = (line[abs(x - 1)] + line[width - 1 - abs(width - 2 - x)]) / 2
                hot += 1
            _smooth_across(padded, taps, recent, y % len(recent))
        if y >= reach:
            _smooth_down(recent, taps, y - reach, signal)
