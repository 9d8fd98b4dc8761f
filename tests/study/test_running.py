import numpy as np
import pandas as pd
import pytest
import tifffile
from click.testing import CliRunner

import napari_saltation as ns
from napari_saltation.cli.main import saltation
from napari_saltation.samples.axon import Axon, simulate
from napari_saltation.study.subjects import Filaments

SHEET = "movie,condition,fps,pixel_size (µm),cell_body,max_gap,dose\na.tif,x,1,0.16,left,,1\nb.tif,y,1,0.16,left,,2\n"


@pytest.fixture(scope="module")
def movies():
    return [simulate(Axon(frames=30, axons=2, shape=(120, 260)), seed)[0] for seed in (1, 2, 3)]


@pytest.fixture
def run(movies, tmp_path, monkeypatch):
    """Runs the command on a sheet, and gives its result and the movies that it tracked."""
    monkeypatch.chdir(tmp_path)
    for name, movie in zip("abc", movies, strict=True):
        tifffile.imwrite(f"{name}.tif", movie)
    tracked, track = [], Filaments.track
    monkeypatch.setattr(Filaments, "track", lambda *given: tracked.append(given[3].name) or track(*given))

    def run_sheet(text=SHEET, *options):
        tracked.clear()
        (tmp_path / "study.csv").write_text(text, "utf-8")
        return CliRunner().invoke(saltation, ["study", "filaments", "study.csv", "-o", "out", *options]), list(tracked)

    return run_sheet


def test_only_what_is_new_or_changed_is_tracked(run):
    result, tracked = run()
    assert (result.exit_code, tracked) == (0, ["a.tif", "b.tif"])
    before = ns.read_table("out/movies.csv")
    assert run()[1] == []
    pd.testing.assert_frame_equal(ns.read_table("out/movies.csv"), before)
    assert run(SHEET.replace("left,,1", "right,,1").replace("left,,2", "left,5,2") + "c.tif,y,1,0.16,,,2")[1] == [
        "b.tif",
        "c.tif",
    ]
    runs = ns.read_table("out/runs.csv")
    assert runs.groupby("movie").dose.first().to_dict() == {"a.tif": 1, "b.tif": 2, "c.tif": 2}
    assert ns.read_table("out/conditions.csv").groupby("condition").n.max().tolist() == [1, 2]


def test_corrected_tracks_are_used_and_never_replaced(run, movies):
    run()
    path = "out/tracks/a.tif.tracks.csv"
    ns.write_table(ns.delete_tracks(ns.read_table(path), 0), path)
    result, tracked = run(SHEET.replace(",,1", ",7,1"), "--overwrite")
    assert tracked == []
    assert "corrected by hand" in result.output
    assert 0 not in ns.read_table("out/filaments.csv").query("movie == 'a.tif'").track_id.tolist()
    tifffile.imwrite("a.tif", movies[2])
    assert "of another movie" in run()[0].output


def test_a_bad_movie_is_named_and_the_others_are_compared(run, tmp_path):
    (tmp_path / "c.tif").write_bytes(b"not a movie")
    result, _ = run(SHEET + "c.tif,y,1,0.16,,,2")
    assert result.exit_code == 1
    assert set(ns.read_table("out/movies.csv").movie) == {"a.tif", "b.tif"}
    assert "c.tif is not a TIFF" in (tmp_path / "out/report.html").read_text("utf-8")


def test_a_mistake_stops_it_before_any_work(run, tmp_path):
    result, tracked = run(SHEET + "c.tif,y,1,0.16,up,,2")
    assert ("Row 4" in result.output, tracked, (tmp_path / "out").exists()) == (True, [], False)


def test_a_result_that_was_edited_is_not_replaced(run, tmp_path):
    run()
    with (tmp_path / "out/report.html").open("a") as page:
        page.write("<p>My own remark.</p>")
    assert "--overwrite" in run()[0].output


def test_a_cluster_gives_the_same_study(run, tmp_path):
    distributed = pytest.importorskip("distributed")
    run()
    expected = ns.read_table("out/movies.csv")
    for file in (tmp_path / "out/tracks").iterdir():
        file.unlink()
    with distributed.LocalCluster(
        1, host="127.0.0.1", protocol="tcp://", processes=False, dashboard_address=None
    ) as cluster:
        assert run(SHEET, "--scheduler", cluster.scheduler_address)[0].exit_code == 0
    pd.testing.assert_frame_equal(ns.read_table("out/movies.csv"), expected)


def test_a_sheet_chooses_the_tracked_channel_and_measures_a_second(run, movies):
    for name, movie, times in (("a", movies[0], 1), ("b", movies[0], 3)):
        stack = np.stack([times * movie.astype("f4"), movie.astype("f4")], axis=1)
        tifffile.imwrite(f"{name}.tif", stack, imagej=True, metadata={"axes": "TCYX"})
    sheet = "movie,condition,fps,pixel_size (µm),channel,second_channel\na.tif,x,1,0.16,1,{0}\nb.tif,y,1,0.16,1,{0}\n"
    assert run(sheet.format(0))[0].exit_code == 0
    dim, bright = ns.read_table("out/movies.csv").query("quantity == 'second_brightness'").value
    assert bright == pytest.approx(3 * dim, rel=1e-3)
    assert dim > 50
    assert run(sheet.format(1))[1] == []
    assert "Row 2" in run(sheet.format("red"))[0].output
