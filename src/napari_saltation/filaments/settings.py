"""The settings of the filament tracker and of the transport analysis."""

from typing import Annotated, Literal

import pydantic

from napari_saltation.core.settings import Numbers, Settings, setting

Side = Literal["left", "right", "top", "bottom"]


class FollowSettings(Settings):
    """The settings of `follow`. Any that is left at None or "auto" is measured from the movie.

    Examples
    --------
    >>> ns.FollowSettings(max_gap=10).preset
    'default'
    """

    model_config = pydantic.ConfigDict(title="filament tracking settings")

    preset: Literal["default", "paper"] = setting(
        "default",
        "Method",
        "The default is automatic: Camshift, and then a joint fit of everything on the axon. "
        "The paper's is the published Camshift of Fu, Yuan and Zhang alone.",
    )
    channel: int | None = setting(
        None,
        "Channel",
        "Which channel of a hyperstack or colour movie to track, from 0. "
        "Left empty, it is the one in which the most moves.",
        ge=0,
    )
    polarity: Literal["auto", "bright", "dark"] = setting(
        "auto", "Filaments are", "Whether the filaments are brighter or darker than their ground."
    )
    width_px: float | None = setting(
        None,
        "Filament width",
        "A filament's full width at half its brightness. Raise it if a wide filament is traced in pieces.",
        unit="px",
        ge=1.5,
        le=40,
    )
    motion: Literal["auto", "axon", "free"] = setting(
        "auto",
        "Motion",
        "Whether filaments slide along a fixed path (axon) or may bend and move any way (free). "
        "Auto decides for each filament.",
    )
    max_step_px: float | None = setting(
        None,
        "Longest step",
        "The farthest a filament may move between frames. Set it if tracks jump to a neighbour.",
        unit="px",
        gt=0,
    )
    max_gap: int = setting(
        5,
        "Longest gap",
        "For how many frames in a row a filament may go unseen before it is lost. Such frames are bridged.",
        unit="frames",
        ge=0,
        le=100,
    )
    correct_drift: bool = setting(
        True, "Correct drift", "Measure the stage's drift, and leave it out of the distance along the axon."
    )


class TransportSettings(Settings):
    """The settings of `transport`, which say what counts as a run and which way is anterograde.

    Examples
    --------
    >>> ns.TransportSettings(cell_body=(120, 0)).cell_body
    (120.0, 0.0)
    """

    model_config = pydantic.ConfigDict(title="transport settings")

    cell_body: Side | Annotated[tuple[float, float], Numbers] | None = setting(
        None,
        "Cell body",
        "The side of the image that the cell body is on (left, right, top or bottom), or its y,x in pixels. "
        "Runs away from it are anterograde.",
    )
    min_run_um: float = setting(
        0.2,
        "Shortest run",
        "A movement shorter than this, or than the track's own jitter allows, is part of a pause.",
        unit="µm",
        ge=0,
    )
    min_speed_um_s: float = setting(
        0.02, "Slowest run", "A creep slower than this is part of a pause.", unit="µm/s", ge=0
    )
    count_at: Annotated[tuple[float, float] | tuple[float, float, float, float] | None, Numbers] = setting(
        None,
        "Count at",
        "The y,x of a point on the axon, to count the filaments that pass it, or y0,x0,y1,x1 for those that cross a "
        "gap. Left empty, the count is the mean over every point of the axons.",
        unit="px",
    )
