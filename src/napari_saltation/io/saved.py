"""Settings and models as small, versioned JSON files."""

import json
from pathlib import Path
from typing import TypeVar

import pydantic

from napari_saltation.core.errors import InputError
from napari_saltation.core.settings import describe
from napari_saltation.io.files import PathLike, atomically, receipt_for

Saved = TypeVar("Saved", bound=pydantic.BaseModel)

VERSION = 1


def _format(kind: type[pydantic.BaseModel]) -> str:
    return f"napari-saltation {kind.model_config.get('title') or kind.__name__}"


def save_json(content: pydantic.BaseModel, path: PathLike) -> None:
    document = {"format": _format(type(content)), "version": VERSION} | content.model_dump(mode="json")
    lines = [f" {json.dumps(name)}: {json.dumps(value)}" for name, value in document.items()]
    if receipt := receipt_for(path):
        # Readers of version 1 refuse a key that they do not know, but keep only the last of a repeated one.
        lines.insert(0, f' "format": "{receipt}"')
    with atomically(path) as draft:
        draft.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def load_json(kind: type[Saved], path: PathLike) -> Saved:
    advice = "Choose another file, or make this one again."
    try:
        document = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"{path} is damaged or is not JSON ({error}). {advice}") from None
    if not isinstance(document, dict) or document.pop("format", None) != _format(kind):
        raise InputError(f"{path} is not a {_format(kind)} file. {advice}")
    if (version := document.pop("version", None)) != VERSION:
        raise InputError(f"{path} has format version {version}, not {VERSION}. Upgrade napari-saltation.")
    try:
        return kind.model_validate(document)
    except pydantic.ValidationError as error:
        raise InputError(f"{path} is damaged: {describe(error)} {advice}") from None
