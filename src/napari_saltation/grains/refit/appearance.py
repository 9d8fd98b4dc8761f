"""Learn from the grains that fly alone what a grain looks like, and how steadily it moves and shines."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import median_abs_deviation

from napari_saltation.core.imaging import FWHM_PER_SIGMA
from napari_saltation.grains.refit.groups import explain
from napari_saltation.grains.refit.pixels import Picture, Pixels
from napari_saltation.grains.refit.spots import FLUX, SIGMA, Spots, blank_canvas

_FRAMES, _FEWEST_GRAINS, _MOST_GRAINS_A_FRAME = 6, 20, 60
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


def learn_appearance(seeds: pd.DataFrame, pixels: Pixels) -> Appearance | None:
    """None if too few grains fly alone, or if a smeared Gaussian does not describe them, as with fibres."""
    alone = seeds[seeds["alone"] & seeds["linked"]]
    frames = np.unique(alone["frame"])
    frames = frames[:: len(frames) // _FRAMES + 1].tolist()
    samples = [
        rows.iloc[:: len(rows) // _MOST_GRAINS_A_FRAME + 1] for rows in (alone[alone["frame"] == t] for t in frames)
    ]
    if sum(map(len, samples)) < _FEWEST_GRAINS:
        return None
    sigma, speed = pixels.spot_width / FWHM_PER_SIGMA, np.hypot(seeds["vy"], seeds["vx"])[seeds["linked"]]
    widest = int(12 * sigma + speed.quantile(0.999)) + 2
    pictures, sample = list(pixels.pictures(frames)), pd.concat(samples)
    samples = [rows.assign(peak=pixels.spot_peak * rows["contrast"]) for rows in samples]

    def fitted(exposure: float) -> np.ndarray:
        return np.vstack([_fit_alone(*each, sigma, exposure, widest) for each in zip(samples, pictures, strict=True)])

    # The misfit is smooth in the exposure, so a parabola through the best three gives it closely.
    misfits = [np.log(fitted(exposure)[:, 2] + 1e-30).mean() for exposure in _EXPOSURES]
    near = slice(best := int(np.clip(np.argmin(misfits) - 1, 0, len(misfits) - 3)), best + 3)
    finer = np.linspace(_EXPOSURES[best], _EXPOSURES[best + 2], 21)
    exposure = float(finer[np.polyval(np.polyfit(_EXPOSURES[near], misfits[near], 2), finer).argmin()])
    flux, sigmas, left, noise, light, light2 = fitted(exposure).T
    bright = flux >= np.median(flux)
    if not np.median(((left - noise) / light2)[bright]) < _WORST_MISFIT**2:
        return None
    gain = np.quantile((np.maximum(left - noise, _LEAST_MISFIT**2 * light2) / light)[bright], _MISFIT_QUANTILE)
    sigma, typical = float(np.median(sigmas)), float(np.median(flux))
    jitter_var, swerve_var = _unsteadiness(seeds)
    shine = np.log(alone["contrast"])
    return Appearance(
        sigma=sigma,
        sigma_spread=max(_spread(sigmas), _LEAST_SIGMA_SPREAD * sigma),
        flux=typical,
        flux_spread=max(1.5 * _spread(flux), _LEAST_FLUX_SPREAD * typical),
        flux_per_contrast=float(np.median(flux / sample["contrast"])),
        exposure=exposure,
        gain=float(gain),
        twinkle=max(_spread(shine - shine.groupby(alone["track_id"]).transform("mean")), _LEAST_TWINKLE),
        jitter_var=max(jitter_var, (_LEAST_JITTER_SIGMAS * sigma) ** 2),
        swerve_var=max(swerve_var, (_LEAST_SWERVE_SIGMAS * sigma) ** 2),
        speed=max(float(speed.median()), _LEAST_SWERVE_SIGMAS * sigma),
        widest=widest,
    )


def _spread(values: np.ndarray) -> float:
    return float(median_abs_deviation(values, axis=None, scale="normal")) if len(values) else 0.0


def _fit_alone(grains: pd.DataFrame, picture: Picture, sigma: float, exposure: float, widest: int) -> np.ndarray:
    """For each grain: its flux and σ, then the sums over its middle of residual², noise², light and light²."""
    place, count = grains[["y", "x"]].to_numpy(), len(grains)
    flux = grains["peak"].to_numpy(float) * 2 * np.pi * sigma**2
    prior = np.ascontiguousarray(np.column_stack([place, flux, np.full(count, sigma)]))
    prior_var = np.ascontiguousarray(np.column_stack([np.full((count, 2), sigma), 3 * flux, prior[:, SIGMA]]) ** 2)
    smear = np.ascontiguousarray(grains[["vy", "vx"]].to_numpy() * exposure)
    spots = Spots(prior.copy(), prior, prior_var, prior_var.copy(), smear)
    canvas = blank_canvas(picture.light.copy(), picture.weight(0), widest)
    explain(spots, count, np.empty((0, 2), np.int64), np.zeros(count, bool), np.ones(count, bool), canvas)
    steps = np.arange(-round(2 * sigma), round(2 * sigma) + 1)
    y, x = (np.clip(place[:, [axis]].round().astype(int) + steps, 0, picture.light.shape[axis] - 1) for axis in (0, 1))
    middle = y[:, :, None], x[:, None, :]
    light, tiny = np.maximum(picture.light[middle], 0).astype(float), np.finfo(np.float32).tiny
    parts = canvas.residual[middle].astype(float) ** 2, picture.noise_var[middle], light, light**2
    sums = [np.where(canvas.weight[middle] > 0, part, 0).sum(axis=(1, 2)) + tiny for part in parts]
    return np.column_stack([spots.value[:, FLUX], spots.value[:, SIGMA], *sums])


def _unsteadiness(seeds: pd.DataFrame) -> tuple[float, float]:
    """The jitter and the process noise. Second differences over a lag L have a variance of 6 r + ⅔ q L³."""
    place, track, frame = (
        seeds[["steady_y", "steady_x"]].to_numpy(),
        seeds["track_id"].to_numpy(),
        seeds["frame"].to_numpy(),
    )
    alone, variances = seeds["alone"].to_numpy(), []
    for lag in (1, _LONG_LAG):
        before, middle, after = slice(-2 * lag), slice(lag, -lag), slice(2 * lag, None)
        usable = (track[before] == track[after]) & (frame[after] - frame[before] == 2 * lag)
        usable &= alone[before] & alone[middle] & alone[after]
        variances.append(_spread((place[before] - 2 * place[middle] + place[after])[usable]) ** 2)
    return variances[0] / 6, 1.5 * (variances[1] - variances[0]) / _LONG_LAG**3
