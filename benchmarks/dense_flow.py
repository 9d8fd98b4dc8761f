"""What the refit gains where grains crowd, and what it costs. It prints the table of docs/methods-dense-flow.md."""

import time

import pandas as pd
from run import markdown
from scoring import detection_scores, whole_f1

import napari_saltation as ns
from napari_saltation.samples.sand import Sand, simulate

SCENES = [Sand(110, frames=120), Sand(400, frames=100), Sand(1000, frames=80)]
SEED = 21
LOWEST_PX, LEAST_SNR = 6, 5


def lowest_layer(points: pd.DataFrame, scene: Sand) -> int:
    return int(
        (
            points["y"].between(scene.bed_row - LOWEST_PX, scene.bed_row) & points["x"].between(0, scene.shape[1] - 1)
        ).sum()
    )


def run() -> dict[str, pd.DataFrame]:
    rows = []
    for scene in SCENES:
        movie, truth = simulate(scene, seed=SEED)
        ns.track(movie[:30])  # compiles, if this is the first run
        for refit in (False, True):
            start = time.process_time()
            tracks = ns.track(movie, refit=refit, threads=1)
            seconds, tracks = time.process_time() - start, tracks[tracks["in_trajectory"]]
            rows.append(
                {
                    "grains a frame": scene.grains_per_frame,
                    "refit": "yes" if refit else "no",
                    "F1 of points": detection_scores(tracks, truth)["F1"],
                    "F1 of trajectories": whole_f1(tracks, truth),
                    "lowest layer counted": lowest_layer(tracks, scene)
                    / lowest_layer(truth[truth["snr"] >= LEAST_SNR], scene),
                    "CPU ms a frame": 1000 * seconds / scene.frames,
                }
            )
    return {"The refit": pd.DataFrame(rows)}


if __name__ == "__main__":
    print(*(markdown(title, table) for title, table in run().items()))
