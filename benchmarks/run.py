"""Rerun the benchmarks, and write their results into docs/benchmarks.md.

    uv run --group benchmarks python benchmarks/run.py [PART ...]

The part `trajectories` runs only when it is named, and needs `--with byotrack`. That brings PyTorch, and a build of
OpenCV that breaks the other parts' windows.

It needs a screen, or `xvfb-run -a`, 30 GB of temporary space, and nothing else running.
"""

import re
import sys
from importlib import import_module
from pathlib import Path

import pandas as pd

from napari_saltation.io.figures import save_figure

PARTS = ("untidy_sand", "untidy_axons", "grains", "filaments", "interfaces", "full_length", "libraries", "studies")
PAGE = Path(__file__).parent.parent / "docs" / "benchmarks.md"


def cell(value: object) -> str:
    if not isinstance(value, float):
        return f"{value:,}" if isinstance(value, int) else str(value)
    return (
        ""
        if pd.isna(value)
        else f"{value:,.{3 if abs(value) < 1 else 2 if abs(value) < 10 else 1 if value < 100 else 0}f}"
    )


def markdown(title: str, table: pd.DataFrame) -> str:
    rows = [table.columns, ["---"] * table.shape[1], *(map(cell, row) for row in table.itertuples(index=False))]
    return f"### {title}\n\n" + "".join(f"| {' | '.join(row)} |\n" for row in rows)


def rerun(part: str) -> None:
    module = import_module(part)
    tables = module.run()
    results = "\n".join(markdown(title, table) for title, table in tables.items())
    print(results, flush=True)
    if hasattr(module, "chart"):
        save_figure(module.chart(tables), PAGE.parent / "images" / f"benchmark-{part}.png")
    marked = re.compile(f"(<!-- {part} -->\n).*?(<!-- end -->)", re.DOTALL)
    PAGE.write_text(marked.sub(lambda found: found[1] + results + found[2], PAGE.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        rerun(part)
