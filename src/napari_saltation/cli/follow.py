"""`saltation follow`."""

from pathlib import Path
from typing import Any

import click

from napari_saltation.cli.batch import for_each, outputs_from
from napari_saltation.cli.options import PATH, movie_options, output_option, settings_options
from napari_saltation.core.errors import InputError
from napari_saltation.core.progress import Progress
from napari_saltation.filaments.settings import FollowSettings


@click.command()
@click.argument("movies", nargs=-1, required=True, type=PATH)
@click.option(
    "--seeds",
    type=PATH,
    help="A table of frame, y, x with a row for each filament. Rows that share a track_id and a frame are "
    "a line or a box. Without it, the moving filaments are found.",
)
@output_option("the tracks")
@settings_options(FollowSettings)
@movie_options
def follow(
    movies: tuple[Path, ...],
    seeds: Path | None,
    output: str,
    settings: dict[str, Any],
    opening: dict[str, Any],
) -> None:
    """Follow filaments through a time-lapse."""
    from napari_saltation.filaments.tracking import follow as following
    from napari_saltation.io.movies.axes import ChoiceNeeded
    from napari_saltation.io.movies.formats import open_movie
    from napari_saltation.io.outputs.identity import combined, movie_identity, table_identity
    from napari_saltation.io.tables.storage import read_points, write_table

    def work(source: Path, target: Path, progress: Progress) -> str:
        changes, part = settings, opening
        try:
            movie = open_movie(source, **opening)
        except ChoiceNeeded:
            if settings.get("channel") is None:
                raise
            part = opening | {"channel": settings["channel"]}
            movie = open_movie(source, **part)
            changes = settings | {"channel": None}
        with outputs_from(combined(movie_identity(movie.files, part), seeds and table_identity(seeds))) as outputs:
            claimed = outputs.claim(target)
            points = read_points(seeds, movie) if seeds else None
            if points is not None and points.empty:
                raise InputError(f"{seeds} has no seeds in it. Leave out --seeds to find the moving filaments.")
            tracks = following.follow(movie, points, progress=progress, **changes)
            write_table(tracks, claimed)
        return following.summary(tracks).rstrip(".")

    for_each(movies, output, "tracks", work)
