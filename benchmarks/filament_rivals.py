"""The trackers that the published Camshift was compared with, each given a fair start.

All see the same band-passed frames as ours, and are told what ours must find for itself: the filament's
exact first position, its length, its angle and its typical speed.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.ndimage import map_coordinates

from napari_saltation.filaments.axon.ridges import band_pass, noise_of


@dataclass(frozen=True)
class Start:
    point: np.ndarray
    length: float
    angle: float
    speed: float
    sigma: float


def _prepare(movie: np.ndarray, start: Start) -> tuple[np.ndarray, float]:
    """The band-passed frames, and the filament's brightness in the first."""
    bands = np.array([band_pass(frame, start.sigma) for frame in movie])
    spine = start.point + np.outer(np.arange(-4, 5), [np.sin(start.angle), np.cos(start.angle)])
    return bands, float(map_coordinates(bands[0], spine.T, order=1).mean())


def _centroid(weights: np.ndarray, left: int, top: int, width: int, height: int) -> np.ndarray | None:
    moments = cv2.moments(weights[top : top + height, left : left + width])
    return np.array([moments["m01"], moments["m10"]]) / moments["m00"] + (top, left) if moments["m00"] else None


def standard_camshift(movie: np.ndarray, start: Start) -> np.ndarray:
    """OpenCV's, on binarised frames, since the hue that it normally uses would say nothing."""
    bands, level = _prepare(movie, start)
    side, point, places = round(start.length), start.point, []
    window = (*np.maximum(point[::-1] - side / 2, 0).astype(int).tolist(), side, side)
    for band in bands:
        mask = (band > 0.45 * level).astype(np.uint8)
        box, moved = cv2.CamShift(mask, window, (cv2.TERM_CRITERIA_EPS | cv2.TERM_CRITERIA_COUNT, 20, 0.5))
        if box[1][0] > 0 and (centre := _centroid(mask, *moved)) is not None:
            window, point = moved, centre
        places.append(point)
    return np.array(places)


def kalman(movie: np.ndarray, start: Start, side: int | None = None) -> np.ndarray:
    """Constant velocity, corrected by the background difference in a square window round the prediction."""
    bands, level = _prepare(movie, start)
    background = bands.min(axis=0) + 2 * noise_of(bands[0])  # a median would erase a pause
    side = side or round(start.length + 4 * start.speed)
    move = np.array([[1.0, 1], [0, 1]])
    doubt = np.array([[1.0, 1], [1, 1]]) * (0.5 * start.speed) ** 2
    state, spread, places = np.array([start.point, (0, 0)]), np.diag([0.25, start.speed**2]), [start.point]
    for band in bands[1:]:
        state, spread = move @ state, move @ spread @ move.T + doubt
        top, left = np.maximum(state[0] - (side - 1) / 2, 0).round().astype(int).tolist()
        mask = (band - background > 0.4 * level).astype(np.uint8)
        if (seen := _centroid(mask, left, top, side, side)) is not None:
            gain = spread[0] / (spread[0, 0] + 0.25)
            state, spread = state + np.outer(gain, seen - state[0]), spread - np.outer(gain, spread[0])
        places.append(state[0])
    return np.array(places)


def particle_filter(movie: np.ndarray, start: Start, particles: int = 100) -> np.ndarray:
    """Position, angle and speed, with the transition prior as proposal, weighed by how well a rod fits."""
    bands, level = _prepare(movie, start)
    rng = np.random.default_rng(0)
    points, angles = np.tile(start.point, (particles, 1)), np.full(particles, start.angle)
    speeds, places = np.zeros(particles), [start.point]
    along = np.arange(-0.5 * start.length - 6, 0.5 * start.length + 6.1, 1.5)
    template = np.where(np.abs(along) < start.length / 2, 1.0, -1.0)
    for band in bands[1:]:
        speeds = 0.7 * speeds + rng.normal(0, 0.7 * start.speed, particles)
        angles = angles + rng.normal(0, 0.06, particles)
        forward = np.column_stack([np.sin(angles), np.cos(angles)])
        points = points + forward * speeds[:, None] + rng.normal(0, 0.5, points.shape)
        rods = points[:, None] + forward[:, None] * along[:, None]
        fit = (map_coordinates(band, rods.T, order=1).T / level).clip(0, 1) @ template
        weights = np.exp(1.5 * (fit - fit.max()))
        weights /= weights.sum()
        places.append(weights @ points)
        chosen = np.searchsorted(np.cumsum(weights), (np.arange(particles) + 0.99 * rng.random()) / particles)
        points, angles, speeds = points[chosen], angles[chosen], speeds[chosen]
    return np.array(places)
