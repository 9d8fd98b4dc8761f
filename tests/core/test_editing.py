import numpy as np
import pandas as pd
import pytest

import napari_saltation as ns
from napari_saltation.core.editing import cut_track, delete_tracks, join_tracks


@pytest.fixture
def tracks():
    frame = np.array([*range(10), *range(13, 30)])
    grains = [pd.DataFrame({"frame": frame, "y": y - frame, "x": 5.0 * frame, "snr": y}) for y in (97.0, 50.0)]
    return ns.link(pd.concat(grains), bed=100)


def test_deleting_keeps_the_detections_and_drops_the_measurements(tracks):
    edited = delete_tracks(tracks, 0)
    assert (~edited.bridged).sum() == (~tracks.bridged).sum()
    assert not edited[edited.track_id == 0][["in_trajectory", "bridged"]].any(axis=None)
    assert ns.hops(edited, 1000, 1e-4).track_id.to_list() == [1]


@pytest.mark.parametrize(("frame", "ends"), [(5, [4, 29, 29]), (11, [9, 29, 29])])
def test_joining_undoes_a_cut(tracks, frame, ends):
    cut = cut_track(tracks, 0, frame)
    assert cut.groupby("track_id").frame.max().to_list() == ends
    pd.testing.assert_frame_equal(join_tracks(cut, [2, 0]), tracks)
    assert cut.attrs == tracks.attrs


def test_tracks_from_elsewhere_can_be_edited(tracks):
    cut = cut_track(tracks[["track_id", "frame", "y", "x"]].to_numpy(), 1, 20)
    assert cut.groupby("track_id").size().to_list() == [30, 20, 10]


@pytest.mark.parametrize(
    ("edit", "arguments", "message"),
    [
        (cut_track, (0, 0), "runs from frame 0 to 29"),
        (join_tracks, ([0, 1],), "both have a point in frame 0"),
        (join_tracks, ([0],), "two or more"),
        (delete_tracks, ([9],), "no track 9"),
    ],
)
def test_an_impossible_edit_is_explained(tracks, edit, arguments, message):
    with pytest.raises(ns.InputError, match=message):
        edit(tracks, *arguments)
