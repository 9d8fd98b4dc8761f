import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from napari_saltation.filaments import polylines
from napari_saltation.filaments.tracking.camshift import Window, back_project, binarise, camshift, model_of


@given(st.floats(-1.5, 1.5), st.floats(20, 50), st.floats(-0.3, 0.3))
def test_the_window_ends_on_the_filament_and_not_on_the_prediction(angle, length, lead):
    target = Window(np.array([50.2, 49.6]), length, 4, angle)
    pixels = np.argwhere(np.ones((100, 100)))
    value = binarise(target.holds(pixels).reshape(100, 100) * 9.0, 4)
    predicted = Window(target.centre + lead * length * target.axes[0], length, 6, angle + 0.1)
    found = camshift(back_project(value, model_of(value, target)), predicted, margin=5)
    assert found.centre == pytest.approx(target.centre, abs=0.6)
    assert found.length == pytest.approx(length, abs=1.5)
    assert abs(np.sin(found.angle - angle)) < 0.04


def test_an_empty_window_is_no_position():
    assert camshift(np.zeros((30, 30), np.uint8), Window(np.array([15.0, 15]), 10, 4, 0), 3) is None


@given(st.integers(1, 3), st.integers(4, 40), st.floats(0.01, 1e3))
def test_the_smoother_solves_its_least_squares_problem(order, count, stiffness):
    values, weights = np.random.default_rng(count).uniform(0.1, 2, (2, count))
    differences = np.diff(np.eye(count), order, axis=0)
    expected = np.linalg.solve(np.diag(weights) + stiffness * differences.T @ differences, weights * values)
    assert polylines.smooth(values, weights, stiffness, order) == pytest.approx(expected)
