"""saltation follow"""

from pathlib import Path
from typing import Any

import click

from napari_saltation.cli.batch import check_one_each, for_each, outputs_from, own_file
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
    "a line or a box. Without it, the moving filaments are found. For several movies, put {name} in it.",
)
@click.option("--kymographs", is_flag=True, help="The inputs are ready-made kymographs, with time running down.")
@click.option(
    "--path",
    type=PATH,
    help="Track only along this drawn axon: an ImageJ line ROI, or a table of its points' y and x in order.",
)
@click.option("--save-kymographs", is_flag=True, help="Also save each axon's kymograph as a calibrated TIFF.")
@output_option("the tracks")
@settings_options(FollowSettings)
@movie_options
def follow(
    movies: tuple[Path, ...],
    seeds: Path | None,
    kymographs: bool,
    path: Path | None,
    save_kymographs: bool,
    output: str,
    settings: dict[str, Any],
    opening: dict[str, Any],
) -> None:
    """Follow filaments through a time-lapse."""
    from napari_saltation.filaments.axon.kymograph import read_kymograph
    from napari_saltation.filaments.channels import open_channel
    from napari_saltation.filaments.tracking import follow as following
    from napari_saltation.filaments.tracking.follow_kymograph import follow_kymograph
    from napari_saltation.filaments.tracking.table import tracked_axons
    from napari_saltation.io.outputs.identity import combined, movie_identity, table_identity
    from napari_saltation.io.tables.storage import read_points, write_table

    if kymographs and (seeds or path or save_kymographs):
        raise InputError("--seeds, --path and --save-kymographs need a movie, so leave them out with --kymographs.")

    check_one_each(seeds, movies, "--seeds")
    check_one_each(path, movies, "--path")

    def work_on_picture(source: Path, target: Path, progress: Progress) -> str:
        calibration = {name: opening.get(name) for name in ("fps", "pixel_size", "frame_interval")}
        with outputs_from(table_identity(source)) as outputs:
            claimed = outputs.claim(target)
            tracks = follow_kymograph(source, progress=progress, **calibration, **settings)
            write_table(tracks, claimed)
        return following.summary(tracks).rstrip(".")

    def work(source: Path, target: Path, progress: Progress) -> str:
        own_seeds, own_path = own_file(seeds, source), own_file(path, source)
        movie, part, changes = open_channel(source, opening, settings)
        marks = [own_seeds and table_identity(own_seeds), *([table_identity(own_path)] if own_path else [])]
        with outputs_from(
            combined(movie_identity(movie.files, part), *marks), filter(None, (own_seeds, own_path))
        ) as outputs:
            claimed = outputs.claim(target)
            points = read_points(own_seeds, movie) if own_seeds else None
            if points is not None and points.empty:
                raise InputError(f"{own_seeds} has no seeds in it. Leave out --seeds to find the moving filaments.")
            drawn = read_kymograph(movie, _read_path(own_path), progress=progress, **changes) if own_path else None
            if drawn:
                tracks = follow_kymograph(drawn, points, progress=progress, **changes)
            else:
                tracks = following.follow(movie, points, progress=progress, **changes)
            write_table(tracks, claimed)
            for number, axon in tracked_axons(tracks).items() if save_kymographs else ():
                picture = outputs.claim(
                    target.with_name(f"{target.stem}.kymograph-{number}.tif"), "kymograph", lock=False
                )
                (drawn or read_kymograph(movie, axon, progress=progress, **changes)).save(picture)
        return following.summary(tracks).rstrip(".")

    for_each(movies, output, "tracks", work_on_picture if kymographs else work)


def _read_path(path: Path) -> Any:
    from napari_saltation.io import rois
    from napari_saltation.io.tables.storage import read_table

    if path.suffix.lower() in rois.SUFFIXES:
        lines = rois.read_rois(path).paths
        if len(lines) > 1:
            raise InputError(f"{path} holds {len(lines)} lines. Give one axon at a time.")
        return lines[0]
    try:
        return read_table(path)[["y", "x"]].to_numpy(float)
    except KeyError:
        raise InputError(f"{path} is neither an ImageJ ROI nor a CSV table with the columns y and x.") from None
