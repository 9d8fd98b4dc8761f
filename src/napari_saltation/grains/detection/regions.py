"""Which pixels of a mask belong to which grain.

Regions are two arrays: region i is `pixels[starts[i]:starts[i + 1]]`, as (y, x), and its first pixel is its peak.
"""

import numpy as np

from napari_saltation.core.compiled import inlined, inner
from napari_saltation.grains.detection.peaks import STREAKED_REACH

_FREE = 1
_HALF_LIGHT_FADING = 4 * np.log(2)  # A Gaussian of unit width has half its light at half a unit.
_FARTHEST_FADING = 6.0  # A grain's light has fallen by this many e-folds at 1.5 widths from its peak.


@inlined
def _claim(y: int, x: int, near: np.ndarray, count: int, falloff: float, farthest: float) -> bool:
    """Whether, of the near peaks (y, x, log height, is ours), one of ours sheds the most light on this pixel."""
    brightest, ours = np.float32(-np.inf), True
    for i in range(count):
        down, across = np.float32(y) - near[i, 0], np.float32(x) - near[i, 1]
        fading = falloff * (down * down + across * across)
        light = near[i, 2] - fading
        # Far from every peak, a faint grain would spread along the skirts of its bright neighbours.
        own = (near[i, 3] > 0) & (fading < farthest)
        ours, brightest = (own, light) if light > brightest else (ours, brightest)
    return ours


@inner
def _is_free(signal: np.ndarray, mask: np.ndarray, y: int, x: int, level: float) -> bool:
    row, column = np.uint64(y), np.uint64(x)  # numba checks signed indices for wrapping
    return (mask[row, column] == _FREE) & (signal[row, column] > level)


@inner
def _add(mask: np.ndarray, pixels: np.ndarray, end: int, y: int, x: int, joins: bool) -> int:
    """Return the region's new end. It writes whether the pixel joins or not: a branch would often be mispredicted."""
    mask[np.uint64(y), np.uint64(x)] += joins
    pixels[np.uint64(end), 0], pixels[np.uint64(end), 1] = y, x
    return end + joins


@inlined
def _flood(
    signal: np.ndarray,
    mask: np.ndarray,
    pixels: np.ndarray,
    start: int,
    near: np.ndarray,
    count: int,
    falloff: float,
    farthest: float,
) -> int:
    """Grow from the peak at `pixels[start]` over the free pixels above half of it. Return the end of the region."""
    height, width = signal.shape
    y, x = pixels[start, 0], pixels[start, 1]
    level, at, end = np.float32(0.5) * signal[y, x], start, start + 1
    mask[y, x] += 1
    while at < end:
        y, x = pixels[np.uint64(at), 0], pixels[np.uint64(at), 1]
        if at > start and not _claim(y, x, near, count, falloff, farthest):
            end -= 1
            mask[y, x], pixels[at, 0], pixels[at, 1] = _FREE, pixels[end, 0], pixels[end, 1]
            continue
        up, down, left, right = y - (y > 0), y + (y < height - 1), x - (x > 0), x + (x < width - 1)
        # All four are read before any is written, so that they do not wait for each other.
        north, south = _is_free(signal, mask, up, x, level), _is_free(signal, mask, down, x, level)
        west, east = _is_free(signal, mask, y, left, level), _is_free(signal, mask, y, right, level)
        end = _add(mask, pixels, _add(mask, pixels, end, up, x, north), y, left, west)
        end = _add(mask, pixels, _add(mask, pixels, end, y, right, east), down, x, south)
        at += 1
    return end


@inner
def grain_regions(
    signal: np.ndarray,
    mask: np.ndarray,
    peaks: np.ndarray,
    leader: np.ndarray,
    width_px: float,
    streaked: bool,
    pixels: np.ndarray,
) -> np.ndarray:
    """Each grain's pixels above half its peak, marked in `mask`. Return the starts."""
    stretch = STREAKED_REACH if streaked else 1.0
    reach = int(2.5 * width_px * stretch)
    falloff, farthest = np.float32(_HALF_LIGHT_FADING / (width_px * width_px)), _FARTHEST_FADING * stretch * stretch
    starts, near = np.empty(len(peaks) + 1, np.int64), np.empty((len(peaks) + 1, 4), np.float32)
    starts[0] = found = first = end = 0
    for peak in range(len(peaks)):
        y, x = peaks[peak, 0], peaks[peak, 1]
        if leader[peak] != peak or mask[y, x] != _FREE:
            continue
        while peaks[first, 0] < y - reach:
            first += 1
        while end < len(peaks) and peaks[end, 0] <= y + reach:
            end += 1
        count = rivals = 0
        for i in range(np.uint64(first), np.uint64(end)):
            near[count, 0], near[count, 1], near[count, 3] = peaks[i, 0], peaks[i, 1], leader[i] == peak
            close = (abs(peaks[i, 1] - x) <= reach) & (leader[i] >= 0)
            count, rivals = count + close, rivals + (close & (leader[i] != peak))
        count = count if rivals else 0
        for i in range(count):
            near[i, 2] = np.log(signal[int(near[i, 0]), int(near[i, 1])])
        start = starts[found]
        pixels[start, 0], pixels[start, 1] = y, x
        starts[found + 1] = _flood(signal, mask, pixels, start, near, count, falloff, farthest)
        found += 1
    return starts[: found + 1]


@inner
def blob_regions(signal: np.ndarray, mask: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Each connected blob whole, marked in `mask`. Return the starts."""
    (height, width), starts, found, end = signal.shape, np.empty(signal.size + 1, np.int64), 0, 0
    starts[0] = 0
    for top, left in np.ndindex(height, width):
        if mask[top, left] != _FREE:
            continue
        at = start = end
        end = _add(mask, pixels, end, top, left, mask[top, left] == _FREE)
        while at < end:
            y, x = pixels[at, 0], pixels[at, 1]
            peak = pixels[start, 0], pixels[start, 1]
            if signal[y, x] > signal[peak]:
                (pixels[at, 0], pixels[at, 1]), pixels[start, 0], pixels[start, 1] = peak, y, x
            for row in range(max(y - 1, 0), min(y + 2, height)):  # A blob may hang together by its corners.
                for column in range(max(x - 1, 0), min(x + 2, width)):
                    end = _add(mask, pixels, end, row, column, mask[row, column] == _FREE)
            at += 1
        found += 1
        starts[found] = end
    return starts[: found + 1]
