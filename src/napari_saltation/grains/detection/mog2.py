"""The published background: OpenCV's MOG2, run over one block of frames."""

from collections.abc import Sequence

import cv2
import numpy as np

from napari_saltation.grains.detection.cropped_movie import CroppedMovie
from napari_saltation.grains.settings import DetectSettings

# After this many histories MOG2 remembers 2% of where it began.
_WARM_UP_HISTORIES = 4
_LONGEST_WARM_UP = 512
_FRAMES_A_PICTURE = 8
_FRAMES_FOR_LEVELS = 16


class Mog2Block:
    """The foreground of each frame of a block. MOG2 cannot go back, so they are all kept, a bit a pixel."""

    def __init__(
        self, cropped: CroppedMovie, block: range, settings: DetectSettings, levels: tuple[float, float]
    ) -> None:
        """`levels` are the movie's black and white: MOG2's variances suit 8-bit frames only."""
        self._block, self._shape, self._levels = block, cropped.shape, levels
        model = cv2.createBackgroundSubtractorMOG2(settings.history, settings.threshold**2, detectShadows=False)
        start = max(block.start - min(_WARM_UP_HISTORIES * settings.history, _LONGEST_WARM_UP), 0)
        first_frames = range(min(settings.history, cropped.length) if start == 0 else 0)
        for warm_up in (first_frames, range(start, block.start)):
            for frame in cropped.frames(warm_up):
                model.apply(self._eight_bit(frame))
        self._masks, self._pictures = [], []
        for index, frame in enumerate(cropped.frames(block)):
            self._masks.append(np.packbits(model.apply(self._eight_bit(frame)), axis=1))
            if index % _FRAMES_A_PICTURE == 0:
                self._pictures.append(model.getBackgroundImage())

    def foregrounds(self, frames: Sequence[int]) -> np.ndarray:
        packed = [self._masks[frame - self._block.start] for frame in frames]
        return np.unpackbits(packed, axis=2, count=self._shape[1])

    def background(self, frame: int, mix: np.ndarray) -> np.ndarray:
        """In the movie's grey levels, as it was at most 7 frames earlier."""
        picture = self._pictures[(frame - self._block.start) // _FRAMES_A_PICTURE]
        black, white = self._levels
        return black + picture.reshape(*self._shape, -1) @ mix * np.float32((white - black) / 255)

    def _eight_bit(self, frame: np.ndarray) -> np.ndarray:
        if frame.dtype == np.uint8:
            return frame
        black, white = self._levels
        scaled = (np.nan_to_num(frame) - np.float32(black)) * np.float32(255 / (white - black))
        return (scaled + 0.5).clip(0, 255).astype(np.uint8)


def levels_of(cropped: CroppedMovie, busy: range) -> tuple[float, float]:
    """The values to show MOG2 as 0 and 255, from frames all through the movie and those of a block with grains."""
    if cropped.frame(0).dtype == np.uint8:
        return 0.0, 255.0
    spread = np.linspace(0, cropped.length - 1, _FRAMES_FOR_LEVELS).astype(int)
    frames = cropped.frames(sorted({*spread.tolist(), *cropped.sample_of(busy)}))
    ranges = np.array([(np.fmin.reduce(frame, axis=None), np.fmax.reduce(frame, axis=None)) for frame in frames], float)
    ranges = ranges[ranges[:, 1] > ranges[:, 0]]  # A blank frame says nothing of the scene.
    return (float(ranges.min()), float(ranges.max())) if len(ranges) else (0.0, 1.0)
