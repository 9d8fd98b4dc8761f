"""What differs between a study of sand and one of filaments. Nothing heavy is imported until a movie is run."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar

from napari_saltation.core.progress import Progress
from napari_saltation.core.settings import Settings
from napari_saltation.filaments.settings import FollowSettings, TransportSettings
from napari_saltation.grains.analysis.settings import SaltationSettings
from napari_saltation.grains.linking.settings import LinkSettings
from napari_saltation.grains.refit.settings import RefitSettings
from napari_saltation.grains.settings import DetectSettings

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from napari_saltation.io.movies.movie import Movie
    from napari_saltation.study.sheet import Row


class Subject(ABC):
    name: ClassVar[str]
    tracking: ClassVar[tuple[type[Settings], ...]]
    """The groups of settings that the tracks depend on. A `settings` file in the sheet is of the first."""
    analysis: ClassVar[type[Settings]]
    guide: ClassVar[str]
    """The sheet's column for the file that guides the tracking."""
    extras: ClassVar[tuple[str, ...]] = ()
    """The sheet's columns that are this subject's own, and no settings."""
    suffix: ClassVar[str]
    pooled: ClassVar[tuple[str, ...]]
    """The tables of each movie's result that the study keeps."""
    distributions: ClassVar[dict[str, tuple[str, str]]]
    """The table and column of each distribution to overlay, under its axis label."""
    profiles: ClassVar[dict[str, str]] = {}
    methods: ClassVar[str]
    citation: ClassVar[str]

    @abstractmethod
    def read_guide(self, path: Any, movie: "Movie") -> Any: ...

    @abstractmethod
    def track(self, movie: "Movie", guide: Any, row: "Row", progress: Progress) -> "pd.DataFrame": ...

    @abstractmethod
    def analyse(self, tracks: "pd.DataFrame", row: "Row", progress: Progress) -> Any: ...

    @abstractmethod
    def picture(self, movie: "Movie", tracks: "pd.DataFrame") -> "Figure":
        """Draw the tracks on the movie, to check them by eye."""


class Sand(Subject):
    name, guide, suffix = "sand", "model", ".parquet"
    tracking, analysis = (DetectSettings, LinkSettings, RefitSettings), SaltationSettings
    pooled = ("hops", "collisions", "profiles")
    distributions: ClassVar = {
        "Lift-off speed (m/s)": ("hops", "liftoff_speed_m_s"),
        "Lift-off angle (°)": ("hops", "liftoff_angle_deg"),
        "Impact speed (m/s)": ("hops", "impact_speed_m_s"),
        "Impact angle (°)": ("hops", "impact_angle_deg"),
        "Restitution": ("collisions", "restitution"),
    }
    profiles: ClassVar = {
        "Grains (1/m²)": "grains_per_m2",
        "Grain flux (1/m/s)": "grain_flux_per_m_s",
        "Downwind speed (m/s)": "horizontal_mean_m_s",
    }
    methods = (
        "Grains were detected against a per-pixel mixture background, after Li et al. (2026), and linked into flights "
        "by Kalman filters whose noise was learned from each movie. Lift-offs and impacts were measured by fitting "
        "each end of a flight and following it to the bed. Hop lengths and heights were corrected for the short view "
        "with the wind profile that the grains' drag implies."
    )
    citation = (
        "Li H., Li H., Yang Q. and Mei F. (2026). Journal of Desert Research 46(3), 255–261. "
        "doi:10.7522/j.issn.1000-694X.2025.00261"
    )

    def read_guide(self, path: Any, movie: "Movie") -> Any:
        from napari_saltation.grains.model import Model

        return Model.load(path)

    def track(self, movie: "Movie", guide: Any, row: "Row", progress: Progress) -> "pd.DataFrame":
        from napari_saltation.grains.track import track

        return track(movie, guide, progress=progress, **row.tracking)

    def analyse(self, tracks: "pd.DataFrame", row: "Row", progress: Progress) -> Any:
        from napari_saltation.grains.analysis.saltation import saltation

        return saltation(tracks, points=False, progress=progress, **row.calibration, **row.analysis)

    def picture(self, movie: "Movie", tracks: "pd.DataFrame") -> "Figure":
        from napari_saltation.core.tracks import without_deleted
        from napari_saltation.grains.plots import plot_frame

        flying = without_deleted(tracks)
        return plot_frame(movie, flying, int(flying["frame"].median()) if len(flying) else 0)


class Filaments(Subject):
    name, guide, suffix = "filaments", "seeds", ".csv"
    tracking, analysis = (FollowSettings,), TransportSettings
    extras = ("second_channel",)
    pooled = ("runs", "pauses", "filaments")
    distributions: ClassVar = {
        "Run speed (µm/s)": ("runs", "mean_speed_um_s"),
        "Run length (µm)": ("runs", "distance_um"),
        "Run duration (s)": ("runs", "duration_s"),
        "Pause duration (s)": ("pauses", "duration_s"),
        "Filament length (µm)": ("filaments", "length_um"),
    }
    methods = (
        "Filaments were first followed by the improved Camshift of Fu, Yuan and Zhang, and everything on each axon was "
        "then fitted together on its kymograph. Each filament's position along the axon was segmented into runs and "
        "pauses by optimal partitioning. Durations cut off by the movie's ends were allowed for by the Kaplan–Meier "
        "method."
    )
    citation = (
        "Fu C., Yuan L. and Zhang J. Automatic tracking of neurofilament protein based on the Camshift algorithm "
        "(in Chinese). Xinjiang University."
    )

    def read_guide(self, path: Any, movie: "Movie") -> Any:
        from napari_saltation.core.errors import InputError
        from napari_saltation.io.tables.storage import read_points

        if (seeds := read_points(path, movie)).empty:
            raise InputError(f"{path} has no seeds in it. Leave the cell empty to find the moving filaments.")
        return seeds

    def track(self, movie: "Movie", guide: Any, row: "Row", progress: Progress) -> "pd.DataFrame":
        from napari_saltation.filaments.tracking.follow import follow

        return follow(movie, guide, progress=progress, **row.opened().settings)

    def analyse(self, tracks: "pd.DataFrame", row: "Row", progress: Progress) -> Any:
        from napari_saltation.filaments.analysis.transport import transport
        from napari_saltation.filaments.channels import with_second_channel

        if row.second_channel is not None:
            tracks = with_second_channel(tracks, row.path, row.opening, row.second_channel, progress)
        return transport(tracks, progress=progress, **row.calibration, **row.analysis)

    def picture(self, movie: "Movie", tracks: "pd.DataFrame") -> "Figure":
        from napari_saltation.core.recording import Recording
        from napari_saltation.filaments.analysis.track_kymograph import kymograph
        from napari_saltation.filaments.axon.kymograph import read_kymograph
        from napari_saltation.filaments.plots import plot_kymograph
        from napari_saltation.filaments.tracking.table import tracked_axons

        if not (axons := tracked_axons(tracks)):
            return plot_kymograph(kymograph(movie, tracks))
        busiest = max(axons, key=lambda number: (tracks["axon_id"] == number).sum())
        settings = FollowSettings.of(**Recording.of(tracks).settings.get("follow", {}))
        return plot_kymograph(read_kymograph(movie, axons[busiest], settings=settings), tracks)


SUBJECTS = {subject.name: subject for subject in (Sand(), Filaments())}
