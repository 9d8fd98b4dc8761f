"""A ring or a box that was drawn round a cargo and burnt into the movie. It travels, and would be tracked too."""

from dataclasses import dataclass

import cv2
import numpy as np

_SMALLEST_HOLE_PX = 10
_THICKEST_LINE_PX = 6  # A wider rim, or one with a tail, is the specimen's own.
_LIT_SHARE = 0.3  # Of the ink's brightness. Resizing and compression dim a thin line unevenly.
_MOST_LIT = 0.1  # As a share of the frame. If more is as bright as ink, it is noise or a glow.
_PROBES = 20
_ONE_PIXEL = np.ones((3, 3), np.uint8)


@dataclass(frozen=True)
class Outline:
    """Its masks are all of one size, and centred on the cargo."""

    ink: np.ndarray
    on_line: np.ndarray  # A few points of the line, which are enough to find it by.
    inside: np.ndarray  # A few points between the line and the cargo.
    threshold: float
    ground: float

    def erased(self, frames: np.ndarray) -> np.ndarray:
        """The frames with the ground's level wherever this outline lies."""
        frames = frames.copy()
        for frame in frames:
            lit = (frame > self.threshold).astype(np.uint8)
            # The line may run out of the frame, but a wide patch of light is no line.
            centres = cv2.erode(cv2.dilate(lit, _ONE_PIXEL), self.on_line) > cv2.erode(lit, self.inside)
            if centres.any():
                frame[cv2.dilate(centres.astype(np.uint8), self.ink[::-1, ::-1].copy()) > 0] = self.ground
        return frames


def find_outline(frames: np.ndarray) -> Outline | None:
    """A thin, closed and even line with a separate spot at its centre, in any of these frames.

    Ink is about as bright as anything in a movie that was scaled for display. A ring-shaped cargo has no such spot.
    """
    for frame in frames:
        ground = float(np.median(frame[::16, ::16]))
        lit = (frame > frame.dtype.type(ground + _LIT_SHARE * (float(frame.max()) - ground))).view(np.uint8)
        if np.count_nonzero(lit) > _MOST_LIT * lit.size:
            continue
        contours, family = cv2.findContours(lit, cv2.RETR_TREE, cv2.CHAIN_APPROX_SIMPLE)
        for hole, (_, _, spot, rim) in zip(contours, family[0] if contours else (), strict=True):
            if spot >= 0 and rim >= 0 and _encircles(contours[rim], hole, contours[spot]):
                return _measured(frame, ground, contours[rim], hole)
    return None


def _encircles(rim: np.ndarray, hole: np.ndarray, spot: np.ndarray) -> bool:
    outer, inner, cargo = (np.ptp(each[:, 0], axis=0) for each in (rim, hole, spot))
    off_centre = np.hypot(*(spot[:, 0].mean(axis=0) - hole[:, 0].mean(axis=0)))
    return bool(
        inner.min() >= max(_SMALLEST_HOLE_PX, 0.75 * inner.max(), cargo.max() + 2)
        and (outer - inner).max() <= 2 * _THICKEST_LINE_PX
        and cv2.contourArea(hole) > 0.9 * cv2.contourArea(cv2.convexHull(hole))
        and off_centre < 0.2 * inner.min()
    )


def _measured(frame: np.ndarray, ground: float, rim: np.ndarray, hole: np.ndarray) -> Outline:
    left, top, width, height = cv2.boundingRect(rim)
    centre, half = np.array([top + height // 2, left + width // 2]), max(width, height) // 2 + 2
    band = cv2.drawContours(np.zeros(frame.shape, np.uint8), [rim, hole], -1, (1,), cv2.FILLED) > 0
    threshold = ground + _LIT_SHARE * (float(np.quantile(frame[band], 0.9)) - ground)
    line = np.argwhere(band & (frame >= threshold)) - centre
    sector = (np.arctan2(*line.T) % (2 * np.pi) * _PROBES / (2 * np.pi)).astype(int)
    probes = np.array([np.median(line[sector == number], axis=0) for number in np.unique(sector)])

    def mask(points: np.ndarray) -> np.ndarray:
        image = np.zeros((2 * half + 1,) * 2, np.uint8)
        image[tuple(np.rint(points).astype(int).T + half)] = 1
        return image

    return Outline(cv2.dilate(mask(line), _ONE_PIXEL), mask(probes), mask(0.6 * probes), threshold, ground)
