"""Follow two cargoes at once, by beam search. Each pair of places is scored on their summed light."""

import math

import numpy as np

from napari_saltation.core.compiled import compiled, inner
from napari_saltation.filaments.fitting.cargo import Shape, profile_at
from napari_saltation.filaments.fitting.motion import (
    INDEPENDENT,
    Motion,
    next_heading,
    step_cost,
    stretch_cost,
    student,
)

BEAM = 40
_MARGIN = 12.0  # Pairs of places that fit the light worse than the best by this much are dropped.
_GRID_SIGMAS, _MOST_PLACES = 0.3, 256
_SAMPLES = 24  # The light of a meeting in one frame counts as this many independent samples.
_PAIRINGS = 4  # The ways to share two low ends and two high ends between two cargoes.
# A placing is a row of these. The first three are each followed by the same for the second cargo.
MIDDLE, SIZE, LEVEL, COST = 0, 2, 4, 6


@inner
def _places(ends: np.ndarray, size: float, sigma: float) -> np.ndarray:
    """Rows of midpoint and length: between each of the pair's low ends and high ends, and then on a grid."""
    low, high = min(ends[0, 0], ends[1, 0]), max(ends[0, 1], ends[1, 1])
    half = max(high - low - size, 0.0) / 2 + 2 * sigma
    spacing = max(_GRID_SIGMAS * sigma, 2 * half / _MOST_PLACES)
    # The grid is fixed on the axon, so that a pause can be still.
    first, places = int(((low + high) / 2 - half) / spacing + 0.5), np.empty((_PAIRINGS + int(2 * half / spacing), 2))
    for i in range(len(places)):
        if i < _PAIRINGS:
            low, high = ends[i // 2, 0], ends[i % 2, 1]
            places[i, 0], places[i, 1] = (low + high) / 2, max(high - low, sigma)
        else:
            places[i, 0], places[i, 1] = (first + i - _PAIRINGS) * spacing, size
    return places


@inner
def _shapes(
    light: np.ndarray,
    weight: np.ndarray,
    places: np.ndarray,
    start: int,
    shape: Shape,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A cargo's weighted light at each of these places, and the products of that with the light and with itself."""
    shapes = np.zeros((len(places), len(light)), np.float32)
    match, norm = np.zeros(len(places)), np.zeros(len(places))
    for i in range(len(places)):
        low, high = places[i, 0] - places[i, 1] / 2 - start, places[i, 0] + places[i, 1] / 2 - start
        for s in range(max(int(low - shape.pad), 0), min(int(high + shape.pad) + 1, len(light))):
            shapes[i, s] = weight[s] * profile_at(shape, low, high, float(s))
            match[i] += shapes[i, s] * light[s]
            norm[i] += shapes[i, s] * shapes[i, s]
    return shapes, match, norm


@compiled
def place_pair(
    light: np.ndarray,
    weights: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    first: Shape,
    second: Shape,
    expected: np.ndarray,
    motion: Motion,
    placings: np.ndarray,
) -> None:
    """Fill in each frame's likely placings: the `ends` found so far, and for each place of one the other's best.

    Row t of `light` begins at place `starts[t]`, and is already multiplied by its `weights`.
    `expected[k, t]` is the length and the level of cargo k.
    """
    for t in range(len(light)):
        (size_a, usual_a), (size_b, usual_b) = expected[0, t], expected[1, t]
        at_a, at_b = _places(ends[t], size_a, motion.sigma), _places(ends[t], size_b, motion.sigma)
        shapes_a, match_a, norm_a = _shapes(light[t], weights[t], at_a, starts[t], first)
        shapes_b, match_b, norm_b = _shapes(light[t], weights[t], at_b, starts[t], second)
        shared, firmness = np.dot(shapes_a, shapes_b.T), (motion.flicker + 0.03) ** -2
        power, pixels = 2 * firmness, 1.0
        for s in range(light.shape[1]):
            power, pixels = power + light[t, s] ** 2, pixels + (weights[t, s] > 0)
        best = np.full((_PAIRINGS + len(at_a) + len(at_b), COST + 1), np.inf)
        for i in range(len(at_a)):
            a, aa = match_a[i] + firmness / usual_a, norm_a[i] + firmness / usual_a**2
            for j in range(len(at_b)):
                # The two levels are fitted by least squares, each held near its usual value.
                b, bb, ab = match_b[j] + firmness / usual_b, norm_b[j] + firmness / usual_b**2, shared[i, j]
                inverse = 1 / (aa * bb - ab * ab)
                level_a, level_b = (a * bb - b * ab) * inverse, (b * aa - a * ab) * inverse
                misfit = power - level_a * a - level_b * b
                rows = (i, i) if i + j == _PAIRINGS - 1 else (_PAIRINGS + i, _PAIRINGS + len(at_a) + j)
                for k in rows:
                    if misfit < best[k, COST]:
                        best[k, MIDDLE], best[k, SIZE], best[k, LEVEL] = at_a[i, 0], at_a[i, 1], level_a
                        best[k, MIDDLE + 1], best[k, SIZE + 1], best[k, LEVEL + 1] = at_b[j, 0], at_b[j, 1], level_b
                        best[k, COST] = misfit
        least = np.inf
        for placing in best:
            # No model of a cargo is exact, so only the ratio of two misfits counts, as if on a few samples.
            placing[COST] = _SAMPLES / 2 * math.log(max(placing[COST], 0.0) / pixels + 0.5)
            for k in range(2):
                size = expected[k, t, 0]
                placing[COST] += INDEPENDENT * student(placing[SIZE + k] - size, motion.folding * size + motion.jitter)
            least = min(least, placing[COST])
        _keep_best(best, least + _MARGIN, placings[t])


@inner
def _keep_best(offers: np.ndarray, limit: float, kept: np.ndarray) -> None:
    """The pairings always stay, so that the path found so far is among those tried."""
    for n in range(BEAM):
        k = n if n < _PAIRINGS else np.argmin(offers[:, COST])
        if n >= _PAIRINGS and offers[k, COST] > limit:
            break
        for column in range(COST + 1):
            kept[n, column] = offers[k, column]
        for other in range(n if n < _PAIRINGS else 0, n + 1 if n < _PAIRINGS else len(offers)):
            if offers[other, MIDDLE] == offers[k, MIDDLE] and offers[other, MIDDLE + 1] == offers[k, MIDDLE + 1]:
                offers[other, COST] = np.inf


@compiled
def best_path(placings: np.ndarray, motion: Motion) -> tuple[np.ndarray, float]:
    """The likeliest placing in each frame, given the steps between them, and the cost of that path.

    A midpoint is NaN in the frames that its cargo is not there. Unused placings have an infinite cost.
    """
    frames = len(placings)
    totals, parents = np.full((frames, BEAM), np.inf), np.zeros((frames, BEAM), np.int64)
    steps, headings = np.full((frames, BEAM, 2), np.nan), np.zeros((frames, BEAM, 2))
    for n in range(BEAM):
        totals[0, n] = placings[0, n, COST]
    for t in range(1, frames):
        for n in range(BEAM):
            now = placings[t, n]
            if now[COST] == np.inf:
                break
            for parent in range(BEAM):
                total, then = totals[t - 1, parent] + now[COST], placings[t - 1, parent]
                for k in range(2):
                    step = now[MIDDLE + k] - then[MIDDLE + k]
                    if total < totals[t, n] + 1 and not math.isnan(step):
                        total += step_cost(motion, steps[t - 1, parent, k], headings[t - 1, parent, k], step, 1)
                        if now[SIZE + k] != then[SIZE + k]:
                            total += stretch_cost(motion, then[SIZE + k], now[SIZE + k])
                if total < totals[t, n]:
                    totals[t, n], parents[t, n] = total, parent
            for k in range(2):
                steps[t, n, k] = now[MIDDLE + k] - placings[t - 1, parents[t, n], MIDDLE + k]
                headings[t, n, k] = next_heading(motion, headings[t - 1, parents[t, n], k], steps[t, n, k])
    path = np.full(frames, np.argmin(totals[-1]))
    for t in range(frames - 1, 0, -1):
        path[t - 1] = parents[t, path[t]]
    return path, totals[-1, path[-1]]
