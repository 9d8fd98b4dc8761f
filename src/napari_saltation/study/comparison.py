"""Compare the results of many movies, condition by condition."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from napari_saltation.core.errors import InputError
from napari_saltation.core.estimates import Estimate, quantity_named
from napari_saltation.core.recording import Recording, without_recording
from napari_saltation.core.result import Result
from napari_saltation.io.files import PathLike
from napari_saltation.study.resampling import Mean, difference, estimate, least_p_value
from napari_saltation.study.subjects import SUBJECTS, Subject

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FEWEST_MOVIES = 3  # Two give an interval, but it is 13 standard errors wide on each side.


@dataclass(frozen=True, eq=False)
class MovieResult:
    """As much of one movie's result as a study keeps. A movie that failed has an `error` and no tables."""

    name: str
    condition: str
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    recording: Recording = field(default_factory=Recording)
    carried: dict[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    picture: bytes | None = None
    """A PNG of the tracks on the movie."""
    error: str | None = None

    @classmethod
    def of(cls, result: Result, subject: Subject, name: str, condition: str) -> Self:
        tables = result.tables()
        recording = Recording.of(tables[subject.pooled[0]])
        kept = {table: without_recording(tables[table]) for table in ("estimates", *subject.pooled)}
        return cls(name, condition, kept, recording, notes=tuple(recording.notes))


@dataclass(frozen=True, eq=False)
class Study(Result):
    """What `compare` returns. Each estimate has the columns quantity, value, low, high (95%) and n.

    Attributes
    ----------
    movies : DataFrame
        Each movie's own estimates.
    conditions : DataFrame
        The mean over each condition's movies. `n` counts movies.
    differences : DataFrame
        Each `condition` less each earlier `reference`, with the `p_value` of a permutation test on the movies.
    pooled : dict of str to DataFrame
        The movies' other tables, such as `hops` or `runs`, with each row's movie and condition.
    notes : list of str
        What a reader must know, such as that there are too few movies.

    Examples
    --------
    >>> track = pd.DataFrame({"track_id": 0, "frame": range(20), "y": 5.0, "x": 2.5 * np.arange(20)})
    >>> study = ns.compare({"control": [ns.transport(track, fps=1, pixel_size=0.2e-6)]})
    >>> list(study.tables())
    ['movies', 'conditions', 'differences', 'runs', 'pauses', 'filaments']
    """

    movies: pd.DataFrame
    conditions: pd.DataFrame
    differences: pd.DataFrame
    pooled: dict[str, pd.DataFrame]
    notes: list[str]
    subject: Subject
    results: list[MovieResult]

    @classmethod
    def of(cls, results: list[MovieResult], subject: Subject) -> Self:
        measured = [result for result in results if not result.error]
        carried = _carried(measured)
        pooled = {name: _pooled(measured, name, carried) for name in ("estimates", *subject.pooled)}
        movies = pooled.pop("estimates")
        means = {key: _mean_of(rows) for key, rows in movies.groupby(["condition", "quantity"], sort=False)}
        conditions = pd.DataFrame(
            {"condition": condition, "quantity": quantity} | estimate(mean)
            for (condition, quantity), mean in means.items()
        )
        ranges = conditions["quantity"].map(lambda quantity: quantity_named(quantity).range)
        conditions.loc[(ranges != "any") & (conditions["value"] >= 0) & (conditions["low"] < 0), "low"] = 0
        conditions.loc[(ranges == "share") & (conditions["value"] <= 1) & (conditions["high"] > 1), "high"] = 1
        by_condition = carried.drop(columns="movie").groupby("condition", sort=False)
        shared = by_condition.first().loc[:, (by_condition.nunique() <= 1).all()]
        differences = [
            {"condition": condition, "reference": reference, "quantity": quantity}
            | difference(means[condition, quantity], means[reference, quantity])
            for reference, condition in combinations(movies["condition"].unique(), 2)
            for quantity in movies["quantity"].unique()
            if (condition, quantity) in means and (reference, quantity) in means
        ]
        differences_table = pd.DataFrame(differences, columns=["condition", "reference", *Estimate._fields, "p_value"])
        conditions = shared.reset_index().merge(conditions)
        return cls(movies, conditions, differences_table, pooled, _notes(results), subject, results)

    def tables(self) -> dict[str, pd.DataFrame]:
        return super().tables() | self.pooled

    def figures(self) -> "dict[str, Figure]":
        from napari_saltation.study import plots

        figures = {"estimates": plots.plot_estimates(self), "distributions": plots.plot_distributions(self)}
        return figures | ({"profiles": plots.plot_profiles(self)} if self.subject.profiles else {})

    def summary(self) -> str:
        movies, conditions = (self.movies[name].nunique() for name in ("movie", "condition"))
        text = f"{movies} movie{'s' * (movies > 1)} in {conditions} condition{'s' * (conditions > 1)}."
        if self.differences["low"].notna().any():
            clear = self.differences[(self.differences["low"] > 0) | (self.differences["high"] < 0)]
            names = ", ".join(quantity_named(quantity).label.lower() for quantity in clear["quantity"].unique())
            text += (
                f" The 95% interval of a difference leaves out zero for: {names}."
                if names
                else " The 95% interval of every difference holds zero."
            )
        return " ".join([text, *self.notes])

    def report(self, path: PathLike) -> None:
        """Write one self-contained web page, with the estimates, the figures and a methods paragraph.

        Parameters
        ----------
        path : str or Path
            It ends in .html.
        """
        from napari_saltation.study.report import write_report

        write_report(self, self.figures(), path)


def compare(conditions: Mapping[Any, Sequence[Result] | Mapping[str, Result]]) -> Study:
    """Compare conditions, with the movie as the unit of replication.

    Parameters
    ----------
    conditions : dict
        For each condition's name, a list with each of its movies' results from `saltation`, or else from `transport`.
        A dict in place of a list names the movies.

    Returns
    -------
    Study

    Examples
    --------
    >>> def movie(step):
    ...     track = pd.DataFrame({"track_id": 0, "frame": range(20), "y": 5.0, "x": step * np.arange(20)})
    ...     return ns.transport(track, frame_interval=1, pixel_size=0.2e-6)
    >>> study = ns.compare({"control": [movie(2.4), movie(2.6)], "treated": [movie(4.9), movie(5.1)]})
    >>> study.differences.query("quantity == 'run_speed_um_s'").value.round(2).tolist()
    [0.5]
    >>> study.report("report.html")
    """
    named: list[tuple[str, str, Result]] = []
    for condition, results in conditions.items():
        if not isinstance(results, Iterable) or not results:
            raise InputError(f"Give the condition {condition!r} a list of results, one for each of its movies.")
        pairs = results.items() if isinstance(results, Mapping) else ((_source(result), result) for result in results)
        named += [(str(name or ""), str(condition), result) for name, result in pairs]
    tables = [result.tables() if isinstance(result, Result) else {} for *_, result in named]
    fitting = [each for each in SUBJECTS.values() if all(set(each.pooled) <= set(own) for own in tables)]
    if len(fitting) != 1 or any(isinstance(result, Study) for *_, result in named):
        raise InputError("Compare results that are all from ns.saltation, or all from ns.transport.")
    if len({id(result) for *_, result in named}) < len(named):
        raise InputError("One result is in the comparison twice. Each movie counts once.")
    names = [name for name, *_ in named]
    return Study.of(
        [
            MovieResult.of(
                result, fitting[0], name if name and names.count(name) == 1 else f"{name or 'movie'} {n}", condition
            )
            for n, (name, condition, result) in enumerate(named, 1)
        ],
        fitting[0],
    )


def _source(result: Any) -> str | None:
    return Recording.of(getattr(result, "estimates", None)).source


def _carried(results: list[MovieResult]) -> pd.DataFrame:
    """A row for each movie, with the sheet's own columns as numbers where they all are."""
    table = pd.DataFrame({"movie": each.name, "condition": each.condition} | each.carried for each in results)
    for name in table.columns[2:]:
        numbers = pd.to_numeric(table[name], errors="coerce")
        if (numbers.notna() | (table[name] == "")).all() and not table[name].str.match(r"0\d").any():
            table[name] = numbers
    return table


def _pooled(results: list[MovieResult], name: str, carried: pd.DataFrame) -> pd.DataFrame:
    parts = [result.tables[name].assign(movie=result.name) for result in results]
    rows = pd.concat([part for part in parts if len(part)] or parts[:1], ignore_index=True)
    return carried.merge(rows, on="movie", suffixes=(" (sheet)", ""))


def _notes(results: list[MovieResult]) -> list[str]:
    counts = (
        pd.Series([not result.error for result in results])
        .groupby([each.condition for each in results], sort=False)
        .sum()
    )
    notes = []
    if failed := [result.name for result in results if result.error]:
        notes.append(f"{len(failed)} of {len(results)} movies failed, and are left out: {', '.join(failed)}.")
    if len(few := counts[counts < _FEWEST_MOVIES]):
        listed = ", ".join(f"{condition} has {count}" for condition, count in few.items())
        notes.append(f"There are too few movies: {listed}. One gives no interval, and two give a very wide one.")
    elif len(counts) > 1 and (least := least_p_value(*counts.nsmallest(2))) > 0.05:
        notes.append(f"With so few movies, no permutation test can give p below {least:.2g}. Go by the intervals.")
    return notes


def _mean_of(rows: pd.DataFrame) -> Mean:
    """Of one quantity. Movies can agree exactly on a count of rare events, so its own intervals count too."""
    counted = quantity_named(rows["quantity"].iloc[0]).counted
    return Mean.of(rows["value"].to_numpy(float), (rows["high"] - rows["low"]).to_numpy(float) if counted else 0.0)
