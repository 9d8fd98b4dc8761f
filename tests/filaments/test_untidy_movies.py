"""Simulated movies with what real ones have: drawn marks, crossing axons, a shaking stage and cargo off its path."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import napari_saltation as ns
from napari_saltation.filaments.axon.crossings import uncrossed
from napari_saltation.filaments.fitting.resting import foreground
from napari_saltation.filaments.grey_movie import GreyMovie
from napari_saltation.filaments.outlines import find_outline
from napari_saltation.filaments.seeds import measure_sigma

FRAMES = np.arange(48)
STOP_AND_GO = np.cumsum(4.0 * (FRAMES % 12 > 6))
UNITS = {"frame_interval": 1, "pixel_size": 0.16e-6}


def spots(places_at, shape=(90, 220)):
    y, x = np.ogrid[: shape[0], : shape[1]]
    light = [sum(150 * np.exp(-((y - row) ** 2 + (x - at) ** 2) / 4.5) for row, at in places_at(t)) for t in FRAMES]
    return np.random.default_rng(0).poisson(20 + np.array(light)).astype(np.uint8)


def rod(y, x, length=24, slope=0.0):
    along = np.linspace(-0.5, 0.5, 4 * length) * length
    return np.column_stack([y + slope * along, x + along])


@pytest.mark.parametrize("is_box", [False, True])
@pytest.mark.parametrize("is_dark", [False, True])
def test_an_outline_drawn_round_a_cargo_is_not_tracked(is_box, is_dark):
    movie = spots(lambda t: [(45, 40 + STOP_AND_GO[t])])
    for frame, x in zip(movie, (40 + STOP_AND_GO).astype(int).tolist(), strict=True):
        if is_box:
            cv2.rectangle(frame, (x - 12, 33), (x + 12, 57), 200, 1)
        else:
            cv2.circle(frame, (x, 45), 14, 200, 2)
    tracks = ns.follow(~movie if is_dark else movie)
    assert tracks.x.tolist() == pytest.approx(40 + STOP_AND_GO, abs=0.5)


@pytest.mark.parametrize(("size", "weight"), [(0.4, 1), (0.6, 2)])
def test_a_clock_is_not_tracked(size, weight):
    movie = spots(lambda t: [(45, 40 + STOP_AND_GO[t])])
    for t, frame in enumerate(movie):
        cv2.putText(frame, f"{5 * t} s", (130, 22), cv2.FONT_HERSHEY_SIMPLEX, size, 255, weight)
    assert ns.follow(movie).x.tolist() == pytest.approx(40 + STOP_AND_GO, abs=0.5)


def test_cosmic_rays_hide_no_axon(axon):
    movie, _ = axon()
    struck = np.where(np.random.default_rng(1).random(movie.shape) < 3e-4, 4000, movie).astype(movie.dtype)
    assert ns.follow(struck).x.tolist() == pytest.approx(ns.follow(movie).x.tolist(), abs=0.3)


def test_a_cell_body_whose_noise_seems_to_move_does_not_set_the_width(monkeypatch):
    t, y, x = np.ogrid[:20, :96, :300]
    body = 900 * np.exp(-((((x - 40) / 30) ** 2 + ((y - 48) / 20) ** 2) ** 2))
    movie = np.random.default_rng(0).poisson(
        400 + body + 200 * np.exp(-((y - 48) ** 2) / 4.5) * (abs(x - 200 - t) < 15)
    )
    points = [(0, np.array(point)) for point in [(48.0, 200.0), (48.0, 40.0), (44.0, 30.0), (52.0, 50.0)]]
    monkeypatch.setattr(GreyMovie, "moving_points", lambda *_: points)
    assert measure_sigma(GreyMovie(movie, ns.FollowSettings()), [], None) == pytest.approx(1.5, abs=0.2)


@settings(max_examples=10)
@given(st.floats(45, 400))
def test_evening_out_the_bleaching_does_not_raise_the_noise(lifetime):
    glow = 60 * np.exp(-np.arange(150)[:, None] / lifetime) + np.random.default_rng(0).normal(0, 4, (150, 400))
    assert foreground(glow.astype(np.float32), 1.5).light.reshape(6, -1).std(axis=1).max() < 1.2


def test_a_cargo_in_the_shape_of_a_ring_is_no_outline():
    frame = np.full((60, 60), 20, np.uint8)
    assert find_outline(cv2.circle(frame, (30, 30), 12, 200, 2)[None]) is None


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.floats(0.06, 0.25), st.floats(0, 2 * np.pi), st.booleans())
def test_paths_that_bounce_off_each_other_are_made_to_cross(slope, angle, is_reversed):
    x = np.arange(-150.0, 150) / np.hypot(1, slope)
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    upper, lower = (np.column_stack([side * slope * np.abs(x), x]) @ turn for side in (1, -1))
    for path in uncrossed([upper, lower[::-1] if is_reversed else lower], 1.5):
        y, x = (path @ turn.T).T
        assert np.abs(np.abs(y) - slope * np.abs(x)).max() < 0.3
        assert y[0] * y[-1] < 0


@pytest.mark.parametrize("seeds", [None, [(0, 40 - 0.1 * 75, 35)]], ids=["no clicks", "one click"])
def test_filaments_keep_to_their_own_axons_through_a_shallow_crossing(drawn, seeds):
    def scene(t):
        one, other = 35 + 3.0 * t, 190 - 3.3 * t
        return [rod(40 + 0.1 * (one - 110), one, slope=0.1), rod(40 - 0.1 * (other - 110), other, slope=-0.1)]

    tracks = ns.follow(drawn(scene, len(FRAMES), (80, 220)), seeds)
    assert tracks.groupby("track_id").size().tolist() == [48] * (1 if seeds else 2)
    for _, track in tracks.groupby("track_id"):
        assert track.y.tolist() == pytest.approx(40 + 0.1 * np.sign(110 - track.x.iloc[0]) * (track.x - 110), abs=0.7)


def test_two_clicked_axons_do_not_share_the_brighter_arm_of_their_crossing(drawn):
    arms = [rod(40, 110, 240, slope) for slope in (0.1, -0.1)]
    movie = drawn(lambda t: [*arms, arms[0][:480], arms[0][:480]], 12, (80, 220))
    axons = ns.trace_axons(movie, [(0, 48, 190), (0, 32, 190)], width_px=3.3)
    assert [np.interp(20, *axon.points.T[::-1]) for axon in axons] == pytest.approx([31, 49], abs=1)


@pytest.mark.parametrize(
    "stage",
    [np.outer(np.sin(0.7 * FRAMES), [1, 2]), np.random.default_rng(1).normal(0, 1.2, (48, 2))],
    ids=["swing", "jitter"],
)
def test_a_shaking_stage_makes_no_runs(stage):
    movie = spots(lambda t: np.array([(45, 40 + STOP_AND_GO[t]), (15, 30), (70, 180), (20, 150), (75, 50)]) + stage[t])
    tracks = ns.follow(movie)
    assert tracks.along_px.tolist() == pytest.approx(STOP_AND_GO, abs=0.6)
    assert len(ns.transport(tracks, **UNITS).runs) == 4


def test_cargoes_that_jiggle_by_themselves_are_no_shake():
    jiggles = np.random.default_rng(2).normal(0, 1, (48, 3, 2))
    movie = spots(lambda t: np.array([(20, 30 + t), (45, 120), (70, 190 - t)]) + jiggles[t])
    assert np.abs(ns.trace_axons(movie)[0].drift).max() < 0.3


@pytest.mark.parametrize("seeds", [None, [(5, 30, 35)]], ids=["no clicks", "one click"])
def test_a_spot_is_followed_into_a_branch_that_its_path_does_not_take(seeds):
    def place(t):
        return 30 + 1.5 * max(t - 30, 0), 20 + 3 * t

    tracks = ns.follow(spots(lambda t: [place(t), (30, 200 - t), (30, 60 + 3 * t)]), seeds)
    track = tracks[tracks.track_id == tracks.track_id[(tracks.frame == 5) & (tracks.x < 40)].item()]
    assert np.abs(track[["y", "x"]].to_numpy() - [place(t) for t in FRAMES]).max() < 2.5
    assert track.along_px.diff().min() > 2
    assert (tracks.y > 45).sum() == (track.y > 45).sum()


def test_a_beating_filament_is_found_whole_with_no_clicks(drawn):
    def line_at(t):
        heading = 1.3 * np.sin(np.linspace(0, 5, 240) - 0.9 * t) + 0.8 * np.sin(0.4 * t)
        return [55, 30] + np.cumsum(np.column_stack([np.sin(heading), np.cos(heading)]), axis=0) / 4

    tracks = ns.follow(drawn(lambda t: [line_at(t)], 24))
    assert len(tracks) == 24
    assert tracks.length_px.median() == pytest.approx(60, abs=3)


def test_a_resting_spot_that_goes_dark_does_not_leap_to_one_that_lights_up():
    def places_at(t):
        return [(45, 30 + 6 * min(t, 20))] if t < 34 else [(51, 168) if t >= 36 else (-99, 0)]

    tracks = ns.follow(spots(places_at), [(5, 45, 60)])
    assert tracks.frame.max() == 33


@pytest.mark.parametrize("clicked", [0, 39])
def test_a_click_counts_in_a_frame_where_its_cargo_is_too_dim_to_be_held(clicked):
    frames, places = np.ogrid[:40, :140]
    shown = (abs(places - 30 - 2 * frames) < 10) & (frames != clicked)
    tracks = ns.follow_kymograph(np.random.default_rng(0).poisson(20 + 40 * shown), [(clicked, 30 + 2 * clicked)])
    assert len(tracks) >= 39
    assert tracks.x.tolist() == pytest.approx((30 + 2 * tracks.frame).tolist(), abs=1.5)
