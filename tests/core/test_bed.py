import json

import numba
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import napari_saltation as ns
from napari_saltation.core.bed import height_above


def rippled(frame, x):
    return 200 + 0.02 * x + 6 * np.sin(x / 45) + frame / 150


def bed_of(frames=7, places=161, axis=1):
    frames, places = np.linspace(0, 600, frames), np.linspace(0, 640, places)
    return ns.Bed.from_grid(frames, places, rippled(frames[:, None], places), axis=axis)


FRAME, X = np.random.default_rng(0).uniform(0, [[600], [640]], (2, 500))
Y = rippled(FRAME, X)


def test_heights_are_from_the_local_surface_in_numpy_and_in_numba():
    bed = bed_of()
    assert bed.height(Y - 5, X, FRAME) == pytest.approx(5, abs=0.03)
    compiled = numba.njit(height_above)
    assert compiled(bed.surface, Y[0] - 5, X[0], FRAME[0]) == pytest.approx(5, abs=0.03)
    assert np.isnan(compiled(bed.surface, np.nan, np.nan, np.nan))
    assert compiled(ns.Bed.of(7).surface, 3.0, 0.0, 0.0) == 4


@given(st.floats(0.2, 5), st.floats(0.2, 5), st.floats(-99, 99), st.sampled_from([0, 1]))
def test_the_surface_stays_under_its_points_when_moved_scaled_or_turned_over(down, across, shift, axis):
    bed, (y, x) = bed_of(axis=axis), (Y, X) if axis else (X, Y)
    changed = bed.moved(shift, -shift).scaled(down, across).facing_like(ns.Bed(1, 1, 0, 0))
    assert changed.height((y + shift) * down, (x - shift) * across, FRAME) == pytest.approx(0, abs=0.15)
    assert bed.height(*bed.outline((640, 640), 250).T, 250) == pytest.approx(0, abs=1e-9)


def test_a_polyline_is_a_bed():
    bed = ns.Bed.of([(100, 0), (90, 50), (100, 100)])
    assert bed.height([80, 80, 80], [0, 50, 100]) == pytest.approx([20, 10, 20], abs=0.15)
    assert bed.line == pytest.approx((95, 0, 95, 100), abs=0.1)


def test_a_bed_is_fitted_through_noise_and_outliers():
    rng = np.random.default_rng(1)
    seen = Y + rng.normal(0, 0.5, len(Y)) - rng.uniform(5, 60, len(Y)) * (rng.random(len(Y)) < 0.1)
    bed = ns.Bed.of(205).fitted(FRAME, seen, X)
    assert np.sqrt(np.mean(bed.height(Y, X, FRAME) ** 2)) < 0.25
    assert bed.fitted([], [], []) == bed
    assert bed_of().fitted([5], [rippled(5, 9) - 2], [9]).height(Y, X, FRAME) == pytest.approx(-2, abs=0.05)


def test_the_finest_bed_fits_in_a_spreadsheets_cell_and_comes_back(tmp_path):
    recording = ns.Recording(shape=(600, 300, 640), bed=bed_of(600, 640), skipped=[(0, 3)], covered=[(0, 0, 16, 640)])
    assert len(json.dumps(recording.to_attrs())) < 20_000
    ns.write_table(recording.attach(pd.DataFrame({"frame": [4], "y": [1.0], "x": [2.0]})), tmp_path / "grains.csv")
    read = ns.Recording.of(ns.read_table(tmp_path / "grains.csv"))
    assert (read.bed, read.covered) == (recording.bed, ((0, 0, 16, 640),))
    assert read.was_searched([2, 3, 599, 600]).tolist() == [False, True, True, False]
