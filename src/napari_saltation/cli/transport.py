"""`saltation transport`."""

from pathlib import Path
from typing import Any

import click

from napari_saltation.cli.batch import files_read, for_each
from napari_saltation.cli.options import PATH, calibration_options, output_option, settings_options
from napari_saltation.errors import InputError
from napari_saltation.filaments.settings import TransportSettings
from napari_saltation.io.files import check_output
from napari_saltation.progress import Progress


@click.command()
@click.argument("tables", nargs=-1, required=True, type=PATH)
@output_option("the runs")
@click.option("--frame-interval", type=float, metavar="SECONDS", help="The same as --fps, as a time.")
@calibration_options
@click.option("--plots", type=click.Choice(["png", "svg"]), help="Also plot position against time.")
@click.option("--movie", type=PATH, help="The movie that was tracked: also draw each track's kymograph.")
@click.option("--movie-channel", type=click.IntRange(0), help="Which channel of that movie, from 0.")
@settings_options(TransportSettings)
def transport(
    tables: tuple[Path, ...],
    output: str,
    frame_interval: float | None,
    calibration: dict[str, Any],
    plots: str | None,
    movie: Path | None,
    movie_channel: int | None,
    settings: dict[str, Any],
) -> None:
    """Find the runs, pauses and reversals in filament tracks.

    Beside runs.csv it writes runs.filaments.csv, runs.pauses.csv and runs.positions.csv, and any plots.
    """
    from napari_saltation.filaments import plots as plotting
    from napari_saltation.filaments import transport as analysis
    from napari_saltation.filaments.kymograph import kymograph
    from napari_saltation.io.figures import save_figure
    from napari_saltation.io.movies import open_movie
    from napari_saltation.io.tables import read_table, write_table

    if movie and len(tables) > 1:
        raise InputError("--movie belongs to one table of tracks. Give the tables one at a time.")
    frames = open_movie(movie, channel=movie_channel) if movie else None
    options: dict[str, Any] = calibration | settings | {"frame_interval": frame_interval}

    def work(source: Path, target: Path, progress: Progress) -> str:
        def beside(name: str) -> Path:
            check_output(path := target.with_name(f"{target.stem}.{name}"), [*tables, *files_read()])
            return path

        tracks = read_table(source)
        result = analysis.transport(tracks, progress=progress, **options)
        others = {beside(name + target.suffix): table for name, table in vars(result).items() if name != "runs"}
        for path, table in ({target: result.runs} | others).items():
            write_table(table, path)
        if plots:
            save_figure(plotting.plot_positions(result), beside(f"positions.{plots}"))
        if frames is not None:
            for place, number in enumerate(result.filaments["track_id"]):
                figure = plotting.plot_kymograph(kymograph(frames, tracks, number, progress=progress, **options))
                name = number if str(number).isalnum() else place
                save_figure(figure, beside(f"kymograph-{name}.{plots or 'png'}"))
        return result.summary().rstrip(".")

    for_each(tables, output, "runs", work)
