"""The path of a track: the curve that it moves along, and where on it each row lies."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import dijkstra, minimum_spanning_tree
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from napari_saltation.core.errors import InputError
from napari_saltation.core.imaging import FWHM_PER_SIGMA
from napari_saltation.core.recording import Recording
from napari_saltation.filaments import polylines
from napari_saltation.filaments.axon.ridges import USUAL_SIGMA
from napari_saltation.filaments.tracking.rows import CENTRELINE, DRIFT

_MOST_LINES, _MOST_NODES = 400, 1200


@dataclass(frozen=True)
class TrackPath:
    """`path[k]`, a point free of the stage's drift, lies `places[k]` pixels along. Row i is at `along[i]`."""

    path: np.ndarray
    places: np.ndarray
    along: np.ndarray

    def points_at(self, places: np.ndarray) -> np.ndarray:
        return polylines.points_at(self.path, places, self.places)


def drift_of(track: pd.DataFrame) -> np.ndarray:
    drift = track.reindex(columns=DRIFT).astype(float)
    return drift.interpolate(limit_direction="both").fillna(0).to_numpy()


def sigma_of(recording: Recording) -> float:
    """The sigma of the cross-section that the tracker measured, or the usual one for tracks made elsewhere."""
    return recording.scene.get("width_px", 0) / FWHM_PER_SIGMA or USUAL_SIGMA


def check_made_on(shape: tuple[int, ...], tracks: pd.DataFrame, recording: Recording) -> None:
    """Refuse tracks that cannot be of a movie of this (T, Y, X) shape."""
    if (recording.shape or shape) != shape or (tracks["frame"] >= shape[0]).any():
        raise InputError("These tracks were not made on this movie: its size or its length differs.")


def path_of(track: pd.DataFrame) -> TrackPath:
    """As the tracker measured it. If the track was edited or made elsewhere, from its positions."""
    drift, middles = drift_of(track), track[["y", "x"]].to_numpy(float)
    texts = track[CENTRELINE] if CENTRELINE in track else [None] * len(track)
    lines = [polylines.from_text(text) if isinstance(text, str) and text.strip() else None for text in texts]
    true = [
        (k, line)
        for k, line in enumerate(lines)
        if line is not None and np.abs(line[len(line) // 2] - middles[k]).max() < 0.02
    ]
    measured = track.reindex(columns=["along_px", "length_px"]).to_numpy(float)
    intact = len(true) == len(track) and np.isfinite(measured).all()
    true = true[:: len(true) // _MOST_LINES + 1]
    cloud = np.vstack([middles - drift, *(line - drift[k] for k, line in true)])
    if not intact:
        path = _spine(cloud)
        return TrackPath(path, polylines.arc_lengths(path), _project(path, middles - drift))
    along, length = measured.T
    places = np.concatenate([along, *(along[k] + length[k] * np.linspace(-0.5, 0.5, len(line)) for k, line in true)])
    bins = np.rint((places - places.min()) / 2).astype(int)
    counts = np.bincount(bins)
    means = np.array([np.bincount(bins, values) for values in (places, *cloud.T)])[:, counts > 0] / counts[counts > 0]
    if means.shape[1] < 2:
        return TrackPath(cloud[0] + np.array([[0, 0], [0, 1]]), along[0] + np.arange(2), along)
    grid = np.linspace(means[0, 0], means[0, -1], int(np.ptp(means[0])) + 2)
    return TrackPath(
        polylines.smooth(polylines.points_at(means[1:].T, grid, means[0]), np.ones(len(grid)), 30, 3), grid, along
    )


def _spine(cloud: np.ndarray) -> np.ndarray:
    """A smooth curve along the longest way through the points' minimum spanning tree."""
    size = 4.0
    while len((cells := np.unique(cloud // size, axis=0, return_inverse=True))[0]) > _MOST_NODES:
        size *= 1.5
    members = cells[1].ravel()
    nodes = np.column_stack([np.bincount(members, axis) / np.bincount(members) for axis in cloud.T])
    if np.ptp(nodes, axis=0).max() < 3 * size:
        centre = cloud.mean(axis=0)
        nodes = centre + np.outer([-1, 1], np.linalg.eigh((cloud - centre).T @ (cloud - centre))[1][:, 1])
    tree = minimum_spanning_tree(cdist(nodes, nodes))
    start = dijkstra(tree, directed=False, indices=0).argmax()
    distance, before = dijkstra(tree, directed=False, indices=start, return_predecessors=True)
    order = [distance.argmax()]
    while order[-1] != start:
        order.append(before[order[-1]])
    path = polylines.resample(nodes[order], size / 4)
    return polylines.forwards(polylines.resample(polylines.smooth(path, np.ones(len(path)), 2e4, 3), size / 4))


def _project(path: np.ndarray, points: np.ndarray) -> np.ndarray:
    nearest = KDTree(path).query(points)[1]
    return polylines.arc_lengths(path)[nearest] + ((points - path[nearest]) * polylines.tangents(path)[nearest]).sum(1)
