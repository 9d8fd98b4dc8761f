import os
import subprocess
import sys

import click
import pandas as pd
import pytest
from click.testing import CliRunner

from napari_saltation import DetectSettings, InputError, write_table
from napari_saltation.cli.batch import for_each
from napari_saltation.cli.options import PATH, movie_options, output_option, settings_options
from napari_saltation.io.saved import save_json


@click.command()
@click.argument("inputs", nargs=-1, type=PATH)
@output_option("a copy")
@settings_options(DetectSettings)
@movie_options
def copy(inputs, output, settings, opening):
    def work(source, target, progress):
        if "bad" in source.name:
            raise InputError("It is bad.")
        target.write_text(str(source))
        return "copied"

    for_each(inputs, output, "copy", work)
    return settings, opening


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda line: CliRunner().invoke(copy, line, standalone_mode=False)


def written(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.*"))


@pytest.mark.parametrize(
    ("line", "names"),
    [
        ("a.tif -o new/b.csv", ["new/b.csv"]),
        ("a.ome.tif b.grains.csv -o out", ["out/a.copy.csv", "out/b.copy.csv"]),
        ("a.tif b.tif -o {name}.parquet", ["a.parquet", "b.parquet"]),
        ("mon/a.tif tue/a.tif -o out/", ["out/mon_a.tif.copy.csv", "out/tue_a.tif.copy.csv"]),
    ],
)
def test_each_input_gets_its_own_output(run, tmp_path, line, names):
    assert run(line).exception is None
    assert written(tmp_path) == names


def test_a_bad_input_fails_the_command_and_the_others_still_run(run, tmp_path):
    result = run("a.tif bad.tif c.tif -o out")
    assert "1 of 3 inputs failed: bad.tif" in str(result.exception)
    assert "It is bad." in result.stderr
    assert written(tmp_path) == ["out/a.copy.csv", "out/c.copy.csv"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a.csv -o ./a.csv", "is an input"),
        ("a.csv -o link.csv", "is an input"),
        ("b.tif a.csv -o {name}.csv", "is an input"),
        ("b.tif --settings a.csv -o a.csv", "is an input"),
        ("a.tif b.tif -o c.csv", "cannot all be written"),
        ("a.tif -o b.tif", "end the name in"),
        ("a.tif -o b.csv --fps 0", "frame rate"),
        ("a.tif -o b.csv --opening 4,4", "must be odd"),
    ],
)
def test_a_bad_command_is_refused_before_any_work(run, tmp_path, line, message):
    table = pd.DataFrame({"frame": [0]})
    table.attrs = {"settings": {"detect": {}}}
    write_table(table, "a.csv")
    os.link("a.csv", "link.csv")
    error = run(line).exception
    assert isinstance(error, InputError)
    assert message in str(error)
    assert written(tmp_path) == ["a.csv", "link.csv"]


def test_a_command_gets_only_what_the_user_set(run):
    line = "a.tif -o a.csv --opening 5,3 --no-reject-dust --channel red --movie-channel 1 --pixel-size 2,3"
    settings, opening = run(line).return_value
    assert settings == {"opening": (5, 3), "reject_dust": False, "channel": "red"}
    assert opening == {"channel": 1, "pixel_size": (2, 3)}


@pytest.mark.parametrize("name", ["saved.json", "earlier.csv"])
def test_options_win_over_a_settings_file_or_an_earlier_result(run, name):
    saved = DetectSettings(threshold=6, history=50)
    save_json(saved, "saved.json")
    table = pd.DataFrame({"frame": [0]})
    table.attrs = {"settings": {"detect": saved.model_dump(mode="json")}}
    write_table(table, "earlier.csv")
    settings, _ = run(f"a.tif -o a.csv --settings {name} --history 99").return_value
    assert DetectSettings(**settings) == DetectSettings(threshold=6, history=99)


def test_help_imports_nothing_heavy():
    script = (
        "import sys; from napari_saltation.cli.main import saltation\n"
        "saltation(['--help'], standalone_mode=False)\n"
        "sys.exit(' '.join({'numpy', 'pandas', 'numba', 'napari'} & set(sys.modules)) or 0)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert "detect" in result.stdout
