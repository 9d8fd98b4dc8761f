"""The settings of the refit."""

import pydantic

from napari_saltation.core.settings import Settings, setting


class RefitSettings(Settings):
    """The settings that `track` has beside those of detecting and of linking.

    Examples
    --------
    >>> ns.RefitSettings().refit
    True
    """

    model_config = pydantic.ConfigDict(title="refit settings")

    refit: bool = setting(
        True,
        "Refit overlaps",
        "Go back to the pixels where grains overlap or go missing, as they do near the bed. "
        "Without it, tracking is quicker, but flights lose their ends and the lowest layer is undercounted.",
    )
