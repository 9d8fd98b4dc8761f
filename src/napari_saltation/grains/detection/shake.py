"""Motion of the whole picture: camera shake, which is taken out, and sliding sand, which is refused."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from napari_saltation.grains.detection.grey import grey_of

_PROBE_STEP, _PROBES = 7, 300
_LEAST_SHAKE_PX = 0.04  # A smaller root mean square is lost in the error of a grain's position.
_LEAST_EXPLAINED = 0.2  # Of the variance of the pixels on edges. Erosion and glints explain far less.
_GREAT_CHANGE_SIGMAS = 3  # A shake of several pixels is past what slopes can explain.
_MOST_LANDMARKS, _FEWEST_LANDMARKS = 40, 5
_LANDMARK_SIGMAS = 1  # Its detail, even when blurred by the shake, is as strong as a pixel's noise.
_WINDOW_PX, _PYRAMID_LEVELS = 13, 2
_LARGEST_SHAKE_PX = 24
_AGREEMENT_PX, _AGREEMENT_SHARE = 0.15, 0.15  # Landmarks agree to so many pixels, and this share of the shake.
_LANCZOS_LOBES = 4

_TILE_PX = 48
_PACKED_MAD_PER_SIGMA = 0.4  # Gaussian texture has 0.67, and a few grains on a plain ground have nearly none.
_LEAST_CORRELATION, _LEAST_SLIDE_PX = 0.6, 0.3
_SAME_WAY = 0.9  # The length of the mean of unit vectors that stray by about 25°.


def shifted(image: np.ndarray, shift: Sequence[float] | np.ndarray) -> np.ndarray:
    """The image moved down and across by Lanczos interpolation, which hardly blurs it. Its edges are repeated."""
    kernels = []
    for step in shift:
        reach = int(abs(step)) + _LANCZOS_LOBES
        distance = np.arange(-reach, reach + 1) + step
        taps = np.sinc(distance) * np.sinc(distance / _LANCZOS_LOBES) * (np.abs(distance) < _LANCZOS_LOBES)
        kernels.append((taps / taps.sum()).astype(np.float32))
    return cv2.sepFilter2D(image, -1, kernels[1], kernels[0], borderType=cv2.BORDER_REPLICATE)


def seems_to_move(frames: Sequence[np.ndarray], weights: np.ndarray, background: np.ndarray, noise: float) -> bool:
    """A quick test: whether the background's steepest pixels change greatly, or as their slopes would explain."""
    step, channel = _PROBE_STEP, int(np.abs(weights).argmax())
    down = background[2::step, 1:-1:step] - background[:-2:step, 1:-1:step]
    across = background[1:-1:step, 2::step] - background[1:-1:step, :-2:step]
    if (count := min(_PROBES, down.size // 8)) < 4 * _FEWEST_LANDMARKS:
        return False
    steepest = np.argpartition((np.abs(down) + np.abs(across)).ravel(), -count)[-count:]
    y, x = np.unravel_index(steepest, down.shape)
    at = (y * step + 1, x * step + 1, channel)[: frames[0].ndim]
    seen = np.nan_to_num(np.array([frame[at] for frame in frames], float))
    seen -= np.sort(seen, axis=0)[len(seen) // 2]
    usual, large = np.sort(np.abs(seen), axis=None)[[seen.size // 2, int(0.9 * seen.size)]]
    seen = np.clip(seen, -large, large)  # Grains and glints are the largest changes.
    # The first two columns take up flicker.
    basis = np.linalg.qr(np.column_stack([np.ones(len(y)), background[at[:2]], down[y, x], across[y, x]]))[0]
    parts = np.square(seen @ basis).sum(axis=0)
    return bool(
        usual > _GREAT_CHANGE_SIGMAS * noise
        or parts[2:].sum() > _LEAST_EXPLAINED * (np.square(seen).sum() - parts[:2].sum()) > 0
    )


@dataclass(frozen=True)
class Landmarks:
    """Still details of the picture, such as the bed's own grains, which are followed by Lucas and Kanade's method."""

    weights: np.ndarray
    window: tuple[slice, slice]
    gain: float
    picture: np.ndarray
    points: np.ndarray
    origin: np.ndarray
    """Their shift when the camera is at rest."""

    @classmethod
    def if_shaking(
        cls, frames: Sequence[np.ndarray], weights: np.ndarray, background: np.ndarray, usable: np.ndarray
    ) -> Self | None:
        """Landmarks among the `usable` pixels, if most of them move together in these frames."""
        detail, grey = _detail(background), grey_of(frames[len(frames) // 2], weights)
        noise = float(np.median(np.abs(np.diff(grey[::5], axis=1))))
        usable = cv2.erode(usable.astype(np.uint8), np.ones((_WINDOW_PX,) * 2), borderValue=0)
        usable &= cv2.dilate(np.abs(detail), np.ones((5, 5))) > _LANDMARK_SIGMAS * noise
        points = cv2.goodFeaturesToTrack(detail, _MOST_LANDMARKS, 0.02, _WINDOW_PX * 0.7, mask=usable, blockSize=7)
        if points is None or len(points) < _FEWEST_LANDMARKS:
            return None
        corner = np.maximum(points.min(axis=(0, 1)) - _LARGEST_SHAKE_PX, 0).astype(int)
        (left, top), (right, bottom) = corner, points.max(axis=(0, 1)).astype(int) + _LARGEST_SHAKE_PX
        window, points = np.s_[top:bottom, left:right], (points - corner).astype(np.float32)
        gain = 100 / float(np.abs(_detail(grey[window])).max() or 1)

        # The background is blurred by the shake, so one frame is the picture until the others are laid on it.
        marks = cls(weights, window, gain, _eight_bit(grey[window], gain), points, np.zeros(2))
        moves = np.array([marks._moves(frame) for frame in frames])
        shifts = np.median(moves, axis=1)
        rest = np.median(shifts, axis=0)
        shake = float(np.sqrt(np.square(shifts - rest).sum(axis=1).mean()))
        misses = np.quantile(np.linalg.norm(moves - shifts[:, None], axis=2), 0.75, axis=0)
        agree = misses < min(_AGREEMENT_PX + _AGREEMENT_SHARE * shake, shake / 2)
        if not _LEAST_SHAKE_PX < shake < _LARGEST_SHAKE_PX or agree.sum() < max(_FEWEST_LANDMARKS, len(points) / 3):
            return None
        laid = [shifted(grey_of(frame[window], weights), -shift) for frame, shift in zip(frames, shifts, strict=True)]
        return cls(weights, window, gain, _eight_bit(np.median(laid, axis=0), gain), points[agree], rest)

    def shift_of(self, frame: np.ndarray) -> np.ndarray:
        """How far down and across the picture lies from its place of rest."""
        return np.clip(np.median(self._moves(frame), axis=0) - self.origin, -_LARGEST_SHAKE_PX, _LARGEST_SHAKE_PX)

    def _moves(self, frame: np.ndarray) -> np.ndarray:
        image = _eight_bit(grey_of(frame[self.window], self.weights), self.gain)
        moves = self._followed(image, np.zeros(2))
        if np.median(np.abs(moves - np.median(moves, axis=0))) < 2 * _AGREEMENT_PX:
            return moves
        # They have lost their way, so the shift is large. Correlation finds it to the pixel.
        near = np.zeros(image.shape, np.uint8)
        near[tuple(self.points[:, 0, ::-1].astype(int).T)] = 1
        marked = (self.picture - np.float32(128)) * cv2.dilate(near, np.ones((_WINDOW_PX,) * 2))
        match = cv2.matchTemplate(np.pad(image - np.float32(128), _LARGEST_SHAKE_PX), marked, cv2.TM_CCORR)
        return self._followed(image, np.subtract(cv2.minMaxLoc(match)[3], _LARGEST_SHAKE_PX))

    def _followed(self, image: np.ndarray, guess: np.ndarray) -> np.ndarray:
        """(N, 2) moves down and across. `guess` is across and down, as OpenCV has it."""
        found = cv2.calcOpticalFlowPyrLK(
            self.picture,
            image,
            self.points,
            (self.points + guess).astype(np.float32),
            winSize=(_WINDOW_PX,) * 2,
            maxLevel=0 if guess.any() else _PYRAMID_LEVELS,
            flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
        )[0]
        return np.nan_to_num(found - self.points)[:, 0, ::-1]


def _detail(grey: np.ndarray) -> np.ndarray:
    """Without the finest noise, and without the level, which flicker changes."""
    return cv2.GaussianBlur(grey, (5, 5), 0) - cv2.blur(grey, (_WINDOW_PX,) * 2)


def _eight_bit(grey: np.ndarray, gain: float) -> np.ndarray:
    return cv2.convertScaleAbs(_detail(grey), alpha=gain, beta=128)


def slides(pairs: Sequence[Sequence[np.ndarray]]) -> bool:
    """Whether most of the picture is packed with detail that moves, the same way in all these pairs of grey frames."""
    size = min(_TILE_PX, *pairs[0][0].shape)
    rows, columns = (np.linspace(0, side - size, min(side // size, 6)).astype(int) for side in pairs[0][0].shape)
    taper, sliding = cv2.createHanningWindow((size, size), cv2.CV_32F), []
    for tile in (np.s_[y : y + size, x : x + size] for y in rows for x in columns):
        moves = []
        for before, after in pairs:
            first, second = _detail(before[tile]), _detail(after[tile])
            if np.median(np.abs(first - np.median(first))) <= _PACKED_MAD_PER_SIGMA * first.std():
                break
            move = cv2.phaseCorrelate(before[tile] - before[tile].mean(), after[tile] - after[tile].mean(), taper)[0]
            matched = cv2.matchTemplate(shifted(first, move[::-1]), second, cv2.TM_CCOEFF_NORMED).item()
            if matched < _LEAST_CORRELATION or np.hypot(*move) < _LEAST_SLIDE_PX:
                break
            moves.append(np.array(move) / np.hypot(*move))
        sliding.append(len(moves) == len(pairs) and np.linalg.norm(np.mean(moves, axis=0)) > _SAME_WAY)
    return bool(2 * sum(sliding) > len(sliding))
