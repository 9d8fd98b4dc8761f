"""One reader for every format whose library hands out a stack's images one at a time."""

import math
import re
import weakref
from bisect import bisect_left
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from threading import Lock
from typing import ClassVar

import numpy as np

from napari_saltation.core.calibration import Calibration
from napari_saltation.core.errors import InputError
from napari_saltation.io.movies.axes import Axes, ChoiceNeeded, NotAMovie, choose
from napari_saltation.io.movies.movie import check_frame_size, damaged
from napari_saltation.io.movies.opening import Opening
from napari_saltation.io.movies.timing import measured, timing_of

Place = tuple[int, ...]
"""An image's index along each of the axes that come before its own."""


@dataclass(frozen=True)
class Stack:
    """One series of a file, as its library describes it."""

    names: str
    """A letter for each axis, as `Axes` takes them. Q is an axis that the file does not name."""
    shape: tuple[int, ...]
    image: Callable[[Place], np.ndarray]
    calibration: Calibration = field(default_factory=Calibration)
    """With the interval that was asked for."""
    stamp: Callable[[Place], float] = lambda _: math.nan
    """When an image was taken, in seconds."""
    tick: float = 0.0
    """What the stamps were rounded to, in seconds."""
    was_taken: Callable[[Place], bool] = lambda _: True
    """A run that was stopped early has room for images that it never took."""
    is_lost: Callable[[Place], bool] = lambda _: False
    """For a library that would hand out a blank image in place of one that was cut off."""
    title: str = ""

    @property
    def has_time(self) -> bool:
        return any(name in "TQ" and size > 1 for name, size in zip(self.names, self.shape, strict=True))


class _OpenFile:
    """All the channels and planes of a file share this, or a deep stack would use up the system's file handles."""

    def __init__(self, path: Path, list_stacks: Callable[[Path, ExitStack], list[Stack]]) -> None:
        self.lock, handles = Lock(), ExitStack()
        weakref.finalize(self, handles.close)
        self.stacks = list_stacks(path, handles)


_open_files: weakref.WeakValueDictionary[tuple[Path, int, int], _OpenFile] = weakref.WeakValueDictionary()


class StackReader:
    """A format gives its `kind` and its `stacks`. Choosing, timing, projecting and damage are handled here."""

    kind: ClassVar[str]

    @staticmethod
    def stacks(path: Path, handles: ExitStack) -> list[Stack]:
        """Every series in the file. What must be closed afterwards goes on `handles`."""
        raise NotImplementedError

    def __init__(self, path: Path, opening: Opening) -> None:
        self.path = path
        key = path, (status := path.stat()).st_mtime_ns, status.st_size
        try:
            self._file = _open_files[key] = _open_files.get(key) or _OpenFile(path, self.stacks)
            with self._file.lock:
                self._open(opening)
        except (InputError, PermissionError):
            raise
        except Exception as error:  # a damaged header can make a library raise anything
            reason = re.split(r" b['\"]", str(error))[0].rstrip(".:")  # without the raw bytes that some quote
            raise InputError(
                f"{path} is damaged or cut short, or is not {self.kind}: {reason:.200}. Copy the recording again."
            ) from None

    @property
    def files(self) -> list[Path]:
        return [self.path]

    def _open(self, opening: Opening) -> None:
        stack, opening = self._choose_stack(opening)
        if not stack.has_time and not opening.axes:
            sizes = {name: size for name, size in zip(stack.names, stack.shape, strict=True) if size > 1}
            advice = f" If its planes are times, give --axes {''.join(sizes).replace('Z', 'T')} (axes in Python)."
            raise NotAMovie(f"{self.path} is not a time-lapse: its axes are {sizes}.{advice * ('Z' in sizes)}")
        self._stack, self._axes = stack, (axes := Axes(self.path, stack.names, stack.shape, opening))
        self.frame_shape, self.images_a_frame = axes.frame_shape, axes.images_a_frame
        check_frame_size(self.path, self.frame_shape)
        outer = max(n for n in range(len(stack.shape)) if math.prod(stack.shape[n:]) >= math.prod(axes.stored_shape))
        self._outer_shape = stack.shape[:outer]

        starts = axes.images(axes.frames)
        taken = np.array([stack.was_taken(self._place(start + axes.planes[-1])) for start in starts.tolist()])
        self._starts = starts[taken][: opening.first_frames].tolist()
        self.frames = len(self._starts)
        if not self.frames:
            raise NotAMovie(f"{self.path} has no frames of that channel, plane and position. Choose another.")
        self._check_the_end()
        self.dtype = self._frame(0).dtype.newbyteorder("=")

        stamps = np.array([stack.stamp(self._place(start)) for start in self._starts])
        tick, known = stack.tick, True
        if np.isnan(stamps).all() and not taken.all():  # time points that were skipped are still gaps
            asked = stack.calibration.frame_interval_s
            stamps, tick, known = np.flatnonzero(taken)[: self.frames] * (asked or 1.0), 0.0, bool(asked)
        interval, self.time_frames = timing_of(self.path, stamps, opening.evenly_spaced, tick=tick)
        self.calibration = measured(stack.calibration, interval if known else None)

    def _choose_stack(self, opening: Opening) -> tuple[Stack, Opening]:
        """Snapshots that were saved beside the one time-lapse are no reason to ask."""
        stacks = self._file.stacks
        if not stacks:
            raise InputError(f"{self.path} holds no stack of images.")
        if len(stacks) == 1:
            return stacks[0], opening
        if len(movies := [stack for stack in stacks if stack.has_time]) == 1 and opening.position is None:
            return movies[0], opening
        try:
            chosen = choose(self.path, {"position": len(stacks)}, opening)["position"]
        except ChoiceNeeded as needed:
            raise ChoiceNeeded(self.path, needed.sizes, [stack.title for stack in stacks]) from None
        return stacks[chosen], Opening.of(opening, position=None)

    def _check_the_end(self) -> None:
        """A file loses its end first, so the first frame that is lost can be found by halving."""

        def fault(frame: int) -> object:
            place = self._place(self._starts[frame] + self._axes.planes[-1])
            try:
                self._stack.image(place)
                return "the file ends there" if self._stack.is_lost(place) else None
            except Exception as error:
                return error

        if reason := fault(self.frames - 1):
            first = bisect_left(range(self.frames), True, key=lambda frame: bool(fault(frame)))
            raise damaged(self.path, first, reason)

    def _place(self, image: int) -> Place:
        return tuple(map(int, np.unravel_index(image, self._outer_shape))) if self._outer_shape else ()

    def _frame(self, frame: int) -> np.ndarray:
        try:
            images = (self._stack.image(self._place(self._starts[frame] + plane)) for plane in self._axes.planes)
            return reduce(np.fmax, (self._axes.as_frame(image.reshape(self._axes.stored_shape)) for image in images))
        except Exception as error:  # each codec has errors of its own
            raise damaged(self.path, frame, error) from None

    def read(self, frames: list[int], out: np.ndarray) -> None:
        with self._file.lock:
            for frame, target in zip(frames, out, strict=True):
                target[...] = self._frame(frame)
