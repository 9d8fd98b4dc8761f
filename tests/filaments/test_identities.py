"""Who is who, where cargoes meet, turn at the edge of the view, or come and go."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import ndtr

import napari_saltation as ns
from napari_saltation.filaments.doubts import doubts_in
from napari_saltation.filaments.fitting.cargo import Cargo
from napari_saltation.filaments.fitting.choices import keep_better_groups
from napari_saltation.filaments.fitting.exchanges import without_breaks, without_hops
from napari_saltation.filaments.fitting.layout import Layout
from napari_saltation.filaments.fitting.meetings import settle_meetings
from napari_saltation.filaments.fitting.motion import Motion
from napari_saltation.filaments.fitting.trust import trust_in
from napari_saltation.filaments.fitting.welds import find_welds

SIGMA = 1.4
FRAMES, PLACES = np.arange(60), np.arange(300)
MOTION = Motion(
    speed=4.0, jitter=0.3, unsteadiness=0.1, switching=0.1, flicker=0.08, folding=0.04, reach=15.0, sigma=SIGMA
)


def band(middle, length, level=150):
    """The light of a cargo with this midpoint in each frame."""
    low, high = (np.reshape(middle + side * length / 2, (-1, 1)) for side in (-1, 1))
    return level * (ndtr((PLACES - low) / SIGMA) - ndtr((PLACES - high) / SIGMA))


def picture(*bands):
    return np.random.default_rng(0).poisson(20 + sum(bands))


def laid(light, middles, length):
    layout = Layout(light.astype(np.float32))
    ends = [middle[:, None] + length * np.array([-0.5, 0.5]) for middle in middles]
    layout.become([Cargo(0, each, np.full(60, 12.0), np.full(60, 8.0), SIGMA) for each in ends])
    return layout


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.floats(2, 4), st.floats(-4, -2), st.sampled_from([4, 14, 30]), st.booleans())
def test_two_that_cross_do_not_rebound(forward, backward, length, rebound):
    middles = [150 + speed * (FRAMES - 30.3) for speed in (forward, backward)]
    light = sum(band(middle, length, 14) for middle in middles) + np.random.default_rng(0).normal(size=(60, 300))
    layout = laid(light, np.sort(middles, axis=0) if rebound else middles, length)
    settle_meetings(layout, MOTION, lambda: None)
    found = sorted((cargo.middle for cargo in layout.cargoes), key=lambda middle: middle[0])
    assert np.abs(np.subtract(found, middles)).max() < 1.5
    assert layout.residual.std() < 1.1


@pytest.mark.parametrize(("levels", "low", "high"), [((14, 14), 0.2, 0.5), ((14, 28), 0, 0.05)])
def test_the_doubt_after_a_shared_pause_depends_on_looks(levels, low, high):
    offset = np.maximum(20 - FRAMES, 0) - np.maximum(FRAMES - 32, 0)
    middles = [150 - 4.0 * offset, 150 - 2.5 * offset]
    light = sum(band(middle, 4, level) for middle, level in zip(middles, levels, strict=True))
    layout = laid(light + np.random.default_rng(0).normal(size=light.shape), middles, 4)
    assert low <= max((doubt.chance for doubt in settle_meetings(layout, MOTION, lambda: None)), default=0) <= high


@pytest.mark.parametrize("meeting_px", [3, 8, 12])
@pytest.mark.parametrize("way", [1, -1], ids=["left", "right"])
def test_one_that_leaves_as_another_enters_is_no_reversal(meeting_px, way):
    leaving, entering = meeting_px - 5.0 * (FRAMES - 30), meeting_px + 4.0 * (FRAMES - 30)
    tracks = ns.follow_kymograph(picture(band(leaving, 3), band(entering, 3))[:, ::way])
    steps = tracks.groupby("track_id").x.apply(lambda x: x.diff().mean())
    assert (way * steps).tolist() == pytest.approx([-5, 4], abs=0.2)


def test_a_true_turn_near_the_edge_stays_one_track():
    middle = 12 + 4.0 * (np.maximum(25 - FRAMES, 0) + np.maximum(FRAMES - 33, 0))
    tracks = ns.follow_kymograph(picture(band(middle, 3), band(280 - FRAMES, 3)))
    assert tracks.x[tracks.track_id == 0].tolist() == pytest.approx(middle, abs=1)


def test_comets_that_follow_each_other_are_not_chained_by_backward_leaps():
    age = FRAMES % 20
    tracks = ns.follow_kymograph(picture(band(100 + 2.0 * age, 3) * (age < 15)[:, None]))
    assert tracks.groupby("track_id").size().tolist() == [15] * 3


def test_a_fold_is_no_run_while_the_other_end_is_out_of_view():
    front = 244 + 4.0 * np.minimum(FRAMES, 16)
    fold = 12 * np.exp(-(((FRAMES - 38) / 7) ** 2))
    body, doubled = band(front - 25 + fold / 2, 50 - fold, 80), band(front - 50 + 1.5 * fold, fold, 80)
    runs = ns.transport(ns.follow_kymograph(picture(body, doubled)), frame_interval=1, pixel_size=1e-6).runs
    assert runs.distance_um.tolist() == pytest.approx([64], abs=2)


def test_a_spot_rests_although_a_filament_pauses_across_it():
    middle = 60 + 3.0 * np.minimum(FRAMES, 16)
    tracks = ns.follow_kymograph(picture(band(middle, 30, 80), band(np.full(60, 106), 3, 200)))
    assert tracks.attrs["resting"] == 1
    assert tracks.x.tolist() == pytest.approx(middle, abs=1)


def noisy(light):
    return light + np.random.default_rng(0).normal(size=light.shape)


def stop_and_go(delay=0):
    return 60 + np.cumsum(4.0 * ((FRAMES + delay) % 15 < 5))


@pytest.mark.parametrize(("delay", "lengths"), [(0, [48]), (7, [])])
def test_two_that_touch_are_one_filament_only_if_they_run_in_step(delay, lengths):
    middles = [stop_and_go(), stop_and_go(delay) + 24 - 2 * delay]
    layout = laid(noisy(sum(band(middle, 24, 12) for middle in middles)), middles, 24)
    assert [np.diff(weld.whole.ends).mean() for weld in find_welds(layout, MOTION)] == pytest.approx(lengths, abs=3)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.sampled_from([-1, 1]), st.floats(8, 15))
def test_a_fold_is_laid_back_over_its_own_end(end, depth):
    fold = depth * (FRAMES >= 40)
    middle, tip = 150 - end * fold / 2, 150 + end * (20 - 1.5 * fold)
    layout = Layout(noisy(band(middle, 40 - fold, 12) + band(tip, fold, 12)).astype(np.float32))
    layout.has_folds = True
    ends = middle[:, None] + np.outer(40 - fold, [-0.5, 0.5])
    layout.become([Cargo(0, ends, np.full(60, 12.0), np.full(60, 8.0), SIGMA)])
    assert layout.cargoes[0].folds_at == end
    assert layout.residual[40:, 125:175].std() < 1.2


@pytest.mark.parametrize(("hop", "count"), [(0, 1), (-6, 2), (6, 2)])
def test_a_comet_that_hops_to_the_next_is_cut_there(hop, count):
    middle = noisy(2 * (100 + 0.4 * FRAMES + hop * np.clip((FRAMES - 30) / 2, 0, 1))) / 2
    (cargo,) = laid(noisy(band(middle, 4, 12)), [middle], 4).cargoes
    assert len(without_hops(cargo, MOTION._replace(speed=SIGMA, jitter=0.7))) == count


@pytest.mark.parametrize(("covered", "count"), [(True, 2), (False, 3)])
def test_a_track_is_joined_across_a_stay_under_another_but_not_in_the_open(covered, count):
    middles = [150 + 3.0 * (FRAMES - FRAMES.clip(20, 40)), np.full(60, 150.0 if covered else 20.0)]
    layout = laid(noisy(sum(band(middle, 4, 12) for middle in middles)), middles, 4)
    passing, resting = layout.cargoes
    layout.become([passing.between(0, 20), passing.between(40, 60), resting])
    assert len(without_breaks(layout, MOTION)) == count


def test_a_second_fit_is_kept_only_where_it_is_better():
    first, second = stop_and_go(), stop_and_go(7) + 120
    light, slip = noisy(band(first, 24, 12) + band(second, 24, 12)), 9.0 * (FRAMES > 45)
    old, layout = laid(light, [first + slip, second], 24).cargoes, laid(light, [first, second + slip], 24)
    assert keep_better_groups(layout, old, list(layout.cargoes), MOTION)
    assert np.abs(np.sort([cargo.middle for cargo in layout.cargoes], axis=0) - [first, second]).max() < 1


def test_a_track_that_is_only_a_part_of_a_crowd_is_not_trusted():
    middles = [stop_and_go(), stop_and_go() + 10, stop_and_go() + 120]
    layout = laid(noisy(sum(band(middle, 24, 12) for middle in middles)), middles, 24)
    whole, part, apart = layout.cargoes
    layout.become([whole, part := part.between(20, 40), apart])
    assert trust_in(part, layout).max() < 0.25
    assert trust_in(apart, layout).min() == 1


@pytest.mark.parametrize(("frame", "is_doubtful"), [(32, True), (50, False)])
def test_a_reversal_at_an_uncertain_meeting_is_announced(frame, is_doubtful):
    track = {"track_id": 7, "frame": FRAMES, "y": 5.0, "x": 100 + 2.5 * abs(FRAMES - 30)}
    tracks = pd.DataFrame(track | {"swap_chance": 0.4 * np.equal(FRAMES, frame)})
    summary = ns.transport(tracks, fps=1, pixel_size="0.16 µm").summary()
    assert ("swapped: 1 of 1, in track 7. Without them there are 0.00" in summary) == is_doubtful
    assert doubts_in(tracks).frame.tolist() == [frame]
