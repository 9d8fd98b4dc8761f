"""Simulated fluorescence movies of neurofilaments moving along axons, with their true shapes.

Filaments stop and go, reverse, bend with the axon, shorten as they fold, bleach, and may pass each other.
The axon glows faintly and carries bright resting blobs that are not filaments.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter, gaussian_filter1d

from napari_saltation.core.calibration import Calibration

_STEP_PX = 0.25


@dataclass(frozen=True)
class Axon:
    """One recording. The defaults make the sample movie: 0.16 µm pixels at one frame a second."""

    frames: int = 120
    shape: tuple[int, int] = (256, 384)
    frame_interval_s: float = 1.0
    pixel_m: float = 0.16e-6
    axons: int = 3
    angle_deg: float = 0.0  # of the axons, from the x axis towards the y axis
    bend_px: float = 12.0
    glow: float = 0.12  # the axon's brightness, as a share of a filament's
    blobs_per_axon: int = 1
    filaments_per_axon: int = 1
    length_px: tuple[float, float] = (22.0, 55.0)
    speed_px: float = 3.5  # the median run, per frame
    run_frames: float = 10.0  # mean durations
    pause_frames: float = 9.0
    confined: bool = True  # filaments turn back before the edge of the frame
    photons: float = 120.0  # on a filament's ridge in the first frame
    blur_px: float = 1.3
    bleach: float = 0.3  # the share of the light lost by the last frame
    drift_px: float = 0.0  # of the stage, per frame

    @property
    def calibration(self) -> Calibration:
        return Calibration(
            frame_interval_s=self.frame_interval_s, pixel_height_m=self.pixel_m, pixel_width_m=self.pixel_m
        )


class _Centreline:
    """One axon, from well outside the frame to well outside it."""

    def __init__(self, scene: Axon, rng: np.random.Generator, number: int) -> None:
        angle = np.radians(scene.angle_deg)
        forward, sideways = np.array([[np.sin(angle), np.cos(angle)], [np.cos(angle), -np.sin(angle)]])
        run = np.arange(-max(scene.shape), max(scene.shape), _STEP_PX)
        slow, quick = (
            np.sin(2 * np.pi * run / rng.uniform(*span) + rng.uniform(0, 7)) for span in ((220, 420), (90, 150))
        )
        breadth = np.hypot(*(sideways * scene.shape))
        offset = ((number + 0.5) / scene.axons - 0.5) * breadth + scene.bend_px * (slow + 0.35 * quick)
        self.points = np.divide(scene.shape, 2) + np.outer(run, forward) + np.outer(offset, sideways)
        self.arc = np.r_[0, np.cumsum(np.hypot(*np.diff(self.points, axis=0).T))]
        in_view = self.arc[((self.points >= 0) & (self.points < scene.shape)).all(axis=1)]
        self.first, self.last = in_view[0], in_view[-1]

    def piece(self, start: float, stop: float) -> np.ndarray:
        at = np.linspace(start, stop, 2 * int((stop - start) / (2 * _STEP_PX)) + 1)
        return np.column_stack([np.interp(at, self.arc, axis) for axis in self.points.T])


def walk(
    scene: Axon,
    rng: np.random.Generator,
    start: float = 0.0,
    heading: int = 1,
    room: tuple[float, float] = (-np.inf, np.inf),
) -> np.ndarray:
    """A filament's position along its axon in each frame: runs at uneven speed, pauses, a few reversals."""
    at, moving, speed, places = start, True, scene.speed_px, []
    for _ in range(scene.frames):
        places.append(at)
        if rng.random() < 1 / (scene.run_frames if moving else scene.pause_frames):
            moving, speed = not moving, scene.speed_px * rng.lognormal(0, 0.4)
            heading *= -1 if moving and rng.random() < 0.15 else 1
        step = moving * speed * rng.uniform(0.6, 1.4)
        heading *= 1 if room[0] < at + heading * step < room[1] else -1
        at += heading * step
    return np.array(places)


def shine(light: np.ndarray, line: np.ndarray, brightness: float) -> None:
    """Add a line of evenly and closely spaced (y, x) points to an image, `brightness` per pixel of length."""
    amount = np.full(len(line), brightness * np.hypot(*np.diff(line, axis=0).T).mean())
    amount[[0, -1]] /= 2
    corner = np.floor(line).astype(int)
    for offset in np.ndindex(2, 2):
        pixel = corner + offset
        inside = ((pixel >= 0) & (pixel < light.shape)).all(axis=1)
        np.add.at(light, tuple(pixel[inside].T), (amount * (1 - np.abs(pixel - line)).prod(axis=1))[inside])


def photograph(scene: Axon, light: np.ndarray, rng: np.random.Generator, haze: np.ndarray | float = 40.0) -> np.ndarray:
    """One 16-bit frame, in which a line of brightness 1 has `scene.photons` on its ridge."""
    photons = gaussian_filter(light, scene.blur_px) * scene.photons * np.sqrt(2 * np.pi) * scene.blur_px
    counts = 400 + 4 * (rng.poisson(photons + haze) + rng.normal(0, 2, light.shape))
    return counts.clip(0, 65535).astype(np.uint16)


def simulate(scene: Axon | None = None, seed: int = 0) -> tuple[np.ndarray, pd.DataFrame]:
    """A 16-bit movie and its truth: track_id, frame, y, x (the midpoint), length_px and along_px."""
    scene, rng = scene or Axon(), np.random.default_rng(seed)
    centrelines = [_Centreline(scene, rng, number) for number in range(scene.axons)]
    resting, filaments = [], []
    for centreline in centrelines:
        resting.append((centreline.piece(centreline.first - 50, centreline.last + 50), scene.glow))
        for place in centreline.first + rng.uniform(0.3, 0.7, scene.blobs_per_axon) * (
            centreline.last - centreline.first
        ):
            resting.append((centreline.piece(place, place + 3), 2.5))
        room = centreline.first + scene.length_px[1], centreline.last - scene.length_px[1]
        starts = np.linspace(room[0] + 5, room[1] - 5, max(scene.filaments_per_axon, 2))
        for k, start in enumerate(starts[: scene.filaments_per_axon]):
            fold = gaussian_filter1d(rng.normal(0, 1, scene.frames + 50), 4)
            length = rng.uniform(*scene.length_px) * (1 - 0.12 * np.clip(fold / fold.std(), 0, 3))
            places = walk(scene, rng, start, (-1) ** k, room if scene.confined else (-np.inf, np.inf))
            filaments.append((centreline, places.clip(centreline.arc[0] + 50, centreline.arc[-1] - 50), length))
    unevenness = gaussian_filter(rng.normal(0, 1, scene.shape), 50)
    haze = 40 * (1 + 0.25 * (unevenness - unevenness.mean()) / unevenness.std()).clip(0.2)

    movie, rows = np.empty((scene.frames, *scene.shape), np.uint16), []
    for t in range(scene.frames):
        shift = scene.drift_px * t * np.array([0.6, 0.8])
        light = np.zeros(scene.shape)
        for line, brightness in resting:
            shine(light, line + shift, brightness)
        for number, (centreline, places, length) in enumerate(filaments):
            body = centreline.piece(places[t] - length[t] / 2, places[t] + length[t] / 2) + shift
            shine(light, body, length.max() / length[t])
            rows.append((number, t, *body[len(body) // 2], length[t], places[t] - centreline.first))
        left = (1 - scene.bleach) ** (t / scene.frames)
        movie[t] = photograph(scene, light * left, rng, haze * left)
    truth = pd.DataFrame(rows, columns=["track_id", "frame", "y", "x", "length_px", "along_px"])
    return movie, truth.sort_values(["track_id", "frame"], ignore_index=True)
