"""Which pixels of a mask belong to which grain.

Regions are two arrays: region i is `pixels[starts[i]:starts[i + 1]]`, as (y, x), and its first pixel is its peak.
"""

import numpy as np

from napari_saltation.core.compiled import inlined, inner
from napari_saltation.grains.detection.peaks import STREAKED_REACH

_FREE = 1
_NEIGHBOURS = np.array([(-1, 0), (0, -1), (0, 1), (1, 0), (1, 1), (1, -1), (-1, 1), (-1, -1)])
_FARTHEST_FADING = 6.0  # A grain's light has fallen by this many e-folds at 1.5 widths from its peak.


@inlined
def _claim(y: int, x: int, near: np.ndarray, falloff: float, farthest: float) -> bool:
    """Whether, of the near peaks (y, x, log height, is ours), one of ours sheds the most light on this pixel."""
    brightest, ours = np.float32(-np.inf), True
    for i in range(len(near)):
        down, across = np.float32(y) - near[i, 0], np.float32(x) - near[i, 1]
        fading = falloff * (down * down + across * across)
        light = near[i, 2] - fading
        # Far from every peak, a faint grain would spread along the skirts of its bright neighbours.
        ours = (near[i, 3] > 0) & (fading < farthest) if light > brightest else ours
        brightest = max(brightest, light)
    return ours


@inner
def _flood(
    signal: np.ndarray,
    mask: np.ndarray,
    pixels: np.ndarray,
    start: int,
    level: float,
    near: np.ndarray,
    falloff: float,
    farthest: float,
) -> int:
    """Grow from `pixels[start]` over free pixels above `level`. Return the end of the region."""
    height, width = signal.shape
    mask[pixels[start, 0], pixels[start, 1]] += 1
    at, end = start, start + 1
    while at < end:
        row, column = pixels[at, 0], pixels[at, 1]
        at += 1
        for way in range(8):
            if way == 4 and level > -np.inf:  # A blob may hang together by its corners; a grain's region is convex.
                break
            y = np.uint64(min(max(row + _NEIGHBOURS[way, 0], 0), height - 1))
            x = np.uint64(min(max(column + _NEIGHBOURS[way, 1], 0), width - 1))
            joins = (mask[y, x] == _FREE) & (signal[y, x] > level)
            if len(near) and joins:
                joins = _claim(y, x, near, falloff, farthest)
            # Written whether it joins or not: a branch here is mispredicted half the time.
            mask[y, x] += joins
            pixels[np.uint64(end), 0], pixels[np.uint64(end), 1] = y, x
            end += joins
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
    falloff = np.float32(4 * np.log(2) / width_px**2)
    starts, near = np.zeros(len(peaks) + 1, np.int64), np.empty((len(peaks), 4), np.float32)
    found = first = end = 0
    for peak in range(len(peaks)):
        y, x = peaks[peak, 0], peaks[peak, 1]
        if leader[peak] != peak or mask[y, x] != _FREE:
            continue
        while peaks[first, 0] < y - reach:
            first += 1
        while end < len(peaks) and peaks[end, 0] <= y + reach:
            end += 1
        rows, owners = peaks[first:end], leader[first:end]
        count = rivals = 0
        for i in range(len(rows)):
            rivals += (abs(rows[i, 1] - x) <= reach) & (owners[i] != peak) & (owners[i] >= 0)
        for i in range(len(rows) if rivals else 0):
            if abs(rows[i, 1] - x) <= reach and owners[i] >= 0:
                near[count, 0], near[count, 1] = rows[i, 0], rows[i, 1]
                near[count, 2], near[count, 3] = np.log(signal[rows[i, 0], rows[i, 1]]), owners[i] == peak
                count += 1
        start = starts[found]
        pixels[start, 0], pixels[start, 1] = y, x
        level = 0.5 * signal[y, x]
        starts[found + 1] = _flood(
            signal, mask, pixels, start, level, near[:count], falloff, _FARTHEST_FADING * stretch**2
        )
        found += 1
    return starts[: found + 1]


@inner
def blob_regions(signal: np.ndarray, mask: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Each connected blob whole, marked in `mask`. Return the starts."""
    starts, nobody, found = np.empty(signal.size + 1, np.int64), np.empty((0, 4), np.float32), 0
    starts[0] = 0
    for y in range(mask.shape[0]):
        for x in range(signal.shape[1]):
            if mask[y, x] == _FREE:
                start, found = starts[found], found + 1
                pixels[start, 0], pixels[start, 1] = y, x
                starts[found] = _flood(signal, mask, pixels, start, -np.inf, nobody, np.float32(0), 0.0)
                for i in range(start, starts[found]):
                    if signal[pixels[i, 0], pixels[i, 1]] > signal[pixels[start, 0], pixels[start, 1]]:
                        for axis in range(2):
                            pixels[i, axis], pixels[start, axis] = pixels[start, axis], pixels[i, axis]
    return starts[: found + 1]
