"""Try each of the paper's kernels."""

from itertools import product
from typing import Any, get_args

import numpy as np
import pandas as pd

from napari_saltation.core.frames import MovieLike
from napari_saltation.core.progress import Progress, silent
from napari_saltation.grains.detection.detector import Detector
from napari_saltation.grains.settings import DetectSettings, KernelShape
from napari_saltation.grains.training.evaluation import annotations, match, match_distance, score

_OPENING_AND_CLOSING = (((5, 5), (3, 3)), ((5, 3), (5, 3)), ((5, 5), (5, 5)), ((3, 3), (3, 3)))
_FRAMES_TO_COUNT = 32


def sweep_kernels(
    movie: MovieLike,
    points: Any = None,
    *,
    settings: DetectSettings | None = None,
    progress: Progress = silent,
    **changes: Any,
) -> pd.DataFrame:
    """Compare the paper's twelve kernels: three shapes, each in four pairs of sizes.

    Parameters
    ----------
    movie : Movie or array_like
    points : DataFrame or (N, 3) array_like, optional
        The frame, y and x of every grain in some frames. Without them, frames from the movie's middle are counted.
    settings : DetectSettings, optional
    progress : callable, optional
    **changes
        Any field of `DetectSettings`.

    Returns
    -------
    DataFrame
        A row for each kernel, with the grains that it finds in a frame. With `points`, also precision, recall and F1.

    Examples
    --------
    >>> len(ns.sweep_kernels(sand_movie()[:30]))
    12
    """
    settings = DetectSettings.of(settings, **changes | {"kernel_by_concentration": False})
    detector = Detector(movie, settings, None, progress)
    truth = annotations(points, detector, movie) if points is not None and len(points) else None
    middle = detector.blocks[len(detector.blocks) // 2]
    frames = middle[:: -(-len(middle) // _FRAMES_TO_COUNT)] if truth is None else np.unique(truth["frame"])
    kernels = list(product(get_args(KernelShape), _OPENING_AND_CLOSING))
    rows: list[dict[str, Any]] = []
    for shape, (opening, closing) in kernels:
        progress("Trying kernels", len(rows), len(kernels))
        tried = DetectSettings.of(settings, kernel_shape=shape, opening=opening, closing=closing)
        grains = detector.retuned(tried).run(frames=frames)
        sides = ("opening_width_px", "opening_height_px", "closing_width_px", "closing_height_px")
        row = {"kernel_shape": shape, **dict(zip(sides, opening + closing, strict=True))}
        row["grains_per_frame"] = len(grains) / len(frames)
        if truth is not None:
            scores = score(match(grains, truth, match_distance(detector)), len(truth))
            row["annotated_per_frame"] = len(truth) / len(frames)
            row |= {name: scores[name] for name in ("precision", "recall", "f1")}
        rows.append(row)
    return detector.recording.attach(pd.DataFrame(rows))
