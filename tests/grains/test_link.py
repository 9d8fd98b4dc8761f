import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

import napari_saltation as ns
from napari_saltation.core.errors import InputError
from napari_saltation.grains.linking.assign import TOLERANCE, assign, empty_auction


def flight(grain, frames, start, velocity, acceleration=(0.0, 0.0)):
    frames = np.asarray(frames)
    t = (frames - frames[0])[:, None]
    y, x = (np.add(start, t * velocity) + t**2 * np.divide(acceleration, 2)).T
    return pd.DataFrame({"grain": grain, "frame": frames, "y": y, "x": x})


def jittered(*flights, noise=0.1):
    grains = pd.concat(flights, ignore_index=True)
    grains[["y", "x"]] += np.random.default_rng(0).normal(0, noise, (len(grains), 2))
    return grains


def whole_share(tracks, shortest=1):
    """The share of grains that have one track, and have it to themselves."""
    seen = tracks[~tracks.bridged]
    alone = seen.groupby("track_id").grain.transform("nunique") == 1
    grains = seen.assign(alone=alone).groupby("grain")
    return (grains.alone.all() & (grains.track_id.nunique() == 1))[grains.size() >= shortest].mean()


def stream(count, velocity, frames=30, side=300):
    rng = np.random.default_rng(1)
    starts, spread = rng.uniform(0, side, (count, 2)), rng.normal(0, 0.5, (count, 2))
    return jittered(*(flight(i, range(frames), starts[i], spread[i] + velocity) for i in range(count)))


@pytest.mark.parametrize("velocity", [(0, 25), (0, -25), (20, 3), (0, 0)])
def test_tracks_start_right_in_a_flow_faster_than_the_spacing(velocity):
    tracks = ns.link(stream(200, velocity))  # 10 px from one grain to the next
    assert whole_share(tracks) >= 0.98
    steps = tracks.groupby("track_id")[["y", "x"]].diff().mean()
    assert steps.to_list() == pytest.approx(velocity, abs=0.2)


def test_simulated_sand_is_linked_into_whole_flights(sand):
    truth = sand[1][sand[1].clear].rename(columns={"track_id": "grain"})
    assert whole_share(ns.link(jittered(truth[["grain", "frame", "y", "x"]])), shortest=10) >= 0.95


@pytest.mark.parametrize("unit", [76e-6, 0.076, 76])
@pytest.mark.parametrize("decimals", [0, 9])
def test_the_unit_of_length_changes_no_link(sand, unit, decimals):
    grains = jittered(sand[1].loc[sand[1].clear, ["frame", "y", "x"]]).round(decimals)
    grains.attrs, bed = {}, grains.y.max()
    converted = ns.link(grains.assign(y=grains.y * unit, x=grains.x * unit), bed=bed * unit)
    assert converted.track_id.equals(ns.link(grains, bed=bed).track_id)


@pytest.mark.parametrize("unit", [76e-6, 0.076, 76])
def test_converted_positions_under_a_record_in_pixels_are_refused(unit):
    grains = stream(20, (0, 5)).rename(columns={"grain": "track_id"})
    grains.attrs = {"movie": {"frames": 30, "height": 318, "width": 512}, "bed": [317, 0, 317, 1]}
    for step in (ns.link, lambda tracks: ns.hops(tracks, 3000, 76e-6)):
        assert len(step(grains))
        with pytest.raises(InputError, match="Leave y and x in pixels"):
            step(grains.assign(y=grains.y * unit, x=grains.x * unit))


@pytest.mark.parametrize("count", [1, 2, 20])
@pytest.mark.parametrize(("step", "side"), [(0.3, 300), (3e-7, 3e-4)])
def test_slow_random_walks_are_followed(count, step, side):
    rng = np.random.default_rng(0)
    y, x = (rng.uniform(0, side, (count, 2)) + rng.normal(0, step, (100, count, 2)).cumsum(axis=0)).reshape(-1, 2).T
    walks = pd.DataFrame({"grain": np.tile(range(count), 100), "frame": np.repeat(range(100), count), "y": y, "x": x})
    assert whole_share(ns.link(walks)) == 1


def test_a_flag_in_another_language_is_refused_and_not_read_as_true():
    with pytest.raises(InputError, match="bridged column holds 'FALSCH'"):
        ns.link(stream(3, (0, 5)).assign(bridged="FALSCH"))


def test_a_lone_wanderer_in_whole_pixels_is_one_track():
    path = np.random.default_rng(0).normal(0, 0.3, (100, 2)).cumsum(axis=0).round()
    assert ns.link(np.c_[range(100), path]).track_id.nunique() == 1


def test_a_gap_counts_in_real_frames_and_its_points_are_marked():
    frames = [*range(1000, 1012), *range(1018, 1030)]
    tracks = ns.link(flight(0, frames, (50, 0), (-2, 9), (0.02, 0.05)).assign(snr=8.0))
    expected = flight(0, range(1000, 1030), (50, 0), (-2, 9), (0.02, 0.05))
    assert tracks.track_id.eq(0).all()
    assert tracks[["frame", "y", "x"]].to_numpy() == pytest.approx(expected[["frame", "y", "x"]].to_numpy())
    assert tracks.frame[tracks.bridged].to_list() == list(range(1012, 1018))
    assert tracks.snr.isna().equals(tracks.bridged)


@pytest.mark.parametrize("frames", [[0, 1], [3, 4, 5], range(0, 60, 5)])
def test_a_few_clicked_frames_are_enough(frames):
    grains = pd.concat([flight(0, frames, (50, 0), (-1, 3)), flight(1, frames, (150, 40), (1, 4))])
    assert whole_share(ns.link(grains)) == 1


def test_grains_seen_in_only_some_frames_keep_their_tracks():
    assert whole_share(ns.link(stream(100, (1, 9), frames=60).sample(frac=0.6, random_state=0))) > 0.7


def test_a_gap_past_the_limit_is_not_bridged():
    grains = flight(0, [*range(12), *range(18, 30)], (50, 0), (-2, 9))
    assert ns.link(grains, longest_gap=6).track_id.nunique() == 1
    assert ns.link(grains, longest_gap=5).track_id.nunique() == 2


def test_grains_that_cross_slowly_as_one_blob_keep_their_own_tracks():
    a, b = flight(0, range(60), (40, 0), (0.3, 4)), flight(1, range(60), (58, 0), (-0.3, 4))
    merged = abs(a.y - b.y) < 3
    blob = a[merged].assign(y=49.0, grain=np.nan)
    grains = jittered(a[~merged], b[~merged], blob, flight(2, range(60), (9, 0), (0, 5)), noise=0.05)
    tracks = ns.link(grains)
    assert whole_share(tracks) == 1
    assert tracks.groupby("track_id").size().to_list() == [60, 60, 60]


@pytest.mark.parametrize("bed", [100.0, (99, 0, 101, 200), "none"])
def test_a_flight_ends_at_the_bed(bed):
    falling = flight(0, range(20), (80, 0), (1, 5))
    rising = flight(1, range(20, 40), (99.5, 99), (-0.9, 4.2))
    assert whole_share(ns.link(jittered(falling, rising, noise=0.05), bed=bed)) == 1


def test_a_tumbling_grain_among_resting_ones_keeps_its_track():
    rng = np.random.default_rng(2)
    resting = [flight(i, range(20), (100 + 30 * (i // 20), 30 * (i % 20)), (0, 0)) for i in range(100)]
    path = np.cumsum((0, 12) + np.cumsum(rng.normal(0, 1.2, (3, 20, 2)), axis=1) * (0.3, 1), axis=1)
    moving = [flight(100 + i, range(20), (0, 0), (0, 0)) for i in range(3)]
    moving = [each.assign(y=path[i, :, 0] + 20, x=path[i, :, 1] + 150 * i) for i, each in enumerate(moving)]
    assert whole_share(ns.link(pd.concat(resting + moving).round())) == 1


@given(st.lists(st.tuples(st.integers(0, 8), *[st.integers(0, 6) | st.floats(-1e4, 1e4)] * 2), max_size=60))
def test_every_detection_comes_out_once(points):
    grains = pd.DataFrame(points, columns=["frame", "y", "x"]).assign(row=range(len(points)))
    tracks = ns.link(grains)
    seen = tracks[~tracks.bridged].sort_values("row")
    assert seen[grains.columns].to_numpy(float).tolist() == grains.to_numpy(float).tolist()
    assert not tracks.duplicated(["track_id", "frame"]).any()
    assert np.isfinite(tracks[["y", "x"]].to_numpy(float)).all()


def test_row_order_and_linking_again_change_nothing():
    grains = stream(30, (1, 8)).sample(frac=0.9, random_state=0)
    tracks = ns.link(grains)
    assert tracks.bridged.any()
    pd.testing.assert_frame_equal(ns.link(grains.sort_index()), tracks)
    pd.testing.assert_frame_equal(ns.link(tracks), tracks)


def test_blocks_leave_no_seams(monkeypatch):
    grains = stream(20, (0, 6), frames=300).sample(frac=0.9, random_state=0)
    whole = ns.link(grains)
    monkeypatch.setattr("napari_saltation.grains.linking.link.BLOCK_FRAMES", 40)
    monkeypatch.setattr("napari_saltation.grains.linking.link.BLOCK_POINTS", 1)
    reports = []
    pd.testing.assert_frame_equal(ns.link(grains, progress=lambda *report: reports.append(report)), whole)
    assert len(reports) > 7


@pytest.mark.parametrize("side", [0, 20])
def test_thousands_of_points_within_reach_of_each_other_finish(side):
    points = np.c_[np.repeat(range(4), 1500), np.random.default_rng(0).uniform(0, side, (6000, 2))]
    assert (~ns.link(points).bridged).sum() == 6000


@pytest.mark.parametrize("count", [3, 100])
def test_scattered_points_make_no_trajectories(count):
    points = np.c_[np.repeat(range(100), count), np.random.default_rng(0).uniform(0, 400, (100 * count, 2))]
    assert ns.link(points).in_trajectory.mean() < 0.02


def test_strays_are_marked_and_come_last():
    strays = pd.DataFrame({"grain": [7, 8], "frame": [0, 9], "y": [250, 280], "x": [5, 290]})
    tracks = ns.link(pd.concat([strays, flight(0, range(20), (50, 0), (1, 9))]))
    assert tracks.in_trajectory.to_list() == [True] * 20 + [False] * 2
    assert tracks.track_id.to_list() == [0] * 20 + [1, 2]


def test_attrs_are_carried_and_the_input_is_left_alone():
    grains = flight(0, range(9), (50, 0), (1, 9))
    grains.attrs = {"bed": [90, 0, 90, 100], "settings": {"detect": {"threshold": 4}}}
    tracks = ns.link(grains, fewest_points=3)
    assert tracks.attrs["bed"] == [90, 0, 90, 100]
    assert tracks.attrs["settings"]["detect"] == {"threshold": 4}
    assert tracks.attrs["settings"]["link"]["fewest_points"] == 3
    assert list(grains.attrs["settings"]) == ["detect"]


@given(st.integers(0, 1000), st.integers(1, 8), st.integers(1, 8))
def test_the_auction_finds_the_best_assignment(seed, bidders, targets):
    gains = np.random.default_rng(seed).normal(1, 2, (bidders, targets))
    auction = empty_auction(8, targets)
    auction.options[:], auction.gains[:bidders], auction.counts[:] = range(targets), gains, targets
    assign(auction, bidders, targets)
    owner = auction.owner[:targets]
    best = gains.clip(0)[linear_sum_assignment(gains.clip(0), maximize=True)].sum()
    assert gains[owner[owner >= 0], owner >= 0].sum() == pytest.approx(best, abs=TOLERANCE * bidders)


def test_rows_that_are_there_twice_make_no_second_flight():
    grains = stream(30, (1, 8))
    once, twice = ns.link(grains), ns.link(pd.concat([grains, grains]))
    pd.testing.assert_frame_equal(twice[twice.in_trajectory], once[once.in_trajectory])
    assert len(twice) == len(once) + len(grains)
