"""Measure each region: its place, size, shape and colour."""

import cv2
import numpy as np

from napari_saltation.core.compiled import inlined, inner
from napari_saltation.core.imaging import FWHM_PER_SIGMA
from napari_saltation.grains.detection.lighting import finite
from napari_saltation.grains.detection.scene import Scene

MEASURES = (
    "y",
    "x",
    "width_px",
    "height_px",
    "perimeter_px",
    "area_px2",
    "length_px",
    "thickness_px",
    "ridge_px",
    "tilt_deg",
    "snr",
    "contrast",
    "rim",
    "red",
    "green",
    "blue",
)
"""The columns that `measure` fills. A grey movie has its brightness in `red`."""
Y, X, WIDTH, HEIGHT, PERIMETER, AREA, LENGTH, THICKNESS, RIDGE, TILT, SNR, CONTRAST, RIM, RED = range(14)

_CURRENT, _DONE = 3, 2
_DIAGONAL = np.sqrt(2)


@inlined
def _outline(mask: np.ndarray, pixels: np.ndarray, start: int, end: int) -> tuple[int, int, float]:
    """The box's width and height, and the length of the path through the centres of the border pixels.

    That path crosses each 2 × 2 window that the region fills in part, and those are counted by their pairs and triples.
    """
    top, bottom, left, right = pixels[start, 0], pixels[start, 0], pixels[start, 1], pixels[start, 1]
    for i in range(start, end):
        y, x = pixels[i, 0], pixels[i, 1]
        mask[np.uint64(y), np.uint64(x)] = _CURRENT  # numba checks signed indices for wrapping
        top, bottom, left, right = min(top, y), max(bottom, y), min(left, x), max(right, x)
    sides = diagonals = triples = full = 0
    for i in range(start, end):
        y, x = pixels[i, 0], pixels[i, 1]
        down, on, back = y < bottom, x < right, x > left
        below, after = np.uint64(y + down), np.uint64(x + on)
        east, south = on & (mask[np.uint64(y), after] == _CURRENT), down & (mask[below, np.uint64(x)] == _CURRENT)
        south_east = down & on & (mask[below, after] == _CURRENT)
        south_west = down & back & (mask[below, np.uint64(x - back)] == _CURRENT)
        sides, diagonals = sides + east + south, diagonals + south_east + south_west
        triples = triples + (east & south) + (east & south_east) + (south & south_east) + (south & south_west)
        full += east & south & south_east
    for i in range(start, end):
        mask[np.uint64(pixels[i, 0]), np.uint64(pixels[i, 1])] = _DONE
    corners = triples - 4 * full
    straight, slanted = 2 * (sides - corners - 2 * full), 2 * diagonals - corners - 4 * full
    return right - left + 1, bottom - top + 1, straight + _DIAGONAL * slanted


@inner
def _larger_eigenvalue(yy: float, xx: float, xy: float) -> float:
    return 0.5 * (yy + xx) + np.sqrt(0.25 * (yy - xx) * (yy - xx) + xy * xy)


@inlined
def _shape(signal: np.ndarray, pixels: np.ndarray, start: int, end: int, weighted: bool, row: np.ndarray) -> None:
    """The centre, the long axis of the equivalent ellipse, and the thickness that the curvature implies."""
    height, width = signal.shape
    peak_y, peak_x = pixels[start, 0], pixels[start, 1]
    peak = signal[peak_y, peak_x]
    mass = mass_y = mass_x = sum_y = sum_x = sum_yy = sum_xx = sum_xy = 0.0
    light = bend_yy = bend_xx = bend_xy = rim = 0.0
    for i in range(start, end):
        y, x = pixels[i, 0], pixels[i, 1]
        r, c, one = np.uint64(y), np.uint64(x), np.uint64(1)
        value, down, across = signal[r, c], np.float64(y - peak_y), np.float64(x - peak_x)
        # Weights that fall to nothing at the outline leave no pull toward whole pixels.
        weight = value - 0.5 * peak if weighted else 1.0
        mass, mass_y, mass_x = mass + weight, mass_y + weight * down, mass_x + weight * across
        sum_y, sum_x = sum_y + down, sum_x + across
        sum_yy, sum_xx, sum_xy = sum_yy + down * down, sum_xx + across * across, sum_xy + down * across
        if 0 < y < height - 1 and 0 < x < width - 1:
            light += weight * value
            bend_yy += weight * (value + value - signal[r - one, c] - signal[r + one, c])
            bend_xx += weight * (value + value - signal[r, c - one] - signal[r, c + one])
            rising = signal[r - one, c + one] + signal[r + one, c - one]
            bend_xy += weight * 0.25 * (rising - signal[r - one, c - one] - signal[r + one, c + one])
        else:
            rim = max(rim, value)
    row[Y], row[X] = peak_y + mass_y / mass, peak_x + mass_x / mass
    count = np.float64(end - start)
    yy, xx = (sum_yy - sum_y * sum_y / count) / count, (sum_xx - sum_x * sum_x / count) / count
    xy = (sum_xy - sum_y * sum_x / count) / count
    row[LENGTH] = 4 * np.sqrt(_larger_eigenvalue(yy, xx, xy) + 1 / 12)
    row[TILT] = np.degrees(0.5 * np.arctan2(np.float32(-2 * xy), np.float32(xx - yy)))
    bend = _larger_eigenvalue(bend_yy, bend_xx, bend_xy)
    row[THICKNESS] = FWHM_PER_SIGMA * np.sqrt(light / bend) if bend > 0 and light > 0 else row[LENGTH]
    row[CONTRAST], row[RIM] = peak, rim / peak if peak > 0 else 0


@inner
def _light_at(signal: np.ndarray, y: float, x: float) -> np.float32:
    """Interpolate bilinearly, with 0 outside the image. In single precision, since each step of a ridge waits on it."""
    height, width = signal.shape
    if not (y >= 0) & (y < np.float32(height - 1)) & (x >= 0) & (x < np.float32(width - 1)):
        return np.float32(0)
    row, column, one = np.uint64(np.uint32(y)), np.uint64(np.uint32(x)), np.uint64(1)
    down, across = y - np.floor(y), x - np.floor(x)
    upper = signal[row, column] + across * (signal[row, column + one] - signal[row, column])
    lower = signal[row + one, column] + across * (signal[row + one, column + one] - signal[row + one, column])
    return upper + down * (lower - upper)


@inlined
def _ridge_length(signal: np.ndarray, row: np.ndarray, level: float) -> float:
    """How far the crest stays above `level`, even through other regions: noise cuts a faint streak into pieces."""
    stride, tilt = np.float32(0.5) * row[THICKNESS], np.radians(row[TILT])
    down, across, steps = -stride * np.sin(tilt), stride * np.cos(tilt), 0

    for _ in range(2):
        y, x, down, across = row[Y], row[X], -down, -across
        aside_y, aside_x = np.float32(0.4) * across, np.float32(-0.4) * down
        for _ in range(16):
            y, x = y + down, x + across
            ahead = _light_at(signal, y, x)
            left, right = _light_at(signal, y - aside_y, x - aside_x), _light_at(signal, y + aside_y, x + aside_x)
            best = max(ahead, left, right)
            if not level < best <= 2.5 * row[CONTRAST]:
                break
            side = np.float32(best != ahead) * (np.float32(1) if right > left else np.float32(-1))
            y, x, steps = y + side * aside_y, x + side * aside_x, steps + 1
    return (steps + 1) * stride


@inner
def measure(
    signal: np.ndarray,
    noise: np.ndarray,
    mask: np.ndarray,
    pixels: np.ndarray,
    starts: np.ndarray,
    weighted: bool,
    rows: np.ndarray,
) -> None:
    """Fill a row of `MEASURES` for each region, without its colour."""
    for region in range(len(rows)):
        start, end, row = np.uint64(starts[region]), np.uint64(starts[region + 1]), rows[region]
        row[WIDTH], row[HEIGHT], row[PERIMETER] = _outline(mask, pixels, start, end)
        row[AREA] = end - start
        _shape(signal, pixels, start, end, weighted, row)
        sigma = noise[pixels[start, 0], pixels[start, 1]]
        row[SNR] = row[CONTRAST] / sigma
        row[RIDGE] = _ridge_length(signal, row, max(0.35 * row[CONTRAST], 2.0 * sigma))


@inner
def measure_colour(frame: np.ndarray, pixels: np.ndarray, starts: np.ndarray, rows: np.ndarray) -> None:
    """Fill in each region's mean in each channel of a (Y, X, channels) frame."""
    last = frame.shape[2] - 1
    for region in range(len(rows)):
        red = green = blue = np.float32(0)
        for i in range(np.uint64(starts[region]), np.uint64(starts[region + 1])):
            y, x = np.uint64(pixels[i, 0]), np.uint64(pixels[i, 1])
            red, green = red + finite(frame[y, x, 0]), green + finite(frame[y, x, last // 2])
            blue += finite(frame[y, x, last])
        count = starts[region + 1] - starts[region]
        rows[region, RED], rows[region, RED + 1], rows[region, RED + 2] = red / count, green / count, blue / count


def as_columns(frames: np.ndarray, rows: np.ndarray, scene: Scene) -> dict[str, np.ndarray]:
    """The measurements as users get them."""
    weights = scene.weights
    measured = dict(zip(MEASURES, np.ascontiguousarray(rows.T), strict=True))
    columns = {"frame": frames, "y": measured["y"].astype(float), "x": measured["x"].astype(float)}
    columns |= {name: measured[name] for name in MEASURES[WIDTH:RIM]}
    # A shoulder of a brighter grain hardly curves, which would make it far thicker than its outline.
    thickest = np.maximum(1.3 * measured["length_px"], scene.signal_width)
    columns["thickness_px"] = scene.unsmoothed(np.minimum(measured["thickness_px"], thickest))
    columns["brightness"] = sum(
        abs(weight) * measured[name] for weight, name in zip(weights, MEASURES[RED:], strict=False)
    )
    if len(weights) == 3:
        columns |= {name: measured[name] for name in MEASURES[RED:]}
        columns |= zip(("hue_deg", "saturation", "value"), _hsv(rows[:, RED:]).T, strict=True)
    return columns


def _hsv(rgb: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(np.ascontiguousarray(rgb[None]), cv2.COLOR_RGB2HSV)[0] if len(rgb) else rgb
