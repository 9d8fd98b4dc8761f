"""Plots of what the detector found and learned, and of the kernel comparison."""

import math
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from napari_saltation.core.frames import MovieLike
from napari_saltation.io.figures import COLOURS, paper_style

if TYPE_CHECKING:
    from napari_saltation.grains.model import Model

_UNITS = {"px": "px", "px2": "px²", "deg": "°"}


def _label(column: str) -> str:
    name, _, unit = column.rpartition("_")
    return (f"{name} ({_UNITS[unit]})" if unit in _UNITS else column).replace("_", " ")


def _short(number: float) -> str:
    return f"{number:.0f}" if abs(number) >= 10 else f"{number:.2g}"


@paper_style()
def plot_gates(model: "Model") -> Figure:
    """A histogram of the grains that were learned from, for each checked quantity, with its accepted range shaded."""
    rows = max(math.ceil(len(model.gates) / 2), 1)
    figure = Figure(figsize=(4.5, 0.3 + 1.1 * rows))
    for place, (column, gate) in enumerate(model.gates.items(), 1):
        axes = figure.add_subplot(rows, 2, place)
        axes.stairs(gate.counts, gate.edges, fill=True, color=COLOURS[0])
        axes.axvspan(gate.low, gate.high, color=COLOURS[2], alpha=0.18, linewidth=0, zorder=0)
        # A range far wider than its histogram runs off the panel, and the title still gives its ends.
        first, last = gate.edges[0], gate.edges[-1]
        span = last - first
        left, right = np.clip([gate.low - span / 4, gate.high + span / 4], first - span, last + span)
        axes.set(xlim=(min(left, first), max(right, last)), yticks=[])
        axes.set_title(f"{_label(column)}: {_short(gate.low)} to {_short(gate.high)}", fontsize=8, pad=2)
        axes.spines["left"].set_visible(False)
    figure.suptitle("Your grains, with the accepted range shaded", fontsize=9)
    return figure


@paper_style()
def plot_kernel_comparison(comparison: pd.DataFrame) -> Figure:
    """The count, and F1 where there were annotations, for each kernel of `sweep_kernels`."""
    panels = {"grains_per_frame": "Grains a frame"} | ({"f1": "F1"} if "f1" in comparison else {})
    sizes = pd.Series(
        [
            f"{row.opening_width_px}×{row.opening_height_px}\n{row.closing_width_px}×{row.closing_height_px}"
            for row in comparison.itertuples()
        ],
        comparison.index,
    )
    places, names = pd.factorize(sizes)
    shapes = comparison["kernel_shape"].unique()
    width = 0.8 / len(shapes)
    figure = Figure(figsize=(4.5, 1 + 1.5 * len(panels)))
    column_of_axes = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
    for axes, (column, label) in zip(column_of_axes, panels.items(), strict=True):
        for rank, shape in enumerate(shapes):
            rows = (comparison["kernel_shape"] == shape).to_numpy()
            axes.bar(places[rows] + width * (rank + 0.5) - 0.4, comparison[column][rows], width, label=shape)
        axes.set_ylabel(label)
    top, bottom = column_of_axes[0], column_of_axes[-1]
    if "f1" in comparison:
        annotated = comparison["annotated_per_frame"].iloc[0]
        top.axhline(annotated, color="black", linestyle="--", linewidth=0.8, label="annotated")
        bottom.set_ylim(0, 1)
    bottom.set_xticks(range(len(names)), names)
    bottom.set_xlabel("Opening over closing (px)")
    figure.legend(
        *top.get_legend_handles_labels(),
        loc="outside upper center",
        ncols=4,
        columnspacing=1,
        handlelength=1.2,
    )
    return figure


@paper_style()
def plot_frame(movie: MovieLike, tracks: pd.DataFrame, frame: int) -> Figure:
    """One frame, with its grains ringed and their trajectories so far."""
    image = np.asarray(movie[frame], float)
    figure = Figure(figsize=(7, 0.6 + 6.5 * image.shape[0] / image.shape[1]))
    axes = figure.subplots()
    axes.imshow(((image - image.min()) / (np.ptp(image) or 1)) ** 0.65, cmap="gray")
    now = tracks[tracks["frame"] == frame]
    axes.scatter(now["x"], now["y"], s=70, facecolors="none", edgecolors="#ffd23f", linewidths=0.6)
    for _, track in tracks[tracks["track_id"].isin(now["track_id"]) & (tracks["frame"] <= frame)].groupby("track_id"):
        axes.plot(track["x"], track["y"], color="white", linewidth=0.5, alpha=0.7)
    axes.set(xlabel="x (px)", ylabel="y (px)", title=f"Frame {frame}")
    return figure
