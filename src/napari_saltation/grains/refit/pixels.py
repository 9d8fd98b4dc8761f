"""A block's frames as the fit reads them: the light over the background, and how far each pixel can be trusted.

Most of a frame holds no grain that needs a fit, so its pixels are worked out only when they are asked for.
"""

from collections.abc import Iterator, Sequence
from math import isfinite
from typing import NamedTuple

import numpy as np

from napari_saltation.core.compiled import compiled, shared
from napari_saltation.grains.detection.detector import Detector
from napari_saltation.grains.detection.lighting import fit_flicker
from napari_saltation.grains.detection.shake import shifted
from napari_saltation.grains.refit.spots import Canvas

# A file is read forward, so going back takes it a stretch of frames at a time. The last few are still at hand.
_STRETCH_BYTES, _STRETCHES_KEPT = 32 << 20, 4
# A pixel that grains cover most of the time seems noisy, so none counts as noisier than this times the typical one.
_MOST_NOISE = 1.5
_BED_ERROR_PX = 0.5  # The bed's line may be found this much too high, so grains are followed this far under it.
_CLIPPED_PIXELS = 8  # Only a sensor's limit gives this many pixels the very same highest value.


class Film(NamedTuple):
    """Consecutive frames of the searched region."""

    first: int
    pixels: np.ndarray
    """(T, Y, X × channels), as recorded."""
    weights: np.ndarray
    background: np.ndarray
    """(1, Y, X), or one for each frame if the camera shook."""
    flicker: np.ndarray
    noise_var: np.ndarray
    """Infinite where grains cannot be seen whole."""
    channel: int
    limit: float
    """A pixel with this value in that channel was clipped, and its light is only a lower bound."""


@shared
def develop(film: Film, index: int, box: np.ndarray, gain: float, canvas: Canvas) -> None:
    """Put a box of one frame on the canvas, where it has no weight yet. A unit of light adds `gain` to the variance."""
    _, pixels, weights, background, flicker, noise_var, channel, limit = film
    residual, weight, own, channels = canvas.residual, canvas.weight, min(index, len(background) - 1), len(weights)
    offset, slope, low, high = flicker[index, 0], flicker[index, 1], flicker[index, 2], flicker[index, 3]
    for y in range(np.uint64(box[0]), np.uint64(box[2])):
        for x in range(np.uint64(box[1]), np.uint64(box[3])):
            if weight[y, x] != 0:
                continue
            at, level = np.int64(x) * channels, background[own, y, x]
            light = weights[0] * np.float32(pixels[index, y, np.uint64(at)]) - level
            if channels == 3:
                light += weights[1] * np.float32(pixels[index, y, np.uint64(at + 1)])
                light += weights[2] * np.float32(pixels[index, y, np.uint64(at + 2)])
            light -= offset + slope * level if (level > low) & (level < high) else np.float32(0)
            if isfinite(light):
                sign = np.float32(-1 if pixels[index, y, np.uint64(at + channel)] == limit else 1)
                residual[y, x] = light
                weight[y, x] = sign / (noise_var[y, x] + np.float32(gain) * max(light, np.float32(0)))


@compiled
def develop_boxes(film: Film, boxes: np.ndarray, canvas: Canvas) -> None:
    """Of the film's first frame, weighted by their noise alone."""
    for box in range(len(boxes)):
        develop(film, np.int64(0), boxes[box], np.float64(0), canvas)


class Pixels:
    """The films of one block. The frames in `sample` are kept at hand, each as a film of its own."""

    spot_peak = 1.0
    """About how many times a grain's contrast the peak of its spot is."""

    def __init__(self, detector: Detector, block: range, sample: Sequence[int]) -> None:
        search = detector.search_of(block[0])
        scene, background, cropped = search.scene, search.background, search.cropped
        self._block, self._cropped, self._mean, self._weights = block, cropped, background.mean, scene.weights
        self.spot_width = scene.grain_size
        """About how wide a grain's spot is at half its peak."""
        self.corner = np.array([cropped.top, cropped.left])
        """Where the films lie in the movie."""
        self.height = np.full(cropped.shape, np.inf, np.float32)
        """Each pixel's height above the bed."""
        if scene.bed:
            y, x = (np.arange(length, dtype=np.float32) for length in cropped.shape)
            self.height = scene.bed.height(y[:, None], x, block[len(block) // 2])
        self.in_air = self.height > -_BED_ERROR_PX
        least = scene.least_noise / scene.noise_excess * 2 * np.sqrt(np.pi) * scene.smoothing
        noise = np.full_like(background.noise, scene.noise) if scene.noise_is_given else background.noise
        noise = np.clip(noise, np.float32(least), np.float32(max(least, _MOST_NOISE * scene.noise)))
        self.noise_var = (np.float32(scene.noise_excess) * noise) ** 2
        self.noise_var[~self.in_air | scene.unsearched(cropped.shape, search.block)] = np.inf
        self.noise_var.reshape(-1)[background.hot_pixels] = np.inf

        frames = [next(cropped.raw_runs([frame])) for frame in sample]
        self._channel = int(np.argmax(scene.mix))
        self._limit = _limit(frames, dark=scene.polarity == "dark")
        self.sample = [self._film(*each) for each in zip(sample, frames, strict=True)]
        self._frame_bytes = frames[0].nbytes + bool(cropped.landmarks) * noise.nbytes
        self._kept: dict[range, list[Film]] = {}

    def height_at(self, place: np.ndarray) -> np.ndarray:
        """The height of the nearest pixel to each of these places in the movie. It is NaN if that is not in the air."""
        (y, x), (rows, columns) = np.rint(place - self.corner).astype(np.int64).T, self.height.shape
        at = y * columns + x
        seen = (y >= 0) & (y < rows) & (x >= 0) & (x < columns) & self.in_air.take(at, mode="clip")
        return np.where(seen, self.height.take(at, mode="clip"), np.nan)

    def films(self, backward: bool) -> Iterator[Film]:
        """The whole block, from its first frames or from its last."""
        length, step = max(_STRETCH_BYTES // self._frame_bytes, 1), -1 if backward else 1
        for start in range(0, len(self._block), length)[::step]:
            frames = self._block[start : start + length]
            films = self._kept.pop(frames, None) or self._read(frames)
            if not backward and start + _STRETCHES_KEPT * length >= len(self._block):
                self._kept[frames] = films
            yield from films[::step]

    def _read(self, frames: range) -> list[Film]:
        films, first = [], frames[0]
        for run in self._cropped.raw_runs(frames):
            films.append(self._film(first, run))
            first += len(run)
        return films

    def _film(self, first: int, run: np.ndarray) -> Film:
        flat, means = run.reshape(len(run), -1), self._mean[None]
        if self._cropped.landmarks:
            means = np.array([shifted(self._mean, self._cropped.shift_of(first + index)) for index in range(len(run))])
        flicker = [
            fit_flicker(pixels, self._weights, means[index % len(means)].reshape(-1))
            for index, pixels in enumerate(flat)
        ]
        pixels = run.reshape(*run.shape[:2], -1)
        flickers = np.array(flicker, np.float32)
        return Film(first, pixels, self._weights, means, flickers, self.noise_var, self._channel, self._limit)


def _limit(frames: Sequence[np.ndarray], dark: bool) -> float:
    """The value at which the camera clips grains: one that these frames pile up at, or else the end of the type."""
    extreme = (np.nanmin if dark else np.nanmax)([(np.nanmin if dark else np.nanmax)(frame) for frame in frames])
    if any(np.count_nonzero(frame == extreme) >= _CLIPPED_PIXELS for frame in frames):
        return float(extreme)
    if frames[0].dtype.kind == "f":
        return np.nan
    return float(np.iinfo(frames[0].dtype).min if dark else np.iinfo(frames[0].dtype).max)
