"""Which files a command may replace: only its own unedited results from the same input."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from napari_saltation.core.errors import InputError
from napari_saltation.io.files import GuardedPath, check_output
from napari_saltation.io.outputs.receipts import Contents, blank_receipt, contents_of, seal

OVERWRITE_ADVICE = "Choose another output, or give --overwrite to replace it."


class Output(GuardedPath):
    """A file that this run may write, as long as it stays as it is now. Give it to a writer in place of a path."""

    def __init__(self, path: Path, result: str, origin: str, overwrite: bool) -> None:
        super().__init__(path, blank_receipt(result, origin))
        self.origin, self.overwrite = origin, overwrite
        self._found = self._contents()
        if self._found and not overwrite and (reason := _objection(self._found, result, origin)):
            raise InputError(f"{path} already exists, and {reason}. {OVERWRITE_ADVICE}")

    def approve(self, draft: Path) -> None:
        seal(draft)
        if self._contents() not in (None, self._found):
            raise InputError(
                f"{self.path} was changed while the command ran, and is left as it is. "
                "Run the command again with another output, or with --overwrite to replace it."
            )

    def _contents(self) -> Contents | None:
        try:
            return contents_of(self.path)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise InputError(
                f"Cannot read {self.path} to see what would be replaced: {error.strerror or error}. "
                "Choose another output."
            ) from None


class Outputs(ExitStack):
    """The files of one run of `command` on the input whose identity is `origin`. Use it in a `with` block."""

    def __init__(self, command: str, origin: str, inputs: Sequence[Path], overwrite: bool) -> None:
        super().__init__()
        self.origin = origin
        self._command, self._inputs, self._overwrite = command, inputs, overwrite

    def claim(self, path: Path, part: str = "", *, origin: str | None = None, lock: bool = True) -> Output:
        """Before any work, refuse a file that must not be replaced, and keep other runs off it.

        `part` tells the command's results apart. A result with further inputs has an `origin` of its own.
        """
        check_output(path, self._inputs)
        if lock:
            self.enter_context(_locked(path))
        result = f"{self._command}-{part}" if part else self._command
        return Output(path, result, origin or self.origin, self._overwrite)


def _objection(found: Contents, result: str, origin: str) -> str | None:
    if found.result is None:
        return "nothing in it shows that this command wrote it"
    if found.edited:
        return "it has been edited or saved again since it was written"
    if found.result != result:
        return f"it holds another kind of result, from saltation {found.result.replace('-', ': ')}"
    return "it was made from another input" if found.origin != origin else None


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """The system drops this lock when the process ends, so what a killed run leaves blocks nothing."""
    from filelock import FileLock, Timeout

    marker = path.with_name(f".{path.name}.lock")
    lock = FileLock(marker, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"Another run is writing {path}. Wait for it to end, or choose another output.") from None
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from None
    try:
        yield
    finally:
        # Once it is released the file may be another run's lock. Windows refuses, and filelock removes it there.
        with suppress(OSError):
            marker.unlink()
        lock.release()
