"""The menus, which also define every keyboard shortcut."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import QObject, Qt, Signal
from PySide6.QtGui import QAction, QKeySequence
from PySide6.QtWidgets import QMainWindow, QMenu, QMessageBox

from qmon import __version__
from qmon.gui.controller import Controller
from qmon.gui.file_actions import FileActions
from qmon.gui.monitor import Monitor
from qmon.gui.toolbar import PAGES, Toolbar

_GLOSSARY = f"""qmon {__version__}

An instrument writes each record into the next buffer of a ring. The buffer's chain of stages (upload, kernels, \
download) then runs in a queue on the device. The buffer is free again once the host has collected its result.

Overrun: a record began while its buffer was still in use, so data was lost.
Deadline: the time from a record's completion until its buffer is needed again.
Headroom: the share of the deadline left unused.
Latency: the time from a record's completion until its result is collected.

On the timeline, scroll to zoom and drag to pan. Click a command to trace its record, or double-click to zoom in. \
On a data plot, scroll to zoom, drag to pan, and double-click to show everything. \
Drag on an image to draw a region, click a radio's band to tune, and click the trends to see that moment. \
Hover over any bar or control for an explanation."""


class Menus(QObject):
    """Fills a window's menu bar. What only the window can do is requested by a signal."""

    options_wanted = Signal(str)  # the group to show first
    note_wanted = Signal()
    other_theme_wanted = Signal()

    def __init__(
        self, window: QMainWindow, controller: Controller, files: FileActions, toolbar: Toolbar, monitor: Monitor
    ) -> None:
        super().__init__(window)
        self._window = window
        self._add_file_menu(files)
        self._add_run_menu(controller, toolbar, monitor)
        self._add_view_menu(toolbar, monitor)
        menu = window.menuBar().addMenu("&Help")
        self._add(menu, "&Terms and mouse controls", "F1", lambda: QMessageBox.about(window, "qmon", _GLOSSARY))
        self._add(menu, "Save the diagnostic &log, for a bug report…", "", lambda: files.guarded(files.save_log))

    def _add(self, menu: QMenu, text: str, keys: str, act: Callable[[], object]) -> QAction:
        action = menu.addAction(text)
        action.setShortcuts([QKeySequence(one) for one in keys.split()])
        action.triggered.connect(lambda: act())
        self._window.addAction(action)  # so that its shortcut works on the wall display, which has no menu bar
        return action

    def _add_file_menu(self, files: FileActions) -> None:
        menu = self._window.menuBar().addMenu("&File")
        add = partial(self._add, menu)
        add("&Open a recording or trace…", "Ctrl+O", files.open)
        add("Open &two files side by side…", "", files.open_two)
        menu.addSeparator()
        add("&Load settings…", "Ctrl+L", files.load_settings)
        add("&Save settings…", "Ctrl+S", files.save_settings)
        menu.addSeparator()
        add("&Export a picture…", "Ctrl+E", files.export_picture)
        add("&Copy the timeline", "Ctrl+C", lambda: files.copy(whole_window=False))
        add("Copy the &window", "Ctrl+Shift+C", lambda: files.copy(whole_window=True))
        add("Export the &visible range as CSV or Chrome trace…", "", lambda: files.export_rows(whole_run=False))
        add("Export the whole &run as CSV or Chrome trace…", "", lambda: files.export_rows(whole_run=True))
        menu.addSeparator()
        add("&Quit", "Ctrl+Q", self._window.close)

    def _add_run_menu(self, controller: Controller, toolbar: Toolbar, monitor: Monitor) -> None:
        menu = self._window.menuBar().addMenu("&Run")
        add = partial(self._add, menu)
        add("&Start or stop", "F5", toolbar.toggled_run.emit)
        add("Save &data, or stop saving", "Ctrl+D", toolbar.save.toggle_saving)
        add("Save a sna&pshot of the data…", "Ctrl+Shift+D", lambda: toolbar.save.ask(True))
        add("&Record the timeline, or stop recording", "Ctrl+R", toolbar.toggled_recording.emit)
        add("Re&load the workload", "F6", controller.reload_workload)
        add("&Acknowledge", "A", controller.acknowledge)
        add("Add a &note", "Ctrl+N", self.note_wanted.emit)
        add("&Undo the last advice", "Ctrl+Z", controller.undo)
        menu.addSeparator()
        self.view_only = menu.addAction("&View only")
        self.view_only.setCheckable(True)
        self.view_only.toggled.connect(controller.set_view_only)
        self.beep = menu.addAction("&Beep on overrun")
        self.beep.setCheckable(True)
        add("Output f&ile for a whole run…", "", lambda: self.options_wanted.emit("Saving"))
        add("&Trigger and recording options…", "", lambda: self.options_wanted.emit("Recording"))
        add("Scheduling e&xperiments", "", monitor.docks["experiments"].bring_forward)
        add("All &options…", "Ctrl+,", lambda: self.options_wanted.emit("Source"))

    def _add_view_menu(self, toolbar: Toolbar, monitor: Monitor) -> None:
        menu = self._window.menuBar().addMenu("&View")
        add = partial(self._add, menu)
        panel = monitor.panel
        add("&Freeze or resume", "Space", panel.toggle_freeze)
        add("Zoom &in", "+ =", lambda: panel.zoom(0.5))
        add("Zoom &out", "-", lambda: panel.zoom(2))
        add("&Earlier", "Left", lambda: panel.pan(-0.25))
        add("&Later", "Right", lambda: panel.pan(0.25))
        add("Show a few &records", "Home", panel.fit)
        add("Show the &whole run", "End", panel.show_all)
        add("&Cursors", "C", panel.toggle_cursors)
        add("&Buffer lanes", "B", panel.toggle_buffers)
        add("S&horten idle time", "I", panel.toggle_folds)
        add("L&atency plot", "L", monitor.trends.latency.click)
        menu.addSeparator()
        panels = menu.addMenu("&Panels")
        panels.aboutToShow.connect(lambda: monitor.fill_menu(panels))
        add("Re&set the panels", "", monitor.reset)
        menu.addSeparator()
        for at, name in enumerate(PAGES):
            add(name, f"Ctrl+{at + 1}", partial(toolbar.pages.setCurrentIndex, at))
        menu.addSeparator()
        add("Switch &theme (dark or light)", "Ctrl+T", self.other_theme_wanted.emit)
        add("F&ull screen (wall display)", "F11", self._toggle_full_screen)

    def _toggle_full_screen(self) -> None:
        self._window.setWindowState(self._window.windowState() ^ Qt.WindowState.WindowFullScreen)
