import gc
import weakref

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

import napari_saltation as ns
from napari_saltation.grains.detection import cropped_movie
from napari_saltation.grains.refit import block, pieces, pixels, sweep
from napari_saltation.grains.refit.groups import explain
from napari_saltation.grains.refit.neighbours import has_neighbour, nearest
from napari_saltation.grains.refit.spots import Spots, blank_canvas
from napari_saltation.samples.sand import Sand, simulate
from napari_saltation.samples.warm_up import refit_one_spot

SIGMA = 1.3


@pytest.fixture(scope="module")
def crowd():
    return simulate(Sand(grains_per_frame=90, frames=48, shape=(96, 160), tint=(1.0,)), seed=2)


@pytest.fixture(scope="module")
def refitted(crowd):
    return ns.track(crowd[0], threads=1)


def distances(points, others):
    """From each of the points to the nearest of the others in its frame."""
    here, there = (table[["frame", "y", "x"]].to_numpy() * (1000, 1, 1) for table in (points, others))
    return KDTree(there).query(here)[0]


def picture(shape, place, flux, smear=(0, 0)):
    """A spot drawn the slow way."""
    y, x = np.indices(shape)
    centres = np.add(place, np.outer((np.arange(40) + 0.5) / 40 - 0.5, smear))
    light = np.mean([np.exp(-((y - at[0]) ** 2 + (x - at[1]) ** 2) / (2 * SIGMA**2)) for at in centres], axis=0)
    return flux / (2 * np.pi * SIGMA**2) * light


def explained(light, guesses, smear=(0, 0), limit=np.inf):
    """The (y, x, flux, σ) of the spots that are found from these guesses, from left to right."""
    prior = np.array([(*guess, 1500, SIGMA) for guess in [*guesses, (0, 0), (0, 0)]], float)
    variance, known = np.tile(np.square([2, 2, 700, 0.05]), (len(prior), 1)), len(guesses)
    spots = Spots(prior.copy(), prior, variance, variance.copy(), np.tile(smear, (len(prior), 1)).astype(float))
    weight = np.where(light >= limit, -1, 1) / (4 + 0.2 * light)
    canvas = blank_canvas(np.minimum(light, limit).astype(np.float32), weight.astype(np.float32), 32)
    pairs, present = np.array([(0, 1)] * (known - 1), np.int64).reshape(-1, 2), np.arange(len(prior)) < known
    explain(spots, known, len(prior), pairs, np.ones(len(prior), bool), present, canvas)
    return spots.value[present][np.argsort(spots.value[present, 1])]


@given(st.floats(0, 23), st.floats(0, 31), st.floats(-3, 3), st.floats(-9, 9))
def test_a_streak_is_found_where_it_is_even_at_the_edge(y, x, down, across):
    (spot,) = explained(picture((24, 32), (y, x), 3000, (down, across)), [(y + 0.6, x - 0.6)], (down, across))
    assert spot[:2] == pytest.approx((y, x), abs=0.1 if 3 < y < 20 and 6 < x < 25 else 0.6)


@given(st.floats(1.8, 4), st.floats(-1.2, 1.2), st.floats(0.6, 1.6), st.sampled_from([np.inf, 150]))
def test_two_grains_that_were_detected_as_one_are_told_apart(apart, angle, ratio, limit):
    first = np.array([12.3, 14.6])
    second = first + apart * np.array([np.sin(angle), np.cos(angle)])
    light = picture((24, 32), first, 1500) + picture((24, 32), second, 1500 * ratio)
    found = explained(light, [(first + second) / 2], limit=limit)
    np.testing.assert_allclose(found[:, :2], [first, second], atol=0.25)


def test_one_grain_that_was_detected_twice_is_one():
    (spot,) = explained(picture((24, 32), (12.3, 14.6), 1700), [(12, 14), (12.5, 15.5)])
    assert spot == pytest.approx((12.3, 14.6, 1700, SIGMA), rel=0.01)


@pytest.fixture(scope="module", params=[0, -0.5, 0.5], ids=["found bed", "bed too high", "bed too low"])
def plain_and_refitted(request, crowd):
    bed = ns.Detector(crowd[0], ns.DetectSettings()).scene.bed.moved(request.param, 0).line if request.param else "auto"
    return [ns.track(crowd[0], bed=bed, refit=refit).query("in_trajectory") for refit in (False, True)]


def test_the_refit_finds_hidden_grains_and_invents_none(crowd, plain_and_refitted):
    truth = crowd[1]
    missed_before, missed = ((distances(truth[truth.clear], tracks) > 1).mean() for tracks in plain_and_refitted)
    assert missed < missed_before / 2 < 0.08
    added = plain_and_refitted[1].query("refitted")
    assert len(added) > 500
    assert (distances(added, truth) > 2).mean() < 0.01


def test_the_layer_next_to_the_bed_is_counted(crowd, plain_and_refitted):
    bed, truth = 96 - 14.5, crowd[1].query("snr >= 5 and 0 <= x <= 159")
    plain, found, true = (table.y.between(bed - 8, bed).sum() for table in (*plain_and_refitted, truth))
    assert plain < 0.8 * true < found < 1.05 * true


def test_sparse_flow_is_followed_down_to_the_bed_and_little_of_it_is_refitted():
    scene = Sand(grains_per_frame=20, frames=200, shape=(128, 320), tint=(1.0,))
    movie, truth = simulate(scene, seed=4)
    plain, tracks = (ns.track(movie, refit=refit).query("in_trajectory") for refit in (False, True))
    tables = plain, tracks, truth.query("snr >= 5 and 0 <= x <= 319")
    before, found, true = (table.y.between(scene.bed_row - 6, scene.bed_row).sum() for table in tables)
    assert before < 0.85 * true
    assert found == pytest.approx(true, rel=0.06)
    assert tracks.refitted.mean() < 0.2


def test_the_refit_does_not_depend_on_how_many_frames_are_read_at_once(monkeypatch, crowd, refitted):
    monkeypatch.setattr(pixels, "_STRETCH_BYTES", 5 * crowd[0][0].nbytes)
    pd.testing.assert_frame_equal(ns.track(crowd[0]), refitted, check_exact=True)


def test_warming_up_compiles_the_very_refit_that_tracking_uses(crowd, refitted):
    used = list(sweep._sweep_film.signatures)
    refit_one_spot(crowd[0])
    assert used
    assert sweep._sweep_film.signatures == used


class OnDisk:
    """A movie that counts how often each frame is read, and knows which readings are still in memory."""

    def __init__(self, frames):
        self.frames, self.shape, self.dtype = frames, frames.shape, frames.dtype
        self.reads, self.readings = np.zeros(len(frames), int), []

    def __getitem__(self, frames):
        self.reads[frames] += 1
        self.readings.append(weakref.ref(reading := self.frames[frames].copy()))
        return reading


@pytest.mark.parametrize("held_frames", [0, 1, 17, 47])
def test_the_table_does_not_depend_on_how_much_of_a_block_fits_in_memory(monkeypatch, crowd, refitted, held_frames):
    monkeypatch.setattr(cropped_movie, "_MOST_BYTES_HELD", held_frames * crowd[0][0].nbytes)
    pd.testing.assert_frame_equal(ns.track(OnDisk(crowd[0]), threads=1), refitted)


@pytest.mark.parametrize("step", [ns.track, ns.Detector.run])
def test_each_frame_is_read_once_and_let_go_at_once(crowd, step):
    detector = ns.Detector(movie := OnDisk(crowd[0]), ns.DetectSettings())
    movie.reads[:], movie.readings = 0, []
    detector.forget()
    gc.disable()
    try:
        step(detector, threads=1)
        assert not any(reading() is not None for reading in movie.readings)
    finally:
        gc.enable()
    assert (movie.reads == 1).all()


@given(st.integers(0, 2**32 - 1), st.floats(0.5, 20), st.sampled_from([30, 300, 30_000]))
def test_the_grid_finds_the_nearest_point_in_the_same_frame(seed, reach, side):
    rng = np.random.default_rng(seed)
    frame, place = np.sort(rng.integers(0, 6, 200)), rng.uniform(-side / 10, side, (200, 2))
    rows = np.sort(rng.integers(0, 200, 60))
    asked_frame, asked = frame[rows] + 1, place[rng.permutation(rows)] + rng.normal(0, reach / 2, (60, 2))
    apart = np.where(asked_frame[:, None] == frame, cdist(asked, place), np.inf)
    expected = np.where(apart.min(axis=1) < reach, apart.argmin(axis=1), -1)
    np.testing.assert_array_equal(nearest(frame, place, asked_frame, asked, reach), expected)
    within = (frame[rows, None] == frame) & (cdist(place[rows], place) < reach)
    np.testing.assert_array_equal(has_neighbour(frame, place, rows, reach), within.sum(axis=1) > 1)


def test_only_marked_rows_differ_from_the_detections(crowd, refitted):
    grains = ns.detect(crowd[0])
    kept = refitted[~refitted.refitted & ~refitted.bridged]
    assert len(kept.merge(grains, on=["frame", "y", "x", "area_px2"])) == len(kept) > 500
    assert refitted.refitted.dtype == bool
    assert not (refitted.refitted & refitted.bridged).any()
    assert refitted.contrast[refitted.refitted].gt(0).all()


def test_a_switched_off_refit_gives_what_linking_gives(crowd):
    tracks = ns.track(crowd[0], fps=3000, threshold=4.5, longest_gap=3, refit=False)
    plain = ns.link(ns.detect(crowd[0], fps=3000, threshold=4.5), longest_gap=3)
    assert not tracks.refitted.any()
    pd.testing.assert_frame_equal(tracks.drop(columns="refitted"), plain)
    recording = ns.Recording.of(plain)
    assert ns.Recording.of(tracks).updated(settings=recording.settings) == recording


def test_threads_and_a_ready_detector_change_nothing(crowd, refitted):
    stages = []
    detector = ns.Detector(crowd[0], ns.DetectSettings())
    tracks = ns.track(detector, threads=3, progress=lambda *report: stages.append(report))
    pd.testing.assert_frame_equal(tracks, refitted)
    assert stages == [("Tracking grains", 0, 48), ("Tracking grains", 48, 48)]


@pytest.mark.parametrize(
    "change", [lambda movie: 255 - movie, lambda movie: movie / 255], ids=["backlit", "floating-point"]
)
def test_the_refit_does_not_depend_on_polarity_or_depth(crowd, refitted, change):
    tracks = ns.track(change(crowd[0]))
    assert (distances(refitted[refitted.refitted], tracks[tracks.refitted]) < 0.3).mean() > 0.93


def test_nothing_is_fitted_outside_the_region_or_the_frames(crowd):
    tracks = ns.track(crowd[0], region=(20, 30, 96, 140), frames=(10, 40))
    added = tracks[tracks.refitted]
    assert len(added) > 200
    assert (added.y.min() >= 19.5, added.x.between(29.5, 139.5).all()) == (True, True)
    assert (added.frame.min(), added.frame.max()) == (10, 39)


def test_rings_that_never_meet_are_left_as_detected():
    (y, x), rng = np.indices((80, 200)), np.random.default_rng(0)
    movie = rng.normal(20, 2, (30, 80, 200))
    for frame, row, start in np.ndindex(30, 2, 2):
        radius = np.hypot(y - 20 - 40 * row, x - 15 - 70 * start - 3.3 * frame)
        movie[frame] += 150 * np.exp(-((radius - 4) ** 2) / 2)
    tracks = ns.track(movie.round().astype(np.uint8))
    assert len(tracks) > 100
    assert not tracks.refitted.any()


def passing_beads(diameter, passing, middle):
    """Backlit beads in pairs, of which one overtakes the other at a distance of `passing` diameters."""
    frame, pair, side = np.indices((50, 6, 2)).reshape(3, -1)
    sign, since = 2 * side - 1, frame - 19 - 2 * pair
    y = diameter * (2 + 4 * pair + sign * passing / 2)
    truth = pd.DataFrame({"frame": frame, "y": y, "x": diameter * (4 + 0.3 * frame + 0.04 * sign * since)})
    rows, columns = np.indices((24 * diameter, 23 * diameter), np.float32)
    movie = np.ones((50, *rows.shape), np.float32)
    for bead in truth.itertuples():
        near = slice(int(bead.y) - diameter, int(bead.y) + diameter)
        radius = np.hypot(rows[near] - bead.y, columns[near] - bead.x)
        movie[bead.frame, near] *= np.clip(radius - diameter / 2 + 0.5, 0, 1) + middle * (radius < diameter / 7)
    return (20 + 180 * movie + np.random.default_rng(0).normal(0, 3, movie.shape)).astype(np.uint8), truth


@pytest.mark.parametrize(
    ("diameter", "passing", "middle"),
    [(11, 0.25, 0.9), (18, 0.25, 0), (11, 1, 0.9)],
    ids=["glass", "opaque", "touching"],
)
def test_beads_are_followed_while_they_hide_each_other(diameter, passing, middle):
    movie, truth = passing_beads(diameter, passing, middle)
    tracks, plain = (ns.track(movie, refit=refit).query("not bridged") for refit in (True, False))
    assert (distances(truth, plain) > 1).mean() > 0.1
    assert (distances(truth, tracks) > 1).mean() < 0.02
    assert len(tracks) <= len(truth)
    assert tracks.groupby("track_id").y.std().max() < 0.5


def test_beads_that_pass_clear_keep_the_centres_of_their_edges():
    movie, truth = passing_beads(11, 1.5, 0.9)
    tracks = ns.track(movie)
    assert (distances(truth, tracks) < 0.5).mean() > 0.98
    assert not tracks.refitted.any()


def test_grains_that_never_meet_are_left_as_detected():
    movie = np.random.default_rng(0).normal(20, 2, (24, 100, 120))
    for frame, row in np.ndindex(24, 6):
        movie[frame] += picture((100, 120), (10 + 16 * row, 10 + 2 * row + 3.3 * frame), 1500)
    tracks = ns.track(movie.round().astype(np.uint8))
    assert tracks.groupby("track_id").size().tolist() == [24] * 6
    assert not tracks.refitted.any()


def test_repeated_and_unlit_frames_do_not_upset_the_refit(crowd, refitted):
    shown = np.sort(np.r_[np.arange(48), 9:48:10])
    movie = crowd[0][shown]
    movie[25] = 0
    tracks = ns.track(movie)
    assert not (tracks.refitted & (tracks.frame == 25)).any()
    added = tracks[tracks.refitted & tracks.in_trajectory]
    assert len(added) > 0.8 * refitted.refitted.sum()
    assert (distances(added.assign(frame=shown[added.frame]), crowd[1]) > 2).mean() < 0.01


def test_an_empty_movie_gives_an_empty_table_and_a_wrong_setting_an_error():
    movie = np.random.default_rng(0).normal(20, 2, (20, 40, 40))
    assert ns.track(movie.astype(np.uint8))[["track_id", "refitted"]].empty
    with pytest.raises(ns.InputError, match="no setting called 'refits'"):
        ns.track(movie, refits=False)


def flights(frames, shown):
    """Grains that cross the view one after another. Frame i shows the time `shown[i]`."""
    grain, frame = np.indices((frames // 3, len(shown))).reshape(2, -1)
    age = shown[frame] - 3 * grain + 60
    table = {"frame": frame, "y": 10 + 37 * grain % 230 + 0.01 * grain * age % 1 / 50, "x": 4.13 * age + grain % 7 / 7}
    return pd.DataFrame(table).assign(grain=1.0 * grain, refitted=False)[(age >= 0) & (age < 90)].sort_values("frame")


@pytest.mark.parametrize("repeats", [False, True])
@pytest.mark.parametrize(("piece_points", "threads"), [(2500, 2), (7000, 1)])
def test_a_recording_that_is_linked_in_pieces_has_whole_tracks(monkeypatch, piece_points, threads, repeats):
    frames = np.arange(480)
    points = flights(480, frames - frames // 5 * repeats)
    monkeypatch.setattr(pieces, "PIECE_POINTS", piece_points)
    shelved = []

    def shelve(table):
        shelved.append(len(table))
        return lambda: table

    blocks = (part.assign(crowded=False) for _, part in points.groupby(points.frame // 40))
    _, parts = pieces.link_in_pieces(blocks, ns.Recording, ns.LinkSettings(), threads, shelve)
    tracks, whole = pd.concat(parts, ignore_index=True), ns.link(points)
    assert len(shelved) >= 4
    assert tracks.track_id.is_monotonic_increasing
    assert tracks.in_trajectory.is_monotonic_decreasing
    assert (tracks.groupby("track_id").grain.nunique() == 1).all()
    assert tracks.track_id.nunique() == whole.track_id.nunique()
    columns = ["grain", "frame", "in_trajectory", *["time_frames"] * repeats]
    pd.testing.assert_frame_equal(*(each[columns].sort_values(columns, ignore_index=True) for each in (tracks, whole)))


@pytest.mark.parametrize("piece_points", [1500, pieces.PIECE_POINTS])
def test_a_crowd_that_cannot_be_refitted_is_named_in_the_notes(crowd, refitted, monkeypatch, piece_points):
    monkeypatch.setattr(block, "_FEWEST_LONE_GRAINS", 1000)
    monkeypatch.setattr(pieces, "PIECE_POINTS", piece_points)
    tracks = ns.track(crowd[0], history=32, threads=1)
    (note,) = ns.Recording.of(tracks).notes
    assert "48 frames from 0 to 47" in note
    assert list(tracks) == list(refitted)
    assert "crowded" not in tracks
    assert not ns.Recording.of(refitted).notes


def test_a_few_grains_need_no_refit_and_get_no_note(monkeypatch):
    monkeypatch.setattr(block, "_FEWEST_LONE_GRAINS", 1000)
    tracks = ns.track(simulate(Sand(grains_per_frame=5, frames=48, shape=(96, 160), tint=(1.0,)), seed=2)[0])
    assert tracks.in_trajectory.any()
    assert not ns.Recording.of(tracks).notes
