"""Options that commands share. Each decorator gathers its options into one argument of the command."""

import functools
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import click
from pydantic.fields import FieldInfo

from napari_saltation.core.calibration import calibration_of
from napari_saltation.core.errors import InputError
from napari_saltation.core.settings import Settings, step_of, unit_of
from napari_saltation.core.units import in_metres
from napari_saltation.io.files import TABLE_SUFFIXES
from napari_saltation.io.movies.opening import Opening, typed_name
from napari_saltation.io.saved import load_json

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]

DRAWN = ("bed", "region")  # the settings that may be given as a file of ImageJ's selections
PATH = click.Path(path_type=Path)


def output_option(what: str) -> Decorator:
    """`-o`, as `output`: what `for_each` takes."""
    output = click.option(
        "-o",
        "--output",
        type=click.Path(),
        required=True,
        help=f"Where to write {what}: a .csv or .parquet file. For several inputs, a folder, or a name "
        "with {name} in it, such as results/{name}.parquet.",
    )
    return lambda command: output(overwrite_option(command))


def overwrite_option(command: Command) -> Command:
    """`--overwrite`, which `outputs_from` reads."""
    described = "Replace outputs that were edited, or that came from another input or program. Never an input."
    return click.option(
        "--overwrite",
        is_flag=True,
        expose_value=False,
        callback=lambda context, _, given: context.meta.update(overwrite=given),
        help=described,
    )(command)


def settings_options(kind: type[Settings], name: str = "settings", *, file: bool = True) -> Decorator:
    """An option for each setting, and `--settings FILE` if `file`.

    The command gets, as `name`, a checked dict of only what the user set: pass it on as `**changes`.
    """
    options = {field: _option(field, info) for field, info in kind.model_fields.items()}
    if file:
        options["settings_file"] = click.option(
            "--settings",
            "settings_file",
            type=PATH,
            help="Start from these settings: a JSON file saved in napari, or the table of an earlier run.",
        )

    def gather(settings_file: Path | None = None, **changes: Any) -> dict[str, Any]:
        changes |= {name: _from_rois(name, changes[name]) for name in DRAWN if name in changes}
        settings = kind.of(_load_settings(kind, settings_file) if settings_file else None, **changes)
        return {field: value for field, value in settings if settings_file or field in changes}

    return _gathered(name, options, gather)


def model_option(command: Command) -> Command:
    """`--model FILE`, as `model`: the Model, or None."""

    def load(model: Path | None = None) -> Any:
        if model is None:
            return None
        from napari_saltation.grains.model import Model

        return Model.load(model)

    described = "A model from `saltation train`. It brings the settings that it was trained under."
    return _gathered("model", {"model": click.option("--model", type=PATH, help=described)}, load)(command)


def calibration_options(command: Command) -> Command:
    """`--fps`, `--frame-interval` and `--pixel-size`, as `calibration`: those given, as keywords."""

    def gather(**given: Any) -> dict[str, Any]:
        calibration = calibration_of(None, **given)  # It refuses bad values before any work.
        return given | {"pixel_size": calibration.pixel_m} if "pixel_size" in given else given

    options: dict[str, Decorator] = {
        "fps": click.option("--fps", type=float, help="Frames a second, as filmed. Overrides the file's."),
        "frame_interval": click.option(
            "--frame-interval", type=float, metavar="SECONDS", help="The same as --fps, as a time."
        ),
        "pixel_size": click.option(
            "--pixel-size",
            metavar="LENGTH",
            help="Size of a pixel, as 76um, or height and width, as 76x80um. With no unit it is in metres. "
            "Overrides the file's.",
        ),
    }
    return _gathered("calibration", options, gather)(command)


def movie_options(command: Command) -> Command:
    """Which part of a file is the movie, and its calibration, as `opening`: keywords for `open_movie`."""

    @functools.wraps(command)
    def merged(part: dict[str, Any], calibration: dict[str, Any], **others: Any) -> Any:
        opening = Opening.of(**{name.removeprefix("movie_"): value for name, value in part.items()})
        return command(opening=opening.model_dump(exclude_defaults=True) | calibration, **others)

    options = {typed_name(name): _option(typed_name(name), info) for name, info in Opening.model_fields.items()}
    return calibration_options(_gathered("part", options, dict)(merged))


def _from_rois(name: str, given: str) -> Any:
    from napari_saltation.io.rois import SUFFIXES, read_rois

    return getattr(read_rois(given), name) if given.lower().endswith(SUFFIXES) else given


def _gathered(name: str, options: dict[str, Decorator], gather: Callable[..., Any]) -> Decorator:
    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gathering(**arguments: Any) -> Any:
            given = {option: value for option in options if (value := arguments.pop(option)) is not None}
            return command(**arguments, **{name: gather(**given)})

        decorated: Command = gathering
        for option in reversed(options.values()):
            decorated = option(decorated)
        return decorated

    return decorate


def _option(name: str, info: FieldInfo) -> Decorator:
    flag = name.replace("_", "-")
    unit = unit_of(info)
    default = ",".join(map(str, info.default)) if isinstance(info.default, tuple) else info.default
    measure = f"with its unit, or else in {unit}" if in_metres(unit) else f"in {unit}"
    notes = "; ".join(([measure] if unit else []) + ([] if default is None else [f"default: {default}"]))
    described = f"{info.description}  [{notes}]" if notes else info.description
    if name in DRAWN:
        described = f"{described} Or an ImageJ .roi file."
    if info.annotation is bool:
        return click.option(f"--{flag}/--no-{flag}", name, default=None, help=described)
    if typing.get_origin(info.annotation) is Literal:
        choices = click.Choice(typing.get_args(info.annotation))
        return click.option(f"--{flag}", name, type=choices, help=described)
    metavar = "LENGTH" if in_metres(unit) else "VALUE"
    return click.option(f"--{flag}", name, metavar=metavar, help=described)  # pydantic reads the text


def recorded_settings(kind: type[Settings], path: Path | None) -> Any:
    """These settings as the table of an earlier run records them. None if it does not, or if this is no table."""
    if path is None or path.suffix.lower() not in TABLE_SUFFIXES:
        return None
    from napari_saltation.io.tables.storage import read_recording

    recorded = read_recording(path).settings.get(step_of(kind))
    return None if recorded is None else kind.of(**recorded)


def _load_settings(kind: type[Settings], path: Path) -> Settings:
    if path.suffix.lower() not in TABLE_SUFFIXES:
        return load_json(kind, path)
    if (settings := recorded_settings(kind, path)) is None:
        raise InputError(f"{path} records no {step_of(kind)} settings. Give a table that this step wrote.")
    return settings
