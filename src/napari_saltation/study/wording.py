"""Estimates in everyday units, for the figures and the report."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from napari_saltation.core.estimates import quantity_named, readable


def heading(quantity: str) -> str:
    """A quantity's name with its unit."""
    label, unit, *_ = quantity_named(quantity)
    return f"{label} ({unit})" if unit else label


def with_interval(row: Mapping[str, Any]) -> str:
    """One estimate as text, such as "1.24 m/s [1.19 to 1.30]"."""
    _, value, interval, _ = readable(pd.DataFrame([row])).iloc[0, :4]
    return (f"{value} [{interval}]" if interval else value).replace("-", "−")
