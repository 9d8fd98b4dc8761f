"""The settings of the refit."""

import pydantic

from napari_saltation.core.settings import Settings, setting


class RefitSettings(Settings):
    """The settings that `track` has beside those of detecting and of linking.

    Examples
    --------
    >>> ns.RefitSettings(least_crowding=0).refit
    True
    """

    model_config = pydantic.ConfigDict(title="refit settings")

    refit: bool = setting(
        True, "Refit crowds", "Where grains crowd, go back to the pixels and fit those that overlap together."
    )
    least_crowding: float = setting(
        0.17,
        "Least crowding",
        "Frames are refitted if this share of their grains have a neighbour within two grain sizes "
        "(three, if they show as discs). Lower it to refit sparser flow too, which takes several times as long.",
        ge=0,
        le=1,
    )
