"""Part a kymograph into what rests and what may move, in units of its noise."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.ndimage import find_objects, grey_opening, label, median_filter, uniform_filter1d

from napari_saltation.filaments import polylines
from napari_saltation.filaments.axon.ridges import tile_maxima

_LONGEST_FILAMENT_PX = 300
_RESTING_SPOT_SIGMAS = 5  # The width of a resting spot, at most.
_MOST_ROWS = 300  # What rests is measured on this many frames, spread over the movie.
_LEAST_NOISE = 0.015  # As a share of the brightest light. No model of a cargo is better than this.
_GAUSSIAN_REACH = 2.7  # Most tiles of smoothed Gaussian noise peak below this many standard deviations.
_NOISE_FRAMES, _TOLERATED_NOISE = 25, 1.15  # A frame's noise is judged over so many, and may be this far above 1.
_EXPOSURE_STEP = 1.3  # A sudden change of the noise by this factor is a change of exposure.


@dataclass(frozen=True)
class Foreground:
    """`light` is what may move. Times `unit`, which has a value for each frame, it is in the movie's own values."""

    light: np.ndarray
    unit: np.ndarray
    noise: np.ndarray  # Of each column, which is above 1 under bright resting light.
    resting: np.ndarray  # The light of the things that rest, above the axon's glow.

    def resting_stretches(self) -> list[slice]:
        return _stretches(self.resting)


def foreground(light: np.ndarray, sigma: float) -> Foreground:
    """Take off the axon's glow and whatever rests, and even out bleaching and changes of exposure."""
    if (hidden := np.isnan(light)).any():
        # NaN sorts last, so this is each column's median over the frames in which it is in view.
        middle = np.sort(light, axis=0)[(~hidden).sum(axis=0) // 2, np.arange(light.shape[1])]
        light = np.where(hidden, np.nan_to_num(middle), light)
    kernel = cv2.getGaussianKernel(2 * int(2.5 * sigma) + 1, sigma, cv2.CV_32F)
    # Noise is judged after smoothing, since denoised and compressed movies have little at the pixel scale.
    smooth = cv2.filter2D(light, -1, kernel.T, borderType=cv2.BORDER_REPLICATE)
    gain = float(np.linalg.norm(kernel))
    scatter = _quantile(np.abs(np.diff(smooth[:, ::3], axis=1)).T, 0.5)
    unit = exposure = _exposure(scatter)
    smooth /= unit[:, None]
    sample = smooth[:: len(light) // _MOST_ROWS + 1]
    changes = np.abs(np.diff(sample, axis=0))
    noise = float(_quantile(changes[:, ::2].ravel(), 0.4)) / 0.74 / gain
    noise = max(noise, _LEAST_NOISE * float(smooth.max() - _quantile(sample[:, ::4].ravel(), 0.3)), 1e-30)
    unit, smooth = unit * noise, smooth / np.float32(noise)
    columns = np.maximum(uniform_filter1d(_quantile(changes, 0.4), 9) / (0.74 * gain * noise), 1).astype(float)

    unit, smooth = unit * (fading := _fading(smooth, gain * columns)), smooth / fading[:, None]
    light = (light / unit[:, None]).astype(np.float32)
    rest = _lower_level(smooth, gain * columns, light)
    glow = grey_opening(uniform_filter1d(rest, 15), min(_LONGEST_FILAMENT_PX, len(rest)), mode="reflect")
    glow += max(float(_quantile(rest - glow, 0.3)), 0)
    excess, level = rest - glow, rest.copy()
    for stretch in _stretches(excess):
        for (part,) in find_objects(label(excess[stretch] > 0.3 * excess[stretch].max())[0]):
            core = slice(stretch.start + part.start, stretch.start + part.stop)
            if _is_never_left(smooth, excess, level, core, sigma):
                low, high = max(core.start - round(2 * sigma), 0), min(core.stop + round(2 * sigma), len(rest) - 1)
                rest[low : high + 1] = np.minimum(
                    rest[low : high + 1], glow[low : high + 1] + max(excess[[low, high]].min(), 0)
                )
    raised = _raised_noise(scatter / exposure, fading)[:, None]
    moving = (smooth - cv2.filter2D(level[None], -1, kernel.T)) / raised
    spiky = _spikiness(moving[:, ~hidden.all(axis=0)] / gain, sigma)
    light = np.where(hidden, np.float32(np.nan), (light - rest) / (np.float32(spiky) * raised))
    return Foreground(light, unit * spiky * raised[:, 0], columns, np.maximum(rest - glow, 0) / spiky)


def _spikiness(snr: np.ndarray, sigma: float) -> float:
    """How much higher the noise reaches than Gaussian noise would. An intensified camera's is full of bright specks.

    A speck lasts one frame. Light that is also there in the frame before or after is faint cargo, and is left out.
    """
    if not snr.size:
        return 1.0
    neighbours = np.zeros((3, 2 * round(sigma) + 1), np.uint8)
    neighbours[[0, 2]] = 1
    lasting = cv2.dilate(snr, neighbours) > np.maximum(snr / 2, _GAUSSIAN_REACH)
    maxima = tile_maxima(np.where(lasting, 0, snr), 8, round(30 * sigma))
    empty = maxima[maxima < 3 * _GAUSSIAN_REACH]
    if len(empty) < 10:
        return 1.0
    # The gap between the two widens farther out in the tail, where a track could be mistaken.
    return max(float(_quantile(empty, 0.35)) / _GAUSSIAN_REACH, 1.0) ** 1.5


def _quantile(values: np.ndarray, share: float) -> np.ndarray:
    """Along the first axis."""
    return np.partition(values.T, rank := int(share * len(values)))[..., rank]


def _stretches(excess: np.ndarray) -> list[slice]:
    return [part for (part,) in find_objects(label(excess > 0.7)[0]) if excess[part].max() > 1.5]


def _raised_noise(scatter: np.ndarray, fading: np.ndarray) -> np.ndarray:
    """How far each frame's noise is above 1 once the fading is evened out, which raises it in bleached frames."""
    if not (scatter > 0).all():
        return np.ones_like(fading)
    usual = median_filter(scatter, _NOISE_FRAMES, mode="mirror") / np.median(scatter)
    return np.maximum(np.minimum(usual, 1) / fading / _TOLERATED_NOISE, 1).astype(np.float32)


def _exposure(scatter: np.ndarray) -> np.ndarray:
    """Each frame's exposure, from the sudden and lasting changes of its noise."""
    exposure = np.ones(len(scatter), np.float32)
    if len(scatter) < 12 or not (scatter > 0).all():
        return exposure
    level = median_filter(np.log(scatter), 9, mode="mirror")
    jumps = np.flatnonzero(np.abs(np.diff(level)) > np.log(_EXPOSURE_STEP)) + 1
    for frame in jumps.tolist():
        step = np.median(np.log(scatter[frame : frame + 20])) - np.median(np.log(scatter[max(frame - 20, 0) : frame]))
        if abs(step) > np.log(_EXPOSURE_STEP) and exposure[frame - 1] == exposure[max(frame - 5, 0)]:
            exposure[frame:] *= np.exp(step)
    return exposure


def _lower_level(smooth: np.ndarray, noise: np.ndarray, light: np.ndarray) -> np.ndarray:
    """Each column's mean `light` in the frames where nothing lies on it, which may be few."""
    every = len(smooth) // _MOST_ROWS + 1
    smooth, light = smooth[::every], light[::every]
    level = _quantile(smooth, 0.08) + noise.astype(np.float32)
    for _ in range(2):
        bare = smooth <= level + (2 * noise).astype(np.float32)
        level = (smooth * bare).sum(axis=0) / np.maximum(bare.sum(axis=0, dtype=np.float32), 1)
    return (light * bare).sum(axis=0) / np.maximum(bare.sum(axis=0, dtype=np.float32), 1)


def _fading(smooth: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Each frame's brightness, as the light that rests shows it. It is even if there is too little of that."""
    rest = np.maximum(_quantile(smooth[:: len(smooth) // _MOST_ROWS + 1], 0.3), 0)
    fading, weights = np.ones(len(smooth), np.float32), (rest / noise**2).astype(np.float32)
    for tolerance in (0.3, 0.15, 0.05):
        expected = fading[:, None] * rest
        bare = (np.abs(smooth - expected) < (3 * noise + tolerance * rest).astype(np.float32)).astype(np.float32)
        information = bare @ (weights * rest) + 1e-9
        if information.sum() < 1e4:
            break
        ratio = np.log(np.clip((smooth * bare) @ weights / information, 0.05, 20))
        # Bleaching is slow, and takes about the whole movie.
        stiffness = min((len(smooth) / 8) ** 4, 1e9)
        fading = np.exp(polylines.smooth(ratio, information / information.mean() + 1e-3, stiffness, 2)).astype(
            np.float32
        )
    return fading / fading.mean()


def _is_never_left(smooth: np.ndarray, excess: np.ndarray, rest: np.ndarray, stretch: slice, sigma: float) -> bool:
    """Whether light that is always there is the middle of a filament that moves less than its own length.

    Such a filament nearly always sticks out on one side or the other, and a resting thing does not.
    """
    height = float(_quantile(excess[stretch], 0.75))
    core = np.flatnonzero(excess[stretch] > height / 2) + stretch.start
    beside = np.clip([core[0] - round(1.5 * sigma), core[-1] + round(1.5 * sigma)], 0, len(rest) - 1)
    out = (smooth[:, beside] - rest[beside]).max(axis=1)
    # A filament may pause across a resting spot for most of the movie, but the spot is sometimes seen alone.
    is_spot = len(core) < _RESTING_SPOT_SIGMAS * sigma and (out < 0.25 * height).mean() > 0.12
    return bool((out > 0.4 * height).mean() > 0.6 and not is_spot)
