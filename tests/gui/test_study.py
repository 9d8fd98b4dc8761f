import tifffile

import napari_saltation as ns
from napari_saltation.gui.layers.tables import edit_table, table_of
from napari_saltation.gui.widgets.study import StudyWidget
from napari_saltation.samples.axon import Axon, simulate


def test_a_sheet_is_built_run_and_corrected(viewer, qtbot, finish, choose_file, tmp_path, monkeypatch):
    movies = [str(tmp_path / f"{seed}.tif") for seed in (1, 2)]
    for seed, path in enumerate(movies, 1):
        tifffile.imwrite(path, simulate(Axon(frames=30, axons=2, shape=(120, 260)), seed)[0])
    monkeypatch.setattr("qtpy.QtWidgets.QFileDialog.getOpenFileNames", lambda *_: (movies, ""))
    qtbot.addWidget(widget := StudyWidget(viewer))
    widget.subject.setCurrentText("filaments")
    widget.add_button.click()
    widget.column_button.click()
    widget.heading.setCurrentText("fps")
    widget.column_button.click()
    choose_file(tmp_path / "axons.csv")
    widget.run_button.click()
    assert "Row 2" in finish(widget)

    for row, texts in enumerate([("control", "0.16", "1"), ("treated", "0.16", "1")]):
        for column, text in enumerate(texts, 1):
            widget.sheet.item(row, column).setText(text)
    widget.run_button.click()
    assert "2 movies in 2 conditions" in finish(widget)
    assert widget.plots.menu.itemText(0).startswith("Run speed, ")
    assert len(widget.plots.current.axes) == 3
    assert widget.tables.grid.model().table.condition[:2].tolist() == ["control", "treated"]
    assert widget.sheet.cells.movie.tolist() == ["1.tif", "2.tif"]

    widget.sheet.setCurrentCell(1, 0)
    widget.check_button.click()
    finish(widget)
    widget.keep_button.click()
    assert "No tracks have been corrected" in finish(widget)
    layer = viewer.layers["filaments"]
    edit_table(viewer, layer, ns.delete_tracks(table_of(layer), 0), "filaments")
    widget.check_button.click()  # The same movie again must not hide the edits.
    finish(widget)
    assert widget.state.chosen_layer is viewer.layers[-2]
    widget.keep_button.click()
    finish(widget)
    widget.run_button.click()
    widget.sheet.item(0, 1).setText("untreated")
    assert "changed during the run" in finish(widget)
    assert not widget.tables.isEnabled()
    filaments = ns.read_table(tmp_path / "axons results/filaments.csv")
    assert filaments.groupby("movie").track_id.min().to_dict() == {"1.tif": 0, "2.tif": 1}
