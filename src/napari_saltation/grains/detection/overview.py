"""A look through the whole movie: where sand flies, and which frames show a ruler, a slate or no light."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from napari_saltation.core.compiled import compiled
from napari_saltation.grains.detection.lighting import finite

_GRID_PIXELS = 10_000  # So many pixels meet a grain or two even in thin flow.
_THUMBNAIL = np.s_[::3, ::3]  # Of that grid.
_PROBE_SPACING = 48  # In frames. A shorter gust holds no whole hop.
_MOST_PROBES, _MOST_PROBES_IN_STILL_AIR = 64, 1024  # Each probe of a compressed video costs a seek.
_PAIR_GAP = 3  # In so many frames a flying grain leaves its place.
_CHANGE_MADS = 9  # This is 6 σ, which noise does not reach.
_FAINTEST_ACTIVITY, _BUSY_ACTIVITY = 1 / 30, 1 / 3  # As shares of the most that was seen.
_HIDDEN_SHARE = 0.05  # One solid thing that hides this much of the picture is no grain.
_BEADS_IN_A_CLUSTER = 4  # Where grains are large, so many of them can lie together in the two frames compared.
_PLAINER = 0.7  # A view with this share of the detail of another lacks something that the other has in it.
_CHURNING_SHARES = (0.15, 0.7)  # A cloud of grains changes so many of its pixels. A ruler changes none, or all.
_UNLIT_DETAIL, _UNLIT_LEVEL = 0.4, 0.25  # As shares of those of the lit picture.


class _Probe(NamedTuple):
    frame: int
    look: np.ndarray
    """The thumbnail, with most grains left out."""
    changed: np.ndarray
    """Which of the thumbnail's pixels have changed a few frames later."""
    activity: float
    contrast: float
    noise: float
    moved: float
    """The share of the picture that the largest thing to move has changed."""


class Overview:
    """Judges each frame by the frames near it that are known to show the experiment."""

    def __init__(self, read: Callable[[int], np.ndarray], length: int, shape: tuple[int, int], history: int) -> None:
        self._grid = sparse_grid(shape)
        self._thumbnail = self._grid[_THUMBNAIL].copy()
        for most in (_MOST_PROBES, _MOST_PROBES_IN_STILL_AIR):
            count = min(length // _PROBE_SPACING + 3, most)
            frames = np.unique(np.linspace(0, length - 1, count).astype(int)).tolist()
            probes = [self._probe(read, frame, length) for frame in frames]
            if count < most or any(probe.activity for probe in probes):
                break
        self._largest = _HIDDEN_SHARE + _BEADS_IN_A_CLUSTER * float(
            np.quantile([p.moved for p in probes], 0.5, method="lower")
        )
        probes = [probe._replace(activity=0.0) if probe.moved > self._largest else probe for probe in probes]
        self._contrast = float(np.median([probe.contrast for probe in probes if probe.activity] or [0]))
        busy = self._busiest(probes, length // 2)
        self.busy_frame = probes[busy].frame
        """A frame in which sand flies, near the middle if there is a choice."""
        self._good = [*self._walk(probes[busy::-1], history)[:0:-1], *self._walk(probes[busy:], history)]
        self.skipped = self._stretches(read, frames, length)
        """The stretches, as (first, stop), that were seen not to show the experiment. Short ones can be missed."""

    def skips(self, frames: np.ndarray) -> np.ndarray:
        """Whether each of these frames is in a stretch that is `skipped`."""
        inside = np.zeros(len(frames), bool)
        for first, stop in self.skipped:
            inside |= (frames >= first) & (frames < stop)
        return inside

    def pixels_of(self, frames: np.ndarray) -> np.ndarray:
        """The few pixels of (N, Y, X, ...) frames that they are judged by."""
        return pixels_at(frames, self._thumbnail, summed=True)[:, 0]

    def shows_experiment(self, frames: Sequence[int], pixels: np.ndarray) -> np.ndarray:
        """Whether each frame, given by its `pixels_of`, is lit and has nothing large in front of it."""
        looks, good = _looks(pixels), np.zeros(len(frames), bool)
        known = [probe.frame for probe in self._good]
        after = np.array([bisect_left(known, frame) for frame in frames])
        for nearest in (np.minimum(after, len(known) - 1), np.maximum(after - 1, 0)):
            for index in np.unique(nearest[~good]):
                asked = (nearest == index) & ~good
                good[asked] = self._alike(looks[asked], self._good[index])
        return good

    def _probe(self, read: Callable[[int], np.ndarray], frame: int, length: int) -> _Probe:
        other = frame + _PAIR_GAP if frame + _PAIR_GAP < length else max(frame - _PAIR_GAP, 0)
        pair = [pixels_at(read(at)[None], self._grid, summed=True)[0, 0] for at in (frame, other)]
        change = pair[1] - pair[0]
        change = np.abs(change - _middle(change.ravel()[::13]))
        spread = _middle(change.ravel()[::13])
        changed, few = change > _CHANGE_MADS * spread, _THUMBNAIL
        steps = change[changed].astype(float)
        look, later, darker = _looks(np.stack([pair[0][few], pair[1][few], np.minimum(pair[0][few], pair[1][few])]))
        contrast = steps.max(initial=0)
        moved = _largest_share(np.abs(later - look)[None] > max(contrast / 4, _CHANGE_MADS * spread), 0)[0]
        dimmer, brighter = sorted((look, later), key=np.sum)
        # If the ruler went or the light came on between the two, that is not the flight of grains.
        activity = 0.0 if _unlit(dimmer[None], brighter, spread)[0] else steps @ steps
        look = look if moved > _HIDDEN_SHARE or not activity else darker
        return _Probe(frame, look, changed[few], activity, contrast, spread, moved)

    def _busiest(self, probes: list[_Probe], middle: int) -> int:
        """Sand may fly past a ruler too. The experiment is the usual active look, or one that is much plainer."""
        activity = np.array([probe.activity for probe in probes])
        looks = np.array([probe.look for probe in probes])
        active = np.flatnonzero(activity >= _FAINTEST_ACTIVITY * activity.max())
        unusual = np.abs(looks[active] - np.sort(looks[active], axis=0)[len(active) // 2]).sum(axis=(1, 2))
        chosen = active[unusual.argmin()]
        alike = self._alike(looks, probes[chosen])
        if activity.any() and len(others := active[~alike[active]]):
            detail = {index: looks[index].std() / probes[index].contrast for index in (chosen, *others)}
            if detail[plainest := min(others, key=detail.__getitem__)] < _PLAINER * detail[chosen]:
                chosen, alike = plainest, self._alike(looks, probes[plainest])
        alike[chosen] = True
        busy = np.flatnonzero(alike & (activity >= _BUSY_ACTIVITY * activity[alike].max()))
        return int(min(busy, key=lambda index: abs(probes[index].frame - middle)))

    def _walk(self, probes: list[_Probe], history: int) -> list[_Probe]:
        """The probes that show the experiment, going away from one that does. It may change slowly, as by erosion."""
        good = probes[:1]
        for index, probe in enumerate(probes[1:], 1):
            if not self._alike(probe.look[None], good[-1])[0]:
                if probe.activity < _FAINTEST_ACTIVITY * probes[0].activity or not probe.activity:
                    continue
                hidden = self._hidden(probe.look[None], good[-1])[0]
                cloud = hidden.any() and _CHURNING_SHARES[0] < probe.changed[hidden].mean() < _CHURNING_SHARES[1]
                # A new view in which sand goes on flying is the experiment too, as after a change of exposure.
                later = next((one for one in probes[index:] if abs(one.frame - probe.frame) >= history), None)
                if not cloud and not (later and self._alike(later.look[None], probe)[0]):
                    continue
            good.append(probe)
        return good

    def _hidden(self, looks: np.ndarray, probe: _Probe) -> np.ndarray:
        """Where the looks differ from the probe's by more than flicker, haze or shake can explain."""
        change, level = looks - probe.look, abs(_middle(probe.look.ravel()))
        flicker = np.minimum(np.maximum(_means(change), -level), level)[:, None, None]
        least = max(self._contrast / 3, np.ptp(probe.look) / 3, _CHANGE_MADS * probe.noise)
        return np.abs(change - flicker) > least + np.abs(flicker)

    def _alike(self, looks: np.ndarray, probe: _Probe) -> np.ndarray:
        clear = _largest_share(self._hidden(looks, probe), self._largest) <= self._largest
        return clear & ~_unlit(looks, probe.look, probe.noise)

    def _stretches(self, read: Callable[[int], np.ndarray], frames: list[int], length: int) -> list[tuple[int, int]]:
        """Find by bisection where the probes' verdict changes."""

        def is_good(frame: int) -> bool:
            return bool(self.shows_experiment([frame], self.pixels_of(read(frame)[None]))[0])

        good = {probe.frame for probe in self._good}
        edges = [0] * (frames[0] not in good)
        for before, after in pairwise(frames):
            if (wanted := after in good) != (before in good):
                edges.append(bisect_left(range(after), True, before + 1, key=lambda at: is_good(at) == wanted))
        edges += [length] * (len(edges) % 2)
        return list(zip(edges[::2], edges[1::2], strict=True))


def sparse_grid(shape: tuple[int, ...]) -> np.ndarray:
    """(y, x) of the flat indices of about 10,000 pixels, spread evenly over a frame."""
    step = max(round(np.sqrt(shape[0] * shape[1] / _GRID_PIXELS)), 1)
    return np.add.outer(np.arange(0, shape[0], step) * shape[1], np.arange(0, shape[1], step))


def pixels_at(frames: np.ndarray, grid: np.ndarray, summed: bool = False) -> np.ndarray:
    """(N, channels, y, x) of float32 from (N, Y, X, ...) frames, with 0 for no data. `summed` makes one channel."""
    channels = frames.shape[3] if frames.ndim == 4 else 1
    pixels = np.empty((len(frames), 1 if summed else channels, grid.size), np.float32)
    _gather(frames.reshape(len(frames), -1), channels, grid.reshape(-1), pixels)
    return pixels.reshape(*pixels.shape[:2], *grid.shape)


@compiled
def _gather(frames: np.ndarray, channels: int, grid: np.ndarray, pixels: np.ndarray) -> None:
    """NumPy's `take` copies each colour pixel by a call of its own, which is several times slower."""
    count, kept, places = pixels.shape
    for frame in range(count):
        for i in range(places):
            at = np.uint64(grid[i] * channels)
            red = finite(frames[frame, at])
            green = blue = np.float32(0)
            if channels == 3:
                green, blue = finite(frames[frame, at + np.uint64(1)]), finite(frames[frame, at + np.uint64(2)])
            if kept == 3:
                pixels[frame, 0, i], pixels[frame, 1, i], pixels[frame, 2, i] = red, green, blue
            else:
                pixels[frame, 0, i] = red + green + blue


def _means(images: np.ndarray) -> np.ndarray:
    flat = images.reshape(len(images), -1)
    return np.add.reduce(flat, axis=1, dtype=np.float32) / flat.shape[1]


def _middle(values: np.ndarray) -> float:
    return float(np.partition(values, len(values) // 2)[len(values) // 2])


def _looks(thumbnails: np.ndarray) -> np.ndarray:
    """Take the grains out of (N, y, x) thumbnails by a median filter, all in one call."""
    padded = np.concatenate([thumbnails[:, :1], thumbnails, thumbnails[:, -1:]], axis=1)
    return cv2.medianBlur(padded.reshape(-1, padded.shape[2]), 3).reshape(padded.shape)[:, 1:-1]


def _largest_share(masks: np.ndarray, least: float) -> np.ndarray:
    """The share of each of (N, y, x) masks that its largest solid part covers. Up to `least`, it may be given as 0."""
    shares = np.zeros(len(masks))
    if np.count_nonzero(masks) > least * masks[0].size:
        for index in np.flatnonzero(_means(masks) > least):
            solid = cv2.morphologyEx(masks[index].astype(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3)))
            areas = cv2.connectedComponentsWithStats(solid, connectivity=4)[2][1:, cv2.CC_STAT_AREA]
            shares[index] = areas.max(initial=0) / solid.size
    return shares


def _unlit(looks: np.ndarray, lit: np.ndarray, noise: float) -> np.ndarray:
    level, usual = _means(looks), lit.sum() / lit.size
    unlit = (level < _UNLIT_LEVEL * usual) & (usual > 3 * noise) & (lit.min() > 0)
    # A picture that has lost most of its detail has lost a part of its light too.
    if (darker := level < usual - max(noise, _UNLIT_LEVEL * (usual - lit.min())) / 2).any():
        unlit[darker] |= looks[darker].std(axis=(1, 2)) < _UNLIT_DETAIL * lit.std()
    return unlit
