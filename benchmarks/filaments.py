"""The published comparison of filament trackers, and transport measured on walks whose runs are known."""

import time
from dataclasses import replace
from functools import partial

import filament_rivals as rivals
import numpy as np
import pandas as pd
from neurite import true_runs
from scoring import ON_FILAMENT_PX

import napari_saltation as ns
from napari_saltation.samples.axon import Axon, simulate

RUNS = 50
CLEAR = Axon(frames=60, shape=(80, 288), axons=1, blobs_per_axon=0)
SCENES = {
    "clear": CLEAR,
    "dim": replace(CLEAR, photons=15),
    "blobs and a passing filament": replace(CLEAR, blobs_per_axon=2, filaments_per_axon=2),
}
# Runs of about 1 µm/s, at 0.16 µm a pixel.
WALKS = {
    "30 ms": replace(
        CLEAR, frames=1500, shape=(56, 288), bend_px=8, frame_interval_s=0.03, speed_px=0.19,
        run_frames=120, pause_frames=160, photons=60,
    ),
    "5 s": replace(
        CLEAR, frames=100, shape=(80, 768), frame_interval_s=5, speed_px=31, run_frames=3, pause_frames=6
    ),
}  # fmt: skip


def ours(movie: np.ndarray, start: rivals.Start, preset: str) -> np.ndarray:
    """Told only a click. A frame in which the filament is reported lost is NaN."""
    try:
        tracks = ns.follow(movie, [(0, *start.point.round())], preset=preset)
    except ns.InputError:
        return np.full((len(movie), 2), np.nan)
    return tracks.set_index("frame").reindex(range(len(movie)))[["y", "x"]].to_numpy()


TRACKERS = {
    "standard Camshift": rivals.standard_camshift,
    "Kalman filter, 20 px window as published": partial(rivals.kalman, side=20),
    "Kalman filter, window fitted to the filament": rivals.kalman,
    "particle filter, 100 particles": rivals.particle_filter,
    "preset paper": partial(ours, preset="paper"),
    "default": partial(ours, preset="default"),
}


def compare(runs: int = RUNS) -> pd.DataFrame:
    """Errors are means over the frames held to within 5 px, so a loss is not counted twice."""
    rows = []
    for name, scene in SCENES.items():
        for seed in range(runs):
            movie, truth = simulate(scene, seed)
            truth = truth[truth.track_id == 0]
            places = truth[["y", "x"]].to_numpy()
            angle = _first_angle(places)
            start = rivals.Start(places[0], truth.length_px.iloc[0], angle, scene.speed_px, scene.blur_px)
            for tracker, track in TRACKERS.items():
                if not seed:
                    track(movie, start)  # compiling is not timed
                began = time.perf_counter()
                found = track(movie, start)
                seconds = time.perf_counter() - began
                miss = pd.Series(np.hypot(*(found - places).T)).where(lambda miss: miss <= ON_FILAMENT_PX)
                speeds = np.hypot(*np.diff(found, axis=0).T) - np.hypot(*np.diff(places, axis=0).T)
                steady = (miss + miss.shift()).notna()[1:].to_numpy()
                rows.append(
                    {
                        "scene": name,
                        "tracker": tracker,
                        "frames held": miss.notna().mean(),
                        "position error (px)": miss.mean(),
                        "speed error (px/frame)": pd.Series(np.abs(speeds[steady])).mean(),
                        "time (ms/frame)": 1e3 * seconds / len(movie),
                    }
                )
    return pd.DataFrame(rows).groupby(["scene", "tracker"], sort=False).mean().reset_index()


def _first_angle(places: np.ndarray) -> float:
    """The axon's direction at the start: that of the filament's first movement."""
    steps = places - places[0]
    return float(np.arctan2(*steps[steps.any(axis=1).argmax()]))


def walks(movies: int = 10) -> pd.DataFrame:
    """From the movie and one click to the transport tables."""
    rows = []
    for name, scene in WALKS.items():
        results, speeds, shares = [], [], []
        for seed in range(movies):
            movie, truth = simulate(scene, seed)
            tracks = ns.follow(movie, truth[["frame", "y", "x"]][:1].round())
            results.append(ns.transport(tracks, frame_interval=scene.frame_interval_s, pixel_size=scene.pixel_m))
            velocity, share = true_runs(truth.along_px.to_numpy())
            speeds += list(abs(velocity) * scene.pixel_m * 1e6 / scene.frame_interval_s)
            shares.append(share)
        found = pd.concat([result.runs.mean_speed_um_s for result in results])
        rows.append(
            {
                "frame interval": name,
                "true runs": len(speeds),
                "runs found": len(found),
                "true mean run speed (µm/s)": np.mean(speeds),
                "measured (µm/s)": found.mean(),
                "true time moving (%)": 100 * np.mean(shares),
                "measured (%)": 100 * np.mean([result.filaments.moving_share[0] for result in results]),
            }
        )
    return pd.DataFrame(rows)


def run() -> dict[str, pd.DataFrame]:
    return {
        f"Filament trackers, over {RUNS} simulated runs of each scene": compare(),
        "Transport on simulated walks with known runs": walks(),
    }


if __name__ == "__main__":
    for title, table in run().items():
        print(f"{title}\n{table.round(3).to_string(index=False)}\n")
