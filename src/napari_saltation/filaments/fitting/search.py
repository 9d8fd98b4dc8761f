"""Follow one cargo through the light that the others leave unexplained, by beam search from a sure frame."""

import math
from dataclasses import replace

import numpy as np

from napari_saltation.core.compiled import compiled
from napari_saltation.filaments.fitting.cargo import PROFILE_STEP_PX, Cargo, Shape, median, profile_at, view_of
from napari_saltation.filaments.fitting.motion import (
    PLAIN_FOLDING,
    Motion,
    flicker_of,
    has_left,
    next_heading,
    step_cost,
    stretch_cost,
    student,
)

SURE = 8.0  # The most log odds that one frame can give. However bright, light may be another cargo's.
_CHANCE = 2.0  # The log-likelihood ratio that the best of a few places reaches in noise.
_UNSEEN_COST, _COVERED_COST = 1.5, 0.7  # Of a frame in which it does not show, in the open or under another cargo.
MISFIT = 0.12  # The share of another cargo's light that its model may leave behind, if cargoes flicker.
LONGEST_COVER = 25  # In frames.
_BEAM, _MARGIN, _MOST_PEAKS = 12, 16.0, 24
_EDGE_SNR = 7.0  # An end's filter is made just wide enough for this, so that it is clear of its neighbours.
# A hypothesis is a row of these. In a frame where the cargo is unseen, it keeps the ends where it was last seen.
_LOW, _HIGH, _LEVEL, _EVIDENCE, _TOTAL, _STEP, _HEADING, _USUAL, _UNSEEN, _MISSED, _PARENT = range(11)


def follow_cargo(
    cargo: Cargo, row: int, own_light: np.ndarray, light: np.ndarray, motion: Motion, gap: int
) -> tuple[Cargo, float]:
    """Its best track through its place in that row, and the track's log odds.

    `own_light` is `light` less all the other cargoes.
    """
    level = max(median(cargo.level[max(row - 10, 0) : row + 11]), 0.3)
    filters, frame = _filters(cargo, level), cargo.start + row
    motion = motion._replace(flicker=max(motion.flicker, flicker_of([cargo], 0.0)))
    first = np.array([*cargo.ends[row], level, SURE / 2, 0, np.nan, 0, level, 0, 0, 0])
    before = _search(own_light, light, frame, -1, first, filters, cargo.shape, motion, gap)
    if len(before) > 1 and not np.isnan(before[1, _EVIDENCE]):
        first[_STEP] = (before[0, :2] - before[1, :2]).mean()
    after = _search(own_light, light, frame, 1, first, filters, cargo.shape, motion, gap)
    track = _track(cargo, frame - len(before) + 1, np.concatenate([before[:0:-1], after]))
    return track, before[-1, _TOTAL] + after[-1, _TOTAL]


def carried_on(cargo: Cargo, way: int, own_light: np.ndarray, light: np.ndarray, motion: Motion) -> Cargo:
    """The track, carried on past its last sighting, or back before its first, over gaps of up to two frames."""
    known = np.column_stack([cargo.ends, cargo.level, cargo.score])[::way]
    seen = np.flatnonzero(cargo.seen[::way])
    known, level = known[: seen[-1] + 1], max(median(known[seen[-10:], _LEVEL]), 0.3)
    step = np.diff(known[-2:, _LOW]).mean() if len(known) > 1 else np.nan
    first = np.array([*known[-1], 0, step, 0, level, 0, 0, 0])
    frame = int(cargo.frames[::way][seen[-1]])
    more = _search(own_light, light, frame, way, first, _filters(cargo, level), cargo.shape, motion, 2)
    rows = np.concatenate([known, more[1:, :_TOTAL]])[::way]
    return _track(cargo, cargo.start if way > 0 else cargo.stop - len(rows), rows)


def _track(cargo: Cargo, start: int, rows: np.ndarray) -> Cargo:
    score, index = rows[:, _EVIDENCE].copy(), np.arange(len(rows))
    seen = ~np.isnan(score)
    ends = np.column_stack([np.interp(index, index[seen], rows[seen, end]) for end in (_LOW, _HIGH)])
    return replace(cargo, start=start, ends=ends, level=rows[:, _LEVEL].copy(), score=score)


def _filters(cargo: Cargo, level: float) -> np.ndarray:
    """Matched filters that give the level of each end, or of a whole spot, whatever even light lies under it."""
    if cargo.is_spot:
        width, centres = max(cargo.length, 2 * cargo.sigma), [cargo.length / 2]
    else:
        width = np.clip(2.5 * (_EDGE_SNR / level) ** 2, 2 * cargo.sigma, max(cargo.length / 3, 2 * cargo.sigma))
        centres = [0.0, cargo.length]
    offsets = np.arange(-int(2.2 * width), int(2.2 * width) + 1)
    window = np.exp(-0.5 * (offsets / width) ** 2)
    at = (np.array(centres)[:, None] + offsets + cargo.pad) / PROFILE_STEP_PX
    shapes = np.interp(at, np.arange(len(cargo.profile)), cargo.profile)
    filters = (shapes - (shapes @ window / window.sum())[:, None]) * window
    return filters / np.maximum((filters * shapes).sum(axis=1, keepdims=True), 1e-6)


@compiled
def _peaks(
    row: np.ndarray, whole: np.ndarray, kernel: np.ndarray, start: float, stop: float, least: float, peaks: np.ndarray
) -> int:
    """Fill `peaks` with the filter's maxima in that range: place, height, and the other cargoes' light there."""
    half, count, before, here = len(kernel) // 2, 0, np.inf, np.inf
    first, last = view_of(row)
    for s in range(max(int(start), first) - 1, min(int(stop) + 2, last + 1) + 1):
        after = 0.0
        if first + half <= s <= last - half:
            part = row[s - half : s + half + 1]
            for k in range(len(kernel)):
                after += kernel[k] * part[k]
        else:
            for k in range(len(kernel)):
                after += kernel[k] * row[min(max(s + k - half, first), last)]
        if before < here >= after and here > least and count < len(peaks):
            shift = (after - before) / (2 * (2 * here - before - after))
            peaks[count, 0], peaks[count, 1] = s - 1 + shift, here + shift * (after - before) / 4
            peaks[count, 2] = 0.0
            for near in range(max(s - 1 - min(half // 2, 5), first), min(s - 1 + min(half // 2, 5), last) + 1):
                peaks[count, 2] = max(peaks[count, 2], whole[near] - row[near])
            count += 1
        before, here = here, after
    return count


@compiled
def _body(row: np.ndarray, shape: Shape, low: float, high: float) -> float:
    """The level of the dimmest part of a cargo between these ends, as far as it is in view."""
    least, (first, last) = np.inf, view_of(row)
    parts = min(max(int(shape.length / shape.pad / 1.5), 3), 12)
    for part in range(parts):
        match = norm = 0.0
        start, stop = low + part * (high - low) / parts, low + (part + 1) * (high - low) / parts
        for s in range(max(int(start) + 1, first), min(int(stop), last) + 1):
            light = profile_at(shape, low, high, float(s))
            match, norm = match + light * row[s], norm + light * light
        if norm > 0:
            least = min(least, (match + math.sqrt(norm)) / norm)
    return least


@compiled
def _evidence(peak: np.ndarray, usual: float, noise: float, flicker: float) -> float:
    """The log odds that a peak is a cargo of the usual level."""
    level, noise = peak[1], math.hypot(noise, min(flicker / 2, MISFIT) * peak[2])
    odd = student(math.log(level / usual), math.hypot(flicker + 0.03, noise / usual))
    # Too much light may be another cargo on top of it, so that says little against it.
    odd = min(odd, 2.0 + math.log(level / usual) * 2) if level > usual else odd
    return min((min(level, 1.3 * usual) / noise) ** 2 / 2 - _CHANCE, SURE) - odd


@compiled
def _sightings(
    row: np.ndarray,
    whole: np.ndarray,
    beam: np.ndarray,
    filters: np.ndarray,
    noise: np.ndarray,
    shape: Shape,
    motion: Motion,
    peaks: np.ndarray,
    found: np.ndarray,
) -> int:
    """Fill `found` with the ends, level and evidence of each place where it may be, and count them."""
    length, pad = shape.length, shape.pad
    start, stop, best = np.inf, -np.inf, beam[0]
    for state in beam:
        reach = motion.reach * (1 + min(state[_UNSEEN], 4) / 2)
        start, stop = min(start, state[_LOW] - reach), max(stop, state[_LOW] + reach)
    usual, size, count = best[_USUAL], best[_HIGH] - best[_LOW], 0
    least = max(0.12 * usual, 1.5 * noise[0])
    if len(filters) == 1:
        for k in range(_peaks(row, whole, filters[0], start + length / 2, stop + length / 2, least, peaks[0])):
            place, level = peaks[0, k, 0], peaks[0, k, 1]
            found[k, _LOW], found[k, _HIGH], found[k, _LEVEL] = place - length / 2, place + length / 2, level
            found[k, _EVIDENCE] = _evidence(peaks[0, k], usual, noise[0], motion.flicker)
            count += 1
        return count
    least, (first, last) = max(least, 0.3 * usual), view_of(row)
    lows = _peaks(row, whole, filters[0], start, stop, least, peaks[0])
    highs = _peaks(row, whole, filters[1], start + size, stop + size, least, peaks[1])
    # The index -1 stands for an end that is hidden, whose place follows from the other end.
    for i in range(-1, lows):
        for j in range(-1 if i >= 0 else 0, highs):
            low = peaks[0, i, 0] if i >= 0 else peaks[1, j, 0] - size
            high = peaks[1, j, 0] if j >= 0 else low + size
            if not 0.5 * length < high - low < 1.6 * length or count == len(found):
                continue
            evidence = level = 0.0
            for end, k in ((0, i), (1, j)):
                if k >= 0:
                    # An end that is folded back is up to twice as bright.
                    shortfall = min(max(length - high + low, 0.0) / pad, 1.0) * (motion.folding > PLAIN_FOLDING)
                    expected = min(max(peaks[end, k, 1], usual), usual * (1 + shortfall))
                    evidence += _evidence(peaks[end, k], expected, noise[end], motion.flicker) / 2
                    level += peaks[end, k, 1] / (1 + (min(i, j) >= 0))
                elif (low < first + pad / 2) if end == 0 else (high > last - pad / 2):
                    evidence += SURE / 4
                else:
                    evidence -= 1.5
            body = max(_body(row, shape, low, high), 1e-3)
            evidence -= 2 * student(min(math.log(body / usual), 0.0), motion.flicker + 0.1)
            evidence -= student(math.log((high - low) / length), 0.06 + motion.folding) / 2
            if evidence > -4:
                found[count, _LOW], found[count, _HIGH] = low, high
                found[count, _LEVEL], found[count, _EVIDENCE] = min(level, 1.2 * body), evidence
                count += 1
    return count


@compiled
def _search(
    own_light: np.ndarray,
    light: np.ndarray,
    frame: int,
    way: int,
    first: np.ndarray,
    filters: np.ndarray,
    shape: Shape,
    motion: Motion,
    gap: int,
) -> np.ndarray:
    """The best hypothesis in each frame from this one, forwards or backwards, to where its total is highest."""
    frames = len(light) - frame if way > 0 else frame + 1
    beams, peaks = np.empty((frames, _BEAM, len(first))), np.empty((2, _MOST_PEAKS, 3))
    found, offer, noise = np.empty((4 * _MOST_PEAKS, 4)), np.empty(len(first)), np.zeros(2)
    for k in range(len(first)):
        beams[0, 0, k] = first[k]
    for end in range(len(filters)):
        for weight in filters[end]:
            noise[end] = math.hypot(noise[end], weight)
    # Long steps are each less likely, and can be followed at all only where cargoes are few.
    sparseness = 1 + math.log(max(motion.speed / shape.pad, 1.0)) / (SURE / 2)
    count, record, record_at, record_state = 1, 0.0, 0, 0
    for n in range(1, frames):
        t, beam, kept = frame + way * n, beams[n - 1, :count], 0
        sightings = _sightings(own_light[t], light[t], beam, filters, noise, shape, motion, peaks, found)
        view = view_of(light[t])
        for parent in range(count):
            state = beam[parent]
            if state[_TOTAL] < beam[0, _TOTAL] - _MARGIN:
                break
            middle, elapsed = (state[_LOW] + state[_HIGH]) / 2, int(state[_UNSEEN]) + 1
            for i in range(sightings + 1):
                for k in range(len(offer)):
                    offer[k] = state[k]
                offer[_PARENT] = parent
                if i < sightings:
                    step = ((found[i, _LOW] + found[i, _HIGH]) / 2 - middle) / elapsed
                    # While unseen it may keep up its pace, but it makes no dash.
                    pace = max(motion.speed, 0.0 if math.isnan(state[_STEP]) else abs(state[_STEP]))
                    if abs(step) > (motion.reach if elapsed == 1 else 1.5 * pace) or has_left(
                        motion, view, middle, state[_STEP], step
                    ):
                        continue
                    cost = step_cost(motion, state[_STEP], state[_HEADING], step, elapsed)
                    cost += stretch_cost(motion, state[_HIGH] - state[_LOW], found[i, _HIGH] - found[i, _LOW])
                    for k in range(4):
                        offer[k] = found[i, k]
                    # Light beyond its usual flicker is left for whatever else may be there.
                    offer[_LEVEL] = min(offer[_LEVEL], state[_USUAL] * math.exp(2 * motion.flicker))
                    offer[_USUAL] *= (offer[_LEVEL] / state[_USUAL]) ** 0.08
                    offer[_TOTAL] += found[i, _EVIDENCE] * sparseness - cost
                    offer[_STEP], offer[_UNSEEN], offer[_MISSED] = step, 0, 0
                    offer[_HEADING] = next_heading(motion, state[_HEADING], step)
                else:
                    ahead = middle + (0.0 if math.isnan(state[_STEP]) else elapsed * state[_STEP])
                    s = int(min(max(ahead + 0.5, view[0]), view[1]))
                    covered = light[t, s] - own_light[t, s] > 0.7 * state[_USUAL] < light[t, s]
                    offer[_UNSEEN], offer[_MISSED] = elapsed, state[_MISSED] + (not covered)
                    if offer[_MISSED] > gap or elapsed > gap + LONGEST_COVER or not view[0] <= ahead <= view[1]:
                        continue
                    offer[_LEVEL], offer[_EVIDENCE] = 0.0, np.nan
                    offer[_TOTAL] -= _COVERED_COST if covered else _UNSEEN_COST
                kept = _admit(beams[n], kept, offer)
        count = kept
        if count == 0 or beams[n, 0, _TOTAL] < record - 3 * _MARGIN:
            break
        # A track that lasts to the movie's first or last frame needs no cargo to vanish, so an odd last step is kept.
        if beams[n, 0, _TOTAL] + SURE / 2 * (n == frames - 1 and beams[n, 0, _UNSEEN] == 0) > record:
            record, record_at = beams[n, 0, _TOTAL], n
    path = np.empty((record_at + 1, len(first)))
    for n in range(record_at, -1, -1):
        for k in range(len(first)):
            path[n, k] = beams[n, record_state, k]
        record_state = int(path[n, _PARENT])
    return path


@compiled
def _admit(beam: np.ndarray, count: int, offer: np.ndarray) -> int:
    """Put an offer into a beam that is sorted best first. Of two with the same future, only the better stays."""
    last = min(count, _BEAM - 1)
    if count and offer[_TOTAL] < (beam[last, _TOTAL] if count == _BEAM else beam[0, _TOTAL] - _MARGIN):
        return count
    for i in range(count):
        same = beam[i, _LOW] == offer[_LOW] and beam[i, _HIGH] == offer[_HIGH] and beam[i, _UNSEEN] == offer[_UNSEEN]
        if same and abs(beam[i, _STEP] - offer[_STEP]) < 0.7:
            if beam[i, _TOTAL] >= offer[_TOTAL]:
                return count
            last = i
            break
    count = max(count, last + 1)
    while last > 0 and beam[last - 1, _TOTAL] < offer[_TOTAL]:
        for k in range(len(offer)):
            beam[last, k] = beam[last - 1, k]
        last -= 1
    for k in range(len(offer)):
        beam[last, k] = offer[k]
    return count
