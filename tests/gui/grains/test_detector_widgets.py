"""Background, Segmentation kernel and Detect grains."""

import numpy as np
import pandas as pd
import pytest
from qtpy.QtWidgets import QPushButton

import napari_saltation as ns
from napari_saltation.core.bed import Bed
from napari_saltation.grains.detection.detector import Detector
from napari_saltation.grains.settings import DetectSettings
from napari_saltation.gui.layers.bed import show_bed
from napari_saltation.gui.layers.placement import Placement
from napari_saltation.gui.layers.tables import table_of
from napari_saltation.gui.widgets.grains.background import BackgroundWidget
from napari_saltation.gui.widgets.grains.detect import DetectWidget
from napari_saltation.gui.widgets.grains.kernel import KernelWidget

CALIBRATED = {"scale": (1 / 2048, 91, 76), "translate": (0, 500, -40), "units": ("s", "um", "um")}


@pytest.fixture
def image(viewer, sand):
    return viewer.add_image(sand[0], name="sand", **CALIBRATED)


@pytest.fixture(scope="module")
def expected(sand):
    return ns.detect(sand[0])


@pytest.fixture
def detected(viewer, image, finish):
    widget = DetectWidget(viewer)
    widget.detect_button.click()
    finish(widget)
    return widget


def press(widget, text):

    next(button for button in widget.more.findChildren(QPushButton) if button.text() == text).click()


def test_detect_marks_the_grains_on_the_image(viewer, image, detected, expected):
    layer = viewer.layers["grains"]
    pd.testing.assert_frame_equal(table_of(layer), expected)
    assert layer.data_to_world(layer.data[9]) == pytest.approx(image.data_to_world(layer.data[9]))
    assert viewer.dims.nsteps[0] == 64
    assert table_of(layer).attrs["calibration"]["pixel_height_m"] == 91e-6
    assert detected.runner.message.startswith(f"{len(expected):,} grains in 64 frames")
    assert detected.fields["polarity"].control.native.currentText() == "auto: bright"


def test_a_second_run_updates_its_layers_and_keeps_edits(viewer, detected, finish, type_in):
    layers = list(viewer.layers)
    type_in(detected.fields["frames"], "10, 20")
    detected.detect_button.click()
    finish(detected)
    assert list(viewer.layers) == layers
    assert set(viewer.layers["grains"].data[:, 0]) == set(range(10, 20))

    viewer.layers["grains"].add([12, 1, 2])
    detected.detect_button.click()
    finish(detected)
    assert viewer.layers["grains (edited)"].data[-1].tolist() == [12, 1, 2]
    assert len(viewer.layers["grains"].data) == len(viewer.layers["grains (edited)"].data) - 1


def test_the_preview_follows_the_slider_and_equals_the_run(viewer, image, finish, expected):
    widget = DetectWidget(viewer)
    widget.preview_box.setChecked(True)
    for frame in (0, 40):
        viewer.dims.set_current_step(0, frame)
        finish(widget)
        shown = viewer.layers["grains (preview)"].data
        np.testing.assert_array_equal(shown, expected.loc[expected.frame == frame, ["frame", "y", "x"]])
    widget.detect_button.click()
    finish(widget)
    assert [layer.name for layer in viewer.layers] == ["sand", "bed", "grains"]


def test_a_moved_bed_is_used_and_stays_with_its_movie(viewer, sand, image, detected, finish, type_in):
    line = viewer.layers["bed"]
    assert line.data[0][:, 0] == pytest.approx([113.5, 113.5], abs=3)
    assert detected.settings.value.bed == "auto"
    line.data = [(np.array([[100.0, 0], [100, 191]]), "line")]
    detected.detect_button.click()
    finish(detected)
    assert table_of(viewer.layers["grains"]).attrs["bed"] == [100, 0, 100, 191]
    assert viewer.layers["grains"].data[:, 1].max() < 104

    detected.movie.layers.layer = viewer.add_image(sand[0], **CALIBRATED)
    assert detected.settings.value.bed == "auto"
    detected.movie.layers.layer = image
    assert detected.settings.value.bed == (100, 0, 100, 191)

    type_in(detected.fields["bed"], "")
    detected.detect_button.click()
    finish(detected)
    assert detected.settings.value.bed == "auto"
    assert line.data[0][:, 0] == pytest.approx([113.5, 113.5], abs=3)


def test_masks_are_lazy_and_rejects_are_coloured_by_stage(viewer, sand, image, finish):
    widget = DetectWidget(viewer)
    widget.masks.setChecked(True)
    widget.rejected.setChecked(True)
    widget.detect_button.click()
    finish(widget)
    masks, rejected = viewer.layers["grain masks"], viewer.layers["rejected"]
    assert not isinstance(masks.data, np.ndarray)
    np.testing.assert_array_equal(masks.data[33], Detector(sand[0], DetectSettings()).inspect(33).labels)
    assert set(rejected.features["rejected_by"]) == {"dust"}
    assert rejected.border_color[0] * 255 == pytest.approx([0x56, 0xB4, 0xE9, 255])


def test_one_channel_of_a_hyperstack(viewer, sand, finish):
    green = sand[0][..., 1]
    viewer.add_image(np.stack([np.zeros_like(green), green], axis=1))
    widget = DetectWidget(viewer)
    widget.masks.setChecked(True)
    widget.detect_button.click()
    assert finish(widget).startswith("No moving grains")
    widget.movie.positions[1].setValue(1)
    widget.detect_button.click()
    finish(widget)
    grains, masks = viewer.layers.selection.active, viewer.layers["grain masks [1]"]
    pd.testing.assert_frame_equal(table_of(grains), ns.detect(green))
    assert set(grains.data[:, 1]) == {1}
    assert masks.data_to_world((5, 0, 2, 3)) == (5, 1, 2, 3)


@pytest.mark.parametrize("kind", [BackgroundWidget, KernelWidget, DetectWidget])
@pytest.mark.parametrize(("shape", "message"), [((32, 32), "single image"), ((2, 32, 32), "at least")])
def test_what_is_no_movie_gets_a_message(viewer, finish, kind, shape, message):
    viewer.add_image(np.zeros(shape, np.uint8))
    widget = kind(viewer)
    widget.preview_box.setChecked(True)
    assert message in finish(widget)
    assert len(viewer.layers) == 1


def test_a_movie_removed_mid_run_adds_nothing(viewer, image, finish):
    widget = DetectWidget(viewer)
    widget.detect_button.click()
    viewer.layers.remove(image)
    assert "“sand” was removed" in finish(widget)
    assert not viewer.layers


def test_background_layers_follow_the_slider_and_the_threshold(viewer, sand, image, finish, type_in, qtbot):
    widget = BackgroundWidget(viewer)
    viewer.dims.set_current_step(0, 50)
    type_in(widget.fields["threshold"], "6")
    assert finish(widget).startswith("Frame 50")
    view = Detector(sand[0], DetectSettings(threshold=6)).inspect(50)
    np.testing.assert_array_equal(viewer.layers["foreground"].data, view.foreground)
    np.testing.assert_array_equal(viewer.layers["background"].data, view.background)
    assert viewer.layers["foreground"].data_to_world((3, 4)) == image.data_to_world((0, 3, 4))[1:]

    viewer.layers.remove("foreground")
    viewer.dims.set_current_step(0, 51)
    qtbot.waitUntil(lambda: list(viewer.layers) == [image] and not widget.runner.busy)


@pytest.mark.parametrize("kind", [BackgroundWidget, KernelWidget, DetectWidget])
def test_all_layers_can_be_deleted_at_once(viewer, image, finish, kind):
    widget = kind(viewer)
    widget.preview_box.setChecked(True)
    finish(widget)
    viewer.layers.select_all()
    viewer.layers.remove_selected()
    assert "Open a movie" in finish(widget) or not widget.preview_box.isChecked()
    assert not viewer.layers


def test_the_kernel_is_drawn_and_changes_the_mask_and_the_count(viewer, image, finish):
    widget = KernelWidget(viewer)
    before = finish(widget), viewer.layers["mask"].data.sum()
    widget.fields["kernel_shape"].control.value = "square"
    widget.fields["opening"].control.value = 9, 7
    assert finish(widget) != before[0]
    assert viewer.layers["mask"].data.sum() < before[1]
    np.testing.assert_array_equal(widget.picture.kernels["opening"], np.ones((7, 9)))
    assert not widget.picture.grab().isNull()


def test_the_sweep_scores_annotations_and_a_click_applies_a_row(viewer, sand, image, finish):
    truth = sand[1]
    widget = KernelWidget(viewer)
    marks = truth.loc[truth.clear & truth.frame.isin([10, 30]), ["frame", "y", "x"]].to_numpy()
    widget.annotations.chooser.layer = viewer.add_points(marks, **CALIBRATED)
    widget.compare_button.click()
    finish(widget)
    sweep = widget.table.current
    assert len(sweep) == 12
    assert sweep.f1.max() > 0.7
    assert [axes.get_ylabel() for axes in widget.plot.current.axes] == ["Grains a frame", "F1"]

    row = np.flatnonzero((sweep.kernel_shape == "ellipse") & (sweep.closing_height_px == 5))[0]
    widget.table.grid.clicked.emit(widget.table.grid.model().index(row, 0))
    finish(widget)
    assert widget.settings.value == DetectSettings(kernel_shape="ellipse", opening=(5, 5), closing=(5, 5))


def test_settings_are_saved_and_loaded(viewer, choose_file, tmp_path):
    background, detect = BackgroundWidget(viewer), DetectWidget(viewer)
    background.fields["history"].control.value = 99
    choose_file(tmp_path / "settings.json")
    press(detect, "Save…")
    press(detect, "Reset")
    assert background.fields["history"].control.value == DetectSettings().history
    press(background, "Load…")
    assert detect.settings.value == DetectSettings(history=99)


def test_a_bed_moved_before_the_widget_opened_is_used(viewer, image):
    line = show_bed(viewer, Bed.of(110), Placement.of(image), (128, 192))
    line.data = [(np.array([[90.0, 0], [100, 191]]), "line")]
    assert DetectWidget(viewer).settings.value.bed == (90, 0, 100, 191)


def test_grains_are_saved_with_their_settings(detected, expected, finish, choose_file, tmp_path):
    choose_file(tmp_path / "grains.csv")
    detected.save_button.click()
    assert finish(detected) == "Saved grains.csv."
    saved = ns.read_table(tmp_path / "grains.csv")
    pd.testing.assert_frame_equal(saved, expected)
    assert saved.attrs["settings"] == expected.attrs["settings"]


def test_a_stopped_run_says_why_though_another_movie_is_open(viewer, sand, image, finish):
    second = viewer.add_image(sand[0])
    widget = DetectWidget(viewer)
    widget.detect_button.click()
    viewer.layers.remove(second)
    assert finish(widget).startswith("Stopped, because")


def test_an_eroding_bed_follows_the_slider_until_it_is_redrawn(viewer, image):
    widget = DetectWidget(viewer)
    eroding = Bed.from_grid([0, 60], [0, 95.5, 191], [[100, 90, 100], [106, 96, 106]])
    path = show_bed(viewer, eroding, Placement.of(image), (128, 192), recorded=True)
    viewer.dims.set_current_step(0, 30)
    assert path.data[0][:, 0] == pytest.approx([103, 93, 103], abs=0.02)
    assert widget.settings.value.bed == "auto"
    path.add_paths(np.array([[110, 0], [80, 50], [110, 191]]))
    viewer.dims.set_current_step(0, 60)
    assert widget.settings.value.bed == (110, 0, 80, 50, 110, 191)
    assert path.data[-1][:, 0].tolist() == [110, 80, 110]
