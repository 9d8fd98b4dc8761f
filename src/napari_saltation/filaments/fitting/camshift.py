"""Camshift along the axon: follow each patch of light for as long as it is alone and keeps its size.

These are the four published steps in one dimension. Their tracks give the motion prior and the first hypotheses.
"""

import cv2
import numpy as np

from napari_saltation.core.compiled import compiled
from napari_saltation.filaments.fitting.cargo import Cargo

_THRESHOLD = 3.2  # In standard deviations of the smoothed noise.
_SIZE_CHANGE, _LEVEL_CHANGE = 0.15, 2.0  # More than this in a frame is a meeting with something else.
_FEWEST_FRAMES = 3
_LONGEST_JUMP_SIGMAS = 60


def camshift_tracks(light: np.ndarray, noise: np.ndarray, sigma: float, longest_step: float | None) -> list[Cargo]:
    """The tracks on a kymograph whose columns have this noise. The surest come first: they move and stay alike."""
    patches = find_patches(light, noise, sigma)
    first = np.searchsorted(patches[:, 0], np.arange(len(light) + 1))
    labels = _shift_windows(patches, first, sigma, float(longest_step or _LONGEST_JUMP_SIGMAS * sigma))
    order = np.argsort(labels, kind="stable")
    counts = np.bincount(labels)
    stops, ranked = np.cumsum(counts), []
    for label in np.flatnonzero(counts >= min(_FEWEST_FRAMES, len(light))):
        rows = patches[order[stops[label] - counts[label] : stops[label]]]
        cargo = Cargo(int(rows[0, 0]), rows[:, 1:3].copy(), rows[:, 3].copy(), np.zeros(len(rows)), sigma)
        steps = np.diff(cargo.ends, axis=0)
        moving = (steps[:, 0] * steps[:, 1] > (sigma / 2) ** 2).sum()
        whole = cargo.is_whole(light).mean() > 0.5
        ranked.append(((moving + np.sqrt(len(rows)) / 2) * min(rows[:, 3].mean(), 8) * (1 if whole else 0.1), cargo))
    return [cargo for _, cargo in sorted(ranked, key=lambda pair: -pair[0])]


def find_patches(light: np.ndarray, noise: np.ndarray, sigma: float) -> np.ndarray:
    """Step 1, binarising. Rows of frame, low end, high end and level, for each stretch above half its own level."""
    kernel = cv2.getGaussianKernel(2 * int(2.5 * sigma) + 1, sigma, cv2.CV_32F)
    smooth = cv2.filter2D(cv2.patchNaNs(light.copy()), -1, kernel.T, borderType=cv2.BORDER_REPLICATE)
    return _patches(smooth, _THRESHOLD * float(np.linalg.norm(kernel)) * noise)


@compiled
def _patches(light: np.ndarray, threshold: np.ndarray) -> np.ndarray:
    found, count, places = np.empty((light.size // 8 + light.shape[1], 4)), 0, light.shape[1]
    for t in range(len(light)):
        row, stop = light[t], 0
        while stop < places:
            start, total, squares, peak = stop, 0.0, 0.0, 0.0
            while stop < places and row[stop] > 0.5 * threshold[stop]:
                total, squares, peak = (
                    total + row[stop],
                    squares + row[stop] ** 2,
                    max(peak, row[stop] / threshold[stop]),
                )
                stop += 1
            s = start
            while peak > 1 and s < stop and count < len(found):
                half, first, top = 0.5 * squares / total, s, 0.0
                while s < stop and row[s] > half:
                    top, s = max(top, row[s]), s + 1
                if s > first and top > threshold[first]:
                    low, high = first - 0.5, s - 0.5
                    if first > 0 and row[first - 1] < half:
                        low = first - (row[first] - half) / (row[first] - row[first - 1])
                    if s < places and row[s] < half:
                        high = s - 1 + (row[s - 1] - half) / (row[s - 1] - row[s])
                    found[count, 0], found[count, 1], found[count, 2], found[count, 3] = t, low, high, top
                    count += 1
                s += 1
            stop += 1
    return found[:count]


@compiled
def _shift_windows(patches: np.ndarray, first: np.ndarray, sigma: float, reach: float) -> np.ndarray:
    """Steps 2 to 4. A label for each patch, which it shares with the one whose window settled on it."""
    labels, velocity = np.arange(len(patches)), np.zeros(len(patches))
    followed = np.zeros(len(patches), np.bool_)
    for t in range(len(first) - 2):
        # A window that is left empty is widened, but only after the others have taken their patches.
        for margin in (sigma, 4 * sigma, reach):
            for i in range(first[t], first[t + 1]):
                size, middle = patches[i, 2] - patches[i, 1], (patches[i, 1] + patches[i, 2]) / 2
                best, nearest = -1, np.inf
                for j in range(first[t + 1], first[t + 1] if followed[i] else first[t + 2]):
                    # On a binary row, the mean shift ends at the middle of the patch nearest the prediction.
                    step = (patches[j, 1] + patches[j, 2]) / 2 - middle
                    away = min(abs(step - velocity[i]), abs(step) + sigma)
                    away -= max(patches[j, 2] - patches[j, 1] - size, 0) / 2
                    if away < min(nearest, margin) and abs(step) <= reach:
                        best, nearest = j, away
                if best < 0:
                    continue
                followed[i] = True
                alike = abs(patches[best, 2] - patches[best, 1] - size) < _SIZE_CHANGE * size + sigma
                ratio = patches[best, 3] / patches[i, 3]
                if alike and labels[best] == best and 1 / _LEVEL_CHANGE < ratio < _LEVEL_CHANGE:
                    labels[best], velocity[best] = labels[i], (patches[best, 1] + patches[best, 2]) / 2 - middle
    return labels
