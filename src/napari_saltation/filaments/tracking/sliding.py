"""Follow a filament that slides along a path."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import median_filter

from napari_saltation.filaments import polylines
from napari_saltation.filaments.axon.kymograph import Kymograph
from napari_saltation.filaments.seeds import Seed
from napari_saltation.filaments.settings import FollowSettings
from napari_saltation.filaments.tracking import matching
from napari_saltation.filaments.tracking.camshift import windows_round
from napari_saltation.filaments.tracking.ends import fit_end, reconcile
from napari_saltation.filaments.tracking.isolation import Isolated, isolate
from napari_saltation.filaments.tracking.resting import light_noise
from napari_saltation.filaments.tracking.rows import Rows, clarity, make_rows

_LEAST_SNR = 5.0
_UNKNOWN = 1e4  # the variance of an end that was not seen


@dataclass(frozen=True)
class Slide:
    rows: Rows
    straying: float  # the share of its frames in which it lies beside the path
    ends: np.ndarray  # (frames of the movie, 2) places on the kymograph, NaN where it was not seen
    cost: float


def _running_total(values: np.ndarray) -> np.ndarray:
    totals = np.zeros((len(values), values.shape[1] + 1), np.float32)
    np.cumsum(values, axis=1, out=totals[:, 1:])
    return totals


def _between(totals: np.ndarray, frames: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    start, stop = (np.clip(end + 1, 0, totals.shape[1] - 1).astype(int) for end in (left, right))
    return totals[frames, stop] - totals[frames, start]


def slide(
    kymograph: Kymograph,
    frame: int,
    point: np.ndarray,
    outline: np.ndarray,
    settings: FollowSettings,
    rival: Slide | None = None,
) -> Slide | None:
    """The track through a point, or None if no filament is there.

    `outline` is what the user drew, which may mark the ends. The track keeps off a `rival`'s filament.
    """
    places, _ = polylines.nearest(kymograph.axon.points, np.vstack([point, outline]) - kymograph.axon.drift[frame])
    noise = max(
        light_noise(kymograph.light, kymograph.axon.sigma), 0.01 * float(kymograph.light[frame, places[0]]), 1e-30
    )
    if (start := isolate(kymograph, frame, places[0], places[1:], noise)) is None:
        return None
    light = start.light
    totals = _running_total(light)
    ends = np.full((len(light), 2), np.nan)
    frames, chain = _match(kymograph, totals, start, rival.ends if rival else ends, noise, settings)
    seen = chain[:, matching.MISSED] == 0
    ends[frames[seen]] = chain[seen][:, [matching.LEFT, matching.RIGHT]]
    cost = chain[[0, -1], matching.COST].sum() + matching.UNSEEN * (len(light) - len(frames))
    rows, straying = _measure(kymograph, light, totals, frames, chain, noise)
    k = start.frame - frames[0]
    if (
        start.frame == frame
        and abs(rows["along_px"][k] - places[0]) > 0.6 * rows["length_px"][k] + 6 * kymograph.axon.sigma
    ):
        return None  # the other frames show that the filament found is not the one under the seed
    return Slide(rows, straying, ends, cost)


def _match(
    kymograph: Kymograph,
    totals: np.ndarray,
    first: Isolated,
    claimed: np.ndarray,
    noise: float,
    settings: FollowSettings,
) -> tuple[np.ndarray, np.ndarray]:
    """Match both ways from the seed, twice: the first pass learns how steady this filament's light is."""
    sigma, limits = kymograph.axon.sigma, (settings.max_step_px or np.inf, settings.max_gap)
    chances = matching.switching_chances(kymograph.recording.calibration.frame_interval_s)
    frame, totals, noises = first.frame, totals / first.decay[:, None], noise / first.decay.astype(float)
    start, steadiness = np.array([first.left, first.right, first.right - first.left, first.total]), 0.12
    for _ in range(2):
        before, after = (
            matching.match_ends(
                totals, kymograph.view, frames, start, claimed, sigma, noises, steadiness, chances, *limits
            )
            for frames in (np.arange(frame, -1, -1), np.arange(frame, len(totals)))
        )
        chain = np.concatenate([before[:0:-1], after])
        frames = np.arange(len(chain)) + frame - len(before) + 1
        whole = chain[:, matching.LEFT_SEEN] * chain[:, matching.RIGHT_SEEN] > 0
        if whole.sum() < 8:
            break
        ends = chain[whole, matching.LEFT] - sigma, chain[whole, matching.RIGHT] + sigma
        lights = _between(totals, frames[whole], *ends)
        change = np.median(np.abs(lights[3:] / lights[:-3] - 1))
        steadiness = float(np.clip(1.3 * change, 0.025, 0.3))
        start[3] = max(np.median(lights[np.argsort(np.abs(frames[whole] - frame))[:9]]), noise)
    # A search as wide as this can always find something in the noise that a faded filament leaves.
    left, right = chain[:, matching.LEFT], chain[:, matching.RIGHT]
    snr = _between(totals, frames, left, right) / np.sqrt(right - left) / noises[frames]
    chain[:, matching.LIGHT] *= first.decay[frames]
    clear = frames[(median_filter(snr, 5, mode="nearest") > _LEAST_SNR) & (chain[:, matching.MISSED] == 0)]
    kept = (frames >= clear.min(initial=frame)) & (frames <= clear.max(initial=frame))
    return frames[kept], chain[kept]


def _measure(
    kymograph: Kymograph, light: np.ndarray, totals: np.ndarray, frames: np.ndarray, chain: np.ndarray, noise: float
) -> tuple[Rows, float]:
    sigma, seen = kymograph.axon.sigma, chain[:, matching.MISSED] == 0
    rough = chain[:, [matching.LEFT, matching.RIGHT]].T
    usual = float(np.median(rough[1] - rough[0]))
    level = median_filter(chain[:, matching.LIGHT], 5, mode="nearest") / (rough[1] - rough[0])
    (left, left_variance), (right, right_variance) = (
        fit_end(light, frames, guess, inward, level, usual, sigma, noise)
        for guess, inward in zip(rough, (1, -1), strict=True)
    )
    variances = np.array([left_variance, right_variance])
    hidden = np.array([chain[:, matching.LEFT_SEEN], chain[:, matching.RIGHT_SEEN]]) == 0
    hidden |= [rough[0] < kymograph.view[frames, 0] + 1, rough[1] > kymograph.view[frames, 1] - 2]
    variances[hidden] = _UNKNOWN
    middle, length = reconcile(np.where(hidden, rough, [left, right]), variances, usual)
    middle, length = np.interp(frames, frames[seen], middle[seen]), np.maximum(length, 1)
    left, right = middle - length / 2, middle + length / 2

    # How far to one side of the path each quarter of the filament lies, and whether that is only noise.
    cuts = left + length * np.linspace(0, 1, 5)[:, None]
    side_moments = _between(_running_total(kymograph.side_moment), frames, cuts[:-1], cuts[1:])
    lights = np.maximum(_between(totals, frames, left, right), noise)
    scatter = 1.5 * sigma * noise * np.sqrt(length) / lights
    aside = side_moments.sum(axis=0) / lights
    aside *= np.clip(1 - np.mean(scatter[seen] ** 2) / max(np.mean(aside[seen] ** 2), 1e-12), 0, 1) * seen
    strays = np.abs(4 * side_moments / lights).max(axis=0) > 0.6 * sigma + 8 * scatter
    quarters = _between(totals, frames, cuts[:-1], cuts[1:]) + 3 * noise * np.sqrt(length / 4)
    strays |= (4 * quarters.min(axis=0) < 0.25 * lights) & ~hidden.any(axis=0)

    places = middle[:, None] + length[:, None] * np.linspace(-0.5, 0.5, 2 * int(usual / 8 + 1) + 1)
    arc = np.arange(len(kymograph.axon.points), dtype=float)
    lines = polylines.points_at(kymograph.axon.points, places, arc)
    lines += polylines.normals(lines) * aside.clip(-sigma, sigma)[:, None, None] + kymograph.axon.drift[frames, None]
    agreement = np.minimum(lights / chain[:, matching.LIGHT], chain[:, matching.LIGHT] / lights)
    rows = make_rows(
        frames,
        lines,
        length=length,
        along=middle,
        brightness=np.where(seen, lights / length, np.nan),
        confidence=clarity(lights / np.sqrt(length) / noise) * agreement * 0.6 ** hidden.sum(axis=0),
        bridged=~seen,
        windows=windows_round(lines, sigma),
    )
    return rows, float(strays[seen].mean())


def part(
    slides: list[Slide | None],
    a: int,
    b: int,
    seeds: list[Seed],
    sigma: float,
    slide_again: Callable[[int, Slide], Slide | None],
) -> None:
    """If tracks a and b leave a meeting on the same filament, the one with the better alternative yields."""
    if not ((first := slides[a]) and (second := slides[b])):
        return
    together = np.abs(first.ends - second.ends).sum(axis=1) < sigma
    if together.sum() < 3 or together[[seeds[a].frame, seeds[b].frame]].any():
        return
    if (other_a := slide_again(a, second)) and (other_b := slide_again(b, first)):
        if other_a.cost - first.cost < other_b.cost - second.cost:
            slides[a] = other_a
        else:
            slides[b] = other_b
