"""saltation train"""

from pathlib import Path
from typing import Any

import click

from napari_saltation.cli.batch import files_read, outputs_from, progress_bar
from napari_saltation.cli.options import PATH, movie_options, overwrite_option, settings_options
from napari_saltation.grains.settings import DetectSettings, TrainSettings
from napari_saltation.io.files import check_output


@click.command()
@click.argument("movie", type=PATH)
@click.argument("points", type=PATH)
@click.option("-o", "--output", type=PATH, required=True, help="Where to write the model: a .json file.")
@overwrite_option
@click.option("--not-grains", type=PATH, help="A table of points on things that are not grains.")
@settings_options(TrainSettings, "training", file=False)
@settings_options(DetectSettings)
@movie_options
def train(
    movie: Path,
    points: Path,
    output: Path,
    not_grains: Path | None,
    training: dict[str, Any],
    settings: dict[str, Any],
    opening: dict[str, Any],
) -> None:
    """Learn what your grains look like, from POINTS clicked on some of them in MOVIE."""
    from napari_saltation.grains.training.train import train as train_model
    from napari_saltation.io.movies.formats import open_movie
    from napari_saltation.io.outputs.identity import combined, movie_identity, table_identity
    from napari_saltation.io.tables.storage import read_points

    check_output(output, files_read(), suffixes=(".json",))
    frames = open_movie(movie, **opening)
    clicks = [path and table_identity(path) for path in (points, not_grains)]
    with outputs_from(combined(movie_identity(frames.files, opening), *clicks)) as outputs:
        target = outputs.claim(output)
        grains, others = (path and read_points(path, frames) for path in (points, not_grains))
        with progress_bar(movie.name) as progress:
            model = train_model(frames, grains, not_grains=others, progress=progress, **settings, **training)
        model.save(target)
    click.echo(f"{model.summary()}\nSaved the model as {output}.")
