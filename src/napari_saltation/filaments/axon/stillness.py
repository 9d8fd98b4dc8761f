"""Judge a measured drift by whether taking it out makes the movie stiller."""

import cv2
import numpy as np

from napari_saltation.filaments.axon.ridges import band_pass, noise_of
from napari_saltation.filaments.grey_movie import GreyMovie

FASTEST_DRIFT_PX = 0.6  # In a frame. What keeps moving faster than this is seldom the stage.
_FRAMES = 24
_BRIGHTEST = 4.0  # In units of the noise. Brighter light counts no more, so that a few cargoes cannot outvote a glow.
_NOISE_REACH = 3.0  # A mean that lies fewer standard errors above the background is noise.
_HARMLESS_PX = 0.5  # A smaller drift changes the movie too little to be judged.
_MOST_JUMPS = 0.1  # As a share of the frames.
_CLEAR_GAIN = 1.15  # A movie that is this much stiller is not so by chance.
_LEAST_SHARPENING = 0.6  # As a share of what a true drift would give.


def is_the_stages(grey: GreyMovie, sigma: float, drift: np.ndarray, landmarks: np.ndarray | None = None) -> bool:
    """Whether more of the movie rests with this drift taken out than with none.

    `landmarks` are the specks that it was measured on, at their places without drift. If they move at the pace of
    cargo, they may be cargoes in step, and so the rest of the movie must bear them out. So it must for one alone.
    """
    alone = landmarks is not None and len(landmarks) == 1
    if np.ptp(drift, axis=0).max() < _HARMLESS_PX:
        return not alone
    steps = np.hypot(*np.diff(drift, axis=0).T)
    hasty = (steps > FASTEST_DRIFT_PX).sum() > max(_MOST_JUMPS * len(steps), 2)
    if alone and hasty:
        return False
    doubted = landmarks if (hasty or alone) and landmarks is not None else np.empty((0, 2))
    frames = grey.spread(_FRAMES)
    still, shifted = _Mean(grey, np.zeros((len(frames), 2))), _Mean(grey, drift[frames])
    for k, frame in enumerate(frames.tolist()):
        band = band_pass(grey.frame(frame), sigma)
        band = np.clip(band / np.float32(noise_of(band)), -_BRIGHTEST, _BRIGHTEST)
        counted = np.ones_like(band)
        for y, x in np.rint(doubted + drift[frame]).astype(int).tolist():
            cv2.circle(counted, (x, y), round(5 * sigma), (0,), -1)
        for mean in (still, shifted):
            mean.add(k, band * counted, counted)
    # A camera's fixed pattern rests too, but it is no part of the specimen.
    noise = max(noise_of(still.total / np.sqrt(np.maximum(still.count, 1))), 1)
    with_drift, without = shifted.resting_light(noise), still.resting_light(noise)
    if len(doubted):
        return with_drift > _CLEAR_GAIN * without + len(frames) * (sigma * _BRIGHTEST) ** 2
    if landmarks is not None:  # Along a straight axon, even a true drift changes little but the landmarks.
        return with_drift > without
    # A true drift across ridges blurs them, and takes about this share of their sum of squares.
    blur = float(drift.var(axis=0).sum()) / (4 * sigma**2)
    return with_drift > without * (1 + _LEAST_SHARPENING * min(blur, _CLEAR_GAIN - 1))


class _Mean:
    """The mean of frames that are each moved back by a shift, on a canvas that holds them all."""

    def __init__(self, grey: GreyMovie, shifts: np.ndarray) -> None:
        self._corners = np.ceil(shifts.max(axis=0)) - shifts
        self.total, self.count = np.zeros((2, *np.ceil(self._corners.max(axis=0) + grey.shape[1:]).astype(int)), "f4")

    def add(self, number: int, light: np.ndarray, counted: np.ndarray) -> None:
        move, size = np.column_stack([np.eye(2), self._corners[number, ::-1]]), self.total.shape[::-1]
        # Linear interpolation would blur, and so count against any drift.
        self.total += cv2.warpAffine(light, move, size, flags=cv2.INTER_CUBIC)
        self.count += cv2.warpAffine(counted, move, size)

    def resting_light(self, noise: float) -> float:
        """The sum of squares that the mean explains, beyond what noise would."""
        explained = np.maximum(self.total, 0) ** 2 / np.maximum(self.count, 1)
        return float(np.maximum(explained - (_NOISE_REACH * noise) ** 2, 0).sum())
