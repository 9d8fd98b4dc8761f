"""Files that earlier releases wrote, from the simulated `sand` movie. They are never written again."""

import json
from pathlib import Path

import numpy as np
import pytest

import napari_saltation as ns
from napari_saltation.grains.model import feature_rows
from napari_saltation.io.saved import load_json, save_json

SAVED = Path(__file__).with_name("saved")


def test_a_version_1_model_still_keeps_its_grains(sand):
    model = ns.Model.load(SAVED / "model-1.json")
    assert len(ns.detect(sand[0], model)) == pytest.approx(len(ns.detect(sand[0])), rel=0.02)


@pytest.mark.parametrize("version", [1, 2])
def test_a_saved_model_judges_by_the_numbers_in_its_file(sand, version, tmp_path):
    path, random = SAVED / f"model-{version}.json", np.random.default_rng(0)
    model = ns.Model.load(path)
    candidates = ns.detect(sand[0], model, keep_rejected=True)
    candidates[["thickness_px", "ridge_px"]] *= random.lognormal(0, 0.4, (len(candidates), 2))
    expected = np.ones(len(candidates), bool)
    for svm in json.loads(path.read_text())["svms"]:
        scaled = (feature_rows(candidates, svm["features"]).T - svm["centre"]) / svm["scale"]
        kernels = np.exp(-np.square(scaled[:, None] - svm["vectors"]).sum(axis=2))
        expected &= kernels @ svm["weights"] >= svm["least_score"]
    assert 0.2 < expected.mean() < 0.9
    np.testing.assert_array_equal(model.passes_svm(candidates), expected)
    model.save(tmp_path / "again.json")
    assert ns.Model.load(tmp_path / "again.json") == model


def test_a_damaged_version_1_model_is_named(tmp_path):
    saved = json.loads((SAVED / "model-1.json").read_text())
    del saved["svms"][0]["weights"]
    (tmp_path / "model.json").write_text(json.dumps(saved))
    with pytest.raises(ns.InputError, match="damaged"):
        ns.Model.load(tmp_path / "model.json")


def test_settings_keep_their_own_version(tmp_path):
    save_json(ns.DetectSettings(), tmp_path / "settings.json")
    assert json.loads((tmp_path / "settings.json").read_text())["version"] == 1


def test_version_1_settings_open_whole():
    settings = load_json(ns.DetectSettings, SAVED / "settings-1.json")
    assert (settings.threshold, settings.bed, settings.opening) == (5, (110, 0, 112, 191), (5, 3))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_version_1_table_opens_whole(suffix):
    grains = ns.read_table(SAVED / f"grains-1.{suffix}")
    assert grains.shape == (3, 20)
    assert grains.attrs["calibration"]["pixel_width_m"] == 76e-6
    assert grains.attrs["settings"]["detect"]["frames"] == [0, 1]
