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
_PLOTS = ("ends", "hops", "collisions", "concentration", "velocity")


@click.command()
@click.argument("tables", nargs=-1, required=True, type=PATH)
@output_option("the hops")
@click.option("--collisions", is_flag=True, help="Also write the collisions: hops.collisions.csv for hops.csv.")
@click.option("--profiles", is_flag=True, help="Also write the profiles by height: hops.profiles.csv.")
@click.option("--plots", type=click.Choice(["png", "svg", "pdf"]), help="Also save the plots, as hops.NAME.png.")
@calibration_options
@settings_options(SaltationSettings)
def hops(
    tables: tuple[Path, ...],
    output: str,
    collisions: bool,
    profiles: bool,
    plots: str | None,
    calibration: dict[str, Any],
    settings: dict[str, Any],
) -> None:
    """Measure hops, collisions and profiles from tracks, in SI units.

    The frame rate, the pixel size and the bed are those recorded in each of TABLES, and must be given if it
    has none.
    """
    import napari_saltation as ns
    from napari_saltation.io.outputs.identity import table_identity
    from napari_saltation.io.tables.storage import read_table, write_table

    def work(source: Path, target: Path, progress: Progress) -> str:
        with outputs_from(table_identity(source)) as outputs:
            sheets = {"hops": outputs.claim(target)}
            for name in ["collisions"] * collisions + ["profiles"] * profiles:
                sheets[name] = outputs.claim(target.with_suffix(f".{name}{target.suffix}"), name)
            pictures = {name: outputs.claim(target.with_suffix(f".{name}.{plots}"), name) for name in _PLOTS if plots}
            tracks = read_table(source, calibration=calibration_of(None, **calibration))
            options, counts = calibration | settings, []
            if not (profiles or plots):  # Hops and collisions do not need to know what was searched.
                for name, sheet in sheets.items():
                    write_table(table := getattr(ns, name)(tracks, progress=progress, **options), sheet)
                    counts.append(f"{len(table):,} {'flights' if name == 'hops' else 'impacts'}")
                return ", ".join(counts)
            from napari_saltation.io.figures import save_figure

            result = ns.saltation(tracks, progress=progress, **options)
            for name, sheet in sheets.items():
                write_table(result.tables()[name], sheet)
            for name, figure in result.figures().items() if plots else ():
                save_figure(figure, pictures[name])
        unweighed = profiles and result.profiles["mass_flux_kg_m2_s"].isna().all()
        advice = "; mass needs --grain-diameter, --grain-density and --sheet-thickness"
        return result.summary() + advice * bool(unweighed)

    for_each(tables, output, "hops", work)
