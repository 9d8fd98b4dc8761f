"""What the first page of a TIFF says about the whole stack."""

import json
import math
from contextlib import suppress
from xml.etree import ElementTree

import numpy as np
from tifffile import RESUNIT, TiffFile

from napari_saltation.core.calibration import Calibration
from napari_saltation.core.units import in_seconds
from napari_saltation.io.movies.metamorph import metamorph_calibration
from napari_saltation.io.units import Amount, calibration_in

# What screens, printers and scanners use, and so what programs write when they do not know.
_COMMON_DPI = (72, 96, 120, 144, 150, 180, 240, 300, 600)
_OTHER_DPI = (2.54, 75, 90, 100, 110, 160, 168, 192, 200, 220, 250, 288, 330, 350, 360, 400, 480, 500, 720, 1200, 2400)
_CM_AN_INCH = 2.54
_DPI_ROUNDING = 1e-3  # as a share: 72 dots an inch is stored as 28.35 or 28.34 a centimetre


def ome_pixels(tiff: TiffFile) -> list[ElementTree.Element]:
    """The OME description of each series, if there is one."""
    return ElementTree.fromstring(tiff.ome_metadata).findall(".//{*}Pixels") if tiff.ome_metadata else []


def declared_layout(tiff: TiffFile, ome: list[ElementTree.Element]) -> tuple[str, tuple[int, ...]] | None:
    """The axes and shape of a stack whose pages simply follow one another, or None for any other.

    tifffile's `series` works out any layout, but it reads every page's tags, which takes many seconds for a
    long recording: see benchmarks/libraries.py.
    """
    first = tiff.pages.first
    if tiff.flags - {"imagej", "ome", "shaped", "uniform", "bigtiff", "virtual", "metaseries"} or first.is_reduced:
        return None
    if ome:
        places = ome[0].findall("{*}TiffData")
        if len(ome) > 1 or len(places) > 1 or any(place.get("IFD", "0") != "0" for place in places):
            return None
        sizes = {name: int(ome[0].attrib[f"Size{name}"]) for name in ome[0].attrib["DimensionOrder"][:1:-1]}
        sizes["C"] = max(1, sizes["C"] // first.samplesperpixel)
    elif imagej := tiff.imagej_metadata:
        sizes = {"T": imagej.get("frames", 1), "Z": imagej.get("slices", 1), "C": imagej.get("channels", 1)}
        if math.prod(sizes.values()) == 1:
            sizes = {"T": imagej.get("images", 1)}
        elif imagej.get("order", "czt") != "czt" or first.axes == "SYX":
            return None
    elif first.shaped_description:
        if not first.shaped_description.startswith("{"):
            return None
        described = json.loads(first.shaped_description)
        shape = tuple(described["shape"])
        shape = shape[:-1] if shape[-1] == 1 else shape
        axes = described.get("axes", "").upper()[: len(shape)]
        return axes if "YX" in axes else first.axes.rjust(len(shape), "Q"), shape
    else:
        sizes = {}
    return "".join(sizes) + first.axes, (*sizes.values(), *first.shape)


def tiff_calibration(tiff: TiffFile, ome: ElementTree.Element | None = None) -> Calibration:
    """With the interval that was asked for. ImageJ's `fps` is not used: it is the speed of playback."""
    across, down = tiff.pages.first.resolution
    interval: Amount = (None, None)
    height = width = interval
    if tiff.is_stk or tiff.is_metaseries:
        return metamorph_calibration(tiff)
    if ome is not None:
        height, width = ((ome.get(f"PhysicalSize{axis}"), ome.get(f"PhysicalSize{axis}Unit", "µm")) for axis in "YX")
        interval = ome.get("TimeIncrement"), ome.get("TimeIncrementUnit", "s")
    elif tiff.is_ndtiff:  # its resolution tag is rounded, and is filled in even when nothing is known
        summary = (tiff.micromanager_metadata or {}).get("Summary", {})
        own = tiff.pages.first.tags.valueof("MicroManagerMetadata") or {}
        height = width = own.get("PixelSizeUm", summary.get("PixelSize_um")), "µm"
        interval = summary.get("Interval_ms"), "ms"
    elif imagej := tiff.imagej_metadata:
        interval = imagej.get("finterval"), imagej.get("tunit", "s")
        if "XResolution" in tiff.pages.first.tags and across and down:
            height, width = (1 / down, imagej.get("yunit", imagej.get("unit"))), (1 / across, imagej.get("unit"))
    elif tiff.pages.first.resolutionunit == RESUNIT.CENTIMETER and across and down:
        # Some programs keep only whole dots a centimetre.
        cut = any(across in (math.floor(dpi / _CM_AN_INCH), round(dpi / _CM_AN_INCH)) for dpi in _COMMON_DPI)
        if not cut and not _is_for_print(0.01 / across, _OTHER_DPI):
            height, width = (1 / down, "cm"), (1 / across, "cm")
    stated = calibration_in(interval, height, width)
    if stated.pixel_width_m and _is_for_print(stated.pixel_width_m, _COMMON_DPI):  # converters pass these on too
        return Calibration(frame_interval_s=stated.frame_interval_s)
    return stated


def _is_for_print(pixel_m: float, dpi: tuple[float, ...]) -> bool:
    return bool(np.isclose(0.01 * _CM_AN_INCH / pixel_m, dpi, rtol=_DPI_ROUNDING).any())


def ome_stamps(ome: ElementTree.Element, places: list[tuple[int, ...]]) -> np.ndarray:
    """When the plane at each (T, Z, C) was taken, in seconds, or NaN if that was not recorded."""
    times = {}
    for plane in ome.findall("{*}Plane[@DeltaT]"):
        with suppress(ValueError):
            place = tuple(int(plane.get(f"The{axis}", 0)) for axis in "TZC")
            times[place] = float(plane.attrib["DeltaT"]) * (in_seconds(plane.get("DeltaTUnit", "s")) or np.nan)
    if not any(place in times for place in places) and len({place[0] for place in places}) > 1:
        # Some programs time only the first plane of each time point.
        times = {place[:1]: time for place, time in sorted(times.items(), reverse=True)}
        places = [place[:1] for place in places]
    return np.array([times.get(place, np.nan) for place in places])
