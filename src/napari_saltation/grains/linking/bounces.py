"""Cut tracks where a flight ends on the bed, but the grain bounces or rolls on too gently for the filter to notice."""

import numpy as np

from napari_saltation.core.compiled import compiled

# These are in grain sizes.
LEAST_FALL = 1.0  # A grain that rolls over its neighbours never drops further than its own height.
NEAR_BED = 1.5
LEAST_TURN = 0.4  # The light of a tumbling grain strays less far than this from side to side.
# A falling grain only speeds up, so one that slows to this share of its mean speed since the top has landed.
LANDED_SPEED_SHARE = 0.4


def bounces_of(
    first: np.ndarray, stop: np.ndarray, time: np.ndarray, level: np.ndarray, height: np.ndarray, grain_size: float
) -> np.ndarray:
    """Mark the rows at which a new flight begins. Rows `first` to `stop` are a track.

    `level` is the height over the mean bed, along which grains fall, and `height` is that over the local surface.
    """
    begins = np.zeros(len(time), bool)
    _mark(first, stop, time, level / grain_size, height < NEAR_BED * grain_size, begins)
    return begins


@compiled
def _mark(
    first: np.ndarray, stop: np.ndarray, time: np.ndarray, level: np.ndarray, near_bed: np.ndarray, begins: np.ndarray
) -> None:
    for track in range(len(first)):
        # Backward in time, a lift-off looks like a landing.
        for step in (1, -1):
            top = knee = first[track] if step == 1 else stop[track] - 1
            speed = 0.0
            for row in range(top + step, stop[track] if step == 1 else first[track] - 1, step):
                lag = level[row] - level[knee] + LANDED_SPEED_SHARE * speed * abs(time[row] - time[knee])
                if step == -1 and begins[row + 1]:
                    top, knee, speed = row, row, 0.0
                elif lag < 0 and level[row] < level[top]:
                    knee, speed = row, (level[top] - level[row]) / abs(time[row] - time[top])
                elif lag > LEAST_TURN and near_bed[knee] and level[top] - level[knee] > LEAST_FALL:
                    begins[knee + (step == 1)] = True
                    top, knee, speed = row, row, 0.0
                elif level[row] >= level[top]:
                    top, knee, speed = row, row, 0.0
