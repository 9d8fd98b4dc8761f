"""What the detector knows about a recording, measured or given."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from napari_saltation.core.bed import Bed
from napari_saltation.core.compiled import aligned
from napari_saltation.core.imaging import FWHM_PER_SIGMA
from napari_saltation.grains.detection.lighting import MIX_STEPS

# Smoothing by a grain's whole width would blur neighbours into one. Under a pixel, it would remove little noise.
_SMOOTHING_GRAINS, _LEAST_SMOOTHING_PX = 0.25, 0.9
_SILHOUETTE_SMOOTHING_GRAINS = 0.05  # More would fill the notches between grains that touch.
_RIM_UNDER_BED_GRAINS = 1.5  # This much of the bed is still searched, so that a grain on it is measured whole.
_COMPRESSED_NOISE_EXCESS = 1.25  # Raw footage stays below this, since its pixels' noise is independent.
_EDGE_NOISE_FACTOR = 1.3  # Smoothing mirrors the frame at its edges, and so averages fewer different pixels there.


@dataclass(frozen=True)
class Scene:
    polarity: str
    mix: tuple[float, ...]
    """The share of each channel in the grey image."""
    noise: float
    """The standard deviation of a typical background pixel, in grey levels."""
    noise_is_given: bool = False
    least_noise: float = 0.0
    """The least noise of the signal. It stands in where the camera clipped the background to a noiseless black."""
    noise_excess: float = 1.0
    """How much more noise survives smoothing than if pixels were independent, as after compression."""
    grain_size: float = 3.0
    thickness: float = 0.0
    """The thickness of a typical grain in the signal, in pixels. Dust is thinner."""
    streaked: bool = False
    """Whether the exposure draws many grains out into long streaks."""
    angular: bool = False
    """Whether the grains are resolved and not round, so that they are found by their silhouettes."""
    bed: Bed | None = None
    covered: tuple[tuple[int, int, int, int], ...] = ()
    """The boxes of burnt-in captions: top, left, bottom and right."""

    @cached_property
    def weights(self) -> np.ndarray:
        """The mix, with the sign that makes grains bright."""
        parts = np.diff(np.round(MIX_STEPS * np.cumsum([0, *self.mix])))
        return (parts / MIX_STEPS).astype(np.float32) * np.float32(-1 if self.polarity == "dark" else 1)

    @property
    def channel(self) -> str:
        if len(self.mix) == 1:
            return "grey"
        shares = zip(self.mix, ("red", "green", "blue"), strict=True)
        return " + ".join(f"{share:.0%} {name}" for share, name in sorted(shares, reverse=True) if share > 0.005)

    @property
    def compressed(self) -> bool:
        return self.noise_excess > _COMPRESSED_NOISE_EXCESS

    @property
    def smoothing(self) -> float:
        """The σ of the Gaussian that smooths the signal, in pixels."""
        share = _SILHOUETTE_SMOOTHING_GRAINS if self.angular else _SMOOTHING_GRAINS
        return max(_LEAST_SMOOTHING_PX, share * self.grain_size)

    @cached_property
    def signal_width(self) -> float:
        """A grain's width once smoothed."""
        return float(np.hypot(self.grain_size, FWHM_PER_SIGMA * self.smoothing))

    def unsmoothed(self, width: Any) -> Any:
        """The width in the image of what is this wide in the signal, and at least a pixel."""
        return np.sqrt(np.maximum(width**2 - (FWHM_PER_SIGMA * self.smoothing) ** 2, 1))

    def signal_noise(self, pixel_noise: np.ndarray) -> np.ndarray:
        """The noise of the smoothed signal, from that of the pixels."""
        surviving = self.noise_excess / (2 * np.sqrt(np.pi) * self.smoothing)
        noise = aligned(pixel_noise.shape)
        if self.noise_is_given:
            noise[:] = surviving * self.noise
        else:
            np.maximum(np.float32(surviving) * pixel_noise, self.least_noise, out=noise)
        rim = round(self.smoothing)
        for edge in (noise[:rim], noise[-rim:], noise[:, :rim], noise[:, -rim:]):
            edge *= _EDGE_NOISE_FACTOR
        return noise

    def unsearched(self, shape: tuple[int, ...], frames: range) -> np.ndarray:
        """Which pixels are under a caption, or deep in the bed all through these frames."""
        hidden = np.zeros(shape, bool)
        if self.bed:
            # Height is linear across the bed, so its values on one side of the picture say all.
            (y, x), (up_y, up_x) = np.ogrid[: shape[0], : shape[1]], self.bed.surface[:2]
            rise, y, x = (up_y * y, 0 * y[0], x) if self.bed.axis else (up_x * x, y, 0 * x[:, 0])
            heights = [self.bed.height(y, x, frame) for frame in np.linspace(frames[0], frames[-1], 3)]
            hidden = rise < -_RIM_UNDER_BED_GRAINS * self.signal_width - np.max(heights, axis=0)
        for top, left, bottom, right in self.covered:
            hidden[top:bottom, left:right] = True
        return hidden

    def summary(self) -> dict[str, Any]:
        names = ("polarity", "channel", "grain_size", "noise")
        return {name: getattr(self, name) for name in names}
