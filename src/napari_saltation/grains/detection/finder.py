"""The stages that take one frame to its candidates: background, mask, regions, measurements."""

from typing import NamedTuple

import numpy as np

from napari_saltation.core.compiled import aligned, compiled, inner
from napari_saltation.core.errors import InputError
from napari_saltation.grains.detection.background import Background
from napari_saltation.grains.detection.features import MEASURES, measure, measure_colour
from napari_saltation.grains.detection.kernels import blank_masks, offsets, open_and_close, within_margins
from napari_saltation.grains.detection.lighting import Mixer, fit_flicker, make_mixer, remove_haze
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
    streaked: bool


class _Workspace(NamedTuple):
    smoother: Smoother
    signal: np.ndarray
    masks: np.ndarray
    mask_words: np.ndarray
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
            scene.streaked,
        )
        masks = blank_masks(shape, self._plan.opening, self._plan.closing)
        self.last = _Workspace(
            smoother=make_smoother(scene.smoothing, shape),
            signal=aligned(shape),
            masks=masks,
            mask_words=within_margins(masks[2], shape[0]).view(np.uint64),
            pixels=np.empty((background.mean.size + 1, 2), np.int64),
        )
        """Each stage's image of the latest frame."""
        self._starts = np.zeros(1, np.int64)
        self._peaks = (
            np.empty((MOST_CANDIDATES, 3), np.int64) if settings.split_touching and not scene.angular else None
        )
        self._rows = np.empty((2 * MOST_CANDIDATES, len(MEASURES)), np.float32, order="F")  # The table wants columns.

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
        counts, flat = np.zeros(len(frames), np.int64), frames.reshape(len(frames), -1)
        mixer, found, done = make_mixer(self._plan.weights, frames.dtype, self.noise.shape[1]), [], 0
        how = mixer, self._plan, self.last, self._peaks, True if self._peaks is None else None, signal_only
        while done < len(frames) and counts.max() < MOST_CANDIDATES:
            done, end, self._starts = _find(flat, foregrounds, done, *how, counts, self._rows)
            found.append(self._rows[:end].copy(order="F"))
        return counts, np.concatenate(found) if len(found) > 1 else found[0]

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
    frames: np.ndarray,
    foregrounds: np.ndarray | None,
    first: int,
    mixer: Mixer,
    plan: _Plan,
    work: _Workspace,
    peaks: np.ndarray | None,
    whole_blobs: bool | None,
    signal_only: bool,
    counts: np.ndarray,
    rows: np.ndarray,
) -> tuple[int, int, np.ndarray]:
    """Fill `counts` and `rows` from flat frames, from the `first` on, while there is room.

    Return the next frame, the number of rows, and the starts of the last frame's regions. One of `peaks` and
    `whole_blobs` is None: numba does not compile a branch that needs an argument which is None.
    """
    signal, noise, pixels = work.signal, plan.noise, work.pixels
    foreground, mask = within_margins(work.masks[0], len(signal)), within_margins(work.masks[2], len(signal))
    starts, end, done = counts, 0, first
    tile_px = max(_LEAST_HAZE_TILE_PX, _HAZE_TILE_GRAINS * plan.width)
    for index in range(first, len(frames)):
        if end + MOST_CANDIDATES > len(rows):
            break
        done += 1
        frame = frames[index]  # iterating would lose that it is contiguous
        image = frame.reshape(signal.shape[0], signal.shape[1], -1)
        flicker = fit_flicker(frame, plan.weights, plan.background.mean.reshape(-1))
        smooth_excess(frame, mixer, plan.background, flicker, work.smoother, signal)
        remove_haze(signal, noise, tile_px, plan.threshold, foreground)
        if signal_only:
            break
        if foregrounds is not None:
            for y in range(len(signal)):
                for x in range(signal.shape[1]):
                    foreground[y, x] = foregrounds[index, y, x]
        if _is_blank(frame):
            foreground.reshape(-1).fill(np.uint8(0))
        open_and_close(work.masks, signal.shape, plan.opening, plan.closing)
        if peaks is not None:
            least_snr = _PEAK_OVER_THRESHOLD * plan.threshold
            counts[index] = find_peaks(signal, noise, mask, work.mask_words, least_snr, plan.smoothing, peaks)
            if counts[index] >= MOST_CANDIDATES:
                break
            own, raw = peaks[: counts[index]], image[:, :, plan.main_channel]
            leader = group_peaks(signal, noise, raw, own, plan.width, plan.smoothing, plan.streaked)
            starts = grain_regions(signal, mask, own, leader, plan.width, plan.streaked, pixels)
        if whole_blobs is not None:
            starts = blob_regions(signal, mask, pixels)
        counts[index] = len(starts) - 1
        if counts[index] >= MOST_CANDIDATES:
            break
        measured = rows[end : (end := end + counts[index])]
        measure(signal, noise, mask, pixels, starts, peaks is not None, measured)
        measure_colour(image, pixels, starts, measured)
    return done, end, starts


@inner
def _is_blank(frame: np.ndarray) -> bool:
    """A dropped frame is all one value, which in a backlit movie would be all grain."""
    at = 1
    while at < len(frame) and frame[at] == frame[0]:
        at += 1
    return at == len(frame)
