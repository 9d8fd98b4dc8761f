"""Carry a spot's track on in the movie itself, where the spot has left the path that its kymograph was read along.

An axon may be wider than its path, may branch, or may be too faint to trace to its end.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from napari_saltation.core.imaging import values_at
from napari_saltation.filaments import polylines
from napari_saltation.filaments.axon.ridges import band_pass, patch
from napari_saltation.filaments.grey_movie import GreyMovie, holds
from napari_saltation.filaments.settings import FollowSettings
from napari_saltation.filaments.tracking.camshift import windows_round
from napari_saltation.filaments.tracking.rows import Rows, join, make_rows, middles, pick

LONGEST_SPOT_SIGMAS = 8.0
_FEWEST_ROWS = 10  # A shorter track says too little of its pace to be carried on.
_SAMPLES = 9  # What rests, and how often noise makes a peak, are measured on this many frames.
_UNSEEN_COST, _SURE, _LEAST_ODDS = 1.2, 4.0, 8.0  # In log odds: of a frame unseen, the most for one seen, and in all.
_SIDE_STEP_SIGMAS = 0.8  # How far a spot strays across its heading in a frame.
_CAUTION = 10.0  # A peak counts as this many times as common as it is, since the best of many is always chosen.
_FAINTEST = 0.12  # As a share of the spot's usual height.
_BEAM = 8
_LEAP_SIGMAS, _RESTING_SHARE = 5.0, 0.35  # A leap is this long, and the spot is this much slower on both sides of it.


class _Hypothesis(NamedTuple):
    odds: float
    frame: int
    place: np.ndarray  # With the drift taken out.
    step: np.ndarray
    heading: np.ndarray
    height: float
    parent: "_Hypothesis | None"

    def expected(self, frame: int) -> np.ndarray:
        return self.place + abs(frame - self.frame) * self.step


def is_lost_spot(rows: Rows, frames: int, sigma: float) -> bool:
    """Whether the track is a spot's, and starts or ends for no known reason."""
    is_spot = np.median(rows["length_px"]) < LONGEST_SPOT_SIGMAS * sigma
    return bool(_loose_ends(rows, frames) and is_spot and (~rows["bridged"]).sum() >= _FEWEST_ROWS)


def _loose_ends(rows: Rows, frames: int) -> list[int]:
    ends = ((0, -1), (-1, 1))
    return [way for edge, way in ends if 0 <= rows["frame"][edge] + 3 * way < frames and rows["event"][edge] == "none"]


class SpotSearch:
    """A beam search over the peaks of each frame. A peak counts by how rare such peaks are in this movie."""

    def __init__(
        self, grey: GreyMovie, sigma: float, drift: np.ndarray, settings: FollowSettings, tick: Callable[[], None]
    ) -> None:
        self.grey, self.sigma, self.drift, self.settings, self.tick = grey, sigma, drift, settings, tick
        steady = grey.steadied(drift)
        bands = [band_pass(steady.frame(t), sigma) for t in grey.spread(_SAMPLES).tolist()]
        self.resting = np.sort(bands, axis=0)[2 * len(bands) // 3].clip(min=0)
        self._clutter = np.sort(np.concatenate([(band - self.resting)[_is_peak(band)] for band in bands]))
        self._area = len(bands) * self.resting.size

    def carried_on(self, rows: Rows, others: list[Rows]) -> Rows:
        """The track carried on both ways, as far as its spot shows apart from the `others`."""
        for way in _loose_ends(rows, len(self.grey)):
            self.tick()
            if more := self._onward(rows, way, others):
                rows = join([rows, more][::way])
        return rows

    def _density(self, heights: np.ndarray) -> np.ndarray:
        """How many peaks at least so high there are to a pixel."""
        return (len(self._clutter) - np.searchsorted(self._clutter, heights) + 1) / self._area

    def _onward(self, rows: Rows, way: int, others: list[Rows]) -> Rows | None:
        """The likeliest rows before the track (way -1) or after it (way 1), if they are likely enough."""
        frames, places = rows["frame"][::way], (middles(rows) - self.drift[rows["frame"]])[::way]
        pace = max(float(np.quantile(np.hypot(*np.diff(places, axis=0).T), 0.85)), self.sigma)
        behind = np.flatnonzero(np.hypot(*(places - places[-1]).T) > 6 * self.sigma)
        heading = polylines.unit(places[-1] - places[behind[-1] if len(behind) else 0])
        step = (places[-1] - places[-4]) / 3
        best = _Hypothesis(0.0, int(frames[-1]), places[-1], step, heading, 0.0, None)
        beam, usual = [best], np.nanmedian(rows["brightness"]) / 2  # Smoothing halves a spot's height.
        spans = np.reshape([(other["frame"][0], other["frame"][-1]) for other in others], (-1, 2))
        for t, frame in self.grey.onward(best.frame, way):
            beam = [each for each in beam if self._may_show(each, t)]
            if not beam:
                break
            around = np.array([place for each in beam for place in (each.place, each.expected(t))])
            present = [others[k] for k in np.flatnonzero((spans[:, 0] <= t) & (t <= spans[:, 1])).tolist()]
            places, heights = self._peaks(t, frame, around, 3 * pace, present)
            places, heights = places[heights > _FAINTEST * usual], heights[heights > _FAINTEST * usual]
            density = self._density(heights)
            # It may fade as it leaves the focus, but a far brighter spot is another.
            unlike = np.maximum(np.log(heights / usual), 0) ** 2
            odds = np.array([self._odds(each, t, places, density, pace) for each in beam]) - unlike
            likeliest = np.argsort(-odds.max(axis=0))[:_BEAM].tolist()
            new = [
                self._moved(beam[odds[:, k].argmax()], t, places[k], heights[k], odds[:, k].max()) for k in likeliest
            ]
            best = max([best, *new], key=lambda each: each.odds)
            beam = [each for each in beam + new if each.odds > best.odds - _LEAST_ODDS]
            beam = sorted(beam, key=lambda each: _UNSEEN_COST * abs(t - each.frame) - each.odds)[:_BEAM]
        chain = _before_any_leap(best, self.sigma)
        return self._rows(chain, rows, way) if chain[-1].odds > _LEAST_ODDS else None

    def _may_show(self, last: _Hypothesis, t: int) -> bool:
        """A spot that was about to leave the view, or has been unseen for too long, is gone."""
        in_view = holds(self.grey.shape, last.expected(t) + 2 * self.sigma * polylines.unit(last.step) + self.drift[t])
        return bool(in_view) and abs(t - last.frame) <= self.settings.max_gap + 1

    def _peaks(
        self, t: int, frame: np.ndarray, around: np.ndarray, reach: float, others: list[Rows]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The place and height of each peak near those places that neither rests nor is another track's."""
        image, corner = patch(frame, around + self.drift[t], reach + 12 * self.sigma)
        band = band_pass(image, self.sigma)
        tops = np.argwhere(_is_peak(band)[1:-1, 1:-1]) + 1
        heights, places = band[tuple(tops.T)], (tops + corner).astype(float)
        for axis, shift in enumerate(np.eye(2, dtype=int)):
            before, after = band[tuple((tops - shift).T)], band[tuple((tops + shift).T)]
            places[:, axis] += (after - before) / np.maximum(2 * (2 * heights - before - after), 1e-30)
        heights = heights - values_at(self.resting, places - self.drift[t])
        rows = [(other, other["frame"].searchsorted(t)) for other in others]
        y, x, length = np.reshape([(o["y"][k], o["x"][k], o["length_px"][k]) for o, k in rows], (-1, 3)).T
        free = (heights > 0) & (np.hypot(places[:, :1] - y, places[:, 1:] - x) > length / 2 + self.sigma).all(axis=1)
        return places[free] - self.drift[t], heights[free]

    def _odds(self, last: _Hypothesis, t: int, places: np.ndarray, density: np.ndarray, pace: float) -> np.ndarray:
        """The log odds of the track with each peak added. It keeps its pace or pauses, and holds its heading."""
        elapsed, moves = abs(t - last.frame), places - last.place
        along, across = moves @ last.heading, moves @ (last.heading[::-1] * (1, -1))
        spread, side = 0.5 * pace * elapsed**0.75, _SIDE_STEP_SIGMAS * self.sigma + 0.15 * np.abs(along)
        onward = sum(
            np.exp(-0.5 * ((along - elapsed * speed) / spread) ** 2) / 3
            for speed in (0, last.step @ last.heading, pace)
        )
        chance = onward * np.exp(-0.5 * (across / side) ** 2) / (2 * np.pi * spread * side)
        chance *= np.hypot(*moves.T) <= elapsed * (self.settings.max_step_px or np.inf)
        evidence = np.minimum(-np.log(_CAUTION * density), _SURE + np.log(np.pi * pace * self.sigma))
        return last.odds + np.log(chance + 1e-30) + evidence - _UNSEEN_COST * (elapsed - 1)

    def _moved(self, last: _Hypothesis, t: int, place: np.ndarray, height: float, odds: float) -> _Hypothesis:
        move = place - last.place
        heading = polylines.unit(12 * self.sigma * last.heading + np.copysign(1, move @ last.heading) * move)
        return _Hypothesis(odds, t, place, (last.step + move / abs(t - last.frame)) / 2, heading, height, last)

    def _rows(self, chain: list[_Hypothesis], track: Rows, way: int) -> Rows:
        edge, since = -(way > 0), [abs(each.frame - chain[0].frame) for each in chain]
        steps = np.arange(since[-1] + 1)
        known = np.array([[*each.place, *each.heading, each.height] for each in chain])
        filled = np.column_stack([np.interp(steps, since, column) for column in known.T])
        places, headings, frames = filled[:, :2], polylines.unit(filled[:, 2:4]), chain[0].frame + way * steps
        # The path's own direction says which way `along_px` grows.
        forward = np.array([track[f"end2_{axis}_px"][edge] - track[f"end1_{axis}_px"][edge] for axis in "yx"])
        headings *= np.copysign(1, headings[0] @ forward)
        along = track["along_px"][edge] + np.cumsum((np.diff(places, axis=0) * headings[1:]).sum(axis=1))
        length, bridged = track["length_px"][edge], ~np.isin(steps, since)[1:]
        lines = ((places + self.drift[frames])[:, None] + headings[:, None] * length * np.c_[[-0.5, 0, 0.5]])[1:]
        density = self._density(filled[1:, 4])
        rows = make_rows(
            frames[1:],
            lines,
            length=np.full(len(lines), length),
            along=along,
            brightness=np.where(bridged, np.nan, 2 * filled[1:, 4]),
            confidence=np.nanmedian(track["confidence"][~track["bridged"]]) * np.exp(-density * (8 * self.sigma) ** 2),
            bridged=bridged,
            windows=windows_round(lines, self.sigma),
            method="spot",
        )
        rows["axon_id"][:] = track["axon_id"][edge]
        return pick(rows, slice(None, None, way))


def _before_any_leap(last: _Hypothesis, sigma: float) -> list[_Hypothesis]:
    """The steps that lead to `last`. A spot that rests, vanishes, and shows at rest elsewhere is two that blink."""
    chain = [last]
    while parent := chain[-1].parent:
        chain.append(parent)
    chain.reverse()
    for count, (before, after) in enumerate(pairwise(chain), 1):
        unseen, distance = abs(after.frame - before.frame) - 1, np.hypot(*(after.place - before.place))
        if unseen and distance > _LEAP_SIGMAS * sigma:
            later = chain[min(count + 3, len(chain) - 1)]
            speeds = (
                np.hypot(*before.step),
                np.hypot(*(later.place - after.place)) / max(abs(later.frame - after.frame), 1),
            )
            if max(speeds) < _RESTING_SHARE * distance / (unseen + 1):
                return chain[:count]
    return chain


def _is_peak(band: np.ndarray) -> np.ndarray:
    return (band > 0) & (band == cv2.dilate(band, np.ones((3, 3), np.uint8)))
