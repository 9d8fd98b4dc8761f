import contextlib

import numpy as np
import pytest
import tifffile
from click.testing import CliRunner

import napari_saltation as ns
from napari_saltation.cli.main import saltation
from napari_saltation.samples.axon import Axon, simulate


@pytest.fixture(scope="module")
def film():
    return simulate(Axon(frames=30, shape=(80, 256), axons=1))


@pytest.fixture
def run(film, tmp_path):
    movie, truth = film
    with contextlib.chdir(tmp_path):
        metadata = {"axes": "TCYX", "finterval": 2.0, "unit": "um"}
        stack = np.stack([movie * 0, movie], axis=1)
        tifffile.imwrite("axon.tif", stack, imagej=True, resolution=(6.25, 6.25), metadata=metadata)
        truth[["frame", "y", "x"]][:1].round().to_csv("seeds.csv", index=False)
        yield lambda line: CliRunner().invoke(saltation, line, catch_exceptions=False)


def test_a_calibrated_hyperstack_becomes_tables_and_plots(run, film, tmp_path):
    assert "Followed 1 filament" in run("follow axon.tif --channel 1 --seeds seeds.csv -o tracks.csv").output
    assert np.abs(ns.read_table("tracks.csv").x - film[1].x).max() < 1
    result = run("transport tracks.csv -o runs.csv --cell-body left --plots svg --movie axon.tif --movie-channel 1")
    assert result.exit_code == 0
    filament = ns.read_table("runs.filaments.csv").iloc[0]
    assert filament.net_velocity_um_s == pytest.approx(0.16 * film[1].along_px.diff().mean() / 2, abs=0.003)
    assert ns.read_table("runs.csv").direction[0] == "anterograde"
    plots = {f"runs.{name}.svg" for name in ("positions", "histograms", "durations", "kymograph-0")}
    assert {path.name for path in tmp_path.glob("*.svg")} == plots


def test_seeds_are_optional_and_one_on_nothing_is_an_error(run, tmp_path):
    assert "Followed 1 filament" in run("follow axon.tif --movie-channel 1 -o found.csv").output
    result = run("follow axon.tif --channel 0 --seeds seeds.csv -o tracks.csv")
    assert result.exit_code == 1
    assert "lies on nothing" in result.output
    assert not (tmp_path / "tracks.csv").exists()


@pytest.mark.parametrize("known", ["--pixel-size 0.16e-6 --frame-interval 2", "--movie axon.tif --movie-channel 1"])
def test_tracks_in_micrometres_take_the_pixel_size_of_the_option_or_the_movie(run, film, known):
    truth = film[1]
    metric = truth[["track_id", "frame"]].assign(**{"y (µm)": 0.16 * truth.y, "x (µm)": 0.16 * truth.x})
    metric.to_csv("metric.csv", index=False)
    assert run(f"transport metric.csv -o runs.csv --cell-body left {known}").exit_code == 0
    speed = ns.read_table("runs.filaments.csv").net_velocity_um_s[0]
    assert speed == pytest.approx(0.16 * truth.along_px.diff().mean() / 2, abs=0.003)


def test_a_drawn_axons_kymograph_is_saved_and_can_be_tracked(run, film):
    (axon,) = ns.trace_axons(film[0])
    np.savetxt("path.csv", axon.points[::10], delimiter=",", header="y,x", comments="")
    assert run("follow axon.tif --channel 1 --path path.csv --save-kymographs -o tracks.csv").exit_code == 0
    assert "Followed 1 filament" in run("follow tracks.kymograph-0.tif --kymographs -o again.csv").output
    speed = ns.transport(ns.read_table("again.csv")).filaments.net_velocity_um_s[0]
    assert speed == pytest.approx(0.16 * film[1].along_px.diff().mean() / 2, abs=0.005)


def test_each_movie_of_a_batch_needs_its_own_seeds_and_is_measured_on_itself(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, seed in (("a", 1), ("b", 2)):
        movie, truth = simulate(Axon(frames=20, axons=2, shape=(120, 260)), seed)
        tifffile.imwrite(
            f"{name}.tif", np.stack([movie, movie // seed], axis=1), imagej=True, metadata={"axes": "TCYX"}
        )
        truth.query("frame == 0")[["frame", "y", "x"]][:seed].to_csv(f"{name}.seeds.csv", index=False)

    def invoke(command):
        return CliRunner().invoke(saltation, command.split())

    assert "{name}" in invoke("follow a.tif b.tif --movie-channel 0 --seeds a.seeds.csv -o out/").output
    assert invoke("follow a.tif b.tif --movie-channel 0 --seeds {name}.seeds.csv -o out/").exit_code == 0
    options = "--fps 1 --pixel-size 0.16e-6 --movie {name}.tif --movie-channel 0 --second-channel 1"
    assert "Run speed" in invoke(f"transport out/a.tracks.csv out/b.tracks.csv -o out/ {options}").output
    a, b = (ns.read_table(f"out/{name}.runs.filaments.csv").second_brightness for name in "ab")
    assert (len(a), len(b)) == (1, 2)
    assert a.mean() == pytest.approx(2 * b.mean(), rel=0.25)
