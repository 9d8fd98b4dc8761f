"""The dock under the image: its tables and its plots."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.backend_bases import MouseEvent
from matplotlib.figure import Figure
from qtpy.QtCore import Qt

from napari_saltation.filaments.axon.ready_made import as_kymograph
from napari_saltation.filaments.settings import FollowSettings
from napari_saltation.gui.base.runner import Runner
from napari_saltation.gui.results.plots import PlotView
from napari_saltation.gui.results.tables import TableView, number_format
from napari_saltation.gui.widgets.filaments.kymograph_view import plotted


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


def test_a_plot_is_drawn_only_once_it_can_be_seen(qtbot, settle):
    view, figure, draws = PlotView(Runner()), Figure(layout="constrained"), []
    qtbot.addWidget(view)
    figure.add_subplot()
    view.display({"Plot": figure})
    view.canvas.mpl_connect("draw_event", draws.append)
    view.canvas.draw_idle()
    settle()
    assert not draws
    view.show()
    settle()
    assert draws
    assert figure.get_constrained_layout()


def test_a_long_kymograph_is_averaged_until_it_is_zoomed_into():
    picture = np.random.default_rng(0).random((3000, 16), np.float32)
    axes = plotted({"long": as_kymograph(picture, FollowSettings(width_px=3))})["long"][1].axes[0]
    image = axes.images[0]
    np.testing.assert_allclose(image.get_array(), picture.reshape(1000, 3, 16).mean(axis=1), rtol=1e-5)
    axes.set_ylim(2020, 2000)
    np.testing.assert_array_equal(image.get_array(), picture[2000:2021])
    assert (*image.get_extent()[2:], *axes.get_ylim()) == (2020.5, 1999.5, 2020, 2000)
