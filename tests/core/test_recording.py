import json

import numpy as np
import pandas as pd
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

import napari_saltation as ns

UNITS = {"fps": 3000, "pixel_size": 76e-6, "bed": 113.5, "bin_height": 2e-3}
SIZES = st.integers(1, 5000)


@pytest.fixture(scope="module")
def tracks(sand):
    return ns.link(ns.detect(np.pad(sand[0], ((0, 0), (0, 0), (0, 60), (0, 0)))))


@given(
    st.builds(
        ns.Recording,
        source=st.none() | st.text(min_size=1),
        shape=st.none() | st.tuples(SIZES, SIZES, SIZES),
        frames=st.none() | st.tuples(st.just(0), SIZES),
        region=st.none() | st.tuples(st.just(0), st.just(0), SIZES, SIZES),
        calibration=st.builds(ns.Calibration, frame_interval_s=st.none() | st.floats(1e-6, 10)),
        bed=st.none() | st.floats(0, 1000),
        details=st.dictionaries(st.sampled_from(["notes", "wind"]), st.lists(st.text())),
    )
)
def test_a_recording_survives_json(recording):
    assert ns.Recording.from_attrs(json.loads(json.dumps(recording.to_attrs()))) == recording


def test_a_table_names_its_movie(sand, tmp_path):
    tifffile.imwrite(tmp_path / "run 3.tif", sand[0])
    tracks = ns.link(ns.detect(ns.open_movie(tmp_path / "run 3.tif"), frames=(8, 500), frame_interval=1e-3))
    ns.write_table(ns.hops(tracks, pixel_size=1e-4), tmp_path / "hops.csv")
    recording = ns.Recording.of(ns.read_table(tmp_path / "hops.csv"))
    assert (recording.source, recording.frames, recording.region) == ("run 3.tif", (8, 64), (0, 0, 128, 192))
    assert recording.calibration == ns.Calibration(frame_interval_s=1e-3, pixel_height_m=1e-4, pixel_width_m=1e-4)


def test_a_merged_table_is_counted_only_with_its_recording(tracks):
    merged = tracks.merge(pd.DataFrame({"track_id": tracks.track_id.unique(), "note": "ok"}))
    with pytest.raises(ns.InputError, match="merge or concat"):
        ns.profiles(merged, **UNITS)
    expected = ns.profiles(tracks, **UNITS).grains_per_m2.to_list()
    for remedy in ({"recording": ns.Recording.of(tracks)}, {"frames": (0, 64), "region": (0, 0, 128, 252)}):
        assert ns.profiles(merged, **UNITS, **remedy).grains_per_m2.to_list() == pytest.approx(expected)
    sized = UNITS | {"grain_diameter": 175e-6}
    assert len(ns.hops(merged, **sized)) == len(ns.hops(tracks, **sized))


@pytest.mark.parametrize(("later", "cause"), [(0, "same grains twice"), (64, "joined to others")])
def test_two_runs_in_one_table_do_not_double_the_flux(tracks, later, cause):
    both = pd.concat([tracks, tracks.assign(track_id=tracks.track_id + 10**6, frame=tracks.frame + later)])
    with pytest.raises(ns.InputError, match=cause):
        ns.saltation(both, **UNITS)


def test_runs_laid_end_to_end_are_measured_over_the_frames_that_are_given(tracks):
    both = pd.concat([tracks, tracks.assign(track_id=tracks.track_id + 10**6, frame=tracks.frame + 64)])
    flux = ns.profiles(both, **UNITS, frames=(0, 128)).grain_flux_per_m_s.to_list()
    assert flux == pytest.approx(ns.profiles(tracks, **UNITS).grain_flux_per_m_s.to_list())


@pytest.mark.parametrize("attrs", [{"movie": {"frames": 3}}, {"bed": "low"}, {"settings": 3}, {"calibration": [1]}])
def test_a_damaged_record_is_named(attrs):
    with pytest.raises(ns.InputError, match="record of its movie is damaged"):
        ns.Recording.from_attrs(attrs)


@given(st.floats(-1.5, 1.5), st.floats(0.2, 5), st.floats(-50, 50))
def test_heights_in_metres_agree_with_those_in_pixels(angle, aspect, height):
    bed, pixel_m = ns.Bed(100, 0, 100 + np.sin(angle), np.cos(angle)), (1e-4, 1e-4 * aspect)
    y, x = np.array([[100 - height * np.cos(angle)], [height * np.sin(angle)]])
    assert bed.height(y, x) == pytest.approx(height, abs=1e-9)
    assert bed.coordinates(y, x, 0, pixel_m)[0, 1] == pytest.approx(height * bed.metres_per_pixel(pixel_m), abs=1e-12)


@pytest.mark.parametrize("kind", [ns.DetectSettings, ns.LinkSettings, ns.SaltationSettings])
def test_every_step_takes_a_bed(kind):
    assert kind.of(bed=ns.Bed(1, 2, 3, 4)).bed == (1, 2, 3, 4)
