"""The base of every group of settings: widget fields, command options and saved files all come from it."""

import inspect
from typing import Any, ClassVar, Self

import pydantic
from pydantic.fields import FieldInfo

from napari_saltation.core.errors import InputError
from napari_saltation.core.units import in_metres, rounded, typed_length


def setting(default: Any, title: str, help: str, *, unit: str = "", **bounds: Any) -> Any:
    """Declare a setting. A default of None means that it is measured from the data, or not known."""
    return pydantic.Field(default, title=title, description=help, json_schema_extra={"unit": unit}, **bounds)


def unit_of(field: FieldInfo) -> str:
    return str(field.json_schema_extra.get("unit", "")) if isinstance(field.json_schema_extra, dict) else ""


def _flatten(value: Any) -> Any:
    """Accept several numbers as typed on a command line ("3,5"), as nested pairs, as an array or as a Bed."""
    value = getattr(value, "line", value)
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, str) and "," in value:
        return value.split(",")
    if isinstance(value, list | tuple):
        parts = [_flatten(part) for part in value]
        return [number for part in parts for number in (part if isinstance(part, list) else [part])]
    return value


Numbers = pydantic.BeforeValidator(_flatten)
"""Annotate a tuple-valued setting with this."""


class Settings(pydantic.BaseModel):
    """Frozen and checked. A group with a `preset` field lists in `presets` what each preset changes."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
    presets: ClassVar[dict[str, dict[str, Any]]] = {}

    @classmethod
    def __pydantic_init_subclass__(cls, **_: Any) -> None:
        """Write the docstring's Parameters from the declarations, so that each setting is described once."""
        rows = ["Parameters", "----------"]
        for name, field in cls.model_fields.items():
            unit = unit_of(field)
            rows += [f"{name} : default {field.default!r}{f', in {unit}' * bool(unit)}", f"    {field.description}"]
        summary, *examples = inspect.cleandoc(cls.__doc__ or "").partition("Examples\n")
        cls.__doc__ = "\n".join([summary.strip(), "", *rows, "", "".join(examples)])

    @pydantic.model_validator(mode="before")
    @classmethod
    def _start_from_preset(cls, given: Any) -> Any:
        return cls.presets.get(str(given.get("preset")), {}) | given if isinstance(given, dict) else given

    @pydantic.field_validator("*", mode="before")
    @classmethod
    def _read_length(cls, given: Any, about: pydantic.ValidationInfo) -> Any:
        """A length may be typed in any unit, as in "250 µm"."""
        metres = in_metres(unit_of(cls.model_fields[about.field_name or ""]))
        return rounded(typed_length(given, metres) / metres) if metres and isinstance(given, str) else given

    @classmethod
    def of(cls, base: Self | None = None, /, **changes: Any) -> Self:
        """`base`, or the defaults, with these changes. Changing the preset resets what presets govern."""
        kept = dict(base) if base else {}
        if changes.get("preset", kept.get("preset")) != kept.get("preset"):
            governed = {name for preset in cls.presets.values() for name in preset}
            kept = {name: value for name, value in kept.items() if name not in governed}
        try:
            return cls(**kept | changes)
        except pydantic.ValidationError as error:
            raise InputError(describe(error)) from None


def step_of(kind: type[Settings]) -> str:
    """The name under which a recording keeps these settings, such as "detect"."""
    return kind.__name__.removesuffix("Settings").lower()


def describe(error: pydantic.ValidationError) -> str:
    """The first fault of a failed validation, as one plain sentence."""
    fault = error.errors()[0]
    reason = fault["msg"].removeprefix("Value error, ")
    if not fault["loc"]:
        return reason
    name = fault["loc"][0]
    if fault["type"] == "extra_forbidden":
        return f"There is no setting called {name!r}."
    return f"{name} cannot be {fault['input']!r:.60}: {reason[0].lower()}{reason[1:].rstrip('.')}."
