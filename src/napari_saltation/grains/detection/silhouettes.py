"""Grains that the image resolves, seen by their silhouettes: where each has half its own contrast.

A silhouette holds where a summit does not. A flat top has a summit at each corner, and a rough face has many.
"""

from collections.abc import Iterable
from itertools import combinations
from typing import NamedTuple

import cv2
import numpy as np

_FOREGROUND_SIGMAS = 6
_ENOUGH_BLOBS, _MOST_BLOBS = 30, 200
_LEAST_AREA_PX2 = 16  # A smaller blob has the shape of the lens's blur.
_LEAST_SOLIDITY = 0.9  # A blob's share of its convex hull. Two discs that touch have 0.88.
_LEAST_WHOLE_SHARE = 0.15  # Of the blobs' area. The rest may be clusters, and slivers of grains that creep.
_LEAST_COMMON_SHARE = 0.3  # Of the blobs. Fewer are flakes or fibres among small grains, however large they are.
_MOST_ELONGATION = 3.5  # A longer blob is a streak or a fibre.
_ROUND_RADII, _ROUND_PX = 0.05, 0.5  # A disc's least enclosing circle is up to this much larger than itself.
_MOST_ANGULAR_SHARE = 0.35  # Among beads, so many blobs may be two that overlap, or one that is partly hidden.
_LEAST_SHARPNESS = 0.7  # The area above half the contrast, over that above a quarter. A Gaussian spot has a half.
_LEAST_SHARP_SHARE = 0.7

_ROUGH_SOLIDITY = 0.75  # The dark patches of a rough face bite into its outline.
_LEAST_SPLIT_SHARE, _FEWEST_SPLIT = 0.04, 3  # Of the blobs, so many must hold several candidates.
_ENOUGH_FOR_SUMMITS = 90
_ONE_GRAIN_AREAS = 1.3  # Two grains that can be told apart cover more than this many times the area of one.
_MOST_SPARSE_COVER = 0.05  # Where blobs cover less of the picture, most of them cannot be chance overlaps.

_LEAST_NOTCH_GRAINS, _LEAST_NOTCH_PX = 0.08, 1.0  # The pixels' own steps make shallower notches.
_WIDEST_NECK = 3.0  # In depths of its two notches together. Discs that overlap by a third of their width have this.
_SMALLEST_PART = 0.2  # Of a typical grain's area. A smaller part is a corner of its neighbour.
_MOST_NOTCHES = 40  # Every pair of them is tried. A larger cluster shows the rest once it has been cut.
_MOST_ROUNDS = 8  # Each round cuts every cluster in two.


class Silhouettes(NamedTuple):
    """What the lone grains of a movie look like."""

    size: float = 0.0
    """The diameter of the disc of the typical area, or 0 if few blobs are lone grains."""
    hollow: bool = False
    angular: bool = False
    """Whether many are no discs, but elongated or cornered."""
    sharp: bool = False
    """Whether they have flat tops and steep edges, unlike the spots of grains that the lens does not resolve."""


def survey_silhouettes(excesses: Iterable[np.ndarray], noise: float, rough: bool = False) -> Silhouettes:
    """Measure the convex blobs in some frames' excess over the background. `rough` ones need be only nearly convex."""
    blobs: list[tuple[float, bool, bool, bool]] = []
    total, count = 0.0, 0
    for excess in excesses:
        if not (mask := _at_half_contrast(excess, noise)).any():
            continue
        outlines, family = cv2.findContours(mask.view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
        for outline, (_, _, child, parent) in zip(outlines, family[0].tolist(), strict=True):
            if parent < 0 and len(blobs) < _MOST_BLOBS:
                area = _area(outline)
                total, count = total + area, count + 1
                if area > _LEAST_AREA_PX2 and _is_lone_grain(
                    outline, area, _ROUGH_SOLIDITY if rough else _LEAST_SOLIDITY
                ):
                    radius, enclosing = np.sqrt(area / np.pi), cv2.minEnclosingCircle(outline)[1] + 0.5
                    angular = enclosing > (1 + _ROUND_RADII) * radius + _ROUND_PX
                    blobs.append((area, child >= 0, angular, _sharpness(excess, outline) > _LEAST_SHARPNESS))
        if len(blobs) >= _ENOUGH_BLOBS:
            break
    areas, *kinds = np.reshape(blobs, (-1, 4)).T
    if areas.sum() <= _LEAST_WHOLE_SHARE * total:
        return Silhouettes()
    typical = np.quantile(areas, 0.5, weights=areas, method="inverted_cdf")
    hollow, angular, sharp = np.array(kinds) @ areas / areas.sum() > (0.5, _MOST_ANGULAR_SHARE, _LEAST_SHARP_SHARE)
    common = np.count_nonzero(areas > _SMALLEST_PART * typical) > _LEAST_COMMON_SHARE * count
    if angular and not common:
        return Silhouettes()
    return Silhouettes(float(2 * np.sqrt(typical / np.pi)), bool(hollow), bool(angular), bool(sharp and common))


def have_several_summits(excesses: Iterable[np.ndarray], candidates: Iterable[np.ndarray], noise: float) -> bool:
    """Whether blobs of one grain's size hold several of their frame's (N, 2) candidates, as rough faces do."""
    counts, areas, cover = [], [], 0.0
    for excess, places in zip(excesses, candidates, strict=True):
        mask = _at_half_contrast(excess, noise)
        blobs, labels = cv2.connectedComponents(mask.view(np.uint8))
        counts.append(np.bincount(labels[tuple(np.rint(places).astype(int).T)], minlength=blobs)[1:])
        areas.append(np.bincount(labels[mask], minlength=blobs)[1:])
        cover = max(cover, np.count_nonzero(mask) / mask.size)
        if sum(map(np.count_nonzero, counts)) >= _ENOUGH_FOR_SUMMITS:
            break
    count, area = (np.concatenate([np.zeros(0), *parts]) for parts in (counts, areas))
    whole, split = area[count == 1], area[count > 1]
    if len(split) < max(_LEAST_SPLIT_SHARE * np.count_nonzero(count), _FEWEST_SPLIT):
        return False
    if len(split) > len(whole):
        return cover < _MOST_SPARSE_COVER
    return bool(np.median(split) < _ONE_GRAIN_AREAS * np.median(whole))


def _at_half_contrast(excess: np.ndarray, noise: float) -> np.ndarray:
    sparse = excess[::2, ::2]
    if not len(lit := sparse[sparse > _FOREGROUND_SIGMAS * noise]):
        return np.zeros(excess.shape, bool)
    return excess > np.partition(lit, int(0.8 * len(lit)))[int(0.8 * len(lit))] / 2


def _area(outline: np.ndarray) -> float:
    """An outline runs through its pixels' centres, half a pixel inside the edge."""
    return cv2.contourArea(outline) + cv2.arcLength(outline, closed=True) / 2 + 1


def _is_lone_grain(outline: np.ndarray, area: float, solidity: float) -> bool:
    breadth, length = sorted(cv2.minAreaRect(outline)[1])
    return area > solidity * _area(cv2.convexHull(outline)) and length + 1 < _MOST_ELONGATION * (breadth + 1)


def _sharpness(excess: np.ndarray, outline: np.ndarray) -> float:
    left, top, width, height = cv2.boundingRect(outline)
    margin = min(width, height) // 3 + 1
    near = excess[max(top - margin, 0) : top + height + margin, max(left - margin, 0) : left + width + margin]
    contrast = near[near > near.max() / 2].mean()
    return np.count_nonzero(near > contrast / 2) / np.count_nonzero(near > contrast / 4)


def separate_silhouettes(signal: np.ndarray, least: np.ndarray, size: float) -> np.ndarray:
    """A mask in which each grain is one blob. `least` is the contrast that a grain must have, at each pixel."""
    face, reach = int(size / 4) * 2 + 1, int(size / 2 + 1) * 2 + 1
    contrast = cv2.dilate(cv2.blur(signal, (face, face)), np.ones((reach, reach), np.uint8))
    mask = ((signal > contrast / 2) & (signal > least / 2) & (contrast > least)).view(np.uint8)
    area, depth = np.pi / 4 * size**2, max(_LEAST_NOTCH_GRAINS * size, _LEAST_NOTCH_PX)
    outlines, family = cv2.findContours(mask, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    for outline, (*_, parent) in zip(outlines, family[0].tolist() if outlines else (), strict=True):
        if parent >= 0 and cv2.contourArea(outline) < area:  # Clear grains are bright in the middle.
            cv2.fillPoly(mask, [outline], 1)
    for _ in range(_MOST_ROUNDS):
        outlines = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
        necks = [neck for outline in outlines if (neck := _neck(outline, depth, _SMALLEST_PART * area))]
        if not necks:
            break
        for ends in necks:
            cv2.line(mask, *ends, 0, lineType=cv2.LINE_4)
    return mask


def _neck(outline: np.ndarray, least_depth: float, least_area: float) -> list[list[int]] | None:
    """The ends (x, y) of the narrowest neck between two notches of an outline, if it has one. Grains are convex."""
    area = cv2.contourArea(outline)
    if area < 2 * least_area:
        return None
    points, corners = outline[:, 0], np.sort(cv2.convexHull(outline, returnPoints=False).ravel())
    # Each point's depth is measured from the side of the hull that passes over it.
    side = np.searchsorted(corners, np.arange(len(points)), "right")
    start, along = points[corners[side - 1]], points[corners[side % len(corners)]] - points[corners[side - 1]]
    inward = points - start
    depths = np.abs(along[:, 0] * inward[:, 1] - along[:, 1] * inward[:, 0]) / np.maximum(np.hypot(*along.T), 1)
    deepest = (depths > np.roll(depths, 1)) & (depths >= np.roll(depths, -1))
    notches = np.flatnonzero(deepest & (depths >= least_depth))
    notches = np.sort(notches[np.argsort(-depths[notches])[:_MOST_NOTCHES]])
    widths = {(a, b): np.hypot(*(points[a] - points[b])) / (depths[a] + depths[b]) for a, b in combinations(notches, 2)}
    for a, b in sorted(widths, key=widths.__getitem__):
        if widths[a, b] < _WIDEST_NECK and least_area < cv2.contourArea(outline[a : b + 1]) < area - least_area:
            return points[[a, b]].tolist()
    return None
