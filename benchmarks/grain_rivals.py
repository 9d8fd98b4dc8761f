"""The detectors that the sand paper compares itself with, and trackpy. Each works on the green channel."""

import warnings
from collections.abc import Iterable

import cv2
import numpy as np
import pandas as pd
import trackpy

_CELL_PX = 16


def excess(movie: np.ndarray) -> np.ndarray:
    """Each frame less the median background."""
    green = movie[..., 1] if movie.ndim == 4 else movie
    background = np.median(green[::5], axis=0).round().astype(np.uint8)
    return np.stack([cv2.subtract(np.ascontiguousarray(frame), background) for frame in green])


def _blobs(masks: Iterable[np.ndarray]) -> pd.DataFrame:
    found = []
    for frame, mask in enumerate(masks):
        _, _, stats, centres = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
        found.append(np.column_stack([np.full(len(stats), frame), centres[:, ::-1], stats[:, cv2.CC_STAT_AREA]])[1:])
    return pd.DataFrame(np.concatenate(found), columns=["frame", "y", "x", "size"]).astype({"frame": int})


def fixed_threshold(movie: np.ndarray, level: int) -> pd.DataFrame:
    return _blobs(frame[..., 1] > level for frame in movie)


def dynamic_threshold(movie: np.ndarray, least_deviation: float) -> pd.DataFrame:
    """After Mei (2018): subtract the background, find the cells that vary, and use Otsu's threshold in each."""

    def mask_of(frame: np.ndarray) -> np.ndarray:
        padded = np.pad(frame, [(0, -side % _CELL_PX) for side in frame.shape])
        mask = np.zeros_like(padded)
        cells, marks = (image.reshape(-1, _CELL_PX, image.shape[1] // _CELL_PX, _CELL_PX) for image in (padded, mask))
        for row, column in np.argwhere(cells.std(axis=(1, 3)) > least_deviation):
            marks[row, :, column] = cv2.threshold(cells[row, :, column], 0, 1, cv2.THRESH_OTSU)[1]
        # A grain on the border of two cells would count twice.
        return cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((2, 2), np.uint8))

    return _blobs(map(mask_of, excess(movie)))


def trackpy_locate(movie: np.ndarray, diameter: int | tuple[int, int]) -> pd.DataFrame:
    trackpy.quiet()
    separation = np.clip(np.subtract(diameter, 3), 4, None).tolist()
    found = trackpy.batch(excess(movie), diameter, separation=separation, minmass=15, characterize=False, processes=1)
    return found.rename(columns={"mass": "size"})


def gaps_filled(tracks: pd.DataFrame) -> pd.DataFrame:
    """Our linker's tracks have a row in each frame that it bridges, so a rival's are given them too."""
    seen = tracks.set_index(["track_id", "frame"])[["y", "x"]]
    spans = tracks.groupby("track_id")["frame"].agg(["min", "max"])
    rows = [(track, frame) for track, first, last in spans.itertuples() for frame in range(first, last + 1)]
    whole = seen.reindex(pd.MultiIndex.from_tuples(rows, names=seen.index.names))
    return whole.interpolate().assign(bridged=whole["y"].isna()).reset_index()


def trackpy_link(grains: pd.DataFrame, search_range: float) -> pd.DataFrame:
    trackpy.quiet()
    warnings.filterwarnings("ignore", "Could not generate velocity field")
    linked = trackpy.predict.NearestVelocityPredict().link_df(
        grains[["frame", "y", "x"]], search_range, memory=2, adaptive_stop=1, adaptive_step=0.8
    )
    return gaps_filled(linked.rename(columns={"particle": "track_id"}))


# Each rival, the values of its parameter to try, and the cuts on blob area or mass to try after it.
RIVALS = {
    "fixed threshold": (fixed_threshold, (30, 40, 50, 60, 80), (1, 3, 6)),
    "dynamic threshold": (dynamic_threshold, (2, 3, 4, 6), (1, 4, 8)),
    "trackpy": (trackpy_locate, (5, (7, 9)), (30, 60, 90, 130, 200, 300)),
}
