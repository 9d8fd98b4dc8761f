"""The settings of the grain detector and of its training."""

from typing import Annotated, Any, ClassVar, Literal

import pydantic

from napari_saltation.core.settings import Numbers, Settings, setting

KernelShape = Literal["cross", "square", "ellipse"]
KernelSide = Annotated[int, pydantic.Field(ge=1, le=31)]
KernelSize = Annotated[tuple[KernelSide, KernelSide], Numbers]


def _check_points(numbers: tuple[float, ...]) -> tuple[float, ...]:
    if len(numbers) < 4 or len(numbers) % 2:
        raise ValueError("Give a y and an x for each of two points or more")
    return numbers


def _curve_as_points(bed: Any) -> Any:
    """`Numbers` would keep only the line of a curved Bed."""
    if not getattr(bed, "relief", None):
        return bed
    if bed.changes:
        raise ValueError("A bed that changes with time belongs in the table: use Recording.updated(bed=...)")
    return bed.corners(bed.relief.places).round(2)


Line = Annotated[tuple[float, ...], pydantic.AfterValidator(_check_points)]
Index = pydantic.NonNegativeInt
BedChoice = Annotated[
    Annotated[Literal["auto", "none"] | float | Line, Numbers, pydantic.BeforeValidator(_curve_as_points)],
    setting(
        "auto",
        "Bed",
        "The bed's surface: auto (as found in the movie), none, its row, or two or more points y0,x0,y1,x1,…",
        unit="px",
    ),
]
"""The `bed` setting of every step. `Bed.chosen` turns it into a bed."""


def _check_frames(frames: tuple[int, int] | None) -> tuple[int, int] | None:
    if frames and frames[0] >= frames[1]:
        raise ValueError("The frame range is empty: its stop must come after its start")
    return frames


def _check_region(box: tuple[int, int, int, int] | None) -> tuple[int, int, int, int] | None:
    if box and (box[0] >= box[2] or box[1] >= box[3]):
        raise ValueError("The region is empty: give it as top, left, bottom, right")
    return box


FrameRange = Annotated[tuple[Index, Index] | None, Numbers, pydantic.AfterValidator(_check_frames)]
Region = Annotated[tuple[Index, Index, Index, Index] | None, Numbers, pydantic.AfterValidator(_check_region)]


class DetectSettings(Settings):
    """The settings of `detect`. Any that is left at None or "auto" is measured from the movie.

    Examples
    --------
    >>> ns.DetectSettings(preset="paper").method
    'mog2'
    """

    model_config = pydantic.ConfigDict(title="detection settings")
    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": {
            "method": "mog2",
            "history": 25,
            "threshold": 2.6**0.5,
            "kernel_shape": "cross",
            "opening": (5, 3),
            "closing": (5, 3),
            "split_touching": False,
            "reject_dust": False,
        }
    }

    preset: Literal["default", "paper"] = setting(
        "default", "Preset", "Our detector, or the published one of Li et al. (2026), for comparison."
    )
    method: Literal["mixture", "mog2"] = setting(
        "mixture",
        "Method",
        "The background model: our mixture, fitted to frames both before and after, or OpenCV's MOG2.",
    )
    history: int = setting(
        256,
        "History",
        "How many frames the background is learned from. Raise it to keep slower grains; "
        "lower it if the scene itself changes.",
        unit="frames",
        ge=5,
        le=5000,
    )
    threshold: float = setting(
        4.0,
        "Threshold",
        "How far from the background a pixel must be to count as foreground. Raise it to lose faint "
        "grains and noise. For MOG2 it is the square root of varThreshold.",
        unit="σ",
        ge=0.5,
        le=100,
    )
    kernel_shape: KernelShape = setting("cross", "Kernel shape", "The shape that opens and closes the mask.")
    opening: KernelSize = setting(
        (3, 3), "Opening", "Width and height, both odd. Specks smaller than this are erased.", unit="px"
    )
    closing: KernelSize = setting(
        (1, 1), "Closing", "Width and height, both odd. Gaps smaller than this are filled.", unit="px"
    )
    kernel_by_concentration: bool = setting(
        False,
        "Kernel by concentration",
        "Choose the kernel as published: a 3 × 3 square for a few grains a frame, else a 5 × 3 cross.",
    )
    split_touching: bool = setting(True, "Split touching grains", "Find each grain of a blob that holds several.")
    reject_dust: bool = setting(True, "Reject dust", "Drop streaks and specks that are thinner than a grain.")
    polarity: Literal["auto", "bright", "dark"] = setting(
        "auto", "Polarity", "Whether grains are brighter than the background, or darker, as when backlit."
    )
    channel: Literal["auto", "red", "green", "blue", "grey"] = setting(
        "auto", "Channel", "Where to look in a colour movie. Auto mixes the channels to show grains best."
    )
    grain_size: float | None = setting(
        None,
        "Grain size",
        "Width of a typical grain in the image, at half its peak brightness and across its motion.",
        unit="px",
        ge=1,
        le=100,
    )
    noise: float | None = setting(
        None,
        "Noise",
        "Standard deviation of a background pixel. Left empty, it is measured for each part of the image.",
        unit="grey levels",
        gt=0,
    )
    bed: BedChoice = "auto"
    frames: FrameRange = setting(None, "Frames", "Only these frames: start,stop, counted from 0 and without the stop.")
    region: Region = setting(
        None, "Region", "Only this box: top,left,bottom,right, without the last row and column.", unit="px"
    )

    @pydantic.field_validator("opening", "closing")
    @classmethod
    def _odd(cls, size: tuple[int, int]) -> tuple[int, int]:
        if not all(side % 2 for side in size):
            raise ValueError("Both sides must be odd, since an even kernel shifts every grain")
        return size


class TrainSettings(Settings):
    """The settings of `train`, beside those of the detector.

    Examples
    --------
    >>> ns.TrainSettings(level=0.05).level
    0.05
    """

    level: float = setting(
        0.01,
        "Level",
        "The statistical check drops a candidate whose size or colour is rarer than this among the "
        "clicked grains. Raise it to be stricter; 0 turns the check off.",
        ge=0,
        le=0.25,
    )
    snap_distance: float | None = setting(
        None,
        "Snap distance",
        "How far a click may be from its grain. Left empty, it is one grain size and at least 4 px.",
        unit="px",
        gt=0,
        le=100,
    )
    tune: bool = setting(
        True, "Tune the detector", "Change its settings, such as the threshold, to find clicked grains that it misses."
    )
