"""How many grains the crowd by the bed hides, judged from where tracks begin and end in mid-air.

A hidden grain comes into sight as it rises, and is lost as it falls. So the share that is seen changes with height by
the net number of such beginnings and ends, over the number of tracks that cross that height. This is a product-limit
estimate, as in survival analysis. A broken track cancels itself, and so do grains that drift through the sheet's edges.
"""

from dataclasses import dataclass

import numpy as np

from napari_saltation.grains.analysis.flights import Flights
from napari_saltation.grains.analysis.view import ALONG, UP

STEPS = 4  # of height, in the height that counts as near the bed
CROWDED_COVER = 0.05  # Where squares of a grain's size cover less of the picture than this, few grains are hidden.
LEEWAY_FRAMES = 5  # A track that ends within this many frames of the view's or the recording's edge may just have left.
FEWEST_CROSSING, MOST_POINTS = 20, 1_000_000
SURE_ERRORS = 2.0  # A loss of fewer standard errors than this is taken for chance, and a larger one is shrunk.
TREND_STEPS = 2 * STEPS  # Near the bed every track may end, so the trend of this many steps above it is continued down.
CLEAR_WEIGHT = 1.1  # Where a point stands for fewer grains than this, the dim grains are still among those seen.


@dataclass(frozen=True)
class Crowding:
    step: float  # metres
    weights: np.ndarray  # How many grains a point stands for, at each step of height. The last is 1.

    def weight(self, height: np.ndarray) -> np.ndarray:
        return self.weights[np.clip(height / self.step, 0, len(self.weights) - 1).astype(np.intp)]

    @property
    def hidden_share(self) -> float:
        """Of the grains at the bed."""
        return float(1 - 1 / self.weights[0])

    @property
    def clear_height(self) -> float:
        return self.step * (np.flatnonzero(self.weights > CLEAR_WEIGHT).max(initial=-1) + 1)


def judge_crowding(flights: Flights, velocity: np.ndarray) -> Crowding:
    step, period, view = flights.near_bed / STEPS, flights.averaged, flights.view
    uncrowded = Crowding(step, np.ones(1))
    if flights.pair_interval or not (size := flights.recording.grain_size):
        return uncrowded
    steps, stride = int(view.top(period.frames) / step) - STEPS, len(flights.frame) // MOST_POINTS + 1
    if steps <= STEPS + TREND_STEPS:
        return uncrowded

    def by_height(rows: np.ndarray, values: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(np.clip(flights.height[rows] / step, 0, steps).astype(np.intp), values, steps + 1)[:-1]

    def hopping(rows: np.ndarray) -> np.ndarray:
        return rows[period.holds(flights.frame[rows]) & (flights.motion == "hop")[flights.own[rows]]]

    sample = hopping(np.arange(0, len(flights.frame), stride))
    # Of all that is above each height, the densest stretch of one near-bed height decides whether it is crowded.
    area = np.convolve(np.diff(view.area_below(step * np.arange(steps + 1), period.frames)), np.ones(STEPS), "same")
    covered = np.convolve(by_height(sample), np.ones(STEPS), "same") * stride * (size * view.pixel) ** 2
    crowded = np.flatnonzero((covered > CROWDED_COVER * area * period.searched) & (area > 0)).max(initial=0) + 1
    if crowded <= STEPS:
        return uncrowded

    sample = _in_mid_air(flights, velocity, sample)
    frames = flights.interval * period.stride
    crossing = np.maximum(by_height(sample, abs(velocity[sample, UP])) * frames * stride / step, FEWEST_CROSSING)
    begins, ends = (_in_mid_air(flights, velocity, hopping(rows)) for rows in (flights.first, flights.stop - 1))
    emerging = by_height(begins, np.sign(velocity[begins, UP])) - by_height(ends, np.sign(velocity[ends, UP]))
    gain = (emerging / crossing)[:crowded]
    error = np.sqrt(((by_height(begins) + by_height(ends)) / crossing**2)[STEPS:crowded].sum())
    if (loss := gain[STEPS:].sum()) <= SURE_ERRORS * error:
        return uncrowded
    gain[:STEPS] = max(gain[STEPS : STEPS + TREND_STEPS].mean(), 0)
    hidden = (np.cumsum(gain[::-1])[::-1] - gain / 2) * (1 - (SURE_ERRORS * error / loss) ** 2)
    return Crowding(step, np.exp(np.append(np.maximum(hidden, 0), 0)))


def _in_mid_air(flights: Flights, velocity: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Those of the rows at which a track has no other reason to begin or end."""
    (upwind, downwind), period = flights.view.bed_in_view, flights.filmed
    along, frame, leeway = flights.place[rows, ALONG], flights.frame[rows], LEEWAY_FRAMES * period.stride
    travel = abs(velocity[rows, ALONG]) * flights.interval * leeway
    inside = np.minimum(along - upwind, downwind - along) > flights.near_bed + travel
    return rows[inside & period.holds(frame - leeway) & period.holds(frame + leeway)]
