"""One paper-ready look for every plot, and saving it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import RLock
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from napari_saltation.core.errors import InputError
from napari_saltation.io.files import PathLike, atomically, receipt_for
from napari_saltation.io.outputs.receipts import FIGURE_KEY

PAGE_INCHES = 7.0
"""The width of a journal's page. Panels side by side across it also suit the dock under the image."""
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
"""Okabe and Ito's palette, which colour-blind readers can tell apart."""

_STYLE: Any = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 9,
    "figure.constrained_layout.use": True,
    "font.size": 9,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "lines.linewidth": 1.2,
    "lines.markersize": 4,
    "pdf.fonttype": 42,
    "svg.fonttype": "none",  # labels stay editable text
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
}
_STYLE_IN_USE = RLock()  # matplotlib's settings are global, and widgets draw on several threads


@contextmanager
def paper_style() -> Iterator[None]:
    """Make and fill a `Figure` inside this, or decorate the function that does with `@paper_style()`."""
    with _STYLE_IN_USE, mpl.rc_context(_STYLE):
        yield


def save_figure(figure: Figure, path: PathLike) -> None:
    """Save as PNG at 300 dots an inch, or as SVG or PDF, by the suffix."""
    if Path(path).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"Cannot save a figure as {Path(path).name}: end the name in .png, .svg or .pdf.")
    receipt = receipt_for(path)
    with atomically(path) as draft, paper_style():
        figure.savefig(draft, dpi=300, metadata={FIGURE_KEY: receipt} if receipt else None)
