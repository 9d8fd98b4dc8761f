"""Tracks and selections from other programs, and tracks for them."""

from itertools import pairwise

import geff
import numpy as np
import pandas as pd
import pytest
import tifffile
import trackpy
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from roifile import ROI_TYPE, ImagejRoi, roiwrite

import napari_saltation as ns
from napari_saltation.cli.main import saltation
from napari_saltation.core.tracks import as_tracks
from napari_saltation.io.rois import read_rois
from napari_saltation.io.tables.export import to_trackpy, write_geff
from napari_saltation.io.tables.storage import read_points

MICROSCOPE = ns.Calibration(frame_interval_s=2, pixel_height_m=0.2e-6, pixel_width_m=0.1e-6)
COLUMNS = ["track_id", "frame", "y", "x"]


@pytest.fixture
def read(tmp_path):
    def read_text(name, text, **options):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return ns.read_table(tmp_path / name, **options)

    return read_text


def project(frames, tracks, kept):
    """Spot n is at y = n and x = 10 n pixels."""
    spots = "".join(
        f'<Spot ID="{n}" FRAME="{frame}" POSITION_Y="{n * 0.2}" POSITION_X="{n}" VISIBILITY="{int(frame >= 0)}"/>'
        for n, frame in enumerate(frames)
    )
    edges = ["".join(f'<Edge SPOT_SOURCE_ID="{a}" SPOT_TARGET_ID="{b}"/>' for a, b in track) for track in tracks]
    return f"""<TrackMate><Model spatialunits="micron" timeunits="sec"><AllSpots>{spots}</AllSpots>
    <AllTracks>{"".join(f'<Track TRACK_ID="{n}">{text}</Track>' for n, text in enumerate(edges))}</AllTracks>
    <FilteredTracks>{"".join(f'<TrackID TRACK_ID="{n}"/>' for n in kept)}</FilteredTracks></Model>
    <Settings><ImageData pixelwidth="0.1" pixelheight="0.2" timeinterval="2.0"/></Settings></TrackMate>"""


def test_a_trackmate_project_is_what_trackmate_shows_cut_where_it_branches(read):
    text = project([0, 1, 2, 2, 3, 0, 1, -1, 5], [[(1, 0), (1, 2), (1, 3), (3, 4)], [(5, 6)]], kept=[0])
    table = read("a.xml", text)
    assert table.groupby("track_id")["spot_id"].agg(list).tolist() == [[0, 1], [2], [3, 4], [8]]
    np.testing.assert_allclose(table[["y", "x"]], np.outer(table["spot_id"], [1, 10]))
    assert ns.Recording.of(table).calibration == MICROSCOPE
    with pytest.raises(ns.InputError, match="cut short"):
        read("a.xml", text[:-60])
    with pytest.raises(ns.InputError, match="not TrackMate's"):
        read("a.xml", "<OME/>")


@given(st.sets(st.tuples(st.integers(0, 11), st.integers(0, 11)).filter(lambda e: e[0] // 3 < e[1] // 3), min_size=1))
def test_however_trackmate_branches_each_spot_is_once_in_a_plain_track(tmp_path_factory, edges):
    (path := tmp_path_factory.mktemp("xml") / "a.xml").write_text(project(np.arange(12) // 3, [edges], [0]))
    table = as_tracks(ns.read_table(path))
    assert sorted(table["spot_id"]) == list(range(12))
    for _, spots in table.groupby("track_id")["spot_id"]:
        assert set(pairwise(spots)) <= edges


def test_trackmates_exported_tracks_need_the_pixel_size(read):
    text = '<Tracks spaceUnits="µm"><particle><detection t="3" x="1" y="4" z="0"/></particle></Tracks>'
    np.testing.assert_allclose(read("a.xml", text, calibration=MICROSCOPE)[COLUMNS], [[0, 3, 20, 10]])
    with pytest.raises(ns.InputError, match="size of a pixel"):
        read("a.xml", text)


def test_mtrackjs_file_and_table_agree(read):
    saved = (
        "MTrackJ 1.5.1 Data File\nAssembly 1 FF0000\nCluster 1 FF0000\nTrack 1 FF0000 true\nPoint 1 10 20 1 1 1\n"
        "Point 2 15 25 1 2 1\nCluster 2 FF0000\nTrack 1 FF0000 true\nPoint 1 30 5 1 4 1\nEnd of MTrackJ Data File\n"
    )
    measured = "Nr,CID,TID,PID,x [micron],y [micron],t [sec]\n1,1,1,1,1,4,0\n2,1,1,2,1.5,5,2\n3,2,1,1,3,1,6"
    for table in (read("a.mdf", saved), read("a.csv", measured, calibration=MICROSCOPE)):
        np.testing.assert_allclose(table[COLUMNS], [[0, 0, 20, 10], [0, 1, 25, 15], [1, 3, 5, 30]])
    with pytest.raises(ns.InputError, match="cut short"):
        read("a.mdf", saved[:-40])
    for interval in (None, 1, 3):
        with pytest.raises(ns.InputError, match=r"\.mdf"):
            read("a.csv", measured, calibration=ns.Calibration.of(MICROSCOPE, frame_interval_s=interval))


def test_thunderstorm_counts_from_1_and_from_the_corner(read):
    text = '"id","frame","x [nm]","y [nm]","sigma [nm]"\n1.0,1.0,1050,4100,130'
    np.testing.assert_allclose(read("a.csv", text, calibration=MICROSCOPE)[COLUMNS[1:]], [[0, 20, 10]])
    with pytest.raises(ns.InputError, match="could count from 1"):
        read("a.csv", "frame,x [nm],y [nm]\n1,1050,4100", calibration=MICROSCOPE)


def roi(kind, xy, **fields):
    made = ImagejRoi.frompoints(np.array(xy, float))
    made.roitype = kind
    for name, value in fields.items():
        setattr(made, name, value)
    return made


def test_imagejs_selections_serve_as_paths_bed_region_and_points(tmp_path):
    line = roi(ROI_TYPE.POLYLINE, [[40, 9], [20.5, 8], [0, 10]])
    box = ImagejRoi(roitype=ROI_TYPE.RECT, top=-2, left=3, bottom=12, right=30, name="box")
    roiwrite(tmp_path / "RoiSet.zip", [line, box, roi(ROI_TYPE.POINT, [[7, 5.5]], position=3)])
    found = read_rois(tmp_path / "RoiSet.zip")
    assert found.paths[0].tolist() == found.bed[::-1].tolist() == [[9, 40], [8, 20.5], [10, 0]]
    assert found.region == (0, 3, 12, 30)
    assert ns.read_table(tmp_path / "RoiSet.zip").to_numpy().tolist() == [[2, 5.5, 7]]
    roi(ROI_TYPE.POLYGON, [[0, 0], [5, 0], [0, 5]]).tofile(tmp_path / "a.roi")
    for name, lack in (("region", "Bounding Box"), ("bed", "no lines")):
        with pytest.raises(ns.InputError, match=lack):
            getattr(read_rois(tmp_path / "a.roi"), name)
    (tmp_path / "a.roi").write_bytes(line.tobytes()[:70])
    with pytest.raises(ns.InputError, match="Cannot read"):
        read_rois(tmp_path / "a.roi")


def test_multi_points_on_a_hyperstack_count_through_its_channels(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((5, 2, 9, 9), "u1"), imagej=True, metadata={"axes": "TCYX"})
    counted = {"counters": np.zeros(2, "u1"), "counter_positions": np.array([2, 8], "u4")}
    roi(ROI_TYPE.POINT, [[1, 2], [3, 4]], t_position=4, **counted).tofile(path := tmp_path / "a.roi")
    assert read_points(path, ns.open_movie(tmp_path / "a.tif", channel=1))["frame"].tolist() == [0, 3]
    with pytest.raises(ns.InputError, match="hyperstack"):
        ns.read_table(path)
    roi(ROI_TYPE.POINT, [[1, 2]]).tofile(tmp_path / "b.roi")
    with pytest.raises(ns.InputError, match="which frame"):
        ns.read_table(tmp_path / "b.roi")


def run(*words):
    return CliRunner().invoke(saltation, list(map(str, words)))


def test_a_command_takes_its_bed_and_region_from_imagej(tmp_path, sand, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tifffile.imwrite("run.tif", sand[0][:24])
    ImagejRoi(roitype=ROI_TYPE.LINE, x1=191, y1=112, x2=0, y2=110).tofile("bed.roi")
    ImagejRoi(roitype=ROI_TYPE.RECT, top=8, left=16, bottom=128, right=160).tofile("box.roi")
    result = run("detect", "run.tif", "-o", "a.csv", "--bed", "bed.roi", "--region", "box.roi")
    assert result.exit_code == 0, result.output
    recording = ns.Recording.of(ns.read_table("a.csv"))
    assert recording.region == (8, 16, 128, 160)
    assert list(recording.settings["detect"]["bed"]) == [110, 0, 112, 191]


@pytest.fixture
def tracks():
    frame = np.tile(np.arange(6), 2)
    table = pd.DataFrame({"track_id": np.repeat([3, 9], 6), "frame": frame, "y": 4.0, "x": 2.0 * frame})
    table = table.assign(bridged=table.index == 2, in_trajectory=table.index < 11, note="=a", area=np.nan)
    return ns.Recording(calibration=MICROSCOPE).attach(table)


@pytest.mark.filterwarnings("ignore::pandas.errors.Pandas4Warning")  # trackpy's own
def test_trackpy_measures_the_true_motion_across_a_dropped_frame(tracks):
    times = tracks["frame"] + (tracks["frame"] > 3)
    table = to_trackpy(tracks.assign(time_frames=times, x=2.0 * times))
    assert len(trackpy.filter_stubs(table, 5)) == len(table) == 10
    np.testing.assert_allclose(trackpy.imsd(table, 1, 1, max_lagtime=2)[3], [4, 16])
    with pytest.raises(ns.InputError, match="steady rate"):
        to_trackpy(tracks.assign(time_frames=times * 1.3))


def test_geffs_own_library_reads_the_tracks_back(tmp_path, tracks):
    write_geff(tracks, path := tmp_path / "a.geff")
    graph, described = geff.read(path)
    assert sorted(graph.edges) == [(n, n + 1) for n in range(10) if n != 5]
    nodes = pd.DataFrame(dict(graph.nodes)).T
    np.testing.assert_array_equal(nodes[[*COLUMNS, "note"]], tracks[[*COLUMNS, "note"]][:11])
    assert "area" not in nodes
    assert [axis.scale for axis in described.axes] == list(dict(MICROSCOPE).values())


@pytest.mark.parametrize("name", ["b.geff", "b.csv"])
def test_export_replaces_nothing_unasked(tmp_path, tracks, name):
    ns.write_table(tracks, source := tmp_path / "a.csv")
    assert run("export", source, "-o", tmp_path / name).exit_code == 0
    assert "already exists" in run("export", source, "-o", tmp_path / name).output
    assert run("export", source, "-o", tmp_path / name, "--overwrite").exit_code == 0
    assert "is an input" in run("export", source, "-o", source, "--overwrite").output
    assert {path.name for path in tmp_path.iterdir()} == {"a.csv", name}
    if name == "b.csv":
        assert pd.read_csv(tmp_path / name).iloc[0][["particle", "note"]].tolist() == [3, "'=a"]
    else:
        (tmp_path / name / "notes.txt").touch()
        assert "not just a GEFF" in run("export", source, "-o", tmp_path / name, "--overwrite").output
