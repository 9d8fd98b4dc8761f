"""Each feature through Python, the command line and its widget, on small, long and large movies."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from operator import attrgetter
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import tifffile
import zarr
from scoring import clicks, timed
from window import Window

import napari_saltation as ns
from napari_saltation.grains.doubts import doubts_in
from napari_saltation.gui.base.widget import open_widget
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
    overwrite = ["--overwrite"] * ("-o" in words)
    return timed(subprocess.run, [*map(str, words), *overwrite], check=True, capture_output=True)[1]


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
    shell = command(SALTATION, "detect", path, "-o", folder / "grains.parquet")
    yield "detect", seconds, shell, *window.press("Detect grains", attrgetter("detect_button"))
    shell = command(SALTATION, "train", path, folder / "points.csv", "-o", folder / "model.json")
    seconds = timed(ns.train, movie, points)[1]
    yield "train", seconds, shell, *window.press("Train SVM", attrgetter("train_button"), mark)
    shell = command(SALTATION, "link", folder / "grains.parquet", "-o", folder / "tracks.parquet")
    yield "link", timed(ns.link, grains)[1], shell, *window.press("Trajectories", attrgetter("link_button"))
    window.viewer.close()

    window = Window(path)
    tracks, seconds = timed(ns.track, movie)
    shell = command(SALTATION, "track", path, "-o", folder / "tracks.parquet")
    yield "track", seconds, shell, *window.press("Detect grains", attrgetter("track_button"))
    shell = command(SALTATION, "hops", folder / "tracks.parquet", "-o", folder / "hops.csv", "--profiles")
    seconds = timed(ns.saltation, tracks)[1]
    yield "estimates", seconds, shell, *window.press("Saltation analysis", attrgetter("measure_button"))
    seconds = timed(doubts_in, tracks)[1]
    yield "next to check", seconds, np.nan, *window.press("Saltation analysis", attrgetter("editor.next_button"))
    seconds = timed(ns.delete_tracks, tracks, 0)[1]
    yield "delete a track", seconds, np.nan, *window.press("Saltation analysis", attrgetter("editor.delete_button"))
    window.viewer.close()


def axon_features(scene: axon.Axon, frames: int, folder: Path) -> Iterator[tuple]:
    clip, truth = axon.simulate(scene, SEED)
    there_and_back = np.r_[: len(clip), len(clip) - 2 : 0 : -1]
    movie = write(path := folder / "axon.tif", clip, np.resize(there_and_back, frames), scene.calibration)
    seeds = truth[truth["frame"] == 0][["frame", "y", "x"]].round()
    seeds.to_csv(folder / "seeds.csv", index=False)
    window = Window(path)

    def mark(widget) -> None:
        widget.seeds.click_button.click()
        widget.seeds.chooser.layer.add(seeds.to_numpy())

    shell = command(SALTATION, "follow", path, "-o", folder / "filaments.csv")
    seconds = timed(ns.follow, movie)[1]
    yield "follow, no clicks", seconds, shell, *window.press("Camshift tracking", attrgetter("track_button"))
    tracks, seconds = timed(ns.follow, movie, seeds)
    shell = command(SALTATION, "follow", path, "--seeds", folder / "seeds.csv", "-o", folder / "filaments.csv")
    yield "follow, clicked", seconds, shell, *window.press("Camshift tracking", attrgetter("track_button"), mark)
    shell = command(SALTATION, "transport", folder / "filaments.csv", "-o", folder / "runs.csv")
    seconds = timed(ns.transport, tracks)[1]
    yield "transport", seconds, shell, *window.press("Transport analysis", attrgetter("analyse_button"))
    window.viewer.close()


def study(movies: int, folder: Path) -> tuple:
    """From the movies to the report, with nothing tracked beforehand."""
    folder, scene = Path(tempfile.mkdtemp(dir=folder)), axon.Axon(frames=100)
    sheet = pd.DataFrame(
        {"movie": [f"{seed}.tif" for seed in range(movies)], "condition": np.resize(["a", "b"], movies)}
    )
    sheet.to_csv(folder / "sheet.csv", index=False)
    groups = {"a": [], "b": []}
    for seed, (name, condition) in enumerate(sheet.itertuples(index=False), SEED):
        groups[condition] += [write(folder / name, axon.simulate(scene, seed)[0], np.arange(100), scene.calibration)]

    def in_python() -> None:
        results = {name: [ns.transport(ns.follow(movie)) for movie in group] for name, group in groups.items()}
        ns.compare(results).report(folder / "report.html")

    def open_sheet(widget) -> None:
        widget.subject.setCurrentText("filaments")
        widget.show_sheet(folder / "sheet.csv")

    shell = command(SALTATION, "study", "filaments", folder / "sheet.csv", "-o", folder / "results")
    wait = (window := Window()).press("Study", attrgetter("run_button"), open_sheet)
    window.viewer.close()
    return "study", timed(in_python)[1], shell, *wait, f"{movies} movies of 100 frames"


def formats(folder: Path, frames: int = 1000) -> pd.DataFrame:
    """The same frames in each kind of file that we can also write."""
    clip = sand.simulate(scene := sand.Sand(110, frames=250), SEED)[0]
    write(folder / "movie.tif", clip, order := np.arange(frames) % len(clip), scene.calibration)
    with h5py.File(folder / "movie.h5", "w") as file:
        file.create_dataset("movie", data=clip[order], chunks=(1, *clip.shape[1:]))
    zarr.create_array(folder / "movie.zarr", data=clip[order], chunks=(1, *clip.shape[1:]))
    rows = []
    for name, suffix in {"TIFF": "tif", "HDF5": "h5", "Zarr, compressed": "zarr"}.items():
        seconds = timed(lambda path: ns.detect(ns.open_movie(path)), path := folder / f"movie.{suffix}")[1]
        shell = command(SALTATION, "detect", path, "-o", folder / "grains.parquet")
        wait = (window := Window(path)).press("Detect grains", attrgetter("detect_button"))
        rows.append((name, seconds, shell, wait.whole, window.opening.whole))
        window.viewer.close()
    return pd.DataFrame(rows, columns=["format", "Python (s)", "command (s)", "widget (s)", "opening in napari (s)"])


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
    seconds["opening a widget, the slowest"] = max(
        window.wait_for(partial(open_widget, window.viewer, name)).frozen for name in names
    )
    window.open("Segmentation kernel")
    steps = [window.wait_for(partial(window.viewer.dims.set_current_step, 0, frame)) for frame in range(1, 20)]
    seconds["a preview of the next frame, drawn"] = np.median([step.whole for step in steps])
    window.viewer.close()
    return pd.Series(seconds).rename_axis("wait").reset_index(name="seconds")


def run() -> dict[str, pd.DataFrame]:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for features, movies in ((sand_features, SAND), (axon_features, AXONS)):
            list(features(*movies["100 frames"], Path(folder)))  # compiling and importing are not timed
            rows += [(*row, name) for name, movie in movies.items() for row in features(*movie, Path(folder))]
        rows += [study(movies, Path(folder)) for movies in (4, 16)]
        times = ["Python (s)", "command (s)", "widget (s)", "longest freeze (s)"]
        table = pd.DataFrame(rows, columns=["feature", *times, "movie"])[["feature", "movie", *times]]
        return {
            "Each feature, from a TIFF file": table.iloc[pd.factorize(table["feature"])[0].argsort(kind="stable")],
            "Detecting in 1,000 frames, by format": formats(Path(folder)),
            "Waits": waits(Path(folder)),
        }
