"""Detect one block of frames and, if its grains crowd, link them and go back to the pixels."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from napari_saltation.core.frame_times import TIME, FrameTimes
from napari_saltation.core.recording import Recording, without_recording
from napari_saltation.core.tracks import SHAKE, shake_at, steadied
from napari_saltation.grains.detection.detector import Detector
from napari_saltation.grains.linking.link import link
from napari_saltation.grains.linking.settings import LinkSettings
from napari_saltation.grains.refit.appearance import Appearance, learn_appearance
from napari_saltation.grains.refit.pixels import Pixels
from napari_saltation.grains.refit.settings import RefitSettings
from napari_saltation.grains.refit.silhouettes import Silhouettes
from napari_saltation.grains.refit.spots import FLUX
from napari_saltation.grains.refit.sweep import (
    IDENTITY,
    Followed,
    Timing,
    as_seeds,
    first_states,
    pixel_of,
    sweep,
)
from napari_saltation.grains.voting import voted_grains

REFITTED = "refitted"
"""The column that marks the rows that the refit placed: beside a neighbour, or where the detector saw nothing."""


class Reach(NamedTuple):
    """Distances between grains."""

    crowded: float
    """A neighbour this near counts toward the crowding."""
    close: float
    """One this near pulls a detection aside."""
    alone: float
    """One this far adds no light to it."""
    blend: float
    """A detection stands for the grains within this distance."""
    sighted: float
    """A detection that is of one grain lies this near it."""
    apart: float
    """Two spots this far apart cannot lie on one grain."""


# These are in grain sizes. A disc's light ends at its edge, and its refit costs little beside its detection, so it pays
# in a sparser flow.
_OF_SPOTS = Reach(crowded=2.0, close=2.0, alone=3.5, blend=1.2, sighted=1.2, apart=1.0)
_OF_DISCS = Reach(crowded=3.0, close=0.8, alone=1.5, blend=1.0, sighted=0.25, apart=0.8)

_CROWDING_FRAMES = 12
_FEWEST_FRAMES = 5  # In fewer, there are no trajectories to go by.
_FEWEST_SIGHTINGS = (
    2  # A fitted grain is believed once the detector has seen it, apart from others, in this many frames.
)
_LEAST_DETECTED_SHARE = 0.3  # It must also be at or beside a detection in this share of its frames.
_WHOLE_SHARE = 0.7  # A fitted disc with less than this share of its usual light is not seen whole.
# Where hardly any discs overlap or share a detection, as in a narrow flume, their edges place them better than the fit.
_LEAST_BLENDED_SHARE = 0.03
_OF_THE_FRAME = ("frame", TIME, *SHAKE)


@dataclass(frozen=True)
class BlockFinder:
    """Call it with one of the detector's blocks, on any thread or machine, for the points to link."""

    detector: Detector
    linking: LinkSettings
    settings: RefitSettings
    threads: int = 1
    """For each block. More than one pays only if there are fewer blocks than cores."""

    def recording(self) -> Recording:
        return self.detector.recording.with_settings("refit", self.settings)

    def __call__(self, block: range) -> pd.DataFrame:
        detector = self.detector
        if self.threads > 1 and detector.model is None:
            grains = without_recording(detector.run(self.threads, frames=block))
        else:
            grains = voted_grains(detector, block, self.linking)
        grains[REFITTED] = False
        if not (self.settings.refit and detector.settings.split_touching and len(grains)):
            return grains
        discs = "diameter_px" in grains
        reach = Reach(*(detector.scene.grain_size * each for each in (_OF_DISCS if discs else _OF_SPOTS)))
        if crowding(grains, reach.crowded) < self.settings.least_crowding or grains["frame"].nunique() < _FEWEST_FRAMES:
            return grains
        tracks = link(grains, recording=detector.recording, settings=self.linking, threads=self.threads)
        if "double_frame" in Recording.of(tracks).details:  # Two frames give no path to go by.
            return grains
        seeds = _seeds(without_recording(tracks), reach)
        pixels = Silhouettes(detector, block, grains) if discs else Pixels(detector, block)
        if not (look := learn_appearance(seeds, pixels)):
            return grains
        spots = _follow(seeds, FrameTimes.of_table(tracks), pixels, look)
        return _merged(grains, spots, pixels.height, reach, look)


def _in_space_and_time(frame: np.ndarray, place: np.ndarray) -> np.ndarray:
    """Coordinates in which no two frames are near each other, so that one tree serves them all."""
    return np.column_stack([frame * 1e5, place])


def _nearest(points: np.ndarray, others: np.ndarray, reach: float, rank: int = 1) -> np.ndarray:
    """The nearest of the others, or the second nearest; or their number if it is out of reach."""
    tree = KDTree(others, balanced_tree=False, compact_nodes=False)
    return tree.query(points, [rank], distance_upper_bound=reach)[1][:, 0]


def _has_neighbour(points: np.ndarray, reach: float) -> np.ndarray:
    return _nearest(points, points, reach, rank=2) < len(points)


def crowding(grains: pd.DataFrame, reach: float) -> float:
    """The share of detections that have a neighbour within reach, in a few frames."""
    frame = grains["frame"].to_numpy()
    rows = np.flatnonzero((frame - frame[0]) % ((frame[-1] - frame[0]) // _CROWDING_FRAMES + 1) == 0)
    place = np.column_stack([grains[name].to_numpy()[rows] for name in ("y", "x")])
    return float(_has_neighbour(_in_space_and_time(frame[rows], place), reach).mean())


def _seeds(tracks: pd.DataFrame, reach: Reach) -> pd.DataFrame:
    """Each detection with its velocity, if it is `linked`, and whether it is `alone`."""
    frame, track, place = tracks["frame"].to_numpy(), tracks["track_id"].to_numpy(), steadied(tracks)
    time, rows, goes_on = FrameTimes.of_table(tracks).at(frame), np.arange(len(tracks)), track[1:] == track[:-1]
    before, after = rows - np.r_[False, goes_on], rows + np.r_[goes_on, False]
    linked = tracks["in_trajectory"].to_numpy() & (time[after] > time[before])
    velocity = (place[after] - place[before]) / np.where(linked, time[after] - time[before], np.nan)[:, None]
    seeds = pd.DataFrame(
        {name: tracks[name].to_numpy() for name in ("track_id", "frame", "y", "x", "contrast")}
        | {"steady_y": place[:, 0], "steady_x": place[:, 1], "vy": velocity[:, 0], "vx": velocity[:, 1]}
        | {"linked": linked, "alone": ~_has_neighbour(_in_space_and_time(frame, place), reach.alone)}
    )
    return seeds[~tracks["bridged"].to_numpy()]


def _follow(seeds: pd.DataFrame, times: FrameTimes, pixels: Pixels, look: Appearance) -> pd.DataFrame:
    """Sweep forward, then back. Grains that leave a splash together are told apart only by going back into it."""
    place, flux = seeds[["steady_y", "steady_x"]].to_numpy(), look.flux_per_contrast * seeds["contrast"].to_numpy(float)
    states = first_states(look, place, flux, seeds[["vy", "vx"]].to_numpy())
    rows_of, shake = seeds.groupby("frame").indices, seeds[["y", "x"]].to_numpy() - place
    frames = sorted(map(int, rows_of))
    timings = {frame: Timing(float(times.at(frame)), shake[rows_of[frame][0]]) for frame in frames}
    starts = {frame: states[rows_of[frame]] for frame in frames}
    followed = sweep(pixels.pictures(frames), starts, timings, pixels.height, look)
    starts = {frame: as_seeds(followed.pop(frame), look) for frame in frames}
    followed = sweep(pixels.pictures(frames, backward=True), starts, timings, pixels.height, look)
    found = Followed(*map(np.concatenate, zip(*map(followed.get, frames), strict=True)))
    return pd.DataFrame(
        {
            "frame": np.repeat(frames, [len(followed[frame].fit) for frame in frames]),
            "y": found.fit[:, 0],
            "x": found.fit[:, 1],
            "identity": found.states[:, IDENTITY].astype(np.int64),
            "contrast": found.fit[:, FLUX] / look.flux_per_contrast,
            "snr": found.snr,
        }
    )


def _merged(
    grains: pd.DataFrame, spots: pd.DataFrame, height: np.ndarray, reach: Reach, look: Appearance
) -> pd.DataFrame:
    """The detections, with the fitted grains in the place of those that crowd."""
    frame, place = spots["frame"].to_numpy(), spots[["y", "x"]].to_numpy()
    points, nobody = _in_space_and_time(frame, place), len(grains)
    detections = _in_space_and_time(grains["frame"].to_numpy(), steadied(grains))
    detection = _nearest(points, detections, reach.blend)
    # Two spots on one odd-shaped grain never come apart. Dust has no detection, and nor has what a model rejects.
    on_it = np.linalg.norm(points - detections.take(detection, axis=0, mode="clip"), axis=1) <= reach.sighted
    sighted = on_it & ~_has_neighbour(points, reach.apart)
    identity = spots["identity"].to_numpy()
    sightings, detected, length = (
        np.bincount(identity, each)[identity] for each in (sighted, detection < nobody, None)
    )
    believed = np.flatnonzero((sightings >= _FEWEST_SIGHTINGS) & (detected >= _LEAST_DETECTED_SHARE * length))
    if discs := "diameter_px" in grains:  # Where a disc has rested it is in the background, so only a sliver shows.
        usual = spots["contrast"].where(sighted).groupby(identity).transform("median")
        believed = believed[(spots["contrast"] >= _WHOLE_SHARE * usual).to_numpy()[believed]]
    overlaps = _has_neighbour(points[believed], reach.close)
    own = np.bincount(detection[believed], minlength=nobody + 1)[detection] == 1
    blended = overlaps | (~own & ~on_it & (detection < nobody))[believed]
    if discs and blended.sum() <= _LEAST_BLENDED_SHARE * len(believed):
        return grains
    chosen = believed[overlaps | ~on_it[believed]]
    # A detection stays if a grain that is alone accounts for it.
    replaced = np.zeros(nobody + 1, bool)
    replaced[detection[chosen]] = True
    replaced[detection[np.setdiff1d(believed, chosen, assume_unique=True)]] = False
    y, x, inside = pixel_of(place[chosen], height.shape)
    chosen = chosen[inside & (height[y, x] > 0)]

    # Size, shape and colour are known only where the detection was of this grain alone.
    fitted = grains.reindex(np.where(own, detection, nobody)[chosen]).reset_index(drop=True)
    of_frame = np.searchsorted(grains["frame"].to_numpy(), frame[chosen])
    for name in grains.columns.intersection(_OF_THE_FRAME):
        fitted[name] = grains[name].to_numpy()[of_frame]
    fitted[["y", "x"]] = (place[chosen] + shake_at(grains, frame[chosen])).round(4)
    for name in ("contrast", "snr"):
        fitted[name] = spots[name].to_numpy(grains[name].dtype)[chosen]
    fitted[REFITTED] = True
    both = pd.concat([grains[~replaced[:nobody]], fitted])
    return both.sort_values("frame", kind="stable", ignore_index=True)
