"""The shake of a stage that is never still, by laying each frame on the running median of those around it.

That median keeps what rests or pauses, and it keeps in place the tips of a filament that runs. Only what goes to and
fro departs from it.
"""

from itertools import pairwise

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from napari_saltation.core.progress import Progress
from napari_saltation.filaments import polylines
from napari_saltation.filaments.axon.ridges import band_pass, noise_of
from napari_saltation.filaments.grey_movie import GreyMovie

_MEDIAN_FRAMES = 9
_SLOWEST_FRAMES = 20  # The median cannot see a slower swing, which is drift and is measured apart.
_BLOCK_FRAMES = 60  # Frames are laid on each other in blocks of up to twice this.
_TILE, _MOST_TILES = 10, 48  # The side is in binned pixels, each of which is about 1.4 sigmas.
_LEAST_SHAKE_PX = 0.12  # A smaller standard deviation is lost in any track's own jitter.
_USUAL_SHAKE = 2.0  # In binned pixels. It holds the shift where the picture says nothing, as along a straight ridge.
_AGREEMENT = 0.6  # The correlation between the shifts of two halves of the view, above which they are the stage's.
_LEAST_SWING = 0.35  # The correlation between one frame's shift and the next one's.
_ROUNDS = 7
_FEWEST_FRAMES = 12
_PLAIN_SNR = 8.0


def measure_shake(grey: GreyMovie, sigma: float, progress: Progress) -> np.ndarray | None:
    """Each frame's quick shift from where the stage usually is, or None if the stage does not shake."""
    binning = max(round(sigma / 0.7), 1)
    if len(grey) < _FEWEST_FRAMES or min(grey.shape[1:]) < _TILE * binning:
        return None

    def bands(start: int, stop: int) -> np.ndarray:
        return np.array([_band(grey.frame(t), sigma, binning) for t in range(start, stop)])

    if all(_is_calm(bands(start, start + 3), binning) for start in (len(grey) // 3, 2 * len(grey) // 3)):
        return None
    start = max(len(grey) - _BLOCK_FRAMES, 0) // 2
    directions = _shaken_directions(_Tiles(bands(start, min(start + _BLOCK_FRAMES, len(grey)))), binning)
    if not directions.size:
        return None
    shake = np.zeros((len(grey), 2))
    for start, stop in pairwise(np.linspace(0, len(grey), max(len(grey) // _BLOCK_FRAMES, 1) + 1).astype(int).tolist()):
        progress("Measuring the stage's shake", start, len(grey))
        first, last = max(start - _MEDIAN_FRAMES, 0), min(stop + _MEDIAN_FRAMES, len(grey))
        shake[start:stop] = binning * _Tiles(bands(first, last)).shifts()[start - first : stop - first]
    return shake @ directions @ directions.T


def _band(frame: np.ndarray, sigma: float, binning: int) -> np.ndarray:
    height, width = np.array(frame.shape) // binning
    whole = frame[: height * binning, : width * binning].astype(np.float32)
    band = band_pass(cv2.resize(whole, (width, height), interpolation=cv2.INTER_AREA), sigma / binning)
    return band / np.float32(noise_of(band))


def _is_calm(bands: np.ndarray, binning: int) -> bool:
    """Whether many of the plainest places lie exactly as they did in the frames before and after.

    This is a quick look, which spares most movies the rest.
    """
    tiles = _Tiles(bands, most=8)
    patches = tiles.patches(np.zeros((3, 2)))
    information, pull = _normal_equations(patches[[0, 2]], patches[[1, 1]])
    steps = np.linalg.solve(information + 0.03 * _trace(information) * np.eye(2), pull[..., None])
    plain = patches[1].max(axis=(1, 2)) > _PLAIN_SNR
    still = binning * np.abs(steps).max(axis=(0, 2, 3))[plain] < 2 * _LEAST_SHAKE_PX
    return len(still) > 0 and bool(still.mean() > 0.3)


def _shaken_directions(tiles: "_Tiles", binning: int) -> np.ndarray:
    """As columns, the directions in which two halves of the view shift alike. A jiggling cargo moves only its own.

    They are across the axons and along them, since the picture may show the one and not the other.
    """
    information, pull = tiles.equations(np.zeros((len(tiles.bands), 2)))
    order = np.argsort(tiles.corners[:, np.ptp(tiles.corners, axis=0).argmax()], kind="stable")
    weight = np.cumsum(_trace(information).mean(axis=0).ravel()[order])
    middle = int(np.searchsorted(weight, weight[-1] / 2))
    # The tile in the middle is left out, so that no spot is in both.
    halves, (_, directions) = (order[:middle], order[middle + 1 :]), np.linalg.eigh(information.sum(axis=(0, 1)))
    a, b = (_solved(information[:, half], pull[:, half], 0) @ directions for half in halves)
    # Signs and medians, since one jump of the stage is no shake.
    alike = np.sin(np.pi / 2 * np.sign(a * b).mean(axis=0))
    size = binning * np.median(np.abs(a + b), axis=0) / 2 / 0.67
    shaken, both = (alike > _AGREEMENT) & (size > _LEAST_SHAKE_PX), a + b
    # Jitter makes no runs, so a doubtful measure of it is best left out. A swing does, and any measure of it helps.
    swings = (both[1:] * both[:-1]).sum(axis=0) > _LEAST_SWING * np.square(both).sum(axis=0)
    return directions[:, shaken | (shaken & swings).any()]


class _Tiles:
    """The small squares of a run of frames that hold the most light."""

    def __init__(self, bands: np.ndarray, most: int = _MOST_TILES) -> None:
        self.bands = bands
        rows, columns = np.array(bands.shape[1:]) // _TILE
        light = np.square(bands.mean(axis=0).clip(min=0))[: rows * _TILE, : columns * _TILE]
        light = cv2.resize(light, (columns, rows), interpolation=cv2.INTER_AREA)
        self.corners = _TILE * np.column_stack(np.unravel_index(np.argsort(-light, axis=None)[:most], light.shape))
        grid = self.corners[:, None, None] + np.moveaxis(np.mgrid[-1 : _TILE + 1, -1 : _TILE + 1], 0, -1)
        self._grid = grid.reshape(-1, _TILE + 2, 2)[..., ::-1].astype(np.float32)

    def patches(self, shifts: np.ndarray) -> np.ndarray:
        """(frames, tiles, y, x), each with a rim of one pixel."""
        patches = [
            cv2.remap(band, self._grid + shift, np.empty(0), cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
            for band, shift in zip(self.bands, shifts[:, ::-1].astype(np.float32), strict=True)
        ]
        return np.reshape(patches, (len(shifts), -1, _TILE + 2, _TILE + 2))

    def equations(self, shifts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        patches, half = self.patches(shifts), _MEDIAN_FRAMES // 2
        padded = np.pad(patches, [(half, half), (0, 0), (0, 0), (0, 0)], "reflect")
        ordered = np.sort(sliding_window_view(padded, _MEDIAN_FRAMES, axis=0))
        information, pull = _normal_equations(patches, ordered[..., half])
        # A tile in which something moves is a worse witness. In noise, these two ranks lie about √6 apart.
        unrest = np.maximum(np.square(ordered[..., -2] - ordered[..., 1]).mean(axis=(2, 3)) / 6, 1)[..., None]
        return information / unrest[..., None], pull / unrest

    def shifts(self) -> np.ndarray:
        shifts = np.zeros((len(self.bands), 2))
        for _ in range(_ROUNDS):
            shifts += _solved(*self.equations(shifts), shifts)
            shifts -= polylines.smooth(shifts, np.ones(len(shifts)), (_SLOWEST_FRAMES / (2 * np.pi)) ** 4, 2)
        return shifts


def _normal_equations(patches: np.ndarray, templates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lucas and Kanade's, for the shift of each patch from its template. One that fits badly counts for less."""
    # The slopes of a template's noise would vote for no shift.
    clear = np.maximum(templates - np.float32(1), 0)
    slopes = np.stack([clear[..., 2:, 1:-1] - clear[..., :-2, 1:-1], clear[..., 1:-1, 2:] - clear[..., 1:-1, :-2]], 2)
    slopes = slopes.reshape(*patches.shape[:2], 2, -1) / np.float32(2)
    misfit = (templates - patches)[..., 1:-1, 1:-1].reshape(*patches.shape[:2], -1)
    weight = 1 / np.maximum(np.square(misfit).mean(axis=-1), 1)[..., None]
    return slopes @ slopes.swapaxes(2, 3) * weight[..., None], (slopes @ misfit[..., None])[..., 0] * weight


def _trace(information: np.ndarray) -> np.ndarray:
    return np.trace(information, axis1=-2, axis2=-1)[..., None, None] + 1e-6


def _solved(information: np.ndarray, pull: np.ndarray, shifts: np.ndarray | float) -> np.ndarray:
    """The change to each frame's shift that its tiles ask for together."""
    prior = 1 / _USUAL_SHAKE**2
    information, pull = information.sum(axis=1) + prior * np.eye(2), pull.sum(axis=1) - prior * shifts
    return np.linalg.solve(information, pull[..., None])[..., 0]
