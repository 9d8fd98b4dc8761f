"""Units as people and other programs spell them.

pint would add half a second to every command that opens a TIFF: see benchmarks/libraries.py.
"""

import re

from napari_saltation.core.errors import InputError

_LENGTH = re.compile(r"\s*(?P<number>[+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)\s*(?P<unit>[^\W\d]*)\s*", re.IGNORECASE)
_EVERYDAY = {"m": 1.0, "mm": 1e-3, "µm": 1e-6}
_METRES = {
    "m": 1.0,
    "meter": 1.0,
    "metre": 1.0,
    "cm": 1e-2,
    "centimeter": 1e-2,
    "centimetre": 1e-2,
    "mm": 1e-3,
    "millimeter": 1e-3,
    "millimetre": 1e-3,
    "um": 1e-6,
    "μm": 1e-6,
    "\\u00b5m": 1e-6,  # ImageJ writes the escape itself
    "micron": 1e-6,
    "micrometer": 1e-6,
    "micrometre": 1e-6,
    "nm": 1e-9,
    "nanometer": 1e-9,
    "nanometre": 1e-9,
}
_SECONDS = {
    "h": 3600.0,
    "hr": 3600.0,
    "hour": 3600.0,
    "min": 60.0,
    "minute": 60.0,
    "s": 1.0,
    "sec": 1.0,
    "second": 1.0,
    "ms": 1e-3,
    "msec": 1e-3,
    "millisecond": 1e-3,
    "us": 1e-6,
    "μs": 1e-6,
    "\\u00b5s": 1e-6,
    "usec": 1e-6,
    "μsec": 1e-6,
    "microsecond": 1e-6,
    "ns": 1e-9,
    "nanosecond": 1e-9,
}


def in_metres(unit: object) -> float | None:
    """The length of one `unit`, or None if it is not a length."""
    return _look_up(_METRES, unit)


def in_seconds(unit: object) -> float | None:
    """The duration of one `unit`, or None if it is not a time."""
    return _look_up(_SECONDS, unit)


def rounded(value: float) -> float:
    """Without the noise that arithmetic leaves past 12 figures, so that 76 µm is exactly 76e-6."""
    return float(f"{value:.12g}")


def typed_length(text: str, bare: float | None = None) -> float:
    """The metres in a text such as "250 µm". A number alone counts in units of `bare` metres, or else is refused."""
    parts = _LENGTH.fullmatch(text)
    unit = parts and (in_metres(parts["unit"]) if parts["unit"] else bare)
    if not parts or not unit:
        raise InputError(f"Type “{text:.30}” as a length with its unit and a point for decimals, such as 0.25 mm.")
    return rounded(float(parts["number"]) * unit)


def typed_pixel(text: str, bare: float | None = None) -> tuple[float, ...]:
    """One side of a pixel, or its height and width: "76 µm", "76 x 80 µm" or "76 µm, 80 µm"."""
    sides = re.split("[x×,]", text)
    units = [(parts := _LENGTH.fullmatch(side)) and parts["unit"] for side in sides]
    if any(units):  # In "1,5 µm" the comma is a decimal one, so the unit reaches back only over a cross.
        bare = None if "," in text else in_metres(units[-1])
    try:
        return tuple(typed_length(side, bare) for side in sides)
    except InputError:
        raise InputError(
            f"Type the pixel size “{text:.30}” with its unit and a point for decimals, such as 0.16 µm or 76 x 80 µm."
        ) from None


def length_as_text(*metres: float) -> str:
    """In the unit that suits the first, with a cross between several."""
    unit = next((unit for unit, size in _EVERYDAY.items() if metres[0] >= size), "µm")
    return f"{' × '.join(f'{each / _EVERYDAY[unit]:.6g}' for each in metres)} {unit}"


def _look_up(sizes: dict[str, float], unit: object) -> float | None:
    name = str(unit).strip().casefold()  # which also makes the micro sign a Greek mu
    return sizes.get(name) or (sizes.get(name.removesuffix("s")) if len(name) > 3 else None)
