"""The sheet of a study: a row for each movie, as typed in a spreadsheet."""

import csv
import difflib
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from napari_saltation.core.calibration import calibration_of
from napari_saltation.core.errors import InputError
from napari_saltation.core.settings import unit_of
from napari_saltation.core.units import in_metres, in_seconds, rounded
from napari_saltation.filaments.channels import Opened, open_channel
from napari_saltation.io.files import PathLike, atomically
from napari_saltation.io.movies.axes import ChoiceNeeded
from napari_saltation.io.movies.movie import Movie
from napari_saltation.io.movies.opening import Opening, typed_name
from napari_saltation.io.saved import load_json
from napari_saltation.io.tables.sheets import Sheet, escape_formulas, unescape_formulas
from napari_saltation.study.subjects import Subject

REQUIRED = ("movie", "condition")
_TEXT = (*REQUIRED, "settings", "seeds", "model")
_CALIBRATION = {"fps": "", "frame_interval": "s", "pixel_size": "m"}
_OTHER_NAMES = {"frame_rate": "fps"}
_PARTS_OF_A_MOVIE = ("movie_channel", "plane", "position", "frames", "region")
_RESULT_COLUMNS = ("quantity", "value", "low", "high", "n")
_TYPO_LIKENESS = 0.87  # A heading this like a keyword is taken for a slip, since ignoring it would change the results.
_HEADING = re.compile(r"(.*?)\s*(?:[(\[](.*)[)\]])?", re.DOTALL)
_UNBRACKETED_UNIT = re.compile(r"(.+?)[_/,]+(?:in_)?([^_/,]+)")  # as in pixel_size_um
_CELL = re.compile(r"(.*?[\d.])\s*([^\W\dex][^\s\d]*\d?)")  # numbers and a unit, which is no exponent and no cross


class _Column(NamedTuple):
    """What a heading means. A user's own column has no `factor`."""

    name: str
    unit: str = ""
    factor: float | None = None
    """From the unit in the heading to `unit`, which is the keyword's own."""


@dataclass(frozen=True)
class Row:
    """One movie of a study. The four groups of keywords hold only what the sheet gives."""

    line: int
    name: str
    condition: str
    path: Path
    guide: Path | None
    opening: dict[str, Any]
    calibration: dict[str, Any]
    tracking: dict[str, Any]
    analysis: dict[str, Any]
    carried: dict[str, Any]
    """The user's own columns, such as a wind speed."""
    second_channel: int | None = None

    @property
    def file_stem(self) -> str:
        """It depends on this row alone, so that adding a row never renames another's tracks."""
        return re.sub(r"[^\w.-]+", "_", self.name).strip("._")

    def open(self) -> Movie:
        return self.opened().movie

    def opened(self) -> Opened:
        try:
            return open_channel(self.path, self.opening | self.calibration, self.tracking)
        except ChoiceNeeded as choice:
            columns = " and ".join(map(typed_name, choice.sizes))
            raise InputError(f"{self.path} has {choice.held}. Choose, counting from 0, under {columns}.") from None


def keywords(subject: Subject) -> dict[str, str]:
    """The headings that mean something in this subject's sheet, each with its unit."""
    known = dict.fromkeys((*REQUIRED, subject.guide, "settings", *subject.extras), "") | _CALIBRATION
    for kind in (*subject.tracking, subject.analysis):
        known |= {name: unit_of(field) for name, field in kind.model_fields.items()}
    return known | dict.fromkeys(map(typed_name, Opening.model_fields), "")


def read_cells(path: PathLike) -> pd.DataFrame:
    """The sheet as text under its own headings, with each row's line as the index and a point for decimals."""
    try:
        sheet = Sheet(
            Path(path),
            lambda cells: "movie" in map(_keyword, cells),
            units_below=False,
            is_text=lambda name: _keyword(name) in _TEXT,
        )
        rows = dict(sheet.rows())
    except (OSError, UnicodeError, csv.Error, InputError) as error:
        reason = str(getattr(error, "strerror", None) or error).rstrip(".")
        raise InputError(f"Cannot read {path} as a sheet: {reason}.") from None
    for line, row in rows.items():
        if stray := [
            cell for heading, cell in zip(sheet.names + [""] * len(row), row, strict=False) if cell and not heading
        ]:
            raise InputError(f"Row {line} of {path} has {stray[0]!r:.40} in a column with no heading.")
    cells = pd.DataFrame.from_dict(rows, "index", dtype=str).reindex(columns=range(len(sheet.names)))
    cells = cells.astype(object).fillna("").astype(str).apply(unescape_formulas)
    for place, heading in enumerate(sheet.names):
        if _keyword(heading) not in _TEXT:
            cells[place] = cells[place].map(sheet.plain_number).astype(str)
    return cells.set_axis(sheet.names, axis=1).drop(columns="", errors="ignore")


def write_cells(cells: pd.DataFrame, path: PathLike) -> None:
    """Save what `read_cells` reads. Text that a spreadsheet would run as a formula is kept as text."""
    safe = cells.apply(lambda text: text.where(pd.to_numeric(text, errors="coerce").notna(), escape_formulas(text)))
    with atomically(path) as draft:
        safe.to_csv(draft, index=False, header=escape_formulas(pd.Series(cells.columns)).tolist(), encoding="utf-8-sig")


def read_sheet(path: PathLike, subject: Subject) -> list[Row]:
    """Read and check every row. Paths are relative to the sheet's folder."""
    cells = read_cells(path)
    with _naming(f"The headings of {path}"):
        columns = _columns(list(cells.columns), subject)
    rows: dict[str, Row] = {}
    spellings: dict[str, str] = {}
    for line, texts in zip(cells.index, cells.to_numpy(), strict=True):
        with _naming(f"Row {line} of {path}"):
            row = _row(line, dict(zip(columns, texts, strict=True)), Path(path).parent, subject)
            if (earlier := rows.setdefault(row.file_stem.casefold(), row)) is not row:
                raise InputError(f"{row.name} is in row {earlier.line} too. Each movie counts once.")
            if (spelling := spellings.setdefault(_without_slips(row.condition), row.condition)) != row.condition:
                raise InputError(f"Its condition is {row.condition!r}, and an earlier row has {spelling!r}. Use one.")
    if not rows:
        raise InputError(f"{path} has no movies under its headings.")
    return list(rows.values())


def _without_slips(condition: str) -> str:
    """Spaces, a last full stop and a first capital are taken for slips. Other capitals may matter, as in mM and MM."""
    plain = "".join(unicodedata.normalize("NFKC", condition).split()).removesuffix(".")
    return plain[:1].lower() + plain[1:]


@contextmanager
def _naming(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def _split(heading: str) -> tuple[str, str]:
    parts = _HEADING.fullmatch(unicodedata.normalize("NFKC", heading).strip())
    assert parts is not None
    name = re.sub(r"[\s_-]+", "_", parts[1].casefold()).strip("_")
    return _OTHER_NAMES.get(name, name), parts[2] or ""


def _keyword(heading: str) -> str:
    return _split(heading)[0]


def _columns(headings: list[str], subject: Subject) -> list[_Column]:
    known = keywords(subject)
    columns = [_column(heading, known) for heading in headings]
    names = [column.name for column in columns]
    if missing := [name for name in REQUIRED if name not in names]:
        raise InputError(f"There is no {missing[0]} column. A sheet needs the columns movie and condition.")
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"There are two {twice[0]} columns. Remove one.")
    return columns


def _column(heading: str, known: dict[str, str]) -> _Column:
    name, unit = _split(heading)
    if name in known:
        return _Column(name, known[name], _factor(repr(heading), unit, known[name]) if unit else 1.0)
    parts = _UNBRACKETED_UNIT.fullmatch(name)
    if parts and (stem := _keyword(parts[1])) in known and (factor := _ratio(parts[2], known[stem])):
        return _Column(stem, known[stem], factor)
    if alike := difflib.get_close_matches(name, known, 1, _TYPO_LIKENESS):
        raise InputError(f"{heading!r} is not a setting, but is very like {alike[0]}. Correct it, or rename it.")
    if heading in _RESULT_COLUMNS:
        raise InputError(f"{heading!r} is the name of a column of the results. Rename it.")
    return _Column(heading)


def _ratio(typed: str, ours: str) -> float | None:
    """How many of our unit the typed one is, or None if it measures something else."""
    if typed == unicodedata.normalize("NFKC", ours) or (not ours and typed.casefold() in ("hz", "1/s", "fps")):
        return 1.0
    for size in (in_metres, in_seconds):
        if (theirs := size(typed)) and (wanted := size(ours)):
            return theirs / wanted
    return None


def _factor(what: str, typed: str, ours: str) -> float:
    if factor := _ratio(typed, ours):
        return factor
    raise InputError(f"{what} cannot be in {typed}. {f'Its unit is {ours}' if ours else 'It has no unit'}.")


def _value(column: _Column, text: str) -> Any:
    """A word as it is, and one or more numbers in the keyword's own unit. A cell's unit wins over its heading's."""
    parts = _CELL.fullmatch(plain := unicodedata.normalize("NFKC", text).strip("()[] "))
    typed, unit = parts.groups() if parts else (plain, "")
    if re.fullmatch(r"\d+,\d+(e-?\d+)?", typed):
        raise InputError(f"Its {column.name}, {text}, could be one number or two. Write a decimal point, or a space.")
    try:
        numbers = [float(part) for part in re.split(r"[\s,;x×]+", typed)]
    except ValueError:
        return text if column.name == "axes" else text.casefold()
    factor = _factor(f"Its {column.name}", unit, column.unit) if unit else column.factor or 1.0
    numbers = [rounded(number * factor) for number in numbers]
    return numbers if len(numbers) > 1 else numbers[0]


def _file(text: str, folder: Path) -> Path:
    path = folder / Path(text.strip('"').replace("\\", "/")).expanduser()
    if not path.exists():
        raise InputError(f"There is no {path}. Paths start from the sheet's folder.")
    return path.absolute()


def _row(line: int, cells: dict[_Column, str], folder: Path, subject: Subject) -> Row:
    texts = {column.name: text for column, text in cells.items() if text and column.factor}
    if missing := [name for name in REQUIRED if name not in texts]:
        raise InputError(f"It has no {missing[0]}.")
    given = {column.name: _value(column, text) for column, text in cells.items() if column.name in texts.keys() - _TEXT}
    calibration = {name: given[name] for name in _CALIBRATION if name in given}
    calibration_of(None, **calibration)
    tracking = dict(load_json(subject.tracking[0], _file(texts["settings"], folder))) if "settings" in texts else {}
    for kind in subject.tracking:
        tracking |= _checked(kind, given, tracking)
    # What the tracks were made with is recorded in them, and may have been corrected there since.
    analysis = _checked(subject.analysis, {name: given[name] for name in given.keys() - tracking.keys()}, {})
    opening = _checked(Opening, given | {"channel": given.get("movie_channel")}, {})
    parts = [f"{name.removeprefix('movie_')} {texts[name]}" for name in _PARTS_OF_A_MOVIE if name in texts]
    name = texts["movie"].strip('"').replace("\\", "/") + (f" ({', '.join(parts)})" if parts else "")
    guide = _file(texts[subject.guide], folder) if subject.guide in texts else None
    carried = {column.name: text for column, text in cells.items() if not column.factor}
    path = _file(texts["movie"], folder)
    second = _checked(Opening, {"channel": given.get("second_channel")}, {}).get("channel")
    condition = unicodedata.normalize("NFC", texts["condition"])  # An accent may be stored in two ways.
    return Row(line, name, condition, path, guide, opening, calibration, tracking, analysis, carried, second)


def _checked(kind: Any, given: dict[str, Any], base: dict[str, Any]) -> dict[str, Any]:
    """Those of the given values that are fields of this group of settings, as the group reads them."""
    own = {name: value for name, value in given.items() if name in kind.model_fields and value is not None}
    start = {name: value for name, value in base.items() if name in kind.model_fields}
    settings = kind.of(kind.of(**start), **own)
    return {name: value for name, value in settings if name in own or name in start}
