"""The formats that hold movies, and opening any of them without reading its frames."""

from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

from napari_saltation.core.calibration import calibration_of
from napari_saltation.core.errors import InputError
from napari_saltation.io.files import PathLike
from napari_saltation.io.movies.movie import Movie, MovieReader
from napari_saltation.io.movies.opening import Opening


class Format(NamedTuple):
    """One kind of movie file."""

    reader: str
    """The "module:class" of its MovieReader in this package. It is slow to import, so that waits for such a file."""
    suffixes: tuple[str, ...]
    has_axes: bool = False
    """Whether a file may hold several channels, planes or positions. Its reader then chooses through `axes`."""


FOLDER = Format("folder:FolderReader", ())
FORMATS = (
    Format("tiff:TiffReader", (".tif", ".tiff", ".btf", ".tf8", ".stk"), has_axes=True),
    Format("cine:CineReader", (".cine",)),
    Format("video:VideoReader", (".avi", ".mp4", ".mov", ".m4v", ".mkv")),
)
SUFFIXES = tuple(suffix for kind in FORMATS for suffix in kind.suffixes)


def open_movie(
    path: PathLike,
    *,
    fps: float | None = None,
    pixel_size: Any = None,
    frame_interval: float | None = None,
    **choices: Any,
) -> Movie:
    """Open a TIFF stack, a folder of frames or a video, without reading its frames.

    Parameters
    ----------
    path : str or Path
    fps : float, optional
        Frames a second, as filmed. With uneven time stamps, it is the fastest rate that the movie keeps up. This and
        the next two override the file's calibration.
    pixel_size : float or (float, float), optional
        In metres, as one number or as (height, width).
    frame_interval : float, optional
        Seconds from one frame to the next, in place of `fps`.
    **choices
        A file with extra axes needs a `channel`, `plane` or `position`, counted from 0, and `axes` names its axes if it
        does not. `first_frames` rescues the start of a file that was cut short. `evenly_spaced` sets its time stamps
        aside.

    Returns
    -------
    Movie

    Examples
    --------
    >>> import tifffile
    >>> _ = tifffile.imwrite("run.tif", np.zeros((10, 32, 48), "uint8"))
    >>> ns.open_movie("run.tif", fps=3000).shape
    (10, 32, 48)
    """
    whole_path = Path(path).expanduser().absolute()
    try:
        reader = _reader(whole_path, Opening.of(**choices))
    except OSError as error:
        raise InputError(f"Cannot open {path}: {error.strerror or error}.") from None
    reopen = partial(open_movie, whole_path, fps=fps, pixel_size=pixel_size, frame_interval=frame_interval, **choices)
    return Movie(whole_path, reader, calibration_of(reader.calibration, fps, pixel_size, frame_interval), reopen)


def _reader(path: Path, opening: Opening) -> MovieReader:
    path.stat()
    by_suffix = (kind for kind in FORMATS if path.is_file() and path.suffix.lower() in kind.suffixes)
    if (kind := FOLDER if path.is_dir() else next(by_suffix, None)) is None:
        raise InputError(
            f"{path} is not a movie. Give a folder of frames, or a file that ends in {', '.join(SUFFIXES)}."
        )
    if not kind.has_axes and (opening.channel or opening.plane or opening.position or opening.axes):
        raise InputError(f"{path} has no channels, planes or positions to choose from.")
    return resolve_name(f"{__package__}.{kind.reader}")(path, opening)
