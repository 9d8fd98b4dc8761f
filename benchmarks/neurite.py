"""Simulated movies of busy axons, and the true numbers of a paper.

`napari_saltation.samples.axon` films a few even filaments. Here they walk and are photographed in the same way, but
they crowd, come and go, fold, and vanish into the resting array, and the stage moves. Each effect is off by default.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter1d

from napari_saltation.samples.axon import Axon, photograph, shine, walk

CELL_BODY = (40.0, 0.0)  # The axons start here, at the left edge.
STEP_PX = 0.25
BEYOND_PX = 700  # Filaments also start this far outside the view, and come in.
EARLIER_FRAMES = 50  # They have walked this long before the movie, so that they are not all running at its start.
CLEAR_PX = 8  # from the edge of the view or of the resting array
HAZE_PHOTONS = 25


@dataclass(frozen=True)
class Neurite(Axon):
    """One recording. Of the fields of `Axon`, those of the filaments' walk and of the camera apply."""

    frames: int = 150
    shape: tuple[int, int] = (96, 512)
    length_px: tuple[float, float] = (14.0, 50.0)
    run_frames: float = 6.5
    pause_frames: float = 12.0
    photons: float = 70.0
    in_view: float = 2.0  # filaments on an axon at one time, on average
    uneven: bool = False  # brightness varies along each filament
    blinking: bool = False  # each drifts in and out of focus, and some are much fainter than others
    folding: bool = False  # the trailing end doubles back for a while, mostly in pauses
    array: float = 0.0  # resting filaments this many times as bright cover all but a gap in the middle
    landmarks: int = 0  # resting specks beside the axon
    stage_jumps: int = 0
    crossing: bool = False  # a second axon crosses at a shallow angle


class _Path:
    """An axon's centreline. The arc length is 0 at the left edge, and filaments show between `first` and `last`."""

    def __init__(self, scene: Neurite, y: np.ndarray, x: np.ndarray) -> None:
        arc = np.r_[0, np.cumsum(np.hypot(np.diff(y), np.diff(x)))]
        self.arc, self.y, self.x = arc - np.interp(0, x, arc), y, x
        self.in_view = self.arc[(x >= 0) & (x < scene.shape[1]) & (y >= 0) & (y < scene.shape[0])]
        self.first, self.last = np.quantile(self.in_view, (0.27, 0.73) if scene.array else (0, 1))

    def at(self, along: np.ndarray | float) -> np.ndarray:
        return np.column_stack([np.interp(along, self.arc, self.y), np.interp(along, self.arc, self.x)])


def _paths(scene: Neurite) -> list[_Path]:
    x = np.arange(-BEYOND_PX, scene.shape[1] + BEYOND_PX, STEP_PX)
    offsets = [6 * np.sin(x / 70), 0.13 * (x - 220)][: 1 + scene.crossing]
    return [_Path(scene, CELL_BODY[0] + offset, x) for offset in offsets]


def _stage(scene: Neurite, rng: np.random.Generator) -> np.ndarray:
    """The picture's shift in y and x in each frame. It drifts almost along the axon, where it looks like transport."""
    shift = scene.drift_px * np.outer(np.arange(scene.frames), (0.17, 0.985))
    for share in rng.uniform(0.15, 0.85, scene.stage_jumps):
        shift[int(share * scene.frames) :] += rng.uniform(3, 7, 2) * rng.choice([-1, 1], 2)
    return shift


def _wander(rng: np.random.Generator, count: int, smoothness: float) -> np.ndarray:
    """A smooth random series with a mean of 0 and a deviation of 1."""
    series = gaussian_filter1d(rng.normal(0, 1, count), smoothness)
    return (series - series.mean()) / series.std()


def _resting(scene: Neurite, rng: np.random.Generator, paths: list[_Path]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The line and brightness of each thing that moves only with the stage."""
    for path in paths:
        along = np.arange(path.in_view[0] - 30, path.in_view[-1] + 30, STEP_PX)
        covered = 0.5 - 0.5 * np.tanh(np.minimum(along - path.first, path.last - along) / 6)
        yield path.at(along), scene.glow + scene.array * covered * np.exp(0.2 * _wander(rng, len(along), 20))
    for speck in rng.uniform((62, 20), (88, scene.shape[1] - 20), (scene.landmarks, 2)):
        yield np.linspace(speck, speck + np.array([0, 1]), 5), np.full(5, 6.0)


def _add_filament(
    scene: Neurite, rng: np.random.Generator, path: _Path, start: float, light: np.ndarray, stage: np.ndarray
) -> pd.DataFrame:
    """Draw one filament into every frame of `light`, and return its rows of the truth."""
    heading, length = rng.choice([1, -1], p=[0.6, 0.4]), rng.uniform(*scene.length_px)
    along = walk(replace(scene, frames=EARLIER_FRAMES + scene.frames), rng, heading=heading)[EARLIER_FRAMES:]
    along += start - along[0]
    body = np.linspace(-length / 2, length / 2, round(length / STEP_PX))
    brightness = rng.uniform(0.7, 1.3) * np.exp(0.35 * scene.uneven * _wander(rng, len(body), 10))
    focus = np.exp(scene.blinking * (0.45 * _wander(rng, scene.frames, 1.5) + rng.uniform(-0.5, 0.8)))
    pausing = gaussian_filter1d((np.diff(along, prepend=start) == 0).astype(float), 3)
    crease = length * (0.3 * scene.folding * gaussian_filter1d(pausing**4, 2) - 0.5)
    frames = np.flatnonzero((along > path.in_view[0] - length) & (along < path.in_view[-1] + length))
    for frame in frames:
        folded = along[frame] + heading * (crease[frame] + np.abs(body - crease[frame]))
        shine(light[frame], path.at(folded) + stage[frame], brightness * focus[frame])
    y, x = (path.at(along) + stage).T
    # The picture's edges count too, since the stage may have carried the axon past them.
    room = np.min([along - path.first, path.last - along, x, scene.shape[1] - x], axis=0) - CLEAR_PX
    rows = {"y": y, "x": x, "along_px": along, "length_px": length, "clear": room > 0, "whole": room > length / 2}
    return pd.DataFrame(rows).iloc[frames]


def simulate(scene: Neurite, seed: int) -> tuple[np.ndarray, pd.DataFrame]:
    """The 16-bit movie and its truth, which has a row for each frame in which any of a filament is in the picture.

    Its columns are those of `samples.axon.simulate`. `clear` says that the midpoint is in the open, and `whole` that
    the ends are too. `along_px` grows away from the cell body.
    """
    rng, paths = np.random.default_rng(seed), _paths(scene)
    light, stage, filaments = np.zeros((scene.frames, *scene.shape)), _stage(scene, rng), []
    for line, brightness in _resting(scene, rng, paths):
        for image, shift in zip(light, stage, strict=True):
            shine(image, line + shift, brightness)
    for path in paths:
        spacing = (path.last - path.first) / scene.in_view
        for start in np.arange(path.arc[0] + rng.uniform(0, spacing), path.arc[-1], spacing):
            filaments.append(_add_filament(scene, rng, path, rng.normal(start, spacing / 4), light, stage))
    left = (1 - scene.bleach) ** (np.arange(scene.frames) / scene.frames)
    movie = [
        photograph(scene, image * share, rng, HAZE_PHOTONS * share) for image, share in zip(light, left, strict=True)
    ]
    truth = pd.concat(dict(enumerate(filaments)), names=["track_id", "frame"]).reset_index()
    return np.array(movie), by_visit(scene, truth)


def true_runs(along: np.ndarray) -> tuple[np.ndarray, float]:
    """Each run's mean velocity in pixels a frame, and the share of time moving."""
    signs = np.sign(np.diff(along))
    cuts = np.r_[0, np.flatnonzero(np.diff(signs)) + 1, len(signs)]
    return (np.diff(along[cuts]) / np.diff(cuts))[signs[cuts[:-1]] != 0], float((signs != 0).mean())


def by_visit(scene: Neurite, truth: pd.DataFrame) -> pd.DataFrame:
    """The truth, in which a filament that comes back into the picture is a new one. No movie could show otherwise."""
    beyond = np.maximum(-truth.x, truth.x - scene.shape[1] + 1)
    shown = truth[beyond < truth.length_px / 2]
    return shown.assign(track_id=((shown.track_id.diff() != 0) | (shown.frame.diff() != 1)).cumsum() - 1)


def true_numbers(scene: Neurite, truth: pd.DataFrame) -> dict[str, float]:
    """What the filaments did while their midpoints were in the picture, under the names of `estimates`.

    That includes their time under a resting array, since they are followed there too.
    """
    shown = truth[truth.x.between(0, scene.shape[1] - 1)]
    visits = [along.to_numpy() for _, along in shown.along_px.groupby(shown.track_id) if len(along) > 1]
    runs, moving = zip(*map(true_runs, visits), strict=True)
    velocity = np.concatenate(runs) * scene.pixel_m * 1e6 / scene.frame_interval_s
    return {
        "run_speed_um_s": np.abs(velocity).mean(),
        "moving_share": np.average(moving, weights=[len(along) - 1 for along in visits]),
        "anterograde_share": (velocity > 0).mean(),
        "reversals_per_filament": np.mean([np.count_nonzero(np.diff(np.sign(own))) for own in runs]),
    }
