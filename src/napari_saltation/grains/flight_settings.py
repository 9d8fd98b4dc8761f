"""The settings of linking and of the saltation analysis."""

from typing import Annotated, Literal

import pydantic

from napari_saltation.grains.settings import Line
from napari_saltation.settings import Numbers, Settings, setting


class LinkSettings(Settings):
    """Speeds and noise are learned from the detections, so there is no search radius."""

    model_config = pydantic.ConfigDict(title="linking settings")

    longest_gap: int = setting(
        30,
        "Longest gap",
        "The most frames in a row that a grain may be dim or hidden and keep its track. "
        "A gap is bridged only if the motion on its two sides agrees.",
        unit="frames",
        ge=0,
        le=200,
    )
    fewest_points: int = setting(
        5,
        "Fewest points",
        "A track with fewer detections is no trajectory: it stays in the table, marked, and is not measured.",
        ge=2,
        le=1000,
    )
    bed: Annotated[Literal["auto", "none"] | float | Line, Numbers] = setting(
        "auto",
        "Bed",
        "Where flights end: auto (as found with the grains), none, its row, or two points y0,x0,y1,x1.",
        unit="px",
    )


class SaltationSettings(Settings):
    """Concentration needs the sheet's thickness, and mass the diameter and density too: none is assumed."""

    model_config = pydantic.ConfigDict(title="saltation settings")

    bed: Annotated[Literal["auto"] | float | Line, Numbers] = setting(
        "auto",
        "Bed",
        "The bed's surface: auto (as found with the grains), its row, or y0,x0,y1,x1.",
        unit="px",
    )
    downwind: Literal["auto", "right", "left"] = setting(
        "auto", "Downwind", "The side of the image that the wind blows to. Auto is where the grains go."
    )
    grain_diameter: float | None = setting(
        None,
        "Grain diameter",
        "From the sieves, as 175e-6: blur makes a grain's image much too large to weigh it by.",
        unit="m",
        gt=0,
        le=0.5,
    )
    grain_density: float | None = setting(
        None, "Grain density", "Of the mineral, not of the bulk: 2650 for quartz.", unit="kg/m³", ge=30
    )
    sheet_thickness: float | None = setting(
        None, "Sheet thickness", "The depth in which grains are seen, as 1e-3.", unit="m", gt=0, lt=1
    )
    bin_height: float | None = setting(
        None, "Bin height", "The profiles' step. Left empty, it gives 15 to 40 steps.", unit="m", gt=0
    )
    near_bed: float | None = setting(
        None,
        "Near the bed",
        "A track must come this close to the bed, plus one frame's travel, for its lift-off or impact to "
        "count as filmed. Left empty, it is two grain sizes and at least 10 px.",
        unit="px",
        gt=0,
    )
    fit_time: float = setting(
        0.007,
        "Fit time",
        "How much of a flight the curve at each end is fitted to, and never under 7 points. "
        "Raise it against noise; lower it where drag changes quickly.",
        unit="s",
        gt=0,
        le=10,
    )
    splash_radius: float | None = setting(
        None,
        "Splash radius",
        "A grain that lifts off this close to an impact is ejected by it. Left empty, it is Near the bed.",
        unit="px",
        gt=0,
        le=500,
    )
    slowest_rebound: float = setting(
        0.2,
        "Slowest rebound",
        "A grain that leaves with less than this share of the impact speed is ejected, and no rebound.",
        ge=0,
        le=1,
    )
