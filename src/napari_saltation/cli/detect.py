"""saltation detect"""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from napari_saltation.cli.batch import for_each, outputs_from
from napari_saltation.cli.options import PATH, model_option, movie_options, output_option, settings_options
from napari_saltation.core.cluster import connected, on_cluster
from napari_saltation.core.parallel import in_threads
from napari_saltation.core.progress import Progress
from napari_saltation.grains.settings import DetectSettings


@click.command()
@click.argument("movies", nargs=-1, required=True, type=PATH)
@output_option("the grains")
@model_option
@click.option("--threads", type=click.IntRange(min=1), help="How many cores to use.  [default: all]")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster, whose workers read the movies.")
@settings_options(DetectSettings)
@movie_options
def detect(
    movies: tuple[Path, ...],
    output: str,
    model: Any,
    threads: int | None,
    scheduler: str | None,
    settings: dict[str, Any],
    opening: dict[str, Any],
) -> None:
    """Find the grains in each movie.

    If the run is interrupted, give the same command again: it goes on from where it stopped.
    """
    from napari_saltation.grains.detection.detector import Detector
    from napari_saltation.io.movies.formats import open_movie
    from napari_saltation.io.outputs.identity import movie_identity
    from napari_saltation.io.outputs.resume import Checkpoint, fingerprint

    chosen = DetectSettings.of(model and model.settings, **settings)
    finished: list[Checkpoint] = []

    def find_grains(movie: Any, checkpoint: Checkpoint, progress: Progress) -> int:
        detector = Detector(movie, chosen, model, progress)
        frames = sum(map(len, detector.blocks))

        def compute(blocks: list[range]) -> Any:
            if client:
                return on_cluster(detector.block, blocks, client)
            return in_threads(detector.block, blocks, threads or detector.threads)

        return checkpoint.write(
            detector.blocks, compute, detector.recording, lambda done: progress("Detecting grains", done, frames)
        )

    def work(source: Path, target: Path, progress: Progress) -> str:
        movie = open_movie(source, **opening)
        run = fingerprint(movie.files, opening, chosen.model_dump(), model and model.fingerprint)
        with outputs_from(movie_identity(movie.files, opening)) as outputs:
            checkpoint = Checkpoint(outputs.claim(target), run)
            if (grains := checkpoint.finished_rows()) is None:
                summary = f"{find_grains(movie, checkpoint, progress):,} grains"
            else:
                summary = f"{grains:,} grains, found before the interruption"
        finished.append(checkpoint)
        return summary

    def forget_finished() -> None:
        for checkpoint in finished:
            checkpoint.forget()

    with connected(scheduler) if scheduler else nullcontext() as client:
        for_each(movies, output, "grains", work, at_end=forget_finished)
