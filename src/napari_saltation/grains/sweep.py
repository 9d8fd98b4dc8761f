"""Try each of the paper's kernels."""

from itertools import product
from typing import Any, get_args

import numpy as np
import pandas as pd

from napari_saltation.grains.detect import Detector
from napari_saltation.grains.evaluate import annotations, match, match_distance, score
from napari_saltation.grains.settings import DetectSettings, KernelShape
from napari_saltation.io.frames import MovieLike
from napari_saltation.progress import Progress, silent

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
    """The count that each of three shapes and four size pairs gives, on frames from the middle of the movie.

    With `points` that mark every grain on some frames, it counts on those, and adds precision, recall and F1.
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
    sweep = pd.DataFrame(rows)
    sweep.attrs = detector.attrs
    return sweep
