"""`saltation transport`."""

from pathlib import Path
from typing import Any

import click

from napari_saltation.cli.batch import for_each, outputs_from
from napari_saltation.cli.options import PATH, calibration_options, output_option, settings_options
from napari_saltation.core.calibration import calibration_of
from napari_saltation.core.errors import InputError
from napari_saltation.core.progress import Progress
from napari_saltation.filaments.settings import TransportSettings


@click.command()
@click.argument("tables", nargs=-1, required=True, type=PATH)
@output_option("the runs")
@calibration_options
@click.option("--plots", type=click.Choice(["png", "svg"]), help="Also plot position against time.")
@click.option("--movie", type=PATH, help="The movie that was tracked: also draw each track's kymograph.")
@click.option("--movie-channel", type=click.IntRange(0), help="Which channel of that movie, from 0.")
@settings_options(TransportSettings)
def transport(
    tables: tuple[Path, ...],
    output: str,
    calibration: dict[str, Any],
    plots: str | None,
    movie: Path | None,
    movie_channel: int | None,
    settings: dict[str, Any],
) -> None:
    """Find the runs, pauses and reversals in filament tracks.

    Beside runs.csv it writes runs.filaments.csv, runs.pauses.csv and runs.positions.csv, and any plots.
    """
    from napari_saltation.core.recording import Recording
    from napari_saltation.core.tracks import as_tracks
    from napari_saltation.filaments import plots as plotting
    from napari_saltation.filaments.analysis import transport as analysis
    from napari_saltation.filaments.analysis.track_kymograph import kymograph
    from napari_saltation.io.figures import save_figure
    from napari_saltation.io.movies.formats import open_movie
    from napari_saltation.io.outputs.identity import combined, movie_identity, table_identity
    from napari_saltation.io.tables.storage import read_table, write_table

    if movie and len(tables) > 1:
        raise InputError("--movie belongs to one table of tracks. Give the tables one at a time.")
    frames = open_movie(movie, channel=movie_channel) if movie else None
    options: dict[str, Any] = calibration | settings

    def read_tracks(source: Path) -> Any:
        if frames is None:
            return read_table(source, calibration=calibration_of(None, **calibration))
        known = calibration_of(frames.calibration, **calibration)
        tracks = read_table(source, calibration=known, movie_shape=frames.shape)
        recording = Recording.of(tracks)
        return recording.updated(calibration=recording.calibration.over(frames.calibration)).attach(tracks)

    def work(source: Path, target: Path, progress: Progress) -> str:
        def beside(name: str) -> Path:
            return target.with_name(f"{target.stem}.{name}")

        with outputs_from(table_identity(source), frames.files if frames is not None else ()) as outputs:
            sheets = {"runs": outputs.claim(target)}
            for name in ("pauses", "filaments", "positions"):
                sheets[name] = outputs.claim(beside(name + target.suffix), name)
            picture = outputs.claim(beside(f"positions.{plots}"), "positions") if plots else None
            tracks = read_tracks(source)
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
            if picture:
                save_figure(plotting.plot_positions(result), picture)
            for number in result.filaments["track_id"] if kymographs else ():
                figure = plotting.plot_kymograph(kymograph(frames, tracks, number, progress=progress, **options))
                save_figure(figure, kymographs[number])
        return result.summary().rstrip(".")

    for_each(tables, output, "runs", work)
