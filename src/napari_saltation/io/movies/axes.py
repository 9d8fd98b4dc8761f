"""Which axis of a stack is time, and which index to take of the others."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from napari_saltation.core.errors import InputError
from napari_saltation.io.movies.opening import Opening, typed_name

_CHOICES = {"C": "channel", "Z": "plane", "P": "position"}


class ChoiceNeeded(InputError):
    """The file holds several movies. `sizes` says how many there are of each choice still to make."""

    def __init__(self, path: Path, sizes: dict[str, int], titles: Sequence[str] = ()) -> None:
        """`titles` are the names that the file gives its positions."""
        self.path, self.sizes, self.titles = path, sizes, titles
        self.held = " and ".join(f"{size} {name}s" for name, size in sizes.items())
        if any(titles):
            self.held += f" ({', '.join(f'{n}: {title}' for n, title in enumerate(titles)):.400})"
        flags = " ".join(f"--{typed_name(name).replace('_', '-')} 0" for name in sizes)
        keywords = ", ".join(f"{name}=0" for name in sizes)
        projection = " The plane max is their maximum projection." * ("plane" in sizes)
        super().__init__(
            f"{path} has {self.held}. Choose, counting from 0, as in {flags} ({keywords} in Python).{projection}"
        )

    def __reduce__(self) -> tuple[type, tuple[Path, dict[str, int], Sequence[str]]]:
        return type(self), (self.path, self.sizes, self.titles)


class NotAMovie(InputError):
    """This part of a file has no frames in time, though its other parts may have."""


def choose(path: Path, sizes: dict[str, int], opening: Opening) -> dict[str, int]:
    """The index that the user chose for each of these axes, such as {"channel": 2}. A projection starts at plane 0."""
    chosen = {name: 0 if getattr(opening, name) == "max" else getattr(opening, name) for name in sizes}
    for name, index in chosen.items():
        if index is not None and index >= sizes[name]:
            raise InputError(f"{path} has no {name} {index}: it has {sizes[name]}, counted from 0.")
    if undecided := {name: size for name, size in sizes.items() if size > 1 and chosen[name] is None}:
        raise ChoiceNeeded(path, undecided)
    return {name: index or 0 for name, index in chosen.items()}


class Axes:
    """A stack as a row of stored images, and which of them are the frames of the chosen movie."""

    def __init__(self, path: Path, names: str, shape: tuple[int, ...], opening: Opening) -> None:
        kept = [(name, size) for name, size in zip(names, shape, strict=True) if size > 1 or name in "YX"]
        names, shape = "".join(name for name, _ in kept).replace("R", "P"), tuple(size for _, size in kept)
        if len(shape) > 3 and shape[-1] in (3, 4) and names.endswith("YX"):
            names = names[:-3] + "YXS"  # colour that was saved as if it were grey
        names = opening.axes or names
        unclear = InputError(
            f"The axes of {path} have sizes {shape}, and it is not clear what they are. Name them, as in "
            f"--axes T{'PZCYX'[-max(len(shape) - 1, 2) :]} (axes in Python): "
            "T is time, C channel, Z plane, P position, and S red, green and blue."
        )
        if len(names) != len(shape) or not (image := re.search("YXS$|S?YX$", names)):
            raise unclear
        outer, inner = names[: image.start()], image[0]
        self.stored_shape = shape[len(outer) :]
        self._samples_axis = inner.find("S")
        samples = self.stored_shape[self._samples_axis] if "S" in inner else 1
        self.frame_shape = tuple(self.stored_shape[inner.index(name)] for name in "YX")
        self.frame_shape += (3,) if samples in (3, 4) else ()

        if "T" not in outer and (candidates := re.sub("[CP]", "", outer) or outer) and len(candidates) == 1:
            outer = outer.replace(candidates, "T")  # ImageJ calls any plain stack Z, and tifffile C
        if set(outer) - {"T", *_CHOICES} or len(set(outer)) < len(outer) or (outer and "T" not in outer):
            raise unclear
        sizes = dict.fromkeys(_CHOICES.values(), 1)
        sizes |= {_CHOICES[name]: size for name, size in zip(outer, shape, strict=False) if name != "T"}
        by_sample = samples not in (1, 3, 4) and "C" not in outer
        chosen = choose(path, sizes | ({"channel": samples} if by_sample else {}), opening)
        self._samples = slice(3) if samples in (3, 4) else chosen["channel"] * by_sample
        self._outer = outer, shape[: len(outer)], chosen
        self.frames = shape[outer.index("T")] if outer else 1
        self.images_a_frame = sizes["channel"] * sizes["plane"]
        self.planes = [0]
        """How far behind a frame's first image each of those lies whose maximum it is."""
        if opening.plane == "max" and "Z" in outer:
            stride = math.prod(shape[outer.index("Z") + 1 : len(outer)])
            self.planes = [plane * stride for plane in range(sizes["plane"])]

    def images(self, frames: int) -> np.ndarray:
        """Where each of the first `frames` frames comes among the stored images."""
        names, shape, chosen = self._outer
        index = [np.arange(frames) if name == "T" else chosen[_CHOICES[name]] for name in names]
        return np.ravel_multi_index(tuple(index), shape) if names else np.zeros(1, int)  # type: ignore[return-value]

    def as_frame(self, stored: np.ndarray) -> np.ndarray:
        if self._samples_axis < 0:
            return stored
        return np.moveaxis(stored, self._samples_axis, -1)[..., self._samples]
