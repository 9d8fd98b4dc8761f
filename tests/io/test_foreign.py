import numpy as np
import pandas as pd
import pytest

from napari_saltation import InputError, read_table
from napari_saltation.core.points import as_points

POINTS = [[0, 20.5, 300.25], [4, 180, 41]]
TRACKMATE = """LABEL,ID,TRACK_ID,POSITION_X,POSITION_Y,POSITION_Z,POSITION_T,FRAME
Label,Spot ID,Track ID,X,Y,Z,T,Frame
Label,Spot ID,Track ID,X,Y,Z,T,Frame
,,,({unit}),({unit}),({unit}),(sec),
ID9,9,3,{x[0]},{y[0]},0,0,0
ID5,5,,{x[1]},{y[1]},0,2,4
"""
MICROSCOPE = {"pixel_height_m": 0.2e-6, "pixel_width_m": 0.1e-6}


@pytest.fixture
def read(tmp_path):
    def read_text(text, **options):
        (tmp_path / "a.csv").write_text(text, encoding="utf-8")
        return read_table(tmp_path / "a.csv", **options)

    return read_text


def assert_points(table):
    np.testing.assert_allclose(table[["frame", "y", "x"]], POINTS)


@pytest.mark.parametrize(
    "text",
    [
        "index,axis-0,axis-1,axis-2\n0,0.0,20.5,300.25\n1,4.0,180,41",
        "index,axis-0,axis-1,axis-2,axis-3\n0,1,0,20.5,300.25\n1,1,4,180,41",
        "index,axis-0,axis-1,axis-2,frame,y,x\n0,0,20.5,300.25,9,9,9\n1,4,180,41,9,9,9",
        " ,Area,Mean,X,Y,Slice\n1,0,9,300.25,20.5,1\n2,0,9,41,180,5",
        " ,Area,X,Y,Slice\n1,12,300.75,21,1\n2,9,41.5,180.5,5",
        " ,X,Y,Ch,Slice,Frame\n1,300.25,20.5,2,3,1\n2,41,180,2,3,5",
        " ,X,Y,Slice,Frame\n1,300.25,20.5,1,1\n2,41,180,5,1",
        " ,Label,X,Y,Slice\n1,a.tif,300.25,20.5,1\n2,a.tif,41,180,5\n3,Mean,170,100,3\n4,SD,9,9,2",
        " ,Area,Mean,XM,YM,Ch,Frame\n1,12,80,300.75,21,1,1\n2,9,80,41.5,180.5,1,5",
        "XM,YM,Frame\n300.75,21,1\n41.5,180.5,5",
        "XM,YM,Slice\n300.75,21,1\n41.5,180.5,5",
        "XM (px),YM (px),Frame\n300.75,21,1\n41.5,180.5,5",
        "XM,YM,frame\n300.75,21,0\n41.5,180.5,4",
        "Area,X,Y,Frame\n12,300.75,21,1\n9,41.5,180.5,5",
        "X,Y,Perim.,Frame\n300.75,21,8.2,1\n41.5,180.5,9.1,5",
        " ,X (px),Y (px),Frame\n1,300.25,20.5,1\n2,41,180,5",
        ",X,Y,Frame\n0,300.25,20.5,0\n1,41,180,4",
        "X,Y,Frame\n300.25,20.5,0\n41,180,4",
        "Track n°\tSlice n°\tX\tY\n1\t1\t300.25\t20.5\n1\t5\t41\t180",
        "frame,y,x,mass,frame,particle\n0,20.5,300.25,9,0,0\n4,180,41,9,4,0",
        ",y,x,mass,frame\n0,20.5,300.25,9,0\n1,180,41,9,4",
        "Frame, X (px), Y (px)\n0, 300.25, 20.5\n4, 41, 180",
        "sep=;\nframe;y;x;\n0;20,5;300,25;\n;;;\n4;180;41;",
        TRACKMATE.format(unit="pixel", x=[300.25, 41], y=[20.5, 180]),
    ],
    ids=lambda text: ascii(text[:32]),
)
def test_other_programs_points_are_counted_as_ours(read, text):
    assert_points(read(text))


def test_trackmate_in_micrometres_needs_the_pixel_size(read):
    text = TRACKMATE.format(unit="µm", x=[30.025, 4.1], y=[4.1, 36])
    with pytest.raises(InputError, match="size of a pixel is not known"):
        read(text)
    assert_points(table := read(text, calibration=MICROSCOPE))
    assert table["track_id"].tolist() == [3, 4]


def test_imagej_does_not_state_its_unit_so_the_movie_decides_or_the_user(read):
    movie = {"calibration": MICROSCOPE, "movie_shape": (5, 200, 320)}
    assert_points(read("X,Y,Slice\n300.25,20.5,1\n41,180,5", **movie))
    with pytest.raises(InputError, match="could be in px or μm"):
        read("X,Y,Slice\n30.025,4.1,1\n4.1,36,5", **movie)
    assert_points(read("X (µm),Y (µm),Slice\n30.025,4.1,1\n4.1,36,5", **movie))
    assert_points(read("X,Y,Slice\n30.025,4.1,1\n4.1,36,5", **movie | {"movie_shape": (5, 512, 512)}))


@pytest.mark.parametrize("names", ["XM,YM", "X,Y"])
def test_imagej_without_row_numbers_is_read_in_the_unit_of_the_movie(read, names):
    text = f"Area,{names},Frame\n0.24,30.075,4.2,1\n0.18,4.15,36.1,5"
    assert_points(read(text, calibration=MICROSCOPE, movie_shape=(5, 200, 320)))


@pytest.mark.parametrize(
    "names", ["Frame,X (px),Y (px),Area", "Frame,X (px),Y (px),Mean", "Frame,X,Y,note", "frame,x,y,area"]
)
def test_a_users_own_table_counts_from_0_wherever_it_starts(read, names):
    assert read(f"{names}\n3,7,5,9")[["frame", "y", "x"]].to_numpy().tolist() == [[3, 5, 7]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("X,Y,Slice\n1,2,0", "counts from 1"),
        ("X,Y,Frame\n1,2,3", "rename that column Slice"),
        ("Frame,X,Y,Mean\n1,2,3,4", "could count from 1"),
        ("xm,ym,frame\n1,2,3", "could count from 1"),
        ("Area,XM,YM,Frame\n0.24,30.075,4.2,1", r"did not measure in pixels.*XM \(µm\)"),
        ("index,shape-type,axis-0,axis-1\n0,line,1,2", "Shapes"),
        ("axis-0,axis-1,axis-2,axis-3\n0,0,1,1\n1,1,1,1", "time could be axis-0 or axis-1"),
        ("frame,y,x\n0,1,2\n1,#REF!,2", "Row 2 .* #REF!"),
    ],
)
def test_what_cannot_be_told_is_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_checking_points_keeps_the_rest_and_leaves_the_original():
    table = pd.DataFrame({"x": [1], "y": [2], "frame": [2.9999999], "note": ["a"]}, index=[7])
    table.attrs = {"bed": None}
    checked = as_points(table)
    assert checked.to_dict("index") == {0: {"x": 1.0, "y": 2.0, "frame": 3, "note": "a"}}
    assert (checked.attrs, table.loc[7, "frame"]) == ({"bed": None}, 2.9999999)
    assert as_points([]).dtypes.tolist() == [np.int64, float, float]


@pytest.mark.parametrize(
    ("points", "message"),
    [
        ([[1, 2]], "2-D"),
        ([[1, 2, 3, 4]], "rows of frame, y, x"),
        ("a.csv", "read_table"),
        ([[0.5, 1, 1]], "whole numbers"),
        ([[-1, 1, 1]], "whole numbers"),
        ([[0, 1, 1], [0, np.nan, 1]], "Row 2 of the clicks has no y"),
        ([[5, 1, 1], [0, 30, 1], [0, 1, 30]], "2 of the clicks lie outside"),
        (pd.DataFrame({"y": [1], "x": [1]}), "no frame column"),
    ],
)
def test_bad_points_are_refused(points, message):
    with pytest.raises(InputError, match=message):
        as_points(points, "clicks", shape=(5, 20, 40))
