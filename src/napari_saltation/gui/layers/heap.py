"""Keep the libraries' million objects out of Python's garbage collections, each of which would take 0.3 s.

napari collects whenever a layer is removed, to free its OpenGL objects. Frozen objects are never collected, so all
are thawed before any layer goes but one that we have added since.
"""

import gc
import sys
from collections.abc import Iterable
from weakref import WeakSet

from napari.layers import Layer, Shapes, Tracks

_MANY_MODULES = 50  # Fewer add too little to a collection to matter.


class _Heap:
    def __init__(self) -> None:
        self.added_since: WeakSet[Layer] = WeakSet()
        self._modules_frozen = 0

    def freeze(self, open_layers: Iterable[Layer]) -> None:
        """Do it again after more imports, unless that would freeze a layer that comes and goes, as previews do."""
        passing = (layer in self.added_since and not isinstance(layer, Tracks | Shapes) for layer in open_layers)
        if len(sys.modules) > self._modules_frozen + _MANY_MODULES and not any(passing):
            gc.freeze()
            self._modules_frozen = len(sys.modules)
            self.added_since.clear()

    def before_removing(self, layer: Layer) -> None:
        if self._modules_frozen and layer not in self.added_since:
            gc.unfreeze()
            self._modules_frozen = 0
            self.added_since.clear()


heap = _Heap()
