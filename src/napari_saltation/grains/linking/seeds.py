"""Start tracks from three lone detections in line. Established tracks choose first, so few are left."""

from math import log, pi, sqrt

import numpy as np

from napari_saltation.compiled import compiled
from napari_saltation.grains.linking.assign import assign
from napari_saltation.grains.linking.kalman import Motion, kick, log_density, noise
from napari_saltation.grains.linking.points import Points, first_at, nearest

NEIGHBOURS = 24  # the search reaches as far as holds about this many lone detections
GATE = 4.0  # standard deviations


@compiled
def find_seeds(points: Points, index: int, motion: Motion, length: np.ndarray, taken: np.ndarray) -> np.ndarray:
    """The steps (from row, to row) of new tracks whose third detection is in frame number `index`."""
    frame, ys, xs, faintness, starts = points
    rows = np.empty(starts[index + 1] - starts[index - 2], np.int64)
    ends, count = np.empty(3, np.int64), 0
    for part in range(3):
        for row in range(starts[index - 2 + part], starts[index - 1 + part]):
            rows[count] = row
            count += length[row] == 1 and not taken[row]
        ends[part] = count
    second, third, stop = int(ends[0]), int(ends[1]), int(ends[2])
    y, x = ys[rows[:stop]], xs[rows[:stop]]
    steps, count = np.empty((stop, 2), np.int64), 0
    if min(second, third - second, stop - third) == 0:
        return steps[:0]

    dt = frame[starts[index]] - frame[starts[index - 1]]
    back = (frame[starts[index - 1]] - frame[starts[index - 2]]) / dt
    reach2 = NEIGHBOURS * motion.area / (pi * (third - second))
    by_chance = log(second * (third - second) / motion.area**2)
    spread_y, spread_x = motion.velocity_var[0] * dt**2, motion.velocity_var[1] * dt**2
    middles, gains = np.empty((stop, 1), np.int64), np.empty((stop, 1))
    firsts, counts = np.zeros(stop, np.int64), np.zeros(stop, np.int64)
    for c in range(third, stop):
        from_y, from_x, best = y[c] - motion.velocity[0] * dt, x[c] - motion.velocity[1] * dt, 0.0
        for b in range(first_at(x, second, third, from_x - sqrt(reach2)), third):
            off_y2, off_x2 = (y[b] - from_y) ** 2, (x[b] - from_x) ** 2
            if off_x2 > reach2:
                break
            if off_y2 + off_x2 > reach2:
                continue
            vy, vx = (y[c] - y[b]) / dt, (x[c] - x[b]) / dt
            wander = (kick(motion, vy, vx) + motion.acceleration_var) * dt**2
            var_y = 6 * noise(motion, faintness[rows[b]], vy) + wander
            var_x = 6 * noise(motion, faintness[rows[b]], vx) + wander
            at_y, at_x = y[b] - back * dt * vy, x[b] - back * dt * vx
            a, _ = nearest(y, x, 0, second, at_y, at_x, GATE**2 * max(var_y, var_x), -1)
            if a < 0:
                continue
            gain = log_density(motion, (y[a] - at_y) ** 2 / var_y + (x[a] - at_x) ** 2 / var_x, var_y * var_x, 2)
            gain += log_density(motion, off_y2 / spread_y + off_x2 / spread_x, spread_y * spread_x, 2)
            if gain - by_chance > best:
                best = gain - by_chance
                middles[c, 0], gains[c, 0], firsts[c], counts[c] = b, best, a, 1

    winners = assign(middles, gains, counts, third)
    for middle in range(second, third):
        last = winners[middle]
        if last >= 0 and rows[firsts[last]] >= 0:
            steps[count, 0], steps[count, 1] = rows[firsts[last]], rows[middle]
            steps[count + 1, 0], steps[count + 1, 1] = rows[middle], rows[last]
            rows[firsts[last]] = -1
            count += 2
    return steps[:count]
