"""Figures of transport. Save them with `figure.savefig`."""

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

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
def plot_kymograph(kymograph: Kymograph) -> Figure:
    """Time runs downwards. The tracked ends are drawn on it, or the midpoint of a track without ends."""
    figure = Figure(figsize=(5, 3.8))
    axes = figure.subplots()
    time, position, image = kymograph.time, kymograph.position, kymograph.image
    half_frame, half_place = np.diff(np.unique(time)).min(initial=np.ptp(time)) / 2, (position[1] - position[0]) / 2
    if np.ptp(np.diff(time)) > 1e-6 * half_frame:  # An image has even rows, so each shows the frame nearest in time.
        rows = np.linspace(time[0], time[-1], min(round(np.ptp(time) / half_frame) + 1, 8 * len(time)))
        image = image[np.interp(rows, time, np.arange(len(time))).round().astype(int)]
    extent = position[0] - half_place, position[-1] + half_place, time[-1] + half_frame, time[0] - half_frame
    darkest, brightest = np.nanpercentile(image, [1, 99.8]) if np.isfinite(image).any() else (0, 1)
    axes.imshow(image, cmap="gray", vmin=darkest, vmax=brightest, extent=extent, aspect="auto")
    if kymograph.ends is not None and kymograph.middle is not None:
        marks = kymograph.ends if np.isfinite(kymograph.ends).any() else kymograph.middle
        axes.plot(marks, time, color=COLOURS[4], linewidth=0.8)
        axes.set_title(f"Track {kymograph.track_id}", parse_math=False)
    name = "Distance anterograde" if kymograph.oriented else "Position along the axon"
    axes.set(xlabel=f"{name} ({kymograph.position_unit})", ylabel=f"Time ({kymograph.time_unit})")
    return figure
