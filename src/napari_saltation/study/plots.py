"""The figures of a study. Every movie is shown, since the movie is the unit of replication."""

import math
import textwrap
from collections.abc import Iterator
from itertools import cycle
from typing import TYPE_CHECKING, Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from napari_saltation.core.estimates import quantity_named
from napari_saltation.grains.analysis.plots import FEWEST_PLOTTED
from napari_saltation.io.figures import COLOURS, paper_style
from napari_saltation.study.wording import heading

if TYPE_CHECKING:
    from napari_saltation.study.comparison import Study

_PANELS_ACROSS, _PANEL_INCHES = 3, 2.4
_SHARES = np.linspace(0.0, 0.99, 100)  # The last hundredth is left out, so that one outlier cannot set the axis.
_AS_TEXT: Any = {"text.parse_math": False}  # A condition's name may hold dollar signs.


def _panels(count: int) -> tuple[Figure, list[Any]]:
    rows = math.ceil(count / _PANELS_ACROSS)
    figure = Figure(figsize=(_PANELS_ACROSS * _PANEL_INCHES, 0.3 + 0.9 * rows * _PANEL_INCHES))
    return figure, [figure.add_subplot(rows, _PANELS_ACROSS, place + 1) for place in range(count)]


def _colours(study: "Study") -> dict[str, str]:
    return dict(zip(study.movies["condition"].unique(), cycle(COLOURS), strict=False))


def _by_movie(study: "Study", table: str) -> Iterator[tuple[str, list[pd.DataFrame]]]:
    rows = study.pooled[table]
    for condition, colour in _colours(study).items():
        yield colour, [movie for _, movie in rows[rows["condition"] == condition].groupby("movie")]


def _legend(figure: Figure, study: "Study") -> None:
    colours = _colours(study)
    lines = [Line2D([], [], color=colour, linewidth=2) for colour in colours.values()]
    with mpl.rc_context(_AS_TEXT):
        figure.legend(lines, list(colours), loc="outside upper center", ncols=min(len(colours), 4))


@paper_style()
def plot_estimates(study: "Study") -> Figure:
    """Each number against the condition: every movie as an open circle, and the mean with its 95% interval."""
    colours, measured = _colours(study), study.movies.dropna(subset="value")
    figure, panels = _panels(max(measured["quantity"].nunique(), 1))
    for axes, (quantity, rows) in zip(panels, measured.groupby("quantity", sort=False), strict=False):
        means = study.conditions[study.conditions["quantity"] == quantity].set_index("condition")
        scale = quantity_named(quantity).scale
        for place, (condition, colour) in enumerate(colours.items()):
            if len(values := scale * rows["value"][rows["condition"] == condition]):
                beside = place - 0.15 + np.linspace(-0.1, 0.1, len(values) + 2)[1:-1]
                axes.plot(beside, values, "o", markerfacecolor="none", color=colour)
                axes.plot([place + 0.1] * 2, scale * means.loc[condition, ["low", "high"]], color=colour)
                axes.plot(place + 0.1, scale * means.loc[condition, "value"], "s", color=colour)
        labels = [textwrap.fill(condition, max(30 // len(colours), 9)) for condition in colours]
        axes.set_xticks(range(len(colours)), labels, parse_math=False, rotation=90 * (len(colours) > 4))
        axes.set(xlim=(-0.6, len(colours) - 0.4), title=textwrap.fill(heading(quantity), 32))
    return figure


@paper_style()
def plot_distributions(study: "Study") -> Figure:
    """Cumulative distributions: a thin line for each movie, and a thick one for the mean of their quantiles."""
    figure, panels = _panels(len(study.subject.distributions))
    for axes, (label, (table, column)) in zip(panels, study.subject.distributions.items(), strict=True):
        for colour, movies in _by_movie(study, table):
            quantiles = [movie[column].quantile(_SHARES) for movie in movies if movie[column].notna().any()]
            if quantiles:
                axes.plot(np.transpose(quantiles), _SHARES, color=colour, linewidth=0.5, alpha=0.5)
                axes.plot(np.mean(quantiles, axis=0), _SHARES, color=colour, linewidth=1.8)
        axes.set(xlabel=label, ylim=(0, 1))
    for axes in panels[::_PANELS_ACROSS]:
        axes.set_ylabel("Share below")
    _legend(figure, study)
    return figure


@paper_style()
def plot_profiles(study: "Study") -> Figure:
    """Each movie's profiles by height."""
    figure, panels = _panels(len(study.subject.profiles))
    for axes, (label, column) in zip(panels, study.subject.profiles.items(), strict=True):
        for colour, movies in _by_movie(study, "profiles"):
            for layers in (movie[movie["points"] >= FEWEST_PLOTTED] for movie in movies):
                axes.plot(layers[column], 1e3 * layers["height_m"], color=colour, linewidth=0.9)
        axes.set(xlabel=label, ylim=(0, None))
        axes.ticklabel_format(axis="x", scilimits=(-3, 4))
    panels[0].set_ylabel("Height (mm)")
    _legend(figure, study)
    return figure
