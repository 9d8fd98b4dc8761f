"""Run a study from its sheet: track what is missing or out of date, measure every movie, and write the results."""

import os
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from napari_saltation.core.cluster import connected, on_cluster
from napari_saltation.core.errors import InputError
from napari_saltation.core.progress import Progress, silent
from napari_saltation.core.recording import Recording
from napari_saltation.io.figures import save_figure
from napari_saltation.io.files import PathLike
from napari_saltation.io.outputs.claims import Output, Outputs
from napari_saltation.io.outputs.identity import combined, movie_identity, table_identity
from napari_saltation.io.outputs.receipts import contents_of
from napari_saltation.io.tables.storage import read_recording, read_tracks, write_table
from napari_saltation.study.comparison import MovieResult, Study
from napari_saltation.study.report import rendered, write_report
from napari_saltation.study.sheet import Row, read_sheet
from napari_saltation.study.subjects import Subject

REPORT = "report.html"
# A study goes on past any fault in one movie. What a `progress` function raises to cancel is none of these.
_FAILURES = (ValueError, ArithmeticError, LookupError, TypeError, OSError, MemoryError)
_MADE_FROM = "made_from"
"""In the recording of a study's tracks: the identity of their movie, and that of all else that they depend on."""


class _Plan(NamedTuple):
    """What there is to do for one row."""

    row: Row
    made_from: tuple[str, ...] = ()
    output: Output | None = None
    """Where to write new tracks, or None to use those that are there."""
    notes: tuple[str, ...] = ()
    error: str | None = None


def tracks_path(folder: PathLike, row: Row, subject: Subject) -> Path:
    """Where a row's tracks are kept. Tracks that are corrected and saved there are used, and are never replaced."""
    return Path(folder, "tracks", f"{row.file_stem}.tracks{subject.suffix}")


def run_study(
    subject: Subject,
    sheet: PathLike,
    folder: PathLike,
    *,
    overwrite: bool = False,
    scheduler: str | None = None,
    progress: Progress = silent,
) -> Study:
    """Bring the results in `folder` up to date with the sheet. A movie that fails is named in the study."""
    rows, folder = read_sheet(sheet, subject), Path(folder)
    # A sheet grows and is corrected, so it is known by its place beside the results and not by its content.
    origin = combined(subject.name, Path(os.path.relpath(sheet, folder)).as_posix())
    inputs = [Path(sheet), *(path for row in rows for path in (row.path, row.guide) if path)]
    with Outputs("study", origin, inputs, overwrite) as outputs:
        report = outputs.claim(folder / REPORT, "report")
        tables = {
            name: outputs.claim(folder / f"{name}.csv", name)
            for name in ("movies", "conditions", "differences", *subject.pooled)
        }
        names = ["estimates", "distributions", *["profiles"] * bool(subject.profiles)]
        pictures = {name: outputs.claim(folder / "figures" / f"{name}.svg", name) for name in names}
        plans: list[_Plan] = []
        for row in rows:
            progress("Checking the movies", len(plans), len(rows))
            plans.append(_plan(row, subject, tracks_path(folder, row, subject), outputs))
        results = []
        with closing(_tracked([plan.row for plan in plans if plan.output], subject, scheduler, progress)) as tracked:
            for plan in plans:
                outcome = next(tracked) if plan.output else plan.error
                results.append(_measured(plan, outcome, subject, folder, _of_movie(plan.row, progress)))
        if all(result.error for result in results):
            raise InputError(
                " ".join(["No movie could be measured.", *(f"{each.name}: {each.error}" for each in results[:5])])
            )
        progress("Comparing the conditions", 0, 0)
        study = Study.of(results, subject)
        figures = study.figures()
        for name, table in study.tables().items():
            write_table(table, tables[name])
        for name, figure in figures.items():
            save_figure(figure, pictures[name])
        write_report(study, figures, report)
    return study


def _of_movie(row: Row, progress: Progress) -> Progress:
    return lambda stage, done, total: progress(f"Measuring {row.name}: {stage[:1].lower()}{stage[1:]}", done, total)


def _plan(row: Row, subject: Subject, path: Path, outputs: Outputs) -> _Plan:
    try:
        movie = row.open()
        guide = row.guide and table_identity(row.guide)
        choices = repr([guide, sorted(row.opening.items()), sorted(row.tracking.items()), dict(movie.calibration)])
        made_from = movie_identity(movie.files, row.opening), combined(choices, version("napari-saltation"))
        if path.exists():
            contents, before = contents_of(path), tuple(read_recording(path).details.get(_MADE_FROM, ()))
            if contents.edited or contents.result is None:
                return _Plan(row, made_from, notes=(_about_corrections(path, before, made_from),))
            if before == made_from:
                return _Plan(row, made_from)
        return _Plan(row, made_from, outputs.claim(path, "tracks", origin=made_from[0], lock=False))
    except InputError as error:
        return _Plan(row, error=str(error))


def _about_corrections(path: Path, before: tuple[str, ...], now: tuple[str, ...]) -> str:
    if before and before[0] != now[0]:
        raise InputError(f"The corrected tracks in {path} are of another movie. Move them away to track this one.")
    if before == now:
        return "Its tracks were corrected by hand."
    return (
        "Its tracks were corrected by hand, so they are kept, though they were made with other settings. "
        f"Delete {path.name} to track again."
    )


def _tracked(
    rows: list[Row], subject: Subject, scheduler: str | None, progress: Progress
) -> Generator[pd.DataFrame | str, None, None]:
    """Each row's new tracks, or why it has none."""
    with connected(scheduler) as client:
        if client:
            yield from on_cluster(partial(_track, subject, progress=silent), rows, client)
        else:
            yield from (_track(subject, row, _of_movie(row, progress)) for row in rows)


def _track(subject: Subject, row: Row, progress: Progress) -> pd.DataFrame | str:
    try:
        movie = row.open()
        return subject.track(movie, row.guide and subject.read_guide(row.guide, movie), row, progress)
    except _FAILURES as error:
        return _reason(error)


def _measured(
    plan: _Plan, outcome: pd.DataFrame | str | None, subject: Subject, folder: Path, progress: Progress
) -> MovieResult:
    row = plan.row
    failure = partial(MovieResult, row.name, row.condition, carried=row.carried)
    if isinstance(outcome, str):
        return failure(error=outcome)
    try:
        movie = row.open()
        if outcome is not None and plan.output:
            write_table(Recording.of(outcome).with_details(**{_MADE_FROM: plan.made_from}).attach(outcome), plan.output)
        # Even new tracks are read back, so that a second run measures the very same numbers.
        tracks = read_tracks(tracks_path(folder, row, subject), movie)
        result = MovieResult.of(subject.analyse(tracks, row, progress), subject, row.name, row.condition)
        notes = tuple(dict.fromkeys([*plan.notes, *Recording.of(tracks).notes, *result.notes]))
        return replace(
            result, carried=row.carried, notes=notes, picture=rendered(subject.picture(movie, tracks), "png")
        )
    except _FAILURES as error:
        return failure(error=_reason(error))


def _reason(error: Exception) -> str:
    return str(error) if isinstance(error, InputError) else f"It failed unexpectedly, with {error!r}."
