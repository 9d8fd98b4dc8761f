"""Measure the scene on a block in which sand flies: captions, polarity, channel, shake, noise, grain size and bed."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from napari_saltation.core.bed import Bed
from napari_saltation.core.captions import find_captions
from napari_saltation.core.errors import InputError
from napari_saltation.grains.detection.background import Background, fit_background
from napari_saltation.grains.detection.bed_finding import find_edge, follow_edge
from napari_saltation.grains.detection.cropped_movie import CroppedMovie
from napari_saltation.grains.detection.features import AREA, CONTRAST, LENGTH, RIDGE, THICKNESS, X, Y
from napari_saltation.grains.detection.finder import Finder
from napari_saltation.grains.detection.grey import grey_of
from napari_saltation.grains.detection.outlines import RESOLVED_PX
from napari_saltation.grains.detection.overview import pixels_at, sparse_grid
from napari_saltation.grains.detection.scene import Scene
from napari_saltation.grains.detection.screening import is_dust
from napari_saltation.grains.detection.shake import Landmarks, seems_to_move, slides
from napari_saltation.grains.detection.silhouettes import have_several_summits, survey_silhouettes
from napari_saltation.grains.settings import DetectSettings

_MIXES = {"red": (1.0, 0.0, 0.0), "green": (0.0, 1.0, 0.0), "blue": (0.0, 0.0, 1.0), "grey": (1 / 3,) * 3}
_GRAINS_TO_LOOK_AT = 300
_ATTEMPTS = 6
_TRACE_SHARE = 0.02  # Grains leave about this share of their light in the background, and that is no bed.
_STREAK_GRAINS, _STREAKED_SHARE = 3.2, 0.25  # In dense flow, fewer chance rows of grains are as long as this.
_SMALL_RIDGE_PX = 8.0  # Candidates whose crests are shorter than this are not pieces of a ring or of a large grain.
_LEAST_ANGULAR_PX = 6.0  # The lens rounds a smaller grain to a spot with one summit.
_ROUGH_LENGTH = 1.15  # A natural grain is about this much longer than the disc of its area is wide.
_SLIDING_GAPS = (1, 8)  # In frames: one for fast sand, and one for sand that creeps.
_TAIL_SHARES, _TAIL_SIGMAS = (0.02, 0.002), (2.054, 2.878)  # These shares of a Gaussian lie below so many σ.

SURVEYED = ("method", "history", "polarity", "channel", "grain_size", "noise", "bed", "region")
"""The settings that a survey depends on."""


def survey(cropped: CroppedMovie, settings: DetectSettings) -> tuple[Scene, range, Background]:
    """The scene, in cropped coordinates; and the block that it was measured on, with its background.

    It also tells `cropped` what to paint over, and what to steady its frames by.
    """
    block = cropped.block_of(cropped.overview.busy_frame)
    frames = cropped.sample_frames(block)
    if boxes := find_captions(frames):
        cropped.captions = {box: np.median(frames[0][box[0] : box[2], box[1] : box[3]], axis=(0, 1)) for box in boxes}
        frames = cropped.sample_frames(block)
    polarity, mix = _polarity_and_mix(frames, settings)
    scene = Scene(polarity, mix, settings.noise or 0.0, noise_is_given=settings.noise is not None, covered=tuple(boxes))
    background = fit_background(frames, scene.weights)
    noise = float(np.median(background.noise[::15, ::15]))
    if moves := seems_to_move(frames, scene.weights, background.mean, noise):
        _refuse_sliding_sand(cropped, block, scene)
        cropped.landmarks = Landmarks.if_shaking(
            frames, scene.weights, background.mean, ~scene.unsearched(cropped.shape, block)
        )
    if cropped.landmarks:
        frames = cropped.sample_frames(block)
        background = fit_background(frames, scene.weights)
    unmeasured, (scene, grains) = scene, _measure_grains(scene, background, frames, settings.grain_size)
    small = len(grains) and np.average(grains[:, RIDGE], weights=grains[:, CONTRAST]) < _SMALL_RIDGE_PX
    resolved = None if small else _as_silhouettes(unmeasured, background, frames, settings.grain_size)
    if not resolved and len(grains) and _are_rough(scene, background, frames):
        resolved = _as_silhouettes(unmeasured, background, frames, settings.grain_size, rough=True)
    if resolved:
        scene, grains = _measure_grains(resolved, background, frames, resolved.grain_size)
    if scene.grain_size >= RESOLVED_PX:
        background = fit_background(frames, scene.weights, large_grains=True)
    if len(grains) and not scene.angular:
        scene = replace(
            scene, streaked=bool(np.mean(grains[:, RIDGE] > _STREAK_GRAINS * scene.signal_width) > _STREAKED_SHARE)
        )
    if scene.compressed and not moves:  # A texture that moves fast passes for noise that smoothing does not remove.
        _refuse_sliding_sand(cropped, block, scene)
    bed = None if settings.bed == "none" else _find_bed(cropped, block, scene, background, grains)
    if not isinstance(settings.bed, str):
        given = Bed.of(settings.bed).moved(-cropped.top, -cropped.left)
        bed = given.facing_like(bed) if bed else given.under(grains[:, Y], grains[:, X])
    return replace(scene, bed=bed), block, background


def _find_bed(
    cropped: CroppedMovie, block: range, scene: Scene, background: Background, grains: np.ndarray
) -> Bed | None:
    noise = max(scene.noise, _TRACE_SHARE * float(np.median(grains[:, CONTRAST])) if len(grains) else 0)
    if not (edge := find_edge(background.mean, grains[:, [Y, X]], scene.grain_size, noise)):
        return None
    return follow_edge(
        edge,
        background.mean,
        scene.grain_size,
        np.flatnonzero(~cropped.overview.skips(np.arange(cropped.length))),
        float(np.mean(cropped.sample_of(block))),
        lambda frame, window: grey_of(cropped.frame(int(frame))[window], scene.weights),
    )


def _refuse_sliding_sand(cropped: CroppedMovie, block: range, scene: Scene) -> None:
    sample = cropped.sample_of(block)
    for gap in _SLIDING_GAPS:
        starts = [frame for frame in sample[:: max(len(sample) // 6, 1)] if frame + gap < cropped.length]
        pairs = [[grey_of(cropped.raw_frame(frame + later), scene.weights) for later in (0, gap)] for frame in starts]
        if len(pairs) > 1 and slides(pairs):
            raise InputError(
                "Most of the picture slides as a whole, as packed sand does, or the view of a camera that pans. "
                "Grains are found against a still background: choose a region where they fly apart, "
                "or measure this movie by particle image velocimetry."
            )


def _scattered(frames: Sequence[np.ndarray]) -> np.ndarray:
    """(frames, channels, pixels) on a sparse grid."""
    grid = sparse_grid(frames[0].shape)
    grids = np.concatenate([pixels_at(frame[None], grid) for frame in frames])
    return grids.reshape(*grids.shape[:2], -1)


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


def _are_rough(scene: Scene, background: Background, frames: Sequence[np.ndarray]) -> bool:
    finder, frames = Finder(scene, background, DetectSettings()), [*frames[1::2], *frames[::2]]
    excesses = (grey_of(frame, scene.weights) - background.mean for frame in frames)
    candidates = (finder.find(frame[None])[1][:, [Y, X]] for frame in frames)
    return have_several_summits(excesses, candidates, float(np.median(background.noise[::15, ::15])))


def _as_silhouettes(
    scene: Scene, background: Background, frames: Sequence[np.ndarray], given_size: float | None, rough: bool = False
) -> Scene | None:
    """The scene, if its grains are hollow, flat-topped or large. As summits, they would pass for several small ones."""
    excesses = (grey_of(frame, scene.weights) - background.mean for frame in frames[1::3])
    size, hollow, angular, sharp = survey_silhouettes(excesses, float(np.median(background.noise[::15, ::15])), rough)
    if rough and size:  # Smoothing for its whole length leaves a small one a single summit.
        small = size < _LEAST_ANGULAR_PX
        return replace(scene, grain_size=given_size or size * (_ROUGH_LENGTH if small else 1), angular=not small)
    angular &= min(size, given_size or size) >= _LEAST_ANGULAR_PX
    if hollow or size > 2 * RESOLVED_PX or (sharp and (angular or size >= RESOLVED_PX)):
        return replace(scene, grain_size=given_size or size, angular=angular)
    return None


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
