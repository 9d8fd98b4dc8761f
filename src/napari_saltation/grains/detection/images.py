"""What the stages of a search make of each frame, as images of the movie's size that lie as the frame does."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from napari_saltation.grains.detection.cropped_movie import CroppedMovie
from napari_saltation.grains.detection.lighting import fit_flicker, to_grey
from napari_saltation.grains.detection.search import KEPT, Found, Search
from napari_saltation.grains.detection.shake import shifted


class FrameSignal(NamedTuple):
    """One frame's smoothed excess over the background, in which grains are bright, and that signal's noise."""

    frame: int
    signal: np.ndarray
    noise: np.ndarray


class FrameExcess(NamedTuple):
    """One frame's unsmoothed excess over the background, each pixel's noise, and the frame as it was recorded."""

    frame: int
    excess: np.ndarray
    noise: np.ndarray
    pixels: np.ndarray


@dataclass(frozen=True)
class FrameView:
    """One frame's candidates, and each stage's image of it."""

    grains: pd.DataFrame
    background: np.ndarray
    foreground: np.ndarray
    mask: np.ndarray
    labels: np.ndarray


def signals_of(search: Search, frames: Sequence[int]) -> Iterator[FrameSignal]:
    cropped, finder = search.cropped, search.finder
    noise = cropped.uncropped(finder.noise, outside=np.inf)
    for frame, pixels in zip(frames, cropped.frames(frames), strict=True):
        yield FrameSignal(frame, cropped.uncropped(_shaken(cropped, finder.signal_of(pixels), frame)), noise)


def excesses_of(search: Search, frames: Sequence[int]) -> Iterator[FrameExcess]:
    cropped, scene, background = search.cropped, search.scene, search.background
    noise = np.full_like(background.noise, scene.noise) if scene.noise_is_given else background.noise
    noise = cropped.uncropped(np.where(scene.unsearched(cropped.shape, search.block), np.inf, noise), outside=np.inf)
    hot = background.hot_pixels
    for frame, pixels in zip(frames, cropped.raw_frames(frames), strict=True):
        mean, flat = _shaken(cropped, background.mean, frame).reshape(-1), pixels.reshape(-1)
        excess = np.empty_like(mean)
        to_grey(flat, scene.weights, mean, fit_flicker(flat, scene.weights, mean), 1.0, excess)
        excess[hot] = (excess[hot - 1] + excess.take(hot + 1, mode="clip")) / 2
        excess = excess.reshape(cropped.shape)
        for top, left, bottom, right in scene.covered:
            excess[top:bottom, left:right] = 0
        if search.settings.region:
            excess, pixels = cropped.uncropped(excess), cropped.uncropped(pixels)
        yield FrameExcess(frame, excess, noise, pixels)


def view_of(search: Search, frame: int, found: Found) -> FrameView:
    """The frame must be the last that was searched, and `found` its candidates."""
    cropped, finder, weights = search.cropped, search.finder, search.scene.weights
    if search.mog2:
        background = search.mog2.background(frame, np.abs(weights))
    else:
        background = search.background.mean * np.sign(weights.sum())
    images = (background, *finder.foreground_and_mask(), finder.labels(found.stage == KEPT))
    placed = (cropped.uncropped(_shaken(cropped, image, frame)) for image in images)
    return FrameView(found.table(keep_rejected=True), *placed)


def _shaken(cropped: CroppedMovie, steadied: np.ndarray, frame: int) -> np.ndarray:
    """An image put back where this frame has it. Masks and labels move by whole pixels."""
    if not cropped.landmarks:
        return steadied
    shift = cropped.shift_of(frame)
    if steadied.dtype.kind == "f":
        return shifted(steadied, shift)
    return np.rint(shifted(steadied.astype(np.float32), shift.round())).astype(steadied.dtype)
