"""A track's path in micrometres, counted away from the cell body."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from napari_saltation.core.recording import Recording
from napari_saltation.filaments import polylines
from napari_saltation.filaments.grey_movie import holds
from napari_saltation.filaments.settings import TransportSettings
from napari_saltation.filaments.track_path import TrackPath, path_of

_AWAY_FROM = {"left": (0, 1), "right": (0, -1), "top": (1, 0), "bottom": (-1, 0)}
LARGEST_PIXEL_M = 1e-4  # A coarser pixel shows no axon, so the size was typed in another unit.
_ON_AXON_PX = 5.0
_LEAST_COSINE = 0.15  # an axon more nearly parallel to the cell body's side than this has no near end


@dataclass(frozen=True)
class Axis:
    """Zero is the track's first position. If `oriented`, anterograde is positive."""

    track_path: TrackPath
    sign: int
    oriented: bool
    pixel: np.ndarray  # (height, width)

    @classmethod
    def of(cls, track: pd.DataFrame, pixel: np.ndarray, settings: TransportSettings, axons: list[np.ndarray]) -> "Axis":
        """Anterograde runs from the axon's end that is nearer the cell body, however the axon turns after that."""
        track_path = path_of(track)
        if settings.cell_body is None:
            return cls(track_path, 1, False, pixel)
        start, stop = _ends_of_axon(track_path.path, axons) * pixel
        if isinstance(settings.cell_body, str):
            away = np.array(_AWAY_FROM[settings.cell_body])
        else:
            away = polylines.unit((start + stop) / 2 - settings.cell_body * pixel)
        cosine = float(polylines.unit(stop - start) @ away)
        oriented = abs(cosine) > _LEAST_COSINE
        return cls(track_path, -1 if oriented and cosine < 0 else 1, oriented, pixel)

    def distance(self, along: np.ndarray) -> np.ndarray:
        """Places on the path, in the pixel's unit. A pixel that is not square counts by direction."""
        places = self.track_path.places
        scale = np.hypot(*(polylines.tangents(self.track_path.path) * self.pixel).T)
        lengths = np.r_[0, np.cumsum(np.diff(places) * (scale[1:] + scale[:-1]) / 2)]
        wanted = np.r_[self.track_path.along[0], along]
        found = np.interp(wanted, places, lengths)
        found += np.minimum(wanted - places[0], 0) * scale[0] + np.maximum(wanted - places[-1], 0) * scale[-1]
        return self.sign * (found[1:] - found[0])

    def ends(self, track: pd.DataFrame) -> np.ndarray:
        """The lower and the higher end in each row, or NaN where the track has no length."""
        half = track.reindex(columns=["length_px"]).to_numpy(float)[:, 0] / 2 * self.sign
        return np.array([self.distance(self.track_path.along + side * half) for side in (-1, 1)])


def axons_of(recording: Recording) -> list[np.ndarray]:
    """The part in view of each axon that the tracker recorded."""
    axons = [polylines.resample(polylines.from_text(text), 2) for text in recording.details.get("axons", ())]
    shown = [axon[holds(recording.shape, axon)] for axon in axons] if recording.shape else axons
    return [axon for axon in shown if len(axon) > 1]


def _ends_of_axon(path: np.ndarray, axons: list[np.ndarray]) -> np.ndarray:
    """The ends of the axon that a path lies on, in the path's direction, or else the path's own ends."""
    every = len(path) // 20 + 1
    for axon in axons:
        places, distances = polylines.nearest(axon, path[::every])
        if np.quantile(distances, 0.7) < _ON_AXON_PX:
            alike = (polylines.tangents(axon)[places] * polylines.tangents(path)[::every]).sum() > 0
            return axon[[0, -1] if alike else [-1, 0]]
    return path[[0, -1]]
