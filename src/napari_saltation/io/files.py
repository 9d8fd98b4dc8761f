"""Write a file whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from napari_saltation.errors import InputError

PathLike = str | os.PathLike[str]


@contextmanager
def atomically(path: PathLike) -> Iterator[Path]:
    """Yield a path to write to, with the same suffix, which replaces `path` if nothing goes wrong."""
    target = Path(path)
    draft = target.with_name(f".{secrets.token_hex(6)}{target.suffix}")
    try:
        yield draft
        draft.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {target}: {error.strerror or error}.") from error
    finally:
        draft.unlink(missing_ok=True)
