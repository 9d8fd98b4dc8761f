import html.parser

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import napari_saltation as ns
from napari_saltation.study import resampling
from napari_saltation.study.resampling import Mean, difference, estimate

SPEED = "quantity == 'run_speed_um_s'"


def movie(step, filaments=1):
    frame, track = (each.ravel() for each in np.mgrid[:20, :filaments])
    tracks = pd.DataFrame({"track_id": track, "frame": frame, "y": 20.0 * track, "x": step * frame})
    return ns.transport(tracks, frame_interval=1, pixel_size=1e-6)


@given(st.lists(st.floats(-100, 100), min_size=3, max_size=8, unique=True).filter(lambda values: np.ptp(values) > 0.1))
def test_an_interval_is_students(values):
    found, expected = estimate(Mean.of(np.array(values))), stats.ttest_1samp(values, 0).confidence_interval()
    assert found["high"] - found["low"] == pytest.approx(expected.high - expected.low, rel=0.05)


def test_intervals_of_three_movies_cover_at_their_stated_rate(monkeypatch):
    monkeypatch.setattr(resampling, "_RESAMPLES", 300)
    draws = np.random.default_rng(0).lognormal(0, 0.2, (400, 2, 3))
    gaps = pd.DataFrame(difference(Mean.of(one), Mean.of(other)) for one, other in draws)
    assert 0.93 < ((gaps.low < 0) & (gaps.high > 0)).mean() < 0.99


def test_each_movie_counts_once_however_many_runs_it_has():
    study = ns.compare({"a": [movie(2.0, filaments=9), movie(3.0), movie(4.0)]})
    assert study.conditions.query(SPEED)[["value", "n"]].to_numpy().tolist() == [[pytest.approx(3.0), 3]]
    assert study.pooled["runs"].groupby("movie").size().tolist() == [9, 1, 1]


def test_a_difference_is_the_later_condition_less_the_earlier():
    study = ns.compare({"b": [movie(2.0), movie(2.1), movie(2.2)], "a": [movie(3.0), movie(3.1), movie(3.2)]})
    (row,) = study.differences.query(SPEED).to_dict("records")
    assert (row["condition"], row["reference"], row["value"], row["p_value"]) == ("a", "b", pytest.approx(1), 0.1)
    assert 0.7 < row["low"] < 0.85
    assert "p below 0.1" in study.summary()


def test_one_movie_gives_no_interval_and_says_so():
    study = ns.compare({"a": [movie(2.0, filaments=5)], "b": [movie(3.0), movie(3.1), movie(3.3)]})
    assert study.conditions.query(SPEED).low.isna().tolist() == [True, False]
    assert study.differences.low.isna().all()
    assert "too few movies: a has 1" in study.summary()


def test_names_stay_text_in_the_report_which_needs_no_other_file(tmp_path):
    name = '<script src="x.js">$\\oops$</script>'
    ns.compare({name: {"<img src=x>": movie(2.0)}, "_b": [movie(3.0)]}).report(tmp_path / "report.html")
    tags, texts, parser = [], [], html.parser.HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, attributes: tags.append(dict(attributes)), texts.append
    parser.feed((tmp_path / "report.html").read_text("utf-8"))
    assert {name, "<img src=x>"} <= set(texts)
    assert {tag["src"][:11] for tag in tags if "src" in tag} == {"data:image/"}


@pytest.mark.parametrize("given", [{}, {"a": []}, {"a": movie(2.0)}, {"a": [pd.DataFrame()]}, {"a": [movie(2.0)] * 2}])
def test_what_cannot_be_compared_is_refused(given):
    with pytest.raises(ns.InputError):
        ns.compare(given)


def test_movies_that_agree_by_chance_are_no_surer_than_their_own_intervals():
    none_seen = Mean.of(np.zeros(4), np.full(4, 0.4))
    assert estimate(none_seen)["high"] == pytest.approx(0.1)
    assert difference(Mean.of(np.full(4, 0.05), np.full(4, 0.4)), none_seen)["low"] < 0
