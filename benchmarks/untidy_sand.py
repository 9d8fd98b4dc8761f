"""The numbers of a sand paper from untidy movies: ours on default settings, and trackpy's tracks by our analysis."""

from itertools import product

import numpy as np
import pandas as pd
from error_table import Outcome, error_table
from grain_rivals import trackpy_link, trackpy_locate
from scoring import detection_scores, whole_f1
from tunnel import DENSITY, Tunnel
from tunnel_camera import simulate

import napari_saltation as ns
from napari_saltation.core.tracks import flag

SEED = 57
SCENES = {
    "tumbling grains": Tunnel(tumble_px=0.4),
    "ripples, erosion and creep": Tunnel(ripple_px=12, erosion_px=6, rollers=40),
    "shake, clock and ruler": Tunnel(shake_px=1.5, caption_px=16, ruler_frames=2),
    "streaks": Tunnel(70, frames=400, fps=1000, exposure=0.9, brightness=400),
    "backlit glass beads": Tunnel(
        25, frames=900, fps=1500, exposure=0.1, diameter_m=700e-6, friction_velocity=0.8, glass=True
    ),
    "Gaussian sheet": Tunnel(gaussian_sheet=True),
    "400 grains a frame": Tunnel(400, frames=250),
}
# What is tried for trackpy, on so many frames.
DIAMETERS_PX, LOCATED_FRAMES = (5, 7, (7, 11), 11, 15, 19), 30
LEAST_MASSES = 20 * 1.5 ** np.arange(16)
FASTEST_M_S, LINKED_FRAMES = (0.6, 1.0, 1.6, 2.5, 4.0), 100


def true_bed(scene: Tunnel) -> ns.Bed:
    frames, columns = np.array([0, scene.frames]), np.arange(0, scene.shape[1], 4)
    return ns.Bed.from_grid(frames, columns, scene.bed_row(columns, frames[:, None]))


def trackpy_grains(scene: Tunnel, movie: np.ndarray, truth: pd.DataFrame) -> pd.DataFrame:
    """It is told the polarity and where the bed, the clock and the ruler are, and is tuned on the truth."""
    bright = 255 - movie if scene.glass else movie

    def locate(frames: np.ndarray, diameter: int | tuple[int, int]) -> pd.DataFrame:
        found = trackpy_locate(bright[frames], diameter)
        found["frame"] = frames[found["frame"]]
        return found[found.y.between(scene.caption_px, scene.bed_row(found.x, found.frame))]

    frames = np.arange(scene.ruler_frames, scene.frames)
    sample = frames[:: len(frames) // LOCATED_FRAMES]
    tries = {diameter: locate(sample, diameter) for diameter in DIAMETERS_PX}
    sampled = truth[truth.frame.isin(sample)].reset_index(drop=True)

    def score(choice: tuple) -> float:
        found = tries[choice[0]]
        return detection_scores(found[found["size"] >= choice[1]], sampled)["F1"]

    diameter, least_mass = max(product(DIAMETERS_PX, LEAST_MASSES), key=score)
    found = locate(frames, diameter)
    return found[found["size"] >= least_mass]


def trackpy_tracks(scene: Tunnel, movie: np.ndarray, truth: pd.DataFrame) -> pd.DataFrame:
    grains = trackpy_grains(scene, movie, truth)
    clip, shown = grains[grains.frame < LINKED_FRAMES], truth[truth.frame < LINKED_FRAMES]
    ranges = np.divide(FASTEST_M_S, scene.fps * scene.pixel_m)
    best = max(ranges, key=lambda search_range: whole_f1(trackpy_link(clip, search_range), shown))
    searched = ns.Recording(
        shape=movie.shape,
        frames=(scene.ruler_frames, scene.frames),
        region=(scene.caption_px, 0, *scene.shape),
        bed=true_bed(scene),
    )
    return searched.attach(trackpy_link(grains, best))


def measure(scene: Tunnel) -> dict[str, Outcome]:
    movie, truth, true = simulate(scene, SEED)
    sand = {"grain_diameter": scene.diameter_m, "grain_density": DENSITY, "sheet_thickness": scene.sheet_m}

    def outcome(tracks: pd.DataFrame) -> Outcome:
        result = ns.saltation(tracks, scene.fps, scene.pixel_m, **sand)
        return Outcome(whole_f1(tracks[flag(tracks, "in_trajectory", True)], truth), result.estimates, true)

    return {"ours": outcome(ns.track(movie)), "trackpy": outcome(trackpy_tracks(scene, movie, truth))}


def run() -> dict[str, pd.DataFrame]:
    return {"Errors of a sand paper's numbers (%), on simulated movies": error_table(measure, SCENES)}
