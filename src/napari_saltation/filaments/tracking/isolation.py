"""Tell the seeded filament from the rest of the light on its kymograph."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d, label

from napari_saltation.filaments.axon.kymograph import Kymograph
from napari_saltation.filaments.tracking.ends import first_extent
from napari_saltation.filaments.tracking.resting import bleaching, blobs_in, fading, resting_light

_LEAST_SNR = 5.5


@dataclass(frozen=True)
class Isolated:
    """The kymograph's light less all that rests, and the filament in the seed's frame or one where it is whole."""

    light: np.ndarray
    decay: np.ndarray  # of the light in each frame, by bleaching
    frame: int
    left: float
    right: float
    total: float


def isolate(kymograph: Kymograph, frame: int, place: int, drawn: np.ndarray, noise: float) -> Isolated | None:
    """None if nothing stands out at that place. `drawn` are the places of a line's or a box's vertices."""
    sigma, now, (first, stop) = kymograph.axon.sigma, kymograph.light[frame], kymograph.view[frame]
    if stop - first < 8:
        return None
    decay = bleaching(kymograph.light)
    decay /= decay[frame]
    resting = resting_light(kymograph.light, decay, noise)
    glow = max(float(np.percentile(gaussian_filter1d(resting[first:stop], 3), 10)), 0)
    # The second try is for a filament so short and still that it looks like a blob.
    for blobs in (blobs_in(resting, sigma), np.zeros_like(resting)):
        blobs *= gaussian_filter1d(blobs, sigma) > noise
        left, right, level = first_extent(now - glow - blobs, place, sigma, noise)
        if level * np.sqrt(right - left) > _LEAST_SNR * noise and level > max(glow / 2, 0.3 * blobs[place]):
            break
    else:
        return None

    if _is_glow(resting[first:stop], left - first, right - first, glow + level, sigma):
        return None

    # A filament that hardly moves is part of the resting light, and must not be taken off with it.
    distance = np.abs(np.arange(len(now)) - (left + right) / 2) - (right - left) / 2
    if gaussian_filter1d(resting - glow - blobs, sigma)[distance < 0].max(initial=0) > 0.4 * level:
        stretches, _ = label((distance < 3 * sigma) | (gaussian_filter1d(resting, sigma) > glow + 0.25 * level))
        body = stretches == stretches[place]
        blobs[body] *= blobs[body].max() > 0.8 * level  # less is the filament's own unevenness
        resting[body] = (glow + blobs)[body]
    # Nor may one that rests elsewhere for most of the movie: the seed's frame shows that place empty.
    absent = gaussian_filter1d(resting - now, 2 * sigma) > 0.4 * level + noise
    absent = gaussian_filter1d(absent.astype(np.float32), 2 * sigma) > 0.05
    resting[absent] = (glow + blobs)[absent]
    light = kymograph.light - np.outer(fading(kymograph.light, resting, decay, sigma, noise), resting)

    left, right, level = first_extent(light[frame], place, sigma, noise)
    if level * np.sqrt(right - left) < _LEAST_SNR * noise:
        return None
    if (whole := _when_whole(light, kymograph, frame, (left, right, level), noise)) is not None:
        frame, left, right = whole
        drawn = drawn[:1]
    total = float(light[frame, max(round(left - sigma), 0) : round(right + sigma) + 1].sum())
    if np.ptp(drawn) > 4 * sigma:
        slope = gaussian_filter1d(light[frame], sigma, order=1) * 3.5 * sigma
        ends = (
            _edge_near(slope, drawn.min(), sigma, level, left),
            _edge_near(-slope, drawn.max(), sigma, level, right),
        )
        if ends[1] > ends[0] and abs(ends[0] - left) + abs(ends[1] - right) > 4 * sigma:
            left, right = ends  # another filament overlaps it, so its own level is the lower one
            total = float(np.percentile(light[frame, round(left) : round(right) + 1], 30)) * (right - left)
    return Isolated(light, decay / decay[frame], frame, left, max(right, left + 2), max(total, noise))


def _is_glow(resting: np.ndarray, left: float, right: float, level: float, sigma: float) -> bool:
    """Whether that stretch is always lit, and the light goes on beyond it as an axon's does."""
    start, stop, near, far = round(left + 0.5), round(right + 0.5), round(2 * sigma), round(10 * sigma)
    inside = np.median(resting[max(start, 0) : max(stop, 1)]) if start < len(resting) else 0
    sides = resting[max(start - far, 0) : max(start - near, 0)], resting[stop + near : stop + far]
    beyond = [np.median(side) / inside for side in sides if len(side) and inside > 0]
    return bool(inside > 0.6 * level and max(beyond, default=1) > 0.7 and min(beyond, default=1) > 0.3)


def _when_whole(
    light: np.ndarray, kymograph: Kymograph, frame: int, extent: tuple[float, float, float], noise: float
) -> tuple[int, float, float] | None:
    """For a filament that the frame's edge cuts, a frame in which it is all in view, and its ends there."""

    def is_cut(t: int, left: float, right: float) -> bool:
        return left < kymograph.view[t, 0] + 1.5 or right > kymograph.view[t, 1] - 2.5

    if not is_cut(frame, *extent[:2]):
        return None
    for frames in (range(frame + 1, len(light)), range(frame - 1, -1, -1)):
        left, right, _ = extent
        for t in frames:
            left, right, level = first_extent(light[t], round((left + right) / 2), kymograph.axon.sigma, noise)
            if level < extent[2] / 2:
                break
            if not is_cut(t, left, right):
                return t, left, right
    return None


def _edge_near(slope: np.ndarray, place: int, sigma: float, level: float, otherwise: float) -> float:
    """A drawn line's end marks the filament's only if the light really steps there."""
    start = max(place - round(2 * sigma + 2), 0)
    near = slope[start : place + round(2 * sigma + 3)]
    return float(start + near.argmax()) if near.max() > 0.35 * level else otherwise
