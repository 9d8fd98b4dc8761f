"""The receipt inside a command's output: what it is, which input it came from, and a digest of its bytes.

It is a short text of fixed length, which each format keeps where its readers ignore it. The digest covers every
other byte, so a file that was edited, or saved again by another program, no longer matches its receipt.
"""

import hashlib
import mmap
import re
import zlib
from dataclasses import dataclass
from pathlib import Path

DIGITS = 32
FIGURE_KEY = "Keywords"
"""The entry of a figure's metadata that holds the receipt. PNG, SVG and PDF all have it."""

_MARK = b"saltation-receipt:"
_RECEIPT = re.compile(_MARK + rb"([a-z-]+):([0-9a-f]{%d}):([0-9a-f]{%d})" % (DIGITS, DIGITS))


@dataclass(frozen=True)
class Contents:
    """What is in a file. With no receipt, it has only a digest."""

    digest: str
    result: str | None = None
    origin: str | None = None
    edited: bool = False


def blank_receipt(result: str, origin: str) -> str:
    """The text to write into a file, for `seal` to complete."""
    return f"{_MARK.decode()}{result}:{origin}:{'0' * DIGITS}"


def seal(path: Path) -> None:
    """Put the digest of a finished file into its blank receipt."""
    start, receipt = _find(path)
    if receipt is None:
        raise ValueError(f"{path} was written without its receipt.")
    text = receipt[0][:-DIGITS] + _digest(path, _seal_bytes(path, start, receipt)).encode()
    if _is_png(path):
        text += zlib.crc32(b"tEXt" + FIGURE_KEY.encode() + b"\0" + text).to_bytes(4)
    with path.open("r+b") as file:
        file.seek(start)
        file.write(text)


def contents_of(path: Path) -> Contents:
    """Read the file through once, a piece at a time."""
    start, receipt = _find(path)
    if receipt is None:
        return Contents(_digest(path, range(0)))
    result, origin, sealed = (part.decode() for part in receipt.groups())
    digest = _digest(path, _seal_bytes(path, start, receipt))
    return Contents(digest, result, origin, edited=digest != sealed)


def _is_png(path: Path) -> bool:
    return path.suffix.lower() == ".png"


def _find(path: Path) -> tuple[int, re.Match[bytes] | None]:
    if not path.stat().st_size:
        return 0, None
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        # Parquet keeps its metadata at the end.
        start = data.rfind(_MARK) if path.suffix.lower() == ".parquet" else data.find(_MARK)
        return start, _RECEIPT.match(data[start : start + 256]) if start >= 0 else None


def _seal_bytes(path: Path, start: int, receipt: re.Match[bytes]) -> range:
    """The bytes that sealing changes. In a PNG, the checksum of the text's chunk follows it."""
    return range(start + receipt.start(3), start + receipt.end() + 4 * _is_png(path))


def _digest(path: Path, skipped: range) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        for done in range(0, skipped.start, 1 << 20):
            digest.update(file.read(min(1 << 20, skipped.start - done)))
        file.seek(skipped.stop)
        while piece := file.read(1 << 20):
            digest.update(piece)
    return digest.hexdigest()[:DIGITS]
