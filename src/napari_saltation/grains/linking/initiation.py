"""Start tracks from three unassigned detections in line. Established tracks choose first, so few are left."""

from math import log, pi, sqrt
from typing import NamedTuple

import numpy as np

from napari_saltation.core.compiled import inner
from napari_saltation.grains.linking.assign import Auction, assign
from napari_saltation.grains.linking.kalman import Motion, log_density, measurement_noise, process_noise
from napari_saltation.grains.linking.points import Points, first_at, nearest

# The search reaches so many standard deviations of velocity, but as far as holds between these numbers of detections.
VELOCITY_GATE, FEWEST_NEIGHBOURS, MOST_NEIGHBOURS = 4.0, 24, 200
GATE = 4.0  # standard deviations


class Unassigned(NamedTuple):
    """Room for the detections of three frames that are in no track."""

    rows: np.ndarray
    y: np.ndarray
    x: np.ndarray
    firsts: np.ndarray  # the first detection of the best line that ends in each


@inner
def initiate_tracks(
    points: Points,
    index: int,
    motion: Motion,
    before: np.ndarray,
    taken: np.ndarray,
    unassigned: Unassigned,
    auction: Auction,
) -> None:
    """Set `before` along the new tracks whose third detection is in frame number `index`."""
    _, time, ys, xs, faintness, starts = points
    rows, y, x, firsts = unassigned
    second = third = stop = np.int64(0)
    for row in range(starts[index - 2], starts[index + 1]):
        if before[row] < 0 and not taken[row]:
            rows[stop], y[stop], x[stop] = row, ys[row], xs[row]
            second += row < starts[index - 1]
            third += row < starts[index]
            stop += 1
    if not 0 < second < third < stop:
        return

    dt = time[starts[index]] - time[starts[index - 1]]
    back = (time[starts[index - 1]] - time[starts[index - 2]]) / dt
    by_chance = log(second * (third - second) / motion.area**2)
    spread_y, spread_x = motion.velocity_var[0] * dt**2, motion.velocity_var[1] * dt**2
    room = motion.area / (pi * (third - second))
    reach_y2, reach_x2 = (
        min(max(VELOCITY_GATE**2 * spread_y, FEWEST_NEIGHBOURS * room), MOST_NEIGHBOURS * room),
        min(max(VELOCITY_GATE**2 * spread_x, FEWEST_NEIGHBOURS * room), MOST_NEIGHBOURS * room),
    )
    bend = back * (1 + back) * dt**2 / 2
    middles, gains, counts, winners, _ = auction
    for c in range(third, stop):
        bidder = c - third
        counts[bidder] = 0
        from_y, from_x, best = y[c] - motion.velocity[0] * dt, x[c] - motion.velocity[1] * dt, 0.0
        for b in range(first_at(x, second, third, from_x - sqrt(reach_x2)), third):
            off_y2, off_x2 = (y[b] - from_y) ** 2, (x[b] - from_x) ** 2
            if off_x2 > reach_x2:
                break
            if off_y2 * reach_x2 + off_x2 * reach_y2 > reach_y2 * reach_x2:
                continue
            vy, vx = (y[c] - y[b]) / dt, (x[c] - x[b]) / dt
            wander = (process_noise(motion, vy, vx) + motion.acceleration_var) * dt**2
            var_y = 6 * measurement_noise(motion, faintness[rows[b]], vy) + wander
            var_x = 6 * measurement_noise(motion, faintness[rows[b]], vx) + wander
            at_y = y[b] - back * dt * vy + bend * motion.acceleration[0]
            at_x = x[b] - back * dt * vx + bend * motion.acceleration[1]
            a, _ = nearest(y, x, np.int64(0), second, at_y, at_x, GATE**2 * max(var_y, var_x), np.int64(-1))
            if a < 0:
                continue
            gain = log_density((y[a] - at_y) ** 2 / var_y + (x[a] - at_x) ** 2 / var_x, var_y * var_x, 2)
            gain += log_density(off_y2 / spread_y + off_x2 / spread_x, spread_y * spread_x, 2)
            if gain - by_chance > best:
                best = gain - by_chance
                middles[bidder, 0], gains[bidder, 0], firsts[c], counts[bidder] = b, best, a, 1

    assign(auction, stop - third, third)
    for middle in range(second, third):
        last = third + winners[middle]
        if last >= third and rows[firsts[last]] >= 0:
            before[rows[middle]], before[rows[last]] = rows[firsts[last]], rows[middle]
            rows[firsts[last]] = -1
