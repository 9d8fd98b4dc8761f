"""What changes from frame to frame and is not a grain: flicker of the light, and drifting haze."""

import numpy as np

from napari_saltation.compiled import compiled

_FLICKER_PROBES = 1500
_HAZE_PROBES_A_SIDE = 5


@compiled
def to_grey(frame: np.ndarray, weights: np.ndarray, grey: np.ndarray) -> None:
    """Mix the channels of a flattened frame. With negative weights, dark grains come out bright."""
    out = grey.reshape(-1)
    zero = np.float32(0)
    if len(weights) == 1:
        weight = weights[0]
        for i in range(len(out)):
            value = weight * np.float32(frame[i])
            out[i] = value if abs(value) < np.float32(np.inf) else zero
    else:
        red, green, blue = weights[0], weights[1], weights[2]
        for i in range(len(out)):
            value = red * np.float32(frame[3 * i]) + green * np.float32(frame[3 * i + 1])
            value += blue * np.float32(frame[3 * i + 2])
            out[i] = value if abs(value) < np.float32(np.inf) else zero


@compiled
def _fit_flicker(grey: np.ndarray, background: np.ndarray) -> tuple[float, float]:
    """Offset and gain of the frame's excess over the background, from a robust fit to scattered pixels."""
    count = min(_FLICKER_PROBES, len(grey))
    level, excess = np.empty(count, np.float32), np.empty(count, np.float32)
    stride, at = int(0.618034 * len(grey)) | 1, 0  # the golden ratio favours no row or column
    centre = np.float32(0)
    for i in range(count):
        level[i], excess[i] = background[at], grey[at] - background[at]
        centre += level[i]
        at += stride if at + stride < len(grey) else stride - len(grey)
    centre /= np.float32(count)
    offset, gain, reach = np.float32(0), np.float32(0), np.float32(np.inf)
    for _ in range(6):
        kept = sum_l = sum_e = sum_ll = sum_le = spread = np.float32(0)
        for i in range(count):
            lit = level[i] - centre
            miss = abs(excess[i] - offset - gain * lit)
            near = np.float32(miss <= reach)
            kept += near
            spread += near * miss
            sum_l += near * lit
            sum_e += near * excess[i]
            sum_ll += near * lit * lit
            sum_le += near * lit * excess[i]
        if kept == 0:
            break
        reach = np.float32(4) * spread / kept
        # A background no more varied than the noise says nothing about gain, so shrink it toward none.
        variation = sum_ll - sum_l * sum_l / kept + np.float32(0.1) * kept * reach * reach
        gain = (sum_le - sum_l * sum_e / kept) / variation if variation > 0 else np.float32(0)
        offset = (sum_e - gain * sum_l) / kept
    return offset - gain * centre, gain


@compiled
def remove_flicker(grey: np.ndarray, background: np.ndarray, subtract: bool) -> None:
    """Bring the frame to the background's illumination, in place, and if asked subtract the background."""
    frame, still = grey.reshape(-1), background.reshape(-1)
    offset, gain = _fit_flicker(frame, still)
    share = np.float32(gain + subtract)
    for i in range(len(frame)):
        frame[i] -= offset + share * still[i]


@compiled
def _haze_in_tiles(signal: np.ndarray, noise: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """The level of each tile between its grains."""
    height, width = signal.shape
    side, tiles = _HAZE_PROBES_A_SIDE, rows * columns
    probes, scale = np.empty((side * side, tiles), np.float32), np.empty(tiles, np.float32)
    across = np.empty(columns * side, np.int64)
    for i in range(len(across)):
        across[i] = int((i + 0.5) * width / len(across))
    for i in range(rows * side):
        y = int((i + 0.5) * height / (rows * side))
        for column in range(columns):
            tile = i // side * columns + column
            for j in range(side):
                probes[i % side * side + j, tile] = signal[y, across[column * side + j]]
            if i % side == side // 2:
                scale[tile] = noise[y, across[column * side + side // 2]]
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
def _between(index: int, length: int, tiles: int) -> tuple[int, int, float]:
    """The two tile centres either side of a pixel, and the share of the second."""
    at = min(max((index + 0.5) * tiles / length - 0.5, 0.0), tiles - 1.0)
    return int(at), min(int(at) + 1, tiles - 1), np.float32(at - int(at))


@compiled
def remove_haze(signal: np.ndarray, noise: np.ndarray, tile_px: float, threshold: float) -> np.ndarray:
    """Subtract the smooth level between the grains, in place. Return what stands `threshold` σ above it."""
    height, width = signal.shape
    rows, columns = max(round(height / tile_px), 1), max(round(width / tile_px), 1)
    tiles = _haze_in_tiles(signal, noise, rows, columns)
    bands = np.empty((rows, width), np.float32)
    for x in range(width):
        left, right, share = _between(x, width, columns)
        for row in range(rows):
            bands[row, x] = tiles[row, left] + share * (tiles[row, right] - tiles[row, left])
    foreground, sigmas = np.empty(signal.shape, np.uint8), np.float32(threshold)
    for y in range(height):
        above, below, share = _between(y, height, rows)
        upper, lower, line, spread, marks = bands[above], bands[below], signal[y], noise[y], foreground[y]
        for x in range(width):
            value = line[x] - upper[x] - share * (lower[x] - upper[x])
            line[x] = value
            marks[x] = value > sigmas * spread[x]
    return foreground
