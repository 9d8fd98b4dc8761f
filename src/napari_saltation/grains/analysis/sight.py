"""Find where in the view grains cannot be seen: beside the light sheet, behind a post, or behind a sill.

About as many grains cross every upright line. Where far fewer do, and the rest vanish in mid-air, the strip is blind.
"""

from collections.abc import Callable

import numpy as np

from napari_saltation.core.tracks import runs
from napari_saltation.grains.analysis.view import View

STRIPS, NARROWEST_PX = 128, 5.0
BLIND_SHARE, BLIND_SIGMAS = 0.6, 4.0  # A blind strip has under this share of the usual crossings, and not by chance.
CLEAR_SHARE = 0.93  # Beside it, the light fades as far as a strip that has this share.
VANISHED_SHARE = 0.25  # Of the crossings that it lacks, so many must be flights that were lost or found in mid-air.
SAMPLED_POINTS = 300_000  # With so many, chance changes the grains that cross a strip by about 3%.
NOTABLE_UNLINKED = 0.2
# Over a hidden bed, this share of the tracks' ends, and at least so many, pile up just above the lowest of them.
PILED_ENDS, ENDS_AT_A_SILL, STRAY_ENDS = 0.1, 30, 0.01
LOWEST_SILL_PX = 3.0  # The detector loses any grain about this near the bed.
LEAST_CLEAR = 0.1  # Grains that keep to less of the view than this are a jet or a splash, and no even flow.


def _thin_strips(
    across: np.ndarray, step: np.ndarray, vanishes: np.ndarray, sides: tuple[float, float], grain_px: float
) -> np.ndarray:
    """(N, 2) of the strips' sides, in pixels. The arguments have a value for each of some detections.

    `across` is its place between the view's `sides`, and `step` how far it goes that way in a frame. It `vanishes` if
    it is in mid-air and was not seen in the frame before, or in the one after.
    """
    count = int(np.clip((sides[1] - sides[0]) / max(NARROWEST_PX, 2 * grain_px), 1, STRIPS))
    edges, width = np.linspace(*sides, count + 1), (sides[1] - sides[0]) / count
    strip = np.clip((across - sides[0]) / width, 0, count - 1).astype(np.intp)
    # A grain that steps over whole strips counts once, or the counts would scatter more than their own root.
    crossings, vanished = (np.bincount(strip, each, count) for each in (np.minimum(step / width, 1), vanishes))
    if not crossings.any():
        return np.empty((0, 2))
    usual = np.quantile(crossings, 0.5, weights=crossings, method="inverted_cdf")
    blind = crossings < min(BLIND_SHARE * usual, usual - BLIND_SIGMAS * np.sqrt(usual))
    lacking = usual - crossings
    faded, reach = crossings < CLEAR_SHARE * usual, int(np.median(step) / width) + 1
    if faded.mean() > 1 - LEAST_CLEAR:
        return np.empty((0, 2))
    found = [
        edges[[first, stop]]
        for first, stop in zip(*runs(faded), strict=True)
        if blind[first:stop].any()
        and vanished[max(first - reach, 0) : stop + reach].sum() > VANISHED_SHARE * lacking[first:stop].max()
    ]
    return np.reshape(found, (-1, 2))


def find_blind_strips(
    view: View,
    pixels: Callable[[np.ndarray], np.ndarray],
    track: np.ndarray,
    frame: np.ndarray,
    bridged: np.ndarray,
    near_bed_px: float,
    grain_px: float,
) -> np.ndarray:
    """(N, 2) of their sides in pixels, from a sample of these rows of tracks. `pixels` gives some rows' y and x."""
    rows = np.arange(1, len(track) - 1, len(track) // SAMPLED_POINTS + 1)
    if not len(rows := rows[~bridged[rows]]):
        return np.empty((0, 2))
    here, axis = pixels(rows), 1 - view.upright_axis
    before, after = (track[other] == track[rows] for other in (rows - 1, rows + 1))
    step = abs(pixels(np.where(after, rows + 1, rows - 1)) - here)[:, axis]
    vanishes = ~(before & after) | bridged[rows - 1] | bridged[rows + 1]
    vanishes &= (frame[rows] > frame.min()) & (frame[rows] < frame.max())
    vanishes &= view.bed.height(here[:, 0], here[:, 1], frame[rows]) > near_bed_px
    return _thin_strips(here[:, axis], step, vanishes, (view.box[axis], view.box[axis + 2]), grain_px)


def hidden_height(ends: np.ndarray) -> float:
    """The pixels above the bed that a sill or glare hides, from the heights at which tracks begin and end."""
    if len(ends) < ENDS_AT_A_SILL:
        return 0.0
    lowest, piled = np.quantile(ends, [STRAY_ENDS, max(PILED_ENDS, ENDS_AT_A_SILL / len(ends))])
    return float(lowest) if lowest > LOWEST_SILL_PX and piled - lowest < LOWEST_SILL_PX else 0.0


def notes_on_sight(blind: np.ndarray, sill: float, unlinked: float) -> list[str]:
    """For the user, on these strips, this hidden height, and this share of detections in no trajectory."""
    notes = []
    if strips := ", ".join(f"{low:.0f}–{high:.0f}" for low, high in blind + 0.5):
        notes.append(f"Grains go unseen at {strips} px along the bed, so the counts leave that part out.")
    if sill:
        notes.append(
            f"The lowest {sill:.0f} px above the bed are hidden. Hops that stay lower are missed, so the means are "
            "those of the higher and faster ones."
        )
    if unlinked > NOTABLE_UNLINKED:
        notes.append(
            f"{unlinked:.0%} of the detections are in no trajectory. If they are grains, the flux is too low and the "
            "slow grains weigh too much: film faster, or with fewer grains in view."
        )
    return notes
