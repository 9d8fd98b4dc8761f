"""The table of what a person should look at first, for grains and filaments alike."""

from typing import Any

import pandas as pd

LEAST_DOUBT = 0.25


def doubts_about(rows: pd.DataFrame, doubt: Any, reason: Any, other_id: Any = -1) -> pd.DataFrame:
    """For rows with a `track_id` and a `frame`. `doubt` runs from 0 to 1, and `reason` follows the words "track 7"."""
    places = {name: rows[name].to_numpy() for name in ("track_id", "frame")}
    return pd.DataFrame(places | {"other_id": other_id, "doubt": doubt, "reason": reason})


def least_certain_first(*parts: pd.DataFrame) -> pd.DataFrame:
    doubts = pd.concat([part for part in parts if len(part)] or parts[:1])
    doubts = doubts[doubts["doubt"] >= LEAST_DOUBT]
    return doubts.sort_values("doubt", ascending=False, kind="stable", ignore_index=True)
