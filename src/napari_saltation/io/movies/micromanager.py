"""The images of a Micro-Manager run, found from what its files hold rather than from what was planned."""

import re
import struct
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np
from tifffile import TiffFile, TiffFileError, TiffPage, read_micromanager_metadata

from napari_saltation.core.errors import InputError

_AXES = "TPZC"
_INDEX_COLUMNS = [2, 3, 1, 0, 4]  # the index map lists channel, slice, frame, position and the page's place
_INDEX_KEYS = ("FrameIndex", "PositionIndex", "SliceIndex", "ChannelIndex")
_RUN_KEYS = ("Prefix", "UUID", "StartTime", "Time")  # of the summary, the same in every file of a run
_METADATA_TAG = 51123
_ELAPSED = re.compile(rb'"ElapsedTime-ms"\s*:\s*(?:\{[^{}]*?"(?:PropVal|scalar)"\s*:\s*)?"?(-?\d+\.?\d*(?:[eE]-?\d+)?)')


def is_run(tiff: TiffFile) -> bool:
    """Whether this is one of the image stack files of a run. NDTiff and single images have no such summary."""
    return tiff.is_micromanager and not tiff.is_ndtiff and "Frames" in _header(tiff, "Summary", {})


class Run:
    """Pages by their flat index into `shape`, which has room for images that were never taken."""

    def __init__(self, tiff: TiffFile, handles: ExitStack) -> None:
        tiffs = [tiff, *_other_files(tiff, handles)]
        self.files = [Path(part.filehandle.path) for part in tiffs]
        # The file that was opened comes last, so that it wins over a stray copy.
        listed = [(part, row) for part in reversed(tiffs) for row in _index(part)]
        columns = np.array([row[:-1] for _, row in listed]).T
        numbers, places = zip(*(np.unique(column, return_inverse=True) for column in columns), strict=True)
        self.numbers = dict(zip(_AXES, numbers, strict=True))
        self.names, self.shape = _AXES, tuple(map(len, numbers))
        flat = np.asarray(np.ravel_multi_index(places, self.shape)).tolist()
        self._pages = {index: (part, row[-1]) for index, (part, row) in zip(flat, listed, strict=True)}
        self._image_bytes = tiff.pages.first.nbytes

    def __getitem__(self, index: int) -> TiffPage:
        """From its own tags, since the pixels lie further behind them in colour than in grey."""
        tiff, place = self._pages[index]
        tiff.filehandle.seek(place)
        return TiffPage(tiff, index=index)

    def was_taken(self, index: int) -> bool:
        return index in self._pages

    def is_cut_off(self, index: int) -> bool:
        tiff, place = self._pages[index]
        room = tiff.filehandle.size - place - self._image_bytes
        if not 0 < room < self._image_bytes:  # only the last image needs a closer look
            return room <= 0
        try:
            return self[index].dataoffsets[0] - place > room
        except Exception:  # damaged tags can make tifffile raise anything
            return True


def elapsed_s(page: Any) -> float:
    """When this image was taken, or NaN. Its description is long, so it is searched and not parsed."""
    if (tag := page.tags.get(_METADATA_TAG)) is None:
        return np.nan
    file = page.parent.filehandle
    file.seek(tag.valueoffset)
    found = _ELAPSED.search(file.read(tag.count))
    return float(found[1]) / 1000 if found else np.nan


def _header(tiff: TiffFile, key: str, default: Any) -> Any:
    return read_micromanager_metadata(tiff.filehandle, {key}).get(key, default)


def _other_files(tiff: TiffFile, handles: ExitStack) -> Iterator[TiffFile]:
    """A run is split by position, and every 4 GB."""
    path = Path(tiff.filehandle.path)
    prefix, mark, _ = path.name.rpartition("_MMStack")
    summary = _header(tiff, "Summary", {})
    for other in sorted(path.parent.iterdir()) if mark else ():
        if other != path and other.name.startswith(prefix + mark) and other.suffix == path.suffix:
            try:
                part = handles.enter_context(TiffFile(other))
            except (TiffFileError, struct.error):
                raise InputError(
                    f"{other} is part of the same run as {path.name}, and is damaged. Copy it again, or move it "
                    "away to use the rest."
                ) from None
            theirs = _header(part, "Summary", {})
            if all(theirs.get(key) == summary.get(key) for key in _RUN_KEYS):
                yield part


def _index(tiff: TiffFile) -> list[list[int]]:
    """Time point, position, plane, channel and the page's place, for each image in this file."""
    index = _header(tiff, "IndexMap", np.empty((0, 5), int))[:, _INDEX_COLUMNS]
    if rows := index[index[:, -1] > 0].tolist():  # room is kept for every image that was planned
        return rows
    # A run that crashed has no index, and its last page points to one that was never written.
    with suppress(Exception):
        for page in tiff.pages:
            described = page.aspage().tags[_METADATA_TAG].value
            rows.append([*(int(described.get(key, 0)) for key in _INDEX_KEYS), page.offset])
    return rows
