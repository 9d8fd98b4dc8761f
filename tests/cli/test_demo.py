from click.testing import CliRunner

import napari_saltation as ns
from napari_saltation.cli.main import saltation


def test_with_no_screen_it_writes_tables_and_pictures_beside_earlier_ones(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("QT_QPA_PLATFORM", "offscreen")
    sand, filaments = (CliRunner().invoke(saltation, ["demo", *subject]) for subject in ([], ["filaments"]))
    assert f"{len(ns.read_table('saltation-demo/grains.csv')):,} grains" in sand.output
    assert ns.read_table("saltation-demo/hops.csv")["liftoff_speed_m_s"].count() > 10
    assert f"{len(ns.read_table('saltation-demo-2/runs.csv'))} runs" in filaments.output
    for picture in ("saltation-demo/grains.png", "saltation-demo-2/kymograph.png"):
        assert (tmp_path / picture).stat().st_size > 20_000


def test_it_leaves_a_folder_of_the_users_alone(tmp_path):
    (tmp_path / "grains.csv").write_text("mine")
    assert "not empty" in CliRunner().invoke(saltation, ["demo", "-o", str(tmp_path)]).output
    assert (tmp_path / "grains.csv").read_text() == "mine"
