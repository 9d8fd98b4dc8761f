"""A kymograph that comes as a picture, with no movie behind it."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d

from napari_saltation.core.errors import InputError
from napari_saltation.core.frame_times import FrameTimes
from napari_saltation.core.frames import no_data_as_nan
from napari_saltation.core.imaging import FWHM_PER_SIGMA
from napari_saltation.core.recording import Recording
from napari_saltation.filaments.axon.kymograph import Kymograph, pixel_in_position_units
from napari_saltation.filaments.axon.kymograph_files import open_picture
from napari_saltation.filaments.axon.paths import AxonPath
from napari_saltation.filaments.axon.ridges import USUAL_SIGMA
from napari_saltation.filaments.fitting.camshift import find_patches
from napari_saltation.filaments.fitting.resting import foreground
from napari_saltation.filaments.settings import FollowSettings

_PATCH_SIGMAS = 2.9  # The width of a spot at the level where patches are cut.
_MOST_PIXELS = 200_000_000


def as_kymograph(picture: Any, settings: FollowSettings) -> Kymograph:
    """Take a picture, or the file of one, as a straight axon in a movie that is one row high."""
    recording = Recording()
    if isinstance(picture, str | Path):
        recording = Recording(Path(picture).name)
        picture, calibration = open_picture(Path(picture))
        recording = recording.updated(calibration=calibration)
    image = _grey(picture, settings.channel)
    known = np.isfinite(image)
    light = np.where(known, image, np.median(image[known]) if known.any() else np.float32(0))
    # Tracks cover the lesser part of a picture, so they lie on the side of its longer tail.
    low, middle, high = np.quantile(cv2.blur(light, (3, 3)), [0.005, 0.5, 0.995])
    if settings.polarity == "dark" or (settings.polarity == "auto" and middle - low > 1.5 * (high - middle)):
        light = -light
    # With no flanks to show the background, each row's darker places do.
    ground = np.quantile(light, 0.2, axis=0)
    light = light - np.quantile(light - ground, 0.25, axis=1, keepdims=True) - np.quantile(ground, 0.2)
    light = np.where(known, light, np.nan).astype(np.float32)

    sigma = settings.width_px / FWHM_PER_SIGMA if settings.width_px else _blur_of(light)
    frames, places = image.shape
    recording = Recording(recording.source, (frames, 1, places), calibration=recording.calibration)
    axon = AxonPath(np.column_stack([np.zeros(places), np.arange(places)]), np.zeros((frames, 2)), sigma)
    position = np.arange(places) * pixel_in_position_units(recording)[1]
    return Kymograph(
        image, light, np.zeros_like(light), axon, recording, FrameTimes(np.empty(0, int), np.empty(0)), position
    )


def _grey(picture: Any, channel: int | None) -> np.ndarray:
    shape = np.shape(picture)
    coloured = len(shape) == 3 and shape[2] in (3, 4)
    if len(shape) != 2 and not coloured:
        raise InputError(f"A kymograph is one picture, with time running down, and this has the shape {shape}.")
    if shape[0] < 2 or shape[1] < 16 or shape[0] * shape[1] > _MOST_PIXELS:
        raise InputError(
            f"This kymograph has {shape[0]} rows of {shape[1]} px. It needs at least 2 rows of 16, and at most "
            f"{_MOST_PIXELS:,} px in all."
        )
    if (image := np.asarray(picture)).dtype.kind not in "buif":
        raise InputError(f"Pixels must be real numbers, and these are {image.dtype}.")
    if (channel or 0) >= (3 if coloured else 1):
        raise InputError(f"There is no channel {channel} in this kymograph.")
    if coloured:
        image = image[..., :3].mean(axis=2) if channel is None else image[..., channel]
    return no_data_as_nan(image).astype(np.float32)


def _blur_of(light: np.ndarray) -> float:
    """The sigma of the microscope's blur, from the width of spots, or else from the steepness of filaments' ends."""
    moving = foreground(light, USUAL_SIGMA)
    patches = find_patches(moving.light, moving.noise, 1.0)
    if len(patches) < 5:
        return USUAL_SIGMA
    patches = patches[patches[:, 3] >= np.median(patches[:, 3])]
    at = patches[:, :1].astype(int), np.rint(patches[:, 1:3]).astype(int).clip(0, light.shape[1] - 1)
    sharp, soft = (
        np.abs(gaussian_filter1d(np.nan_to_num(moving.light), scale, order=1)[at]).mean() for scale in (1, 2)
    )
    ratio = np.clip(sharp / soft, 1.03, 1.9) ** 2
    edge, width = np.sqrt((4 - ratio) / (ratio - 1)), np.median(patches[:, 2] - patches[:, 1])
    return float(np.clip(np.sqrt(max((width / _PATCH_SIGMAS) ** 2 - 1, 0)) if width < 8 * max(edge, 1) else edge, 1, 8))
