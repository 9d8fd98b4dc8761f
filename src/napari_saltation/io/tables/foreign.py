"""Points and tracks from other programs, renamed and recounted to our frame, y, x and track_id."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from napari_saltation.core.calibration import Calibration
from napari_saltation.core.errors import InputError
from napari_saltation.core.points import COORDINATES, as_points
from napari_saltation.core.units import in_metres
from napari_saltation.io.tables import imagej, mtrackj

# What other programs call our columns, the best first, in lower case and without punctuation.
_NAMES = {
    "frame": ("frame", "slice", "slicen", "sliceno", "frameno", "framenumber"),
    "y": ("y", "positiony", "ym"),
    "x": ("x", "positionx", "xm"),
    "track_id": ("trackid", "particle", "track", "trackn", "trackno"),
}
_THUNDERSTORM = {"sigma", "sigma1", "intensity", "offset", "bkgstd", "uncertainty", "uncertaintyxy"}
_PIXELS = ("px", "pixel", "pixels")
_UNIT = re.compile(r"(.+?)\s*(?:[(\[](.*)[)\]]|[_ ](px|pixels?|[cmnuμ]?m))")


def names_positions(names: Iterable[str]) -> bool:
    """Whether these are the column names of a table of points."""
    keys = {_parse(name)[0] for name in names}
    return {"axis0", "axis1"} <= keys or all(keys.intersection(_NAMES[axis]) for axis in "yx")


def in_our_terms(
    table: pd.DataFrame, units: dict[str, str], calibration: Calibration, shape: Sequence[int] | None
) -> pd.DataFrame:
    """`table` with our names, counted as we count. `units` holds what the file says of each column."""
    table = _without_repeats(table.rename(columns=str))
    columns = {_parse(name)[0]: name for name in reversed(table.columns)}
    found = {ours: [columns[key] for key in keys if key in columns] for ours, keys in _NAMES.items()}
    chosen = {ours: names[0] for ours, names in found.items() if names}
    slices = [name for name in found["frame"] if _parse(name)[0].startswith("slice")]
    by_imagej = by_thunderstorm = False
    if {"tid", "pid", "y", "x"} <= set(columns):  # MTrackJ's points
        ids = [columns[key] for key in ("cid", "tid") if key in columns]
        track = table.groupby(ids).ngroup().to_numpy() if len(ids) > 1 else table[ids[0]].to_numpy()
        table, chosen["track_id"] = table.assign(track_id=track), "track_id"
        if "frame" not in chosen and (time := columns.get("t")):
            frames = mtrackj.frames_at(pd.to_numeric(table[time]), _parse(time)[1], track, calibration)
            table, chosen["frame"] = table.assign(frame=frames), "frame"
    elif chosen.get("frame") == "frame" and chosen.get("x") in ("x [nm]", "x [px]", "x [um]"):
        by_thunderstorm = _is_thunderstorm(table)
    elif "axis0" in columns:
        chosen |= _napari_axes(table, columns)
    elif slices:  # only ImageJ has them
        by_imagej = not (chosen["frame"] == "frame" and table["frame"].eq(0).any())
        if table[chosen["frame"]].eq(1).all():
            chosen["frame"] = slices[0]  # time was stored as depth
    elif set(COORDINATES) <= set(chosen):
        by_imagej = imagej.wrote(table, chosen["frame"], chosen["y"], chosen["x"])
    stale = [name for name in (*_NAMES, "", "index") if name in table and name not in chosen.values()]
    table = table.drop(columns=stale).rename(columns={theirs: ours for ours, theirs in chosen.items()})
    if not set(COORDINATES) <= set(table):
        return table
    table = as_points(table[[*COORDINATES, *table.columns.drop(COORDINATES)]])
    if by_imagej:
        if (table["frame"] == 0).any():
            raise InputError(
                f"Its {chosen['frame']} column holds a 0, and ImageJ counts from 1. If it counts from 0, "
                "name the column frame, in lower case."
            )
        table["frame"] -= 1
    table["frame"] -= by_thunderstorm
    axis, unit = _parse(chosen["x"])
    unit = unit or units.get(chosen["x"], "").casefold()
    as_imagej = by_imagej or axis == "xm"  # its positions stay ImageJ's when its frames are recounted
    if not unit and (as_imagej or axis == "positionx"):
        in_pixels = not (as_imagej and imagej.is_calibrated(table))
        unit = _unstated_unit(table, axis, calibration, shape, in_pixels=in_pixels)
    table[["y", "x"]] *= pixels_in(unit, calibration)
    if by_thunderstorm:  # it measures from the corner of the first pixel
        table[["y", "x"]] -= 0.5
    if as_imagej:
        table.loc[imagej.from_corner(table, chosen["x"]), ["y", "x"]] -= 0.5
    if "track_id" in table:
        table["track_id"] = _track_numbers(table["track_id"])
    return table


def _is_thunderstorm(table: pd.DataFrame) -> bool:
    """Its frames count from 1. Without its measurements, only a frame 0 tells its table from a user's own."""
    if table.empty or table["frame"].eq(0).any():
        return False
    if any(stem in _THUNDERSTORM and unit for stem, unit in map(_parse, table.columns)):
        return True
    raise InputError(
        "Its frames could count from 1, as ThunderSTORM's do, or from 0. If ThunderSTORM wrote it, export it again "
        "with its intensity column. If it counts from 0, put the units in round brackets, as in x (nm)."
    )


def _parse(name: str) -> tuple[str, str]:
    """A column's name without case or punctuation, and its unit: "X (µm)" gives x and μm."""
    plain = unicodedata.normalize("NFKC", name).casefold().strip()
    stem, unit = (parts[1], parts[2] or parts[3] or "") if (parts := _UNIT.fullmatch(plain)) else (plain, "")
    return re.sub(r"[\W_]", "", stem), unit


def _without_repeats(table: pd.DataFrame) -> pd.DataFrame:
    """trackpy writes its frames twice: as the index, and as a column."""
    repeated = table.columns.duplicated()
    for name in set(table.columns[repeated]) - {""}:
        copies = table[name]
        if not all(copies.iloc[:, 0].equals(column) for _, column in copies.items()):
            raise InputError(f"It has two different columns called {name}. Remove or rename one.")
    return table.loc[:, ~repeated]


def _napari_axes(table: pd.DataFrame, columns: dict[str, str]) -> dict[str, str]:
    if "shapetype" in columns:
        raise InputError("It holds a Shapes layer. Mark the places in a Points layer, and save that.")
    axes = [columns[key] for key in sorted(columns) if re.fullmatch(r"axis\d", key)]
    if len(axes) < 3:
        return dict(zip("yx", axes, strict=False))
    varying = [name for name in axes[:-2] if table[name].nunique() > 1]
    nonzero = [name for name in axes[:-2] if table[name].ne(0).any()]
    if len(frames := varying or nonzero or axes[:1]) > 1:
        raise InputError(
            f"Its points have {len(axes)} axes, and time could be {' or '.join(frames)}. "
            "Delete the column that is not time."
        )
    return {"frame": frames[0], "y": axes[-2], "x": axes[-1]}


def pixels_in(unit: str, calibration: Calibration) -> np.ndarray:
    """How many pixels one `unit` is, along y and x."""
    if not unit or unit in _PIXELS:
        return np.ones(2)
    if (metres := in_metres(unit)) is None:
        raise InputError(f"Its positions are in {unit!r}. Save them in pixels, or in a metric unit.")
    if not (calibration.pixel_height_m and calibration.pixel_width_m):
        raise InputError(
            f"Its positions are in {unit}, and the size of a pixel is not known. Give the pixel size "
            "(--pixel-size), open the calibrated movie first, or save the positions in pixels."
        )
    return metres / np.array([calibration.pixel_height_m, calibration.pixel_width_m])


def _unstated_unit(
    points: pd.DataFrame, axis: str, calibration: Calibration, shape: Sequence[int] | None, *, in_pixels: bool
) -> str:
    """ImageJ measures in the image's unit and does not say which. Often only one fits the movie.

    `in_pixels` is whether the rest of the table allows that unit.
    """
    positions = points[["y", "x"]].to_numpy()
    x, y = ("XM", "YM") if axis == "xm" else ("X", "Y")
    headings = f"{x} (px) and {y} (px), or " * in_pixels + f"{x} (µm) and {y} (µm)"
    likely: list[str] = []
    if calibration.pixel_height_m and calibration.pixel_width_m and len(positions):
        reach = {
            unit: ((positions * pixels_in(unit, calibration)).max(axis=0) / shape[1:3]).max() if shape else 1
            for unit in ("px",) * in_pixels + ("μm", "mm", "cm")
        }
        if in_pixels and reach["px"] <= 1 and not (positions % 0.5).any():
            return "px"
        inside = [unit for unit in reach if reach[unit] <= 1]
        likely = [unit for unit in inside if reach[unit] > 1 / 8] or inside  # not all huddled in one corner
        if (likely and max(map(reach.__getitem__, likely)) - min(map(reach.__getitem__, likely)) > 1e-6) or not shape:
            raise InputError(
                f"The movie is calibrated, so these positions could be in {' or '.join(likely)}. Say which in "
                f"the two headings, as in {headings}."
            )
    if not (likely or in_pixels):
        raise InputError(
            "Its areas or bounding boxes are not whole numbers, so ImageJ did not measure in pixels. Give the "
            f"pixel size (--pixel-size), and the unit in the two headings, as in {headings}."
        )
    return likely[0] if likely else "px"


def _track_numbers(ids: pd.Series) -> np.ndarray:
    """Whole numbers from 0 up. A spot that is in no track becomes a track of its own."""
    numbers = pd.to_numeric(ids, errors="coerce").to_numpy(float, na_value=np.nan)
    named = (ids.notna() & (numbers % 1 != 0)).any()
    numbers = pd.factorize(ids)[0] if named else np.nan_to_num(numbers, nan=-1).astype(np.int64)
    alone = numbers < 0
    numbers[alone] = numbers.max(initial=-1) + 1 + np.arange(alone.sum())
    return numbers
