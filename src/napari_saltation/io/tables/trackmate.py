"""TrackMate's two XML files: a saved project, and the tracks that it exports."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from napari_saltation.core.calibration import Calibration
from napari_saltation.core.errors import InputError
from napari_saltation.core.points import as_points
from napari_saltation.core.recording import Recording
from napari_saltation.io.tables.foreign import pixels_in
from napari_saltation.io.units import calibration_in


def read_trackmate(path: Path, calibration: Calibration) -> pd.DataFrame:
    """In pixels. The movie's `calibration` wins over the file's in the table's recording."""
    try:
        root = ElementTree.parse(path).getroot()
        if root.tag not in ("TrackMate", "Tracks"):
            raise InputError("It is XML, but not TrackMate's. Save the tracks as CSV, with frame, y, x and track_id.")
        table, stated = _project(root, calibration) if root.tag == "TrackMate" else _exported(root, calibration)
    except (ElementTree.ParseError, KeyError) as error:
        raise InputError(f"It is damaged or cut short ({error}). Save it again from TrackMate.") from None
    table = as_points(table)
    table = table.sort_values([name for name in ("track_id", "frame") if name in table], ignore_index=True)
    return Recording(calibration=calibration.over(stated)).attach(table)


def _interval(amount: str | None, unit: str | None) -> tuple[str | None, str | None]:
    """TrackMate writes 1 sec for an image that has no interval."""
    return None if float(amount or 1) == 1 else amount, unit


def _exported(root: ElementTree.Element, calibration: Calibration) -> tuple[pd.DataFrame, Calibration]:
    rows = [
        (track, *(float(spot.attrib[name]) for name in "tyx"))
        for track, particle in enumerate(root.findall("particle"))
        for spot in particle
    ]
    table = pd.DataFrame(rows, columns=["track_id", "frame", "y", "x"])
    table[["y", "x"]] *= pixels_in(root.attrib["spaceUnits"], calibration)
    unknown = None, None
    return table, calibration_in(_interval(root.get("frameInterval"), root.get("timeUnits")), unknown, unknown)


def _project(root: ElementTree.Element, calibration: Calibration) -> tuple[pd.DataFrame, Calibration]:
    """What TrackMate shows: the spots and the tracks that passed its filters."""
    units, image = (next((part.attrib for part in root.iter(name)), {}) for name in ("Model", "ImageData"))
    names = {"ID": "spot_id", "FRAME": "frame", "POSITION_Y": "y", "POSITION_X": "x"}
    visible = (spot for spot in root.iter("Spot") if float(spot.get("VISIBILITY", 1)))
    rows = [[float(spot.attrib[name]) for name in names] for spot in visible]
    table = pd.DataFrame(rows, columns=list(names.values()), dtype=float).astype({"spot_id": int})
    unit, sizes = units["spatialunits"], [image.get("pixelheight"), image.get("pixelwidth")]
    table[["y", "x"]] *= 1 / np.array(sizes, float) if all(sizes) else pixels_in(unit, calibration)
    interval = _interval(image.get("timeinterval"), units.get("timeunits"))
    stated = calibration_in(interval, (sizes[0], unit), (sizes[1], unit))

    kept = {track.attrib["TRACK_ID"] for track in root.iter("TrackID")}
    links = [
        (int(edge.attrib["SPOT_SOURCE_ID"]), int(edge.attrib["SPOT_TARGET_ID"]), track.attrib["TRACK_ID"] in kept)
        for track in root.iter("Track")
        for edge in track.iter("Edge")
    ]
    if links:
        edges = np.array(links)
        table = table[~table["spot_id"].isin(edges[edges[:, 2] == 0, :2].ravel())]
        ends = pd.Index(table["spot_id"]).get_indexer(edges[:, :2].ravel()).reshape(-1, 2)
        table = table.assign(track_id=_unbranched(ends[(ends >= 0).all(axis=1)], table["frame"].to_numpy()))
    return table, stated


def _unbranched(ends: np.ndarray, frame: np.ndarray) -> np.ndarray:
    """A number for each spot. A track is one object, so it ends wherever TrackMate's splits or merges."""
    earlier, later = np.take_along_axis(ends, frame[ends].argsort(axis=1), axis=1).T
    plain = (np.bincount(earlier)[earlier] == 1) & (np.bincount(later)[later] == 1)
    graph = coo_array((np.ones(plain.sum()), (earlier[plain], later[plain])), shape=(len(frame), len(frame)))
    return connected_components(graph, directed=False)[1].astype(np.int64)
