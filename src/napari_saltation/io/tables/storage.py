"""Tables in CSV or Parquet files, with the settings and calibration that made them.

A CSV file has nowhere to keep those but its cells. We end it with a column of row numbers whose heading
holds them. So every program still sees one header and a table of numbers, and they survive sorting,
deleting rows and saving again in a spreadsheet.
"""

import csv
import itertools
import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from napari_saltation.core.calibration import calibration_of
from napari_saltation.core.errors import InputError
from napari_saltation.core.points import as_points, without_index
from napari_saltation.core.recording import Recording, without_recording
from napari_saltation.io.files import TABLE_SUFFIXES, PathLike, atomically, check_output, receipt_for
from napari_saltation.io.rois import SUFFIXES as ROI_SUFFIXES
from napari_saltation.io.rois import read_rois
from napari_saltation.io.tables.foreign import in_our_terms, names_positions
from napari_saltation.io.tables.mtrackj import read_mdf
from napari_saltation.io.tables.sheets import Sheet, escape_formulas, unescape_formulas

FOREIGN_SUFFIXES = (".xml", ".mdf")
VERSION = 1

_FORMAT = "napari-saltation"
_RECORD = re.compile(r"\s*row\W*?(\{?\W*napari[\W_]*saltation.*)", re.IGNORECASE | re.DOTALL)
_ADDED_BY_NAPARI = re.compile(r"index|axis-\d+")
_ROWS_AT_ONCE = 1 << 18


def write_table(table: pd.DataFrame, path: PathLike) -> None:
    """Save a table with its recording. The file appears whole or not at all.

    Parameters
    ----------
    table : DataFrame
    path : str or Path
        It ends in .csv or .parquet.

    Examples
    --------
    >>> ns.write_table(ns.detect(sand_movie(), frames=(0, 5)), "grains.parquet")
    """
    table = without_record_column(without_index(table))  # A table that was read with pandas alone still has it.
    write_blocks([table], path, Recording.of(table))


def write_blocks(blocks: Iterable[pd.DataFrame], path: PathLike, recording: Recording) -> None:
    """Save one or more tables with the same columns as one, holding only one in memory at a time."""
    check_output(path, suffixes=TABLE_SUFFIXES)
    write = _write_parquet if _is_parquet(path) else _write_csv
    remaining = iter(blocks)
    first = next(remaining).rename(columns=str)
    record = _record_of(first, recording)
    if receipt := receipt_for(path):
        record["receipt"] = receipt  # not in the attrs, which an edited copy would inherit
    with atomically(path) as draft:
        write(itertools.chain([first], remaining), draft, record)


def _record_of(table: pd.DataFrame, recording: Recording) -> dict[str, Any]:
    types: dict[str, list[str]] = {}
    for name, dtype in table.dtypes.items():
        types.setdefault(str(dtype), []).append(str(name))
    return {_FORMAT: VERSION, "attrs": recording.to_attrs(), "types": types}


def record_column(table: pd.DataFrame, recording: Recording) -> dict[str, np.ndarray]:
    """The last column of our CSV files, for a table that another program's writer will save."""
    return {f"row {_as_json(_record_of(table, recording))}": np.arange(len(table))}


def without_record_column(table: pd.DataFrame) -> pd.DataFrame:
    return table.drop(columns=[name for name in table if _RECORD.match(str(name))])


def write_plain_csv(table: pd.DataFrame, path: Path) -> None:
    """With no recording, for another program."""
    text = {name: escape_formulas(cells.astype("string")) for name, cells in table.items() if cells.dtype.kind == "O"}
    headings = escape_formulas(pd.Series(table.columns, dtype="string"))
    table.assign(**text).to_csv(path, index=False, header=list(headings))


def read_table(
    path: PathLike,
    *,
    calibration: Any = None,
    movie_shape: Sequence[int] | None = None,
    columns: Collection[str] | None = None,
) -> pd.DataFrame:
    """Open one of our tables, or points from napari, ImageJ, TrackMate, MTrackJ, ThunderSTORM or trackpy.

    Parameters
    ----------
    path : str or Path
        A CSV or Parquet file, TrackMate's .xml, MTrackJ's .mdf, or ImageJ's points as .roi or .zip.
    calibration : Calibration, optional
    movie_shape : tuple of int, optional
        These two are the movie's. ImageJ and TrackMate write positions in the image's own unit, which they turn
        into pixels.
    columns : collection of str, optional
        Keep only these columns of one of our own tables. The others of a Parquet file are not even read.

    Returns
    -------
    DataFrame
        Our own tables come back with their recording. The columns of the others become `frame`, `y`, `x` and
        `track_id`, in pixels and counted from 0.

    Examples
    --------
    >>> pd.DataFrame({"X": [30], "Y": [12], "Slice": [1]}).to_csv("Results.csv", index=False)
    >>> ns.read_table("Results.csv").to_numpy().tolist()
    [[0.0, 12.0, 30.0]]
    """
    units: dict[str, str] = {}
    if (suffix := Path(path).suffix.lower()) in ROI_SUFFIXES:
        return as_points(read_rois(path).points())
    with _reading(path):
        if suffix == ".mdf":
            return read_mdf(Path(path))
        if suffix == ".xml":
            from napari_saltation.io.tables.trackmate import read_trackmate  # which brings SciPy's graphs

            return read_trackmate(Path(path), calibration_of(calibration))
        if _is_parquet(path):
            record = _parquet_record(path)
            table = _read_parquet(path, columns if record else None)
        else:
            sheet = Sheet(Path(path), _is_header)
            record, units = _csv_record(sheet), sheet.units
            table = _read_csv(sheet, record)
        if record:
            return Recording.from_attrs(record["attrs"]).attach(table.filter(columns) if columns else table)
        return in_our_terms(table, units, calibration_of(calibration), movie_shape)


def read_points(path: PathLike, movie: Any) -> pd.DataFrame:
    """Points that were marked on this movie, in its pixels."""
    if Path(path).suffix.lower() in ROI_SUFFIXES:
        return as_points(read_rois(path).points(getattr(movie, "images_a_frame", None)))
    table = read_table(path, calibration=getattr(movie, "calibration", None), movie_shape=movie.shape)
    return as_points(table, f"points in {path}")


def read_tracks(path: PathLike, movie: Any, **given: Any) -> pd.DataFrame:
    """Tracks of this movie, with its calibration where they record none. `given` is what the user says of it."""
    table = read_table(path, calibration=calibration_of(movie.calibration, **given), movie_shape=movie.shape)
    recording = Recording.of(table)
    return recording.updated(calibration=recording.calibration.over(movie.calibration)).attach(table)


def read_recording(path: PathLike) -> Recording:
    """The recording of a saved table, without reading its rows."""
    if Path(path).suffix.lower() in (*FOREIGN_SUFFIXES, *ROI_SUFFIXES):
        return Recording()
    with _reading(path):
        record = _parquet_record(path) if _is_parquet(path) else _csv_record(Sheet(Path(path), _is_header))
        return Recording.from_attrs(record.get("attrs", {}))


def _is_parquet(path: PathLike) -> bool:
    return Path(path).suffix.lower() == ".parquet"


def _is_header(cells: list[str]) -> bool:
    return any(map(_RECORD.match, cells)) or names_positions(cells)


@contextmanager
def _reading(path: PathLike) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (OSError, ValueError, csv.Error, pa.ArrowException) as error:
        reason = str(getattr(error, "strerror", None) or error).strip().rstrip(".")
        raise InputError(f"Cannot read {path} as a table: {reason:.300}.") from None


def _as_json(content: Any) -> str:
    return json.dumps(content, separators=(",", ":"), default=lambda value: np.asarray(value).tolist())


def _parse_record(text: str | bytes) -> dict[str, Any]:
    try:
        record = json.loads(text)
        version, attrs, types = record[_FORMAT], dict(record["attrs"]), dict(record["types"])
    except (ValueError, KeyError, TypeError):
        raise InputError(
            "The heading of its last column, which records its settings and calibration, has been changed. "
            "Delete that column to go on without them."
        ) from None
    if version != VERSION:
        raise InputError(f"It has format version {version}, not {VERSION}. Upgrade napari-saltation.")
    return {"attrs": attrs, "types": {name: dtype for dtype, names in types.items() for name in names}}


def _to_arrow(block: pd.DataFrame) -> pa.Table:
    block = without_recording(block).rename(columns=str)
    for name, column in block.items():
        if column.dtype == object and pd.api.types.infer_dtype(column).startswith("mixed"):
            block[name] = column.astype("string")
    return pa.Table.from_pandas(block, preserve_index=False, nthreads=1)


def _write_parquet(blocks: Iterator[pd.DataFrame], path: Path, record: dict[str, Any]) -> None:
    import pyarrow.parquet as pq

    first = _to_arrow(next(blocks))
    ours = {_FORMAT: _as_json(record), "PANDAS_ATTRS": _as_json(record["attrs"])}
    schema = first.schema.with_metadata(first.schema.metadata | ours)
    with path.open("wb") as file, pq.ParquetWriter(file, schema, use_dictionary=False) as writer:
        for block in itertools.chain([first], map(_to_arrow, blocks)):
            writer.write_table(block.cast(schema), row_group_size=_ROWS_AT_ONCE)


def _parquet_record(path: PathLike) -> dict[str, Any]:
    import pyarrow.parquet as pq

    with Path(path).open("rb") as file:
        text = (pq.read_schema(file).metadata or {}).get(_FORMAT.encode())
    return _parse_record(text) if text else {}


def _read_parquet(path: PathLike, columns: Collection[str] | None) -> pd.DataFrame:
    import pyarrow.parquet as pq

    with Path(path).open("rb") as file:
        table = pq.ParquetFile(file).read(columns).to_pandas(self_destruct=True)
    pa.default_memory_pool().release_unused()
    return table


def _write_csv(blocks: Iterator[pd.DataFrame], path: Path, record: dict[str, Any]) -> None:
    import pyarrow.csv  # some ten times as fast as pandas' writer

    first = next(blocks)
    with path.open("w", encoding="utf-8", newline="") as text:
        names = escape_formulas(pd.Series(first.columns, dtype="string"))
        csv.writer(text, lineterminator="\n").writerow([*names, f"row {_as_json(record)}"])
    written = 0
    with path.open("ab") as file:
        for block in itertools.chain([first], blocks):
            for start in range(0, len(block), _ROWS_AT_ONCE):
                rows = block.iloc[start : start + _ROWS_AT_ONCE].copy(deep=False)
                for name, column in rows.items():
                    if not pd.api.types.is_numeric_dtype(column):
                        rows[name] = escape_formulas(column.astype("string"))
                numbered = _to_arrow(rows).append_column("row", [np.arange(written, written + len(rows))])
                pyarrow.csv.write_csv(numbered, file, pyarrow.csv.WriteOptions(include_header=False))
                written += len(rows)


def _csv_record(sheet: Sheet) -> dict[str, Any]:
    found = next(filter(None, map(_RECORD.match, reversed(sheet.names))), None)
    if not found:
        return {}
    text = found[1][found[1].find("{") :]
    record = _parse_record(text if _FORMAT in text else text.lower())  # the headings were capitalised
    spelling = {name.lower(): name for name in record["types"] if name not in sheet.names}
    sheet.names = [spelling.get(name.lower(), name) for name in sheet.names]
    return record


def _read_csv(sheet: Sheet, record: dict[str, Any]) -> pd.DataFrame:
    types = record.get("types", {})
    text = [name for name, dtype in types.items() if dtype in ("str", "string", "object", "category")]
    float32 = [name for name, dtype in types.items() if dtype == "float32"]
    table = sheet.read([*text, *escape_formulas(pd.Series(text, dtype="string"))], float32)
    if not record:
        return table
    table = without_record_column(table)
    added = [name for name in table if _ADDED_BY_NAPARI.fullmatch(name) and name not in types]
    table = _at_naparis_positions(table, [name for name in added if name != "index"]).drop(columns=added)
    table.columns = unescape_formulas(table.columns)
    for name in filter(table.__contains__, types):
        if name in text:
            table[name] = unescape_formulas(table[name])
        with suppress(TypeError, ValueError):  # the column was edited, and stays as it was read
            column = table[name]
            restored = column.astype(types[name])
            if restored.dtype.kind not in "biu" or (restored == column).all():
                table[name] = restored
    return table


def _at_naparis_positions(table: pd.DataFrame, axes: list[str]) -> pd.DataFrame:
    """A layer from napari's own reader moves only its `axes` when it is edited, and leaves frame, y and x stale."""
    if len(axes) < 3 or "frame" not in table:
        return table
    time = max(axes[:-2], key=lambda axis: table[axis].eq(table["frame"]).sum())
    return table.assign(frame=table[time].round(), y=table[axes[-2]], x=table[axes[-1]])
