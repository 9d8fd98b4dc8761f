import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from napari.components import Dims, ViewerModel
from napari.layers import Points, Tracks

from napari_saltation.core.calibration import Calibration
from napari_saltation.core.errors import InputError
from napari_saltation.gui.layers import pages
from napari_saltation.gui.layers.placement import Placement
from napari_saltation.gui.layers.tables import edit_table, show_points, show_tracks, table_of, table_of_data


def make_tracks(frames=20, tracks=3):
    frame, track = np.meshgrid(np.arange(frames), np.arange(tracks))
    table = pd.DataFrame({"track_id": track.ravel(), "frame": frame.ravel()})
    table = table.assign(y=table.track_id * 2 + 0.25, x=table.frame % 30 + 0.5, area_px2=table.index * 1.0)
    table.attrs = {"bed": [1, 2, 3, 4]}
    return table


def make_points(**size):
    return make_tracks(**size).drop(columns="track_id").sort_values("frame", kind="stable", ignore_index=True)


def add_movie(viewer, frames=20, **transform):
    return Placement.of(viewer.add_image(np.zeros((frames, 16, 32), np.uint8), **transform))


@pytest.fixture
def short_pages(monkeypatch):
    monkeypatch.setattr(pages, "MOST_ROWS_SHOWN", 100)
    monkeypatch.setattr(pages, "PAGE_ROWS", 30)


@pytest.mark.parametrize(
    "transform",
    [
        {"scale": (1 / 3000, 91, 76), "units": ("s", "um", "um")},
        {"scale": (2, -3, 0.5), "translate": (4, 100, -7)},
        {"rotate": 30, "translate": (0, 5, 5), "affine": np.diag([1, 2, 3, 1])},
    ],
)
@pytest.mark.parametrize("show", [show_points, show_tracks])
def test_results_lie_on_the_image(viewer, transform, show):
    placement = add_movie(viewer, **transform)
    steps = viewer.dims.nsteps[0]
    layer = show(viewer, make_tracks(), "result", placement)
    assert layer.data_to_world((7, 3, 11)) == pytest.approx(viewer.layers[0].data_to_world((7, 3, 11)))
    assert viewer.dims.nsteps[0] == steps == 20
    pd.testing.assert_frame_equal(table_of(layer), make_tracks())
    assert table_of(layer).attrs == {"bed": [1, 2, 3, 4]}


def test_clicks_in_another_scale_find_their_pixels(viewer):
    placement = add_movie(viewer, scale=(0.5, 2, 4), translate=(1, 10, 20), units=("s", "um", "um"))
    clicks = viewer.add_points([[2500, 0.016, 0.040]], units=("ms", "mm", "mm"))
    assert placement.clicks(clicks) == pytest.approx(np.array([[3, 3, 5]]))
    placement.go_to(viewer, 7)
    assert viewer.dims.point[0] == pytest.approx(4500)
    assert placement.current_frame(viewer) == 7


def test_flat_points_are_refused(viewer):
    placement = add_movie(viewer)
    with pytest.raises(InputError, match="2-D"):
        placement.clicks(viewer.add_points([[1, 2]]))


@pytest.mark.parametrize(
    ("shape", "index", "kind"),
    [((20, 2), (None, 1), Tracks), ((2, 20), (1, None), Tracks), ((20, 2, 3), (None, 1, 2), Points)],
)
def test_extra_axes(viewer, shape, index, kind):
    placement = Placement.of(viewer.add_image(np.zeros((*shape, 16, 32), np.uint8)), index)
    points = show_points(viewer, make_points(), "points", placement)
    assert points.data[-1].tolist() == [19 if at is None else at for at in index] + [4.25, 19.5]
    tracks = show_tracks(viewer, make_tracks(), "tracks", Placement.of(points))
    assert isinstance(tracks, kind)
    pd.testing.assert_frame_equal(table_of(tracks), make_tracks())


def test_a_second_run_updates_its_layer_but_keeps_an_edited_one(viewer):
    placement = add_movie(viewer)
    first = show_points(viewer, make_points(), "grains", placement)
    assert show_points(viewer, make_points(tracks=2), "grains", placement) is first
    first.add([3, 9, 9])
    second = show_points(viewer, make_points(), "grains", placement)
    assert [layer.name for layer in viewer.layers[1:]] == ["grains (edited)", "grains"]
    assert (len(first.data), len(second.data)) == (41, 60)


def test_a_point_placed_by_hand_has_no_measurements(viewer):
    layer = show_points(viewer, make_points(), "grains", add_movie(viewer))
    layer.add([3, 9, 9])
    table = table_of(layer)
    assert table.iloc[-1][["frame", "y", "x"]].tolist() == [3, 9, 9]
    assert table.area_px2.isna().tolist() == [False] * 60 + [True]


def test_tracks_keep_their_features_and_ids_in_any_order(viewer):
    table = make_tracks().assign(track_id=lambda t: t.track_id.map({0: -1, 1: 5, 2: 10**12}))
    layer = show_tracks(viewer, table.sample(frac=1, random_state=0), "tracks", add_movie(viewer))
    pd.testing.assert_frame_equal(table_of(layer), table)


def test_tracks_can_become_empty_and_come_back(viewer):
    placement = add_movie(viewer)
    for table in (make_tracks(), make_tracks().iloc[:0], make_tracks()):
        layer = show_tracks(viewer, table, "tracks", placement)
        assert (len(table_of(layer)), len(viewer.layers)) == (len(table), 2)


def test_edited_tracks_outlive_a_second_run(viewer):
    placement = add_movie(viewer)
    layer = show_tracks(viewer, make_tracks(), "tracks", placement, color_by="area_px2")
    layer = edit_table(viewer, layer, make_tracks(tracks=2), "tracks")
    assert layer.color_by == "area_px2"
    assert show_tracks(viewer, make_tracks(), "tracks", placement) is not layer
    assert len(table_of(layer)) == 40


@pytest.mark.parametrize(("show", "make"), [(show_points, make_points), (show_tracks, make_tracks)])
def test_a_long_table_shows_each_frame_and_saves_whole(viewer, short_pages, show, make):
    table = make(frames=300)
    layer = show(viewer, table, "long", Placement())
    for frame in (0, 150, 151, 299, 12):
        viewer.dims.set_point(0, frame)
        assert len(layer.data) < 200
        assert (layer.data[:, -3] == frame).sum() == 3
    assert viewer.dims.nsteps[0] == 300
    pd.testing.assert_frame_equal(table_of_data(*layer.as_layer_data_tuple()), table)


@settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.integers(0, 59), st.sampled_from(["add", "remove", "look"])), max_size=8))
def test_edits_on_any_page_survive(qapp, short_pages, actions):
    viewer, table = ViewerModel(), make_points(frames=60)
    layer = show_points(viewer, table, "long", add_movie(viewer, frames=60))
    expected = table[["frame", "y", "x"]].to_numpy().tolist()
    for frame, action in actions:
        viewer.dims.set_point(0, frame)
        here = np.flatnonzero(layer.data[:, 0] == frame)
        assert len(here) == sum(row[0] == frame for row in expected)
        if action == "add":
            layer.add([frame, 9, 9])
            expected.append([frame, 9, 9])
        elif action == "remove" and len(here):
            expected.remove(layer.data[here[0]].tolist())
            layer.remove([here[0]])
    assert sorted(table_of(layer)[["frame", "y", "x"]].to_numpy().tolist()) == sorted(expected)


def test_a_hidden_long_table_catches_up_when_shown(viewer, short_pages):
    layer = show_points(viewer, make_points(frames=300), "long", add_movie(viewer, frames=300))
    layer.visible = False
    viewer.dims.set_point(0, 200)
    layer.visible = True
    assert (layer.data[:, 0] == 200).sum() == 3


def test_naparis_own_writer_and_duplicate_get_every_row(viewer, short_pages, tmp_path):
    from napari_builtins.io import napari_write_points

    layer = show_points(viewer, make_points(frames=300), "long", add_movie(viewer, frames=300))
    layer.add([150, 9, 9])
    napari_write_points(str(tmp_path / "all.csv"), *layer.as_layer_data_tuple()[:2])
    assert len(pd.read_csv(tmp_path / "all.csv")) == 901
    pd.testing.assert_frame_equal(table_of(Points.create(*layer.as_layer_data_tuple())), table_of(layer))
    assert len(table_of(layer)) == 901


def test_tracks_that_were_all_deleted_can_be_put_back(viewer):
    layer = show_tracks(viewer, make_tracks(), "tracks", add_movie(viewer), tail_length=7)
    layer = edit_table(viewer, edit_table(viewer, layer, make_tracks().iloc[:0], "tracks"), make_tracks(), "tracks")
    assert (len(layer.data), layer.tail_length) == (60, 7)


@given(st.integers(2, 100_000), st.sampled_from([1 / 3000, 1 / 130, 0.03, 1 / 90_000]))
def test_the_slider_reaches_the_last_frame_at_any_frame_rate(frames, interval):
    step = Placement.calibrated(Calibration(frame_interval_s=interval)).scale[0]
    assert step == pytest.approx(interval, rel=1e-9)
    assert Dims(ndim=1, range=((0, (frames - 1) * step, step),)).nsteps == (frames,)


@pytest.mark.parametrize("values", [[True, False], ["run", "pause"]])
def test_tracks_can_be_coloured_by_what_is_no_number(viewer, values):
    layer = show_tracks(viewer, make_tracks().assign(state=values * 30), "tracks", add_movie(viewer))
    layer.color_by = "state"
    assert len(np.unique(layer.track_colors, axis=0)) == 2


@pytest.mark.parametrize(
    "values",
    [[1.0, np.nan, 3.0], [1.0, np.inf, 3.0], pd.array([1, None, 3], "Int64"), ["run", None, "pause"]],
    ids=["nan", "infinite", "integers", "text"],
)
@pytest.mark.parametrize("second_run", [False, True])
def test_tracks_coloured_by_a_column_with_gaps_stay_visible(viewer, values, second_run):
    placement, table = add_movie(viewer), make_tracks()
    if second_run:
        show_tracks(viewer, table.assign(speed=1.0), "tracks", placement).color_by = "speed"
    table["speed"] = pd.Series(values).repeat(20).reset_index(drop=True)
    layer = show_tracks(viewer, table, "tracks", placement)
    layer.color_by = "speed"
    assert (layer.track_colors[:, 3] == 1).all()
    assert len(np.unique(layer.track_colors, axis=0)) == 3


def test_a_column_with_gaps_takes_the_colormap_that_is_chosen(viewer):
    table = make_tracks().assign(speed=np.repeat([1, np.nan, 3], 20), empty=np.nan)
    layer = show_tracks(viewer, table, "tracks", add_movie(viewer), color_by="speed")
    layer.colormap = "red"
    np.testing.assert_allclose(layer.track_colors[::20], [[0, 0, 0, 1], [0.6, 0.6, 0.6, 1], [1, 0, 0, 1]], atol=0.01)
    layer.color_by = "empty"
    assert (layer.track_colors[:, 3] == 1).all()


def test_unlinked_rows_of_a_paged_table_are_never_drawn_and_always_kept(viewer, monkeypatch):
    monkeypatch.setattr("napari_saltation.gui.layers.pages.MOST_ROWS_SHOWN", 5)
    table = pd.DataFrame({"track_id": np.repeat([0, 1, 2], 4), "frame": np.arange(12), "y": 1.0, "x": 2.0})
    table["in_trajectory"] = table.track_id != 1
    layer = show_tracks(viewer, table, "trajectories", Placement())
    copy = viewer.add_layer(type(layer).create(*layer.as_layer_data_tuple()))
    for each in (layer, copy):
        assert set(each.data[:, 0]) == {0, 2}
        pd.testing.assert_frame_equal(table_of(each), table)
