"""The rows of one track, column by column."""

import numpy as np

from napari_saltation.core.editing import SPLICED
from napari_saltation.filaments import polylines
from napari_saltation.filaments.grey_movie import holds
from napari_saltation.filaments.seeds import Seed

Rows = dict[str, np.ndarray]
ERROR = "along_error_px"
SWAP = "swap_chance"
LEAST_SWAP_CHANCE = 0.2  # A smaller one is not worth a look.
CENTRELINE = "centreline_yx_px"
WINDOW = ["window_y_px", "window_x_px", "window_length_px", "window_width_px", "window_angle_deg"]
ENDS = ["end1_y_px", "end1_x_px", "end2_y_px", "end2_x_px"]
DRIFT = ["drift_y_px", "drift_x_px"]
COLUMNS: dict[str, type] = {
    **dict.fromkeys(["track_id", "frame"], np.int64),
    **dict.fromkeys(["y", "x", "length_px", "along_px", *ENDS, "brightness", "confidence", SWAP, ERROR], float),
    **dict.fromkeys(["bridged", "in_trajectory", SPLICED], bool),
    **dict.fromkeys(["method", "event"], object),
    **dict.fromkeys(["partner_id", "axon_id"], np.int64),
    **dict.fromkeys([*DRIFT, *WINDOW], float),
    CENTRELINE: object,
}


def make_rows(
    frames: np.ndarray,
    lines: list[np.ndarray] | np.ndarray,
    *,
    length: np.ndarray,
    along: np.ndarray,
    brightness: np.ndarray,
    confidence: np.ndarray,
    bridged: np.ndarray,
    windows: np.ndarray,
    method: str,
    error: np.ndarray | float = np.nan,
) -> Rows:
    """`lines` are the centrelines, each with an odd number of evenly spaced points."""
    first, middle, last = np.array([(line[0], line[len(line) // 2], line[-1]) for line in lines]).swapaxes(0, 1)
    return {
        "frame": frames,
        "y": middle[:, 0],
        "x": middle[:, 1],
        "length_px": length,
        "along_px": along,
        **dict(zip(ENDS, (*first.T, *last.T), strict=True)),
        "brightness": brightness,
        "confidence": np.where(bridged, 0.0, confidence),
        "bridged": bridged,
        "in_trajectory": np.ones(len(frames), bool),
        ERROR: np.where(bridged, np.nan, error),
        SWAP: np.zeros(len(frames)),
        SPLICED: np.zeros(len(frames), bool),
        "method": np.full(len(frames), method, object),
        "event": np.full(len(frames), "none", object),
        "partner_id": np.full(len(frames), -1),
        "axon_id": np.full(len(frames), -1),
        **dict(zip(WINDOW, windows.T, strict=True)),
        CENTRELINE: np.array([polylines.as_text(line) for line in lines], object),
    }


def pick(rows: Rows, which: np.ndarray | slice) -> Rows:
    return {name: column[which] for name, column in rows.items()}


def join(parts: list[Rows]) -> Rows:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def in_view(rows: Rows, shape: tuple[int, ...], drift: np.ndarray) -> Rows:
    """Drop the rows whose midpoint has left the frame, and the bridges that lead to them. Add the stage's drift."""
    shown = holds(shape, middles(rows))
    rows = pick(rows, shown) if (shown & ~rows["bridged"]).any() else rows
    seen = np.flatnonzero(~rows["bridged"])
    rows = pick(rows, slice(seen[0], seen[-1] + 1))
    rows["along_px"] = rows["along_px"] - rows["along_px"][0]
    if len(rows["frame"]) > 1:
        rows["event"], points = rows["event"].copy(), middles(rows)
        for kind, row, inner, limit in (("enter", 0, 1, 0), ("leave", -1, -2, shape[0] - 1)):
            # It is at the frame's edge if half its length, or two more such steps, would take it out.
            step = points[row] - points[inner]
            ends = [[rows[y][row], rows[x][row]] for y, x in (ENDS[:2], ENDS[2:])]
            if rows["frame"][row] != limit and not holds(shape, np.array([points[row] + 2 * step, *ends])).all():
                rows["event"][row] = kind
    drift = drift[rows["frame"]] - drift[0]
    return rows | dict(zip(DRIFT, drift.T, strict=True))


def middles(rows: Rows) -> np.ndarray:
    return np.column_stack([rows["y"], rows["x"]])


def sureness(rows: Rows | None) -> float:
    """About how many of its rows are right. Of two tracks of one thing, the surer is kept."""
    return float(rows["confidence"].sum()) if rows else -1.0


def clarity(snr: np.ndarray) -> np.ndarray:
    """From 0 for a filament that is lost in the noise, to 1."""
    return 1 - np.exp(-((np.maximum(snr, 0) / 6) ** 2))


def seed_of(rows: Rows, track_id: int = 0) -> Seed:
    """A click on a track where it is first sure."""
    row = int(np.argmax(rows["confidence"] >= 0.9 * rows["confidence"].max()))
    return Seed(track_id, int(rows["frame"][row]), middles(rows)[row : row + 1])


def numbered(tracks: dict[int, Rows]) -> list[tuple[Seed, Rows | None]]:
    """Tracks that were found unaided, numbered afresh in order of appearance, each with a seed that would give it."""
    order = sorted(tracks, key=lambda old: (tracks[old]["frame"][0], tracks[old]["y"][0], tracks[old]["x"][0]))
    ids = {old: new for new, old in enumerate(order)}
    for rows in tracks.values():
        rows["partner_id"] = np.array([ids.get(old, -1) for old in rows["partner_id"].tolist()])
    return [(seed_of(tracks[old], ids[old]), tracks[old]) for old in order]
