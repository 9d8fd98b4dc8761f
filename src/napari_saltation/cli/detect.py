"""saltation detect"""

from collections.abc import Iterator
from typing import Any

import click

from napari_saltation.cli.blocks import Job, by_blocks, with_notes, worker_options
from napari_saltation.cli.options import PATH, model_option, movie_options, output_option, settings_options
from napari_saltation.grains.settings import DetectSettings


@click.command()
@click.argument("movies", nargs=-1, required=True, type=PATH)
@output_option("the grains")
@model_option
@worker_options
@settings_options(DetectSettings)
@movie_options
def detect(**shared: Any) -> None:
    """Find the grains in each movie.

    If the run is interrupted, give the same command again: it goes on from where it stopped.
    """
    from napari_saltation.io.tables.storage import write_blocks

    def plan(detector: Any, checkpoint: Any) -> Job:
        def save(tables: Iterator[Any], output: Any) -> str:
            grains = sum(map(len, tables))  # The file starts with the recording, which is whole only after this.
            write_blocks(map(checkpoint.kept, detector.blocks), output, detector.recording)
            return with_notes(f"{grains:,} grains", detector.recording.notes)

        return Job("Detecting grains", detector.block, save)

    by_blocks(plan, "grains", **shared)
