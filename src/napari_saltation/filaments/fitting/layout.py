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

    def become(self, cargoes: list[Cargo]) -> None:
        """Hold these cargoes from now on. The profiles of the new ones are measured."""
        old, new = set(self.cargoes), set(cargoes)
        for cargo in [cargo for cargo in self.cargoes if cargo not in new]:
            self.remove(cargo)
        for cargo in cargoes:
            if cargo not in old:
                cargo.learn_profile(self.residual)
                self.add(cargo)

    def crowding(self, cargo: Cargo) -> np.ndarray:
        """In each frame, the share of it that other cargoes cover."""
        places = np.rint(cargo.ends[:, :1] + np.diff(cargo.ends) * np.linspace(0.05, 0.95, 5)).astype(int)
        others = self.cover[cargo.frames[:, None], places.clip(*self.view)] - (cargo in self.cargoes)
        return (others > 0).mean(axis=1)

    def is_clear(self, cargo: Cargo) -> np.ndarray:
        """In each frame, whether it is seen whole and alone."""
        return cargo.seen & (self.crowding(cargo) == 0) & cargo.is_whole(self.light)
