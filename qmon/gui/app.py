"""Starting Qt, and running the window until it closes."""

import gc
import os
import sys
from contextlib import ExitStack
from pathlib import Path

from PySide6.QtCore import (
    QCoreApplication,
    QEvent,
    QMessageLogContext,
    QObject,
    QSettings,
    Qt,
    QTimer,
    QtMsgType,
    qInstallMessageHandler,
)
from PySide6.QtGui import QFontDatabase
from PySide6.QtWidgets import QApplication

from qmon.analysis.caption import trends_caption
from qmon.client.views.opening import open_trace
from qmon.gui.export import Picture, trends_picture
from qmon.gui.parts.fonts import load_windows_font
from qmon.gui.timeline.view import View as TimelineView
from qmon.gui.trends.frame import make_frame
from qmon.gui.trends.panel import WHOLE_RUN
from qmon.gui.window import Window
from qmon.ipc.pictures import Shot
from qmon.model.errors import QmonError
from qmon.model.settings import Settings

_NO_WINDOW = (
    "No window can be opened on this display. Check DISPLAY, run packaging/launch.py to install missing "
    "X11 libraries (such as libxcb-cursor0), or use qmon run, which needs no window."
)
_HOUSEKEEPING_MS = 250
_FIRST_ROWS_MS = 500
_FULL_COLLECTION_TURNS = 1200
_SETTLING_TURNS = 6
_LARGEST_POINT_SIZE = 9


def _exit_on_fatal_error(kind: QtMsgType, context: QMessageLogContext, text: str) -> None:
    """Print one clear message. By default Qt prints a page about its plug-ins and aborts."""
    if kind == QtMsgType.QtFatalMsg:
        print(_NO_WINDOW, file=sys.stderr, flush=True)
        os._exit(1)


def application() -> QApplication:
    if not isinstance(app := QApplication.instance(), QApplication):
        QApplication.setHighDpiScaleFactorRoundingPolicy(Qt.HighDpiScaleFactorRoundingPolicy.PassThrough)
        qInstallMessageHandler(_exit_on_fatal_error)
        app = QApplication(["qmon"])
        if app.platformName() != "offscreen":  # offscreen Qt warns about every unsupported feature
            qInstallMessageHandler(None)
    app.setStyle("Fusion")
    # Otherwise a styled tab bar stops theme changes from reaching its parent's other children.
    app.setAttribute(Qt.ApplicationAttribute.AA_UseStyleSheetPropagationInWidgetStyles)
    app.setDesktopFileName("qmon")
    font = app.font()
    if app.platformName() == "offscreen" and not QFontDatabase.families():
        font.setFamily(load_windows_font())
    font.setPointSizeF(min(font.pointSizeF(), _LARGEST_POINT_SIZE))
    app.setFont(font)
    return app


def make_window(settings: Settings, theme: str | None, remembers: bool) -> Window:
    application()
    if folder := os.environ.get("XDG_CONFIG_HOME"):  # on Windows, Qt would ignore it
        QSettings.setPath(QSettings.Format.IniFormat, QSettings.Scope.UserScope, folder)
    memory = QSettings(QSettings.Format.IniFormat, QSettings.Scope.UserScope, "qmon", "window") if remembers else None
    return Window(settings, memory, theme)


def destroy(window: Window) -> None:
    """Destroy the window explicitly. At interpreter exit, plot items are destroyed in an order that can crash."""
    window.closes_unasked = True
    window.controller.close()
    window.close()
    window.deleteLater()
    QCoreApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)


def timeline_first(window: Window) -> None:
    """Delay the data plots, which are slow to import and build, until the timeline has drawn or a timeout passes."""
    monitor, hold = window.monitor, ExitStack()
    timeline = monitor.panel.timeline
    timer = QTimer(window, singleShot=True)

    def check_timeline() -> None:
        if timeline.scene and any(bar.kind == "command" for bar in timeline.scene.bars):
            timer.start(0)
        elif monitor.watched.history.setup and not timer.isActive():
            timer.start(_FIRST_ROWS_MS)

    def release() -> None:
        hold.close()
        monitor.refresh(everything=True)

    hold.enter_context(monitor.data.held())
    for signal in (timeline.laid_out, window.controller.updated, window.controller.changed):
        hold.callback(QObject.disconnect, signal.connect(check_timeline))
    timer.timeout.connect(release)


def run_window(window: Window, signals: list[int], screenshot: Path | None, waits_for_end: bool = True) -> bool:
    """Run Qt's event loop. With `screenshot`, save the window there when the run ends, and close; raise on failure.

    A signal closes the window after the run that it started has drained. A second signal aborts the drain.
    Returns False if Qt exited before the window was closed, which happens when the display is lost.
    """
    app, turns, errors = application(), 0, list[QmonError]()

    def is_due() -> bool:
        station = window.controller.station
        return not (station and station.busy) if waits_for_end else turns >= _SETTLING_TURNS

    def housekeeping() -> None:
        nonlocal turns, screenshot
        turns += 1
        gc.collect(2 if turns % _FULL_COLLECTION_TURNS == 0 else 1)
        if screenshot and (signals or is_due()):
            try:
                window.monitor.refresh(everything=True)
                app.processEvents()
                window.files.picture(whole_window=True).save(screenshot)
            except QmonError as error:
                errors.append(error)
            screenshot = None
        elif not signals:
            return
        if dialog := app.activeModalWidget():  # the window is closed on a later turn, after the dialog
            dialog.close()
            return
        del signals[:1]
        window.closes_unasked = True
        window.close()

    # Collecting garbage on another thread would destroy Qt objects there.
    gc.disable()
    gc.freeze()
    timer = QTimer(interval=_HOUSEKEEPING_MS)
    timer.timeout.connect(housekeeping)
    timer.start()
    window.show()
    window.closed.connect(app.quit)
    app.exec()
    timer.stop()
    was_closed = window.controller.visits.leaving
    window.controller.visits.abandon()
    destroy(window)
    if errors:
        raise errors[0]
    return was_closed


def draw_pictures(trace: Path, shots: list[Shot]) -> None:
    window = make_window(Settings(), "light", remembers=False)
    try:
        watched = open_trace(trace)
        window.controller.watch(watched, trace)
        window.show()
        window.monitor.trends.range.setCurrentText(WHOLE_RUN)
        notes = [entry.text for entry in watched.history.log if entry.kind == "note"]
        window.files.note = "".join(notes[-1:])
        window.files.with_trends = False
        for shot in shots:
            _picture(window, shot).save(Path(shot.file))
    finally:
        destroy(window)


def _picture(window: Window, shot: Shot) -> Picture:
    watched = window.controller.watched
    monitor = window.monitor
    monitor.panel.view.show(*(shot.window_ns or watched.focus_ns or (0, watched.history.now_ns)))
    monitor.panel.timeline.changed()
    monitor.refresh(everything=True)
    application().processEvents()
    if shot.view != "trends":
        return window.files.picture(whole_window=shot.view == "window")
    range_ns = shot.window_ns or (0, max(1, watched.history.now_ns))
    words = trends_caption(watched.history, *range_ns, window.files.note)
    frame = make_frame(watched.history, *range_ns, TimelineView(), with_latency=True)
    return trends_picture(frame, words, monitor.panel.timeline)
