from types import SimpleNamespace

import pandas as pd
import pytest

from napari_saltation.grains.plots import plot_gates, plot_kernel_comparison


def test_each_gate_has_its_histogram_and_its_range():
    gate = SimpleNamespace(low=1.5, high=4.5, edges=[2, 3, 4], counts=[5, 7])
    (axes,) = plot_gates(SimpleNamespace(gates={"area_px2": gate})).axes
    histogram, accepted = axes.patches
    assert axes.get_title() == "Area (px²): 1.5 to 4.5"
    assert histogram.get_data().values.tolist() == [5, 7]
    assert (accepted.get_x(), accepted.get_width()) == (1.5, 3)


def test_a_range_ends_at_the_movies_white():
    gate = SimpleNamespace(low=90, high=310, edges=[120, 180, 240], counts=[5, 7])
    (axes,) = plot_gates(SimpleNamespace(gates={"green": gate}), white=255).axes
    assert (axes.get_title(), axes.get_xlim()[1]) == ("Green: 90 to 255", 255)


def test_the_sweep_has_a_bar_for_each_kernel_over_its_size():
    sizes = {f"{step}_{side}_px": [3, 5, 3, 5] for step in ("opening", "closing") for side in ("width", "height")}
    shapes = ["cross", "cross", "square", "square"]
    (axes,) = plot_kernel_comparison(
        pd.DataFrame({"kernel_shape": shapes, **sizes, "grains_per_frame": [9, 8, 7, 6]})
    ).axes
    assert [bar.get_height() for bar in axes.patches] == [9, 8, 7, 6]
    assert [bar.get_center()[0] for bar in axes.patches] == pytest.approx([-0.2, 0.8, 0.2, 1.2])
    assert axes.get_xticklabels()[1].get_text() == "5×5\n5×5"
