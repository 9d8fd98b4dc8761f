"""A column's name as a person reads it. Its last words are its unit."""

from typing import NamedTuple

# Each ending comes before any shorter one that it ends with.
_UNITS = {
    "kg_m2_s": "kg/m²/s",
    "kg_m_s": "kg/m/s",
    "kg_m3": "kg/m³",
    "per_m_s": "1/m/s",
    "per_min": "1/min",
    "per_m2": "1/m²",
    "per_m3": "1/m³",
    "per_s": "1/s",
    "m_s2": "m/s²",
    "um_s": "µm/s",
    "m_s": "m/s",
    "um": "µm",
    "ms": "ms",
    "m": "mm",
    "s": "s",
    "deg": "°",
    "px2": "px²",
    "px": "px",
}
_SPELLING = {"liftoff": "lift-off", "rms": "RMS", "snr": "SNR", "f1": "F1", "id": ""}


class Heading(NamedTuple):
    """`scale` times the column's values is in the unit that `text` names."""

    text: str
    scale: float = 1.0


def heading_of(column: str) -> Heading:
    """Such as "Lift-off speed (m/s)" for liftoff_speed_m_s. Lengths in metres are shown in millimetres."""
    ending = next((ending for ending in _UNITS if column.endswith(f"_{ending}")), None)
    words = (column.removesuffix(f"_{ending}") if ending else column).split("_")
    name = " ".join(_SPELLING.get(word, word) for word in words).strip() or column
    name = name if len(name) == 1 else name[:1].upper() + name[1:]
    return Heading(f"{name} ({_UNITS[ending]})", 1e3 if ending == "m" else 1.0) if ending else Heading(name)
