import os
from pathlib import Path

import av
import numpy as np
import pandas as pd
import pytest
import tifffile

import napari_saltation as ns
from napari_saltation.grains.detection.detector import Detector
from napari_saltation.io.outputs.resume import Checkpoint


@pytest.fixture(scope="module")
def long_movie(sand):
    """Ten blocks of frames."""
    return np.tile(sand[0][:, 64:, :96], (40, 1, 1, 1))


@pytest.fixture(scope="module")
def expected(long_movie):
    return ns.detect(long_movie)


@pytest.fixture
def run(invoke, long_movie):
    tifffile.imwrite("run.tif", long_movie)
    return invoke


@pytest.fixture
def computed(monkeypatch):
    """The first frames of the blocks that get computed. Ctrl+C comes once `computed.limit` are."""

    class Computed(list):
        limit = None

    def block(self, frames, *more):
        if len(starts) == starts.limit:
            raise KeyboardInterrupt
        starts.append(frames.start)
        return real(self, frames, *more)

    starts, real = Computed(), Detector.block
    monkeypatch.setattr(Detector, "block", block)
    return starts


def assert_same(path, expected):
    assert len(expected) > 500
    pd.testing.assert_frame_equal(ns.read_table(path), expected, rtol=1e-15, atol=0)


@pytest.mark.parametrize("threads", [1, 3])
def test_the_command_writes_what_the_function_returns(run, expected, threads):
    assert f"{len(expected):,} grains" in run(f"detect run.tif -o a.csv --fps 3000 --threads {threads}")
    assert_same("a.csv", expected)
    assert ns.read_table("a.csv").attrs["calibration"]["frame_interval_s"] == 1 / 3000
    assert sorted(path.name for path in Path().iterdir()) == ["a.csv", "run.tif"]


def test_any_lossless_container_gives_the_same_grains_and_a_bad_movie_stops_no_other(run, sand):
    movie = sand[0]
    tifffile.imwrite("风沙 1.TIF", movie, compression="zlib")
    Path("frames").mkdir()
    with av.open("video.avi", "w") as container:
        stream = container.add_stream("ffv1", rate=25, width=192, height=128, pix_fmt="bgr0")
        for number, frame in enumerate(movie):
            tifffile.imwrite(f"frames/{number}.tif", frame)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame.copy(), "rgb24")))
        container.mux(stream.encode())
    Path("cut.tif").write_bytes(Path("run.tif").read_bytes()[:100_000])
    assert "at frame 5" in run("detect '风沙 1.TIF' cut.tif frames video.avi -o out", exit_code=1)
    tables = list(Path("out").iterdir())
    assert len(tables) == 3
    for path in tables:
        assert_same(path, ns.detect(movie))


def test_an_interrupted_batch_goes_on_without_redoing_work(run, expected, computed):
    os.link("run.tif", "second.tif")
    line = "detect run.tif second.tif -o {name}.parquet --threads 1"
    computed.limit = 14
    run(line, exit_code=1)
    assert not Path("second.parquet").exists()
    computed.limit = None
    run(line)
    assert computed == 2 * list(range(0, 2560, 256))
    assert_same("run.parquet", expected)
    assert_same("second.parquet", expected)
    assert not list(Path().glob(".*"))


@pytest.mark.parametrize("command", ["detect", "track"])
def test_an_unlit_frame_from_before_an_interruption_is_recorded(run, long_movie, computed, command):
    movie = long_movie.copy()
    movie[301] = 0
    tifffile.imwrite("run.tif", movie)
    computed.limit = 3
    run(f"{command} run.tif -o a.parquet --threads 1", exit_code=1)
    computed.limit = None
    assert "frame 301" in run(f"{command} run.tif -o a.parquet --threads 1")
    recording = ns.Recording.of(ns.read_table("a.parquet"))
    assert recording.skipped == ((301, 302),)
    assert any("301" in note for note in recording.notes)


@pytest.mark.parametrize("change", ["settings", "movie", "damage"])
def test_work_that_no_longer_holds_is_redone(run, computed, change):
    computed.limit = 2
    run("detect run.tif -o a.csv --threads 1", exit_code=1)
    if change == "movie":
        os.utime("run.tif", (0, 0))
    if change == "damage":
        for kept in Path(".a.csv.unfinished").iterdir():
            kept.write_bytes(kept.read_bytes()[:-20])
    computed.limit = 4
    run("detect run.tif -o a.csv --threads 1" + " --threshold 5" * (change == "settings"), exit_code=1)
    assert computed == [0, 256, 0, 256]


def test_a_cluster_gives_the_same_table_though_a_worker_is_killed(run, expected, monkeypatch):
    distributed = pytest.importorskip("distributed")
    keep, killed = Checkpoint._keep, []

    def kill_the_busiest_worker(*arguments):
        if not killed:
            held = {name: len(worker.has_what) for name, worker in cluster.scheduler.workers.items()}
            nanny = next(n for n in cluster.workers.values() if n.worker_address == max(held, key=held.get))
            killed.append(nanny.pid)
            os.kill(nanny.pid, 9)
        keep(*arguments)

    monkeypatch.setattr(Checkpoint, "_keep", kill_the_busiest_worker)
    monkeypatch.setattr("napari_saltation.cli.blocks.in_threads", None)  # nothing may be computed here
    # Even with no dashboard a scheduler serves its health, by default on a fixed port.
    no_dashboard = {"dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    options = {"host": "127.0.0.1", "silence_logs": 60, **no_dashboard}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **options) as cluster:
        run(f"detect run.tif -o a.csv --scheduler {cluster.scheduler_address}")
        assert killed[0] not in [nanny.pid for nanny in cluster.workers.values()]
    assert_same("a.csv", expected)


def test_a_model_trained_on_imagej_points_is_used_and_scored(run, sand):
    movie, truth = sand
    tifffile.imwrite("sand.tif", movie)
    truth = truth[truth["x"].between(0, 191) & truth["y"].between(0, 127)]
    points = pd.DataFrame({"X": truth["x"], "Y": truth["y"], "Slice": truth["frame"] + 1})
    points.to_csv("points.csv", index=False)
    run("train sand.tif points.csv -o model.json --threshold 4.5")
    run("detect sand.tif -o a.csv --model model.json")
    assert_same("a.csv", ns.detect(movie, ns.Model.load("model.json")))
    assert ns.read_table("a.csv").attrs["settings"]["detect"]["threshold"] == 4.5
    run("evaluate sand.tif points.csv --model model.json -o scores.csv --marks marks.csv")
    assert ns.read_table("scores.csv")["precision"].iloc[-1] > 0.9
    assert "is an input" in run("evaluate sand.tif points.csv -o points.csv", exit_code=1)
