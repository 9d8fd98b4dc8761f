"""saltation study"""

from pathlib import Path

import click

from napari_saltation.cli.batch import progress_bar
from napari_saltation.cli.options import PATH, overwrite_option
from napari_saltation.core.errors import InputError
from napari_saltation.study.subjects import SUBJECTS


@click.command()
@click.argument("subject", type=click.Choice(list(SUBJECTS)))
@click.argument("sheet", type=PATH)
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    required=True,
    help="The folder for the results.",
)
@overwrite_option
@click.option("--scheduler", metavar="ADDRESS", help="Track on this Dask cluster, whose workers read the movies.")
def study(subject: str, sheet: Path, output: Path, scheduler: str | None) -> None:
    """Measure every movie of a sheet, compare its conditions, and write a report.

    SHEET is a CSV file with the columns movie and condition, and any calibration or setting under its Python name.
    Only movies that are new or changed are tracked. Tracks that were corrected by hand are always kept.
    """
    from napari_saltation.study.running import REPORT, run_study

    overwrite = click.get_current_context().meta["overwrite"]
    with progress_bar() as progress:
        result = run_study(
            SUBJECTS[subject], sheet, output, overwrite=overwrite, scheduler=scheduler, progress=progress
        )
    for movie in result.results:
        for remark in (movie.error,) if movie.error else movie.notes:
            click.echo(f"{'Error in ' * bool(movie.error)}{movie.name}: {remark}", err=True)
    click.echo(f"{result.summary()}\nThe report is {output / REPORT}.")
    if failed := sum(bool(movie.error) for movie in result.results):
        raise InputError(f"{failed} of {len(result.results)} movies failed.")
