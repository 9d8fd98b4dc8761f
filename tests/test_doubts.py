"""What is offered first for checking, and redrawing by hand."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import napari_saltation as ns
from napari_saltation.filaments import doubts as filaments
from napari_saltation.grains import doubts as grains

VIEW = ns.Recording(shape=(100, 300, 420), frames=(0, 100), region=(0, 0, 300, 420), bed=ns.Bed.of(290))


def flights(seed=0):
    """Ten grains that cross the view in 100 frames."""
    frame, noise = np.arange(100), np.random.default_rng(seed).normal(0, 0.1, (10, 100))
    paths = [50 + 15 * k + (-1) ** k * 0.4 * frame + 0.002 * frame**2 + noise[k] for k in range(10)]
    parts = [pd.DataFrame({"track_id": k, "frame": frame, "y": y, "x": 4.2 * frame}) for k, y in enumerate(paths)]
    return VIEW.attach(pd.concat(parts, ignore_index=True))


@given(st.integers(0, 9), st.integers(15, 80), st.integers(0, 8))
def test_a_broken_flight_comes_first_with_its_sequel(track, frame, gap):
    whole = flights(frame)
    assert grains.doubts_in(whole).empty
    broken = ns.cut_track(whole[(whole.track_id != track) | ~whole.frame.between(frame, frame + gap - 1)], track, frame)
    assert grains.doubts_in(broken)[["track_id", "other_id", "frame"]].to_numpy().tolist() == [[track, 10, frame - 1]]


def test_a_swap_is_found_where_the_flights_meet():
    tracks = flights()
    later = (tracks.track_id < 2) & (tracks.frame > 18)
    tracks.loc[later, "track_id"] = 1 - tracks.track_id[later]
    doubts = grains.doubts_in(tracks)
    assert sorted(doubts.track_id) == [0, 1]
    assert doubts.frame.to_numpy() == pytest.approx(19, abs=1)


def test_grains_that_fly_together_come_with_each_other():
    tracks = flights()
    beside = tracks[tracks.track_id == 3].assign(track_id=10, x=lambda rows: rows.x + 0.8)
    doubts = grains.doubts_in(VIEW.attach(pd.concat([tracks, beside])))
    assert sorted(doubts[["track_id", "other_id"]].to_numpy().tolist()) == [[3, 10], [10, 3]]


def test_a_track_that_runs_through_a_bounce_is_offered_there():
    frame = np.arange(100)
    low = pd.DataFrame({"track_id": 10, "frame": frame, "y": 290 - 0.2 * abs(frame - 60), "x": 4.2 * frame})
    doubts = grains.doubts_in(VIEW.attach(pd.concat([flights(), low])))
    assert doubts[["track_id", "frame", "reason"]].iloc[0].tolist() == [10, 60, "may bounce here"]


@pytest.mark.parametrize("rows", [0, 1, 5, 9])
@pytest.mark.parametrize("subject", [grains, filaments])
def test_a_few_rows_are_no_trouble(subject, rows):
    assert set(subject.doubts_in(flights()[:rows]).track_id) <= {0}


def test_filaments_are_offered_by_their_weakest_stretch_their_loss_and_their_events():
    tracks = flights().assign(confidence=0.95, event="none", partner_id=-1)
    tracks.loc[(tracks.track_id == 4) & tracks.frame.between(30, 34), "confidence"] = 0.1
    tracks.loc[(tracks.track_id == 5) & (tracks.frame == 50), "confidence"] = 0.1
    tracks.loc[(tracks.track_id == 6) & (tracks.frame == 20), ["event", "partner_id"]] = "sever", 7
    doubts = filaments.doubts_in(tracks[(tracks.track_id != 2) | (tracks.frame < 60)])
    assert doubts[["track_id", "frame", "other_id"]].to_numpy().tolist() == [[4, 32, -1], [2, 59, -1], [6, 20, 7]]


@given(st.integers(0, 40), st.integers(3, 40), st.floats(15, 60))
def test_a_redrawn_stretch_makes_no_run_at_its_seams(first, frames, leap):
    jitter = np.random.default_rng(first).normal(0, 0.2, 60)
    resting = pd.DataFrame({"track_id": 0, "frame": range(60), "y": 5.0, "x": 20 + jitter})
    redrawn = ns.redraw_track(resting, 0, [(first, 5, 20 + leap), (first + frames, 5, 20 + leap)])
    assert redrawn.frame.tolist() == list(range(max(60, first + frames + 1)))
    assert (redrawn.x > 30).sum() == frames + 1
    assert ns.transport(redrawn, fps=1, pixel_size="0.16 µm").runs.empty
