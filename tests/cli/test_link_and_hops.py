import contextlib

import pandas as pd
import pytest
from click.testing import CliRunner

import napari_saltation as ns
from napari_saltation.cli.main import saltation

KNOWN = "--fps 3000 --pixel-size 76e-6 --bed 113.5"


@pytest.fixture
def run(sand, tmp_path):
    with contextlib.chdir(tmp_path):
        sand[1].loc[sand[1].clear, ["frame", "y", "x"]].to_csv("grains.csv", index=False)
        yield lambda line: CliRunner().invoke(saltation, line, catch_exceptions=False)


def test_grains_become_tables_and_plots(run, tmp_path):
    assert "trajectories hold" in run("link grains.csv -o tracks.csv").output
    result = run(f"hops tracks.csv -o hops.csv {KNOWN} --collisions --profiles --plots svg")
    assert "mass needs --grain-diameter" in result.output
    expected = ns.hops(ns.link(pd.read_csv("grains.csv")), fps=3000, pixel_size=76e-6, bed=113.5)
    assert expected.liftoff_speed_m_s.notna().any()
    pd.testing.assert_frame_equal(
        pd.read_csv("hops.csv")[expected.columns].astype(expected.dtypes), expected, rtol=1e-4
    )
    assert ns.read_table("hops.profiles.csv").points.sum() > 500
    assert "restitution" in ns.read_table("hops.collisions.csv")
    assert len(list(tmp_path.glob("hops.*.svg"))) == 8
    speed = ns.read_table("hops.estimates.csv").set_index("quantity").value["impact_speed_m_s"]
    printed = next(line for line in result.output.splitlines() if line.startswith("Impact speed"))
    assert float(printed.split()[2]) == pytest.approx(speed, abs=0.05)


def test_an_unknown_calibration_is_asked_for(run, tmp_path):
    run("link grains.csv -o tracks.csv --bed 113.5")
    result = run("hops tracks.csv -o hops.csv --fps 3000")
    assert result.exit_code == 1
    assert "Give the pixel size in metres," in result.output
    assert not (tmp_path / "hops.csv").exists()


def test_an_extra_table_never_replaces_the_input(run, tmp_path):
    run("link grains.csv -o a.profiles.csv")
    before = (tmp_path / "a.profiles.csv").read_bytes()
    assert run(f"hops a.profiles.csv -o a.csv {KNOWN} --profiles").exit_code == 1
    assert (tmp_path / "a.profiles.csv").read_bytes() == before


def test_link_takes_the_pixel_size_that_its_message_asks_for(run):
    pd.DataFrame({"frame": range(6), "Y (mm)": 2.0, "X (mm)": range(6)}).to_csv("mm.csv", index=False)
    assert "--pixel-size" in run("link mm.csv -o tracks.csv").output
    run("link mm.csv -o tracks.csv --pixel-size 1e-4")
    tracks = ns.read_table("tracks.csv")
    assert tracks.x.to_list() == pytest.approx([0, 10, 20, 30, 40, 50])
    assert tracks.attrs["calibration"]["pixel_width_m"] == 1e-4
