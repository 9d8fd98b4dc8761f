"""Each whole job, on its sample movie."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from napari_saltation.core.estimates import as_text
from napari_saltation.core.progress import Progress
from napari_saltation.filaments.analysis.track_kymograph import kymograph
from napari_saltation.filaments.analysis.transport import transport
from napari_saltation.filaments.tracking import follow as following
from napari_saltation.grains.analysis.saltation import saltation
from napari_saltation.grains.analysis.settings import SaltationSettings
from napari_saltation.grains.linking import link as linking
from napari_saltation.grains.plots import plot_frame
from napari_saltation.grains.track import track
from napari_saltation.samples import movies
from napari_saltation.samples.sand import SHEET_THICKNESS_M

SIMULATED_SAND = SaltationSettings(
    grain_diameter=float(np.mean(movies.SAND.diameter_m)), grain_density=2650, sheet_thickness=SHEET_THICKNESS_M
)


@dataclass(frozen=True, eq=False)
class Demo:
    movie: np.ndarray
    findings: list[str]
    tables: dict[str, pd.DataFrame]
    figures: Callable[[], dict[str, Figure]]


def sand(progress: Progress) -> Demo:
    progress("Simulating a movie", 0, 0)
    movie = movies.sand_movie()
    tracks = track(movie, fps=movies.SAND.fps, pixel_size=movies.SAND.pixel_m, progress=progress)
    grains = tracks[~tracks["bridged"]].drop(columns=["track_id", "bridged", "in_trajectory", "motion"])
    result = saltation(tracks, settings=SIMULATED_SAND, progress=progress)
    findings = [
        f"Simulated sand: {len(grains):,} grains found in {len(movie)} frames.",
        f"{linking.summary(tracks)}.",
        f"{result.summary()}.",
        as_text(result.estimates),
    ]
    return Demo(
        movie,
        findings,
        {"grains": grains, "tracks": tracks} | result.tables(),
        lambda: {"grains": plot_frame(movie, tracks, len(movie) // 2)} | result.figures(),
    )


def filaments(progress: Progress) -> Demo:
    progress("Simulating a movie", 0, 0)
    movie = movies.axon_movie()
    tracks = following.follow(
        movie, frame_interval=movies.AXON.frame_interval_s, pixel_size=movies.AXON.pixel_m, progress=progress
    )
    result = transport(tracks, progress=progress)
    return Demo(
        movie,
        [f"Simulated neurofilaments: {following.summary(tracks)}", result.summary(), as_text(result.estimates)],
        {"tracks": tracks} | result.tables(),
        lambda: result.figures() | kymograph(movie, tracks, 0).figures(),
    )
