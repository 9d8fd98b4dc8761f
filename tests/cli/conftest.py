import pytest
from click.testing import CliRunner

from napari_saltation.cli.main import saltation


@pytest.fixture
def invoke(tmp_path, monkeypatch):
    """`invoke(line)` runs `saltation` in an empty folder, checks its exit code, and returns what it printed."""
    monkeypatch.chdir(tmp_path)

    def run_line(line, exit_code=0):
        result = CliRunner().invoke(saltation, line, catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result.output

    return run_line
