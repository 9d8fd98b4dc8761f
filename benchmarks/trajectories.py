"""Whole trajectories against trackpy's and KOFT's, and the saltation measurements against the simulator's truth."""

import numpy as np
import pandas as pd
from grain_rivals import trackpy_link
from koft import koft_link
from matplotlib.figure import Figure
from scoring import identify, timed, whole_f1

import napari_saltation as ns
from napari_saltation.io.figures import paper_style
from napari_saltation.samples.sand import Sand, simulate

SCENES = [Sand(4, frames=1000), Sand(28, frames=400), Sand(110, frames=300), Sand(400, frames=120)]
SEED = 21
SEARCH_RANGES_PX = 4, 6, 10, 15


def physics(tracks: pd.DataFrame, truth: pd.DataFrame, scene: Sand) -> dict[str, float]:
    """From the movie alone: the bed is the one that the detector found."""
    result = ns.saltation(tracks, fps=scene.fps, pixel_size=scene.pixel_m)
    flight, flights = identify(tracks, truth)["flight"], truth.groupby("track_id").first()
    hops, true = result.hops, flights.reindex(flight[result.hops["track_id"]]).reset_index(drop=True)
    ends = "liftoff", "impact"
    speed = pd.concat(hops[f"{end}_speed_m_s"] / true[f"{end}_speed"] - 1 for end in ends).dropna()
    angle = pd.concat(hops[f"{end}_angle_deg"] - true[f"{end}_angle"] for end in ends).dropna()
    paired = result.collisions.dropna(subset="restitution")
    parent = flights["parent"].reindex(flight[paired["rebound_track_id"]]).to_numpy()
    restitution = flights["liftoff_speed"] / flights["impact_speed"].reindex(flights["parent"]).to_numpy()
    return {
        "ends measured": len(speed),
        "median speed error (%)": 100 * speed.abs().median(),
        "median angle error (°)": angle.abs().median(),
        "rebounds": len(paired),
        "rightly paired (%)": 100 * np.mean(parent == flight[paired["track_id"]].to_numpy()),
        "mean restitution": paired["restitution"].mean(),
        "true mean restitution": restitution.mean(),
    }


def run() -> dict[str, pd.DataFrame]:
    linking, measuring = [], []
    for scene in SCENES:
        movie, truth = simulate(scene, SEED)
        grains, crowding = ns.detect(movie), {"grains a frame": scene.grains_per_frame}
        tracks = ns.link(grains)  # which also compiles, so that the timings do not
        seconds = timed(ns.link, grains, turns=3)[1]
        tries = [timed(trackpy_link, grains, search_range) for search_range in SEARCH_RANGES_PX]
        trackpy_f1, trackpy_seconds = max((whole_f1(linked, truth), taken) for linked, taken in tries)
        koft_link(grains, movie[:5])  # Its start-up is not timed either.
        by_koft, koft_seconds = timed(koft_link, grains, movie)
        figures = {
            "F1": whole_f1(tracks, truth),
            "trackpy F1": trackpy_f1,
            "KOFT F1": whole_f1(by_koft, truth),
            "ms a frame": 1e3 * seconds / scene.frames,
            "trackpy ms a frame": 1e3 * trackpy_seconds / scene.frames,
            "KOFT ms a frame": 1e3 * koft_seconds / scene.frames,
        }
        linking.append(crowding | figures)
        measuring.append(crowding | physics(tracks, truth, scene))
    return {
        "Whole trajectories, from the same detections": pd.DataFrame(linking),
        "Lift-offs, impacts and restitution, from the simulated movie to the tables": pd.DataFrame(measuring),
    }


@paper_style()
def chart(tables: dict[str, pd.DataFrame]) -> Figure:
    table, figure = next(iter(tables.values())), Figure(figsize=(4.5, 2.8))
    axes = figure.subplots()
    for column, name in (("F1", "napari-saltation"), ("trackpy F1", "trackpy"), ("KOFT F1", "KOFT")):
        axes.semilogx(table["grains a frame"], table[column], marker="o", markersize=3, label=name)
    axes.set(xlabel="Grains a frame (simulated)", ylabel="F1 of whole trajectories", ylim=(0, 1.02))
    axes.set_xticks(table["grains a frame"], map(str, table["grains a frame"]))
    axes.legend()
    return figure
