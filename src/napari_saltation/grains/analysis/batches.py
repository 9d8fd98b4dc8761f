"""Work through millions of points a batch at a time.

The temporary arrays of a batch stay in the processor's cache, which makes it several times quicker.
"""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import ArrayLike

BATCH_ROWS = 65_536


def batches(rows: int) -> list[slice]:
    """There is always one, though it may be empty."""
    return [slice(start, min(start + BATCH_ROWS, rows)) for start in range(0, max(rows, 1), BATCH_ROWS)]


def whole_flights(first: np.ndarray, stop: np.ndarray) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """Batches that cut no flight: the rows of each, and where its flights start and stop among them."""
    cuts = np.flatnonzero(np.diff(first // BATCH_ROWS)) + 1
    for firsts, stops in zip(np.split(first, cuts), np.split(stop, cuts), strict=True):
        start, end = (firsts[0], stops[-1]) if len(firsts) else (0, 0)
        yield slice(start, end), firsts - start, stops - start


def per_flight(
    first: np.ndarray, stop: np.ndarray, values_of: Callable[[slice, np.ndarray, np.ndarray], np.ndarray]
) -> np.ndarray:
    """A value for each flight, from `values_of` each batch of `whole_flights`."""
    return np.concatenate([values_of(*batch) for batch in whole_flights(first, stop)])


def in_batches(rows: int, values_of: Callable[[slice], np.ndarray]) -> np.ndarray:
    """The array whose rows are `values_of` each batch."""
    none = values_of(slice(0, 0))
    values = np.empty((rows, *none.shape[1:]), none.dtype)
    for batch in batches(rows):
        values[batch] = values_of(batch)
    return values


def sums_in_batches(rows: int, cells: int, terms_of: Callable[[slice], tuple[ArrayLike, ...]]) -> np.ndarray:
    """(terms, cells) of sums. `terms_of` a batch gives each row's cell, and then the terms that it adds there."""
    sums = np.zeros((len(terms_of(slice(0, 0))) - 1, cells))
    for batch in batches(rows):
        cell, *terms = map(np.asarray, terms_of(batch))
        least = cell.min(initial=cells)  # A batch touches few of the cells if they follow time.
        cell = np.subtract(cell, least, dtype=np.intp)
        for total, term in zip(sums, terms, strict=True):
            added = np.bincount(cell, term)
            total[least : least + len(added)] += added
    return sums
