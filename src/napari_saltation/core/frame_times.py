"""When each frame of a table was filmed, where frames were dropped or repeated, or the rate changed."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from napari_saltation.core.errors import InputError

TIME = "time_frames"
"""The column that holds a row's time in frame intervals. A table from an evenly spaced movie does not have it."""


@dataclass(frozen=True, eq=False)
class FrameTimes:
    """Frame `frames[i]` was filmed at `times[i]`, in frame intervals. With neither, a frame's time is its number."""

    frames: np.ndarray
    times: np.ndarray

    @classmethod
    def of_table(cls, table: pd.DataFrame) -> Self:
        """From the table's own column. Rows in which it is empty, such as points added by hand, are passed over."""
        if TIME not in table:
            return cls(np.empty(0, np.int64), np.empty(0))
        known = pd.to_numeric(table[TIME], errors="coerce").groupby(table["frame"]).agg(["min", "max"]).dropna()
        times = known["min"].to_numpy(float)
        faulty = (known["max"].to_numpy(float) - times > 0.01) | (np.diff(times, prepend=-np.inf) < 0)
        if faulty.any():
            raise InputError(
                f"The {TIME} column does not give frame {known.index[faulty][0]} one time, later than those before it. "
                "Keep different movies in different tables, or delete the column if the frames are evenly spaced."
            )
        return cls(known.index.to_numpy(np.int64), times)

    @classmethod
    def with_repeats(cls, frames: np.ndarray, times: np.ndarray, repeated: np.ndarray, *, fill_gaps: bool) -> Self:
        """Give each repeated frame the time of the frame that it copies.

        If the repeats `fill_gaps` left by dropped frames, the other frames keep their times. If not, they were added
        to change the rate of playback, and the frames after them move up.
        """
        if not fill_gaps:
            times = times - np.cumsum(np.diff(times, prepend=times[0]) * repeated)
        return cls(frames, np.maximum.accumulate(np.where(repeated, -np.inf, times)))

    @property
    def is_even(self) -> bool:
        return not len(self.frames)

    @property
    def repeats(self) -> np.ndarray:
        """The frames that only copy the one before."""
        return self.frames[1:][np.diff(self.times) == 0]

    def at(self, frames: ArrayLike) -> np.ndarray:
        """The times of these frames. Those between known frames are spaced evenly."""
        frames = np.asarray(frames, float)
        return frames if self.is_even else frames + np.interp(frames, self.frames, self.times - self.frames)

    def exposures_before(self, frames: ArrayLike) -> np.ndarray:
        """The numbers that these frames would have if the repeats were taken out."""
        return np.asarray(frames) - np.searchsorted(self.repeats, frames)

    def stamp(self, table: pd.DataFrame) -> None:
        """Write the times into the table, unless they are even."""
        if not self.is_even:
            table[TIME] = self.at(table["frame"])
