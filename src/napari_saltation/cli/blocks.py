"""What `detect` and `track` share: go through each movie by blocks of frames, here or on a cluster, and resume."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from napari_saltation.cli.batch import for_each, outputs_from
from napari_saltation.cli.options import Command
from napari_saltation.core.cluster import connected, on_cluster
from napari_saltation.core.parallel import in_threads
from napari_saltation.core.precompiling import compiling_ahead
from napari_saltation.core.progress import Progress
from napari_saltation.grains.settings import DetectSettings

if TYPE_CHECKING:
    from napari_saltation.grains.detection.detector import Detector
    from napari_saltation.io.outputs.resume import Checkpoint, Save


class Job(NamedTuple):
    """What a command does with one movie."""

    stage: str
    table_of: Callable[[range], Any]
    """Gives the table of a block. It is pickled for a cluster."""
    save: "Save"


def worker_options(command: Command) -> Command:
    """`--threads` and `--scheduler`."""
    threads = click.option("--threads", type=click.IntRange(min=1), help="How many cores to use.  [default: all]")
    described = "Run on this Dask cluster, whose workers read the movies."
    return threads(click.option("--scheduler", metavar="ADDRESS", help=described)(command))


def with_notes(summary: str, notes: Sequence[str]) -> str:
    """The summary of a movie, followed by what the user should know of it."""
    return ". ".join([summary, *(note.rstrip(".") for note in notes)])


def by_blocks(
    plan: Callable[["Detector", "Checkpoint"], Job],
    kind: str,
    suffix: str = ".csv",
    choices: Sequence[Any] = (),
    *,
    movies: tuple[Path, ...],
    output: str,
    model: Any,
    threads: int | None,
    scheduler: str | None,
    settings: dict[str, Any],
    opening: dict[str, Any],
) -> None:
    """Do the job that `plan` gives for each movie. `choices` are the further settings that its result depends on."""
    from napari_saltation.core.recording import Recording, without_recording
    from napari_saltation.grains.detection.detector import Detector
    from napari_saltation.io.movies.formats import open_movie
    from napari_saltation.io.outputs.identity import movie_identity
    from napari_saltation.io.outputs.resume import Checkpoint, fingerprint

    chosen = DetectSettings.of(model and model.settings, **settings)
    finished: list[Checkpoint] = []

    def go_through(movie: Any, checkpoint: Checkpoint, progress: Progress) -> str:
        with compiling_ahead(str(movie.dtype)) if kind == "tracks" and threads != 1 else nullcontext():
            detector = Detector(movie, chosen, model, progress)
        job, frames = plan(detector, checkpoint), sum(map(len, detector.blocks))
        table_of = partial(_with_skipped_frames, job.table_of, detector)

        def compute(blocks: list[range]) -> Any:
            if client:
                return on_cluster(table_of, blocks, client)
            return in_threads(table_of, blocks, threads or detector.threads)

        def received(table: Any) -> Any:
            detector.leave_out(Recording.of(table).skipped)
            return without_recording(table)

        def save(tables: Iterator[Any], output: Any) -> str:
            return job.save(map(received, tables), output)

        return checkpoint.write(detector.blocks, compute, save, lambda done: progress(job.stage, done, frames))

    def work(source: Path, target: Path, progress: Progress) -> str:
        movie = open_movie(source, **opening)
        run = fingerprint(movie.files, opening, chosen.model_dump(), model and model.fingerprint, kind, *choices)
        with outputs_from(movie_identity(movie.files, opening)) as outputs:
            checkpoint = Checkpoint(outputs.claim(target), run)
            earlier = checkpoint.finished()
            summary = (
                f"{earlier}, found before the interruption" if earlier else go_through(movie, checkpoint, progress)
            )
        finished.append(checkpoint)
        return summary

    def forget_finished() -> None:
        for checkpoint in finished:
            checkpoint.forget()

    with connected(scheduler) as client:
        for_each(movies, output, kind, work, suffix=suffix, at_end=forget_finished)


def _with_skipped_frames(table_of: Callable[[range], Any], detector: "Detector", block: range) -> Any:
    """A block's table carries the frames that proved unlit, since it may be made on a worker or by an earlier run."""
    from napari_saltation.core.recording import Recording

    table = table_of(block)
    skipped = [(first, stop) for first, stop in detector.recording.skipped if first < block.stop and stop > block.start]
    return Recording(skipped=tuple(skipped)).attach(table)
