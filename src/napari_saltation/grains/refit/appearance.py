"""Learn from the grains that fly alone what a grain looks like, and how steadily it moves and shines."""

from typing import Any, NamedTuple

import numpy as np

from napari_saltation.core.compiled import inner
from napari_saltation.core.imaging import FWHM_PER_SIGMA
from napari_saltation.core.robust import robust_spread
from napari_saltation.grains.linking.rough import RoughLinks
from napari_saltation.grains.refit.groups import explain
from napari_saltation.grains.refit.neighbours import has_neighbour
from napari_saltation.grains.refit.pixels import Pixels, develop_boxes
from napari_saltation.grains.refit.spots import FLUX, SIGMA, Spots, blank_canvas

# How much is sampled. More costs time, and changes no trajectory.
_FRAMES, _GRAINS, _PROBES = (4, 16), 60, 600
_EVEN_STREAK = 20.0  # A streak of length L widens a spot as a variance of L²/12 does, and the detector smooths it too.
_EXPOSURES = np.linspace(0, 1, 6)  # These shares of the frame interval are tried.
_MISFIT_QUANTILE = 0.75  # The worst fits are left out, since some of them are two grains.
_WORST_MISFIT = 0.2  # If spots miss the grains' light by more than this share, they cannot tell one grain from two.
_LEAST_MISFIT = 0.02  # The spot's cut-off rim alone leaves about this share.
_LEAST_SIGMA_SPREAD, _LEAST_FLUX_SPREAD, _LEAST_TWINKLE = 0.05, 0.3, 0.15  # As shares of the typical value.
_LONG_LAG = 4  # Over this many frames a change of course outweighs the jitter of a position.
_LEAST_JITTER_SIGMAS, _LEAST_SWERVE_SIGMAS = 0.04, 0.04


class Appearance(NamedTuple):
    sigma: float
    sigma_spread: float
    flux: float
    flux_spread: float
    flux_per_contrast: float
    exposure: float
    """The share of the frame interval over which a grain is smeared."""
    gain: float
    """What each unit of light adds to a pixel's variance: shot noise, and all in which a grain differs from a spot."""
    twinkle: float
    """The standard deviation of a grain's flux from frame to frame, as a share of its mean."""
    jitter_var: float
    """The variance of the centre of a grain's light about its path, in px²."""
    swerve_var: float
    """The process noise of a grain of typical speed, in (px/frame)² a frame."""
    speed: float
    widest: int
    """The side of the largest box that a spot needs."""


class Detections(NamedTuple):
    """Those of one block, in order of frame."""

    frame: np.ndarray
    place: np.ndarray
    """(N, 2) in the steadied picture."""
    shake: np.ndarray
    contrast: np.ndarray
    links: RoughLinks


def lone_grains(found: Detections, clearance: float) -> np.ndarray:
    """Some rows to learn from, in a few frames. They are linked, and have no neighbour within `clearance`."""
    linked = np.flatnonzero(np.isfinite(found.links.velocity[:, 0]))
    probed = linked[:: (stride := len(linked) // _PROBES + 1)]
    frames = found.frame[probed[~has_neighbour(found.frame, found.place, probed, clearance)]]
    if not len(frames):
        return probed[:0]
    wanted = int(np.clip(_GRAINS * (frames[-1] - frames[0] + 1) // (stride * len(frames)), *_FRAMES))
    rows = linked[np.isin(found.frame[linked], frames[np.linspace(0, len(frames) - 1, wanted).astype(int)])]
    rows = rows[~has_neighbour(found.frame, found.place, rows, clearance)]
    return rows[:: len(rows) // _GRAINS or 1]


@inner
def smeared(sigma: float, smear_y: Any, smear_x: Any) -> Any:
    """How many times more light a moving grain has than one at rest with the same contrast."""
    return np.sqrt(1 + (smear_y**2 + smear_x**2) / (_EVEN_STREAK * sigma**2))


def learn_appearance(found: Detections, rows: np.ndarray, pixels: Pixels, clearance: float) -> Appearance | None:
    """From these lone grains. None if a smeared Gaussian does not describe them, as with fibres."""
    velocity = found.links.velocity
    linked = np.flatnonzero(np.isfinite(velocity[:, 0]))
    probed = linked[:: len(linked) // _PROBES + 1]
    sigma = pixels.spot_width / FWHM_PER_SIGMA
    speed, fastest = np.quantile(np.hypot(*velocity[probed].T), [0.5, 0.999])
    widest = int(12 * sigma + fastest) + 2
    side = min(int(8 * sigma + np.abs(velocity[rows]).max()) + 2, widest)
    patches = _cut_out(pixels, found.frame[rows], found.place[rows] + found.shake[rows] - pixels.corner, side)
    flux = pixels.spot_peak * found.contrast[rows] * 2 * np.pi * sigma**2

    def fitted(exposure: float) -> np.ndarray:
        return _fit_alone(patches, flux, sigma, velocity[rows] * exposure)

    # The misfit is smooth in the exposure, so a parabola through the best three gives it closely.
    misfits = [np.log(fitted(exposure)[2] + 1e-30).mean() for exposure in _EXPOSURES]
    near = slice(best := int(np.clip(np.argmin(misfits) - 1, 0, len(misfits) - 3)), best + 3)
    finer = np.linspace(_EXPOSURES[best], _EXPOSURES[best + 2], 21)
    exposure = float(finer[np.polyval(np.polyfit(_EXPOSURES[near], misfits[near], 2), finer).argmin()])
    flux, sigmas, left, noise, light, light2 = fitted(exposure)
    bright = flux >= (typical := float(np.median(flux)))
    if not np.median(((left - noise) / light2)[bright]) < _WORST_MISFIT**2:
        return None
    gain = np.quantile((np.maximum(left - noise, _LEAST_MISFIT**2 * light2) / light)[bright], _MISFIT_QUANTILE)
    sigma = float(np.median(sigmas))
    per_contrast = flux / found.contrast[rows] / smeared(sigma, *(velocity[rows] * exposure).T)
    jitter_var, swerve_var, twinkle = _unsteadiness(found, probed, clearance)
    return Appearance(
        sigma=sigma,
        sigma_spread=max(_spread(sigmas), _LEAST_SIGMA_SPREAD * sigma),
        flux=typical,
        flux_spread=max(1.5 * _spread(flux), _LEAST_FLUX_SPREAD * typical),
        flux_per_contrast=float(np.median(per_contrast)),
        exposure=exposure,
        gain=float(gain),
        twinkle=max(twinkle, _LEAST_TWINKLE),
        jitter_var=max(jitter_var, (_LEAST_JITTER_SIGMAS * sigma) ** 2),
        swerve_var=max(swerve_var, (_LEAST_SWERVE_SIGMAS * sigma) ** 2),
        speed=max(float(speed), _LEAST_SWERVE_SIGMAS * sigma),
        widest=widest,
    )


def _spread(values: np.ndarray) -> float:
    """The standard deviation, from the median absolute deviation."""
    return float(robust_spread(np.ravel(values) - np.median(values))) if len(values) else 0.0


class _Patches(NamedTuple):
    """Squares of pixels round some grains, stacked into one tall picture."""

    light: np.ndarray
    weight: np.ndarray
    place: np.ndarray


def _cut_out(pixels: Pixels, frame: np.ndarray, place: np.ndarray, side: int) -> _Patches:
    shape, corner = pixels.in_air.shape, place.round().astype(np.int64) - side // 2
    boxes = np.clip(np.hstack([corner, corner + side]), 0, (*shape, *shape))
    canvas = blank_canvas(np.zeros(shape, np.float32), np.zeros(shape, np.float32), side)
    y, x = corner[:, :1, None] + np.arange(side)[:, None], corner[:, 1:, None] + np.arange(side)
    at, inside = y * shape[1] + x, (y >= 0) & (y < shape[0]) & (x >= 0) & (x < shape[1])
    light, weight = np.empty((2, *at.shape), np.float32)
    for film in pixels.sample:
        own = frame == film.first
        develop_boxes(film, boxes[own], canvas)
        light[own], weight[own] = (image.take(at[own], mode="clip") for image in (canvas.residual, canvas.weight))
        canvas.weight.fill(0)
    place = place - corner + np.outer(np.arange(len(place)), (side, 0))
    return _Patches(light.reshape(-1, side), (weight * inside).reshape(-1, side), place)


def _fit_alone(patches: _Patches, flux: np.ndarray, sigma: float, smear: np.ndarray) -> np.ndarray:
    """Rows of the grains' flux and σ, then of the sums over their middles of residual², noise², light and light²."""
    count, side = len(flux), patches.light.shape[1]
    prior = np.ascontiguousarray(np.column_stack([patches.place, flux, np.full(count, sigma)]))
    prior_var = np.ascontiguousarray(np.column_stack([np.full((count, 2), sigma), 3 * flux, prior[:, SIGMA]]) ** 2)
    spots = Spots(prior.copy(), prior, prior_var, prior_var.copy(), np.ascontiguousarray(smear))
    canvas = blank_canvas(patches.light.copy(), patches.weight, side)
    explain(spots, count, count, np.empty((0, 2), np.int64), np.zeros(count, bool), np.ones(count, bool), canvas)
    middle = slice(side // 2 - round(2 * sigma), side // 2 + round(2 * sigma) + 1)
    light, weight, residual = (
        image.reshape(count, side, side)[:, middle, middle].reshape(count, -1).astype(float)
        for image in (patches.light, patches.weight, canvas.residual)
    )
    light, counts = np.maximum(light, 0), weight > 0
    parts = residual**2, 1 / np.where(counts, weight, 1), light, light**2
    sums = [(counts * part).sum(axis=1) + np.finfo(np.float32).tiny for part in parts]
    return np.array([spots.value[:, FLUX], spots.value[:, SIGMA], *sums])


def _unsteadiness(found: Detections, last: np.ndarray, clearance: float) -> tuple[float, float, float]:
    """The jitter, the process noise and the twinkle, from the stretches of track that end in these rows.

    Second differences over a lag L have a variance of 6 r + ⅔ q L³.
    """
    earlier = [last]
    for _ in range(2 * _LONG_LAG):
        earlier.append(np.where(earlier[-1] < 0, -1, found.links.before[earlier[-1]]))
    threes = np.array([[earlier[0], earlier[lag], earlier[2 * lag]] for lag in (1, _LONG_LAG)])
    asked, is_alone = np.sort(threes[threes >= 0]), np.zeros(len(found.frame) + 1, bool)
    is_alone[asked] = ~has_neighbour(found.frame, found.place, asked, clearance)
    variances, changes = [], []
    for lag, rows in zip((1, _LONG_LAG), threes, strict=True):
        rows = rows[:, is_alone[rows].all(axis=0) & (found.frame[rows[0]] - found.frame[rows[2]] == 2 * lag)]
        after, middle, before = found.place[rows]
        variances.append(_spread(before - 2 * middle + after) ** 2)
        changes.append(np.log(found.contrast[rows[0]] / found.contrast[rows[1]]))
    twinkle = _spread(np.concatenate(changes)) / 2**0.5
    return variances[0] / 6, 1.5 * (variances[1] - variances[0]) / _LONG_LAG**3, twinkle
