"""Film the grains of `tunnel`: they tumble, the camera shakes and prints on the picture, and a ruler is held in."""

import cv2
import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter, gaussian_filter1d
from tunnel import Tunnel, blow, true_numbers

from napari_saltation.samples.sand import draw_streak

BLUR_PX = 0.85
CLEAR_PEAK, FAINT_PEAK = 25, 2  # In grey levels, against a noise of about 2.6.
CLEAR_PX = 3  # from the bed and the picture's edges
SHAKE_HZ = np.array([[61, 43], [137, 97]])  # Two waves, each in y and x.
SHAKE_SHARES = np.array([[0.8, 0.5], [0.3, 0.3]])


def _spots(scene: Tunnel, rng: np.random.Generator, points: pd.DataFrame) -> pd.DataFrame:
    """How each point shows. A tumbling grain twinkles, and its light circles its centre."""
    spin_hz, phase = rng.uniform((100, 0), (500, 1), (points.track_id.max() + 1, 2))[points.track_id].T
    turn = 2 * np.pi * (phase + spin_hz * points.flying * points.frame / scene.fps)
    twinkle = np.exp((0.6 if scene.tumble_px else 0.15) * np.sin(2 * turn + 1))
    smear = scene.exposure / scene.fps / scene.pixel_m
    return pd.DataFrame(
        {
            "y": points.y + scene.tumble_px * np.sin(turn),
            "x": points.x + scene.tumble_px * np.cos(turn),
            "dy": -points.w * smear,
            "dx": points.u * smear,
            "peak": scene.brightness * points.albedo * points.lit * twinkle,
            "sigma": np.hypot(BLUR_PX, 0.38 * points.diameter / scene.pixel_m),
        }
    )


def _painted(scene: Tunnel, spots: pd.DataFrame) -> np.ndarray:
    light = np.zeros(scene.shape)
    for spot in spots[spots.peak > 0.1].itertuples(index=False):
        draw_streak(light, *spot)
    return light


def _air(scene: Tunnel, spots: pd.DataFrame, glow: np.ndarray) -> np.ndarray:
    """Grains shine in a sheet of light. A glass bead shades a backlight, and focuses it in its middle."""
    if not scene.glass:
        return glow + _painted(scene, spots)
    middles = _painted(scene, spots.assign(peak=190.0, sigma=spots.sigma / 3))
    return 15 + 185 * np.exp(-((_painted(scene, spots) / 45) ** 2)) + middles


def _ruler(scene: Tunnel) -> np.ndarray:
    y, x = np.indices(scene.shape)
    ticks = (x % 11 < 2) & (abs(y - 80) < 20)
    return np.where(abs(y - 130) < 70, 200.0, 14.0) * ~ticks


def _shake(scene: Tunnel, rng: np.random.Generator) -> np.ndarray:
    """The picture's shift in y and x in each frame."""
    time = np.arange(scene.frames)[:, None, None] / scene.fps
    return scene.shake_px * (SHAKE_SHARES * np.sin(2 * np.pi * (SHAKE_HZ * time + rng.random((2, 2))))).sum(axis=1)


def _film(scene: Tunnel, rng: np.random.Generator, spots: pd.DataFrame, shake: np.ndarray) -> np.ndarray:
    """`spots` is indexed by frame."""
    height, width = scene.shape
    sand = np.exp(1.8 * gaussian_filter(rng.normal(0, 1, scene.shape), 1.2)) * (24 if scene.glass else 95)
    # The bed's own grains lie a radius below where the centres of the others turn.
    rough = gaussian_filter1d(rng.normal(0, 1.2, width), 1.5) + 0.5 * scene.diameter_m / scene.pixel_m
    glow = 14 * (1 + 0.6 * gaussian_filter1d(rng.normal(0, 1, width), 6))
    movie = np.empty((scene.frames, height, width), np.uint8)
    for frame, (down, across) in enumerate(shake):
        buried = np.clip(np.arange(height)[:, None] - scene.bed_row(np.arange(width), frame) - rough + 0.5, 0, 1)
        light = _air(scene, spots.loc[frame:frame], glow) * (1 - buried) + sand * buried
        light = cv2.warpAffine(
            (_ruler(scene) if frame < scene.ruler_frames else light).astype(np.float32),
            np.array([[1, 0, across], [0, 1, down]]),
            (width, height),
            flags=cv2.INTER_CUBIC,
            borderMode=cv2.BORDER_REPLICATE,
        ).clip(0)
        noise = np.sqrt(4 + 0.2 * light) * rng.standard_normal(scene.shape, np.float32)
        movie[frame] = np.clip(light + noise + 0.5, 0, 255)
        if scene.caption_px:
            movie[frame, : scene.caption_px] = 0
            clock = f"T+{1e3 * frame / scene.fps:08.3f} ms  Img {frame:06d}  Cam 1"
            cv2.putText(movie[frame], clock, (4, scene.caption_px - 4), cv2.FONT_HERSHEY_PLAIN, 1, 240)
    return movie


def simulate(scene: Tunnel, seed: int) -> tuple[np.ndarray, pd.DataFrame, dict[str, float]]:
    """The 8-bit grey movie, each grain's track_id, frame, y and x in it, and the true numbers.

    A grain that is not `clear`, since it creeps, is faint or is by the bed or an edge, may be found or missed freely.
    """
    rng = np.random.default_rng(seed)
    flights, points = blow(scene, rng)
    spots, shake = _spots(scene, rng, points), _shake(scene, rng)
    movie = _film(scene, rng, spots.set_axis(points.frame), shake)
    aloft = points.flying & (points.y < scene.bed_row(points.x, points.frame) - CLEAR_PX)
    truth = points.assign(y=points.y + shake[points.frame, 0], x=points.x + shake[points.frame, 1])
    inside = (truth.y > scene.caption_px + CLEAR_PX) & truth.x.between(CLEAR_PX, scene.shape[1] - 1 - CLEAR_PX)
    truth["clear"] = aloft & inside & (truth.frame >= scene.ruler_frames) & (spots.peak > CLEAR_PEAK)
    return movie, truth[spots.peak > FAINT_PEAK].reset_index(drop=True), true_numbers(scene, flights, points)
