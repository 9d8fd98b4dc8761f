"""Where the grains of a mask are: its peaks and shoulders, grouped so that a streak counts once."""

import numpy as np

from napari_saltation.compiled import compiled, inner

# A grain's own grain: shot noise and an uneven face, as a share of its brightness.
_ROUGHNESS = 0.012
_SHOULDER_SIGMAS = 2.7
_DIP_SIGMAS = 2.9
# The ends of a streak stand at least this share as high as its middle.
_PLATEAU = 0.8
# And its middle is at least this share as sharp as its ends.
_WAIST = 0.87
_WAIST_SIGMAS = 3.3


@inner
def sharpness(signal: np.ndarray, y: int, x: int) -> float:
    """Minus the Laplacian. It peaks on a grain even when that is only a shoulder of a brighter one."""
    row, column, one = np.uint64(y), np.uint64(x), np.uint64(1)  # numba checks signed indices for wrapping
    around = signal[row - one, column] + signal[row + one, column] + signal[row, column - one] + signal[row, column + one]
    return np.float32(4) * signal[row, column] - around


@inner
def _uncertainty(signal: np.ndarray, noise: np.ndarray, y: int, x: int) -> float:
    return noise[y, x] + _ROUGHNESS * signal[y, x]


@inner
def _sharpness_noise(signal: np.ndarray, noise: np.ndarray, y: int, x: int, smoothing: float) -> float:
    return 1.2 / smoothing**2 * _uncertainty(signal, noise, y, x)


@inner
def _is_summit(signal: np.ndarray, y: int, x: int) -> bool:
    before = max(max(signal[y - 1, x - 1], signal[y - 1, x]), max(signal[y - 1, x + 1], signal[y, x - 1]))
    after = max(max(signal[y + 1, x - 1], signal[y + 1, x]), max(signal[y + 1, x + 1], signal[y, x + 1]))
    return (signal[y, x] >= before) & (signal[y, x] > after)


@inner
def _is_sharpest(signal: np.ndarray, y: int, x: int) -> bool:
    if not (2 <= y < signal.shape[0] - 2 and 2 <= x < signal.shape[1] - 2):
        return False
    sharp = sharpness(signal, y, x)
    if (sharpness(signal, y, x + 1) >= sharp) | (sharpness(signal, y, x - 1) > sharp):
        return False
    before = max(sharpness(signal, y - 1, x - 1), sharpness(signal, y - 1, x), sharpness(signal, y - 1, x + 1))
    after = max(sharpness(signal, y + 1, x - 1), sharpness(signal, y + 1, x), sharpness(signal, y + 1, x + 1))
    return (sharp >= before) & (sharp > after)


@inner
def _mark_hopeful(signal: np.ndarray, mask: np.ndarray, y: int, marks: np.ndarray) -> None:
    """A quick pass over a row for the few pixels that could be a summit, or sharper than those above and below."""
    far_above, above, line = signal[abs(y - 2)], signal[y - 1], signal[y]
    below, far_below, inside = signal[y + 1], signal[min(y + 2, len(signal) - 1)], mask[y]
    five = np.float32(5)
    for x in range(len(line) - 2):
        here, sides = line[x + 1], line[x] + line[x + 2]
        summit = (here >= max(line[x], above[x + 1])) & (here >= max(line[x + 2], below[x + 1]))
        # The difference of two sharpnesses, written out.
        up = five * (here - above[x + 1]) - sides - below[x + 1] + above[x] + above[x + 2] + far_above[x + 1]
        down = five * (here - below[x + 1]) - sides - above[x + 1] + below[x] + below[x + 2] + far_below[x + 1]
        marks[x] = inside[x + 1] & (summit | ((min(up, down) >= 0) & (here + here > sides)))


@compiled
def find_peaks(
    signal: np.ndarray, noise: np.ndarray, mask: np.ndarray, least_snr: float, smoothing: float, peaks: np.ndarray
) -> int:
    """Fill `peaks` with (y, x, is it sharp) in raster order, until it is full. Return how many."""
    height, width = signal.shape
    words, columns = np.zeros(width // 8 + 1, np.uint64), np.empty(width + 8, np.int64)
    marks, count = words.view(np.uint8), 0
    for y in range(1, height - 1):
        _mark_hopeful(signal, mask, y, marks)
        hopeful = 0
        for word in range(len(words)):
            if words[word]:
                for x in range(8 * word, 8 * word + 8):
                    columns[hopeful] = x + 1
                    hopeful += marks[x]
        for i in range(hopeful):
            x = columns[i]
            if signal[y, x] > least_snr * noise[y, x] and count < len(peaks):
                least = _SHOULDER_SIGMAS * _sharpness_noise(signal, noise, y, x, smoothing)
                sharp = (sharpness(signal, y, x) > least) & _is_sharpest(signal, y, x)
                peaks[count, 0], peaks[count, 1], peaks[count, 2] = y, x, sharp
                count += sharp | _is_summit(signal, y, x)
    return count


@compiled
def drop_blunt_summits(peaks: np.ndarray, width_px: float) -> int:
    """Two close grains add up to a summit between them, which is neither's. Return how many peaks are left."""
    reach = 0.7 * width_px
    blunt = np.zeros(len(peaks), np.bool_)
    for first in range(len(peaks)):
        for second in range(first + 1, len(peaks)):
            if peaks[second, 0] - peaks[first, 0] > reach:
                break
            if peaks[first, 2] != peaks[second, 2] and _apart(peaks, first, second) <= reach**2:
                blunt[first if peaks[second, 2] else second] = True
    count = 0
    for peak in range(len(peaks)):
        for column in range(3):
            peaks[count, column] = peaks[peak, column]
        count += not blunt[peak]
    return count


@inner
def sample(image: np.ndarray, y: float, x: float) -> float:
    """The image between its pixels."""
    top, left = min(int(y), image.shape[0] - 2), min(int(x), image.shape[1] - 2)
    upper = image[top, left] + (x - left) * (image[top, left + 1] - image[top, left])
    lower = image[top + 1, left] + (x - left) * (image[top + 1, left + 1] - image[top + 1, left])
    return upper + (y - top) * (lower - upper)


@inner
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


@inner
def _one_grain(
    signal: np.ndarray,
    noise: np.ndarray,
    raw: np.ndarray,
    high: np.ndarray,
    low: np.ndarray,
    width_px: float,
    smoothing: float,
) -> bool:
    """Whether the lower peak is part of the higher one's grain."""
    y, x, down, across = low[0], low[1], high[0] - low[0], high[1] - low[1]
    distance = np.sqrt(down * down + across * across)
    if distance < 0.6 * width_px:
        return True
    level, slack = signal[y, x], _DIP_SIGMAS * _uncertainty(signal, noise, y, x)
    plateau = level >= _PLATEAU * signal[high[0], high[1]] - slack
    if not plateau and level < 0.5 * signal[high[0], high[1]]:
        return False
    steps = int(distance) + 1
    for step in range(1, steps):
        if sample(signal, y + down * step / steps, x + across * step / steps) < max(level - slack, 0.5 * level):
            return False
    if _is_clipped(raw, y + down // 2, x + across // 2):  # a flat top is sharpest round its rim
        return True
    return plateau and (distance > 1.5 * width_px or not _has_waist(signal, noise, y, x, down, across, smoothing))


@inner
def _has_waist(signal: np.ndarray, noise: np.ndarray, y: int, x: int, down: int, across: int, smoothing: float) -> bool:
    """Two like grains too close to leave a dip are still much sharper than the point between them."""
    ends = min(sharpness(signal, y, x), sharpness(signal, y + down, x + across))
    top, left = y + down // 2, x + across // 2
    bottom, right = top + down % 2, left + across % 2
    middle = sharpness(signal, top, left) + sharpness(signal, bottom, right)
    middle += sharpness(signal, top, right) + sharpness(signal, bottom, left)
    return middle / 4 < _WAIST * ends - _WAIST_SIGMAS * _sharpness_noise(signal, noise, y, x, smoothing)


@compiled
def group_peaks(
    signal: np.ndarray, noise: np.ndarray, raw: np.ndarray, peaks: np.ndarray, width_px: float, smoothing: float
) -> np.ndarray:
    """For each peak, the highest peak of its grain. `raw` is the frame's main channel."""
    reach = int(6.5 * width_px)
    leader = np.arange(len(peaks))
    for first in range(len(peaks)):
        for second in range(first + 1, len(peaks)):
            if peaks[second, 0] - peaks[first, 0] > reach:
                break
            if abs(peaks[second, 1] - peaks[first, 1]) > reach:
                continue
            high, low = first, second
            if signal[peaks[low, 0], peaks[low, 1]] > signal[peaks[high, 0], peaks[high, 1]]:
                high, low = low, high
            # Each peak joins only its nearest match, so that a faint one cannot bridge two grains.
            nearest = leader[low] == low or _apart(peaks, low, high) < _apart(peaks, low, leader[low])
            if nearest and _one_grain(signal, noise, raw, peaks[high], peaks[low], width_px, smoothing):
                leader[low] = high
    for peak in range(len(peaks)):
        while leader[leader[peak]] != leader[peak]:
            leader[peak] = leader[leader[peak]]
    return leader


@inner
def _apart(peaks: np.ndarray, first: int, second: int) -> int:
    return (peaks[first, 0] - peaks[second, 0]) ** 2 + (peaks[first, 1] - peaks[second, 1]) ** 2
