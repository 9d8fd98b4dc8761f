"""From a raw frame to its smoothed excess over the background, a row at a time so that it stays in the cache."""

import numpy as np

from napari_saltation.compiled import compiled, inner
from napari_saltation.grains.detection.background import Background
from napari_saltation.grains.detection.lighting import Flicker, fit_flicker, remove_flicker, to_grey


def gaussian_taps(sigma: float, most: int) -> np.ndarray:
    """The weights from the centre outward, `most` px at the farthest."""
    taps = np.exp(-0.5 * (np.arange(min(round(2.2 * sigma), most) + 1) / sigma) ** 2)
    return (taps / (2 * taps.sum() - 1)).astype(np.float32)


@inner
def _start(out: np.ndarray, taps: np.ndarray, lines: tuple[np.ndarray, ...]) -> None:
    """The five middle taps, which for small grains are all of them, in one pass."""
    (a, b, c, d, e), centre, near, far = lines, taps[0], taps[1], taps[2]
    for x in range(len(out)):
        out[x] = centre * c[x] + near * (b[x] + d[x]) + far * (a[x] + e[x])


@inner
def _add(out: np.ndarray, tap: float, before: np.ndarray, after: np.ndarray) -> None:
    for x in range(len(out)):
        out[x] += tap * (before[x] + after[x])


@inner
def _smooth_across(padded: np.ndarray, taps: np.ndarray, out: np.ndarray) -> None:
    reach = len(taps) - 1
    last = reach + len(out) - 1
    for step in range(1, reach + 1):
        padded[reach - step], padded[last + step] = padded[reach + step], padded[last - step]
    first = padded[reach - 2 :]
    _start(out, taps, (first, first[1:], first[2:], first[3:], first[4:]))
    for step in range(3, reach + 1):
        _add(out, taps[step], padded[reach - step :], padded[reach + step :])


@inner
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
    frame: np.ndarray, weights: np.ndarray, background: Background, taps: np.ndarray, signal: np.ndarray
) -> None:
    """Fill `signal` from a flat frame, without its flicker and hot pixels."""
    flicker = fit_flicker(frame, weights, background.mean.reshape(-1))
    reach, width = len(taps) - 1, signal.shape[1]
    padded, recent = np.empty(width + 2 * reach, np.float32), np.empty((2 * reach + 1, width), np.float32)
    _smooth_rows(frame, weights, background, flicker, taps, padded, recent, signal)


@inner
def _smooth_rows(
    frame: np.ndarray,
    weights: np.ndarray,
    background: Background,
    flicker: Flicker,
    taps: np.ndarray,
    padded: np.ndarray,
    recent: np.ndarray,
    signal: np.ndarray,
) -> None:
    (height, width), reach = signal.shape, len(taps) - 1
    line, hot = padded[reach : reach + width], 0
    for y in range(height + reach):
        if y < height:
            to_grey(frame[y * width * len(weights) :], weights, line)
            remove_flicker(line, background.mean[y], flicker, 1.0)
            while hot < len(background.hot_pixels) and background.hot_pixels[hot] < (y + 1) * width:
                x = background.hot_pixels[hot] - y * width
                line[x] = (line[abs(x - 1)] + line[width - 1 - abs(width - 2 - x)]) / 2
                hot += 1
            _smooth_across(padded, taps, recent[y % len(recent)])
        if y >= reach:
            _smooth_down(recent, taps, y - reach, signal)
