import gc
from pathlib import Path

import numba
import numpy as np
import pytest

from napari_saltation.core.compiled import compiled, noticing_compiles, source_checksum
from napari_saltation.core.prefetch import prefetch
from napari_saltation.grains.linking import passes


@pytest.mark.parametrize("edited", ["a/loop.py", "a/odds.py", "a/filter.py", "b/constants.py"])
def test_an_edit_to_anything_that_a_loop_imports_renews_its_cache(tmp_path, edited):
    sources = {
        "a/loop.py": "from napari_saltation.a import (\n    odds,\n)\n",
        "a/odds.py": "from napari_saltation.a.filter import predict\n",
        "a/filter.py": "from napari_saltation.b.constants import GATE\n",
        "b/constants.py": "GATE = 1\n",
        "b/unrelated.py": "",
    }

    def checksum(folder, changed):
        for name, text in sources.items():
            (path := tmp_path / folder / "napari_saltation" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text + "EDITED = 1\n" * (name == changed))
        return source_checksum(tmp_path / folder / "napari_saltation/a/loop.py", tmp_path / folder)

    assert checksum("before", None) == checksum("elsewhere", "b/unrelated.py") != checksum("after", edited)


def test_loops_compile_where_no_cache_can_be_written(monkeypatch):
    def refuse(_):
        raise PermissionError

    monkeypatch.setattr("numba.core.caching._CacheLocator.ensure_cache_path", refuse)
    assert compiled(lambda value: 2 * value)(21) == 42


def test_the_checksum_of_a_real_loop_covers_its_imports(tmp_path):
    assert source_checksum(Path(passes.__file__)) != source_checksum(Path(passes.__file__), tmp_path)


def test_a_prefetch_past_the_end_of_an_array_is_harmless():
    @numba.njit
    def total(values):
        prefetch(values, 1 << 40)
        return values.sum()

    assert total(np.arange(4)) == 6


@pytest.mark.parametrize("module", ["napari_saltation.loops", "another_package"])
def test_the_collector_waits_only_while_our_loops_compile(module):
    def loop():
        return 1

    loop.__module__, collecting = module, []
    with noticing_compiles(lambda _: collecting.append(gc.isenabled())):
        numba.njit(loop)()
    assert (collecting[0], gc.isenabled()) == (module == "another_package", True)
