"""Optimal assignment on a sparse graph, by Bertsekas's auction."""

import numpy as np

from napari_saltation.compiled import compiled

TOLERANCE = 0.01


@compiled
def assign(options: np.ndarray, gains: np.ndarray, counts: np.ndarray, targets: int) -> np.ndarray:
    """The bidder that gets each target, or -1, so that the total gain is greatest.

    Bidder i may take one of options[i, :counts[i]], or nothing for a gain of 0. The total is within
    TOLERANCE a bidder of the best, and each bid raises a price by as much, so the auction always ends.
    """
    owner, price = np.full(targets, -1), np.zeros(targets)
    for newcomer in range(len(counts)):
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
    return owner
