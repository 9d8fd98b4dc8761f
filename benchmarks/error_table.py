"""Tabulate how far each method's published numbers are from the truth, scene by scene."""

from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from napari_saltation.core.estimates import quantity_named
from napari_saltation.core.parallel import cores


class Outcome(NamedTuple):
    """What one method made of one scene. `estimates` has the columns quantity, value, low and high."""

    f1: float
    estimates: pd.DataFrame
    true: dict[str, float]

    def judged(self) -> pd.DataFrame:
        """For each true number, the error in percent, and whether the interval holds it."""
        true = pd.Series(self.true)
        found = self.estimates.set_index("quantity").reindex(true.index)
        return pd.DataFrame({"error": 100 * (found["value"] / true - 1), "held": true.between(found.low, found.high)})


def _shown(error: float, held: bool) -> str:
    if np.isnan(error):
        return "none"
    return f"{error:+.1f}" if held else f"**{error:+.1f}**"


def _row(scene: str, method: str, f1: float, cells: dict[str, str], judged: pd.DataFrame) -> dict[str, Any]:
    return {
        "Scene": scene,
        "Method": method,
        "F1": f1,
        **{quantity_named(quantity).label: cell for quantity, cell in cells.items()},
        "All": f"{judged['error'].abs().median():.1f}",
        "Intervals that hold": f"{judged['held'].sum()} of {len(judged)}",
    }


def error_table(measure: Callable[[Any], dict[str, Outcome]], scenes: dict[str, Any]) -> pd.DataFrame:
    """A row for each scene and method, and then each method's medians. `measure` gives a scene's outcomes by method."""
    with ProcessPoolExecutor(cores(), get_context("spawn")) as pool:
        outcomes = dict(zip(scenes, pool.map(measure, scenes.values()), strict=True))
    rows, by_method = [], {}
    for scene, methods in outcomes.items():
        for method, outcome in methods.items():
            judged = outcome.judged()
            cells = {quantity: _shown(error, held) for quantity, error, held in judged.itertuples()}
            rows.append(_row(scene, method, outcome.f1, cells, judged))
            by_method.setdefault(method, []).append(outcome)
    for method, own in by_method.items():
        judged = pd.concat(outcome.judged() for outcome in own)
        medians = judged["error"].abs().groupby(level=0, sort=False).median().map("{:.1f}".format)
        rows.append(_row("**Median, without sign**", method, np.median([each.f1 for each in own]), medians, judged))
    return pd.DataFrame(rows)
