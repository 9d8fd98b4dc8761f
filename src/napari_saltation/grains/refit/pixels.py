"""A block's frames as the fit reads them: the light over the background, and how far each pixel can be trusted."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from napari_saltation.grains.detection.detector import Detector

_BYTES_READ_BACKWARD = 32 << 20  # A file is read forward, so going back takes it a run of frames at a time.
# A pixel that grains cover most of the time seems noisy, so none counts as noisier than this times the typical one.
_MOST_NOISE = 1.5
_CLIPPED_PIXELS = 8  # Only a sensor's limit gives this many pixels the very same highest value.


class Picture(NamedTuple):
    frame: int
    light: np.ndarray
    noise_var: np.ndarray
    """Infinite where grains cannot be seen whole."""
    clipped: np.ndarray
    """The flat indices of the pixels whose light is only a lower bound."""

    def weight(self, gain: float) -> np.ndarray:
        """The weights of a `Canvas`, if each unit of light adds `gain` to a pixel's variance."""
        weight = np.maximum(self.light, 0)
        weight *= gain
        weight += self.noise_var
        np.reciprocal(weight, out=weight)
        weight.reshape(-1)[self.clipped] *= -1
        return weight


class Pixels:
    """The pictures of one block."""

    spot_peak = 1.0
    """About how many times a grain's contrast the peak of its spot is."""

    def __init__(self, detector: Detector, block: range) -> None:
        self._detector, scene = detector, detector.scene
        self._channel, self._dark = int(np.argmax(scene.mix)), scene.polarity == "dark"
        self.spot_width = scene.grain_size
        """About how wide a grain's spot is at half its peak."""
        _, height, width = detector.recording.shape or (0, 0, 0)
        self.height = np.full((height, width), np.inf, np.float32)
        """Each pixel's height above the bed."""
        if scene.bed:
            self.height[:] = scene.bed.height(np.arange(height)[:, None], np.arange(width), block[len(block) // 2])
        least = scene.least_noise / scene.noise_excess * 2 * np.sqrt(np.pi) * scene.smoothing
        self._noise_excess = np.float32(scene.noise_excess)
        self._noise_range = np.float32(least), np.float32(max(least, _MOST_NOISE * scene.noise))

    def pictures(self, frames: Sequence[int], backward: bool = False) -> Iterator[Picture]:
        """These frames, which are in order of time, from the first or from the last."""
        if not backward:
            yield from self._read(frames)
            return
        length = max(_BYTES_READ_BACKWARD // self.height.nbytes, 1)
        for stop in range(len(frames), 0, -length):
            yield from reversed(list(self._read(frames[max(stop - length, 0) : stop])))

    def _read(self, frames: Sequence[int]) -> Iterator[Picture]:
        last_noise = noise_var = None
        for frame, light, noise, pixels in self._detector.excesses(frames):
            if noise is not last_noise or noise_var is None:
                last_noise, noise_var = noise, (self._noise_excess * np.clip(noise, *self._noise_range)) ** 2
                noise_var[(self.height <= 0) | ~(noise < np.inf)] = np.inf
            raw = pixels[..., self._channel] if pixels.ndim == 3 else pixels
            at_limit = np.flatnonzero(raw == (raw.min() if self._dark else raw.max()))
            yield Picture(frame, light, noise_var, at_limit[: len(at_limit) * (len(at_limit) >= _CLIPPED_PIXELS)])
