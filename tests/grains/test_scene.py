import cv2
import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

import napari_saltation as ns
from napari_saltation.grains.training.evaluation import match

HEIGHT, WIDTH = 120, 200
ROWS, COLUMNS = np.ogrid[:HEIGHT, :WIDTH]


def level(frame, x):
    return 100.0 + 0 * x


def film(frames=100, surface=level, sand=90, flying=np.s_[:], shake=None):
    """Eight grains a frame at random, thickest near a textured bed. The truth is where they lie in the picture."""
    rng = np.random.default_rng(0)
    texture = sand * np.exp(1.5 * ndimage.gaussian_filter(rng.normal(size=(HEIGHT, WIDTH)), 1.2))
    movie, truth = np.empty((frames, HEIGHT, WIDTH), np.uint8), []
    for frame in range(frames):
        buried = np.clip(ROWS - surface(frame, COLUMNS) + 0.5, 0, 1)
        light, shift = 16 + (texture - 16) * buried, (0, 0) if shake is None else shake[frame]
        for x in np.arange(12, 190, 23) + rng.uniform(0, 12, 8) if frame in range(frames)[flying] else ():
            y = surface(frame, x) - 6 - 65 * rng.random() ** 2
            light += 150 * np.exp(-((ROWS - y) ** 2) / 3.5) * np.exp(-((COLUMNS - x) ** 2) / 3.5)
            truth.append((frame, y + shift[0], x + shift[1]))
        light = light if shake is None else ndimage.shift(light, shift, mode="nearest")
        movie[frame] = np.clip(light + 2 * rng.standard_normal(light.shape, np.float32) + 0.5, 0, 255)
    return movie, pd.DataFrame(truth, columns=["frame", "y", "x"])


def assert_found(grains, truth, within=0.5, share=0.98):
    hits = (match(grains, truth.reset_index(drop=True), within) >= 0).sum()
    assert hits > share * max(len(grains), len(truth))


def test_a_tidy_movie_needs_no_remedy():
    grains = ns.detect(film()[0])
    recording = ns.Recording.of(grains)
    assert (recording.skipped, recording.covered, recording.notes, recording.bed.relief) == ((), (), [], None)
    assert not {"shake_y_px", "diameter_px"} & set(grains)


@pytest.mark.parametrize("turns", [0, 1, 2, 3])
def test_ripples_that_travel_and_erode_are_followed(turns):
    def surface(frame, x):
        return 92 + 6 * np.sin((x - 0.1 * frame) / 22) + frame / 40

    movie, truth = film(250, surface)
    grains = ns.detect(np.rot90(movie, turns, axes=(1, 2)))
    frame, x = np.meshgrid([10, 125, 240], np.arange(8, 192, 4))
    y, width, height = surface(frame, x), WIDTH, HEIGHT
    for _ in range(turns):
        y, x, height, width = width - 1 - x, y, width, height
    assert np.abs(ns.Recording.of(grains).bed.height(y, x, frame)).mean() < 0.5
    assert len(grains) == pytest.approx(len(truth), rel=0.02)


@pytest.mark.parametrize("cover", ["post", "round window"])
def test_the_bed_goes_on_level_where_it_is_hidden(cover):
    movie, _ = film()
    (y, x), (height, width) = np.indices(movie.shape[1:]), movie.shape[1:]
    hidden = (
        abs(x - 0.6 * width) < width / 14 if cover == "post" else np.hypot(y - height / 2, x - width / 2) > 0.42 * width
    )
    covered = np.where(hidden, np.random.default_rng(0).normal(50 if cover == "post" else 4, 1, movie.shape), movie)
    bed = ns.Detector(covered.astype(movie.dtype), ns.DetectSettings()).scene.bed
    assert abs(bed.height(level(0, x[0]), x[0])).max() < 1.5


def test_a_bright_patch_within_the_bed_is_not_taken_for_its_surface():
    movie, _ = film(24, lambda frame, x: 80.0 + 0 * x, sand=70)
    movie[:, 100:, 60:110] = np.minimum(1.8 * movie[:, 100:, 60:110], 255)
    assert abs(ns.Detector(movie, ns.DetectSettings()).scene.bed.height(80, COLUMNS[0])).max() < 1.5


def test_a_crowd_that_brightens_the_air_does_not_sink_a_patchy_bed():
    rng = np.random.default_rng(0)
    sand = 110 * np.exp(ndimage.gaussian_filter(rng.normal(size=(HEIGHT, WIDTH)), 2))
    sand[:105, (COLUMNS[0] > 100) & (COLUMNS[0] % 50 > 25)] *= 0.6
    # The crowd is thickest just above the bed, and toward one end of it.
    chance = 0.05 * np.exp((ROWS - 97) / 25) * (ROWS <= 96) * (0.2 + COLUMNS / WIDTH)
    grains = 1400 * ndimage.gaussian_filter(1.0 * (rng.random((60, HEIGHT, WIDTH)) < chance), (0, 1.2, 1.2))
    light = np.where(ROWS > 100, sand, 16 + grains) + rng.normal(0, 2, grains.shape)
    bed = ns.Detector(light.clip(0, 255).astype(np.uint8), ns.DetectSettings()).scene.bed
    assert bed.relief is None
    assert bed.line[::2] == pytest.approx([100.5, 100.5], abs=0.3)


def test_a_dark_bed_is_found_but_the_top_of_the_light_is_none():
    movie = film(sand=3)[0]
    assert ns.Recording.of(ns.detect(movie)).bed.line[::2] == pytest.approx([100, 100], abs=0.5)
    air = movie[:, :96].copy()
    air[:, :24] //= 5
    assert ns.Recording.of(ns.detect(air)).bed is None


@pytest.mark.parametrize("amplitude", [0.3, 2, 5])
def test_shake_is_measured_and_points_stay_on_the_picture(amplitude):
    shake = amplitude * np.sin(np.arange(60)[:, None] * [0.37, 0.23] + [0, 1])
    movie, truth = film(60, shake=shake)
    detector = ns.Detector(movie, ns.DetectSettings())
    grains = detector.run()
    assert_found(grains, truth)
    assert (grains[["shake_y_px", "shake_x_px"]] - shake[grains.frame]).std().max() < max(0.05, 0.02 * amplitude)
    ((_, excess, *_),), ((_, signal, _),) = detector.excesses([4]), detector.signals([4])
    at = tuple(truth[truth.frame == 4][["y", "x"]].round().astype(int).to_numpy().T)
    assert excess[at].min() > 120
    assert signal[at].min() > 80
    pd.testing.assert_frame_equal(ns.detect(movie, frames=(50, 60)), grains[grains.frame >= 50].reset_index(drop=True))


@pytest.mark.parametrize("stretch", [(0, 1), (0, 130), (71, 72), (60, 110), (197, 200)])
@pytest.mark.parametrize("cause", ["ruler", "no light"])
def test_frames_that_cannot_be_searched_are_recorded_and_spoil_no_others(stretch, cause):
    movie, truth = film(200)
    hidden = movie[slice(*stretch)]
    if cause == "ruler":
        hidden[:, 10:70, 60:150] = np.where((COLUMNS % 10 < 2) & (ROWS < 25), 20, 220)[10:70, 60:150]
    else:
        hidden[:] = np.random.default_rng(0).poisson(1, hidden.shape)
    grains = ns.detect(movie)
    assert ns.Recording.of(grains).skipped == (stretch,)
    assert_found(grains, truth[~truth.frame.between(*stretch, inclusive="left")])


def test_a_gust_is_found_and_still_air_counts_as_searched():
    movie, truth = film(700, flying=np.s_[70:130])
    grains = ns.detect(movie)
    assert_found(grains, truth)
    assert ns.Recording.of(grains).skipped == ()


def test_a_lasting_change_of_exposure_is_still_the_experiment():
    movie, truth = film(256)
    movie = movie // np.where(np.arange(256) < 128, 3, 1).astype(np.uint8)[:, None, None]
    assert ns.Recording.of(ns.detect(movie, history=64)).was_searched(truth.frame).all()


@pytest.mark.parametrize("place", ["band above", "band below", "on the picture"])
def test_a_clock_is_left_out_and_the_bed_still_found(place):
    movie, truth = film()
    movie = np.pad(movie, ((0, 0), (0, 18 * (place == "band below")), (0, 0)))
    movie[:, : 18 * (place == "band above")] = 0
    for frame, picture in enumerate(movie):
        corner = (6, 134 if place == "band below" else 14)
        cv2.putText(picture, f"T+{frame * 0.333:07.3f}", corner, cv2.FONT_HERSHEY_PLAIN, 1, 250)
    grains = ns.detect(movie)
    recording = ns.Recording.of(grains)
    assert_found(grains, truth)
    assert recording.bed.line[::2] == pytest.approx([100, 100], abs=0.6)
    (box,) = recording.covered
    bands = {"band above": (0, 0, 18, WIDTH), "band below": (120, 0, 138, WIDTH)}
    assert box == bands[place] if place in bands else box[3] < 130


@pytest.mark.parametrize("speed", [0.1, 1, 4])
def test_packed_sand_that_slides_is_refused(speed):
    rng = np.random.default_rng(0)
    sand = 100 + 200 * ndimage.gaussian_filter(rng.normal(size=(HEIGHT, WIDTH)), 1.5, mode="wrap")
    movie = np.array([ndimage.shift(sand, (0, speed * frame), order=1, mode="grid-wrap") for frame in range(40)])
    with pytest.raises(ns.InputError, match="slides as a whole"):
        ns.detect((movie + rng.normal(0, 2, movie.shape)).clip(0, 255).astype(np.uint8))


@pytest.mark.parametrize(("diameter", "hole"), [(10, 0.3), (14, 0.7), (18, 0), (26, 0), (30, 0.3), (32, 0.7)])
def test_a_backlit_bead_is_found_once_at_its_centre_with_its_diameter(diameter, hole):
    rng = np.random.default_rng(0)
    movie, truth = rng.normal(200, 2, (12, HEIGHT, WIDTH)), []
    for frame, lane in np.ndindex(12, 2):
        y, x = 30 + 58 * lane + rng.random(), 22 + (37 * frame + 60 * lane) % 156 + rng.random()
        distance = np.hypot(ROWS - y, COLUMNS - x)
        movie[frame] -= (
            180 * np.clip(diameter / 2 + 0.5 - distance, 0, 1) * np.clip(distance - hole * diameter / 2 + 0.5, 0, 1)
        )
        truth.append((frame, y, x))
    grains = ns.detect(ndimage.gaussian_filter(movie, (0, 0.6, 0.6)).astype(np.uint8))
    assert_found(grains, pd.DataFrame(truth, columns=["frame", "y", "x"]), within=0.2)
    assert grains.diameter_px.to_numpy() == pytest.approx(diameter, rel=0.06)


@pytest.mark.parametrize("length", [12, 24, 45])
def test_a_long_streak_is_found_once_at_its_centre(length):
    rng, (movie, _), truth = np.random.default_rng(0), film(40, flying=np.s_[:0]), []
    for frame, lane in np.ndindex(40, 3):
        y, x, tilt = 18 + 28 * lane, rng.uniform(35, 165), rng.uniform(-0.3, 0.3)
        along = (COLUMNS - x) * np.cos(tilt) + (ROWS - y) * np.sin(tilt)
        aside = (ROWS - y) * np.cos(tilt) - (COLUMNS - x) * np.sin(tilt)
        light = 70 * np.exp(-(aside**2 + np.maximum(np.abs(along) - length / 2, 0) ** 2) / 3.5)
        movie[frame] += (rng.poisson(4 * light) // 4).astype(np.uint8)
        truth.append((frame, y, x))
    assert_found(ns.detect(movie), pd.DataFrame(truth, columns=["frame", "y", "x"]), within=1, share=0.92)


def test_a_bed_may_be_given_as_a_curve():
    movie, curve = film(30)[0], [(80, 0), (60, 100), (80, 199)]
    for given_bed in (curve, ns.Bed.of(curve)):
        grains = ns.detect(movie, bed=given_bed)
        assert 1 < (60 + np.abs(grains.x - 100) / 5 - grains.y).min() < 4
    with pytest.raises(ns.InputError, match="changes with time"):
        ns.detect(movie, bed=ns.Bed.from_grid([0, 9], [0, 99], [[80, 80], [90, 90]]))
