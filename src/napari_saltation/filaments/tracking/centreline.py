"""A filament's centreline in one band-passed frame."""

import numpy as np

from napari_saltation.core.imaging import values_at
from napari_saltation.filaments import polylines
from napari_saltation.filaments.axon.ridges import crests, noise_of, patch, settle
from napari_saltation.filaments.axon.tracing import crest_map, trace

MOST_GROWTH = 1.2  # from frame to frame: any more is a neighbour that it has touched


def centreline_through(
    band: np.ndarray, point: np.ndarray, direction: np.ndarray, level: float, sigma: float, longest: float
) -> np.ndarray:
    """The ridge through a point, from where it falls to half its brightness to where it does so again."""
    band, corner = patch(band, point[None], longest + 6 * sigma)
    point, noise = point - corner, noise_of(band)
    level = max(level, noise)
    reward = crest_map(band, sigma) * np.clip(band / np.float32(0.8 * level), 0, 1) - np.float32(0.5)
    rough = trace(reward, point, direction, sigma, stiffness=1.0, gap_px=5 * sigma, longest_px=longest)
    line = settle(rough, band, noise, sigma, 2) if len(rough) > 3 else rough
    arc = polylines.arc_lengths(line)
    line = polylines.points_at(line, np.arange(-3 * sigma, arc[-1] + 3 * sigma, 0.5), arc)
    light = values_at(band, line)
    ends = [_tip(side, sigma) for side in (light, light[::-1])]
    stop = max(len(line) - 1 - ends[1], ends[0] + 2)
    places = np.linspace(ends[0], stop, int(stop - ends[0]) // 2 + 2)
    return polylines.points_at(line, places, np.arange(len(line), dtype=float)) + corner


def _tip(light: np.ndarray, sigma: float) -> float:
    """Where light, sampled every half pixel from beyond a tip, first reaches half of its level near it."""
    near = light[: round(26 * sigma)]
    half = np.percentile(near, 80) / 2
    k = int(np.argmax(near >= half))
    return k - (near[k] - half) / (near[k] - near[k - 1]) if k else 0.0


def next_centreline(
    band: np.ndarray, guesses: list[np.ndarray], level: float, length: float, sigma: float
) -> np.ndarray | None:
    """The ridge most like one of the guesses, and pointing the same way. None if none is like enough."""
    best, least = None, 0.25 * length + 2 * sigma
    for guess in guesses:
        across, headings = polylines.normals(guess), polylines.tangents(guess)
        offset, height = crests(band, guess, across, sigma).T
        on_ridge = np.flatnonzero(height > 0.5 * level)
        for k in on_ridge[(np.array([0.5, 0.2, 0.8]) * len(on_ridge)).astype(int)] if len(on_ridge) else ():
            start = guess[k] + offset[k] * across[k]
            line = centreline_through(band, start, headings[k], level, sigma, 1.3 * length + 4 * sigma)
            line, distance = _align(line, guess, length)
            if distance < least and polylines.arc_lengths(line)[-1] > 0.45 * length:
                best, least = line, distance
            if least < sigma:
                return best
    return best


def _align(line: np.ndarray, guess: np.ndarray, length: float) -> tuple[np.ndarray, float]:
    """The stretch of `line`, either way round, that lies nearest `guess` point for point, and how near."""
    shares = np.linspace(0, 1, len(guess))
    whole = polylines.arc_lengths(line)[-1]
    span = whole if whole < MOST_GROWTH * length + 2 else length
    places = np.arange(0, whole - span + 0.5)[:, None] + span * shares
    stretches = polylines.points_at(line, np.concatenate([places, places[:, ::-1]]))
    distances = np.linalg.norm(stretches - guess, axis=-1).mean(axis=1)
    best = int(distances.argmin())
    if span == whole:
        return line[:: -1 if best else 1], float(distances[best])
    return stretches[best], float(distances[best])
