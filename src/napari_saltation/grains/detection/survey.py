"""Measure the scene from a few frames: polarity, channel, noise, grain size and bed."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from napari_saltation.core.bed import Bed
from napari_saltation.grains.detection.background import Background, fit_background
from napari_saltation.grains.detection.bed_finding import find_bed
from napari_saltation.grains.detection.cropped_movie import CroppedMovie
from napari_saltation.grains.detection.features import AREA, CONTRAST, LENGTH, THICKNESS, X, Y
from napari_saltation.grains.detection.finder import Finder
from napari_saltation.grains.detection.scene import Scene
from napari_saltation.grains.detection.screening import is_dust
from napari_saltation.grains.settings import DetectSettings

_MIXES = {"red": (1.0, 0.0, 0.0), "green": (0.0, 1.0, 0.0), "blue": (0.0, 0.0, 1.0), "grey": (1 / 3,) * 3}
_PIXELS_TO_LOOK_AT = 10_000
_GRAINS_TO_LOOK_AT = 300
_ATTEMPTS = 6
_TAIL_SHARES, _TAIL_SIGMAS = (0.02, 0.002), (2.054, 2.878)  # These shares of a Gaussian lie below so many σ.

SURVEYED = ("method", "history", "polarity", "channel", "grain_size", "noise", "bed", "region")
"""The settings that a survey depends on."""


def survey(cropped: CroppedMovie, settings: DetectSettings) -> tuple[Scene, range, Background]:
    """The scene, in the cropped's cropped coordinates; and the block it was measured on, with its background."""
    block = _busy_block(cropped)
    frames = cropped.sample_frames(block)
    polarity, mix = _polarity_and_mix(frames, settings)
    scene = Scene(polarity, mix, settings.noise or 0.0, noise_is_given=settings.noise is not None)
    background = fit_background(frames, scene.weights)
    scene, grains = _measure_grains(scene, background, frames, settings.grain_size)
    bed = (
        None if settings.bed == "none" else find_bed(background.mean, grains[:, [Y, X]], scene.grain_size, scene.noise)
    )
    if not isinstance(settings.bed, str):
        given = Bed.of(settings.bed).moved(-cropped.top, -cropped.left)
        bed = given.facing_like(bed) if bed else given.under(grains[:, Y], grains[:, X])
    return replace(scene, bed=bed), block, background


def _scattered(frames: Sequence[np.ndarray]) -> np.ndarray:
    """(frames, channels, pixels) on a sparse grid."""
    height, width = frames[0].shape[:2]
    step = max(round(np.sqrt(height * width / _PIXELS_TO_LOOK_AT)), 1)
    grids = np.array(
        [frame.reshape(height, width, -1)[::step, ::step].transpose(2, 0, 1) for frame in frames], np.float32
    )
    grids[~np.isfinite(grids)] = 0
    return grids.reshape(*grids.shape[:2], -1)


def _busy_block(cropped: CroppedMovie) -> range:
    """The block nearest the middle in which sand flies: a recording may start or end in still air."""
    middle = cropped.length // 2
    if cropped.length <= cropped.history:
        return cropped.block_of(middle)
    probes = sorted(np.linspace(0, cropped.length - 4, 7).astype(int), key=lambda probe: abs(probe - middle))
    activity = []
    for probe in probes:
        before, after = _scattered([cropped.frame(probe), cropped.frame(probe + 3)]).sum(axis=1)
        change = np.abs(after - before - np.median((after - before)[::7]))
        activity.append((change > 9 * np.median(change[::7])).sum())
    return cropped.block_of(next(p for p, busy in zip(probes, activity, strict=True) if busy >= max(activity) / 3))


def _polarity_and_mix(frames: Sequence[np.ndarray], settings: DetectSettings) -> tuple[str, tuple[float, ...]]:
    """Grains make the long tail of a pixel's values. Each channel is weighted by their light over its variance."""
    pixels = _scattered(frames[:: max(len(frames) // 9, 1)])
    pixels -= np.median(pixels[..., ::29] - pixels[0, :, ::29], axis=2, keepdims=True)
    grey = pixels.sum(axis=1)
    ranked = np.sort(grey.T, axis=1).T
    middle = (ranked[len(grey) // 2] + ranked[(len(grey) - 1) // 2]) / 2
    up, down = (ranked[-1] - middle).astype(float), (middle - ranked[0]).astype(float)
    polarity = settings.polarity
    if polarity == "auto":
        polarity = "bright" if ((up - down) * (up + down) ** 2).sum() >= 0 else "dark"
    if pixels.shape[1] == 1:
        return polarity, (1.0,)
    if settings.channel != "auto":
        return polarity, _MIXES[settings.channel]
    sign, tail = (1, up - down) if polarity == "bright" else (-1, down - up)
    lit = np.argpartition(tail, -min(50, len(tail)))[-50:]
    excess = pixels[(sign * grey[:, lit]).argmax(axis=0), :, lit] - np.median(pixels[..., lit], axis=0).T
    light = np.maximum(sign * excess.mean(axis=0), 0)
    noise = np.median(np.abs(np.diff(pixels[..., ::29], axis=0)).mean(axis=0), axis=1)
    # A channel that is clipped to black is not thereby the best.
    mix = light / np.maximum(noise, 0.7 * noise.max()) ** 2 if noise.max() > 0 else light
    return polarity, tuple((mix / mix.sum()).tolist()) if mix.sum() > 0 else _MIXES["grey"]


def _measure_grains(
    scene: Scene, background: Background, frames: Sequence[np.ndarray], given_size: float | None
) -> tuple[Scene, np.ndarray]:
    """Find grains, smooth to suit their size, and again until that settles. Also return the last ones found."""
    sparse = background.noise[::5, ::5]
    scene = replace(scene, noise=scene.noise or float(np.median(sparse)), grain_size=given_size or scene.grain_size)
    # Until a grain has been seen, half the range of a frame stands in for its brightness.
    brightness = max(float(np.ptp(_scattered(frames[:1]))) / 2, float(np.finfo(np.float32).tiny) ** 0.5)
    rounding = 0.65 * (frames[0].dtype.kind == "u")
    for attempt in range(_ATTEMPTS):
        scene = _with_noise(scene, background, frames, brightness, rounding)
        rows = _some_candidates(scene, background, frames)
        rows = rows[~is_dust(rows, scene)]
        if not len(rows):
            break
        breadth = 4 * rows[:, AREA] / (np.pi * rows[:, LENGTH])
        # Bright, broad and compact candidates are the surest grains.
        weight = rows[:, CONTRAST] * breadth**3 / rows[:, LENGTH]
        breadth, thickness, brightness = (
            float(np.quantile(values, 0.4, weights=weight, method="inverted_cdf"))
            for values in (breadth, rows[:, THICKNESS], rows[:, CONTRAST])
        )
        size = given_size or float(scene.unsmoothed(breadth))
        before, scene = scene, replace(scene, grain_size=size)
        if abs(scene.smoothing / before.smoothing - 1) < 0.1 or attempt == _ATTEMPTS - 1:
            scene = replace(scene, thickness=thickness)
            least = _least_noise(scene, background, brightness, rounding) * scene.noise_excess
            if not 0.85 * least < scene.least_noise < 1.15 * least:
                scene = _with_noise(scene, background, frames, brightness, rounding)
            break
    return scene, rows[~is_dust(rows, scene)]


def _least_noise(scene: Scene, background: Background, brightness: float, rounding: float) -> float:
    """A floor for the signal's noise. Where the background is clipped to black, it is a share of a grain's light."""
    white = np.hypot(0.75 * scene.noise, rounding) / (2 * np.sqrt(np.pi) * scene.smoothing)
    clipped = (background.noise[::5, ::5] < 0.002 * brightness).mean() > 0.1
    return max(float(white), (0.006 if clipped else 0.002) * brightness)


def _with_noise(
    scene: Scene, background: Background, frames: Sequence[np.ndarray], brightness: float, rounding: float
) -> Scene:
    """Measure the signal's noise on its dark side, where there are no grains."""
    if scene.noise_is_given:
        return scene
    least = _least_noise(scene, background, brightness, rounding)
    scene = replace(scene, least_noise=least, noise_excess=1.0)
    finder = Finder(scene, background, DetectSettings())
    sigmas = []
    for frame in frames[1:4]:
        sigmas.append(finder.signal_of(frame)[::3, ::3] / finder.noise[::3, ::3])
    body, tail = -np.quantile(_calm_parts(np.array(sigmas)), _TAIL_SHARES) / _TAIL_SIGMAS
    excess = max(float(body), 1.0)
    if replace(scene, noise_excess=excess).compressed:
        excess = max(excess, float(tail))  # its artefacts are rare and strong
    return replace(scene, least_noise=least * excess, noise_excess=excess)


def _calm_parts(sigmas: np.ndarray) -> np.ndarray:
    """The values of (frames, y, x), less the tiles in which the background itself moves, as a churning bed does."""
    frames, height, width = sigmas.shape
    down, across = min(6, height), min(6, width)
    tiles = sigmas[:, : height - height % down, : width - width % across].reshape(
        frames, down, -1, across, width // across
    )
    tiles = tiles.transpose(1, 3, 0, 2, 4).reshape(down * across, -1)
    dark_rms = np.sqrt(np.square(np.minimum(tiles, 0)).mean(axis=1))
    return tiles[dark_rms <= max(2.5 * np.quantile(dark_rms, 0.25), 1.5)]


def _some_candidates(scene: Scene, background: Background, frames: Sequence[np.ndarray]) -> np.ndarray:
    finder, found = Finder(scene, background, DetectSettings()), []
    for frame in [*frames[::4], *frames[2::4], *frames[1::2]]:
        found.append(finder.find(frame[None])[1])
        if len(found) >= 3 and sum(map(len, found)) >= _GRAINS_TO_LOOK_AT:
            break
    return np.concatenate(found)
