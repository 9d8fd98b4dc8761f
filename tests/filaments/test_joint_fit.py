from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import ndtr

import napari_saltation as ns
from napari_saltation.filaments import polylines
from napari_saltation.filaments.axon.landmarks import landmark_drift
from napari_saltation.filaments.fitting.choices import change_of_misfit
from napari_saltation.filaments.fitting.joint import JointFit
from napari_saltation.filaments.fitting.resting import foreground
from napari_saltation.filaments.grey_movie import GreyMovie
from napari_saltation.filaments.settings import FollowSettings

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


def test_specks_near_each_other_keep_their_places_at_a_jump(drawn):
    def scene(t):
        specks = [rod(20, 40, 1)] * 6 + [rod(32, 49, 1)] * 9
        return [line - np.array([7, 6]) * (t >= 12) for line in specks]

    drift = landmark_drift(GreyMovie(drawn(scene, 24), FollowSettings()), 1.4, lambda *_: None)
    assert drift[-1].tolist() == pytest.approx([-7, -6], abs=0.3)


def spots_on_axons(spots_at, stage):
    """Spots at `spots_at(t)` and two level, glowing axons, all carried by the stage's shift in each frame."""
    y, x = np.ogrid[:90, :260]
    light = [
        sum(8 * np.exp(-((y - dy - row) ** 2) / 4.5) for row in (25, 60))
        + sum(150 * np.exp(-((y - dy - row) ** 2 + (x - dx - column) ** 2) / 4.5) for row, column in spots_at(t))
        for t, (dy, dx) in enumerate(stage)
    ]
    return np.random.default_rng(0).poisson(20 + np.array(light))


@pytest.mark.parametrize("travel", [3.0 * FRAMES, STOP_AND_GO], ids=["steady", "stop and go"])
def test_cargoes_in_step_are_no_landmarks(travel):
    tracks = ns.follow(spots_on_axons(lambda t: [(25, 30 + travel[t]), (60, 45 + travel[t])], np.zeros((60, 2))))
    assert tracks.drift_x_px.abs().max() < 0.5
    assert tracks.groupby("track_id").along_px.agg(np.ptp).tolist() == pytest.approx([np.ptp(travel)] * 2, abs=1)


def test_cargoes_that_creep_in_step_are_outvoted_by_what_rests():
    def spots_at(t):
        late = [(10, 40), (42, 120), (78, 90), (42, 200), (10, 170)] * (t > 0)  # Too late to be landmarks.
        return [(25, 30 + 0.4 * t), (60, 45 + 0.4 * t), *late]

    assert ns.follow(spots_on_axons(spots_at, np.zeros((60, 2)))).drift_x_px.abs().max() < 0.5


def test_a_drift_as_fast_as_cargo_is_corrected_if_the_glow_shares_it():
    stage = np.outer(FRAMES, [-0.2, 0.8])
    tracks = ns.follow(spots_on_axons(lambda t: [(25, 30 + 2 * t), (76, 180), (78, 90)], stage))
    assert len(tracks) == 60
    assert np.abs(tracks[["drift_y_px", "drift_x_px"]].to_numpy() - stage).mean() < 0.3


def test_one_speck_gives_the_drift_and_jumps_if_the_glow_bears_it_out():
    stage = np.outer(FRAMES, [0.02, 0.15]) + np.outer(FRAMES > 30, [-5, 4])
    tracks = ns.follow(spots_on_axons(lambda t: [(25, 30 + 2 * t), (76, 180)], stage))
    assert np.abs(tracks[["drift_y_px", "drift_x_px"]].to_numpy() - stage).max() < 0.3


def test_one_cargo_that_creeps_is_no_landmark():
    tracks = ns.follow(spots_on_axons(lambda t: [(25, 30 + 0.4 * t)], np.zeros((60, 2))))
    assert tracks.drift_x_px.abs().max() < 0.5


@pytest.mark.parametrize("axes", [(0, 1, 2), (0, 2, 1)], ids=["level", "upright"])
def test_a_view_cropped_close_to_the_axon_shows_its_cargo(axes):
    movie = spots_on_axons(lambda t: [(25, 30 + 3 * t)], np.zeros((60, 2)))[:, 10:40]
    assert ns.follow(movie.transpose(axes)).along_px.tolist() == pytest.approx(3 * FRAMES, abs=1)


def test_specks_of_one_frame_count_as_noise_and_faint_cargoes_do_not():
    rng = np.random.default_rng(0)
    frames = np.arange(240)[:, None]
    cargoes = 2.5 * np.exp(-((((PLACES - frames) % 30) - 15) ** 2) / 4.5)
    noise = rng.normal(size=cargoes.shape)
    plain, busy, speckled = (
        foreground((noise + light).astype(np.float32), 1.5).unit.mean()
        for light in (0, cargoes, rng.permutation(cargoes) * (rng.random((240, 1)) < 0.25) * 1.3)
    )
    assert busy == pytest.approx(plain, rel=0.2)
    assert speckled > 1.5 * plain


def test_a_blinking_speck_that_strays_for_a_moment_does_not_move():
    middle = 100.0 + np.interp(FRAMES, [27, 30, 33], [0, 12, 0])
    passing = 250 - 2.0 * FRAMES
    speck = band(middle - 1.5, middle + 1.5) * (FRAMES[:, None] % 6 != 2)
    tracks = ns.follow_kymograph(picture(speck, band(passing - 1.5, passing + 1.5)))
    assert tracks.x.tolist() == pytest.approx(passing, abs=1)


def test_a_refit_is_judged_as_if_on_the_whole_kymograph():
    middles = [40 + 3.2 * FRAMES, 110 + STOP_AND_GO]
    light = picture(band(middles[0] - 9, middles[0] + 9) * (FRAMES[:, None] > 20), band(middles[1] - 2, middles[1] + 2))
    fit = JointFit(light.astype(np.float32) - 20, 1.4, FollowSettings(), [], lambda: None)
    old = max(fit.cargoes, key=lambda cargo: cargo.start)
    new = replace(old, start=old.start - 5, ends=old.ends[:-10], level=old.level[:-10], score=old.score[:-10])
    before = np.log1p(fit.residual**2 / 8).sum()
    old.shine(fit.residual, 1)
    new.shine(fit.residual, -1)
    assert change_of_misfit(fit.residual, [old], [new]) == pytest.approx(
        np.log1p(fit.residual**2 / 8).sum() - before, rel=1e-3
    )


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
