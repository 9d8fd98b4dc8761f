"""Show a table that is too long for napari a few frames at a time, and keep the edits to each page."""

import numpy as np
import pandas as pd

MOST_ROWS_SHOWN = 50_000
"""napari scans every row at each step of the slider, so a longer table is paged."""
PAGE_ROWS = 2000


class Pages:
    """The table is never copied or changed: an edited page hides its rows and stands in for them."""

    def __init__(self, table: pd.DataFrame, margin: int, shown: np.ndarray) -> None:
        """`margin` is how many frames before the current one must be on the page, for tracks' tails.

        Rows that are not `shown` are on no page.
        """
        self._table = table
        frames = table["frame"].to_numpy()
        self._order = np.flatnonzero(shown)[np.argsort(frames[shown], kind="stable")]
        self._frames = frames[self._order]
        self._margin = margin
        self._replaced = np.zeros(len(table), bool)
        self._edits = table.iloc[:0]
        self._page_rows = self._order[:0]
        self._page_edits = np.zeros(0, bool)
        self._span = (0.0, -1.0)

    def covers(self, frame: int) -> bool:
        return self._span[0] <= frame <= self._span[1]

    def open_page(self, frame: int) -> pd.DataFrame:
        """The rows around this frame. The first and last come too, or the slider would shrink to the page."""
        frames, last = self._frames, len(self._frames) - 1
        middle = np.searchsorted(frames, frame)
        low = min(frames[max(middle - PAGE_ROWS // 2, 0)], frame)
        high = max(frames[min(middle + PAGE_ROWS // 2, last)], frame)
        self._span = low, high
        start, stop = np.searchsorted(frames, low - self._margin), np.searchsorted(frames, high, "right")
        rows = self._order[np.unique(np.r_[0, start:stop, last])]
        self._page_rows = rows[~self._replaced[rows]]
        edited = self._edits["frame"]
        self._page_edits = edited.between(low - self._margin, high).to_numpy(copy=True)
        if len(edited):
            self._page_edits[[edited.argmin(), edited.argmax()]] = True
        return _joined(self._table.iloc[self._page_rows], self._edits[self._page_edits])

    def save_page(self, page: pd.DataFrame) -> None:
        """Keep this edited page in place of the rows that it was opened with. It stays open."""
        self._replaced[self._page_rows] = True
        self._page_rows = self._page_rows[:0]
        others = self._edits[~self._page_edits]
        self._edits = _joined(others, page)
        self._page_edits = np.arange(len(self._edits)) >= len(others)

    def whole(self) -> pd.DataFrame:
        if not self._replaced.any() and self._edits.empty:
            return self._table.copy(deep=False)
        return merged(self._table[~self._replaced], self._edits)


def merged(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    """Two parts of a table as one, in order of track and frame."""
    joined = _joined(first, second)
    return joined.sort_values(
        [name for name in ("track_id", "frame") if name in joined], kind="stable", ignore_index=True
    )


def _joined(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    filled = [part for part in (first, second) if len(part)]
    return pd.concat(filled or [first], ignore_index=True)
