"""Tracks in the forms that other tracking programs take."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from napari_saltation.core.errors import InputError
from napari_saltation.core.extras import from_extra
from napari_saltation.core.frame_times import TIME, FrameTimes
from napari_saltation.core.recording import Recording, without_recording
from napari_saltation.core.tracks import as_tracks, flag, without_deleted
from napari_saltation.io.files import PathLike

_WHOLE_FRAMES = 0.01  # how far a time may be from a whole number of intervals


def to_trackpy(tracks: Any) -> pd.DataFrame:
    """The tracks as a table that trackpy's functions take as it is.

    Parameters
    ----------
    tracks : DataFrame
        With `track_id`, `frame`, `y` and `x`.

    Returns
    -------
    DataFrame
        `track_id` becomes `particle`. Only measured points are kept: no bridged rows, and none outside a trajectory.
        trackpy takes `frame` as time, so if the camera dropped frames it counts those too, and `stored_frame` does not.

    Examples
    --------
    >>> tracks = pd.DataFrame({"track_id": 7, "frame": [0, 1], "y": [5.0, 6.0], "x": [1.0, 3.0]})
    >>> list(ns.to_trackpy(tracks))
    ['particle', 'frame', 'y', 'x']
    """
    table = without_recording(without_deleted(as_tracks(tracks)))
    table = table[~flag(table, "bridged", False)].drop(
        columns=["bridged", "in_trajectory", "particle"], errors="ignore"
    )
    if TIME in table:
        times = FrameTimes.of_table(table).at(table["frame"])
        if (np.abs(times - times.round()) > _WHOLE_FRAMES).any():
            raise InputError(
                "These frames were not filmed at one steady rate, and trackpy would take them as if they were. "
                "Export a stretch of one rate, or save the tracks as GEFF, which keeps each point's time."
            )
        table = table.assign(stored_frame=table["frame"], frame=times.round().astype(np.int64)).drop(columns=TIME)
        table = table.drop_duplicates(["track_id", "frame"])  # a repeated frame is no second measurement
    return table.rename(columns={"track_id": "particle"}).sort_values(["frame", "particle"], ignore_index=True)


def write_geff(tracks: Any, path: PathLike, *, overwrite: bool = False) -> None:
    """Save tracks in the Graph Exchange File Format. The folder appears whole or not at all.

    Each point is a node with the table's columns, and an edge joins it to the next point of its track. Positions stay
    in frames and pixels, with the calibration as the scale of each axis. Rows outside a trajectory are left out.

    Parameters
    ----------
    tracks : DataFrame
        With `track_id`, `frame`, `y` and `x`.
    path : str or Path
        It ends in .geff.
    overwrite : bool, optional
        Replace a GEFF that is there. Nothing else is ever replaced.

    Examples
    --------
    >>> tracks = pd.DataFrame({"track_id": 7, "frame": [0, 1], "y": [5.0, 6.0], "x": [1.0, 3.0]})
    >>> ns.write_geff(tracks, "tracks.geff")
    """
    library = from_extra("geff.core_io", "geff", "Saving a GEFF")
    target = Path(path)
    if target.suffix.lower() != ".geff":
        raise InputError(f"Cannot write {target}: end the name in .geff.")
    if target.exists() and not (overwrite and _is_only_a_geff(target)):
        remedy = "It is not just a GEFF, so choose another name" if overwrite else "Give --overwrite to replace it"
        raise InputError(f"{target} already exists. {remedy}{'' if overwrite else ' (overwrite=True in Python)'}.")
    table = without_deleted(as_tracks(tracks))
    track = table["track_id"].to_numpy()
    nodes = np.arange(len(table), dtype=np.uint64)
    edges = np.c_[nodes[:-1], nodes[1:]][track[1:] == track[:-1]]
    # A property is a folder, so its name cannot hold a slash.
    properties = {str(name).replace("/", "_per_"): _as_property(column) for name, column in table.items()}
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=target.parent, prefix=".") as scratch:
            draft = Path(scratch, "new.geff")
            library.write_arrays(draft, nodes, properties, edges, {}, _metadata(Recording.of(tracks)))
            if target.exists():
                target.rename(Path(scratch, "old.geff"))
            draft.rename(target)
    except OSError as error:
        raise InputError(f"Cannot write {target}: {error.strerror or error}.") from None


def _is_only_a_geff(path: Path) -> bool:
    parts = {"nodes", "edges", ".zattrs", ".zgroup", "zarr.json", ".DS_Store"}
    return (path / "nodes").is_dir() and {child.name for child in path.iterdir()} <= parts


def _as_property(column: pd.Series) -> dict[str, Any]:
    missing = column.isna().to_numpy()
    column = column.convert_dtypes() if column.dtype == object else column
    if pd.api.types.is_numeric_dtype(column):
        values = column.to_numpy(getattr(column.dtype, "numpy_dtype", column.dtype), na_value=0)
    else:
        values = column.astype("string").fillna("").to_numpy(str)
    return {"values": values, "missing": missing if missing.any() else None}


def _metadata(recording: Recording) -> Any:
    from geff import GeffMetadata

    def axis(name: str, kind: str, unit: str, scale: float | None, scaled_unit: str) -> dict[str, Any]:
        scaled = {"scale": scale, "scaled_unit": scaled_unit} if scale else {}
        return {"name": name, "type": kind, "unit": unit} | scaled

    known = recording.calibration
    axes = [
        axis("frame", "time", "frame", known.frame_interval_s, "second"),
        axis("y", "space", "pixel", known.pixel_height_m, "meter"),
        axis("x", "space", "pixel", known.pixel_width_m, "meter"),
    ]
    described = {
        "directed": True,
        "axes": axes,
        "node_props_metadata": {},
        "edge_props_metadata": {},
        "track_node_props": {"tracklet": "track_id"},
        "extra": {"napari-saltation": recording.to_attrs()},
    }
    return GeffMetadata.model_validate(described)
