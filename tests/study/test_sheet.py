import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import napari_saltation as ns
from napari_saltation.study.sheet import read_cells, read_sheet, write_cells
from napari_saltation.study.subjects import SUBJECTS

PLAIN = "movie,condition,pixel_size,cell_body,dose\nday 1/a.tif,1.50,0.16e-6,left,2.5\nb.tif,µ,2e-7,12.5 30,\n"


@pytest.fixture
def read(tmp_path):
    (tmp_path / "day 1").mkdir()
    for name in ("day 1/a.tif", "b.tif"):
        (tmp_path / name).touch()

    def read_text(text, encoding="utf-8", subject="filaments"):
        (tmp_path / "sheet.csv").write_bytes(text.encode(encoding))
        return read_sheet(tmp_path / "sheet.csv", SUBJECTS[subject])

    return read_text


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (PLAIN, "utf-8"),
        (PLAIN.replace("\n", "\r\n"), "utf-8-sig"),
        (PLAIN.replace(",", "\t"), "utf-16"),
        ("My study,,,,\n,,,,\n" + PLAIN.replace("\nb", "\n,,,,\nb") + ",,,,\n", "utf-8"),
        (
            "Movie;Condition;Pixel size (µm);Cell Body;dose\nday 1\\a.tif ;1.50;0,16;Left;2,5\nb.tif;µ;0,2;12,5 30;\n",
            "cp1252",
        ),
    ],
)
def test_a_sheet_reads_the_same_however_it_is_saved(read, text, encoding):
    rows = [(row.name, row.condition, row.calibration, row.analysis, row.carried) for row in read(text, encoding)]
    assert rows == [
        ("day 1/a.tif", "1.50", {"pixel_size": 0.16e-6}, {"cell_body": "left"}, {"dose": "2.5"}),
        ("b.tif", "µ", {"pixel_size": 2e-7}, {"cell_body": (12.5, 30)}, {"dose": ""}),
    ]


def test_an_accent_is_the_same_however_it_is_stored(read):
    rows = read("movie,condition\nb.tif,trait\u00e9\nday 1/a.tif,traite\u0301\n")
    assert [row.condition for row in rows] == ["traité"] * 2


def test_a_sheet_with_no_numbers_keeps_all_its_rows(read):
    assert len(read("movie,condition\nb.tif,control\nday 1/a.tif,mean\n")) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("movie,condition\nb.tif,a\n\nc.tif,a\n", "Row 4 .* no .*c.tif"),
        ("movie,condition\nb.tif,\n", "Row 2 .* no condition"),
        ("movie,condition\nb.tif,a\nb.tif,b\n", "Row 3 .* in row 2 too"),
        ("movie,condition\nb.tif,6 m/s\nday 1/a.tif,6m/s\n", "Row 3 .* '6m/s'"),
        ("movie,condition\nb.tif,1 \u00b5M\nday 1/a.tif,1 \u03bcM\n", "Row 3 .* Use one"),
        ("movie,condition\nb.tif,control\nday 1/a.tif,Control.\n", "Row 3 .* Use one"),
        ("movie,condition,fps\nb.tif,a,fast\n", "Row 2 .* frame rate"),
        ("movie,condition,threshold\nb.tif,a,-1\n", "Row 2 .* threshold"),
        ("movie,condition,pixelsize\nb.tif,a,1e-4\n", "very like pixel_size"),
        ("movie,condition,pixel_size (kg)\nb.tif,a,1\n", "cannot be in kg"),
        ("movie;condition;pixel_size (µm);fps\nb.tif;a;1,5;0.5\n", "Row 2 .* one number or two"),
        ("movie;condition;pixel_size\nb.tif;a;1,5 µm\n", "Row 2 .* one number or two"),
        ("movie;condition;pixel_size;fps;dose\nb.tif;a;0.5;3.000;1,5\n", r"0\.5, .* 1,5, so 3\.000 could be read"),
        ("movie;condition;pixel_size;dose\nb.tif;a;0.5;1,500\nday 1/a.tif;a;0.5;1,5\n", "so 1,500 could be read"),
        ("movie,condition,pixel_size (µm)\nb.tif,a,76 px\n", "Row 2 .* pixel_size cannot be in px"),
        ("movie,group\nb.tif,a\n", "no condition column"),
        ("movie,condition\nb.tif,a,7\n", "Row 2 .* no heading"),
        ("movie,condition\n", "no movies"),
    ],
)
def test_a_mistake_is_named(read, text, message):
    with pytest.raises(ns.InputError, match=message):
        read(text, subject="sand")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text("=+-@'\",;aµ1 ", min_size=1).map(str.strip).filter(bool), min_size=1, max_size=4))
def test_any_condition_survives_saving_and_is_no_formula(tmp_path, conditions):
    write_cells(pd.DataFrame({"movie": "a.tif", "condition": conditions}), tmp_path / "sheet.csv")
    assert read_cells(tmp_path / "sheet.csv").condition.tolist() == conditions
    assert not pd.read_csv(tmp_path / "sheet.csv", dtype=str).condition.str.match("[=@]").any()


def test_a_unit_in_full_width_brackets_is_read(tmp_path):
    (tmp_path / "a.tif").touch()
    headings = "movie,condition,pixel size\uff08µm\uff09,min_speed_um_s (µm/s)"
    (tmp_path / "sheet.csv").write_text(f"{headings}\na.tif,control,0.16,0.2\n", "utf-8")
    (row,) = read_sheet(tmp_path / "sheet.csv", SUBJECTS["filaments"])
    assert (row.calibration, row.analysis) == ({"pixel_size": 0.16e-6}, {"min_speed_um_s": 0.2})


@pytest.mark.parametrize(
    ("heading", "cell"),
    [
        *(("{}", cell) for cell in ("76e-6", "76 µm", "76um", "7.6e-5 m", "0.076\u00a0mm")),
        *(("{} (µm)", cell) for cell in ("76", "76 µm", "0.076 mm")),
        *((heading, "76") for heading in ("{}_um", "{} µm", "{} in microns", "{} / µm")),
    ],
)
def test_a_length_may_have_its_unit_in_the_heading_or_the_cell(read, heading, cell):
    headings = ",".join(heading.format(name) for name in ("pixel_size", "bin_height"))
    (row,) = read(f"movie,condition,{headings}\nb.tif,a,{cell},{cell}\n", subject="sand")
    assert (row.calibration, row.analysis, row.carried) == ({"pixel_size": 76e-6}, {"bin_height": 76e-6}, {})


def test_other_units_are_read_in_the_same_way(read):
    headings = "movie,condition,pixel_size (µm),frame_rate_hz,fit_time,grain_density,position_mm"
    (row,) = read(f"{headings}\nb.tif,a,76x80,3000 fps,5 ms,2650 kg/m3,12\n", subject="sand")
    assert row.calibration == {"fps": 3000, "pixel_size": [76e-6, 80e-6]}
    assert (row.analysis, row.carried) == ({"fit_time": 0.005, "grain_density": 2650}, {"position_mm": "12"})
