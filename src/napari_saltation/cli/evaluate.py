"""saltation evaluate"""

from pathlib import Path
from typing import Any

import click

from napari_saltation.cli.batch import files_read, outputs_from, progress_bar
from napari_saltation.cli.options import PATH, model_option, movie_options, overwrite_option, settings_options
from napari_saltation.core.errors import InputError
from napari_saltation.grains.settings import DetectSettings
from napari_saltation.io.files import TABLE_SUFFIXES, check_output


@click.command()
@click.argument("movie", type=PATH)
@click.argument("points", type=PATH)
@model_option
@click.option("-o", "--output", type=PATH, help="Also write the scores: a .csv or .parquet file.")
@click.option("--marks", type=PATH, help="Also write each hit, miss and false alarm, to open in napari.")
@overwrite_option
@click.option(
    "--distance",
    type=click.FloatRange(min=0, min_open=True),
    metavar="PX",
    help="How far a detection may be from its point. By default it follows the grain size.",
)
@settings_options(DetectSettings)
@movie_options
def evaluate(
    movie: Path,
    points: Path,
    model: Any,
    output: Path | None,
    marks: Path | None,
    distance: float | None,
    settings: dict[str, Any],
    opening: dict[str, Any],
) -> None:
    """Score the detector against POINTS that mark every grain in some frames of MOVIE."""
    from napari_saltation.grains.training.evaluation import evaluate as score
    from napari_saltation.io.movies.formats import open_movie
    from napari_saltation.io.outputs.identity import combined, movie_identity, table_identity
    from napari_saltation.io.tables.storage import read_points, write_table

    if output and marks and output.resolve() == marks.resolve():
        raise InputError("Give the scores and the marks different files.")
    for path in filter(None, (output, marks)):
        check_output(path, files_read(), suffixes=TABLE_SUFFIXES)
    frames = open_movie(movie, **opening)
    with outputs_from(combined(movie_identity(frames.files, opening), table_identity(points))) as outputs:
        targets = {part: outputs.claim(path, part) for part, path in (("scores", output), ("marks", marks)) if path}
        truth = read_points(points, frames)
        with progress_bar(movie.name) as progress:
            result = score(frames, truth, model, distance=distance, progress=progress, **settings)
        click.echo(result.scores.to_string(index=False, float_format="{:.3f}".format))
        for part, target in targets.items():
            write_table(getattr(result, part), target)
