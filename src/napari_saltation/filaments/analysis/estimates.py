"""The numbers of a transport paper. The filament is the unit of their intervals, since its runs are alike."""

from collections.abc import Iterator

import pandas as pd

from napari_saltation.core.estimates import Estimate, estimate, sums_by
from napari_saltation.filaments.analysis.brightness import SECOND_BRIGHTNESS
from napari_saltation.filaments.analysis.survival import LifeTable, with_ends_filmed

DIRECTIONS = ("anterograde", "retrograde")
EVENTS = ("fold", "sever", "anneal")


class Summariser:
    """Estimates from the tables of one movie's runs, pauses and filaments."""

    def __init__(self, runs: pd.DataFrame, pauses: pd.DataFrame, filaments: pd.DataFrame) -> None:
        self._runs, self._filaments = runs, filaments
        self._numbers = pd.Index(filaments["track_id"])
        whole_runs, whole_pauses = with_ends_filmed(runs, pauses)
        self._bouts = {"pause": whole_pauses, "run": whole_runs}
        self.oriented = bool(filaments["anterograde_share"].notna().any())
        for direction in DIRECTIONS if self.oriented else ():
            self._bouts[f"{direction}_run"] = whole_runs[whole_runs["direction"] == direction]

    def estimates(self) -> Iterator[Estimate]:
        runs, filaments = self._runs, self._filaments
        directed = runs[runs["direction"].isin(DIRECTIONS)]
        yield self._mean("run_speed_um_s", runs, runs["mean_speed_um_s"])
        yield self._mean("moving_share", filaments, filaments["moving_share"], filaments["duration_s"])
        yield self._mean("anterograde_share", directed, directed["direction"] == "anterograde")
        yield self._mean("reversals_per_filament", filaments, filaments["reversals"])
        for direction in DIRECTIONS if self.oriented else ():
            own = runs[runs["direction"] == direction]
            yield self._mean(f"{direction}_run_speed_um_s", own, own["mean_speed_um_s"])
        for name, bouts in self._bouts.items():
            for quantity, column in (("length_um", "distance_um"), ("duration_s", "duration_s"))[name == "pause" :]:
                table = self._life_table(bouts, column)
                yield estimate(f"{name}_{quantity}", table.counts, table.mean, n=len(bouts))
        for end in ("leading", "trailing"):
            yield self._mean(f"{end}_end_speed_um_s", runs, runs[f"{end}_end_speed_um_s"])
        for name in (*(f"{event}s" for event in EVENTS), SECOND_BRIGHTNESS):
            if name in filaments:
                yield self._mean(
                    name if name == SECOND_BRIGHTNESS else f"{name}_per_filament", filaments, filaments[name]
                )

    def durations(self) -> pd.DataFrame:
        """The Kaplan–Meier curves: the share of each kind of bout that lasts longer than each duration."""
        curves = []
        for name, bouts in self._bouts.items():
            table = self._life_table(bouts, "duration_s")
            share = table.survival(table.counts.sum(axis=0))
            curves.append(
                pd.DataFrame({"state": name.removesuffix("_run"), "duration_s": table.steps, "share_longer": share})
            )
        return pd.concat(curves, ignore_index=True)

    def _mean(self, quantity: str, rows: pd.DataFrame, values: pd.Series, weights: pd.Series | float = 1.0) -> Estimate:
        own = self._numbers.get_indexer(rows["track_id"])
        sums = sums_by(own, len(self._numbers), values.astype(float) * weights, weights)
        # A filament with nothing to add is no replicate.
        return estimate(quantity, sums[sums[:, 1] > 0], n=int(values.notna().sum()))

    def _life_table(self, bouts: pd.DataFrame, column: str) -> LifeTable:
        own, numbers = pd.factorize(bouts["track_id"])
        return LifeTable.of(bouts[column].to_numpy(float), bouts["ended"].to_numpy(bool), own, max(len(numbers), 1))
