"""saltation export"""

from pathlib import Path
from typing import Any

import click

from napari_saltation.cli.options import PATH, calibration_options
from napari_saltation.core.calibration import calibration_of
from napari_saltation.core.errors import InputError


@click.command()
@click.argument("table", type=PATH)
@click.option("-o", "--output", type=PATH, required=True, help="A name that ends in .geff, or in .csv for trackpy.")
@click.option("--overwrite", is_flag=True, help="Replace the output if it is there. Never the input.")
@calibration_options
def export(table: Path, output: Path, overwrite: bool, calibration: dict[str, Any]) -> None:
    """Hand tracks to other programs, as GEFF or for trackpy.

    TABLE is any table of tracks that the other commands read.
    """
    from napari_saltation.core.recording import Recording
    from napari_saltation.io.files import atomically, check_output
    from napari_saltation.io.tables.export import to_trackpy, write_geff
    from napari_saltation.io.tables.storage import read_table, write_plain_csv

    tracks = read_table(table, calibration=calibration_of(None, **calibration))
    if output.suffix.lower() == ".geff":
        write_geff(Recording.of(tracks).calibrated(**calibration).attach(tracks), output, overwrite=overwrite)
    else:
        check_output(output, [table], suffixes=(".geff", ".csv"))
        if output.exists() and not overwrite:
            raise InputError(f"{output} already exists. Give --overwrite to replace it.")
        with atomically(output) as draft:
            write_plain_csv(to_trackpy(tracks), draft)
    click.echo(f"{table} -> {output}")
