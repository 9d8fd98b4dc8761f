"""The cargoes that lie on a kymograph, and the light that they leave unexplained."""

import numpy as np

from napari_saltation.filaments.fitting.cargo import Cargo


class Layout:
    """`residual` is the `light` less that of every cargo that is laid. `view` is the first and the last place."""

    def __init__(self, light: np.ndarray) -> None:
        self.light, self.residual = light, light.copy()
        self.view = 0, light.shape[1] - 1
        self.cargoes: list[Cargo] = []
        self.cover = np.zeros(light.shape, np.int16)
        self.has_folds = False

    def lay(self, cargo: Cargo, sign: int = 1) -> None:
        cargo.shine(self.residual, -sign)
        cargo.cover(self.cover, sign)

    def lift(self, cargo: Cargo) -> None:
        """Give its light back, so that it can be fitted again."""
        self.lay(cargo, -1)

    def add(self, cargo: Cargo) -> None:
        self.cargoes.append(cargo)
        self.lay(cargo)

    def remove(self, cargo: Cargo) -> None:
        self.lift(cargo)
        self.cargoes.remove(cargo)

    def measure(self, cargo: Cargo) -> None:
        """Learn the shape of one that is not laid. Where none fold, what looks like a fold is an overlap."""
        cargo.learn_profile(self.residual)
        cargo.folds_at = cargo.folding_end(self.residual) if self.has_folds else 0

    def become(self, cargoes: list[Cargo]) -> None:
        """Hold these cargoes from now on. The profiles of the new ones are measured."""
        old, new = set(self.cargoes), set(cargoes)
        for cargo in [cargo for cargo in self.cargoes if cargo not in new]:
            self.remove(cargo)
        for cargo in cargoes:
            if cargo not in old:
                self.measure(cargo)
                self.add(cargo)

    def crowding(self, cargo: Cargo) -> np.ndarray:
        """In each frame, the share of it that other cargoes cover."""
        places = np.rint(cargo.ends[:, :1] + np.diff(cargo.ends) * np.linspace(0.05, 0.95, 5)).astype(int)
        others = self.cover[cargo.frames[:, None], places.clip(*self.view)] - (cargo in self.cargoes)
        return (others > 0).mean(axis=1)

    def misfit(self, cargo: Cargo) -> np.ndarray:
        """In each frame, the mean square of the light that is left unexplained on and beside it."""
        places = np.rint(
            cargo.ends[:, :1] - 3 * cargo.sigma + (np.diff(cargo.ends) + 6 * cargo.sigma) * np.linspace(0, 1, 15)
        )
        left = self.residual[cargo.frames[:, None], places.astype(int).clip(0, self.light.shape[1] - 1)]
        return np.square(np.nan_to_num(left)).mean(axis=1)

    def sudden_ends(self, cargo: Cargo) -> list[int]:
        """Its first and its last frame, if it comes or goes there in plain view."""
        whole, last = cargo.is_whole(self.light), len(self.light) - 1
        return [t for t, row in ((cargo.start, 0), (cargo.stop - 1, -1)) if whole[row] and 0 < t < last]

    def is_clear(self, cargo: Cargo) -> np.ndarray:
        """In each frame, whether it is seen whole and alone."""
        return cargo.seen & (self.crowding(cargo) == 0) & cargo.is_whole(self.light)
