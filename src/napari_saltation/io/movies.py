"""Open a recording without reading its frames."""

from functools import partial
from pathlib import Path
from typing import Any

from napari_saltation.errors import InputError
from napari_saltation.io.calibration import calibration_of
from napari_saltation.io.files import PathLike
from napari_saltation.io.lazy import Movie, Source
from napari_saltation.io.opening import Opening

TIFF_SUFFIXES = (".tif", ".tiff", ".btf", ".tf8", ".stk")
VIDEO_SUFFIXES = (".cine", ".avi", ".mp4", ".mov", ".m4v", ".mkv")


def open_movie(path: PathLike, *, fps: float | None = None, pixel_size: Any = None, **choices: Any) -> Movie:
    """A TIFF stack, a folder of frames or a video, as a lazy (T, Y, X) or (T, Y, X, 3) array.

    `fps` and `pixel_size` (metres: one number, or height and width) override the file's calibration.
    A TIFF with extra axes needs a `channel`, `plane` or `position`, counted from 0, and `axes` names its
    axes if it does not. `first_frames` rescues the start of a file that was cut short. `evenly_spaced`
    sets aside its time stamps. With uneven stamps, `fps` is the fastest rate that the movie keeps up.
    """
    whole_path = Path(path).expanduser().absolute()
    try:
        source = _source(whole_path, Opening.of(**choices))
    except OSError as error:
        raise InputError(f"Cannot open {path}: {error.strerror or error}.") from None
    reopen = partial(open_movie, whole_path, fps=fps, pixel_size=pixel_size, **choices)
    return Movie(whole_path, source, calibration_of(source.calibration, fps, pixel_size), reopen)


def _source(path: Path, opening: Opening) -> Source:
    # Each kind has its own libraries, which take a while to import.
    path.stat()
    if path.is_file() and path.suffix.lower() in TIFF_SUFFIXES:
        from napari_saltation.io.tiffs import TiffSource

        return TiffSource(path, opening)
    if opening.channel or opening.plane or opening.position or opening.axes:
        raise InputError(f"{path} has no channels, planes or positions to choose from: only a TIFF stack has.")
    if path.is_dir():
        from napari_saltation.io.folders import FolderSource

        return FolderSource(path, opening)
    if path.is_file() and path.suffix.lower() == ".cine":
        from napari_saltation.io.cine import CineSource

        return CineSource(path, opening)
    if path.is_file() and path.suffix.lower() in VIDEO_SUFFIXES:
        from napari_saltation.io.videos import VideoSource

        return VideoSource(path, opening)
    raise InputError(
        f"{path} is not a movie. Give a folder of frames, or a file that ends in "
        f"{', '.join(TIFF_SUFFIXES + VIDEO_SUFFIXES)}."
    )
