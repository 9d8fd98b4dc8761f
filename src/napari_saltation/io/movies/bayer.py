"""Colour from a sensor's mosaic."""

import numpy as np

_OPENCV_NAMES = {"rggb": "BG", "bggr": "RG", "grbg": "GB", "gbrg": "GR"}  # it names the second row's pixels


def demosaic(mosaic: np.ndarray, pattern: str) -> np.ndarray:
    """RGB at the mosaic's own depth. `pattern` is its top left four pixels, such as "rggb"."""
    import cv2

    return cv2.cvtColor(np.ascontiguousarray(mosaic), getattr(cv2, f"COLOR_Bayer{_OPENCV_NAMES[pattern]}2RGB"))
