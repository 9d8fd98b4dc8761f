import numpy as np
import pandas as pd
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

import napari_saltation as ns
from napari_saltation.filaments.plots import plot_kymograph, plot_positions
from napari_saltation.samples.axon import Axon, walk

UNITS = {"frame_interval": 1.0, "pixel_size": 0.16e-6}
THERE_AND_BACK = np.cumsum([0] * 11 + [4] * 10 + [0] * 10 + [-2] * 5 + [0] * 5)


def track(along, noise=0.1, heading=(0, 1), seed=0):
    places = 100.2 + np.outer(along, heading) + np.random.default_rng(seed).normal(0, noise, (len(along), 2))
    return pd.DataFrame({"track_id": seed, "frame": range(len(along)), "y": places[:, 0], "x": places[:, 1]})


@pytest.mark.parametrize(
    "scene",
    [
        Axon(frames=3000, frame_interval_s=0.03, speed_px=0.19, run_frames=120, pause_frames=160),
        Axon(frames=100, frame_interval_s=5, speed_px=31, run_frames=3, pause_frames=6),
    ],
    ids=["30 ms", "5 s"],
)
def test_known_walks_give_their_speed_and_time_moving(scene):
    walks = [walk(scene, np.random.default_rng(seed)) for seed in range(6)]
    tracks = pd.concat(track(along, 0.25, (0.6, 0.8), seed) for seed, along in enumerate(walks))
    result = ns.transport(tracks, frame_interval=scene.frame_interval_s, pixel_size=scene.pixel_m)
    steps = pd.Series(np.concatenate([np.r_[np.diff(along), 0] for along in walks]))
    speeds = steps.abs().groupby(np.sign(steps).diff().ne(0).cumsum()).mean() * 0.16 / scene.frame_interval_s
    assert result.runs.mean_speed_um_s.mean() == pytest.approx(speeds[speeds > 0].mean(), rel=0.05)
    assert result.filaments.moving_share.mean() == pytest.approx((steps != 0).mean(), abs=0.05)


@given(st.floats(0, 1.5), st.sampled_from([0.03, 5]), st.integers(0, 99), st.booleans())
def test_a_still_filament_has_no_runs(noise, interval, seed, rounded):
    still = track(np.zeros(300), noise, seed=seed)
    result = ns.transport(still.round() if rounded else still, frame_interval=interval, pixel_size=0.16e-6)
    assert result.runs.empty
    assert result.filaments.loc[0, ["moving_share", "net_velocity_um_s"]].tolist() == [0, 0]


@pytest.mark.parametrize(
    ("heading", "cell_body", "directions"),
    [
        ((0, 1), "left", ["anterograde", "retrograde"]),
        ((0, 1), "right", ["retrograde", "anterograde"]),
        ((-1, 0), "bottom", ["anterograde", "retrograde"]),
        ((0.6, -0.8), (300, -50), ["retrograde", "anterograde"]),
        ((0, 1), None, ["forward", "backward"]),
        ((0, 1), "top", ["forward", "backward"]),
    ],
)
def test_runs_pauses_and_reversals(heading, cell_body, directions):
    result = ns.transport(track(THERE_AND_BACK, heading=heading), cell_body=cell_body, **UNITS)
    assert result.runs.direction.tolist() == directions
    assert result.runs[["start_frame", "end_frame"]].to_numpy().tolist() == [[10, 20], [30, 35]]
    assert result.runs.distance_um.tolist() == pytest.approx([6.4, 1.6], abs=0.05)
    assert result.pauses.complete.tolist() == [False, True, False]
    filament = result.filaments.iloc[0]
    assert (filament.reversals, filament.moving_share) == (1, 15 / 40)
    sign = -1 if directions[0] == "retrograde" else 1
    assert filament.net_velocity_um_s == pytest.approx(sign * 0.12, abs=0.002)
    assert ("direction is unknown" in result.summary()) == (cell_body == "top")


def test_distance_is_along_a_bend_and_heeds_oblong_pixels():
    turn = np.linspace(0, 1.5 * np.pi, 60)
    bend = pd.DataFrame({"track_id": 0, "frame": range(60), "y": 60 * np.sin(turn), "x": 60 * np.cos(turn)})
    assert ns.transport(bend, **UNITS).runs.distance_um.tolist() == pytest.approx([90 * np.pi * 0.16], rel=0.02)
    result = ns.transport(track(THERE_AND_BACK, heading=(1, 0)), fps=1, pixel_size=(0.5e-6, 0.1e-6))
    assert result.runs.distance_um[0] == pytest.approx(20, rel=0.01)


def test_a_long_gap_is_neither_run_nor_pause():
    gapped = track(np.r_[np.zeros(50), np.full(50, 80)]).drop(range(30, 70))
    result = ns.transport(gapped, **UNITS)
    assert result.runs.empty
    assert result.filaments.duration_s[0] == 58


@given(
    st.lists(
        st.tuples(st.integers(0, 2), st.integers(0, 12), st.floats(0, 50), st.floats(0, 50)),
        min_size=1,
        unique_by=lambda row: row[:2],
    )
)
def test_runs_and_pauses_fill_any_tracks_time(rows):
    result = ns.transport(pd.DataFrame(rows, columns=["track_id", "frame", "y", "x"]), **UNITS)
    assert len(result.positions) == len(rows)
    assert np.isfinite(result.positions.position_um).all()
    assert result.runs.duration_s.sum() + result.pauses.duration_s.sum() == result.filaments.duration_s.sum()


def test_the_stages_drift_is_no_movement(axon):
    movie, truth = axon(speed_px=0, drift_px=0.3)
    tracks = ns.follow(movie, truth[["frame", "y", "x"]][:1])
    assert ns.transport(tracks, **UNITS).runs.empty
    assert len(ns.transport(tracks[["track_id", "frame", "y", "x"]], **UNITS).runs) == 1


def test_measurements_follow_an_edit(axon):
    movie, truth = axon(speed_px=0, bend_px=0)
    tracks = ns.follow(movie, truth[["frame", "y", "x"]][:1])
    tracks.loc[20:, "x"] += 50
    assert ns.transport(tracks, **UNITS).runs.distance_um.tolist() == pytest.approx([8], abs=0.1)


@pytest.mark.parametrize("cell_body", ["left", "right"])
def test_the_kymograph_is_bright_between_the_tracked_ends(axon, cell_body):
    movie, truth = axon(drift_px=0.15)
    tracks = ns.follow(movie, truth[["frame", "y", "x"]][:1])
    kymograph = ns.kymograph(movie, tracks, cell_body=cell_body, **UNITS)
    result = ns.transport(tracks, cell_body=cell_body, **UNITS)
    assert kymograph.middle == pytest.approx(result.positions.position_um.to_numpy())
    between = (kymograph.position > kymograph.ends[:, :1]) & (kymograph.position < kymograph.ends[:, 1:])
    bright = kymograph.image > (kymograph.image[between].mean() + kymograph.image[~between].mean()) / 2
    assert (bright == between).mean() > 0.98
    assert plot_kymograph(kymograph).axes[0].lines[1].get_xdata() == pytest.approx(kymograph.ends[:, 1])
    assert len(plot_positions(result).axes[0].collections[0].get_segments()) == len(movie) - 1
    with pytest.raises(ns.InputError, match="not made on this movie"):
        ns.kymograph(movie[:, 5:], tracks)


def test_missing_calibration_and_bad_tables_are_explained():
    table = track(THERE_AND_BACK)
    for tracks, options, message in (
        (table, {"fps": 1}, "Give the pixel size"),
        (table, UNITS | {"fps": 1}, "not both"),
        (table.drop(columns="track_id"), UNITS, "no track_id"),
        (pd.concat([table, table]), UNITS, "two points in frame 0"),
        (table.assign(centreline_yx_px="1 2 3"), UNITS, "not pairs"),
        (table, UNITS | {"pixel_size": 0.16}, "in metres"),
        (table[:0], UNITS, "no tracks"),
    ):
        with pytest.raises(ns.InputError, match=message):
            ns.transport(tracks, **options)


def test_a_deleted_track_is_not_measured():
    tracks = ns.delete_tracks(pd.concat([track(THERE_AND_BACK), track(THERE_AND_BACK, seed=1)]), 0)
    result = ns.transport(tracks, **UNITS)
    assert set(result.filaments.track_id) == set(result.runs.track_id) == set(result.positions.track_id) == {1}


def test_the_kymograph_takes_from_the_movie_what_the_tracks_do_not_know(axon, tmp_path):
    movie, truth = axon()
    tifffile.imwrite(tmp_path / "axon.tif", movie)
    tracks = ns.follow(movie, truth[["frame", "y", "x"]][:1])
    kymograph = ns.kymograph(ns.open_movie(tmp_path / "axon.tif", fps=2, pixel_size=1e-7), tracks)
    assert (kymograph.time[1], kymograph.time_unit, kymograph.position_unit) == (0.5, "s", "µm")
