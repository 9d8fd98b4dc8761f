import numpy as np
import pytest

import napari_saltation as ns
from napari_saltation.filaments.tracking.matching import switching_chances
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
    tracks = ns.follow_axon(ns.read_kymograph(movie, axon), seeds)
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


def test_a_pause_is_as_likely_to_end_within_a_second_at_any_frame_rate():
    def transition(interval):
        starts, stops, _ = switching_chances(interval)
        return np.array([[1 - starts, starts], [stops, 1 - stops]])

    assert np.linalg.matrix_power(transition(0.04), 25) == pytest.approx(transition(1.0))
