"""Remove what changes from frame to frame and is not a grain: flicker of the light, and drifting haze."""

import numpy as np

from napari_saltation.core.compiled import compiled

_FLICKER_PROBES, _RUN = 1024, 4  # Probes come in runs, since each new place in a frame is a wait for memory.
_PARTIAL_SUMS = 64  # The compiler may not reorder a sum, so it is kept in this many parts to use the vector units.
_HAZE_PROBES_A_SIDE = 5
_INFINITY = np.float32(np.inf)

Flicker = tuple[np.float32, np.float32, np.float32, np.float32]
"""Offset and gain, and the background levels between which they hold."""
STEADY = (np.float32(0),) * 4


@compiled
def to_grey(
    frame: np.ndarray, weights: np.ndarray, background: np.ndarray, flicker: Flicker, share: float, out: np.ndarray
) -> None:
    """Mix the channels of a flat run of pixels, bring it to the background's light, and take off this share of that.

    With negative weights, dark grains come out bright.
    """
    offset, gain, low, high = flicker
    red, green, blue = weights[0], weights[len(weights) // 2], weights[-1]

    def store(i: int, value: np.float32) -> None:
        follows = np.float32((background[i] > low) & (background[i] < high))
        finite = value if abs(value) < _INFINITY else np.float32(0)
        out[i] = finite - follows * (offset + gain * background[i]) - np.float32(share) * background[i]

    if len(weights) == 3:
        for i in range(len(out)):
            at = 3 * i
            store(i, red * np.float32(frame[at]) + green * np.float32(frame[at + 1]) + blue * np.float32(frame[at + 2]))
    else:
        for i in range(len(out)):
            store(i, red * np.float32(frame[i]))


@compiled
def _unclipped(probes: np.ndarray) -> tuple[np.float32, np.float32]:
    """The levels between which pixels follow the light. Those clipped to black or white do not."""
    low = high = probes[0]
    for value in probes:
        low, high = min(low, value), max(high, value)
    at_low = at_high = 0
    for value in probes:
        at_low, at_high = at_low + (value == low), at_high + (value == high)
    margin, many = np.float32(0.01) * (high - low), len(probes) // 20
    return (low + margin if at_low > many else -_INFINITY), (high - margin if at_high > many else _INFINITY)


@compiled
def _fit_line(seen: np.ndarray, level: np.ndarray, low: float, high: float) -> tuple[np.float32, np.float32]:
    """Offset and gain of what is seen in excess of the background's level, by a robust fit."""
    centre, sums = level[0], np.empty(6 * _PARTIAL_SUMS, np.float32)
    offset, gain, reach = np.float32(0), np.float32(0), _INFINITY
    for _ in range(6):
        sums.fill(0)
        for first in range(0, len(level), _PARTIAL_SUMS):
            levels, seens = level[first : first + _PARTIAL_SUMS], seen[first : first + _PARTIAL_SUMS]
            for i in range(len(levels)):
                lit, excess = levels[i] - centre, seens[i] - levels[i]
                miss = abs(excess - offset - gain * lit)
                near = np.float32((miss <= reach) & (levels[i] > low) & (levels[i] < high))
                sums[i] += near
                sums[_PARTIAL_SUMS + i] += near * miss
                sums[2 * _PARTIAL_SUMS + i] += near * lit
                sums[3 * _PARTIAL_SUMS + i] += near * excess
                sums[4 * _PARTIAL_SUMS + i] += near * lit * lit
                sums[5 * _PARTIAL_SUMS + i] += near * lit * excess
        for i in range(1, _PARTIAL_SUMS):
            for start in range(0, 6 * _PARTIAL_SUMS, _PARTIAL_SUMS):
                sums[start] += sums[start + i]
        kept, spread, sum_l, sum_e, sum_ll, sum_le = sums[::_PARTIAL_SUMS]
        if kept < 12:
            break
        reach = np.float32(4) * spread / kept
        # A background no more varied than the noise says nothing about gain, so shrink it toward none.
        variation = sum_ll - sum_l * sum_l / kept + np.float32(0.1) * kept * reach * reach
        gain = (sum_le - sum_l * sum_e / kept) / variation if variation > 0 else np.float32(0)
        offset = (sum_e - gain * sum_l) / kept
    return offset - gain * centre, gain


@compiled
def fit_flicker(frame: np.ndarray, weights: np.ndarray, background: np.ndarray) -> Flicker:
    """How a flat frame's illumination differs from the flat background's."""
    count, channels = _FLICKER_PROBES, len(weights)
    raw, seen, level = np.empty(count * channels, np.float32), np.empty(count, np.float32), np.empty(count, np.float32)
    places = len(background) - _RUN + 1
    stride, at = int(0.618034 * places) | 1, 0  # steps of the golden ratio favour no row or column
    for first in range(0, count, _RUN):
        for i in range(_RUN):
            level[first + i] = background[at + i]
        for i in range(_RUN * channels):
            raw[first * channels + i] = frame[at * channels + i]
        at = (at + stride) % places
    to_grey(raw, weights, level, STEADY, 0.0, seen)
    low, high = _unclipped(seen)
    offset, gain = _fit_line(seen, level, low, high)
    return offset, gain, low, high


@compiled
def _haze_in_tiles(signal: np.ndarray, noise: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """The level of each tile between its grains."""
    height, width = signal.shape
    side, tiles = _HAZE_PROBES_A_SIDE, rows * columns
    probes, scale = np.empty((side * side, tiles), np.float32), np.empty(tiles, np.float32)
    across = np.empty(columns * side, np.uint64)
    for i in range(len(across)):
        across[i] = int((i + 0.5) * width / len(across))
    for i in range(rows * side):
        y = int((i + 0.5) * height / (rows * side))
        line, first = signal[y], i // side * columns
        for j in range(side):
            gathered = probes[i % side * side + j, first : first + columns]
            for column in range(columns):
                gathered[column] = line[across[column * side + j]]
        if i % side == side // 2:
            for column in range(columns):
                scale[first + column] = noise[y, across[column * side + side // 2]]
    level, pull, kept = np.zeros(tiles, np.float32), np.empty(tiles, np.float32), np.empty(tiles, np.float32)
    # First bounded steps, which reach thick haze; then means of the near probes, which grains do not lift.
    for reach, bounded in ((6.0, True), (3.0, True), (1.5, True), (3.0, False), (2.5, False)):
        for tile in range(tiles):
            pull[tile], kept[tile] = 0, 1
        for probe in range(side * side):
            for tile in range(tiles):
                miss, limit = probes[probe, tile] - level[tile], np.float32(reach) * scale[tile]
                counts = np.float32(bounded | (abs(miss) < limit))
                pull[tile] += counts * min(max(miss, -limit), limit)
                kept[tile] += counts
        for tile in range(tiles):
            level[tile] += pull[tile] / kept[tile]
    return level.reshape(rows, columns)


@compiled
def _between(index: int, length: int, tiles: int) -> tuple[int, int, np.float32]:
    """The two tile centres either side of a pixel, and the share of the second."""
    at = min(max((index + 0.5) * tiles / length - 0.5, 0.0), tiles - 1.0)
    return int(at), min(int(at) + 1, tiles - 1), np.float32(at - int(at))


@compiled
def remove_haze(
    signal: np.ndarray, noise: np.ndarray, tile_px: float, threshold: float, foreground: np.ndarray
) -> None:
    """Subtract the smooth level between the grains, in place. Mark what stands `threshold` σ above it."""
    height, width = signal.shape
    rows, columns = max(round(height / tile_px), 1), max(round(width / tile_px), 1)
    tiles = _haze_in_tiles(signal, noise, rows, columns)
    bands = np.empty((rows, width), np.float32)
    for x in range(width):
        left, right, share = _between(x, width, columns)
        for row in range(rows):
            bands[row, x] = tiles[row, left] + share * (tiles[row, right] - tiles[row, left])
    sigmas = np.float32(threshold)
    for y in range(height):
        above, below, share = _between(y, height, rows)
        upper, lower, line, spread, marks = bands[above], bands[below], signal[y], noise[y], foreground[y]
        for x in range(width):
            value = line[x] - upper[x] - share * (lower[x] - upper[x])
            line[x] = value
            marks[x] = value > sigmas * spread[x]
