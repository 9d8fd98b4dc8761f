"""ImageJ's selections, through roifile, as seeds, axon paths, a bed or a region."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from napari_saltation.core.errors import InputError
from napari_saltation.io.files import PathLike

SUFFIXES = (".roi", ".zip")
_LINES = ("LINE", "POLYLINE", "FREELINE")
_AREAS = ("RECT", "OVAL", "POLYGON", "FREEHAND", "TRACED")


@dataclass(frozen=True)
class Rois:
    """The selections in an ImageJ file, from `read_rois`, in pixels whose centres are whole numbers.

    Each attribute raises InputError if the file has no such selection.

    Attributes
    ----------
    paths : list of ndarray
        Every straight, segmented or freehand line, as rows of y, x.
    bed : ndarray
        The one line, as rows of y, x from left to right.
    region : (int, int, int, int)
        The top, left, bottom and right of the one rectangle.

    Examples
    --------
    >>> import roifile
    >>> roifile.ImagejRoi(roitype=roifile.ROI_TYPE.RECT, top=10, left=20, bottom=90, right=200).tofile("box.roi")
    >>> ns.read_rois("box.roi").region
    (10, 20, 90, 200)
    """

    path: Path
    selections: tuple[Any, ...]

    @property
    def lines(self) -> list[np.ndarray]:
        """The same as `paths`, but it may be empty."""
        return [_vertices(roi) for roi in self._of(*_LINES)]

    @property
    def outlines(self) -> list[np.ndarray]:
        """Of every area, as rows of y, x. ImageJ counts these from the corner of a pixel, and lines from its centre."""
        return [_vertices(roi) - 0.5 for roi in self._of(*_AREAS)]

    @property
    def has_points(self) -> bool:
        """Whether any selection was made with the point tools."""
        return bool(self._of("POINT"))

    @property
    def paths(self) -> list[np.ndarray]:
        if not self.lines:
            raise InputError(f"{self.path} holds no lines. Draw each with one of ImageJ's line tools.")
        return self.lines

    @property
    def bed(self) -> np.ndarray:
        line, *others = self.paths
        if others:
            raise InputError(f"{self.path} holds {1 + len(others)} lines. Save the bed's line in a file of its own.")
        return line if line[0, 1] <= line[-1, 1] else line[::-1]

    @property
    def region(self) -> tuple[int, int, int, int]:
        areas = self._of(*_AREAS)
        if len(areas) != 1 or areas[0].roitype.name != "RECT" or areas[0].composite:
            raise InputError(
                f"A region is one rectangle, and {self.path} holds {len(areas)} areas of any shape. In ImageJ, use "
                "Edit > Selection > To Bounding Box, and save that alone."
            )
        return max(areas[0].top, 0), max(areas[0].left, 0), areas[0].bottom, areas[0].right

    def points(self, images_a_frame: int | None = None) -> np.ndarray:
        """Every point, as for seeds or annotations.

        Parameters
        ----------
        images_a_frame : int, optional
            The stack's channels times its planes. The multi-point tool counts through all of them.

        Returns
        -------
        ndarray
            Rows of frame, y, x.
        """
        if not (rois := self._of("POINT")):
            raise InputError(f"{self.path} holds no points. Mark them with ImageJ's point or multi-point tool.")
        in_depth = all(roi.t_position <= 1 for roi in rois)  # time is often stored as depth
        rows = []
        for roi in rois:
            places = _vertices(roi)
            frame = roi.z_position or roi.t_position if in_depth else roi.t_position
            images = np.full(len(places), roi.position) if roi.counter_positions is None else roi.counter_positions
            if frame and len(set(images)) == 1:
                frames = np.full(len(places), frame - 1)
            elif not images.all():
                raise InputError(
                    f"The points in {self.path} do not say which frame they are in. Mark them on the stack, and add "
                    "them to the ROI Manager before you save them."
                )
            elif frame and images_a_frame is None:
                raise InputError(
                    f"The points in {self.path} were marked on a hyperstack, so their frames depend on its channels "
                    "and planes. Open the movie first, or give their product (images_a_frame in Python)."
                )
            else:
                frames = (images.astype(int) - 1) // (images_a_frame or 1)
            rows.append(np.c_[frames, places])
        return np.concatenate(rows)

    def _of(self, *kinds: str) -> list[Any]:
        return [roi for roi in self.selections if roi.roitype.name in kinds]


def read_rois(path: PathLike) -> Rois:
    """Open selections that were saved from ImageJ or Fiji.

    Parameters
    ----------
    path : str or Path
        A .roi file, or a .zip from the ROI Manager.

    Returns
    -------
    Rois

    Examples
    --------
    >>> import roifile
    >>> roifile.ImagejRoi(roitype=roifile.ROI_TYPE.LINE, x1=0, y1=230, x2=447, y2=228).tofile("bed.roi")
    >>> ns.read_rois("bed.roi").bed.tolist()
    [[230.0, 0.0], [228.0, 447.0]]
    """
    from roifile import roiread

    try:
        found = roiread(path)
    except Exception as error:  # a damaged file can make roifile raise anything
        reason = str(getattr(error, "strerror", None) or error).rstrip(".")
        raise InputError(f"Cannot read {path} as ImageJ's selections: {reason:.200}.") from None
    return Rois(Path(path), tuple(found) if isinstance(found, list) else (found,))


def _vertices(roi: Any) -> np.ndarray:
    return np.array(roi.coordinates(), float)[:, ::-1]
