"""Figures of transport. Save them with `figure.savefig`."""

import numpy as np
import pandas as pd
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
from napari_saltation.io.figures import COLOURS, paper_style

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
    figure = Figure(figsize=(5, 3.4))
    axes = figure.subplots()
    for number, track in result.positions.groupby("track_id"):
        points = track[["time_s", "position_um"]].to_numpy()
        steps = np.stack([points[:-1], points[1:]], axis=1)
        colours = [_STATES[state] for state in track["state"].iloc[:-1]]
        axes.add_collection(LineCollection(list(steps), colors=colours, capstyle="round"))
        axes.annotate(f" {number}", tuple(points[-1]), fontsize=8, va="center", parse_math=False)
    axes.autoscale()
    axes.set(xlabel="Time (s)", ylabel="Position along the axon (µm)")
    shown = [state for state in _STATES if state and (result.positions["state"] == state).any()]
    if shown:
        handles = [Line2D([], [], color=_STATES[state], label=state) for state in shown]
        figure.legend(handles=handles, loc="outside upper center", ncols=3, handlelength=1, columnspacing=1)
    return figure


@paper_style()
def plot_kymograph(kymograph: Kymograph, tracks: pd.DataFrame | None = None) -> Figure:
    """Time runs downwards. A track's own kymograph shows its ends, and any `tracks` on this axon their midpoints."""
    figure = Figure(figsize=(5, 3.8))
    axes = figure.subplots()
    time, position, (image, row_step) = kymograph.time, kymograph.position, kymograph.even_rows()
    half_frame, half_place = row_step / 2, (position[1] - position[0]) / 2
    extent = position[0] - half_place, position[-1] + half_place, time[-1] + half_frame, time[0] - half_frame
    darkest, brightest = np.nanpercentile(image, [1, 99.8]) if np.isfinite(image).any() else (0, 1)
    axes.imshow(image, cmap="gray", vmin=darkest, vmax=brightest, extent=extent, aspect="auto")
    if kymograph.ends is not None and kymograph.middle is not None:
        marks = kymograph.ends if np.isfinite(kymograph.ends).any() else kymograph.middle
        axes.plot(marks, time, color=COLOURS[4], linewidth=0.8)
        axes.set_title(f"Track {kymograph.track_id}", parse_math=False)
    if tracks is not None:
        _draw_tracks(axes, kymograph, without_recording(without_deleted(tracks)))
    name = "Distance anterograde" if kymograph.oriented else "Position along the axon"
    axes.set(xlabel=f"{name} ({kymograph.position_unit})", ylabel=f"Time ({kymograph.time_unit})")
    return figure


def _draw_tracks(axes: Axes, kymograph: Kymograph, tracks: pd.DataFrame) -> None:
    axon, time = kymograph.axon, kymograph.time
    path = KDTree(axon.points)
    for order, (number, track) in enumerate(tracks.groupby("track_id")):
        frames = track["frame"].to_numpy()
        distance, place = path.query(track[["y", "x"]].to_numpy() - axon.drift[frames])
        if (on_it := distance < 3 * axon.sigma).mean() > 0.3:
            colour, first = COLOURS[order % len(COLOURS)], on_it.argmax()
            axes.plot(np.where(on_it, kymograph.position[place], np.nan), time[frames], color=colour, linewidth=0.8)
            corner = kymograph.position[place[first]], time[frames[first]]
            axes.annotate(f" {number}", corner, color=colour, fontsize=7, va="top", parse_math=False)


@paper_style()
def plot_runs(result: Transport) -> Figure:
    """Histograms of the runs' speeds, lengths and durations as they were filmed, by direction."""
    figure = Figure(figsize=(3.5, 4.5))
    labels = {"mean_speed_um_s": "Speed (µm/s)", "distance_um": "Length (µm)", "duration_s": "Duration (s)"}
    for axes, (column, label) in zip(figure.subplots(len(labels)), labels.items(), strict=True):
        edges = np.histogram_bin_edges(
            np.r_[0, result.runs[column]].astype(float), int(np.clip(len(result.runs) ** 0.5 * 2, 8, 30))
        )
        for direction, runs in result.runs.groupby("direction"):
            counts = np.histogram(runs[column], edges)[0]
            axes.stairs(counts, edges, color=_STATES[direction], label=f"{direction} (n = {len(runs)})")
            axes.stairs(counts, edges, color=_STATES[direction], fill=True, alpha=0.2)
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
