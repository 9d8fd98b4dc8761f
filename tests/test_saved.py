"""Files that earlier releases wrote, from the simulated `sand` movie. They are never written again."""

from pathlib import Path

import pytest

import napari_saltation as ns
from napari_saltation.io.saved import load_json

SAVED = Path(__file__).with_name("saved")


def test_a_version_1_model_still_keeps_its_grains(sand):
    model = ns.Model.load(SAVED / "model-1.json")
    assert len(ns.detect(sand[0], model)) == pytest.approx(len(ns.detect(sand[0])), rel=0.02)


def test_version_1_settings_open_whole():
    settings = load_json(ns.DetectSettings, SAVED / "settings-1.json")
    assert (settings.threshold, settings.bed, settings.opening) == (5, (110, 0, 112, 191), (5, 3))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_version_1_table_opens_whole(suffix):
    grains = ns.read_table(SAVED / f"grains-1.{suffix}")
    assert grains.shape == (3, 20)
    assert grains.attrs["calibration"]["pixel_width_m"] == 76e-6
    assert grains.attrs["settings"]["detect"]["frames"] == [0, 1]
