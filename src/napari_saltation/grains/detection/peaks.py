"""Find the peaks and shoulders within a mask, and group them so that a streak counts once."""

import numpy as np

from napari_saltation.core.compiled import compiled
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


@compiled
def negative_laplacian(signal: np.ndarray, y: int, x: int) -> float:
    """It peaks on a grain even when that is only a shoulder of a brighter one."""
    row, column, one = np.uint64(y), np.uint64(x), np.uint64(1)  # numba checks signed indices for wrapping
    around = (
        signal[row - one, column] + signal[row + one, column] + signal[row, column - one] + signal[row, column + one]
    )
    return np.float32(4) * signal[row, column] - around


@compiled
def _uncertainty(signal: np.ndarray, noise: np.ndarray, y: int, x: int) -> float:
    return noise[y, x] + _ROUGHNESS * signal[y, x]


@compiled
def _laplacian_noise(signal: np.ndarray, noise: np.ndarray, y: int, x: int, smoothing: float) -> float:
    return 1.2 / smoothing**2 * _uncertainty(signal, noise, y, x)


@compiled
def _is_summit(signal: np.ndarray, y: int, x: int) -> bool:
    before = max(max(signal[y - 1, x - 1], signal[y - 1, x]), max(signal[y - 1, x + 1], signal[y, x - 1]))
    after = max(max(signal[y + 1, x - 1], signal[y + 1, x]), max(signal[y + 1, x + 1], signal[y, x + 1]))
    return (signal[y, x] >= before) & (signal[y, x] > after)


@compiled
def _is_laplacian_peak(signal: np.ndarray, y: int, x: int) -> bool:
    if not (2 <= y < signal.shape[0] - 2 and 2 <= x < signal.shape[1] - 2):
        return False
    sharp = negative_laplacian(signal, y, x)
    if (negative_laplacian(signal, y, x + 1) >= sharp) | (negative_laplacian(signal, y, x - 1) > sharp):
        return False
    before = max(
        negative_laplacian(signal, y - 1, x - 1),
        negative_laplacian(signal, y - 1, x),
        negative_laplacian(signal, y - 1, x + 1),
    )
    after = max(
        negative_laplacian(signal, y + 1, x - 1),
        negative_laplacian(signal, y + 1, x),
        negative_laplacian(signal, y + 1, x + 1),
    )
    return (sharp >= before) & (sharp > after)


@compiled
def _mark_possible_peaks(signal: np.ndarray, width: int, marks: np.ndarray) -> None:
    """Mark the pixels of the flat signal that could be a summit, or are sharper than those above and below."""
    far_above, far_below, out = signal, signal[4 * width :], marks[2 * width :]
    above, line, below = signal[width - 1 :], signal[2 * width - 1 :], signal[3 * width - 1 :]
    five = np.float32(5)
    for i in range(len(far_below)):
        here, sides = line[i + 1], line[i] + line[i + 2]
        summit = (here >= max(line[i], above[i + 1])) & (here >= max(line[i + 2], below[i + 1]))
        # These are differences between two Laplacians, written out.
        up = five * (here - above[i + 1]) - sides - below[i + 1] + above[i] + above[i + 2] + far_above[i]
        down = five * (here - below[i + 1]) - sides - above[i + 1] + below[i] + below[i + 2] + far_below[i]
        out[i] = summit | ((min(up, down) >= 0) & (here + here > sides))


@compiled
def find_peaks(
    signal: np.ndarray, noise: np.ndarray, mask: np.ndarray, least_snr: float, smoothing: float, peaks: np.ndarray
) -> int:
    """Fill `peaks` with (y, x, is it sharp) in raster order, until it is full. Return how many."""
    (height, width), count = signal.shape, 0
    words, columns = np.zeros(width // 8 + 1, np.uint64), np.empty(width + 8, np.int64)
    marks, possible_peaks = words.view(np.uint8), np.empty(signal.shape, np.uint8)
    _mark_possible_peaks(signal.reshape(-1), width, possible_peaks.reshape(-1))
    for y in range(1, height - 1):
        inside, chosen, listed = mask[y], possible_peaks[y] if 1 < y < height - 2 else mask[y], 0
        for x in range(width):
            marks[x] = inside[x] & chosen[x]
        marks[0] = marks[width - 1] = 0
        for word in range(len(words)):
            if words[word]:
                for x in range(8 * word, 8 * word + 8):
                    columns[listed] = x
                    listed += marks[x]
        for i in range(listed):
            x = columns[i]
            if signal[y, x] > least_snr * noise[y, x] and count < len(peaks):
                least = _SHOULDER_SIGMAS * _laplacian_noise(signal, noise, y, x, smoothing)
                sharp = negative_laplacian(signal, y, x) > least and _is_laplacian_peak(signal, y, x)
                peaks[count, 0], peaks[count, 1], peaks[count, 2] = y, x, sharp
                count += sharp or _is_summit(signal, y, x)
    return count


@compiled
def _doubled(pairs: np.ndarray) -> np.ndarray:
    larger = np.empty((2 * len(pairs), 2), np.int64)
    for i in range(len(pairs)):
        larger[i, 0], larger[i, 1] = pairs[i, 0], pairs[i, 1]
    return larger


@compiled
def _joined_pairs(signal: np.ndarray, peaks: np.ndarray, reach: float) -> np.ndarray:
    """(N, 2) of the peaks, earlier and later, within `reach` along both axes and with light halfway between them."""
    columns, pairs, count, end = peaks[:, 1].copy(), np.empty((4 * len(peaks) + 1, 2), np.int64), 0, 0
    for first in range(len(peaks)):
        while end < len(peaks) and peaks[end, 0] - peaks[first, 0] <= reach:
            end += 1
        if count + end - first > len(pairs):
            pairs = _doubled(pairs)
        later, y, x, limit, start = columns[first + 1 : end], peaks[first, 0], columns[first], int(reach), count
        for i in range(len(later)):
            pairs[np.uint64(count), 1] = first + 1 + i
            count += abs(later[i] - x) <= limit
        close, count = pairs[start:count, 1], start
        for second in close:
            lower = min(signal[y, x], signal[peaks[second, 0], peaks[second, 1]])
            pairs[count, 0], pairs[count, 1] = first, second
            count += signal[(y + peaks[second, 0]) >> 1, (x + peaks[second, 1]) >> 1] > np.float32(0.25) * lower
    return pairs[:count]


@compiled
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


@compiled
def _one_grain(
    signal: np.ndarray,
    noise: np.ndarray,
    raw: np.ndarray,
    high: np.ndarray,
    low: np.ndarray,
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


@compiled
def _has_waist(signal: np.ndarray, noise: np.ndarray, y: int, x: int, down: int, across: int, smoothing: float) -> bool:
    """Two like grains too close to leave a dip are still much sharper than the point between them."""
    ends = min(negative_laplacian(signal, y, x), negative_laplacian(signal, y + down, x + across))
    top, left = y + down // 2, x + across // 2
    bottom, right = top + down % 2, left + across % 2
    middle = negative_laplacian(signal, top, left) + negative_laplacian(signal, bottom, right)
    middle += negative_laplacian(signal, top, right) + negative_laplacian(signal, bottom, left)
    return middle / 4 < _WAIST * ends - _WAIST_SIGMAS * _laplacian_noise(signal, noise, y, x, smoothing)


@compiled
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
    pairs, leader = _joined_pairs(signal, peaks, reach), np.arange(len(peaks))
    for pair in range(len(pairs)):
        first, second = pairs[pair, 0], pairs[pair, 1]
        # Two close grains add up to a blunt summit between them, which belongs to neither.
        if (peaks[first, 2] != peaks[second, 2]) & (_apart(peaks, first, second) <= (_BLEND_GRAINS * width_px) ** 2):
            leader[first if peaks[second, 2] else second] = -1
    for pair in range(len(pairs)):
        high, low = pairs[pair, 0], pairs[pair, 1]
        if signal[peaks[low, 0], peaks[low, 1]] > signal[peaks[high, 0], peaks[high, 1]]:
            high, low = low, high
        # Each peak joins only its nearest match, so that a faint one cannot bridge two grains.
        nearest = leader[low] == low or _apart(peaks, low, high) < _apart(peaks, low, leader[low])
        asked = nearest and min(leader[high], leader[low]) >= 0
        if asked and _one_grain(signal, noise, raw, peaks[high], peaks[low], width_px, smoothing, streaked):
            leader[low] = high
    for peak in range(len(peaks)):
        while leader[peak] >= 0 and leader[leader[peak]] != leader[peak]:
            leader[peak] = leader[leader[peak]]
    return leader


@compiled
def _apart(peaks: np.ndarray, first: int, second: int) -> int:
    return (peaks[first, 0] - peaks[second, 0]) ** 2 + (peaks[first, 1] - peaks[second, 1]) ** 2
