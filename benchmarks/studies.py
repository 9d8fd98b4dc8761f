"""Whether simulated studies find true differences and no false ones, and how often their intervals cover."""

from dataclasses import replace

import numpy as np
import pandas as pd

import napari_saltation as ns
from napari_saltation.core.motion import LOWEST_HOP
from napari_saltation.samples import axon, sand

MOVIES_PER_CONDITION, POOL = 6, 24
AXON = axon.Axon(frames=100, shape=(200, 600), axons=2, confined=False, blobs_per_axon=0)
WINDS = (0.45, 0.6, 0.75)
SAND = {"grain_diameter": 175e-6, "grain_density": 2650, "sheet_thickness": sand.SHEET_THICKNESS_M}


def filament_movie(scene: axon.Axon, seed: int) -> ns.Transport:
    tracks = ns.follow(axon.simulate(scene, seed)[0], frame_interval=scene.frame_interval_s, pixel_size=scene.pixel_m)
    return ns.transport(tracks, cell_body="left")


def percent(row: pd.Series, of: float) -> str:
    return "{:+.1f}% ({:+.1f} to {:+.1f})".format(*(100 * row[name] / of for name in ("value", "low", "high")))


def filaments() -> dict[str, pd.DataFrame]:
    two = replace(AXON, filaments_per_axon=2)
    pool = [filament_movie(two, seed) for seed in range(POOL)]
    others = {
        "Six filaments to an axon": replace(AXON, filaments_per_axon=6),
        "20% faster": replace(two, speed_px=1.2 * two.speed_px),
    }
    study = ns.compare(
        {"control": pool[:MOVIES_PER_CONDITION]}
        | {
            name: [filament_movie(scene, 100 * number + seed) for seed in range(MOVIES_PER_CONDITION)]
            for number, (name, scene) in enumerate(others.items(), 1)
        }
    )
    control = study.conditions.query("condition == 'control'").set_index("quantity")["value"]
    gaps = study.differences.query("reference == 'control'").set_index(["condition", "quantity"])
    shown = {"run_speed_um_s": "Run speed", "moving_share": "Time moving"}
    rows = [
        {"Against two filaments to an axon": name}
        | {label: percent(gaps.loc[name, quantity], control[quantity]) for quantity, label in shown.items()}
        for name in others
    ]
    return {"Differences between conditions of filaments": pd.DataFrame(rows), "Coverage": coverage(pool)}


def coverage(pool: list[ns.Result]) -> pd.DataFrame:
    """Conditions are drawn from one pool of movies, so every true difference is zero."""
    random, rows = np.random.default_rng(0), []
    for movies in (3, 6):
        draws = (random.permutation(len(pool))[: 2 * movies].reshape(2, -1) for _ in range(60))
        studies = (ns.compare({name: [pool[k] for k in half] for name, half in enumerate(draw)}) for draw in draws)
        gaps = pd.concat(study.differences for study in studies).dropna(subset="low")
        covered = (gaps["low"] <= 0) & (gaps["high"] >= 0)
        rows.append({"Movies per condition": movies, "Intervals": len(gaps), "Share that hold zero": covered.mean()})
    return pd.DataFrame(rows)


def true_sand(scene: sand.Sand, truth: pd.DataFrame) -> dict[str, float]:
    """The flux of the grains in the sheet, and the length of the hops that lift off in view."""
    mass = SAND["grain_density"] * np.pi / 6 * SAND["grain_diameter"] ** 3
    in_sheet = abs(truth["depth"]) < SAND["sheet_thickness"] / 2
    seen = truth[in_sheet & truth["x"].between(0, scene.shape[1]) & (truth["y"] > 0)]
    flux = mass * seen["vx"].sum() * scene.fps / (scene.frames * scene.shape[1] * SAND["sheet_thickness"])
    flights = truth.groupby("track_id").first()
    rise = (flights["liftoff_speed"] * np.sin(np.radians(flights["liftoff_angle"]))) ** 2 / (2 * sand.GRAVITY)
    from_bed = (scene.bed_row - flights["y"] < -1.5 * flights["vy"]) & flights["x"].between(0, scene.shape[1])
    lifting = flights[from_bed & (rise > LOWEST_HOP * SAND["grain_diameter"])]
    return {"transport_rate_kg_m_s": flux, "hop_length_m": lifting["hop_length"].mean()}


def winds() -> pd.DataFrame:
    results, truths = {}, {}
    for number, wind in enumerate(WINDS):
        scene = sand.Sand(150 * wind**2, frames=600, friction_velocity=wind, tint=(1.0,))
        results[wind], own = [], []
        for seed in range(3):
            movie, truth = sand.simulate(scene, 10 * number + seed)
            results[wind].append(ns.saltation(ns.track(movie), scene.fps, scene.pixel_m, **SAND))
            own.append(true_sand(scene, truth))
        truths[wind] = pd.DataFrame(own).mean()
    found = ns.compare(results).conditions.set_index(["condition", "quantity"])
    shown = {"transport_rate_kg_m_s": "Transport rate (g/m/s)", "hop_length_m": "Hop length (mm)"}
    rows = []
    for wind in WINDS:
        rows.append({"Friction velocity (m/s)": wind})
        for quantity, label in shown.items():
            value, low, high = 1e3 * found.loc[(str(wind), quantity), ["value", "low", "high"]]
            rows[-1] |= {
                label: f"{value:.3g} ({low:.3g} to {high:.3g})",
                f"True {label.lower()}": 1e3 * truths[wind][quantity],
            }
    return pd.DataFrame(rows)


def run() -> dict[str, pd.DataFrame]:
    return filaments() | {"Three winds, with three movies each": winds()}
