"""Fit each axon's kymograph, and hand to frame-by-frame Camshift the filaments that keep to no axon."""

from functools import cached_property

import numpy as np

from napari_saltation.core.progress import Progress
from napari_saltation.filaments import polylines
from napari_saltation.filaments.axon.crossings import NEAR_SIGMAS
from napari_saltation.filaments.axon.kymograph import read_kymographs
from napari_saltation.filaments.axon.paths import AxonPath, trace_busy, trace_through
from napari_saltation.filaments.axon.projection import drift_without_axons
from napari_saltation.filaments.axon.ridges import Ridge, probe
from napari_saltation.filaments.fitting.cargo import Cargo
from napari_saltation.filaments.grey_movie import GreyMovie, holds
from napari_saltation.filaments.seeds import SURE_SNR, Seed, measure_sigma
from napari_saltation.filaments.settings import FollowSettings
from napari_saltation.filaments.tracking.duplicates import merged, touches
from napari_saltation.filaments.tracking.frame_by_frame import FrameByFrameTracker, Observation, rows_of
from napari_saltation.filaments.tracking.on_axon import AxonFit, on_filament
from napari_saltation.filaments.tracking.rows import (
    CENTRELINE,
    Rows,
    in_view,
    join,
    middles,
    numbered,
    pick,
    seed_of,
    sureness,
)
from napari_saltation.filaments.tracking.spots import SpotSearch, is_lost_spot
from napari_saltation.filaments.tracking.table import Found

_HINT_SNR, _SHAPE_SNR = 2.5, 10.0
_FRAMES_CHECKED = 7
_LONGEST_BLOB_SIGMAS = 11  # A spot, however large, has no centreline to speak of.
_MOST_FREE = 60  # So many of the things that come and go are looked at, for filaments that keep to no axon.


class Tracker:
    """What the filaments of a movie share: their width, the stage's drift and the axons."""

    def __init__(self, grey: GreyMovie, seeds: list[Seed], settings: FollowSettings, progress: Progress) -> None:
        self.grey, self.seeds, self.settings, self.progress = grey, seeds, settings, progress
        self.sigma = measure_sigma(grey, seeds, settings.width_px)
        self._count = 0, 0
        self._keeps_off_axons = settings.preset == "paper" or settings.motion == "free"
        self._may_leave = settings.motion != "axon" or self._keeps_off_axons
        self.frame_by_frame = FrameByFrameTracker(grey, self.sigma, np.zeros((len(grey), 2)), settings, self._report)

    def from_seeds(self) -> Found:
        ridges = [seed.ridge(self.grey.frame(seed.frame), self.sigma) for seed in self.seeds]
        hinted = [number for number, ridge in enumerate(ridges) if ridge.snr > _HINT_SNR]
        tracks: dict[int, Rows | None] = {}
        axons: list[AxonPath] = []
        chosen: list[list[int]] = []
        if hinted and self.settings.motion != "free":
            starts = [(self.seeds[number].frame, ridges[number]) for number in hinted]
            axons, chosen = trace_through(self.grey, starts, self.sigma, self.settings.correct_drift, self.progress)
            self.frame_by_frame.drift = axons[0].drift
        elif self.settings.correct_drift:
            self.frame_by_frame.drift = drift_without_axons(self.grey, self.sigma, self.progress)
        kymographs = [] if self._keeps_off_axons else read_kymographs(self.grey, axons, self.progress)
        for axon, kymograph in enumerate(kymographs):
            self._count = len(tracks), len(self.seeds)
            own = [number for number, on in zip(hinted, chosen, strict=True) if axon in on]
            seeds = [on_filament(self.seeds[number], ridges[number].point) for number in own]
            fit = AxonFit(kymograph, seeds, self.settings, self._report, axon)
            cargoes = fit.fit.under_each(fit.marks)
            ids = {cargo: seed.track_id for cargo, seed in zip(cargoes, seeds, strict=True) if cargo}
            for number, cargo, mark in zip(own, cargoes, fit.marks, strict=True):
                seed, ridge = self.seeds[number], ridges[number]
                if cargo is None:
                    found = self._off_axon(seed, ridge) if self._is_no_glow(seed, ridge) else None
                elif self._strays(fit, cargo, rows := fit.rows(cargo, ids, mark), ridge):
                    found = self._off_axon(seed, ridge)
                elif self._may_leave and is_lost_spot(rows, len(self.grey), self.sigma):
                    others = [fit.rows(other, ids) for other in fit.fit.cargoes if other is not cargo]
                    found = self._spots.carried_on(rows, others)
                else:
                    found = self._carried_on(rows)
                # A seed at a crossing is tried on both axons.
                tracks[number] = max(tracks.get(number), found, key=_merit)
        for number, (seed, ridge) in enumerate(zip(self.seeds, ridges, strict=True)):
            if number not in tracks:
                self._count = len(tracks), len(self.seeds)
                tracks[number] = self._off_axon(seed, ridge)
        placed = [rows and self._in_view(rows) for _, rows in sorted(tracks.items())]
        return Found(list(zip(self.seeds, placed, strict=True)), self.sigma, axons, kymographs=kymographs)

    def unaided(self) -> Found:
        """Everything that moves. The joint fit finds it, whichever method then follows it."""
        axons = trace_busy(self.grey, self.sigma, self.settings.correct_drift, self.progress)
        if axons:
            self.frame_by_frame.drift = axons[0].drift
        # Each has the number of its axon. One that keeps to none has a negative number that no other shares.
        tracks: list[tuple[int, Rows]] = []
        resting, near = 0, polylines.may_meet([axon.points for axon in axons], NEAR_SIGMAS * self.sigma)
        kymographs = read_kymographs(self.grey, axons, self.progress)
        for axon, kymograph in enumerate(kymographs):
            self._count = axon, len(axons)
            fit = AxonFit(kymograph, [], self.settings, self._report, axon)
            cargoes, still = fit.moving([axons[earlier].points for earlier in np.flatnonzero(near[axon, :axon])])
            resting += still
            ids = {cargo: len(tracks) + number for number, cargo in enumerate(cargoes)}
            for cargo in cargoes:
                seed = seed_of(rows := fit.rows(cargo, ids))
                tracks.append((axon, rows))
                if self._keeps_off_axons or not cargo.is_spot:
                    ridge = probe(self.grey.frame(seed.frame), seed.outline[0], self.sigma)
                    if self._keeps_off_axons or (
                        self._strays(fit, cargo, rows, ridge) and self._is_no_glow(seed, ridge)
                    ):
                        tracks[-1] = -len(tracks), self._off_axon(seed, ridge) or rows
        if self._may_leave and not self._keeps_off_axons:
            tracks = self._with_free_filaments(tracks, axons)
            self._carry_spots_on(tracks)
        kept = {number: self._in_view(rows) for number, rows in merged(tracks, self.sigma).items()}
        return Found(numbered(kept), self.sigma, axons, resting, kymographs)

    @cached_property
    def _spots(self) -> SpotSearch:
        return SpotSearch(self.grey, self.sigma, self.frame_by_frame.drift, self.settings, self._report)

    def _carry_spots_on(self, tracks: list[tuple[int, Rows]]) -> None:
        """A spot cannot take the light of a surer track, nor of any that was fitted together with it."""
        order = sorted(range(len(tracks)), key=lambda number: -sureness(tracks[number][1]))
        for rank, number in enumerate(order):
            axon, rows = tracks[number]
            if is_lost_spot(rows, len(self.grey), self.sigma):
                rivals = order[:rank] + [other for other in order[rank + 1 :] if tracks[other][0] == axon]
                tracks[number] = axon, self._spots.carried_on(rows, [tracks[other][1] for other in rivals])

    def _with_free_filaments(self, tracks: list[tuple[int, Rows]], axons: list[AxonPath]) -> list[tuple[int, Rows]]:
        """Add the plain filaments that move and lie along no path.

        One that beats or curls leaves a patch in the projection, and no trail to trace.
        """
        free = [rows for axon, rows in tracks if axon < 0]
        for frame, point in self.grey.moving_points(_MOST_FREE):
            self._report()
            ridge = probe(self.grey.frame(frame), point, self.sigma)
            if ridge.snr < _SHAPE_SNR or any(touches(rows, frame, ridge.point, self.sigma) for rows in free):
                continue
            first = self.frame_by_frame.first(frame, ridge, point[None])
            is_long = first.length > _LONGEST_BLOB_SIGMAS * self.sigma
            if is_long and all(self._leaves(axon, first) for axon in axons) and self.frame_by_frame.is_filament(first):
                rows = self.frame_by_frame.follow(first)
                if len(rows["frame"]) >= _FRAMES_CHECKED / 2 and self._moves(rows):
                    free.append(rows)
                    tracks = [*tracks, (-len(tracks) - 1, rows)]
        return tracks

    def _moves(self, rows: Rows) -> bool:
        places = middles(rows) - self.frame_by_frame.drift[rows["frame"]]
        return bool(np.ptp(places[~rows["bridged"]], axis=0).max() > 4 * self.sigma)

    def _report(self) -> None:
        self.progress("Following filaments", *self._count)

    def _in_view(self, rows: Rows) -> Rows:
        return in_view(rows, self.grey.shape, self.frame_by_frame.drift)

    def _off_axon(self, seed: Seed, ridge: Ridge) -> Rows | None:
        if ridge.snr < SURE_SNR or not self._may_leave:
            return None
        return self.frame_by_frame.follow(self.frame_by_frame.first(seed.frame, ridge, seed.outline))

    def _is_no_glow(self, seed: Seed, ridge: Ridge) -> bool:
        """Whether a seed is on a filament, and not on the bare axon."""
        tracker = self.frame_by_frame
        return ridge.snr > _SHAPE_SNR and tracker.is_filament(tracker.first(seed.frame, ridge, seed.outline))

    def _strays(self, fit: AxonFit, cargo: Cargo, rows: Rows, ridge: Ridge) -> bool:
        """Whether the filament is no slider, so that the kymograph holds only a part of it, or by chance."""
        if not self._may_leave or ridge.snr < SURE_SNR or self._is_steady(fit, cargo):
            return False
        leaving, checked = 0, 0
        for k in np.linspace(0, len(rows["frame"]) - 1, _FRAMES_CHECKED).astype(int):
            frame, point = int(rows["frame"][k]), middles(rows)[k]
            if (there := probe(self.grey.frame(frame), point, self.sigma)).snr > SURE_SNR:
                own = self.frame_by_frame.first(frame, there, point[None])
                leaving, checked = leaving + self._leaves(fit.kymograph.axon, own), checked + 1
        return leaving >= max(0.4 * checked, 1)

    def _is_steady(self, fit: AxonFit, cargo: Cargo) -> bool:
        """Whether it stays on the path and keeps its length, for long. Then no frame need be looked at."""
        length, beside = np.diff(cargo.ends)[:, 0], np.abs(fit.sideways(cargo))
        lasting = cargo.seen.sum() > min(0.9 * len(self.grey), 60)
        return lasting and np.quantile(beside, 0.9) < 0.4 * self.sigma and np.ptp(length) < 0.45 * length.max()

    def _leaves(self, axon: AxonPath, own: Observation) -> bool:
        """Whether a centreline, traced in one frame alone, does not run along the path."""
        if own.length < _LONGEST_BLOB_SIGMAS * self.sigma:
            return False
        places, distances = polylines.nearest(axon.points, own.line - axon.drift[own.frame])
        # A curled filament can lie across the join of a path that closes on itself.
        split = not 0.6 < (abs(places[-1] - places[0]) + 10) / (own.length + 10) < 1.6
        return bool(split or (distances > 2 * self.sigma).mean() > 0.25)

    def _carried_on(self, rows: Rows) -> Rows:
        """Where a filament leaves its path, as at a branch, Camshift takes over."""
        for edge, step in ((0, -1), (-1, 1)) if self._may_leave else ():
            frame, line = int(rows["frame"][edge]), polylines.from_text(rows[CENTRELINE][edge])
            if not 0 <= frame + step < len(self.grey) or not holds(self.grey.shape, line).all():
                continue
            last = self.frame_by_frame.at(frame, line)
            is_plain = last.snr > _SHAPE_SNR and last.length > 8 * self.sigma and self.frame_by_frame.has_tips(last)
            if is_plain and len(onward := list(self.frame_by_frame.onward(last, step))) > 2:
                more = rows_of([last, *onward][::step], self.frame_by_frame.drift, "centreline")
                more["along_px"] += rows["along_px"][edge] - more["along_px"][-1 - edge]
                rows = join([rows, pick(more, more["frame"] != frame)][::step])
        return rows


def _merit(rows: Rows | None) -> float:
    """Camshift is sure of itself even where it runs on to another filament, so its rows count for half."""
    return sureness(rows and rows | {"confidence": rows["confidence"] / (1 + (rows["method"] == "centreline"))})
