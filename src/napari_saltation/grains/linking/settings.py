"""The settings of linking."""

import pydantic

from napari_saltation.core.settings import Settings, setting
from napari_saltation.grains.settings import BedChoice


class LinkSettings(Settings):
    """The settings of `link`. Speeds and noise are learned from the detections, so there is no search radius.

    Examples
    --------
    >>> ns.LinkSettings(longest_gap=5).fewest_points
    5
    """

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
    pair_interval: float | None = setting(
        None,
        "Time within a pair",
        "For a double-frame recording, as PIV cameras make, whose file does not say: the time between the two "
        "frames of a pair. Leave it empty for an ordinary movie.",
        unit="s",
        gt=0,
        lt=1,
    )
    bed: BedChoice = "auto"
