"""A command replaces only its own unedited result from the same input."""

import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image

import napari_saltation as ns
from napari_saltation.grains.detection.detector import Detector
from napari_saltation.io.outputs.identity import movie_identity
from napari_saltation.samples.axon import Axon, simulate

HOPS = "hops tracks.csv -o out/a.csv --fps 3000 --pixel-size 76e-6 --bed 113.5 --profiles --collisions"
TRANSPORT = "transport axon.csv -o out/a.csv --fps 1 --pixel-size 0.16e-6"
EVALUATE = "evaluate run.tif points.csv -o out/a.csv --marks out/marks.csv"


@pytest.fixture(scope="module")
def inputs(sand, tmp_path_factory):
    folder, (movie, truth) = tmp_path_factory.mktemp("inputs"), sand
    tifffile.imwrite(folder / "run.tif", movie)
    tifffile.imwrite(folder / "tuesday.tif", movie[:, :, ::-1])
    points = truth.loc[truth.x.between(0, 191) & truth.y.between(0, 127), ["frame", "y", "x"]]
    points.to_csv(folder / "points.csv", index=False)
    ns.write_table(ns.link(points), folder / "tracks.csv")
    movie, truth = simulate(Axon(frames=30, shape=(80, 256), axons=1))
    tifffile.imwrite(folder / "axon.tif", movie)
    truth[["track_id", "frame", "y", "x"]].to_csv(folder / "axon.csv", index=False)
    return folder


@pytest.fixture
def run(invoke, inputs, tmp_path):
    shutil.copytree(inputs, tmp_path, dirs_exist_ok=True)
    return invoke


def saved(folder="out"):
    return {path.name: (path.read_bytes(), path.stat().st_ino) for path in Path(folder).iterdir()}


def during_detection(monkeypatch, action):
    real = Detector.block

    def block(*arguments):
        monkeypatch.setattr(Detector, "block", real)
        action()
        return real(*arguments)

    monkeypatch.setattr(Detector, "block", block)


@pytest.mark.parametrize(
    ("line", "files"),
    [
        ("detect run.tif -o out/a.csv", 1),
        ("detect run.tif -o out/a.parquet", 1),
        ("track run.tif -o out/", 1),
        ("train run.tif points.csv -o out/a.json", 1),
        (EVALUATE, 2),
        ("link points.csv -o out/a.csv", 1),
        (f"{HOPS} --plots pdf", 12),
        ("follow axon.tif -o out/a.csv", 1),
        (f"{TRANSPORT} --plots svg --movie axon.tif", 11),
        (f"{TRANSPORT} --movie axon.tif", 8),
    ],
)
def test_every_file_is_replaced_until_it_is_edited(run, line, files):
    run(line)
    run(line)
    assert len(saved()) == files
    for path in list(Path("out").iterdir()):
        written = path.read_bytes()
        path.write_bytes(written + b"\n")
        before = saved()
        message = run(line, exit_code=1)
        assert f"{path} already exists, and it has been edited" in message
        assert "--overwrite" in message
        assert saved() == before
        path.write_bytes(written)
    path.write_text("mine")
    assert "nothing in it shows" in run(line, exit_code=1)
    run(f"{line} --overwrite")
    assert path.read_bytes() != b"mine"


@pytest.mark.parametrize(
    ("line", "changed"),
    [
        ("train run.tif points.csv -o out/a.json", "points.csv"),
        (EVALUATE, "points.csv"),
        ("link points.csv -o out/a.csv", "points.csv"),
        (HOPS, "tracks.csv"),
        ("follow axon.tif --seeds axon.csv -o out/a.csv", "axon.csv"),
        (TRANSPORT, "axon.csv"),
    ],
)
def test_a_changed_table_is_another_input(run, line, changed):
    run(line)
    Path(changed).write_text("".join(Path(changed).read_text().splitlines(keepends=True)[:-1]))
    assert "made from another input" in run(line, exit_code=1)


def test_a_second_days_movie_is_refused_before_any_work_and_stops_no_other(run, monkeypatch):
    run("detect run.tif -o out/")
    monday = saved()["run.grains.csv"]
    shutil.copy2("tuesday.tif", "run.tif")
    assert "made from another input" in run("detect run.tif tuesday.tif -o out/", exit_code=1)
    assert saved().keys() == {"run.grains.csv", "tuesday.grains.csv"}
    monkeypatch.setattr(Detector, "__init__", None)
    run("detect run.tif -o out/", exit_code=1)
    assert saved()["run.grains.csv"] == monday


def test_a_chain_runs_again_with_other_settings_but_not_from_another_movie(run):
    def chain(options):
        run(f"detect {options} -o grains.csv")
        run("link grains.csv -o linked.parquet")
        run("hops linked.parquet -o hops.csv --fps 3000 --pixel-size 76e-6 --bed 113.5")

    chain("run.tif")
    Path("run.tif").rename("moved.tif")
    chain("moved.tif --threshold 6")
    assert ns.read_table("hops.csv").attrs["settings"]["detect"]["threshold"] == 6
    run("detect tuesday.tif -o grains.csv --overwrite")
    assert "made from another input" in run("link grains.csv -o linked.parquet", exit_code=1)


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
@pytest.mark.parametrize("program", ["ours", "pandas"])
def test_a_table_corrected_in_python_is_kept(run, name, program):
    run(f"link points.csv -o {name}")
    kind = Path(name).suffix[1:]
    if program == "ours":
        ns.write_table(ns.read_table(name)[1:], name)
    else:
        getattr(getattr(pd, f"read_{kind}")(name)[1:], f"to_{kind}")(name, index=False)
    assert "--overwrite" in run(f"link points.csv -o {name}", exit_code=1)


def test_another_kind_of_result_and_an_input_are_kept(run):
    run(EVALUATE)
    assert "from saltation evaluate: marks" in run("evaluate run.tif points.csv -o out/marks.csv", exit_code=1)
    shutil.copy("tracks.csv", "b.profiles.csv")
    assert "is an input" in run("hops b.profiles.csv -o b.csv --profiles --overwrite", exit_code=1)
    assert "is an input" in run("link points.csv -o points.csv --overwrite", exit_code=1)


def test_a_receipt_leaves_figures_valid(run):
    run(f"{TRANSPORT} --plots png")
    run(f"{TRANSPORT} --plots svg")
    with Image.open("out/a.positions.png") as picture:
        picture.verify()
    assert ElementTree.parse("out/a.positions.svg").getroot().tag.endswith("svg")


@pytest.mark.parametrize("option", ["", "--overwrite"])
def test_a_file_saved_while_the_command_runs_is_kept(run, monkeypatch, option):
    run("detect run.tif -o a.csv")
    during_detection(monkeypatch, lambda: Path("a.csv").write_text("mine"))
    assert "changed while the command ran" in run(f"detect run.tif -o a.csv {option}", exit_code=1)
    assert Path("a.csv").read_text() == "mine"


def test_an_interrupted_runs_work_is_kept_from_another_input(run, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("napari_saltation.io.outputs.claims.seal", interrupt)
        run("detect run.tif -o a.csv", exit_code=1)
    kept = saved(".a.csv.unfinished")
    assert "interrupted run on another input" in run("detect tuesday.tif -o a.csv", exit_code=1)
    assert saved(".a.csv.unfinished") == kept
    run("detect tuesday.tif -o a.csv --overwrite")
    assert not list(Path().glob(".*"))


def test_a_second_run_is_refused_until_the_first_is_killed(run):
    script = (
        "import napari_saltation as ns; from napari_saltation.cli.main import saltation\n"
        "ns.link = lambda *_, **__: input('working\\n')\n"
        "saltation('link points.csv -o out/a.csv'.split())"
    )
    with subprocess.Popen([sys.executable, "-uc", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as first:
        try:
            assert first.stdout.readline().strip() == b"working"
            assert "Another run is writing" in run("detect run.tif -o out/a.csv --overwrite", exit_code=1)
            assert "Another run is writing" in run("link points.csv -o out/a.csv", exit_code=1)
        finally:
            first.kill()
    run("link points.csv -o out/a.csv")
    assert saved().keys() == {"a.csv"}


def test_a_long_movie_is_known_by_samples_and_each_position_is_its_own(tmp_path):
    pixels, path = np.zeros(80 << 20, np.uint8), tmp_path / "a.tif"
    pixels.tofile(path)
    dark = movie_identity([path], {})
    assert movie_identity([path], {"position": 0, "fps": 5}) == dark != movie_identity([path], {"position": 1})
    pixels[70 << 20 : 71 << 20] = 1
    pixels.tofile(path)
    assert movie_identity([path], {}) != dark
