"""Measure bright ridges. `sigma` is the standard deviation of a filament's cross-section, in pixels."""

from dataclasses import dataclass, replace
from functools import cache

import cv2
import numpy as np

from napari_saltation.core.compiled import compiled
from napari_saltation.core.imaging import value_at, values_at
from napari_saltation.filaments import polylines

USUAL_SIGMA = 1.5  # In pixels. This is the blur of a microscope whose pixels suit its resolution.
_SIGMAS = tuple(0.8 * 1.25**k for k in range(12))
_HALF_LENGTH = 6


@dataclass(frozen=True)
class Ridge:
    """A short straight piece of a ridge."""

    point: np.ndarray
    direction: np.ndarray
    sigma: float
    snr: float


def band_pass(image: np.ndarray, sigma: float) -> np.ndarray:
    """The image with its noise smoothed and its uneven background taken off."""
    size = 2 * int(2.5 * sigma + 0.5) + 1
    smoothed = cv2.GaussianBlur(np.asarray(image, np.float32), (size, size), sigma)
    # The background is smooth, so a coarse copy serves, and there a median can ignore the filaments.
    step = min(max(round(4 * sigma), 1), *smoothed.shape)
    coarse = cv2.medianBlur(np.ascontiguousarray(smoothed[step // 2 :: step, step // 2 :: step]), 5)
    smoothed -= cv2.resize(cv2.blur(coarse, (3, 3)), smoothed.shape[::-1])
    return smoothed


def noise_of(band: np.ndarray) -> float:
    """The scatter of a band-passed image. Never zero, even in a drawing or on a clipped black ground."""
    step = max(int(np.sqrt(band.size) / 50), 1)
    values = band[::step, ::step].ravel()
    low, middle = np.partition(values, ranks := [len(values) // 6, len(values) // 2])[ranks]
    return max(float(middle - low), 0.002 * float(values.max() - values.min()), 1e-30)


def tile_maxima(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """The highest value in each tile. Most tiles hold only noise, so these show how high the noise reaches."""
    height, width = min(height, image.shape[0]), min(width, image.shape[1])
    rows, columns = image.shape[0] // height, image.shape[1] // width
    return (
        image[: rows * height, : columns * width].reshape(rows, height, -1).max(axis=1).reshape(-1, width).max(axis=1)
    )


def patch(frame: np.ndarray, points: np.ndarray, margin: float) -> tuple[np.ndarray, np.ndarray]:
    """The part of a frame within `margin` of those points' bounding box, and its corner."""
    low = np.clip(points.min(axis=0) - margin, 0, np.subtract(frame.shape, 8)).astype(int)
    high = np.maximum(points.max(axis=0) + margin + 1, low + 8).astype(int)
    return frame[low[0] : high[0], low[1] : high[1]], low


@compiled
def crests(image: np.ndarray, points: np.ndarray, normals: np.ndarray, sigma: float) -> np.ndarray:
    """Climb from each point along its normal. Rows of (distance to the crest, its height), or zeros."""
    found = np.zeros((len(points), 2))
    for i in range(len(points)):
        y, x, dy, dx = points[i, 0], points[i, 1], sigma * normals[i, 0], sigma * normals[i, 1]
        at = 0.0
        for _ in range(7):
            before = value_at(image, y + (at - 1) * dy, x + (at - 1) * dx)
            here = value_at(image, y + at * dy, x + at * dx)
            after = value_at(image, y + (at + 1) * dy, x + (at + 1) * dx)
            bulge = 2 * here - before - after
            step = (after - before) / (2 * bulge) if here > max(before, after) else np.sign(after - before)
            at += step
            if abs(at) > 3.5:
                break
            if abs(step) < 0.05 and bulge > 0:
                found[i, 0], found[i, 1] = at * sigma, here
                break
    return found


def settle(line: np.ndarray, band: np.ndarray, noise: float, sigma: float, stiffness: float) -> np.ndarray:
    """Move a rough curve on to the crest beside it. It stays stiff wherever the crest is faint."""
    for _ in range(2):
        line = polylines.resample(line, sigma)
        across = polylines.normals(line)
        offset, height = crests(band, line, across, sigma).T
        weights = np.clip(height / noise / 25, 0, 1) ** 2 * (height > 2 * noise) + 1e-3
        line = polylines.smooth(line + across * (offset * (height > 2 * noise))[:, None], weights, stiffness, 3)
    return line


@cache
def _templates(sigma: float, reach: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where to sample across a ridge, where its crest may be, and a unit matched filter for each crest."""
    extent = np.ceil(reach + 3.5 * sigma + 2)
    across, centres = np.arange(-extent, extent + 1), np.arange(-reach, reach + 0.25, 0.5)
    distance = across - centres[:, None]
    window = np.abs(distance) <= 3.5 * sigma + 1
    shape = np.exp(-0.5 * (distance / sigma) ** 2) * window
    shape -= window * (shape.sum(axis=1) / window.sum(axis=1))[:, None]
    return across, centres, shape / np.linalg.norm(shape, axis=1, keepdims=True)


def probe(frame: np.ndarray, point: np.ndarray, sigma: float | None = None) -> Ridge:
    """The ridge that best explains the image within a few pixels of a point. Its width, unless given."""
    image, corner = patch(frame, point[None], 16 + 6 * (sigma or 5))
    image = image.astype(np.float32)
    # Noise is judged after smoothing, since denoised and compressed movies have little at the pixel scale.
    noise = noise_of(band_pass(image, USUAL_SIGMA)) * 2 * np.sqrt(np.pi) * USUAL_SIGMA
    angles = np.linspace(0, np.pi, 16, endpoint=False)
    forward = np.column_stack([np.sin(angles), np.cos(angles)])
    sideways = forward[:, ::-1] * (1, -1)
    spine = point - corner + forward[:, None] * np.arange(-_HALF_LENGTH, _HALF_LENGTH + 1)[:, None]
    best, record = Ridge(point, forward[0], sigma or USUAL_SIGMA, 0.0), -np.inf
    for trial in (sigma,) if sigma else _SIGMAS:
        across, centres, filters = _templates(trial, max(3, round(1.5 * trial)))
        grid = spine[:, None] + sideways[:, None, None] * across[:, None, None]
        snr = values_at(image, grid).sum(axis=2) @ filters.T / noise / np.sqrt(spine.shape[1])
        angle, centre = np.unravel_index(snr.argmax(), snr.shape)
        merit = snr.max() - 2.5 * max(np.log2(trial / USUAL_SIGMA), 0)  # or a hump of haze would win
        if merit < record and record > 4:
            break  # the narrowest width that fits, since a wider one may span two strands
        if merit > record:
            crest = point + centres[centre] * sideways[angle]
            best, record = Ridge(crest, forward[angle], trial, float(snr.max())), merit
    if sigma:
        return best
    # A filter that is too wide prefers a slanting cut, so a narrower one settles the direction.
    ridge = probe(frame, best.point, round(best.sigma / 2, 2)) if best.sigma > 3 else best
    return replace(best, sigma=_fit_sigma(image / noise, ridge.point - corner, ridge.direction, best.sigma))


def _fit_sigma(snr: np.ndarray, point: np.ndarray, direction: np.ndarray, about: float) -> float:
    """Widths can be compared without bias only on one and the same stretch of the cross-section."""
    across = np.arange(-np.ceil(2.5 * about + 1), 2.5 * about + 2)
    spine = point + np.outer(np.arange(-_HALF_LENGTH, _HALF_LENGTH + 1), direction)
    profile = values_at(snr, spine + across[:, None, None] * direction[::-1] * (1, -1)).sum(axis=1)
    sigmas = np.maximum(about * np.geomspace(0.35, 1.3, 17), _SIGMAS[0])
    shapes = np.exp(-0.5 * ((across - np.linspace(-0.5, 0.5, 5)[:, None, None]) / sigmas[:, None]) ** 2)
    shapes -= shapes.mean(axis=-1, keepdims=True)
    fit = (shapes @ profile / np.linalg.norm(shapes, axis=-1)).max(axis=0) ** 2 / len(spine)
    return float(sigmas[(fit - (np.log(sigmas / USUAL_SIGMA) / 0.4) ** 2).argmax()])
