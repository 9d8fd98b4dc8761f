import pickle

import cv2
import dask.array as da
import numba
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import napari_saltation as ns
from napari_saltation.grains.detection import finder
from napari_saltation.grains.detection.background import _sorting_network
from napari_saltation.grains.detection.detector import Detector
from napari_saltation.grains.detection.kernels import blank_masks, kernel, offsets, open_and_close, within_margins
from napari_saltation.grains.detection.peaks import find_peaks
from napari_saltation.grains.training.evaluation import match
from napari_saltation.samples.sand import Sand, simulate

compiled_find_peaks = numba.njit(find_peaks)

PLACE = ["frame", "y", "x"]


def f1(found, truth):
    """A match with a grain that is not clear counts neither way."""
    partner = match(found, truth, 3.0, 3.0 * ~truth["clear"])
    hits = truth["clear"].to_numpy()[partner[partner >= 0]].sum()
    return 2 * hits / (hits + (partner < 0).sum() + truth["clear"].sum())


def spots(*grains, frames=12, shape=(48, 64), sigma=1.4, noise=1.5):
    """Noise, with these (y, x, height) spots on frame 3."""
    movie = np.random.default_rng(0).normal(20, noise, (frames, *shape)).astype(np.float32)
    rows, columns = np.ogrid[: shape[0], : shape[1]]
    for y, x, height in grains:
        movie[3] += height * np.exp(-((rows - y) ** 2 + (columns - x) ** 2) / (2 * sigma**2))
    return movie


def test_finds_the_grains_and_the_bed_from_the_first_frame(sand):
    movie, truth = sand
    grains = ns.detect(movie)
    assert f1(grains, truth) > 0.96
    assert f1(grains[grains["frame"] < 3], truth[truth["frame"] < 3].reset_index()) > 0.93
    assert grains.attrs["bed"][::2] == pytest.approx([113.5, 113.5], abs=1.2)
    assert grains["hue_deg"].median() == pytest.approx(129, abs=5)
    assert (grains["green"] == grains["value"]).all()


@pytest.mark.parametrize(
    "recorded",
    [
        lambda green: 255 - green,
        lambda green: green.astype(np.uint16) * 16 + 200,
        lambda green: green.astype(">i2") * 50 - 9000,
        lambda green: green * 1e-9,
        lambda green: da.from_array(green, chunks=(5, -1, -1)),
    ],
    ids=["backlit", "12-bit", "signed", "tiny floats", "dask"],
)
def test_polarity_depth_and_container_do_not_matter(sand, recorded):
    green = sand[0][..., 1]
    plain = ns.detect(green)
    assert f1(ns.detect(recorded(green)), plain.assign(clear=plain["snr"] > 10)) > 0.995


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_the_bed_may_lie_on_any_side(sand, turns):
    movie, truth = sand
    grains, (height, width) = ns.detect(np.rot90(movie, turns, axes=(1, 2))), movie.shape[1:3]
    y, x = truth["y"], truth["x"]
    for _ in range(turns):
        y, x, height, width = width - 1 - x, y, width, height
    assert f1(grains, truth.assign(y=y, x=x)) > 0.96
    assert np.median(ns.Bed.of(grains.attrs["bed"]).height(y, x)) > 0


def test_a_sloping_bed_is_followed(sand):
    movie, truth = sand
    deeper = np.pad(movie[..., 1], ((0, 0), (0, 10), (0, 0)), "reflect")
    deeper = np.pad(deeper, ((0, 0), (0, 20), (0, 0)), "reflect")
    sloping = np.stack([deeper[:, x // 8 : x // 8 + 128, x] for x in range(192)], axis=2)
    grains = ns.detect(sloping)
    assert grains.attrs["bed"][::2] == pytest.approx([113.9, 90], abs=1.2)
    y = truth["y"] - truth["x"] / 8 + 0.44
    assert f1(grains, truth.assign(y=y, clear=truth["clear"] & (y > 3))) > 0.95


def test_the_edge_of_a_light_is_no_bed(sand):
    air = sand[0][:, :100, :, 1] + 40.0 * (np.arange(100) > 40)[:, None]
    assert ns.detect(air).attrs["bed"] is None


@pytest.mark.parametrize("bed", [80, [(80, 191), (80, 0)]])
def test_a_given_bed_keeps_what_is_above_it_however_it_was_drawn(sand, bed):
    assert 70 < ns.detect(sand[0], bed=bed)["y"].max() < 80


@pytest.mark.parametrize(
    "optics",
    [{"black_level": 40}, {"flicker": 0.15}, {"brightness": 900}, {"pixel_m": 30e-6, "fps": 10_000, "blur_px": 1.6}],
    ids=["clipped", "flickering", "saturated", "close-up"],
)
def test_other_optics_need_no_tuning(optics):
    movie, truth = simulate(Sand(8, frames=60, shape=(160, 256), tint=(1.0,), **optics), seed=2)
    assert f1(ns.detect(movie), truth) > 0.95


def test_compression_artefacts_are_not_grains(sand):
    movie, truth = sand
    quality = [cv2.IMWRITE_JPEG_QUALITY, 75]
    lossy = np.stack([cv2.imdecode(cv2.imencode(".jpg", frame, quality)[1], cv2.IMREAD_COLOR) for frame in movie])
    assert f1(ns.detect(lossy), truth) > 0.93


def test_large_dark_discs_are_found_once_each():
    movie, truth = np.random.default_rng(0).normal(220, 2, (16, 120, 400)), []
    for frame, lane in np.ndindex(16, 2):
        y, x = 30 + 60 * lane, 30 + (17 + 4 * lane) * frame
        cv2.circle(movie[frame], (x, y), 15, 10, -1)
        truth.append((frame, y, x, True))
    grains = ns.detect(movie)
    assert f1(grains, pd.DataFrame(truth, columns=[*PLACE, "clear"])) == 1
    assert grains.attrs["scene"]["grain_size"] == pytest.approx(30, rel=0.25)


@pytest.mark.parametrize(
    "make",
    [
        lambda random, shape: random.normal(100, 5, shape),
        lambda random, shape: random.poisson(0.3, shape).astype(np.uint8),
        lambda random, shape: np.zeros((*shape, 3), np.uint8),
        lambda random, shape: np.full(shape, np.nan),
    ],
    ids=["noise", "photons", "black", "NaN"],
)
def test_an_empty_movie_has_no_grains(make):
    grains = ns.detect(make(np.random.default_rng(0), (40, 100, 120)))
    assert grains.empty
    assert {*PLACE, "area_px2", "brightness"} <= set(grains)


def test_a_blinking_pixel_is_no_grain():
    movie = spots((20, 20, 80))
    movie[::2, 30, 40] += 150
    assert ns.detect(movie)[PLACE].round().to_numpy().tolist() == [[3, 20, 20]]


@given(st.floats(0, 1), st.floats(0, 1))
def test_positions_are_not_drawn_to_whole_pixels(down, across):
    grains = ns.detect(spots((20 + down, 30 + across, 200), noise=0.3))
    assert grains[["y", "x"]].to_numpy().ravel() == pytest.approx([20 + down, 30 + across], abs=0.06)


@given(st.floats(0, np.pi), st.floats(0.3, 1))
def test_touching_grains_are_told_apart(angle, ratio):
    pair = [(24, 30, 150), (24 + 5 * np.sin(angle), 30 + 5 * np.cos(angle), 150 * ratio)]
    movie = spots(*pair, (10, 10, 200), (10, 50, 200), (38, 10, 200))
    truth = pd.DataFrame(pair, columns=["y", "x", "height"]).assign(frame=3)
    assert (match(truth, ns.detect(movie), 1.2) >= 0).all()
    assert len(ns.detect(movie, split_touching=False)) == 4


def test_a_slow_grain_is_not_absorbed():
    movie, rows, columns = spots(frames=100), *np.ogrid[:48, :64]
    for frame in range(100):
        movie[frame] += 80 * np.exp(-((rows - 24) ** 2 + (columns - 20 - 0.2 * frame) ** 2) / 4)
    grains = ns.detect(movie)
    assert grains["x"].to_numpy() == pytest.approx(20 + 0.2 * np.arange(100), abs=0.5)


def test_threads_ranges_previews_and_copies_give_the_same_rows(sand):
    detector = Detector(sand[0], ns.DetectSettings(history=40))
    whole = detector.run(threads=1)
    assert len(detector.blocks) == 2
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(detector)).run(threads=3), whole, check_exact=True)
    part = ns.detect(sand[0], history=40, frames=(30, 35))
    pd.testing.assert_frame_equal(part, whole[whole["frame"].between(30, 34)].reset_index(drop=True), check_exact=True)
    view = detector.inspect(33)
    kept = view.grains[view.grains["rejected_by"] == ""]
    assert kept["x"].tolist() == whole["x"][whole["frame"] == 33].tolist()
    assert np.bincount(view.labels.ravel())[1:].tolist() == kept["area_px2"].tolist()


def test_a_region_reports_positions_in_the_whole_frame(sand):
    movie, truth = sand
    grains = ns.detect(movie, region=(40, 50, 500, 150))
    assert grains["x"].between(50, 150).all()
    assert f1(grains, truth.assign(clear=truth["clear"] & truth["x"].between(54, 146) & (truth["y"] > 44))) > 0.94


def test_the_paper_preset_is_opencv_stage_for_stage(sand):
    movie = sand[0]
    model = cv2.createBackgroundSubtractorMOG2(25, 2.6, detectShadows=False)
    for frame in [*movie[:25], *movie[:21]]:
        mask = model.apply(frame)
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (5, 3))
    mask = cv2.morphologyEx(cv2.morphologyEx(mask, cv2.MORPH_OPEN, cross), cv2.MORPH_CLOSE, cross)
    view = Detector(movie, ns.DetectSettings(preset="paper", bed="none")).inspect(20)
    np.testing.assert_array_equal(view.mask, mask > 0)
    outlines = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
    assert sorted(view.grains["width_px"]) == sorted(cv2.boundingRect(outline)[2] for outline in outlines)
    assert view.grains["perimeter_px"].median() == pytest.approx(np.median([cv2.arcLength(o, True) for o in outlines]))


@pytest.mark.parametrize(("grains", "shape"), [(2, "square"), (40, "cross")])
def test_the_kernel_can_follow_the_concentration(grains, shape):
    movie = simulate(Sand(grains, frames=40, shape=(128, 192), dust_per_frame=0), seed=1)[0]
    assert Detector(movie, ns.DetectSettings(preset="paper", kernel_by_concentration=True)).used.kernel_shape == shape


sides = st.tuples(*[st.sampled_from([1, 3, 5, 11])] * 2)


@given(st.sampled_from(["cross", "square", "ellipse"]), sides, sides, st.integers(0, 99))
def test_opening_and_closing_equal_opencv(shape, opening, closing, seed):
    foreground = (np.random.default_rng(seed).random((9, 70)) < 0.85).astype(np.uint8)
    kernels = offsets(shape, opening), offsets(shape, closing)
    masks = blank_masks((9, 70), *kernels)
    within_margins(masks[0], 9)[:, :70] = foreground
    open_and_close(masks, (9, 70), *kernels)
    mask = within_margins(masks[2], 9)[:, :70]
    opened = cv2.morphologyEx(foreground, cv2.MORPH_OPEN, kernel(shape, opening))
    np.testing.assert_array_equal(mask, cv2.morphologyEx(opened, cv2.MORPH_CLOSE, kernel(shape, closing)))


@given(st.lists(st.integers(), min_size=5, max_size=24))
def test_the_network_sorts(values):
    for first, second in _sorting_network(len(values)):
        values[first], values[second] = sorted((values[first], values[second]))
    assert values == sorted(values)


@pytest.mark.parametrize(
    ("shape", "changes", "message"),
    [
        ((40, 40), {}, "single image"),
        ((40, 40, 3), {}, "single image"),
        ((3, 40, 40), {}, "at least 5 frames"),
        ((9, 2, 40, 40), {}, "extra axes"),
        ((9, 9000, 9000), {}, "past the limit"),
        ((9, 40, 40), {"opening": (4, 3)}, "odd"),
        ((9, 40, 40), {"frames": (9, 12)}, "past the movie"),
        ((9, 40, 40), {"region": (38, 0, 90, 40)}, "less than 8"),
        ((9, 40, 40), {"treshold": 3}, "no setting called 'treshold'"),
    ],
)
def test_bad_input_is_named(shape, changes, message):
    with pytest.raises(ns.InputError, match=message):
        ns.detect(np.broadcast_to(np.uint8(0), shape), **changes)


def test_too_many_candidates_are_refused():
    movie = np.zeros((5, 1000, 1000), np.uint8)
    movie[2, ::4, ::4] = 255
    movie = np.repeat(np.repeat(movie, 2, axis=1), 2, axis=2)
    with pytest.raises(ns.InputError, match=f"{finder.MOST_CANDIDATES:,} candidates"):
        ns.detect(movie, noise=0.1, grain_size=1, polarity="bright")


@pytest.mark.parametrize("backlit", [False, True])
def test_frames_with_the_light_off_are_empty_and_spoil_no_others(sand, backlit):
    movie, truth = 255 - sand[0][..., 1] if backlit else sand[0][..., 1] // 2 + 100, sand[1]
    movie[:8] = 0
    grains = ns.detect(movie)
    assert grains["frame"].min() == 8
    assert f1(grains, truth[truth["frame"] >= 8].reset_index()) > 0.95


@pytest.mark.parametrize("margin", [np.nan, 0, 255])
def test_blank_margins_neither_hide_the_bed_nor_pass_for_it(sand, margin):
    framed = np.pad(255.0 - sand[0][..., 1], ((0, 0), (6, 20), (6, 260)), constant_values=margin)
    assert ns.detect(framed).attrs["bed"][::2] == pytest.approx([119.5, 119.5], abs=1.2)


def test_a_margin_that_moves_is_no_bed(sand):
    movie = 255.0 - sand[0][..., 1]
    for frame, width in enumerate(np.random.default_rng(0).integers(8, 14, len(movie))):
        movie[frame, :, -width:] = 0
    assert ns.detect(movie).attrs["bed"][::2] == pytest.approx([113.5, 113.5], abs=1.2)


@pytest.mark.parametrize("no_data", [np.finfo("f4").min, np.finfo("f8").max, 1e20, np.inf])
@pytest.mark.parametrize("preset", ["default", "paper"])
def test_a_border_with_no_data_is_the_same_as_one_of_nan(sand, no_data, preset):
    movies = [np.pad(sand[0][..., 1] / 1, ((0, 0), (0, 0), (0, 5)), constant_values=v) for v in (no_data, np.nan)]
    found, expected = (ns.detect(movie, preset=preset) for movie in movies)
    assert len(expected) > 400
    pd.testing.assert_frame_equal(found, expected)


def test_a_blank_frame_does_not_set_the_levels_that_mog2_sees(sand):
    deep = sand[0][..., 1].astype(np.uint16) * 16
    expected = len(ns.detect(deep, preset="paper", frames=(40, 64)))
    deep[0] = 0
    assert len(ns.detect(deep, preset="paper", frames=(40, 64))) == pytest.approx(expected, rel=0.05)


@given(st.integers(0, 999), st.integers(8, 40), st.integers(8, 40), st.sampled_from([0, 1e-30, 1, 1e14, np.nan, -3e38]))
def test_any_small_movie_gives_grains_inside_it(seed, height, width, odd):
    rng = np.random.default_rng(seed)
    movie = spots(*rng.uniform(0, (height, width, 200), (4, 3)), shape=(height, width))
    movie[rng.random(movie.shape) < rng.random() ** 4] = odd
    grains = ns.detect(movie, split_touching=bool(seed % 2))
    assert (grains["y"].between(-0.5, height) & grains["x"].between(-0.5, width)).all()


@pytest.mark.parametrize("region", [None, (20, 30, 120, 150)])
def test_the_signal_of_a_frame_is_the_one_that_its_grains_were_found_in(sand, region):
    detector = ns.Detector(sand[0], ns.DetectSettings(region=region))
    grains = detector.run(frames=[7, 30])
    for frame, signal, noise in detector.signals([30, 7]):
        found = grains[grains.frame == frame].nlargest(3, "snr")
        at = found.y.round().astype(int), found.x.round().astype(int)
        assert (signal / noise)[at] == pytest.approx(found.snr.to_numpy(), rel=0.1)


@given(st.integers(8, 14), st.integers(8, 41), st.integers(0, 2**16))
def test_every_summit_in_the_mask_is_a_peak_whatever_the_width(height, width, seed):
    rng = np.random.default_rng(seed)
    signal, peaks = 1 + rng.random((height, width), np.float32), np.empty((height * width, 3), np.int64)
    mask = (rng.random((height, width // 8 * 8 + 8)) < rng.random()).astype(np.uint8)
    count = compiled_find_peaks(signal, np.ones_like(signal), mask, mask.view(np.uint64), 1.2, 0.9, peaks)
    summits = (signal == ndimage.maximum_filter(signal, 3)) & (signal > 1.2) & (mask[:, :width] > 0)
    assert peaks[:count, :2].tolist() == (np.argwhere(summits[1:-1, 1:-1]) + 1).tolist()


def test_a_run_with_more_candidates_than_the_finder_has_room_for_loses_none():
    rng = np.random.default_rng(0)
    spots = ndimage.gaussian_filter(1500.0 * (rng.random((100, 320, 320)) < 0.01), (0, 1.1, 1.1))
    detector = ns.Detector(rng.normal(20 + spots, 2).clip(0, 255).astype(np.uint8), ns.DetectSettings())
    whole, halves = detector.block(range(100)), [detector.block(range(start, start + 50)) for start in (0, 50)]
    assert len(whole) > 1.5 * finder.MOST_CANDIDATES
    pd.testing.assert_frame_equal(whole, pd.concat(halves, ignore_index=True))
