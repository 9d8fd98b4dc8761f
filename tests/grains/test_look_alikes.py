"""Learning along trajectories and from unclicked candidates, voting, and tuning. All the movies are simulated."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import napari_saltation as ns
from napari_saltation.grains.rbf import rbf_sum
from napari_saltation.grains.rings import measure_rings
from napari_saltation.grains.training.evaluation import match
from napari_saltation.grains.voting import vote, voted_grains

PLACE = ["frame", "y", "x"]
SHAPE = (64, 200, 256)


def fly(count, seed, *, width=1.3, length=1.3, peak=120.0, speed=2.0, frames=SHAPE[0]):
    """Things in straight flight. A length of None is the streak that their own motion draws."""
    random, frames = np.random.default_rng(seed), np.arange(frames)
    things = []
    for _ in range(count):
        heading, pace = random.normal(0, 0.3), speed * random.uniform(0.6, 1.4)
        things.append(
            pd.DataFrame(
                {
                    "frame": frames,
                    "y": (random.uniform(0, 200) + pace * np.sin(heading) * frames) % 184 + 8,
                    "x": (random.uniform(0, 256) + pace * np.cos(heading) * frames) % 240 + 8,
                    "width": width,
                    "length": length or np.hypot(width, 0.25 * pace),
                    "turn": random.uniform(0, np.pi) + 0.03 * frames if length else heading,
                    "peak": peak * random.lognormal(0, 0.15),
                }
            )
        )
    return pd.concat(things, ignore_index=True)


def film(*things):
    movie = np.random.default_rng(0).normal(20, 2, (things[0]["frame"].max() + 1, *SHAPE[1:]))
    for frame, y, x, width, length, turn, peak in pd.concat(things).itertuples(index=False):
        box = np.s_[max(int(y) - 14, 0) : min(int(y) + 15, SHAPE[1]), max(int(x) - 14, 0) : min(int(x) + 15, SHAPE[2])]
        rows, columns = np.ogrid[box]
        offset = (columns - x + 1j * (rows - y)) * np.exp(-1j * turn)
        movie[frame][box] += peak * np.exp(-0.5 * ((offset.real / length) ** 2 + (offset.imag / width) ** 2))
    return movie.clip(0, 255).astype(np.uint8)


def clicks(things, count=24):
    return things[things["frame"] % 20 == 10].sample(count, random_state=0)[PLACE].round()


def found(things, grains):
    return (match(things, grains, 2.0) >= 0).mean()


GRAINS = fly(24, seed=1)
LOOK_ALIKES = {"blurred": fly(12, 2, width=2.2, length=2.2, peak=70), "fibres": fly(12, 2, length=4.0)}


@pytest.fixture(scope="module", params=LOOK_ALIKES)
def cluttered(request):
    others = LOOK_ALIKES[request.param]
    movie = film(GRAINS, others)
    return movie, others, ns.train(movie, clicks(GRAINS))


def test_clicks_on_grains_alone_reject_look_alikes(cluttered):
    movie, others, model = cluttered
    untrained, trained = ns.detect(movie), ns.detect(movie, model)
    assert found(others, untrained) > 0.85
    assert found(others, trained) < 0.08
    assert found(GRAINS, trained) > found(GRAINS, untrained) - 0.03
    assert model.report.followed > 15 * model.report.clicks
    assert f"{model.report.look_alikes} unclicked trajectories" in model.summary()


def test_a_model_of_look_alikes_is_evaluated_and_scores_its_own_tables(cluttered):
    movie, _, model = cluttered
    scores = ns.evaluate(movie, GRAINS[GRAINS["frame"] == 33][PLACE], model).scores.set_index("stage")
    assert scores["precision"]["mixture"] < 0.75 < 0.9 < scores["precision"]["+ SVM"]
    candidates = ns.detect(movie, model, keep_rejected=True).query("rejected_by != 'dust'")
    assert ((model.score(candidates) < 0) == (candidates["rejected_by"] == "svm")).all()
    with pytest.raises(ns.InputError, match="Detect with the model"):
        model.score(ns.detect(movie, frames=(0, 2)))


@given(st.floats(0, np.pi))
def test_the_rings_tell_a_line_from_a_neighbour_at_any_angle(turn):
    rows, columns = np.ogrid[-20:21, -20:21]
    offset, centre = (columns + 1j * rows) * np.exp(-1j * turn), np.array([[20.0, 20.0]])
    line, pair = np.exp(-(offset.imag**2) / 6), np.exp(-(abs(offset) ** 2) / 6) + np.exp(-(abs(offset - 6.8) ** 2) / 6)
    of_line, of_pair = (measure_rings(image.astype(np.float32), centre, np.ones(1), 4)[0, 3:] for image in (line, pair))
    assert of_line == pytest.approx([0.8, 0, 0.8], abs=0.25)
    assert of_pair == pytest.approx([0.8, 0, 0], abs=0.25)


def test_a_slip_onto_a_look_alike_is_outvoted(cluttered):
    movie, others, _ = cluttered
    model = ns.train(movie, pd.concat([clicks(GRAINS, 30), clicks(others, 1)]))
    assert found(others, ns.detect(movie, model)) < 0.1


def test_clicks_on_both_kinds_keep_both(cluttered):
    movie, others, _ = cluttered
    model = ns.train(movie, pd.concat([clicks(GRAINS, 16), clicks(others, 8)]))
    assert found(others, ns.detect(movie, model)) > found(others, ns.detect(movie)) - 0.02


def test_a_look_alike_that_passes_for_a_grain_now_and_then_is_voted_out(cluttered):
    _, others, model = cluttered
    disguised = others.assign(width=1.3, length=1.3, peak=120.0)[others["frame"] % 10 == 5]
    detector = ns.Detector(film(GRAINS, others.drop(disguised.index), disguised), model.settings, model)
    alone, voted = detector.block(range(64)), voted_grains(detector, range(64), ns.LinkSettings())
    assert found(disguised, alone) > 0.9
    assert found(disguised, voted) < 0.15
    assert found(GRAINS, voted) > found(GRAINS, alone) - 0.005
    assert list(voted) == list(alone)


@pytest.mark.parametrize(
    "unclicked",
    [fly(12, 2, peak=25), fly(12, 2, width=0.95, length=0.95), fly(12, 2, length=None, speed=12)],
    ids=["fainter", "smaller", "faster"],
)
def test_grains_that_nobody_clicked_are_not_counter_examples(unclicked):
    movie = film(GRAINS, unclicked)
    model = ns.train(movie, clicks(GRAINS))
    assert model.report.look_alikes == 0
    assert found(unclicked, ns.detect(movie, model)) > found(unclicked, ns.detect(movie)) - 0.02


def test_clicks_on_missed_grains_tune_the_detector():
    faint = fly(12, 2, peak=6)
    movie = film(GRAINS, faint)
    points = pd.concat([clicks(GRAINS, 12), clicks(faint, 16)])
    model = ns.train(movie, points)
    before, after = ns.detect(movie), ns.detect(movie, model)
    assert found(faint, after) > found(faint, before) + 0.2
    assert found(after, pd.concat([GRAINS, faint])) > 0.95
    assert f"threshold is now {model.settings.threshold}" in model.summary()
    assert ns.train(movie, points, tune=False).settings == ns.DetectSettings()


def test_clicks_on_grains_of_the_other_polarity_turn_it_round():
    shadows = fly(12, 2, width=3, length=3, peak=130)
    movie = (140.0 + film(GRAINS) - film(shadows)).clip(0, 255).astype(np.uint8)
    assert found(GRAINS, ns.detect(movie)) < 0.1
    model = ns.train(movie, clicks(GRAINS))
    assert (model.report.tuned, model.settings.polarity) == (("polarity",), "bright")
    assert found(GRAINS, ns.detect(movie, model)) > 0.95


def test_clicks_on_grains_that_creep_lengthen_the_history_and_nothing_else():
    fast, slow = fly(10, 1, frames=128), fly(12, 2, speed=0.08, frames=128)
    movie = film(fast, slow)
    assert found(slow, ns.detect(movie, history=32)) < 0.8
    model = ns.train(movie, pd.concat([clicks(fast, 12), clicks(slow)]), history=32)
    assert (model.report.tuned, model.settings.history) == (("history",), 128)
    assert found(slow, ns.detect(movie, model)) > 0.97


@pytest.mark.parametrize("seed", [1, 2])
def test_counter_examples_on_true_grains_are_left_out(seed):
    movie, marks = film(GRAINS), GRAINS[GRAINS["frame"] == 20].sample(10, random_state=seed)[PLACE]
    model = ns.train(movie, clicks(GRAINS), not_grains=marks)
    assert model.svms == ns.train(movie, clicks(GRAINS)).svms
    assert model.report.mistaken == model.report.counter_examples >= 9
    assert "counter-examples look just like your grains" in model.summary()


def test_clicks_on_nothing_tune_nothing():
    random = np.random.default_rng(0)
    slips = clicks(GRAINS, 20).assign(y=random.uniform(0, 199, 20), x=random.uniform(0, 255, 20))
    assert ns.train(film(GRAINS), pd.concat([clicks(GRAINS, 30), slips])).settings == ns.DetectSettings()


def test_the_published_method_learns_from_the_clicks_alone(sand):
    truth = sand[1][sand[1]["clear"] & (sand[1]["frame"] % 6 == 2)]
    model = ns.train(sand[0], truth[PLACE], preset="paper")
    assert model.report.unmatched > 3
    assert (model.settings, model.report.followed, len(model.svms)) == (ns.DetectSettings(preset="paper"), 0, 1)


@given(st.lists(st.lists(st.booleans(), min_size=1, max_size=30), min_size=1, max_size=4))
def test_each_detection_goes_with_the_majority_near_it_on_its_own_track(tracks):
    expected = []
    for verdicts in tracks:
        shares = (np.mean(verdicts[max(row - 6, 0) : row + 7]) for row in range(len(verdicts)))
        expected += [own if share == 0.5 else share > 0.5 for own, share in zip(verdicts, shares, strict=True)]
    assert vote(np.repeat(range(len(tracks)), list(map(len, tracks))), np.concatenate(tracks)).tolist() == expected


@given(st.integers(0, 1200), st.integers(1, 8), st.floats(0.01, 50))
def test_the_kernel_sum_is_right_and_the_same_in_any_batch(count, features, spread):
    random = np.random.default_rng(count)
    points, vectors, weights = (
        random.normal(0, scale, shape).astype(np.float32)
        for scale, shape in ((spread, (features, count)), (1, (9, features)), (1, 9))
    )
    total = rbf_sum(points, vectors, weights)
    expected = np.exp(-np.square(points.T[:, None] - vectors).sum(axis=2)) @ weights
    np.testing.assert_allclose(total, expected, atol=5e-5)
    np.testing.assert_array_equal(rbf_sum(points[:, 7:].copy(), vectors, weights), total[7:])
