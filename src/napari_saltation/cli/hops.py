"""saltation hops"""

from pathlib import Path
from typing import Any

import click

from napari_saltation.cli.batch import for_each, outputs_from
from napari_saltation.cli.options import PATH, calibration_options, output_option, settings_options
from napari_saltation.core.calibration import calibration_of
from napari_saltation.core.progress import Progress
from napari_saltation.grains.analysis.settings import SaltationSettings

# Named here so that their files can be claimed before any work.
_PLOTS = ("flux", "ends", "hops", "collisions", "splash", "concentration", "velocity", "wind")


@click.command()
@click.argument("tables", nargs=-1, required=True, type=PATH)
@output_option("the hops")
@click.option("--collisions", is_flag=True, help="Also write the collisions: hops.collisions.csv for hops.csv.")
@click.option("--profiles", is_flag=True, help="Also write the profiles by height: hops.profiles.csv.")
@click.option("--splash", is_flag=True, help="Also write the splash function: hops.splash.csv.")
@click.option("--flux", is_flag=True, help="Also write the flux against time: hops.flux.csv.")
@click.option("--wind", is_flag=True, help="Also write the wind by height: hops.wind.csv.")
@click.option("--points", is_flag=True, help="Also write each point's velocity and acceleration: hops.points.csv.")
@click.option("--plots", type=click.Choice(["png", "svg", "pdf"]), help="Also save the plots, as hops.NAME.png.")
@calibration_options
@settings_options(SaltationSettings)
def hops(
    tables: tuple[Path, ...],
    output: str,
    plots: str | None,
    calibration: dict[str, Any],
    settings: dict[str, Any],
    **wanted: bool,
) -> None:
    """Measure hops from tracks, and estimate the numbers of a paper.

    The estimates are printed, and written in SI units: hops.estimates.csv for hops.csv. The frame rate, the
    pixel size and the bed are those recorded in each of TABLES, and must be given if it has none.
    """
    import napari_saltation as ns
    from napari_saltation.core.estimates import as_text
    from napari_saltation.grains.analysis.flights import COLUMNS_USED
    from napari_saltation.grains.coverage import UnknownCoverage
    from napari_saltation.io.outputs.identity import table_identity
    from napari_saltation.io.tables.storage import read_table, write_table

    extras = [name for name, asked in wanted.items() if asked]
    printed: list[str] = []

    def work(source: Path, target: Path, progress: Progress) -> str:
        with outputs_from(table_identity(source)) as outputs:
            sheets = {"hops": outputs.claim(target)}
            for name in ["estimates", *extras]:
                sheets[name] = outputs.claim(target.with_suffix(f".{name}{target.suffix}"), name)
            pictures = {name: outputs.claim(target.with_suffix(f".{name}.{plots}"), name) for name in _PLOTS if plots}
            tracks = read_table(source, calibration=calibration_of(None, **calibration), columns=COLUMNS_USED)
            try:
                result = ns.saltation(tracks, points=wanted["points"], progress=progress, **calibration, **settings)
            except UnknownCoverage as doubt:
                if plots or set(extras) - {"collisions"}:
                    raise
                for name in ["hops", *extras]:  # These two do not need to know what was searched.
                    write_table(getattr(ns, name)(tracks, progress=progress, **calibration, **settings), sheets[name])
                return f"The hops are written, but no estimates. {doubt}"
            for name, sheet in sheets.items():
                write_table(result.tables()[name], sheet)
            if plots:
                from napari_saltation.io.figures import save_figure

                for name, figure in result.figures().items():
                    save_figure(figure, pictures[name])
        advice = "; mass needs --grain-diameter, --grain-density and --sheet-thickness"
        unweighed = result.profiles["mass_flux_kg_m2_s"].isna().all()
        printed.append(f"\n{source}" * (len(tables) > 1) + f"\n{as_text(result.estimates)}\n")
        return result.summary() + advice * bool(unweighed)

    for_each(tables, output, "hops", work, at_end=lambda: click.echo("".join(printed), nl=False))
