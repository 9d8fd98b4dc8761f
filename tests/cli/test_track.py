from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile

import napari_saltation as ns
from napari_saltation.grains.refit import pieces
from napari_saltation.grains.refit.block import BlockFinder
from napari_saltation.samples.sand import Sand, simulate

TRACK = "track run.tif --history 64 --fps 3000 --pixel-size 76e-6 --longest-gap 5"


@pytest.fixture(scope="module", autouse=True)
def small_pieces():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pieces, "PIECE_POINTS", 4000)
        yield


@pytest.fixture(scope="module")
def movie():
    """Three blocks of crowded frames, and one of still air."""
    movie = simulate(Sand(grains_per_frame=50, frames=192, shape=(80, 112), tint=(1.0,)), seed=3)[0]
    return np.concatenate([movie, np.median(movie, axis=0, keepdims=True).astype(np.uint8).repeat(64, axis=0)])


@pytest.fixture(scope="module")
def expected(movie, small_pieces):
    return ns.track(movie, history=64, fps=3000, pixel_size=76e-6, longest_gap=5)


@pytest.fixture
def run(invoke, movie):
    tifffile.imwrite("run.tif", movie)
    return invoke


def assert_same(path, expected):
    assert expected.refitted.sum() > 1000
    tracks = ns.read_table(path)
    pd.testing.assert_frame_equal(tracks, expected, rtol=1e-15, atol=0, check_categorical=False)
    assert ns.Recording.of(tracks).updated(source=None).to_attrs() == expected.attrs


def test_a_folder_gets_the_functions_table_as_parquet_and_hops_reads_it(run, expected):
    output = run(f"{TRACK} -o out/")
    assert f"{expected.track_id[expected.in_trajectory].nunique():,} trajectories" in output
    assert [path.name for path in Path("out").iterdir()] == ["run.tracks.parquet"]
    assert_same("out/run.tracks.parquet", expected)
    run("hops out/run.tracks.parquet -o out/")
    assert len(ns.read_table("out/run.hops.csv")) == len(ns.hops(expected)) > 10


def test_an_interrupted_run_goes_on_to_the_same_table(run, expected, monkeypatch):
    real, starts, limit = BlockFinder.__call__, [], 3

    def interrupted(self, block):
        if len(starts) == limit:
            raise KeyboardInterrupt
        starts.append(block.start)
        return real(self, block)

    monkeypatch.setattr(BlockFinder, "__call__", interrupted)
    run(f"{TRACK} -o a.csv --threads 1", exit_code=1)
    assert not Path("a.csv").exists()
    limit = None
    run(f"{TRACK} -o a.csv --threads 1")
    assert starts == [0, 64, 128, 192]
    assert_same("a.csv", expected)
    assert not list(Path().glob(".*"))


def test_an_earlier_table_gives_all_its_settings_and_other_results_are_kept(run):
    run(f"{TRACK} -o a.parquet --no-refit")
    run("track run.tif -o b.parquet --settings a.parquet --fewest-points 7")
    settings = ns.Recording.of(ns.read_table("b.parquet")).settings
    assert (settings["detect"]["history"], settings["refit"]["refit"]) == (64, False)
    assert (settings["link"]["longest_gap"], settings["link"]["fewest_points"]) == (5, 7)
    run("detect run.tif -o c.parquet")
    assert "another kind of result" in run("track run.tif -o c.parquet", exit_code=1)
    assert "longest_gap cannot be" in run("track run.tif -o d.parquet --longest-gap -1", exit_code=1)


def test_a_cluster_gives_the_same_table(run, expected, monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr("napari_saltation.cli.blocks.in_threads", None)  # nothing may be computed here
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=2, processes=True, silence_logs=60, **options
    ) as cluster:
        run(f"{TRACK} -o a.parquet --scheduler {cluster.scheduler_address}")
    assert_same("a.parquet", expected)
