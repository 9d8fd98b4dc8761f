"""What a table came from. This is the only module that reads or writes a table's `attrs`."""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from napari_saltation.core.bed import Bed
from napari_saltation.core.calibration import Calibration, calibration_of
from napari_saltation.core.errors import InputError
from napari_saltation.core.relief import Relief
from napari_saltation.core.settings import Settings

if TYPE_CHECKING:
    import pandas as pd

_AXES = ("frames", "height", "width")


@dataclass(frozen=True)
class Recording:
    """The movie behind a table, the part of it that was searched, and what is known of it. None means unknown.

    Every table that we make carries one in its `attrs`, as plain JSON values, and it is saved with the table. pandas
    drops `attrs` in a merge, and when it concatenates tables of different movies. Take the recording before you do
    that, and then `attach` it or pass it as `recording=`.

    Parameters
    ----------
    source : str, optional
        The name of the movie's file or folder.
    shape : (int, int, int), optional
        The movie's number of frames, and its height and width in pixels.
    frames : (int, int), optional
        The first frame that was searched, and one past the last. By default it is the whole of `shape`.
    region : (int, int, int, int), optional
        The top, left, bottom and right of the box that was searched. By default it is the whole of `shape`.
    calibration : Calibration, optional
        The frame interval and the pixel size.
    bed : Bed, optional
        The surface of the sand.
    scene : dict, optional
        What was measured from the movie, such as `grain_size` or a filament's `width_px`.
    settings : dict, optional
        The settings of each step so far, under the step's name, such as "detect".
    details : dict, optional
        Everything else in `attrs`, such as `notes`, `seeds`, and any keys of your own.
    skipped : tuple of (int, int), optional
        Stretches of `frames` that could not be searched, as when they show a ruler: the first, and one past the last.
    covered : tuple of (int, int, int, int), optional
        Boxes in `region` that could not be searched, as under a caption: top, left, bottom and right.

    Examples
    --------
    >>> tracks = ns.link(ns.detect(sand_movie(), fps=3000, pixel_size=76e-6))
    >>> recording = ns.Recording.of(tracks)
    >>> recording.frames, recording.region
    ((0, 200), (0, 0, 256, 448))
    >>> lengths = tracks.groupby("track_id").size().rename("rows").reset_index()
    >>> layers = ns.profiles(tracks.merge(lengths), recording=recording)
    """

    source: str | None = None
    shape: tuple[int, int, int] | None = None
    frames: tuple[int, int] | None = None
    region: tuple[int, int, int, int] | None = None
    calibration: Calibration = field(default_factory=Calibration)
    bed: Bed | None = None
    scene: Mapping[str, Any] = field(default_factory=dict)
    settings: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    details: Mapping[str, Any] = field(default_factory=dict)
    skipped: tuple[tuple[int, int], ...] = ()
    covered: tuple[tuple[int, int, int, int], ...] = ()

    def __post_init__(self) -> None:
        shape, frames, region = (
            None if part is None else tuple(map(int, part)) for part in (self.shape, self.frames, self.region)
        )
        if shape:  # A range or a box may reach past the movie, and only what lies in it was searched.
            frames = tuple(min(end, shape[0]) for end in frames or (0, shape[0]))
            region = tuple(map(min, region or (0, 0, *shape[1:]), shape[1:] * 2))
        bed = None if self.bed is None else Bed.of(self.bed)
        skipped = tuple((int(first), int(stop)) for first, stop in self.skipped)
        covered = tuple((int(top), int(left), int(bottom), int(right)) for top, left, bottom, right in self.covered)
        vars(self).update(shape=shape, frames=frames, region=region, bed=bed, skipped=skipped, covered=covered)

    @classmethod
    def of(cls, table: Any) -> Self:
        """Read the recording that a table carries.

        Parameters
        ----------
        table : DataFrame or array_like
            Any table. An array, or a table from another program, carries nothing.

        Returns
        -------
        Recording
        """
        return cls.from_attrs(getattr(table, "attrs", {}))

    @classmethod
    def of_movie(cls, movie: Any) -> Self:
        """Make the recording of a whole movie.

        Parameters
        ----------
        movie : Movie or array_like
            What `open_movie` returns, or any array of frames.

        Returns
        -------
        Recording
            The movie's shape, with its name and calibration if it has them.
        """
        name = getattr(getattr(movie, "path", None), "name", None)
        return cls(name, movie.shape[:3], calibration=calibration_of(getattr(movie, "calibration", None)))

    @classmethod
    def from_attrs(cls, attrs: Mapping[Any, Any]) -> Self:
        """The reverse of `to_attrs`."""
        rest = copy.deepcopy(dict(attrs))
        try:
            movie, settings = rest.pop("movie", None), dict(rest.pop("settings", None) or {})
            # The first release recorded what was searched only in the detector's settings.
            searched = rest.pop("searched", None) or settings.get("detect", {})
            line, relief = rest.pop("bed", None), rest.pop("relief", None)
            return cls(
                source=rest.pop("source", None),
                shape=movie and tuple(movie[axis] for axis in _AXES),
                frames=searched.get("frames"),
                region=searched.get("region"),
                calibration=calibration_of(rest.pop("calibration", None)),
                bed=None if line is None else replace(Bed.of(line), relief=relief and Relief.from_json(relief)),
                scene=dict(rest.pop("scene", None) or {}),
                settings=settings,
                details=rest,
                skipped=searched.get("skipped", ()),
                covered=searched.get("covered", ()),
            )
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"The table's record of its movie is damaged: {str(error).rstrip('.')}. Clear its attrs, or delete a "
                "CSV file's last column, to go on without it."
            ) from None

    def to_attrs(self) -> dict[str, Any]:
        """All that is known, as values that JSON and Parquet can hold."""
        searched = {name: list(part) for name in ("frames", "region") if (part := getattr(self, name))}
        searched |= {name: list(map(list, parts)) for name in ("skipped", "covered") if (parts := getattr(self, name))}
        attrs: dict[str, Any] = {
            "source": self.source,
            "movie": self.shape and dict(zip(_AXES, self.shape, strict=True)),
            "searched": searched,
            "scene": dict(self.scene),
            "settings": dict(self.settings),
        }
        attrs = {name: value for name, value in attrs.items() if value}
        if self.shape or self.calibration != Calibration():
            attrs["calibration"] = self.calibration.model_dump(mode="json")
        if self.bed or self.settings.keys() & {"detect", "link"}:
            attrs["bed"] = self.bed and list(self.bed.line)
        if self.bed and self.bed.relief:
            attrs["relief"] = self.bed.relief.to_json()
        return copy.deepcopy(attrs | dict(self.details))

    def attach(self, table: "pd.DataFrame") -> "pd.DataFrame":
        """Make a table carry this recording, in place of any other.

        Parameters
        ----------
        table : DataFrame
            Its `attrs` are replaced.

        Returns
        -------
        DataFrame
            The same table.
        """
        table.attrs = self.to_attrs()
        return table

    def updated(self, **fields: Any) -> Self:
        """Make a copy with some fields changed.

        Parameters
        ----------
        **fields
            Any of the parameters of `Recording`.

        Returns
        -------
        Recording
        """
        return replace(self, **fields)

    def calibrated(self, fps: float | None = None, pixel_size: Any = None, frame_interval: float | None = None) -> Self:
        """A copy in which what the user gives overrides the calibration."""
        return replace(self, calibration=calibration_of(self.calibration, fps, pixel_size, frame_interval))

    def with_settings(self, step: str, settings: Settings) -> Self:
        """A copy that records the settings of one more step."""
        return replace(self, settings={**self.settings, step: settings.model_dump(mode="json")})

    def with_details(self, **details: Any) -> Self:
        """A copy that records these too."""
        return replace(self, details={**self.details, **details})

    def was_searched(self, frame: ArrayLike) -> np.ndarray:
        """Whether each of these frames was searched. Only those count in a flux."""
        return in_frames(np.asarray(frame), self.frames or (-np.inf, np.inf), self.skipped)

    @property
    def grain_size(self) -> float | None:
        """The width of a typical grain in pixels, if the detector measured it."""
        return self.scene.get("grain_size")

    @property
    def notes(self) -> list[str]:
        """What the step that made the table has to tell the user."""
        return list(self.details.get("notes", ()))


def in_frames(frame: np.ndarray, frames: tuple[float, float], skipped: Iterable[tuple[int, int]]) -> np.ndarray:
    """Whether each frame is in this range, and in none of the skipped ones."""
    inside = (frame >= frames[0]) & (frame < frames[1])
    for first, stop in skipped:
        inside &= (frame < first) | (frame >= stop)
    return inside


def without_recording(table: "pd.DataFrame") -> "pd.DataFrame":
    """A view of the table with empty `attrs`. pandas copies them at every operation, which is slow in a loop."""
    return Recording().attach(table.copy(deep=False))
