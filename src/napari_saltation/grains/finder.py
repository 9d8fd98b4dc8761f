"""The stages that take one frame to its candidates: background, mask, regions, measurements."""

from dataclasses import dataclass

import cv2
import numpy as np

from napari_saltation.errors import InputError
from napari_saltation.grains import features
from napari_saltation.grains.background import Background
from napari_saltation.grains.kernels import open_and_close
from napari_saltation.grains.lighting import remove_haze, to_grey
from napari_saltation.grains.peaks import drop_blunt_summits, find_peaks, group_peaks
from napari_saltation.grains.regions import blob_regions, grain_regions
from napari_saltation.grains.scene import Scene
from napari_saltation.grains.settings import DetectSettings

MOST_CANDIDATES = 50_000
"""In one frame."""

# A grain must also peak well above the threshold: at 4 σ alone, noise leaves specks in every frame.
_PEAK_OVER_THRESHOLD = 1.6


@dataclass(frozen=True)
class Candidates:
    """One frame's regions (see `regions`) and their rows of `features.MEASURES`."""

    foreground: np.ndarray
    mask: np.ndarray
    pixels: np.ndarray
    starts: np.ndarray
    rows: np.ndarray


class Finder:
    """Works on frames that share a background. It reuses its buffers, so each thread needs its own."""

    def __init__(self, scene: Scene, background: Background, settings: DetectSettings) -> None:
        self._scene, self._background, self._settings = scene, background, settings
        shape = background.mean.shape
        self.noise = scene.signal_noise(background.noise)
        if scene.bed:
            # Leave a rim under the surface, so that a grain on it is still measured whole.
            height = scene.bed.height(*np.ogrid[: shape[0], : shape[1]])
            self.noise[height < -1.5 * scene.signal_width] = np.finfo(np.float32).max / 1e3
        self._taps = cv2.getGaussianKernel(2 * round(2.2 * scene.smoothing) + 1, scene.smoothing, cv2.CV_32F)
        self._grey, self._signal = np.empty(shape, np.float32), np.empty(shape, np.float32)
        self._peaks = np.empty((MOST_CANDIDATES, 3), np.int64)
        self._pixels = np.empty((background.mean.size, 2), np.int32)

    def signal(self, frame: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The smoothed excess over the background, and where it passes the threshold."""
        to_grey(frame.reshape(-1), self._scene.weights, self._grey)
        self._background.subtract(self._grey)
        signal = cv2.sepFilter2D(self._grey, -1, self._taps, self._taps, dst=self._signal)
        tile_px = max(24.0, 5 * self._scene.signal_width)
        return signal, remove_haze(signal, self.noise, tile_px, self._settings.threshold)

    def find(self, frame: np.ndarray, foreground: np.ndarray | None = None) -> Candidates:
        """The candidates, valid until the next call. A given `foreground` replaces the mixture's own."""
        signal, own_foreground = self.signal(frame)
        foreground = own_foreground if foreground is None else foreground
        mask = open_and_close(foreground, self._settings)
        marks, pixels, width = mask.copy(), self._pixels, self._scene.signal_width
        if split := self._settings.split_touching:
            least_snr = _PEAK_OVER_THRESHOLD * self._settings.threshold
            count = find_peaks(signal, self.noise, marks, least_snr, self._scene.smoothing, self._peaks)
            _check_count(count)
            peaks = self._peaks[: drop_blunt_summits(self._peaks[:count], width)]
            leader = group_peaks(signal, self.noise, peaks, width, self._scene.smoothing)
            starts = grain_regions(signal, marks, peaks, leader, width, pixels)
        else:
            starts = blob_regions(signal, marks, pixels)
            _check_count(len(starts))
        rows = features.measure(signal, self.noise, marks, pixels, starts, split)
        features.measure_colour(frame.reshape(*signal.shape, -1), pixels, starts, rows)
        return Candidates(foreground, mask, pixels, starts, rows)


def _check_count(candidates: int) -> None:
    if candidates >= MOST_CANDIDATES:
        raise InputError(
            f"A frame has {MOST_CANDIDATES:,} candidates or more, which is the limit. "
            "Raise the threshold or the grain size, or choose a region."
        )
