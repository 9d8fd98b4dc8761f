"""Run a command on each of its inputs, with a progress bar, carrying on past a bad one."""

import os
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import click

from napari_saltation.cli.options import DRAWN
from napari_saltation.core.errors import InputError
from napari_saltation.core.progress import COMPILING, Progress
from napari_saltation.io.files import TABLE_SUFFIXES, check_output
from napari_saltation.io.outputs.claims import Outputs

_INPUTS = ("movie", "movies", "tables", "points", "seeds", "not_grains", "model", "settings_file")


@contextmanager
def progress_bar(label: str = "") -> Iterator[Progress]:
    """A bar for each stage, on the standard error stream."""
    from tqdm import tqdm

    from napari_saltation.core.compiled import noticing_compiles

    bars: dict[str, tqdm] = {}

    def close() -> None:
        while bars:
            bars.popitem()[1].close()

    def report(stage: str, done: int, total: int) -> None:
        if stage not in bars:
            close()
            bars[stage] = tqdm(
                desc=f"{label}: {stage}" if label else stage,
                total=total or None,
                initial=done,
                unit="",
                leave=False,
                bar_format=None if total else "{desc}",
                mininterval=0.1 if os.isatty(2) else 10,  # a cluster job's log keeps every redrawing
            )
        bars[stage].update(done - bars[stage].n)

    @cache
    def announce_compiling() -> None:
        tqdm.write(f"{COMPILING}...", file=sys.stderr)

    try:
        with noticing_compiles(lambda _: announce_compiling()):
            yield report
    finally:
        close()


def files_read() -> list[Path]:
    """The files that the running command was given to read, which no output may replace."""
    from napari_saltation.io.rois import SUFFIXES

    given = click.get_current_context().params
    paths = [value if isinstance(value, tuple) else (value,) for value in map(given.get, _INPUTS)]
    drawn = [Path(value) for value in map(given.get, DRAWN) if value and value.lower().endswith(SUFFIXES)]
    return [path for several in paths for path in several if isinstance(path, Path)] + drawn


def outputs_from(origin: str, also_read: Iterable[Path] = ()) -> Outputs:
    """Where the running command claims every file that it writes from the input with this identity."""
    context = click.get_current_context()
    return Outputs(str(context.command.name), origin, [*files_read(), *also_read], context.meta["overwrite"])


def for_each(
    inputs: Sequence[Path],
    output: str,
    kind: str,
    work: Callable[[Path, Path, Progress], str],
    *,
    suffix: str = ".csv",
    at_end: Callable[[], object] = lambda: None,
) -> None:
    """Call `work(input, its output, progress)` for each input, and print the summary that it returns.

    `kind` and `suffix` name the outputs in a folder: run.tif gives run.grains.csv. `work` claims its output, and any
    beside it, with `outputs_from`. If any input fails the others still run, and the command then fails.
    `at_end` is called unless the batch is interrupted.
    """
    targets = _targets(inputs, output, kind + suffix)
    read = [*inputs, *files_read()]
    for target in targets:
        check_output(target, read, suffixes=TABLE_SUFFIXES)
    failed = []
    for source, target in zip(inputs, targets, strict=True):
        try:
            with progress_bar(source.name) as progress:
                summary = work(source, target, progress)
        except Exception as error:
            if len(inputs) == 1:
                raise
            reason = error if isinstance(error, InputError) else traceback.format_exc()
            click.echo(f"Error in {source}: {reason}", err=True)
            failed.append(str(source))
        else:
            click.echo(f"{source}: {summary} -> {target}")
    at_end()
    if failed:
        raise InputError(f"{len(failed)} of {len(inputs)} inputs failed: {', '.join(failed)}.")


def _targets(inputs: Sequence[Path], output: str, ending: str) -> list[Path]:
    if "{name}" not in output:
        if Path(output).is_dir() or output.endswith(("/", os.sep)) or not Path(output).suffix:
            output = str(Path(output, f"{{name}}.{ending}"))
        elif len(inputs) > 1:
            raise InputError(
                f"{len(inputs)} inputs cannot all be written to {output}. Give -o a folder, or a name with "
                f"{{name}} in it, such as results/{{name}}{Path(output).suffix}."
            )
    names = [_name(path) for path in inputs]
    if len({name.casefold() for name in names}) < len(names):  # as with monday/run.tif and tuesday/run.tif
        whole = [Path(os.path.abspath(path)) for path in inputs]  # noqa: PTH100 (resolve would follow links)
        shared = os.path.commonpath([path.parent for path in whole])
        names = ["_".join(path.relative_to(shared).parts) for path in whole]
    if len({name.casefold() for name in names}) < len(names):
        raise InputError("Two of the inputs have the same name, and so would their results. Give each once.")
    return [Path(output.replace("{name}", name)) for name in names]


def _name(path: Path) -> str:
    """run.tif, run.grains.csv and the folder run all give run."""
    if path.is_dir():
        return path.resolve().name
    return path.stem.removesuffix(".ome").removesuffix(".grains").removesuffix(".tracks")


def check_one_each(pattern: Path | None, inputs: Sequence[Path], option: str) -> None:
    """Refuse one file for a whole batch, where each input needs its own."""
    if pattern and len(inputs) > 1 and "{name}" not in str(pattern):
        raise InputError(
            f"Each input needs its own {option}. Put {{name}} where the input's name goes, as in "
            f'{option} "{pattern.with_name("{name}" + pattern.suffix)}".'
        )
    if pattern and len({_name(path).casefold() for path in inputs}) < len(inputs):
        raise InputError(f"Two inputs have the same name, and would share their {option}. Give them one at a time.")


def own_file(pattern: Path | None, source: Path) -> Path | None:
    """The file that belongs to this input."""
    return pattern and Path(str(pattern).replace("{name}", _name(source)))
