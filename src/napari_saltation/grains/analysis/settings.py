"""The settings of the saltation analysis."""

from typing import Literal

import pydantic

from napari_saltation.core.settings import Settings, setting
from napari_saltation.grains.settings import BedChoice, FrameRange, Region


class SaltationSettings(Settings):
    """The settings of `saltation`, `hops`, `collisions` and `profiles`.

    A concentration needs the sheet's thickness. A mass needs the grains' diameter and density too.

    Examples
    --------
    >>> ns.SaltationSettings(grain_diameter=175e-6).grain_density is None
    True
    """

    model_config = pydantic.ConfigDict(title="saltation settings")

    bed: BedChoice = "auto"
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
    frames: FrameRange = setting(
        None,
        "Frames searched",
        "The frames behind the tracks, as start,stop. Left empty, they are those that the table records.",
    )
    region: Region = setting(
        None,
        "Region searched",
        "The box behind the tracks, as top,left,bottom,right. Left empty, it is the one that the table records.",
        unit="px",
    )
