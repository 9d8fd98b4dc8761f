import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import napari_saltation as ns
from napari_saltation.core.motion import classify_motion
from napari_saltation.core.tracks import steadied

T = np.arange(40.0)
ON_BED = ns.Recording(bed=ns.Bed.of(100), scene={"grain_size": 3.0})


def track(y, x, number=0):
    return pd.DataFrame({"track_id": number, "frame": range(len(T)), "y": y, "x": x})


def arc(height):
    return 100 - height * (1 - (T / 19.5 - 1) ** 2)


@given(st.floats(0.5, 5.9) | st.floats(6.1, 80), st.floats(0.2, 20))
def test_a_hop_rises_more_than_two_diameters(height, speed):
    assert set(classify_motion(track(arc(height), speed * T), ON_BED)) == {"hop" if height > 6 else "creep"}


@given(st.integers(0, 99), st.floats(0, 0.6), st.floats(10, 100))
def test_a_grain_that_jitters_on_the_spot_rests_at_any_height(seed, noise, row):
    y, x = np.random.default_rng(seed).normal((row, 50), noise, (len(T), 2)).T
    assert set(classify_motion(track(y, x), ON_BED)) == {"rest"}


def test_the_class_follows_the_bed_and_the_diameter():
    low = track(arc(5), T)
    assert classify_motion(low, ON_BED)[0] == "creep"
    assert classify_motion(low, ON_BED.updated(bed=ns.Bed.of(102)))[0] == "hop"
    assert classify_motion(low, ON_BED, diameter=2)[0] == "hop"


def test_with_no_bed_heights_are_from_the_top_of_a_resting_pile():
    pile = [track(100.0 + 20 * (i // 20), 20.0 * (i % 20), i) for i in range(80)]
    tracks = pd.concat([*pile, track(82.0, 5 * T, 80), track(40.0, 9 * T, 81)])
    classes = pd.Series(classify_motion(tracks, ns.Recording())).iloc[:: len(T)]
    assert classes.to_list() == ["rest"] * 80 + ["creep", "hop"]


def test_a_shaking_camera_moves_no_resting_grain_and_bends_no_bridge():
    shake = np.random.default_rng(0).normal(0, 5, (len(T), 2))
    grains = pd.concat([track(50.0, 30.0), track(arc(40), 9 * T).drop([20, 21])]).drop(columns="track_id")
    grains[["shake_y_px", "shake_x_px"]] = shake[grains.frame]
    grains[["y", "x"]] += shake[grains.frame]
    tracks = ns.link(grains, recording=ON_BED)
    assert tracks.groupby("track_id").motion.first().to_list() == ["hop", "rest"]
    hop = tracks[tracks.motion == "hop"]
    assert steadied(hop) == pytest.approx(np.c_[arc(40), 9 * T])
    assert hop[["shake_y_px", "shake_x_px"]].to_numpy() == pytest.approx(shake)


@given(st.integers(0, 10**6), st.integers(30, 40))
def test_scattered_grains_are_not_taken_for_large_packed_ones(seed, count):
    starts = np.random.default_rng(seed).uniform((0, 0), (80, 200), (count, 2))
    tracks = pd.concat([track(y, x + T, number) for number, (y, x) in enumerate(starts)])
    assert set(classify_motion(tracks, ns.Recording(bed=ns.Bed.of(90)))) == {"hop"}
