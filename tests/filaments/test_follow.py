import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import napari_saltation as ns
from napari_saltation.filaments import polylines
from napari_saltation.filaments.tracking.follow import summary

ALONG = np.linspace(-0.5, 0.5, 241)


def clicks(truth, frame=0, off=(1.5, -1.0)):
    return truth[truth.frame == frame][["frame", "y", "x"]].to_numpy() + np.r_[0, off]


def misses(tracks, truth):
    """The distance from each true row to its tracked one: NaN where there is none."""
    both = truth.merge(tracks, on=["track_id", "frame"], how="left")
    return np.hypot(both.y_x - both.y_y, both.x_x - both.x_y)


def rod(centre, angle=0.0, length=36, bend=0.0):
    turned = angle + bend * ALONG
    line = np.cumsum(np.c_[np.sin(turned), np.cos(turned)], axis=0) * length / 240
    return line - line[120] + centre


SCENES = {
    "clear": ({}, 0.2),
    "dim": ({"photons": 14}, 0.9),
    "jumping": ({"speed_px": 24, "length_px": (12, 24)}, 0.2),
    "blobs and drift": ({"blobs_per_axon": 3, "drift_px": 0.15}, 0.3),
    "bleaching": ({"bleach": 0.85}, 0.4),
    "upright": ({"angle_deg": 90, "shape": (256, 96)}, 0.2),
    "diagonal": ({"angle_deg": 50, "shape": (192, 192)}, 0.2),
    "wide": ({"blur_px": 3.0}, 0.3),
    "still": ({"speed_px": 0}, 0.2),
    "creeping": ({"speed_px": 0.2, "photons": 25}, 0.5),
    "passing": ({"filaments_per_axon": 2, "pause_frames": 3, "seed": 2}, 0.3),
}


@pytest.mark.parametrize(("changes", "error"), SCENES.values(), ids=SCENES)
def test_every_frame_is_held_to_a_fraction_of_a_pixel(axon, changes, error):
    movie, truth = axon(**changes)
    tracks = ns.follow(movie, clicks(truth))
    miss = misses(tracks, truth)
    assert (miss < 5).all()
    assert miss.mean() < error
    assert (tracks.length_px / truth.length_px - 1).abs().mean() < 0.05


def test_an_unseeded_filament_passes_without_stealing_the_track(axon):
    movie, truth = axon(filaments_per_axon=2, pause_frames=3, seed=2)
    places = truth.pivot(index="frame", columns="track_id", values="along_px")
    assert np.ptp(np.sign(places[0] - places[1])) == 2
    assert (misses(ns.follow(movie, clicks(truth)[:1]), truth[truth.track_id == 0]) < 3).all()


def test_a_seed_in_the_middle_is_tracked_both_ways_and_numbers_its_track(axon):
    movie, truth = axon(axons=2, shape=(160, 256))
    tracks = ns.follow(movie, clicks(truth, frame=22)[::-1])
    assert (misses(tracks.assign(track_id=1 - tracks.track_id), truth) < 1).all()


def test_positions_have_no_bias_towards_whole_pixels(drawn):
    movie = drawn(lambda t: [rod((50.3, 40 + 1.05 * t))])
    tracks = ns.follow(movie, [(0, 50, 40)])
    assert np.abs(tracks.x - 40 - 1.05 * tracks.frame).max() < 0.3
    assert tracks.y.mean() == pytest.approx(50.3, abs=0.05)
    assert (tracks.end2_x_px - tracks.end1_x_px).mean() == pytest.approx(36, abs=0.3)


LOOP = np.linspace(-3.2, 3.2, 4000)
LOOP = (
    np.c_[22 * np.cos(1.6 * LOOP), -26 * np.sin(1.6 * LOOP)] * np.exp(-(LOOP[:, None] ** 2) / 6)
    + np.c_[np.full(4000, 55), 65 + 16 * LOOP]
)
OFF_AXON = {
    "sideways": lambda t: rod((25 + 3 * t, 60)),
    "spinning": lambda t: rod((55, 60), 0.12 * t),
    "beating": lambda t: rod((50, 50 + t), 0.3, 70, 4 * np.sin(t / 5)),
    "curled": lambda t: rod((35 + t, 45 + t), 0.05 * t, 70, 5.3),
    "hopping": lambda t: rod((55 + 28 * np.sin(1.1 * t), 65 + 40 * np.cos(0.8 * t)), 0.1 * t, 20),
    "through a loop": lambda t: polylines.points_at(LOOP, 50 + 5 * t + 70 * ALONG),
}


@pytest.mark.parametrize("line_at", OFF_AXON.values(), ids=OFF_AXON)
def test_a_bent_or_free_filament_has_its_midpoint_and_length_along_the_curve(drawn, line_at):
    tracks = ns.follow(drawn(lambda t: [line_at(t)]), [(0, *line_at(0)[100])])
    assert tracks.frame.tolist() == list(range(20))
    assert np.abs(tracks[["y", "x"]].to_numpy() - [line_at(t)[120] for t in range(20)]).max() < 1.5
    assert tracks.length_px.median() == pytest.approx(polylines.arc_lengths(line_at(0))[-1], rel=0.03)
    assert polylines.nearest(line_at(19), polylines.from_text(tracks.centreline_yx_px.iloc[-1]))[1].mean() < 0.5


def test_a_dim_beating_filament_is_not_taken_for_a_short_one_that_slides(drawn):
    movie = drawn(lambda t: [rod((70, 60 + t), 0.3, 70, 4 * np.sin(t / 6))], 40, (140, 160), photons=25)
    assert ns.follow(movie, [(0, 70, 60)]).length_px.median() == pytest.approx(70, rel=0.03)


def test_a_width_larger_than_the_frame_is_no_crash():
    with pytest.raises(ns.InputError, match="on nothing"):
        ns.follow(np.zeros((5, 8, 8), np.uint16), [(0, 4, 4)], width_px=40)


def test_a_filament_that_leaves_the_frame_ends_there(drawn):
    tracks = ns.follow(drawn(lambda t: [rod((50, 70 + 7 * t))]), [(0, 50, 70)])
    assert np.abs(tracks.x - 70 - 7 * tracks.frame).max() < 1
    assert tracks.confidence.iloc[-1] < 0.7 < tracks.confidence.iloc[0]
    assert (tracks.frame.iloc[-1], tracks.event.iloc[-1], summary(tracks)) == (8, "leave", "Followed 1 filament.")


def test_a_seed_on_a_filament_that_is_entering_gets_its_whole_length(drawn):
    tracks = ns.follow(drawn(lambda t: [rod((50, -5 + 5 * t))]), [(0, 50, 6)])
    assert np.abs(tracks.x + 5 - 5 * tracks.frame).max() < 1
    assert tracks.frame.iloc[-1] == 19


def test_a_filament_that_vanishes_does_not_become_its_neighbour(drawn):
    movie = drawn(lambda t: [rod((50, 25 + t))] * (t < 10) + [rod((50, 100)), rod((66, 40))])
    assert ns.follow(movie, [(0, 50, 25)]).frame.tolist() == list(range(10))


@pytest.mark.parametrize("motion", ["axon", "free"])
def test_a_short_gap_is_bridged_and_marked(drawn, motion):
    movie = drawn(lambda t: [rod((50, 30 + 2 * t))] * (t not in (8, 9)))
    tracks = ns.follow(movie, [(0, 50, 30)], motion=motion)
    assert tracks.frame[tracks.bridged].tolist() == [8, 9]
    assert tracks.confidence[tracks.bridged].tolist() == [0, 0]
    assert np.abs(tracks.x - 30 - 2 * tracks.frame).max() < 0.6
    assert ns.follow(movie, [(0, 50, 30)], motion=motion, max_gap=1).frame.max() == 7


def test_a_box_or_a_line_seeds_the_same_track_as_a_point(axon):
    movie, truth = axon()
    _, y, x = clicks(truth, 5, (0, 0))[0]
    box = [(5, y + dy, x + dx) for dy, dx in ((-20, -45), (-20, 30), (12, 30), (12, -45))]
    tracks = ns.follow(movie, [box, [(5, y + 1, x - 9), (5, y - 1, x + 8)], [(5, y, x)]])
    for number in range(3):
        assert (misses(tracks, truth.assign(track_id=number)) < 0.6).all()


def test_a_line_tells_apart_two_filaments_that_overlap(drawn):
    movie = drawn(lambda t: [rod((50, 55 - 1.5 * t), length=30), rod((50, 75 + 1.5 * t), length=40)])
    tracks = ns.follow(movie, [[(0, 50, 41), (0, 51, 69)]])
    assert np.abs(tracks.x - 55 + 1.5 * tracks.frame).max() < 1.5


def test_with_no_seeds_the_moving_filaments_are_found_and_nothing_else(axon):
    movie, truth = axon(axons=2, shape=(160, 256), blobs_per_axon=2, drift_px=0.1)
    tracks = ns.follow(movie)
    assert len(tracks) == len(truth)
    assert (misses(tracks, truth) < 2).all()


def test_still_filaments_noise_and_darkness_give_no_tracks(axon):
    noise = np.random.default_rng(0).integers(90, 110, (12, 64, 64), np.uint16)
    for movie in (axon(speed_px=0)[0], noise, noise * 0):
        tracks = ns.follow(movie)
        assert tracks.empty
        assert {"track_id", "frame", "y", "x", "length_px"} <= set(tracks)


def test_a_seed_on_nothing_is_named(axon, caplog):
    movie, truth = axon()
    far = truth.iloc[truth.along_px.argmax()]
    for empty in ((0, 3, 120), (0, far.y, far.x)):  # the background, and the bare axon
        with pytest.raises(ns.InputError, match=r"Seed 0 \(frame 0.*lies on nothing"):
            ns.follow(movie, [empty])
    tracks = ns.follow(movie, [(0, 3, 120), *clicks(truth)])
    assert set(tracks.track_id) == {1}
    assert (
        tracks.attrs["notes"] == caplog.messages == ["Seed 0 (frame 0, y 3, x 120) lies on nothing, and was left out."]
    )


def test_any_dtype_colour_or_channel_gives_the_same_track(axon):
    movie, truth = axon()
    expected = ns.follow(movie, clicks(truth))[["y", "x"]]
    bordered = movie * 1e-6 - 1
    bordered[:, :, :2] = np.nan
    for copy, changes in (
        (bordered + 1, {}),
        (np.nan_to_num(bordered + 1, nan=np.finfo("f4").min), {}),
        (np.ma.masked_invalid(bordered + 1), {}),
        (movie.astype(">i4") - 5000, {}),
        (da.from_array(movie, chunks=(7, -1, -1)), {}),
        (np.stack([movie // 9, movie, movie * 0], axis=-1), {}),
        (np.stack([movie[::-1], movie], axis=1), {"channel": 1}),
    ):
        tracks = ns.follow(copy, clicks(truth), **changes)
        pd.testing.assert_frame_equal(tracks[["y", "x"]], expected, atol=0.1)


def test_the_paper_preset_holds_a_clear_filament_but_not_one_that_jumps(axon):
    movie, truth = axon()
    tracks = ns.follow(movie, clicks(truth), preset="paper")
    assert (misses(tracks, truth) < 3).all()
    assert (tracks.window_length_px / truth.length_px).between(0.85, 1.15).all()
    movie, truth = axon(speed_px=24, length_px=(12, 24))
    assert (misses(ns.follow(movie, clicks(truth), preset="paper"), truth) < 5).mean() < 0.8


def test_a_click_corrects_a_track_from_there_on(drawn):
    movie = drawn(lambda t: [rod((50, 25 + 4 * t))] * (not 6 <= t < 12))
    lost = ns.follow(movie, [(0, 50, 25)])
    assert lost.frame.max() == 5
    mended = ns.retrack(movie, lost, 0, (15, 51, 85))
    assert mended.frame.tolist() == [*range(6), *range(12, 20)]
    assert np.abs(mended.along_px - 4 * mended.frame).max() < 0.6
    table = pd.DataFrame({"track_id": 0, "frame": [0, 15], "y": [50, 51], "x": [25, 85]})
    assert np.abs(ns.follow(movie, table).x - mended.x).max() < 0.2


def test_a_correction_leaves_earlier_frames_and_other_tracks_alone(drawn):
    movie = drawn(lambda t: [rod((30, 25 + 4 * t)), rod((80, 100 - 3 * t))])
    tracks = ns.follow(movie, [(0, 30, 25), (0, 80, 100)])
    changed = ns.retrack(movie, tracks, 0, (12, 80, 64))
    assert changed.y[changed.track_id == 0].round().tolist() == [30] * 12 + [80] * 8
    pd.testing.assert_frame_equal(changed[changed.track_id == 1], tracks[tracks.track_id == 1])


@pytest.mark.parametrize("motion", ["auto", "free"])
def test_progress_is_reported_and_can_cancel(axon, motion):
    def cancel(stage, done, total):
        raise KeyboardInterrupt

    movie, truth = axon()
    with pytest.raises(KeyboardInterrupt):
        ns.follow(movie, clicks(truth), progress=cancel, motion=motion)


@pytest.mark.parametrize(
    ("cut", "seeds", "changes", "message"),
    [
        (np.s_[0], None, {}, "single image"),
        (np.s_[:], [(99, 5, 5)], {}, "outside the movie"),
        (np.s_[:], [(5, 5)], {}, "2-D"),
        (np.s_[:], [[(0, 5, 5), (1, 5, 9)]], {}, "one frame"),
        (np.s_[:], None, {"channel": 2}, "no channel 2"),
        (np.s_[:, None, None], None, {}, "extra axes"),
    ],
)
def test_bad_input_is_explained(axon, cut, seeds, changes, message):
    with pytest.raises(ns.InputError, match=message):
        ns.follow(axon()[0][cut], seeds, **changes)


@given(st.integers(0, 999), st.integers(8, 60), st.integers(8, 60), st.sampled_from([0, 1e-30, 1e14, np.nan, -3e38]))
def test_any_small_movie_gives_tracks_or_a_plain_refusal(drawn, seed, height, width, odd):
    rng = np.random.default_rng(seed)
    start, step, angle = rng.uniform(0, (height - 1, width - 1)), rng.normal(0, 2, 2), rng.uniform(0, 3)
    movie = drawn(lambda t: [rod(start + t * step, angle, 15)], 8, (height, width)).astype(np.float32)
    movie[:, :, : seed % 6] = odd
    try:
        tracks = ns.follow(movie, [(0, *start)] if seed % 3 else None)
    except ns.InputError as error:
        assert "on nothing" in str(error)  # noqa: PT017
    else:
        assert np.isfinite(tracks[["y", "x", "length_px"]].to_numpy(float)).all()
