"""Screen out the candidates that cannot be grains in flight: dust, and what lies in the bed or off the frame."""

import numpy as np

from napari_saltation.core.imaging import FWHM_PER_SIGMA
from napari_saltation.grains.detection.features import RIDGE, RIM, SNR, THICKNESS, X, Y
from napari_saltation.grains.detection.scene import Scene

# A lens that the sensor just samples blurs by half a pixel, and the pixel's own square adds 1/√12 in quadrature.
_SHARPEST_SIGMA_PX = 0.6
_SMALLEST_GRAIN_SHARE = 0.33  # Sieved sand holds no grain smaller than this share of the usual size.
_RIM_SHARE_OF_PEAK = 0.95  # A candidate that is this bright at the frame's edge has its middle outside the frame.
_BED_CLEARANCE_PX, _BED_CLEARANCE_GRAINS = 1.2, 0.1  # The bed's own glints reach this far above its line.

# Elongation is ridge length over thickness. A thickness below is a share of that of the movie's typical grain.
_HAIR_ELONGATION, _STREAK_ELONGATION = 6, 2.2
_SPECK_THICKNESS = 0.75
_STREAK_THICKNESS_BY_ELONGATION = (3, 6), (0.62, 0.9)  # The longer a streak is, the less thin it need be.
_RIPPLE_THICKNESS_BY_SNR = (13, 24, 25), (0.85, 0.72, 0)  # Compression leaves ripples, and they are all faint.


def in_view(rows: np.ndarray, frames: np.ndarray, scene: Scene, whole_blobs: bool) -> np.ndarray:
    """Which candidates are in the air, and are not the tip of something whose middle is off the frame."""
    seen = whole_blobs | (rows[:, RIM] < _RIM_SHARE_OF_PEAK)
    if scene.bed:
        clearance = _BED_CLEARANCE_PX + _BED_CLEARANCE_GRAINS * scene.grain_size
        seen &= scene.bed.height(rows[:, Y], rows[:, X], frames) > clearance
    for top, left, bottom, right in scene.covered:  # A grain that a caption cuts would be placed wrongly.
        (y, x), reach = rows[:, [Y, X]].T + 0.5, scene.grain_size / 2
        seen &= (y < top - reach) | (y > bottom + reach) | (x < left - reach) | (x > right + reach)
    return seen


def is_dust(rows: np.ndarray, scene: Scene) -> np.ndarray:
    """Which candidates are thinner than a grain. A grain keeps its thickness however fast it flies."""
    thickness, elongation = rows[:, THICKNESS], rows[:, RIDGE] / rows[:, THICKNESS]
    least_sigma = max(_SHARPEST_SIGMA_PX, _SMALLEST_GRAIN_SHARE * scene.grain_size / FWHM_PER_SIGMA)
    sharpest = FWHM_PER_SIGMA * np.hypot(scene.smoothing, least_sigma)
    hair = (thickness < 1.1 * sharpest) & (elongation > _HAIR_ELONGATION)
    speck = (thickness < sharpest) & (thickness < _SPECK_THICKNESS * scene.thickness)
    thin = thickness < scene.thickness * np.interp(elongation, *_STREAK_THICKNESS_BY_ELONGATION)
    ripple = scene.compressed and thickness < scene.thickness * np.interp(rows[:, SNR], *_RIPPLE_THICKNESS_BY_SNR)
    return hair | speck | (thin & (elongation > _STREAK_ELONGATION)) | ripple
