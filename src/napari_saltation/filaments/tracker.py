"""Choose for each seed between its axon's lane and frame-by-frame Camshift, and join what they find."""

from itertools import combinations

import numpy as np

from napari_saltation.filaments import curves
from napari_saltation.filaments.film import Film
from napari_saltation.filaments.free import FreeTracker, Sighting, rows_of
from napari_saltation.filaments.lanes import Lane, find_lanes
from napari_saltation.filaments.projection import project
from napari_saltation.filaments.ridges import FWHM_PER_SIGMA, USUAL_SIGMA, Ridge, probe
from napari_saltation.filaments.rows import CENTRELINE, Rows, join, pick
from napari_saltation.filaments.seeds import Seed
from napari_saltation.filaments.settings import FollowSettings
from napari_saltation.filaments.sliding import Slide, slide
from napari_saltation.progress import Progress

_HINT_SNR, _SURE_SNR, _SHAPE_SNR = 2.5, 4.5, 10.0
_MOST_STRAYING = 0.25  # the share of frames


class Tracker:
    """What a set of seeds share: the filaments' width, the stage's drift and the lanes."""

    def __init__(self, film: Film, seeds: list[Seed], settings: FollowSettings, progress: Progress) -> None:
        self.film, self.seeds, self.settings, self.progress = film, seeds, settings, progress
        self._current = 0
        self.sigma = settings.width_px / FWHM_PER_SIGMA if settings.width_px else self._measure_sigma()
        self.ridges = [seed.ridge(film.frame(seed.frame), self.sigma) for seed in seeds]
        self.free = FreeTracker(film, self.sigma, settings, self._report)
        self.lanes: dict[int, Lane] = {}
        self.drift = np.zeros((len(film), 2))
        hinted = [number for number, ridge in enumerate(self.ridges) if ridge.snr > _HINT_SNR]
        if hinted and settings.preset != "paper" and settings.motion != "free":
            projection = project(film, self.sigma, settings.correct_drift, progress)
            self.drift = projection.drift
            starts = [(seeds[number].frame, self.ridges[number]) for number in hinted]
            self.lanes = dict(zip(hinted, find_lanes(film, projection, starts, self.sigma, progress), strict=True))

    def _measure_sigma(self) -> float:
        ridges = [seed.ridge(self.film.frame(seed.frame), None) for seed in self.seeds[:9]]
        return float(np.median([ridge.sigma for ridge in ridges if ridge.snr > _SURE_SNR] or USUAL_SIGMA))

    def _report(self, number: int = 0) -> None:
        self._current = max(self._current, number)
        self.progress("Following filaments", self._current, len(self.seeds))

    def track_all(self) -> list[Rows | None]:
        """Each seed's track, or None for one that lies on nothing."""
        slides = [self._slide(number) for number in range(len(self.seeds))]
        for a, b in combinations(self.lanes, 2):
            if self.lanes[a] is self.lanes[b]:
                self._part(slides, a, b)
        return [self._finish(number, slid) for number, slid in enumerate(slides)]

    def track(self, number: int) -> Rows | None:
        return self._finish(number, self._slide(number))

    def _slide(self, number: int, rival: Slide | None = None) -> Slide | None:
        self._report(number)
        seed, lane = self.seeds[number], self.lanes.get(number)
        if lane is None:
            return None
        return slide(lane, seed.frame, self.ridges[number].point, seed.outline, self.settings, rival)

    def _part(self, slides: list[Slide | None], a: int, b: int) -> None:
        """If two tracks leave a meeting on the same filament, the one with the better alternative yields."""
        if not ((first := slides[a]) and (second := slides[b])):
            return
        together = np.abs(first.ends - second.ends).sum(axis=1) < self.sigma
        if together.sum() < 3 or together[[self.seeds[a].frame, self.seeds[b].frame]].any():
            return
        if (other_a := self._slide(a, second)) and (other_b := self._slide(b, first)):
            if other_a.cost - first.cost < other_b.cost - second.cost:
                slides[a] = other_a
            else:
                slides[b] = other_b

    def _finish(self, number: int, slid: Slide | None) -> Rows | None:
        self._report(number)
        seed, ridge, lane = self.seeds[number], self.ridges[number], self.lanes.get(number)
        may_leave = self.settings.motion != "axon" or self.settings.preset == "paper"
        if lane and slid and not (may_leave and self._strays(lane, seed, ridge, slid)):
            rows = self._carry_on(slid.rows) if may_leave else slid.rows
            return self._in_view(rows, lane.drift - lane.drift[0])
        if ridge.snr < _SURE_SNR or not may_leave:
            return None
        first = self.free.first(seed.frame, ridge, seed.outline)
        if lane and not slid and (ridge.snr < _SHAPE_SNR or not self.free.has_tips(first)):
            return None  # it is only the axon's glow
        rows = rows_of(self.free.follow(first))
        return self._in_view(rows, np.zeros((len(self.film), 2)))

    def _strays(self, lane: Lane, seed: Seed, ridge: Ridge, slid: Slide) -> bool:
        """Whether the filament is no slider, so that the lane holds only a part of it, or by chance."""
        if slid.straying > _MOST_STRAYING:
            return True
        rows, length, partial = slid.rows, slid.rows["length_px"], False
        if ridge.snr > _SHAPE_SNR:
            own = self.free.first(seed.frame, ridge, seed.outline)
            if self._leaves(lane, own):
                return True
            partial = np.median(length) < 0.5 * own.length
        if not partial and slid.straying < 0.05 and np.ptp(length) < 0.45 * length.max():
            return False
        leaving = 0
        for k in np.linspace(0, len(length) - 1, 7).astype(int):
            frame, point = int(rows["frame"][k]), np.array([rows["y"][k], rows["x"][k]])
            ridge = probe(self.film.frame(frame), point, self.sigma)
            if ridge.snr > (_SURE_SNR if partial else _SHAPE_SNR):
                leaving += self._leaves(lane, self.free.first(frame, ridge, point[None]))
        return leaving >= 3

    def _leaves(self, lane: Lane, own: Sighting) -> bool:
        """Whether a centreline, traced in one frame alone, does not run along the lane."""
        places, distances = curves.nearest(lane.path, own.line - lane.drift[own.frame])
        # A curled filament can lie across the join of a lane that closes on itself.
        split = not 0.6 < (abs(places[-1] - places[0]) + 10) / (own.length + 10) < 1.6
        return bool(split or (distances > 2 * self.sigma).mean() > 0.25)

    def _carry_on(self, rows: Rows) -> Rows:
        """Where a filament leaves its lane, as at a branch, Camshift takes over."""
        for edge, step in ((0, -1), (-1, 1)):
            frame, line = int(rows["frame"][edge]), curves.from_text(rows[CENTRELINE][edge])
            if not 0 <= frame + step < len(self.film) or not self.film.holds(line).all():
                continue
            last = self.free.at(frame, line)
            if last.snr > _SHAPE_SNR and len(onward := list(self.free.onward(last, step))) > 2:
                more = rows_of([last, *onward][::step])
                more["along_px"] += rows["along_px"][edge] - more["along_px"][-1 - edge]
                rows = join([rows, pick(more, more["frame"] != frame)][::step])
        return rows

    def _in_view(self, rows: Rows, drift: np.ndarray) -> Rows:
        """Without the rows whose midpoint has left the frame, and without bridges that lead to them."""
        shown = self.film.holds(np.column_stack([rows["y"], rows["x"]]))
        rows = pick(rows, shown) if (shown & ~rows["bridged"]).any() else rows
        seen = np.flatnonzero(~rows["bridged"])
        rows = pick(rows, slice(seen[0], seen[-1] + 1))
        rows["along_px"] = rows["along_px"] - rows["along_px"][0]
        return rows | {"drift_y_px": drift[rows["frame"], 0], "drift_x_px": drift[rows["frame"], 1]}
