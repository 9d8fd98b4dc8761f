"""Figures of transport. Save them with `figure.savefig`."""

from numbers import Integral

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from scipy.spatial import KDTree

from napari_saltation.core.recording import without_recording
from napari_saltation.core.tracks import without_deleted
from napari_saltation.filaments.analysis.transport import Transport
from napari_saltation.filaments.axon.kymograph import Kymograph
from napari_saltation.io.figures import COLOURS, PAGE_INCHES, paper_style
from napari_saltation.io.plotted import Rows, stands_for

TRACK_WIDTH = 0.8
_TRACK_COLOURS = ("#FF5722", "#1E9BFF", "#00B875", "#F03FB0", "#D99800", "#9B6BFF")  # These show on black and on white.
_ON_AXON_SIGMAS, _LEAST_SHARE_ON_AXON = 3, 0.3
_STATES = {
    "anterograde": COLOURS[0],
    "retrograde": COLOURS[1],
    "forward": COLOURS[2],
    "backward": COLOURS[3],
    "pause": "#8c8c8c",
    "": "none",
}


@paper_style()
def plot_positions(result: Transport) -> Figure:
    """Each filament's position against time, coloured by what it is doing."""
    figure = Figure(figsize=(PAGE_INCHES, 3))
    axes = figure.subplots()
    for number, track in result.positions.groupby("track_id"):
        points = track[["time_s", "position_um"]].to_numpy()
        steps = np.stack([points[:-1], points[1:]], axis=1)
        colours = [_STATES[state] for state in track["state"].iloc[:-1]]
        line = axes.add_collection(LineCollection(list(steps), colors=colours, capstyle="round"))
        stands_for(line, Rows("positions", "time_s", f"track_id == {number!r}"))
        axes.annotate(f" {number}", tuple(points[-1]), fontsize=8, va="center", parse_math=False)
    axes.autoscale()
    axes.set(xlabel="Time (s)", ylabel="Position (µm)")
    shown = [state for state in _STATES if state and (result.positions["state"] == state).any()]
    if shown:
        handles = [Line2D([], [], color=_STATES[state], label=state) for state in shown]
        figure.legend(handles=handles, loc="outside upper center", ncols=5, handlelength=1, columnspacing=1)
    return figure


@paper_style()
def plot_kymograph(kymograph: Kymograph, tracks: pd.DataFrame | None = None) -> Figure:
    """Time runs downwards. A track's own kymograph shows its ends, and any `tracks` on this axon their midpoints."""
    figure = Figure(figsize=(PAGE_INCHES, 3.5))
    axes = figure.subplots()
    time, position, (image, row_step) = kymograph.time, kymograph.position, kymograph.even_rows()
    half_frame, half_place = row_step / 2, (position[1] - position[0]) / 2
    extent = position[0] - half_place, position[-1] + half_place, time[-1] + half_frame, time[0] - half_frame
    darkest, brightest = np.nanpercentile(image, [1, 99.8]) if np.isfinite(image).any() else (0, 1)
    axes.imshow(image, cmap="gray", vmin=darkest, vmax=brightest, extent=extent, aspect="auto")
    if (in_view := position[np.isfinite(image).any(axis=0)]).size:  # A path may run on past the frame's edge.
        axes.set(xlim=(in_view[0] - half_place, in_view[-1] + half_place), facecolor="black")
    if kymograph.ends is not None and kymograph.middle is not None:
        marks = kymograph.ends if np.isfinite(kymograph.ends).any() else kymograph.middle
        axes.plot(marks, time, color=COLOURS[4], linewidth=0.8)
        axes.set_title(f"Track {kymograph.track_id}", parse_math=False)
    if tracks is not None:
        draw_tracks(axes, kymograph, tracks)
    name = "Distance anterograde" if kymograph.oriented else "Position along the axon"
    axes.set(xlabel=f"{name} ({kymograph.position_unit})", ylabel=f"Time ({kymograph.time_unit})")
    return figure


def places_on(kymograph: Kymograph, tracks: pd.DataFrame) -> pd.Series:
    """The position on this axon of each row of the tracks that belong to it, or NaN where a row is off it."""
    axon = kymograph.axon
    tracks = tracks[tracks["frame"] < len(axon.drift)]
    points = tracks[["y", "x"]].to_numpy() - axon.drift[tracks["frame"]]
    place = KDTree(axon.points).query(points, distance_upper_bound=_ON_AXON_SIGMAS * axon.sigma)[1]
    places = pd.Series(np.append(kymograph.position, np.nan)[place], tracks.index)
    return places[places.notna().groupby(tracks["track_id"]).transform("mean") > _LEAST_SHARE_ON_AXON]


def draw_tracks(axes: Axes, kymograph: Kymograph, tracks: pd.DataFrame) -> dict[int, list[Artist]]:
    """Draw the tracks that lie on this axon, and return each one's line and label by its number."""
    drawn: dict[int, list[Artist]] = {}
    rows = without_recording(without_deleted(tracks))[["track_id", "frame", "y", "x"]].reset_index(drop=True)
    on_axon = places_on(kymograph, rows)
    for order, (number, track) in enumerate(rows.loc[on_axon.index].assign(place=on_axon).groupby("track_id")):
        # A track keeps its colour when others are edited.
        colour = _TRACK_COLOURS[(int(number) if isinstance(number, Integral) else order) % len(_TRACK_COLOURS)]
        places, time = track["place"].to_numpy(), kymograph.time[track["frame"].to_numpy()]
        (line,) = axes.plot(places, time, color=colour, linewidth=TRACK_WIDTH, scalex=False, scaley=False)
        first = np.isfinite(places).argmax()
        label = axes.text(places[first], time[first], f" {number}", color=colour, fontsize=7, va="top")
        label.set(parse_math=False, clip_on=True, in_layout=False)
        drawn[number] = [line, label]
    return drawn


@paper_style()
def plot_runs(result: Transport) -> Figure:
    """Histograms of the runs' speeds, lengths and durations as they were filmed, by direction."""
    figure = Figure(figsize=(PAGE_INCHES, 2.5))
    labels = {"mean_speed_um_s": "Speed (µm/s)", "distance_um": "Length (µm)", "duration_s": "Duration (s)"}
    for axes, (column, label) in zip(figure.subplots(1, len(labels)), labels.items(), strict=True):
        edges = np.histogram_bin_edges(
            np.r_[0, result.runs[column]].astype(float), int(np.clip(len(result.runs) ** 0.5 * 2, 8, 30))
        )
        for direction, runs in result.runs.groupby("direction"):
            counts = np.histogram(runs[column], edges)[0]
            axes.stairs(counts, edges, color=_STATES[direction], label=f"{direction} (n = {len(runs)})")
            bars = axes.stairs(counts, edges, color=_STATES[direction], fill=True, alpha=0.2)
            stands_for(bars, Rows("runs", column, f"direction == {direction!r}"))
        axes.set(xlabel=label, ylabel="Runs")
        axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    if len(result.runs):
        figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=2, columnspacing=1)
    return figure


@paper_style()
def plot_durations(result: Transport) -> Figure:
    """Kaplan–Meier curves of how long runs and pauses last."""
    figure = Figure(figsize=(3.5, 3.0))
    axes = figure.subplots()
    for state, curve in result.durations.groupby("state", sort=False):
        steps = np.r_[0, curve["duration_s"]], np.r_[1, curve["share_longer"]]
        axes.step(*steps, where="post", color=_STATES.get(state, "black"), label="any run" if state == "run" else state)
    axes.set(xlabel="Duration (s)", ylabel="Share that last longer", xlim=(0, None), ylim=(0, 1.02))
    if len(result.durations):
        figure.legend(loc="outside upper center", ncols=2)
    return figure
