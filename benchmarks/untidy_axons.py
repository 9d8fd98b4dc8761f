"""The numbers of a transport paper from busy axons: ours on default settings, and the published Camshift's."""

import numpy as np
import pandas as pd
from error_table import Outcome, error_table
from neurite import CELL_BODY, Neurite, simulate, true_numbers
from scoring import identity_counts

import napari_saltation as ns

SEEDS = range(71, 77)
SCENES = {
    "eight filaments": Neurite(in_view=8),
    "uneven and folding": Neurite(in_view=3, uneven=True, folding=True),
    "gap in a bright array": Neurite(in_view=1.5, array=3),
    "stage drift and jumps": Neurite(landmarks=3, drift_px=0.12, stage_jumps=2),
    "crossing axons": Neurite(crossing=True),
    "blinking vesicles": Neurite(
        in_view=5, length_px=(2, 4), photons=200, speed_px=5, run_frames=14, pause_frames=6, blinking=True
    ),
}
# Each method's preset, and whether it is given clicks.
METHODS = {"ours": ("default", True), "ours, no clicks": ("default", False), "Camshift": ("paper", True)}
ALONE_PX = 6  # between a filament's end and any other


def clicks(truth: pd.DataFrame) -> pd.DataFrame:
    """A row for each filament that is ever seen whole: the first in which it is alone, or else is most alone."""
    pairs = truth.reset_index().merge(truth, on="frame", suffixes=("", "_other")).query("track_id != track_id_other")
    apart = np.hypot(pairs.y - pairs.y_other, pairs.x - pairs.x_other) - (pairs.length_px + pairs.length_px_other) / 2
    room = apart.groupby(pairs["index"]).min().reindex(truth.index).fillna(ALONE_PX).clip(upper=ALONE_PX)
    return truth.assign(crowding=-room)[truth.whole].sort_values(["crowding", "frame"]).drop_duplicates("track_id")


def outcome(scene: Neurite, films: list[tuple[np.ndarray, pd.DataFrame]], preset: str, clicked: bool) -> Outcome:
    """The movies are one condition of a study, so the estimates and the truth are means over movies."""
    results, numbers, counts = [], [], []
    for movie, truth in films:
        seeds = None
        if clicked:
            chosen = clicks(truth)
            seeds, truth = chosen[["frame", "y", "x"]].to_numpy().round(), truth[truth.track_id.isin(chosen.track_id)]
        tracks = ns.follow(movie, seeds, frame_interval=scene.frame_interval_s, pixel_size=scene.pixel_m, preset=preset)
        results.append(ns.transport(tracks, cell_body=CELL_BODY))
        numbers.append(true_numbers(scene, truth))
        counts.append(identity_counts(tracks, truth))
    right, found, wanted = np.sum(counts, axis=0)
    estimates = ns.compare({"all": results}).conditions
    return Outcome(2 * right / (found + wanted), estimates, pd.DataFrame(numbers).mean().to_dict())


def measure(scene: Neurite) -> dict[str, Outcome]:
    films = [simulate(scene, seed) for seed in SEEDS]
    return {method: outcome(scene, films, *how) for method, how in METHODS.items()}


def run() -> dict[str, pd.DataFrame]:
    return {"Errors of a transport paper's numbers (%), on simulated movies": error_table(measure, SCENES)}
