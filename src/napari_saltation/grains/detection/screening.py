"""The candidates that are no grain in flight, whatever the sand: dust, and what lies in the bed or off the frame."""

import numpy as np

from napari_saltation.grains.detection.features import RIDGE, RIM, SNR, THICKNESS, X, Y
from napari_saltation.grains.detection.scene import FWHM_PER_SIGMA, Scene


def in_view(rows: np.ndarray, scene: Scene, whole_blobs: bool) -> np.ndarray:
    """In the air, and not the tip of something whose middle is off the frame."""
    seen = whole_blobs | (rows[:, RIM] < 0.95)
    if scene.bed:
        seen &= scene.bed.height(rows[:, Y], rows[:, X]) > 1.2 + 0.1 * scene.grain_size
    return seen


def is_dust(rows: np.ndarray, scene: Scene) -> np.ndarray:
    """A grain is as thick as any other however fast it flies. Dust is thinner, and the wind draws it out."""
    thickness, elongation = rows[:, THICKNESS], rows[:, RIDGE] / rows[:, THICKNESS]
    # No lens draws anything as sharp as a lone pixel, and no sieved sand holds grains a third of the usual size.
    sharpest = FWHM_PER_SIGMA * np.hypot(scene.smoothing, max(0.6, 0.14 * scene.grain_size))
    hair = (thickness < 1.1 * sharpest) & (elongation > 6)
    speck = (thickness < sharpest) & (thickness < 0.75 * scene.thickness)
    streak = (thickness < scene.thickness * np.interp(elongation, (3, 6), (0.62, 0.9))) & (elongation > 2.2)
    # Compression leaves faint ripples, and smears hot pixels.
    ripple = scene.compressed & (thickness < scene.thickness * np.interp(rows[:, SNR], (13, 24, 25), (0.85, 0.72, 0)))
    return hair | speck | streak | ripple
