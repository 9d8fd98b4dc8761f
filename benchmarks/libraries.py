"""Our own loops and readers beside the library calls that could replace them."""

import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import tifffile

import napari_saltation as ns
from napari_saltation.core.compiled import aligned
from napari_saltation.grains.detection.background import fit_background
from napari_saltation.grains.detection.kernels import blank_masks, kernel, offsets, open_and_close, within_margins
from napari_saltation.grains.detection.lighting import STEADY, make_mixer
from napari_saltation.grains.detection.smoothing import make_smoother, smooth_excess
from napari_saltation.samples.sand import Sand, simulate

PAGES = 2000


def best_ms(work, times: int = 200) -> float:
    work()
    return 1e3 * min(timeit.repeat(work, number=times, repeat=5)) / times


def smoothing(movie: np.ndarray) -> tuple[float, float]:
    weights, shape = np.float32([0.3, 0.4, 0.3]), movie.shape[1:3]
    background, smoother, signal = fit_background(movie, weights), make_smoother(0.9, shape), aligned(shape)

    def opencv() -> None:
        grey = cv2.transform(movie[0].astype(np.float32), weights[None])
        cv2.GaussianBlur(cv2.subtract(grey, background.mean), (5, 5), 0.9)

    flat = movie[0].reshape(-1)
    mixer = make_mixer(weights, flat.dtype, shape[1])
    return best_ms(lambda: smooth_excess(flat, mixer, background, STEADY, smoother, signal)), best_ms(opencv)


def morphology(movie: np.ndarray) -> tuple[float, float]:
    mask, cross = (movie[0, ..., 1] > 60).astype(np.uint8), ("cross", (3, 3))
    opening, closing = offsets(*cross), offsets("cross", (1, 1))
    masks = blank_masks(mask.shape, opening, closing)
    within_margins(masks[0], len(mask))[:, : mask.shape[1]] = mask
    ours = best_ms(lambda: open_and_close(masks, mask.shape, opening, closing))
    return ours, best_ms(lambda: cv2.morphologyEx(mask, cv2.MORPH_OPEN, kernel(*cross)))


def opening_a_stack() -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        with tifffile.TiffWriter(path := Path(folder, "stack.tif")) as writer:
            for _ in range(PAGES):
                writer.write(np.zeros((16, 16), np.uint8))

        def series() -> None:
            with tifffile.TiffFile(path) as tiff:
                len(tiff.series)

        return best_ms(lambda: ns.open_movie(path), 1), best_ms(series, 1)


def first_unit() -> tuple[float, float]:
    def started(code: str) -> float:
        return best_ms(lambda: subprocess.run([sys.executable, "-c", f"import napari_saltation, numpy; {code}"]), 1)

    ours, theirs = "from napari_saltation.io import units; units.in_metres('um')", "import pint; pint.Quantity(1, 'um')"
    return started(ours), started(theirs)


def run() -> dict[str, pd.DataFrame]:
    cv2.setNumThreads(1)
    movie = simulate(Sand(grains_per_frame=110, frames=24), seed=1)[0]
    movie.flags.writeable = False
    rows = [
        ("Mix, subtract and smooth a frame", "OpenCV", *smoothing(movie)),
        ("Open a frame's mask", "OpenCV", *morphology(movie)),
        (f"Open a TIFF of {PAGES:,} pages, written one by one", "`tifffile.series`", *opening_a_stack()),
        ("Start Python and convert one unit", "pint", *first_unit()),
    ]
    return {
        "Hand-written code beside its library": pd.DataFrame(rows, columns=["Job", "Library", "Ours (ms)", "Its (ms)"])
    }
