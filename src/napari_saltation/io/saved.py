"""Settings and models as small, versioned JSON files."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import pydantic

from napari_saltation.core.errors import InputError
from napari_saltation.core.settings import describe
from napari_saltation.io.files import PathLike, atomically, receipt_for

Saved = TypeVar("Saved", bound=pydantic.BaseModel)
Migration = Callable[[dict[str, Any]], None]
"""Changes a file's content, in place, from one version of its format to the next. Each kind counts its own from 1."""


def _format(kind: type[pydantic.BaseModel]) -> str:
    return f"napari-saltation {kind.model_config.get('title') or kind.__name__}"


def save_json(content: pydantic.BaseModel, path: PathLike, migrations: Sequence[Migration] = ()) -> None:
    document = {"format": _format(type(content)), "version": len(migrations) + 1} | content.model_dump(mode="json")
    lines = [f" {json.dumps(name)}: {json.dumps(value)}" for name, value in document.items()]
    if receipt := receipt_for(path):
        # Readers of version 1 refuse a key that they do not know, but keep only the last of a repeated one.
        lines.insert(0, f' "format": "{receipt}"')
    with atomically(path) as draft:
        draft.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def load_json(kind: type[Saved], path: PathLike, migrations: Sequence[Migration] = ()) -> Saved:
    advice = "Choose another file, or make this one again."
    try:
        document = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"{path} is damaged or is not JSON ({error}). {advice}") from None
    if not isinstance(document, dict) or document.pop("format", None) != _format(kind):
        raise InputError(f"{path} is not a {_format(kind)} file. {advice}")
    version, newest = document.pop("version", None), len(migrations) + 1
    if version not in range(1, newest + 1):
        raise InputError(f"{path} has format version {version}, not {newest}. Upgrade napari-saltation.")
    try:
        for migrate in migrations[int(version) - 1 :]:
            migrate(document)
    except (KeyError, TypeError):
        raise InputError(f"{path} is damaged: a part is missing. {advice}") from None
    try:
        return kind.model_validate(document)
    except pydantic.ValidationError as error:
        raise InputError(f"{path} is damaged: {describe(error)} {advice}") from None
