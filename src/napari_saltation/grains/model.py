"""A trained model: plain numbers, saved as JSON, and applied without scikit-learn."""

import hashlib
from collections.abc import Sequence
from typing import Any, Literal, Self, TypeAlias

import numpy as np
import pandas as pd
import pydantic

from napari_saltation.core.errors import InputError
from napari_saltation.grains.rbf import rbf_sum
from napari_saltation.grains.rings import RINGS
from napari_saltation.grains.settings import DetectSettings, TrainSettings
from napari_saltation.io.files import PathLike
from napari_saltation.io.saved import load_json, save_json

Columns: TypeAlias = pd.DataFrame | dict[str, np.ndarray]
"""Measured candidates. The detector passes bare arrays, which are quicker."""

GEOMETRY = ("width_px", "height_px", "perimeter_px", "area_px2")
COLOUR = ("red", "green", "blue", "hue_deg", "saturation", "value")
_DERIVED = {
    "log_thickness": lambda grains: np.log(grains["thickness_px"]),
    "log_ridge": lambda grains: np.log(grains["ridge_px"]),
    "log_length": lambda grains: np.log(grains["length_px"]),
    "log_area": lambda grains: np.log(grains["area_px2"]),
    "log_snr": lambda grains: np.log(np.maximum(grains["snr"], 1)),
    "redness": lambda grains: _share(grains, "red"),
    "blueness": lambda grains: _share(grains, "blue"),
}


def _share(grains: Columns, channel: str) -> np.ndarray:
    return grains[channel] / np.maximum(sum(abs(grains[name]) for name in COLOUR[:3]), np.float32(1e-30))


def feature_rows(grains: Columns, names: Sequence[str]) -> np.ndarray:
    """(features, grains) in float32: columns of the table, or quantities derived from them."""
    return np.array([_DERIVED[name](grains) if name in _DERIVED else grains[name] for name in names], np.float32)


class _Part(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Footage(_Part):
    """What two movies must share for one's grains to be compared with the other's."""

    colour: bool
    depth: str
    polarity: str

    def __str__(self) -> str:
        return f"{'colour' if self.colour else 'grey'} {self.depth} movie of {self.polarity} grains"


class Svm(_Part):
    """Keeps a candidate if the weighted sum of its kernels is at least `least_score`."""

    kernel: Literal["rbf", "linear"]
    features: tuple[str, ...] = pydantic.Field(min_length=1)
    centre: tuple[float, ...]
    scale: tuple[pydantic.PositiveFloat, ...]
    """In these units the kernel is exp(−distance²)."""
    vectors: tuple[tuple[float, ...], ...] = pydantic.Field(min_length=1)
    weights: tuple[float, ...]
    least_score: float
    margin: pydantic.PositiveFloat
    """A sum this far from `least_score` leaves no doubt."""

    @pydantic.model_validator(mode="after")
    def _whole(self) -> Self:
        sizes = {len(part) for part in (self.features, self.centre, self.scale, *self.vectors)}
        if len(sizes) > 1 or len(self.weights) != len(self.vectors):
            raise ValueError("Its SVM has numbers missing")
        return self

    def score(self, grains: Columns) -> np.ndarray:
        """How many margins each candidate lies inside the boundary.

        No matrix product is used, since its rounding would depend on the size of the batch.
        """
        centre, scale, vectors, weights = (
            np.array(part, np.float32) for part in (self.centre, self.scale, self.vectors, self.weights)
        )
        scaled = (feature_rows(grains, self.features) - centre[:, None]) / scale[:, None]
        if self.kernel == "rbf":
            total = rbf_sum(scaled, vectors, weights)
        else:
            total = (scaled * (weights @ vectors)[:, None]).sum(axis=0)
        return (total - self.least_score) / self.margin


class Gate(_Part):
    """The accepted range of one quantity, and the histogram of the grains that it was learned from."""

    low: float
    high: float
    edges: tuple[float, ...]
    counts: tuple[int, ...]

    def passes(self, column: str, values: np.ndarray) -> np.ndarray:
        if column == "hue_deg":  # a circle: red lies either side of 0°
            values = around(values, (self.low + self.high) / 2)
        return (values >= self.low) & (values <= self.high)


def around(hue: np.ndarray, middle: float) -> np.ndarray:
    return (hue - middle + 180) % 360 + middle - 180


class Report(_Part):
    """The `held_out` figures are of a model trained without those clicks."""

    clicks: int
    unmatched: int
    counter_examples: int
    mistaken: int = 0
    """The counter-examples that were left out, since they lie on what looks just like the clicked grains."""
    followed: int = 0
    """The further candidates that lie on the trajectory of a click."""
    look_alikes: int = 0
    """The unclicked trajectories that were taken not to be grains."""
    tuned: tuple[str, ...] = ()
    """The settings that were changed to find clicked grains."""
    held_out: int = 0
    held_out_after_svm: int = 0
    held_out_after_statistics: int = 0
    counter_examples_held_out: int = 0
    counter_examples_rejected: int = 0


def _add_margins(saved: dict[str, Any]) -> None:
    """Version 1 only kept or rejected. Far from all grains, a one-class SVM's sum falls to zero."""
    for svm in saved["svms"]:
        is_one_class = min(svm["weights"], default=0) > 0
        svm["margin"] = (is_one_class and abs(svm["least_score"])) or 1.0


_MIGRATIONS = (_add_margins,)


class Model(_Part):
    """What `train` learned, for `detect` to apply.

    Attributes
    ----------
    settings : DetectSettings
        Those that it was trained under, which `detect` starts from.
    training : TrainSettings
    footage : Footage
        The depth, polarity and colour of the movie. It refuses a movie that differs in these.
    report : Report
        What it learned from, and how it did on clicks that were held out.
    svms, gates
        The SVMs and the ranges of the statistical check, as plain numbers.

    Examples
    --------
    >>> movie = sand_movie()
    >>> model = ns.train(movie, ns.detect(movie, frames=(0, 5)))
    >>> model.save("model.json")
    >>> ns.Model.load("model.json") == model
    True
    """

    model_config = pydantic.ConfigDict(title="model")

    settings: DetectSettings
    training: TrainSettings
    footage: Footage
    report: Report
    svms: tuple[Svm, ...] = pydantic.Field(min_length=1)
    gates: dict[str, Gate]

    @pydantic.model_validator(mode="after")
    def _measurable(self) -> Self:
        known = {*GEOMETRY, "brightness", *_DERIVED, *COLOUR, *RINGS}
        if not self.footage.colour:
            known -= {*COLOUR, "redness", "blueness"}
        if unknown := {*self.gates, *(name for svm in self.svms for name in svm.features)} - known:
            raise ValueError(f"It asks for {min(unknown)!r}, which is not measured.")
        return self

    def save(self, path: PathLike) -> None:
        """Write the model as JSON.

        Parameters
        ----------
        path : str or Path
        """
        save_json(self, path, _MIGRATIONS)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a model that `save` wrote, in this release or an earlier one.

        Parameters
        ----------
        path : str or Path

        Returns
        -------
        Model
        """
        return load_json(cls, path, _MIGRATIONS)

    @property
    def fingerprint(self) -> str:
        """Recorded with a result, to say which model made it."""
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:12]

    @property
    def uses_rings(self) -> bool:
        """Whether the detector must measure the light round each candidate for it."""
        return any(name in RINGS for svm in self.svms for name in svm.features)

    def check(self, footage: Footage, settings: DetectSettings) -> None:
        """Refuse where the model would silently reject good grains."""
        if footage != self.footage:
            raise InputError(
                f"The model was trained on a {self.footage}, and this is a {footage}. "
                "Train a model on this movie, or detect without one."
            )
        for name in ("method", "split_touching"):
            if getattr(settings, name) != getattr(self.settings, name):
                raise InputError(
                    f"The model was trained with {name} = {getattr(self.settings, name)}, which measures grains "
                    "differently. Go back to that setting, or train again."
                )

    def score(self, grains: Columns) -> np.ndarray:
        """Say how much like the clicked grains each candidate is.

        Parameters
        ----------
        grains : DataFrame
            From `detect` with this model. ``keep_rejected=True`` gives the rejected candidates too.

        Returns
        -------
        ndarray
            The SVMs reject what is below 0, and are in doubt between about −1 and 1.
        """
        if self.uses_rings and RINGS[0] not in grains:
            raise InputError("This model needs measurements that the table lacks. Detect with the model.")
        return np.min([svm.score(grains) for svm in self.svms], axis=0)

    def passes_svm(self, grains: Columns) -> np.ndarray:
        return self.score(grains) >= 0

    def passes_statistics(self, grains: Columns) -> np.ndarray:
        passed = np.ones(len(grains["y"]), bool)
        for column, gate in self.gates.items():
            passed &= gate.passes(column, np.asarray(grains[column]))
        return passed

    def summary(self) -> str:
        """Say what it was trained on, and how it did on the clicks that were held out.

        Returns
        -------
        str
        """
        report = self.report
        text = f"Trained on {report.clicks - report.unmatched:,} of {report.clicks:,} clicks"
        text += f" and {report.counter_examples:,} counter-examples" if report.counter_examples else ""
        text += f", with {report.followed:,} more points of their trajectories." if report.followed else "."
        if report.mistaken:
            text += f" {report.mistaken:,} counter-examples look just like your grains, and were left out."
        if report.look_alikes:
            text += f" {report.look_alikes:,} unclicked trajectories are unlike your grains, and count against."
        if report.tuned:
            changes = " and ".join(f"{name} is now {getattr(self.settings, name, None)}" for name in report.tuned)
            text += f" To find clicked grains that were missed, {changes}."
        if not report.held_out:
            return f"{text} Click more grains to get a result on some that were not trained on."
        text += (
            f" Trained without {report.held_out:,} of the clicks, the SVM keeps "
            f"{report.held_out_after_svm / report.held_out:.1%} of those, and with the statistical check "
            f"{report.held_out_after_statistics / report.held_out:.1%}."
        )
        if report.counter_examples_held_out:
            text += f" It rejects {report.counter_examples_rejected} of {report.counter_examples_held_out}"
            text += " counter-examples that it had not seen."
        return text
