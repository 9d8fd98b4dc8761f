import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import napari_saltation as ns
from napari_saltation.grains.training.evaluation import match
from napari_saltation.grains.training.gates import fit_gates
from napari_saltation.grains.training.train import train_and_match
from napari_saltation.samples.sand import Sand, simulate

PLACE = ["frame", "y", "x"]


def clicks(truth, every=6, share=1.0):
    chosen = truth[truth["clear"] & (truth["frame"] % every == 2)].sample(frac=share, random_state=0)
    return chosen[PLACE].to_numpy() + np.random.default_rng(0).normal(0, 0.7, (len(chosen), 3)) * (0, 1, 1)


def with_intruders(movie, colour, sigma):
    """One round thing a frame, high in the air, which the untrained detector takes for a grain."""
    movie, (rows, columns) = movie.astype(float), np.ogrid[:128, :192]
    places = pd.DataFrame({"frame": range(len(movie)), "y": 12.0, "x": 15.0 + np.arange(len(movie)) * 37 % 160})
    for frame, y, x in places.itertuples(index=False):
        movie[frame] += np.exp(-((rows - y) ** 2 + (columns - x) ** 2) / (2 * sigma**2))[..., None] * colour
    return movie.clip(0, 255).astype(np.uint8), places


def share_found(things, grains):
    return (match(things, grains, 3.0) >= 0).mean()


@pytest.fixture(scope="module")
def model(sand):
    return ns.train(sand[0], clicks(sand[1]))


@pytest.mark.parametrize(("colour", "sigma"), [((150, 40, 30), 1.4), ((35, 120, 45), 4.5)], ids=["red", "large"])
def test_grain_clicks_alone_reject_what_looks_different(sand, colour, sigma):
    movie, intruders = with_intruders(sand[0], colour, sigma)
    candidates = ns.detect(movie, ns.train(movie, clicks(sand[1]), grain_size=3), keep_rejected=True)
    assert share_found(intruders, candidates[candidates["rejected_by"] == "svm"]) > 0.85
    assert share_found(sand[1][sand[1]["clear"]], candidates[candidates["rejected_by"] == ""]) > 0.92


def test_counter_examples_reject_what_clicks_alone_would_keep(sand):
    movie, intruders = with_intruders(sand[0], (4, 13, 5), 2.0)
    assert share_found(intruders, ns.detect(movie, ns.train(movie, clicks(sand[1])))) > 0.7
    model = ns.train(movie, clicks(sand[1]), not_grains=intruders[::2])
    grains = ns.detect(movie, model)
    assert share_found(intruders[1::2], grains) < 0.3
    assert share_found(sand[1][sand[1]["clear"]], grains) > 0.92


def test_counter_examples_that_are_grains_cost_few_grains(sand, model):
    movie, truth = sand
    mistaken = truth[truth["clear"] & (truth["frame"] == 5)][PLACE]
    assert len(ns.detect(movie, ns.train(movie, clicks(truth), not_grains=mistaken))) > 0.95 * len(
        ns.detect(movie, model)
    )


def test_a_few_clicks_on_a_sparse_clip_keep_the_touching_grains_of_a_dense_one(sand):
    model = ns.train(sand[0], clicks(sand[1], share=0.2))
    movie, truth = simulate(Sand(70, frames=30, shape=(128, 192)), seed=3)
    clear = truth[truth["clear"]]
    assert share_found(clear, ns.detect(movie, model)) > share_found(clear, ns.detect(movie)) - 0.005


def test_the_report_is_on_held_out_clicks_and_training_repeats(sand, model):
    report = model.report
    assert report.held_out / report.clicks == pytest.approx(0.3, abs=0.07)
    assert report.held_out_after_statistics >= 0.95 * report.held_out
    assert ns.train(sand[0], clicks(sand[1])[::-1]) == model


def test_clicks_on_nothing_are_returned_and_no_click_is_changed(sand):
    points = np.vstack([clicks(sand[1]), [7, 124, 100]])
    before = points.copy()
    assert [7, 124, 100] in train_and_match(sand[0], points).unmatched.to_numpy().tolist()
    np.testing.assert_array_equal(points, before)


def test_a_model_does_not_carry_the_clips_range_or_bed(sand):
    settings = ns.train(sand[0], clicks(sand[1]), frames=(0, 60), bed=112, threshold=5).settings
    assert settings == ns.DetectSettings(threshold=5)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_a_saved_model_gives_the_same_grains(sand, tmp_path, preset):
    model = ns.train(sand[0], clicks(sand[1]), preset=preset)
    model.save(tmp_path / "model.json")
    assert (tmp_path / "model.json").stat().st_size < 20_000
    assert model.svms[0].kernel == {"default": "rbf", "paper": "linear"}[preset]
    loaded = ns.Model.load(tmp_path / "model.json")
    pd.testing.assert_frame_equal(ns.detect(sand[0], loaded), ns.detect(sand[0], model), check_exact=True)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda saved: saved["svms"][0]["weights"].pop(), "numbers missing"),
        (lambda saved: saved["gates"].update(girth=saved["gates"]["red"]), "girth"),
        (lambda saved: saved.pop("footage"), "damaged"),
        (lambda saved: saved.update(version=3), "Upgrade"),
        (lambda saved: saved.pop("format"), "not a napari-saltation model"),
    ],
)
def test_a_damaged_model_is_named(model, tmp_path, damage, message):
    model.save(path := tmp_path / "model.json")
    damage(saved := json.loads(path.read_text()))
    path.write_text(json.dumps(saved))
    with pytest.raises(ns.InputError, match=message):
        ns.Model.load(path)


def test_a_model_refuses_footage_that_it_would_misjudge(sand, model):
    for movie, kind in ((sand[0][..., 1], "grey"), (sand[0].astype(np.uint16) * 16, "16-bit"), (255 - sand[0], "dark")):
        with pytest.raises(ns.InputError, match=f"this is .*{kind}"):
            ns.detect(movie, model)


@pytest.mark.parametrize(
    ("points", "message"),
    [
        (np.ones((3, 3)), "Too few clicks"),
        (np.ones((30, 2)), "frame"),
        (np.full((30, 3), 900), "outside"),
        (np.tile([1, 124, 5], (30, 1)), "Only 0 of the 30"),
    ],
)
def test_unusable_clicks_are_named(sand, points, message):
    with pytest.raises(ns.InputError, match=message):
        ns.train(sand[0], points)


@given(st.floats(0, 360))
def test_the_hue_gate_goes_round_the_circle(hue):
    random = np.random.default_rng(0)
    names = "width_px height_px perimeter_px area_px2 red green blue saturation value contrast".split()  # noqa: SIM905
    grains = pd.DataFrame(random.uniform(5, 9, (99, 10)), columns=names).assign(hue_deg=random.normal(hue, 4, 99) % 360)
    gate = fit_gates(grains, 0.01, published=False)["hue_deg"]
    assert gate.passes("hue_deg", (hue + np.array([-10, 10, 90, 180])) % 360).tolist() == [True, True, False, False]


def test_evaluation_counts_hits_misses_and_false_alarms(sand, model):
    found = ns.detect(sand[0], model, frames=(10, 12))[PLACE]
    marked = pd.concat([found[2:], pd.DataFrame([[10, 124.0, 5.0]], columns=PLACE)])
    result = ns.evaluate(sand[0], marked, model)
    last, hits = result.scores.iloc[-1], len(found) - 2
    assert result.scores["stage"].tolist() == ["mixture", "+ SVM", "+ statistics"]
    assert (last["precision"], last["recall"]) == (hits / len(found), hits / (hits + 1))
    assert result.marks["outcome"].value_counts().to_dict() == {"hit": hits, "false alarm": 2, "miss": 1}
    assert result.summary().endswith(f"{hits} hits, 1 miss and 2 false alarms.")


def test_the_sweep_shows_a_larger_opening_losing_grains(sand):
    movie, truth = sand
    sweep = ns.sweep_kernels(movie, truth[truth["frame"].isin([30, 40])][PLACE], preset="paper")
    square = sweep[sweep["kernel_shape"] == "square"].groupby("opening_height_px")["recall"]
    assert len(sweep) == 12
    assert square.max()[5] < square.max()[3]


def test_clicks_that_meet_grains_only_by_chance_are_refused(sand):
    shuffled = clicks(sand[1], every=3) * (1, 1, -1) + (0, 0, 191)
    with pytest.raises(ns.InputError, match="belong to this movie"):
        ns.train(sand[0], shuffled)


def test_the_level_sets_how_much_the_check_rejects(sand):
    movie, intruders = with_intruders(sand[0], (110, 110, 25), 1.4)
    candidates = ns.detect(movie)
    widths = []
    for level in (0.001, 0.01, 0.2):
        model = ns.train(movie, clicks(sand[1]), level=level)
        assert share_found(intruders, candidates[model.passes_statistics(candidates)]) < 0.1
        widths.append(model.gates["hue_deg"].high - model.gates["hue_deg"].low)
    assert widths[0] > widths[1] > widths[2]
    assert ns.train(movie, clicks(sand[1]), level=0).passes_statistics(candidates).all()
