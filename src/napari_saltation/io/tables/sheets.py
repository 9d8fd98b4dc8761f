"""Delimited text as programs and spreadsheets save it: any separator, decimal mark and rows of titles."""

import csv
import io
import itertools
import re
import unicodedata
import warnings
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

import chardet
import pandas as pd

from napari_saltation.core.errors import InputError

_HEAD = 1 << 17  # bytes, or characters
_HEAD_ROWS = 500
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252", "gb18030"]  # what spreadsheets save
# The labels of rows that a spreadsheet's user, or ImageJ's Summarize, adds below the data.
_SUMMARY = re.compile(r"(grand )?(total|sum|mean|average|sd|min|max|count|合计|总计)s?\W*", re.IGNORECASE)
_FORMULA = r"'*[=+\-@\t\r]"  # text that a spreadsheet would run, unless an apostrophe comes first
_NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")
_TWO_READINGS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # with three decimals, or with its thousands set apart


def _grouped(mark: str) -> str:
    """A number with its thousands set apart, in a file whose decimal mark is `mark`."""
    apart = ("." if mark == "," else ",") + " '"
    return rf"[-+]?[1-9]\d{{0,2}}(?:[{apart}]\d{{3}})+(?:[{mark}]\d*)?"


def _proofs(cells: list[str]) -> dict[str, str]:
    """For each of the point and the comma, a number in which it can only be the decimal mark, if there is one."""
    numbers = list(filter(_NUMBER.fullmatch, cells))
    found = {
        mark: next((cell for cell in numbers if mark in cell and not re.fullmatch(_grouped(other), cell)), "")
        for mark, other in (".,", ",.")
    }
    return {mark: cell for mark, cell in found.items() if cell}


class Sheet:
    """The layout of a file, from its first rows. Its header is the first row that `is_header` accepts."""

    def __init__(
        self,
        path: Path,
        is_header: Callable[[list[str]], bool],
        *,
        units_below: bool = True,
        is_text: Callable[[str], bool] = lambda _: False,
    ) -> None:
        """With `units_below`, rows with no number just under the header are taken for more headings.

        A column whose heading `is_text` has no say in the decimal mark.
        """
        with path.open("rb") as raw:
            self.path, self.encoding = path, chardet.detect(raw.read(_HEAD), include_encodings=_ENCODINGS)["encoding"]
        if self.encoding is None:
            raise InputError("It is not a text file. Save the table as CSV or Parquet.")
        with path.open(encoding=self.encoding, newline="") as file:
            head = file.read(_HEAD) + file.readline(_HEAD)
        layouts = {separator: _rows(head, separator) for separator in ",;\t|"}
        headers = {sep: _find_header(rows, is_header) for sep, rows in layouts.items() if rows}
        if not headers:
            raise InputError("It is empty.")
        self.separator = max(headers, key=lambda separator: headers[separator][0])
        (self.lines_above, names), *below = layouts[self.separator][headers[self.separator][1] :]
        self.names = [name.strip() for name in names]
        self.units: dict[str, str] = {}
        # TrackMate repeats the names twice, and then gives the units in brackets.
        for lines, cells in below[:3] if units_below else ():
            if not is_header(names) or any(_NUMBER.fullmatch(cell.strip()) for cell in cells):
                break
            self.lines_above = lines
            self.units = {n: c.strip("()[]- ") for n, c in zip(self.names, cells, strict=False)}
        columns = itertools.zip_longest(*(cells for _, cells in below), fillvalue="")
        text = {place for place, name in enumerate(self.names) if is_text(name)}
        self.decimal = self._decimal_mark(
            [[cell.strip() for cell in column] for place, column in enumerate(columns) if place not in text]
        )

    def read(self, text_columns: Collection[str] = (), float32_columns: Collection[str] = ()) -> pd.DataFrame:
        """Every row that is not blank. Columns of numbers become numbers, unless they are `text_columns`."""
        narrow = [place for place, name in enumerate(self.names) if name in float32_columns]
        as_text = [place for place, name in enumerate(self.names) if name in text_columns]
        with self.path.open(encoding=self.encoding, newline="") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # such columns are looked at below
            warnings.simplefilter("error", pd.errors.ParserWarning)
            for _ in range(self.lines_above):
                file.readline()
            try:
                chunks = pd.read_csv(
                    file,
                    sep=self.separator,
                    decimal=self.decimal,
                    names=range(len(self.names)),
                    index_col=False,
                    skipinitialspace=True,
                    dtype=dict.fromkeys(as_text, str),
                    keep_default_na=False,
                    na_values=[""],
                    chunksize=1 << 17,  # so that millions of rows are never all held as float64
                )
                table = pd.concat([_narrowed(chunk, narrow) for chunk in chunks], ignore_index=True)
            except (pd.errors.ParserError, pd.errors.ParserWarning):
                raise InputError(self._uneven_row()) from None
        if (blank := table.isna().all(axis=1)).any():
            table = table[~blank].reset_index(drop=True)
        labels = [place for place in table.columns[:2] if place not in as_text]
        while len(table) and any(_SUMMARY.fullmatch(str(table[place].iloc[-1])) for place in labels):
            table = table.iloc[:-1]
        for place, column in table.items():
            if place not in as_text and not pd.api.types.is_numeric_dtype(column):
                table[place] = self._numbers(column)
        margins = [place for place, name in enumerate(self.names) if not name and table[place].isna().all()]
        return table.drop(columns=margins).rename(columns=dict(enumerate(self.names)))

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row under the header that is not blank, as text, with its number as a spreadsheet shows it."""
        with self.path.open(encoding=self.encoding, newline="") as file:
            reader = csv.reader(file, delimiter=self.separator, skipinitialspace=True)
            for number, cells in enumerate(reader, 1):
                if reader.line_num > self.lines_above and "".join(cells).strip():
                    yield number, [cell.strip() for cell in cells]

    def plain_number(self, cell: str) -> str:
        """A cell that holds numbers, with a point for decimals and no thousands separators. Others are unchanged."""
        plain = unicodedata.normalize("NFKC", cell).replace("−", "-")
        if re.fullmatch(_grouped(self.decimal), plain):
            plain = re.sub(f"[^-0-9{self.decimal}]", "", plain)
        numeric = all(_NUMBER.fullmatch(part.rstrip(",")) for part in plain.split())
        return re.sub(f"[{self.decimal}](?=\\d)", ".", plain) if numeric else cell

    def _decimal_mark(self, columns: list[list[str]]) -> str:
        cells = list(itertools.chain(*columns))
        proofs = _proofs(cells)
        if len(proofs) == 2:  # Then only its own column can say how to read a number such as 3.000.
            for column in (column for column in columns if list(_proofs(column)) != ["."]):
                if doubtful := next(filter(_TWO_READINGS.fullmatch, column), None):
                    raise InputError(
                        f"It has both decimal points, as in {proofs['.']}, and decimal commas, as in {proofs[',']}, "
                        f"so {doubtful} could be read in two ways. Use one decimal mark, and no thousands separators."
                    )
        if proofs:
            return next(iter(proofs))
        marked = {mark: [c for c in cells if mark in c and _NUMBER.fullmatch(c)] for mark in ".,"}
        if not marked[","]:
            return "."
        if self.separator == ";" and not marked["."]:
            return ","
        raise InputError(
            f"The number {marked[','][0]} could have a decimal comma or a thousands separator. "
            "Save the table with decimal points, and no thousands separators."
        )

    def _numbers(self, column: pd.Series) -> pd.Series:
        """The column as numbers, if that is what all its cells are."""
        cells = column.astype("string").str.normalize("NFKC").str.strip().str.replace("−", "-")
        cells = cells.mask(cells.str.lower().isin(["", "nan", "na", "n/a", "#n/a", "none", "null"]))
        grouped = cells.str.fullmatch(_grouped(self.decimal), na=False)
        cells = cells.mask(grouped, cells.str.replace(f"[^-0-9{self.decimal}]", "", regex=True))
        try:
            return pd.to_numeric(cells.str.replace(self.decimal, ".").astype(object).fillna(float("nan")))
        except ValueError:
            return column

    def _uneven_row(self) -> str:
        with self.path.open(encoding=self.encoding, newline="") as file:
            rows = csv.reader(file, delimiter=self.separator)
            for cells in rows:
                if rows.line_num > self.lines_above and len(cells) > len(self.names):
                    return (
                        f"Line {rows.line_num} has {len(cells)} cells, and the header has {len(self.names)}. "
                        "Give every column a name, and write numbers with decimal points."
                    )
        return "A quotation mark is opened and never closed, or the file was cut short."


def _narrowed(chunk: pd.DataFrame, places: list[int]) -> pd.DataFrame:
    return chunk.astype({place: "float32" for place in places if chunk[place].dtype.kind in "if"})


def _rows(text: str, separator: str) -> list[tuple[int, list[str]]]:
    """The first rows that are not blank, each with the number of the line that it ends on."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    return [(reader.line_num, row) for row in itertools.islice(reader, _HEAD_ROWS) if "".join(row).strip()]


def _find_header(
    rows: list[tuple[int, list[str]]], is_header: Callable[[list[str]], bool]
) -> tuple[tuple[bool, int], int]:
    """How convincing the header is, and which row it is. Failing `is_header`, it is the first full row."""
    filled = [sum(map(bool, cells)) for _, cells in rows]
    for index, (_, cells) in enumerate(rows):
        if is_header(cells):
            return (True, min(filled[index : index + 2])), index
    return (False, max(filled)), next(i for i, count in enumerate(filled) if 2 * count > max(filled))


def escape_formulas(cells: pd.Series) -> pd.Series:
    """Put an apostrophe before text that a spreadsheet would run."""
    return cells.str.replace(f"^({_FORMULA})", r"'\1", regex=True)


def unescape_formulas(cells: Any) -> Any:
    return cells.str.replace(f"^'({_FORMULA})", r"\1", regex=True)
