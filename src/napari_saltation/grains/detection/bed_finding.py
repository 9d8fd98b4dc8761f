"""Find the sand bed in the background image."""

import cv2
import numpy as np

from napari_saltation.core.bed import Bed

_STRIPS = 32  # The edge is sought in each of this many strips, and a line is fitted through them.
_LEAST_STEP_SIGMAS = 2  # The step at the bed must stand this far above a pixel's noise.
_LEAST_SHARE_ON_LINE = 0.6  # Most strips must agree. The rest may hold a ripple or a shadow.
_DEEP_GRAINS, _MOST_DEEP_SHARE = 4, 0.25  # Few candidates lie this many grain widths under a true bed.


def find_bed(background: np.ndarray, grains: np.ndarray, grain_size: float, noise: float) -> Bed | None:
    """The straight edge, on any side, beyond which the image has the grains' colour and no grains fly.

    `background` has the sign that makes grains bright, and `grains` holds the (y, x) of some candidates.
    """
    top, bottom = _inside_borders(background)
    left, right = _inside_borders(background[top:bottom].T)
    background = background[top:bottom, left:right]
    height, width = background.shape
    best, strongest = None, 0.0
    for sideways in (False, True):
        size = (width, min(_STRIPS, height)) if sideways else (min(_STRIPS, width), height)
        strips = cv2.resize(background, size, interpolation=cv2.INTER_AREA)
        image, strips = (background.T, strips.T) if sideways else (background, strips)
        for flipped in (False, True):
            edge = _edge(strips[::-1] if flipped else strips, grain_size, noise)
            if edge is None or edge[0] <= strongest:
                continue
            first, last = (len(image) - 1 - row if flipped else row for row in edge[1:])
            first, last = (
                first + (last - first) * 0.5 / image.shape[1],
                last - (last - first) * 0.5 / image.shape[1],
            )
            ends = [(0.0, first), (height - 1.0, last)] if sideways else [(first, 0.0), (last, width - 1.0)]
            bed = Bed.of(ends[::-1] if sideways != flipped else ends).moved(top, left)
            if _stops_grains(bed, grains, grain_size):
                best, strongest = bed, edge[0]
    return best


def _inside_borders(image: np.ndarray) -> tuple[int, int]:
    """The rows between any blank margins, as registration or a video encoder leaves. Those end all at once."""

    def margin(rows: np.ndarray) -> int:
        blank = next((count for count, row in enumerate(rows) if (row != rows[0, 0]).any()), 0)
        return blank if (rows[blank] != rows[0, 0]).mean() > 0.3 and rows[blank].std() else 0

    return margin(image), len(image) - margin(image[::-1])


def _edge(strips: np.ndarray, grain_size: float, noise: float) -> tuple[float, float, float] | None:
    """The strength of the straight step up, going down the strips, and its row at their two outer edges."""
    rows, count = strips.shape
    reach = round(max(4, 1.5 * grain_size))
    if rows < 4 * reach:
        return None
    sums = np.vstack([np.zeros(count), np.cumsum(strips, axis=0, dtype=float)])
    cuts = np.arange(reach, rows - 1)
    ends = np.minimum(cuts + reach, rows)
    local = (sums[ends] - sums[cuts]) / (ends - cuts)[:, None] - (sums[cuts] - sums[cuts - reach]) / reach
    # The bed goes on to the edge of the frame, which a wire or a water surface does not.
    overall = (sums[-1] - sums[cuts]) / (rows - cuts)[:, None] - sums[cuts] / cuts[:, None]
    strength = local + np.clip(overall, -0.5 * local, np.maximum(local, 0))
    cut, strip = strength.argmax(axis=0), np.arange(count)
    place, row = (strip + 0.5) / count, cuts[cut] - 0.5

    step, far = np.median(local[cut, strip]), np.maximum(cut - 2 * reach, 0)
    # A gradient of the lighting rises as much just before the line as across it.
    if step <= _LEAST_STEP_SIGMAS * noise or step <= 3 * np.median(local[far, strip] * (cut >= 2 * reach)):
        return None
    left, right = np.triu_indices(count, count // 4)
    slope = np.median((row[right] - row[left]) / (place[right] - place[left]))
    miss = row - slope * place
    on_line = np.abs(miss - np.median(miss)) <= max(2.5, grain_size, 0.01 * rows) + abs(slope) / count
    # A blank margin that moves, as after registration, has a ruled edge and no texture.
    ruled, blank = np.ptp(np.quantile(row, (0.25, 0.75))) == 0, np.median(abs(np.diff(strips[-1]))) <= 0.02 * noise
    if on_line.mean() < _LEAST_SHARE_ON_LINE or (ruled and blank):
        return None
    slope, start = np.polyfit(place[on_line], row[on_line], 1)
    return float(np.median(strength[cut, strip])), start, start + slope


def _stops_grains(bed: Bed, grains: np.ndarray, grain_size: float) -> bool:
    """Tell a bed from the edge of a light or a shadow, which grains fly across."""
    places = np.unique(np.round(grains / grain_size), axis=0) * grain_size  # a glint returns to its place
    deep = bed.height(*places.T) < -_DEEP_GRAINS * grain_size
    return bool(deep.sum() <= _MOST_DEEP_SHARE * (~deep).sum() + 2)
