"""Read the light along an axon in every frame."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_saltation.core.calibration import calibration_of
from napari_saltation.core.compiled import compiled
from napari_saltation.core.errors import InputError
from napari_saltation.core.frame_times import FrameTimes
from napari_saltation.core.frames import MovieLike
from napari_saltation.core.imaging import value_at
from napari_saltation.core.parallel import in_threads
from napari_saltation.core.progress import Progress, silent
from napari_saltation.core.recording import Recording
from napari_saltation.core.result import Result
from napari_saltation.filaments import polylines
from napari_saltation.filaments.axon.paths import AxonPath
from napari_saltation.filaments.grey_movie import GreyMovie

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
        The ridge's height above its flanks, which is what the tracker follows.
    side_moment : (T, S) ndarray
        That light times the ridge's distance to one side of the path.
    view : (T, 2) ndarray
        The first place that is in view, and one past the last.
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
    view: np.ndarray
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
    axon: AxonPath,
    *,
    channel: int | None = None,
    fps: float | None = None,
    pixel_size: Any = None,
    frame_interval: float | None = None,
    progress: Progress = silent,
) -> Kymograph:
    """Read a movie along an axon. This is the second step of `follow`.

    Parameters
    ----------
    movie : Movie or array_like
    axon : AxonPath
        From `trace_axons`.
    channel : int, optional
        As in `FollowSettings`.
    fps, pixel_size, frame_interval : optional
        As for `open_movie`.
    progress : callable, optional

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
    grey = GreyMovie(movie, channel, calibration_of(None, fps, pixel_size, frame_interval))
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
        view = np.zeros((len(grey), 2), int)
        kymographs.append(Kymograph(image, light, side_moment, view, axon, grey.recording, grey.times, position))
    samplers = [_sampler(axon) for axon in axons]

    def read(block: tuple[int, int]) -> int:
        frames, rows = grey.read(*block), slice(*block)
        for each, (grid, filters) in zip(kymographs, samplers, strict=True):
            outputs = (part[rows] for part in (each.image, each.light, each.side_moment, each.view))
            _read(frames, grid, np.ascontiguousarray(each.axon.drift[rows], float), filters, *outputs)
        return block[1]

    for done in in_threads(read, grey.blocks(16)):
        progress("Reading the axons", done, len(grey))
    return kymographs


def _sampler(axon: AxonPath) -> tuple[np.ndarray, np.ndarray]:
    """The points of each cross-section, and the matched filters that give a ridge's height and its side moment."""
    shape = np.exp(-0.5 * _ACROSS[:_CORE] ** 2)
    slope = shape * _ACROSS[:_CORE] / axon.sigma
    grid = axon.points[:, None] + polylines.normals(axon.points)[:, None] * (axon.sigma * _ACROSS)[:, None]
    return grid, np.array([shape / (shape @ shape), slope / (slope @ slope)])


@compiled
def _read(
    frames: np.ndarray,
    grid: np.ndarray,
    drift: np.ndarray,
    filters: np.ndarray,
    image: np.ndarray,
    light: np.ndarray,
    side_moment: np.ndarray,
    view: np.ndarray,
) -> None:
    places, gain = len(grid), filters[0].sum()
    ground = np.zeros(places + 1)
    for t in range(len(frames)):
        frame, dy, dx = frames[t], drift[t, 0], drift[t, 1]
        first, stop = places, 0
        for s in range(places):
            y, x = grid[s, _CORE // 2, 0] + dy, grid[s, _CORE // 2, 1] + dx
            if 0 <= y <= frame.shape[0] - 1 and 0 <= x <= frame.shape[1] - 1:
                first, stop = min(first, s), s + 1
            height = side = flanks = middle = 0.0
            for k in range(_CORE):
                value = value_at(frame, grid[s, k, 0] + dy, grid[s, k, 1] + dx)
                height += filters[0, k] * value
                side += filters[1, k] * value
                middle += value * (0 < k < _CORE - 1)
            for k in range(_CORE + s % 2, grid.shape[1], 2):  # every other sample is plenty, once averaged
                flanks += value_at(frame, grid[s, k, 0] + dy, grid[s, k, 1] + dx)
            image[t, s] = middle / (_CORE - 2)
            light[t, s], side_moment[t, s], ground[s + 1] = height, side, ground[s] + flanks / 2
        for s in range(places):
            low, high = max(s - 20, first), min(s + 20, stop)
            if first <= s < stop:
                light[t, s] -= gain * (ground[high] - ground[low]) / (high - low)
            else:
                image[t, s], light[t, s], side_moment[t, s] = np.nan, 0, 0
        view[t, 0], view[t, 1] = min(first, stop), stop
