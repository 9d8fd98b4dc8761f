"""The settings of the saltation analysis."""

from typing import Annotated, Literal

import pydantic

from napari_saltation.core.settings import Numbers, Settings, setting
from napari_saltation.grains.settings import BedChoice, FrameRange, Region


def _check_window(window: tuple[float, float] | None) -> tuple[float, float] | None:
    if window and window[0] >= window[1]:
        raise ValueError("The window is empty: its stop must come after its start")
    return window


class SaltationSettings(Settings):
    """The settings of `saltation`, `hops`, `collisions` and `profiles`.

    A concentration needs the sheet's thickness. A mass needs the grains' density too, and their diameter unless the
    image resolves it.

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
        "From the sieves, as 175 µm. Where the image resolves the grains, each has its own size, and this scales them.",
        unit="m",
        gt=0,
        le=0.5,
    )
    grain_density: float | None = setting(
        None, "Grain density", "Of the mineral, not of the bulk: 2650 for quartz.", unit="kg/m³", ge=30
    )
    sheet_thickness: float | None = setting(
        None,
        "Sheet thickness",
        "The light sheet's width at half brightness, as 1 mm. Against a backlight, the depth in which grains are seen.",
        unit="m",
        gt=0,
        lt=1,
    )
    window: Annotated[tuple[float, float] | None, Numbers, pydantic.AfterValidator(_check_window)] = setting(
        None,
        "Averaging window",
        "The times that the estimates and profiles are averaged over, as start,stop. Left empty, it is all that was "
        "searched.",
        unit="s",
    )
    flux_step: float | None = setting(
        None,
        "Flux step",
        "The time over which each row of the flux table is averaged. Left empty, it gives 80 to 200 rows.",
        unit="s",
        gt=0,
    )
    lowest_hop: float = setting(
        2.0, "Lowest hop", "A grain that rises no higher than this creeps, or rests.", unit="diameters", ge=0, le=100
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
        "No grain that lifts off further than this from an impact is ejected by it. Left empty, it is Near the bed.",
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
