"""The cargoes of one axon, fitted on its kymograph and placed back in the movie."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy.ndimage import median_filter
from scipy.spatial import KDTree

from napari_saltation.filaments import polylines
from napari_saltation.filaments.axon.kymograph import Kymograph
from napari_saltation.filaments.fitting.cargo import Cargo
from napari_saltation.filaments.fitting.events import find_events
from napari_saltation.filaments.fitting.joint import JointFit, Mark
from napari_saltation.filaments.fitting.search import SURE
from napari_saltation.filaments.fitting.trust import trust_in
from napari_saltation.filaments.seeds import Seed
from napari_saltation.filaments.settings import FollowSettings
from napari_saltation.filaments.tracking.camshift import windows_round
from napari_saltation.filaments.tracking.rows import SWAP, Rows, make_rows, pick

_LEAST_TRAVEL_SIGMAS = 4  # Anything that goes less far rests.
_STEADY = 0.9  # The correlation of place with time in a run.
_SHARED_SIGMAS = 2.5  # Paths that are closer than this read the same light.
_CLEAR_LEVEL = 6.0  # In units of the noise.
_END_OUT_OF_VIEW = 0.65  # The confidence that is left when the midpoint follows from one end alone.
_FEWEST_FRAMES = 4
_BLINKING = 0.1  # The share of its frames in which a cargo that blinks is unseen in the open.
_LONGEST_STRAY = 7  # In frames.
_MOST_POINTS = 41  # Of a centreline.


class AxonFit:
    """The joint fit of a kymograph. A seed's outline is where it lies on the filament, in the movie's pixels."""

    def __init__(
        self,
        kymograph: Kymograph,
        seeds: list[Seed],
        settings: FollowSettings,
        tick: Callable[[], None],
        axon_id: int = 0,
    ) -> None:
        self.kymograph, self.sigma, self._axon_id = kymograph, kymograph.axon.sigma, axon_id
        # Frames that only repeat the one before would look like pauses.
        self._filmed = np.setdiff1d(np.arange(len(kymograph.light)), kymograph.frame_times.repeats)
        shown = np.flatnonzero(~np.isnan(kymograph.light).all(axis=0))
        self._places = slice(shown[0], shown[-1] + 1) if len(shown) > 8 else slice(0, None)
        self._points = kymograph.axon.points[self._places]
        self._arc = polylines.arc_lengths(self._points)
        self.marks = [self._mark(seed) for seed in seeds]
        self.fit = JointFit(kymograph.light[self._filmed, self._places], self.sigma, settings, self.marks, tick)
        self.events = find_events(self.fit.cargoes)

    def _mark(self, seed: Seed) -> Mark:
        places, _ = polylines.nearest(self._points, seed.outline - self.kymograph.axon.drift[seed.frame])
        return Mark(int(np.searchsorted(self._filmed, seed.frame, "right") - 1), places.min(), places.max())

    def moving(self, others: Sequence[np.ndarray] = ()) -> tuple[list[Cargo], int]:
        """The cargoes that go somewhere, and the number of things that rest.

        Where this path meets the `others`, light is more likely theirs, and so a step to there is no travel.
        """
        shared = np.zeros(len(self._points), bool)
        if others:
            reach = _SHARED_SIGMAS * self.sigma
            shared = KDTree(np.concatenate(others)).query(self._points, distance_upper_bound=reach)[0] < reach
        moving, resting = [], len(self.fit.resting)
        for cargo in self.fit.cargoes:
            own = ~shared[np.rint(cargo.middle).astype(int).clip(0, len(shared) - 1)]
            ends = cargo.ends[cargo.seen & own & ~np.isnan(self._light_at(cargo))]
            if len(ends) < min(_FEWEST_FRAMES, len(self._filmed)):
                continue
            plain = np.median(cargo.level) > _CLEAR_LEVEL and cargo.length > 20 * self.sigma
            if cargo.is_whole(self.fit.light).sum() < 3 and not plain:
                continue  # One faint edge may be only a change of the background.
            # While a resting speck blinks off, its track may stray to other light and come back. That is no travel.
            blinks = (~cargo.seen & (self.fit.crowding(cargo) == 0)).mean() > _BLINKING
            stray, spare = min(len(ends) // 6, _LONGEST_STRAY) if blinks else 0, len(ends) // 30
            least = _LEAST_TRAVEL_SIGMAS * self.sigma / (1 + self._is_one_brief_run(cargo))
            ends = np.sort(median_filter(ends, (2 * stray + 1, 1), mode="reflect"), axis=0)
            if (ends[-1 - spare] - ends[spare]).min() > least:
                moving.append(cargo)
            else:
                resting += len(ends) > len(self._filmed) / 2
        return moving, resting

    def _is_one_brief_run(self, cargo: Cargo) -> bool:
        """Whether it appears, moves steadily one way and vanishes. What rests does not, so less travel will do."""
        frames, places = cargo.frames[cargo.seen], cargo.middle[cargo.seen]
        if len(frames) < 2 * _FEWEST_FRAMES or len(self.fit.sudden_ends(cargo)) < 2 or not np.ptp(places):
            return False
        return bool(abs(np.corrcoef(frames, places)[0, 1]) > _STEADY)

    def _light_at(self, cargo: Cargo) -> np.ndarray:
        """The light at its midpoint, which is NaN out of view."""
        places = np.rint(cargo.middle).astype(int)
        inside = places.clip(0, len(self._points) - 1)
        return np.where(places == inside, self.fit.light[cargo.frames, inside], np.nan)

    def sideways(self, cargo: Cargo) -> np.ndarray:
        """Its distance to one side of the path in each frame, from the moment of its light."""
        places = np.rint(cargo.ends[:, :1] + np.diff(cargo.ends) * np.linspace(0, 1, min(int(cargo.length) + 1, 60)))
        at = self._filmed[cargo.frames, None], places.astype(int).clip(0, len(self._points) - 1) + self._places.start
        light = np.nansum(self.kymograph.light[at], axis=1)
        offset = (self.kymograph.side_moment[at].sum(axis=1) / np.maximum(light, 1e-30)).clip(
            -2 * self.sigma, 2 * self.sigma
        )
        information = cargo.seen * (light > 0) * cargo.level**2 * cargo.length / (2 * self.sigma**2)
        return polylines.smooth(offset, information + 1e-3, 1 / (0.05 * self.sigma) ** 2, 1)

    def rows(self, cargo: Cargo, numbers: dict[Cargo, int], mark: Mark | None = None) -> Rows:
        """Its track. `numbers` are the tracks' ids, and `mark` is where the user vouched for it."""
        frames, drift = self._filmed[cargo.frames], self.kymograph.axon.drift
        count = min(2 * max(round(cargo.length / 8), 1) + 1, _MOST_POINTS)
        index = np.arange(len(self._arc), dtype=float)
        ends = cargo.ends + np.interp(cargo.ends, index, self._arc - index)
        lines = polylines.points_at(self._points, ends[:, :1] + np.diff(ends) * np.linspace(0, 1, count), self._arc)
        lines += polylines.normals(lines) * self.sideways(cargo)[:, None, None] + drift[frames, None]
        # Evenly spaced points have a wider spread than the line through them.
        middle = lines.mean(axis=1, keepdims=True)
        windows = windows_round(middle + (lines - middle) * np.sqrt((count - 1) / (count + 1)), self.sigma)
        rows = make_rows(
            frames,
            lines,
            length=ends[:, 1] - ends[:, 0],
            along=ends.mean(axis=1),
            brightness=np.where(cargo.seen, cargo.level * self.fit.foreground.unit[cargo.frames], np.nan),
            confidence=self._confidence(cargo, mark),
            bridged=~cargo.seen,
            windows=windows,
            method="joint fit",
            error=np.sqrt(self.fit.variance[cargo]),
        )
        rows["axon_id"][:], rows[SWAP] = self._axon_id, self.fit.doubt[cargo]
        for event in self.events:
            if event.cargo is cargo:
                rows["event"][event.frame - cargo.start] = event.kind
                rows["partner_id"][event.frame - cargo.start] = numbers.get(event.partner, -1) if event.partner else -1
        stop = self._filmed[cargo.stop] if cargo.stop < len(self._filmed) else len(drift)
        every = np.arange(frames[0], stop)
        return pick(rows, np.searchsorted(frames, every, "right") - 1) | {"frame": every}

    def _confidence(self, cargo: Cargo, mark: Mark | None) -> np.ndarray:
        """How clearly it shows and how well it is placed, times the chance that it is still the same cargo."""
        clear = 1 / (1 + np.exp(SURE / 4 - np.nan_to_num(cargo.score)))
        placed = 1 / (1 + self.fit.variance[cargo] / self.sigma**2)
        placed *= np.where(cargo.is_whole(self.fit.light), 1, _END_OUT_OF_VIEW)
        changes = np.cumsum(-np.log1p(-np.minimum(self.fit.doubt[cargo], 0.9)))
        known = changes.take(mark.frame - cargo.start, mode="clip") if mark else np.median(changes)
        return clear * placed * trust_in(cargo, self.fit) * np.exp(-np.abs(changes - known))


def on_filament(seed: Seed, point: np.ndarray) -> Seed:
    """The seed as the fit takes it: a line as it was drawn, and a click or a box as the point that it means."""
    return seed if len(seed.outline) > 1 and not seed.is_box else replace(seed, outline=point[None])
