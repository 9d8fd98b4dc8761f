"""Explain a kymograph as the summed light of cargoes that stop and go."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from napari_saltation.filaments.fitting.camshift import camshift_tracks, find_patches
from napari_saltation.filaments.fitting.cargo import SPOT_SIGMAS, Cargo, Doubt, median
from napari_saltation.filaments.fitting.choices import keep_better, keep_better_groups
from napari_saltation.filaments.fitting.edges import part_at_edges
from napari_saltation.filaments.fitting.ends import refine
from napari_saltation.filaments.fitting.exchanges import (
    near_exchanges,
    untangle,
    without_breaks,
    without_hops,
    without_leaps,
    without_relays,
)
from napari_saltation.filaments.fitting.layout import Layout
from napari_saltation.filaments.fitting.meetings import settle_meetings
from napari_saltation.filaments.fitting.motion import LEAST_FOLDING, PLAIN_FOLDING, learn_motion
from napari_saltation.filaments.fitting.resting import foreground
from napari_saltation.filaments.fitting.search import SURE, carried_on, follow_cargo
from napari_saltation.filaments.fitting.welds import find_welds
from napari_saltation.filaments.settings import FollowSettings

_ROUNDS = 3
_FAR_PX = 1e6
_LEAST_ODDS, _LEAST_ODDS_A_FRAME = 12.0, 0.6  # The log odds that a track must have, in all and for each frame.
_OVERLAP_ERROR = 0.3  # In sigmas. Cargoes that lie together share their light in ways that the fit cannot settle.
_POOR_FIT = 4.0  # A mean square, in units of the noise.
_TAKEN_OVER = 0.25  # The chance that a track has taken over the cargo of one that ends beside it.
_FAINTEST = 0.4  # In units of the noise.
_MARK_REACH_FRAMES = 3  # A dim cargo's track may begin a little after the frame in which the user saw it.
_BRIEF_FRAMES = 20  # A shorter track may be two cargoes that lay together, so it must be found anew in each round.


@dataclass(frozen=True)
class Mark:
    """Where the user says that a cargo is. A line gives its two ends, and a point gives one place twice."""

    frame: int
    low: float
    high: float


class JointFit(Layout):
    """The cargoes that explain a kymograph. `variance` and `doubt` have a value for each row of each."""

    def __init__(
        self, light: np.ndarray, sigma: float, settings: FollowSettings, marks: Sequence[Mark], tick: Callable[[], None]
    ) -> None:
        self.sigma, self._settings, self._tick = sigma, settings, tick
        self.foreground = foreground(light, sigma)
        self.resting = self.foreground.resting_stretches()
        for mark in marks:
            self._wake(mark)
        super().__init__(self.foreground.light)
        self.variance: dict[Cargo, np.ndarray] = {}

        hypotheses = self._camshift()
        self.motion = learn_motion(hypotheses, sigma, settings.max_step_px)
        for mark in marks:
            if mark.high - mark.low > 4 * sigma:
                self._add_marked(mark)
        self._add(hypotheses)
        self._add(self._camshift())
        for done in range(_ROUNDS):
            if self._is_plain():
                break
            self.motion = learn_motion(self.cargoes, sigma, settings.max_step_px)
            # In a crowd, the first tracks change length as they pass from one filament to another.
            self.has_folds = done > 0 and self.motion.folding > PLAIN_FOLDING
            self._round()
        doubts = part_at_edges(self, self.motion) if self._is_plain() else self._finish() + self._retry()
        for mark in marks:
            if all(self._distance(mark, cargo, reach=0) == _FAR_PX for cargo in self.cargoes):
                self._add_marked(mark)
        self.become(without_breaks(self, self.motion))
        for cargo in self.cargoes * (1 if len(self.cargoes) == 1 else 3):
            self.lift(cargo)
            self.measure(cargo)
            self.variance[cargo] = refine(cargo, self.residual, self.motion.flicker)
            self.lay(cargo)
        for cargo in self.cargoes:
            # A fold is hard to see under another filament, and moves the midpoint.
            unseen_fold = (self.motion.folding - LEAST_FOLDING) * cargo.length / 4 * (not cargo.is_spot)
            self.variance[cargo] += (_OVERLAP_ERROR * sigma + unseen_fold) ** 2 * np.minimum(
                self.crowding(cargo) * 2, 1
            )
        doubts += near_exchanges(self.cargoes, self.motion, self.view, settings.max_gap)
        # Where a track ends beside another in plain view, that one may have gone on with its cargo.
        doubts += [
            Doubt(frame, other.middle[frame - other.start], _TAKEN_OVER)
            for cargo in self.cargoes
            for frame in self.sudden_ends(cargo)
            for other in self._neighbours(cargo, frame)
            if other.start <= frame < other.stop
        ]
        table = np.array(sorted(doubts)).reshape(-1, len(Doubt._fields))
        self.doubt = {cargo: cargo.doubt_of(table) for cargo in self.cargoes}

    def under_each(self, marks: Sequence[Mark]) -> list[Cargo | None]:
        """The cargo that each mark means. Marks on cargoes that lie together mean different ones, if they can."""
        distances = np.array([[self._distance(mark, cargo) for cargo in self.cargoes] for mark in marks])
        chosen = [self.cargoes[row.argmin()] if (row < _FAR_PX).any() else None for row in distances]
        for row, column in zip(*linear_sum_assignment(distances.reshape(len(marks), -1)), strict=True):
            if distances[row, column] < min(distances[row].min() + 4 * self.sigma, _FAR_PX):
                chosen[row] = self.cargoes[column]
        return chosen

    def _distance(self, mark: Mark, cargo: Cargo, reach: int = _MARK_REACH_FRAMES) -> float:
        """From a point to the cargo's middle, or from a line's ends to its ends, if the mark touches it."""
        frame = min(max(mark.frame, cargo.start), cargo.stop - 1)
        if abs(frame - mark.frame) > reach:
            return _FAR_PX
        (low, high), place = cargo.ends[frame - cargo.start], (mark.low + mark.high) / 2
        if not low - 2 * self.sigma < place < high + 2 * self.sigma:
            return _FAR_PX
        miss = abs((low + high) / 2 - place) + (mark.high > mark.low) * abs(high - low - mark.high + mark.low) / 2
        # Any cargo that is there in the mark's own frame comes first.
        return miss + (frame != mark.frame) * _FAR_PX / 2

    def _wake(self, mark: Mark) -> None:
        """A resting thing that the user marked is a cargo, and no part of the background."""
        light = self.foreground.light
        place = int(np.clip(round((mark.low + mark.high) / 2), 0, light.shape[1] - 1))
        near = slice(max(place - 2, 0), place + 3)
        for stretch in self.resting:
            if stretch.start <= place < stretch.stop:
                if light[mark.frame, near].mean() < 0.3 * self.foreground.resting[near].mean():
                    wide = slice(max(stretch.start - int(2 * self.sigma), 0), stretch.stop + int(2 * self.sigma))
                    light[:, wide] += self.foreground.resting[wide]
                    self.resting.remove(stretch)
                return

    def _camshift(self) -> list[Cargo]:
        return camshift_tracks(self.residual, self.foreground.noise, self.sigma, self._settings.max_step_px)

    def _is_plain(self) -> bool:
        """Whether one cargo is all there is, and it was held throughout."""
        return not self.cargoes or (len(self.cargoes) == 1 and self.cargoes[0].seen.sum() == len(self.light))

    def _follow(self, cargo: Cargo, row: int, *, known: bool = False, vouched: bool = False) -> None:
        """Follow it from that row, and keep the track if it is likely, or if the user has `vouched` for it.

        Its profile is measured afresh unless it is `known`.
        """
        self._tick()
        if not known:
            self.measure(cargo)
        if median(cargo.level[cargo.seen]) < _FAINTEST:
            return
        cargo, odds = follow_cargo(cargo, row, self.residual, self.light, self.motion, self._settings.max_gap)
        # Light that is only ever on other cargoes is their misfit, and no cargo of its own.
        clear = cargo.seen & (self.crowding(cargo) < (0.3 if cargo.is_spot else 0.9))
        likely = min(odds, cargo.score[clear].sum()) >= self._least_odds(cargo) and clear.mean() >= 0.15
        if likely or (vouched and (odds > 0 or cargo.level[0] > SURE)):
            self.add(cargo)

    def _least_odds(self, cargo: Cargo) -> float:
        return min(_LEAST_ODDS, len(self.light)) + _LEAST_ODDS_A_FRAME * len(cargo.ends)

    def _add(self, hypotheses: list[Cargo]) -> None:
        """Carry on each of Camshift's tracks whose light is still unexplained."""
        for cargo in hypotheses:
            places = np.rint(cargo.middle).astype(int).clip(0, self.light.shape[1] - 1)
            free = (self.residual[cargo.frames, places] > 0.4 * cargo.level) & (self.cover[cargo.frames, places] == 0)
            # A faint spot on a bright resting thing is only its flicker.
            if np.diff(cargo.ends).mean() < SPOT_SIGMAS * self.sigma:
                free &= cargo.level > 0.4 * self.foreground.resting[places]
            if free.mean() > 0.5:
                cargo.score[~free] = np.nan
                self._follow(cargo, int(np.flatnonzero(free)[free.sum() // 2]))

    def _add_marked(self, mark: Mark) -> None:
        patches = find_patches(self.residual[mark.frame : mark.frame + 1], self.foreground.noise, self.sigma)
        outside = np.maximum(patches[:, 1] - mark.high, mark.low - patches[:, 2])
        if not len(patches) or outside.min() > 2 * self.sigma:
            return
        _, low, high, level = patches[outside.argmin()]
        if mark.high - mark.low > 4 * self.sigma and self._has_ends(mark, level):
            low, high = mark.low, mark.high
        first = Cargo(mark.frame, np.array([[low, high]]), np.array([level]), np.zeros(1), self.sigma)
        self._follow(first, 0, vouched=True)

    def _has_ends(self, mark: Mark, level: float) -> bool:
        """Whether the light steps down at both ends of a line, which was then drawn from end to end."""
        places = np.array([[mark.low], [mark.high]]) + self.sigma * np.array([[1], [-1]]) * np.array([2, 3, -2, -3])
        light = np.interp(places, np.arange(self.light.shape[1]), self.residual[mark.frame])
        return bool((light @ [0.5, 0.5, -0.5, -0.5]).min() > 0.2 * level)

    def _round(self) -> None:
        self._improve()
        self._add(self._camshift())
        self._refit_groups()
        settle_meetings(self, self.motion, self._tick)

    def _retry(self) -> list[Doubt]:
        """Where a track ends beside others in plain view, fit that group again, and return the doubts that this adds.

        The first try is without the broken tracks, and the second is from nothing. The other cargoes are held still.
        """
        doubts = []
        for afresh in (False, True):
            troubles = [
                (cargo, frame, self._neighbours(cargo, frame))
                for cargo in self.cargoes
                for frame in self._troubles(cargo)
            ]
            if not any(near and frame in self.sudden_ends(cargo) for cargo, frame, near in troubles):
                break
            group = {each for cargo, _, near in troubles if near for each in (cargo, *near)}
            old, held = ([cargo for cargo in self.cargoes if (cargo in group) == side] for side in (True, False))
            self.cargoes = deepcopy(old)
            self.become([cargo for cargo in self.cargoes if not afresh and not self.sudden_ends(cargo)])
            for _ in range(1 + afresh):
                self._add(self._camshift())
                self._round()
            more = self._finish()
            doubts += more * keep_better_groups(self, old, list(self.cargoes), self.motion)
            self.cargoes = held + self.cargoes
        return doubts

    def _improve(self) -> None:
        """Settle who is who, and then follow each cargo again, now that the others are known."""
        self._weld()
        self._untangle()
        cargoes = sorted(self.cargoes, key=lambda cargo: -np.nansum(cargo.score))
        brief = {cargo for cargo in cargoes if cargo.seen.sum() < min(_BRIEF_FRAMES, len(self.light) / 4)}
        for cargo in brief:
            self.remove(cargo)
        for cargo in cargoes:
            if cargo not in brief:
                self.remove(cargo)
                self._follow(cargo, self._surest_row(cargo))

    def _finish(self) -> list[Doubt]:
        """Settle who is who for the last time, and return the doubts that remain."""
        self._add(self._camshift())
        self._weld()
        self.become(without_relays(self.cargoes, self.motion, self.view))
        self._untangle()
        self._drop_unlikely()
        doubts = part_at_edges(self, self.motion) + settle_meetings(self, self.motion, self._tick)
        self.become([part for cargo in self.cargoes for part in without_leaps(cargo, self.motion)])
        self.become([part for cargo in self.cargoes for part in without_hops(cargo, self.motion)])
        self._drop_doubles()
        self._drop_unlikely()
        return doubts

    def _drop_unlikely(self) -> None:
        """A cut or an exchange may leave a part that is no track by itself."""
        self.become([cargo for cargo in self.cargoes if np.nansum(cargo.score) >= self._least_odds(cargo)])

    def _drop_doubles(self) -> None:
        """A spot that begins or ends on another may be only a share of its light. It counts from where it is apart."""
        for cargo in sorted(self.cargoes, key=lambda cargo: np.nansum(cargo.score)):
            if cargo.is_spot and (sudden := self.sudden_ends(cargo)):
                apart = cargo.frames[cargo.seen & (self.crowding(cargo) < 0.9)]
                self.remove(cargo)
                if len(apart):
                    start = apart[0] if cargo.start in sudden else cargo.start
                    self.add(cargo.between(int(start), int(apart[-1]) + 1 if cargo.stop - 1 in sudden else cargo.stop))

    def _surest_row(self, cargo: Cargo) -> int:
        lengths = cargo.ends[:, 1] - cargo.ends[:, 0]
        merit = (
            np.nan_to_num(cargo.score)
            - SURE * self.crowding(cargo)
            - np.abs(lengths - (cargo.length or median(lengths)))
        )
        around = np.convolve(merit + SURE, np.ones(9))[4:-4]
        return int(np.where(cargo.seen, around + 3 * merit, -np.inf).argmax())

    def _refit_groups(self) -> None:
        """Where a track ends in plain view or fits badly, give it first choice of its neighbours' light.

        They are followed again after it, and the change stays only if the summed light then fits better.
        """
        for cargo in list(self.cargoes):
            for frame in self._troubles(cargo):
                if cargo in self.cargoes and (neighbours := self._neighbours(cargo, frame)):
                    self._refit([cargo, *neighbours])

    def _troubles(self, cargo: Cargo) -> list[int]:
        misfit = np.convolve(self.misfit(cargo), np.ones(3) / 3)[1:-1]
        return self.sudden_ends(cargo) + [cargo.start + int(misfit.argmax())] * bool(misfit.max() > _POOR_FIT)

    def _neighbours(self, cargo: Cargo, frame: int) -> list[Cargo]:
        """The few nearest to it about that frame."""
        (low, high), gaps = cargo.ends[frame - cargo.start], {}
        for other in self.cargoes:
            if other is not cargo and len(
                near := other.ends[max(frame - 3 - other.start, 0) : max(frame + 4 - other.start, 0)]
            ):
                gaps[other] = np.maximum(near[:, 0] - high, low - near[:, 1]).min()
        return [other for other in sorted(gaps, key=gaps.__getitem__)[:3] if gaps[other] < self.motion.speed]

    def _refit(self, group: list[Cargo]) -> None:
        rows = [self._surest_row(cargo) for cargo in group]
        for cargo in group:
            self.remove(cargo)
        count = len(self.cargoes)
        for cargo, row in zip(group, rows, strict=True):
            self._follow(cargo, row, known=True)
        keep_better(self, group, self.cargoes[count:], self.motion)

    def _weld(self) -> None:
        """Put each whole in the place of its parts, and follow again what they did while they were apart."""
        for _ in range(_ROUNDS):
            if not (welds := find_welds(self, self.motion)):
                break
            for _, whole, pair in welds:
                if all(part in self.cargoes for part in pair):
                    self.become([*(cargo for cargo in self.cargoes if cargo not in pair), whole])
                    whole = self._carry_on(whole)
                    spans = (0, whole.start), (whole.stop, len(self.light))
                    rest = [*(part.between(*span) for part in pair for span in spans), *pair]
                    self._add([replace(part, score=part.score.copy()) for part in rest if part.seen.any()])

    def _carry_on(self, cargo: Cargo) -> Cargo:
        self.remove(cargo)
        for way in (-1, 1):
            cargo = carried_on(cargo, way, self.residual, self.light, self.motion)
        self.add(cargo)
        return cargo

    def _untangle(self) -> None:
        self.become(untangle(self.cargoes, self.motion, self.view, self._settings.max_gap))
