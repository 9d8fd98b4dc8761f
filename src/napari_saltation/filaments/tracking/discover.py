"""Find the moving filaments of a movie without being shown any."""

import cv2
import numpy as np

from napari_saltation.core.imaging import FWHM_PER_SIGMA, values_at
from napari_saltation.core.progress import Progress
from napari_saltation.filaments import polylines
from napari_saltation.filaments.axon.ridges import USUAL_SIGMA, band_pass, noise_of, probe
from napari_saltation.filaments.grey_movie import GreyMovie, holds
from napari_saltation.filaments.seeds import MOST_SEEDS, Seed
from napari_saltation.filaments.settings import FollowSettings
from napari_saltation.filaments.tracking.rows import CENTRELINE, Rows, pick
from napari_saltation.filaments.tracking.tracker import Tracker

_FEWEST_FRAMES = 5


def discover(grey: GreyMovie, settings: FollowSettings, progress: Progress) -> tuple[list[tuple[Seed, Rows]], float]:
    """Each moving filament's seed and track, and the filaments' sigma."""
    seeds = _candidates(grey, (settings.width_px or 0) / FWHM_PER_SIGMA or USUAL_SIGMA, progress)
    tracker = Tracker(grey, seeds, settings, progress)
    tried: list[Rows] = []
    reach, kept = 2.5 * tracker.sigma, []
    for number, seed in enumerate(seeds):
        if any(_covers(rows, seed.frame, tracker.ridges[number].point, reach) for rows in tried):
            continue
        if _rests(tracker, number) or (rows := tracker.track(number)) is None:
            continue
        tried.append(rows)
        if _moves(rows, tracker):
            kept.append((seed, rows))
    # A seed on two filaments at once, or on part of one, gives a second and worse track of it.
    best: list[tuple[Seed, Rows]] = []
    for seed, rows in sorted(kept, key=lambda pair: -pair[1]["confidence"].sum()):
        sample = range(0, len(rows["frame"]), len(rows["frame"]) // 30 + 1)
        middles = [(rows["frame"][k], np.array([rows["y"][k], rows["x"][k]])) for k in sample]
        if np.mean([any(_covers(other, *middle, reach) for _, other in best) for middle in middles]) < 0.5:
            best.append((seed, rows))
    best.sort(key=lambda pair: (pair[1]["frame"][0], pair[1]["y"][0]))
    return [(Seed(n, seed.frame, seed.outline), rows) for n, (seed, rows) in enumerate(best)], tracker.sigma


def _candidates(grey: GreyMovie, sigma: float, progress: Progress) -> list[Seed]:
    """In frames spread over the movie, a point on each patch of light that is not always there."""
    keys = np.unique(np.linspace(0, len(grey) - 1, np.clip(len(grey) // 10, 12, 48)).round().astype(int))
    darkest = np.full((2, *grey.shape[1:]), np.inf, np.float32)
    for done, t in enumerate(keys):
        progress("Looking for filaments", done, 2 * len(keys))
        band = band_pass(grey.frame(t), sigma)
        darkest = np.array([np.minimum(darkest[0], band), np.clip(band, darkest[0], darkest[1])])
    resting = np.maximum(darkest[int(len(keys) > 5)], 0)
    found = []
    for done, t in enumerate(keys):
        progress("Looking for filaments", len(keys) + done, 2 * len(keys))
        frame = grey.frame(t)
        band = band_pass(frame, sigma)
        # Bleaching alone makes what rests brighter than its darkest, so the excess must be large.
        snr = (band - 1.6 * resting) / noise_of(band)
        count, labels, boxes, _ = cv2.connectedComponentsWithStats((snr > 3).astype(np.uint8))
        mass = np.bincount(labels.ravel(), snr.ravel(), count)
        for label in np.flatnonzero(mass[1:] > 60 * sigma**2) + 1:
            left, top, width, height = boxes[label, :4]
            box = np.s_[top : top + height, left : left + width]
            own = np.where(labels[box] == label, snr[box], 0)
            crest = np.argwhere(own > 0.6 * own.max()) + np.array([top, left], float)
            point = crest[polylines.nearest(crest, crest.mean(axis=0)[None])[0]]
            if probe(frame, point[0], sigma).snr > 5:
                found.append((own.max(), Seed(0, int(t), point)))
    # Overlapping filaments are the brightest and noise is the dimmest, so the typical ones go first.
    typical = np.median([peak for peak, _ in found]) if found else 0
    return [seed for _, seed in sorted(found, key=lambda pair: abs(np.log(pair[0] / typical)))][:MOST_SEEDS]


def _rests(tracker: Tracker, number: int) -> bool:
    """Whether that seed is on light that is always there, and only seemed to move as the stage drifted."""
    if (kymograph := tracker.kymographs.get(number)) is None:
        return False
    frame = tracker.seeds[number].frame
    (place,), _ = polylines.nearest(
        kymograph.axon.points, tracker.ridges[number].point[None] - kymograph.axon.drift[frame]
    )
    light = kymograph.light[:, max(place - 1, 0) : place + 2].mean(axis=1)
    return bool(np.percentile(light, 10) > 0.55 * light[frame])


def _covers(rows: Rows, frame: int, point: np.ndarray, reach: float) -> bool:
    k = int(np.searchsorted(rows["frame"], frame))
    if k == len(rows["frame"]) or rows["frame"][k] != frame:
        return False
    if np.hypot(rows["y"][k] - point[0], rows["x"][k] - point[1]) > rows["length_px"][k] / 2 + reach:
        return False
    return bool(
        polylines.nearest(polylines.resample(polylines.from_text(rows[CENTRELINE][k])), point[None])[1][0] < reach
    )


def _moves(rows: Rows, tracker: Tracker) -> bool:
    """Whether the track goes somewhere, and the frames confirm that light went with it."""
    rows = pick(rows, ~rows["bridged"])
    if len(rows["frame"]) < min(_FEWEST_FRAMES, len(tracker.grey)) or np.median(rows["confidence"]) < 0.4:
        return False
    places = np.column_stack([rows["y"], rows["x"]]) - tracker.drift[rows["frame"]]
    order = np.argsort(places[:, np.ptp(places, axis=0).argmax()])
    # Several pairs of frames are tried, since in any one a neighbour may fill the place that it left.
    shares = [(0.02, 0.98), (0.1, 0.9), (0.2, 0.8), (0.02, 0.5), (0.5, 0.98), (0.02, 0.25), (0.75, 0.98)]
    pairs = order[(np.array(shares) * len(order)).astype(int)]
    return any(
        np.hypot(*(places[a] - places[b])) > 4 * tracker.sigma and _changes_place(pick(rows, np.array([a, b])), tracker)
        for a, b in pairs
    )


def _changes_place(two: Rows, tracker: Tracker) -> bool:
    """Whether what the filament covers in only one of two frames is dark in the other."""
    drifts = tracker.drift[two["frame"]]
    lines = [
        polylines.resample(polylines.from_text(text)) - drift
        for text, drift in zip(two[CENTRELINE], drifts, strict=True)
    ]
    bands = [band_pass(tracker.grey.frame(t), tracker.sigma) for t in two["frame"]]
    verdicts = []
    for own, other in ((0, 1), (1, 0)):
        only = lines[own][polylines.nearest(lines[other], lines[own])[1] > 2 * tracker.sigma]
        only = only[holds(tracker.grey.shape, only + drifts[:, None]).all(axis=0)]
        if len(only):
            left = values_at(bands[other], only + drifts[other]).mean()
            verdicts.append(left < 0.5 * np.median(values_at(bands[other], lines[other] + drifts[other])))
    return bool(verdicts) and all(verdicts)
