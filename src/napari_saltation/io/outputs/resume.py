"""Keep the finished blocks of a long run beside its output, so that an interrupted run can go on."""

import hashlib
import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from napari_saltation.core.errors import InputError
from napari_saltation.core.recording import Recording, without_recording
from napari_saltation.io.files import atomically
from napari_saltation.io.outputs.claims import Output

_RECORDING = b"recording"

Compute = Callable[[list[range]], Any]
"""Generates the table of each of these blocks of frames, in order."""
Save = Callable[[Iterator[pd.DataFrame], Output], str]
"""Writes the output from the tables of all the blocks, and returns a summary for the user."""


def fingerprint(files: Iterable[Path], *choices: Any) -> str:
    """Changes whenever the result could: with the files, the choices, or the version of this package."""
    facts = [[_identity(file) for file in files], choices, version("napari-saltation")]
    return hashlib.sha256(json.dumps(facts, sort_keys=True, default=str).encode()).hexdigest()[:20]


def _identity(file: Path) -> list[Any]:
    status = file.stat()
    return [str(file.resolve()), status.st_size, status.st_mtime_ns]


class Checkpoint:
    """The hidden folder that holds what has been done towards `output`, by the run with this fingerprint."""

    def __init__(self, output: Output, run: str) -> None:
        self._output, self._run = output, f"{output.origin}-{run}"
        self._folder = output.path.with_name(f".{output.path.name}.unfinished")
        self._finished = self._folder / f"{self._run}.json"
        self._shelved = itertools.count()
        kept = self._folder.glob("[!.]*.arrow")
        if not output.overwrite and any(not block.name.startswith(output.origin) for block in kept):
            raise InputError(
                f"An interrupted run on another input has its work towards {output} in {self._folder}. "
                "Finish that run, choose another output, or give --overwrite to discard it."
            )

    def finished(self) -> str | None:
        """The summary of the output, if this run wrote it and nothing has touched it since."""
        with suppress(OSError, ValueError):
            summary, identity = json.loads(self._finished.read_bytes())
            return summary if identity == _identity(self._output.path) else None
        return None

    def write(self, blocks: Sequence[range], compute: Compute, save: Save, report: Callable[[int], None]) -> str:
        """Save the blocks' tables, computing only those not yet kept, and return the summary.

        `report` is given the number of frames done.
        """
        self._clear(keep=self._run)
        missing = [block for block in blocks if not self._is_kept(block)]

        def tables(computed: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
            waiting = set(missing)
            done = sum(map(len, blocks)) - sum(map(len, missing))
            report(done)
            for block in blocks:
                if block in waiting:
                    self._keep(self._path(block), table := next(computed))
                    report(done := done + len(block))
                else:
                    table = self.kept(block)
                yield table

        # Here, the next run clears the draft that a kill leaves.
        self._output.draft = self._folder / f"table{self._output.path.suffix}"
        try:
            with closing(compute(missing)) as computed:
                summary = save(tables(computed), self._output)
            self._clear()
            self._folder.mkdir(exist_ok=True)
            self._finished.write_text(json.dumps([summary, _identity(self._output.path)]))
        except OSError as error:
            raise InputError(f"Cannot write {self._output}: {error.strerror or error}.") from None
        finally:
            self._clear(keep=self._run)
        return summary

    def kept(self, block: range) -> pd.DataFrame:
        """The table of a block that is done, with its recording, during `write`."""
        rows = self._load(self._path(block))
        return Recording.from_attrs(json.loads(rows.schema.metadata[_RECORDING])).attach(rows.to_pandas())

    def shelve(self, table: pd.DataFrame) -> Callable[[], pd.DataFrame]:
        """Put a table aside on the disk during `write`. The result fetches it, once."""
        self._keep(path := self._folder / f"shelved-{next(self._shelved)}", table)

        def fetch() -> pd.DataFrame:
            rows = self._load(path)
            path.unlink()
            return rows.to_pandas(split_blocks=True)

        return fetch

    def forget(self) -> None:
        """Remove the note that this run finished, and nothing of a run that has begun since."""
        with suppress(OSError):
            self._finished.unlink()
            self._folder.rmdir()

    def _clear(self, keep: str | None = None) -> None:
        """Remove the folder, but for the work of the run to `keep`."""
        with suppress(OSError):
            for file in list(self._folder.iterdir()):
                if not (keep and file.name.startswith(keep)):
                    file.unlink()
            self._folder.rmdir()

    def _path(self, block: range) -> Path:
        return self._folder / f"{self._run}-{block.start}-{block.stop}.arrow"

    def _keep(self, path: Path, table: pd.DataFrame) -> None:
        self._folder.mkdir(exist_ok=True)
        # NaN stays NaN, so that no column is searched for it or copied.
        rows = pa.table(
            {name: pa.array(column, from_pandas=False) for name, column in without_recording(table).items()}
        )
        record = json.dumps(Recording.of(table).to_attrs())
        rows = rows.replace_schema_metadata({_RECORDING: record})
        with atomically(path) as draft, draft.open("wb") as file:  # noqa: SIM117
            with pa.ipc.new_file(file, rows.schema) as writer:
                writer.write_table(rows)

    def _load(self, path: Path) -> pa.Table:
        return pa.ipc.open_file(path.read_bytes()).read_all()

    def _is_kept(self, block: range) -> bool:
        try:
            self._load(self._path(block))
        except (OSError, pa.ArrowException):  # a power cut can leave a file with a name and no content
            return False
        return True
