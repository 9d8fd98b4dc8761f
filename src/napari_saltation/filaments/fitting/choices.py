"""Choose between two sets of tracks for the same light."""

from dataclasses import replace

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from napari_saltation.filaments.fitting.cargo import Cargo
from napari_saltation.filaments.fitting.exchanges import track_cost
from napari_saltation.filaments.fitting.layout import Layout
from napari_saltation.filaments.fitting.motion import Motion

_CLEARLY_BETTER = 20.0  # Two fits of the same tracks differ by about this much in log-likelihood.


def keep_better(layout: Layout, old: list[Cargo], new: list[Cargo], motion: Motion, margin: float = 0.0) -> bool:
    """Put `old` back in the place of `new`, which are laid, unless these are likelier by the margin."""
    costs = [sum(track_cost(cargo, motion) for cargo in cargoes) for cargoes in (old, new)]
    if change_of_misfit(layout.residual, old, new) + costs[1] + margin < costs[0]:
        return True
    for cargo in new:
        layout.remove(cargo)
    for cargo in old:
        layout.add(cargo)
    return False


def keep_better_groups(layout: Layout, old: list[Cargo], new: list[Cargo], motion: Motion) -> bool:
    """The same for each group of tracks that differ and touch, since a fit may mend one place and spoil another.

    Returns whether any of the new ones stay.
    """
    both = old + new
    starts, stops = np.array([(cargo.start, cargo.stop) for cargo in both]).T
    pairs = np.argwhere(np.triu((starts[:, None] < stops) & (starts < stops[:, None]), 1)).tolist()
    links = [(i, j) for i, j in pairs if _is_twin(both[i], both[j])]
    twins = {k for link in links for k in link}
    links += [(i, j) for i, j in pairs if not twins & {i, j} and both[i].gaps_to(both[j]).min() < motion.sigma]
    graph = coo_array((np.ones(len(links)), tuple(np.array(links, int).reshape(-1, 2).T)), (len(both), len(both)))
    count, labels = connected_components(graph, directed=False)
    changed = False
    for label in range(count):
        members = np.flatnonzero(labels == label)
        before, after = ([both[k] for k in members if (k >= len(old)) == side] for side in (False, True))
        changed |= keep_better(layout, before, after, motion, _CLEARLY_BETTER)
    return changed


def _is_twin(a: Cargo, b: Cargo) -> bool:
    return (a.start, a.stop) == (b.start, b.stop) and bool(np.abs(a.ends - b.ends).max() < 2 * a.sigma)


def change_of_misfit(residual: np.ndarray, old: list[Cargo], new: list[Cargo]) -> float:
    """How much worse the light fits now that `new` lie in place of `old`. Only their own frames can differ."""
    start = min(cargo.start for cargo in old + new)
    after = residual[start : max(cargo.stop for cargo in old + new)]
    before = after.copy()
    for cargoes, sign in ((new, 1), (old, -1)):
        for cargo in cargoes:
            replace(cargo, start=cargo.start - start).shine(before, sign)
    changed = np.abs(after - before) > 0
    return float((np.log1p(np.square(after[changed]) / 8) - np.log1p(np.square(before[changed]) / 8)).sum())
