import pytest
from hypothesis import given
from hypothesis import strategies as st

import napari_saltation as ns
from napari_saltation.core.calibration import calibration_of
from napari_saltation.core.units import length_as_text, typed_length, typed_pixel


@given(st.lists(st.floats(1e-9, 10), min_size=1, max_size=2))
def test_a_length_that_is_shown_can_be_typed_back(sides):
    assert typed_pixel(length_as_text(*sides)) == pytest.approx(tuple(sides), rel=1e-5, abs=0)


@pytest.mark.parametrize(
    "text", ["250 µm", "250um", " 250 μm ", "0.25 MM", ".25mm", "2.5e-4 m", "250 microns", "25e-5"]
)
def test_a_length_is_the_same_however_it_is_typed(text):
    assert ns.SaltationSettings.of(grain_diameter=text).grain_diameter == 250e-6
    assert calibration_of(None, pixel_size=text).pixel_m == (250e-6, 250e-6)


def test_a_setting_in_micrometres_takes_other_units_too():
    assert [ns.TransportSettings.of(min_run_um=text).min_run_um for text in ("500 nm", "0.5")] == [0.5, 0.5]


@pytest.mark.parametrize("text", ["1,5 µm", "0,16um", "76 px", "76 s", "µm", "", "1 2 mm", "nan mm"])
def test_what_is_no_plain_length_is_refused(text):
    for read in (typed_length, typed_pixel):
        with pytest.raises(ns.InputError, match="with its unit"):
            read(text, bare=1.0)


@pytest.mark.parametrize("text", ["76x80um", "76 × 80 µm", "76um,0.08mm", "76e-6,80e-6"])
def test_a_pixel_may_have_two_sides(text):
    assert typed_pixel(text, bare=1.0) == (76e-6, 80e-6)
