"""saltation transport"""

from pathlib import Path
from typing import Any

import click

from napari_saltation.cli.batch import check_one_each, for_each, outputs_from, own_file
from napari_saltation.cli.options import PATH, calibration_options, output_option, settings_options
from napari_saltation.core.calibration import calibration_of
from napari_saltation.core.errors import InputError
from napari_saltation.core.progress import Progress
from napari_saltation.filaments.settings import TransportSettings

# The figures are named here so that their files can be claimed before any work.
_PLOTS = ("positions", "histograms", "durations")


@click.command()
@click.argument("tables", nargs=-1, required=True, type=PATH)
@output_option("the runs")
@calibration_options
@click.option("--plots", type=click.Choice(["png", "svg"]), help="Also save the plots, as runs.NAME.png.")
@click.option(
    "--movie",
    type=PATH,
    help="The movie that was tracked: also draw each track's kymograph. For several tables, put {name} in it.",
)
@click.option("--second-channel", type=click.IntRange(0), help="Also measure this channel of it along each track.")
@click.option("--movie-channel", type=click.IntRange(0), help="Which channel of that movie, from 0.")
@settings_options(TransportSettings)
def transport(
    tables: tuple[Path, ...],
    output: str,
    calibration: dict[str, Any],
    plots: str | None,
    movie: Path | None,
    movie_channel: int | None,
    second_channel: int | None,
    settings: dict[str, Any],
) -> None:
    """Find the runs, pauses and reversals in filament tracks.

    It prints the estimates. Beside runs.csv it writes runs.estimates.csv, and likewise filaments, pauses, positions,
    durations and events.
    """
    from napari_saltation.core.estimates import as_text
    from napari_saltation.core.tracks import as_tracks
    from napari_saltation.filaments import plots as plotting
    from napari_saltation.filaments.analysis import transport as analysis
    from napari_saltation.filaments.analysis.track_kymograph import kymograph
    from napari_saltation.filaments.channels import with_second_channel
    from napari_saltation.io.figures import save_figure
    from napari_saltation.io.movies.formats import open_movie
    from napari_saltation.io.outputs.identity import combined, movie_identity, table_identity
    from napari_saltation.io.tables.storage import read_table, read_tracks, write_table

    if second_channel is not None and not movie:
        raise InputError("--second-channel needs --movie.")
    check_one_each(movie, tables, "--movie")
    options: dict[str, Any] = calibration | settings

    def work(source: Path, target: Path, progress: Progress) -> str:
        def beside(name: str) -> Path:
            return target.with_name(f"{target.stem}.{name}")

        own_movie = own_file(movie, source)
        frames = open_movie(own_movie, channel=movie_channel) if own_movie else None
        with outputs_from(table_identity(source), frames.files if frames is not None else ()) as outputs:
            sheets = {"runs": outputs.claim(target)}
            for name in ("pauses", "filaments", "positions", "estimates", "durations", "events"):
                sheets[name] = outputs.claim(beside(name + target.suffix), name)
            pictures = {name: outputs.claim(beside(f"{name}.{plots}"), name) for name in _PLOTS if plots}
            if frames is None:
                tracks = read_table(source, calibration=calibration_of(None, **calibration))
            else:
                tracks = read_tracks(source, frames, **calibration)
            if own_movie and second_channel is not None:
                tracks = with_second_channel(tracks, own_movie, {}, second_channel, progress)
            kymographs = {}
            if frames is not None:
                origin = combined(outputs.origin, movie_identity(frames.files, {"channel": movie_channel}))
                for place, (number, _) in enumerate(as_tracks(tracks).groupby("track_id")):
                    path = beside(f"kymograph-{number if str(number).isalnum() else place}.{plots or 'png'}")
                    # There may be more tracks than a process can hold locks.
                    kymographs[number] = outputs.claim(path, "kymograph", origin=origin, lock=False)
            result = analysis.transport(tracks, progress=progress, **options)
            for name, sheet in sheets.items():
                write_table(result.tables()[name], sheet)
            for name, figure in result.figures().items() if plots else ():
                save_figure(figure, pictures[name])
            for number in result.filaments["track_id"] if kymographs else ():
                figure = plotting.plot_kymograph(kymograph(frames, tracks, number, progress=progress, **options))
                save_figure(figure, kymographs[number])
        click.echo(as_text(result.estimates))
        return result.summary().rstrip(".")

    for_each(tables, output, "runs", work)
