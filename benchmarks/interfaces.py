"""Each feature through Python, the command line and its widget, on small, long and large movies."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import tifffile
from scoring import clicks, timed

import napari_saltation as ns
from napari_saltation.samples import axon, sand

SALTATION = Path(sys.executable).with_name("saltation")
SEED = 22
# name: (the simulated clip, the frames that it is repeated to)
SAND = {
    "100 frames": (sand.Sand(110, frames=100), 100),
    "10,000 frames": (sand.Sand(110, frames=500), 10_000),
    "100 frames of 1280 × 800": (sand.Sand(400, frames=100, shape=(800, 1280)), 100),
}
AXONS = {
    "100 frames": (axon.Axon(frames=100), 100),
    "10,000 frames": (axon.Axon(frames=250), 10_000),
    "100 frames of 1280 × 800": (axon.Axon(frames=100, shape=(800, 1280), axons=8), 100),
}


def command(*words: object) -> float:
    return timed(subprocess.run, [str(word) for word in words], check=True, capture_output=True)[1]


class Window:
    """A real napari window on a movie file. Each time runs from the press until the result is drawn."""

    def __init__(self, path: Path) -> None:
        import napari

        self.viewer = napari.Viewer()
        self.viewer.open(path, plugin="napari-saltation")

    def open(self, name: str):
        from napari_saltation.gui.base.widget import open_widget

        widget = open_widget(self.viewer, name)
        self.wait(widget)
        return widget

    def wait(self, widget) -> None:
        from qtpy.QtWidgets import QApplication

        QApplication.processEvents()
        while widget.runner.busy:
            time.sleep(0.002)
            QApplication.processEvents()

    def press(self, name: str, button: str, prepare: Callable = lambda widget: None) -> float:
        prepare(widget := self.open(name))
        seconds = timed(lambda: (getattr(widget, button).click(), self.wait(widget)))[1]
        if widget.runner.failed:
            raise RuntimeError(widget.runner.message)
        return seconds


def write(path: Path, clip: np.ndarray, order: np.ndarray, calibration: ns.Calibration) -> ns.Movie:
    size, shape = 1e6 * calibration.pixel_width_m, (len(order), *clip.shape[1:])
    metadata = {"axes": "TYXS"[: len(shape)], "finterval": calibration.frame_interval_s, "unit": "um"}
    options = {"imagej": True, "truncate": True, "resolution": (1 / size, 1 / size), "metadata": metadata}
    tifffile.imwrite(path, (clip[frame] for frame in order), shape=shape, dtype=clip.dtype, **options)
    with path.open("rb+") as file:
        os.fsync(file)  # or the system would still be writing it while we time
    return ns.open_movie(path)


def sand_features(scene: sand.Sand, frames: int, folder: Path) -> Iterator[tuple]:
    clip, truth = sand.simulate(scene, SEED)
    movie = write(path := folder / "sand.tif", clip, np.arange(frames) % len(clip), scene.calibration)
    points = clicks(truth, 20)
    pd.DataFrame(points, columns=["frame", "y", "x"]).to_csv(folder / "points.csv", index=False)
    window = Window(path)

    def mark(widget) -> None:
        widget.grains.mark_button.click()
        widget.grains.layer.add(points)

    grains, seconds = timed(ns.detect, movie)
    shell = command(SALTATION, "detect", path, "-o", folder / "grains.csv")
    yield "detect", seconds, shell, window.press("Detect grains", "detect_button")
    shell = command(SALTATION, "train", path, folder / "points.csv", "-o", folder / "model.json")
    yield "train", timed(ns.train, movie, points)[1], shell, window.press("Train SVM", "train_button", mark)
    tracks, seconds = timed(ns.link, grains)
    shell = command(SALTATION, "link", folder / "grains.csv", "-o", folder / "tracks.csv")
    yield "link", seconds, shell, window.press("Trajectories", "link_button")
    shell = command(SALTATION, "hops", folder / "tracks.csv", "-o", folder / "hops.csv", "--collisions", "--profiles")
    yield "hops", timed(ns.saltation, tracks)[1], shell, window.press("Saltation analysis", "measure_button")
    window.viewer.close()


def axon_features(scene: axon.Axon, frames: int, folder: Path) -> Iterator[tuple]:
    clip, truth = axon.simulate(scene, SEED)
    there_and_back = np.r_[: len(clip), len(clip) - 2 : 0 : -1]
    movie = write(path := folder / "axon.tif", clip, np.resize(there_and_back, frames), scene.calibration)
    seeds = truth[truth["frame"] == 0][["frame", "y", "x"]].round()
    seeds.to_csv(folder / "seeds.csv", index=False)
    window = Window(path)

    def mark(widget) -> None:
        widget.click_button.click()
        widget.seeds.layer.add(seeds.to_numpy())

    tracks, seconds = timed(ns.follow, movie, seeds)
    shell = command(SALTATION, "follow", path, "--seeds", folder / "seeds.csv", "-o", folder / "filaments.csv")
    yield "follow", seconds, shell, window.press("Camshift tracking", "track_button", mark)
    shell = command(SALTATION, "transport", folder / "filaments.csv", "-o", folder / "runs.csv")
    yield "transport", timed(ns.transport, tracks)[1], shell, window.press("Transport analysis", "analyse_button")
    window.viewer.close()


def waits(folder: Path) -> pd.DataFrame:
    """What a user waits for between the jobs."""
    scene = sand.Sand(110, frames=300)
    clip = sand.simulate(scene, SEED)[0]
    write(path := folder / "clip.tif", clip, np.arange(300), scene.calibration)
    lines = {
        "`import napari_saltation`, whole process": (sys.executable, "-c", "import napari_saltation"),
        "`saltation --help`": (SALTATION, "--help"),
        "`saltation detect`, 300 frames": (SALTATION, "detect", path, "-o", folder / "clip.csv"),
    }
    seconds = {name: np.median([command(*line) for _ in range(3)]) for name, line in lines.items()}
    window = Window(path)
    names = (
        "Detect grains",
        "Train SVM",
        "Trajectories",
        "Saltation analysis",
        "Camshift tracking",
        "Transport analysis",
    )
    seconds["opening a widget, the slowest"] = max(timed(window.open, name)[1] for name in names)
    widget, steps = window.open("Segmentation kernel"), iter(range(1, 300))
    step = timed(lambda: (window.viewer.dims.set_current_step(0, next(steps)), window.wait(widget)), turns=40)
    seconds["a preview of the next frame, drawn"] = step[1]
    window.viewer.close()
    return pd.Series(seconds).rename_axis("wait").reset_index(name="seconds")


def run() -> dict[str, pd.DataFrame]:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for features, movies in ((sand_features, SAND), (axon_features, AXONS)):
            list(features(*movies["100 frames"], Path(folder)))  # compiling and importing are not timed
            rows += [(*row, name) for name, movie in movies.items() for row in features(*movie, Path(folder))]
        table = pd.DataFrame(rows, columns=["feature", "Python (s)", "command (s)", "widget (s)", "movie"])
        table = table.sort_values("feature", key=lambda names: pd.Series(pd.factorize(names)[0]), kind="stable")
        return {"Each feature, from a TIFF file": table.iloc[:, [0, 4, 1, 2, 3]], "Waits": waits(Path(folder))}
