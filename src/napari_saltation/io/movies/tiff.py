"""The frames of a TIFF stack."""

import logging
import math
import weakref
from contextlib import ExitStack, suppress
from io import RawIOBase
from pathlib import Path
from threading import RLock
from typing import Any
from xml.etree.ElementTree import Element, ParseError

import numpy as np
from tifffile import TiffFile, TiffPage

from napari_saltation.core.calibration import Calibration
from napari_saltation.core.errors import InputError
from napari_saltation.io.movies import metamorph, micromanager
from napari_saltation.io.movies.axes import Axes, choose
from napari_saltation.io.movies.movie import check_frame_size, damaged
from napari_saltation.io.movies.opening import Opening
from napari_saltation.io.movies.tiff_metadata import declared_layout, ome_pixels, ome_stamps, tiff_calibration
from napari_saltation.io.movies.timing import measured, timing_of

_MILLISECOND_S = 1e-3  # microscopes often round their time stamps to this

# tifffile logs the damage that it finds, and carries on. We raise an error for it instead.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


class TiffReader:
    """Pixels are read, never memory-mapped: mapped pages count as memory, and a lost disk would crash us."""

    def __init__(self, path: Path, opening: Opening) -> None:
        self.path, self.files = path, [path]
        self._offset: int | None = None  # of the pixels, if they are all in one uncompressed piece
        self._lock = RLock()
        self._handles = ExitStack()
        weakref.finalize(self, self._handles.close)
        try:
            self._open(opening)
        except (InputError, OSError):
            raise
        except Exception as error:  # a damaged header can make tifffile raise anything
            raise InputError(f"{path} is not a TIFF file, or is damaged at frame 0: {error}.") from None

    def _open(self, opening: Opening) -> None:
        tiff = self._handles.enter_context(TiffFile(self.path))
        run = micromanager.Run(tiff, self._handles) if micromanager.is_run(tiff) else None
        ome = []
        with suppress(*[ParseError] if run else []):  # a run writes its description last, if it gets that far
            ome = ome_pixels(tiff)
        series = 0
        if run:
            self._use(run, tiff.pages.first)
            self.files = run.files
            names, shape = run.names + self._first.axes, run.shape + self._first.shape
        elif (layout := declared_layout(tiff, ome)) and (layout := self._follow_pages(tiff, *layout)):
            names, shape = layout
        else:
            choices = [series for series in tiff.series if not series.keyframe.is_reduced] or tiff.series
            if len(choices) > 1:
                series = choose(self.path, {"position": len(choices)}, opening)["position"]
                opening = Opening.of(opening, position=None)
            names, shape = self._follow_series(choices[series])
        self._axes = Axes(self.path, names, shape, opening)
        self.frame_shape, self.dtype = self._axes.frame_shape, np.dtype(self._first.dtype)
        self.images_a_frame, deepest = self._axes.images_a_frame, self._axes.planes[-1]
        check_frame_size(self.path, self._axes.frame_shape)
        self._swapped = not self.dtype.newbyteorder(tiff.byteorder).isnative
        self._pages_an_image, rest = divmod(math.prod(self._axes.stored_shape), self._first.size)
        if rest:
            raise InputError(f"{self.path} stores several frames in one page. Save it with a page to a frame.")
        if run:
            planned = self._axes.images(self._axes.frames).tolist()
            whole = (start for start in planned if all(run.was_taken(start + plane) for plane in self._axes.planes))
            self._starts = np.fromiter(whole, int)
            self._starts = self._starts[: opening.first_frames]
            missing = np.array([run.is_cut_off(start + deepest) for start in self._starts.tolist()])
            if not len(self._starts):
                raise InputError(f"{self.path} has no frames of that channel, plane and position. Choose another.")
        else:
            # A damaged header can claim any number of frames.
            frames = min(self._axes.frames, opening.first_frames or self._axes.frames, self._present + 1)
            self._starts = self._axes.images(frames) * self._pages_an_image
            missing = self._starts + (deepest + 1) * self._pages_an_image > self._present
            if tiff.is_ndtiff:  # its index is another file, and lists images that this one may have lost
                last = (self._pages[start + deepest] for start in self._starts.tolist())
                missing |= [page is None or not _fits(page) for page in last]
        if missing.any():
            raise damaged(self.path, int(missing.argmax()), "the file ends there")
        self.frames = len(self._starts)

        places = self._places(names, shape)
        if run:
            places = {name: run.numbers[name][index] for name, index in places.items()}
            series = int(places["P"][0]) if len(ome) > places["P"][0] else 0
        self._time(tiff, ome[min(series, len(ome) - 1)] if ome else None, places, opening)

    def _places(self, names: str, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
        """Each frame's index along the file's own axes, whatever the user calls them."""
        outer = next(n for n in range(len(shape), -1, -1) if math.prod(shape[n:]) >= self._first.size)
        indices = np.unravel_index(self._starts, shape[:outer]) if outer else ()
        return dict.fromkeys("TZC", 0 * self._starts) | dict(zip(names, indices, strict=False))

    def _time(self, tiff: TiffFile, ome: Element | None, places: dict[str, np.ndarray], opening: Opening) -> None:
        """The times that were recorded win over the interval that was asked for."""
        asked = tiff_calibration(tiff, ome)
        stamps = np.full(self.frames, np.nan)
        if ome is not None:
            stamps = ome_stamps(ome, list(zip(*(places[name].tolist() for name in "TZC"), strict=True)))
        if tiff.is_micromanager and (np.isnan(stamps).any() or not stamps.any()):
            elapsed = self._elapsed_s()
            stamps = stamps if np.isnan(elapsed).all() else elapsed
        if tiff.is_stk:
            stamps = metamorph.stk_stamps(tiff)[self._starts]
        elif tiff.is_metaseries:
            stamps = np.array([metamorph.metaseries_stamp(self._pages[start]) for start in self._starts.tolist()])
            stamps = (stamps - stamps[0]).round(3)
        rounded = np.allclose(stamps / _MILLISECOND_S, np.round(stamps / _MILLISECOND_S), rtol=0)
        interval, self.time_frames = timing_of(self.path, stamps, opening.evenly_spaced, tick=_MILLISECOND_S * rounded)
        self.calibration = measured(asked, interval)
        if not interval and isinstance(self._pages, micromanager.Run):  # it may still have skipped time points
            skipped, self.time_frames = timing_of(self.path, places["T"].astype(float), opening.evenly_spaced)
            if skipped and asked.frame_interval_s:
                self.calibration = Calibration.of(asked, frame_interval_s=skipped * asked.frame_interval_s)

    def _elapsed_s(self) -> np.ndarray:
        """Micro-Manager's own time for each frame."""
        stamps = np.full(self.frames, np.nan)
        tagged: dict[Any, dict[int, Any]] = {}
        for frame, start in enumerate(self._starts.tolist()):
            with suppress(Exception):  # a damaged page is named when it is read
                page = self._pages[start]
                if page.is_virtual:  # NDTiff's index says where the pixels are, but not the tags
                    if page.parent not in tagged:
                        tagged[page.parent] = {other.dataoffsets[0]: other.index for other in page.parent.pages}
                    page = page.parent.pages[tagged[page.parent][page.dataoffsets[0]]]
                stamps[frame] = micromanager.elapsed_s(page.aspage())
        return stamps

    def _follow_pages(self, tiff: TiffFile, names: str, shape: tuple[int, ...]) -> Any:
        """Find the pages of a plain stack, and return its true layout, or None if it is not one after all."""
        pages, first = tiff.pages, tiff.pages.first
        check_frame_size(self.path, (first.imagelength, first.imagewidth, first.samplesperpixel))
        self._use(pages, first)
        declared = math.prod(shape) // first.size
        # Past 4 GB ImageJ lists only its first page, and a file cut short can lose the list of the others.
        count = 1 if tiff.is_imagej and declared > 1 and self._in_one_piece(1) else len(pages)
        if count > 1 and any(_is_whole(pages, n) and is_thumbnail(tiff, n) for n in (1, count - 1)):
            return None
        if count > declared > 1 and pages.get(declared).shape != first.shape:
            return None
        if count <= declared and self._in_one_piece(count - 1):
            self._offset = first.dataoffsets[0]
            self._present = (tiff.filehandle.size - self._offset) // first.nbytes
            if count < declared:
                return names, shape
            if declared == 1 and _breaks_off(tiff):
                count = self._present
            self._present = min(self._present, count)
        else:
            self._present = count - (not _is_whole(pages, count - 1))
        count += _breaks_off(tiff)
        if count <= declared:
            return names, shape
        # It was written a page, or a few, at a time, and describes only the first lot.
        if declared == 1:
            return "T" + names, (count, *shape)
        if names[0] == "T" or (names[0] == "Q" and shape[0] > 4):
            return names, (math.ceil(count * shape[0] / declared), *shape[1:])
        return "T" + names, (math.ceil(count / declared), *shape)

    def _follow_series(self, series: Any) -> tuple[str, tuple[int, ...]]:
        self._use(series, series.keyframe)
        self._present = series.size // self._first.size
        if series.is_truncated and series.dataoffset:  # one page stands for all, as in MetaMorph's files
            self._offset = series.dataoffset
            self._present = (series.parent.filehandle.size - series.dataoffset) // self._first.nbytes
        else:
            for handle in {page.parent.filehandle for page in series if page is not None}:
                if handle.closed:  # another file of the same recording
                    handle.open()
                    self._handles.callback(handle.close)
                    self.files.append(Path(handle.path))
        return series.axes, series.shape

    def _use(self, pages: Any, first: TiffPage) -> None:
        self._pages, self._first = pages, first
        self._offset = None
        self._page_offsets: dict[int, int] = {}
        if hasattr(pages, "useframes"):
            pages.useframes = first.is_final  # these are quicker to read, and all that plain pixels need

    def _in_one_piece(self, page: int) -> bool:
        """Whether plain pixels run on unbroken from the first page to this one, if it is listed."""
        if not self._first.is_final:
            return False
        try:
            return self._pages[page].dataoffsets[0] == self._first.dataoffsets[0] + page * self._first.nbytes
        except (IndexError, ValueError, RuntimeError):
            return not self._first.parent.pages.is_multipage

    def read(self, frames: list[int], out: np.ndarray) -> None:
        same = self._axes.stored_shape == self.frame_shape and len(self._axes.planes) == 1
        stored = out if same else np.empty(self._axes.stored_shape, self.dtype)
        frame = frames[0] if frames else 0
        try:
            with self.path.open("rb", buffering=0) as file:  # our own, so that threads need not take turns
                for frame, target in zip(frames, out, strict=True):
                    pages = (target if same else stored).reshape(self._pages_an_image, *self._first.shape)
                    for plane in self._axes.planes:
                        for page, pixels in enumerate(pages, int(self._starts[frame]) + plane * len(pages)):
                            self._read_page(file, page, pixels)
                        if plane:
                            np.fmax(target, self._axes.as_frame(stored), out=target)
                        elif not same:
                            target[...] = self._axes.as_frame(stored)
        except Exception as error:  # each codec has errors of its own
            raise damaged(self.path, frame, error) from None

    def _read_page(self, file: RawIOBase, index: int, out: np.ndarray) -> None:
        offset = self._page_offsets.get(index) if self._offset is None else self._offset + index * out.nbytes
        if offset is None:
            with self._lock:
                page = self._pages[index]
            if page is None:
                raise ValueError("its page, or the file that holds it, is missing")
            if not (self._first.is_final and len(self.files) == 1 and _is_plain(page, out.nbytes)):
                return decode_page(self._in_full(page), out, self._lock)
            offset = self._page_offsets[index] = page.dataoffsets[0]
        file.seek(offset)
        if file.readinto(out.data.cast("B")) != out.nbytes:
            raise ValueError("the file ends there")
        if self._swapped:
            out.byteswap(inplace=True)
        return None

    def _in_full(self, page: Any) -> Any:
        """With its own tags in place of the first page's, to see whether they differ."""
        with self._lock:
            return page if page.is_virtual else page.aspage()


def decode_page(page: Any, out: np.ndarray, lock: Any = None) -> None:
    """Decode into `out`, after checking what a damaged page could lie about."""
    if page.shape != out.shape or page.dtype != out.dtype:
        raise ValueError(f"it is {page.shape} {page.dtype}, and the first is {out.shape} {out.dtype}")
    if not _fits(page):
        raise ValueError("its pixels are missing")
    out[...] = page.asarray(lock=lock, maxworkers=1)


def is_thumbnail(tiff: TiffFile, index: int) -> bool:
    return getattr(tiff.pages.get(index), "is_reduced", False)


def _fits(page: Any) -> bool:
    pieces = list(zip(page.dataoffsets, page.databytecounts, strict=True))
    size = page.parent.filehandle.size
    return len(pieces) >= math.prod(page.chunked) and all(0 < at < at + n <= size for at, n in pieces)


def _is_plain(page: Any, nbytes: int) -> bool:
    span = page.dataoffsets[-1] + page.databytecounts[-1] - page.dataoffsets[0]
    return span == sum(page.databytecounts) == nbytes and page.dataoffsets[0] > 0


def _is_whole(pages: Any, index: int) -> bool:
    try:
        return _fits(pages.get(index))
    except Exception:
        return False


def _breaks_off(tiff: TiffFile) -> bool:
    """Whether the last page that could be found points on to another."""
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    return tiff.filehandle.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize)
