"""The wall display, which full screen shows in place of the monitor: status, figures and trends in large type."""

from datetime import datetime

from PySide6.QtCore import QEvent, QObject, Qt, QTimer
from PySide6.QtGui import QKeyEvent, QResizeEvent
from PySide6.QtWidgets import QLayout, QStackedWidget, QWidget

from qmon.gui.controller import Controller
from qmon.gui.monitor import Monitor
from qmon.gui.panels.status_strip import StatusStrip
from qmon.gui.parts.theme import Theme
from qmon.gui.parts.widgets import column, label, row, sized, yielding
from qmon.gui.trends.panel import TrendPlots

_BASE_SIZE = (1366, 768)
# Relative to the window's usual type, on a screen of that size.
_FIGURES_SCALE = 2.5
_TEXT_SCALE = 2
_REFRESH_MS = 250


class WallStatus(StatusStrip):
    """The status strip in two rows."""

    def _lay_out(self) -> QLayout:
        words = column(None, self.source, self.reason, None, spacing=0)
        for text in (*self.values.values(), *self._captions.values()):
            text.setAlignment(Qt.AlignmentFlag.AlignCenter)
        figures = row(*((figure, 1) for figure in self.figures), spacing=14)
        return column(row(self.badge, (words, 1), self.acknowledge, self.restart, spacing=24), figures, spacing=10)


class Wall(QWidget):
    def __init__(self, theme: Theme) -> None:
        super().__init__()
        self.strip = WallStatus()
        self.plots = TrendPlots(theme)
        self.advice = yielding(label(bold=True))
        self._clock = label(faint=True)  # shows from afar that the display has not hung
        self._clock.setAlignment(Qt.AlignmentFlag.AlignRight)
        hint = label("Esc: controls", faint=True)
        foot = row((self.advice, 1), hint, self._clock, spacing=24)
        self.setLayout(column(self.strip, (self.plots, 1), foot, margin=16, spacing=10))
        self.layout().setSizeConstraint(QLayout.SizeConstraint.SetNoConstraint)  # type: ignore[union-attr]

    def show_run(self, controller: Controller, monitor: Monitor) -> None:
        watched = controller.watched
        self.strip.show_status(controller.status(), watched.history, monitor.theme, controller.path)
        self.plots.theme = monitor.theme
        self.plots.show_frame(monitor.trend_frame())
        self.advice.setText("".join(f"Advice: {one.action}" for one in watched.assessment.advice[:1]))
        name = controller.station.address if controller.station else ""
        self._clock.setText(f"{name}   {datetime.now():%H:%M:%S}")

    def resizeEvent(self, event: QResizeEvent) -> None:
        scale = min(self.width() / _BASE_SIZE[0], self.height() / _BASE_SIZE[1])
        self.strip.set_scale(_FIGURES_SCALE * scale, _TEXT_SCALE * scale)
        for part in (self.plots, self._clock, self.strip.acknowledge, self.strip.restart):
            part.setFont(sized(self.font(), _TEXT_SCALE * scale))
        self.advice.setFont(sized(self.font(), 0.85 * _TEXT_SCALE * scale, bold=True))


class WallSwitch(QObject):
    """Puts the wall display in the monitor's place while the window is in full screen, and keeps it up to date."""

    def __init__(self, pages: QStackedWidget, monitor: Monitor, controller: Controller, chrome: list[QWidget]) -> None:
        """`chrome` is the rest of the window, which the wall display hides."""
        super().__init__(pages)
        self.wall: Wall | None = None
        self._pages = pages
        self._window = pages.window()
        self._monitor = monitor
        self._controller = controller
        self._chrome = chrome
        self._timer = QTimer(self, interval=_REFRESH_MS)
        self._timer.timeout.connect(self._refresh)
        self._window.installEventFilter(self)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.WindowStateChange:
            self.follow_window()
        elif isinstance(event, QKeyEvent) and event.key() == Qt.Key.Key_Escape and self.wall:
            self._leave_full_screen()
        return False

    def follow_window(self) -> None:
        """Another program's trace has no trends, so it keeps the monitor in full screen."""
        has_trends = self._controller.watched.history.observed is None
        if not self._window.isFullScreen():
            self.hide_wall()
        elif has_trends and self._pages.currentWidget() is self._monitor:
            self.show_wall()

    def show_wall(self) -> None:
        self.wall = Wall(self._monitor.theme)
        self.wall.strip.acknowledged.connect(self._controller.acknowledge)
        self.wall.strip.restarted.connect(self._controller.start)
        self.wall.plots.picked.connect(self._monitor.panel.jump)
        self.wall.plots.picked.connect(self._leave_full_screen)
        self._pages.setCurrentIndex(self._pages.addWidget(self.wall))
        for part in self._chrome:
            part.hide()
        self._timer.start()
        self._refresh()

    def hide_wall(self) -> None:
        if self.wall is None:
            return
        self._timer.stop()
        self._pages.setCurrentWidget(self._monitor)
        self._pages.removeWidget(self.wall)
        self.wall.deleteLater()
        self.wall = None
        for part in self._chrome:
            part.show()
        self._monitor.refresh(everything=True)

    def _leave_full_screen(self) -> None:
        self._window.setWindowState(self._window.windowState() & ~Qt.WindowState.WindowFullScreen)
        self.hide_wall()

    def _refresh(self) -> None:
        if self.wall:
            self.wall.show_run(self._controller, self._monitor)
