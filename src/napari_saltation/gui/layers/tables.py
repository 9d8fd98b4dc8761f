"""The one place where tables become Points and Tracks layers, and layers become tables again."""

from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakValueDictionary

import napari
import numpy as np
import pandas as pd
from napari.layers import Layer, Points, Tracks
from napari.utils.colormaps.standardize_color import transform_color

from napari_saltation.core.errors import InputError
from napari_saltation.core.recording import Recording, without_recording
from napari_saltation.gui.layers import pages
from napari_saltation.gui.layers.colours import follow_colormap, recolour, track_colours
from napari_saltation.gui.layers.placement import KEY, Placement
from napari_saltation.gui.layers.roles import ROLE, add, find, retire, set_data
from napari_saltation.gui.workarounds import replace_layer_data
from napari_saltation.io.tables.storage import record_column, without_record_column

Colours = tuple[str, dict[Any, str]]
"""A column, and the colour of each of its values."""
LayerData = tuple[np.ndarray, dict[str, Any], str]

POSITION = ["frame", "y", "x"]
RINGS = {"face_color": "transparent", "border_color": "#ffd23f", "border_width": 0.1, "size": 10}
_BACKING = "table"
_PAGED_VIEWERS: WeakValueDictionary[int, Any] = WeakValueDictionary()


@dataclass
class _Backing:
    """What a layer remembers of its table, beyond the rows that it shows."""

    recording: Recording
    style: dict[str, Any]
    colours: Colours | None = None
    pages: "pages.Pages | None" = None
    unlinked: pd.DataFrame | None = None
    """The rows of a table of tracks that are in no trajectory, and are not drawn. `pages` holds its own."""
    shown: int = 0
    """The fingerprint of the rows as we last put them in the layer."""
    edited: bool = False


def layer_data(
    table: pd.DataFrame, placement: Placement | None = None, *, tracks: bool = False, **style: Any
) -> LayerData:
    """A table as napari's (data, properties, type). With no placement, its own calibration scales it."""
    recording = Recording.of(table)
    placement = placement or Placement.calibrated(recording.calibration)
    if table[POSITION].isna().any(axis=None):
        table = table.dropna(subset=POSITION)
    backing = _Backing(recording, dict(style))
    shown = _is_linked(table) if tracks else np.ones(len(table), bool)
    # napari's Tracks cannot be empty, and have at most one axis between time and y.
    kind = "tracks" if tracks and shown.any() and placement.ndim - placement.time_axis <= 4 else "points"
    backing.colours = style.pop("colours", None)
    if kind == "points":
        style = RINGS | ({} if tracks else style)
    else:
        style["colormaps_dict"] = track_colours(table)
    if shown.sum() > pages.MOST_ROWS_SHOWN:
        backing.pages = pages.Pages(table, style.get("tail_length", 30) if kind == "tracks" else 0, shown)
        table = backing.pages.open_page(0)
        if viewer := napari.current_viewer():
            _turn_pages_with_slider(viewer)
    elif not shown.all():
        backing.unlinked, table = table[~shown], table[shown]
    data, content = _content(table, backing, placement, kind)
    ndim = data.shape[1] - (kind == "tracks")
    metadata = {_BACKING: backing, KEY: placement}
    return data, style | content | placement.transform(ndim) | {"metadata": metadata}, kind


def _is_linked(tracks: pd.DataFrame) -> np.ndarray:
    if "in_trajectory" not in tracks:
        return np.ones(len(tracks), bool)
    return ~tracks["in_trajectory"].eq(False).fillna(False).to_numpy(bool)


def _content(
    rows: pd.DataFrame, backing: _Backing, placement: Placement, kind: str
) -> tuple[np.ndarray, dict[str, Any]]:
    """The coordinates of these rows, and their features and colours."""
    if kind == "tracks":  # napari scrambles features that are in any other order
        rows = rows.sort_values(["track_id", "frame"], kind="stable")
    features = without_recording(rows).reset_index(drop=True)
    data = placement.embed(features[POSITION])
    content: dict[str, Any] = {"features": features}
    if kind == "tracks":
        # napari sizes an array by the largest id, so it gets ranks, and the features keep the ids.
        data = np.c_[_ranks(features["track_id"]), data[:, placement.time_axis :]]
    elif backing.colours and len(features):
        column, colour_of = backing.colours
        codes = pd.Index(colour_of).get_indexer(features[column].astype(object))
        content["border_color"] = transform_color([*colour_of.values(), "white"])[codes]
    backing.shown = _fingerprint(data, features)
    return data, content


def _ranks(ids: pd.Series) -> np.ndarray:
    usable = pd.api.types.is_integer_dtype(ids) and ids.between(0, 100_000).all()
    return ids.to_numpy() if usable else pd.factorize(ids, sort=True)[0]


def _fingerprint(data: np.ndarray, features: pd.DataFrame) -> int:
    hashed = pd.util.hash_pandas_object(features, index=False).sum() if features.size else 0
    return hash((np.asarray(data, float).tobytes(), int(hashed)))


def _rows(data: np.ndarray, features: pd.DataFrame, placement: Placement | None, kind: str) -> pd.DataFrame:
    """The rows that a layer shows. Its coordinates are the truth, since they are what the user edits."""
    if data.shape[1] < 3:
        raise InputError("These points are 2-D, so they belong to no frame. Use a layer made on the movie.")
    time_axis = 1 if kind == "tracks" else placement.time_axis if placement else 0
    position = {"frame": data[:, time_axis].round().astype(int), "y": data[:, -2], "x": data[:, -1]}
    rows = without_record_column(features).reset_index(drop=True)
    if kind == "tracks":
        ours = placement and "frame" in rows
        return _ordered(rows.assign(**position, **({} if ours else {"track_id": data[:, 0].astype(int)})))
    if placement and set(POSITION) <= set(rows):
        # A point placed by hand copies another's measurements, which are not its own.
        by_hand = (rows[POSITION].to_numpy(float) != np.column_stack(list(position.values()))).any(axis=1)
        rows.loc[by_hand, rows.select_dtypes("floating").columns] = np.nan
        if "time_frames" in rows and by_hand.any():  # its time is that of the other points of its frame
            times = features["time_frames"].groupby(features["frame"]).first()
            rows.loc[by_hand, "time_frames"] = times.reindex(position["frame"][by_hand]).to_numpy()
    return _ordered(rows.assign(**position))


def _ordered(rows: pd.DataFrame) -> pd.DataFrame:
    first = [name for name in ("track_id", *POSITION) if name in rows]
    return rows[first + [name for name in rows if name not in first]]


def _note_edits(data: np.ndarray, features: pd.DataFrame, metadata: dict[str, Any], kind: str) -> None:
    backing = metadata[_BACKING]
    if (fingerprint := _fingerprint(data, features)) != backing.shown:
        backing.edited, backing.shown = True, fingerprint
        if backing.pages:
            backing.pages.save_page(_rows(data, features, metadata[KEY], kind))


def table_of_data(data: np.ndarray, properties: dict[str, Any], kind: str) -> pd.DataFrame:
    """The whole table behind napari's (data, properties, type), with its edits and its recording."""
    metadata, features = properties.get("metadata", {}), pd.DataFrame(properties.get("features"))
    backing = metadata.get(_BACKING)
    if backing and backing.pages:
        _note_edits(data, features, metadata, kind)
        table = backing.pages.whole()
    else:
        table = _rows(np.asarray(data), features, metadata.get(KEY), kind)
    if backing and backing.unlinked is not None:
        table = pages.merged(table, backing.unlinked)
    return (backing.recording if backing else Recording()).attach(table)


def _kind(layer: Layer) -> str:
    return "tracks" if isinstance(layer, Tracks) else "points"


def _is_paged(layer: Layer) -> bool:
    return _BACKING in layer.metadata and layer.metadata[_BACKING].pages is not None


def table_of(layer: Points | Tracks) -> pd.DataFrame:
    """The whole table of any Points or Tracks layer, as it stands now, in the layer's own pixels."""
    return table_of_data(layer.data, {"features": layer.features, "metadata": layer.metadata}, _kind(layer))


def clicks_of(layer: Points, placement: Placement) -> np.ndarray:
    """As `Placement.clicks`, but all the points of a layer that shows only a page of them."""
    if _is_paged(layer):
        return placement.pixels(layer, layer.metadata[KEY].embed(table_of(layer)[POSITION]))
    return placement.clicks(layer)


def recording_of(layer: Layer) -> Recording:
    """The recording of a layer's table, without the cost of making the table."""
    return layer.metadata[_BACKING].recording if _BACKING in layer.metadata else Recording()


def is_edited(layer: Points | Tracks) -> bool:
    _note_edits(layer.data, layer.features, layer.metadata, _kind(layer))
    return layer.metadata[_BACKING].edited


def _fill(layer: Points | Tracks, data: np.ndarray, content: dict[str, Any]) -> None:
    if isinstance(layer, Tracks):
        if (colour_by := layer.color_by) != "track_id":  # New data wipes the features.
            layer.color_by = "track_id"
        layer.data = data
        layer.features = content["features"]
        recolour(layer, content.get("colormaps_dict", layer.colormaps_dict), colour_by)
        return
    layer.selected_data = set()
    set_data(layer, data)
    layer.features = content["features"]
    if len(data) and "border_color" in content:
        layer.border_color = content["border_color"]


def _show(viewer: Any, table: pd.DataFrame, role: str, placement: Placement, old: Layer | None, **style: Any) -> Layer:
    data, properties, kind = layer_data(table, placement, **style)
    properties["metadata"][ROLE] = role
    if old is not None and _kind(old) == kind and len(old.data) and len(data):
        layer, was = old, old.metadata.get(_BACKING)
        layer.metadata.update(properties["metadata"])
        _fill(layer, data, properties)
        if kind == "points" and was and was.style.get("size") != style.get("size"):
            layer.size = layer.current_size = properties["size"]
        layer.visible = True
    else:
        if old is not None:
            viewer.layers.remove(old)
        layer = add(viewer, kind, data, role, placement, **properties)
        if kind == "points":
            layer.current_size = properties["size"]
    save_whole(layer)
    follow_colormap(layer)
    if _is_paged(layer):
        _turn_pages_with_slider(viewer)
        _turn_page(viewer, layer)
    return layer


def show_points(viewer: Any, table: pd.DataFrame, role: str, placement: Placement, **style: Any) -> Layer:
    """Show the table in this movie's layer for `role`. If the user edited that, it is kept beside a new one.

    `style` is napari's properties of a new layer, and `colours=(column, {value: colour})`.
    """
    old = find(viewer, role, placement)
    if old is not None and is_edited(old):
        retire(old)
        old = None
    return _show(viewer, table, role, placement, old, **style)


def show_tracks(viewer: Any, table: pd.DataFrame, role: str, placement: Placement, **style: Any) -> Layer:
    """As `show_points`. What a Tracks layer cannot hold, such as no rows at all, is shown as Points."""
    return show_points(viewer, table, role, placement, tracks=True, **style)


def withdraw(viewer: Any, role: str, placement: Placement) -> None:
    """Take away a layer that is out of date, unless it is a table that the user edited."""
    if (layer := find(viewer, role, placement)) is not None:
        retire(layer) if _BACKING in layer.metadata and is_edited(layer) else viewer.layers.remove(layer)


def edit_table(viewer: Any, layer: Points | Tracks, table: pd.DataFrame, role: str) -> Layer:
    """Put the user's edit of a layer's table in its place, and return the layer. One with no role gets `role`."""
    backing = layer.metadata.get(_BACKING)
    style = backing.style if backing else {}
    role = layer.metadata.get(ROLE, role)
    # The table was taken earlier, and the user may have changed these since.
    now, then = recording_of(layer), Recording.of(table)
    recording = then.updated(calibration=now.calibration.over(then.calibration), bed=now.bed or then.bed)
    table = recording.attach(table.copy(deep=False))
    old, layer = layer, _show(viewer, table, role, Placement.of(layer), layer, tracks="track_id" in table, **style)
    if layer is not old:  # as when the last track is deleted, or comes back
        layer.name, layer.metadata = old.name, old.metadata | layer.metadata
    layer.metadata[_BACKING].edited = True
    return layer


def stamp(layer: Layer, **fields: Any) -> None:
    """Change some fields of the recording of a layer's table, if it has one. A duplicate of the layer keeps its own."""
    if backing := layer.metadata.get(_BACKING):
        layer.metadata[_BACKING] = replace(backing, recording=backing.recording.updated(**fields))


def save_whole(layer: Layer) -> None:
    """Make napari's writers save the layer's whole table, with its edits, and not only the rows on show."""
    if _BACKING in layer.metadata:
        if (own := without_record_column(layer.features)).shape != layer.features.shape:  # as in a duplicate
            layer.features = own
        replace_layer_data(layer, _whole_layer_data if _is_paged(layer) else _edited_layer_data)


def _for_naparis_writer(features: pd.DataFrame, layer: Layer) -> dict[str, np.ndarray]:
    """It saves nothing of a layer but these columns, so the last of them carries the settings, as in our own files."""
    columns = {name: column.to_numpy() for name, column in features.items()}
    return columns | record_column(features, recording_of(layer))


def _edited_layer_data(layer: Points | Tracks) -> LayerData:
    data, properties, kind = type(layer).as_layer_data_tuple(layer)
    if kind == "points" and len(data):
        features = _rows(data, layer.features, layer.metadata[KEY], kind)
        properties |= {
            "features": features,
            "properties": _for_naparis_writer(features, layer),
            "feature_defaults": None,
        }
    return data, properties, kind


def _whole_layer_data(layer: Points | Tracks) -> LayerData:
    backing, kind = layer.metadata[_BACKING], _kind(layer)
    _note_edits(layer.data, layer.features, layer.metadata, kind)
    table, backing = backing.pages.whole(), replace(backing, pages=None)
    if kind == "tracks" and not (linked := _is_linked(table)).all():
        backing.unlinked, table = table[~linked], table[linked]
    data, content = _content(table, backing, layer.metadata[KEY], kind)
    content["properties"] = _for_naparis_writer(content["features"], layer)
    content |= {"name": layer.name, "metadata": layer.metadata | {_BACKING: backing}}
    style = RINGS if kind == "points" else {"colormaps_dict": layer.colormaps_dict}
    return data, style | content | Placement.of(layer).transform(layer.ndim), kind


def _turn_page(viewer: Any, layer: Points | Tracks) -> None:
    save_whole(layer)
    backing, frame = layer.metadata[_BACKING], Placement.of(layer).current_frame(viewer)
    if not backing.pages.covers(frame):
        _note_edits(layer.data, layer.features, layer.metadata, _kind(layer))
        page = backing.pages.open_page(frame)
        if len(page):
            _fill(layer, *_content(page, backing, layer.metadata[KEY], _kind(layer)))


def _turn_pages_with_slider(viewer: Any) -> None:
    def turn_pages() -> None:
        for layer in viewer.layers:
            if _is_paged(layer) and layer.visible:
                _turn_page(viewer, layer)

    def on_layer_event(event: Any) -> None:
        if event.type in ("inserted", "visible"):
            turn_pages()

    if id(viewer) not in _PAGED_VIEWERS:
        _PAGED_VIEWERS[id(viewer)] = viewer
        viewer.dims.events.point.connect(turn_pages, position="last")
        viewer.layers.events.connect(on_layer_event, position="last")
