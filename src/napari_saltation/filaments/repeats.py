"""Find the frames of a time-lapse that only repeat the one before, by their pixels.

Filaments pause for most of the time, so their positions cannot show a repeat. The camera's noise does.
"""

from typing import TYPE_CHECKING

import numpy as np

from napari_saltation.core.frame_times import FrameTimes

if TYPE_CHECKING:
    from napari_saltation.filaments.grey_movie import GreyMovie

_PIXELS_COMPARED = 4096
_COPY_SHARE_OF_CHANGE = 0.2  # Compression changes a copy a little, but far less than a new exposure does.
_FEWEST_FOR_A_CADENCE = 3


def frame_times(grey: "GreyMovie") -> FrameTimes:
    """The movie's own times, corrected for any repeated frames."""
    frames = np.arange(len(grey))
    times = frames.astype(float) if grey.time_frames is None else grey.time_frames
    stride = max(round(np.sqrt(grey.shape[1] * grey.shape[2] / _PIXELS_COMPARED)), 1)
    samples = np.concatenate([grey.read(*block)[:, ::stride, ::stride].copy() for block in grey.blocks()])
    samples = samples.reshape(len(grey), -1)
    change = np.subtract(samples[1:], samples[:-1], dtype=np.float32)
    size = np.sqrt(np.einsum("ij,ij->i", change, change) / change.shape[1])
    lit = samples[1:].max(axis=1) > samples[1:].min(axis=1)

    similar = lit & (size < _COPY_SHARE_OF_CHANGE * np.quantile(size, 0.85))
    if _is_regular(similar):
        return FrameTimes.with_repeats(frames, times, np.r_[False, similar], fill_gaps=False)
    # In a drawing with no noise, equal frames are only a pause.
    if (equal := lit & (size == 0)).any() and (change[size.argmax()] != 0).mean() > 0.5:
        return FrameTimes.with_repeats(frames, times, np.r_[False, equal], fill_gaps=True)
    return FrameTimes(frames[:0], times[:0]) if grey.time_frames is None else FrameTimes(frames, times)


def _is_regular(repeated: np.ndarray) -> bool:
    """Whether the repeats are spread evenly through the whole movie, as a change of playback rate spreads them."""
    count = np.cumsum(repeated)
    if count[-1] < _FEWEST_FOR_A_CADENCE or repeated.mean() > 0.85:
        return False
    frames = np.arange(len(count))
    return bool(np.ptp(count - np.polyval(np.polyfit(frames, count, 1), frames)) < 1.25)
