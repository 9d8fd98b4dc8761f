"""A study as one web page that needs no other file."""

import base64
import io
from collections.abc import Iterator
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import jinja2
from matplotlib.figure import Figure

from napari_saltation.core.estimates import quantity_named
from napari_saltation.core.settings import step_of
from napari_saltation.io.figures import paper_style
from napari_saltation.io.files import PathLike, atomically, check_output, receipt_for
from napari_saltation.study.wording import with_interval

if TYPE_CHECKING:
    from napari_saltation.study.comparison import MovieResult, Study


def rendered(figure: Figure, kind: str) -> bytes:
    """The figure as the bytes of a PNG or SVG file, for the screen."""
    with paper_style():
        figure.savefig(file := io.BytesIO(), format=kind, dpi=110)
    return file.getvalue()


def write_report(study: "Study", figures: dict[str, Figure], path: PathLike) -> None:
    check_output(path, suffixes=(".html",))
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    pages.filters |= {
        "base64": lambda data: base64.b64encode(data).decode(),
        "label": lambda quantity: quantity_named(quantity).label,
        "estimate": with_interval,
    }
    measured = study.conditions.dropna(subset="value")
    common, own = _settings(study)
    page = pages.get_template("report.html").render(
        study=study,
        receipt=receipt_for(path),
        version=version("napari-saltation"),
        counts=study.movies.groupby("condition", sort=False)["movie"].nunique().to_dict(),
        quantities=measured["quantity"].unique(),
        means={(row["condition"], row["quantity"]): row for row in measured.to_dict("records")},
        differences=study.differences.dropna(subset="value").groupby(["condition", "reference"], sort=False),
        figures={name: rendered(figure, "svg") for name, figure in figures.items()},
        common_settings=common,
        own_settings=own,
    )
    with atomically(path) as draft:
        draft.write_text(page, "utf-8")


def _settings(study: "Study") -> tuple[list[str], dict[str, list[str]]]:
    """The calibration and changed settings that all the movies share, and the rest of each movie's."""
    used = {each.name: list(dict.fromkeys(_changed(each, study))) for each in study.results if not each.error}
    common = [item for item in next(iter(used.values())) if all(item in items for items in used.values())]
    return common, {name: [item for item in items if item not in common] for name, items in used.items()}


def _changed(result: "MovieResult", study: "Study") -> Iterator[str]:
    recording = result.recording
    values: dict[str, Any] = recording.calibration.model_dump(exclude_none=True)
    for kind in (*study.subject.tracking, study.subject.analysis):
        usual = kind().model_dump(mode="json")
        used = recording.settings.get(step_of(kind), {})
        values |= {name: value for name, value in used.items() if value != usual.get(name)}
    if model := recording.details.get("model"):
        values["model"] = model
    return (
        f"{name} = {value:.6g}" if isinstance(value, float) else f"{name} = {value}" for name, value in values.items()
    )
