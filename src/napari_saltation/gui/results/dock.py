"""The dock that holds one job's results. It shows while any of that job's widgets is in front."""

from collections.abc import Callable
from typing import Any, TypeVar
from weakref import WeakSet, WeakValueDictionary

from qtpy.QtCore import QSize, Qt, QTimer, Signal
from qtpy.QtWidgets import QDockWidget, QLabel, QSizePolicy, QStackedWidget, QTabWidget, QVBoxLayout, QWidget

from napari_saltation.gui.base.runner import Runner
from napari_saltation.gui.base.state import ViewerState
from napari_saltation.gui.results.page import Page
from napari_saltation.gui.turns import deferred

Tools = TypeVar("Tools", bound=QWidget)

_ORDER = ("Estimates", "Kymograph", "Plots", "Tables", "Tracks")
_RESIZED_MS = 100  # By then, the canvas has given up its room.
_HEIGHT_SHARE = 0.45  # of the window, which leaves the movie about as much


class _ByTitle(WeakValueDictionary[str, "ResultsDock"]):
    """The widgets keep their dock alive. The viewer's state must not, since the dock holds the viewer."""


class ResultsDock(QWidget):
    """A tab for each page that has something to show, then the job's tools, then their messages."""

    front_changed = Signal(bool)

    @classmethod
    def of(cls, viewer: Any, title: str) -> "ResultsDock":
        docks = ViewerState.of(viewer).part(_ByTitle)
        if (dock := docks.get(title)) is None:
            dock = docks[title] = cls(viewer, title)
        return dock

    def __init__(self, viewer: Any, title: str) -> None:
        super().__init__()
        self.viewer, self.state, self.title = viewer, ViewerState.of(viewer), title
        self.runner = Runner()
        self.state.layer_removed.connect(self.runner.layer_removed)
        self.in_front = True
        self._widgets_in_front: WeakSet[QWidget] = WeakSet()
        self._pages: list[Page] = []
        self._tools: Any = None
        self._passed_on = ""
        self._user_chose_a_tab = False
        self._is_due = False
        """There is a reason to show the dock. Without one, a dock that the user has closed stays so."""
        self.tabs = QTabWidget(documentMode=True)
        self.tabs.tabBar().setDrawBase(False)
        self.tabs.tabBar().setExpanding(False)
        self.tabs.setStyleSheet("QTabBar { background: transparent; }")
        self._controls = QStackedWidget()
        self.tabs.setCornerWidget(self._controls)
        self.tabs.currentChanged.connect(self._show_controls)
        self.tabs.tabBarClicked.connect(self._on_tab_clicked)
        self._column = QVBoxLayout(self)
        self._column.setContentsMargins(2, 0, 2, 2)
        self._column.setSpacing(3)
        self.caption = QLabel(wordWrap=True, textFormat=Qt.TextFormat.PlainText)
        self.caption.setStyleSheet("font-weight: bold;")
        self._column.addWidget(self.caption)
        self.set_caption("")
        self._column.addWidget(self.tabs, stretch=1)
        self._column.addWidget(self.runner)
        self._refit = QTimer(self, singleShot=True, interval=_RESIZED_MS)
        self._refit.timeout.connect(self._fit_movie)

    def sizeHint(self) -> QSize:
        return QSize(640, 320)

    def tools(self, make: Callable[["ResultsDock"], Tools]) -> Tools:
        """The job's one row of tools, which the first widget to ask has made."""
        if self._tools is None:
            self._tools = make(self)
            self.add_row(self._tools)
        return self._tools

    def add_row(self, row: QWidget) -> None:
        """Under the pages, and above the messages."""
        self._column.insertWidget(self._column.indexOf(self.runner), row)

    def set_caption(self, text: str) -> None:
        self.caption.setText(text)
        self.caption.setVisible(bool(text))

    def add(self, page: Page) -> None:
        self._pages.append(page)
        self._pages.sort(key=lambda each: (*_ORDER, each.title).index(each.title))
        self.tabs.insertTab(place := self._pages.index(page), page, page.title)
        self.tabs.setTabVisible(place, False)
        self._controls.addWidget(page.controls)
        page.displayed.connect(self._on_displayed)

    def remove(self, page: Page) -> None:
        self.tabs.removeTab(self._pages.index(page))
        self._pages.remove(page)
        self._controls.removeWidget(page.controls)
        page.controls.setParent(page)
        page.setParent(None)  # Or the dock would keep its tables and figures.
        self.refresh()

    def turn_to(self, page: Page) -> None:
        """Put this page in front, even if the dock had been closed."""
        self._is_due = self._user_chose_a_tab = True
        self._arrange()
        self.tabs.setCurrentWidget(page)

    def set_in_front(self, widget: QWidget, in_front: bool) -> None:
        (self._widgets_in_front.add if in_front else self._widgets_in_front.discard)(widget)
        self._is_due |= in_front
        self.refresh()

    def pass_on(self, runner: Runner, message: str) -> None:
        """Say what another runner has said. No message only takes back the one that was passed on."""
        if message or self.runner.message == self._passed_on:
            self.runner.say(message, failed=runner.failed)
        self._passed_on = message

    @deferred
    def refresh(self) -> None:
        """Not at once: as one widget gives way to another of the same job, there is a moment with neither in front."""
        self._arrange()

    def _on_displayed(self, filled: bool) -> None:
        self._is_due |= filled
        self.refresh()

    def _fit_movie(self) -> None:
        if (movie := self.state.chosen_layer) is not None:
            self.viewer.fit_to_view(layers=[movie], margin=0.01)

    def _on_tab_clicked(self) -> None:
        self._user_chose_a_tab = True

    def _show_controls(self) -> None:
        if (page := self.tabs.currentWidget()) in self._pages and self._controls.indexOf(page.controls) >= 0:
            self._controls.setCurrentWidget(page.controls)

    def _arrange(self) -> None:
        filled = [page for page in self._pages if page.current is not None]
        for place, page in enumerate(self._pages):
            self.tabs.setTabVisible(place, page in filled)
        if filled and not (self._user_chose_a_tab and self.tabs.currentWidget() in filled):
            self.tabs.setCurrentWidget(filled[0])
        self._show_controls()
        grows = bool(filled) and self.tabs.isHidden()
        self.tabs.setVisible(bool(filled))
        if self.in_front != bool(self._widgets_in_front):
            self.in_front = not self.in_front
            self.front_changed.emit(self.in_front)
        if hasattr(self.viewer, "window"):
            has_tools = self._tools is not None and self._tools.isEnabled()
            if not (self.in_front and (filled or has_tools)):
                self._hide()
            elif self._is_due:
                self._show(grow=grows)

    def _hide(self) -> None:
        if isinstance(dock := self.parent(), QDockWidget) and not dock.isHidden():
            dock.hide()
            self._is_due = True

    def _show(self, *, grow: bool) -> None:
        for other in self.state.part(_ByTitle).values():
            if not other._widgets_in_front:  # Side by side, even for a moment, two would widen the window.
                other._hide()
        dock, self._is_due = self.parent(), False
        if not isinstance(dock, QDockWidget):
            dock, grow = self.viewer.window.add_dock_widget(self, name=self.title, area="bottom"), True
            self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)
            # The docks at the sides need the window's whole height on a laptop.
            dock.parent().setCorner(Qt.Corner.BottomLeftCorner, Qt.DockWidgetArea.LeftDockWidgetArea)
            dock.parent().setCorner(Qt.Corner.BottomRightCorner, Qt.DockWidgetArea.RightDockWidgetArea)
        dock.show()
        if grow:
            height = 1 if self.tabs.isHidden() else round(_HEIGHT_SHARE * dock.parent().height())
            dock.parent().resizeDocks([dock], [height], Qt.Orientation.Vertical)
            self._refit.start()
