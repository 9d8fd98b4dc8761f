"""Choose for each seed between its axon's kymograph and frame-by-frame Camshift, and join what they find."""

from itertools import combinations

import numpy as np

from napari_saltation.core.progress import Progress
from napari_saltation.filaments import polylines
from napari_saltation.filaments.axon.kymograph import Kymograph, read_kymographs
from napari_saltation.filaments.axon.paths import trace_through
from napari_saltation.filaments.axon.ridges import Ridge, probe
from napari_saltation.filaments.grey_movie import GreyMovie, holds
from napari_saltation.filaments.seeds import SURE_SNR, Seed, measure_sigma
from napari_saltation.filaments.settings import FollowSettings
from napari_saltation.filaments.tracking.frame_by_frame import FrameByFrameTracker, Observation, rows_of
from napari_saltation.filaments.tracking.rows import CENTRELINE, Rows, in_view, join, pick
from napari_saltation.filaments.tracking.sliding import Slide, part, slide

_HINT_SNR, _SHAPE_SNR = 2.5, 10.0
_MOST_STRAYING = 0.25  # the share of frames


class Tracker:
    """What a set of seeds share: the filaments' width, the stage's drift and the kymographs."""

    def __init__(self, grey: GreyMovie, seeds: list[Seed], settings: FollowSettings, progress: Progress) -> None:
        self.grey, self.seeds, self.settings, self.progress = grey, seeds, settings, progress
        self._current = 0
        self.sigma = measure_sigma(grey, seeds, settings.width_px)
        self.ridges = [seed.ridge(grey.frame(seed.frame), self.sigma) for seed in seeds]
        self.frame_by_frame = FrameByFrameTracker(grey, self.sigma, settings, self._report)
        self.kymographs: dict[int, Kymograph] = {}
        self.drift = np.zeros((len(grey), 2))
        hinted = [number for number, ridge in enumerate(self.ridges) if ridge.snr > _HINT_SNR]
        if hinted and settings.preset != "paper" and settings.motion != "free":
            starts = [(seeds[number].frame, self.ridges[number]) for number in hinted]
            axons, chosen = trace_through(grey, starts, self.sigma, settings.correct_drift, progress)
            kymographs, self.drift = read_kymographs(grey, axons, progress), axons[0].drift
            self.kymographs = {number: kymographs[axon] for number, axon in zip(hinted, chosen, strict=True)}

    def _report(self, number: int = 0) -> None:
        self._current = max(self._current, number)
        self.progress("Following filaments", self._current, len(self.seeds))

    def track_all(self) -> list[Rows | None]:
        """Each seed's track, or None for one that lies on nothing."""
        slides = [self._slide(number) for number in range(len(self.seeds))]
        for a, b in combinations(self.kymographs, 2):
            if self.kymographs[a] is self.kymographs[b]:
                part(slides, a, b, self.seeds, self.sigma, self._slide)
        return [self._finish(number, slid) for number, slid in enumerate(slides)]

    def track(self, number: int) -> Rows | None:
        return self._finish(number, self._slide(number))

    def _slide(self, number: int, rival: Slide | None = None) -> Slide | None:
        self._report(number)
        seed, kymograph = self.seeds[number], self.kymographs.get(number)
        if kymograph is None:
            return None
        return slide(kymograph, seed.frame, self.ridges[number].point, seed.outline, self.settings, rival)

    def _finish(self, number: int, slid: Slide | None) -> Rows | None:
        self._report(number)
        seed, ridge, kymograph = self.seeds[number], self.ridges[number], self.kymographs.get(number)
        may_leave = self.settings.motion != "axon" or self.settings.preset == "paper"
        if kymograph and slid and not (may_leave and self._strays(kymograph, seed, ridge, slid)):
            rows = self._carry_on(slid.rows) if may_leave else slid.rows
            return in_view(rows, self.grey.shape, kymograph.axon.drift - kymograph.axon.drift[0])
        if ridge.snr < SURE_SNR or not may_leave:
            return None
        first = self.frame_by_frame.first(seed.frame, ridge, seed.outline)
        if kymograph and not slid and (ridge.snr < _SHAPE_SNR or not self.frame_by_frame.has_tips(first)):
            return None  # it is only the axon's glow
        rows = rows_of(self.frame_by_frame.follow(first))
        return in_view(rows, self.grey.shape, np.zeros((len(self.grey), 2)))

    def _strays(self, kymograph: Kymograph, seed: Seed, ridge: Ridge, slid: Slide) -> bool:
        """Whether the filament is no slider, so that the kymograph holds only a part of it, or by chance."""
        if slid.straying > _MOST_STRAYING:
            return True
        rows, length, partial = slid.rows, slid.rows["length_px"], False
        if ridge.snr > _SHAPE_SNR:
            own = self.frame_by_frame.first(seed.frame, ridge, seed.outline)
            if self._leaves(kymograph, own):
                return True
            partial = np.median(length) < 0.5 * own.length
        if not partial and slid.straying < 0.05 and np.ptp(length) < 0.45 * length.max():
            return False
        leaving = 0
        for k in np.linspace(0, len(length) - 1, 7).astype(int):
            frame, point = int(rows["frame"][k]), np.array([rows["y"][k], rows["x"][k]])
            ridge = probe(self.grey.frame(frame), point, self.sigma)
            if ridge.snr > (SURE_SNR if partial else _SHAPE_SNR):
                leaving += self._leaves(kymograph, self.frame_by_frame.first(frame, ridge, point[None]))
        return leaving >= 3

    def _leaves(self, kymograph: Kymograph, own: Observation) -> bool:
        """Whether a centreline, traced in one frame alone, does not run along the path."""
        places, distances = polylines.nearest(kymograph.axon.points, own.line - kymograph.axon.drift[own.frame])
        # A curled filament can lie across the join of a path that closes on itself.
        split = not 0.6 < (abs(places[-1] - places[0]) + 10) / (own.length + 10) < 1.6
        return bool(split or (distances > 2 * self.sigma).mean() > 0.25)

    def _carry_on(self, rows: Rows) -> Rows:
        """Where a filament leaves its path, as at a branch, Camshift takes over."""
        for edge, step in ((0, -1), (-1, 1)):
            frame, line = int(rows["frame"][edge]), polylines.from_text(rows[CENTRELINE][edge])
            if not 0 <= frame + step < len(self.grey) or not holds(self.grey.shape, line).all():
                continue
            last = self.frame_by_frame.at(frame, line)
            if last.snr > _SHAPE_SNR and len(onward := list(self.frame_by_frame.onward(last, step))) > 2:
                more = rows_of([last, *onward][::step])
                more["along_px"] += rows["along_px"][edge] - more["along_px"][-1 - edge]
                rows = join([rows, pick(more, more["frame"] != frame)][::step])
        return rows
