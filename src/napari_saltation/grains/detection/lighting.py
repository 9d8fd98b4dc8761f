"""Remove what changes from frame to frame and is not a grain: flicker of the light, and drifting haze."""

from typing import Any, NamedTuple

import numpy as np

from napari_saltation.core.compiled import compiled, inlined, inner

_FLICKER_PROBES, _RUN = 1024, 4  # Probes come in runs, since each new place in a frame is a wait for memory.
_PARTIAL_SUMS = 64  # The compiler may not reorder a sum, so it is kept in this many parts to use the vector units.
_HAZE_PROBES_A_SIDE = 5
_INFINITY = np.float32(np.inf)

Flicker = tuple[np.float32, np.float32, np.float32, np.float32]
"""Offset and gain, and the background levels between which they hold."""
STEADY = (np.float32(0), np.float32(0), -_INFINITY, _INFINITY)
MIX_STEPS = 255
"""Each channel's weight is a whole number of these parts, so that 8-bit channels add up exactly in 16 bits."""


class Mixer(NamedTuple):
    """Makes a run of pixels grey. Whole numbers fill the vector units twice as well as floats do."""

    parts: tuple[Any, Any, Any]
    scale: np.float32
    planes: np.ndarray
    """Room for each channel of the run."""
    mixed: np.ndarray
    """Room for their sum."""


def make_mixer(weights: np.ndarray, dtype: np.dtype, length: int) -> Mixer:
    """With negative weights, dark grains come out bright."""
    kind, steps = (np.uint16, MIX_STEPS) if dtype == np.uint8 else (np.float32, 1)
    parts = np.resize(np.abs(weights) * steps, 3)
    red, green, blue = (parts.round() if steps > 1 else parts).astype(kind)
    scale = np.float32(np.sign(weights.sum()) / steps)
    return Mixer((red, green, blue), scale, np.empty((len(weights), length), dtype), np.empty(length, kind))


@inner
def finite(value: float) -> np.float32:
    """It is 0 where there is no data. For whole numbers, the compiler drops that test."""
    single = np.float32(value)
    return single if abs(single) < _INFINITY else np.float32(0)


@inner
def grey_run(
    frame: np.ndarray, mixer: Mixer, background: np.ndarray, start: int, flicker: Flicker, share: float, out: np.ndarray
) -> int:
    """As `to_grey`, for the pixels from `start` on. What it returns is of no use."""
    (red, green, blue), scale, planes, mixed = mixer
    offset, gain, low, high = flicker
    first, one, taken = np.uint64(start), np.uint64(1), np.float32(share)  # numba checks signed indices for wrapping
    if len(planes) == 3:
        for i in range(len(out)):  # In a loop of its own, this parts 32 pixels at a time.
            at = np.uint64(3) * (first + np.uint64(i))
            planes[0, i], planes[1, i], planes[2, i] = frame[at], frame[at + one], frame[at + one + one]
        for i in range(len(out)):
            mixed[i] = red * planes[0, i] + green * planes[1, i] + blue * planes[2, i]
    else:
        for i in range(len(out)):
            mixed[i] = red * frame[first + np.uint64(i)]
    clipped, whole = (low > -_INFINITY) | (high < _INFINITY), gain + taken
    for i in range(len(out)):  # The compiler makes one loop for a clipped frame, and a quicker one for any other.
        value, level = scale * finite(mixed[i]), background[first + np.uint64(i)]
        steady = clipped and not (level > low) & (level < high)
        out[i] = value - (taken * level if steady else offset + whole * level)
    # numba counts references on each call, which takes a third as long again, unless all arrays last to the end.
    return len(frame) + len(background) + len(planes) + len(mixed) + len(out)


def to_grey(
    frame: np.ndarray, weights: np.ndarray, background: np.ndarray, flicker: Flicker, share: float, out: np.ndarray
) -> None:
    """Mix the channels of a flat frame, bring it to the background's light, and take off this share of that."""
    mixer = make_mixer(weights, frame.dtype, len(out))
    grey_rows((frame,), mixer, background, 0, np.array([flicker], np.float32), share, out[None, None])


@compiled
def grey_rows(
    frames: tuple[np.ndarray, ...],
    mixer: Mixer,
    background: np.ndarray,
    top: int,
    flickers: np.ndarray,
    share: float,
    out: np.ndarray,
) -> None:
    """As `to_grey`, for the rows of several frames from `top` on. `out` is (rows, frames, width)."""
    rows, count, width = out.shape
    for i in range(count):
        frame, flicker = frames[i], (flickers[i, 0], flickers[i, 1], flickers[i, 2], flickers[i, 3])
        for y in range(rows):
            grey_run(frame, mixer, background, (top + y) * width, flicker, share, out[y, i])


@inlined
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


@inlined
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
    seen, level = np.empty(count, np.float32), np.empty(count, np.float32)
    green, blue, none = channels // 2, channels - 1, np.float32(0)
    mix = (weights[0], weights[1], weights[2]) if channels == 3 else (weights[0], none, none)
    places = len(background) - _RUN + 1
    stride, at = int(0.618034 * places) | 1, 0  # steps of the golden ratio favour no row or column
    for first in range(0, count, _RUN):
        for i in range(_RUN):
            red = (at + i) * channels
            level[first + i] = background[at + i]
            seen[first + i] = finite(mix[0] * frame[red] + mix[1] * frame[red + green] + mix[2] * frame[red + blue])
        at = (at + stride) % places
    low, high = _unclipped(seen)
    offset, gain = _fit_line(seen, level, low, high)
    return offset, gain, low, high


@inlined
def _haze_in_tiles(signal: np.ndarray, noise: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """The level of each tile between its grains, row after row."""
    height, width = signal.shape
    side, tiles = _HAZE_PROBES_A_SIDE, rows * columns
    probes, scale = np.empty((side * side, tiles), np.float32), np.empty(tiles, np.float32)
    across = np.empty(columns * side, np.uint64)
    for i in range(len(across)):
        across[i] = int((i + 0.5) * width / len(across))
    for i in range(rows * side):
        y = np.uint64((i + 0.5) * height / (rows * side))
        for column in range(columns):
            own = np.uint64(i // side * columns + column)
            for j in range(side):
                probes[np.uint64(i % side * side + j), own] = signal[y, across[column * side + j]]
            if i % side == side // 2:
                scale[own] = noise[y, across[column * side + side // 2]]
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
    return level


@inner
def _between(index: int, length: int, tiles: int) -> tuple[int, int, np.float32]:
    """The two tile centres either side of a pixel, and the share of the second."""
    at = min(max((index + 0.5) * tiles / length - 0.5, 0.0), tiles - 1.0)
    return int(at), min(int(at) + 1, tiles - 1), np.float32(at - int(at))


@inlined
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
            before, after = tiles[np.uint64(row * columns + left)], tiles[np.uint64(row * columns + right)]
            bands[row, x] = before + share * (after - before)
    sigmas = np.float32(threshold)
    for y in range(height):
        above, below, share = _between(y, height, rows)
        for x in range(width):
            value = signal[y, x] - bands[above, x] - share * (bands[below, x] - bands[above, x])
            signal[y, x] = value
            foreground[y, x] = value > sigmas * noise[y, x]
