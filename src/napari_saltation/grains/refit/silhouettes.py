"""Pictures in which grains that show as discs can be fitted as spots.

Discs hide each other, so their light does not add up, and a backlit bead has a bright middle. But a disc with its
middle filled and its edge softened is like a spot that the camera clipped, and so is a cluster of them.
"""

from collections.abc import Sequence

import cv2
import numpy as np
import pandas as pd

from napari_saltation.core.imaging import values_at
from napari_saltation.grains.detection.detector import Detector
from napari_saltation.grains.detection.images import FrameExcess
from napari_saltation.grains.refit.pixels import Film, Pixels

# These lengths are in diameters.
_SOFTENING = 1 / 8  # This σ gives a sharp edge about the slope of a spot's flank.
_RIM = 0.1  # The silhouette keeps its own grey this far in, which places its edge within a pixel.
_BODY = np.array([0.2, 0.3, 0.4])  # At one of these radii a disc is solid, between its middle and its edge.
_SPOT_WIDTH = 0.65  # At half its peak, a spot that is clipped to a disc is about this wide.

_LARGEST_MIDDLE = 0.4  # In diameters squared, which is half a disc. A larger hole is a gap between grains.
_CLIPPED_SHARE = 0.7  # Of the depth. Above it, one disc looks the same as two.
_DEPTH_QUANTILE = 0.25  # The depth is that of the fainter grains, so that they too are solid.


class Silhouettes(Pixels):
    """The pictures of one block, with its discs filled and clipped. `grains` are its detections."""

    spot_peak = 3.0

    def __init__(self, detector: Detector, block: range, sample: Sequence[int], grains: pd.DataFrame) -> None:
        super().__init__(detector, block, sample[:1])
        self._detector, self._size = detector, detector.scene.grain_size
        self.spot_width, self._frame_bytes = _SPOT_WIDTH * self._size, self.noise_var.nbytes
        self._rim = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * round(_RIM * self._size) + 1,) * 2)
        turns = np.exp(2j * np.pi * np.arange(12) / 12)
        rings = self._size * _BODY[:, None, None] * np.column_stack([turns.imag, turns.real])
        depths, views = [], list(detector.excesses(sample))
        for view in views:
            places = grains.loc[grains["frame"] == view.frame, ["y", "x"]].to_numpy()
            depths.append(np.median(values_at(view.excess, places[:, None, None] + rings), axis=2).max(axis=1))
        self._depth = np.float32(np.quantile(np.concatenate(depths), _DEPTH_QUANTILE))
        self._nothing = np.zeros((1, *self.noise_var.shape), np.float32)
        self.sample = [self._silhouettes(view) for view in views]

    def _read(self, frames: range) -> list[Film]:
        return [self._silhouettes(view) for view in self._detector.excesses(frames)]

    def _silhouettes(self, view: FrameExcess) -> Film:
        top = np.float32(_CLIPPED_SHARE) * self._depth
        light = np.minimum(view.excess[self._cropped.window], self._depth)
        light[self._inside(light)] = self._depth
        light = np.minimum(cv2.GaussianBlur(light, (0, 0), _SOFTENING * self._size), top)[None]
        light.flags.writeable = False  # as a movie's frames are, or the loops would compile twice
        weights, flicker = np.ones(1, np.float32), np.zeros((1, 4), np.float32)
        return Film(view.frame, light, weights, self._nothing, flicker, self.noise_var, 0, float(top))

    def _inside(self, light: np.ndarray) -> np.ndarray:
        """Which pixels are within the rim of a silhouette, bright middles included."""
        solid = (light > self._depth / 2).view(np.uint8)
        outlines, _ = cv2.findContours(solid, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        for outline in outlines:  # Those of holes run the other way round, so only their areas are positive.
            if 0 < cv2.contourArea(outline, oriented=True) < _LARGEST_MIDDLE * self._size**2:
                cv2.fillPoly(solid, [outline], (1,))
        return cv2.erode(solid, self._rim).view(bool)
