"""The light on two rings round each candidate. It shows a piece of a fibre, or of a blur, for what it is."""

import numpy as np

from napari_saltation.core.compiled import compiled
from napari_saltation.core.imaging import value_at

_RADII = {"inner": 0.85, "outer": 1.7}  # In grain widths: on a lone grain's skirt, and where it has no light left.
RINGS = tuple(f"{ring}_{measure}" for ring in _RADII for measure in ("most", "least", "line"))
"""Shares of the peak. `line` is the most that two opposite points both have, which a neighbour alone does not raise."""

_TURNS = np.linspace(0, np.pi, 6, endpoint=False)
_DARKEST, _BRIGHTEST = -0.3, 1.5  # Beyond these shares, a faint candidate's noise or neighbours say no more.


def measure_rings(signal: np.ndarray, places: np.ndarray, peaks: np.ndarray, width_px: float) -> np.ndarray:
    """(candidates, `RINGS`), for their y and x in a frame's smoothed signal. Turning the image hardly changes them."""
    offsets = np.multiply.outer(list(_RADII.values()), width_px * np.column_stack([np.sin(_TURNS), np.cos(_TURNS)]))
    light = _light_on_rings(signal, places.astype(float), offsets).reshape(-1, len(RINGS))
    return (light / np.maximum(peaks[:, None], np.finfo(np.float32).eps)).clip(_DARKEST, _BRIGHTEST)


@compiled
def _light_on_rings(signal: np.ndarray, places: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    light = np.empty((len(places), len(offsets), 3), np.float32)
    for i in range(len(places)):
        y, x = places[i, 0], places[i, 1]
        for ring in range(len(offsets)):
            most, least, line = -np.inf, np.inf, -np.inf
            for turn in range(offsets.shape[1]):
                down, across = offsets[ring, turn, 0], offsets[ring, turn, 1]
                one, other = value_at(signal, y + down, x + across), value_at(signal, y - down, x - across)
                most, least, line = max(most, one, other), min(least, one, other), max(line, min(one, other))
            light[i, ring, 0], light[i, ring, 1], light[i, ring, 2] = most, least, line
    return light
