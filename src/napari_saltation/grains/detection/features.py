"""Measure each region: its place, size, shape and colour."""

import cv2
import numpy as np

from napari_saltation.core.compiled import inlined, inner
from napari_saltation.core.imaging import FWHM_PER_SIGMA, value_at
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


@inlined
def _outline(mask: np.ndarray, pixels: np.ndarray, row: np.ndarray) -> None:
    """The box, the area, and the length of the path through the centres of the border pixels."""
    top = bottom = pixels[0, 0]
    left = right = pixels[0, 1]
    for i in range(len(pixels)):
        y, x = pixels[i, 0], pixels[i, 1]
        mask[y, x] = _CURRENT
        top, bottom, left, right = min(top, y), max(bottom, y), min(left, x), max(right, x)
    straight = slanted = 0
    for y in range(top - 1, bottom + 1):
        upper, lower = np.uint64(max(y, 0)), np.uint64(min(y + 1, bottom))
        a = c = False  # the 2 × 2 window is a b / c d
        for x in range(np.uint64(left), np.uint64(right + 1)):
            b, d = (y >= top) & (mask[upper, x] == _CURRENT), (y < bottom) & (mask[lower, x] == _CURRENT)
            filled = int(a) + b + c + d
            straight += (filled == 2) & (a != d)
            slanted += (filled == 3) + 2 * ((filled == 2) & (a == d))
            a, c = b, d
        straight += a & c
    for i in range(len(pixels)):
        mask[pixels[i, 0], pixels[i, 1]] = _DONE
    row[WIDTH], row[HEIGHT], row[AREA] = right - left + 1, bottom - top + 1, len(pixels)
    row[PERIMETER] = straight + np.sqrt(2) * slanted


@inner
def _larger_eigenvalue(yy: float, xx: float, xy: float) -> float:
    return 0.5 * (yy + xx) + np.sqrt(0.25 * (yy - xx) ** 2 + xy**2)


@inlined
def _shape(signal: np.ndarray, pixels: np.ndarray, weighted: bool, row: np.ndarray) -> None:
    """The centre, the long axis of the equivalent ellipse, and the thickness that the curvature implies."""
    height, width = signal.shape
    peak_y, peak_x = pixels[0, 0], pixels[0, 1]
    peak = signal[peak_y, peak_x]
    mass = mass_y = mass_x = sum_y = sum_x = sum_yy = sum_xx = sum_xy = 0.0
    light = bend_yy = bend_xx = bend_xy = rim = 0.0
    for i in range(len(pixels)):
        y, x = pixels[i, 0], pixels[i, 1]
        value, down, across = signal[y, x], np.float64(y - peak_y), np.float64(x - peak_x)
        # Weights that fall to nothing at the outline leave no pull toward whole pixels.
        weight = value - 0.5 * peak if weighted else 1.0
        mass, mass_y, mass_x = mass + weight, mass_y + weight * down, mass_x + weight * across
        sum_y, sum_x = sum_y + down, sum_x + across
        sum_yy, sum_xx, sum_xy = sum_yy + down * down, sum_xx + across * across, sum_xy + down * across
        if 0 < y < height - 1 and 0 < x < width - 1:
            light += weight * value
            r, c, one = np.uint64(y), np.uint64(x), np.uint64(1)
            bend_yy += weight * (value + value - signal[r - one, c] - signal[r + one, c])
            bend_xx += weight * (value + value - signal[r, c - one] - signal[r, c + one])
            rising = signal[r - one, c + one] + signal[r + one, c - one]
            bend_xy += weight * 0.25 * (rising - signal[r - one, c - one] - signal[r + one, c + one])
        else:
            rim = max(rim, value)
    row[Y], row[X] = peak_y + mass_y / mass, peak_x + mass_x / mass
    count = len(pixels)
    yy, xx = (sum_yy - sum_y**2 / count) / count, (sum_xx - sum_x**2 / count) / count
    xy = (sum_xy - sum_y * sum_x / count) / count
    row[LENGTH] = 4 * np.sqrt(_larger_eigenvalue(yy, xx, xy) + 1 / 12)
    row[TILT] = np.degrees(0.5 * np.arctan2(np.float32(-2 * xy), np.float32(xx - yy)))
    bend = _larger_eigenvalue(bend_yy, bend_xx, bend_xy)
    row[THICKNESS] = FWHM_PER_SIGMA * np.sqrt(light / bend) if bend > 0 and light > 0 else row[LENGTH]
    row[CONTRAST], row[RIM] = peak, rim / peak if peak > 0 else 0


@inlined
def _ridge_length(signal: np.ndarray, row: np.ndarray, level: float) -> float:
    """How far the crest stays above `level`, even through other regions: noise cuts a faint streak into pieces."""
    height, width = signal.shape
    stride, tilt = np.float32(0.5) * row[THICKNESS], np.radians(row[TILT])
    down, across, steps = -stride * np.sin(tilt), stride * np.cos(tilt), 0

    def crest(y: float, x: float) -> float:
        inside = (y >= 0) & (y <= height - 1) & (x >= 0) & (x <= width - 1)
        return value_at(signal, np.float64(y), np.float64(x)) if inside else 0.0

    for _ in range(2):
        y, x, down, across = row[Y], row[X], -down, -across
        aside_y, aside_x = np.float32(0.4) * across, np.float32(-0.4) * down
        for _ in range(16):
            y, x = y + down, x + across
            ahead, left, right = crest(y, x), crest(y - aside_y, x - aside_x), crest(y + aside_y, x + aside_x)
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
        own, row = pixels[starts[region] : starts[region + 1]], rows[region]
        _outline(mask, own, row)
        _shape(signal, own, weighted, row)
        sigma = noise[own[0, 0], own[0, 1]]
        row[SNR] = row[CONTRAST] / sigma
        row[RIDGE] = _ridge_length(signal, row, max(0.35 * row[CONTRAST], 2.0 * sigma))


@inner
def measure_colour(frame: np.ndarray, pixels: np.ndarray, starts: np.ndarray, rows: np.ndarray) -> None:
    """Fill in each region's mean in each channel of a (Y, X, channels) frame."""
    last = frame.shape[2] - 1
    for region in range(len(rows)):
        red = green = blue = np.float32(0)
        for i in range(starts[region], starts[region + 1]):
            y, x = np.uint64(pixels[i, 0]), np.uint64(pixels[i, 1])
            red, green = red + _finite(frame[y, x, 0]), green + _finite(frame[y, x, last // 2])
            blue += _finite(frame[y, x, last])
        count = starts[region + 1] - starts[region]
        rows[region, RED], rows[region, RED + 1], rows[region, RED + 2] = red / count, green / count, blue / count


@inner
def _finite(value: float) -> np.float32:
    return np.float32(value) if abs(value) < np.inf else np.float32(0)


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
