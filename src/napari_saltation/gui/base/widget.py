"""The base class of every dock widget."""

from typing import Any, ClassVar, TypeVar

from npe2 import PluginManager
from qtpy.compat import isalive
from qtpy.QtCore import QEvent, QSize, Qt, Signal
from qtpy.QtGui import QIcon, QPixmap
from qtpy.QtWidgets import (
    QDockWidget,
    QFrame,
    QPushButton,
    QScrollArea,
    QSizePolicy,
    QTabBar,
    QVBoxLayout,
    QWidget,
)
from superqt import QCollapsible

from napari_saltation.core.settings import Settings
from napari_saltation.gui.base.dialogs import ask_to_open, ask_to_save
from napari_saltation.gui.base.forms import SettingField
from napari_saltation.gui.base.panels import Panel, note, side_by_side
from napari_saltation.gui.base.runner import Runner
from napari_saltation.gui.base.state import ViewerState
from napari_saltation.gui.layers.heap import heap
from napari_saltation.gui.layers.helpers import HelperLayers
from napari_saltation.gui.results.dock import ResultsDock
from napari_saltation.gui.results.page import Page
from napari_saltation.gui.turns import deferred
from napari_saltation.gui.workarounds import without_proxy
from napari_saltation.io.saved import load_json, save_json

Shown = TypeVar("Shown", bound=Page)

PLUGIN = "napari-saltation"


def open_widget(viewer: Any, name: str, *, behind: QWidget | None = None) -> Any:
    """Dock the widget with this name in napari.yaml as a tab, and return it. It comes to the front, or `behind` one."""
    manifest = PluginManager.instance().get_manifest(PLUGIN)
    # napari's menus and its `add_plugin_dock_widget` title the same widget differently.
    titles = [f"{name} ({plugin})" for plugin in (manifest.display_name, PLUGIN)]
    docked = viewer.window.dock_widgets
    widget = next((docked[title] for title in titles if title in docked), None)
    if widget is None:
        entry = next(entry for entry in manifest.contributions.widgets or () if entry.display_name == name)
        widget = entry.get_callable()(viewer)
        viewer.window.add_dock_widget(widget, name=titles[0], area="right", tabify=True)
    front = (behind or widget).parent()
    front.show()
    front.raise_()
    return widget


def measure_behind(owner: "PluginWidget", name: str) -> None:
    """Have the analysis widget of this name fill the results, without taking the user from the one that they are in."""
    if isinstance(owner.parent(), QDockWidget):
        analysis = open_widget(owner.viewer, name, behind=owner)
        analysis.set_in_front(analysis.isVisible() and not analysis.visibleRegion().isEmpty())
        analysis.measure()


def _blank_icon() -> QIcon:
    """An empty QIcon is false in PySide6, and superqt then takes it for a missing one."""
    pixmap = QPixmap(1, 1)
    pixmap.fill(Qt.GlobalColor.transparent)
    return QIcon(pixmap)


class PluginWidget(QWidget):
    """It shows its `purpose`, the panels `main`, `more` and `last`, the runner, and what comes next."""

    front_changed = Signal(bool)

    purpose: ClassVar[str]
    results_title: ClassVar[str] = "Results"
    """Widgets with the same title share one dock of results, which is `below`."""
    helper_roles: ClassVar[tuple[str, ...]] = ()
    """The layers that leave the viewer while this widget is not in front."""
    mark_roles: ClassVar[tuple[str, ...]] = ()
    """The layers of the user's own marks, which are only hidden then."""
    next_widget: ClassVar[str | None] = None
    """The name, in napari.yaml, of the widget that comes after this one."""
    optional_widgets: ClassVar[tuple[str, ...]] = ()
    """Those that may come after it, for users who want them."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__()
        self.viewer = without_proxy(napari_viewer)
        self.state = ViewerState.of(self.viewer)
        self.runner = Runner()
        self.state.layer_removed.connect(self.runner.layer_removed)
        self.button = self.runner.button
        self.below = ResultsDock.of(self.viewer, self.results_title)
        self._pages: list[Page] = []
        self.in_front = False
        self.set_in_front(True)
        self.runner.said.connect(self._pass_on_message)
        self.fields: dict[str, SettingField] = {}
        self.main, self.more, self.last = Panel(), Panel(), Panel()
        self.fold = QCollapsible(expandedIcon=_blank_icon(), collapsedIcon=_blank_icon())  # its own ignore the theme
        self.fold.toggleButton().setIconSize(QSize(0, 0))
        self.fold.toggleButton().setStyleSheet("text-align: left; background: transparent; padding-left: 0;")
        self.fold.toggleButton().setToolTip("Show or hide the settings that are seldom needed.")
        self.fold.toggled.connect(self._title_fold)
        self._folded: list[SettingField] = []
        self._title_fold()
        self.fold.setDuration(0)
        self.fold.layout().setContentsMargins(0, 0, 0, 0)
        self.fold.content().layout().setContentsMargins(0, 4, 0, 0)
        self.fold.addWidget(self.more)

        page = QWidget()
        column = QVBoxLayout(page)
        column.setContentsMargins(0, 0, 4, 0)
        for part in (note(self.purpose), self.main, self.fold, self.last):
            column.addWidget(part)
        column.addStretch(1)
        self.scroller = QScrollArea(widgetResizable=True, frameShape=QFrame.Shape.NoFrame)
        self.scroller.setWidget(page)

        layout = QVBoxLayout(self)
        layout.setContentsMargins(8, 4, 4, 6)
        layout.addWidget(self.scroller, stretch=1)
        layout.addWidget(self.runner)
        if self.optional_widgets:
            layout.addWidget(side_by_side(*(self._link(name, f"Optional: {name}") for name in self.optional_widgets)))
        if self.next_widget:
            self.next_button = self._link(self.next_widget, f"Next: {self.next_widget}  →")
            layout.addWidget(self.next_button)
        self.setMinimumWidth(340)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)

    def sizeHint(self) -> QSize:
        return QSize(380, 640)

    def showEvent(self, event: Any) -> None:
        self.fold.setVisible(self.more.rows.rowCount() > 0)
        # napari caps a docked widget at its preferred height, which would waste the rest of the dock.
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)
        super().showEvent(event)

    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.ParentChange:
            if isinstance(self.parent(), QDockWidget):
                self.docked(self.parent())
            elif self.parent() is None:
                self.closed()
        super().changeEvent(event)

    def docked(self, dock: QDockWidget) -> None:
        if len(self.viewer.layers):  # Closing the window removes them, which thaws the heap.
            heap.freeze(self.viewer.layers)
        dock.setWindowTitle(dock.windowTitle().partition(" ")[0])  # on its tab, where more would be cut short
        dock.visibilityChanged.connect(self.set_in_front)
        self._spell_out_tabs()

    @deferred
    def _spell_out_tabs(self) -> None:
        """With many widgets open, Qt would cut each tab to a letter or two. They scroll instead."""
        for tabs in self.window().findChildren(QTabBar, options=Qt.FindChildOption.FindDirectChildrenOnly):
            tabs.setElideMode(Qt.TextElideMode.ElideNone)
            tabs.setUsesScrollButtons(True)

    def closed(self) -> None:
        self.runner.cancel()
        self.set_in_front(False)
        while self._pages and isalive(self.below):
            self.below.remove(self._pages.pop())

    def set_in_front(self, in_front: bool) -> None:
        if in_front != self.in_front and isalive(self.below):  # It is not if the whole window is closing.
            self.in_front = in_front
            self.state.part(HelperLayers).set_in_front(self, in_front)
            self.below.set_in_front(self, in_front)
            if in_front:
                self._pass_on_message()  # which takes it back, now that it can be read here
            self.front_changed.emit(in_front)

    def _pass_on_message(self) -> None:
        """A widget that works behind another, to fill the results, speaks through their dock."""
        if self._pages and isalive(self.below):
            self.below.pass_on(self.runner, "" if self.in_front else self.runner.message)

    def add_page(self, page: Shown) -> Shown:
        """Give the results dock a tab, for as long as this widget is open."""
        self._pages.append(page)
        self.below.add(page)
        return page

    def add_settings(self, panel: Panel, kind: type[Settings], *names: str, empty: str = "auto") -> None:
        """Add fields for these settings or, with no names, for all those that have none yet.

        `empty` is the word shown in a field that is left empty, such as "all" or "unknown".
        """
        settings, measured = self.state.settings(kind), self.state.measured(kind)
        for name in names or [name for name in kind.model_fields if name not in self.fields]:
            field = self.fields[name] = SettingField(name, settings, measured, self.runner.showing_errors, empty)
            panel.add(field.control, field.label)
            if panel is self.more:
                self._folded.append(field)
        settings.changed.connect(self._title_fold)
        self._title_fold()

    def add_settings_file(self, panel: Panel, kind: type[Settings]) -> None:
        """Add Save, Load and Reset for a group of settings."""
        settings, kinds = self.state.settings(kind), "Settings (*.json)"

        def save() -> None:
            if path := ask_to_save(self, "settings.json", kinds):
                save_json(settings.value, path)
                self.runner.say(f"Saved {path.name}.")

        def load() -> None:
            if path := ask_to_open(self, kinds):
                settings.value = load_json(kind, path)
                self.runner.say(f"Loaded {path.name}.")

        def reset() -> None:
            settings.value = kind()

        panel.add_row(
            self.button("Save…", save, "Save the settings, to load later or to give to a command."),
            self.button("Load…", load, "Load settings that were saved before."),
            self.button("Reset", reset, "Go back to the default settings."),
            label="Settings",
        )

    def _title_fold(self) -> None:
        """A setting that is out of sight, and left from another movie, must not act unnoticed."""
        changed = [field.title for field in self._folded if field.is_changed]
        which = f" ({changed[0] if len(changed) == 1 else len(changed)} changed)" if changed else ""
        self.fold.setText(f"{'▾' if self.fold.toggleButton().isChecked() else '▸'} More settings{which}")

    def _link(self, name: str, text: str) -> QPushButton:
        button = QPushButton(text, toolTip=f"Open the {name} widget.")
        button.clicked.connect(lambda: open_widget(self.viewer, name))
        return button
