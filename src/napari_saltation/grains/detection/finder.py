"""The stages that take one frame to its candidates: background, mask, regions, measurements."""

from typing import NamedTuple

import numpy as np

from napari_saltation.core.compiled import aligned, compiled, inner
from napari_saltation.core.errors import InputError
from napari_saltation.grains.detection.background import Background
from napari_saltation.grains.detection.features import MEASURES, measure, measure_colour
from napari_saltation.grains.detection.kernels import blank_masks, offsets, open_and_close, within_margins
from napari_saltation.grains.detection.lighting import fit_flicker, remove_haze
from napari_saltation.grains.detection.peaks import find_peaks, group_peaks
from napari_saltation.grains.detection.regions import blob_regions, grain_regions
from napari_saltation.grains.detection.scene import Scene
from napari_saltation.grains.detection.silhouettes import separate_silhouettes
from napari_saltation.grains.detection.smoothing import Smoother, make_smoother, smooth_excess
from napari_saltation.grains.settings import DetectSettings

MOST_CANDIDATES = 50_000
"""In one frame."""

# A grain must also peak well above the threshold: at 4 σ alone, noise leaves specks in every frame.
_PEAK_OVER_THRESHOLD = 1.6
# Haze is measured in tiles so much wider than a grain that one grain cannot lift a tile's level.
_HAZE_TILE_GRAINS, _LEAST_HAZE_TILE_PX = 5, 24.0


class _Plan(NamedTuple):
    weights: np.ndarray
    main_channel: int
    background: Background
    noise: np.ndarray
    smoothing: float
    width: float
    threshold: float
    opening: np.ndarray
    closing: np.ndarray
    split: bool
    streaked: bool


class _Workspace(NamedTuple):
    smoother: Smoother
    signal: np.ndarray
    masks: np.ndarray
    mask_words: np.ndarray
    peaks: np.ndarray
    pixels: np.ndarray


class Finder:
    """Works on frames that share a background. It reuses its images, so each thread needs its own."""

    def __init__(self, scene: Scene, background: Background, settings: DetectSettings, block: range = range(1)) -> None:
        shape = background.mean.shape
        self.noise = scene.signal_noise(background.noise)
        self.noise[scene.unsearched(shape, block)] = np.finfo(np.float32).max / 1e3
        self._silhouette_px = scene.grain_size if scene.angular and settings.split_touching else None
        self._plan = _Plan(
            scene.weights,
            int(np.argmax(scene.mix)),
            background,
            self.noise,
            scene.smoothing,
            scene.signal_width,
            settings.threshold,
            offsets(settings.kernel_shape, settings.opening),
            offsets(settings.kernel_shape, settings.closing),
            settings.split_touching and not scene.angular,
            scene.streaked,
        )
        masks = blank_masks(shape, self._plan.opening, self._plan.closing)
        self.last = _Workspace(
            smoother=make_smoother(scene.smoothing, shape),
            signal=aligned(shape),
            masks=masks,
            mask_words=within_margins(masks[2], shape[0]).view(np.uint64),
            peaks=np.empty((MOST_CANDIDATES, 3), np.int64),
            pixels=np.empty((background.mean.size + 1, 2), np.int64),
        )
        """Each stage's image of the latest frame."""
        self._starts = np.zeros(1, np.int64)

    def find(self, frames: np.ndarray, foregrounds: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The number of candidates in each frame, and all their rows of `MEASURES`.

        Given `foregrounds` replace the mixture's own.
        """
        if self._silhouette_px:
            least = _PEAK_OVER_THRESHOLD * self._plan.threshold * self.noise
            masks = np.array([separate_silhouettes(self.signal_of(one), least, self._silhouette_px) for one in frames])
            foregrounds = masks if foregrounds is None else masks * (foregrounds > 0)
        counts, rows = self._run(frames, foregrounds, signal_only=False)
        if counts.max() >= MOST_CANDIDATES:
            raise InputError(
                f"A frame has {MOST_CANDIDATES:,} candidates or more, which is the limit. "
                "Raise the threshold or the grain size, or choose a region."
            )
        return counts, rows

    def signal_of(self, frame: np.ndarray) -> np.ndarray:
        """The frame's smoothed excess over the background. The next call writes over it."""
        self._run(frame[None], None, signal_only=True)
        return self.last.signal

    def _run(
        self, frames: np.ndarray, foregrounds: np.ndarray | None, signal_only: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        if foregrounds is None:
            foregrounds = np.empty((0, *self.noise.shape), np.uint8)
        counts, flat = np.zeros(len(frames), np.int64), frames.reshape(len(frames), -1)
        rows, self._starts = _find(flat, foregrounds, self._plan, self.last, signal_only, counts)
        return counts, rows.copy()  # The copy lets go of the spare room.

    def foreground_and_mask(self) -> tuple[np.ndarray, np.ndarray]:
        """The latest frame's, before and after opening and closing."""
        height, width = self.noise.shape
        foreground, _, mask = (within_margins(image, height)[:, :width] > 0 for image in self.last.masks)
        return foreground, mask

    def labels(self, chosen: np.ndarray) -> np.ndarray:
        """The latest frame's candidates for which `chosen` is true, painted 1, 2, 3…"""
        numbers, labels = np.cumsum(chosen) * chosen, np.zeros(self.noise.shape, np.int32)
        labels[tuple(self.last.pixels[: self._starts[-1]].T)] = np.repeat(numbers, np.diff(self._starts))
        return labels


@compiled
def _find(
    frames: np.ndarray, foregrounds: np.ndarray, plan: _Plan, work: _Workspace, signal_only: bool, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fill `counts`. Return the rows of all these flat frames, and the starts of the last one's regions."""
    signal, noise, pixels = work.signal, plan.noise, work.pixels
    foreground, mask = within_margins(work.masks[0], len(signal)), within_margins(work.masks[2], len(signal))
    starts, rows, end = np.zeros(1, np.int64), np.empty((0, len(MEASURES)), np.float32), 0
    tile_px = max(_LEAST_HAZE_TILE_PX, _HAZE_TILE_GRAINS * plan.width)
    for index in range(len(frames)):
        frame = frames[index]  # iterating would lose that it is contiguous
        image = frame.reshape(signal.shape[0], signal.shape[1], -1)
        flicker = fit_flicker(frame, plan.weights, plan.background.mean.reshape(-1))
        smooth_excess(frame, plan.weights, plan.background, flicker, work.smoother, signal)
        remove_haze(signal, noise, tile_px, plan.threshold, foreground)
        if signal_only:
            break
        blank = _is_blank(frame)
        if blank or len(foregrounds):
            for y in range(len(signal)):
                for x in range(signal.shape[1]):
                    foreground[y, x] = 0 if blank else foregrounds[index, y, x]
        open_and_close(work.masks, signal.shape, plan.opening, plan.closing)
        if plan.split:
            least_snr = _PEAK_OVER_THRESHOLD * plan.threshold
            counts[index] = find_peaks(signal, noise, mask, work.mask_words, least_snr, plan.smoothing, work.peaks)
            if counts[index] >= MOST_CANDIDATES:
                break
            peaks = work.peaks[: counts[index]]
            leader = group_peaks(
                signal, noise, image[:, :, plan.main_channel], peaks, plan.width, plan.smoothing, plan.streaked
            )
            starts = grain_regions(signal, mask, peaks, leader, plan.width, plan.streaked, pixels)
        else:
            starts = blob_regions(signal, mask, pixels)
        counts[index] = len(starts) - 1
        if counts[index] >= MOST_CANDIDATES:
            break
        first, end = end, end + counts[index]
        if end > len(rows):
            rows = _enlarged(rows, first, 2 * end)
        measure(signal, noise, mask, pixels, starts, plan.split, rows[first:end])
        measure_colour(image, pixels, starts, rows[first:end])
    return rows[:end], starts


@inner
def _is_blank(frame: np.ndarray) -> bool:
    """A dropped frame is all one value, which in a backlit movie would be all grain."""
    at = 1
    while at < len(frame) and frame[at] == frame[0]:
        at += 1
    return at == len(frame)


@inner
def _enlarged(rows: np.ndarray, filled: int, length: int) -> np.ndarray:
    larger = np.empty((length, len(MEASURES)), np.float32)
    for row in range(filled):  # numba takes seconds to compile a slice assignment.
        for column in range(len(MEASURES)):
            larger[row, column] = rows[row, column]
    return larger
