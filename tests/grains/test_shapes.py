import cv2
import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import napari_saltation as ns
from napari_saltation.grains.detection.silhouettes import separate_silhouettes
from napari_saltation.grains.training.evaluation import match

FINE = 4
LOOKS = {"bright": (20, 180), "dark": (200, -170), "saturated": (20, 400), "dim": (20, 30), "rough": (20, 130)}
PATCHES = {"rough": (1.8, 1), "mottled": (1.2, 1.3)}  # their size and strength


def draw(shape, grains, diameter, ratio, sides):
    """How much of each pixel these (y, x, turn) polygons cover. Each has the area of a disc of this diameter."""
    fine, angles = np.zeros(np.multiply(shape, FINE), np.uint8), np.linspace(0, 2 * np.pi, sides, endpoint=False)
    corners = ratio * np.cos(angles) + 1j * np.sin(angles)
    corners *= diameter / 2 * np.sqrt(2 * np.pi / (ratio * sides * np.sin(angles[1])))
    for y, x, turn in grains:
        points = ((corners * np.exp(1j * turn) + complex(x + 0.5, y + 0.5)) * FINE - (0.5 + 0.5j)) * 16
        cv2.fillPoly(fine, [np.rint([points.real, points.imag]).T.astype(np.int32, order="C")], 255, shift=4)
    return cv2.GaussianBlur(cv2.resize(fine, shape[::-1], interpolation=cv2.INTER_AREA) / 255, (0, 0), 0.7)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.floats(2, 40), st.floats(1, 2.2), st.sampled_from([3, 4, 5, 40]), st.sampled_from(list(LOOKS)))
@example(18, 1.56, 40, "bright")
@example(8, 1.56, 40, "dark")
@example(14, 1, 40, "rough")
@example(5, 2.2, 3, "rough")
@example(6, 1.5, 4, "mottled")
@example(7, 2.2, 4, "mottled")
def test_a_grain_of_any_size_and_shape_is_found_once_at_its_centre(diameter, ratio, sides, look):
    rng, cell = np.random.default_rng(0), int(2 * diameter * np.sqrt(ratio)) + 14
    (level, contrast), shape, movie, truth = LOOKS.get(look, LOOKS["rough"]), (2 * cell, 4 * cell), [], []
    for frame in range(12):
        cells = np.array([place for place in np.ndindex(2, 4) if (frame + sum(place)) % 3 == 0])
        places = (cells + rng.uniform(0.4, 0.6, cells.shape)) * cell
        cover = draw(shape, np.c_[places, rng.uniform(0, 7, len(places))], diameter, ratio, sides)
        if look in PATCHES:
            cover *= np.exp(cv2.GaussianBlur(rng.normal(size=shape), (0, 0), PATCHES[look][0]) * PATCHES[look][1])
        movie.append(level + contrast * cover + rng.normal(0, 2, shape))
        truth += [(frame, *place) for place in places]
    grains = ns.detect(np.clip(movie, 0, 255).astype(np.uint8))
    hits = match(grains, pd.DataFrame(truth, columns=["frame", "y", "x"]), max(1, diameter / 10)) >= 0
    assert hits.sum() > 0.9 * max(len(grains), len(truth))
    if diameter > 9:  # Saturation moves the edge outward, into the blur.
        assert grains.diameter_px.median() == pytest.approx(diameter, abs=2.2 if look == "saturated" else 1)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.floats(10, 30), st.floats(1, 2), st.floats(0, 3.2), st.integers(1, 4))
def test_grains_that_touch_in_a_row_are_cut_apart(diameter, ratio, turn, count):
    step = diameter * np.sqrt(ratio) * np.array([np.sin(turn), np.cos(turn)])
    places = 100 + np.outer(np.arange(count) - (count - 1) / 2, step)
    signal = draw((200, 200), [(*place, turn) for place in places], diameter, ratio, 40).astype(np.float32)
    centres = cv2.connectedComponentsWithStats(separate_silhouettes(signal, signal * 0 + 0.1, diameter))[3][1:, ::-1]
    assert len(centres) == count
    assert np.linalg.norm(places[:, None] - centres, axis=2).min(axis=1).max() < 1


def test_a_few_large_flakes_do_not_make_the_small_grains_angular():
    rng, shape = np.random.default_rng(0), (200, 300)
    movie = [
        20
        + 150 * draw(shape, rng.uniform(20, (180, 280, 27), (2, 3)), 20, 1.6, 5)
        + cv2.GaussianBlur(1300.0 * (rng.random(shape) < 0.001), (0, 0), 1.2)
        for _ in range(12)
    ]
    assert not ns.Detector(rng.normal(movie, 2).clip(0, 255).astype(np.uint8), ns.DetectSettings()).scene.angular
