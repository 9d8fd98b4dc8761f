"""Write a file whole or not at all."""

import os
import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from napari_saltation.core.errors import InputError

PathLike = str | os.PathLike[str]
TABLE_SUFFIXES = (".csv", ".parquet")


class GuardedPath(ABC):
    """A path whose file must hold a receipt, and which has the last word on being replaced."""

    def __init__(self, path: Path, receipt: str) -> None:
        self.path, self.receipt, self.draft = path, receipt, _draft_for(path)

    def __fspath__(self) -> str:
        return str(self.path)

    __str__ = __fspath__

    @abstractmethod
    def approve(self, draft: Path) -> None:
        """Finish the draft, or raise InputError if it must not replace the file."""


def receipt_for(path: PathLike) -> str | None:
    """The text that a writer must keep in this file, if any."""
    return path.receipt if isinstance(path, GuardedPath) else None


def _draft_for(target: Path) -> Path:
    return target.with_name(f".{secrets.token_hex(6)}{target.suffix}")


@contextmanager
def atomically(path: PathLike) -> Iterator[Path]:
    """Yield a path to write to, with the same suffix, which replaces `path` if nothing goes wrong."""
    target = Path(path)
    draft = path.draft if isinstance(path, GuardedPath) else _draft_for(target)
    try:
        yield draft
        if isinstance(path, GuardedPath):
            path.approve(draft)
        draft.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {target}: {error.strerror or error}.") from error
    finally:
        draft.unlink(missing_ok=True)


def check_output(path: PathLike, inputs: Iterable[PathLike] = (), *, suffixes: Sequence[str] = ()) -> None:
    """Before any work, refuse an output that is an input or cannot be written, and make its folder."""
    target = Path(path)
    for source in map(Path, inputs if target.exists() else ()):
        if source.exists() and target.samefile(source):
            raise InputError(f"{target} is an input, and writing would destroy it. Choose another output.")
    if suffixes and target.suffix.lower() not in suffixes:
        raise InputError(f"Cannot write {target}: end the name in {' or '.join(suffixes)}.")
    if target.is_dir():
        raise InputError(f"Cannot write {target}: it is a folder.")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {target.parent}: {error.strerror}.") from None
    if not os.access(target.parent, os.W_OK):
        raise InputError(f"Cannot write {target}: its folder is read-only.")
