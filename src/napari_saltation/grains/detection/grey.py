"""A whole frame in one tone, for the steps that are not compiled."""

import cv2
import numpy as np


def grey_of(frame: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The channels mixed by `weights`, as float32, with 0 where there is no data."""
    grey = frame * weights[0] if frame.ndim == 2 else cv2.transform(frame.astype(np.float32), weights[None])
    return np.nan_to_num(grey, copy=False) if frame.dtype.kind == "f" else grey
