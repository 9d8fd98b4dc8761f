"""Find the sand bed in the background image, and follow its surface through the movie."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from napari_saltation.core.bed import Bed

_STRIPS = 32  # The edge is first sought in each of this many strips.
_LEAST_STEP_SIGMAS = 2  # The step at the bed must stand this far above a pixel's noise.
_LEAST_SHARE_ON_CURVE = 0.6  # Most strips must agree with their neighbours. The rest may hold a shadow.
_FAINTEST_STEP = 0.25  # A strip with less than this share of the usual step shows no bed: it is unlit or hidden.
_DEEP_GRAINS, _MOST_DEEP_SHARE = 4, 0.25  # Few candidates lie this many grain widths under a true bed.
_DEEP_SHARE_OF_VIEW = 0.2  # Where grains are so large, this depth takes the place of that one.
_FEWEST_GRAINS_FOR_DARK_BED = 20
_FINE_STRIP_GRAINS, _MOST_FINE_STRIPS = 3, 128  # A narrower strip would follow single grains of the bed.
_FLAT_PX, _FLAT_GRAINS = 0.7, 0.25  # A surface that strays less from a line, as a root mean square, is that line.
_MOST_TIMES, _FRAMES_A_TIME, _LEAST_FRAMES_APART = 17, 5, 50
_WALKS = 4
_SHARP_SHARE = 0.3  # A sharp edge makes this share of the step from air to sand within a grain's width.
_SUNK_SHARE = 1.4  # Of half that width. On a blurred bed, tone and slope place the edge less far apart than this.
_AIR_SHARE = 0.35  # The glow over a bed is less than this share of the way from the air's tone to the sand's.
_BURIED_WEIGHT = 0.4  # A step that starts from a higher tone counts for this much.
_SMALLEST_VIEW_PX = 8


class _View(NamedTuple):
    """A way to turn the picture so that the bed lies at the bottom and is bright."""

    box: tuple[int, int, int, int]
    sideways: bool
    flipped: bool
    sign: int

    @property
    def length(self) -> int:
        """Along the bed."""
        top, left, bottom, right = self.box
        return bottom - top if self.sideways else right - left

    @property
    def window(self) -> tuple[slice, slice]:
        top, left, bottom, right = self.box
        return slice(top, bottom), slice(left, right)

    def without_air(self, rows: int) -> "_View":
        """The view less so many of the turned picture's top rows."""
        box = list(self.box)
        box[self.sideways + 2 * self.flipped] += -rows if self.flipped else rows
        return self._replace(box=(box[0], box[1], box[2], box[3]))

    def strips(self, grey: np.ndarray, count: int) -> np.ndarray:
        """(rows, count) of the means across strips of the turned `window`, which `grey` shows."""
        size = (grey.shape[1], count) if self.sideways else (count, len(grey))
        strips = self.sign * cv2.resize(grey, size, interpolation=cv2.INTER_AREA)
        return (strips.T if self.sideways else strips)[:: -1 if self.flipped else 1]

    def bed(self, frames: Sequence[float], rows: np.ndarray) -> Bed:
        """The bed that lies at these (frames, strips) rows of the turned image."""
        top, left, bottom, right = self.box
        deep, long = (right - left, bottom - top) if self.sideways else (bottom - top, right - left)
        places = (np.arange(-1, rows.shape[1] + 1) + 0.5) * long / rows.shape[1] - 0.5
        rows = np.column_stack([2 * rows[:, 0] - rows[:, 1], rows, 2 * rows[:, -1] - rows[:, -2]])
        bed = Bed.from_grid(frames, places, deep - 1 - rows if self.flipped else rows, axis=int(not self.sideways))
        y0, x0, y1, x1 = bed.line
        return bed.facing_like(Bed(y1, x1, y0, x0) if self.sideways != self.flipped else bed).moved(top, left)


class Edge(NamedTuple):
    """Where the bed begins in the background."""

    view: _View
    rows: np.ndarray
    """In each strip of the turned picture."""


def find_edge(background: np.ndarray, grains: np.ndarray, grain_size: float, noise: float) -> Edge | None:
    """The unbroken edge, on any side, beyond which the image changes abruptly and no grains fly.

    `background` has the sign that makes grains bright, and `grains` holds the (y, x) of some candidates.
    """
    top, bottom = _inside_borders(background)
    left, right = _inside_borders(background[top:bottom].T) if top < bottom else (0, 0)
    if min(bottom - top, right - left) < _SMALLEST_VIEW_PX:
        return None
    box, places = (top, left, bottom, right), np.unique(np.round(grains / grain_size), axis=0) * grain_size
    depth = min(_DEEP_GRAINS * grain_size, _DEEP_SHARE_OF_VIEW * min(background.shape))
    lying = [_View(box, sideways, False, 1) for sideways in (False, True)]
    strips = [view.strips(background[view.window], min(_STRIPS, view.length)) for view in lying]
    for sign in (1, -1):  # A bed of the grains' own tone is the likelier, and needs less proof.
        steps = []
        for view, upright in zip(lying, strips, strict=True):
            for flipped in (False, True):
                if step := _step(sign * upright[:: -1 if flipped else 1], grain_size, noise):
                    steps.append((step[0], Edge(view._replace(flipped=flipped, sign=sign), step[1])))
        for _, edge in sorted(steps, key=lambda step: -step[0]):
            bed = edge.view.bed([0], edge.rows[None])
            if _stops_grains(bed, places, depth) and (sign > 0 or _gathers_grains(bed, places, background.shape)):
                return edge
    return None


def follow_edge(
    edge: Edge,
    background: np.ndarray,
    grain_size: float,
    frames: np.ndarray,
    seen_at: float,
    grey: Callable[[int, tuple[slice, slice]], np.ndarray],
) -> Bed:
    """The bed through these frames, from its edge in the background of frame `seen_at`. `grey` reads a window."""
    view, reach = edge.view, _reach(grain_size)
    count = int(np.clip(view.length / (_FINE_STRIP_GRAINS * grain_size), 2, _MOST_FINE_STRIPS))
    start = np.interp((np.arange(count) + 0.5) / count, (np.arange(len(edge.rows)) + 0.5) / len(edge.rows), edge.rows)
    above = max(int(start.min()) - _WALKS * reach, 0)
    near, start = view.without_air(above), start - above
    strips = near.strips(background[near.window], count)
    air, sand = (
        _running_median(_near(strips, start + side * reach, reach // 2)[1].mean(axis=0), 9) for side in (-1.5, 1.5)
    )
    step = np.maximum(sand - air, _FAINTEST_STEP * np.median(sand - air))
    if not (step > 0).all():
        return Bed(*view.bed([0], edge.rows[None]).line)

    def surface(strips: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Count the sand in a window, and move the window until it is half full."""
        for _ in range(_WALKS):
            last, values = _near(strips, rows, reach)
            # Tones near that of the air or of the sand count as wholly one, so that texture does not move the edge.
            before, rows = rows, last + 0.5 - np.clip(2 * (values - air) / step - 0.5, 0, 1).sum(axis=0)
            rows = np.clip(rows, -0.5, len(strips) - 0.5)
            if np.abs(rows - before).max() < reach / 2:
                break
        above, below = (_near(strips, rows + side * reach, reach // 2)[1].mean(axis=0) for side in (-1, 1))
        return _despiked(_filled(rows, below - above >= _FAINTEST_STEP * np.median(below - above)))

    rows, flat = surface(strips, start), max(_FLAT_PX, _FLAT_GRAINS * grain_size)
    first, last = (surface(near.strips(grey(frame, near.window), count), rows) for frame in frames[[0, -1]])
    rows = _at_sharp_rise(strips, rows, reach, step) + above
    times = min(len(frames) // _LEAST_FRAMES_APART + 1, _MOST_TIMES)
    # Grains in the air move the edge of one frame here and there. Erosion and travelling ripples move most of it.
    change = np.abs(_running_median(last - first, 5))
    if times < 2 or (np.median(change) < flat / 2 and np.sort(change)[int(0.85 * count)] < 2 * flat):
        grid, moments = rows[None], np.zeros(1)
    else:
        groups = frames[np.linspace(0, len(frames) - 1, times * _FRAMES_A_TIME).astype(int)].reshape(times, -1)
        grid, moments = np.empty((times, count)), groups.mean(axis=1)
        nearest = int(np.abs(moments - seen_at).argmin())
        for index in (*range(nearest, times), *range(nearest - 1, -1, -1)):
            before = rows if index == nearest else grid[index + (1 if index < nearest else -1)]
            # Grains only ever add to the grey, so a low rank of each pixel is free of them.
            empty = np.sort([grey(frame, view.window) for frame in groups[index]], axis=0)[1]
            strips = view.strips(empty, count)
            grid[index] = _at_sharp_rise(strips, surface(strips, before), reach, step)
        grid, moments = _steady_in_time(grid, moments, frames[[0, -1]], flat)
    grid = cv2.GaussianBlur(grid, (3, 1), 0, borderType=cv2.BORDER_REPLICATE)
    line = _straightened(grid)
    if np.sqrt(np.mean((grid - line) ** 2)) < flat and np.ptp(grid.mean(axis=1)) < flat:
        return Bed(*view.bed([0], line).line)
    return view.bed(moments.tolist(), grid)


def _at_sharp_rise(strips: np.ndarray, rows: np.ndarray, reach: int, step: np.ndarray) -> np.ndarray:
    """Lift each strip's row to the sharp rise out of the air, if there is one just above it.

    A crowd of grains leaves the air as bright as a dark patch of the bed, and by tone alone the bed sinks there.
    """
    (last, values), half, strip = _near(strips, rows, reach + 2), max(reach // 4, 1), np.arange(len(rows))
    lower, rises = values[: -2 * half], values[2 * half :] - values[: -2 * half]
    # The bed's own texture rises too, but from a higher tone.
    best = (rises / (lower - values.min(axis=0) + step / 4)).argmax(axis=0)
    spanned = np.clip(best + np.arange(2 * half + 1)[:, None], 0, len(values) - 2)
    slopes = np.maximum(np.diff(values, axis=0)[spanned, strip], 0) + 1e-9 * step
    middle = last - len(values) + 1.5 + (slopes * spanned).sum(axis=0) / slopes.sum(axis=0)
    # Where the two agree, the row by tone is the more exact.
    sunk = (rises[best, strip] > _SHARP_SHARE * step) & (rows - middle > _SUNK_SHARE * half)
    return np.where(sunk, _despiked(np.where(sunk, middle, rows)), rows)


def _steady_in_time(grid: np.ndarray, moments: np.ndarray, ends: np.ndarray, flat: float) -> tuple[np.ndarray, ...]:
    """Smooth (times, strips) rows and extend them to the `ends`. One shape serves unless it truly changes."""
    level = np.median(grid - np.median(grid, axis=0), axis=1, keepdims=True)
    shape = _despiked(grid - level)
    if np.quantile(np.abs(shape - np.median(shape, axis=0)), 0.8) < flat:
        shape = np.median(shape, axis=0)
    grid, beyond = level + shape, (moments[0] - ends[0]) / (moments[1] - moments[0])
    grid = np.vstack([grid[0] + beyond * (grid[0] - grid[1]), grid, grid[-1] + beyond * (grid[-1] - grid[-2])])
    return grid, np.array([ends[0], *moments, ends[1]])


def _reach(grain_size: float) -> int:
    return round(max(4, 1.5 * grain_size))


def _near(strips: np.ndarray, rows: np.ndarray, reach: int) -> tuple[np.ndarray, np.ndarray]:
    """The last row of a window round each strip's row, and the values in that window."""
    window = np.round(rows).astype(int) + np.arange(-reach, reach + 1)[:, None]
    return window[-1], strips[np.clip(window, 0, len(strips) - 1), np.arange(len(rows))]


def _running_median(values: np.ndarray, length: int) -> np.ndarray:
    """Along the last axis, mirrored at the ends so that an odd value there is outvoted too."""
    last = values.shape[-1] - 1
    window = np.abs(last - np.abs(last - np.abs(np.arange(last + 1)[:, None] + np.arange(length) - length // 2)))
    return np.sort(values[..., np.minimum(window, last)], axis=-1)[..., length // 2]


def _despiked(values: np.ndarray) -> np.ndarray:
    """A running median of three down the first axis, with Tukey's rule for the ends, which keeps a slope."""
    if len(values) < 4:
        return values
    padded = np.concatenate([[3 * values[1] - 2 * values[2]], values, [3 * values[-2] - 2 * values[-3]]])
    return np.sort([padded[:-2], values, padded[2:]], axis=0)[1]


def _straightened(grid: np.ndarray) -> np.ndarray:
    """(1, strips) of the line that fits the (frames, strips) best."""
    place, rows = np.arange(grid.shape[1]) - (grid.shape[1] - 1) / 2, grid.mean(axis=0)
    return (rows.mean() + place * (place @ rows) / (place @ place))[None]


def _inside_borders(image: np.ndarray) -> tuple[int, int]:
    """The rows between any blank margins, as registration or a video encoder leaves. Those end all at once."""

    def margin(rows: np.ndarray) -> int:
        blank = next((count for count, row in enumerate(rows) if (row != rows[0, 0]).any()), 0)
        return blank if (rows[blank] != rows[0, 0]).mean() > 0.3 and rows[blank].std() else 0

    return margin(image), len(image) - margin(image[::-1])


def _step(strips: np.ndarray, grain_size: float, noise: float) -> tuple[float, np.ndarray] | None:
    """The strength of the unbroken step up, going down the strips, and its row in each."""
    (rows, count), reach = strips.shape, _reach(grain_size)
    if rows < 4 * reach:
        return None
    sums = np.vstack([np.zeros(count), np.cumsum(strips, axis=0, dtype=float)])
    cuts = np.arange(reach, rows - 1)
    ends = np.minimum(cuts + reach, rows)
    local = (sums[ends] - sums[cuts]) / (ends - cuts)[:, None] - (sums[cuts] - sums[cuts - reach]) / reach
    # The bed goes on to the edge of the frame, which a wire or a water surface does not.
    overall = (sums[-1] - sums[cuts]) / (rows - cuts)[:, None] - sums[cuts] / cuts[:, None]
    strength = local + np.clip(overall, -0.5 * local, np.maximum(local, 0))
    # The bed's own texture has steps too, which may be sharper than a sloping surface. They do not rise out of the air.
    above = np.maximum(cuts - reach, reach)  # clear of the grains that rest on the surface
    raised = (sums[above] - sums[above - reach]) / reach - sums[cuts] / cuts[:, None]
    strength *= np.where(raised > _AIR_SHARE * np.maximum(overall, local), _BURIED_WEIGHT, 1)
    cut, strip = strength.argmax(axis=0), np.arange(count)
    row = cuts[cut] - 0.5

    step, far = np.median(local[cut, strip]), np.maximum(cut - 2 * reach, 0)
    # A gradient of the lighting rises as much just before the edge as across it.
    if step <= _LEAST_STEP_SIGMAS * noise or step <= 3 * np.median(local[far, strip] * (cut >= 2 * reach)):
        return None
    tolerance = max(2.5, grain_size, 0.01 * rows)
    on_curve = np.abs(row - _running_median(row, 5)) <= 2 * tolerance
    smooth = np.abs(np.diff(row, 2)) <= 2 * tolerance
    # A blank margin that moves, as after registration, has a ruled edge and no texture.
    ruled, blank = (
        np.ptp(np.sort(row)[[count // 4, -1 - count // 4]]) == 0,
        np.median(abs(np.diff(strips[-1]))) <= 0.02 * noise,
    )
    shows = local[cut, strip] > _FAINTEST_STEP * step
    judged = shows[:-2] & shows[1:-1] & shows[2:]
    if not judged.any():
        return None
    if min(on_curve[shows].mean(), smooth[judged].mean()) < _LEAST_SHARE_ON_CURVE or (ruled and blank):
        return None
    return float(np.median(strength[cut, strip])), _filled(row, on_curve & shows)


def _filled(rows: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """The rows, with those that were not seen put between their neighbours, or on along the bed's slope."""
    if seen.all() or seen.sum() < 2:
        return rows
    strip = np.arange(len(rows))
    line = np.polyval(np.polyfit(strip[seen], rows[seen], 1), strip)
    return line + np.interp(strip, strip[seen], (rows - line)[seen])


def _stops_grains(bed: Bed, places: np.ndarray, depth: float) -> bool:
    """Tell a bed from the edge of a light or a shadow, which grains fly across. A glint's place counts once."""
    deep = bed.height(*places.T) < -depth
    return bool(deep.sum() <= _MOST_DEEP_SHARE * (~deep).sum() + 2)


def _gathers_grains(bed: Bed, places: np.ndarray, shape: tuple[int, ...]) -> bool:
    """Tell a dark bed from the end of the light sheet: sand is thickest at the bed, and thins out away from it."""
    heights, top = bed.height(*places.T), bed.height([0, 0, shape[0], shape[0]], [0, shape[1]] * 2).max()
    near = ((heights > 0) & (heights < top / 4)).sum()
    return bool(near >= max(_FEWEST_GRAINS_FOR_DARK_BED, 0.4 * len(places)))
