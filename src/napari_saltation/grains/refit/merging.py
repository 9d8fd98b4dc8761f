"""Decide which of the followed grains to believe, and put their fits among the detections."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.extensions import take

from napari_saltation.core.frame_times import TIME
from napari_saltation.core.tracks import SHAKE
from napari_saltation.grains.refit.appearance import Appearance, Detections, smeared
from napari_saltation.grains.refit.neighbours import has_neighbour, nearest
from napari_saltation.grains.refit.pixels import Pixels
from napari_saltation.grains.refit.spots import FLUX
from napari_saltation.grains.refit.states import DETECTION, IDENTITY, SEEN, SNR, VELOCITY

REFITTED = "refitted"
"""The column that marks the rows that the refit placed: beside a neighbour, or where the detector saw nothing."""
CROWDED = "crowded"
"""The column that marks a block which needed the refit and could not have it. Linking turns it into a note."""


class Reach(NamedTuple):
    """Distances between grains."""

    close: float
    """One this near pulls a detection aside."""
    alone: float
    """One this far adds no light to it."""
    blend: float
    """A detection stands for the grains within this distance."""
    sighted: float
    """A detection that is of one grain lies this near it."""
    blind: float
    """The detector sees nothing this near the bed, where it could not tell a grain from a glint."""
    apart: float
    """Two spots this far apart cannot lie on one grain."""


# These are in grain sizes. A disc's light ends at its edge.
OF_SPOTS = Reach(close=2.0, alone=3.5, blend=1.2, sighted=1.2, blind=0.7, apart=1.0)
OF_DISCS = Reach(close=0.8, alone=1.5, blend=1.0, sighted=0.25, blind=0.0, apart=0.8)

# A fitted grain is believed once the detector has seen it, apart from others, in this many frames.
_FEWEST_SIGHTINGS = 2
_LEAST_DETECTED_SHARE = 0.3  # It must also be at or beside a detection in this share of its frames.
# One that stays too low for the detector is believed if it goes this many grain sizes there, clear of the others.
_LEAST_ROLL = 2.0
_WHOLE_SHARE = 0.7  # A fitted disc with less than this share of its usual light is not seen whole.
# Where hardly any discs overlap or share a detection, as in a narrow flume, their edges place them better than the fit.
_LEAST_BLENDED_SHARE = 0.03
_OF_THE_FRAME = ("frame", TIME, *SHAKE, CROWDED)


def merged(
    grains: pd.DataFrame,
    found: Detections,
    frame: np.ndarray,
    states: np.ndarray,
    pixels: Pixels,
    reach: Reach,
    look: Appearance,
) -> pd.DataFrame:
    """The detections, with the fitted grains in the place of those that overlap or are missing."""
    discs, place = "diameter_px" in grains, np.ascontiguousarray(states[:, SEEN : SEEN + 2])
    identity, detection = (states[:, column].astype(np.int64) for column in (IDENTITY, DETECTION))
    fitted = np.flatnonzero(states[:, SNR] > 0)
    fits, own_identity = states[fitted], identity[fitted]
    of_frame = np.searchsorted(found.frame, frame[fitted])
    shaken = place[fitted] + found.shake[of_frame]
    height = pixels.height_at(shaken)
    detection[fitted] = nearest(found.frame, found.place, frame[fitted], place[fitted], reach.blend)
    on_it = detection >= 0
    on_it[fitted] &= np.hypot(*(place[fitted] - found.place[detection[fitted]]).T) <= reach.sighted

    # Two spots on one odd-shaped grain never come apart. Dust has no detection, and nor has what a model rejects.
    clear, low = ~has_neighbour(frame, place, fitted, reach.apart), height < reach.blind
    sighted, explained = on_it.copy(), detection >= 0
    sighted[fitted] &= clear
    explained[fitted] |= low
    sightings, detected, length = (np.bincount(identity, each) for each in (sighted, explained, None))
    rolled = np.hypot(
        *(np.bincount(own_identity, fits[:, VELOCITY + axis] * (low & clear), len(length)) for axis in (0, 1))
    )
    seen = (sightings >= _FEWEST_SIGHTINGS) | (rolled > _LEAST_ROLL * reach.apart)
    believed = (seen & (detected >= _LEAST_DETECTED_SHARE * length))[identity]
    if discs:  # Where a disc has rested it is in the background, so only a sliver shows.
        flux = pd.Series(states[:, SEEN + FLUX])
        believed &= (flux >= _WHOLE_SHARE * flux.where(sighted).groupby(identity).transform("median")).to_numpy()

    rows, overlaps = np.flatnonzero(believed), np.zeros(len(frame), bool)
    asked = fitted[believed[fitted]]
    overlaps[asked] = has_neighbour(frame[rows], place.take(rows, axis=0), np.searchsorted(rows, asked), reach.close)
    # The last of these counts is for the grains that have no detection.
    own = np.bincount(detection[rows] % (len(grains) + 1), minlength=len(grains) + 1)[detection] == 1
    blended = overlaps | (believed & ~own & ~on_it & (detection >= 0))
    if discs and blended.sum() <= _LEAST_BLENDED_SHARE * len(rows):
        return grains
    replaces = believed & (overlaps | ~on_it)
    # A detection stays if a grain that is alone accounts for it.
    stays = np.ones(len(grains) + 1, bool)
    stays[detection[replaces]] = False
    stays[detection[believed & ~replaces]] = True

    chosen = replaces[fitted] & ~np.isnan(height)
    fits, (y, x) = fits[chosen], shaken[chosen].round(4).T
    streak = smeared(look.sigma, *look.exposure * fits[:, VELOCITY : VELOCITY + 2].T)
    contrast = fits[:, SEEN + FLUX] / look.flux_per_contrast / streak
    measured = {"y": y, "x": x, "contrast": contrast, "snr": fits[:, SNR], REFITTED: True}
    measured |= {name: grains[name].to_numpy()[of_frame[chosen]] for name in _OF_THE_FRAME if name in grains}
    # Size, shape and colour are known only where the detection was of this grain alone.
    return _with_rows(grains, np.flatnonzero(stays[:-1]), np.where(own, detection, -1)[fitted[chosen]], measured)


def _with_rows(grains: pd.DataFrame, kept: np.ndarray, copied: np.ndarray, measured: dict[str, Any]) -> pd.DataFrame:
    """The `kept` rows, and new ones in their frames. What was not `measured` for those is `copied`, or empty for -1."""
    after = np.searchsorted(grains["frame"].to_numpy()[kept], measured["frame"], "right")
    source, added = np.insert(kept, after, copied), after + np.arange(len(after))
    columns = {}
    for name, column in grains.items():
        columns[name] = values = take(column.to_numpy(), source, allow_fill=name not in measured)
        if name in measured:
            values[added] = measured[str(name)]
    return pd.DataFrame(columns, copy=False)
