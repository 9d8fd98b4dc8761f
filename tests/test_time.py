"""Dropped frames, repeated frames and a change of rate, from the movie through to the speeds."""

import cv2
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import napari_saltation as ns
from napari_saltation.filaments.plots import plot_kymograph
from napari_saltation.samples import axon
from napari_saltation.samples.sand import Sand, simulate

SAND = Sand(14, frames=150, shape=(128, 224), tint=(1.0,))
SAND_UNITS = {"fps": SAND.fps, "pixel_size": SAND.pixel_m, "bed": SAND.bed_row}
AXON_UNITS = {"frame_interval": 1.0, "pixel_size": 0.16e-6}


class Timed(np.ndarray):
    """Frames that know their times, as an opened movie's do."""


def filmed(movie, frames, stamped):
    picked = movie[frames].view(Timed)
    picked.time_frames = frames.astype(float) if stamped else None
    return picked


def faults(count):
    """Which of the camera's frames a file holds, and whether it has time stamps."""
    every = np.arange(count)
    lost = np.isin(every % 37, (5, 18, 19, 30))
    return {
        "dropped": (every[~lost], True),
        "slower halfway": (every[(every < count // 2) | (every % 2 == 0)], True),
        "repeated for playback": (np.sort(np.r_[every, every[::5]]), False),
        "each frame twice": (every.repeat(2), False),
        "repeated over dropped frames": (np.maximum.accumulate(every * ~lost), False),
    }


@pytest.fixture(scope="module")
def grains():
    movie = simulate(SAND, 5)[0]
    return movie, ns.saltation(ns.link(ns.detect(movie)), **SAND_UNITS, bin_height=0.1)


def assert_same_physics(found, expected, share=0.03):
    whole, seen = (each.hops.dropna(subset="liftoff_speed_m_s") for each in (expected, found))
    place = ["liftoff_time_s", "liftoff_position_m"]
    apart = np.abs(whole[place].to_numpy()[:, None] - seen[place].to_numpy()).sum(axis=2)
    matched = apart.min(axis=1) < 1e-3
    assert matched.mean() > 0.8
    ratio = seen.liftoff_speed_m_s.to_numpy()[apart.argmin(axis=1)] / whole.liftoff_speed_m_s
    assert np.median(ratio[matched]) == pytest.approx(1, abs=0.01)
    for column in ("horizontal_mean_m_s", "grains_per_m2"):
        assert found.profiles[column][0] == pytest.approx(expected.profiles[column][0], rel=share)


@pytest.mark.parametrize("fault", faults(1))
def test_grains_keep_their_speeds_and_times(grains, fault):
    frames, stamped = faults(SAND.frames)[fault]
    tracks = ns.link(ns.detect(filmed(grains[0], frames, stamped)))
    assert tracks.time_frames.to_numpy() == pytest.approx(frames[tracks.frame])
    share = 0.15 if fault == "slower halfway" else 0.03  # its first half has twice the frames, and so the weight
    assert_same_physics(ns.saltation(tracks, **SAND_UNITS, bin_height=0.1), grains[1], share)
    pd.testing.assert_frame_equal(ns.link(tracks), tracks)


def test_repeats_are_found_after_lossy_compression(grains):
    frames = faults(SAND.frames)["repeated for playback"][0]
    qualities = ([cv2.IMWRITE_JPEG_QUALITY, 90 + frame % 5] for frame in range(len(frames)))
    lossy = [cv2.imencode(".jpg", image, how)[1] for image, how in zip(grains[0][frames], qualities, strict=True)]
    tracks = ns.link(ns.detect(np.array([cv2.imdecode(image, cv2.IMREAD_GRAYSCALE) for image in lossy])))
    assert tracks.time_frames.to_numpy() == pytest.approx(frames[tracks.frame])


@given(st.integers(0, 999), st.integers(1, 30), st.integers(0, 30), st.booleans())
def test_resting_and_glittering_grains_are_not_repeated_frames(seed, resting, moving, rounded):
    rng, frame = np.random.default_rng(seed), np.arange(120)[:, None, None]
    velocity = np.r_[np.zeros((resting, 2)), rng.normal(0, 2, (moving, 2))]
    places = rng.uniform(0, 300, velocity.shape) + np.maximum(frame - 50, 0) * velocity
    places += rng.normal(0, 0.1, places.shape)
    points = np.c_[frame.repeat(len(velocity)), places.reshape(-1, 2).round(0 if rounded else 4)]
    assert "time_frames" not in ns.link(points[rng.random(len(points)) < 0.8])


def test_an_edit_bridges_at_the_right_times():
    frame = np.r_[0:8, 11:20]
    time = frame + 3.0 * (frame > 12)
    tracks = pd.DataFrame({"track_id": frame // 10, "frame": frame, "y": 9.0, "x": 2 * time, "time_frames": time})
    joined = ns.join_tracks(tracks, [0, 1])
    assert joined.frame.to_list() == list(range(20))
    assert joined.x.to_numpy() == pytest.approx(2 * joined.time_frames)


def test_times_that_contradict_each_other_are_refused():
    grains = pd.DataFrame({"frame": [0, 1, 1], "y": 1.0, "x": [1.0, 2, 3], "time_frames": [0, 1, 2]})
    with pytest.raises(ns.InputError, match="does not give frame 1 one time"):
        ns.link(grains)


@pytest.mark.parametrize("fault", faults(1))
def test_filaments_keep_their_speeds_and_times(fault):
    movie, truth = axon.simulate(axon.Axon(frames=60, shape=(80, 320), axons=1, speed_px=2.5), seed=1)
    seed, (frames, stamped) = truth[["frame", "y", "x"]][:1], faults(60)[fault]
    expected = ns.transport(ns.follow(movie, seed), **AXON_UNITS).runs
    tracks = ns.follow(faulty := filmed(movie, frames, stamped), seed)
    result = ns.transport(tracks, **AXON_UNITS)
    assert result.positions.time_s.to_list() == frames.tolist()
    speeds = [runs.distance_um.sum() / runs.duration_s.sum() for runs in (result.runs, expected)]
    assert speeds[0] == pytest.approx(speeds[1], rel=0.08)
    kymograph = ns.kymograph(faulty, tracks, **AXON_UNITS)
    assert kymograph.time.tolist() == frames.tolist()
    assert plot_kymograph(kymograph).axes[0].get_ylim() == pytest.approx((frames[-1] + 0.5, -0.5))
