"""Where filaments travel: the whole movie in one image, with the stage's drift measured and taken out."""

from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise

import cv2
import numpy as np

from napari_saltation.core.compiled import compiled
from napari_saltation.core.parallel import in_threads
from napari_saltation.core.progress import Progress
from napari_saltation.filaments import polylines
from napari_saltation.filaments.axon.landmarks import landmark_drift
from napari_saltation.filaments.axon.ridges import band_pass, crests, noise_of, tile_maxima
from napari_saltation.filaments.axon.shake import measure_shake
from napari_saltation.filaments.axon.stillness import FASTEST_DRIFT_PX, is_the_stages
from napari_saltation.filaments.grey_movie import GreyMovie

_BLOCK_FRAMES, _FINE_FRAMES = 10, 2
_BLEACHING = 1.4  # What rests may be this many times as bright at first as it is on average.
_MOST_POINTS = 400  # More ridge points than this add nothing to a shift.
_NOISE_REACH = 2.2  # The usual height of the highest noise in a tile.
_MOST_WANDER = 1.8  # A stage drifts steadily. Shifts that go to and fro are those of cargo within its axon.
_LEAST_DRIFT_PX = 0.25  # a smaller shift is taken for noise


@dataclass(frozen=True)
class Projection:
    """A point at p in these images is at p + drift[t] in frame t. Both are in units of the noise."""

    snr: np.ndarray
    passing: np.ndarray  # How far the brightest moment lies above the mean.
    drift: np.ndarray


def project(grey: GreyMovie, sigma: float, correct_drift: bool, progress: Progress, *, fine: bool) -> Projection:
    """The mean over time shows an axon's faint glow, and the maximum shows a filament that passed once.

    A `fine` projection takes longer, and shows faint and quick cargo too.
    """
    shake = measure_shake(grey, sigma, progress) if correct_drift else None
    projection = _project(grey.steadied(shake), sigma, correct_drift, progress, fine=fine)
    return projection if shake is None else replace(projection, drift=projection.drift + shake)


def drift_without_axons(grey: GreyMovie, sigma: float, progress: Progress) -> np.ndarray:
    """The stage's shift in each frame, where filaments keep to no path and so only specks can show a slow drift."""
    shake = measure_shake(grey, sigma, progress)
    drift = landmark_drift(grey.steadied(shake), sigma, progress)
    return sum((part for part in (shake, drift) if part is not None), np.zeros((len(grey), 2)))


def _project(grey: GreyMovie, sigma: float, correct_drift: bool, progress: Progress, *, fine: bool) -> Projection:
    known = landmark_drift(grey, sigma, progress) if correct_drift else np.zeros((len(grey), 2))

    def prepare(block: tuple[int, int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        frames = grey.read(*block)
        parts = np.array_split(frames, max(len(frames) // _FINE_FRAMES, 1)) if fine else [frames]
        bands = [band_pass(_mean(part), sigma) for part in parts]
        for band in bands:
            band *= np.float32(1 / noise_of(band))
        band = sum(bands[1:], bands[0]) * np.float32(len(bands) ** -0.5)
        points = _ridge_points(band, max(round(1.5 * sigma), 1)) if known is None else np.empty((0, 5))
        return band, reduce(np.maximum, bands), points

    blocks = grey.blocks(int(np.clip(len(grey) // 6, 1, _BLOCK_FRAMES)))
    if known is not None:  # A block that held a jump of the stage would show everything twice.
        jumps = np.flatnonzero(np.hypot(*np.diff(known, axis=0).T) > sigma) + 1
        blocks = list(pairwise(sorted({*(start for start, _ in blocks), *jumps.tolist(), len(grey)})))
    total, peak = np.zeros((2, *grey.shape[1:]), np.float32)
    shifts = np.zeros((len(blocks), 2))
    hasty = 0
    for k, (band, brightest, points) in enumerate(in_threads(prepare, blocks)):
        if known is not None:
            shifts[k] = np.median(known[slice(*blocks[k])], axis=0)
        elif k:
            trend = (shifts[k - 1] - shifts[max(k - 4, 0)]) / max(min(k - 1, 3), 1)
            shifts[k] = _register(points, total, np.sqrt(k), shifts[k - 1], trend, sigma)
            hasty += np.hypot(*(shifts[k] - shifts[k - 1])) > max(FASTEST_DRIFT_PX * blocks[0][1], sigma)
            if hasty > max(len(blocks) / 6, 2):
                return _project(grey, sigma, False, progress, fine=fine)
        if np.hypot(*shifts[k]) > _LEAST_DRIFT_PX:
            back = np.array([[1, 0, -shifts[k, 1]], [0, 1, -shifts[k, 0]]])
            band, brightest = (cv2.warpAffine(image, back, band.shape[::-1]) for image in (band, brightest))
        total += band
        np.maximum(peak, brightest, out=peak)
        progress("Finding the axons", blocks[k][1], len(grey))
    wander, farthest = np.hypot(*np.diff(shifts, axis=0).T).sum(), np.hypot(*shifts.T).max()
    drift = _each_frame(grey, blocks, shifts) if known is None else known
    wanders = farthest > sigma and wander > _MOST_WANDER * farthest
    if known is None and (wanders or not is_the_stages(grey, sigma, drift)):
        return _project(grey, sigma, False, progress, fine=fine)
    peak -= np.median(peak[::8, ::8])
    parts = max(len(grey) // len(blocks) // _FINE_FRAMES, 1) if fine else 1
    passing = peak - np.maximum(total, 0) * np.float32(_BLEACHING / len(blocks) / np.sqrt(parts))
    snr = peak + total * np.float32(1 / noise_of(total))
    snr *= np.float32(1 / max(noise_of(snr), 1))
    for image in (snr, passing):
        image /= max(_noise_reach(image, sigma) / _NOISE_REACH, 1)
    return Projection(snr, passing, drift)


def _noise_reach(image: np.ndarray, sigma: float) -> float:
    """How high the noise reaches, which is higher than its scatter suggests if it has bright specks in it.

    In a view cropped close to an axon, every square tile holds a trail. Thin tiles of the same area fit beside it.
    """
    square, level, upright = (
        float(np.quantile(tile_maxima(image, round(height * sigma), round(256 / height * sigma)), 0.3))
        for height in (16, 4, 64)
    )
    thin = level if image.shape[0] < image.shape[1] else upright
    return min(square, 2 * thin)


def _each_frame(grey: GreyMovie, blocks: list[tuple[int, int]], shifts: np.ndarray) -> np.ndarray:
    """The drift in each frame, from that of each block."""
    drift = np.zeros((len(grey), 2))
    if np.hypot(*shifts.T).max() > 2 * _LEAST_DRIFT_PX:
        middles, frames = np.mean(blocks, axis=1) - 0.5, np.arange(len(grey))
        shifts = polylines.smooth(shifts, np.ones(len(shifts)), 1.0, 2)
        slopes = np.diff(shifts, axis=0)[[0, -1]] / np.diff(middles)[[0, -1], None]
        edges = np.array([-1.0, len(grey)])
        outer = shifts[[0, -1]] + slopes * (edges - middles[[0, -1]])[:, None]
        for axis in range(2):
            known = np.r_[outer[0, axis], shifts[:, axis], outer[1, axis]]
            drift[:, axis] = np.interp(frames, np.r_[edges[0], middles, edges[1]], known)
    return drift


def _register(
    points: np.ndarray, total: np.ndarray, noise: float, last: np.ndarray, trend: np.ndarray, sigma: float
) -> np.ndarray:
    """The shift that lays these ridge points on the ridges seen so far.

    Only movement across a ridge counts, so a filament sliding along its axon is never taken for drift.
    """
    points = points[:: len(points) // _MOST_POINTS + 1]
    places, across = points[:, :2], np.ascontiguousarray(points[:, 2:4])
    shift = last + trend
    offset, height = crests(total, places - shift, across, sigma).T
    seen = height > 4 * noise
    if seen.sum() < 10:
        return last
    across, gap = across[seen], across[seen] @ (shift - last) - offset[seen]
    trust = 1 / (1 / points[seen, 4] ** 2 + (noise / height[seen]) ** 2 + 1 / 20**2)
    weights, change = trust, np.zeros(2)
    for tolerance in (1.0, 0.5, 0.25):
        moment = across.T @ (across * weights[:, None])
        # Straight parallel ridges say nothing of drift along them, so none is assumed.
        change = np.linalg.lstsq(moment, across.T @ (weights * gap), rcond=0.02)[0]
        weights = trust / (1 + ((gap - across @ change) / (tolerance * sigma)) ** 2) ** 2
    return last + change if weights.sum() > 0.5 * trust.sum() else last


@compiled
def _mean(frames: np.ndarray) -> np.ndarray:
    mean = np.zeros(frames.shape[1:], np.float32)
    share = np.float32(1 / len(frames))
    for y in range(frames.shape[1]):
        for t in range(len(frames)):
            for x in range(frames.shape[2]):
                mean[y, x] += share * np.float32(frames[t, y, x])
    return mean


@compiled
def _ridge_points(snr: np.ndarray, step: int) -> np.ndarray:
    """Rows of (y, x, normal's y, normal's x, height) on the crests of long ridges: no spots and no tips."""
    points = np.empty((snr.size // step**2 // 4 + 1, 5))
    count = 0
    for y in range(step, snr.shape[0] - step, step):
        for x in range(step, snr.shape[1] - step, step):
            here = snr[y, x]
            if here < 4 or count == len(points):
                continue
            up, down, left, right = snr[y - step, x], snr[y + step, x], snr[y, x - step], snr[y, x + step]
            yy, xx = 2 * here - up - down, 2 * here - left - right
            xy = snr[y - step, x + step] + snr[y + step, x - step]
            xy = (xy - snr[y - step, x - step] - snr[y + step, x + step]) / 4
            angle = 0.5 * np.arctan2(2 * xy, xx - yy)
            dy, dx = np.sin(angle), np.cos(angle)
            slope_along = abs((down - up) * dx - (right - left) * dy)
            if yy + xx < 0.4 * here or np.hypot(xx - yy, 2 * xy) < 0.7 * (yy + xx) or slope_along > 0.2 * here:
                continue
            points[count, 0], points[count, 1], points[count, 2], points[count, 3] = y, x, dy, dx
            count += 1
    points = points[:count]
    found = crests(snr, points[:, :2].copy(), points[:, 2:4].copy(), step / 1.5)
    for i in range(count):
        points[i, 0] += found[i, 0] * points[i, 2]
        points[i, 1] += found[i, 0] * points[i, 3]
        points[i, 4] = max(found[i, 1], 1e-3)
    return points
