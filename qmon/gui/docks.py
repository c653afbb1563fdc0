"""Panels that dock, float and close, and the layout that is remembered."""

from PySide6.QtCore import QByteArray, QChildEvent, QEvent, QSettings, QSize, Qt, Signal
from PySide6.QtGui import QCloseEvent, QMouseEvent, QResizeEvent, QShowEvent
from PySide6.QtWidgets import QDockWidget, QFrame, QMainWindow, QMenu, QScrollArea, QStyle, QTabBar, QTabWidget, QWidget

from qmon.gui.parts.widgets import holding, row
from qmon.gui.saved_layouts import collapsed_panels, is_default_of_version_2, names_panel, splitter_sizes

LAYOUT_VERSION = 3
_STATE_VERSION = 2  # Qt restores only a state with this number, and the panels' names have not changed since
DATA = "data"
BAND = "band"  # above the data, for a radio
_TITLES = {"tuning": "Controls", "tables": "Calibration", BAND: "Whole band"}
# The groups of tabs in the default layout. The first tab of each is in front.
_SETTINGS = ("tuning", "tables", "experiments")
_TIMELINE = ("timeline",)
_BELOW_TIMELINE = ("trends", "events", "waits", "top")
_BELOW_DATA = ("advice",)  # it comes and goes, and must not move a slider or a plot that is being watched
_CLOSED_AT_FIRST = {"experiments"}
_MOST_DATA_PANELS = 66  # a result for each stage of a workload, the input and its FFT
_SIDEBAR_CHARACTERS = 47
_SIDEBAR_SHARE = 0.2  # of a wide window
_DATA_SHARE = 0.43  # of the width beside the sidebar
_ADVICE_SHARE = 0.25  # of the same, where there are no plots
_BAND_SHARE = 0.56  # of the height
_TIMELINE_SHARE = 0.58  # of the height
_MOST_CONTROLS_SHARE = 0.68  # of the same, which the timeline and the controls take before those have to scroll

_ACROSS, _DOWN = Qt.Orientation.Horizontal, Qt.Orientation.Vertical


class Scrolling(QScrollArea):
    """A vertical scroll area that is always wide enough for both its content and its scrollbar."""

    def __init__(self, content: QWidget) -> None:
        super().__init__(widgetResizable=True)
        self._content = content
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setWidget(content)

    def minimumSizeHint(self) -> QSize:
        width = self._content.minimumSizeHint().width() + self.verticalScrollBar().sizeHint().width()
        return QSize(width, super().minimumSizeHint().height())

    @property
    def content_height_px(self) -> int:
        return max(self._content.heightForWidth(self._content.width()), self._content.minimumSizeHint().height())


class Dock(QDockWidget):
    shown = Signal()  # emitted when the panel appears or disappears

    def __init__(self, name: str) -> None:
        super().__init__(_TITLES.get(name, name.capitalize()))
        self.setObjectName(name)
        self.is_wanted = True  # the operator has not closed it
        self.is_available = True  # the watched run has content for this panel
        self._is_in_front = True
        self._is_locked = False
        self._no_title_bar = holding(row())
        self.visibilityChanged.connect(self._note_visibility)
        self.topLevelChanged.connect(self._update_title_bar, Qt.ConnectionType.QueuedConnection)

    def set_locked(self, locked: bool) -> None:
        self._is_locked = locked
        self._update_title_bar()

    def _update_title_bar(self) -> None:
        """A locked panel is named by its tab. A floating one always needs a title bar to be moved by."""
        if (hides := self._is_locked and not self.isFloating()) != (self.titleBarWidget() is not None):
            self.setTitleBarWidget(self._no_title_bar if hides else None)  # type: ignore[arg-type]

    @property
    def is_on_screen(self) -> bool:
        """Qt counts a tab that lies behind another as visible."""
        return self._is_in_front and self.isVisible() and not self.window().isMinimized()

    def _note_visibility(self, visible: bool) -> None:
        self._is_in_front = visible
        self.shown.emit()

    def set_wanted(self, wanted: bool) -> None:
        self.is_wanted = wanted
        self.setVisible(wanted and self.is_available)

    def bring_forward(self) -> None:
        self.set_wanted(True)
        self.raise_()

    def closeEvent(self, event: QCloseEvent) -> None:
        self.is_wanted = False
        super().closeEvent(event)


class DockArea(QMainWindow):
    """Holds the panels. There is no central widget, so every panel can be moved."""

    def __init__(self) -> None:
        super().__init__()
        self.setWindowFlags(Qt.WindowType.Widget)
        self.setDockOptions(self.DockOption.AllowNestedDocks | self.DockOption.AllowTabbedDocks)
        self.setTabPosition(Qt.DockWidgetArea.AllDockWidgetAreas, QTabWidget.TabPosition.North)
        self.setDocumentMode(True)
        self.docks: dict[str, Dock] = {}
        self._closed: set[str] = set()  # from the saved layout, including panels that this run lacks
        self._unplaced: set[Dock] = set()  # newer than the saved layout
        self._old_sizes: dict[str, list[int]] = {}
        self._is_arranged = self._needs_sizes = False
        self._has_default_sizes = True  # until the operator drags a separator or unlocks the panels
        self.is_locked = True
        self._tab_style = ""

    def set_locked(self, locked: bool) -> None:
        """Unlocked panels have title bars, by which they are moved, floated and closed."""
        self.is_locked = locked
        self._has_default_sizes &= locked
        for dock in self.docks.values():
            dock.set_locked(locked)

    def set_tab_style(self, style_sheet: str) -> None:
        """Only the tab bars get the style sheet. Set on the whole area, it would override the panels' palettes."""
        self._tab_style = style_sheet
        for bar in self.findChildren(QTabBar, options=Qt.FindChildOption.FindDirectChildrenOnly):
            self._style_tabs(bar)

    def _style_tabs(self, bar: QTabBar) -> None:
        bar.setDrawBase(False)
        bar.setExpanding(False)
        if bar.styleSheet() != self._tab_style:
            bar.setStyleSheet(self._tab_style)

    def childEvent(self, event: QChildEvent) -> None:
        """Qt creates a tab bar whenever panels are stacked."""
        if event.polished() and isinstance(bar := event.child(), QTabBar):
            self._style_tabs(bar)
        super().childEvent(event)

    def add_panel(self, name: str, widget: QWidget | None = None) -> Dock:
        """A panel that is added after `reset` becomes another data tab, unless the saved layout places it."""
        dock = self.docks[name] = Dock(name)
        if widget is not None:
            dock.setWidget(widget)
        if name == _SETTINGS[0] and isinstance(widget, Scrolling):
            widget.verticalScrollBar().rangeChanged.connect(
                self._keep_default_sizes, Qt.ConnectionType.QueuedConnection
            )
        dock.setParent(self)
        dock.set_locked(self.is_locked)
        if self._is_arranged:
            if not self.restoreDockWidget(dock):
                self._add_tab(dock)
            dock.set_wanted(name not in self._closed)
        return dock

    def _tabify(self, first: QDockWidget, second: QDockWidget) -> None:
        """If Qt lays the panels out while it makes a tab bar, it makes a second one and leaves it on the screen."""
        if layout := self.layout():
            layout.setEnabled(False)
            self.tabifyDockWidget(first, second)
            layout.setEnabled(True)
            layout.invalidate()

    def _add_tab(self, dock: Dock) -> None:
        data = [one for name, one in self.docks.items() if name.startswith(DATA) and one is not dock]
        docked = [one for one in data if not one.isFloating()]
        front = next((one for one in docked if one.is_on_screen), docked[0] if docked else None)
        self.addDockWidget(Qt.DockWidgetArea.RightDockWidgetArea, dock)
        if front:
            self._tabify(front, dock)
            dock.show()
            front.raise_()

    def set_available(self, name: str, available: bool) -> None:
        if (dock := self.docks[name]).is_available != available:
            dock.is_available = available
            front = [one for one in self.docks.values() if one.is_on_screen and one is not dock]
            if available and dock in self._unplaced:
                self._place_new(dock)
            dock.set_wanted(dock.is_wanted)
            for one in front:
                one.raise_()
            self._keep_default_sizes()

    def _groups(self) -> list[list[Dock]]:
        data = tuple(name for name in self.docks if name.startswith(DATA))
        groups = (_SETTINGS, _TIMELINE, data, _BELOW_TIMELINE, _BELOW_DATA, (BAND,))
        return [[self.docks[name] for name in group if name in self.docks] for group in groups]

    def reset(self) -> None:
        """Restore the default layout, and reopen the panels that it shows."""
        groups = self._groups()
        for dock in self.docks.values():
            dock.setFloating(False)
            self.removeDockWidget(dock)
        settings, timeline, data, below, advice, band = (group[0] for group in groups)
        self.addDockWidget(Qt.DockWidgetArea.LeftDockWidgetArea, settings)
        for first, second, direction in (
            (settings, band, _ACROSS),
            (band, data, _DOWN),
            (settings, below, _DOWN),
            (settings, timeline, _ACROSS),
            (data, advice, _DOWN),
        ):
            self.splitDockWidget(first, second, direction)
        for first, *others in groups:
            for other in others:
                self._tabify(first, other)
        if self._is_arranged:
            self._move_unused_places(data)
        for name, dock in self.docks.items():
            dock.set_wanted(name not in _CLOSED_AT_FIRST)
        for first, *_ in groups:
            first.raise_()
        self._closed = set()
        self._old_sizes = {}
        self._unplaced = set()
        self._is_arranged = self._needs_sizes = True
        self._has_default_sizes = self.is_locked
        if self.isVisible():
            self._apply_sizes()

    def _move_unused_places(self, data: Dock) -> None:
        """Reset the saved positions of data panels that only an earlier run had, or Qt would place them at random."""
        for name in {f"{DATA} {number}" for number in range(2, _MOST_DATA_PANELS + 1)} - self.docks.keys():
            stand_in = QDockWidget(self)
            stand_in.setObjectName(name)
            if self.restoreDockWidget(stand_in):
                stand_in.setFloating(False)
                self._tabify(data, stand_in)
                self.removeDockWidget(stand_in)
            stand_in.setParent(None)

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        if self._needs_sizes or self._has_default_sizes:
            self._apply_sizes()

    def event(self, event: QEvent) -> bool:
        is_press = isinstance(event, QMouseEvent) and event.type() == QEvent.Type.MouseButtonPress
        if is_press and self.testAttribute(Qt.WidgetAttribute.WA_SetCursor):  # as it is only over a separator
            self._has_default_sizes = False
        return super().event(event)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._keep_default_sizes()

    def _keep_default_sizes(self) -> None:
        """Qt would stretch the sidebar with the window, and forget its width whenever it is hidden."""
        if self._has_default_sizes and self._is_arranged and self.isVisible():
            self._apply_sizes()

    def _apply_sizes(self) -> None:
        self._needs_sizes = False
        settings, timeline, data, below, advice, band = map(_in_front, self._groups())
        old = self._old_sizes
        usual_px = self.fontMetrics().horizontalAdvance("x" * _SIDEBAR_CHARACTERS)
        sidebar = old.get("page", [0])[0] or max(usual_px, round(_SIDEBAR_SHARE * self.width()))
        rest = self.width() - sidebar * settings.is_available
        share = _DATA_SHARE if data.is_available else _ADVICE_SHARE
        plots = round(rest * max(share, 1 - _first_share(old.get("top"), 1)))
        gap_px = self.style().pixelMetric(QStyle.PixelMetric.PM_DockWidgetSeparatorExtent)
        plots = min(plots, rest - timeline.minimumSizeHint().width() * timeline.is_wanted - 2 * gap_px)
        left = self.width() - plots - gap_px
        self.resizeDocks([settings, timeline], [sidebar, left - sidebar - gap_px], _ACROSS)
        self.resizeDocks([below, band, data, advice], [left, plots, plots, plots], _ACROSS)
        top = round(self.height() * _first_share(old.get("rows"), _TIMELINE_SHARE))
        if isinstance(controls := self.docks[_SETTINGS[0]].widget(), Scrolling):
            needed_px = settings.y() + controls.content_height_px + gap_px
            top = max(top, min(needed_px, round(_MOST_CONTROLS_SHARE * self.height())))
        self.resizeDocks([timeline, below], [top, self.height() - top], _DOWN)
        band_px = round(_BAND_SHARE * self.height()) * band.is_available
        advice_px = 1  # it asks for the height that it needs
        self.resizeDocks([band, data, advice], [max(1, band_px), self.height() - band_px, advice_px], _DOWN)

    def hide_floating(self) -> None:
        for dock in self.docks.values():
            if dock.isFloating():
                dock.hide()

    def fill_menu(self, menu: QMenu) -> None:
        menu.clear()
        for dock in self.docks.values():
            if dock.is_available:
                action = menu.addAction(dock.windowTitle())
                action.setCheckable(True)
                action.setChecked(dock.is_wanted)
                action.triggered.connect(lambda on, dock=dock: dock.bring_forward() if on else dock.set_wanted(False))
        menu.addSeparator()
        lock = menu.addAction("Loc&k the panels")
        lock.setCheckable(True)
        lock.setChecked(self.is_locked)
        lock.triggered.connect(self.set_locked)
        menu.addAction("&Reset the panels", self.reset)

    def createPopupMenu(self) -> QMenu:
        self.fill_menu(menu := QMenu(self))
        return menu

    def remember(self, memory: QSettings) -> None:
        closed = (self._closed - self.docks.keys()) | {name for name, one in self.docks.items() if not one.is_wanted}
        if not self._needs_sizes:  # otherwise the window was never shown
            memory.setValue("version", LAYOUT_VERSION)
            memory.setValue("panels", self.saveState(_STATE_VERSION))
        memory.setValue("closed", ",".join(sorted(closed)))
        memory.setValue("locked", self.is_locked)
        memory.setValue("default_sizes", self._has_default_sizes)

    def recall(self, memory: QSettings) -> None:
        """An operator who never moved a panel gets today's default layout, and keeps the closed panels closed."""
        state = memory.value("panels")
        is_old = int(str(memory.value("version", 1))) < LAYOUT_VERSION
        self._closed = set(str(memory.value("closed", "")).split(","))
        if not isinstance(state, QByteArray):
            self._old_sizes = splitter_sizes(memory)
            self._closed |= collapsed_panels(self._old_sizes) | _CLOSED_AT_FIRST
            self._has_default_sizes = not self._old_sizes
        elif not (is_old and is_default_of_version_2(state)) and self.restoreState(state, _STATE_VERSION):
            self._needs_sizes = False
            self._unplaced = {dock for name, dock in self.docks.items() if not names_panel(state, name)}
            for dock in [one for one in self._unplaced if one.is_available]:
                self._place_new(dock)
            self._has_default_sizes = memory.value("default_sizes") in (True, "true")
        else:
            self._closed |= _CLOSED_AT_FIRST
        self.set_locked(memory.value("locked") not in (False, "false"))
        for name, dock in self.docks.items():
            dock.set_wanted(name not in self._closed)

    def _place_new(self, dock: Dock) -> None:
        """For a panel that the saved layout does not know. It joins its group, or else gets a column of its own."""
        group = next((group for group in self._groups() if dock in group), [])
        others = [one for one in group if one is not dock and one not in self._unplaced and not one.isFloating()]
        self._unplaced.remove(dock)
        self.removeDockWidget(dock)
        self.addDockWidget(Qt.DockWidgetArea.RightDockWidgetArea, dock)
        if others:
            self._tabify(others[0], dock)


def _in_front(group: list[Dock]) -> Dock:
    return next((dock for dock in group if dock.is_on_screen), group[0])


def _first_share(sizes: list[int] | None, otherwise: float) -> float:
    return sizes[0] / sum(sizes) if sizes and all(sizes) else otherwise
