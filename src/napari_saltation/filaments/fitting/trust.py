"""How far a track in a crowd can be trusted, beyond how clearly it shows.

The light of several filaments can be shared out in more than one way, and a wrong way is as bright as the right one.
"""

import numpy as np
from scipy.ndimage import uniform_filter1d

from napari_saltation.filaments.fitting.cargo import Cargo
from napari_saltation.filaments.fitting.layout import Layout

_NEVER_ALONE = 0.5  # The trust in a cargo whose length and brightness were never seen in the clear.
_CLEAR_FRAMES = 6  # About this many frames in the clear show them.
_BROKEN = 0.6  # The trust that is left for each end at which it appears or vanishes on another.
_MISFIT_FRAMES = 15
_MODEL_ERROR = 0.1  # Even the right model misses a cargo's light by this share.


def trust_in(cargo: Cargo, layout: Layout) -> np.ndarray:
    """From 0 to 1 in each row. It is 1 for a cargo that is always alone."""
    crowded = layout.crowding(cargo) > 0
    if not crowded.any():
        return np.ones(len(crowded))
    known = 1 - (1 - _NEVER_ALONE) * np.exp(-layout.is_clear(cargo).sum() / _CLEAR_FRAMES)
    breaks = sum(crowded[frame - cargo.start] for frame in layout.sudden_ends(cargo))
    # A fold under another filament leaves light unexplained, although the track is right.
    misfit = layout.misfit(cargo) / (1 + (_MODEL_ERROR * cargo.level.mean()) ** 2) * (not layout.has_folds)
    excess = np.maximum(uniform_filter1d(misfit, _MISFIT_FRAMES) - 1, 0)
    return known * _BROKEN**breaks / (1 + excess / 2)
