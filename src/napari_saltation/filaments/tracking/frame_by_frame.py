"""Follow a filament frame by frame with Camshift, wherever it goes and however it bends."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import cv2
import numpy as np

from napari_saltation.core.imaging import values_at
from napari_saltation.filaments import polylines
from napari_saltation.filaments.axon.ridges import Ridge, band_pass, noise_of, patch
from napari_saltation.filaments.grey_movie import GreyMovie, holds
from napari_saltation.filaments.settings import FollowSettings
from napari_saltation.filaments.tracking.camshift import (
    Window,
    back_project,
    binarise,
    camshift,
    model_of,
    window_round,
)
from napari_saltation.filaments.tracking.centreline import MOST_GROWTH, centreline_through, next_centreline
from napari_saltation.filaments.tracking.rows import Rows, clarity, make_rows

_FRAMES_COMPARED = 5


@dataclass(frozen=True)
class Observation:
    frame: int
    window: Window
    line: np.ndarray
    level: float  # of its crest, in the band-passed frame
    snr: float

    @property
    def length(self) -> float:
        return float(polylines.arc_lengths(self.line)[-1])


class FrameByFrameTracker:
    """The published tracker. Unless the preset is `paper`, each window then guides a centreline."""

    def __init__(
        self, grey: GreyMovie, sigma: float, drift: np.ndarray, settings: FollowSettings, tick: Callable[[], None]
    ) -> None:
        self.grey, self.sigma, self.drift, self.settings, self.tick = grey, sigma, drift, settings, tick
        self.published = settings.preset == "paper"

    def first(self, frame: int, ridge: Ridge, outline: np.ndarray) -> Observation:
        """The filament under a seed."""
        for reach in 25 * self.sigma * 3.0 ** np.arange(4):  # most filaments are short, and a patch is quick
            image, corner = patch(self.grey.frame(frame), np.vstack([ridge.point, outline]), reach + 8)
            band, point = band_pass(image, self.sigma), ridge.point - corner
            level = float(values_at(band, point + np.outer(np.arange(-2, 3), ridge.direction)).mean())
            line = centreline_through(band, point, ridge.direction, level, self.sigma, 4 * reach)
            if np.abs(line - point).max() < reach:
                break
        observation = self._observation(frame, band, corner, polylines.forwards(line))
        if not self.published:
            return observation
        _, blobs = cv2.connectedComponents(binarise(band, observation.level / 2))
        pixels = np.argwhere(blobs)
        own = blobs[tuple(pixels[polylines.nearest(pixels, point[None])[0][0]])] if len(pixels) else 0
        pixels = np.argwhere(blobs == own) + corner if own else ridge.point[None]
        if len(outline) > 1 and (drawn := window_round(outline).grown(self.sigma).holds(pixels)).any():
            pixels = pixels[drawn]
        return self._from_window(observation, frame, window_round(pixels))

    def at(self, frame: int, line: np.ndarray) -> Observation:
        """A filament whose centreline is known already."""
        image, corner = patch(self.grey.frame(frame), line, 25 * self.sigma)
        return self._observation(frame, band_pass(image, self.sigma), corner, line - corner)

    def is_filament(self, observation: Observation) -> bool:
        """Whether it has two tips or is elsewhere at another time. An axon's glow has neither."""
        if self.has_tips(observation):
            return True
        for t in np.linspace(0, len(self.grey) - 1, _FRAMES_COMPARED).astype(int).tolist():
            line = observation.line + self.drift[t] - self.drift[observation.frame]
            image, corner = patch(self.grey.frame(t), line, 25 * self.sigma)
            band = band_pass(image, self.sigma)
            # Bleaching dims a glow too, so the frame must hold other light as bright as it was.
            if np.quantile(values_at(band, line - corner), 0.3) < 0.15 * observation.level < 0.25 * band.max():
                return True
        return False

    def has_tips(self, observation: Observation) -> bool:
        """Whether the light stops at both ends, in view, as a filament's does and an axon's does not."""
        past = self.sigma * np.arange(2.5, 6)
        beyond = polylines.points_at(observation.line, np.array([-past, observation.length + past]))
        image, corner = patch(self.grey.frame(observation.frame), observation.line, 25 * self.sigma)
        light = values_at(band_pass(image, self.sigma), beyond - corner).min(axis=1)
        return bool(holds(self.grey.shape, beyond[:, 0]).all() and light.max() < 0.25 * observation.level)

    def follow(self, first: Observation) -> Rows:
        observations = self._both_ways(first)
        if not self.published and (whole := self._whole(observations)):
            again = self._both_ways(whole)
            if again[0].frame <= first.frame <= again[-1].frame and len(again) > 0.8 * len(observations):
                observations = again
        return rows_of(observations, self.drift, "camshift" if self.published else "centreline")

    def _both_ways(self, first: Observation) -> list[Observation]:
        return [*reversed(list(self.onward(first, -1))), first, *self.onward(first, 1)]

    def _whole(self, observations: list[Observation]) -> Observation | None:
        """A better start, if the filament is usually longer than the part that was followed.

        The first trace may have stopped short at a knot or a dim stretch, and a track does not grow suddenly.
        """
        fresh = []
        for each in observations[:: len(observations) // (2 * _FRAMES_COMPARED) + 1]:
            middle = len(each.line) // 2
            ridge = Ridge(each.line[middle], polylines.tangents(each.line)[middle], self.sigma, each.snr)
            fresh.append(self.first(each.frame, ridge, ridge.point[None]))
        usual = sorted(fresh, key=lambda each: each.length)[len(fresh) // 2]
        is_longer = usual.length > MOST_GROWTH * np.median([each.length for each in observations])
        return usual if is_longer and len(fresh) >= _FRAMES_COMPARED else None

    def onward(self, first: Observation, step: int) -> Iterator[Observation]:
        """The observations after the first (step 1) or before it (step -1), until the filament is lost."""
        last, before = first, self.grey.frame(first.frame)
        image, corner = patch(before, first.window.corners, 25 * self.sigma)
        value = binarise(band_pass(image, self.sigma), first.level / 2)
        model = model_of(value, replace(first.window, centre=first.window.centre - corner))
        velocity, level, length = np.zeros(2), first.level, first.length
        for t, frame in self.grey.onward(first.frame, step):
            self.tick()
            elapsed = abs(t - last.frame)
            if elapsed > self.settings.max_gap + 1:
                return
            stage = self.drift[t] - self.drift[last.frame]
            carried = replace(last.window, centre=last.window.centre + stage)
            expected = replace(last, level=level, window=carried, line=last.line + stage)
            found = self._search(t, frame, before, expected, elapsed * velocity, model, length)
            if found is None:
                continue
            shift = found.window.centre - carried.centre
            if np.hypot(*shift) > elapsed * (self.settings.max_step_px or np.inf):
                continue
            velocity, last, before = shift / elapsed, found, frame
            level, length = level + 0.3 * (found.level - level), length + 0.15 * (found.length - length)
            yield found

    def _search(
        self,
        t: int,
        frame: np.ndarray,
        before: np.ndarray,
        last: Observation,
        travel: np.ndarray,
        model: np.ndarray,
        length: float,
    ) -> Observation | None:
        sigma, corners = self.sigma, last.window.corners
        around = np.vstack([corners, corners + travel]), 20 * sigma + (0 if self.published else 3 * length)
        image, corner = patch(frame, *around)
        band = band_pass(image, sigma)
        likeness = back_project(binarise(band, last.level / 2), model)
        resting = replace(last.window, centre=last.window.centre - corner)
        window = camshift(likeness, replace(resting, centre=resting.centre + travel), 3 * sigma)
        if self.published:
            return self._from_window(last, t, replace(window, centre=window.centre + corner)) if window else None

        def observe(shifts: list[np.ndarray]) -> Observation | None:
            guesses = [last.line - corner + shift for shift in shifts]
            line = next_centreline(band, guesses, last.level, length, sigma)
            found = None if line is None else self._observation(t, band, corner, line)
            return found if found and found.snr > 6 and 0.45 < found.level / last.level < 2.2 else None

        if found := observe([np.zeros(2), *([window.centre - resting.centre] if window else [])]):
            return found
        if not holds(
            self.grey.shape, polylines.points_at(last.line, np.array([-3, last.length / sigma + 3]) * sigma)
        ).all():
            return None  # It was at the frame's edge, and has left.
        # It may have jumped out of the window: try what is about its size and was not there before.
        new = likeness * (band_pass(patch(before, *around)[0], sigma) < last.level / 2)
        _, _, boxes, centres = cv2.connectedComponentsWithStats(new)
        alike = np.abs(np.log(boxes[1:, cv2.CC_STAT_AREA] / (3.3 * sigma * length))) < 0.5
        shifts = sorted(centres[1:][alike, ::-1] - resting.centre, key=lambda shift: np.hypot(*(shift - travel)))
        found = observe(shifts[:1]) if shifts else None
        return found if found and abs(np.log(found.length / length)) < 0.3 else None

    def _observation(self, frame: int, band: np.ndarray, corner: np.ndarray, line: np.ndarray) -> Observation:
        line = polylines.resample(line, 3)
        level = max(float(np.median(values_at(band, line))), 1e-30)
        snr = level / noise_of(band) * np.sqrt(max(polylines.arc_lengths(line)[-1] / (3.5 * self.sigma), 1))
        return Observation(
            frame, window_round(polylines.resample(line) + corner, self.sigma), line + corner, level, snr
        )

    def _from_window(self, like: Observation, frame: int, window: Window) -> Observation:
        """The published tracker knows no centreline, so its window's long axis stands for one."""
        line = window.centre + np.outer([-0.5, 0, 0.5], window.length * window.axes[0])
        backwards = (line[-1] - line[0]) @ (like.line[-1] - like.line[0]) < 0
        return replace(like, frame=frame, window=window, line=line[::-1] if backwards else line)


def rows_of(observations: list[Observation], drift: np.ndarray, method: str) -> Rows:
    """Observations in order of time, with the frames between them bridged."""
    seen = np.array([observation.frame for observation in observations])
    frames = np.arange(seen[0], seen[-1] + 1)
    latest = np.searchsorted(seen, frames, side="right") - 1

    def filled(values: list | np.ndarray) -> np.ndarray:
        columns = np.reshape(values, (len(seen), -1)).T
        return np.column_stack([np.interp(frames, seen, column) for column in columns])

    middles = np.array([observation.line[len(observation.line) // 2] for observation in observations])
    carried = filled(middles) - middles[latest]
    headings = np.array([polylines.tangents(s.line)[len(s.line) // 2] for s in observations])
    steps = (np.diff(middles - drift[seen], axis=0) * polylines.unit(headings[1:] + headings[:-1])).sum(axis=1)
    length, level, snr = filled([(s.length, s.level, s.snr) for s in observations]).T
    windows = np.array([observations[k].window.as_row() for k in latest])
    windows[:, :2] += carried
    usual, bridged = np.median(length), ~np.isin(frames, seen)
    return make_rows(
        frames,
        [observations[k].line + shift for k, shift in zip(latest, carried, strict=True)],
        length=length,
        along=filled(np.r_[0, np.cumsum(steps)])[:, 0],
        brightness=np.where(bridged, np.nan, np.sqrt(2) * level),  # smoothing lowered the crest by that much
        confidence=clarity(snr) * np.minimum(length / usual, usual / length),
        bridged=bridged,
        windows=windows,
        method=method,
    )
