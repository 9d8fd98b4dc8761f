"""Find the peaks and shoulders within a mask, and group them so that a streak counts once."""

import numpy as np

from napari_saltation.core.compiled import inlined, inner
from napari_saltation.core.imaging import value_at

_ROUGHNESS = 0.012  # Shot noise and a grain's uneven face add this share of its brightness to the noise.
_SHOULDER_SIGMAS = 2.7  # A peak of the Laplacian must stand this far above that noise.
_DIP_SIGMAS = 2.9  # A dip this deep between two peaks makes them two grains.
_PLATEAU = 0.8  # The ends of a streak stand at least this share as high as its middle.
_STREAK_UNEVENNESS = 0.18  # Shot noise and spin vary a streak's brightness by this share.
_WAIST, _WAIST_SIGMAS = 0.87, 3.3  # Its middle has at least this share of its ends' Laplacian, less so much noise.
# These distances are in grain widths.
_UNRESOLVED_GRAINS = 0.6  # Closer peaks are always one grain.
_BLEND_GRAINS = 0.7  # A blunt summit this near a sharp one is the sum of two grains.
_LONGEST_WAIST_GRAINS = 1.5  # Two grains that are further apart leave a dip, so there is no need to seek a waist.
_SHORTEST_STREAK_GRAINS = 1.2  # Two grains that are further apart leave a deeper dip than a streak has.
_LONGEST_STREAK_GRAINS = 6.5
STREAKED_REACH = 2.5
"""How many times further a grain's peaks are sought, in a movie of long streaks."""

_BITS = 1 << np.arange(8, dtype=np.int32)
_LOWEST_BIT = np.array([(bits & -bits).bit_length() - 1 for bits in range(256)])


@inner
def negative_laplacian(signal: np.ndarray, y: int, x: int) -> float:
    """It peaks on a grain even when that is only a shoulder of a brighter one."""
    row, column, one = np.uint64(y), np.uint64(x), np.uint64(1)  # numba checks signed indices for wrapping
    around = (
        signal[row - one, column] + signal[row + one, column] + signal[row, column - one] + signal[row, column + one]
    )
    return np.float32(4) * signal[row, column] - around


@inner
def _uncertainty(signal: np.ndarray, noise: np.ndarray, y: int, x: int) -> float:
    return noise[y, x] + _ROUGHNESS * signal[y, x]


@inner
def _laplacian_noise(signal: np.ndarray, noise: np.ndarray, y: int, x: int, smoothing: float) -> float:
    return 1.2 / (smoothing * smoothing) * _uncertainty(signal, noise, y, x)


@inlined
def _is_summit(signal: np.ndarray, y: int, x: int) -> bool:
    before, after = signal[y, x - 1], signal[y, x + 1]
    for column in range(x - 1, x + 2):
        before, after = max(before, signal[y - 1, column]), max(after, signal[y + 1, column])
    return (signal[y, x] >= before) & (signal[y, x] > after)


@inlined
def _is_laplacian_peak(signal: np.ndarray, y: int, x: int) -> bool:
    if not (2 <= y < signal.shape[0] - 2 and 2 <= x < signal.shape[1] - 2):
        return False
    sharp = negative_laplacian(signal, y, x)
    before, after = negative_laplacian(signal, y, x - 1), negative_laplacian(signal, y, x + 1)
    if (after >= sharp) | (before > sharp):
        return False
    for step in range(-1, 2):
        before = max(before, negative_laplacian(signal, y - 1, x + step))
        after = max(after, negative_laplacian(signal, y + 1, x + step))
    return (sharp >= before) & (sharp > after)


@inlined
def _possible_peaks(signal: np.ndarray, width: int, first: int, count: int) -> np.int32:
    """A bit for each of a few flat pixels that could be a summit, or is sharper than those above and below."""
    row, one, five, bits = np.uint64(width), np.uint64(1), np.float32(5), np.int32(0)
    for i in range(count):  # This fills a vector unit.
        at = np.uint64(first + i)
        top, bottom = at - row, at + row
        here, above, below, left, right = signal[at], signal[top], signal[bottom], signal[at - one], signal[at + one]
        summit, sides = (here >= left) & (here >= right) & (here >= above) & (here >= below), left + right
        # These are differences between two Laplacians, written out.
        up = five * (here - above) - sides - below + signal[top - one] + signal[top + one] + signal[top - row]
        down = five * (here - below) - sides - above + signal[bottom - one] + signal[bottom + one]
        possible = summit | ((up >= 0) & (down + signal[bottom + row] >= 0) & (here + here > sides))
        bits = np.int32(bits | (np.int32(possible) * _BITS[i]))
    return bits


@inner
def find_peaks(
    signal: np.ndarray,
    noise: np.ndarray,
    mask: np.ndarray,
    words: np.ndarray,
    least_snr: float,
    smoothing: float,
    peaks: np.ndarray,
) -> int:
    """Fill `peaks` with (y, x, is it sharp) in raster order, until it is full. Return how many.

    `words` is the mask seen eight pixels at a time.
    """
    (height, width), count = signal.shape, 0
    flat, listed, kept = signal.reshape(-1), 0, 0
    runs = np.empty((words.size + 1, 3), np.int32)  # Each has a row, a first column and its bits.
    # The first two loops write every entry and count only some, since branches here would be mispredicted.
    for y in range(1, height - 1):
        for word in range((width + 7) // 8):
            runs[np.uint64(listed), 0], runs[np.uint64(listed), 1] = y, 8 * word
            listed += words[y, word] != 0
    for run in range(listed):
        y, left, bits = runs[run, 0], runs[run, 1], 255
        if 1 < y < height - 2:
            inside = min(left, width - 8)
            bits = _possible_peaks(flat, width, y * width + inside, words.itemsize) >> (left - inside)
        runs[np.uint64(kept), 0], runs[np.uint64(kept), 1], runs[np.uint64(kept), 2] = y, left, bits
        kept += bits != 0
    for run in range(kept):
        y, left, bits = int(runs[run, 0]), runs[run, 1], runs[run, 2]
        while bits:
            x, bits = left + _LOWEST_BIT[np.uint8(bits)], bits & (bits - 1)
            if 0 < x < width - 1 and mask[y, x] and signal[y, x] > least_snr * noise[y, x] and count < len(peaks):
                least = _SHOULDER_SIGMAS * _laplacian_noise(signal, noise, y, x, smoothing)
                sharp = negative_laplacian(signal, y, x) > least and _is_laplacian_peak(signal, y, x)
                peaks[count, 0], peaks[count, 1], peaks[count, 2] = y, x, sharp
                count += sharp or _is_summit(signal, y, x)
    return count


@inlined
def _doubled(pairs: np.ndarray) -> np.ndarray:
    larger = np.empty((2 * len(pairs), 2), np.int64)
    for i in range(len(pairs)):
        larger[i, 0], larger[i, 1] = pairs[i, 0], pairs[i, 1]
    return larger


@inlined
def _joined_pairs(signal: np.ndarray, peaks: np.ndarray, reach: float) -> np.ndarray:
    """(N, 2) of the peaks, earlier and later, within `reach` along both axes and with light halfway between them."""
    pairs, count, end = np.empty((4 * len(peaks) + 1, 2), np.int64), 0, 0
    for first in range(len(peaks)):
        while end < len(peaks) and peaks[end, 0] - peaks[first, 0] <= reach:
            end += 1
        if count + end - first > len(pairs):
            pairs = _doubled(pairs)
        y, x, limit, start = peaks[first, 0], peaks[first, 1], int(reach), count
        for second in range(first + 1, end):
            pairs[np.uint64(count), 1] = second
            count += abs(peaks[np.uint64(second), 1] - x) <= limit
        close, count = count, start
        for pair in range(start, close):
            second = pairs[pair, 1]
            lower = min(signal[y, x], signal[peaks[second, 0], peaks[second, 1]])
            pairs[count, 0], pairs[count, 1] = first, second
            count += signal[(y + peaks[second, 0]) >> 1, (x + peaks[second, 1]) >> 1] > np.float32(0.25) * lower
    return pairs[:count]


@inlined
def _is_clipped(raw: np.ndarray, y: int, x: int) -> bool:
    """Only a saturated sensor gives a pixel and its neighbours the very same value."""
    level = raw[y, x]
    return (
        np.int64(raw[y - 1, x] == level)
        + (raw[y + 1, x] == level)
        + (raw[y, x - 1] == level)
        + (raw[y, x + 1] == level)
        > 1
    )


@inlined
def _one_grain(
    signal: np.ndarray,
    noise: np.ndarray,
    raw: np.ndarray,
    high: tuple[int, int],
    low: tuple[int, int],
    width_px: float,
    smoothing: float,
    streaked: bool,
) -> bool:
    """Whether the lower peak is part of the higher one's grain."""
    y, x, down, across = low[0], low[1], high[0] - low[0], high[1] - low[1]
    distance = np.sqrt(down * down + across * across)
    if distance < _UNRESOLVED_GRAINS * width_px:
        return True
    level, slack = signal[y, x], _DIP_SIGMAS * _uncertainty(signal, noise, y, x)
    if long := streaked and distance > _SHORTEST_STREAK_GRAINS * width_px:
        slack = max(slack, _STREAK_UNEVENNESS * level)
    plateau = level >= _PLATEAU * signal[high[0], high[1]] - slack
    if not plateau and level < 0.5 * signal[high[0], high[1]]:
        return False
    steps = int(distance) + 1
    for step in range(1, steps):
        if value_at(signal, y + down * step / steps, x + across * step / steps) < max(level - slack, 0.5 * level):
            return False
    if _is_clipped(raw, y + down // 2, x + across // 2):  # a flat top is sharpest round its rim
        return True
    return plateau and (
        long
        or distance > _LONGEST_WAIST_GRAINS * width_px
        or not _has_waist(signal, noise, y, x, down, across, smoothing)
    )


@inlined
def _has_waist(signal: np.ndarray, noise: np.ndarray, y: int, x: int, down: int, across: int, smoothing: float) -> bool:
    """Two like grains too close to leave a dip are still much sharper than the point between them."""
    ends = min(negative_laplacian(signal, y, x), negative_laplacian(signal, y + down, x + across))
    top, left = y + down // 2, x + across // 2
    bottom, right = top + down % 2, left + across % 2
    middle = negative_laplacian(signal, top, left) + negative_laplacian(signal, bottom, right)
    middle += negative_laplacian(signal, top, right) + negative_laplacian(signal, bottom, left)
    return middle / 4 < _WAIST * ends - _WAIST_SIGMAS * _laplacian_noise(signal, noise, y, x, smoothing)


@inner
def group_peaks(
    signal: np.ndarray,
    noise: np.ndarray,
    raw: np.ndarray,
    peaks: np.ndarray,
    width_px: float,
    smoothing: float,
    streaked: bool,
) -> np.ndarray:
    """For each peak, the highest peak of its grain, or −1 if it has no grain. `raw` is the frame's main channel."""
    reach = _LONGEST_STREAK_GRAINS * width_px * (STREAKED_REACH if streaked else 1.0)
    blend = _BLEND_GRAINS * width_px
    pairs, leader = _joined_pairs(signal, peaks, reach), np.empty(len(peaks), np.int64)
    for peak in range(len(peaks)):
        leader[peak] = peak
    for pair in range(len(pairs)):
        first, second = pairs[pair, 0], pairs[pair, 1]
        # Two close grains add up to a blunt summit between them, which belongs to neither.
        if (peaks[first, 2] != peaks[second, 2]) & (_apart(peaks, first, second) <= blend * blend):
            leader[first if peaks[second, 2] else second] = -1
    for pair in range(len(pairs)):
        high, low = pairs[pair, 0], pairs[pair, 1]
        if signal[peaks[low, 0], peaks[low, 1]] > signal[peaks[high, 0], peaks[high, 1]]:
            high, low = low, high
        # Each peak joins only its nearest match, so that a faint one cannot bridge two grains.
        nearest = leader[low] == low or _apart(peaks, low, high) < _apart(peaks, low, leader[low])
        asked = nearest and min(leader[high], leader[low]) >= 0
        higher, lower = (peaks[high, 0], peaks[high, 1]), (peaks[low, 0], peaks[low, 1])
        if asked and _one_grain(signal, noise, raw, higher, lower, width_px, smoothing, streaked):
            leader[low] = high
    for peak in range(len(peaks)):
        while leader[peak] >= 0 and leader[leader[peak]] != leader[peak]:
            leader[peak] = leader[leader[peak]]
    return leader


@inner
def _apart(peaks: np.ndarray, first: int, second: int) -> int:
    down, across = peaks[first, 0] - peaks[second, 0], peaks[first, 1] - peaks[second, 1]
    return down * down + across * across
