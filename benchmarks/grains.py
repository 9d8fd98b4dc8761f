"""The sand paper's comparison of detectors, and its kernel sweep."""

from dataclasses import replace
from itertools import product

import pandas as pd
from grain_rivals import RIVALS
from matplotlib.figure import Figure
from scoring import clicks, detection_scores, timed, true_rows

import napari_saltation as ns
from napari_saltation.io.figures import paper_style
from napari_saltation.samples.sand import Sand, simulate

SCENES = [Sand(4, frames=512), Sand(28, frames=256), Sand(110, frames=256), Sand(400, frames=256)]
LESSON = Sand(30, frames=200)
SEED = 21
CROWDING = "grains a frame"
COMPARISON = "Grain detectors"


def compare(scene: Sand, movie, truth: pd.DataFrame, models: dict[str, ns.Model]) -> list[dict]:
    def row(name: str, found: pd.DataFrame, seconds: float) -> dict:
        figures = detection_scores(found, truth) | {"ms a frame": 1e3 * seconds / len(movie)}
        return {CROWDING: scene.grains_per_frame, "detector": name} | figures

    rows = []
    for name, (rival, values, cuts) in RIVALS.items():
        tries = []
        for (found, seconds), cut in product([timed(rival, movie, value) for value in values], cuts):
            tries.append(row(name, found[(found["size"] >= cut) & (found["y"] < scene.bed_row - 1.5)], seconds))
        rows.append(max(tries, key=lambda figures: figures["F1"]))
    published = {"preset": "paper", "kernel_by_concentration": True}
    rows.append(row("paper: mixture", *timed(ns.detect, movie, **published)))
    without_check = models["paper"].model_copy(update={"gates": {}})
    rows.append(row("paper: + SVM", *timed(ns.detect, movie, without_check, **published)))
    rows.append(row("paper: + statistics", *timed(ns.detect, movie, models["paper"], **published)))
    rows.append(row("default", *timed(ns.detect, movie, turns=3)))
    rows.append(row("default, trained", *timed(ns.detect, movie, models["default"], turns=3)))
    return rows


def sweep(scene: Sand, movie, truth: pd.DataFrame) -> pd.DataFrame:
    kernels, rows = ns.sweep_kernels(movie, preset="paper"), []
    detector = ns.Detector(movie, ns.DetectSettings(preset="paper", frames=(0, 128)))
    for shape, *sides, _ in kernels.itertuples(index=False):
        tried = ns.DetectSettings.of(detector.settings, kernel_shape=shape, opening=sides[:2], closing=sides[2:])
        score = detection_scores(detector.retuned(tried).run(), truth[truth["frame"] < 128])["F1"]
        rows.append({"shape": shape, "(opening)(closing)": "({},{})({},{})".format(*sides), "F1": score})
    return pd.DataFrame(rows).set_index(["shape", "(opening)(closing)"])["F1"].rename(f"F1 at {scene.grains_per_frame}")


def published_svm(model: ns.Model, movie, truth: pd.DataFrame) -> pd.DataFrame:
    """What the linear one-class SVM and the gates keep, of the true and of the false candidates."""
    candidates = ns.detect(movie, model, keep_rejected=True)
    stage = candidates["rejected_by"].groupby(true_rows(candidates, truth) >= 0)
    kept = {
        "candidates": stage.size(),
        "kept by the SVM (%)": stage.agg(lambda by: 100 * (by != "svm").mean()),
        "and by the statistics (%)": stage.agg(lambda by: 100 * (by == "").mean()),
    }
    return pd.DataFrame(kept).rename({True: "grains", False: "false"}).rename_axis("kind").reset_index()


def run() -> dict[str, pd.DataFrame]:
    trained, marks = simulate(LESSON, SEED + 1)
    models = {preset: ns.train(trained, clicks(marks, 10), preset=preset) for preset in ("default", "paper")}
    rows, sweeps = [], []
    for scene in SCENES:
        movie, truth = simulate(scene, SEED)
        rows += compare(scene, movie, truth, models)
        sweeps.append(sweep(scene, movie, truth))
    return {
        COMPARISON: pd.DataFrame(rows),
        "The published kernels, before the SVM, by grains a frame": pd.concat(sweeps, axis=1).reset_index(),
        "What the published SVM and check keep, at 30 grains a frame": published_svm(
            models["paper"], *simulate(replace(LESSON, frames=128), SEED)
        ),
    }


@paper_style()
def chart(tables: dict[str, pd.DataFrame]) -> Figure:
    figure = Figure(figsize=(9, 3.2))
    panels = figure.subplots(1, 2)
    for name, rows in tables[COMPARISON].groupby("detector", sort=False):
        if name != "paper: + SVM":
            style = {"marker": "o", "markersize": 3, "linewidth": 2 if name.startswith("default") else 1}
            panels[0].loglog(rows[CROWDING], 100 * (1 - rows["F1"]), label=name, **style)
            panels[1].loglog(rows[CROWDING], rows["ms a frame"], **style)
    for axes, label in zip(panels, ("Errors, 1 − F1 (%)", "Time (ms a frame)"), strict=True):
        axes.set(xlabel="Grains a frame (simulated)", ylabel=label)
        axes.set_xticks(ticks := [scene.grains_per_frame for scene in SCENES], map(str, ticks))
        axes.yaxis.set_major_formatter("{x:g}")
    figure.legend(loc="outside right center")
    return figure
