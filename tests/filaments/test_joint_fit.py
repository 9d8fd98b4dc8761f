import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import ndtr

import napari_saltation as ns
from napari_saltation.filaments import polylines

UNITS = {"frame_interval": 1.0, "pixel_size": 0.16e-6}
FRAMES, PLACES = np.arange(60), np.arange(300)
STOP_AND_GO = np.cumsum(np.tile([0] * 12 + [3] * 8, 3))


def band(low, high, level=80):
    """The light of a filament with these ends in each frame."""
    return level * (ndtr((PLACES - low[:, None]) / 1.4) - ndtr((PLACES - high[:, None]) / 1.4))


def picture(*bands, seed=0):
    return np.random.default_rng(seed).poisson(20 + sum(bands))


def rod(y, x, length=30):
    return np.column_stack([np.full(121, y), x + np.linspace(-0.5, 0.5, 121) * length])


@pytest.mark.parametrize("lengths", [(20, 32, 45), (3, 3, 3)], ids=["filaments", "vesicles"])
@pytest.mark.parametrize("sign", [1, -1], ids=["bright", "dark"])
def test_three_that_pass_each_other_keep_their_identities(lengths, sign):
    middles = [40 + 3.2 * FRAMES, 110 + STOP_AND_GO, 260 - 3.6 * FRAMES]
    bands = [band(middle - length / 2, middle + length / 2) for middle, length in zip(middles, lengths, strict=True)]
    tracks = ns.follow_kymograph(sign * picture(*bands))
    assert tracks.groupby("track_id").size().tolist() == [60] * 3
    assert np.abs(tracks.x - np.concatenate(middles)).quantile(0.97) < 1


def test_folding_is_an_event_and_no_run():
    front = 90.0 + STOP_AND_GO
    fold = 10 * np.exp(-(((FRAMES - 25.5) / 3.5) ** 2))
    tracks = ns.follow_kymograph(
        picture(band(front - 45 + fold, front), band(front - 45 + fold, front - 45 + 2 * fold))
    )
    assert tracks.frame[tracks.event == "fold"].tolist() == pytest.approx([23], abs=2)
    assert ns.transport(tracks, **UNITS).runs.distance_um.tolist() == pytest.approx([24 * 0.16] * 3, abs=0.2)


@pytest.mark.parametrize(("way", "kind"), [(1, "sever"), (-1, "anneal")])
def test_severing_and_annealing_are_recorded_with_the_partner(way, kind):
    cut, apart = 70 + 1.5 * FRAMES, 3 * np.maximum(FRAMES - 30, 0)
    tracks = ns.follow_kymograph(picture(band(cut - 40 - apart, cut - apart), band(cut, cut + 25))[::way])
    events = tracks[tracks.event == kind]
    assert set(events.track_id) == {0, 1, 2}
    assert np.abs(events.frame - 29.5).max() < 6
    assert events.partner_id.isin([0, 1, 2]).all()
    assert (events.partner_id != events.track_id).all()


def test_what_rests_is_counted_apart_and_what_leaves_ends():
    middle = 150 + 4.0 * FRAMES
    tracks = ns.follow_kymograph(picture(band(middle - 10, middle + 10), band(0 * middle + 40, 0 * middle + 60)))
    assert (tracks.attrs["resting"], tracks.frame.max(), tracks.event.iloc[-1]) == (1, 37, "leave")


def test_confidence_falls_after_two_alike_rest_together():
    approach = 4.0 * (np.maximum(20 - FRAMES, 0) - np.maximum(FRAMES - 32, 0))
    first = 150 - approach
    second = 150 - 0.6 * approach
    tracks = ns.follow_kymograph(picture(band(first - 1, first + 1, 200), band(second - 1, second + 1, 200)), [(0, 70)])
    assert tracks.confidence[:10].min() > 0.9
    assert tracks.confidence[40:].max() < 0.75


def test_the_stages_jump_along_the_axon_is_no_run(drawn):
    def scene(t):
        specks = [rod(y, x, 1) for y, x in ((20, 30), (85, 60), (25, 100))] * 6
        return [line + np.array([3, 5]) * (t >= 12) + np.array([0, 0.2 * t]) for line in (rod(50, 60), *specks)]

    tracks = ns.follow(drawn(scene, 24), [(0, 50, 60)])
    assert tracks.drift_x_px.iloc[-1] == pytest.approx(5 + 0.2 * 23, abs=0.3)
    assert len(tracks) == 24
    assert ns.transport(tracks, **UNITS).runs.empty


def test_anterograde_follows_the_axon_round_a_hairpin(drawn):
    turn = np.linspace(0, np.pi, 60)
    axon = np.vstack([(30, -20), np.c_[50 - 20 * np.cos(turn), 95 + 20 * np.sin(turn)], (70, -20)])
    body = np.linspace(-12, 12, 97)
    movie = drawn(lambda t: [polylines.points_at(axon, start + 4 * t + body) for start in (35, 110, 185)])
    runs = ns.transport(ns.follow(movie), cell_body=(30, 0), **UNITS).runs
    assert runs.direction.tolist() == ["anterograde"] * 3


def test_polarity_channel_surround_and_exposure_leave_the_track_alone(axon):
    movie, truth = axon()
    noise = np.random.default_rng(0).integers(0, 5000, movie.shape, np.uint16)
    brighter = movie * np.where(np.arange(40) < 20, 1, 4).astype(np.uint16)[:, None, None]
    for copy in (4000 - movie, np.stack([noise, movie], 1), np.pad(movie, ((0, 0), (0, 90), (0, 0))), brighter):
        tracks = ns.follow(copy)
        assert len(tracks) == len(truth)
        assert np.abs(tracks.x - truth.x).max() < 1


@given(st.integers(0, 999), st.integers(2, 30), st.integers(16, 60), st.sampled_from([0, 1, 1e9, np.nan]))
def test_a_picture_of_noise_has_no_tracks(seed, frames, places, scale):
    assert ns.follow_kymograph(scale * np.random.default_rng(seed).normal(size=(frames, places))).empty
