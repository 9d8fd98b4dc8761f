"""Plots of what the detector found and learned, and of the kernel comparison."""

import math
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from napari_saltation.core.frames import MovieLike
from napari_saltation.core.headings import heading_of
from napari_saltation.grains.training.gates import LEVELS
from napari_saltation.io.figures import COLOURS, PAGE_INCHES, paper_style

if TYPE_CHECKING:
    from napari_saltation.grains.model import Model

_GATES_ACROSS = 4


def _short(number: float) -> str:
    return f"{number:.0f}" if abs(number) >= 10 else f"{number:.2g}"


@paper_style()
def plot_gates(model: "Model", white: float = np.inf) -> Figure:
    """A histogram of the grains that were learned from, for each checked quantity, with its accepted range shaded.

    A range is shown only as far as the movie can go, which for a level is `white`.
    """
    rows = max(math.ceil(len(model.gates) / _GATES_ACROSS), 1)
    figure = Figure(figsize=(PAGE_INCHES, 0.3 + 1.1 * rows))
    for place, (column, gate) in enumerate(model.gates.items(), 1):
        axes = figure.add_subplot(rows, _GATES_ACROSS, place)
        axes.stairs(gate.counts, gate.edges, fill=True, color=COLOURS[0])
        most = white if column in LEVELS else 1 if column == "saturation" else np.inf
        high = min(gate.high, most)
        axes.axvspan(gate.low, high, color=COLOURS[2], alpha=0.18, linewidth=0, zorder=0)
        # A range far wider than its histogram runs off the panel, and the title still gives its ends.
        first, last = gate.edges[0], gate.edges[-1]
        span = last - first
        left, right = np.clip([gate.low - span / 4, min(high + span / 4, most)], first - span, last + span)
        axes.set(xlim=(min(left, first), max(right, last)), yticks=[])
        axes.set_title(f"{heading_of(column).text}: {_short(gate.low)} to {_short(high)}", fontsize=8, pad=2)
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
    figure = Figure(figsize=(PAGE_INCHES, 2.6))
    row = figure.subplots(1, len(panels), squeeze=False)[0]
    for axes, (column, label) in zip(row, panels.items(), strict=True):
        for rank, shape in enumerate(shapes):
            rows = (comparison["kernel_shape"] == shape).to_numpy()
            axes.bar(places[rows] + width * (rank + 0.5) - 0.4, comparison[column][rows], width, label=shape)
        axes.set(xlabel="Opening over closing (px)", ylabel=label)
        axes.set_xticks(range(len(names)), names)
    if "f1" in comparison:
        annotated = comparison["annotated_per_frame"].iloc[0]
        row[0].axhline(annotated, color="black", linestyle="--", linewidth=0.8, label="annotated")
        row[1].set_ylim(0, 1)
    figure.legend(
        *row[0].get_legend_handles_labels(),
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
    figure = Figure(figsize=(PAGE_INCHES, 0.6 + 6.5 * image.shape[0] / image.shape[1]))
    axes = figure.subplots()
    axes.imshow(((image - image.min()) / (np.ptp(image) or 1)) ** 0.65, cmap="gray")
    now = tracks[tracks["frame"] == frame]
    axes.scatter(now["x"], now["y"], s=70, facecolors="none", edgecolors="#ffd23f", linewidths=0.6)
    for _, track in tracks[tracks["track_id"].isin(now["track_id"]) & (tracks["frame"] <= frame)].groupby("track_id"):
        axes.plot(track["x"], track["y"], color="white", linewidth=0.5, alpha=0.7)
    axes.set(xlabel="x (px)", ylabel="y (px)", title=f"Frame {frame}")
    return figure
