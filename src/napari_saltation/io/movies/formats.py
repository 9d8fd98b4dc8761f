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
TIFF = Format("tiff:TiffReader", (".tif", ".tiff", ".btf", ".tf8", ".stk"), has_axes=True)
ZARR = Format("ome_zarr:ZarrReader", (".zarr",), has_axes=True)
FORMATS = (
    TIFF,
    Format("nikon:Nd2Reader", (".nd2",), has_axes=True),
    Format("zeiss:CziReader", (".czi",), has_axes=True),
    Format("leica:LifReader", (".lif",), has_axes=True),
    ZARR,
    Format("hdf5:Hdf5Reader", (".h5", ".hdf5", ".hdf"), has_axes=True),
    Format("cine:CineReader", (".cine",)),
    Format("photron:PhotronReader", (".cihx", ".cih", ".mraw")),
    Format("streampix:SeqReader", (".seq",)),
    Format("video:VideoReader", (".avi", ".mp4", ".mov", ".m4v", ".mkv")),
)
SUFFIXES = tuple(suffix for kind in FORMATS for suffix in kind.suffixes)
_ZARR_MARKS = ("zarr.json", ".zgroup", ".zarray")


def open_movie(
    path: PathLike,
    *,
    fps: float | None = None,
    pixel_size: Any = None,
    frame_interval: float | None = None,
    **choices: Any,
) -> Movie:
    """Open a microscope's or a camera's file, a video or a folder of frames, without reading its frames.

    Parameters
    ----------
    path : str or Path
        TIFF, ND2, CZI, LIF, OME-Zarr, HDF5, Phantom, Photron, StreamPix, a video, or a folder of pictures.
    fps : float, optional
        Frames a second, as filmed. With uneven time stamps, it is the fastest rate that the movie keeps up. This and
        the next two override the file's calibration.
    pixel_size : float or (float, float), optional
        In metres, as one number or as (height, width).
    frame_interval : float, optional
        Seconds from one frame to the next, in place of `fps`.
    **choices
        A file with extra axes needs a `channel`, `plane` or `position`, counted from 0, and `axes` names its axes if it
        does not. `plane="max"` is the maximum projection of the planes. `first_frames` rescues the start of a file that
        was cut short. `evenly_spaced` sets its time stamps aside.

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


def format_of(path: Path) -> tuple[Format | None, Path]:
    """The format of a file or a folder, and what its reader opens."""
    if not path.is_dir():
        return next((kind for kind in FORMATS if path.suffix.lower() in kind.suffixes), None), path
    if path.suffix.lower() in ZARR.suffixes or any((path / mark).exists() for mark in _ZARR_MARKS):
        return ZARR, path
    if (path / "NDTiff.index").exists() and (first := min(path.glob("*NDTiffStack.tif"), default=None)):
        return TIFF, first
    return FOLDER, path


def _reader(path: Path, opening: Opening) -> MovieReader:
    path.stat()
    kind, path = format_of(path)
    if kind is None:
        raise InputError(
            f"{path} is not a movie in a format that opens here: {', '.join(SUFFIXES)}, or a folder of frames. "
            "Export it as a TIFF stack from the program that recorded it, or open it in Fiji with Bio-Formats and "
            "save it as OME-TIFF. Any array also works: a layer from another napari reader, or (frames, y, x) in "
            "Python."
        )
    if not kind.has_axes and (
        opening.channel or opening.plane not in (None, 0, "max") or opening.position or opening.axes
    ):
        raise InputError(f"{path} has no channels, planes or positions to choose from.")
    return resolve_name(f"{__package__}.{kind.reader}")(path, opening)
