"""The stage's drift and jumps in every frame, from specks that rest."""

from itertools import pairwise

import cv2
import numpy as np

from napari_saltation.core.compiled import compiled
from napari_saltation.core.progress import Progress
from napari_saltation.filaments import polylines
from napari_saltation.filaments.axon.ridges import band_pass, noise_of
from napari_saltation.filaments.axon.stillness import is_the_stages
from napari_saltation.filaments.grey_movie import GreyMovie

_MOST_SPECKS, _SPECK_SNR = 16, 8.0
_STEP_PX, _LONGEST_JUMP_PX = 2, 16
_RIGID_PX = 1.8  # Two specks rest if the distance between them stays this steady.
_LEAST_PRESENCE = 0.9  # As a share of the frames.


def landmark_drift(grey: GreyMovie, sigma: float, progress: Progress) -> np.ndarray | None:
    """Each frame's shift from the first, from the specks that keep their places relative to each other, or else None.

    One speck alone may be a cargo, and so may several in step, which is why the drift must also make the movie stiller.
    """
    first = grey.frame(0)
    starts = _specks(first, sigma)
    if not len(starts):
        return None
    half = round(3 * sigma)
    kernel = np.exp(-0.5 * (np.arange(-half, half + 1) / sigma) ** 2).astype(np.float32)
    places, latest = np.full((len(grey), len(starts), 2), np.nan), starts.copy()
    heights, missed = np.zeros(len(starts)), np.zeros(len(starts))
    for start, stop in grey.blocks():
        progress("Measuring drift", start, len(grey))
        allowed = (1 - _LEAST_PRESENCE) * len(grey)
        _follow_specks(grey.read(start, stop), kernel, latest, heights, missed, allowed, places[start:stop])
        # A speck that the stage carried out of the view has not failed.
        at_edge = np.minimum(latest, np.subtract(first.shape, latest)).min(axis=1) < _LONGEST_JUMP_PX
        kept = (missed <= allowed) | (at_edge & (np.isfinite(places[..., 0]).mean(axis=0) > 0.2))
        if not (missed <= allowed).any():
            return None
    shifts = (places - starts)[:, kept]
    sample = shifts[:: len(shifts) // 200 + 1]
    apart = np.abs(sample[:, :, None] - sample[:, None]).max(axis=-1)
    rigid = (apart < _RIGID_PX).sum(axis=0) > 0.85 * np.maximum(np.isfinite(apart).sum(axis=0), 0.2 * len(sample))
    travel = np.nansum(np.abs(np.diff(sample, axis=0)), axis=(0, 2))
    lost = missed[kept] > allowed
    # Of specks that all move apart, the one that stays in view and moves least is the likeliest to rest.
    alone = np.arange(len(travel)) == np.where(lost, np.inf, travel).argmin()
    group = rigid[rigid.sum(axis=1).argmax()] if rigid.sum(axis=1).max() > 1 else alone
    if lost[group].all():
        return None
    shifts = np.ma.masked_invalid(shifts[:, group])
    shifts -= np.ma.median(shifts - np.ma.median(shifts, axis=1, keepdims=True), axis=0)
    drift = np.ma.median(shifts, axis=1)
    frames, known = np.arange(len(grey)), ~np.ma.getmaskarray(drift)[:, 0]
    drift = _smoothed(np.column_stack([np.interp(frames, frames[known], axis[known]) for axis in drift.data.T]))
    return drift if is_the_stages(grey, sigma, drift, starts[kept][group]) else None


def _smoothed(drift: np.ndarray) -> np.ndarray:
    """Drift is smooth between the stage's jumps, and the specks' noise would otherwise pass into every track."""
    steps = np.hypot(*np.diff(drift, axis=0).T)
    edges = [0, *np.flatnonzero(steps > max(5 * np.median(steps), 0.3)) + 1, len(drift)]
    drift = np.concatenate([polylines.smooth(drift[a:b], np.ones(b - a), 100, 2) for a, b in pairwise(edges)])
    return drift - drift[0]


def _specks(frame: np.ndarray, sigma: float) -> np.ndarray:
    """The brightest points from which the light falls away in every direction."""
    band, reach = band_pass(frame, sigma), round(4 * sigma)
    tops = (band == cv2.dilate(band, np.ones((2 * reach + 1,) * 2, np.uint8))) & (band > _SPECK_SNR * noise_of(band))
    points = np.argwhere(tops[reach:-reach, reach:-reach]) + reach
    angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    ring = points[:, None] + np.rint(reach * np.column_stack([np.sin(angles), np.cos(angles)])).astype(int)
    height = band[tuple(points.T)]
    alone = band[ring[..., 0], ring[..., 1]].max(axis=1) < 0.6 * height
    return points[alone][np.argsort(-height[alone])[:_MOST_SPECKS]].astype(float)


@compiled
def _follow_specks(
    frames: np.ndarray,
    kernel: np.ndarray,
    latest: np.ndarray,
    heights: np.ndarray,
    missed: np.ndarray,
    allowed: float,
    places: np.ndarray,
) -> None:
    """Look for each speck where it last was, then where the stage's jump would put it, and only then all round."""
    for t in range(len(frames)):
        jump_y = jump_x = 0.0
        for attempt, reach in enumerate((_STEP_PX, _STEP_PX, _LONGEST_JUMP_PX)):
            sought = [k for k in range(len(latest)) if missed[k] <= allowed and np.isnan(places[t, k, 0])]
            if attempt == 1:
                jump_y, jump_x = _jump(frames[t], kernel, latest, heights, sought)
            for k in sought:
                y, x, height = _summit(frames[t], kernel, latest[k, 0] + jump_y, latest[k, 1] + jump_x, reach)
                if height > 0.5 * heights[k]:
                    latest[k, 0], latest[k, 1], places[t, k, 0], places[t, k, 1] = y, x, y, x
                    heights[k] += (height - heights[k]) * (0.1 if heights[k] else 1.0)
                else:
                    missed[k] += attempt == 2


@compiled
def _jump(
    frame: np.ndarray, kernel: np.ndarray, latest: np.ndarray, heights: np.ndarray, sought: list[int]
) -> tuple[float, float]:
    """The shift that finds the most of these specks again. Alone, each would take the brightest one near it."""
    most, jump = 1, (0.0, 0.0)
    for k in sought if len(sought) > 1 else sought[:0]:
        y, x, height = _summit(frame, kernel, latest[k, 0], latest[k, 1], _LONGEST_JUMP_PX)
        down, across, found = y - latest[k, 0], x - latest[k, 1], 0
        for other in sought if height > 0 else sought[:0]:
            there = _summit(frame, kernel, latest[other, 0] + down, latest[other, 1] + across, _STEP_PX)[2]
            found += there > 0.5 * heights[other]
        if found > most:
            most, jump = found, (down, across)
    return jump


@compiled
def _summit(frame: np.ndarray, kernel: np.ndarray, row: float, column: float, reach: int) -> tuple[float, float, float]:
    """The place and height of the smoothed frame's highest point within reach. The height is 0 if it is no peak."""
    half, size, y, x = len(kernel) // 2, 2 * reach + 1, int(row + 0.5), int(column + 0.5)
    rows, smooth, ground = np.zeros((size + 2 * half, size)), np.zeros((size, size)), 0.0
    for i in range(size + 2 * half):
        pixels = frame[min(max(y + i - reach - half, 0), frame.shape[0] - 1)]
        for j in range(size):
            for k in range(len(kernel)):
                rows[i, j] += kernel[k] * pixels[min(max(x + j + k - reach - half, 0), len(pixels) - 1)]
    a = b = 0
    for i in range(size):
        for j in range(size):
            for k in range(len(kernel)):
                smooth[i, j] += kernel[k] * rows[i + k, j]
            if smooth[i, j] > smooth[a, b]:
                a, b = i, j
    if not (0 < a < size - 1 and 0 < b < size - 1):
        return 0.0, 0.0, 0.0
    for weight in kernel:
        ground += weight * (rows[a, b] + rows[a + 2 * half, b]) / 2
    top = smooth[a, b]
    down = (smooth[a + 1, b] - smooth[a - 1, b]) / (4 * top - 2 * smooth[a + 1, b] - 2 * smooth[a - 1, b] + 1e-30)
    across = (smooth[a, b + 1] - smooth[a, b - 1]) / (4 * top - 2 * smooth[a, b + 1] - 2 * smooth[a, b - 1] + 1e-30)
    return y + a - reach + down, x + b - reach + across, top - ground
