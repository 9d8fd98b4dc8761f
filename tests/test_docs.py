import doctest
import inspect
import re
import runpy
from pathlib import Path

import docstring_parser
import numpy as np
import pandas as pd
import pytest

import napari_saltation as ns
from napari_saltation.samples.movies import sand_movie

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(examples(page)), {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_pictures_exist(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_is_up_to_date():
    script = runpy.run_path(str(ROOT / "docs" / "make_reference.py"))
    assert script["PAGE"].read_text("utf-8") == script["page"](), "Run: uv run python docs/make_reference.py"


PUBLIC = [name for name in ns.__all__ if not inspect.ismodule(getattr(ns, name))]


@pytest.fixture(scope="module")
def sample_movie():
    return sand_movie()


@pytest.mark.parametrize("name", PUBLIC)
def test_each_public_name_has_an_example_that_runs(name, sample_movie, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    given = {"ns": ns, "np": np, "pd": pd, "sand_movie": lambda: sample_movie}
    example = doctest.DocTestParser().get_doctest(getattr(ns, name).__doc__, given, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted
    assert not failed


@pytest.mark.parametrize("name", [name for name in PUBLIC if inspect.isfunction(getattr(ns, name))])
def test_each_public_function_describes_its_parameters_and_its_result(name):
    signature = inspect.signature(getattr(ns, name))
    parsed = docstring_parser.parse(inspect.getdoc(getattr(ns, name)), docstring_parser.Style.NUMPYDOC)
    assert {word for each in parsed.params for word in re.findall(r"\w+", each.arg_name)} == set(signature.parameters)
    assert bool(parsed.returns) == (signature.return_annotation not in (None, "None"))
