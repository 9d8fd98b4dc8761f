"""Tell inputs apart by what is in them, whatever they are called and wherever they lie."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from napari_saltation.core.errors import InputError
from napari_saltation.io.outputs.receipts import DIGITS, contents_of

_PIECES = 128
_PIECE_BYTES = 1 << 18


def combined(*identities: Any) -> str:
    """One identity for several inputs."""
    return hashlib.sha256(json.dumps(identities).encode()).hexdigest()[:DIGITS]


def table_identity(path: Path) -> str:
    """An unedited result stands for the input that it came from, so a chain can run again with other settings."""
    try:
        contents = contents_of(path)
    except OSError as error:
        raise InputError(f"Cannot read {path} as a table: {error.strerror or error}.") from None
    if contents.result is None or contents.edited:
        return contents.digest
    return combined(contents.result, contents.origin)


def movie_identity(files: Sequence[Path], opening: Mapping[str, Any]) -> str:
    """From at most 32 MB, spread evenly: a camera's noise makes any part of two recordings differ.

    Each channel, plane and position of a file is a movie of its own.
    """
    chosen = [files[place] for place in _spread(len(files), _PIECES)]
    digest = hashlib.sha256()
    for path in chosen:
        try:
            size = path.stat().st_size
            digest.update(size.to_bytes(8))
            with path.open("rb") as file:
                for piece in _spread(-(-size // _PIECE_BYTES), _PIECES // len(chosen)):
                    file.seek(piece * _PIECE_BYTES)
                    digest.update(file.read(_PIECE_BYTES))
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    part = [opening.get(axis) or 0 for axis in ("channel", "plane", "position")]
    return combined(len(files), digest.hexdigest(), part)


def _spread(total: int, most: int) -> list[int]:
    """The middles of at most `most` equal parts of range(total)."""
    count = min(total, most)
    return [(2 * part + 1) * total // (2 * count) for part in range(count)]
