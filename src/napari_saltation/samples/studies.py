"""A small simulated study of sand: three winds, with three movies of each."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import tifffile

from napari_saltation.core.progress import Progress
from napari_saltation.samples.sand import SHEET_THICKNESS_M, Sand, simulate
from napari_saltation.study.sheet import write_cells

WINDS = {"gentle": 0.45, "fresh": 0.6, "strong": 0.75}
"""Each condition's friction velocity, in m/s."""
_GRAINS_PER_FRAME_AT_UNIT_WIND = 150  # The sand in the air grows with the square of the friction velocity.


def write_sand_study(folder: Path, progress: Progress, *, repeats: int = 3, frames: int = 300) -> Path:
    """Write the movies and their sheet into a folder, and return the sheet's path."""
    (folder / "movies").mkdir(parents=True)
    rows = []
    for seed, (condition, repeat) in enumerate(product(WINDS, range(1, repeats + 1))):
        progress("Simulating the movies", seed, repeats * len(WINDS))
        wind = WINDS[condition]
        scene = Sand(
            _GRAINS_PER_FRAME_AT_UNIT_WIND * wind**2, frames, shape=(192, 320), friction_velocity=wind, tint=(1.0,)
        )
        name = f"movies/{condition}-{repeat}.tif"
        tifffile.imwrite(folder / name, simulate(scene, seed)[0])
        rows.append(
            {
                "movie": name,
                "condition": condition,
                "friction velocity (m/s)": wind,
                "fps": scene.fps,
                "pixel_size (µm)": round(1e6 * scene.pixel_m, 6),
                "grain_diameter (µm)": round(1e6 * np.mean(scene.diameter_m), 6),
                "grain_density": 2650,
                "sheet_thickness (mm)": round(1e3 * SHEET_THICKNESS_M, 2),
            }
        )
    write_cells(pd.DataFrame(rows).astype(str), sheet := folder / "study.csv")
    return sheet
