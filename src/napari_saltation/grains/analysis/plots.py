"""Plots of the saltation tables, each the width of a journal's page."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from napari_saltation.core.recording import Recording
from napari_saltation.io.figures import COLOURS, PAGE_INCHES, paper_style
from napari_saltation.io.plotted import Rows, stands_for

MM = GRAMS = 1e3
FEWEST_PLOTTED = 10  # points in a layer, for it to be worth drawing


def _panels(count: int, **shared: Any) -> tuple[Figure, Any]:
    figure = Figure(figsize=(PAGE_INCHES, 2.6))
    return figure, figure.subplots(1, count, **shared)


def _legend_above(axes: Axes, **look: Any) -> Legend:
    """Where it covers no data."""
    return axes.legend(
        loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0, borderpad=0.2, labelspacing=0.2, **look
    )


def _by_height(line: Line2D, axis: int, where: str | None = None) -> None:
    stands_for(line, Rows("points", "height_m", where, axis))


def _say_empty(axes: Axes, text: str) -> None:
    axes.text(0.5, 0.5, text, transform=axes.transAxes, ha="center", va="center", color="grey")
    axes.set(xticks=[], yticks=[])


def _histograms(axes: Axes, label: str, table: str, series: dict[str, pd.Series], scale: float = 1.0) -> None:
    """Counts of these columns of the result's `table`, on shared bins. The legend counts those beyond the axis."""
    axes.set(xlabel=label, ylabel="Count")
    values = {name: scale * column.dropna().to_numpy(float) for name, column in series.items()}
    pooled = np.concatenate(list(values.values()))
    if not len(pooled):
        _say_empty(axes, "none filmed")
        return
    low, high = np.quantile(pooled, 0.005, method="lower"), np.quantile(pooled, 0.995, method="higher")
    bins = int(np.clip(np.sqrt(2 * len(pooled)), 12, 40))
    edges = np.asarray(MaxNLocator(bins, steps=[1, 2, 5, 10]).tick_values(min(low, 0), max(high, 1e-9)))
    for colour, (name, each) in zip(COLOURS, values.items(), strict=False):
        counts = np.histogram(each, edges)[0]
        beyond = f",\n{len(each) - counts.sum():,} off the axis" if counts.sum() < len(each) else ""
        bars = axes.stairs(counts, edges, fill=True, color=colour, alpha=0.2)
        stands_for(bars, Rows(table, str(series[name].name), scale=scale))
        axes.stairs(counts, edges, color=colour, label=f"{name} (n = {len(each):,}{beyond})")
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    _legend_above(axes, handlelength=1)


@paper_style()
def plot_ends(hops: pd.DataFrame) -> Figure:
    """The distributions of lift-off and impact speed and angle."""
    figure, panels = _panels(2)
    for axes, label, name in zip(panels, ("Speed (m/s)", "Angle (°)"), ("speed_m_s", "angle_deg"), strict=True):
        _histograms(axes, label, "hops", {"Lift-off": hops[f"liftoff_{name}"], "Impact": hops[f"impact_{name}"]})
    return figure


@paper_style()
def plot_hops(hops: pd.DataFrame) -> Figure:
    """The distributions of hop height, length and duration, as filmed and as completed by the drag law."""
    figure, panels = _panels(3)
    labels = {
        "hop_height_m": "Hop height (mm)",
        "hop_length_m": "Hop length (mm)",
        "hop_duration_s": "Hop duration (ms)",
    }
    for axes, (name, label) in zip(panels, labels.items(), strict=True):
        full = name.replace("hop_", "full_")
        completed = {"All lift-offs": hops[full]} if full in hops else {}
        _histograms(axes, label, "hops", {"Filmed": hops[name]} | completed, MM)
    return figure


@paper_style()
def plot_collisions(collisions: pd.DataFrame) -> Figure:
    """The distributions of restitution and of the number of ejecta."""
    figure, (level, upward, splash) = _panels(3)
    series = {"Total": collisions["restitution"], "Horizontal": collisions["restitution_horizontal"]}
    _histograms(level, "Restitution", "collisions", series)
    _histograms(upward, "Vertical restitution", "collisions", {"Vertical": collisions["restitution_vertical"]})
    ejecta = collisions["ejecta"].dropna().to_numpy(np.int64)
    splash.set(xlabel="Ejecta from an impact", ylabel="Count")
    if not len(ejecta):
        _say_empty(splash, "none filmed")
        return figure
    label = f"Mean {ejecta.mean():.2f}"
    if (chance := Recording.of(collisions).details.get("chance_ejecta")) is not None:
        label += f", by chance {chance:.2f}"
    counts = np.bincount(ejecta, minlength=5)
    bars = splash.stairs(counts, np.arange(len(counts) + 1) - 0.5, fill=True, label=label)
    stands_for(bars, Rows("collisions", "ejecta"))
    for axis in (splash.xaxis, splash.yaxis):
        axis.set_major_locator(MaxNLocator(5, integer=True))
    _legend_above(splash, handlelength=1)
    return figure


@paper_style()
def plot_concentration(profiles: pd.DataFrame) -> Figure:
    """Concentration and flux by height, with their fitted decays: by volume and mass if known."""
    figure, panels = _panels(2, sharex=True)
    quantities = [
        (
            "grains_per_m2",
            "Grains (m$^{-2}$)",
            "concentration_per_m3",
            "Concentration (m$^{-3}$)",
            "concentration",
        ),
        (
            "grain_flux_per_m_s",
            "Grain flux (m$^{-1}$ s$^{-1}$)",
            "mass_flux_kg_m2_s",
            "Flux (kg m$^{-2}$ s$^{-1}$)",
            "flux",
        ),
    ]
    height = profiles["height_m"] * MM
    for axes, (counted, count_label, weighed, label, name) in zip(panels, quantities, strict=True):
        shown, label = (weighed, label) if profiles[weighed].notna().any() else (counted, count_label)
        axes.set(xlabel="Height (mm)", ylabel=label)
        positive = (profiles[shown] > 0) & (profiles["points"] >= FEWEST_PLOTTED)
        if not positive.any():
            _say_empty(axes, "too few points")
            continue
        _by_height(axes.semilogy(height[positive], profiles[shown][positive], "o")[0], 0)
        powers = np.log10(profiles[shown][positive])
        axes.set_ylim(10 ** np.floor(powers.min() - 0.05), 10 ** np.ceil(powers.max() + 0.05))
        axes.tick_params(axis="y", which="minor", labelleft=False)
        if decay := Recording.of(profiles).details.get("fit", {}).get(f"{name}_decay_height_m"):
            fitted = profiles[f"fitted_{counted}"] * (profiles[shown] / profiles[counted])[positive].iloc[0]
            axes.plot(height[positive], fitted[positive], label=f"Decay height {decay * MM:.3g} mm")
            _legend_above(axes)
    panels[0].set_xlim(left=0)
    return figure


@paper_style()
def plot_velocity(profiles: pd.DataFrame) -> Figure:
    """Mean and RMS velocity by height, of rising and of falling grains."""
    figure, panels = _panels(4, sharey=True)
    for row, (moment, title) in zip(panels.reshape(2, 2), {"mean": "Mean", "rms": "RMS"}.items(), strict=True):
        for axes, (name, symbol) in zip(row, {"horizontal": "$u$", "vertical": "$w$"}.items(), strict=True):
            for way, marker, sign in (("rising", "^-", ">"), ("falling", "v-", "<")):
                velocity = profiles[f"{way}_{name}_{moment}_m_s"].where(profiles[f"{way}_points"] >= FEWEST_PLOTTED)
                (line,) = axes.plot(velocity, profiles["height_m"] * MM, marker, markersize=3, label=way.capitalize())
                _by_height(line, 1, f"vertical_m_s {sign} 0")
            axes.set_xlabel(f"{title} {symbol} (m/s)")
    panels[0].set(ylabel="Height (mm)", ylim=(0, None))
    figure.legend(handles=panels[0].get_lines(), loc="outside upper center", ncols=2)
    return figure


@paper_style()
def plot_flux(flux: pd.DataFrame) -> Figure:
    """The transport rate against time, by mass if it is known, with the averaging window and the mean over it."""
    figure, axes = _panels(1)
    weighed = flux["transport_rate_kg_m_s"].notna().any()
    rate = flux["transport_rate_kg_m_s"] * GRAMS if weighed else flux["grains_per_s"]
    axes.plot(flux["time_s"], rate, label="All")
    if weighed and flux["creep_rate_kg_m_s"].any():
        axes.plot(flux["time_s"], flux["creep_rate_kg_m_s"] * GRAMS, label="Creep")
    window, frames = Recording.of(flux).details["window_s"], flux["frames"] * flux["averaged"]
    axes.axvspan(*window, color="grey", alpha=0.15, linewidth=0, label="Averaged")
    axes.hlines((rate * frames).sum() / max(frames.sum(), 1), *window, color="black", linestyle="--", linewidth=0.8)
    axes.set(
        xlabel="Time (s)", ylabel="Transport rate (g m$^{-1}$ s$^{-1}$)" if weighed else "Grains passing (s$^{-1}$)"
    )
    axes.set_ylim(bottom=min(rate.min(), 0) if rate.notna().any() else 0)
    figure.legend(loc="outside upper center", ncols=3)
    return figure


@paper_style()
def plot_splash(splash: pd.DataFrame) -> Figure:
    """Restitution, rebound share and ejecta against the speed and the angle of impact, with 95% intervals."""
    figure = Figure(figsize=(PAGE_INCHES, 4.2))
    panels = figure.subplots(2, 3, sharex="row", sharey="col")
    causes = {"impact_speed_m_s": "Impact speed (m/s)", "impact_angle_deg": "Impact angle (°)"}
    outcomes = {"restitution": "Restitution", "rebound_share": "Rebound share", "ejecta_per_impact": "Ejecta"}
    for row, (cause, across) in zip(panels, causes.items(), strict=True):
        bins = splash[splash["against"] == cause]
        for axes, (name, label) in zip(row, outcomes.items(), strict=True):
            stands_for(axes.plot(bins["mean"], bins[name], "o")[0], Rows("collisions", cause))
            axes.vlines(bins["mean"], bins[f"{name}_low"], bins[f"{name}_high"])
            axes.set(xlabel=across, ylabel=label)
            if bins.empty:
                _say_empty(axes, "none filmed")
        row[0].set_xlim(left=0)
    for axes, top in zip(panels[0], (1, 1, None), strict=True):
        axes.set_ylim(0, top)
    return figure


@paper_style()
def plot_wind(wind: pd.DataFrame) -> Figure:
    """The wind that the drag implies, beside the accelerations that it was fitted to."""
    figure, (speed, drag) = _panels(2, sharey=True)
    height, enough = wind["height_m"] * MM, wind["stretches"] >= FEWEST_PLOTTED
    speed.plot(wind["wind_m_s"], height, color="black")
    speed.set(xlabel="Wind (m/s)", ylabel="Height (mm)", xlim=(0, None), ylim=(0, None))
    if wind["wind_m_s"].isna().all():
        speed.text(0.5, 0.5, "unknown", transform=speed.transAxes, ha="center", color="grey")
    for colour, way in zip(COLOURS, ("horizontal", "vertical"), strict=False):
        measured = wind[f"{way}_m_s2"].where(enough)
        _by_height(drag.plot(measured, height, "o", color=colour, markersize=3, label=way.capitalize())[0], 1)
        drag.plot(wind[f"fitted_{way}_m_s2"].where(enough), height, color=colour)
    drag.plot([], [], color="black", label="Drag law")
    drag.set_xlabel("Acceleration (m/s²)")
    figure.legend(loc="outside upper center", ncols=3, columnspacing=1, handlelength=1.2)
    return figure
