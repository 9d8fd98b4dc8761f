"""Read the light along an axon in every frame."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
from numpy.typing import ArrayLike
from scipy.ndimage import median_filter

from napari_saltation.core.calibration import calibration_of
from napari_saltation.core.compiled import compiled
from napari_saltation.core.errors import InputError
from napari_saltation.core.frame_times import FrameTimes
from napari_saltation.core.frames import MovieLike
from napari_saltation.core.parallel import in_threads
from napari_saltation.core.progress import Progress, silent
from napari_saltation.core.recording import Recording
from napari_saltation.core.result import Result
from napari_saltation.filaments import polylines
from napari_saltation.filaments.axon.crossings import Crossing, foreign_light
from napari_saltation.filaments.axon.kymograph_files import save_tiff
from napari_saltation.filaments.axon.paths import AxonPath, drawn_path
from napari_saltation.filaments.grey_movie import GreyMovie
from napari_saltation.filaments.settings import FollowSettings
from napari_saltation.io.files import PathLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# A cross-section is sampled at these distances, in sigmas: first its core, then the background on either side.
_ACROSS = np.array([-1.6, -0.8, 0.0, 0.8, 1.6, -5.0, -3.8, 3.8, 5.0])
_CORE = 5
_MOST_SAMPLES = 500_000_000  # Each takes 12 bytes.


@dataclass(frozen=True, eq=False)
class Kymograph(Result):
    """The light along one axon, with a row for each frame and a column for each place.

    Attributes
    ----------
    image : (T, S) ndarray
        The movie's mean across the filaments' width, with nothing taken off. It is NaN out of view.
    light : (T, S) ndarray
        The ridge's height above its flanks, which is what the tracker follows. Filaments are bright in it.
    side_moment : (T, S) ndarray
        That light times the ridge's distance to one side of the path.
    axon : AxonPath
    recording : Recording
    time, position : ndarray
        Of each row and column, in `time_unit` and `position_unit`: seconds and µm if known, or else frames and px.
    oriented : bool
        Whether `position` grows away from the cell body.
    track_id, middle, ends
        The track that `kymograph` drew it for, with its (T,) midpoints and (T, 2) ends. Otherwise they are None.

    Examples
    --------
    >>> from napari_saltation.samples.axon import Axon, simulate
    >>> movie, truth = simulate(Axon(frames=30))
    >>> seeds = truth[truth.frame == 0][["frame", "y", "x"]]
    >>> kymograph = ns.read_kymograph(movie, ns.trace_axons(movie, seeds)[0])
    >>> kymograph.figures()["kymograph"].savefig("kymograph.png")
    """

    image: np.ndarray
    light: np.ndarray
    side_moment: np.ndarray
    axon: AxonPath
    recording: Recording
    frame_times: FrameTimes
    position: np.ndarray
    oriented: bool = False
    track_id: int | None = None
    middle: np.ndarray | None = None
    ends: np.ndarray | None = None

    @property
    def time(self) -> np.ndarray:
        return self.frame_times.at(np.arange(len(self.image))) * (self.recording.calibration.frame_interval_s or 1)

    @property
    def time_unit(self) -> str:
        return "s" if self.recording.calibration.frame_interval_s else "frames"

    @property
    def position_unit(self) -> str:
        return "µm" if self.recording.calibration.pixel_m else "px"

    def even_rows(self) -> tuple[np.ndarray, float]:
        """The image with its rows evenly spaced in time, each from the nearest frame, and their spacing."""
        time = self.time
        step = np.diff(np.unique(time)).min(initial=np.ptp(time))
        if np.ptp(np.diff(time)) < 1e-6 * step:
            return self.image, float(step)
        rows = np.linspace(time[0], time[-1], min(round(np.ptp(time) / step) + 1, 8 * len(time)))
        return self.image[np.interp(rows, time, np.arange(len(time))).round().astype(int)], float(rows[1] - rows[0])

    def save(self, path: PathLike) -> None:
        """Write `image` as a TIFF that records its calibration, for ImageJ and for `follow_kymograph`.

        Parameters
        ----------
        path : path
            It ends in .tif or .tiff. Time runs down, and dropped frames are filled from the nearest.
        """
        save_tiff(self, path)

    def figures(self) -> "dict[str, Figure]":
        from napari_saltation.filaments.plots import plot_kymograph

        return {"kymograph": plot_kymograph(self)}

    def summary(self) -> str:
        return (
            f"{np.ptp(self.position):.3g} {self.position_unit} of axon over {np.ptp(self.time):.3g} {self.time_unit}."
        )


def pixel_in_position_units(recording: Recording) -> np.ndarray:
    """A pixel's height and width in µm, or ones if they are not known."""
    pixel_m = recording.calibration.pixel_m
    return 1e6 * np.array(pixel_m) if pixel_m else np.ones(2)


def read_kymograph(
    movie: MovieLike,
    axon: AxonPath | ArrayLike,
    *,
    fps: float | None = None,
    pixel_size: Any = None,
    frame_interval: float | None = None,
    settings: FollowSettings | None = None,
    progress: Progress = silent,
    **changes: Any,
) -> Kymograph:
    """Read a movie along an axon. This is the second step of `follow`.

    Parameters
    ----------
    movie : Movie or array_like
    axon : AxonPath or (N, 2) array_like
        From `trace_axons`, or the y and x of a line drawn along the axon as it lies in the first frame.
    fps, pixel_size, frame_interval : optional
        As for `open_movie`.
    settings, progress, **changes
        As for `follow`.

    Returns
    -------
    Kymograph

    Examples
    --------
    >>> from napari_saltation.samples.axon import Axon, simulate
    >>> movie, truth = simulate(Axon(frames=30))
    >>> seeds = truth[truth.frame == 0][["frame", "y", "x"]]
    >>> len(ns.read_kymograph(movie, ns.trace_axons(movie, seeds)[0]).image)
    30
    """
    settings = FollowSettings.of(settings, **changes)
    grey = GreyMovie(movie, settings, calibration_of(None, fps, pixel_size, frame_interval))
    if not isinstance(axon, AxonPath):
        axon = drawn_path(grey, axon, settings, progress)
    if len(axon.drift) != len(grey):
        raise InputError(f"This axon was traced in {len(axon.drift)} frames, and the movie has {len(grey)}.")
    return read_kymographs(grey, [axon], progress)[0]


def read_kymographs(grey: GreyMovie, axons: list[AxonPath], progress: Progress) -> list[Kymograph]:
    """Read several axons in one pass through the movie."""
    if len(grey) * sum(len(axon.points) for axon in axons) > _MOST_SAMPLES:
        raise InputError(
            f"{len(axons)} axons over {len(grey)} frames are past the limit of 6 GB of kymographs. "
            "Give a few seeds at a time, or crop the movie."
        )
    kymographs = []
    for axon in axons:
        image, light, side_moment = np.zeros((3, len(grey), len(axon.points)), np.float32)
        position = polylines.arc_lengths(axon.points * pixel_in_position_units(grey.recording))
        kymographs.append(Kymograph(image, light, side_moment, axon, grey.recording, grey.times, position))
    samplers = [_sampler(axon.points, axon.sigma) for axon in axons]

    def read(block: tuple[int, int]) -> int:
        frames, rows = grey.read(*block), slice(*block)
        for each, (grid, filters) in zip(kymographs, samplers, strict=True):
            outputs = (part[rows] for part in (each.image, each.light, each.side_moment))
            flanks = np.empty_like(each.light[rows])
            _read(frames, grid, np.ascontiguousarray(each.axon.drift[rows], float), filters, *outputs, flanks)
            ground = np.float32(filters[0].sum()) * _ground(flanks, each.axon.sigma)
            each.light[rows] -= ground
            for crossing in each.axon.crossings:
                _unmix(each, crossing, frames, rows, ground)
            each.image[rows] = grey.appearance.restored(each.image[rows])
        return block[1]

    for done in in_threads(read, grey.blocks(16)):
        progress("Reading the axons", done, len(grey))
    return kymographs


def _unmix(kymograph: Kymograph, crossing: Crossing, frames: np.ndarray, rows: slice, ground: np.ndarray) -> None:
    """Take out the light of an axon that crosses this one."""
    axon, places = kymograph.axon, crossing.places
    grid, filters = _sampler(crossing.points, axon.sigma)
    image, other, moment, flanks = np.zeros((4, len(frames), len(crossing.points)), np.float32)
    _read(frames, grid, np.ascontiguousarray(axon.drift[rows], float), filters, image, other, moment, flanks)
    beside = ((crossing.points - axon.points[places]) * polylines.normals(axon.points)[places]).sum(axis=1)
    leak, side_leak = filters @ np.exp(-0.5 * (_ACROSS[:_CORE, None] - beside / axon.sigma) ** 2)
    foreign = foreign_light(kymograph.light[rows, places], other - ground[:, places], leak, axon.sigma)
    kymograph.light[rows, places] -= foreign
    kymograph.side_moment[rows, places] -= foreign * side_leak / leak


def _ground(flanks: np.ndarray, sigma: float) -> np.ndarray:
    """The background along the path. A median ignores a large cargo, or one on the next axon."""
    frames, places = flanks.shape
    coarse = cv2.resize(flanks, (max(round(places / (8 * sigma)), 1), frames), interpolation=cv2.INTER_AREA)
    return cv2.resize(cv2.blur(median_filter(coarse, (1, 7), mode="mirror"), (3, 1)), (places, frames))


def _sampler(points: np.ndarray, sigma: float) -> tuple[np.ndarray, np.ndarray]:
    """The y and x of each cross-section, and the matched filters that give a ridge's height and its side moment."""
    shape = np.exp(-0.5 * _ACROSS[:_CORE] ** 2)
    slope = shape * _ACROSS[:_CORE] / sigma
    # Half of the background's samples at each place are plenty, once averaged.
    across = np.array([np.r_[_ACROSS[:_CORE], _ACROSS[_CORE + odd :: 2]] for odd in (0, 1)])[np.arange(len(points)) % 2]
    grid = points.T[..., None] + polylines.normals(points).T[..., None] * sigma * across
    return np.ascontiguousarray(grid, np.float32), np.array([shape / (shape @ shape), slope / (slope @ slope)])


@compiled
def _read(
    frames: np.ndarray,
    grid: np.ndarray,
    drift: np.ndarray,
    filters: np.ndarray,
    image: np.ndarray,
    light: np.ndarray,
    side_moment: np.ndarray,
    flanks: np.ndarray,
) -> None:
    rows, columns = frames.shape[1:]
    count, across = grid.shape[1] * grid.shape[2], grid.shape[2]
    ys, xs = grid[0].ravel(), grid[1].ravel()
    lowest, last_y, last_x = np.float32(0), np.float32(rows - 1.001), np.float32(columns - 1.001)
    corners, downs, rights = np.empty(count, np.uint32), np.empty(count, np.float32), np.empty(count, np.float32)
    for t in range(len(frames)):
        pixels, dy, dx = frames[t].ravel(), np.float32(drift[t, 0]), np.float32(drift[t, 1])
        # Finding the pixels apart from reading them lets the processor find several at once.
        for i in range(count if t == 0 or drift[t, 0] != drift[t - 1, 0] or drift[t, 1] != drift[t - 1, 1] else 0):
            y, x = ys[i] + dy, xs[i] + dx
            y, x = min(y, last_y) if y > 0 else lowest, min(x, last_x) if x > 0 else lowest
            row, column = min(np.int32(y), rows - 2), min(np.int32(x), columns - 2)
            corners[i], downs[i], rights[i] = row * columns + column, y - np.float32(row), x - np.float32(column)
        for s in range(grid.shape[1]):
            height = side = beside = middle = 0.0
            for k in range(_CORE + 2):
                at = np.uint64(s * across + k)
                above, below, one = np.uint64(corners[at]), corners[at] + np.uint64(columns), np.uint64(1)
                a, b = np.float32(pixels[above]), np.float32(pixels[above + one])
                c, d = np.float32(pixels[below]), np.float32(pixels[below + one])
                upper = a + rights[at] * (b - a)
                value = upper + downs[at] * (c + rights[at] * (d - c) - upper)
                if k < _CORE:
                    height, side = height + filters[0, k] * value, side + filters[1, k] * value
                    middle += value * (0 < k < _CORE - 1)
                else:
                    beside += value
            image[t, s], light[t, s], side_moment[t, s], flanks[t, s] = middle / (_CORE - 2), height, side, beside / 2
            y, x = grid[0, s, _CORE // 2] + dy, grid[1, s, _CORE // 2] + dx
            if not (-0.5 <= y <= rows - 0.5 and -0.5 <= x <= columns - 0.5):
                image[t, s], light[t, s], side_moment[t, s] = np.nan, np.nan, 0
