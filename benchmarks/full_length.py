"""Time and memory of the commands on a whole recording, read from disk.

This writes a simulated movie of 28 GB into the temporary folder, and removes it after.
It needs Linux or macOS.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import tifffile
from scoring import timed

import napari_saltation as ns
from napari_saltation.samples.sand import Sand, simulate

SCENE = Sand(grains_per_frame=110, frames=512)
COMPARED_FRAMES = 4096

# A process starts with its parent's peak of memory, so a small one starts each command and reports on it.
LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""


def write_movie(path: Path, clip: np.ndarray, frames: int) -> None:
    tiled = (clip[frame % len(clip)] for frame in range(frames))
    tifffile.imwrite(path, tiled, shape=(frames, *clip.shape[1:]), dtype=clip.dtype, bigtiff=True)


def forget_cached(path: Path) -> None:
    """So that the next reading comes from the disk, where the system allows that."""
    with path.open("rb") as file:
        os.fsync(file)
        if hasattr(os, "posix_fadvise"):
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def disk_frames_per_s(path: Path, frames: int) -> float:
    """How fast the disk alone delivers the file."""
    forget_cached(path)
    buffer, start = bytearray(8 << 20), time.perf_counter()
    with path.open("rb", buffering=0) as file:
        while file.readinto(buffer):
            pass
    return frames / (time.perf_counter() - start)


def command(name: str, source: Path, target: Path, frames: int, *options: object) -> dict[str, object]:
    line = [Path(sys.executable).with_name("saltation"), name, source, "-o", target, "--overwrite", *options]
    peak, seconds = timed(subprocess.check_output, [sys.executable, "-c", LAUNCHER, *map(str, line)])
    return {
        "command": f"saltation {name}",
        "output": target.suffix,
        "frames": frames,
        "seconds": seconds,
        "frames a second": frames / seconds,
        "peak memory (GB)": int(peak) / 1e9,
        "output (MB)": target.stat().st_size / 1e6,
    }


def detect_frames_per_s(movie: object) -> float:
    return len(movie) / timed(ns.detect, movie)[1]


def compare_speeds(path: Path, frames: int) -> pd.DataFrame:
    """The best of three turns each."""
    on_disk = ns.open_movie(path)
    in_memory = on_disk[:]
    turns = []
    for _ in range(3):
        turn = {"ns.detect, in memory": detect_frames_per_s(in_memory)}
        turn["the disk alone"] = disk_frames_per_s(path, frames)
        turn["ns.detect, file in the system's cache"] = detect_frames_per_s(on_disk)
        forget_cached(path)
        turns.append(turn | {"ns.detect, from disk": detect_frames_per_s(on_disk)})
    speeds = pd.DataFrame(turns).max().rename_axis("reading").reset_index(name="frames a second")
    return speeds.assign(share=speeds["frames a second"] / speeds["frames a second"][0])


def run(frames: int = 57_652) -> dict[str, pd.DataFrame]:
    clip = simulate(SCENE, seed=1)[0]
    ns.detect(clip[:128])  # compiles, if this is the first run
    with tempfile.TemporaryDirectory() as scratch:
        movie = Path(scratch, "movie.tif")
        grains, tracks, hops = (Path(scratch, f"{name}.csv") for name in ("grains", "tracks", "hops"))
        calibration = "--fps", SCENE.fps, "--pixel-size", SCENE.pixel_m

        def detect(length: int) -> dict[str, object]:
            write_movie(movie, clip, length)
            forget_cached(movie)
            return command("detect", movie, grains, length, *calibration)

        short = min(frames // 2, COMPARED_FRAMES)
        rows = [detect(short)]
        speeds = compare_speeds(movie, short)
        rows += [
            detect(frames),
            command("link", grains, tracks, frames),
            command("hops", tracks, hops, frames),
        ]
        forget_cached(movie)
        tracked, measured = (Path(scratch, f"{name}.parquet") for name in ("tracks", "hops"))
        rows += [command("track", movie, tracked, frames, *calibration), command("hops", tracked, measured, frames)]
    return {"A whole recording from disk": pd.DataFrame(rows), f"Disk and memory, {short} frames": speeds}
