import numpy as np
import pandas as pd
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

import napari_saltation as ns
from napari_saltation.filaments.tracking.table import tracked_axons
from napari_saltation.samples.axon import Axon, simulate

UNITS = {"frame_interval": 1.0, "pixel_size": 0.16e-6}


@pytest.fixture(scope="module")
def scene():
    movie, truth = simulate(Axon(frames=40, axons=1, shape=(80, 300)), seed=2)
    seeds = truth[truth.frame == 0][["frame", "y", "x"]]
    return movie, seeds, ns.follow(movie, seeds)


def test_the_steps_give_what_follow_gives(scene):
    movie, seeds, whole = scene
    (axon,) = ns.trace_axons(movie, seeds)
    tracks = ns.follow_kymograph(ns.read_kymograph(movie, axon), seeds)
    assert tracks[["y", "x"]].to_numpy() == pytest.approx(whole[["y", "x"]].to_numpy(), abs=0.05)


def test_a_filament_that_is_cut_and_joined_keeps_its_runs(scene):
    tracks = scene[2]
    cut = ns.cut_track(tracks, 0, 20)
    cut.loc[cut.track_id == 1, "along_px"] -= 50  # as if the second part had been tracked on its own
    before, after = (ns.transport(each, **UNITS).filaments for each in (tracks, ns.join_tracks(cut, [0, 1])))
    assert after.net_distance_um[0] == pytest.approx(before.net_distance_um[0], abs=0.3)


def test_an_edit_keeps_what_was_measured_in_bridged_rows(scene):
    tracks = scene[2].assign(bridged=lambda table: table.frame.isin([5, 19]))
    cut = ns.cut_track(tracks, 0, 20)
    assert cut.frame[cut.bridged].to_list() == [5]
    assert cut.length_px[5] == tracks.length_px[5]


def test_a_drawn_path_gives_a_tiff_that_is_tracked_in_its_own_units(scene, tmp_path):
    movie, _, whole = scene
    (axon,) = ns.trace_axons(movie)
    ns.read_kymograph(movie, axon.points[::12], frame_interval=2, pixel_size=0.16e-6).save(tmp_path / "axon.tif")
    with tifffile.TiffFile(tmp_path / "axon.tif") as file:
        assert file.pages.first.resolution == pytest.approx((1 / 0.16, 0.5), rel=0.01)
    found = ns.transport(ns.follow_kymograph(tmp_path / "axon.tif")).filaments
    expected = ns.transport(whole, **UNITS).filaments
    assert found.net_velocity_um_s[0] == pytest.approx(expected.net_velocity_um_s[0] / 2, rel=0.03)


@pytest.mark.parametrize("path", [[(5, 5)], [(5, 5), (5, 6)], [(500, 0), (500, 90)], "left"])
def test_a_path_that_is_none_is_refused(scene, path):
    with pytest.raises(ns.InputError, match="path"):
        ns.read_kymograph(scene[0], path)


@given(st.integers(0, 11), st.integers(0, 11))
def test_trimming_keeps_every_row_and_measures_only_those_asked_for(first, more):
    tracks = pd.DataFrame({"track_id": 3, "frame": range(12), "y": 5.0, "x": np.arange(12.0)})
    trimmed = ns.trim_track(tracks, 3, first, first + more)
    assert sorted(trimmed.frame) == list(range(12))
    assert trimmed.frame[trimmed.in_trajectory].tolist() == list(range(first, min(first + more + 1, 12)))


def test_a_splice_between_two_resting_filaments_is_no_run(drawn):
    rod = np.column_stack([np.full(121, 50.0), np.linspace(-15, 15, 121)])
    movie = drawn(lambda t: [rod + np.array([0, 30]), rod + np.array([0, 95])])
    tracks = ns.follow(movie, [(0, 50, 30), (0, 50, 95)])
    joined = ns.join_tracks(ns.trim_track(ns.trim_track(tracks, 0, last=9), 1, first=10), [0, 1])
    for edited in (ns.retrack(movie, tracks, 0, (10, 50, 95)), joined):
        assert np.ptp(edited.x[edited.track_id == 0]) > 60
        assert ns.transport(edited, **UNITS).runs.empty


def test_tracks_without_their_drift_columns_still_give_their_axon(scene):
    (axon,) = tracked_axons(scene[2].drop(columns=["drift_y_px", "drift_x_px"])).values()
    assert axon.drift.shape == (40, 2)
    assert not axon.drift.any()
