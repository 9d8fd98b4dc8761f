"""One thing on a kymograph, from a vesicle to a long filament, and the light that it gives."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from napari_saltation.core.compiled import compiled, shared

PROFILE_STEP_PX = 0.5
_PAD_SIGMAS = 4  # A profile runs this far past each end, where the blur has died away.
SPOT_SIGMAS = 6.5  # The two ends of anything shorter blur into each other, so it moves as one rigid spot.
_FRAMES_FOR_PROFILE = 41
FOLD_FRAMES = 3  # A fold lasts at least this long.


class Doubt(NamedTuple):
    """The chance that the cargo whose midpoint is here becomes another."""

    frame: int
    place: float
    chance: float


class Shape(NamedTuple):
    """What compiled code needs of a `Cargo` to know its light."""

    profile: np.ndarray
    length: float
    pad: float
    folds_at: int


@dataclass(eq=False)
class Cargo:
    """Row i is frame `start + i`. Light is in units of the noise.

    `profile` is its light from `pad` before its low end to `pad` past its high end, at its usual `length`. In each
    frame it is stretched between the `ends` and multiplied by the `level`. If it `folds_at` its low end (-1) or its
    high end (1), then what it lacks of its length lies doubled back there instead.
    """

    start: int
    ends: np.ndarray
    level: np.ndarray
    score: np.ndarray  # The log odds that it is there, or NaN where it went unseen.
    sigma: float
    length: float = 0.0
    profile: np.ndarray = field(default_factory=lambda: np.zeros(2))
    folds_at: int = 0

    @property
    def stop(self) -> int:
        return self.start + len(self.ends)

    @property
    def frames(self) -> np.ndarray:
        return np.arange(self.start, self.stop)

    @property
    def middle(self) -> np.ndarray:
        return (self.ends[:, 0] + self.ends[:, 1]) / 2

    @property
    def seen(self) -> np.ndarray:
        return ~np.isnan(self.score)

    @property
    def pad(self) -> float:
        return _PAD_SIGMAS * self.sigma

    @property
    def shape(self) -> Shape:
        return Shape(self.profile, float(self.length), float(self.pad), self.folds_at)

    @property
    def is_spot(self) -> bool:
        return self.length < SPOT_SIGMAS * self.sigma

    def between(self, start: int, stop: int) -> "Cargo":
        """Its part in these frames, which shares its arrays and may have no rows."""
        start = max(start, self.start)
        rows = slice(start - self.start, max(stop - self.start, 0))
        return replace(self, start=start, ends=self.ends[rows], level=self.level[rows], score=self.score[rows])

    def gaps_to(self, other: "Cargo") -> np.ndarray:
        """The distance between the two in each frame that they share, which is negative where they overlap."""
        start, stop = max(self.start, other.start), min(self.stop, other.stop)
        a, b = (each.ends[start - each.start : stop - each.start] for each in (self, other))
        return np.maximum(a[:, 0] - b[:, 1], b[:, 0] - a[:, 1])

    def shine(self, light: np.ndarray, sign: float) -> None:
        """Add its light to a kymograph, or take it away."""
        _shine(light[self.start : self.stop], self.ends, sign * self.level, self.shape)

    def cover(self, counts: np.ndarray, sign: int) -> None:
        """Count it in, or out, at each place that it lies on."""
        _cover(counts[self.start : self.stop], self.ends, max(self.sigma, self.is_spot * self.length / 2), sign)

    def is_whole(self, light: np.ndarray) -> np.ndarray:
        """In each frame, whether both ends are in view. Light is NaN where it is not."""
        beyond = np.rint(self.ends + np.array([-1, 1]) * self.sigma).astype(int)
        inside = beyond.clip(0, light.shape[1] - 1)
        return ((beyond == inside) & ~np.isnan(light[self.frames[:, None], inside])).all(axis=1)

    def doubt_of(self, doubts: np.ndarray) -> np.ndarray:
        """For each row, the chance that it became another since the row before. `doubts` are sorted rows of `Doubt`."""
        frames, places, chances = doubts[slice(*np.searchsorted(doubts[:, 0], [self.start + 1, self.stop]))].T
        rows, own = frames.astype(int) - self.start, np.zeros(len(self.ends))
        np.maximum.at(own, rows, chances * (np.abs(self.middle[rows] - places) < 2 * self.sigma))
        return own

    def learn_profile(self, own_light: np.ndarray) -> None:
        """Measure the profile, and move the ends to where it falls to half, on light that still holds this cargo."""
        inside = self.is_whole(own_light)
        rows = np.flatnonzero(self.seen & inside if (self.seen & inside).any() else self.seen)
        lengths = self.ends[rows, 1] - self.ends[rows, 0]
        if len(rows) >= 20:  # A filament may be folded for much of the time, and its profile is that at full length.
            full = np.sort(lengths)[int(0.75 * len(rows))]
            rows = rows[np.abs(lengths - full) <= 0.04 * full + self.sigma]
        rows = rows[:: len(rows) // _FRAMES_FOR_PROFILE + 1]
        self.length = max(median(self.ends[rows, 1] - self.ends[rows, 0]), 1.0)
        places, shape = self._median_shape(own_light, rows)
        body = shape[(places >= 0) & (places <= self.length)]
        height = max(body.max() if self.is_spot else median(body), 1e-3)
        least = min(max(0.25 * height, 3 / np.sqrt(len(rows))), height / 2) if not self.is_spot else height / 2
        # Light beyond its ends is its own only if it has travelled with it. Otherwise it may be a neighbour's.
        skip = (
            0
            if np.ptp(self.ends[rows, 0]) > max(6 * self.sigma, self.length)
            else int(2.5 * self.sigma / PROFILE_STEP_PX)
        )
        low, high = (
            (skip + _end_of(side[skip:], least, height, self.sigma)) * PROFILE_STEP_PX for side in (shape, shape[::-1])
        )
        moves = np.array([places[0] + low, places[-1] - high - self.length])
        if self.length + moves[1] - moves[0] > self.sigma:
            self.ends, self.length = self.ends + moves, self.length + moves[1] - moves[0]
        shape = np.interp(
            places := self._places(), np.arange(len(shape)) * PROFILE_STEP_PX - self.pad - moves[0], shape
        )
        if self.is_spot:
            self.ends = self.middle[:, None] + np.array([-0.5, 0.5]) * self.length
            even = 0.5 ** ((2 * places / self.length - 1) ** 2)
        else:
            even = ndtr(places / self.sigma) - ndtr((places - self.length) / self.sigma)
        # What departs from an even cargo is kept as far as it stands out from the noise, and only on the cargo.
        uneven = (shape / height - even) * np.minimum(8 * even, 1)
        noise = 1.5 / len(rows) / height**2
        self.profile = np.maximum(even + uneven * max(1 - noise / max(np.mean(uneven**2), 1e-12), 0), 0)
        self.level = self.level * (height / max(median(self.level[rows]), 1e-3))

    def folding_end(self, own_light: np.ndarray) -> int:
        """The end at which a fold best explains its light in the frames where it is short, or 0 if neither does."""
        short = self.ends[:, 1] - self.ends[:, 0] < 0.9 * self.length - self.sigma
        rows = np.flatnonzero(short & self.seen & self.is_whole(own_light))
        if len(rows) < FOLD_FRAMES:
            return 0
        rows = rows[:: len(rows) // _FRAMES_FOR_PROFILE + 1]
        light, likeness = np.nan_to_num(own_light[self.start + rows]), {}
        for end in (0, -1, 1):
            model = np.zeros_like(light)
            _shine(model, self.ends[rows], np.ones(len(rows)), self.shape._replace(folds_at=end))
            likeness[end] = ((model * light).sum(axis=1) ** 2 / (np.square(model).sum(axis=1) + 1e-9)).sum()
        return max(likeness, key=likeness.__getitem__)

    def _places(self) -> np.ndarray:
        return np.arange(-self.pad, self.length + self.pad + PROFILE_STEP_PX, PROFILE_STEP_PX)

    def _median_shape(self, light: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The median ignores the frames in which something else lies over it."""
        places, (low, high) = self._places(), self.ends[rows].T[..., None]
        at = (low + places + np.clip(places / self.length, 0, 1) * (high - low - self.length)).clip(
            0, light.shape[1] - 1.001
        )
        frames, column = self.start + rows[:, None], at.astype(int)
        shapes = light[frames, column] + (at - column) * (light[frames, column + 1] - light[frames, column])
        shapes[np.isnan(shapes)] = 0
        shapes.sort(axis=0)
        middle = shapes[len(rows) // 3 : len(rows) - len(rows) // 3].mean(axis=0)
        # Its own light is there in every frame, so the middle cannot lie far above the darker frames.
        return places, np.minimum(middle, 1.5 * np.maximum(shapes[len(rows) // 7] + 2, 0))


def median(values: np.ndarray) -> float:
    """The same as `np.median`, which takes ten times as long on a short array."""
    ordered = np.sort(values)
    return float(ordered[len(values) // 2] + ordered[(len(values) - 1) // 2]) / 2


def _end_of(shape: np.ndarray, least: float, height: float, sigma: float) -> float:
    """The index at which a shape rises to half the level of its tip, which may be dimmer than its usual `height`."""
    lit = int(np.argmax(shape >= least))
    half = max(min(shape[lit : lit + int(3 * sigma / PROFILE_STEP_PX)].max(), height) / 2, least)
    k = int(np.argmax(shape >= half))
    return k + (half - shape[k]) / (shape[k] - shape[k - 1]) if 0 < k < 0.6 * len(shape) else 0.0


@compiled
def view_of(row: np.ndarray) -> tuple[int, int]:
    """The first and the last place that are in view."""
    first, last = 0, len(row) - 1
    while first < last and np.isnan(row[first]):
        first += 1
    while first < last and np.isnan(row[last]):
        last -= 1
    return first, last


@compiled
def profile_at(shape: Shape, low: float, high: float, place: float) -> float:
    """The light at a place on the axon, of a cargo of level 1 that lies from `low` to `high`."""
    lack = shape.length - high + low
    if shape.folds_at == 0 or lack <= 0:
        return _sample(shape, place - low + min(max((place - low) / (high - low), 0.0), 1.0) * lack)
    depth, crease = (place - low, lack) if shape.folds_at < 0 else (high - place, shape.length - lack)
    blurred = (1 + math.erf(depth * _PAD_SIGMAS / shape.pad / math.sqrt(2))) / 2
    return (_sample(shape, crease + depth) + _sample(shape, crease - depth)) * blurred


@shared
def _sample(shape: Shape, along: float) -> float:
    at, profile = (along + shape.pad) / PROFILE_STEP_PX, shape.profile
    if not 0 <= at < len(profile) - 1:
        return 0.0
    k = int(at)
    return profile[k] + (at - k) * (profile[k + 1] - profile[k])


@compiled
def _shine(light: np.ndarray, ends: np.ndarray, level: np.ndarray, shape: Shape) -> None:
    for t in range(len(ends)):
        low, high = ends[t, 0], ends[t, 1]
        for s in range(max(int(low - shape.pad), 0), min(int(high + shape.pad) + 1, light.shape[1])):
            light[t, s] += level[t] * profile_at(shape, low, high, float(s))


@compiled
def _cover(counts: np.ndarray, ends: np.ndarray, margin: float, sign: int) -> None:
    for t in range(len(ends)):
        for s in range(max(int(ends[t, 0] - margin + 0.5), 0), min(int(ends[t, 1] + margin + 1.5), counts.shape[1])):
            counts[t, s] += sign
