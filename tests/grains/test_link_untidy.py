"""Linking where the grains tumble, the bed is unseen, the points are mostly false, or the frames come in pairs."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import napari_saltation as ns
from napari_saltation.grains.linking.bounces import bounces_of
from napari_saltation.grains.linking.link import summary

GRAIN = {"grain_size": 3.0}


def bouncing(surface=lambda x, frame: 200.0, wobble=0.0, grains=60, every=1):
    """Grains that each make three hops, in 400 frames."""
    rng, parts = np.random.default_rng(0), []
    for grain in range(grains):
        time, x, rise, spin = rng.uniform(0, 150), rng.uniform(0, 500), rng.uniform(0.6, 1), rng.uniform(0.3, 1)
        for hop in range(3):
            frame = np.arange(np.ceil(time), time + 200)
            t, speed = frame - time, rng.uniform(0.8, 1.5)
            y = surface(x, time) - rise * t + 0.01 * t**2
            clearance = surface(x + speed * t, frame) - y
            landed = np.flatnonzero((clearance < 0) & (t > 3))[0]
            flight = {"grain": 3 * grain + hop, "frame": every * frame, "y": y, "x": x + speed * t}
            flight["y"] = y + wobble * np.sin(spin * frame)
            flight["x"] += wobble * np.cos(spin * frame)
            parts.append(pd.DataFrame(flight)[:landed])
            flown = np.interp(0, clearance[[landed, landed - 1]], t[[landed, landed - 1]])
            time, x, rise = time + flown, x + speed * flown, 0.85 * rise
    table = pd.concat(parts, ignore_index=True)
    table[["y", "x"]] += rng.normal(0, 0.05, (len(table), 2))
    return table


def link_shares(tracks, true_links):
    """The share of the true links that were made, and the share of those made that are true."""
    seen = tracks[tracks.in_trajectory & ~tracks.bridged]
    made = seen.track_id.diff() == 0
    right = (made & (seen.grain.diff() == 0) & (seen.grain >= 0)).sum()
    return right / true_links, right / made.sum()


def table_of(places, grains):
    """From (frames, points, 2). Only the first so many points of each frame are grains."""
    frames, count, _ = places.shape
    grain = np.tile(np.where(np.arange(count) < grains, np.arange(count), -1), frames)
    y, x = places.reshape(-1, 2).T
    return pd.DataFrame({"grain": grain, "frame": np.repeat(range(frames), count), "y": y, "x": x})


@pytest.mark.parametrize("seed", range(3))
def test_a_film_so_slow_that_grains_step_past_their_neighbours_is_linked(seed):
    rng, count, age = np.random.default_rng(seed), 900, np.arange(16)
    start, x, rise, speed, drag = rng.uniform((-16, -400, 5, 5, 1), (50, 640, 22, 50, 4), (count, 5)).T[..., None]
    t = age + np.ceil(start) - start
    columns = (
        np.arange(count)[:, None],
        np.ceil(start) + age,
        280 - rise * t + 1.4 * t**2,
        x + speed * t + drag * t**2 / 2,
    )
    table = pd.DataFrame(np.reshape(np.broadcast_arrays(*columns), (4, -1)).T, columns=["grain", "frame", "y", "x"])
    table = table.query("0 <= frame < 50 and y < 280 and 0 < x < 640").copy()
    table[["y", "x"]] += rng.normal(0, 0.1, (len(table), 2))
    lengths = table.groupby("grain").size()
    made, right = link_shares(ns.link(table, recording=ns.Recording(scene=GRAIN)), (lengths[lengths >= 5] - 1).sum())
    assert made > 0.85
    assert right > 0.97


@pytest.mark.parametrize("hidden_px", [0, 7])
def test_a_bed_behind_a_sill_is_found_from_where_the_paths_meet(hidden_px):
    edge = ns.Bed.of(200 - hidden_px)
    recording = ns.Recording(bed=edge, scene=GRAIN | {"found_bed": list(edge.line)})
    tracks = ns.link(bouncing().query(f"y < {200 - hidden_px}"), recording=recording)
    assert ns.Recording.of(tracks).bed.height([200, 200], [100, 600], 200) == pytest.approx(0, abs=0.8)


def test_the_flights_of_tumbling_grains_end_at_their_bounces():
    tracks = ns.link(bouncing(wobble=0.4), recording=ns.Recording(scene=GRAIN))
    flights = tracks[tracks.in_trajectory].groupby("track_id").grain
    assert flights.agg(lambda own: own.value_counts(normalize=True).max() > 0.9).mean() > 0.95
    assert flights.ngroups == pytest.approx(180, abs=6)


@given(st.floats(0.1, 3), st.floats(0, 3), st.booleans())
def test_a_track_is_cut_where_it_lands_whether_it_bounces_or_rolls_on(fall, rise, backward):
    time = np.arange(120.0)
    level = np.maximum(fall * (60 - time), rise * (time - 60))[:: -1 if backward else 1]
    arguments = np.array([0]), np.array([120]), time, level
    assert np.flatnonzero(bounces_of(*arguments, level, 3.0)) == pytest.approx([60], abs=1)
    assert not bounces_of(*arguments, level + 10, 3.0).any()


def test_a_grain_that_rolls_over_its_neighbours_is_not_cut():
    time = np.arange(200.0)
    level = 1.5 * abs(np.sin(time / 8))
    assert not bounces_of(np.array([0]), np.array([200]), time, level, level, 3.0).any()


@pytest.mark.parametrize("every", [1, 3])
def test_an_unseen_bed_is_found_from_the_turns_with_its_ripples_and_erosion(every):
    def surface(x, frame):
        return 200 + 5 * np.sin(x / 60) + frame / 80

    bed = ns.Recording.of(ns.link(bouncing(surface, every=every), recording=ns.Recording(scene=GRAIN))).bed
    x, frame = (each.ravel() for each in np.meshgrid(np.arange(150, 550, 20), [120, 200, 260]))
    assert abs(bed.height(surface(x, frame), x, every * frame)).mean() < 0.5


def test_only_a_bed_that_was_found_is_moved_to_the_turns():
    grains, low = bouncing(), ns.Bed.of(201.5)
    found = ns.Recording(bed=low, scene=GRAIN | {"found_bed": list(low.line)})

    def bed(recording, **changes):
        return ns.Recording.of(ns.link(grains, recording=recording, **changes)).bed

    assert bed(found).height(200, 300) == pytest.approx(0, abs=0.1)
    assert bed(found, bed=201.5) == low
    assert bed(found.updated(bed=ns.Bed.of(202))) == ns.Bed.of(202)
    assert bed(found, bed="none") is None
    assert bed(ns.Recording(scene=GRAIN, settings={"detect": {"bed": "none"}})) is None


def test_grains_that_turn_at_any_height_give_no_bed():
    grains = bouncing()
    grains["y"] += np.random.default_rng(1).uniform(0, 150, 60)[grains.grain // 3]
    assert ns.Recording.of(ns.link(grains, recording=ns.Recording(scene=GRAIN))).bed is None


def test_a_short_clip_is_linked_among_twice_as_many_false_points():
    rng = np.random.default_rng(3)
    places = rng.uniform(0, 380, (6, 900, 2))
    places[:, :300] = rng.normal(places[0, :300] + np.arange(6)[:, None, None] * rng.normal(0, 2, (300, 2)), 0.3)
    assert min(link_shares(ns.link(table_of(places, 300)), 1500)) > 0.93


@pytest.mark.parametrize("kicked_share", [0.03, 0.1, 1])
def test_exact_positions_are_followed_through_jerks(kicked_share):
    rng = np.random.default_rng(0)
    kicks = rng.normal(0, 1, (40, 100, 2)) * (rng.random((40, 100, 1)) < kicked_share)
    places = rng.uniform(0, 500, (100, 2)) + (rng.normal(0, 2, (100, 2)) + kicks.cumsum(axis=0)).cumsum(axis=0)
    assert min(link_shares(ns.link(table_of(places, 100)), 3900)) > 0.99


@settings(max_examples=5)
@given(st.integers(0, 999), st.integers(2, 12), st.integers(100, 400))
def test_noise_is_left_unlinked_and_the_user_is_told(seed, frames, count):
    tracks = ns.link(table_of(np.random.default_rng(seed).uniform(0, 300, (frames, count, 2)), 0))
    assert not tracks.in_trajectory.any()
    assert "No motion could be learned" in summary(tracks)
    assert len(ns.Recording.of(ns.link(tracks)).notes) == 1


def double_frames(pace, pairs=8, count=150):
    """Unrelated pairs of frames, with a step that grows with height."""
    rng = np.random.default_rng(0)
    first = rng.uniform(0, 300, (pairs, count, 2))
    step = pace * (np.stack([0 * first[..., 0], 2 - first[..., 0] / 300], axis=-1) + rng.normal(0, 0.08, first.shape))
    return table_of(np.stack([first, first + step], axis=1).reshape(-1, count, 2), count)


@pytest.mark.parametrize("pace", [0.5, 4, 12])
@pytest.mark.parametrize("first_frame", [0, 1])
def test_double_frames_are_recognised_from_the_points(pace, first_frame):
    tracks = ns.link(double_frames(pace).assign(frame=lambda table: table.frame + first_frame))
    assert min(link_shares(tracks, 1200)) > 0.95
    assert set(tracks[tracks.in_trajectory].groupby("track_id").size()) == {2}
    assert "pair_interval" in summary(tracks)


@pytest.mark.parametrize("timed", [True, False])
def test_double_frames_give_the_velocity_at_each_height(timed):
    grains = double_frames(4)
    if timed:
        tracks = ns.link(grains.assign(time_frames=500 * (grains.frame // 2) + grains.frame % 2))
    else:
        tracks = ns.link(grains, pair_interval=2e-4)
    layers = ns.profiles(tracks, fps=5000 if timed else 20, pixel_size=1e-4, bed=300, bin_height=5e-3).iloc[:6]
    assert layers.horizontal_mean_m_s.to_list() == pytest.approx(2 + layers.height_m / 0.015, rel=0.03)


@given(st.integers(1, 4), st.integers(1, 5))
def test_a_few_grains_in_known_pairs_are_paired(pairs, count):
    tracks = ns.link(double_frames(2, pairs, count), pair_interval=1e-4)
    assert link_shares(tracks, pairs * count) == (1, 1)
