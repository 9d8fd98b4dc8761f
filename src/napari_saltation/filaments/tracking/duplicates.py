"""Where axons cross, branch or run side by side, one cargo shows on two kymographs. Make one track of it."""

import numpy as np

from napari_saltation.filaments import polylines
from napari_saltation.filaments.tracking.rows import CENTRELINE, ENDS, Rows, join, middles, pick, sureness

_MOSTLY = 0.6


def merged(tracks: list[tuple[int, Rows]], sigma: float) -> dict[int, Rows]:
    """The tracks to keep, by their place in the list. Each comes with the number of the axon that it was found on."""
    kept: dict[int, Rows] = {}
    boxes = np.full((len(tracks), 2, 3), np.nan)
    free: list[Rows] = []
    # A track on a path may be only where a free filament cuts that path, so the free ones come first.
    for number in sorted(range(len(tracks)), key=lambda k: (tracks[k][0] >= 0, -sureness(tracks[k][1]))):
        axon, rows = tracks[number]
        if free and _lies_on(rows, free, sigma):
            continue
        free += [rows] * (axon < 0)
        box = _box(rows, sigma)
        near = np.flatnonzero((boxes[:, 0] <= box[1]).all(axis=1) & (boxes[:, 1] >= box[0]).all(axis=1)).tolist()
        shared = {other: _together(rows, kept[other], sigma) for other in near if tracks[other][0] != axon}
        for other, together in shared.items():
            if (longer := _continued(kept[other], rows, together)) is not None:
                kept[other], boxes[other] = longer, _box(longer, sigma)
                break
        else:
            if not shared or np.any(list(shared.values()), axis=0).mean() < _MOSTLY:
                kept[number], boxes[number] = rows, box
    return kept


def touches(rows: Rows, frame: int, point: np.ndarray, sigma: float) -> bool:
    """Whether the point is on the track's centreline in that frame."""
    if not rows["frame"][0] <= frame <= rows["frame"][-1]:
        return False
    line = polylines.from_text(rows[CENTRELINE][np.searchsorted(rows["frame"], frame)])
    return bool(polylines.nearest(line, point[None])[1][0] < 3 * sigma)


def _lies_on(rows: Rows, filaments: list[Rows], sigma: float) -> bool:
    seen = list(zip(rows["frame"][~rows["bridged"]], middles(rows)[~rows["bridged"]], strict=True))
    on = [
        any(touches(other, frame, point, sigma) for other in filaments) for frame, point in seen[:: len(seen) // 20 + 1]
    ]
    return bool(np.mean(on) > _MOSTLY)


def _box(rows: Rows, sigma: float) -> np.ndarray:
    points = np.column_stack([rows["frame"], middles(rows)])
    margin = np.array([0, 1, 1]) * (3 * sigma + rows["length_px"].max() / 2)
    return np.array([points.min(axis=0) - margin, points.max(axis=0) + margin])


def _together(rows: Rows, other: Rows, sigma: float) -> np.ndarray:
    """For each row, whether the other track is at the same place in that frame."""
    at = np.searchsorted(other["frame"], rows["frame"]).clip(max=len(other["frame"]) - 1)
    apart = middles(rows) - middles(other)[at]
    ends = np.column_stack([other[name][at] for name in ENDS])
    across = polylines.unit(ends[:, 2:] - ends[:, :2])[:, ::-1] * (1, -1)
    beside = np.abs((apart * across).sum(axis=1)) > 2 * sigma + 0.35 * np.minimum(other["length_px"][at], 4 * sigma)
    near = ~beside & (np.hypot(*apart.T) < 3 * sigma + 0.35 * other["length_px"][at])
    alike = 5 * rows["length_px"] > other["length_px"][at]
    return alike & (other["frame"][at] == rows["frame"]) & near


def _continued(track: Rows, rows: Rows, together: np.ndarray) -> Rows | None:
    """The track carried on by these rows, if they go with it to where it ends and then go farther."""
    frames, first, last = rows["frame"], track["frame"][0], track["frame"][-1]
    during = (frames >= first) & (frames <= last)
    if not together.any() or together[during].mean() < _MOSTLY:
        return None
    for edge, beyond in ((0, frames < first), (-1, frames > last)):
        seam = np.flatnonzero(during)[edge]
        if beyond.sum() >= 3 and together[seam]:
            # The two paths may run opposite ways.
            heading = [np.polyfit(each["along_px"], middles(each), 1)[0] for each in (track, rows)]
            along = np.copysign(1, heading[0] @ heading[1]) * (rows["along_px"] - rows["along_px"][seam])
            more = pick(rows | {"along_px": along + track["along_px"][edge]}, beyond)
            track = join([track, more] if edge else [more, track])
    return track if track["frame"][0] < first or track["frame"][-1] > last else None
