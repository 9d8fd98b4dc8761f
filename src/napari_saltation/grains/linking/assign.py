"""Optimal assignment on a sparse graph, by Bertsekas's auction."""

from typing import NamedTuple

import numpy as np

from napari_saltation.core.compiled import inner

TOLERANCE = 0.01


class Auction(NamedTuple):
    """Bidder i may take one of options[i, :counts[i]] for the gain beside it, or nothing for a gain of 0."""

    options: np.ndarray
    gains: np.ndarray
    counts: np.ndarray
    owner: np.ndarray  # the bidder that gets each target, or -1
    price: np.ndarray


def empty_auction(size: int, options: int) -> Auction:
    """Room for this many bidders and targets."""
    counts, owner = np.empty((2, size), np.int64)
    return Auction(np.empty((size, options), np.int64), np.empty((size, options)), counts, owner, np.empty(size))


@inner
def assign(auction: Auction, bidders: int, targets: int) -> None:
    """Choose the owners so that the total gain is greatest.

    The total is within TOLERANCE a bidder of the best, and each bid raises a price by as much, so it always ends.
    """
    options, gains, counts, owner, price = auction
    for target in range(targets):
        owner[target], price[target] = -1, 0.0
    for newcomer in range(bidders):
        bidder = newcomer
        while bidder >= 0:
            choice, best, second = -1, 0.0, 0.0
            for index in range(counts[bidder]):
                profit = gains[bidder, index] - price[options[bidder, index]]
                if profit > best:
                    choice, best, second = options[bidder, index], profit, best
                elif profit > second:
                    second = profit
            if choice < 0:
                break
            price[choice] += best - second + TOLERANCE
            owner[choice], bidder = bidder, owner[choice]
