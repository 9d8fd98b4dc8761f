import csv
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from napari_saltation import InputError, read_table, write_table
from napari_saltation.core.recording import Recording
from napari_saltation.io.tables.storage import read_recording, record_column, write_blocks

SUFFIXES = pytest.mark.parametrize("suffix", [".csv", ".parquet"])


def tracks():
    table = pd.DataFrame(
        {
            "track_id": [0, 0, 7],
            "frame": [0, 1, 1500],
            "y": [1.0, 2.0, 3.0],
            "x": [0.1, 1234.5, np.pi],
            "area_px2": np.float32([0.1, np.nan, 3]),
            "filled": [False, True, False],
            "note": ["007", "NA", '风沙, "big"'],
        }
    )
    Recording.from_attrs(
        {"calibration": {"frame_interval_s": 1 / 3000}, "settings": {"detect": {"opening": [3, 3]}}}
    ).attach(table)
    return table


def assert_same(found, expected):
    pd.testing.assert_frame_equal(found, expected, rtol=1e-15, atol=0)
    assert found.attrs == expected.attrs


@SUFFIXES
@pytest.mark.parametrize("rows", [3, 0])
def test_a_table_comes_back_whole(tmp_path, suffix, rows):
    write_table(tracks()[:rows], path := tmp_path / f"轨迹 1{suffix.upper()}")
    assert_same(read_table(path), tracks()[:rows])
    assert read_recording(path) == Recording.of(tracks())
    assert list(tmp_path.iterdir()) == [path]


@SUFFIXES
def test_blocks_join_into_one_table(tmp_path, suffix):
    table = tracks()
    write_blocks([table[:0], table[:2], table[:0], table[2:]], path := tmp_path / f"a{suffix}", Recording.of(table))
    assert_same(read_table(path), table)


def test_other_programs_see_a_plain_table(tmp_path):
    write_table(tracks().iloc[:, :4], path := tmp_path / "a.csv")
    np.testing.assert_allclose(pd.read_csv(path).iloc[:, :4], tracks().iloc[:, :4])
    assert np.loadtxt(path, delimiter=",", skiprows=1)[:, -1].tolist() == [0, 1, 2]
    pd.read_csv(path).query("frame > 0").to_csv(path, index=False)
    assert read_table(path).attrs == tracks().attrs


@given(texts=st.lists(st.text("=+-@'\" ,;a1沙µÃ©→😀\n", min_size=1).filter(str.strip), min_size=1, max_size=4))
def test_text_stays_text(tmp_path_factory, texts):
    table = pd.DataFrame({"frame": range(len(texts)), "=note": texts})
    write_table(table, path := tmp_path_factory.getbasetemp() / "text.csv")
    cells = [row[1] for row in csv.reader(io.StringIO(path.read_text("utf-8")))]
    assert not any(cell.startswith(tuple("=+-@")) for cell in cells)
    assert_same(read_table(path), table)


def resave(path, separator=",", encoding="utf-8", above=(), below=(), cell=str):
    header, *rows = csv.reader(io.StringIO(path.read_text("utf-8")))
    with path.open("w", encoding=encoding, newline="") as file:
        rows = [[*map(cell, row[:-2]), *row[-2:]] for row in rows]
        csv.writer(file, delimiter=separator).writerows([*above, header, *rows, *below])


@pytest.mark.parametrize(
    "how",
    [
        {"encoding": "utf-8-sig"},
        {"encoding": "gb18030", "above": [["风洞实验中跃移沙粒的轨迹第三次实验的结果"]]},
        {"encoding": "utf-16", "separator": "\t"},
        {"separator": ";", "cell": lambda cell: cell.replace(".", ",")},
        {"cell": lambda cell: cell.replace(".", ",")},
        {"cell": lambda cell: {"1500": "1,500", "1234.5": "1,234.5"}.get(cell, cell)},
        {"cell": str.upper},
        {"above": [["Run 3; windy, dry"], []], "below": [[""] * 8, ["Total", 1501]]},
    ],
)
def test_a_table_survives_a_spreadsheet(tmp_path, how):
    write_table(tracks(), path := tmp_path / "a.csv")
    resave(path, **how)
    assert_same(read_table(path), tracks())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("shift", range(3))
def test_a_long_table_of_text_is_decoded_wherever_its_head_ends(tmp_path, encoding, shift):
    (path := tmp_path / "a.csv").write_text("a" * shift + "n,note\n" + f"1,{'沙' * 99}\n" * 999, encoding)
    assert set(read_table(path)["note"]) == {"沙" * 99}


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16"])
def test_micrometres_are_read_however_they_are_encoded(tmp_path, encoding):
    (path := tmp_path / "a.csv").write_text("frame,Y (µm),X (µm)\n1,4,6\n", encoding)
    table = read_table(path, calibration={"pixel_height_m": 2e-6, "pixel_width_m": 2e-6})
    assert table.iloc[0].to_list() == pytest.approx([1, 2, 3])


def test_an_edit_is_not_rounded_away(tmp_path):
    write_table(tracks(), path := tmp_path / "a.csv")
    resave(path, cell=lambda cell: {"1500": "1.5"}.get(cell, cell))
    assert read_table(path)["frame"].tolist() == [0, 1, 1.5]


@SUFFIXES
def test_a_failed_write_leaves_the_old_file(tmp_path, suffix):
    def failing():
        yield tracks()
        raise KeyboardInterrupt

    (path := tmp_path / f"a{suffix}").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_blocks(failing(), path, Recording())
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"", "empty"),
        ("a.csv", bytes(range(256)), "not a text file"),
        ("a.csv", b"frame,y,x\n0,1,2\n1,2,5,3,5\n", "Line 3 has 5 cells"),
        ("a.csv", b"frame,y,x\n1,2,5,3,5\n", "Line 2 has 5 cells"),
        ("a.csv", b'frame,y,x\n0,"1,234",2\n', "1,234 could have"),
        ("a.csv", b"frame,y,x,x\n0,1,2,3\n", "two different columns called x"),
        ("a.csv", b'y,"row {""napari-saltation"":1,""at"\n1,0\n', "has been changed"),
        ("a.csv", b'y,"row {""napari-saltation"":2,""attrs"":{},""types"":{}}"\n1,0\n', "version 2"),
        ("a.parquet", b"PAR1", "Cannot read"),
    ],
)
def test_a_bad_file_gets_a_message_that_names_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / name)


@SUFFIXES
def test_some_columns_can_be_read_alone(tmp_path, suffix):
    write_table(tracks(), path := tmp_path / f"tracks{suffix}")
    some = read_table(path, columns=["frame", "x", "absent"])
    pd.testing.assert_frame_equal(some, read_table(path)[["frame", "x"]])
    assert Recording.of(some) == Recording.of(tracks())


@pytest.mark.parametrize("channel", [[], [1]])
def test_edits_made_with_naparis_own_reader_and_writer_are_kept(tmp_path, channel):
    table = pd.DataFrame({"frame": [0, 0, 0], "y": [1.0, 2.0, 3.0], "x": 7.0, "snr": 5.0})
    recording = Recording(source="run.tif")
    moved = [[*channel, 0, 1, 7], [*channel, 0, 20.5, 9], [*channel, 4, 3, 7]]
    layer = pd.DataFrame(moved).add_prefix("axis-").join(table.assign(**record_column(table, recording)))
    layer.to_csv(tmp_path / "points.csv", index_label="index")
    read = read_table(tmp_path / "points.csv")
    pd.testing.assert_frame_equal(read, table.assign(frame=[0, 0, 4], y=[1, 20.5, 3], x=[7.0, 9, 7]))
    assert Recording.of(read) == recording


@SUFFIXES
def test_only_the_columns_that_are_asked_for_are_read(tmp_path, suffix):
    write_table(tracks(), path := tmp_path / f"tracks{suffix}")
    read = read_table(path, columns=("x", "absent", "frame"))
    pd.testing.assert_frame_equal(read, tracks()[["x", "frame"]])
    assert Recording.of(read) == Recording.of(tracks())
