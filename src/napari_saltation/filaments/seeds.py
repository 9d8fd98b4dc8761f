"""Where the user says that filaments are: points, lines and boxes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from napari_saltation.core.errors import InputError
from napari_saltation.core.imaging import FWHM_PER_SIGMA
from napari_saltation.core.points import COORDINATES, as_points
from napari_saltation.filaments import polylines
from napari_saltation.filaments.axon.ridges import USUAL_SIGMA, Ridge, band_pass, patch, probe
from napari_saltation.filaments.grey_movie import GreyMovie
from napari_saltation.filaments.tracking.camshift import window_round

MOST_SEEDS = 2000
SURE_SNR = 4.5  # Noise alone rarely gives a ridge this strong near a click.
_FRAMES_TO_REST = 5
_SEEDS_FOR_WIDTH = 9


@dataclass(frozen=True)
class Seed:
    track_id: int
    frame: int
    outline: np.ndarray  # a point, the vertices of a line, or the four corners of a box

    @property
    def is_box(self) -> bool:
        if len(self.outline) != 4:
            return False
        a, b, c, d = self.outline
        return bool(np.hypot(*(a - b + c - d)) < 0.5 and np.hypot(*(a - c)) > 1)

    def __str__(self) -> str:
        y, x = self.outline.mean(axis=0)
        return f"Seed {self.track_id} (frame {self.frame}, y {y:.0f}, x {x:.0f})"

    def as_list(self) -> list[float]:
        return [self.track_id, self.frame, *self.outline.round(2).ravel().tolist()]

    def ridge(self, image: np.ndarray, sigma: float | None) -> Ridge:
        """The piece of filament that it means, in its frame."""
        if len(self.outline) == 1:
            return probe(image, self.outline[0], sigma)
        if not self.is_box:
            length = polylines.arc_lengths(self.outline)[-1]
            points = polylines.points_at(self.outline, length * np.array([0.5, 0.3, 0.7]))
            ridges = [probe(image, point, sigma) for point in points]
            return ridges[int(np.argmax([ridge.snr for ridge in ridges] * np.array([1.5, 1, 1])))]
        part, corner = patch(image, self.outline, 20)
        band = band_pass(part, sigma or USUAL_SIGMA)
        radii = window_round(self.outline).radii(np.argwhere(np.ones_like(band)) + corner) * np.sqrt(3)
        merit = band.ravel() * np.clip(1.2 - 0.5 * (radii**2).sum(axis=1), 0, None) * (np.abs(radii) < 1).all(1)
        return probe(image, corner + np.array(np.unravel_index(merit.argmax(), band.shape), float), sigma)


def as_seeds(given: Any, shape: tuple[int, int, int]) -> list[Seed]:
    """Seeds from (N, 3) points, from a list of (K, 3) shapes, or from a table.

    A table's rows with one `track_id` and frame are one shape. On other frames, they are corrections.
    """
    if isinstance(given, list | tuple | np.ndarray) and any(np.ndim(one) == 2 for one in given):
        shapes = [as_points(one, f"vertices of seed {number}") for number, one in enumerate(given)]
        if any(vertices.frame.nunique() != 1 for vertices in shapes):
            raise InputError("Each line or box must lie in one frame.")
        given = pd.concat([vertices.assign(track_id=number) for number, vertices in enumerate(shapes)])
    table = as_points(given, "seeds")
    ids = pd.to_numeric(table["track_id"], errors="coerce") if "track_id" in table else table.index
    ids, rows = np.asarray(ids, float), table[COORDINATES].to_numpy(float)
    if not ((ids >= 0) & (ids < 2**31) & (ids == np.rint(ids))).all():
        raise InputError("Each seed's track_id must be a whole number, from 0.")
    groups: dict[tuple[int, int], list[np.ndarray]] = {}
    for number, row in zip(ids, rows, strict=True):
        groups.setdefault((int(number), int(row[0])), []).append(row[1:])
    if len(groups) > MOST_SEEDS:
        raise InputError(f"There are {len(groups)} seeds, past the limit of {MOST_SEEDS}. Give one a filament.")
    seeds = [Seed(*key, np.array(outline)) for key, outline in groups.items()]
    # A box may overhang the frame, so it is the middle of each seed that must lie in it.
    as_points([(seed.frame, *seed.outline.mean(axis=0)) for seed in seeds], "seeds", shape=shape)
    return seeds


def measure_sigma(grey: GreyMovie, seeds: list[Seed], width_px: float | None) -> float:
    """The sigma of the filaments' cross-section: from their width if given, or else the seeds, or else what moves."""
    if width_px:
        return width_px / FWHM_PER_SIGMA
    ridges = [seed.ridge(grey.frame(seed.frame), None) for seed in seeds[:_SEEDS_FOR_WIDTH]]
    if seeds and any(ridge.sigma <= 2 * USUAL_SIGMA for ridge in ridges):
        return _width_of(ridges, SURE_SNR, 0.25)
    moving = [probe(grey.frame(frame), point) for frame, point in grey.moving_points(2 * _SEEDS_FOR_WIDTH)]
    moving = [ridge for ridge in moving if ridge.sigma <= 2 * USUAL_SIGMA or not _is_always_there(grey, ridge)]
    # A seed on a loop takes it all for one wide ridge, and then the narrowest place is the filament's own width.
    return _width_of(ridges + moving, SURE_SNR, 0.03) if seeds else _width_of(moving, 2 * SURE_SNR, 0.5)


def _is_always_there(grey: GreyMovie, ridge: Ridge) -> bool:
    """A cell body only seems to come and go, by its noise."""
    others = (probe(grey.frame(frame), ridge.point, round(ridge.sigma, 1)) for frame in grey.spread(_FRAMES_TO_REST))
    return all(other.snr > ridge.snr / 2 for other in others)


def _width_of(ridges: list[Ridge], least_snr: float, share: float) -> float:
    return float(np.quantile([ridge.sigma for ridge in ridges if ridge.snr > least_snr] or USUAL_SIGMA, share))
