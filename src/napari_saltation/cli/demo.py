"""saltation demo"""

import os
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from napari_saltation.cli.batch import progress_bar
from napari_saltation.core.errors import InputError
from napari_saltation.core.precompiling import compiling_ahead


@click.command()
@click.argument("subject", type=click.Choice(["sand", "filaments", "study"]), default="sand")
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write the tables and plots to this new folder, and open no window.  [default with no screen: saltation-demo]",
)
def demo(subject: str, output: Path | None) -> None:
    """Run a whole job on a simulated movie, and open napari on the result.

    The study is of nine simulated movies of sand, and opens its report in a browser.
    """
    from napari_saltation.samples import demos

    if output and output.exists() and any(output.iterdir()):
        raise InputError(f"The folder {output} is not empty. Name a new one.")
    if subject == "study":
        return _study(output or _unused(Path("saltation-demo")), show=not output and _has_screen())
    with progress_bar() as progress, compiling_ahead("uint8") if subject == "sand" else nullcontext():
        result = getattr(demos, subject)(progress)
    click.echo("\n".join(result.findings))
    if output or not _has_screen():
        _write(result, output or _unused(Path("saltation-demo")))
    else:
        from napari_saltation.gui.demo import show

        show(subject, result)
    return None


def _study(folder: Path, *, show: bool) -> None:
    from napari_saltation.io.files import check_output
    from napari_saltation.samples.studies import write_sand_study
    from napari_saltation.study.running import REPORT, run_study
    from napari_saltation.study.subjects import SUBJECTS

    check_output(folder / "study.csv")
    results = folder / "study results"
    with progress_bar() as progress:
        study = run_study(SUBJECTS["sand"], write_sand_study(folder, progress), results, progress=progress)
    click.echo(f"Simulated sand: {study.summary()}\nThe report is {results / REPORT}.")
    if show:
        click.launch(str(results / REPORT))


def _has_screen() -> bool:
    if os.environ.get("QT_QPA_PLATFORM") == "offscreen":
        return False
    return sys.platform != "linux" or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


def _unused(folder: Path) -> Path:
    name, count = folder.name, 1
    while folder.exists():
        folder = folder.with_name(f"{name}-{(count := count + 1)}")
    return folder


def _write(result: Any, folder: Path) -> None:
    from napari_saltation.io.figures import save_figure
    from napari_saltation.io.files import check_output
    from napari_saltation.io.tables.storage import write_table

    check_output(folder / "tracks.csv")
    for name, table in result.tables.items():
        write_table(table, folder / f"{name}.csv")
    figures = result.figures()
    for name, figure in figures.items():
        save_figure(figure, folder / f"{name}.png")
    click.echo(f"Wrote {len(result.tables)} tables and {len(figures)} pictures to {folder}.")
