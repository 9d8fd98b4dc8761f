"""The Study widget: build a sheet of movies, run it, and open any row to check or correct it."""

import os
from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from napari.layers import Layer
from qtpy.QtCore import QUrl
from qtpy.QtGui import QDesktopServices
from qtpy.QtWidgets import QComboBox, QDockWidget, QTableWidget, QTableWidgetItem

from napari_saltation.core.errors import InputError
from napari_saltation.core.progress import Progress
from napari_saltation.gui.base.dialogs import ask_to_open, ask_to_open_several, ask_to_save
from napari_saltation.gui.base.runner import Steps
from napari_saltation.gui.base.state import MovieChoice
from napari_saltation.gui.base.widget import PluginWidget, open_widget
from napari_saltation.gui.layers.placement import Placement
from napari_saltation.gui.layers.roles import find
from napari_saltation.gui.layers.tables import is_edited, table_of
from napari_saltation.gui.reader import movie_data
from napari_saltation.gui.results.plots import PlotView
from napari_saltation.gui.results.tables import TableView
from napari_saltation.gui.widgets.filaments.track_editor import TRACKS, show_filaments
from napari_saltation.gui.widgets.grains.track_layers import TRAJECTORIES, show_trajectories
from napari_saltation.io.movies.formats import SUFFIXES
from napari_saltation.study.sheet import REQUIRED, keywords, read_cells, read_sheet, write_cells
from napari_saltation.study.subjects import SUBJECTS, Subject

if TYPE_CHECKING:
    from napari_saltation.study.comparison import Study

_SHEETS = "Sheet (*.csv)"
_PANELS_IN_A_ROW = 3
_CHECKED_WITH = {"sand": (show_trajectories, "Saltation analysis"), "filaments": (show_filaments, "Transport analysis")}


class SheetEditor(QTableWidget):
    """The sheet's cells, as text."""

    def __init__(self) -> None:
        super().__init__(toolTip="A row for each movie. Double-click a cell to type in it.")
        self.setMinimumHeight(280)
        self.horizontalHeader().setStretchLastSection(True)
        self.verticalHeader().setDefaultSectionSize(22)
        self.cells = pd.DataFrame(columns=REQUIRED)

    @property
    def cells(self) -> pd.DataFrame:
        columns = range(self.columnCount())
        rows = [[self.item(row, column).text().strip() for column in columns] for row in range(self.rowCount())]
        return pd.DataFrame(rows, columns=[self.horizontalHeaderItem(column).text() for column in columns], dtype=str)

    @cells.setter
    def cells(self, cells: pd.DataFrame) -> None:
        self.setRowCount(len(cells))
        self.setColumnCount(cells.shape[1])
        self.setHorizontalHeaderLabels(list(cells.columns))
        # Messages count rows as a spreadsheet does, with the headings as the first.
        self.setVerticalHeaderLabels([str(row + 2) for row in range(len(cells))])
        for row, texts in enumerate(cells.fillna("").to_numpy()):
            for column, text in enumerate(texts):
                self.setItem(row, column, QTableWidgetItem(text))
        self.resizeColumnsToContents()

    @property
    def movie_heading(self) -> str:
        return next(
            heading for heading in self.cells if heading.strip().casefold().startswith("movie") and "_" not in heading
        )


class StudyWidget(PluginWidget):
    purpose = "List your movies with their conditions, and measure and compare them all."
    results_title = "Study results"

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.path: Path | None = None
        self._saved: pd.DataFrame | None = None
        self._files: dict[Hashable, tuple[Placement, Path]] = {}
        self.subject = self.main.add(QComboBox(toolTip="What the movies show."), "Subject")
        self.subject.addItems(list(SUBJECTS))
        self.add_button = self.button("Add movies…", self._add_movies, "Add a row for each file that you choose.")
        self.open_button = self.button("Open sheet…", self._open_sheet, "Open a sheet that was saved as CSV.")
        self.save_button = self.button("Save sheet…", self._save_sheet, "Save the sheet as CSV.")
        self.main.add_row(self.add_button, self.open_button, self.save_button)
        self.sheet = self.main.add(SheetEditor())
        self.heading = QComboBox(editable=True, toolTip="A setting, or a name of your own such as wind speed.")
        self.column_button = self.button("Add column", self._add_column, "Add a column with this heading.")
        self.remove_button = self.button("Remove row", self._remove_row, "Take the chosen movie out of the study.")
        self.main.add_row(self.heading, self.column_button, self.remove_button).layout().setStretch(0, 1)
        self.run_button = self.button("Run", self._run, "Track what is new or changed, and compare.", main=True)
        self.report_button = self.button("Open report", self._open_report, "Show the report in your browser.")
        self.main.add_row(self.run_button, self.report_button)
        self.check_button = self.button("Open this movie", self._open_row, "Show the chosen row's movie and tracks.")
        self.keep_button = self.button("Save corrections", self._save_corrections, "Keep your edits in the study.")
        self.main.add_row(self.check_button, self.keep_button)
        self.tables, self.plots = (
            self.add_page(TableView(self.runner, "Estimates", _in_words)),
            self.add_page(PlotView(self.runner)),
        )
        self.subject.currentTextChanged.connect(self._on_subject)
        self.sheet.cellChanged.connect(self._outdated)
        self._on_subject()

    @property
    def _subject(self) -> Subject:
        return SUBJECTS[self.subject.currentText()]

    @property
    def _folder(self) -> Path:
        if self.path is None:
            raise InputError("Save the sheet and press Run first.")
        return self.path.with_name(f"{self.path.stem} results")

    def _on_subject(self) -> None:
        self.heading.clear()
        self.heading.addItems([name for name in keywords(self._subject) if name not in REQUIRED])
        self.heading.setCurrentText("pixel_size (µm)")
        self._outdated()

    def _outdated(self) -> None:
        self.tables.grey_out()
        self.plots.grey_out()

    def _add_movies(self) -> None:
        paths = ask_to_open_several(self, f"Movies ({' '.join(f'*{suffix}' for suffix in SUFFIXES)})")
        added = pd.DataFrame({self.sheet.movie_heading: [_from(self.path, path) for path in paths]}, dtype=str)
        self.sheet.cells = pd.concat([self.sheet.cells, added], ignore_index=True)

    def _add_column(self) -> None:
        if not (heading := self.heading.currentText().strip()) or heading in self.sheet.cells:
            raise InputError("Choose or type a heading that the sheet does not have yet.")
        self.sheet.cells = self.sheet.cells.assign(**{heading: ""})

    def _chosen_row(self) -> int:
        if self.sheet.currentRow() < 0:
            raise InputError("Click a row of the sheet first.")
        return self.sheet.currentRow()

    def _remove_row(self) -> None:
        self.sheet.cells = self.sheet.cells.drop(index=self._chosen_row())
        self._outdated()

    def _open_sheet(self) -> None:
        if path := ask_to_open(self, _SHEETS):
            self.show_sheet(path)

    def show_sheet(self, path: Path) -> None:
        self.sheet.cells = read_cells(path)
        self.path, self._saved = path.absolute(), self.sheet.cells

    def _save_sheet(self) -> bool:
        if not (path := ask_to_save(self, str(self.path or "study.csv"), _SHEETS)):
            return False
        cells = self.sheet.cells
        for heading in cells:  # Paths start from the sheet's folder, which may now be another.
            if heading == self.sheet.movie_heading or heading.casefold() in ("seeds", "model", "settings"):
                folder = self.path.parent if self.path else path.parent
                cells[heading] = [text and _from(path, folder / text.replace("\\", "/")) for text in cells[heading]]
        write_cells(cells, path)
        self.show_sheet(path)
        return True

    def _saved_sheet(self) -> Path:
        """The file holds the study. Replacing it is left to the dialog, since it may have been typed elsewhere."""
        if not self.sheet.rowCount():
            raise InputError("Add some movies first, or open a sheet.")
        if self.path and self.sheet.cells.equals(self._saved):
            if not read_cells(self.path).reset_index(drop=True).equals(self._saved):
                self.show_sheet(self.path)
        elif not self._save_sheet():
            raise InputError("The sheet must be saved first.")
        assert self.path is not None
        return self.path

    def _run(self) -> None:
        sheet, subject = self._saved_sheet(), self._subject
        folder, cells = self._folder, self.sheet.cells

        def work(progress: Progress) -> "tuple[Study, dict[str, Any]]":
            from napari_saltation.study.running import run_study

            study = run_study(subject, sheet, folder, progress=progress)
            return study, _figures_for_the_dock(study)

        def done(outcome: "tuple[Study, dict[str, Any]]") -> str:
            study, figures = outcome
            tables = {name: study.tables()[name] for name in ("conditions", "differences", "movies")}
            self.tables.display({name.capitalize(): table for name, table in tables.items()})
            self.plots.display(figures)
            if subject is not self._subject or not cells.equals(self.sheet.cells):
                self._outdated()
                return "The sheet was changed during the run. Press Run again."
            errors = [f"{movie.name}: {movie.error}" for movie in study.results if movie.error]
            return " ".join([study.summary(), *errors[:2], f"The results are in “{folder.name}”, beside the sheet."])

        self.runner.run(work, done)

    def _open_report(self) -> None:
        from napari_saltation.study.running import REPORT

        if not (report := self._folder / REPORT).exists():
            raise InputError("There is no report yet. Press Run first.")
        QDesktopServices.openUrl(QUrl.fromLocalFile(str(report)))

    def _open_row(self) -> None:
        number, subject = self._chosen_row(), self._subject
        sheet, folder = self._saved_sheet(), self._folder

        def work(_: Progress) -> tuple[Any, ...]:
            from napari_saltation.io.tables.storage import read_table
            from napari_saltation.study.running import tracks_path

            row = read_sheet(sheet, subject)[number]
            path = tracks_path(folder, row, subject)
            return Layer.create(*movie_data(row.open(), row.name)), path, read_table(path) if path.exists() else None

        def done(outcome: tuple[Any, ...]) -> Steps:
            image, path, tracks = outcome
            for layer in self.viewer.layers:
                layer.visible = False
            placement = Placement.of(self.viewer.add_layer(image))
            self.state.movie.value = MovieChoice(placement.source, placement.index)
            if tracks is None:
                return "This movie has no tracks yet. Press Run to make them."
            show, editor = _CHECKED_WITH[subject.name]
            yield
            show(self.viewer, tracks, placement)
            self._files[placement.key] = placement, path
            self.viewer.reset_view()
            if isinstance(self.parent(), QDockWidget):
                yield
                advice = "Correct the tracks with the tools under the movie. Then press Save corrections, in Study."
                open_widget(self.viewer, editor).runner.say(advice)
            return "Press Save corrections to keep your edits."

        self.runner.run(work, done)

    def _save_corrections(self) -> None:
        """Only layers that were edited are saved, since a file that was saved by hand is never tracked again."""
        layers = [
            (path, find(self.viewer, TRAJECTORIES, placement) or find(self.viewer, TRACKS, placement))
            for placement, path in self._files.values()
        ]
        edited = {path: table_of(layer) for path, layer in layers if layer is not None and is_edited(layer)}
        if not edited:
            raise InputError("No tracks have been corrected. Open a row's movie, and edit its tracks first.")

        def work(_: Progress) -> None:
            from napari_saltation.io.tables.storage import write_table

            for path, tracks in edited.items():
                write_table(tracks, path)

        self._outdated()
        self.runner.run(work, lambda _: f"Saved {', '.join(path.name for path in edited)}. Press Run to use them.")


def _figures_for_the_dock(study: "Study") -> dict[str, Any]:
    """The estimates come a row at a time, which needs no scrolling and is quick to draw."""
    from napari_saltation.core.estimates import quantity_named
    from napari_saltation.study import plots

    quantities, figures = study.movies.dropna(subset="value")["quantity"].unique(), {}
    for first in range(0, len(quantities), _PANELS_IN_A_ROW):
        row = quantities[first : first + _PANELS_IN_A_ROW]
        name = ", ".join(quantity_named(quantity).label for quantity in row)
        figures[name] = plots.plot_estimates(replace(study, movies=study.movies[study.movies["quantity"].isin(row)]))
    figures["Distributions"] = plots.plot_distributions(study)
    return figures | ({"Profiles": plots.plot_profiles(study)} if study.subject.profiles else {})


def _in_words(estimates: pd.DataFrame) -> pd.DataFrame:
    """Each estimate in everyday units, after what it is an estimate for."""
    from napari_saltation.core.estimates import readable

    known = estimates.dropna(subset="value")
    if "movie" not in known:  # The conditions are to be compared, so they lie together under each quantity.
        known = known.iloc[pd.factorize(known["quantity"])[0].argsort(kind="stable")]
    known = known.reset_index(drop=True)
    about = known.filter(["movie", "condition", "reference"]).rename(columns={"reference": "minus"})
    return pd.concat([about, readable(known), known.filter(["p_value"])], axis=1)


def _from(sheet: Path | None, path: Path) -> str:
    """A path as the sheet holds it. One below the sheet's folder is relative, so that the two can move together."""
    whole = Path(os.path.normpath(path.absolute()))
    return (whole.relative_to(sheet.parent) if sheet and whole.is_relative_to(sheet.parent) else whole).as_posix()
