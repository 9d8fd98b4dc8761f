"""Find the clocks and labels that a camera or an editor burns into its picture."""

from collections.abc import Sequence

import cv2
import numpy as np

Box = tuple[int, int, int, int]
"""Top, left, bottom and right, without the last row and column."""

_MARGIN_SHARE = 0.2  # Cameras print this near the top or the bottom.
_STROKE_STEP = 0.35  # Print steps by this share of the picture's range from one pixel to the next. No lens is so sharp.
_FEWEST_STEPS = 30  # Three small digits have more.
_TEXT_HEIGHTS_PX = (5, 64)
_WORD_GAP_PX = 25
_LEAST_STEPS_A_COLUMN = 1.2  # Print of any size has about twice as many.
_LEAST_PAPER_SHARE = 0.45
_MOST_HALF_TONES = 2  # For each pixel of full ink. Small smoothed type has so many.
_FLAT_SHARE = 0.02  # A printed band varies by less than this share of the ink's contrast.
_TALLEST_BAND = 3  # In heights of its text.


def find_captions(frames: Sequence[np.ndarray], margin_share: float = _MARGIN_SHARE) -> list[Box]:
    """The box of each line of text that stays in one place in these frames, with the band that it is printed on."""
    height = len(frames[0])
    margin = max(round(margin_share * height), min(3 * _TEXT_HEIGHTS_PX[0], height // 2))
    boxes = []
    for top in (0, height - margin):
        ends = _green(frames[-2:], top, margin)  # A clock has as many digits in both.
        # A margin of plain air has only noise, and the rest of the picture says how little that is.
        tones = np.concatenate([_green([frames[0][::7, ::7]], 0, height).ravel(), [ends.min(), ends.max()]])
        least = _STROKE_STEP * (float(tones.max()) - float(tones.min()))
        if np.count_nonzero(np.logical_and(*_steps(ends, least))) < _FEWEST_STEPS:
            continue
        strip = _green(frames, top, margin)
        lasting = (_steps(strip, least).mean(axis=0) > 0.25).astype(np.uint8)
        words = cv2.morphologyEx(lasting, cv2.MORPH_CLOSE, np.ones((3, _WORD_GAP_PX), np.uint8))
        for left, first, wide, high, _ in cv2.connectedComponentsWithStats(words)[2][1:].tolist():
            text = np.s_[first : first + high, left : left + wide + 1]
            shaped = _TEXT_HEIGHTS_PX[0] <= high <= _TEXT_HEIGHTS_PX[1] and wide > 1.5 * high
            dense = lasting[text].sum() >= max(_FEWEST_STEPS, _LEAST_STEPS_A_COLUMN * wide)
            whole = first > 0 if top else first + high < margin  # What the margin cuts off may be any texture.
            # Bold type fills its own box, so the paper is seen beside it.
            padded = np.s_[max(first - 2, 0) : first + high + 2, max(left - 2, 0) : left + wide + 3]
            if shaped and dense and whole and _is_print(strip[:, *padded].astype(np.float32)):
                box = _with_band(strip, (first, left, first + high, left + wide + 1), at_top=top == 0)
                boxes.append((box[0] + top, box[1], box[2] + top, box[3]))
    return _merged(boxes)


def _green(frames: Sequence[np.ndarray], top: int, rows: int) -> np.ndarray:
    strips = [frame[top : top + rows] for frame in frames]
    green = np.array([strip if strip.ndim == 2 else cv2.extractChannel(strip, 1) for strip in strips])
    return np.nan_to_num(green) if green.dtype.kind == "f" else green


def _steps(images: np.ndarray, least: float) -> np.ndarray:
    left, right = images[..., :-1], images[..., 1:]
    return np.maximum(left, right) - np.minimum(left, right) > (int(least) if images.dtype.kind == "u" else least)


def _is_print(patches: np.ndarray) -> bool:
    """Print is mostly plain paper and full ink, and the ink has no noise: the sensor never saw it."""
    paper, (low, high) = np.median(patches), np.quantile(patches, (0.02, 0.98))
    tone = (patches - paper) / ((high if high - paper > paper - low else low) - paper or np.inf)
    ink, half_tones = tone > 0.75, (tone > 0.35) & (tone <= 0.75)
    steady = np.abs(np.diff(tone, axis=0))[ink[1:] & ink[:-1]]
    two_tones = half_tones.sum() < _MOST_HALF_TONES * ink.sum() and (np.abs(tone) < 0.15).mean() > _LEAST_PAPER_SHARE
    return bool(two_tones and len(steady) and np.median(steady) < _FLAT_SHARE)


def _with_band(strip: np.ndarray, text: Box, at_top: bool) -> Box:
    """The band across the whole picture, if the text is on one. Else the text, with room for a longer number."""
    top, left, bottom, right = text
    high, (rows, width) = bottom - top, strip.shape[1:]
    varies = np.ptp(strip, axis=0) > 0.25 * _FLAT_SHARE * np.ptp(strip[:, top:bottom, left:right].astype(float))
    printed = varies.mean(axis=1) < 0.5
    depth = int(np.argmin(printed if at_top else printed[::-1]))
    if (bottom if at_top else rows - top) <= depth <= _TALLEST_BAND * high:
        return (0, 0, depth, width) if at_top else (rows - depth, 0, rows, width)
    rim = high // 4 + 1
    return max(top - rim, 0), max(left - 2 * high, 0), min(bottom + rim, rows), min(right + 2 * high, width)


def _merged(boxes: list[Box]) -> list[Box]:
    """Join boxes that overlap, so that no area is counted twice."""
    for i, a in enumerate(boxes):
        for j, b in enumerate(boxes[:i]):
            if max(a[0], b[0]) < min(a[2], b[2]) and max(a[1], b[1]) < min(a[3], b[3]):
                both = (min(a[0], b[0]), min(a[1], b[1]), max(a[2], b[2]), max(a[3], b[3]))
                return _merged([*boxes[:j], *boxes[j + 1 : i], *boxes[i + 1 :], both])
    return boxes
