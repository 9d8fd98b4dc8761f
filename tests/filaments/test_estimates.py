import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import napari_saltation as ns
from napari_saltation.filaments.analysis.survival import LifeTable

UNITS = {"frame_interval": 1.0, "pixel_size": 1e-6, "cell_body": "left"}


def track(steps, number=0, start=10.0, **columns):
    x = start + np.r_[0, np.cumsum(steps)]
    return pd.DataFrame({"track_id": number, "frame": np.arange(len(x)), "y": 20.5, "x": x} | columns)


def values(result):
    return result.estimates.set_index("quantity")["value"]


@given(st.lists(st.tuples(st.integers(1, 12), st.booleans()), min_size=1, max_size=30))
def test_the_survival_curve_is_scipys(bouts):
    lengths, ended = map(np.array, zip(*bouts, strict=True))
    table = LifeTable.of(lengths.astype(float), ended, np.zeros(len(bouts), int), 1)
    expected = stats.ecdf(stats.CensoredData.right_censored(lengths, ~ended)).sf.evaluate(table.steps + 1e-9)
    assert table.survival(table.counts[0]) == pytest.approx(expected)


def test_pauses_that_the_movie_cuts_short_do_not_shorten_the_estimate():
    random, tracks = np.random.default_rng(0), []
    for number in range(150):
        moving = [True]
        for chance in random.random(39):
            moving.append(moving[-1] ^ (chance < (1 / 4 if moving[-1] else 1 / 20)))
        tracks.append(track(3.0 * np.array(moving), number))
    result = ns.transport(pd.concat(tracks), **UNITS)
    pause = result.estimates.set_index("quantity").loc["pause_duration_s"]
    assert result.pauses.duration_s.mean() < 15 < pause.low < 20 < pause.high < 27


def test_runs_are_reported_by_direction_and_by_end():
    steps = [0] * 5 + [2.0] * 10 + [0] * 8 + [-3.0] * 5 + [0] * 5
    growing = 30 + np.clip(np.arange(34) - 5, 0, 10) * 0.1
    found = values(ns.transport(track(steps, start=50, length_px=growing), **UNITS))
    expected = {
        "run_speed_um_s": 2.5,
        "anterograde_run_speed_um_s": 2,
        "retrograde_run_speed_um_s": 3,
        "anterograde_run_length_um": 20,
        "retrograde_run_duration_s": 5,
        "anterograde_share": 0.5,
        "moving_share": 15 / 33,
        "reversals_per_filament": 1,
    }
    assert found[list(expected)].to_dict() == pytest.approx(expected, rel=0.03)
    assert found.leading_end_speed_um_s - found.trailing_end_speed_um_s == pytest.approx(0.05, abs=0.01)


@pytest.mark.parametrize(("count_at", "forth", "back"), [((20, 40), 2, 1), ((22, 30, 22, 65), 1, 0), ((90, 40), 0, 0)])
def test_a_point_is_passed_and_a_gap_is_crossed(count_at, forth, back):
    through, there_and_back = track([1.0] * 60), track([2.0] * 20 + [0] * 20 + [-2.0] * 20, 1)
    found = values(ns.transport(pd.concat([through, there_and_back]), **UNITS, count_at=count_at))
    assert (found.anterograde_passages_per_min, found.retrograde_passages_per_min) == pytest.approx((forth, back))


def test_traffic_and_resting_filaments_count_only_if_all_were_looked_for():
    tracks = pd.concat([track([1.0] * 60, axon_id=1), track([0.0] * 60, 1, axon_id=1)])
    assert "passages_per_min" not in values(ns.transport(tracks, **UNITS))
    recording = ns.Recording(shape=(61, 40, 120), details={"resting": 2, "axon_lengths_px": [50, 120]})
    found = values(ns.transport(tracks, recording=recording, **UNITS))
    assert (found.anterograde_passages_per_min, found.never_moving_share) == pytest.approx((0.5, 0.75))


def test_events_are_listed_and_counted():
    events = ["enter", *["none"] * 4, "fold", *["none"] * 4, "sever"]
    result = ns.transport(pd.concat([track([1.0] * 10, event=events), track([1.0] * 10, 1, event="none")]), **UNITS)
    assert result.events[["time_s", "event"]].to_numpy().tolist() == [[5, "fold"], [10, "sever"]]
    assert values(result).folds_per_filament == 0.5


def test_a_second_channel_is_measured_on_the_filament_and_above_its_ground():
    tracks = track([2.0] * 9).assign(y=20.0)
    tracks["centreline_yx_px"] = [f"20 {x - 3} 20 {x} 20 {x + 3}" for x in tracks.x]
    stack = np.full((10, 2, 40, 60), 100, np.uint16)
    for frame, x in enumerate(tracks.x.astype(int)):
        stack[frame, 1, 19:22, x - 4 : x + 5] += 40
    result = ns.transport(ns.measure_brightness(stack, tracks, channel=1), **UNITS)
    assert result.positions.second_brightness.tolist() == pytest.approx([40] * 10)
    assert values(result).second_brightness == pytest.approx(40)
    with pytest.raises(ns.InputError, match="2 channels"):
        ns.measure_brightness(stack, tracks)
