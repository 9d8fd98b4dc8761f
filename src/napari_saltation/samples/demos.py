"""Each whole job, on its sample movie."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from napari_saltation.filaments import follow as following
from napari_saltation.filaments.kymograph import kymograph
from napari_saltation.filaments.plots import plot_kymograph, plot_positions
from napari_saltation.filaments.transport import transport
from napari_saltation.grains import tracks as trajectories
from napari_saltation.grains.detect import detect
from napari_saltation.grains.detector_plots import plot_frame
from napari_saltation.grains.flight_settings import SaltationSettings
from napari_saltation.grains.link import link
from napari_saltation.grains.saltation import saltation
from napari_saltation.progress import Progress
from napari_saltation.samples import movies

SIMULATED_SAND = SaltationSettings(
    grain_diameter=float(np.mean(movies.SAND.diameter_m)), grain_density=2650, sheet_thickness=1e-3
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
    grains = detect(movie, progress=progress)
    grains.attrs["calibration"] = movies.SAND.calibration.model_dump(mode="json")
    tracks = link(grains, progress=progress)
    result = saltation(tracks, settings=SIMULATED_SAND, progress=progress)
    findings = [
        f"Simulated sand: {len(grains):,} grains found in {len(movie)} frames.",
        f"{trajectories.summary(tracks)}.",
        f"{result.summary()}.",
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
    tracks = following.follow(movie, progress=progress)
    tracks.attrs["calibration"] = movies.AXON.calibration.model_dump(mode="json")
    result = transport(tracks, progress=progress)
    return Demo(
        movie,
        [f"Simulated neurofilaments: {following.summary(tracks)}", result.summary()],
        {"tracks": tracks, "filaments": result.filaments, "runs": result.runs, "pauses": result.pauses},
        lambda: {"positions": plot_positions(result), "kymograph": plot_kymograph(kymograph(movie, tracks, 0))},
    )
