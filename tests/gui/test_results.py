"""The dock under the image: its tables and its plots."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.backend_bases import MouseEvent
from matplotlib.figure import Figure
from qtpy.QtCore import Qt

from napari_saltation.gui.base.runner import Runner
from napari_saltation.gui.results.plots import PlotView
from napari_saltation.gui.results.tables import TableView, number_format


def test_a_table_is_shown_in_words_and_everyday_units(qapp):
    view = TableView(Runner())
    columns = {"track_id": [7, 1200], "liftoff_speed_m_s": [0.51234, np.nan], "hop_height_m": [0.00712, 0.0123]}
    view.display({"Hops": pd.DataFrame(columns | {"complete": [True, False]})})
    cells = view.grid.model()
    headings = [cells.headerData(column, Qt.Orientation.Horizontal) for column in range(4)]
    assert headings == ["Track", "Lift-off\nspeed (m/s)", "Hop height (mm)", "Complete"]
    rows = [[cells.data(cells.index(row, column)) for column in range(4)] for row in range(2)]
    assert rows == [["7", "0.512", "7.12", "yes"], ["1200", "", "12.30", "no"]]


@given(st.floats(1e-9, 1e9), st.floats(1.02, 10))
def test_numbers_keep_three_digits_at_any_size(size, ratio):
    values = np.array([size, size * ratio])
    shown = [float(format(value, number_format(values)).replace(",", "")) for value in values]
    assert shown[1] == pytest.approx(values[1], rel=0.0051, abs=0)
    assert shown[0] < shown[1]


@pytest.mark.parametrize("scale", ["linear", "log"])
def test_a_plot_zooms_about_the_pointer_pans_and_comes_back(qapp, mouse, scale):
    view, figure = PlotView(Runner()), Figure()
    axes = figure.add_subplot(xlim=(0, 10), ylim=(1, 100), yscale=scale)
    view.display({"Plot": figure})
    pointer = axes.transData.transform((2, 10)).round()
    under = axes.transData.inverted().transform(pointer)
    view.canvas.callbacks.process("scroll_event", MouseEvent("scroll_event", view.canvas, *pointer, step=3))
    assert np.ptp(axes.get_xlim()) == pytest.approx(10 / 1.25**3)
    assert axes.transData.inverted().transform(pointer) == pytest.approx(under)
    left = axes.get_xlim()[0]
    mouse(view, (4, 10), (3, 10), button=3)
    assert axes.get_xlim()[0] == pytest.approx(left + 1, abs=0.05)
    mouse(view, (4, 10), dblclick=True)
    assert (axes.get_xlim(), axes.get_ylim()) == ((0, 10), (1, 100))
