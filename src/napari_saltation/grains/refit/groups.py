"""Explain one frame: fit each group of overlapping spots, drop those that are not needed, and add those that are."""

from math import sqrt

import numpy as np

from napari_saltation.core.compiled import compiled, inlined, inner
from napari_saltation.grains.refit.spots import (
    FLUX,
    LARGEST_GROUP,
    SIGMA,
    Canvas,
    Spots,
    X,
    Y,
    add_light,
    draw,
    fit_together,
    note_variances,
    weight_of,
)

COUPLED_SIGMAS = 4.0
"""Spots that are further apart share under 2% of their light."""

_SPARE = 2  # A group starts this much smaller than the largest, to leave room for new spots.
_FADED_SHARE = 0.6  # A spot with less than this share of its expected flux may not be there at all.
_SURE_FLUX_SIGMAS = 4.0
_LEFTOVER_SIGMAS = 4.0  # Noise seldom leaves this much within a group's few hundred pixels.
_NEW_SPOT_CHI2 = 25.0  # A spot's four parameters lower χ² this much by chance once in 20,000 times.
_FIRST_FLUX_SHARE = 0.25  # A new spot starts faint, since its neighbours have taken up most of its light.

Box = tuple[int, int, int, int]


@inner
def _chi2(canvas: Canvas, box: Box) -> float:
    total, residual, weight = 0.0, canvas.residual, canvas.weight
    for y in range(np.uint64(box[0]), np.uint64(box[2])):
        for x in range(np.uint64(box[1]), np.uint64(box[3])):
            total += weight_of(weight[y, x], residual[y, x]) * residual[y, x] ** 2
    return total


@inner
def _cost(spots: Spots, members: np.ndarray, count: int, canvas: Canvas, box: Box) -> float:
    """Twice the group's negative log-posterior."""
    total = _chi2(canvas, box)
    for slot in range(count):
        for p in range(4):
            spot = members[slot]
            total += (spots.value[spot, p] - spots.prior[spot, p]) ** 2 / spots.prior_var[spot, p]
    return total


@inner
def _around(canvas: Canvas, count: int, margin: int) -> Box:
    boxes, (height, width) = canvas.boxes, canvas.residual.shape
    top, left, bottom, right = height, width, 0, 0
    for slot in range(count):
        top, left = min(top, boxes[slot, 0]), min(left, boxes[slot, 1])
        bottom, right = max(bottom, boxes[slot, 2]), max(right, boxes[slot, 3])
    return max(top - margin, 0), max(left - margin, 0), min(bottom + margin, height), min(right + margin, width)


@inlined
def _brightest_leftover(canvas: Canvas, count: int, reach: int) -> tuple[float, int, int]:
    """The signal-to-noise ratio, y and x of the most light that the group's spots leave unexplained."""
    residual, weight, boxes = canvas.residual, canvas.weight, canvas.boxes
    (height, width), best = residual.shape, (0.0, 0, 0)
    for slot in range(count):
        for y in range(max(boxes[slot, 0], reach), min(boxes[slot, 2], height - reach)):
            for x in range(max(boxes[slot, 1], reach), min(boxes[slot, 3], width - reach)):
                if residual[y, x] > 0 and residual[y, x] ** 2 * abs(weight[y, x]) > 2:
                    light = norm = 0.0
                    for i in range(-1, 2):
                        for j in range(-1, 2):
                            left, tap = residual[y + i * reach, x + j * reach], (2 - abs(i)) * (2 - abs(j))
                            w = tap * weight_of(weight[y + i * reach, x + j * reach], left)
                            light, norm = light + w * left, norm + w * tap
                    if light > best[0] * sqrt(norm):
                        best = light / sqrt(norm), y, x
    return best


@inlined
def _swap(spots: Spots, members: np.ndarray, before: int, after: int, canvas: Canvas, kept: np.ndarray) -> None:
    """Take the `before` spots in the slots off the frame, and put `after` members on it with the `kept` values."""
    for slot in range(before):
        add_light(canvas, slot, kept[0, slot, FLUX])
    for slot in range(after):
        spot = members[slot]
        for p in range(4):
            spots.value[spot, p] = kept[1, slot, p]
        draw(spots, spot, canvas, slot)
        add_light(canvas, slot, -spots.value[spot, FLUX])


@inner
def _note(table: np.ndarray, members: np.ndarray, count: int, kept: np.ndarray, page: int) -> None:
    for slot in range(count):
        for p in range(4):
            kept[page, slot, p] = table[members[slot], p]


@inner
def _try(
    spots: Spots, members: np.ndarray, count: int, tried: int, price: float, canvas: Canvas, kept: np.ndarray
) -> bool:
    """Refit with the last member gone, or with one more. Keep that if it lowers the cost by more than `price`."""
    box = _around(canvas, count, 3)
    cost = _cost(spots, members, count, canvas, box)
    _note(spots.value, members, max(count, tried), kept, 1)
    if tried < count:
        add_light(canvas, tried, spots.value[members[tried], FLUX])
    else:
        draw(spots, members[count], canvas, count)
        add_light(canvas, count, -spots.value[members[count], FLUX])
    fit_together(spots, members, tried, canvas)
    if _cost(spots, members, tried, canvas, box) < cost - price:
        note_variances(spots, members, tried, canvas)
        return True
    _note(spots.value, members, tried, kept, 0)
    _swap(spots, members, tried, count, canvas, kept)
    return False


@inlined
def _to_last_slot(spots: Spots, members: np.ndarray, count: int, canvas: Canvas, slot: int) -> None:
    members[slot], members[count - 1] = members[count - 1], members[slot]
    for moved in (slot, count - 1):
        draw(spots, members[moved], canvas, moved)


@inlined
def _link_groups(
    value: np.ndarray, pairs: np.ndarray, within: float, leader: np.ndarray, following: np.ndarray, size: np.ndarray
) -> None:
    """Join the pairs that are `within` so many σ, while groups stay small. A group is a list from its leader on."""
    for pair in range(len(pairs)):
        a, b = pairs[pair, 0], pairs[pair, 1]
        if (value[a, Y] - value[b, Y]) ** 2 + (value[a, X] - value[b, X]) ** 2 > (within * value[a, SIGMA]) ** 2:
            continue
        first, second = leader[a], leader[b]
        if first != second and size[first] + size[second] <= LARGEST_GROUP - _SPARE:
            size[first] += size[second]
            last = second
            while following[last] >= 0:
                leader[last], last = first, following[last]
            leader[last], following[last], following[first] = first, following[first], second


@compiled
def explain(
    spots: Spots, known: int, room: int, pairs: np.ndarray, young: np.ndarray, present: np.ndarray, canvas: Canvas
) -> None:
    """Fit the first `known` spots, in groups, and say which are `present`. `pairs` are those that may touch.

    The rows after them, up to `room`, hold the prior of a new spot, and are used as needed. A `young` spot must still
    earn its place as a new one does.
    """
    value, prior = spots.value, spots.prior
    leader, following, size = np.empty(known, np.int64), np.empty(known, np.int64), np.empty(known, np.int64)
    touches = np.empty(known, np.int64)
    members, kept, total = np.empty(LARGEST_GROUP, np.int64), np.empty((2, LARGEST_GROUP, 4)), known
    for spot in range(known):
        leader[spot], following[spot], size[spot] = spot, -1, 1
        draw(spots, spot, canvas, np.int64(0))
        add_light(canvas, np.int64(0), -value[spot, FLUX])
    for within in (1.5, 2.0, 2.5, 3.0, 3.5, COUPLED_SIGMAS):  # The nearest pairs first, since a group may fill up.
        _link_groups(value, pairs, within, leader, following, size)
    # Nothing is dropped or added until groups that touch have been fitted once, or a neighbour's misfit would count.
    for spot in range(known):
        touches[spot] = False
    for pair in range(len(pairs)):
        first, second = leader[pairs[pair, 0]], leader[pairs[pair, 1]]
        if first != second:
            touches[first] = touches[second] = True
    for turn in range(2):
        for first in range(known):
            if leader[first] != first or not (turn or touches[first]):
                continue
            spot, count = first, np.int64(0)
            while spot >= 0:
                members[count], spot = spot, following[spot]
                draw(spots, members[count], canvas, count)
                count += 1
            fit_together(spots, members, count, canvas)
            if turn == 0:
                continue
            note_variances(spots, members, count, canvas)
            for slot in range(count - 1, -1, -1):
                spot = members[slot]
                least = max(_FADED_SHARE * prior[spot, FLUX], _SURE_FLUX_SIGMAS * sqrt(spots.variance[spot, FLUX]))
                if count > 1 and (young[spot] or value[spot, FLUX] < least):
                    _to_last_slot(spots, members, count, canvas, slot)
                    if _try(spots, members, count, count - 1, -_NEW_SPOT_CHI2 * young[spot], canvas, kept):
                        present[spot] = False
                        count -= 1
            while count < LARGEST_GROUP and total < room:
                snr, y, x = _brightest_leftover(canvas, count, max(int(0.8 * prior[total, SIGMA]), 1))
                if snr < _LEFTOVER_SIGMAS:
                    break
                value[total, Y], value[total, X] = prior[total, Y], prior[total, X] = y, x
                value[total, FLUX], value[total, SIGMA] = _FIRST_FLUX_SHARE * prior[total, FLUX], prior[total, SIGMA]
                members[count] = total
                if not _try(spots, members, count, count + 1, _NEW_SPOT_CHI2, canvas, kept):
                    break
                present[total] = True
                count, total = count + 1, total + 1
