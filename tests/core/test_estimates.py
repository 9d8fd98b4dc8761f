"""Intervals, against formulas and against repeats of a known process."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.signal import lfilter

from napari_saltation.core.estimates import TIME_BLOCKS, Estimate, as_text, estimate, estimates_table, sums_by


@given(st.lists(st.floats(-100, 100), min_size=2, max_size=30))
def test_the_mean_of_independent_units_has_students_interval(values):
    found = estimate("offset", [(value, 1) for value in values], n=len(values))
    reach = stats.t.ppf(0.975, len(values) - 1) * np.std(values, ddof=1) / np.sqrt(len(values))
    assert found[1:4] == pytest.approx(np.mean(values) + np.array([0, -reach, reach]), abs=1e-6)


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(1, 9)), min_size=2, max_size=20), st.booleans())
def test_a_share_has_an_interval_around_it_within_0_and_1(counts, in_time):
    found = estimate("moving_share", [(min(pair), pair[1]) for pair in counts], n=len(counts), in_time=in_time)
    assert 0 <= found.low <= found.value <= found.high <= 1 + 1e-12


def test_what_never_happened_still_has_an_upper_limit():
    assert estimate("reversals_per_filament", [(0, 1)] * 20, n=20)[1:4] == pytest.approx((0, 0, 0.184), abs=1e-3)
    assert estimate("ejecta_per_impact", [(0.001, 1), (0.002, 1)] * 10, n=20).high > 0.184


@pytest.mark.parametrize("memory", [0, 0.99])
def test_intervals_hold_the_mean_of_a_gusty_series(memory):
    noise = np.random.default_rng(0).normal(size=(800, 4200))
    block = np.arange(3200) * TIME_BLOCKS // 3200
    rows = [
        estimate("offset", sums_by(block, TIME_BLOCKS, series[1000:], 1), n=3200, in_time=True)
        for series in lfilter([1], [1, -memory], noise)
    ]
    found = estimates_table(rows)
    assert ((found.low < 0) & (found.high > 0)).mean() > 0.91
    assert (found.high - found.low).mean() < 1.5 * 3.92 * found.value.std()


def test_one_unit_gives_no_interval_and_none_gives_no_value():
    assert np.isnan(estimate("restitution", [(3, 5), (0, 0)], n=5)[1:4]).tolist() == [False, True, True]
    assert np.isnan(estimate("restitution", np.zeros((0, 2)), n=0).value)


def test_text_is_in_everyday_units_and_rounded_to_the_interval():
    rows = [Estimate("hop_length_m", 0.041234, 0.0371, 0.0459, 1200), Estimate("restitution", *[np.nan] * 3, 0)]
    assert as_text(estimates_table(rows)).splitlines() == [
        "Quantity     Value    95% interval  n",
        "Hop length   41.2 mm  37.1 to 45.9  1,200",
        "Restitution  unknown                0",
    ]
