"""Simulated saltation with what a real wind tunnel adds, and the true numbers of a paper.

`napari_saltation.samples.sand` flies tidy hops over a flat bed. Here impacts splash, the bed may be rippled and
sinking, and grains creep. `tunnel_camera` films them. Each effect is off by default.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter1d

from napari_saltation.core.motion import LOWEST_HOP
from napari_saltation.samples.sand import LONGEST_HOP_S, acceleration, wind_speed

DENSITY = 2650.0
ROUGHNESS_M = 1e-3
UPWIND_M, EARLIER_S = 0.3, 0.5  # Grains also lift off this far upwind of the view, and this long before the movie.
MARGIN_M = 2e-3  # A grain this far outside the view may still shine or splash into it.
LONGEST_STEP_S = 1 / 6000
TRIAL_GRAINS = 4000


@dataclass(frozen=True)
class Tunnel:
    """One experiment."""

    grains_per_frame: float = 110
    frames: int = 600
    shape: tuple[int, int] = (300, 640)
    pixel_m: float = 90e-6
    fps: float = 3000.0
    exposure: float = 0.3  # share of the frame interval
    friction_velocity: float = 0.5
    diameter_m: float = 220e-6
    brightness: float = 150.0
    sheet_m: float = 1e-3  # full width at half brightness
    gaussian_sheet: bool = False  # and grains cross it; otherwise its edges are sharp
    tumble_px: float = 0.0  # how far a spinning grain's light strays from its centre
    ripple_px: float = 0.0  # of a crest above the mean bed
    erosion_px: float = 0.0  # over the whole movie
    rollers: int = 0  # grains that creep, stop and start on the bed
    shake_px: float = 0.0
    caption_px: int = 0  # the top rows, which have a clock burnt into them
    ruler_frames: int = 0  # the first frames, which show a ruler and no sand
    glass: bool = False  # backlit beads, dark with a bright middle

    @property
    def width_m(self) -> float:
        return self.shape[1] * self.pixel_m

    @property
    def duration_s(self) -> float:
        return self.frames / self.fps

    @property
    def depth_m(self) -> float:
        """Of the slab of air whose grains are simulated."""
        return self.sheet_m * (5 if self.gaussian_sheet else 1)

    @property
    def mean_bed_row(self) -> float:
        return self.shape[0] - 30.5

    def surface(self, along: np.ndarray, time: np.ndarray) -> np.ndarray:
        """The height in metres at which grain centres turn. Ripples are steeper on their lee side."""
        phase = 2 * np.pi * along / (0.45 * self.width_m)
        ripple = 0.92 * self.ripple_px * (np.sin(phase) - 0.2 * np.sin(2 * phase))
        return self.pixel_m * (ripple - self.erosion_px * np.clip(time / self.duration_s, 0, 1))

    def bed_row(self, x: np.ndarray, frame: np.ndarray | int) -> np.ndarray:
        """The same surface, in the picture of a steady camera."""
        return self.mean_bed_row - self.surface((x + 0.5) * self.pixel_m, frame / self.fps) / self.pixel_m


def _fly(scene: Tunnel, flights: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The flights with their impacts and heights, and their points in the frames that show them."""
    substeps = int(np.ceil(1 / scene.fps / LONGEST_STEP_S))
    dt = 1 / scene.fps / substeps
    speed, angle = flights.liftoff_speed.to_numpy(), np.radians(flights.liftoff_angle.to_numpy())
    diameter, tick = flights.diameter.to_numpy(), np.round(flights.liftoff_time.to_numpy() / dt).astype(int)
    along = flights.liftoff_at.to_numpy(copy=True)
    up, u, w = scene.surface(along, tick * dt), speed * np.cos(angle), speed * np.sin(angle)
    start, top, aloft, rows = up.copy(), up.copy(), np.arange(len(flights)), []
    for _ in range(int(LONGEST_HOP_S / dt)):
        wind = wind_speed(up[aloft], scene.friction_velocity, ROUGHNESS_M)
        forward, upward = acceleration(wind, u[aloft], w[aloft], diameter[aloft])
        u[aloft] += dt * forward
        w[aloft] += dt * upward
        along[aloft] += dt * u[aloft]
        up[aloft] += dt * w[aloft]
        tick[aloft] += 1
        top[aloft] = np.maximum(top[aloft], up[aloft])
        aloft = aloft[up[aloft] > scene.surface(along[aloft], tick[aloft] * dt)]
        exposed = (tick[aloft] % substeps == 0) & (tick[aloft] >= 0) & (tick[aloft] < scene.frames * substeps)
        seen = aloft[exposed & (along[aloft] > -MARGIN_M) & (along[aloft] < scene.width_m + MARGIN_M)]
        y, x = scene.mean_bed_row - up[seen] / scene.pixel_m, along[seen] / scene.pixel_m - 0.5
        rows.append(np.column_stack([flights.index[seen], tick[seen] // substeps, y, x, u[seen], w[seen]]))
        if not len(aloft):
            break
    flights = flights.assign(
        impact_at=along,
        impact_time=tick * dt,
        impact_speed=np.hypot(u, w),
        impact_angle=np.degrees(np.arctan2(-w, u)),
        height=top - start,
    )
    points = pd.DataFrame(np.concatenate(rows), columns=["track_id", "frame", "y", "x", "u", "w"])
    return flights, points.astype({"track_id": int, "frame": int})


def _new_grains(scene: Tunnel, rng: np.random.Generator, count: int) -> dict[str, np.ndarray]:
    return {"diameter": scene.diameter_m * rng.uniform(0.9, 1.1, count), "albedo": rng.lognormal(0, 0.22, count)}


def _splash(scene: Tunnel, rng: np.random.Generator, impacts: pd.DataFrame) -> pd.DataFrame:
    """The rebounds and ejecta of these impacts. Faster impacts rebound more often, and eject more."""
    start = impacts.assign(
        parent=impacts.index,
        liftoff_at=impacts.impact_at,
        liftoff_time=impacts.impact_time,
        side=impacts.side + impacts.sideways * (impacts.impact_time - impacts.liftoff_time),
    )
    bounced = start[rng.random(len(start)) < 0.85 * -np.expm1(-start.impact_speed / 0.7)]
    bounced = bounced.assign(
        origin="rebound",
        liftoff_speed=bounced.impact_speed * rng.normal(0.55, 0.12, len(bounced)).clip(0.25, 0.9),
        liftoff_angle=rng.gamma(4.0, 8.0, len(bounced)).clip(10, 150),
    )
    ejected = start.loc[start.index.repeat(rng.poisson(1.1 * np.maximum(start.impact_speed - 0.8, 0)))]
    count = len(ejected)
    ejected = ejected.assign(
        origin="ejected",
        liftoff_at=ejected.liftoff_at + scene.diameter_m * rng.normal(1, 1.2, count),
        liftoff_speed=np.minimum(0.14 + rng.exponential(0.14, count), 0.1 + 0.15 * ejected.impact_speed),
        liftoff_angle=rng.gamma(6.0, 10.0, count).clip(25, 150),
        **_new_grains(scene, rng, count),
    )
    return pd.concat([bounced, ejected])


def _saltate(scene: Tunnel, rng: np.random.Generator, count: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Lift `count` grains by the wind, and follow their splashes until these die out."""
    flights = pd.DataFrame(
        {
            "origin": "wind",
            "parent": -1,
            "liftoff_at": rng.uniform(-UPWIND_M, scene.width_m + MARGIN_M, count),
            "liftoff_time": rng.uniform(-EARLIER_S, scene.duration_s, count),
            "liftoff_speed": rng.lognormal(np.log(0.5), 0.45, count),
            "liftoff_angle": rng.gamma(4.0, 11.0, count).clip(12, 150),
            "side": rng.uniform(-scene.depth_m / 2, scene.depth_m / 2, count),
            "sideways": rng.normal(0, 0.04 * scene.gaussian_sheet, count),
            **_new_grains(scene, rng, count),
        }
    )
    flown, filmed = [], []
    while len(flights):
        flights, points = _fly(scene, flights.set_axis(sum(map(len, flown)) + np.arange(len(flights))))
        flown.append(flights)
        filmed.append(points)
        may_show = (flights.impact_time < scene.duration_s) & (flights.impact_at < scene.width_m + MARGIN_M)
        flights = _splash(scene, rng, flights[may_show])
    flights, points = pd.concat(flown), pd.concat(filmed, ignore_index=True)
    own = flights.loc[points.track_id].reset_index(drop=True)
    side = own.side + own.sideways * (points.frame / scene.fps - own.liftoff_time)
    side = (side + scene.depth_m / 2) % scene.depth_m - scene.depth_m / 2  # What leaves the slab comes back opposite.
    lit = np.exp2(-((2 * side / scene.sheet_m) ** 2)) if scene.gaussian_sheet else 1.0
    return flights, points.assign(diameter=own.diameter, albedo=own.albedo, lit=lit)


def _creep(scene: Tunnel, rng: np.random.Generator, first_id: int) -> pd.DataFrame:
    """The points of grains that roll over the bed's own grains, in fits and starts."""
    frame, roller = np.indices((scene.frames, scene.rollers)).reshape(2, -1)
    rolling = gaussian_filter1d(rng.normal(0, 1, (scene.frames, scene.rollers)), 0.02 * scene.fps, axis=0) > 0
    u = rolling * rng.uniform(0.03, 0.15, scene.rollers)
    along = rng.uniform(0, scene.width_m, scene.rollers) + u.cumsum(axis=0) / scene.fps
    along = along.ravel() % scene.width_m
    x = along / scene.pixel_m - 0.5
    lift = scene.diameter_m * (0.4 + 0.5 * np.abs(np.sin(np.pi * along / (2 * scene.diameter_m))))
    y = scene.bed_row(x, frame) - lift / scene.pixel_m
    points = pd.DataFrame({"track_id": first_id + roller, "frame": frame, "y": y, "x": x, "u": u.ravel()})
    return points.assign(w=0.0, diameter=scene.diameter_m, albedo=1.0, lit=1.0)


def blow(scene: Tunnel, rng: np.random.Generator) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A row for each flight, by its track_id, and one for each grain in each frame.

    The points have y and x in pixels, the velocity as u and w in m/s, and the share of the sheet's light as `lit`.
    """
    trial = _saltate(scene, rng, TRIAL_GRAINS)[1]
    shown_per_grain = ((trial.lit > 0.5) & (trial.y > 0)).sum() / scene.frames / TRIAL_GRAINS
    flights, points = _saltate(scene, rng, round(scene.grains_per_frame / shown_per_grain))
    points = pd.concat([points.assign(flying=True), _creep(scene, rng, len(flights)).assign(flying=False)])
    return flights, points.sort_values(["frame", "track_id"], ignore_index=True)


def true_numbers(scene: Tunnel, flights: pd.DataFrame, points: pd.DataFrame) -> dict[str, float]:
    """What happened in view, under the names of `estimates`. A hop's length counts wherever it lands."""
    view, period = (0, scene.width_m), (scene.ruler_frames / scene.fps, scene.duration_s)
    hops = flights[flights.height > LOWEST_HOP * scene.diameter_m]
    lifted = hops[hops.liftoff_at.between(*view) & hops.liftoff_time.between(*period)]
    landed = hops[hops.impact_at.between(*view) & hops.impact_time.between(*period)]
    raised = hops[hops.parent.isin(landed.index)]
    bounced, ejected = raised[raised.origin == "rebound"], raised[raised.origin == "ejected"]
    in_view = (points.y > scene.caption_px - 0.5) & points.x.between(-0.5, scene.shape[1] - 0.5)
    in_sheet = points[in_view & (points.frame >= scene.ruler_frames) & (points.lit >= 0.5)]
    momentum = (DENSITY * np.pi / 6 * in_sheet.diameter**3 * in_sheet.u).sum() / (scene.frames - scene.ruler_frames)
    return {
        "transport_rate_kg_m_s": momentum / scene.width_m / scene.sheet_m,
        "liftoff_speed_m_s": lifted.liftoff_speed.mean(),
        "liftoff_angle_deg": lifted.liftoff_angle.mean(),
        "impact_speed_m_s": landed.impact_speed.mean(),
        "impact_angle_deg": landed.impact_angle.mean(),
        "restitution": (bounced.liftoff_speed / landed.impact_speed[bounced.parent].to_numpy()).mean(),
        "rebound_share": len(bounced) / len(landed),
        "ejecta_per_impact": len(ejected) / len(landed),
        "hop_length_m": (lifted.impact_at - lifted.liftoff_at).mean(),
        "hop_height_m": lifted.height.mean(),
    }
