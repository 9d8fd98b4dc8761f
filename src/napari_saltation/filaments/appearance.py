"""What a few frames of one channel show: how much moves, whether it is dark, and what in it is no specimen."""

import cv2
import numpy as np

from napari_saltation.core.captions import find_captions
from napari_saltation.filaments.axon.ridges import USUAL_SIGMA, band_pass, noise_of
from napari_saltation.filaments.outlines import Outline, find_outline

_CLEAR_SNR = 6.0
_LEAST_AREA_PX = 12  # A smaller patch may be a speck of noise.
_LEAST_SURROUND = 0.02  # As a share of the frame.
_CAPTION_MARGIN = 0.45  # As a share of the height. A view that is cropped to an axon leaves print little room.
# A cosmic ray or a blinking pixel. With fewer in the samples, they are too rare to hide an axon.
_FEWEST_SPIKES, _SPIKE_OVER_RING = 3, 4
_SPIKE_STEPS = 17  # It stands so many times the mean step from pixel to pixel above its neighbours.
_RING = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]], np.uint8)


class Appearance:
    """`movement` counts the pixels at which something clear comes or goes, so that channels can be compared."""

    def __init__(self, samples: np.ndarray, polarity: str) -> None:
        self.is_dark, self._samples = polarity == "dark", samples
        cleared = _surround(samples)
        for top, left, bottom, right in find_captions(list(samples), _CAPTION_MARGIN):
            cleared[top:bottom, left:right] = True
        self._cleared, self._donors = _stand_ins(samples, cleared)
        self._outline: Outline | None = None
        self._has_spikes = sum(len(_spikes(frame)[1]) for frame in samples) >= _FEWEST_SPIKES
        # Noise is judged on the side away from the filaments, so a dark movie must be looked at again.
        if self._look() and polarity == "auto":
            self.is_dark = True
            self._look()
        if outline := find_outline(self.corrected(samples)):
            self._outline = outline
            self._look()

    def _look(self) -> bool:
        """Find what moves in the corrected frames, and say whether it is darker than its ground there."""
        bands = np.array([band_pass(frame, USUAL_SIGMA) for frame in self.corrected(self._samples)])
        for band in bands:
            band *= np.float32(1 / noise_of(band))
        highest, lowest = bands.max(axis=0), bands.min(axis=0)
        change = highest - lowest
        moved = change > _CLEAR_SNR + 0.5 * np.maximum(highest, -lowest)
        self.movement = int(moved.sum())
        # Where something came or went, the frame that is far from the ground is the one that holds it.
        telling = moved if self.movement >= 10 else np.maximum(highest, -lowest) > _CLEAR_SNR
        self._moved, self._bands = moved, bands
        return bool((highest[telling] < -lowest[telling]).sum() > max(0.75 * telling.sum(), 10))

    def corrected(self, frames: np.ndarray) -> np.ndarray:
        """Frames in which filaments are bright, without spikes, print, a cleared surround or a drawn outline."""
        if self._has_spikes:
            frames = frames.copy()
            for frame in frames:
                spikes, level = _spikes(frame)
                frame[spikes] = level
        if len(self._cleared):
            frames = frames.copy()
            pixels = frames.reshape(len(frames), -1)
            pixels[:, self._cleared] = pixels[:, self._donors]
        if self.is_dark:
            frames = -frames if frames.dtype.kind == "f" else ~frames
        return self._outline.erased(frames) if self._outline else frames

    def restored(self, values: np.ndarray) -> np.ndarray:
        """Values from corrected frames, as the movie has them."""
        if not self.is_dark:
            return values
        return (0 if self._samples.dtype.kind == "f" else np.iinfo(self._samples.dtype).max) - values

    def moving_points(self, count: int) -> list[tuple[int, np.ndarray]]:
        """A sample's number and the brightest point in it, for a spread of the patches that come and go."""
        patches = []
        for sample, band in enumerate(self._bands):
            lit = (self._moved & (band > _CLEAR_SNR)).astype(np.uint8)
            _, labels, boxes, _ = cv2.connectedComponentsWithStats(lit)
            for label in np.argsort(-boxes[1:, cv2.CC_STAT_AREA], kind="stable")[:count] + 1:
                left, top, width, height, area = boxes[label]
                box = np.s_[top : top + height, left : left + width]
                brightest = np.unravel_index((band[box] * (labels[box] == label)).argmax(), (height, width))
                patches.append((-area, sample, top + brightest[0], left + brightest[1]))
        patches = sorted(patch for patch in patches if -patch[0] >= _LEAST_AREA_PX)
        return [(sample, np.array([y, x], float)) for _, sample, y, x in patches[:: len(patches) // count + 1]]


def _spikes(frame: np.ndarray) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray]:
    """The pixels that stand alone far above their neighbours, as no lens could draw, and the neighbours' level."""
    ring, step = cv2.dilate(frame, _RING), float(cv2.absdiff(frame[::8, 1:], frame[::8, :-1]).mean())
    least = _SPIKE_STEPS * step if frame.dtype.kind == "f" else int(_SPIKE_STEPS * step)
    y, x = np.divmod(np.flatnonzero(cv2.subtract(frame, ring) > least), frame.shape[1])
    if not len(y):
        return (y, x), np.empty(0)
    level, top = cv2.medianBlur(frame, 3)[y, x], ring[y, x].astype(float)
    alone = frame[y, x] - top > _SPIKE_OVER_RING * (top - level)
    return (y[alone], x[alone]), level[alone]


def _surround(samples: np.ndarray) -> np.ndarray:
    """The mask of a cleared or padded surround.

    Its edge would look like a ridge, and its lack of noise would make all else look significant.
    """
    nothing = np.zeros(samples.shape[1:], bool)
    border = np.concatenate(
        [samples[:, [0, -1]].reshape(len(samples), -1), samples[:, :, [0, -1]].reshape(len(samples), -1)], 1
    )
    values, counts = np.unique(border[0, (border == border[0]).all(axis=0)], return_counts=True)
    if counts.sum() < 0.1 * border.shape[1]:
        return nothing
    blank = samples == values[counts.argmax()]
    cleared = cv2.morphologyEx(blank.all(axis=0).astype(np.uint8), cv2.MORPH_OPEN, np.ones((5, 5), np.uint8)) > 0
    if not _LEAST_SURROUND < cleared.mean() < 1:
        return nothing
    # With much of that value elsewhere, it is a drawing, or its ground is clipped to black.
    return nothing if blank[:, ~cleared].mean() > 0.1 else cleared


def _stand_ins(samples: np.ndarray, cleared: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The flat indices of this mask, and for each a pixel of plain background to stand in for it."""
    if not cleared.any() or cleared.all():
        return np.empty(0, int), np.empty(0, int)
    live = np.flatnonzero(~cleared)
    # Pixels are chosen by their neighbourhood, since their own values would choose the quietest noise.
    around = cv2.blur(samples.mean(axis=0, dtype=np.float32), (7, 7)).ravel()[live]
    away = np.abs(around - np.median(around))
    plain = live[away <= np.median(away)]
    return np.flatnonzero(cleared), np.random.default_rng(0).choice(plain, cleared.sum())
