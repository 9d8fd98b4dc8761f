"""The rows of one track, column by column."""

import numpy as np

from napari_saltation.filaments import polylines
from napari_saltation.filaments.grey_movie import holds

Rows = dict[str, np.ndarray]
CENTRELINE = "centreline_yx_px"
WINDOW = ["window_y_px", "window_x_px", "window_length_px", "window_width_px", "window_angle_deg"]
ENDS = ["end1_y_px", "end1_x_px", "end2_y_px", "end2_x_px"]
COLUMNS: dict[str, type] = {
    **dict.fromkeys(["track_id", "frame"], np.int64),
    **dict.fromkeys(["y", "x", "length_px", "along_px", *ENDS, "brightness", "confidence"], float),
    **dict.fromkeys(["bridged", "in_trajectory"], bool),
    **dict.fromkeys(["drift_y_px", "drift_x_px", *WINDOW], float),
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
        **dict(zip(WINDOW, windows.T, strict=True)),
        CENTRELINE: np.array([polylines.as_text(line) for line in lines], object),
    }


def pick(rows: Rows, which: np.ndarray | slice) -> Rows:
    return {name: column[which] for name, column in rows.items()}


def join(parts: list[Rows]) -> Rows:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def in_view(rows: Rows, shape: tuple[int, ...], drift: np.ndarray) -> Rows:
    """Drop the rows whose midpoint has left the frame, and the bridges that lead to them. Add the stage's drift."""
    shown = holds(shape, np.column_stack([rows["y"], rows["x"]]))
    rows = pick(rows, shown) if (shown & ~rows["bridged"]).any() else rows
    seen = np.flatnonzero(~rows["bridged"])
    rows = pick(rows, slice(seen[0], seen[-1] + 1))
    rows["along_px"] = rows["along_px"] - rows["along_px"][0]
    return rows | {"drift_y_px": drift[rows["frame"], 0], "drift_x_px": drift[rows["frame"], 1]}


def clarity(snr: np.ndarray) -> np.ndarray:
    """From 0 for a filament that is lost in the noise, to 1."""
    return 1 - np.exp(-((np.maximum(snr, 0) / 6) ** 2))
