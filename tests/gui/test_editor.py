"""The results and their tools, when there is more than one movie or layer of tracks."""

import gc
import weakref

import numpy as np
import pandas as pd
import pytest
from napari.layers import Layer

import napari_saltation as ns
from napari_saltation.core.errors import InputError
from napari_saltation.gui.base.choosers import ChosenMovie
from napari_saltation.gui.layers.placement import Placement
from napari_saltation.gui.layers.roles import show_stack
from napari_saltation.gui.layers.tables import layer_data
from napari_saltation.gui.widgets.grains.detect import MASKS, DetectWidget
from napari_saltation.gui.widgets.grains.saltation import SaltationWidget
from napari_saltation.gui.widgets.grains.track_layers import show_trajectories

SHAPE = (6, 16, 16)


def two_tracks(**recorded):
    table = pd.DataFrame([(track, frame, 5.0 * track, 2.0 * frame) for track in (0, 1) for frame in range(6)])
    return ns.Recording(**recorded).attach(table.set_axis(["track_id", "frame", "y", "x"], axis=1))


def tracked_movie(viewer, name):
    movie = viewer.add_image(np.zeros(SHAPE, np.uint8), name=name)
    return movie, show_trajectories(viewer, two_tracks(), Placement.of(movie))


def opened(viewer, placement=None, **recorded):
    data, properties, kind = layer_data(two_tracks(**recorded), placement, tracks=True)
    return viewer.add_layer(Layer.create(data, properties | {"name": "saved"}, kind))


@pytest.fixture
def widget(viewer):
    return DetectWidget(viewer)


@pytest.fixture
def delete(widget, finish):
    def press(*ids):
        finish(widget.editor)
        widget.editor.pick(ids)
        widget.editor.delete_button.click()
        assert finish(widget.editor).startswith("Deleted")

    return press


def test_each_movie_keeps_its_own_edits_to_undo(viewer, widget, finish, delete):
    first, first_tracks = tracked_movie(viewer, "first")
    delete(0)
    _, second_tracks = tracked_movie(viewer, "second")
    delete(1)
    widget.movie.layers.layer = first
    widget.editor.undo_button.click()
    assert finish(widget.editor) == "Undone."
    assert (first_tracks.name, second_tracks.name) == ("trajectories", "trajectories of second")
    assert (len(first_tracks.data), len(second_tracks.data)) == (12, 6)


def test_the_doubts_of_one_movie_are_not_shown_on_another(viewer, widget, finish):
    tracked_movie(viewer, "first")
    widget.editor.next_button.click()
    tracked_movie(viewer, "second")
    assert finish(widget.editor) == ""


def test_results_under_another_movie_say_whose_they_are(viewer, widget):
    first, _ = tracked_movie(viewer, "first")
    viewer.add_image(np.zeros(SHAPE, np.uint8), name="second")
    assert widget.below.caption.text() == "These results are of “first”, not of “second”."
    widget.editor.go_to([0], 2)
    assert (widget.movie.layer, widget.below.caption.text()) == (first, "")


def test_the_tracks_that_are_saved_are_those_that_were_corrected(viewer, widget, finish, delete, choose_file, tmp_path):
    movie, edited = tracked_movie(viewer, "movie")
    delete(0)
    show_trajectories(viewer, two_tracks(), Placement.of(movie))
    widget.editor.tracks.layer = edited
    choose_file(path := tmp_path / "tracks.csv")
    widget.save_tracks_button.click()
    finish(widget)
    assert ns.read_table(path).in_trajectory.sum() == 6


def test_a_layer_keeps_its_name_and_metadata_when_its_last_track_goes_and_returns(viewer, widget, finish, delete):
    opened(viewer).metadata["kymograph"] = "kept"
    delete(0, 1)
    widget.editor.undo_button.click()
    finish(widget.editor)
    assert (len(viewer.layers["saved"].data), viewer.layers["saved"].metadata["kymograph"]) == (12, "kept")


def test_tracks_are_not_followed_on_a_movie_that_is_not_theirs(viewer, widget):
    tracks = opened(viewer, shape=SHAPE)
    viewer.add_image(np.zeros((6, 20, 20), np.uint8))
    with pytest.raises(InputError, match="which these tracks were made on"):
        ChosenMovie.behind(widget.state, tracks)
    movie = viewer.add_image(np.zeros(SHAPE, np.uint8))
    assert ChosenMovie.behind(widget.state, tracks).layer is movie


def test_an_old_pick_does_not_come_back_with_its_widget(viewer, widget, finish, qtbot):
    tracked_movie(viewer, "movie")
    finish(widget.editor)
    widget.editor.pick([0])
    widget.set_in_front(False)
    qtbot.waitUntil(lambda: "picked tracks" not in viewer.layers and not widget.editor.picks)
    widget.set_in_front(True)
    qtbot.waitUntil(lambda: "picked tracks" in viewer.layers)
    assert not len(viewer.layers["picked tracks"].data)


def test_a_helper_that_was_put_away_goes_with_its_movie(viewer, widget, qtbot, settle):
    movie = viewer.add_image(np.zeros(SHAPE, np.uint8))
    masks = weakref.ref(show_stack(viewer, "labels", np.zeros(SHAPE, int), MASKS, Placement.of(movie)))
    widget.set_in_front(False)
    qtbot.waitUntil(lambda: MASKS not in viewer.layers)
    viewer.layers.remove(movie)
    viewer.add_image(np.zeros(SHAPE, np.uint8))  # napari holds the last selected layer until there is another.
    settle()
    gc.collect()
    assert masks() is None


def test_a_message_stands_in_the_dock_only_while_its_widget_is_behind(viewer, widget):
    analysis = SaltationWidget(viewer)
    analysis.set_in_front(False)
    analysis.measure()
    assert widget.below.runner.message.startswith("There are no tracks")
    analysis.set_in_front(True)
    assert widget.below.runner.message == ""


def test_a_closed_widget_takes_its_pages_from_the_dock(viewer, widget):
    analysis = SaltationWidget(viewer)
    analysis.closed()
    assert not any(widget.below.isAncestorOf(part) for part in (analysis.tables, analysis.tables.controls))
