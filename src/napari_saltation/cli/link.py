"""saltation link"""

from pathlib import Path
from typing import Any

import click

from napari_saltation.cli.batch import for_each
from napari_saltation.cli.options import PATH, output_option, settings_options
from napari_saltation.grains.flight_settings import LinkSettings
from napari_saltation.progress import Progress


@click.command()
@click.argument("tables", nargs=-1, required=True, type=PATH)
@output_option("the tracks")
@settings_options(LinkSettings)
def link(tables: tuple[Path, ...], output: str, settings: dict[str, Any]) -> None:
    """Link grains into trajectories, one for each flight.

    Each of TABLES needs only the columns frame, y and x.
    """
    import napari_saltation as ns
    from napari_saltation.grains.tracks import summary

    def work(source: Path, target: Path, progress: Progress) -> str:
        tracks = ns.link(ns.read_table(source), progress=progress, **settings)
        ns.write_table(tracks, target)
        return summary(tracks)

    for_each(tables, output, "tracks", work)
