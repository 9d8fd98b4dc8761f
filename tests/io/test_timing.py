from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from napari_saltation import InputError
from napari_saltation.io.movies.timing import timing_of

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=200)


def timing(stamps, **clock):
    return timing_of(Path("run"), np.asarray(stamps, float), False, **clock)


@seeded
@given(fps=st.floats(1, 20_000), frames=st.integers(30, 3000), start=st.floats(0, 100))
def test_rounding_leaves_an_even_movie_even(fps, frames, start):
    stamps = np.round(1000 * (start + np.arange(frames) / fps))
    interval, time_frames = timing(stamps, tick=1, stated=1000 / fps)
    assert time_frames is None
    assert interval == pytest.approx(1000 / fps, abs=2 / frames)


@seeded
@given(
    fps=st.floats(0.01, 250),
    frames=st.integers(40, 2000),
    lost=st.floats(0, 0.3),
    jitter=st.floats(0, 0.03),
    seed=st.integers(0, 1000),
)
def test_drops_are_whole_frames_despite_rounding_and_jitter(fps, frames, lost, jitter, seed):
    random = np.random.default_rng(seed)
    slots = np.flatnonzero(random.random(frames) >= lost)
    stamps = np.round(1000 * (slots + random.uniform(-jitter, jitter, len(slots))) / fps)
    interval, time_frames = timing(stamps, tick=1)
    assert interval == pytest.approx(1000 / fps, rel=0.005)
    if (np.diff(slots) == 1).all():
        assert time_frames is None
    else:
        np.testing.assert_array_equal(time_frames, slots - slots[0])


@seeded
@given(ratio=st.floats(1.03, 20), fast=st.integers(20, 300), slow=st.integers(20, 300), fast_first=st.booleans())
def test_a_change_of_rate_is_kept_and_the_unit_is_the_faster(ratio, fast, slow, fast_first):
    times = np.cumsum([0, *([1] * fast + [ratio] * slow)[:: 1 if fast_first else -1]])
    interval, time_frames = timing(5 + times / 240)
    assert interval == pytest.approx(1 / 240, rel=0.02)
    np.testing.assert_allclose(np.diff(time_frames) * interval * 240, np.diff(times), rtol=0.02)


@pytest.mark.parametrize(
    ("stamps", "interval", "time_frames"),
    [
        ([0, 2, 6], 2, [0, 1, 3]),
        ([1, 5, 10, 15, 20, 25], 5, [0, 0.8, 1.8, 2.8, 3.8, 4.8]),
        ([0, 2, 4, 6, 207, 209, 211], 2, [0, 1, 2, 3, 103.5, 104.5, 105.5]),
        ([0, 2, 4, 5, 7, 9, 11], 2, [0, 1, 2, 2.5, 3.5, 4.5, 5.5]),
    ],
    ids=["three frames", "late start", "pause", "one early frame"],
)
def test_uneven_times_are_kept_as_measured(stamps, interval, time_frames):
    found = timing(stamps)
    assert found.interval == pytest.approx(interval)
    np.testing.assert_allclose(found.time_frames, time_frames)


@pytest.mark.parametrize("stamps", [[], [3], [0, 0, 0], [np.nan] * 3])
def test_no_stamps_give_no_timing(stamps):
    assert timing(stamps) == (None, None)


@pytest.mark.parametrize(
    ("stamps", "cause"),
    [
        ([0, 40, 30, 120], "frame 2 has an earlier time than frame 1"),
        ([0, 40, 40, 80, 120], "frame 2 has the same time as frame 1"),
        ([7, 7, 7], "frame 1 has the same time as frame 0"),
        ([np.nan, 40, 80], "frame 0 has none"),
        ([0, 40, np.inf], "frame 2 has none"),
    ],
)
def test_stamps_that_cannot_be_right_are_refused_unless_set_aside(stamps, cause):
    with pytest.raises(InputError, match=f"{cause}.*evenly_spaced=True"):
        timing(stamps, tick=1)
    assert timing_of(Path("run"), np.array(stamps, float), True).time_frames is None
